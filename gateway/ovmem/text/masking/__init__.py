"""Replaces secrets in text, before it is stored, logged or sent.

A secret is known by its shape (a provider's token) or by its place (after ``password=``). A value in such
a place is judged, so that code and ordinary sentences stay whole.

Time is linear in the text: RE2 does every search, and Python's ``re`` reads only pieces of bounded length,
or patterns that cannot backtrack.
"""

import re
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import NamedTuple

from ovmem.text.masking import places, repeats, shapes
from ovmem.text.masking.search import MARKER, Span, run_end, well_formed

__all__ = ["MARKER", "Scan", "mask", "scan", "secrets_in"]

MAX_PASSES = 8
# A long text is searched a window at a time: one emoji makes each copy of it four bytes a character.
WINDOW_CHARS = 500_000
MARGIN_CHARS = 30_000  # Read beyond each side of a window, for a secret that lies across its edge.

_TAG = r"(?i)</?private(?:\s++[\w-]++=[^<>]*+)?\s*+>"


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
        passages, spans = list(_private(text)), list(_spans(text, known | found))
        if not spans and not passages:
            return Scan(text, found)
        for start, end in spans:
            found |= repeats.of_value(text[start:end])
        for start, end in passages:
            found |= repeats.of_passage(re.sub(_TAG, " ", text[start : min(end, start + MARGIN_CHARS)]))
        text = _replaced(text, spans + passages)
    return Scan(MARKER, found)


def _spans(text: str, known: set[str]) -> Iterator[Span]:
    reached = 0
    for core in range(0, len(text), WINDOW_CHARS):
        left = max(0, core - MARGIN_CHARS)
        window = text[left : core + WINDOW_CHARS + MARGIN_CHARS]
        for start, end in chain(repeats.spans(window, known), shapes.spans(window), places.spans(window)):
            if core <= left + start < core + WINDOW_CHARS and window[start:end] not in MARKER:
                if end == len(window):
                    reached = run_end(text, max(reached, left + end), r"\S*")
                yield left + start, reached if end == len(window) else left + end


def _replaced(text: str, spans: list[Span]) -> str:
    """Spans that touch each other, or a marker, become one marker."""
    pieces, done = [], -1
    for start, end in sorted([*spans, *(found.span() for found in re.finditer(re.escape(MARKER), text))]):
        if start > done:
            pieces += [text[max(done, 0) : start], MARKER]
        done = max(done, end)
    return "".join([*pieces, text[done:]])


def _private(text: str) -> Iterator[Span]:
    """Each <private> element. One that is not closed runs to the end, unless it is code or a mention."""
    opened = []
    for tag in re.finditer(_TAG, text) if "<" in text else ():
        before, after = text[max(0, tag.start() - 1) : tag.start()], text[tag.end() : tag.end() + 10]
        is_mention = before + after[:1] in ("``", '""', "''")
        if not tag[0].startswith("</"):
            is_type = (
                not tag[0].islower() and re.fullmatch(r"[\w:]", before, re.ASCII) and not after[:1].isalnum()
            )
            opened.append((tag.start(), is_mention, is_type or re.match(r" (tag|element|block)s?\b", after)))
        elif opened and not (is_mention and opened[-1][1]):
            yield opened.pop()[0], tag.end()
    for start, is_mention, is_code in opened:
        if not (is_mention or is_code):
            yield start, len(text)
            return
