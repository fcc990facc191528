"""Codex's hook payloads and answers. Each thread, a subagent's too, has a gateway of its own."""

import os
import re
from typing import Any

from ovmem.config import Settings
from ovmem.hosts import replies
from ovmem.hosts.codex import transcript
from ovmem.hosts.interface import Cursor, Event, Host, Json, Moment, Outcome, is_viking_path, text_at
from ovmem.model import Message, Session, Speaker

SERVER = "ovmem"  # Our MCP server's name in the host.

# Each event's moment, and the field that holds its text.
_EVENTS = {
    "SessionStart": (Moment.START, "source"),
    "Stop": (Moment.STOP, "last_assistant_message"),
    "Interrupt": (Moment.STOP, ""),
    "PreCompact": (Moment.COMPACT, ""),
    "SubagentStart": (Moment.SUBAGENT_START, ""),
    "SessionEnd": (Moment.END, ""),
}
_FOR_SUBAGENTS = (Moment.COMPACT, Moment.SUBAGENT_START)
_PATCHED = re.compile(r"^\*\*\* (?:(?:Add|Update|Delete) File|Move to): (.+?)\s*$", re.M)


class CodexHost(Host):
    name = "codex"
    title = "Codex"
    prefix = "cx"
    client = "codex-mcp-client"
    tool_prefix = f"mcp__{SERVER}__"

    def event(self, payload: Json) -> Event | None:
        name, cwd = text_at(payload, "hook_event_name"), text_at(payload, "cwd")
        session = self._session_of(payload)
        match name:
            case "UserPromptSubmit" if not session.subagent:  # A subagent's task was written by the model.
                return Event(Moment.PROMPT, session, cwd, transcript.typed(text_at(payload, "prompt")))
            case "SubagentStop":
                return self.subagent_stop(payload)
            case "PreToolUse" if paths := _patched(payload):
                return Event(Moment.FILE, session, cwd, "\n".join(os.path.join(cwd, each) for each in paths))
            case "PostToolUse":
                done = transcript.outcome_of(session.transcript, text_at(payload, "tool_use_id"))
                if done and done.speaker is Speaker.FAILURE:
                    return Event(Moment.FAILURE, session, cwd, done.text, done.command)
                return Event(Moment.FILE, session, cwd, "\n".join(done.read)) if done and done.read else None
        if name not in _EVENTS or (session.subagent and _EVENTS[name][0] not in _FOR_SUBAGENTS):
            return None
        moment, field = _EVENTS[name]
        return Event(moment, session, cwd, text_at(payload, field))

    def answer(self, payload: Json, event: Event, outcome: Outcome, settings: Settings) -> dict[str, Any]:
        return replies.answer(payload, event, outcome)

    def refusal(self, payload: Json) -> dict[str, Any]:
        if payload.get("hook_event_name") != "PreToolUse" or not any(map(is_viking_path, _patched(payload))):
            return {}
        return replies.denial(self.viking_pointer)

    def read(self, path: str, cursor: Cursor) -> tuple[list[Message], Cursor]:
        return transcript.read(path, cursor)

    def filing_delay_s(self, settings: Settings) -> float:
        return 0.0  # The transcript holds the turn when its hook runs.

    def _session_of(self, payload: Json) -> Session:
        """A hook cannot ask for ``agent_id``: it would fail for a person's prompt, which has none."""
        id, path = text_at(payload, "session_id"), text_at(payload, "transcript_path")
        thread = text_at(payload, "_meta", "threadId") or text_at(transcript.header(path), "id")
        return self.session(id, agent_id="" if thread == id else thread, transcript=path)


def _patched(payload: Json) -> list[str]:
    return _PATCHED.findall(text_at(payload, "tool_input", "command"))


HOST = CodexHost()
