"""Replaces secrets in text, before it is stored, logged or sent.

A secret is known by its shape (a provider's token) or by its place (after ``password=``). A value in such
a place is judged, so that code and ordinary sentences stay whole.

Time is linear in the text: RE2 does every search, and Python's ``re`` reads only pieces of bounded length,
or patterns that cannot backtrack.
"""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from ovmem.text.masking import places, repeats, shapes
from ovmem.text.masking.search import MARKER, Span, matches, well_formed

__all__ = ["MARKER", "Scan", "mask", "scan", "secrets_in"]

MAX_PASSES = 8


class Scan(NamedTuple):
    text: str  # Masked.
    secrets: set[str]  # What was hidden, fit to be passed as ``secrets`` later. Never to be written down.


def mask(text: str, secrets: Iterable[str] = ()) -> str:
    """``text`` with each secret replaced by the marker. ``secrets`` are known ones, of any shape."""
    return scan(text, secrets).text


def secrets_in(text: str, secrets: Iterable[str] = ()) -> set[str]:
    """The values that ``mask`` hides in ``text``, so that it can hide them in a later text too."""
    return scan(text, secrets).secrets


def scan(text: str, secrets: Iterable[str] = ()) -> Scan:
    """The masked text and the hidden values, for the cost of one."""
    text, known, found = well_formed(text), set(secrets), set[str]()
    # Masking one secret can lay bare another, so repeat until nothing changes.
    for _ in range(MAX_PASSES):
        passages = list(_private(text))
        spans = [*repeats.spans(text, known | found), *shapes.spans(text), *places.spans(text)]
        for start, end in spans:
            found |= repeats.of_value(text[start:end])
        for start, end in passages:
            found |= repeats.of_passage(re.sub(r"(?i)</?private[^<>]*>", " ", text[start:end]))
        masked = _replaced(text, spans + passages) if spans or passages else text
        if masked == text:
            return Scan(text, found)
        text = masked
    return Scan(MARKER, found)


def _replaced(text: str, spans: list[Span]) -> str:
    """Spans that touch each other, or a marker, become one marker."""
    pieces, done = [], -1
    for start, end in sorted([*spans, *_literals(text, [MARKER])]):
        if start > done:
            pieces += [text[max(done, 0) : start], MARKER]
        done = max(done, end)
    return "".join(pieces) + text[done:]


def _literals(text: str, literals: list[str]) -> Iterator[Span]:
    for literal in literals:
        start = text.find(literal)
        while start >= 0:
            yield start, start + len(literal)
            start = text.find(literal, start + len(literal))


def _private(text: str) -> Iterator[Span]:
    """Each <private> element. One that is not closed runs to the end, unless it is only a `mention`."""
    if "<" not in text:
        return
    opened = []
    for tag in matches(r"(?i)</?private(?:\s+[\w-]+=[^<>]*)?\s*>", text):
        if not tag[0].startswith("</"):
            opened.append(tag.span())
        elif opened:
            yield opened.pop()[0], tag.end()
    for start, end in opened:
        if text[start - 1 : start] + text[end : end + 1] != "``":
            yield start, len(text)
