"""Replaces secrets in text, before it is stored, logged or sent.

A secret is known by its shape (a provider's token) or by its place (after ``password=``). A value in such
a place is judged, so that code and ordinary sentences stay whole.

Time is linear in the text: RE2 does every search, and Python's ``re`` reads only pieces of bounded length,
or patterns that cannot backtrack.
"""

import re
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from itertools import accumulate, chain
from typing import NamedTuple

from ovmem.text.masking import places, repeats, shapes
from ovmem.text.masking.search import MARKER, Span, run_end, well_formed

__all__ = ["MARKER", "Scan", "mask", "scan", "secrets_in"]

MAX_PASSES = 8
# A long text is searched a window at a time: one emoji makes each copy of it four bytes a character.
WINDOW_CHARS = 500_000
MARGIN_CHARS = 30_000  # Read beyond each side of a window, for a secret that lies across its edge.

_TAG = r"(?i)</?private(?:\s++[\w-]++=[^<>]*+)?\s*+>"

# What a terminal does not show: a colour or cursor code, also as source code and JSON spell it, and a
# character with no width.
_UNSEEN = (
    r"(?:(?:\x1b|\\{1,2}(?:u001[bB]|x1[bB]|0?33|e)|\^\[|␛)\[|\x9b)[\d;:?]{0,40}[A-Za-z]"
    r"|\x1b(?:\[[0-?]{0,40}[ -/]{0,4}[@-~]|\][012];[^\a\x1b\n]{0,200}\a|[(][A-Z]|[=>78\\])"
    r"|[\x00-\x08\x7f\xad\u200b-\u200d\u2060\ufeff]"
)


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
        masked = _replaced(text, spans + passages)
        for value in {re.sub(_UNSEEN, "", text[start:end]) for start, end in spans}:
            found |= repeats.of_value(value, masked)
        for start, end in passages:
            found |= repeats.of_passage(re.sub(_TAG, " ", text[start : min(end, start + MARGIN_CHARS)]))
        text = masked
    return Scan(MARKER, found)


def _spans(text: str, known: set[str]) -> Iterator[Span]:
    reached = 0
    for core in range(0, len(text), WINDOW_CHARS):
        left = max(0, core - MARGIN_CHARS)
        window = text[left : core + WINDOW_CHARS + MARGIN_CHARS]
        for start, end in _as_shown(window, known):
            if core <= left + start < core + WINDOW_CHARS and window[start:end] not in MARKER:
                if end == len(window):
                    reached = run_end(text, max(reached, left + end), r"\S*")
                yield left + start, reached if end == len(window) else left + end


def _as_shown(text: str, known: set[str]) -> Iterator[Span]:
    """The secrets in ``text`` as a terminal shows it, where no colour code stands between their letters."""
    codes = [found.span() for found in re.finditer(_UNSEEN, text)]
    shown = re.sub(_UNSEEN, "", text) if codes else text
    skipped = [0, *accumulate(end - start for start, end in codes)]
    places_shown = [start - before for (start, _), before in zip(codes, skipped, strict=False)]
    for start, end in chain(repeats.spans(shown, known), shapes.spans(shown), places.spans(shown)):
        yield (
            start + skipped[bisect_right(places_shown, start)],
            end + skipped[bisect_right(places_shown, end - 1)],
        )
    if codes:  # A code may be all that parts a token from the word before it.
        yield from shapes.spans(re.sub(_UNSEEN, lambda code: " " * len(code[0]), text))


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
