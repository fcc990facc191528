"""Codex's hook payloads and answers. Each thread, a subagent's too, has a gateway of its own."""

from ovmem.hosts import said
from ovmem.hosts.codex import transcript
from ovmem.hosts.interface import Event, Host, Json, Moment, text_at
from ovmem.model import Session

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


class CodexHost(Host):
    name = "codex"
    title = "Codex"
    prefix = "cx"
    client = "codex-mcp-client"
    tool_prefix = f"mcp__{SERVER}__"
    reader = transcript.Reader

    def event(self, payload: Json) -> Event | None:
        name, cwd = text_at(payload, "hook_event_name"), text_at(payload, "cwd")
        session = self._session_of(payload)
        match name:
            case "UserPromptSubmit" if not session.subagent:  # A subagent's task was written by the model.
                words, plan = transcript.split_plan(transcript.typed(text_at(payload, "prompt")))
                scripted = transcript.is_script(transcript.header(session.transcript))
                rewound = transcript.was_rewound(session.transcript)
                return Event(
                    Moment.PROMPT, session, cwd, words, plan=plan, scripted=scripted, rewound=rewound
                )
            case "SessionStart" if payload.get("source") == "fork" and not session.subagent:
                parent = text_at(transcript.header(session.transcript), "forked_from_id")
                return Event(Moment.START, session, cwd, "fork", parents=[parent] if parent else [])
            case "SubagentStop":
                return self.subagent_stop(payload)
            case "PreToolUse" if payload.get("tool_name") == "Bash":
                return Event(Moment.COMMAND, session, cwd, text_at(payload, "tool_input", "command"))
            case "PostToolUse":
                failed = transcript.failure_of(session.transcript, text_at(payload, "tool_use_id"))
                return Event(Moment.FAILURE, session, cwd, failed.text, failed.command) if failed else None
        if name not in _EVENTS or (session.subagent and _EVENTS[name][0] not in _FOR_SUBAGENTS):
            return None
        moment, field = _EVENTS[name]
        return Event(moment, session, cwd, text_at(payload, field))

    def paths_to_open(self, payload: Json) -> list[str]:
        is_due = payload.get("hook_event_name") == "PreToolUse"
        return said.patched(text_at(payload, "tool_input", "command")) if is_due else []

    def _session_of(self, payload: Json) -> Session:
        """A hook cannot ask for ``agent_id``: it would fail for a person's prompt, which has none."""
        id, path = text_at(payload, "session_id"), text_at(payload, "transcript_path")
        thread = text_at(payload, "_meta", "threadId") or text_at(transcript.header(path), "id")
        return self.session(id, agent_id="" if thread == id else thread, transcript=path)


HOST = CodexHost()
