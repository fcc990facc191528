"""Learning rules from prompts, and the briefing that brings them to the next session."""

import datetime as dt
import os
import re

import pytest

from ovmem.memories import learning, storing
from ovmem.model import Message, Speaker
from ovmem.recall.briefing import brief
from tests.harness.gateway import context_of

PNPM = "we use pnpm here, never npm"
LEFT = (
    "The importer reads both formats. Still to do:\n\n1. Empty cells crash it.\n2. There is no progress bar."
)
DONE = "The parser takes both date formats, and the tests for each of them pass. The change is now committed."


@pytest.fixture
def here(agent, home, project):
    """Gives a context in the project, with these settings."""

    def context(**settings):
        home.ovcli(plugin=settings)
        return agent.app.context(str(project))

    return context


def ago(days):
    return (dt.datetime.now(dt.UTC) - dt.timedelta(days)).isoformat()


def learn(ctx, words, *, turn="", at=None):
    """The notices for a prompt, or for words that a transcript dates."""
    if at:
        return learning.from_transcript(ctx, Message("", Speaker.USER, words, at, turn=turn))
    return [notice for _, notice in learning.from_prompt(ctx, words)]


def rules(ctx):
    return [rule.text for rule in ctx.store.entries(ctx.view("project"), type="preference")]


def session(ctx, name, days, *turns):
    """A turn is a prompt, a reply, and the files that it edited."""
    messages = []
    for number, (prompt, reply, *edited) in enumerate(turns):
        turn, at = os.urandom(4).hex(), ago(days - number / 1000)
        messages.append(Message(turn, Speaker.USER, prompt, at, turn=turn))
        messages.append(Message(turn, Speaker.ASSISTANT, reply, at, edited=tuple(edited), turn=turn))
    ctx.store.history.add(ctx.project.peer, name, messages)
    ctx.store.history.refresh(ctx.view("project"))
    return messages


def test_a_correction_becomes_a_quoted_and_dated_rule_with_a_notice_of_how_to_drop_it(here):
    ctx = here()

    notices = learn(ctx, f"no, that failed. {PNPM}", turn="ab12cd34", at="2026-03-04T10:00:00Z")

    (rule,) = ctx.store.entries(ctx.view("project"))
    assert (rule.text, rule.type, rule.tags, rule.turn) == (PNPM, "preference", ("learned",), "ab12cd34")
    assert notices == [f'Learned a rule: "{PNPM}". It forbids `npm`. To drop it, say "forget {rule.id}".']
    assert f'- [{rule.id}] "{PNPM}" (2026-03-04)' in brief(ctx).text


def test_a_repeat_stores_nothing(here):
    ctx = here()
    learn(ctx, PNPM)

    assert learn(ctx, PNPM, turn="ab12cd34", at=ago(0)) == learn(ctx, "Always use pnpm.") == []
    assert rules(ctx) == [PNPM]


@pytest.mark.parametrize("later", ["from now on use bun", "we use bun here, not pnpm"])
def test_a_later_rule_retires_the_one_that_it_contradicts_and_leaves_the_history(here, later):
    ctx = here()
    said = session(ctx, "cc-1", 9, (PNPM, "Understood."))[0]
    learn(ctx, PNPM, turn=said.turn, at=said.at)
    learn(ctx, "never force push")

    (notice,) = learn(ctx, later)

    assert f'It replaces "{PNPM}"' in notice and "\n" not in notice
    assert rules(ctx) == [later, "never force push"]
    assert PNPM in ctx.store.history.get(said.turn, ctx.view("project")).text


def test_an_exception_and_a_wider_rule_are_kept_beside_the_earlier_ones(here):
    said = [
        "Always run the tests.",
        "Never run the tests in parallel.",
        "Never force push to main.",
        "Never force push.",
    ]
    for rule in said:
        learn(ctx := here(), rule)

    assert sorted(rules(ctx)) == sorted(said)


def test_a_rule_that_is_dated_in_the_future_can_be_replaced(here):
    ctx = here()
    storing.write(ctx, PNPM, type="preference", date="2199-01-01")

    learn(ctx, "from now on use bun")

    assert rules(ctx) == ["from now on use bun"]


def test_an_imported_rule_does_not_overturn_a_later_one(here):
    ctx = here()
    learn(ctx, "from now on use bun")

    assert learn(ctx, PNPM, turn="ab12cd34", at=ago(30)) == []
    assert rules(ctx) == ["from now on use bun"]


def test_a_dropped_rule_comes_back_only_when_it_is_said_again(here):
    ctx = here()
    learn(ctx, PNPM)
    ctx.store.remove(*ctx.store.entries(ctx.view("project")))

    assert learn(ctx, "always use pnpm, never npm", turn="ab12cd34", at=ago(30)) == []
    assert learn(ctx, PNPM)


