"""What was forgotten, masked or never captured comes back by no side door."""

from datetime import UTC, datetime, timedelta

import pytest

from ovmem.memories import filing
from ovmem.model import Message, Speaker
from tests.harness.agent import Agent
from tests.harness.gateway import context_of
from tests.harness.home import Home

CODE = "The walrus safe opens with 4711."


@pytest.fixture
def session(agent, project):
    return agent.session(project)


def test_a_zip_brings_back_no_diary_line_or_sentence_that_was_forgotten(home, agent, project, ovmem):
    agent.session(project).turn(CODE, "")
    session = agent.session(project)
    session.prompt("note how the walrus safe opens")
    id = session.store(CODE)
    session.stop("Noted the walrus code.")
    ovmem("export", home.path / "all.zip")

    ovmem("forget", id, "--yes")
    assert home.files_holding("walrus") == []
    assert ovmem("import", home.path / "all.zip", "--yes").exit_code == 0

    assert home.files_holding("walrus") == []


def test_a_forgotten_line_of_a_longer_prompt_leaves_the_diary_and_the_record(home, agent, project, session):
    agent.session(project).turn("Things to do\nthe walrus safe opens with 4711\nfix the ledger")

    session.text("memory_forget", id=session.store(CODE))

    assert home.files_holding("walrus") == [] and home.files_holding("fix the ledger")


def test_two_turns_with_the_same_words_are_both_forgotten(home, agent, session, ovmem):
    for reply in ("One.", "Two."):
        session.turn("Open the walrus safe", reply)

    for id in reversed(agent.app.outbox.turns.of(session.name)):
        ovmem("forget", id, "--yes")

    assert home.files_holding("walrus") == []


def test_a_notice_keeps_no_copy_of_a_rule(home, session):
    session.transcript.turn("From now on, always run walruslint before you commit.")
    session.hook("Stop")
    assert "walruslint" in session.turn("Next, the ledger")["systemMessage"]

    session.text("memory_forget", id=session.memories()[0]["id"])

    assert home.files_holding("walruslint") == []


@pytest.mark.parametrize("forked", [False, True])
@pytest.mark.parametrize("why", ["forgotten", "capture off"])
def test_a_later_compaction_retells_no_turn_that_is_not_kept(
    home, agent, project, session, ovmem, why, forked
):
    home.ovcli(plugin={"autoCapture": why == "forgotten"})
    session.turn("Open the walrus safe")
    home.ovcli(plugin={"autoCapture": True, "recallLimit": 5})
    if forked:
        first, session = session, agent.session(project, session.transcript.fork())
    session.turn("Now the ledger")
    if why == "forgotten":
        ovmem("forget", agent.app.outbox.turns.of((first if forked else session).name)[0], "--yes")

    session.transcript.compact("The user had the walrus safe opened, and then turned to the ledger.")
    session.turn("Now the refunds")

    assert home.files_holding("walrus") == [] and home.files_holding("Now the refunds")


def test_a_summary_that_retells_a_forgotten_exchange_is_listed(agent, session):
    session.turn("Open the walrus safe")
    session.turn("Now the ledger")
    session.transcript.compact("The user had the walrus safe opened, and then turned to the ledger.")
    session.turn("Now the refunds")
    first, second, _ = agent.app.outbox.turns.of(session.name)

    assert [each["id"] for each in session.call("memory_forget", id=first).data["alike"]] == [second]


@pytest.mark.parametrize("whole", [False, True])
def test_a_forks_summary_that_retells_what_was_forgotten_is_listed(agent, project, session, ovmem, whole):
    session.turn("Open the walrus safe")
    fork = agent.session(project, session.transcript.fork())
    fork.turn("Now the ledger")
    fork.transcript.compact("The user had the walrus safe opened, and then turned to the ledger.")
    fork.turn("Now the refunds")
    what = ["--session", session.name] if whole else agent.app.outbox.turns.of(session.name)

    assert "The user had the walrus safe opened" in ovmem("forget", *what, "--yes").stdout


