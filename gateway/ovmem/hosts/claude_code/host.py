"""Claude Code's hook payloads and answers, and its model."""

import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from datetime import datetime
from pathlib import Path

from ovmem.config import Settings
from ovmem.hosts import json_lines
from ovmem.hosts.claude_code import transcript
from ovmem.hosts.interface import Event, Host, Json, ModelCall, Moment, objects_at, text_at
from ovmem.model import Session
from ovmem.system import files, state

SCHEDULING_TOOLS = ("CronCreate", "ScheduleWakeup")
REWIND_COMMANDS = ("/rewind", "/undo", "/checkpoint")
HISTORY_BYTES = 64 << 10
FORK_SLACK_S = 15  # Between the host's reading of the clock and ours.


class ClaudeCodeHost(Host):
    name = client = "claude-code"
    title = "Claude Code"
    prefix = "cc"
    tool_prefix = "mcp__plugin_ovmem_memory__"
    reader = transcript.Reader

    def event(self, payload: Json) -> Event | None:
        name, id, cwd = (text_at(payload, field) for field in ("hook_event_name", "session_id", "cwd"))
        session = self.session(id, transcript=text_at(payload, "transcript_path"))
        tool, command = text_at(payload, "tool_name"), text_at(payload, "tool_input", "command")
        # A subagent's tools raise their events under its parent's session id.
        actor = self.session(id, agent_id=text_at(payload, "agent_id"), transcript=session.transcript)
        match name:
            case "UserPromptSubmit":
                return _prompt(session, cwd, text_at(payload, "prompt"))
            case "SessionStart" if payload.get("source") == "fork":
                parents = _forked_from(session.transcript, payload.get("seconds_since_last_response"))
                return Event(Moment.START, session, cwd, "fork", parents=list(parents))
            case "PreToolUse" if tool.startswith("mcp__"):
                return Event(Moment.TOOL_CALL, session, cwd, text_at(payload, "tool_use_id"))
            case "PreToolUse" if tool in transcript.SHELL_TOOLS:
                return Event(Moment.COMMAND, actor, cwd, command)
            case "PostToolUse":
                return Event(Moment.SKILL, session, cwd, text_at(payload, "tool_input", "skill"))
            case "PostToolUseFailure" if payload.get("is_interrupt") not in (True, "true"):
                return Event(Moment.FAILURE, actor, cwd, text_at(payload, "error"), command)
        return self.common_event(payload, session)

    def started_by_script(self, env: Mapping[str, str]) -> bool:
        return transcript.is_script(env.get("CLAUDE_CODE_ENTRYPOINT", ""))

    def paths_to_open(self, payload: Json) -> list[str]:
        fields = ["file_path", "path"] + ["pattern"] * (payload.get("tool_name") == "Glob")
        is_due = payload.get("hook_event_name") == "PreToolUse"
        return [text_at(payload, "tool_input", field) for field in fields] if is_due else []

    def call_id(self, meta: Json) -> str:
        return text_at(meta, "claudecode/toolUseId")

    def filing_delay_s(self, settings: Settings) -> float:
        # It writes its last reply up to 150 ms after Stop. And under `claude -p` the gateway is stopped
        # within that time, so waiting keeps a request from being cut off.
        return 0.3

    def summary_model(self, settings: Settings) -> str:
        return settings.summary_model

    def model_call(self, model: str, instructions: str, folder: Path) -> ModelCall:
        files.replace(folder / "instructions", instructions.encode(), durable=False)
        options = ["--print", "--safe-mode", "--strict-mcp-config", "--no-session-persistence", "--tools="]
        variables = {
            "CLAUDE_CODE_MAX_OUTPUT_TOKENS": "2000",
            "CLAUDE_CODE_MAX_RETRIES": "0",
            "MAX_THINKING_TOKENS": "0",
            # These would make the new process a part of the session that we serve.
            "CLAUDECODE": None,
            "CLAUDE_CODE_SESSION_ID": None,
        }
        options += ["--max-turns=1", "--system-prompt-file=instructions", f"--model={model}"]
        return ModelCall(["claude", *options], variables)


