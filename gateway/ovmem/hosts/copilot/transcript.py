"""Copilot CLI's log of a session's events, and which of the text in it a person typed.

The log is written a moment after things happen. If the host is killed just after a prompt, only the
start of that prompt's hook holds it. So a prompt takes that line's id, whichever is read first.
"""

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from ovmem.hosts import commands, json_lines
from ovmem.hosts.interface import Cursor, text_at
from ovmem.model import Message, Speaker
from ovmem.text.typed import own_words, shortened

EDITING_TOOLS = ("edit", "create")

_MACHINE_MADE = re.compile(r"\s*<(?:system_notification|system_reminder|skill-context)[\s>]")
_FAILED = re.compile(r"(?s)(.*?)\s*<(?:shellId: \S+ completed|exited) with exit code -?[1-9]\d*>\s*")
_HOOK_CONTEXT = re.compile(
    r'(?s)\n\nTool "[^"\n]*" succeeded\. Additional guidance from postToolUse hooks:.*'
)


def read(path: str, cursor: Cursor) -> tuple[list[Message], Cursor]:
    reader = Reader()
    messages, end = json_lines.read(path, cursor, reader.messages)
    return [*messages, *reader.cut_short()], cursor if reader.submitted else end


def written_until(path: str) -> str:
    """The time of the last whole line, as the host writes times; empty if there is none."""
    lines = commands.tail(path).rpartition(b"\n")[0]
    found = re.match(rb'"timestamp":"([^"]+)"', lines[max(lines.rfind(b'"timestamp":"'), 0) :])
    return found[1].decode(errors="replace") if found else ""


def typed(prompt: str) -> str:
    return "" if _MACHINE_MADE.match(prompt) else shortened(own_words(prompt))


def failure(result: str) -> str:
    """What a command printed, if it failed."""
    failed = _FAILED.fullmatch(_HOOK_CONTEXT.sub("", result))
    return failed[1] if failed else ""


class Reader:
    """Turns events into messages. It remembers each command until its result comes."""

    def __init__(self) -> None:
        self.submitted: Message | None = None  # A prompt as its hook got it, until the message comes.
        self.memory_calls: dict[str, str] = {}
        self._running = ""  # That hook's id, until it ends.
        self._commands: dict[str, str] = {}

    def cut_short(self) -> list[Message]:
        return [self.submitted] if self.submitted and self._running else []

    def messages(self, entry: dict[str, Any]) -> Iterator[Message]:
        data, in_subagent = entry["data"], bool(entry.get("agentId") or entry["data"].get("parentToolCallId"))
        at = text_at(entry, "timestamp") or None
        said = Message(f"cp:{entry['id']}", Speaker.ASSISTANT, text_at(data, "content"), at)
        match entry["type"]:
            case "hook.start" if not in_subagent and data["hookType"] in ("userPromptSubmitted", "agentStop"):
                words = "" if data["input"].get("parentAgentId") else typed(text_at(data, "input", "prompt"))
                self.submitted = replace(said, speaker=Speaker.USER, text=words) if words else None
                self._running = data["hookInvocationId"]
            case "hook.end" if data["hookInvocationId"] == self._running:
                self._running = ""
            case "session.resume":
                yield from self.cut_short()
                self.submitted = None
            case "user.message" if not in_subagent:
                if self.submitted and self.submitted.text == typed(said.text):
                    said, self.submitted = replace(said, id=self.submitted.id), None
                by_hand = data.get("source") in (None, "user") and not data.get("isAutopilotContinuation")
                if by_hand and (words := typed(said.text)):
                    yield replace(said, speaker=Speaker.USER, text=words)
                else:
                    yield replace(said, speaker=Speaker.HOST, text="made by the host")
            case "assistant.message":
                calls = data.get("toolRequests") or ()
                for call in calls:
                    self._commands[text_at(call, "toolCallId")] = text_at(call, "arguments", "command")
                    self.memory_calls |= commands.memory_call(said.id, call["name"], call.get("arguments"))
                if not in_subagent:
                    yield replace(said, read=_paths(calls, ("view",)), edited=_paths(calls, EDITING_TOOLS))
                elif not calls:
                    yield replace(said, speaker=Speaker.SUBAGENT)
            case "tool.execution_complete" if not in_subagent:
                command = self._commands.pop(text_at(data, "toolCallId"), "")
                ran = command or "shellExecution" in data
                if ran and (printed := failure(text_at(data, "result", "content"))):
                    yield replace(said, speaker=Speaker.FAILURE, text=printed, command=command)
                elif edits := data.get("fileEdits"):  # A patch names its files only here.
                    yield replace(said, edited=tuple(text_at(edit, "path") for edit in edits))
            case "session.task_complete" if not in_subagent:
                yield replace(said, text=text_at(data, "summary"))
            case "session.compaction_complete" if not in_subagent and data.get("success"):
                yield replace(said, speaker=Speaker.COMPACTION, text=text_at(data, "summaryContent"))


def _paths(calls: Any, tools: tuple[str, ...]) -> tuple[str, ...]:
    named = (text_at(call, "arguments", "path") for call in calls if call.get("name") in tools)
    return tuple(filter(None, named))
