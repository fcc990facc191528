"""What the history knows of a failed command or of a file. No model is asked: a tool call is waiting."""

import re
from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial

from ovmem.model import Entry, Speaker, View
from ovmem.recall.candidates import POSTINGS
from ovmem.recall.excerpts import excerpt
from ovmem.recall.past_signals import Present, weight
from ovmem.store.exchanges import Exchange
from ovmem.store.history import History
from ovmem.store.history_index import HistoryShelves, Row
from ovmem.store.passages import is_same_file, passages, warnings, width
from ovmem.text.patterns import Lazy
from ovmem.text.terms import START, terms

POOL = 30
SAME_ERROR = 0.6  # The share of an error's words that an earlier one must have.
AS_GOOD = 0.03  # An error that shares only a first line may well have another cause.
LEAST_WEIGHT = 0.9  # Of the shared words: more than any one word has.
BOILERPLATE_SHARE = 0.15
FIX_WIDTH = 900
GO_AHEAD_WIDTH = 40  # A prompt this short, after a diagnosis, asks for the fix.
MOST_WARNINGS = 3
WARNING_PASSAGES = 2

_VARYING = Lazy(
    r"\S*[/\\]\S*|\b[\w-]+\.[a-z]{1,4}(?=[:(\"',]|\s|$)\S*|\b(?:0x)?[0-9a-f-]*\d[0-9a-f-]*\b", re.ASCII
)
_BOILERPLATE = """
    error err exception fail failed failure fatal warning exit code status command process script line file
    test tests passed assert assertion expected received actual traceback most recent call last stack trace
    npm pnpm yarn make elifecycle lifecycle module main run finished returned non zero
"""
_CURE = Lazy(
    r"(?i)`|\b(?:fix\w*|cause\w*|because|so|now|instead|turn(?:s|ed) out)\b|原因|因为|所以|改成|现在"
)


def earlier_fixes(history: History, view: View, present: Present, output: str) -> list[Entry]:
    """What was done when a command last printed this error, though its numbers and paths differed."""
    return _ask(history, view, partial(_fixes, history, present, output))


def file_warnings(history: History, view: View, present: Present, path: str) -> list[Entry]:
    """The latest warnings about a file, whose path is relative to the project."""
    return _ask(history, view, partial(_warnings, history, present, path))


def _ask(history: History, view: View, question: Callable[[HistoryShelves], list[Entry]]) -> list[Entry]:
    return history.index.ask(view, question) if history.refresh(view, hurried=True) else []


def _fixes(history: History, present: Present, output: str, shelves: HistoryShelves) -> list[Entry]:
    lines = [
        {t for t in terms(_VARYING.sub(" ", line)) if not t.endswith(START)} for line in output.splitlines()
    ]
    counts = shelves.counts(words := set().union(*lines))
    weights = {
        word: weight(word, counts.get(word, 0), shelves.size)
        * (BOILERPLATE_SHARE if word in _boilerplate() else 1)
        for word in words
    }

    def mass(some: set[str]) -> float:
        return sum(map(weights.__getitem__, some))

    def likeness(held: set[str]) -> float:
        """By its likest line, which is the error itself, and by the whole, which has a stack that differs."""
        shares = [mass(line & held) / mass(line) for line in lines if mass(line & held) >= LEAST_WEIGHT]
        return (2 * max(shares) + mass(words & held) / mass(words)) / 3 if shares else 0.0

    alike = [
        (share, row, place)
        for row in shelves.with_numbers(shelves.matching(weights, counts, POOL, POSTINGS))
        if not present.holds(row)
        for place, (speaker, _, held) in enumerate(row.passages())
        if speaker in (Speaker.FAILURE, Speaker.USER) and (share := likeness(held)) >= SAME_ERROR
    ]
    best = max((share for share, _, _ in alike), default=0.0)
    places = {row: place for share, row, place in reversed(alike) if share >= best - AS_GOOD}
    found: list[Entry] = []
    # The latest time, and if nothing was changed then, the latest at which something was.
    for row in _latest_first(list(places))[:4]:
        if (exchange := history.index.read(row)) and (fix := _fix(exchange, places[row])):
            go_ahead = [] if exchange.edited else _go_ahead(history, shelves, row, words - _boilerplate())
            if not found or exchange.edited or go_ahead:
                found += [*go_ahead, fix]
            if exchange.edited or go_ahead:
                break
    return found


def _go_ahead(history: History, shelves: HistoryShelves, row: Row, words: set[str]) -> list[Entry]:
    """The next exchange, if it carried out what this one only diagnosed."""
    for later in shelves.after(row):
        exchange = history.index.read(later) if later.edited else None
        if exchange and (
            width(exchange.said(Speaker.USER)) <= GO_AHEAD_WIDTH or len(words & later.terms()) > 1
        ):
            return [fix] if (fix := _fix(exchange, 0)) else []
    return []


def _fix(exchange: Exchange, failed_at: int) -> Entry | None:
    """What was said after a failure. Of a long reply, the passages that are likeliest to hold the cure."""
    found, room, places = passages(exchange), FIX_WIDTH, []
    said = [
        place for place in range(failed_at + 1, len(found)) if found[place].speaker is not Speaker.FAILURE
    ]
    # Conclusions come last, after the remarks between tool calls.
    said.sort(key=lambda p: min(len(_CURE.findall(found[p].text)), 3) + 2 * p / len(found), reverse=True)
    for place in said:
        if (size := width(found[place].text)) <= room:
            places.append(place)
            room -= size
    if not places:
        return None
    entry = excerpt(exchange, places)
    edited = f"\nEdited: {', '.join(exchange.edited[:5])}" if exchange.edited else ""
    return replace(entry, text=entry.text + edited)


def _warnings(history: History, present: Present, path: str, shelves: HistoryShelves) -> list[Entry]:
    found: dict[str, Entry] = {}
    for row in _latest_first(shelves.with_numbers(shelves.warning_of(path)[-POOL:])):
        if len(found) < MOST_WARNINGS and not present.holds(row) and (exchange := history.index.read(row)):
            warned = warnings(exchange, passages(exchange))
            if places := sorted(
                {place for name in warned if is_same_file(path, name) for place in warned[name]}
            ):
                entry = excerpt(exchange, places[:WARNING_PASSAGES])
                found.setdefault(entry.text, entry)
    return list(found.values())


def _latest_first(rows: list[Row]) -> list[Row]:
    return sorted(rows, key=lambda row: (row.at, row.place), reverse=True)


@cache
def _boilerplate() -> frozenset[str]:
    return frozenset(terms(_BOILERPLATE))
