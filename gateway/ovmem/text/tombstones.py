"""What is kept of forgotten things, so that old transcripts, forks and exports do not bring them back.

A tombstone is an id or a hash, with the time of the forgetting. What is said again after that time is new.

    ID or SESSION         an entry or a session
    said.N.HASH.PEER      N sentences, in one project or at the user's level
    asked.HASH            an exchange by its time and first words, which a fork repeats under another id
    rule.HASH             one thing that a dropped rule asked for
"""

import hashlib
import math
import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import cached_property
from typing import NamedTuple

from ovmem.model import Message, Speaker
from ovmem.text import stances
from ovmem.text.sentences import sentence_spans
from ovmem.text.statements import Cut, Statement, without_said, wordings, words_of

ASKED_WORDS = 30
LONG_AGO = "1970-01-02T00:00:00Z"
HASHED = ("said.", "asked.", "rule.")


def of_statement(text: str, peer: str | None) -> str:
    statement = Statement(text)
    return f"said.{statement.sentence_count}.{digest(statement.words)}.{digest(peer)}"


def of_exchange(at: str, first_text: str) -> str:
    return f"asked.{digest((seconds(at) // 1, words_of(first_text[:2_000])[:ASKED_WORDS]))}"


def of_rule(text: str, peer: str | None) -> list[str]:
    return [f"rule.{digest((claim, peer))}" for claim in stances.claims(text) or [text]]


def seconds(time: str | None, unknown: float = math.inf) -> float:
    try:
        return datetime.fromisoformat(time or "").timestamp()
    except (ValueError, OverflowError, OSError):
        return unknown


class _Said(NamedTuple):
    sentence_count: int
    scope: str  # The hash of the peer.
    time_s: float


class Tombstones:
    """The forgotten list as it is at one moment."""

    def __init__(self, times: Mapping[str, str]) -> None:
        self.times = times

    def time_s(self, tombstone: str) -> float:
        """When it was forgotten; minus infinity if it never was."""
        return seconds(self.times[tombstone]) if tombstone in self.times else -math.inf

    def said_s(self, text: str, peers: Iterable[str | None]) -> float:
        """When what ``text`` says was forgotten in one of these projects or at the user's level."""
        if not (found := [each for words in wordings(text) for each in self._said.get(digest(words), ())]):
            return -math.inf
        scopes, count = [digest(peer) for peer in (None, *peers)], len(sentence_spans(text))
        times = (each.time_s for each in found if each.scope in scopes and count in (1, each.sentence_count))
        return max(times, default=-math.inf)

    def cut(self, text: str, peers: Sequence[str | None], since_s: float, until_s: float = math.inf) -> Cut:
        """Take out of ``text`` what was forgotten between these times."""
        if not self._said:
            return Cut(text, [])
        return without_said(text, lambda part: since_s <= self.said_s(part, peers) <= until_s, self._lengths)

    @cached_property
    def latest_s(self) -> float:
        hashes = (name for name in self.times if name.startswith(("said.", "asked.")))
        return max(map(self.time_s, hashes), default=-math.inf)

    @cached_property
    def _said(self) -> dict[str, list[_Said]]:
        """By the hash of the words."""
        said: dict[str, list[_Said]] = {}
        for name in self.times:
            if parts := re.fullmatch(r"said\.(\d+)\.(\w+)\.(\w+)", name):
                said.setdefault(parts[2], []).append(_Said(int(parts[1]), parts[3], self.time_s(name)))
        return said

    @cached_property
    def _lengths(self) -> set[int]:
        return {each.sentence_count for found in self._said.values() for each in found}


@dataclass
class Screen:
    """Keeps what was forgotten out of one project's messages, which it is given in order."""

    tombstones: Tombstones
    peers: Sequence[str | None]
    # By a turn's or a message's id, the statements that it must not reword. A session's name stands for
    # its compaction summaries.
    watched: Mapping[str, Collection[Statement]] = field(default_factory=dict)
    note: Callable[[list[str]], object] = list  # Records further tombstones.
    _starts: dict[str, str] = field(default_factory=dict)
    _is_forgotten: dict[str, bool] = field(default_factory=dict)  # By turn.

    def kept(self, message: Message, session: str) -> Message | None:
        """The message without forgotten sentences; None if its whole exchange was forgotten."""
        turn, retells = message.turn, message.speaker is Speaker.COMPACTION
        if turn in self.tombstones.times or self._is_forgotten.get(turn):
            return None
        if seconds(message.at) <= self.tombstones.time_s(session):
            return None
        start = self._starts.setdefault(turn, message.at or "")
        # A summary is written now, but tells of what was said before.
        text, command = (self.text(each, LONG_AGO if retells else message.at) for each in _texts(message))
        if turn not in self._is_forgotten and message.text:
            if self._was_asked(message, start):
                self._is_forgotten[turn] = True
                return None
            if text:
                self._is_forgotten[turn] = False
        for key in (turn, message.id, *([session] if retells else [])):
            for statement in self.watched.get(key, ()):
                cuts = [statement.cut_from(each, reworded=True) for each in (text, command)]
                text, command = (cut.kept for cut in cuts)
                self.note([of_statement(each, self.peers[0]) for cut in cuts for each in cut.removed])
        return message if (text, command) == _texts(message) else replace(message, text=text, command=command)

    def text(self, text: str, at: str | None) -> str:
        """``text`` without the sentences that were forgotten after it was said."""
        if not text or (said_s := seconds(at)) > self.tombstones.latest_s:
            return text
        return self.tombstones.cut(text, self.peers, said_s).kept

    def _was_asked(self, message: Message, start: str) -> bool:
        """Whether a forgotten exchange began so. It may have lost some sentences before it went."""
        tombstones, said_s = self.tombstones, seconds(message.at)
        if said_s > tombstones.latest_s:
            return False
        removed = tombstones.cut(message.text, self.peers, said_s).removed
        times = {tombstones.said_s(each, self.peers) for each in removed}
        versions = (tombstones.cut(message.text, self.peers, said_s, until_s).kept for until_s in times)
        texts = filter(None, {message.text, *versions})
        names = (of_exchange(at, text) for text in texts for at in {start, message.at} if at)
        return any(said_s <= tombstones.time_s(name) for name in names)


def _texts(message: Message) -> tuple[str, str]:
    return message.text, message.command


def digest(value: object, chars: int = 12) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:chars]
