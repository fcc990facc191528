"""Copilot CLI's log of a session's events, and which of the text in it a person typed.

The log is written a moment after things happen. If the host is killed just after a prompt, only the
start of that prompt's hook holds it. So a prompt takes that line's id, whichever is read first.
A rewind cuts the log just after that line, which therefore also names what was taken back.
"""

import re
from collections.abc import Iterator
from dataclasses import replace

from ovmem.hosts import json_lines, said
from ovmem.hosts.interface import Cursor, object_at, objects_at, text_at
from ovmem.hosts.json_lines import Entry
from ovmem.model import Message, Speaker
from ovmem.text.typed import own_words, shortened

EDITING_TOOLS = ("edit", "create")

_NOBODY_TYPES = "running in non-interactive mode"
_MACHINE_MADE = re.compile(r"\s*<(?:system_notification|system_reminder|skill-context)[\s>]")
_PLAN_MODE = re.compile(r"(?s)\A\[\[PLAN\]\] (?:I want to create an implementation plan\..*?\nMy request: )?")
_ENDED = re.compile(r"(?s)(.*?)\s*<(?:shellId: \S+ completed|exited) with exit code (-?\d+)>\s*")
_ANSWERED = re.compile(r"(?s)User (?:selected|responded): (.*)")
_HOOK_CONTEXT = re.compile(
    r'(?s)\n\nTool "[^"\n]*" succeeded\. Additional guidance from postToolUse hooks:.*'
)


def typed(prompt: str) -> str:
    return "" if _MACHINE_MADE.match(prompt) else shortened(own_words(_PLAN_MODE.sub("", prompt)))


def command_end(result: str) -> tuple[str, bool] | None:
    """What a command printed, and whether it failed; None while it runs."""
    ended = _ENDED.fullmatch(_HOOK_CONTEXT.sub("", result))
    return (ended[1], ended[2] != "0") if ended else None


def written_until(path: str) -> str:
    """The time of the last whole line, as the host writes times; empty if there is none."""
    return text_at(next(json_lines.backwards(path, '"timestamp"'), None), "timestamp")


def last_reply(path: str) -> str:
    kinds = ('"user.message"', '"assistant.message"', '"session.task_complete"')
    return json_lines.last_reply(path, Reader().messages, *kinds)


def was_rewound(path: str) -> bool:
    """Whether turns were taken back since the last prompt. Esc Esc leaves no line, not even the prompt."""
    for entry in json_lines.backwards(path, '"user.message"', '"infoType":"rewind"', '"session.start"'):
        if entry.get("type") in ("user.message", "session.info", "session.start"):
            return text_at(entry, "type") != "user.message"
    return False


def is_from_stop_hook(path: str, words: str) -> bool:
    """Whether another tool's stop hook sent this prompt, to keep the agent working."""
    entries = (each for each in json_lines.backwards(path, '"agentStop"') if each.get("type") == "hook.end")
    return bool(words) and words == _stop_reason(next(entries, {}))


def folder_of(entry: Entry) -> Entry:
    """The ``cwd`` and ``branch`` in which a session began, resumed or went on; empty for other events."""
    context = object_at(entry, "data", "context") or object_at(entry, "data")
    return context if text_at(entry, "type").startswith("session.") and text_at(context, "cwd") else {}


