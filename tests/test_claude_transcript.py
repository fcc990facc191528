"""What is read from Claude Code's transcript: commands, plans, branches, and who typed."""

from datetime import UTC, datetime

import pytest

from ovmem.hosts.claude_code.host import HOST
from ovmem.hosts.interface import Cursor
from ovmem.model import Speaker
from tests.harness.gateway import context_of
from tests.harness.transcript import SAMPLES

PLAN = "# Cache prices\n\n1. Add a table.\n2. Fill it nightly."
FOOTER = "\n\n\nIf you need specific details from before exiting plan mode, read the transcript at: /a.jsonl"
REFUSED = "The user doesn't want to proceed with this tool use."


def read(transcript, *speakers):
    messages = HOST.read(str(transcript.path), Cursor())[0]
    return [each for each in messages if each.speaker in speakers]


def call(transcript, tool, **given):
    transcript.assistant([{"type": "tool_use", "id": "t1", "name": tool, "input": given}])


def result(transcript, content, *, error=False, **details):
    block = {"type": "tool_result", "tool_use_id": "t1", "content": content, "is_error": error}
    transcript.entry("user", message={"role": "user", "content": [block]}, toolUseResult=details)


def queue(transcript, operation, **fields):
    at = "2026-03-06T10:07:02.669Z"
    transcript.append({"type": "queue-operation", "operation": operation, "timestamp": at, **fields})


def test_a_result_that_is_written_after_a_reading_keeps_its_command(transcript):
    transcript.user("commit it")
    call(transcript, "Bash", command="git commit -m 'Add a cache'")
    _, cursor = HOST.read(str(transcript.path), Cursor())
    result(transcript, "[main 1a2b3c4] Add a cache")

    messages, cursor = HOST.read(str(transcript.path), cursor)

    assert (messages[-1].speaker, messages[-1].command) == (Speaker.SUCCESS, "git commit -m 'Add a cache'")
    assert HOST.read(str(transcript.path), cursor)[0] == []


def test_a_long_output_keeps_whole_lines_from_its_start_and_end(transcript):
    lines = [f"compiled module {number} of 900" for number in range(900)]
    transcript.tool("Bash", {"command": "make"}, "\n".join(lines))

    kept = read(transcript, Speaker.SUCCESS)[0].text

    assert len(kept) <= 2003 and {lines[0], lines[-1]} < set(kept.split("\n")) < {*lines, "…"}


def test_a_command_that_is_still_running_has_not_worked(transcript):
    call(transcript, "Bash", command="make", run_in_background=True)
    result(transcript, "Command running in background", backgroundTaskId="b1")

    assert read(transcript, Speaker.SUCCESS, Speaker.FAILURE) == []


def test_a_plan_is_read_only_once_approved_and_as_the_user_edited_it(transcript):
    call(transcript, "ExitPlanMode", plan="Rewrite it all.")
    result(transcript, REFUSED, error=True)
    call(transcript, "ExitPlanMode", plan="A draft.")
    result(transcript, "User has approved your plan.", plan=PLAN)

    assert [each.text for each in read(transcript, Speaker.PLAN)] == [PLAN]


@pytest.mark.parametrize(
    ("end", "added"),
    [("", ""), (FOOTER, ""), (f"{FOOTER}\n\nUser feedback on this plan: skip step 2", " skip step 2")],
)
def test_a_plan_that_opens_a_session_is_not_the_users_words(transcript, end, added):
    prompt = f"Implement the following plan:\n\n{PLAN}{end}"
    transcript.user(prompt)

    event = HOST.event({"hook_event_name": "UserPromptSubmit", "prompt": prompt, **transcript.fields})

    assert (event.text, event.plan) == (f"Implement the following plan:{added}", PLAN)
    assert [each.text for each in read(transcript, Speaker.USER, Speaker.PLAN)] == [event.text, PLAN]


@pytest.mark.parametrize(
    ("entrypoint", "typed"),
    [("cli", True), ("claude-vscode", True), ("claude-desktop", True), ("sdk-ts", True), ("sdk-cli", False)],
)
def test_an_editor_that_uses_the_sdk_has_a_person_and_a_script_has_none(transcript, entrypoint, typed):
    transcript.user("never use npm", entrypoint=entrypoint, promptSource="sdk", origin=None)

    assert read(transcript, Speaker.USER)[0].typed is typed
    assert HOST.started_by_script({"CLAUDE_CODE_ENTRYPOINT": entrypoint}) is not typed


def test_a_clicked_option_is_told_from_a_typed_answer(transcript):
    options = [{"label": "Always rebase, then push"}, {"label": "Merge"}]
    answers = {"One?": "Always rebase, then push, Merge", "Two?": "Merge, but never on Fridays"}
    call(transcript, "AskUserQuestion")
    result(
        transcript,
        "User has answered",
        questions=[{"question": question, "options": options} for question in answers],
        answers=answers,
        annotations={"One?": {"notes": "for now"}},
    )

    assert [(each.text, each.typed) for each in read(transcript, Speaker.USER)] == [
        ("> One?\nfor now\n> Two?\nMerge, but never on Fridays", True),
        ("> One?\nAlways rebase, then push, Merge", False),
    ]


def test_each_message_has_its_branch_and_a_detached_head_has_none(transcript):
    transcript.user("one", gitBranch="spike/celery")
    transcript.user("two", gitBranch="HEAD")

    assert [(each.branch, each.worktree) for each in read(transcript, Speaker.USER)] == [
        ("spike/celery", str(transcript.cwd)),
        ("", str(transcript.cwd)),
    ]


