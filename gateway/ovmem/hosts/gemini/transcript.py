"""Gemini CLI's transcript, and which of the text in it a person typed.

The file is a log of edits. A message that is said is followed at once by a ``$set`` line. The copies that
a compression writes, under new ids, are not. A reply is written again as its tool calls advance.
What is later removed or rewound was said all the same, and is kept.
"""

import mmap
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from typing import Any

from ovmem.hosts import commands, json_lines
from ovmem.hosts.interface import Cursor, text_at
from ovmem.model import Message, Speaker
from ovmem.text.typed import own_words, shortened

SHELL_TOOL = "run_shell_command"
READING_TOOLS = ("read_file",)
EDITING_TOOLS = ("replace", "write_file")

_SUMMARY_TAKEN = "Got it. Thanks for the additional context!"
_ATTACHED = "\n--- Content from referenced files ---"
# The host escapes < and > within its wrapper.
_CONTEXT = re.compile(
    r"<hook_context>[^<]*+</hook_context>|&lt;relevant-memories&gt;.*?(?:&lt;/relevant-memories&gt;|\Z)", re.S
)
_MACHINE_MADE = re.compile(
    r"\s*(?:<(?:session_context|state_snapshot|background_output)>|I ran the following shell command:\n```"
    r"|System: Potential loop detected|\[System: |User steering update:\n)"
)
_FAILED = re.compile(
    r"(?s)(?:<untrusted_context[^>\n]*>\n)?Output: (.*)\nExit Code: -?\d+"
    r"(?:\n(?:Signal|Background PIDs|Process Group PGID): [^\n]*)*(?:\n</untrusted_context>)?"
)


def read(path: str, cursor: Cursor) -> tuple[list[Message], Cursor]:
    reader = Reader()
    messages, end = json_lines.read(path, cursor, reader.messages)
    return messages, cursor if reader.undecided else end


def typed(prompt: str) -> str:
    """What a person typed of a prompt: not the files that an @ attached, and no hook's context."""
    words = _CONTEXT.sub("", prompt).partition(_ATTACHED)[0]
    return "" if _MACHINE_MADE.match(words) else shortened(own_words(words))


def failure(result: str) -> str:
    """What a command printed, if it failed."""
    failed = _FAILED.fullmatch(_CONTEXT.sub("", result).strip())
    return failed[1] if failed else ""


def compressed_at(path: str) -> str:
    """When the conversation was last replaced by a summary; empty if it never was."""
    with (
        suppress(OSError, ValueError),
        open(path, "rb") as file,
        mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as log,
    ):
        at = log.rfind(f'"type":"gemini","content":[{{"text":"{_SUMMARY_TAKEN}"'.encode())
        if at > 0 and (found := re.search(rb'"timestamp":"([^"]+)",\Z', log[max(at - 80, 0) : at])):
            return datetime.fromisoformat(found[1].decode()).isoformat()
    return ""


class Reader:
    def __init__(self) -> None:
        self.undecided: dict[str, Any] | None = None  # A user's entry; the next line tells if it is a copy.
        self.memory_calls: dict[str, str] = {}
        self._copying = False
        self._given: set[str] = set()

    def messages(self, entry: dict[str, Any]) -> Iterator[Message]:
        before, self.undecided = self.undecided, None
        kind = entry.get("type")
        if before and "$set" in entry and not self._copying:
            yield _prompt(before)
        elif before and kind == "gemini" and _text(entry["content"]) == _SUMMARY_TAKEN:
            yield replace(_said(before), speaker=Speaker.COMPACTION)
        is_reply = kind == "gemini" and "model" in entry
        self._copying = (kind == "gemini" and not is_reply) or bool(before and kind == "user")
        if kind == "user":
            self.undecided = entry
        for message in self._reply(entry) if is_reply else ():
            if message.id not in self._given:
                self._given.add(message.id)
                yield message

    def _reply(self, entry: dict[str, Any]) -> Iterator[Message]:
        said = _said(entry)
        if said.text:
            yield said
        for call in entry.get("toolCalls") or ():
            tool, path = call["name"], text_at(call, "args", "file_path")
            own = replace(said, id=f"{said.id}-{call['id']}", text="")
            if path and call["status"] == "success" and tool in READING_TOOLS:
                yield replace(own, read=(path,))
            elif path and call["status"] == "success" and tool in EDITING_TOOLS:
                yield replace(own, edited=(path,))
            elif call["status"] == "success" and (
                ours := commands.memory_call(own.id, tool, call.get("args"))
            ):
                self.memory_calls |= ours
                yield own
            elif tool == SHELL_TOOL:
                results = (
                    text_at(part, "functionResponse", "response", "output")
                    for part in _parts(call.get("result") or [])
                )
                if printed := failure("".join(results)):
                    command = text_at(call, "args", "command")
                    yield replace(own, speaker=Speaker.FAILURE, text=printed, command=command)


def _said(entry: dict[str, Any]) -> Message:
    return Message(
        f"gm:{entry['id']}", Speaker.ASSISTANT, _text(entry["content"]), text_at(entry, "timestamp") or None
    )


def _prompt(entry: dict[str, Any]) -> Message:
    said = _said(entry)
    sent = typed(said.text)
    words = typed(_text(entry["displayContent"])) if entry.get("displayContent") else sent
    # What the host adds to keep a turn going is displayed as the prompt that began the turn.
    expanded = sent != "Please continue." and (words.startswith("/") or "@" in words)
    is_result = any("functionResponse" in part for part in _parts(entry["content"]))
    if sent and words and (sent == words or expanded) and not is_result:
        return replace(said, speaker=Speaker.USER, text=words)
    return replace(said, speaker=Speaker.HOST, text="made by the host")


def _parts(content: Any) -> list[dict[str, Any]]:
    parts = content if isinstance(content, list) else [content]
    return [{"text": part} if isinstance(part, str) else part for part in parts]


def _text(content: Any) -> str:
    return "".join(text_at(part, "text") for part in _parts(content) if not part.get("thought"))
