"""Replaces secrets in text, before it is stored, logged or sent.

A secret is known by its shape (a provider's token) or by its place (after ``password=``). A value in such
a place is judged, so that code and ordinary sentences stay whole.

Time is linear in the text: RE2 does every search, and Python's ``re`` reads only pieces of bounded length,
or patterns that cannot backtrack.
"""

from collections.abc import Iterable, Iterator

from ovmem.text.masking import places, shapes
from ovmem.text.masking.search import MARKER, Span, matches

__all__ = ["MARKER", "mask"]

MAX_PASSES = 8


def mask(text: str, secrets: Iterable[str] = ()) -> str:
    """``text`` with each secret replaced by the marker. ``secrets`` are known ones, of any shape."""
    if not text.isascii():
        text = text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    # A stand-in key such as "test" would take that word out of every memory.
    known = [each for each in secrets if len(each) >= 8 or (len(each) >= 4 and not each.isalpha())]
    # Masking one secret can lay bare another, so repeat until nothing changes.
    for _ in range(MAX_PASSES):
        spans = [*_literals(text, known), *_private(text), *shapes.spans(text), *places.spans(text)]
        masked = _replaced(text, spans) if spans else text
        if masked == text:
            return text
        text = masked
    return MARKER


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
