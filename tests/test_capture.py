"""What is taken from a conversation, and what is not."""

import json
import stat
import sys
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ovmem.capture import recorder, tracking
from ovmem.hosts import json_lines, registry
from ovmem.hosts.claude_code import transcript as reader
from ovmem.hosts.interface import Cursor
from ovmem.memories import filing
from ovmem.model import Message, Speaker
from ovmem.outbox import Outbox
from ovmem.outbox.facts import Fact
from ovmem.outbox.turns import Use
from ovmem.text import jsonrpc
from ovmem.text.typed import own_words
from tests.harness import faults
from tests.harness.gateway import wait_until
from tests.harness.transcript import SAMPLES

TOKEN = "ghp_" + "a1B2c3" * 6


@pytest.fixture
def end(home, server):
    """Ends a session as the host does, and gives every text that the server then holds."""

    def end(transcript, event="SessionEnd", **options):
        assert home.hook(event, **transcript.fields, **options) == {}
        assert home.command("sync").returncode == 0
        return [text for session in server.sessions.values() for text in session.texts]

    return end


@pytest.mark.parametrize(
    ("sample", "typed"),
    [
        (
            "interactive.jsonl",
            [
                "I prefer tabs. What is in a.txt? [[slow]]",
                "queued while busy",
                "/probe:doctor verbose",
                "never mind [[hang]]",
                "delegate this [[agent]]",
                "break [[fail]]",
                "/compact keep prefs",
                "after compact",
            ],
        ),
        (
            "compacted.jsonl",
            [
                "first prompt",
                "interrupt me [[hang]]",
                "second prompt",
                "/compact keep prefs",
                "after compact [[big]]",
                "after auto",
            ],
        ),
    ],
)
def test_only_what_a_person_typed_is_taken_from_a_real_transcript(transcript, end, sample, typed):
    transcript.load_sample(sample)

    assert end(transcript) == typed


def test_a_project_session_is_named_routed_and_confined_to_its_peer(server, transcript, end):
    transcript.turn("We decided on Nomad.")

    end(transcript)

    session = server.sessions[f"cc-{transcript.session_id}"]
    assert session.policy == {"self": {"enabled": False}}
    assert [message["peer_id"] for message in session.messages] == ["example.com-acme-shop"]
    assert session.archives and not session.live


def test_with_no_peer_source_memories_go_to_the_users_level(home, server, end):
    home.connect(server, peerSource="none")
    transcript = home.transcript()
    transcript.turn("I prefer tabs.")

    end(transcript)

    (session,) = server.sessions.values()
    assert session.policy is None and "peer_id" not in session.messages[0]


def test_the_same_words_twice_are_two_messages_and_no_copy_repeats_any(transcript, end):
    transcript.turn("again")
    transcript.turn("again")
    assert end(transcript, "Stop") == ["again", "again"]

    transcript.compact()
    fork = transcript.fork()
    fork.turn("forked")
    end(fork)
    transcript.path.write_bytes(b"".join(transcript.path.read_bytes().splitlines(True)[3:]))
    transcript.turn("rewritten")

    assert sorted(end(transcript)) == ["again", "again", "forked", "rewritten"]


def test_a_half_written_line_is_taken_once_it_is_whole(transcript, end):
    transcript.turn("first")
    transcript.user("second")
    whole = transcript.path.read_bytes()
    transcript.path.write_bytes(whole[:-40])
    assert end(transcript, "Stop") == ["first"]

    transcript.write(whole[-40:])
    assert end(transcript) == ["first", "second"]


def test_a_bom_crlf_and_damaged_lines_lose_no_other_message(transcript, end):
    transcript.user("one")
    transcript.write(b'not JSON\n[]\n{"type": "user", "uuid": "x", "message": 3}\n\xff\xfe\n')
    transcript.user("two \ud800")
    transcript.path.write_bytes(b"\xef\xbb\xbf" + transcript.path.read_bytes().replace(b"\n", b"\r\n"))

    assert end(transcript) == ["one", "two \ufffd"]


