"""Codex's transcript, which it calls a rollout.

What was said is read from its events. Its ``response_item`` lines repeat that, and give the user's role to
AGENTS.md, the environment and notices as well.
"""

import hashlib
import json
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import Any

from ovmem.hosts import json_lines
from ovmem.hosts.interface import Cursor, text_at
from ovmem.model import Message, Speaker
from ovmem.text.typed import own_words, shortened

Item = dict[str, Any]

TAIL_BYTES = 4 << 20  # A command's line holds up to 1 MB of its output.

# The editor's extension puts the open files and the selection before this heading.
_REQUEST = re.compile(r"(?s)\s*#{1,2} .*\n## My request(?: for Codex)?:")
_INIT = "Generate a file named AGENTS.md that serves as a contributor guide"  # What /init types for the user.
_SUMMARY_FRAME = re.compile(r"\AAnother language model started[^\n]*\n")
_SHELL_TOOLS = ("exec_command", "shell_command")
_FAILED = re.compile(r"^(?:Process exited with code|Exit code:) -?[1-9]", re.M)
# The older layout has an event of its own for each kind of item.
_OLDER = {
    "user_message": "UserMessage",
    "agent_message": "AgentMessage",
    "mcp_tool_call_end": "McpToolCall",
    "patch_apply_end": "FileChange",
}


def read(path: str, cursor: Cursor) -> tuple[list[Message], Cursor]:
    return json_lines.read(path, cursor, _Reader(header(path)).messages)


def header(path: str) -> Item:
    """What the first line says of the thread; empty if that cannot be read."""
    with suppress(OSError, ValueError, LookupError, TypeError, RecursionError), open(path, "rb") as file:
        return {**json.loads(file.readline(json_lines.MAX_STRING_BYTES))["payload"]}
    return {}


def is_persons(header: Item) -> bool:
    """False for a subagent's thread, and for those that Codex starts for reviews and its own memory."""
    source = header.get("source")
    return not (isinstance(source, dict) and source.keys() & {"subagent", "internal"})


def typed(prompt: str) -> str:
    if prompt.startswith(_INIT):
        return "/init"
    context = _REQUEST.match(prompt)
    return shortened(own_words(prompt[context.end() :] if context else prompt))


def outcome_of(path: str, call_id: str) -> Message | None:
    """What a shell call that has just ended came to. Its hook is told neither its status nor its files."""
    with suppress(OSError, ValueError), open(path, "rb") as file:
        file.seek(max(os.fstat(file.fileno()).st_size - TAIL_BYTES, 0))
        for line in reversed(file.read().split(b"\n")):
            if call_id.encode() in line:
                for message in json_lines.parse(line, partial(_messages, False)):
                    if message.id.endswith(f":{call_id}"):
                        return message
    return None


def item_of(entry: Item) -> Item:
    """The finished item that a line reports; empty for any other line."""
    event = entry["payload"]
    if entry["type"] != "event_msg":
        return {}
    if event["type"] == "item_completed":
        # Some providers number their replies and calls afresh in each turn.
        return {**event["item"], "id": f"{event['turn_id']}:{event['item']['id']}"}
    if event["type"] not in _OLDER:
        return {}
    text = text_at(event, "message")
    id = _id(entry, event["type"], text) + ":" + text_at(event, "call_id")
    own = {"type": _OLDER[event["type"]], "id": id, "content": [{"text": text}]}
    return {**event, **event.get("invocation", {}), **own}


class _Reader:
    """The older layout has no event for a command, so there the model's calls and their results are read."""

    def __init__(self, header: Item) -> None:
        self._delegated = not is_persons(header)
        self._older = header.get("history_mode", "legacy") == "legacy"
        self._commands: dict[str, str] = {}  # By the call's id, until its result comes.

    def messages(self, entry: Item) -> Iterator[Message]:
        yield from _messages(self._delegated, entry)
        if not (self._older and entry["type"] == "response_item"):
            return
        call = entry["payload"]
        if call["type"] == "function_call" and call["name"] in _SHELL_TOOLS:
            given = json.loads(call["arguments"])
            self._commands[call["call_id"]] = text_at(given, "cmd") or text_at(given, "command")
        elif call["type"] == "function_call_output" and (command := self._commands.pop(call["call_id"], "")):
            frame, _, output = call["output"].partition("\nOutput:\n")
            if _FAILED.search(frame):
                id, at = _id(entry, "failure", call["call_id"]), text_at(entry, "timestamp") or None
                yield Message(id, Speaker.FAILURE, output, at, command=command)


def _messages(delegated: bool, entry: Item) -> Iterator[Message]:
    at = text_at(entry, "timestamp") or None
    if entry["type"] == "compacted":
        summary = _SUMMARY_FRAME.sub("", text_at(entry, "payload", "message"))
        yield Message(_id(entry, "compacted", summary), Speaker.COMPACTION, summary, at)
    elif text_at(entry, "payload", "type") == "verified_answer" and not delegated:
        words = "\n".join(map(_answer, entry["payload"]["questions"]))
        yield Message(_id(entry, "answer", words), Speaker.USER, words, at, aside=True)
    if not (item := item_of(entry)):
        return
    id = item["id"]
    match item["type"]:
        case "UserMessage" if words := typed(_text(item)):
            # A subagent's task was written by the model.
            yield Message(id, Speaker.ASSISTANT if delegated else Speaker.USER, words, at)
        case "AgentMessage":
            yield Message(id, Speaker.ASSISTANT, _text(item), at)
        case "Plan":
            yield Message(id, Speaker.ASSISTANT, text_at(item, "text"), at)
        case "CommandExecution" if item.get("source") == "user_shell" or item.get("status") == "declined":
            yield Message(id, Speaker.HOST, "a command that the agent did not run", at)
        case "CommandExecution" if item.get("exit_code"):
            words = item["command"]
            command = words[-1] if words[-2:-1] in (["-lc"], ["-c"], ["-Command"]) else " ".join(words)
            yield Message(id, Speaker.FAILURE, text_at(item, "aggregated_output"), at, command=command)
        case "CommandExecution":
            paths = (text_at(part, "path") for part in item["parsed_cmd"] if part["type"] == "read")
            yield Message(id, Speaker.ASSISTANT, "", at, tuple(_under(item["cwd"], path) for path in paths))
        case "FileChange" if item.get("status") == "completed":
            yield Message(id, Speaker.ASSISTANT, "", at, edited=tuple(sorted(item["changes"])))
        case "McpToolCall":
            yield Message(id, Speaker.ASSISTANT, "", at)


def _text(item: Item) -> str:
    return "\n".join(filter(None, (text_at(part, "text") for part in item["content"])))


def _answer(asked: Item) -> str:
    """The question is the agent's, so it is quoted."""
    answer = re.sub(r"(?m)^user_note: ", "", asked["answer"])
    return f"> {' '.join(asked['question'].split())}\n{own_words(answer)}"


def _under(folder: str, path: str) -> str:
    if folder.startswith("file:"):
        from urllib.request import url2pathname  # 20 ms, which a prompt does not need.

        folder = url2pathname(folder.removeprefix("file://"))
    return os.path.normpath(os.path.join(folder, path))


def _id(entry: Item, kind: str, text: str) -> str:
    mark = f"{entry.get('timestamp')} {kind} {text}"
    return "cx:" + hashlib.sha256(mark.encode(errors="replace")).hexdigest()[:24]
