"""Gemini CLI's hook payloads and answers."""

import json
import os
from typing import Any

from ovmem.config import Settings
from ovmem.hosts import commands
from ovmem.hosts.gemini import transcript
from ovmem.hosts.interface import Cursor, Event, Json, Moment, Outcome, text_at
from ovmem.model import Message


class GeminiHost(commands.CommandHost):
    name = "gemini"
    title = "Gemini CLI"
    prefix = "gm"
    client = "gemini-cli"
    tool_prefix = f"mcp_{commands.SERVER}_"

    def event(self, payload: Json) -> Event | None:
        path, cwd = text_at(payload, "transcript_path"), text_at(payload, "cwd")
        session = self.session(self.conversation(payload), transcript=path)
        match text_at(payload, "hook_event_name"):
            case "SessionStart":
                return Event(Moment.START, session, cwd, text_at(payload, "source"))
            case "BeforeAgent":
                words = transcript.typed(text_at(payload, "prompt"))
                # PreCompress cannot tell us: it comes before every request, whatever then happens.
                since = transcript.compressed_at(path)
                return Event(
                    Moment.PROMPT, session, cwd, words, typed=_was_typed(words, path), compacted_at=since
                )
            case "AfterAgent":  # Its `prompt_response` is all of the turn's replies in one.
                reply = commands.last_reply(path, transcript.Reader().messages)
                return Event(Moment.STOP, session, cwd, reply)
            case "AfterTool" if file := text_at(payload, "tool_input", "file_path"):
                # After a tool that failed, the host drops our context.
                if not text_at(payload, "tool_response", "error", "message"):
                    return Event(Moment.FILE, session, cwd, os.path.join(cwd, file))
            case "AfterTool" if text_at(payload, "tool_name") == transcript.SHELL_TOOL:
                if printed := transcript.failure(text_at(payload, "tool_response", "llmContent")):
                    command = text_at(payload, "tool_input", "command")
                    return Event(Moment.FAILURE, session, cwd, printed, command)
            case "SessionEnd":
                return Event(Moment.END, session, cwd)
        return None

    def answer(self, payload: Json, event: Event, outcome: Outcome, settings: Settings) -> dict[str, Any]:
        reply: dict[str, Any] = {}
        if outcome.context:
            name = payload["hook_event_name"]
            reply["hookSpecificOutput"] = {"hookEventName": name, "additionalContext": outcome.context}
        if outcome.notices:
            reply["systemMessage"] = "ovmem: " + " ".join(outcome.notices)
        return reply

    def read(self, path: str, cursor: Cursor) -> tuple[list[Message], Cursor]:
        return transcript.read(path, cursor)


def _was_typed(words: str, transcript_path: str) -> bool:
    """A custom command's template comes as a prompt too. The terminal interface logs what was typed."""
    log = os.path.join(os.path.dirname(os.path.dirname(transcript_path)), "logs.json")
    entry = f'"message": {json.dumps(words, ensure_ascii=False)}'
    return os.path.isabs(log) and entry.encode(errors="replace") in commands.tail(log)


HOST = GeminiHost()