class Reader(json_lines.Reader):
    def __init__(self, path: str = "") -> None:
        super().__init__(path)
        self._place: Entry = {}
        self._submitted: Message | None = None  # A prompt as its hook got it, until the message comes.
        self._running = ""  # That hook's id, until it ends.
        self._stop_reason = ""  # What a stop hook has told the agent to go on with.
        self._calls: dict[str, Entry] = {}  # By id, until the result comes.
        self._prompt_id = ""  # The latest.
        self._scripted: set[str] = set()  # The ids of the prompts of `copilot -p`.

    def read(self, cursor: Cursor) -> tuple[list[Message], Cursor]:
        messages, end = super().read(cursor)
        messages += self._cut_short()
        return [replace(each, typed=False) if each.id in self._scripted else each for each in messages], end

    def waiting(self) -> bool:
        return bool(self._submitted or self._stop_reason or self._calls)

    def messages(self, entry: Entry) -> Iterator[Message]:
        data = entry["data"]
        self._place = folder_of(entry) or self._place
        self.folders.add(text_at(self._place, "cwd"))
        base = Message(
            f"cp:{entry['id']}",
            Speaker.ASSISTANT,
            text_at(data, "content"),
            text_at(entry, "timestamp") or None,
            branch=text_at(self._place, "branch"),
            worktree=text_at(self._place, "cwd"),
        )
        calls = objects_at(data, "toolRequests")
        for call in calls:
            self.memory_calls |= said.memory_call(base.id, call["name"], call.get("arguments"))
        if entry.get("agentId") or data.get("parentToolCallId"):
            if entry["type"] == "assistant.message" and not calls:
                yield replace(base, speaker=Speaker.SUBAGENT)
            return
        match entry["type"]:
            case "hook.start" if data["hookType"] in ("userPromptSubmitted", "agentStop"):
                prompt = "" if data["input"].get("parentAgentId") else text_at(data, "input", "prompt")
                self._submitted, self._running = self._prompt(base, prompt), data["hookInvocationId"]
            case "hook.end":
                self._running = "" if data["hookInvocationId"] == self._running else self._running
                self._stop_reason = _stop_reason(entry) or self._stop_reason
            case "session.resume":
                yield from self._cut_short()
                self._submitted = None
            case "session.info" if data.get("infoType") == "rewind" and self._submitted:
                yield said.rewind(base, self._submitted.id)
                self._submitted = None
            case "user.message":
                message = self._user_message(base, data)
                self._prompt_id = message.id
                yield message
            case "system.message" if _NOBODY_TYPES in base.text[:300]:  # It follows the prompt.
                self._scripted.add(self._prompt_id)
            case "assistant.message":
                self._calls |= {text_at(call, "toolCallId"): call for call in calls}
                self._submitted, self._stop_reason = None, ""
                yield replace(base, read=_paths(calls, ("view",)), edited=_paths(calls, EDITING_TOOLS))
            case "permission.completed":
                yield from said.asides(base, text_at(data, "result", "feedback"))
            case "human_response.recorded":
                yield from self._response(base, data["toolCallId"], data["response"])
            case "tool.execution_complete":
                yield from _result(base, self._calls.pop(text_at(data, "toolCallId"), {}), data)
            case "session.task_complete":
                yield replace(base, text=text_at(data, "summary"))
            case "session.compaction_complete" if data.get("success"):
                yield replace(base, speaker=Speaker.COMPACTION, text=text_at(data, "summaryContent"))

    def _cut_short(self) -> list[Message]:
        return [self._submitted] if self._submitted and self._running else []

    def _prompt(self, base: Message, prompt: str) -> Message | None:
        words = typed(prompt)
        return (
            replace(base, speaker=Speaker.USER, text=words, typed=words != self._stop_reason)
            if words
            else None
        )

    def _user_message(self, base: Message, data: Entry) -> Message:
        if self._submitted and self._submitted.text == typed(base.text):
            base, self._submitted, self._calls = replace(base, id=self._submitted.id), None, {}
        by_host = data.get("source") not in (None, "user") or data.get("isAutopilotContinuation")
        return (None if by_host else self._prompt(base, base.text)) or said.by_host(base)

    def _response(self, base: Message, call_id: str, response: Entry) -> Iterator[Message]:
        """To a form or a plan. Older versions have no such event, and only the tool's result tells."""
        fields = object_at(response, "requestedSchema", "properties")
        answers = [
            _form_answer(text_at(response, "message"), object_at(fields, name), value)
            for name, value in object_at(response, "content").items()
        ]
        if answers or "approved" in response:
            self._calls.pop(call_id, None)
        yield from said.asides(base, text_at(response, "feedback"), answers=answers)
        if response.get("approved"):
            yield said.plan(base, text_at(response, "planContent") or text_at(response, "summary"))


def _result(base: Message, call: Entry, data: Entry) -> Iterator[Message]:
    result, given = text_at(data, "result", "content"), object_at(call, "arguments")
    command = text_at(given, "command")
    if (command or "shellExecution" in data) and (ended := command_end(result)):
        yield said.command_result(base, command, ended[0], failed=ended[1])
    elif call.get("name") == "ask_user" and (answered := _ANSWERED.fullmatch(result)):
        question = text_at(given, "question") or text_at(given, "message")
        yield from said.asides(base, answers=[said.Answer(question, answered[1], given.get("choices", ()))])
    elif call.get("name") == "exit_plan_mode" and result.startswith("Plan approved"):
        yield said.plan(base, text_at(given, "summary"))
    elif edits := objects_at(data, "fileEdits"):
        yield replace(base, edited=tuple(text_at(edit, "path") for edit in edits))
    elif data.get("success") and (paths := said.patched(text_at(call, "arguments"))):
        yield replace(base, edited=tuple(paths))


def _form_answer(form: str, field: Entry, value: object) -> said.Answer:
    chosen = list(map(str, value if isinstance(value, list) else [value]))
    choices = object_at(field, "items") or field
    named = [each.get("const") for key in ("oneOf", "anyOf") for each in objects_at(choices, key)]
    options = chosen if isinstance(value, bool) else list(map(str, [*choices.get("enum", ()), *named]))
    return said.Answer(f"{form} {text_at(field, 'title')}", ", ".join(chosen), options)


def _stop_reason(hook_end: Entry) -> str:
    is_stop = text_at(hook_end, "data", "hookType") == "agentStop"
    return typed(text_at(hook_end, "data", "output", "reason")) if is_stop else ""


def _paths(calls: list[Entry], tools: tuple[str, ...]) -> tuple[str, ...]:
    named = (text_at(call, "arguments", "path") for call in calls if call.get("name") in tools)
    return tuple(filter(None, named))
