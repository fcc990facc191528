"""Claude Code's transcript, and which of the text in it a person typed."""

import re
from collections.abc import Iterator
from typing import Any

from ovmem.hosts import json_lines
from ovmem.hosts.interface import Cursor, text_at
from ovmem.model import Message, Speaker
from ovmem.text.typed import is_mention, own_words, shortened

Block = dict[str, Any]

EDITING_TOOLS = ("Edit", "MultiEdit", "Write", "NotebookEdit")
AGENT_TOOLS = ("Agent", "Task")
SHELL_TOOLS = ("Bash", "PowerShell")

_MACHINE_MADE = re.compile(
    r"\s*(?:<(?:task-notification|local-command-\w+|bash-(?:input|stdout|stderr)|user-prompt-submit-hook)>"
    r"|\[Request interrupted by user)"
    # Another agent's message may come with a line or two that introduce it.
    r"|(?:.{0,200}\n){0,3}\s*<(?:(?:teammate|cross-session|agent)-message[\s>]|channel\s[^<>]{0,200}\bsource=)"
)
_EDITOR_TAG = re.compile(r"<(ide_\w+)(?:\s[^<>]{0,200})?>")
_COMMAND = re.compile(r"\s*<command-(name|message)>")
_FEEDBACK = re.compile(r"(?s)The user doesn't want to .{0,400}?the user said:\s*(.+?)(?:\n\nNote: .*)?")
_NOT_A_FAULT = re.compile(r"The user doesn't want to |Permission |<tool_use_error>|\[Request interrupted")
_SUMMARY_FRAME = re.compile(
    r"(?s)\AThis session is being continued[^\n]*\n|\n\nIf you need specific details.*"
)


def read(path: str, cursor: Cursor) -> tuple[list[Message], Cursor]:
    return json_lines.read(path, cursor, Reader().messages)


def typed(prompt: str) -> str:
    """What a person typed of a prompt: not the editor's blocks, and nothing of one that a machine made."""
    if _MACHINE_MADE.match(prompt):
        return ""
    if command := _COMMAND.match(prompt):
        words = _inside("command-args", prompt)
        # A skill's tags start with its message. A built-in command with no words says nothing.
        wanted = words or command[1] == "message"
        prompt = f"{_inside('command-name', prompt)} {words}" if wanted else ""
    at = 0
    while tag := _EDITOR_TAG.search(prompt, at):
        # Up to the last closing tag, since the selected text may hold one.
        _, closed, rest = prompt[tag.end() :].rpartition(f"</{tag[1]}>")
        if closed or not is_mention(prompt, tag):
            prompt = prompt[: tag.start()] + (rest if closed else "")
        else:
            at = tag.end()
    return shortened(own_words(prompt))


