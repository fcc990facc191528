"""Claude Code's transcript, and which of the text in it a person typed."""

import re
import zlib
from collections.abc import Iterator
from dataclasses import replace
from itertools import dropwhile, islice
from typing import Any

from ovmem.hosts import json_lines, said
from ovmem.hosts.interface import object_at, objects_at, text_at
from ovmem.model import Message, Speaker
from ovmem.text.typed import is_mention, own_words, shortened

Block = dict[str, Any]

EDITING_TOOLS = ("Edit", "MultiEdit", "Write", "NotebookEdit")
AGENT_TOOLS = ("Agent", "Task")
SHELL_TOOLS = ("Bash", "PowerShell")

# A message from elsewhere may come with a line or two that introduce it.
_INTRODUCTION = r"(?:.{0,200}\n){0,3}\s*"
_MACHINE_MADE = re.compile(
    r"\s*(?:<(?:\w+-notification|local-command-\w+|bash-(?:input|stdout|stderr)|user-prompt-submit-hook)>"
    r"|\[Request interrupted by user|Operation stopped by hook:)"
    rf"|{_INTRODUCTION}<(?:teammate|cross-session|agent)-message[\s>]"
)
_CHANNEL = re.compile(rf"{_INTRODUCTION}<channel\s(?=[^<>]{{0,200}}\bsource=)[^<>]*>((?s:.*))</channel>")
_EDITOR_TAG = re.compile(r"<(ide_\w+)(?:\s[^<>]{0,200})?>")
_NOTIFICATION = re.compile(r"<(?:task|agent)-notification>")
_COMMAND = re.compile(r"\s*<command-(name|message)>")
_FEEDBACK = re.compile(r"(?s)The user doesn't want to .{0,400}?the user said:\s*(.+?)(?:\n\nNote: .*)?")
_NOT_A_FAULT = re.compile(
    r"The user doesn't want to |Permission |<tool_use_error>|\[Request interrupted|(?:Hook )?PreToolUse:"
)
_PLAN_OPENING = "Implement the following plan:"
_PLAN_FOOTER = re.compile(r"(?s)\n\nIf you need specific details from before exiting plan mode.*")
_SUMMARY_FRAME = re.compile(
    r"(?s)\AThis session is being continued[^\n]*\n|\n\nIf you need specific details.*"
)


def typed(prompt: str) -> str:
    """What a person typed of a prompt: not the editor's blocks, and nothing of one that a machine made."""
    if _MACHINE_MADE.match(prompt):
        return ""
    if relayed := _CHANNEL.match(prompt):
        prompt = relayed[1]
    if command := _COMMAND.match(prompt):
        words = _inside("command-args", prompt)
        # A skill's tags start with its message. A built-in command with no words says nothing.
        wanted = words or command[1] == "message"
        prompt = f"{_inside('command-name', prompt)} {words}" if wanted else ""
    at = 0
    while tag := _EDITOR_TAG.search(prompt, at):
        if (end := _block_end(prompt, tag)) or not is_mention(prompt, tag):
            prompt = prompt[: tag.start()] + (prompt[end:] if end else "")
        else:
            at = tag.end()
    return shortened(own_words(prompt))


def _block_end(prompt: str, tag: re.Match[str]) -> int:
    """Where an editor's block ends; 0 if it is never closed. The selected text may hold the same tags."""
    end = 0
    for found in re.compile(rf"<(/?){tag[1]}>").finditer(prompt, tag.end()):
        if found[1]:
            end = found.end()
        elif end and not is_mention(prompt, found):
            break
    return end


def is_relayed(prompt: str) -> bool:
    """Whether it came through a channel plugin, whose sender may be the user, a stranger or a program."""
    return bool(_CHANNEL.match(prompt))


def is_script(entrypoint: str) -> bool:
    """Whether Claude Code was started with nobody to type.

    Editors and desktop apps use the SDK too, but under their own names or as the TypeScript SDK.
    """
    return entrypoint in ("sdk-cli", "sdk-py", "claude-code-github-action")


def split_plan(words: str) -> tuple[str, str]:
    """A prompt's own words, and the approved plan that the host put into it, if there is one."""
    if not words.startswith(f"{_PLAN_OPENING}\n\n"):
        return words, ""
    plan, _, feedback = words.removeprefix(_PLAN_OPENING).partition("\n\nUser feedback on this plan:")
    return _PLAN_OPENING + feedback, _PLAN_FOOTER.sub("", plan).strip()


