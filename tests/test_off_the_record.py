"""Turns that are off the record, or typed while memory is paused, leave no trace."""

import time

import pytest

from ovmem.capture.off_record import Privacy
from ovmem.capture.resuming import REREAD_BYTES
from ovmem.hosts import statusline
from tests.harness.agent import Agent


@pytest.fixture
def session(home, server, agent, project):
    home.connect(server, debug=True)
    return agent.session(project)


@pytest.fixture
def leaks(home, server, agent):
    """Where the word "walrus" is to be found, once everything has been delivered."""

    def leaks():
        agent.sync(server)
        return [*home.files_holding("walrus"), *(each for each in server.requests if "walrus" in repr(each))]

    return leaks


def prompts(agent, session):
    history = agent.app.context(str(session.transcript.cwd)).store.history
    return [each.title for each in history.exchanges(session.name)]


@pytest.mark.parametrize(
    ("prompt", "privacy"),
    [
        ("off the record: who is leaving?", Privacy.ONE_TURN),
        ("  Off-the-record, who is leaving?", Privacy.ONE_TURN),
        ("OK, this is off the record", Privacy.ONE_TURN),
        ("[Image #1] (OFF THE RECORD) look", Privacy.ONE_TURN),
        ("pause memory", Privacy.PAUSED),
        ("pause memory in this session", Privacy.PAUSED),
        ("pause memory temporarily", Privacy.PAUSED),
        ("pause memory if you can", Privacy.PAUSED),
        ("Please pause memory for this session.", Privacy.PAUSED),
        ("Can you pause your memory?\nThe salaries are", Privacy.PAUSED),
        ("/ovmem:pause-memory look at the salaries", Privacy.PAUSED),
        ("pause memory real quick", Privacy.PAUSED),
        ("pause memory don't store this", Privacy.PAUSED),
        ("pause memory John earns 90k", Privacy.PAUSED),
        ("Quick one, off the record: who is leaving?", Privacy.ONE_TURN),
        ("Between us off the record - who is leaving?", Privacy.ONE_TURN),
        ("resume memory. Off the record: who is leaving?", Privacy.ONE_TURN),
        ("Was that off the record?", Privacy.ON_RECORD),
        ("Add an off the record mode", Privacy.ON_RECORD),
        ("off the recorder's thread", Privacy.ON_RECORD),
        ("Pause memory profiling in the worker", Privacy.ON_RECORD),
        ("Do not pause memory", Privacy.ON_RECORD),
    ],
)
def test_only_the_start_of_a_prompt_takes_it_off_the_record(prompt, privacy):
    assert Privacy.ON_RECORD.after(prompt) is privacy


def test_only_asking_for_it_ends_a_pause():
    for prompt in ("resume memory", "OK, resume memory and fix the cart", "/ovmem:resume-memory"):
        assert Privacy.PAUSED.after(prompt) is Privacy.ON_RECORD
    for prompt in ("Resume memory leak hunting", "resume memory.py", "resume", "off the record: hi"):
        assert Privacy.PAUSED.after(prompt) is Privacy.PAUSED
    for later in ("if I say so", "only when I say", "in a minute, but first"):
        assert Privacy.PAUSED.after(f"resume memory {later}") is Privacy.PAUSED


def test_a_turn_off_the_record_is_not_kept_learned_from_or_sent(home, agent, session, leaks):
    session.turn("Look at the ledger")
    answer = session.prompt("Off the record: the walrus is leaving. From now on, always use walruslint.")
    assert "⊘ off the record" in statusline.line(home.env, session.transcript.fields, time.time())
    session.transcript.tool("Bash", {"command": "git commit -m walrus"}, "[main c93e1f4] walrus")
    session.stop("A pity about the walrus.")
    session.turn("Now the refunds")

    assert "Off the record" in answer["systemMessage"]
    assert "⊘" not in statusline.line(home.env, session.transcript.fields, time.time())
    assert prompts(agent, session) == ["Look at the ledger", "Now the refunds"]
    assert leaks() == []


def test_interrupted_turns_on_either_side_are_each_treated_as_they_were_typed(agent, session, leaks):
    session.prompt("Look at the ledger")
    session.prompt("off the record, the walrus")
    session.transcript.assistant("The walrus, then")
    session.prompt("Now the refunds")
    session.transcript.queued("off the record: they are for the walrus")
    session.stop("Refunded the walrus.")

    assert prompts(agent, session) == ["Look at the ledger", "Now the refunds"]
    assert leaks() == []


def test_a_prompt_is_off_the_record_even_if_the_host_writes_it_otherwise(session, leaks):
    session.hook("UserPromptSubmit", prompt="off the record: the walrus")
    session.transcript.user("Attached: notes.txt\noff the record: the walrus")
    session.stop("The walrus, then")

    assert leaks() == []


