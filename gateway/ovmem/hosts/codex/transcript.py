"""Codex's transcript, which it calls a rollout.

What was said is read from its events. Its ``response_item`` lines repeat that, and give the user's role to
AGENTS.md, the environment and notices as well.
"""

import hashlib
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import dropwhile
from pathlib import Path

from ovmem.hosts import json_lines, said
from ovmem.hosts.codex import calls
from ovmem.hosts.interface import Cursor, object_at, text_at
from ovmem.hosts.json_lines import Entry
from ovmem.model import Message, Speaker
from ovmem.text.typed import own_words, shortened

_FOLDERS = ("sessions", "archived_sessions")
# The editor's extension puts the open files and the selection before this heading.
_REQUEST = re.compile(r"(?s)\s*#{1,2} .*\n## My request(?: for Codex)?:")
_INIT = "Generate a file named AGENTS.md that serves as a contributor guide"  # What /init types for the user.
_APPROVAL = "Implement the plan."  # What it types when the user approves one.
_PLAN_FILE = re.compile(r"Read the approved plan at (.+[/\\]approved-plan\.md) and implement it\.")
_PLAN_INLINE = re.compile(
    r"(?s)(?:PLEASE IMPLEMENT THIS PLAN:|A previous agent produced the plan below[^\n]*)\n(.+)"
)
_SUMMARY_FRAME = re.compile(r"\AAnother language model started[^\n]*\n")
# The older layout has an event of its own for each kind of item.
_OLDER = {
    "user_message": "UserMessage",
    "agent_message": "AgentMessage",
    "mcp_tool_call_end": "McpToolCall",
    "patch_apply_end": "FileChange",
}


def rollouts(codex_folder: Path) -> Iterator[Path]:
    return (file for name in _FOLDERS for file in (codex_folder / name).rglob("rollout-*.jsonl"))


def header(path: str) -> Entry:
    """What the first line says of the thread; empty if that cannot be read."""
    with suppress(OSError, ValueError):
        return object_at(next(json_lines.entries(path, b""), None), "payload")
    return {}


def is_persons(header: Entry) -> bool:
    """False for a subagent's thread, and for those that Codex starts for reviews and its own memory."""
    return not object_at(header, "source").keys() & {"subagent", "internal"}


def is_script(header: Entry) -> bool:
    return header.get("source") == "exec"


def typed(prompt: str) -> str:
    if prompt.startswith(_INIT):
        return "/init"
    context = _REQUEST.match(prompt)
    return shortened(own_words(prompt[context.end() :] if context else prompt))


def split_plan(words: str) -> tuple[str, str]:
    """A prompt's own words, and the approved plan that it hands to a fresh thread, if there is one."""
    if file := _PLAN_FILE.fullmatch(words):
        return _APPROVAL, said.plan_in(file[1])
    inline = _PLAN_INLINE.fullmatch(words)
    return (_APPROVAL, inline[1].strip()) if inline else (words, "")


def was_rewound(path: str) -> bool:
    """Whether turns were taken back since the last prompt."""
    kinds = ('"UserMessage"', '"user_message"', '"thread_rolled_back"', '"session_meta"')
    for entry in json_lines.backwards(path, *kinds):
        if entry.get("type") == "session_meta":
            return _continues_a_rewind(path)
        if entry.get("type") == "event_msg":
            return text_at(entry, "payload", "type") == "thread_rolled_back"
    return False


def failure_of(path: str, call_id: str) -> Message | None:
    """The shell call that has just ended, if it failed. Its hook is not told its status."""
    for entry in json_lines.backwards(path, f'"{call_id}"'):
        if text_at(entry, "payload", "item", "id") == call_id:
            messages = json_lines.messages_of(entry, Reader().messages)
            return next((each for each in messages if each.speaker is Speaker.FAILURE), None)
    return None