def test_only_new_lines_are_read(transcript):
    transcript.turn("old")
    host = registry.named("claude-code")
    _, cursor = host.read(transcript.path, Cursor())
    transcript.user("new")

    assert [said.text for said in host.read(transcript.path, cursor)[0]] == ["new"]


# The second reading waits for the reply, which the test may be too slow to write within the host's delay.
AFTER_THE_REPLY = """
import pathlib, time
from ovmem.memories import filing
def catch_up(app, name, catch_up=filing.catch_up):
    while b"late answer" not in pathlib.Path(app.outbox.sessions.get(name).transcript).read_bytes():
        time.sleep(0.01)
    catch_up(app, name)
filing.catch_up = catch_up
"""


def test_a_reply_that_lands_after_stop_is_still_sent(home, server, project, transcript):
    home.connect(server, captureAssistantTurns=True)
    gateway = home.serve(cwd=project, patch=AFTER_THE_REPLY)
    transcript.user("question")

    assert gateway.hook("Stop", **transcript.fields) == {}
    transcript.assistant("late answer")

    wait_until(
        lambda: [session.texts for session in server.sessions.values()] == [["question", "late answer"]]
    )


def test_a_subagent_has_its_own_session_and_its_task_is_assistant_text(home, server, transcript, end):
    silent, heard = transcript.subagent("a1"), transcript.subagent("a2")
    silent.turn("task one")
    assert end(silent, "SubagentStop") == []

    home.connect(server, captureAssistantTurns=True)
    heard.turn("task two", "found it")
    end(heard, "SubagentStop")

    session = server.sessions[f"cc-{transcript.session_id}__subagent-a2"]
    assert [message["role"] for message in session.archives[0]] == ["assistant", "assistant"]


def test_keyword_mode_filters_and_the_length_limit_apply(home, server, transcript, end):
    home.connect(server, captureMode="keyword", captureMaxLength=200, captureFilters=["d/draft/", "s/Bob/X/"])
    for prompt in (
        "fix the test",
        "I prefer Bob",
        "我喜欢用空格",
        "remember the draft",
        f"Always {'x ' * 90}{TOKEN} y" * 2,
    ):
        transcript.turn(prompt)

    *short, long = end(transcript)

    assert short == ["I prefer X", "我喜欢用空格"]
    assert len(long) == 200 and "ghp_" not in long


@pytest.mark.parametrize("off", [{"autoCapture": False}, {"bypassSessionPatterns": ["**/shop"]}])
def test_turns_from_while_capture_was_off_are_never_sent(home, server, gateway, transcript, end, off):
    home.connect(server, **off)
    transcript.turn("private")
    gateway.hook("Stop", **transcript.fields)
    gateway.hook("UserPromptSubmit", prompt="interrupted", **transcript.fields)
    transcript.user("interrupted")

    home.connect(server)
    gateway.hook("UserPromptSubmit", prompt="public", **transcript.fields)
    transcript.turn("public")

    assert end(transcript.fork()) == ["public"]
    assert not home.files_holding("private") and not home.files_holding("interrupted")


def test_a_late_reading_from_while_capture_was_off_does_not_lose_the_next_turn(home, server, agent, project):
    home.connect(server, autoCapture=False)
    (session := agent.session(project)).turn("private")
    late = filing.context_of(agent.app, agent.app.outbox.sessions.get(session.name))
    home.connect(server)
    session.prompt("public")

    recorder.record(late, tracking.OFF)
    session.stop()

    assert agent.sync(server) == ["public"]


def test_a_killed_session_with_capture_off_is_not_sent_by_one_with_it_on(home, server, transcript):
    gateway = home.serve(env={"OPENVIKING_AUTO_CAPTURE": "0"})
    gateway.hook("UserPromptSubmit", prompt="private", **transcript.fields)
    transcript.user("private")
    gateway.kill()

    assert home.command("sync").returncode == 0
    assert not server.sessions


