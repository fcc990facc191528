"""The page's cards of what the model was given, its trial of a prompt, and its count of the cost."""

import html
import json
import re

import pytest

from ovmem.model import Silence
from tests.harness.gateway import context_of, wait_until
from tests.harness.page import Page

FACT = "The staging database listens on port 6543."
QUESTION = "Which port does the staging database listen on?"
RULE = "Indent with tabs."


@pytest.fixture
def page(home, project):
    with Page(home, project) as page:
        yield page


@pytest.fixture
def session(agent, project):
    return agent.session(project)


def exact_texts(page, **fields) -> list[str]:
    return list(map(html.unescape, re.findall(r"(?s)<pre>(.*?)</pre>", page.html("recall", **fields))))


def test_a_card_keeps_the_text_that_was_given_and_can_mute_correct_and_forget(session, page):
    id = session.store(FACT)
    block = context_of(session.turn(QUESTION))

    [key] = re.findall(r'data-edit="[^"]*key=([^"&]*)"[^>]*title="Correct"', page.html("recall"))
    page.post("save", **page.form(key=key) | {"text": "Staging has moved to port 7000."})

    assert exact_texts(page) == [block]
    assert f"In full {FACT}" in page.text("recall") and "7000" not in page.text("recall")
    page.press("Mute", "recall")
    assert page.ids(tag="muted") == [id] and "Muted" in page.text("recall")
    page.press("Forget", "recall")
    page.close()
    assert session.memories() == []


def test_the_models_own_calls_get_cards_and_show_what_it_opened(session, page):
    id = session.store(FACT)
    session.prompt(QUESTION)

    reply = session.text("memory_recall", query=id)
    session.text("memory_recall", query=id), session.text("memory_health")

    assert reply in exact_texts(page) and "The model called memory_recall" in page.text("recall")
    assert page.text("recall").count("The model then opened it") == 1
    assert f"tools 3 times, and opened 1 entry that it had been given. {FACT} once" in page.text("overview")


def test_a_call_of_the_servers_own_tool_gets_a_card_with_its_size(home, gateway, transcript, page):
    gateway.call("find", query="zebra crossing")
    gateway.hook("Stop", **transcript.fields)

    wait_until(lambda: re.search(r"called the server's tool find .* \d+ characters", page.text("recall")))

    assert "Tool calls 0" not in page.text("overview") and home.files_holding("zebra") == []


def test_a_card_never_keeps_what_the_model_was_asked_to_forget(home, session, page):
    session.store(FACT)
    session.text("memory_list"), session.text("memory_recall", query="staging")

    session.text("memory_forget", query=FACT)

    assert "The model called memory_forget" in page.text("recall") and home.files_holding("6543") == []


def test_expiry_reaches_the_copies(home, agent, project, session, ovmem, page):
    old = home.transcript(project)
    old.user("Which tool deploys the shop?", timestamp="2020-01-01T10:00:00Z")
    old.assistant("Zanzibar deploys the shop.", timestamp="2020-01-01T10:01:00Z")
    ovmem("import", "--yes")
    assert "Zanzibar" in session.text("memory_recall", query="tool that deploys") + page.text("recall")

    home.ovcli(plugin={"historyDays": 30})
    ovmem("sync")

    assert "memory_recall" in page.text("recall") and home.files_holding("Zanzibar") == []


def test_the_cost_has_definitions_and_calls_and_no_briefing_counts_as_recalled(agent, project, page):
    sessions = [agent.session(project) for _ in range(2)]
    sessions[0].store(FACT), sessions[0].store(RULE, type="preference")
    blocks = [context_of(session.prompt(QUESTION)) for session in sessions]
    reply = sessions[0].text("memory_list")

    said = page.text("overview").replace(",", "")

    parts = re.search(r"definitions (\d+) Briefings and recall (\d+) Tool calls (\d+)", said).groups()
    definitions, given, calls = map(int, parts)
    assert "Entries recalled 2 in 2 prompts" in said and f"about {definitions + given + calls} " in said
    assert definitions > 1000 and given == len("".join(blocks)) // 4
    assert calls == len(reply + json.dumps({})) // 4


