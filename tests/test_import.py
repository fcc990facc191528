"""``ovmem import``, and what setup takes over from the upstream plugin."""

import json
import os
import re
import shutil
import subprocess
from datetime import UTC, datetime

import pytest

from tests.harness import faults
from tests.harness.gateway import wait_until
from tests.harness.home import OVMEM
from tests.harness.standin import Session

PEER = "example.com-acme-shop"
TOKEN = "ghp_" + "a1B2c3D4e5F6" * 3


@pytest.fixture
def run_import(home, project):
    def run(*options, cwd=project):
        done = home.run("import", "--yes", "--json", *options, cwd=cwd)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    return run


def sent(server):
    return [text for session in server.sessions.values() for text in session.texts]


def past(home, cwd, *prompts, **fields):
    transcript = home.transcript(cwd)
    for prompt in prompts:
        transcript.user(prompt, **fields)
        transcript.assistant("Done.", **fields)
    return transcript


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

    dry = home.run("import", "--dry-run", cwd=project)
    refused = [home.run("import", stdin=answer, cwd=project) for answer in ("n\n", "")]

    assert f"1 message (about 5 tokens) would go to {server.url}" in dry.stdout
    assert [done.returncode for done in refused] == [1, 1]
    assert home.files_holding("Nomad") == [] and sent(server) == []
    assert home.run("import", stdin="y\n", cwd=project).returncode == 0
    assert sent(server) == ["We deploy with Nomad."]


def test_with_no_server_it_fills_the_diary_and_a_later_server_still_gets_it(
    home, project, start_standin, run_import
):
    past(home, project, "Why is the ledger export slow?", timestamp="2026-03-04T12:00:00Z")

    run_import()

    assert "ledger export" in home.run("diary", "2026-03-04", cwd=project).stdout
    assert run_import()["sessions"] == 0
    home.connect(server := start_standin())
    run_import()
    assert sent(server) == ["Why is the ledger export slow?"]
    assert home.run("diary", "2026-03-04", cwd=project).stdout.count("Asked: Why is") == 1


def test_local_memories_follow_the_user_to_a_server_once_and_masked(home, project, start_standin, run_import):
    home.run("store", "We deploy with Nomad.", cwd=project)
    home.run("store", "The blog uses Hugo.", cwd=home.project("blog"))
    home.write(".openviking/memory/MEMORY.md", f"## CI\n\nCI signs in with {TOKEN}\n")
    home.connect(server := start_standin())

    assert home.run("import", stdin="n\n", cwd=project).returncode == 1 and not server.texts
    assert [run_import(*options)["stored"] for options in ([], [], ["--all"])] == [2, 0, 1]

    [nomad] = [uri for uri, text in server.texts.items() if "Nomad" in text]
    assert f"/peers/{PEER}/" in nomad and len(server.texts) == 3 and TOKEN not in str(server.texts)
    assert home.run("recall", "how do we deploy", cwd=project).stdout.count("Nomad") == 1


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


def test_a_project_that_is_gone_does_not_land_at_the_users_level(home, server, run_import):
    gone = home.project("gone")
    past(home, gone, "The gone project uses Oracle.")
    shutil.rmtree(gone)

    assert "folder is gone" in str(run_import("--all")["skipped"])
    assert sent(server) == []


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
    topic = "---\nname: No mocks\ndescription: d\ntype: feedback\n---\n\nTests use a real database.\n"
    memory_file(home, project, "testing.md", "\ufeff" + topic.replace("\n", "\r\n"))
    index = (
        f"# Memory\n- [No mocks](testing.md) — real database\n\n## Build\n```\n# as root\nmake {TOKEN}\n```\n"
    )
    memory_file(home, project, "MEMORY.md", index)

    def stored(cwd=project):
        return json.loads(home.run("list", "--json", cwd=cwd).stdout)["memories"]

    assert run_import()["memories"] == 2
    assert {(each["title"], each["type"]) for each in stored()} == {
        ("No mocks", "preference"),
        ("Build", "fact"),
    }
    assert stored(home.project("blog")) == [] and home.files_holding(TOKEN) == []
    home.run("forget", "tests use a real database", cwd=project)
    assert run_import()["memories"] == 0
    assert [each["title"] for each in stored()] == ["Build"]


def test_what_upstream_counted_as_sent_is_not_sent_again(home, project, server, transcript, run_import):
    transcript.turn("Upstream sent this.")  # It counts the line that repeats the prompt too.
    transcript.assistant([{"type": "thinking", "thinking": "Not counted."}])
    transcript.tool("Read", {"file_path": "a"})
    transcript.queued("Typed mid-turn, which upstream never sends.")
    transcript.user("And this.")
    upstream_position(home, transcript, 6)
    transcript.turn("It never got to this.")

    run_import()

    assert sent(server) == ["Typed mid-turn, which upstream never sends.", "It never got to this."]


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
