"""``ovmem import``, and what setup takes over from the upstream plugin."""

import json
import os
import re
import shutil
import sqlite3
import subprocess
from contextlib import closing
from datetime import UTC, datetime

import pytest

from tests.harness import faults
from tests.harness.forks import OVMEM
from tests.harness.gateway import wait_until
from tests.harness.standin import Session

PEER = "example.com-acme-shop"
TOKEN = "ghp_" + "a1B2c3D4e5F6" * 3


@pytest.fixture
def run_import(home, project):
    return lambda *options, cwd=project: command(home, cwd, "import", "--yes", *options)


def command(home, cwd, *arguments):
    """Gives its JSON."""
    done = home.command(*arguments, "--json", cwd=cwd)
    assert done.returncode == 0, done.stdout + done.stderr
    return json.loads(done.stdout)


def sent(server):
    return [text for session in server.sessions.values() for text in session.texts]


def past(home, cwd, *prompts, **fields):
    transcript = home.transcript(cwd)
    for prompt in prompts:
        transcript.user(prompt, **fields)
        transcript.assistant("Done.", **fields)
    return transcript


def history(home, peer="*"):
    return "".join(path.read_text(encoding="utf-8") for path in home.openviking.glob(f"history/{peer}/*.md"))


def stored(home, cwd):
    return command(home, cwd, "list")["memories"]


def as_if_by_0_1_0(home):
    """It kept no history, and gave neither messages nor memories a turn."""
    shutil.rmtree(home.openviking / "history", ignore_errors=True)
    with closing(sqlite3.connect(home.openviking / "ovmem/outbox.sqlite")) as outbox:
        outbox.executescript(
            "UPDATE seen SET turn = ''; DELETE FROM turns; UPDATE sessions SET settled = 'null'"
        )
    for file in home.openviking.glob("memory/**/MEMORY.md"):
        file.write_text(re.sub(r" turn:\w+", "", file.read_text(encoding="utf-8")), encoding="utf-8")


def memory_file(home, project, name, text):
    return home.write(f".claude/projects/{re.sub('[^A-Za-z0-9]', '-', str(project))}/memory/{name}", text)


def upstream_position(home, transcript, count):
    home.write(f"tmp/openviking-cc-capture-state/{transcript.session_id}.json", {"capturedTurnCount": count})


def upstream_pending(home, session, at, text):
    payload = {"role": "user", "parts": [{"type": "text", "text": text}], "peer_id": PEER}
    entry = {"type": "addMessage", "sessionId": session, "payload": payload, "createdAt": at}
    return home.write(f".openviking/pending/{9 - at}_0.json", entry | {"dedupKey": f"key{at}"})


def test_a_projects_sessions_reach_the_server_once_masked_and_committed(home, project, server, run_import):
    transcript = past(home, project, "We deploy with Nomad.", f"CI signs in with {TOKEN} now.")
    transcript.fork().turn("The fork is about invoices.")
    past(home, home.project("blog"), "The blog uses Hugo.")

    assert run_import()["messages"] == 3
    assert run_import()["sessions"] == 0

    assert [text.split()[0] for text in sent(server)] == ["We", "CI", "The"]
    session = server.sessions[f"cc-{transcript.session_id}"]
    assert {message["peer_id"] for message in session.messages} == {PEER} and not session.live
    assert TOKEN not in str(sent(server)) and home.files_holding(TOKEN) == []
    assert run_import("--all")["messages"] == 1
    assert sent(server)[-1] == "The blog uses Hugo."


def test_it_says_how_much_would_be_sent_and_asks_first(home, project, server):
    past(home, project, "We deploy with Nomad.")

    dry = home.command("import", "--dry-run", cwd=project)
    unanswered = home.command("import", stdin="", cwd=project)

    assert f"1 message (about 5 tokens) would go to {server.url}" in dry.stdout
    assert unanswered.returncode == 1 and home.files_holding("Nomad") == []
    assert home.command("import", stdin="n\n", cwd=project).returncode == 0
    assert "Nomad" in history(home) and sent(server) == []
    assert home.command("import", stdin="y\n", cwd=project).returncode == 0
    assert sent(server) == ["We deploy with Nomad."]


