"""Forgetting removes one thing from all that we hold, and nothing else."""

import signal

import pytest

from ovmem.store import markdown
from ovmem.text.statements import Statement
from tests.harness.agent import Agent
from tests.harness.gateway import context_of, wait_until

SHOP = "example.com-acme-shop"
FILE = f".openviking/memory/projects/{SHOP}/MEMORY.md"


@pytest.fixture
def session(agent, project):
    return agent.session(project)


@pytest.mark.parametrize(
    ("memory", "query", "deleted"),
    [
        ("Staging port is 6543.", "staging port", True),
        ("The user lives in Hamburg.", "lives in Hamburg", True),
        ("Use uv", "use UV.", True),
        ("预发布环境端口是 6543", "预发布环境端口", True),
        ("- staging port 6543\n- prod port 5432\n- deploy on Mondays", "staging port", False),
        ("Lives in Hamburg. Has two cats. Prefers tabs.", "lives in Hamburg", False),
        ("The staging port sits behind the bastion, whose key rotates monthly.", "staging port", False),
        ("We use C++.", "C#", False),
        ("We use C++", "we use C", False),
        ("Deploying on Fridays is allowed.", "deploying on Fridays is not allowed", False),
        ("Deploying on Fridays is not allowed.", "deploying on Fridays is allowed", False),
        ("Never use npm here.", "use npm here", False),
        ("Prefer tabs over spaces.", "prefer spaces over tabs", False),
        ("Turn caching off.", "turn caching on", False),
        ("Use Python 3.11.", "use Python 3.1", False),
        ("Use plan B.", "use plan A", False),
        ("The seat costs $5.", "the seat costs €5", False),
        ("यह दिन है", "यह दान है", False),
        ("周五不能发布", "周五能发布", False),
    ],
)
def test_a_query_deletes_only_a_memory_that_plainly_says_just_that(session, memory, query, deleted):
    id = session.store(memory)

    reply = session.text("memory_forget", query=query)

    assert (session.memories() == []) == deleted
    assert (f"Forgot {id}" in reply and memory in reply) if deleted else "Nothing was deleted" in reply


def test_a_query_does_not_delete_a_whole_profile_on_the_server(agent, session, server):
    uri = server.add_memory("# Profile\n\n- Lives in Hamburg\n- Backend developer\n- Prefers tabs")

    reply = session.text("memory_forget", query="lives in Hamburg")

    agent.sync(server)
    assert uri in server.memories and "Nothing was deleted" in reply and uri in reply


@pytest.mark.parametrize("scope", ["project", "global"])
def test_what_only_looks_alike_stays_and_is_listed_only_in_its_own_project(
    home, agent, session, server, scope
):
    others = ["use uvicorn", "because uvloop is faster", "do not use uv in the Docker image"]
    elsewhere = agent.session(home.project("blog"))
    for prompt in others:
        elsewhere.turn(prompt)
    session.turn("Hello. Use uv. Then fix the build")
    session.turn("why did we use uv for the wheels?")
    id = session.store("Use uv", scope=scope)

    reply = session.text("memory_forget", id=id)

    assert "why did we use uv for the wheels?" in reply and "Docker" not in reply
    assert agent.sync(server) == [*others, "Hello. Then fix the build", "why did we use uv for the wheels?"]
    assert all(prompt in elsewhere.text("memory_diary") for prompt in others)
    assert home.files_holding("Use uv.") == []


@pytest.mark.parametrize("history", ["on", "off"])
def test_the_turn_that_stored_a_memory_and_the_one_that_forgets_it_go_too(
    home, agent, project, server, history
):
    home.connect(server, captureAssistantTurns=True, history=history)
    session = agent.session(project)
    session.prompt("my home address is 12 Elm Street")
    id = session.store("User resides at 12 Elm Street (home).")
    session.stop("Noted: you live at 12 Elm Street.")
    session.turn("Fix the invoice rounding", "Rounded.")
    later = agent.session(project)
    later.turn("Look at the ledger", "Looked.")

    later.prompt("please forget that I live on Elm Street")
    reply = later.text("memory_forget", id=id)
    later.stop("I no longer know about Elm Street.")
    later.turn("Thanks, now the refunds", "Refunded.")

    assert "User resides at 12 Elm Street" in reply and home.files_holding("Elm") == []
    assert "Elm" not in context_of(agent.session(project).prompt("hi"))
    assert "invoice rounding" in later.text("memory_diary") and "refunds" in later.text("memory_diary")
    assert [text for text in agent.sync(server) if text != "hi"] == [
        *("Fix the invoice rounding", "Rounded.", "Look at the ledger", "Looked."),
        *("Thanks, now the refunds", "Refunded."),
    ]


