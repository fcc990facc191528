"""Codex's hook payloads and answers. Each thread, a subagent's too, has a gateway of its own."""

from ovmem.hosts import said
from ovmem.hosts.codex import transcript
from ovmem.hosts.interface import SERVER, Event, Host, Json, Moment, text_at
from ovmem.model import Session

_FOR_SUBAGENTS = ("PreCompact", "SubagentStart", "SubagentStop")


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
            case "PreToolUse" if payload.get("tool_name") == "Bash":
                return Event(Moment.COMMAND, session, cwd, text_at(payload, "tool_input", "command"))
            case "PostToolUse":
                failed = transcript.failure_of(session.transcript, text_at(payload, "tool_use_id"))
                return Event(Moment.FAILURE, session, cwd, failed.text, failed.command) if failed else None
        return (
            None if session.subagent and name not in _FOR_SUBAGENTS else self.common_event(payload, session)
        )

    def paths_to_open(self, payload: Json) -> list[str]:
        is_due = payload.get("hook_event_name") == "PreToolUse"
        return said.patched(text_at(payload, "tool_input", "command")) if is_due else []

    def _session_of(self, payload: Json) -> Session:
        """A hook cannot ask for ``agent_id``: it would fail for a person's prompt, which has none."""
        id, path = text_at(payload, "session_id"), text_at(payload, "transcript_path")
        thread = text_at(payload, "_meta", "threadId") or text_at(transcript.header(path), "id")
        return self.session(id, agent_id="" if thread == id else thread, transcript=path)


HOST = CodexHost()
