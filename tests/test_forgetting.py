"""Forgetting removes one thing from all that we hold, and nothing else."""

import signal
from dataclasses import replace

import pytest

from ovmem.memories import storing
from ovmem.model import Message, Speaker
from ovmem.store import markdown
from ovmem.text.statements import Statement
from tests.harness import cores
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
def test_rewordings_leave_the_turn_that_stored_a_memory_and_the_one_that_forgets_it(
    home, agent, project, server, history
):
    home.connect(server, captureAssistantTurns=True, history=history)
    session = agent.session(project)
    session.prompt("my home address is 12 Elmhurst Street")
    id = session.store("User resides at 12 Elmhurst Street (home).")
    session.stop("Noted: you live at 12 Elmhurst Street.")
    session.turn("Fix the invoice rounding", "Rounded.")
    later = agent.session(project)
    later.turn("Look at the ledger", "Looked.")

    later.prompt("please forget that I live on Elmhurst Street")
    reply = later.text("memory_forget", id=id)
    later.stop("I no longer know about Elmhurst Street.")
    later.turn("Thanks, now the refunds", "Refunded.")

    assert "User resides at 12 Elmhurst Street" in reply
    assert home.files_holding("Elmhurst") == []
    assert "Elmhurst" not in context_of(agent.session(project).prompt("hi"))
    assert "invoice rounding" in later.text("memory_diary") and "refunds" in later.text("memory_diary")
    assert [text for text in agent.sync(server) if text != "hi"] == [
        *("Fix the invoice rounding", "Rounded.", "Look at the ledger", "Looked."),
        *("Thanks, now the refunds", "Refunded."),
    ]


def test_only_the_very_turn_changes_of_several_with_the_same_words(home, session):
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
    session.turn("Send the parcel to 12 Elmhurst Street tomorrow")
    id = session.store("Home: 12 Elmhurst Street")

    alike = session.call("memory_forget", id=id).data["alike"]
    [exchange] = [each["id"] for each in alike if each["place"] != "diary"]
    session.text("memory_forget", id=exchange)

    assert home.files_holding("Elmhurst") == [] and agent.sync(server) == []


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

    [core] = home.cores()
    core.send_signal(number)
    wait_until(lambda: not cores.is_alive(core))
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


def test_forgetting_reads_each_session_once_and_finds_what_the_index_leaves_out(
    home, agent, session, monkeypatch
):
    history, code = agent.app.context().store.history, "The walrus safe opens with 4711."
    for number in range(20):
        said = [code, "Mended the ledger."] if number == 7 else ["Mended the cart."]
        messages = [Message("", Speaker.ASSISTANT, text, turn=f"{number:08}") for text in said]
        history.add(SHOP, f"cc-{number}", messages)
    session.prompt("Store it")
    id, read = session.store(code), history.files.read
    session.stop()
    names = []
    monkeypatch.setattr(history.files, "read", lambda scope, name: names.append(name) or read(scope, name))

    session.text("memory_forget", id=id)

    assert names.count("cc-3") == 1 and home.files_holding("walrus") == []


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
        ("She said so.\n> Use uv", "She said so."),
        ("Use uv?", "Use uv?"),
        ("Don't use uv.", "Don't use uv."),
        ("Use uv.lock", "Use uv.lock"),
    ],
)
def test_only_a_sentence_that_says_just_the_same_is_removed(text, left):
    assert Statement("Use uv.").cut_from(text).kept == left


@pytest.mark.parametrize(
    ("text", "left"),
    [
        ("Never deploy on a Friday, fix the signup crash on Safari", "fix the signup crash on Safari"),
        (
            "The hotfix broke the release checklist: never deploy on a Friday.",
            "The hotfix broke the release checklist:",
        ),
        (
            "From now on, never deploy on a Friday, rollbacks take three engineers.",
            "rollbacks take three engineers.",
        ),
        ("Mend the cart; never deploy on a Friday.", "Mend the cart;"),
        ("Mend the cart, and never deploy on a Friday.", "Mend the cart,"),
        ("The cart is mended. Ada wrote: never deploy on a Friday.", "The cart is mended."),
        ("The cart is mended. Note — never deploy on a Friday.", "The cart is mended."),
        (
            "The hotfix broke the release checklist - never deploy on a Friday.",
            "The hotfix broke the release checklist -",
        ),
        ("Well, never deploy on a Friday unless Ada agrees.", None),
    ],
)
def test_an_import_leaves_out_just_what_forgetting_took(home, agent, project, session, ovmem, text, left):
    session.turn("Go on", text)
    (unseen := home.transcript(project)).turn("Go on again", text)
    for memory in ("Never deploy on a Friday.", "The safe is upstairs. It opens with 4711."):
        assert ovmem("forget", agent.session(project).store(memory), "--yes").exit_code == 0

    assert ovmem("import", "--yes").exit_code == 0

    assert said(agent, session)[1:] == said(agent, agent.session(project, unseen))[1:] == [left or text]