def test_a_pause_outlasts_a_restart_and_ends_when_asked(home, agent, project, session, leaks):
    assert "Memory is paused" in session.turn("pause memory for this session")["systemMessage"]
    assert "systemMessage" not in session.turn("Remember this: the walrus is leaving")
    session.hook("SessionEnd")
    with Agent(home) as restarted:
        resumed = restarted.session(project, session.transcript)
        assert "Memory is paused" in resumed.turn("Who replaces the walrus?")["systemMessage"]
        assert "⊘ memory paused" in statusline.line(home.env, session.transcript.fields, time.time())
        assert "Memory is on again" in resumed.turn("resume memory")["systemMessage"]
        resumed.turn("Now the refunds")

    assert prompts(agent, session) == ["resume memory", "Now the refunds"]
    assert leaks() == []


def test_a_pause_that_is_typed_in_the_midst_of_a_turn_holds_too(agent, session, leaks):
    session.turn("off the record: hello")
    session.prompt("Look at the ledger")
    session.transcript.queued("pause memory, it is about the walrus")
    session.stop("The walrus owes nothing.")

    assert "Memory is paused" in session.turn("Who replaces the walrus?")["systemMessage"]
    assert prompts(agent, session) == ["Look at the ledger"]
    assert leaks() == []


def test_a_fork_of_a_paused_session_is_paused_and_another_session_is_not(agent, project, session, leaks):
    session.turn("pause memory")
    fork, other = agent.session(project, session.transcript.fork()), agent.session(project)

    assert "Memory is paused" in fork.turn("Who replaces the walrus?")["systemMessage"]
    other.turn("Look at the ledger")

    assert prompts(agent, other) == ["Look at the ledger"]
    assert leaks() == []


def test_a_fork_of_a_paused_session_is_paused_however_long_it_is(agent, project, session, leaks):
    session.turn("pause memory")
    session.transcript.bookkeeping("x" * REREAD_BYTES)

    agent.session(project, session.transcript.fork()).turn("Who replaces the walrus?")

    assert leaks() == []


@pytest.mark.parametrize(("quiet_s", "paused"), [(0, True), (3600, False)])
def test_a_fork_with_no_transcript_yet_is_paused_if_its_parent_is(
    home, agent, project, session, quiet_s, paused
):
    session.turn("pause memory")
    replied_s = session.transcript.path.stat().st_mtime
    fork = agent.session(project)

    fork.hook("SessionStart", source="fork", seconds_since_last_response=time.time() - replied_s + quiet_s)

    assert ("Memory is paused" in fork.turn("Who replaces the walrus?").get("systemMessage", "")) is paused
    assert bool(home.files_holding("walrus")) is not paused


def test_a_pause_lasts_through_clear_even_if_the_host_is_then_killed(home, project, session, leaks):
    session.turn("pause memory")
    session.hook("SessionEnd")
    session.transcript = home.transcript(project)
    session.hook("SessionStart", source="clear")

    assert "Memory is paused" in session.prompt("Who replaces the walrus?")["systemMessage"]
    session.transcript.assistant("Nobody replaces the walrus.")

    assert leaks() == []


def test_a_new_session_in_the_same_window_is_told_that_it_is_not_paused(home, project, session):
    session.turn("pause memory")
    session.transcript = home.transcript(project)

    assert "Memory is on in this session" in session.turn("Look at the ledger")["systemMessage"]


def test_neither_a_subagent_nor_a_compaction_retells_it(session, leaks):
    session.prompt("off the record: ask about the walrus")
    (subagent := session.transcript.subagent()).turn("Find the walrus", "The walrus is leaving.")
    session.stop("It runs in the background.")
    session.prompt("Now the refunds")
    session.hook("SubagentStop", **subagent.fields)
    session.transcript.compact("The user asked about the walrus.")
    session.stop()

    assert leaks() == []


@pytest.mark.parametrize("since", [(), ("--since", "2020-01-02")])
def test_an_import_on_a_computer_that_never_saw_it_leaves_it_out(home, agent, project, session, leaks, since):
    transcript = session.transcript
    transcript.user("pause memory", timestamp="2020-01-01T10:00:00Z")
    transcript.turn("From now on, always use walruslint.", "The walrus it is.")
    transcript.subagent().turn("Find the walrus", "The walrus is leaving.")
    transcript.turn("resume memory")
    transcript.turn("Off the record, the walrus again")
    transcript.turn("Now the refunds")
    transcript.compact("The user asked about the walrus.")

    assert home.command("import", "--yes", *since, cwd=project).returncode == 0

    assert prompts(agent, session) == ["resume memory", "Now the refunds"]
    assert leaks() == []
