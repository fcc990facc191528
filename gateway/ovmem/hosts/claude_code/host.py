"""Claude Code's hook payloads and answers, and its model."""

from collections.abc import Mapping
from pathlib import Path

from ovmem.config import Settings
from ovmem.hosts.claude_code import lookback, transcript
from ovmem.hosts.interface import (
    Event,
    Host,
    Json,
    ModelCall,
    Moment,
    text_at,
)
from ovmem.model import Session
from ovmem.system import files

# Each event's moment, and the field that holds its text.
_EVENTS = {
    "SessionStart": (Moment.START, "source"),
    "Stop": (Moment.STOP, "last_assistant_message"),
    "StopFailure": (Moment.STOP, ""),
    "PreCompact": (Moment.COMPACT, ""),
    "SubagentStart": (Moment.SUBAGENT_START, ""),
    "SessionEnd": (Moment.END, ""),
}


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
                parents = lookback.forked_from(session.transcript, payload.get("seconds_since_last_response"))
                return Event(Moment.START, session, cwd, "fork", parents=list(parents))
            case "SubagentStop":
                return self.subagent_stop(payload)
            case "PreToolUse" if tool.startswith("mcp__"):
                return Event(Moment.TOOL_CALL, session, cwd, text_at(payload, "tool_use_id"))
            case "PreToolUse" if tool in transcript.SHELL_TOOLS:
                return Event(Moment.COMMAND, actor, cwd, command)
            case "PostToolUse":
                return Event(Moment.SKILL, session, cwd, text_at(payload, "tool_input", "skill"))
            case "PostToolUseFailure" if payload.get("is_interrupt") not in (True, "true"):
                return Event(Moment.FAILURE, actor, cwd, text_at(payload, "error"), command)
        if name not in _EVENTS:
            return None
        moment, field = _EVENTS[name]
        return Event(moment, session, cwd, text_at(payload, field))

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
    words, plan = transcript.split_plan(transcript.typed(prompt))
    return Event(
        Moment.PROMPT,
        session,
        cwd,
        words,
        plan=plan,
        scripted=transcript.is_relayed(prompt) or lookback.was_scheduled(session.transcript, cwd, prompt),
        rewound=lookback.was_withdrawn(session.transcript) or lookback.follows_rewind_command(session),
        compacted_at=lookback.restarted_at(session.transcript),
    )


HOST = ClaudeCodeHost()
