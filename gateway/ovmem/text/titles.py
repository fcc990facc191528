"""A title that says what a session was about."""

import re
from collections.abc import Sequence
from functools import cache

from ovmem.model import Message, Speaker
from ovmem.text.sentences import sentences
from ovmem.text.terms import everyday_terms, terms, whole_terms
from ovmem.text.typed import one_line

TITLE_CHARS = 110

_SPEAKERS = (Speaker.USER, Speaker.PLAN, Speaker.PULL_REQUEST, Speaker.COMMIT)
_STEERING = """
    continue resume proceed carry ahead left pick stopped finish rest remaining earlier previous yesterday
    implement execute plan following approved task step session conversation commit push changes
    hi hello hey morning great nice sounds 继续
"""
# A plan, also after a line that only introduces it.
_HEADING = re.compile(r"(?:[^\n]{0,80}:\s*\n)?\s*#+ +(?:(?:implementation )?plan\s*[:–—-]\s*)?([^\n]+)", re.I)


def session_title(messages: Sequence[Message]) -> str:
    """From the first request, plan or commit that names a subject. Failing that, from a reply."""
    said = [message for message in messages if message.text]
    requests = (_summary(message) for message in said if message.speaker in _SPEAKERS)
    replies = (
        sentence
        for message in said
        if message.speaker not in (*_SPEAKERS, Speaker.FAILURE)
        for sentence in sentences(message.text[:500])
    )
    first = _summary(said[0]) if said else ""
    title = next(filter(_names_a_subject, requests), "") or next(filter(_names_a_subject, replies), first)
    return one_line(title, TITLE_CHARS)


def _summary(message: Message) -> str:
    start = message.text[:1000]
    heading = _HEADING.match(start)
    if heading and _names_a_subject(heading[1]):
        return heading[1]
    return start if message.speaker is Speaker.USER else start.partition("\n")[0]


def _names_a_subject(text: str) -> bool:
    """Whether it has a word that is neither an everyday one nor one that only steers the agent."""
    return not _plain_terms().issuperset(whole_terms(text))


@cache
def _plain_terms() -> frozenset[str]:
    return everyday_terms() | {*terms(_STEERING)}