def test_with_no_server_it_fills_the_diary_and_a_later_server_still_gets_it(
    home, project, start_standin, run_import
):
    past(home, project, "Why is the ledger export slow?", timestamp="2026-03-04T12:00:00Z")

    run_import()

    assert "ledger export" in home.command("diary", "2026-03-04", cwd=project).stdout
    assert run_import()["sessions"] == 0
    home.connect(server := start_standin())
    run_import()
    assert sent(server) == ["Why is the ledger export slow?"]
    assert home.command("diary", "2026-03-04", cwd=project).stdout.count("Asked: Why is") == 1


def test_local_memories_follow_the_user_to_a_server_once_and_masked(home, project, start_standin, run_import):
    home.command("store", "We deploy with Nomad.", cwd=project)
    home.command("store", "The blog uses Hugo.", cwd=home.project("blog"))
    home.write(".openviking/memory/MEMORY.md", f"## CI\n\nCI signs in with {TOKEN}\n")
    home.connect(server := start_standin())

    assert home.command("import", stdin="n\n", cwd=project).returncode == 0 and not server.texts
    assert [run_import(*options)["stored"] for options in ([], [], ["--all"])] == [2, 0, 1]

    [nomad] = [uri for uri, text in server.texts.items() if "Nomad" in text]
    assert f"/peers/{PEER}/" in nomad and len(server.texts) == 3 and TOKEN not in str(server.texts)
    assert home.command("recall", "how do we deploy", cwd=project).stdout.count("Nomad") == 1


def test_since_leaves_out_older_turns(home, project, server, run_import):
    transcript = past(home, project, "An old question.", timestamp="2026-03-04T12:00:00Z")
    transcript.user("A new question.", timestamp="2026-05-04T12:00:00Z")
    moment = datetime(2026, 5, 4, 12, tzinfo=UTC).timestamp()
    os.utime(transcript.path, (moment, moment))

    assert run_import("--since", "2026-06-01")["sessions"] == 0
    run_import("--since", "2026-04-01")

    assert sent(server) == ["A new question."]


def test_bypassed_projects_and_turns_said_while_capture_was_off_stay_out(home, project, server, run_import):
    secret = home.project("secret")
    home.connect(server, bypassSessionPatterns=["**/secret"])
    past(home, secret, "Said in a bypassed project.")
    past(home, project, "Said before going there.").user("Said there.", cwd=str(secret))
    memory_file(home, secret, "MEMORY.md", "Noted in a bypassed project.")
    off = past(home, project, "Said while capture was off.")
    home.hook("SessionEnd", **off.fields, env={"OPENVIKING_AUTO_CAPTURE": "0"})

    outcome = run_import("--all")

    assert outcome["skipped"] == {"Not captured: the session is bypassed.": 3}
    assert sent(server) == [] and home.files_holding("Said") == home.files_holding("Noted") == []


def test_a_project_that_is_gone_stays_under_its_path_teaches_nothing_and_is_never_sent(
    home, server, run_import
):
    gone = home.project("gone")
    past(home, gone, "The gone project uses Oracle.", "From now on, always use tabs in every project.")
    shutil.rmtree(gone)

    assert [run_import("--all")["sessions"] for _ in range(2)] == [1, 0]

    assert "Oracle" in history(home, "*-code-gone") and stored(home, home.path) == []
    assert sent(server) == [] and not server.texts


def test_removed_worktrees_join_their_projects_history_and_are_not_sent(
    home, project, server, agent, run_import
):
    recorded, nested, captured = (
        home.path / "wt",
        project / ".claude/worktrees/fix",
        home.project("x/shop", "git@example.com:acme/shop.git"),
    )
    home.write(project / ".git/worktrees/wt/gitdir", f"{recorded}/.git\n")
    for root, cwd in ((recorded, recorded / "src"), (nested, nested)):
        past(home, cwd, f"Asked in {root.name}.").tool("Edit", {"file_path": f"{root}/src/{root.name}.py"})
    session = agent.session(captured)
    session.turn("Asked while it was there.")
    session.hook("SessionEnd")
    before = agent.sync(server)
    as_if_by_0_1_0(home)
    shutil.rmtree(captured)

    assert run_import()["sessions"] == 3

    kept = history(home, PEER)
    assert kept.count("Asked") == 3 and "**Edited** src/wt.py" in kept and "**Edited** src/fix.py" in kept
    assert sent(server) == before


