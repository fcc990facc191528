"""Plays conversations to a gateway as Claude Code would, with the hooks that hooks/hooks.json asks for."""

import json
import re
import uuid
from datetime import datetime, timedelta
from pathlib import Path

from tests.harness.gateway import Gateway, context_of
from tests.harness.transcript import Transcript

HOOKS = json.loads((Path(__file__).parents[1] / "hooks/hooks.json").read_text(encoding="utf-8"))["hooks"]
_PLACEHOLDER = re.compile(r"\$\{([\w.]+)\}")


class Session:
    """One conversation. ``given`` collects all that the hooks gave the model, in order."""

    def __init__(self, gateway: Gateway, transcript: Transcript, start: datetime):
        self.given: list[str] = []
        self._gateway = gateway
        self._transcript = transcript
        self._clock = start

    def turn(self, turn: dict) -> None:
        self.prompt(turn["user"])
        for step in turn.get("steps", ()):
            self.step(step)
        self._transcript.assistant(turn["assistant"], timestamp=self._tick())
        self._fire("Stop", last_assistant_message=turn["assistant"], stop_hook_active=False)

    def prompt(self, text: str) -> None:
        # The host writes a prompt to the transcript only after its hook has answered.
        context = self._fire("UserPromptSubmit", prompt=text)
        self._transcript.user(text, timestamp=self._tick())
        self._attach("UserPromptSubmit", context)

    def step(self, step: dict) -> None:
        id, name, arguments = f"toolu_{uuid.uuid4().hex}", step["tool"], dict(step["input"])
        if "file_path" in arguments:
            arguments["file_path"] = str(self._transcript.cwd / arguments["file_path"])
        call = {"tool_name": name, "tool_input": arguments, "tool_use_id": id}
        use = {"type": "tool_use", "id": id, "name": name, "input": arguments}
        self._transcript.assistant([use], timestamp=self._tick())
        self._attach("PreToolUse", self._fire("PreToolUse", **call))

        output, failed = step["output"], step.get("error", False)
        if failed:
            output = f"Exit code 1\n{output}" if name == "Bash" else output
            event, outcome = "PostToolUseFailure", {"error": output, "is_interrupt": False}
        else:
            event, outcome = "PostToolUse", {"tool_response": output}
        context = self._fire(event, **call, **outcome)
        result = {"tool_use_id": id, "type": "tool_result", "content": output, "is_error": failed}
        self._transcript.entry(
            "user",
            message={"role": "user", "content": [result]},
            toolUseResult=f"Error: {output}" if failed else output,
            timestamp=self._tick(),
        )
        self._attach(event, context)

    def end(self) -> None:
        self._fire("SessionEnd", reason="prompt_input_exit")

    def _fire(self, event: str, **fields) -> str:
        payload = {"hook_event_name": event, **self._transcript.fields, **fields}
        contexts = []
        for group in HOOKS.get(event, ()):
            matcher = group.get("matcher", "*")
            if "tool_name" in fields and matcher != "*" and not re.fullmatch(matcher, fields["tool_name"]):
                continue
            for hook in group["hooks"]:
                # A command hook reads the whole payload. The tool takes it too, which saves a process.
                arguments = _filled(hook["input"], payload) if "input" in hook else payload
                contexts.append(context_of(json.loads(self._gateway.text("hook", **arguments) or "{}")))
        self.given += filter(None, contexts)
        return "".join(contexts)

    def _attach(self, event: str, context: str) -> None:
        if context:
            given = {"type": "hook_additional_context", "content": [context], "hookEvent": event}
            self._transcript.entry("attachment", attachment=given, timestamp=self._tick())

    def _tick(self) -> str:
        self._clock += timedelta(seconds=2)
        return self._clock.isoformat(timespec="milliseconds").replace("+00:00", "Z")


def _filled(template: dict | str, payload: dict) -> dict | str:
    """A hook's input with each ``${a.b}`` replaced by that field as text, or by nothing."""
    if isinstance(template, dict):
        return {name: _filled(value, payload) for name, value in template.items()}

    def field(match: re.Match) -> str:
        value = payload
        for name in match[1].split("."):
            value = value.get(name, "") if isinstance(value, dict) else ""
        return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)

    return _PLACEHOLDER.sub(field, template)
