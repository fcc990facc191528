"""Gemini CLI's transcript, and which of the text in it a person typed.

The file is a log of edits. A message that is said is followed at once by a ``$set`` line. The copies that
a compression writes, under new ids, are not. A reply is written again as its tool calls advance.
What is later removed was said all the same, and is kept. Older versions wrote one JSON document instead.
"""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from pathlib import Path
from typing import Any

from ovmem.hosts import json_lines, said
from ovmem.hosts.interface import Cursor, object_at, objects_at, text_at
from ovmem.hosts.json_lines import Entry
from ovmem.model import Message, Speaker
from ovmem.system import state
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
_ENDED = re.compile(
    r"(?s)(?:<untrusted_context[^>\n]*>\n)?Output: (.*?)(?:\nExit Code: (-?\d+))?"
    r"((?:\n(?:Signal|Background PIDs|Process Group PGID): [^\n]*)*)(?:\n</untrusted_context>)?"
)
_PLAN_APPROVED = re.compile(r"Plan approved\.[^\n]*\s+The approved implementation plan is stored at: (.+)")
_PLAN_REJECTED = re.compile(r"(?s)Plan rejected\. User feedback: (.*?)(?:\n\nThe plan is stored at: .*)?")


def typed(prompt: str) -> str:
    """What a person typed of a prompt: not the files that an @ attached, and no hook's context."""
    words = _CONTEXT.sub("", prompt).partition(_ATTACHED)[0]
    return "" if _MACHINE_MADE.match(words) else shortened(own_words(words))


def command_end(result: str) -> tuple[str, bool] | None:
    """What a command printed, and whether it failed; None if it did not run to its end."""
    ended = _ENDED.fullmatch(_CONTEXT.sub("", result).strip())
    if not ended or (not ended[2] and "Signal" in ended[3]):
        return None
    return ended[1], ended[2] not in (None, "0")


def main_session_id(path: Path) -> str:
    """Empty for a subagent's transcript."""
    header = state.load(str(path)) if path.suffix == ".json" else next(json_lines.entries(path, b""), {})
    return text_at(header, "sessionId") if header.get("kind", "main") == "main" else ""


def compressed_at(path: str) -> str:
    """When the conversation was last replaced by a summary; empty if that was not lately."""
    reply = f'"type":"gemini","content":[{{"text":"{_SUMMARY_TAKEN}"'.encode()
    times = json_lines.collect(path, reply, lambda entry: text_at(entry, "timestamp"))
    with suppress(ValueError, IndexError):
        return datetime.fromisoformat(times[-1]).isoformat()
    return ""


def was_rewound(path: str) -> bool:
    """Whether the last thing that happened was that turns were taken back, with what a hook gave for them."""
    first_id = ""
    for entry in json_lines.backwards(path, '"type":"user"', '"$rewindTo"'):
        first_id = first_id or text_at(entry, "$rewindTo")
        if first_id and "<hook_context>" in json.dumps(entry):
            return True
        if entry.get("id") == first_id or not first_id:
            return False
    return bool(first_id)


def last_reply(path: str) -> str:
    return json_lines.last_reply(path, _messages, '"type":"user"', '"type":"gemini"')