def said(agent, session):
    """Every text in a session's history."""
    exchanges = agent.app.context().store.history.exchanges(session.name)
    return [message.text for exchange in exchanges for message in exchange.messages if message.text]


def turns(agent, session):
    return agent.app.outbox.turns.of(session.name)


def test_forgetting_a_rule_keeps_the_diagnosis_the_next_task_and_the_summary(home, agent, session):
    diagnosis = "Two transactions lock rows in opposite order. A sleep in the test hid the race for months."
    session.prompt("The checkout deadlocks, find out why. And never use sleep in tests.")
    session.store("Never use sleep in tests.", type="preference")
    session.stop(f"{diagnosis} Understood, I won't use sleep in the tests.")
    [rule] = session.memories()

    session.prompt(f"forget {rule['id']}, then migrate the orders table")
    reply = session.text("memory_forget", id=rule["id"])
    session.stop("I forgot the rule about sleep in tests. The orders table has its new column.")
    session.transcript.compact("The deadlock came from lock order.\n- The user said never to sleep in tests.")
    session.turn("Now the refunds")

    assert said(agent, session) == [
        *("The checkout deadlocks, find out why.", diagnosis),
        *(f"forget {rule['id']}, then migrate the orders table", "The orders table has its new column."),
        *("The deadlock came from lock order.", "Now the refunds", "Done."),
    ]
    assert '"And never use sleep in tests." from exchange' in reply and "I won't use sleep in the" in reply
    assert "— The checkout deadlocks, find out why. (" in session.text("memory_diary")
    assert home.files_holding("sleep in tests") == []


@pytest.mark.parametrize(
    ("memory", "text", "left"),
    [
        ("Never use sleep in tests.", "Find the race and never use sleep in tests.", "Find the race"),
        ("Never use sleep in tests.", "Forget the sleep rule, then fix the cart.", "then fix the cart."),
        ("Never use sleep in tests.", "Got it: no sleeps in tests.", ""),
        ("Never use sleep in tests.", "I replaced the sleep in both tests with an event.", None),
        ("Never use sleep in tests.", "The tests pass.", None),
        (
            "Never use npm; use pnpm.",
            "I'll use pnpm. Installed pnpm and ran the build.",
            "Installed pnpm and ran the build.",
        ),
        ("The checkout deadlocks because of lock order.", "Why does the checkout deadlock?", None),
        ("Staging listens on port 6543.", "A:\n\n- Our staging port is 6543\n- B\n\nC", "A:\n\n- B\n\nC"),
        (
            "The user is allergic to peanuts.",
            "I have a peanut allergy, so remember that. Plan dinner.",
            "Plan dinner.",
        ),
        (
            "以后不要用 npm 安装依赖",
            "好的，以后不用 npm 安装依赖。登录页已经修好。",
            "登录页已经修好。",
        ),
    ],
)
def test_a_rewording_is_told_from_the_rest_of_the_turn(memory, text, left):
    assert Statement(memory).cut_from(text, reworded=True).kept == (text if left is None else left)


def test_a_plan_a_commit_and_a_pull_request_lose_the_sentence_too(home, agent, session):
    history, code = agent.app.context().store.history, "The walrus safe opens with 4711."
    speakers = (Speaker.PLAN, Speaker.COMMIT, Speaker.PULL_REQUEST)
    messages = [
        Message("m", each, f"Add a lock.\n\n{code}", turn="0000000a", ref="c93e1f4") for each in speakers
    ]
    history.add(SHOP, "cc-1", [replace(each, branch="locks") for each in messages])

    reply = session.text("memory_forget", id=session.store(code, forbids=["safectl open"]))

    [exchange] = history.exchanges("cc-1")
    assert [(each.speaker, each.text) for each in exchange.messages] == [(s, "Add a lock.") for s in speakers]
    assert (exchange.branch, exchange.messages[1].ref) == ("locks", "c93e1f4") and "safectl open" in reply
    assert home.files_holding("walrus") == home.files_holding("safectl") == []