class Reader(json_lines.Reader):
    bookkeeping = (b'{"type":"api-request',)

    def __init__(self, path: str = "") -> None:
        super().__init__(path)
        self._last_id = ""
        self._calls: dict[str, Block] = {}  # By id, until the result comes.
        self._queue: list[Message] = []  # Submitted during a turn, and not given to the model yet.
        self._absorbed: list[Message] = []  # Given to it within the turn.

    def waiting(self) -> bool:
        return bool(self._calls or self._queue or self._absorbed)

    def messages(self, entry: Block) -> Iterator[Message]:
        kind = entry["type"]
        if kind == "queue-operation":
            return self._follow_queue(entry)
        if not (id := text_at(entry, "uuid")):
            return
        follows, self._last_id = entry.get("parentUuid") == self._last_id, id
        branch = text_at(entry, "gitBranch")
        base = Message(
            id,
            Speaker.ASSISTANT,
            "",
            text_at(entry, "timestamp") or None,
            branch="" if branch == "HEAD" else branch,
            worktree=text_at(entry, "cwd"),
        )
        self.folders.add(base.worktree)
        if kind == "attachment" and entry["attachment"]["type"] == "queued_command":  # Typed mid-turn.
            self._absorbed.clear()
            yield from _prompt(base, entry | entry["attachment"], _text(entry["attachment"]["prompt"]))
        elif kind == "assistant":
            while self._absorbed:  # Older versions write no attachment for them.
                queued = self._absorbed.pop(0)
                yield from _prompt(replace(base, id=queued.id, at=queued.at), entry, queued.text)
            yield self._reply(base, entry)
        elif kind == "user":
            blocks = _blocks(entry["message"]["content"])
            if results := [block for block in blocks if block.get("type") == "tool_result"]:
                for number, result in enumerate(results):
                    yield self._result(replace(base, id=f"{id}-result-{number}"), entry, result)
                if not entry.get("isMeta"):
                    yield from _asides(base, entry, blocks, results)
                return
            for message in _prompt(base, entry, _text(blocks)):
                if message.speaker is Speaker.USER:  # What the last turn left open will never come.
                    self._calls, self._queue, self._absorbed = {}, [], []
                    if (is_first(entry) or not follows) and (replaced := replaced_by(self.path, entry)):
                        yield said.rewind(base, replaced)
                yield message

    def _follow_queue(self, entry: Block) -> None:
        match entry["operation"]:
            case "enqueue":
                at, text = text_at(entry, "timestamp"), _text(entry["content"])
                id = f"queued-{at}-{zlib.crc32(text.encode(errors='replace')):x}"
                self._queue.append(Message(id, Speaker.USER, text, at or None))
                self._queue.sort(key=lambda queued: not typed(queued.text))  # Notifications go last.
            case "dequeue":  # It opens a turn, and gets an entry of its own.
                del self._queue[:1]
            case "remove" if self._queue:
                removed = self._queue.pop(0)
                if "reason" not in entry:  # A version that gives one also writes an attachment.
                    self._absorbed.append(removed)
            case "popAll":  # The user took them back to edit them.
                self._queue.clear()

    def _reply(self, base: Message, entry: Block) -> Message:
        if entry.get("isApiErrorMessage"):
            return said.by_host(base, "an API error")
        blocks = _blocks(entry["message"]["content"])
        read: list[str] = []
        edited: list[str] = []
        for call in (block for block in blocks if block.get("type") == "tool_use"):
            self._calls[text_at(call, "id")] = call
            self.memory_calls |= said.memory_call(base.id, call["name"], call.get("input"))
            if path := text_at(call, "input", "file_path") or text_at(call, "input", "notebook_path"):
                (edited if call["name"] in EDITING_TOOLS else read).append(path)
        return replace(base, text=_text(blocks), read=tuple(read), edited=tuple(edited))

    def _result(self, base: Message, entry: Block, result: Block) -> Message:
        call, details = self._calls.pop(text_at(result, "tool_use_id"), {}), object_at(entry, "toolUseResult")
        tool, command = text_at(call, "name"), text_at(call, "input", "command")
        output = _text(result.get("content") or "")
        if result.get("is_error"):
            ran = tool in SHELL_TOOLS or (not tool and output.startswith("Exit code"))
            if ran and not _NOT_A_FAULT.match(output):
                return said.command_result(base, command, output, failed=True)
        elif tool in SHELL_TOOLS and not (details.get("backgroundTaskId") or details.get("interrupted")):
            return said.command_result(base, command, output, failed=False)
        elif tool == "ExitPlanMode" and not details.get("awaitingLeaderApproval"):
            # The details have the plan as the user edited it.
            if plan := text_at(details, "plan") or text_at(call, "input", "plan"):
                return replace(base, speaker=Speaker.PLAN, text=plan)
        elif tool in AGENT_TOOLS and text_at(details, "status") in ("", "completed"):
            # The details have the subagent's own words, and the result a footer as well.
            return replace(base, speaker=Speaker.SUBAGENT, text=_text(details.get("content") or output))
        return said.by_host(base, "a tool result")


