"""The payloads of OpenCode's shim, hooks/opencode.js, its answers, and its model."""

import json
from pathlib import Path
from typing import Any

from ovmem.config import Settings
from ovmem.hosts.interface import Event, Host, Json, ModelCall, Moment, Outcome, text_at
from ovmem.hosts.opencode import messages
from ovmem.system import files
from ovmem.text.plural import counted

AGENT = "ovmem-summary"

_SAVING = {
    "session.busy": Moment.WORKING,
    "session.idle": Moment.STOP,
    "session.compacting": Moment.COMPACT,
    "session.end": Moment.END,
}


class OpenCodeHost(Host):
    name = "opencode"
    title = "OpenCode"
    prefix = "oc"
    client = "ovmem-shim"

    def event(self, payload: Json) -> Event | None:
        name, own, parent, cwd = (
            text_at(payload, field) for field in ("hook_event_name", "session_id", "parent_id", "cwd")
        )
        # A subagent has a session of its own, but belongs to its parent's conversation.
        session = self.session(parent or own, agent_id=own if parent else "")
        scripted = payload.get("scripted") is True or messages.is_script(payload.get("permission"))
        match name:
            case "chat.message" if parent:
                return Event(Moment.SUBAGENT_START, session, cwd)
            case "chat.message":
                words, rewound = messages.typed(payload.get("parts")), bool(payload.get("undone"))
                earlier, _ = messages.read(payload.get("earlier"))
                return Event(
                    Moment.PROMPT, session, cwd, words, messages=earlier, scripted=scripted, rewound=rewound
                )
            case "tool.failed":
                output, command = text_at(payload, "printed"), text_at(payload, "command")
                return Event(Moment.FAILURE, session, cwd, output, command)
            case "tool.running":
                return Event(Moment.COMMAND, session, cwd, text_at(payload, "command"))
            case "tool.calling":
                return Event(Moment.TOOL_CALL, session, cwd, text_at(payload, "call_id"))
            case "session.summary":
                return Event(Moment.SUMMARY, session, cwd)
        if not (moment := _SAVING.get(name)):
            return None
        if parent and moment in (Moment.STOP, Moment.END):
            moment = Moment.SUBAGENT_STOP
        said, last_id = messages.read(payload.get("messages"), subagent=bool(parent), scripted=scripted)
        said[:0] = messages.rewind(payload.get("undone"))
        return Event(moment, session, cwd, messages=said, last_id=last_id)

    def answer(self, payload: Json, event: Event, outcome: Outcome, settings: Settings) -> dict[str, Any]:
        recalled = [f"Recalled {counted(outcome.recalled, 'memory')}."] if outcome.recalled else []
        reply = {
            "context": outcome.context,
            "refusal": outcome.denial,
            "systemMessage": (settings.show_toasts or outcome.denial)
            and " ".join([*outcome.notices, *recalled]),
            "saved": outcome.saved and event.last_id,
            "summary_due": outcome.summary_due,
        }
        return {name: value for name, value in reply.items() if value}

    def denial(self, reason: str) -> dict[str, Any]:
        return {"refusal": reason}

    def paths_to_open(self, payload: Json) -> list[str]:
        return [text_at(payload, "path")] if payload.get("hook_event_name") == "tool.opening" else []

    def call_id(self, meta: Json) -> str:
        return text_at(meta, "ovmem/call")

    def filing_delay_s(self, settings: Settings) -> float:
        return settings.auto_capture_delay_ms / 1000

    idle_s = filing_delay_s

    def summary_model(self, settings: Settings) -> str:
        parts = (settings.opencode_provider, settings.opencode_model)
        return "/".join(parts) if all(parts) else ""

    def model_call(self, model: str, instructions: str, folder: Path) -> ModelCall:
        agent = {"mode": "primary", "prompt": instructions, "permission": {"*": "deny"}}
        config = {"agent": {AGENT: agent}, "share": "disabled", "snapshot": False}
        files.replace(folder / "opencode.json", json.dumps(config).encode(), durable=False)
        variables = {
            "OPENCODE_DB": ":memory:",
            "OPENCODE_AUTO_SHARE": "false",
            "OPENCODE_EXPERIMENTAL_OUTPUT_TOKEN_MAX": "2000",
            "OPENCODE_DISABLE_PROJECT_CONFIG": None,  # It would hide our agent.
        }
        # Giving a title saves the call that would make one.
        options = ["run", "--pure", f"--agent={AGENT}", "--title=summary", f"--model={model}"]
        return ModelCall(["opencode", *options], variables)


HOST = OpenCodeHost()