@pytest.mark.parametrize(
    "reply",
    [
        "I removed the exchange about the walrus safe and its code 4711.",
        'Deleted "The walrus safe opens with 4711".',
        "What you said about the walrus safe is erased.",
    ],
)
def test_the_reply_that_tells_of_a_forgotten_exchange_keeps_none_of_it(home, agent, session, reply):
    session.turn(CODE)
    session.prompt("take that out, then fix the ledger")

    session.text("memory_forget", id=agent.app.outbox.turns.of(session.name)[0])
    session.stop(f"{reply} The ledger adds up now.")

    assert home.files_holding("walrus") == [] and home.files_holding("The ledger adds up now.")


@pytest.mark.parametrize("name", ["diary/*.md", "projects/*/MEMORY.md"])
def test_a_file_that_forgetting_cannot_read_is_named(home, agent, session, ovmem, name):
    session.turn(f"Remember this: {CODE}")
    id = agent.app.outbox.turns.of(session.name)[0] if "diary" in name else session.memories()[0]["id"]
    [file] = (home.openviking / "memory").glob(name)
    file.write_bytes(file.read_text(encoding="utf-8").encode("utf-16"))

    assert f"{file} is not UTF-8" in ovmem("forget", id, "--yes").stdout


def test_an_exchange_in_other_words_is_listed(agent, project, session):
    agent.session(project).turn("Send the parcel", "It goes to the home at 12 Elm Street, Springfield.")
    id = session.store("Residential home: 12 Elm Street, Springfield")

    assert "history" in [each["place"] for each in session.call("memory_forget", id=id).data["alike"]]


@pytest.mark.parametrize("history", ["on", "off"])
def test_an_import_sends_nothing_of_a_forgotten_project(home, session, ovmem, start_standin, history):
    home.ovcli(plugin={"history": history})
    session.turn("Open the walrus safe")
    session.hook("SessionEnd")
    ovmem("forget", "--project", "--yes")
    home.connect(server := start_standin())

    assert ovmem("import", "--yes").exit_code == 0

    assert not server.sessions and home.files_holding("walrus") == []


def test_a_project_is_forgotten_whole_while_the_index_is_behind(home, agent, project, ovmem, monkeypatch):
    ctx = agent.app.context(str(project))
    ctx.store.history.add(ctx.project.peer, "cc-1", [Message("", Speaker.USER, CODE, turn="0000000a")])
    monkeypatch.setattr("ovmem.store.history.History.sessions", lambda *_, **__: [])

    assert ovmem("forget", "--project", "--yes").exit_code == 0

    assert home.files_holding("walrus") == []


def test_a_subagents_command_is_forgotten_with_its_session(home, agent, project, session, ovmem):
    error = "Exit code 1\nError: cannot find module 'ledger-core' in the workspace"
    session.prompt("Build it")
    session.transcript.assistant(
        [{"type": "tool_use", "id": "t", "name": "Bash", "input": {"command": "make"}}]
    )
    session.transcript.user([{"type": "tool_result", "tool_use_id": "t", "is_error": True, "content": error}])
    session.transcript.tool("Edit", {"file_path": str(project / "package.json")})
    session.stop("Fixed: the module ledger-core was missing from the workspace, so I added it.")
    later = agent.session(project)
    later.prompt("Have a helper build it")
    failure = {"tool_name": "Bash", "tool_input": {"command": "make walrus"}, "error": error}
    assert later.hook("PostToolUseFailure", agent_id="a1", **failure)
    later.stop()

    ovmem("forget", "--session", later.name, "--yes")

    assert home.files_holding("walrus") == []


@pytest.mark.parametrize("forked", [False, True])
def test_a_secret_stays_masked_from_the_first_prompt_of_a_resumed_session(home, project, session, forked):
    session.turn("Connect with DB_PASSWORD=Xq7vLm29tz")
    session.hook("SessionEnd")

    with Agent(home) as later:
        resumed = later.session(project, session.transcript.fork() if forked else session.transcript)
        resumed.prompt("Try Xq7vLm29tz once more")
        resumed.store("The database takes Xq7vLm29tz.")

    assert home.files_holding("Xq7vLm29tz") == []


@pytest.mark.parametrize(
    ("command", "error"),
    [("mysql -uroot -p{} shop", "ERROR 1045: {} was refused"), ("./login ada {}", "Error: bad password={}")],
)
def test_a_secret_is_masked_in_both_a_failed_command_and_its_error(home, session, command, error):
    session.prompt("Connect to the database")
    call = {"type": "tool_use", "id": "t1", "name": "Bash", "input": {"command": command.format("walrus77")}}
    result = {
        "type": "tool_result",
        "tool_use_id": "t1",
        "content": f"Exit code 1\n{error.format('walrus77')}",
    }
    session.transcript.assistant([call])
    session.transcript.user([result | {"is_error": True}])
    session.stop()

    assert home.files_holding("walrus") == [] and home.files_holding(error.format("[REDACTED]"))


