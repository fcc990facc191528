"""Builds the messages that every host's transcript has: a command's result, and answers to questions."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from ovmem.model import Message, Speaker
from ovmem.text.typed import own_words

SUCCESS_CHARS = 2000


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