class Reader(json_lines.Reader):
    def __init__(self, path: str = "") -> None:
        super().__init__(path)
        self._undecided: Entry | None = None  # A user's entry; the next line tells if it is a copy.
        self._copying = False
        self._given: set[str] = set()

    def read(self, cursor: Cursor) -> tuple[list[Message], Cursor]:
        if not self.path.endswith(".json"):
            return super().read(cursor)
        entries = objects_at(state.load(self.path), "messages")
        return [each for entry in entries for each in json_lines.messages_of(entry, self._new)], cursor

    def waiting(self) -> bool:
        return bool(self._undecided or self._copying)

    def messages(self, entry: Entry) -> Iterator[Message]:
        before, self._undecided = self._undecided, None
        kind = entry.get("type")
        if before and "$set" in entry and not self._copying:
            yield _prompt(before)
        elif before and kind == "gemini" and _text(entry["content"]) == _SUMMARY_TAKEN:
            yield replace(_base(before), speaker=Speaker.COMPACTION)
        self._copying = (kind == "gemini" and "model" not in entry) or bool(before and kind == "user")
        if kind == "user":
            self._undecided = entry
        elif first_id := text_at(entry, "$rewindTo"):
            yield said.rewind(Message(f"gm:{first_id}", Speaker.HOST, ""), f"gm:{first_id}")
        else:
            yield from self._new(entry)

    def _new(self, entry: Entry) -> Iterator[Message]:
        for call in objects_at(entry, "toolCalls"):
            if call["status"] == "success":
                id = f"gm:{entry['id']}-{call['id']}"
                self.memory_calls |= said.memory_call(id, call["name"], call.get("args"))
        for message in _messages(entry):
            if message.id not in self._given:
                self._given.add(message.id)
                yield message


def _messages(entry: Entry) -> Iterator[Message]:
    if entry.get("type") == "user":
        yield _prompt(entry)
    elif entry.get("type") == "gemini" and "model" in entry:
        reply = _base(entry)
        if reply.text:
            yield reply
        for call in objects_at(entry, "toolCalls"):
            if call["status"] in ("success", "error"):
                yield from _call(replace(reply, id=f"{reply.id}-{call['id']}", text=""), call)


def _call(base: Message, call: Entry) -> Iterator[Message]:
    tool, given = call["name"], object_at(call, "args")
    parts = _parts(call.get("result") or [])
    result = "".join(text_at(part, "functionResponse", "response", "output") for part in parts)
    if tool == SHELL_TOOL and (ended := command_end(result)):
        yield said.command_result(base, text_at(given, "command"), ended[0], failed=ended[1])
    elif call["status"] != "success":
        return
    elif tool in READING_TOOLS and (path := text_at(given, "file_path")):
        yield replace(base, read=(path,))
    elif tool in EDITING_TOOLS and (path := text_at(given, "file_path")):
        yield replace(base, edited=(path,))
    elif tool == "ask_user" and result.startswith("{"):
        answers = object_at(json.JSONDecoder().raw_decode(result)[0], "answers")
        questions = enumerate(objects_at(given, "questions"))
        yield from said.asides(
            base, answers=(_answer(asked, text_at(answers, str(n))) for n, asked in questions)
        )
    elif tool == "exit_plan_mode" and (approved := _PLAN_APPROVED.match(result)):
        yield said.plan(base, said.plan_in(approved[1]))
    elif tool == "exit_plan_mode" and (rejected := _PLAN_REJECTED.fullmatch(result)):
        yield from said.asides(base, rejected[1])
    elif said.memory_call(base.id, tool, given):
        yield base


def _answer(asked: Entry, text: str) -> said.Answer:
    labels = [text_at(option, "label") for option in objects_at(asked, "options")]
    return said.Answer(text_at(asked, "question"), text, labels or ["Yes", "No"])


def _base(entry: Entry) -> Message:
    at = text_at(entry, "timestamp") or None
    return Message(f"gm:{entry['id']}", Speaker.ASSISTANT, _text(entry["content"]), at)


def _prompt(entry: Entry) -> Message:
    base = _base(entry)
    sent = typed(base.text)
    words = typed(_text(entry["displayContent"])) if entry.get("displayContent") else sent
    # What the host adds to keep a turn going is displayed as the prompt that began the turn.
    expanded = sent != "Please continue." and (words.startswith("/") or "@" in words)
    is_result = any("functionResponse" in part for part in _parts(entry["content"]))
    if sent and words and (sent == words or expanded) and not is_result:
        return replace(base, speaker=Speaker.USER, text=words)
    return said.by_host(base)


def _parts(content: Any) -> list[Entry]:
    parts = content if isinstance(content, list) else [content]
    return [{"text": part} if isinstance(part, str) else part for part in parts]


def _text(content: Any) -> str:
    return "".join(text_at(part, "text") for part in _parts(content) if not part.get("thought"))
