"""A message of a conversation, from any host, and what in it a person really said."""

import re
from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True, slots=True)
class Said:
    id: str
    role: Literal["user", "assistant"]
    text: str
    at: str | None = None  # ISO 8601
    files: tuple[str, ...] = ()  # The paths that its tool calls named.
    machine: str = ""  # What it is instead, when nobody said it.


_MACHINE_MADE = re.compile(
    r"\s*(?:<(?:task-notification|command-(?:name|message)|local-command-\w+|bash-(?:input|stdout|stderr))>"
    r"|\[Request interrupted by user)"
)
_WRAPPER = re.compile(
    r"<(/?)(?:relevant-memor(?:y|ies)|openviking-context|memory-context|system-reminder)(?:\s[^<>]{0,200})?>",
    re.I,
)
_SUBAGENT_CONTEXT = re.compile(r"^\[Subagent Context\].*\n?", re.M)
_REMEMBER = re.compile(r"\s*(?:remember th(?:is|at)|merke? dir|请?记住)\s*[:：]\s*(?=\S)", re.I)


def is_machine_made(text: str) -> bool:
    return bool(_MACHINE_MADE.match(text))


def own_words(text: str) -> str:
    """``text`` without injected context, however it is nested. A tag named within a sentence stays."""
    injected, start, opened = [], 0, []
    for tag in _WRAPPER.finditer(text):
        if not tag[1]:
            opened.append(tag)
        elif opened:
            first = opened.pop()
            injected.append((first.start(), tag.end()))
    unclosed = next((tag for tag in opened if not _is_mention(text, tag)), None)
    if unclosed:
        injected.append((unclosed.start(), len(text)))
    words = []
    for begin, end in sorted(injected):
        words.append(text[start:begin])
        start = max(start, end)
    return _SUBAGENT_CONTEXT.sub("", "".join(words) + text[start:]).strip()


def to_remember(prompt: str) -> str | None:
    """What a prompt that starts with "remember this:" asks us to keep."""
    trigger = _REMEMBER.match(prompt)
    return prompt[trigger.end() :] if trigger else None


def _is_mention(text: str, tag: re.Match[str]) -> bool:
    before, after = text[max(tag.start() - 1, 0) : tag.start()], text[tag.end() : tag.end() + 1]
    return before not in ("", "\n") and after not in ("\n", "\r") and not after.isalnum()
