"""Gemini CLI's hook payloads and answers."""

import json
import os
from typing import Any

from ovmem.hosts import commands, json_lines
from ovmem.hosts.gemini import transcript
from ovmem.hosts.interface import SERVER, Event, Json, Moment, text_at

LOG_BYTES = 256 << 10


class GeminiHost(commands.CommandHost):
    name = "gemini"
    title = "Gemini CLI"
    prefix = "gm"
    client = "gemini-cli"
    tool_prefix = f"mcp_{SERVER}_"
    reader = transcript.Reader

    def event(self, payload: Json) -> Event | None:
        path, cwd = text_at(payload, "transcript_path"), text_at(payload, "cwd")
        session = self.session(self.conversation(payload), transcript=path)
        command, scripted = text_at(payload, "tool_input", "command"), payload.get("scripted") is True
        match text_at(payload, "hook_event_name"):
            case "BeforeAgent":
                words = transcript.typed(text_at(payload, "prompt"))
                return Event(
                    Moment.PROMPT,
                    session,
                    cwd,
                    words,
                    typed=_was_typed(words, path),
                    scripted=scripted,
                    rewound=transcript.was_rewound(path),
                    # PreCompress cannot tell us: it comes before every request, whatever then happens.
                    compacted_at=transcript.compressed_at(path),
                )
            case "AfterAgent":  # Its `prompt_response` is all of the turn's replies in one.
                return Event(Moment.STOP, session, cwd, transcript.last_reply(path), scripted=scripted)
            case "BeforeTool" if command:
                return Event(Moment.COMMAND, session, cwd, command)
            case "AfterTool" if command:
                result = text_at(payload, "tool_response", "llmContent")
                printed, failed = transcript.command_end(result) or ("", False)
                return Event(Moment.FAILURE, session, cwd, printed, command) if failed else None
        return self.common_event(payload, session)

    def denial(self, reason: str) -> dict[str, Any]:
        return {"decision": "deny", "reason": reason}


def _was_typed(words: str, transcript_path: str) -> bool:
    """A custom command's template comes as a prompt too. The terminal interface logs what was typed."""
    log = os.path.join(os.path.dirname(os.path.dirname(transcript_path)), "logs.json")
    entry = f'"message": {json.dumps(words, ensure_ascii=False)}'
    return os.path.isabs(log) and any(json_lines.lines_backwards(log, entry, within_bytes=LOG_BYTES))


HOST = GeminiHost()