def test_a_turn_from_while_the_settings_were_broken_is_sent_once_they_are_mended(home, server, transcript):
    home.write(".openviking/ovcli.conf", "{")
    transcript.turn("kept")
    home.hook("SessionEnd", **transcript.fields)

    home.connect(server)
    home.command("sync")

    assert [session.texts for session in server.sessions.values()] == [["kept"]]


@pytest.mark.parametrize(
    ("text", "own"),
    [
        ("<relevant-memories>old</relevant-memories>\nmine", "mine"),
        ("a <relevant-memories>x<relevant-memories>y</relevant-memories>z</relevant-memories>b", "a b"),
        ("mine\n<relevant-memories>\nnever closed", "mine"),
        (
            '<openviking-context source="x">old</openviking-context>mine<system-reminder>r</system-reminder>',
            "mine",
        ),
        ("[Subagent Context] you are a helper\nmine", "mine"),
        ("What is the `<relevant-memories>` tag for?", "What is the `<relevant-memories>` tag for?"),
    ],
)
def test_injected_context_is_stripped(text, own):
    assert own_words(text) == own


def test_rounds_of_recall_and_capture_make_no_new_memory(home, server, gateway, transcript, end):
    server.add_memory("I prefer tabs for indentation.", name="preferences/tabs.md")
    for _ in range(20):
        context = gateway.recall("Tabs for indentation?", **transcript.fields)
        transcript.turn(f"{context}\nTabs for indentation?")
        transcript.context(context)
        transcript.tool("Bash", {"command": "cat log"}, result=context)
        gateway.hook("Stop", **transcript.fields)

    assert end(transcript) == ["Tabs for indentation?"] * 20
    assert len(server.texts) == 1


def test_no_secret_reaches_a_request_or_any_of_our_files(home, start_standin, project, transcript):
    server = start_standin(key="made-up-key-0123456789")
    home.connect(server, debug=True, logRankingDetails=True, captureAssistantTurns=True)
    gateway, commit = home.serve(cwd=project), "3f786850e387550fdab836ed7e6dc881de23001b"
    url = "postgres://app:hunter2secret@db/x"
    prompt = f"Use {TOKEN} at {commit} on {url} with {server.key} <private>diagnosis</private>"
    server.inject(faults.status(500, f"cannot parse {TOKEN}"), on="/search/find")

    notice = gateway.hook("UserPromptSubmit", prompt=prompt, **transcript.fields)
    transcript.turn(prompt, f"Using {TOKEN}")
    transcript.tool("Write", {"file_path": f"{project}/big.txt", "content": "bulk" * 5000}, result=TOKEN)
    gateway.hook("Stop", last_assistant_message=f"Using {TOKEN}", **transcript.fields)
    gateway.text("memory_store", text=prompt, title=TOKEN, tags=[TOKEN])
    wait_until(lambda: server.sessions and server.texts and home.files_holding("big.txt"))

    sent = json.dumps(notice) + "".join(request.body.decode() for request in server.requests)
    assert commit in sent
    for secret in (TOKEN, "hunter2secret", server.key, "diagnosis", "bulkbulk"):
        assert secret not in sent
        assert [file.name for file in home.files_holding(secret)] in ([], ["ovcli.conf"])
    modes = set()
    for path in home.openviking.rglob("*"):
        with suppress(FileNotFoundError):  # The core is still renaming its drafts.
            modes.add(stat.S_IMODE(path.stat().st_mode))
    assert modes == {0o600, 0o700}