def test_what_0_1_0_captured_reaches_the_history_but_not_what_was_forgotten(
    home, project, server, agent, run_import
):
    session = agent.session(project)
    session.turn("Why is the export slow? The vault code is 4711.", "It lacks an index.")
    session.turn("Remember this: The vault code is 4711.", "I will remember 4711.")
    for prompt, text in (
        ("Note where I live.", "Ada lives in Ghent."),
        ("Note the port.", "Staging is on 6543."),
    ):
        session.prompt(prompt)
        session.transcript.tool("mcp__plugin_ovmem_memory__memory_store", {"text": text})
        session.store(text)
        session.stop(f"Noted that {text}")
    session.hook("SessionEnd")
    before = agent.sync(server)
    as_if_by_0_1_0(home)
    [file] = home.openviking.glob("memory/projects/*/MEMORY.md")
    file.write_text("## Port\n\nStaging is on 6543.\n", encoding="utf-8")

    assert [run_import("--local")["sessions"] for _ in range(2)] == [1, 0]

    kept = history(home, PEER)
    assert "export slow" in kept and "lacks an index" in kept and "Note the port" in kept
    assert " 4711" not in kept and "Ghent" not in kept and sent(server) == before


def test_a_forget_also_holds_for_transcripts_that_are_imported_later(home, project, run_import):
    past(home, project, "The vault code is 4711. Why is the export slow?")
    past(home, blog := home.project("blog"), "The vault code is 4711.")
    home.command("store", "The vault code is 4711.", cwd=project)
    home.command("forget", "The vault code is 4711.", cwd=project)

    run_import("--all", cwd=blog)

    assert "export slow" in history(home, PEER) and " 4711" not in history(home, PEER)
    assert "4711" in history(home, "*blog")


def test_a_forgotten_session_stays_out_though_its_transcript_grows(home, project, run_import):
    transcript = past(home, project, "Why is the export slow?")
    run_import()
    assert (
        home.command("forget", "--yes", "--session", f"cc-{transcript.session_id}", cwd=project).returncode
        == 0
    )
    transcript.bookkeeping("Anything.")

    run_import()

    assert home.files_holding("export slow") == []


def test_a_later_rule_retires_an_earlier_one_whatever_the_files_dates(home, project, server):
    later = past(home, project, "Always use npm, never pnpm.", timestamp="2026-03-04T13:00:00Z")
    past(home, project, "Always use pnpm, never npm.", timestamp="2026-03-04T11:00:00Z")
    os.utime(later.path, (1e9, 1e9))

    done = home.command("import", "--local", cwd=project)

    assert "Learned 1 rule" in done.stdout and server.requests == []
    assert [rule["text"] for rule in stored(home, project)] == ["Always use npm, never pnpm."]


def test_a_session_that_is_still_open_is_left_to_its_gateway(gateway, transcript, run_import):
    gateway.recall("We deploy with Nomad.", **transcript.fields)
    transcript.turn("We deploy with Nomad.")

    assert "still open" in str(run_import()["skipped"])


def test_an_import_that_is_killed_and_run_twice_more_duplicates_nothing(home, project, server, run_import):
    prompts = [f"Question number {number}." for number in range(6)]
    for prompt in prompts:
        past(home, project, prompt)
    held = server.inject(faults.withhold_reply, on=lambda request: b"number 3" in request.body)
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([*OVMEM, "import", "--yes"], cwd=project, env=home.env, **quiet) as first:
        wait_until(lambda: held)
        first.kill()

    run_import()
    run_import()

    assert sorted(sent(server)) == prompts