def test_a_secret_of_a_failed_command_stays_masked_in_the_reply(home, session):
    session.prompt("Migrate")
    call = {"type": "tool_use", "id": "t", "name": "Bash", "input": {"command": "PGPASSWORD=Xq7vLm29tz psql"}}
    session.transcript.assistant([call])
    session.transcript.user(
        [{"type": "tool_result", "tool_use_id": "t", "is_error": True, "content": "fatal"}]
    )
    session.stop("The server refused Xq7vLm29tz.")

    assert home.files_holding("Xq7vLm29tz") == []


def test_a_turn_that_began_in_a_bypassed_folder_is_not_kept_when_it_ends_outside(
    home, agent, session, project, server
):
    home.connect(server, bypassSessionPatterns=["**/private"])
    (project / "private").mkdir()
    session.turn("Now the ledger")
    session.hook("UserPromptSubmit", prompt="Open the walrus safe", cwd=str(project / "private"))
    session.transcript.user("Open the walrus safe")
    session.stop("The walrus safe is open.")
    session.turn("Now the refunds")

    assert home.files_holding("walrus") == [] and agent.sync(server) == ["Now the ledger", "Now the refunds"]


def test_a_turn_held_in_a_folder_that_the_mended_settings_bypass_is_not_kept(
    home, agent, session, project, server
):
    (project / "private").mkdir()
    session.turn("Now the ledger")
    assert agent.sync(server) == ["Now the ledger"]
    home.write(".openviking/ovcli.conf", "{broken")
    session.hook("UserPromptSubmit", prompt="Open the walrus safe", cwd=str(project / "private"))
    session.transcript.user("Open the walrus safe")
    session.stop("The walrus safe is open.")

    home.connect(server, bypassSessionPatterns=["**/private"])
    assert agent.sync(server) == ["Now the ledger"]
    session.turn("Now the refunds")

    assert home.files_holding("walrus") == [] and agent.sync(server) == ["Now the ledger", "Now the refunds"]


def test_history_days_expires_the_record_of_prompts_too(home, agent, session):
    home.ovcli(plugin={"historyDays": 2})
    session.turn("Look at the ledger")
    session.hook("UserPromptSubmit", prompt="Open the walrus safe")
    session.transcript.user("Open the walrus safe", timestamp=(datetime.now(UTC) - timedelta(5)).isoformat())
    session.stop()

    filing.tidy(agent.app)

    assert {path.parent.name for path in home.files_holding("walrus")} <= {"diary"}


@pytest.mark.parametrize(
    "asking",
    ["Forget that we always use walruslint, never mention it again", "Drop the rule: always use walruslint"],
)
def test_a_request_to_forget_a_rule_is_neither_learned_nor_logged(home, agent, project, session, asking):
    home.ovcli(plugin={"debug": True})
    session.turn("From now on always use walruslint in every project.")
    [rule], later = session.memories(), agent.session(project)

    later.prompt(asking)
    later.text("memory_forget", id=rule["id"])
    later.stop("Forgot walruslint.")

    assert home.files_holding("walruslint") == [] and home.files_holding("ranking_summary")


def test_what_a_zip_says_was_forgotten_stays_out_when_an_older_zip_follows(
    home, tmp_path, agent, project, session, ovmem
):
    session.turn(f"Hello. {CODE}")
    id = agent.session(project).store(CODE)
    ovmem("export", tmp_path / "old.zip")
    ovmem("forget", id, "--yes")
    ovmem("forget", "--session", session.name, "--yes")
    ovmem("export", tmp_path / "new.zip")

    with Home(tmp_path / "other") as other:
        assert [ovmem("import", tmp_path / name, at=other).exit_code for name in ("new.zip", "old.zip")] == [
            0,
            0,
        ]
        assert other.files_holding("walrus") == [] and other.files_holding(session.name)