class Reader(json_lines.Reader):
    def __init__(self, path: str = "") -> None:
        super().__init__(path)
        self._header = header(path)
        self._older = self._header.get("history_mode", "legacy") == "legacy"
        self._from_start = False
        self._branch = self._cwd = ""
        self._calls = calls.Calls()
        self._inherited: list[Message] = []  # The parent's, which an older fork has yet to repeat.
        self._prompts: list[str] = []  # The ids of those that were not taken back.

    def waiting(self) -> bool:
        return self._calls.waiting() or bool(self._inherited)

    def messages(self, entry: Entry) -> Iterator[Message]:
        for message in self._as_written(entry):
            if self._inherited and _content(self._inherited[0]) == _content(message):
                message = self._inherited.pop(0)  # The copy has another time, and so another id.
            else:
                self._inherited.clear()
            if message.opens_turn:
                self._prompts.append(message.id)
                self._calls = calls.Calls()  # What the last turn left open will never end.
            yield message

    def _as_written(self, entry: Entry) -> Iterator[Message]:
        event, at = entry["payload"], text_at(entry, "timestamp") or None
        base = Message("", Speaker.ASSISTANT, "", at, branch=self._branch, worktree=self._cwd)
        answer = replace(base, id=f"cx:answer:{event.get('call_id', at)}")
        match entry["type"], event.get("type"):
            case "session_meta", _ if not self._from_start:  # An older fork repeats its parent's.
                yield from self._start(_with_id(base, "start"))
            case "turn_context", _:
                self._cwd = text_at(event, "cwd")
                self.folders.add(self._cwd)
            case "compacted", _:
                summary = _SUMMARY_FRAME.sub("", text_at(event, "message"))
                yield replace(_with_id(base, "compacted", summary), speaker=Speaker.COMPACTION, text=summary)
            case _, "verified_answer" if is_persons(self._header):
                yield from said.asides(answer, answers=map(calls.verified, event["questions"]))
            case "response_item", "function_call" if self._older:
                self._calls.start(event)
            case "response_item", "function_call_output" if self._older:
                yield from self._calls.end(event, _with_id(base, "failure", event["call_id"]), answer)
            case "event_msg", "exec_command_end":
                yield self._calls.exited(event, _with_id(base, "failure", event["call_id"]))
            case "event_msg", "thread_rolled_back":
                yield from self._rolled_back(_with_id(base, "rollback"), event["num_turns"])
            case "event_msg", "item_completed":
                # Some providers number their replies and calls afresh in each turn.
                id = f"{event['turn_id']}:{event['item']['id']}"
                yield from self._item(replace(base, id=id), event["item"])
            case "event_msg", kind if kind in _OLDER:
                text = text_at(event, "message")
                id = f"{_with_id(base, kind, text).id}:{text_at(event, 'call_id')}"
                item = {"type": _OLDER[kind], "content": [{"text": text}]}
                yield from self._item(replace(base, id=id), event | object_at(event, "invocation") | item)

    def _start(self, base: Message) -> Iterator[Message]:
        """The branch is that of this moment, so a reading that begins later does not know it."""
        self._from_start = True
        self._branch, self._cwd = text_at(self._header, "git", "branch"), text_at(self._header, "cwd")
        yield from map(said.inherited, _earlier_prompts(self.path))
        if _continues_a_rewind(self.path) and (first := _first_taken_back(self.path, self._header)):
            yield said.rewind(base, first)
        elif self._older and is_persons(self._header) and (parent := text_at(self._header, "forked_from_id")):
            for file in _files_of(parent, beside=self.path)[:1]:
                messages = Reader(str(file)).read(Cursor())[0]
                self._inherited = [each for each in messages if (each.at or "") <= (base.at or "")]

    def _rolled_back(self, base: Message, turns: int) -> Iterator[Message]:
        if not self._from_start:  # Only the whole file tells which turns those were.
            yield from (each for each in Reader(self.path).read(Cursor())[0] if each.id.startswith(base.id))
        elif turns > 0 and self._prompts:
            yield said.rewind(base, self._prompts[-turns:][0])
            del self._prompts[-turns:]

    def _item(self, base: Message, item: Entry) -> Iterator[Message]:
        match item["type"]:
            case "UserMessage" if not is_persons(self._header):  # A subagent's task was written by the model.
                yield replace(base, text=typed(_text(item)))
            case "UserMessage" if words := typed(_text(item)):
                words, plan = split_plan(words)
                yield replace(base, speaker=Speaker.USER, text=words, typed=not is_script(self._header))
                if words == _APPROVAL and (plan := plan or self._plan_before(base.at or "")):
                    yield said.plan(base, plan)
            case "AgentMessage":
                yield replace(base, text=_text(item))
            case "Plan":  # It is only proposed so far.
                yield replace(base, text=text_at(item, "text"))
            case "CommandExecution" if item.get("source") == "user_shell" or item.get("status") == "declined":
                yield said.by_host(base, "a command that the agent did not run")
            case "CommandExecution":
                yield from _command(base, item)
            case "FileChange" if item.get("status") == "completed" or item.get("success"):
                yield replace(base, edited=tuple(sorted(item["changes"])))
            case "McpToolCall":
                self.memory_calls |= said.memory_call(base.id, item["tool"], item.get("arguments"))
                yield base

    def _plan_before(self, at: str) -> str:
        plans = json_lines.backwards(self.path, '"type":"Plan"', within_bytes=None)
        last = next((each for each in plans if each["timestamp"] <= at), None)
        return text_at(last, "payload", "item", "text")