@pytest.mark.parametrize(
    ("settings", "prompts", "why"),
    [
        ({"recallQueryFilters": ["drop:staging"]}, [QUESTION], Silence.FILTERED),
        ({}, ["ok"], Silence.TOO_SHORT),
        ({"autoRecall": False}, [QUESTION], Silence.NO_AUTO_RECALL),
        ({}, ["Which theme does the wiki use?"], Silence.NO_MATCH),
        ({}, [QUESTION, QUESTION], Silence.HELD),
    ],
)
def test_a_silent_card_gives_the_one_true_reason(home, session, page, settings, prompts, why):
    home.ovcli(plugin=settings)
    session.store(FACT)

    for prompt in prompts:
        session.turn(prompt)

    assert [each for each in Silence if each in page.text("recall")] == [why]


def test_trying_a_prompt_shows_just_what_a_new_session_gets_and_records_nothing(session, page):
    (
        session.store(FACT),
        session.store(RULE, type="preference"),
        session.store("Pay in cents.", tags=["pinned"]),
    )

    [block] = exact_texts(page, q=QUESTION)

    assert QUESTION not in page.text("recall") and all(part in block for part in (FACT, RULE, "in cents"))
    assert block == context_of(session.prompt(QUESTION))


def test_a_prompt_that_was_sent_does_not_find_itself(agent, project, page):
    prompt = "Why does the refund webhook of the payment provider time out?"
    agent.session(project).turn(prompt, "The cause is that the Zanzibar proxy drops idle connections.")
    [again] = re.findall(r"again=(\d+)", page.html("recall"))

    for tried in (page.text("recall", q=prompt.lower()), page.text("recall", again=again)):
        assert "This prompt was sent today" in tried and "Zanzibar" not in tried
    assert "Zanzibar" in page.text("recall", q="Why does the refund webhook time out?")
    assert "that prompt's own turn" in page.text("recall", q=prompt, about="zanzibar")


def test_a_user_can_ask_why_any_one_entry_is_not_given(home, agent, session, page):
    session.store(FACT), session.store("Invoices are rounded half to even.")
    muted = session.store("The staging database once had port 1111.", tags=["muted"])
    session.store("Always ask before the staging database restarts.", type="preference", tags=["suggested"])
    agent.session(home.project("blog")).store("Posts are written in Markdown.")

    def why(about):
        return re.search("you ask about (.*) A new session in", page.text("recall", q=QUESTION, about=about))[
            1
        ]

    assert Silence.MUTED in why(muted) and Silence.SUGGESTED in why("restarts")
    assert Silence.TOO_WEAK in why("invoices") and Silence.OTHER_PROJECT in why("markdown")
    assert "is given it" in why("6543") and "No entry has" in page.text("recall", q=QUESTION, about="zebra")


def test_a_trial_tells_of_a_match_in_another_project(home, agent, page):
    agent.session(home.project("blog")).store(FACT)

    tried = page.text("recall", q=QUESTION)

    assert f"Matches in other projects Left out {FACT} Memory acme-blog" in tried
    assert exact_texts(page, q=QUESTION) == []


def test_a_bypassed_folder_is_said_to_be_one(home, agent, project, session, page):
    blog = agent.session(home.project("blog"))
    session.store(FACT), blog.store(FACT), blog.turn("Which theme do we use?")
    home.ovcli(plugin={"bypassSessionPatterns": [str(project)]})

    assert "This folder is bypassed" in page.text("recall") and Silence.BYPASSED in page.text(
        "recall", q=QUESTION
    )
    assert "Memory works" not in wait_until(lambda: "whether" not in (said := page.text("overview")) and said)
    assert "bypassed" not in page.text("recall", q=QUESTION, **{"in": "example.com-acme-blog"})