def test_claude_codes_memory_files_become_memories_once(home, project, run_import):
    topic = "---\nname: No mocks\ndescription: real\ntype: feedback\n---\n\nTests use a real database.\n"
    memory_file(home, project, "testing.md", "\ufeff" + topic.replace("\n", "\r\n"))
    index = (
        f"# Memory\n- [No mocks](testing.md) — real database\n\n## Build\n```\n# as root\nmake {TOKEN}\n```\n"
    )
    memory_file(home, project, "MEMORY.md", index)

    assert run_import()["memories"] == 2
    assert {(each["title"], each["type"]) for each in stored(home, project)} == {
        ("No mocks", "preference"),
        ("Build", "fact"),
    }
    assert stored(home, home.project("blog")) == [] and home.files_holding(TOKEN) == []
    home.command("forget", "tests use a real database", cwd=project)
    assert run_import()["memories"] == 0
    assert [each["title"] for each in stored(home, project)] == ["Build"]


def test_a_note_keeps_its_description_and_date_and_a_change_replaces_its_copy(home, project, run_import):
    def write(body):
        front = "---\nname: Deploys\ndescription: >\n  How releases\n  go out\nmetadata:\n  type: user\n---\n"
        os.utime(memory_file(home, project, "ops/deploys.md", front + body), (1.7e9 + 5e4, 1.7e9 + 5e4))
        run_import()
        return [(each["text"], each["date"], each["type"]) for each in stored(home, project)]

    assert write("With Nomad.") == [("How releases go out\n\nWith Nomad.", "2023-11-15", "preference")]
    assert [text for text, *_ in write("With Argo.")] == ["How releases go out\n\nWith Argo."]
    as_if_by_0_1_0(home)
    assert [text for text, *_ in write("With Nomad.")] == ["How releases go out\n\nWith Nomad."]
    home.command("forget", stored(home, project)[0]["id"], cwd=project)
    assert write("With Flux.") == []


def test_a_changed_note_does_not_overwrite_a_copy_that_was_edited(home, project, run_import):
    memory_file(home, project, "MEMORY.md", "## Build\n\nWith make.\n")
    run_import()
    [file] = home.openviking.glob("memory/projects/*/MEMORY.md")
    file.write_text(file.read_text(encoding="utf-8").replace("make", "just"), encoding="utf-8")
    assert run_import()["skipped"] == {}
    memory_file(home, project, "MEMORY.md", "## Build\n\nWith ninja.\n")

    assert "so has its copy" in str(run_import()["skipped"])
    assert [each["text"] for each in stored(home, project)] == ["With just."]


def test_two_folders_that_claude_code_names_alike_keep_their_own_notes(home, run_import):
    tokyo, osaka = (home.project(name, origin=None) for name in ("東京", "大阪"))
    written = memory_file(home, tokyo, "a.md", "Written in Tokyo.")
    past(home, tokyo, "Hello.").tool("Write", {"file_path": str(written)})
    assert run_import(cwd=osaka)["memories"] == 0
    past(home, osaka, "Hello.").tool(
        "Write", {"file_path": str(memory_file(home, osaka, "b.md", "Written in Osaka."))}
    )
    memory_file(home, osaka, "c.md", "Written in either.")

    assert "not known for certain" in str(run_import("--all", cwd=osaka)["skipped"])

    assert [[each["text"] for each in stored(home, city)] for city in (tokyo, osaka)] == [
        ["Written in Tokyo."],
        ["Written in Osaka."],
    ]


# Version 0.4.4 counts the line that repeats a prompt too.
@pytest.mark.parametrize(("version", "position"), [("0.4.4", 9), ("0.7.17", 7)])
def test_what_upstream_counted_as_sent_is_not_sent_again(
    home, project, server, transcript, run_import, version, position
):
    home.write(
        ".claude/plugins/installed_plugins.json",
        {"plugins": {"openviking-memory@openviking": [{"version": version}]}},
    )
    transcript.turn("Upstream sent this.")
    transcript.assistant([{"type": "thinking", "thinking": "Not counted."}])
    transcript.tool("Read", {"file_path": "a"})
    transcript.queued("Typed mid-turn, which upstream never sends.")
    transcript.turn("And this.")
    transcript.user("And this too.")
    upstream_position(home, transcript, position)
    transcript.turn("It never got to this.")

    run_import()

    assert sent(server) == ["Typed mid-turn, which upstream never sends.", "It never got to this."]
    assert "Upstream sent this." in history(home, PEER)