def _prompt(session: Session, cwd: str, prompt: str) -> Event:
    """The payload has only the words. The end of the host's files tells the rest."""
    words, plan = transcript.split_plan(transcript.typed(prompt))
    return Event(
        Moment.PROMPT,
        session,
        cwd,
        words,
        plan=plan,
        scripted=transcript.is_relayed(prompt) or _was_scheduled(session.transcript, cwd, prompt),
        rewound=_was_withdrawn(session.transcript) or _follows_rewind_command(session),
        compacted_at=_restarted_at(session.transcript),
    )


def _was_scheduled(path: str, cwd: str, prompt: str) -> bool:
    """Whether the model asked to be sent this prompt. The hook's payload does not say."""
    if prompt in json_lines.collect(path, b'"prompt":"', _scheduled_prompt):
        return True
    lasting = state.load(str(Path(cwd, ".claude/scheduled_tasks.json")))
    return any(task.get("prompt") == prompt for task in objects_at(lasting, "tasks"))


def _scheduled_prompt(entry: Json) -> str:
    if entry.get("subtype") == "scheduled_task_fire":
        return text_at(entry, "prompt")
    calls = (
        block for block in objects_at(entry, "message", "content") if block.get("name") in SCHEDULING_TOOLS
    )
    return text_at(next(calls, None), "input", "prompt")


def _was_withdrawn(path: str) -> bool:
    """Whether Esc took back the last prompt before any reply, and with it what a hook gave the model."""
    given = False
    kinds = ('"type":"user"', '"type":"assistant"', '"queue-operation"', '"hook_additional_context"')
    for entry in json_lines.backwards(path, *kinds):
        # After a queue's line, the reply may only be late: the next prompt comes the moment that it ends.
        if entry.get("type") in ("assistant", "queue-operation"):
            return False
        if entry.get("type") == "user" and not entry.get("isMeta"):
            return given and transcript.is_prompt(entry)
        given = given or text_at(entry, "attachment", "type") == "hook_additional_context"
    return False


def _follows_rewind_command(session: Session) -> bool:
    """A rewind leaves no trace in the transcript until the next prompt, but its command is in the history."""
    folders = Path(session.transcript).parents
    if len(folders) < 3:
        return False
    typed = json_lines.backwards(folders[2] / "history.jsonl", session.id, within_bytes=HISTORY_BYTES)
    return text_at(next(typed, {}), "display").strip() in REWIND_COMMANDS


def _restarted_at(path: str) -> str:
    """The last prompt's time, if it followed a rewind to the very start. Esc Esc shows only by then."""
    last = next(filter(transcript.is_prompt, json_lines.backwards(path, '"turnPosition"')), {})
    with suppress(ValueError):
        if transcript.is_first(last) and transcript.replaced_by(path, last):
            return datetime.fromisoformat(text_at(last, "timestamp")).isoformat()
    return ""


def _forked_from(path: str, quiet_s: object) -> Iterator[str]:
    """The ids of the sessions whose last reply came ``quiet_s`` ago.

    The host tells no more of a fork's parent, and writes the fork's file only after its first prompt.
    """
    if not isinstance(quiet_s, int | float):
        return
    replied_s = time.time() - quiet_s
    for file in Path(path).parent.parent.glob("*/*.jsonl"):
        with suppress(OSError, ValueError):
            if file.stat().st_mtime > replied_s - FORK_SLACK_S:
                entries = json_lines.backwards(file, '"type":"assistant"')
                reply = next((each for each in entries if each.get("type") == "assistant"), None)
                if (
                    abs(datetime.fromisoformat(text_at(reply, "timestamp")).timestamp() - replied_s)
                    < FORK_SLACK_S
                ):
                    yield file.stem


HOST = ClaudeCodeHost()