def test_only_the_very_turn_goes_of_several_with_the_same_words(home, session):
    session.turn("yes", "Renamed the billing module for good.")
    session.prompt("yes")
    id = session.store("The office safe is behind the walrus painting.")
    session.stop("Noted where the walrus hangs.")
    session.turn("yes", "Deleted the legacy exporter.")

    session.text("memory_forget", id=id)

    assert home.files_holding("walrus") == []
    assert home.files_holding("billing module") and home.files_holding("legacy exporter")


def test_remember_this_is_forgotten_with_its_acknowledgement(home, session):
    session.turn("Remember this: the office safe is behind the walrus painting", "Noted: walrus painting.")

    session.text("memory_forget", id=session.memories()[0]["id"])

    assert home.files_holding("walrus") == []


def test_a_place_that_looks_alike_is_forgotten_by_the_id_that_was_listed(home, agent, session, server):
    session.turn("Send the parcel to 12 Elm Street tomorrow")
    id = session.store("Home: 12 Elm Street")

    alike = session.call("memory_forget", id=id).data["alike"]
    [exchange] = [each["id"] for each in alike if each["place"] != "diary"]
    session.text("memory_forget", id=exchange)

    assert home.files_holding("Elm") == [] and agent.sync(server) == []


def test_a_damaged_outbox_keeps_no_other_file_from_forgetting(home, project):
    with Agent(home) as first:
        session = first.session(project)
        session.turn("Remember this: the office safe is behind the walrus painting")
    (home.openviking / "ovmem/outbox.sqlite").write_bytes(b"junk" * 4096)

    with Agent(home) as second:
        result = second.session(project).call(
            "memory_forget", query="the office safe is behind the walrus painting"
        )

    assert "Forgot" in result.text and "outbox.sqlite" in result.text
    assert home.files_holding("walrus") == []


def test_a_hand_edit_made_while_forgetting_is_kept(home, session, monkeypatch):
    id, without = session.store("Staging port is 6543."), markdown.without

    def edited_meanwhile(data, section):
        monkeypatch.setattr(markdown, "without", without)
        with (home.path / FILE).open("a", encoding="utf-8") as file:
            file.write("\n## Typed\nBy hand\n")
        return without(data, section)

    monkeypatch.setattr(markdown, "without", edited_meanwhile)
    session.text("memory_forget", id=id)

    assert [memory["text"] for memory in session.memories()] == ["By hand"]


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT, signal.SIGKILL])
def test_a_signal_leaves_no_half_written_copy_for_long(home, project, session, number):
    id, _ = session.store("Staging port is 6543."), session.store("Deploy with Nomad.")
    stall = "import os, time; os.fsync = lambda _: time.sleep(60)"
    gateway = home.serve(project, patch=stall)
    gateway.begin("tools/call", {"name": "memory_forget", "arguments": {"id": id}})
    wait_until(lambda: list(home.openviking.rglob(".MEMORY.md.*.tmp")))

    gateway.process.send_signal(number)
    gateway.process.wait()
    if number == signal.SIGKILL:
        assert home.run("sync").returncode == 0

    assert list(home.openviking.rglob("*.tmp")) == [] and len(session.memories()) == 2


def test_forgetting_reads_no_ended_sessions_settings(agent, session, project, monkeypatch):
    for _ in range(3):
        past = agent.session(project)
        past.turn("Staging port is 6543.")
        past.hook("SessionEnd")
    id = session.store("Staging port is 6543.")
    monkeypatch.setattr(
        "ovmem.memories.filing.context_of", lambda *_: pytest.fail("An ended session was opened.")
    )

    assert "Forgot" in session.text("memory_forget", id=id)


def test_replaces_keeps_what_is_not_given(session):
    old = session.store(
        "Indent with tabs.", title="Indentation", type="preference", tags=["style"], scope="global"
    )

    session.store("Indent with four spaces.", replaces=old)

    [new] = session.memories()
    kept = (new["text"], new["title"], new["type"], new["tags"], new["peer"])
    assert kept == ("Indent with four spaces.", "Indentation", "preference", ("style",), None)


def test_replaces_with_the_same_text_changes_what_is_given(session):
    id = session.store("Indent with tabs.", tags=["style"])

    reply = session.text(
        "memory_store", text="Indent with tabs.", type="preference", scope="global", replaces=id
    )

    [new] = session.memories()
    assert (new["id"], new["type"], new["tags"], new["peer"]) == (id, "preference", ("style",), None)
    assert reply.startswith(f"Updated as {id}")


@pytest.mark.parametrize(
    ("text", "left"),
    [
        ("Use uv", ""),
        ("Hi. use UV! Bye.", "Hi. Bye."),
        ("Steps:\n- use uv\n- run it", "Steps:\n- run it"),
        ("Remember this: use uv", ""),
        ("Use uv?", "Use uv?"),
        ("Don't use uv.", "Don't use uv."),
        ("Use uv.lock", "Use uv.lock"),
    ],
)
def test_only_a_sentence_that_says_just_the_same_is_removed(text, left):
    assert Statement("Use uv.").cut_from(text).kept == left
