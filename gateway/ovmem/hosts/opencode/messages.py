"""Reads OpenCode's messages, which come as ``{info, parts}``."""

import hashlib
import re
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any

from ovmem.hosts.interface import text_at
from ovmem.model import Message, Speaker
from ovmem.text.typed import own_words, shortened

EDITING_TOOLS = ("edit", "write", "multiedit")

# `opencode run` puts quotes around an argument that has spaces.
_QUOTED = re.compile(r'"((?:\\"|[^"])*+)"')
_FEEDBACK = re.compile(r"(?s)The user rejected .{0,200}?feedback:\s*(.+)")


def read(messages: object, *, subagent: bool = False) -> tuple[list[Message], str]:
    """What was said, and the id up to which none needs reading again. A reply in progress waits."""
    entries = [each for each in _objects(messages) if isinstance(each.get("info"), dict)]
    replies = [entry for entry in entries if entry["info"].get("role") == "assistant"]
    settled = entries
    if replies and not _time(replies[-1]["info"], "completed"):
        settled = entries[: entries.index(replies[-1])]
        entries = [entry for entry in entries if entry is not replies[-1]]
    said = [each for entry in entries for each in _messages(entry["info"], entry.get("parts"), subagent)]
    return said, text_at(settled[-1], "info", "id") if settled else ""


def memory_calls(entries: list[dict[str, Any]]) -> dict[str, str]:
    """As ``Past.memory_calls``. Version 0.1.0 had a prefix, and four-mem's tool has a mode."""
    found = {}
    for entry in entries:
        for call in _calls(entry["parts"]):
            given, id = _block(call.get("state"), "input"), _id(entry["info"], _text(entry["parts"]))
            tool = text_at(call, "tool")
            mode = text_at(given, "mode") if tool == "memory" else ""
            text = text_at(given, "text") or text_at(given, "content")
            if tool.endswith("memory_forget") or mode == "forget":
                found[id] = ""
            elif text and (tool.endswith("memory_store") or mode == "add"):
                found[id] = text
    return found


def typed(parts: object) -> str:
    """What a person typed. For a custom command the shim has noted that beside the template."""
    commands = (text_at(part, "metadata", "typed") for part in _objects(parts))
    return shortened(own_words(next(filter(None, commands), None) or _text(parts)))


def _text(parts: object) -> str:
    """Without the synthetic parts: recalled memories, attached files and the host's own prompts."""
    text = "\n".join(
        part["text"]
        for part in _objects(parts)
        if part.get("type") == "text" and isinstance(part.get("text"), str)
        if not (part.get("synthetic") or part.get("ignored"))
    )
    quoted = _QUOTED.fullmatch(text.strip())
    return quoted[1].replace('\\"', '"') if quoted and " " in text else text


def _messages(info: dict[str, Any], parts: object, subagent: bool) -> Iterator[Message]:
    text, at = _text(parts), _time(info, "created")
    id = _id(info, text)
    if info.get("role") == "user" and not subagent:  # A subagent's task was written by the model.
        words = typed(parts)
        yield Message(id, Speaker.USER, words, at) if words else Message(id, Speaker.HOST, "made by the host")
        return
    if info.get("summary") is True:  # On a user's message `summary` is an object, and means something else.
        yield Message(id, Speaker.COMPACTION, text, at)
        return
    calls = _calls(parts)
    named = {text_at(call, "state", "input", "filePath"): call.get("tool") for call in calls}
    read = tuple(path for path, tool in named.items() if path and tool not in EDITING_TOOLS)
    edited = tuple(path for path, tool in named.items() if path and tool in EDITING_TOOLS)
    yield Message(id, Speaker.ASSISTANT, text, at, read, edited)
    for number, call in enumerate(calls):
        own_id, state = f"{id}-result-{number}", call.get("state")
        if _block(state, "metadata").get("exit") and (printed := text_at(state, "output")):
            yield Message(own_id, Speaker.FAILURE, printed, at, command=text_at(state, "input", "command"))
        elif feedback := _FEEDBACK.match(text_at(state, "error")):
            yield Message(own_id, Speaker.USER, feedback[1], at, aside=True)
        elif answered := _answered(state):
            yield Message(own_id, Speaker.USER, answered, at, aside=True)


def _id(info: dict[str, Any], text: str) -> str:
    """A fork gives the messages new ids, but keeps their times."""
    mark = f"{_time(info, 'created') or info.get('id')} {info.get('role')} {text}"
    return "oc:" + hashlib.sha256(mark.encode(errors="replace")).hexdigest()[:24]


def _answered(state: object) -> str:
    """The answers that a person gave to the question tool, each under its quoted question."""
    questions, answers = (
        _objects(_block(state, "input").get("questions")),
        _block(state, "metadata").get("answers"),
    )
    return "\n".join(
        f"> {' '.join(text_at(question, 'question').split())}\n{', '.join(map(str, answer))}"
        for question, answer in zip(questions, answers if isinstance(answers, list) else (), strict=False)
        if answer and isinstance(answer, list)
    )


def _calls(parts: object) -> list[dict[str, Any]]:
    return [part for part in _objects(parts) if part.get("type") == "tool"]


def _block(fields: object, name: str) -> dict[str, Any]:
    inner = fields.get(name) if isinstance(fields, dict) else None
    return inner if isinstance(inner, dict) else {}


def _time(info: dict[str, Any], moment: str) -> str | None:
    try:
        return datetime.fromtimestamp(info["time"][moment] / 1000, UTC).isoformat()
    except (KeyError, TypeError, ValueError, OverflowError, OSError):
        return None


def _objects(items: object) -> list[dict[str, Any]]:
    return [item for item in items if isinstance(item, dict)] if isinstance(items, list) else []
