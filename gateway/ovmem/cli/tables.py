"""Entries and times as a person reads them in a terminal."""

import re
import shutil
import sys
import unicodedata
from collections.abc import Sequence
from datetime import datetime

import click

from ovmem.cli.in_core import caller
from ovmem.model import Entry, repeats_start

_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")


def table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """Aligned columns. In a terminal the last is cut to fit; a pipe gets it whole."""
    lines = [[" ".join(printable(cell).split()) for cell in row] for row in (header, *rows)]
    widths = [max(map(_width, column)) for column in zip(*lines, strict=True)][:-1]
    current = caller.get()
    columns = current.columns if current else sys.stdout.isatty() and shutil.get_terminal_size().columns
    room = max(columns - sum(widths) - 2 * len(widths), 30)
    text = [
        "".join(cell + " " * (width - _width(cell) + 2) for cell, width in zip(line, widths, strict=False))
        + (_cut(line[-1], room) if columns else line[-1])
        for line in lines
    ]
    return "\n".join([click.style(text[0], dim=True), *text[1:]])


def printable(text: str) -> str:
    """Stored text cannot move the cursor or change the terminal."""
    return _CONTROL.sub("\ufffd", text)


def place(entry: Entry) -> str:
    """The project that an entry belongs to."""
    return entry.peer or entry.scope


def wording(entry: Entry) -> str:
    return entry.text if repeats_start(entry.title, entry.text) else f"{entry.title}: {entry.text}"


def local_time(at: str | float) -> str:
    """Of an ISO time, or of seconds since the epoch."""
    try:
        moment = datetime.fromisoformat(at) if isinstance(at, str) else datetime.fromtimestamp(at)
        return f"{moment.astimezone():%Y-%m-%d %H:%M}"
    except (ValueError, OverflowError):  # Typed by hand.
        return str(at)


def _width(text: str) -> int:
    return sum(2 if unicodedata.east_asian_width(c) in "WF" else not unicodedata.combining(c) for c in text)


def _cut(text: str, room: int) -> str:
    cut = text[:room]
    while _width(cut) > room - (cut != text):
        cut = cut[:-1]
    return cut if cut == text else cut + "…"