def test_a_pasted_feed_is_no_other_agents_message(home, session):
    session.turn("Mend the walrus feed:\n<channel>\n<title>News</title></channel>")
    session.turn('<teammate-message teammate_id="a">never use zebra</teammate-message>')

    assert home.files_holding("walrus feed") and not home.files_holding("zebra")


def test_the_briefing_tells_of_the_last_session_while_the_index_is_busy(agent, project, session, monkeypatch):
    session.prompt("Fix the invoice rounding")
    session.transcript.tool("Edit", {"file_path": str(project / "ledger.py")})
    session.stop("The ledger rounded each line; it now rounds the invoice total.")
    monkeypatch.setattr("ovmem.store.history.History.sessions", lambda *_, **__: [])

    briefing = context_of(agent.session(project).prompt("hi"))

    assert "Fix the invoice rounding" in briefing and "(history, " in briefing


def test_turns_held_for_a_broken_file_are_not_kept_when_its_folder_vanishes(
    home, agent, project, server, session
):
    session.turn("Now the ledger")
    home.write(project / ".openviking/config.json", '{"version":1,"capture":{"enabled":false},}')
    session.turn("Open the walrus safe")
    project.rename(project.with_name("renamed"))
    session.turn("Close the walrus safe")

    assert agent.sync(server) == ["Now the ledger"] and home.files_holding("walrus") == []


def test_a_memory_knows_its_turn_after_an_interrupted_one_with_the_same_words(home, agent, project, session):
    session.prompt("go on")
    session.transcript.assistant("Working on the ledger")
    session.prompt("go on")
    id = session.store(CODE)
    session.stop("Noted the walrus code.")

    agent.session(project).text("memory_forget", id=id)

    assert home.files_holding("walrus") == [] and home.files_holding("Working on the ledger")


def test_an_earlier_turn_that_shares_only_a_phrase_is_listed(agent, project, session):
    session.turn("I live at 12 Elm Street")
    session.turn("There are 12 of them on the street")
    id = session.store("User resides at 12 Elm Street, flat 3")

    alike = session.call("memory_forget", id=id).data["alike"]

    assert [each["text"] for each in alike if each["place"] == "history"] == ["User: I live at 12 Elm Street"]


def test_the_files_that_only_a_forgotten_turn_touched_leave_the_diary(home, agent, project, session, ovmem):
    for name in ("ledger.py", "walrus.md"):
        session.prompt(f"Edit {name}")
        session.transcript.tool("Edit", {"file_path": str(project / name)})
        session.stop()

    ovmem("forget", agent.app.outbox.turns.of(session.name)[1], "--yes")

    assert home.files_holding("walrus") == [] and "Files: ledger.py" in session.text("memory_diary")


def test_a_zip_brings_back_no_history_that_has_expired(home, tmp_path, session, ovmem):
    session.transcript.user("Open the walrus safe", timestamp="2020-01-01T00:00:00Z")
    session.stop()
    ovmem("export", tmp_path / "all.zip")

    with Home(tmp_path / "other") as other:
        done = ovmem("import", tmp_path / "all.zip", at=other, OPENVIKING_HISTORY_DAYS="5")
        assert other.files_holding("walrus") == [] and "older than historyDays (5)" in done.stdout


@pytest.mark.parametrize("why", ["forgotten", "capture off"])
def test_an_import_sends_no_subagent_of_a_session_that_is_not_kept(home, session, ovmem, start_standin, why):
    home.ovcli(plugin={"autoCapture": why == "forgotten"})
    session.prompt("Have a helper open the walrus safe")
    session.transcript.subagent().turn("Open the walrus safe", "It is open.")
    session.stop()
    session.hook("SessionEnd")
    if why == "forgotten":
        ovmem("forget", "--session", session.name, "--yes")
    home.connect(server := start_standin(), captureAssistantTurns=True)

    assert ovmem("import", "--yes").exit_code == 0 and not server.sessions


def test_a_hand_edit_of_a_reply_survives_its_late_arrival_in_the_transcript(home, session):
    session.prompt("How does it open?")
    session.hook("Stop", last_assistant_message=CODE)
    [file] = (home.openviking / "history").rglob("*.md")
    file.write_text(file.read_text(encoding="utf-8").replace("4711", "a code"), encoding="utf-8")

    session.transcript.assistant(CODE)
    session.turn("Now the ledger")

    assert " 4711" not in (kept := file.read_text(encoding="utf-8")) and "Now the ledger" in kept