@pytest.mark.parametrize("version", ["0.2", "now"])
def test_a_memory_that_was_made_of_an_exchange_leaves_it_alone(agent, project, session, version):
    session.turn("Why is the export slow?", answer := "It lacks an index. Add one on orders.created_at.")
    [turn], ctx = turns(agent, session), agent.app.context(str(project))
    origin = {"turn": turn, "tags": ["from-exchange"]} if version == "now" else {}
    memory = storing.write(ctx, answer, title="Why is the export slow?", **origin).memory

    result = agent.session(project).call("memory_forget", id=memory.id)

    assert said(agent, session) == ["Why is the export slow?", answer] and result.data["removed"] == []
    assert answer in session.text("memory_diary") and turn in result.text


@pytest.mark.parametrize("comment", ["", "<!-- id:0a1b2c3d date:2026-03-01 type:fact tags: -->\n"])
def test_one_of_two_identical_memories_stays_and_is_named(home, agent, session, server, comment):
    home.write(FILE, "# Memory\n\n" + f"{comment}## Port\n\nStaging is on 6543.\n\n---\n\n" * 2)
    agent.sync(server)

    reply = session.text("memory_forget", id=session.memories()[0]["id"])

    agent.sync(server)
    [left] = session.memories()
    assert left["text"] == "Staging is on 6543." and f"[{left['id']}] (memory)" in reply


@pytest.mark.parametrize("what", ["exchange", "session"])
def test_the_rules_and_notes_of_an_exchange_go_with_it_and_are_shown(
    home, agent, project, session, ovmem, what
):
    session.prompt("Open the safe. From now on, always run walruslint before you commit.")
    session.store("The walrus safe opens with 4711.")
    session.stop()
    session.turn("From now on, always write the changelog in German.")
    agent.session(project).turn("From now on, never push to main.")
    which = [turns(agent, session)[0]] if what == "exchange" else ["--session", session.name]

    reply = ovmem("forget", *which, "--yes").stdout

    assert "run walruslint" in reply and "opens with 4711" in reply and home.files_holding("walrus") == []
    left = " ".join(memory["text"] for memory in session.memories())
    assert "push to main" in left and ("German" in left) == (what == "exchange") == ("German" not in reply)


def test_a_server_that_cannot_be_asked_is_named(home, agent, session, server, ovmem):
    session.turn("Open the walrus safe")
    agent.sync(server)
    server.stop()

    reply = ovmem("forget", "--session", session.name, "--yes").stdout

    assert "the memories that the server extracted from it" in reply and home.files_holding("walrus") == []


def test_what_is_said_again_after_forgetting_is_kept(agent, project, session):
    session.turn(prompt := "From now on, never use sleep in tests.")
    session.text("memory_forget", id=session.memories()[0]["id"])

    (later := agent.session(project)).turn(prompt)

    assert said(agent, later) == [prompt, "Done."] and len(later.memories()) == 1


def test_a_password_that_is_the_projects_name_spoils_no_later_rule(session):
    session.turn("Start it with POSTGRES_PASSWORD=shop")

    session.turn("From now on, always restart shop before you run shop/tests.")

    assert "restart shop before you run shop/tests" in session.memories()[0]["text"]


def test_the_turn_that_forgets_an_exchange_may_do_its_task_again(agent, session):
    session.turn("Fix the invoice rounding", "The walrus did it.")

    session.prompt("Forget what I asked about invoice rounding. Fix the invoice rounding")
    session.text("memory_forget", id=turns(agent, session)[0])
    session.stop("I forgot the invoice rounding exchange. Fixed the invoice rounding.")

    assert said(agent, session) == ["Fix the invoice rounding", "Fixed the invoice rounding."]


def test_the_same_message_in_another_project_stays_whole(home, agent, session, server):
    elsewhere = agent.session(home.project("blog"))
    for each in (session, elsewhere):
        each.turn(prompt := "Hello. Staging is on port 6543.")

    session.text("memory_forget", id=session.store("Staging is on port 6543."))

    assert agent.sync(server) == ["Hello.", prompt] and prompt in elsewhere.text("memory_diary")