def _command(base: Message, item: Entry) -> Iterator[Message]:
    words, status = item["command"], item.get("exit_code")
    command = words[-1] if words[-2:-1] in (["-lc"], ["-c"], ["-Command"]) else " ".join(words)
    if not status:
        paths = (text_at(part, "path") for part in item["parsed_cmd"] if part["type"] == "read")
        yield replace(base, read=tuple(_under(item["cwd"], path) for path in paths))
        base = replace(base, id=f"{base.id}-result")
    if status is not None:
        yield said.command_result(base, command, text_at(item, "aggregated_output"), failed=status != 0)


def _continues_a_rewind(path: str) -> bool:
    """A rewind starts another file, whose name has an id of its own after the thread's."""
    return "_" in Path(path).name


def _first_taken_back(path: str, header: Entry) -> str:
    """The id of the first prompt after the part of the thread that this file builds on."""
    base = object_at(header, "history_base")
    earlier = [file for file in _files_of(header["id"], beside=path) if file.name < Path(path).name]
    for file in dropwhile(lambda each: not each.stem.endswith(base.get("thread_id", "")), earlier):
        for ordinal, prompt in _prompts_in(file):
            if ordinal >= base.get("end_ordinal_exclusive", 0):
                return prompt.id
    return ""


def _earlier_prompts(path: str) -> Iterator[Message]:
    """Those of the files on which a fork or a rewind builds. It copies nothing from them."""
    base = object_at(header(path), "history_base")
    thread = text_at(base, "thread_id")
    for file in _files_of(thread, beside=path) if thread else ():
        if file.stem.endswith(thread):
            yield from _earlier_prompts(str(file))
            yield from (
                prompt for ordinal, prompt in _prompts_in(file) if ordinal < base["end_ordinal_exclusive"]
            )


def _prompts_in(file: Path) -> Iterator[tuple[int, Message]]:
    """Each with the number of its line in the thread."""
    for entry in json_lines.entries(file, b'"UserMessage"'):
        for message in json_lines.messages_of(entry, Reader().messages)[:1]:
            yield entry.get("ordinal", 0), message


def _files_of(thread: str, *, beside: str) -> list[Path]:
    """A thread's rollouts, oldest first, in the Codex folder that holds the one ``beside``."""
    folders = [each.parent for each in Path(beside).parents if each.name in _FOLDERS]
    files = rollouts(folders[0]) if folders else ()
    return sorted(
        (file for file in files if thread in file.name and file != Path(beside)), key=os.path.basename
    )


def _content(message: Message) -> tuple[object, ...]:
    return message.speaker, message.text, message.command, message.edited


def _text(item: Entry) -> str:
    return "\n".join(filter(None, (text_at(part, "text") for part in item["content"])))


def _under(folder: str, path: str) -> str:
    if folder.startswith("file:"):
        from urllib.request import url2pathname  # 20 ms, which a prompt does not need.

        folder = url2pathname(folder.removeprefix("file://"))
    return os.path.normpath(os.path.join(folder, path))


def _with_id(base: Message, kind: str, text: str = "") -> Message:
    """For a line that has no id of its own."""
    key = f"{base.at} {kind} {text}"
    return replace(base, id="cx:" + hashlib.sha256(key.encode(errors="replace")).hexdigest()[:24])
