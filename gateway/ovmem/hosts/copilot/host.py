"""Copilot CLI's hook payloads and answers."""

import json
import os
import time
from collections.abc import Mapping
from typing import Any

from ovmem.config import Settings
from ovmem.hosts import commands
from ovmem.hosts.copilot import transcript
from ovmem.hosts.interface import SERVER, Event, Json, Moment, Outcome, text_at
from ovmem.system import paths

# The host writes its log about 0.1 s behind. A session in which nothing was said may never have one.
LOG_LAG_S, FIRST_WRITE_S = 2.0, 0.5


class CopilotHost(commands.CommandHost):
    name = "copilot"
    title = "Copilot CLI"
    prefix = "cp"
    client = "copilot"
    tool_prefix = f"{SERVER}-"
    reader = transcript.Reader

    def conversation(self, payload: Json) -> str:
        """A subagent's events come under an id of its own."""
        return text_at(payload, "parent_agent_id") or text_at(payload, "session_id")

    def completed(self, payload: Json, env: Mapping[str, str]) -> Json:
        """Only Stop names the transcript, and a session may be killed before its first."""
        hooks = env.get("COPILOT_HOOK_DIR")
        state = os.path.join(os.path.dirname(hooks) if hooks else folder(env), "session-state")
        path = os.path.join(state, self.conversation(payload), "events.jsonl")
        return {"transcript_path": path, **super().completed(payload, env)}

    def wait_for_transcript(self, payload: Json) -> None:
        """The log has a line for the start of this very hook."""
        if payload.get("hook_event_name") in ("Stop", "SessionEnd") and not payload.get("parent_agent_id"):
            path, started = text_at(payload, "transcript_path"), time.monotonic()
            while transcript.written_until(path) < text_at(payload, "timestamp"):
                if time.monotonic() - started > (LOG_LAG_S if os.path.exists(path) else FIRST_WRITE_S):
                    return
                time.sleep(0.01)

    def event(self, payload: Json) -> Event | None:
        path, cwd = text_at(payload, "transcript_path"), text_at(payload, "cwd")
        session = self.session(self.conversation(payload), transcript=path)
        command, scripted = text_at(payload, "tool_input", "command"), payload.get("scripted") is True
        match text_at(payload, "hook_event_name"):
            case "UserPromptSubmit" if payload.get("parent_agent_id"):  # The task is the model's words.
                return Event(Moment.SUBAGENT_START, session, cwd)
            case "PreToolUse" if command:
                return Event(Moment.COMMAND, session, cwd, command)
            case "PostToolUse":
                result = text_at(payload, "tool_result", "text_result_for_llm")
                printed, failed = transcript.command_end(result) or ("", False)
                return Event(Moment.FAILURE, session, cwd, printed, command) if failed else None
            case _ if payload.get("parent_agent_id"):
                return None
            case "SessionStart" if payload.get("source") == "new":
                return Event(Moment.START, session, cwd, "startup")
            case "UserPromptSubmit":
                words = transcript.typed(text_at(payload, "prompt"))
                scripted = scripted or transcript.is_from_stop_hook(path, words)
                return Event(
                    Moment.PROMPT,
                    session,
                    cwd,
                    words,
                    scripted=scripted,
                    rewound=transcript.was_rewound(path),
                )
            case "Stop":
                return Event(Moment.STOP, session, cwd, transcript.last_reply(path), scripted=scripted)
        return self.common_event(payload, session)

    def answer(self, payload: Json, event: Event, outcome: Outcome, settings: Settings) -> dict[str, Any]:
        reply = {
            "additionalContext": event.moment is not Moment.COMPACT and outcome.context,
            "permissionDecision": outcome.denial and "deny",
            "permissionDecisionReason": outcome.denial,
            "notice": " ".join(outcome.notices),
        }
        return {name: text for name, text in reply.items() if text}

    def printed(self, answer: str) -> str:
        """A notice reaches the user only as a line of progress, ahead of the answer."""
        reply = json.loads(answer or "{}")
        notice = reply.pop("notice", "")
        lines = [notice and {"type": "progress", "message": f"ovmem: {notice}"}, reply]
        return "\n".join(map(json.dumps, filter(None, lines)))


def folder(env: Mapping[str, str]) -> str:
    return paths.expand(env, env.get("COPILOT_HOME") or os.path.join("~", ".copilot"))


HOST = CopilotHost()