def test_an_unwritable_folder_gives_one_notice_blocks_nothing_and_loses_nothing(
    home, server, transcript, end
):
    server.add_memory("We deploy the shop with Nomad.", name="preferences/deploy.md")
    blockers = [home.write(".openviking/state", ""), home.write(".openviking/ovmem", "")]
    gateway = home.serve(cwd=transcript.cwd)
    transcript.turn("kept")

    answers = [gateway.hook("Stop", **transcript.fields) for _ in range(3)]

    assert list(answers[0]) == ["systemMessage"] and answers[1:] == [{}, {}]
    assert "Nomad" in gateway.recall("How do we deploy the shop?", **transcript.fields)
    for blocker in blockers:
        blocker.unlink()
    assert end(transcript) == ["kept"]


def test_a_dry_run_explains_each_message_and_saves_nothing(home, server, transcript):
    transcript.turn("ordinary words")
    transcript.user(f"with {TOKEN}")

    rows = json.loads(home.command("capture", transcript.path, "--dry-run", "--json").stdout)["messages"]

    assert [row["action"] for row in rows] == ["kept", "skipped", "masked"]
    assert "captureAssistantTurns" in rows[1]["why"] and TOKEN not in str(rows)
    assert not server.requests and not home.files_holding("ordinary words")


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(max_size=5),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(["type", "text", "kind"]), inner)
    ),
    max_leaves=6,
)
ENTRIES = [json.loads(line) for line in (SAMPLES / "interactive.jsonl").read_bytes().splitlines()]


@given(st.sampled_from([entry for entry in ENTRIES if "uuid" in entry]), st.data(), JSON)
def test_a_transcript_entry_of_any_shape_is_a_message_or_nothing(entry, data, value):
    place = entry = json.loads(json.dumps(entry))
    while True:
        key = data.draw(st.sampled_from(list(place) if isinstance(place, dict) else range(len(place))))
        if not (place[key] and isinstance(place[key], dict | list) and data.draw(st.booleans())):
            break
        place = place[key]
    place[key] = value

    for said in json_lines.messages_of(entry, reader.Reader().messages):
        assert all(isinstance(part, str) for part in (said.id, said.text, *said.read, *said.edited))


@given(st.binary() | st.dictionaries(st.sampled_from(["id", "method", "params", "result"]), JSON))
def test_any_line_on_stdin_is_a_message_or_has_an_answer(line):
    try:
        message = jsonrpc.parse(
            line if isinstance(line, bytes) else jsonrpc.encode(line | {"jsonrpc": "2.0"})
        )
    except jsonrpc.BadMessage as bad:
        assert bad.answer["error"]["code"] in (-32700, -32600)
    else:
        assert jsonrpc.parse(jsonrpc.encode(message)) == message


def test_the_last_hook_delivers_from_a_new_interpreter_without_loading_recall(home, server, transcript):
    transcript.turn("Move the invoices to the new table.")
    event = json.dumps({"hook_event_name": "SessionEnd", **transcript.fields}, default=str)

    done = home.run("hook", stdin=event, command=[sys.executable, "-X", "importtime", "-m", "ovmem"])

    assert [session.texts for session in server.sessions.values()] == [
        ["Move the invoices to the new table."]
    ]
    assert "ovmem.capture.recorder" in done.stderr and "ovmem.recall.ranking" not in done.stderr


def history_of(agent, session):
    return agent.app.context(str(session.transcript.cwd)).store.history.exchanges(session.name)


def test_the_history_keeps_a_long_message_whole_and_a_server_gets_its_start(home, server, agent, project):
    home.connect(server)
    session, long = agent.session(project), "The log goes on. " * 5_000 + "walrus"

    session.turn(long)

    assert history_of(agent, session)[0].said(Speaker.USER) == long
    assert agent.sync(server) == [long[:24_000]]