def is_first(entry: Block) -> bool:
    return object_at(entry, "turnPosition").get("turnIndex") == 1


def is_prompt(entry: Block) -> bool:
    if entry.get("type") != "user":
        return False
    messages = json_lines.messages_of(entry, Reader().messages)
    return any(each.opens_turn for each in messages)


def replaced_by(path: str, prompt: Block) -> str:
    """The id of the earlier prompt that was taken back for this one; empty if there is none.

    Both have the same parent. But after a rewind to the very start, only their position is the same.
    """
    parent, first = prompt.get("parentUuid"), is_first(prompt)
    holding = ['"turnIndex":1}', '"compact_boundary"'] if first else [parent or '"parentUuid":null']
    entries = json_lines.backwards(path, *holding, within_bytes=None)
    for entry in islice(dropwhile(lambda each: each.get("uuid") != prompt["uuid"], entries), 1, None):
        is_parent = parent and not first and entry.get("uuid") == parent
        if is_parent or entry.get("subtype") == "compact_boundary":
            break
        if (is_first(entry) if first else entry.get("parentUuid", "") == parent) and is_prompt(entry):
            return text_at(entry, "uuid")
    return ""


def _prompt(base: Message, entry: Block, text: str) -> Iterator[Message]:
    by_hand = text_at(entry, "origin", "kind") in ("", "human") and not entry.get("isMeta")
    by_hand = by_hand and entry.get("commandMode", "prompt") == "prompt"
    indirect = is_relayed(text) or entry.get("turnOrigin") == "scheduled"
    if entry.get("isCompactSummary"):
        yield replace(base, speaker=Speaker.COMPACTION, text=_SUMMARY_FRAME.sub("", text))
    elif _NOTIFICATION.match(text) and _inside("summary", text).startswith("Agent"):
        yield replace(base, speaker=Speaker.SUBAGENT, text=_inside("result", text))
    elif not ((by_hand or indirect) and (words := typed(text))):
        yield said.by_host(base)
    elif entry.get("isSidechain"):  # A subagent's task was written by the model.
        yield replace(base, text=words)
    else:
        words, plan = split_plan(words)
        scripted = indirect or is_script(text_at(entry, "entrypoint"))
        yield replace(base, speaker=Speaker.USER, text=words, typed=not scripted)
        if plan:
            yield said.plan(base, plan)


def _asides(base: Message, entry: Block, blocks: list[Block], results: list[Block]) -> Iterator[Message]:
    """The reason for a refusal, a note with an approval, and answers to the agent's questions."""
    refusals = (_text(result.get("content") or "") for result in results if result.get("is_error"))
    reason = text_at(entry, "userFeedback") or next(  # Older versions have it only within the result.
        (found[1] for found in map(_FEEDBACK.fullmatch, refusals) if found), ""
    )
    beside = (block["text"] for block in blocks if block.get("type") == "text")
    notes = (typed(text) for text in beside if text != "Tool loaded.")
    details = object_at(entry, "toolUseResult")
    options = {
        text_at(asked, "question"): [text_at(option, "label") for option in objects_at(asked, "options")]
        for asked in objects_at(details, "questions")
    }
    answers = (
        said.Answer(
            question,
            ", ".join(answer) if isinstance(answer, list) else answer,
            options.get(question, ()),
            text_at(details, "annotations", question, "notes"),
        )
        for question, answer in object_at(details, "answers").items()
    )
    return said.asides(base, reason, *notes, answers=answers)


def _blocks(content: str | list[Block]) -> list[Block]:
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def _text(content: str | list[Block]) -> str:
    return "\n".join(block["text"] for block in _blocks(content) if block.get("type") == "text")


def _inside(tag: str, text: str) -> str:
    return text.partition(f"<{tag}>")[2].rpartition(f"</{tag}>")[0].strip()