class Reader:
    """Turns entries into messages. It remembers each tool call until its result comes."""

    def __init__(self) -> None:
        self._calls: dict[str, tuple[str, str]] = {}  # The tool and its command, by the call's id.

    def messages(self, entry: dict[str, Any]) -> Iterator[Message]:
        kind, id, at = entry["type"], entry["uuid"], entry.get("timestamp")
        if not isinstance(id, str) or not isinstance(at, str | None):
            return
        if kind == "attachment" and entry["attachment"]["type"] == "queued_command":  # Typed mid-turn.
            yield _prompt(id, at, entry["attachment"], _blocks(entry["attachment"]["prompt"]))
        elif kind == "assistant":
            yield self._reply(id, at, entry, _blocks(entry["message"]["content"]))
        elif kind == "user":
            blocks = _blocks(entry["message"]["content"])
            if results := [block for block in blocks if block.get("type") == "tool_result"]:
                yield from self._results(id, at, entry, results)
                if not entry.get("isMeta") and (words := _typed_with_a_result(entry, blocks, results)):
                    yield Message(id, Speaker.USER, words, at, aside=True)
            else:
                yield _prompt(id, at, entry, blocks)

    def _reply(self, id: str, at: str | None, entry: dict[str, Any], blocks: list[Block]) -> Message:
        if entry.get("isApiErrorMessage"):
            return Message(id, Speaker.HOST, "an API error", at)
        read: list[str] = []
        edited: list[str] = []
        for call in (block for block in blocks if block.get("type") == "tool_use"):
            tool = text_at(call, "name")
            self._calls[text_at(call, "id")] = tool, text_at(call, "input", "command")
            if path := text_at(call, "input", "file_path") or text_at(call, "input", "notebook_path"):
                (edited if tool in EDITING_TOOLS else read).append(path)
        return Message(id, Speaker.ASSISTANT, _text(blocks), at, tuple(read), tuple(edited))

    def _results(self, id: str, at: str | None, entry: Block, results: list[Block]) -> Iterator[Message]:
        for number, result in enumerate(results):
            tool, command = self._calls.pop(text_at(result, "tool_use_id"), ("", ""))
            details, own_id = entry.get("toolUseResult"), f"{id}-result-{number}"
            if result.get("is_error"):
                output = _text(_blocks(result.get("content") or ""))
                ran = tool in SHELL_TOOLS or (not tool and output.startswith("Exit code"))
                if ran and not _NOT_A_FAULT.match(output):
                    yield Message(own_id, Speaker.FAILURE, output, at, command=command)
                    continue
            elif tool in AGENT_TOOLS and text_at(details, "status") in ("", "completed"):
                # The details have the subagent's own words, and the result a footer as well.
                content = details.get("content") if isinstance(details, dict) else None
                yield Message(own_id, Speaker.SUBAGENT, _text(_blocks(content or result["content"])), at)
                continue
            yield Message(own_id, Speaker.HOST, "a tool result", at)


def _prompt(id: str, at: str | None, entry: dict[str, Any], blocks: list[Block]) -> Message:
    text = _text(blocks)
    if entry.get("isCompactSummary"):
        return Message(id, Speaker.COMPACTION, _SUMMARY_FRAME.sub("", text), at)
    if text.startswith("<task-notification>") and _inside("summary", text).startswith("Agent"):
        return Message(id, Speaker.SUBAGENT, _inside("result", text), at)
    by_hand = (entry.get("origin") or {}).get("kind", "human") == "human"
    by_hand = by_hand and not entry.get("isMeta") and entry.get("commandMode", "prompt") == "prompt"
    if not (by_hand and (words := typed(text))):
        return Message(id, Speaker.HOST, "made by the host", at)
    # A subagent's task was written by the model.
    return Message(id, Speaker.ASSISTANT if entry.get("isSidechain") else Speaker.USER, words, at)


def _typed_with_a_result(entry: dict[str, Any], blocks: list[Block], results: list[Block]) -> str:
    """The reason for a refusal, a note with an approval, and answers to the agent's questions."""
    details = entry.get("toolUseResult")
    details = details if isinstance(details, dict) else {}
    refusals = (_text(_blocks(result.get("content") or "")) for result in results if result.get("is_error"))
    reason = text_at(entry, "userFeedback") or next(  # Older versions have it only within the result.
        (said[1] for said in map(_FEEDBACK.fullmatch, refusals) if said), ""
    )
    answers = details.get("answers")
    lines = [reason, *(typed(block["text"]) for block in blocks if block.get("type") == "text")]
    for question, answer in answers.items() if isinstance(answers, dict) else ():
        # The question is the agent's, so it is quoted.
        lines += [
            f"> {' '.join(question.split())}",
            ", ".join(answer) if isinstance(answer, list) else answer,
        ]
        lines.append(text_at(details, "annotations", question, "notes"))
    return own_words("\n".join(filter(None, lines)))


def _blocks(content: str | list[Block]) -> list[Block]:
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def _text(blocks: list[Block]) -> str:
    return "\n".join(block["text"] for block in blocks if block.get("type") == "text")


def _inside(tag: str, text: str) -> str:
    return text.partition(f"<{tag}>")[2].rpartition(f"</{tag}>")[0].strip()
