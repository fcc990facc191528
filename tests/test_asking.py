"""The line that asks the model about a rule, and the suggestions that stand in where none can be asked."""

import json
import re
import shutil

import pytest

from ovmem.model import Message, Speaker
from tests.harness.agent import Agent
from tests.harness.gateway import context_of

CUE = "don't mock the database in these tests"
RULE = "Tests use a real database, never a mock."
PNPM = "we use pnpm here, never npm"
GUESS = "commit everything and open a pull request"


def ask_in(answer):
    """What follows the block of recalled data."""
    return context_of(answer).rpartition("</relevant-memories>")[2].strip()


def tags_of(talk):
    return {memory["text"]: set(memory["tags"]) for memory in talk.memories()}


def refuse(talk, reason):
    talk.prompt("add an alert")
    call = {"type": "tool_use", "id": "t1", "name": "Bash", "input": {"command": "make"}}
    talk.transcript.assistant([call])
    refusal = {"type": "tool_result", "tool_use_id": "t1", "content": "It was rejected.", "is_error": True}
    talk.transcript.user([refusal], userFeedback=reason)
    talk.stop()


def test_a_cue_stores_nothing_and_asks_the_model_in_one_line_outside_the_data(agent, project):
    talk = agent.session(project)
    talk.store("Reply in English.", type="preference")

    answer = talk.turn(CUE)

    ask = ask_in(answer)
    assert "Reply in English" in context_of(answer) and list(tags_of(talk)) == ["Reply in English."]
    assert "mcp__plugin_ovmem_memory__memory_store" in ask and "forbids" in ask
    assert "\n" not in ask and len(ask) <= 400
    assert ask_in(talk.turn("add the login page")) == ""


def test_the_user_is_told_once_of_a_rule_that_the_model_stored(agent, project):
    talk = agent.session(project)
    talk.prompt(CUE)
    id = talk.store(RULE, type="preference")
    talk.store("The database is Postgres.")
    talk.stop()

    assert talk.turn("thanks")["systemMessage"].endswith(f'rule: "{RULE}". To drop it, say "forget {id}".')
    later = agent.session(project).prompt("add date-fns")
    assert RULE in context_of(later) and "systemMessage" not in later


def test_a_rule_from_a_sessions_last_turn_is_told_by_the_next_process(agent, home, project):
    talk = agent.session(project)
    talk.prompt(CUE)
    talk.store(RULE, type="preference")
    talk.stop()

    with Agent(home) as restarted:
        later = restarted.session(project)
        assert f'Learned a rule: "{RULE}". To drop it' in later.turn("hello")["systemMessage"]
        assert "systemMessage" not in later.turn("go on")


def test_the_reason_for_a_refusal_is_asked_about_once_at_the_next_prompt(agent, project):
    talk = agent.session(project)
    refuse(talk, "we log with structlog")

    ask = ask_in(talk.turn("go on, but don't rename anything"))

    assert "prompt or last reason for refusing a tool" in ask and len(ask) <= 400
    assert ask_in(talk.turn("go on")) == "" and talk.memories() == []


@pytest.mark.parametrize(("reason", "kept"), [(PNPM, [PNPM]), ("not that one", [])])
def test_a_refusal_with_a_plain_rule_or_no_cue_needs_no_model(agent, project, reason, kept):
    talk = agent.session(project)

    refuse(talk, reason)

    assert list(tags_of(talk)) == kept and ask_in(talk.turn("go on")) == ""


@pytest.mark.parametrize(
    ("rule", "words"),
    [
        ("Always ask before pushing. " + "It is shared. " * 20, "no need to ask me any more"),
        ("Never deploy without my approval.", "you don't have to check with me first"),
        ("Never force push.", "force pushing is fine now"),
        (PNPM, "we switched from pnpm to bun"),
        ("Never use npm.", "forget the rule about npm"),
        ("Never use npm.", "ignore what I said about npm, we moved back to it"),
        ("Always ask before you push.", "go ahead and push without asking from here on"),
        ("Always run the linter before committing.", "stop running the linter before committing"),
        ("不要自动 push", "现在可以自动 push 了"),
    ],
)
def test_lifting_a_rule_in_ordinary_words_asks_the_model_and_names_the_rule(agent, project, rule, words):
    talk = agent.session(project)
    talk.store("Reply in English.", type="preference")
    id = talk.store(rule, type="preference")

    ask = ask_in(talk.turn(words))

    assert f'{id} "{rule[:20]}' in ask and "replaces" in ask and len(ask) <= 400


def test_news_that_bears_on_no_rule_asks_nothing(agent, project):
    talk = agent.session(project)
    talk.store("Reply in English.", type="preference")

    assert ask_in(talk.turn("the export does not work any more")) == ""


def test_the_model_can_add_the_commands_that_a_plain_rule_forbids(agent, project):
    talk = agent.session(project)

    id = re.search(r"replaces: (\w+), and forbids", ask_in(talk.prompt("never force push")))[1]
    talk.store("never force push", replaces=id, forbids=["git push --force"])

    assert [(each["id"], each["forbids"]) for each in talk.memories()] == [(id, ("git push --force",))]


