"""A made-up session of the default host, for the demo: its transcript, and the payloads of its hooks."""

import json
import uuid
from pathlib import Path
from typing import Any

from ovmem.hosts.interface import text_at


class Sample:
    """Each method writes to the transcript what the host would, and gives the hook's payload."""

    def __init__(self, cwd: Path, transcripts: Path) -> None:
        id = str(uuid.uuid4())
        self._transcript = transcripts / f"{id}.jsonl"
        self._fields = {"session_id": id, "cwd": str(cwd), "transcript_path": str(self._transcript)}

    def prompt(self, text: str) -> dict[str, Any]:
        self._write("user", {"type": "text", "text": text})
        return self._payload("UserPromptSubmit", prompt=text)

    def failure(self, command: str, output: str) -> dict[str, Any]:
        call = {"command": command}
        self._write("assistant", {"type": "tool_use", "id": "call", "name": "Bash", "input": call})
        self._write(
            "user", {"type": "tool_result", "tool_use_id": "call", "content": output, "is_error": True}
        )
        return self._payload("PostToolUseFailure", tool_name="Bash", tool_input=call, error=output)

    def reply(self, text: str) -> dict[str, Any]:
        self._write("assistant", {"type": "text", "text": text})
        return self._payload("Stop", last_assistant_message=text)

    @staticmethod
    def read(answer: object) -> tuple[str, str]:
        """What a hook's answer gives the model, and what it tells the user."""
        return text_at(answer, "hookSpecificOutput", "additionalContext"), text_at(answer, "systemMessage")

    def _payload(self, event: str, **fields: object) -> dict[str, Any]:
        return {"hook_event_name": event, **self._fields, **fields}

    def _write(self, role: str, block: dict[str, Any]) -> None:
        entry = {"type": role, "uuid": str(uuid.uuid4()), "message": {"role": role, "content": [block]}}
        with self._transcript.open("a", encoding="utf-8") as file:
            file.write(json.dumps(entry) + "\n")