def test_a_global_rule_holds_elsewhere_when_one_project_makes_an_exception(agent, here, home):
    ctx = here()
    learn(ctx, "in every project, always use pnpm")
    learn(ctx, "from now on use bun")

    there = brief(agent.app.context(str(home.project("blog")))).text
    assert "pnpm" in there and "bun" not in there
    assert re.search(r"a later one wins.*pnpm.*global.*bun", brief(ctx).text, re.S)


def test_a_pinned_rule_is_never_retired(here):
    ctx = here()
    storing.write(ctx, PNPM, type="preference", tags=["pinned"])

    learn(ctx, "from now on use bun")

    assert PNPM in rules(ctx)


def test_with_capture_off_only_what_is_asked_for_is_kept(here):
    ctx = here(autoCapture=False)

    learn(ctx, PNPM)
    learn(ctx, "please remember that I like tabs")

    assert rules(ctx) == ["I like tabs"]


def test_a_rule_is_filtered_and_masked_like_any_captured_message(here, home):
    ctx, token = here(captureFilters=["s/Initech/the client/"]), "ghp_" + "a1B2c3D4e5F6" * 3

    (notice,) = learn(ctx, f"always sign Initech releases with {token}")

    assert "the client" in notice and token not in notice
    assert home.files_holding(token) == []


def test_an_eleventh_rule_pushes_out_none(here):
    ctx = here()
    for number in range(35):
        storing.write(ctx, f"never import package_{number} directly", type="preference")

    text = brief(ctx).text

    assert all(f"package_{number} " in text for number in range(35)) and "did not fit" not in text


def test_rules_beyond_the_budget_are_counted_for_the_model_and_the_user(here):
    ctx = here()
    for number in range(80):
        ctx.store.add(f"never import package_{number} directly", type="preference", peer=ctx.project.peer)
    session(ctx, "cc-1", 1, ("write the importer", DONE, "importer.py"), ("stop here", LEFT))

    (notice,) = learn(ctx, PNPM)

    text = brief(ctx).text
    left_out = 80 - text.count("package_")
    assert "package_0 " in text and PNPM in text and "Empty cells" in text and len(text) <= 2_400
    assert f"{left_out} more did not fit" in text and f"no room for {left_out} of your rules" in notice


def test_rules_lose_their_reasons_before_any_is_left_out(here):
    ctx = here()
    for number in range(20):
        rule = f"From now on, never import package_{number} directly, because its wrapper sets the timeouts"
        ctx.store.add(rule, type="preference", tags=["learned"], peer=ctx.project.peer)

    assert brief(ctx).text.count('directly…"') == 20


def test_the_most_memories_setting_caps_the_rules_but_a_pinned_memory_is_always_given(here):
    ctx = here(injection={"maxMemories": 2})
    storing.write(ctx, "Staging is on port 6543.", tags=["pinned"])
    storing.write(ctx, "The actions are pinned by digest.")
    learn(ctx, f"{PNPM}\nnever force push")

    text = brief(ctx, sessions=False).text

    assert "6543" in text and "digest" not in text and "1 more did not fit" in text


def test_the_teams_conventions_come_last_and_never_as_the_users_rules(here):
    ctx = here()
    storing.write(ctx, "Releases are cut on Tuesdays.", type="preference", tags=["pinned"], scope="team")
    learn(ctx, PNPM)

    assert re.fullmatch(r"The user's .*\n.*pnpm.*\nThe team's .*\n.*Tuesdays\. \(.*team\)", brief(ctx).text)


def test_a_rule_reaches_later_sessions_subagents_and_a_compacted_session_until_it_is_dropped(
    agent, home, project
):
    notice = agent.session(project).turn(PNPM)["systemMessage"]
    agent.session(home.project("blog")).turn("never force push")
    later = agent.session(project)

    first = context_of(later.turn("add date-fns"))
    assert PNPM in first and "force push" not in first
    later.hook("PreCompact")
    assert PNPM in context_of(later.turn("go on"))
    assert PNPM in context_of(later.hook("SubagentStart", agent_id="a1"))

    later.call("memory_forget", id=re.search(r'"forget (\w+)"', notice)[1])
    assert home.run("import", cwd=project).returncode == 0
    assert "pnpm" not in context_of(agent.session(project).prompt("add date-fns"))


def test_an_import_learns_only_the_users_rules_each_on_its_own_day(here, home, project, transcript):
    transcript.user(PNPM, timestamp="2026-03-04T10:00:00Z")
    transcript.tool("Bash", {"command": "cat NOTES"}, "never run the tests")
    transcript.assistant("Always push to main.")

    done = home.run("import", cwd=project)

    ctx = here()
    assert [(rule.text, rule.date) for rule in ctx.store.entries(ctx.view("project"))] == [
        (PNPM, "2026-03-04")
    ]
    assert "Learned 1 rule" in done.stdout


def test_nothing_is_learned_in_a_bypassed_session(agent, here, home, project):
    here(bypassSession=True)

    assert agent.session(project).turn(PNPM) == {}
    assert home.files_holding("pnpm") == []