@pytest.mark.parametrize("settings", [{"autoCapture": False}, {"mcpEnabled": False}, {"bypassSession": True}])
def test_the_model_is_not_asked_where_it_may_not_or_cannot_store(agent, home, project, settings):
    home.ovcli(plugin=settings)

    assert "memory_store" not in context_of(agent.session(project).turn(CUE))


def test_a_script_teaches_only_what_it_dictates(home, project):
    home.env["CLAUDE_CODE_ENTRYPOINT"] = "sdk-cli"
    with Agent(home) as agent:
        talk = agent.session(project)
        for prompt in (PNPM, CUE, "Remember this: always sign commits"):
            assert ask_in(talk.hook("UserPromptSubmit", prompt=prompt)) == ""
            talk.transcript.user(prompt, entrypoint="sdk-cli")
            talk.stop()

        assert list(tags_of(talk)) == ["always sign commits"]


def test_an_import_makes_a_suggestion_which_is_no_order_until_it_is_confirmed(
    agent, home, project, transcript
):
    for prompt in (CUE, GUESS):
        transcript.user(prompt)
        transcript.assistant("Done.")
    home.run("import", cwd=project)
    talk = agent.session(project)

    assert tags_of(talk) == {CUE: {"suggested"}}
    assert re.search(f"do not follow them:\n.*\n  {CUE}", talk.text("memory_list"))
    assert "standing rules" not in context_of(talk.prompt("add date-fns"))

    home.run("edit", talk.memories()[0]["id"], "--confirm", "--text", RULE, cwd=project)

    assert re.search(f"standing rules.*\n.*{RULE}", context_of(agent.session(project).prompt("add zod")))


def test_a_dropped_suggestion_leaves_the_history_and_is_not_made_again_elsewhere(
    agent, home, project, transcript, tmp_path
):
    transcript.user(CUE, timestamp="2026-03-04T10:00:00Z")
    transcript.assistant("Done.")
    home.run("import", cwd=project)

    home.run("edit", agent.session(project).memories()[0]["id"], "--drop", cwd=project)

    assert CUE in home.run("recall", "mock the database", cwd=project).stdout
    home.run("export", str(tmp_path / "all.zip"), cwd=project)
    shutil.rmtree(home.openviking)
    assert home.run("import", str(tmp_path / "all.zip"), cwd=project).returncode == 0
    assert home.run("import", cwd=project).returncode == 0
    assert json.loads(home.run("list", "--json", cwd=project).stdout)["memories"] == []


def test_what_an_earlier_version_guessed_becomes_a_suggestion_whenever_it_arrives(agent, project):
    ctx = agent.app.context(str(project))

    def guessed(text, *tags, said=None, peer=ctx.project.peer, title=""):
        turn = f"{len(text):012x}"
        ctx.store.history.add(peer, "cc-1", [Message(turn, Speaker.USER, said or f"ok, {text}", turn=turn)])
        ctx.store.add(text, title=title, type="preference", tags=tags or ["learned"], peer=peer, turn=turn)

    guessed(GUESS)
    guessed("merge them all", peer="elsewhere")
    guessed(PNPM)
    guessed("keep it brief", "confirmed")
    guessed("small commits", "learned", "pinned")
    guessed("Roll back only when I say so.", said="roll it back")
    guessed("tests come first, please", title="Order of work")
    talk = agent.session(project)

    answer = talk.turn("add date-fns")

    assert "guessed 2 rules" in answer["systemMessage"] and GUESS not in context_of(answer)
    assert [text for text, tags in tags_of(talk).items() if "suggested" in tags] == [GUESS]
    assert "systemMessage" not in talk.turn("go on")
    guessed("push it")
    assert "push it" not in context_of(agent.session(project).prompt("add zod"))


@pytest.mark.parametrize("change", [["edit", "--text", "Indent with tabs."], ["pin"]])
def test_a_learned_rule_that_the_user_changes_stays_in_force(agent, home, project, change):
    talk = agent.session(project)
    talk.turn("always use tabs")

    home.run(change[0], talk.memories()[0]["id"], *change[1:], cwd=project)

    assert "tabs" in context_of(agent.session(project).prompt("add zod"))
    assert "confirmed" in talk.memories()[0]["tags"]


@pytest.mark.parametrize(
    ("rule", "words"),
    [
        ("Always ask before you commit.", "from now on commit without asking"),
        ("Always run the linter first.", "from now on no need to run the linter"),
        ("Never use mocks.", "going forward, mocks are allowed"),
        ("Never use sudo.", "I take back the sudo thing"),
        ("以后提交前都要先问我", "不用问我了，直接提交"),
    ],
)
def test_the_model_is_told_which_rule_a_permission_may_lift(agent, project, rule, words):
    talk = agent.session(project)
    talk.turn(rule)

    assert f'"{rule}"' in ask_in(talk.turn(words))
    assert [*tags_of(talk)] == [rule]


def test_a_muted_rule_that_is_said_again_is_back_in_force(agent, project):
    talk = agent.session(project)
    talk.turn(PNPM)
    talk.call("memory_forget", id=talk.memories()[0]["id"], mute=True)

    assert "Learned a rule" in talk.turn(PNPM)["systemMessage"]
    assert tags_of(talk) == {PNPM: {"learned"}}