def test_what_was_typed_in_mid_turn_is_read_once_from_any_version(transcript):
    queue(transcript, "enqueue", content="taken back")
    queue(transcript, "popAll")
    queue(transcript, "enqueue", content="<task-notification>done</task-notification>")
    queue(transcript, "enqueue", content="only in the queue")
    queue(transcript, "remove")
    queue(transcript, "remove")
    transcript.assistant("Noted.")
    queue(transcript, "enqueue", content="with an attachment")
    queue(transcript, "remove")
    transcript.queued("with an attachment")
    transcript.assistant("Noted.")
    queue(transcript, "enqueue", content="the next turn")
    queue(transcript, "dequeue")
    transcript.turn("the next turn")

    texts = [each.text for each in read(transcript, Speaker.USER)]
    assert texts == ["only in the queue", "with an attachment", "the next turn"]


def test_a_prompt_from_a_channel_is_kept_but_not_as_typed(transcript):
    prompt = '<channel source="plugin:chat:chat" chat_id="7" user="ada">\nwhy is the build red?\n</channel>'
    transcript.user(prompt, isMeta=True, origin={"kind": "channel"})

    event = HOST.event({"hook_event_name": "UserPromptSubmit", "prompt": prompt, **transcript.fields})

    assert (event.text, event.scripted) == ("why is the build red?", True)
    assert [(each.text, each.typed) for each in read(transcript, Speaker.USER)] == [(event.text, False)]


def test_words_between_two_selections_are_kept(transcript):
    selected = "<ide_selection>The user selected:\nend = '</ide_selection>'\nzebra\n</ide_selection>"
    transcript.user(f"{selected}\nmake this like\n{selected}please")

    assert read(transcript, Speaker.USER)[0].text == "make this like\nplease"


def test_what_an_older_version_left_unmarked_is_not_the_users(transcript):
    transcript.user("Operation stopped by hook: never commit on main", origin=None)
    transcript.user("<agent-notification>\n<agent-id>a1</agent-id>\n</agent-notification>", origin=None)
    loaded = [{"type": "tool_result", "tool_use_id": "t1"}, {"type": "text", "text": "Tool loaded."}]
    transcript.user(loaded, origin=None)

    assert read(transcript, Speaker.USER) == []


def prompt_event(transcript, prompt="Go on."):
    return HOST.event({"hook_event_name": "UserPromptSubmit", "prompt": prompt, **transcript.fields})


def test_each_rewind_names_the_first_prompt_that_went_however_the_file_is_read(transcript):
    cursor, messages = Cursor(), {}
    for line in (SAMPLES / "rewound.jsonl").read_bytes().splitlines(keepends=True):
        transcript.write(line)
        new, cursor = HOST.read(str(transcript.path), cursor)
        messages |= {each.id: each for each in new}

    assert list(messages.values()) == HOST.read(str(transcript.path), Cursor())[0]
    gone = [messages[each.ref].text for each in messages.values() if each.speaker is Speaker.REWIND]
    assert gone == ["first [[slow]]", "second", "fifth"]


@pytest.mark.parametrize("sample", ["compacted.jsonl", "resumed.jsonl", "resumed.fork.jsonl"])
def test_a_compaction_a_resume_and_a_fork_are_no_rewind(transcript, sample):
    transcript.load_sample(sample)

    assert read(transcript, Speaker.REWIND) == []
    assert (prompt_event(transcript).rewound, prompt_event(transcript).compacted_at) == (False, "")


def test_a_prompt_that_the_model_scheduled_is_not_typed(transcript):
    transcript.load_sample("rewound.jsonl")
    scheduled = read(transcript, Speaker.USER)[-1]

    assert (scheduled.text, scheduled.typed) == ("Always check the zebra build", False)
    assert prompt_event(transcript, scheduled.text).scripted and not prompt_event(transcript).scripted


def test_a_prompt_is_known_as_scheduled_from_the_moment_of_the_call_and_for_that_transcript_only(transcript):
    transcript.turn("Watch the build.")
    assert not prompt_event(transcript, "Check it again").scripted

    transcript.tool("ScheduleWakeup", {"prompt": "Check it again"})
    assert prompt_event(transcript, "Check it again").scripted
    transcript.turn("Thanks.")
    assert prompt_event(transcript, "Check it again").scripted

    transcript.path.write_bytes(b"")
    assert not prompt_event(transcript, "Check it again").scripted


@pytest.mark.parametrize("way", ["Esc", "/rewind", "Esc Esc"])
def test_after_the_first_prompt_is_taken_back_the_rules_are_given_again_once(home, agent, project, way):
    agent.session(project).store("Always run the linter first.", type="preference")
    session, first = agent.session(project), {"turnPosition": {"promptIndex": 1, "turnIndex": 1}}
    transcript, briefed = session.transcript, []

    def turn(prompt, *, answered=True, **fields):
        at = datetime.now(UTC).isoformat()
        context = context_of(session.hook("UserPromptSubmit", prompt=prompt))
        briefed.append("linter" in context)
        transcript.user(prompt, timestamp=at, **fields)
        transcript.context(context)
        if answered:
            session.stop("Done.")

    def typed(text):
        home.write(".claude/history.jsonl", {"display": text, "sessionId": transcript.session_id})

    turn("Move the jobs to Celery.", answered=way != "Esc", **first)
    typed(way)
    turn("Move the jobs to cron.", **first)
    typed("Move the jobs to cron.")
    turn("Go on.", turnPosition={"promptIndex": 2, "turnIndex": 2})
    turn("And on.", turnPosition={"promptIndex": 3, "turnIndex": 3})

    # Esc Esc leaves no trace until the next prompt has been sent.
    assert briefed == ([True, False, True, False] if way == "Esc Esc" else [True, True, False, False])