def test_without_its_positions_the_server_says_what_upstream_sent(home, project, server, run_import):
    prompts = ["Yes, go on.", "Upstream sent this.", "Yes, go on."]
    transcript = past(home, project, *prompts)
    with_words = [{"role": "user", "parts": [{"type": "text", "text": text}]} for text in prompts[:2]]
    server.sessions[f"cc-{transcript.session_id}"] = Session(archives=[with_words])
    home.write(".openviking/state/ws-peer-1.json", {})
    server.stop()
    assert "Only the server knows" in str(run_import()["skipped"])
    server.start()

    run_import()

    assert sent(server) == prompts


def test_setup_takes_over_upstreams_queue_and_positions(home, project, server, transcript):
    transcript.user("First, left in its queue.")
    transcript.user(f"Second, with {TOKEN} in it.")
    upstream_position(home, transcript, 2)
    session = f"cc-{transcript.session_id}"
    upstream_pending(home, session, 1, "First, left in its queue.")
    upstream_pending(home, session, 2, f"Second, with {TOKEN} in it.")
    another_agents = upstream_pending(home, "codex-1", 3, "Not ours.")

    done = home.run("setup", "--yes", cwd=project)
    transcript.user("Third, after the move.")
    home.hook("SessionEnd", **transcript.fields)

    assert done.returncode == 0, done.stdout + done.stderr
    assert [text.split(",")[0] for text in server.sessions[session].texts] == ["First", "Second", "Third"]
    assert server.sessions[session].messages[0]["peer_id"] == PEER
    assert TOKEN not in str(sent(server)) and home.files_holding(TOKEN) == []
    assert list(another_agents.parent.iterdir()) == [another_agents]


def test_a_deleted_note_takes_its_copy_along_unless_that_was_edited(home, project, run_import):
    def note(name, text):
        return memory_file(home, project, f"{name}.md", f"---\nname: {name}\ntype: feedback\n---\n{text}\n")

    def texts():
        run_import()
        return sorted(each["text"] for each in stored(home, project))

    mocks, edited, renamed = note("mocks", "Never mock."), note("tabs", "Use tabs."), note("ci", "Run CI.")
    index = memory_file(home, project, "MEMORY.md", "## Build\n\nWith make.\n\n## Deploy\n\nWith Nomad.\n")
    assert len(texts()) == 5
    [file] = home.openviking.glob("memory/projects/*/MEMORY.md")
    file.write_text(file.read_text(encoding="utf-8").replace("Use tabs", "Use spaces"), encoding="utf-8")

    mocks.unlink(), edited.unlink(), renamed.rename(renamed.with_name("checks.md"))
    index.write_text("## Build\n\nWith make.\n", encoding="utf-8")

    shown = home.command("import", "--dry-run", cwd=project).stdout
    assert "mocks" in shown and "Deploy" in shown and len(stored(home, project)) == 5
    assert texts() == ["Run CI.", "Use spaces.", "With make."]
    index.write_bytes(b"\xff\xfe\xfd")
    assert texts() == ["Run CI.", "Use spaces.", "With make."]
    shutil.rmtree(index.parent)
    assert texts() == ["Use spaces."]
    note("mocks", "Never mock.")
    assert texts() == ["Never mock.", "Use spaces."]


def test_another_computers_copy_of_a_note_is_not_taken_for_a_deleted_one(home, project, run_import):
    memory_file(home, project, "MEMORY.md", "## Build\n\nWith make.\n")
    home.command("store", "Never mock.", "--tags", "imported", cwd=project)

    run_import()

    assert len(stored(home, project)) == 2


def test_claude_codes_own_notes_are_found_but_not_given_to_it_unasked(home, project, run_import, agent):
    memory_file(home, project, "db.md", "The staging database listens on port 6543.")
    run_import()
    session, question = agent.session(project), "Which port does the staging database listen on?"

    assert " 6543" not in str(session.prompt(question))
    assert "6543" in session.text("memory_recall", query=question)