@pytest.mark.parametrize("code", ["\x1b[31m", "\x1b[38;5;208m", "\x1b(B", "\x1b]8;;file:///a\x1b\\", "\0"])
def test_a_terminals_codes_do_not_hide_a_secret_from_masking(home, agent, project, code):
    session, coloured = agent.session(project), f"{code}{TOKEN[:9]}{code}{TOKEN[9:]}\x1b[0m"
    call = {"type": "tool_use", "id": "t", "name": "Bash", "input": {"command": f"deploy {coloured}"}}
    result = {"type": "tool_result", "tool_use_id": "t", "is_error": True, "content": f"Error: {coloured}"}

    session.transcript.user(f"It printed {coloured}")
    session.transcript.assistant([call])
    session.transcript.user([result])
    session.stop(f"Rotate {coloured}")

    assert history_of(agent, session)[0].entry.text.count("[REDACTED]") == 4
    assert home.files_holding(TOKEN[9:]) == []


@pytest.mark.parametrize("importing", [False, True])
def test_a_rewind_marks_the_turns_that_it_took_back_and_no_others(agent, project, importing):
    session = agent.session(project)
    ctx = replace(agent.app.context(str(project)), session=agent.app.context().host.session("s"))
    said = []
    for name in ("kept", "spike", "more", "instead"):
        said += [Message("rewind", Speaker.REWIND, "", ref="spike")] * (name == "instead")
        said += [Message(name, Speaker.USER, name), Message(f"{name}-reply", Speaker.ASSISTANT, "Done.")]
    session.name = ctx.session.name

    for part in (said, said) if importing else (said[:4], said[4:], said):
        recorder.record(ctx, tracking.LOCAL, messages=part, importing=importing)
        filing.file(ctx)

    assert [each.title for each in history_of(agent, session) if not each.rewound] == ["kept", "instead"]
    assert len(history_of(agent, session)) == 4


@pytest.mark.parametrize("where", ["session", "user"])
def test_history_days_expires_only_the_projects_that_it_is_set_for(home, agent, project, where):
    folders = {"walrus": project, "narwhal": home.path / "other", "beluga": home.path / "archive"}
    for word, folder in folders.items():
        folder.mkdir(exist_ok=True)
        session, then = agent.session(folder), (datetime.now(UTC) - timedelta(5)).isoformat()
        session.hook("UserPromptSubmit", prompt=f"Feed the {word}")
        session.transcript.user(f"Feed the {word}", timestamp=then)
        session.stop(f"The {word} has had its herring and its mackerel, and is asleep on the ice.")
        session.turn("Now the ledger")
    variables = {"OPENVIKING_HISTORY_DAYS": "2"} if where == "session" else {}
    home.command("sync", cwd=folders["beluga"], env={"OPENVIKING_HISTORY_DAYS": "90"})
    if where == "user":
        home.ovcli(plugin={"historyDays": 2})

    assert home.command("sync", cwd=project, env=variables).returncode == 0

    gone = [word for word in folders if not home.files_holding(word)]
    assert gone == (["walrus", "narwhal"] if where == "user" else ["walrus"])


def test_the_outbox_is_shared_with_a_session_of_version_0_2(tmp_path):
    outbox = Outbox(tmp_path)
    theirs = {"id": "1", "speaker": "user", "text": "Ship it", "read": [], "edited": [], "turn": "abcd"}
    outbox.run("INSERT INTO unfiled VALUES (NULL, 'cc-old', 'abcd', 'history', ?)", json.dumps(theirs))
    outbox.sessions.meet("sent-until:cc-old", "cc-old", "off", "2026-01-01")
    outbox.sessions.meet("sent-until:cc-old", "cc-old", "off", "2026-02-01")
    outbox.unfiled.add("cc-new", Message("2", Speaker.COMMIT, "Fix it", ref="c93e1f4"), [Use.HISTORY])

    assert outbox.rows("PRAGMA user_version") == [(2,)] and outbox.rows("PRAGMA fullfsync") == [(1,)]
    assert outbox.rows("SELECT session FROM unfiled") == [("cc-old",)]
    assert [each.message.text for each in outbox.unfiled.of("cc-old")] == ["Ship it"]
    assert outbox.facts.get(Fact.SENT_UNTIL, "cc-old") == "2026-02-01"
    outbox.close()
