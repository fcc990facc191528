"""Builds the messages that every host's transcript has, such as a command's result or an answer."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from ovmem.hosts.interface import text_at
from ovmem.model import Message, Speaker
from ovmem.text.typed import MAX_CHARS, own_words

SUCCESS_CHARS = 2000

_PATCHED = re.compile(r"^\*\*\* (?:(?:Add|Update|Delete) File|Move to): (.+?)\s*$", re.M)


class Answer(NamedTuple):
    question: str
    text: str
    options: Sequence[str] = ()  # Those that the agent offered.
    note: str = ""  # What the user typed beside an option.

    @property
    def clicked(self) -> bool:
        """Whether it is only options, which a host joins with commas."""
        rest = self.text
        for option in sorted(self.options, key=len, reverse=True):
            rest = rest.replace(option, "", 1)
        return not rest.strip(", \n")


def by_host(base: Message, what: str = "made by the host") -> Message:
    return replace(base, speaker=Speaker.HOST, text=what)


def inherited(prompt: Message) -> Message:
    """A prompt from a file that this one continues. It is not kept, but it may have paused memory."""
    return replace(by_host(prompt, "a prompt of an earlier transcript"), ref=prompt.text)


def plan(base: Message, text: str) -> Message:
    return replace(base, id=f"{base.id}-plan", speaker=Speaker.PLAN, text=text)


def rewind(base: Message, first_id: str) -> Message:
    """Says that the messages from ``first_id`` on were taken back."""
    return replace(base, id=f"{base.id}-rewind", speaker=Speaker.REWIND, text="", ref=first_id)


def command_result(base: Message, command: str, output: str, *, failed: bool) -> Message:
    if failed:
        return replace(base, speaker=Speaker.FAILURE, text=output, command=command)
    if len(output) > SUCCESS_CHARS:  # Whole lines, since half a secret would not be recognised.
        start, end = output[: SUCCESS_CHARS // 2], output[-SUCCESS_CHARS // 2 :]
        output = "\n".join([start.rpartition("\n")[0], "…", end.partition("\n")[2]])
    return replace(base, speaker=Speaker.SUCCESS, text=output, command=command)


def asides(base: Message, *words: str, answers: Iterable[Answer] = ()) -> Iterator[Message]:
    """What the user added within a turn: one message for what they typed, and one for what they clicked."""
    typed, clicked = list(words), []
    for answer in answers:
        question = f"> {' '.join(answer.question.split())}"  # It is the agent's, so it is quoted.
        if not answer.clicked:
            typed += [question, answer.text, answer.note]
            continue
        clicked += [question, answer.text] if answer.text else []
        typed += [question, answer.note] if answer.note else []
    id = base.id
    for lines in (typed, clicked):
        if text := own_words("\n".join(filter(None, lines))):
            yield replace(base, id=id, speaker=Speaker.USER, text=text, aside=True, typed=lines is typed)
            id += "-clicked"


def plan_in(path: str) -> str:
    """The plan that a host keeps in a file of its own; empty if that is gone."""
    with suppress(OSError, ValueError), open(path, encoding="utf-8-sig", errors="replace") as file:
        return file.read(MAX_CHARS).strip()
    return ""


def patched(patch: str) -> list[str]:
    """The files that a call of apply_patch names."""
    return _PATCHED.findall(patch)


def memory_call(id: str, tool: str, arguments: object) -> dict[str, str]:
    """What a tool call adds to ``Past.memory_calls``."""
    if tool.endswith("memory_forget"):
        return {id: ""}
    stored = tool.endswith("memory_store") and text_at(arguments, "text")
    return {id: stored} if stored else {}
