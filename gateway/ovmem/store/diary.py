"""The diary: one entry a session in a file a day, and old days folded into a file a month."""

import datetime as dt
import re
from codecs import BOM_UTF8
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from ovmem.errors import InputError, StoreError
from ovmem.model import Entry, Kind, View
from ovmem.store import markdown
from ovmem.store.index import Index
from ovmem.store.layout import Layout, MarkdownFile, content_id, scope_of, storable
from ovmem.store.markdown import Section
from ovmem.system import files

FORGOTTEN = "(forgotten)"
QUOTED_CHARS = 24  # A line that was cut short repeats a text when it ends with this much of its start.


class Diary:
    def __init__(self, layout: Layout, index: Index, refresh: Callable[[], bool]) -> None:
        self._layout = layout
        self._index = index
        self._refresh = refresh

    @staticmethod
    def id_of(session: str) -> str:
        return content_id("session", session)

    def write(self, session: str, peer: str | None, started: dt.datetime, title: str, text: str) -> None:
        """Add the session's entry under its local starting time, or replace the one that it has."""
        started = started.astimezone()
        day, id = started.date().isoformat(), self.id_of(session)
        fields = {"id": id, "date": day, "type": "diary", "peer": scope_of(peer), "tags": ""}
        title = " ".join(storable(title, "title").split()) or "Session"
        entry = markdown.render(fields, f"{started:%H:%M} — {title}", storable(text, "text"))
        source = self._layout.diary(day)
        with self._layout.changing(source) as data:
            month = self._layout.diary(day[:7])
            if not data and f"<!-- id:{id} ".encode() in (folded := month.read()):
                source, data = month, folded
            if old := next((s for s, m in source.scan(data, holding=id) if m.id == id), None):
                changed = _replaced(data, old, entry)
            else:
                changed = data + markdown.addition(data, entry, heading=f"{day} — Diary")
            if changed != data:
                files.replace(Path(source.path), changed)

    def day(self, date: str, view: View) -> list[Entry]:
        """That day's entries, earliest first."""
        try:
            day = dt.date.fromisoformat(date).isoformat()
        except ValueError as error:
            raise InputError(f"{date!r} is not a date.", fix="Write it as YYYY-MM-DD.") from error
        return self._index.ask(view, lambda shelves: shelves.on(day), Kind.DIARY) if self._refresh() else []

    def recent(self, view: View, days: int) -> list[Entry]:
        """The entries of today and the ``days`` before it, newest first."""
        if days <= 0 or not self._refresh():
            return []
        since = _days_before(dt.date.today(), days)
        found = self._index.ask(view, lambda shelves: shelves.newest(since=since), Kind.DIARY)
        return sorted(found, key=lambda memory: (memory.date, memory.title[:5]), reverse=True)

    def scrub(self, text: str, peer: str | None) -> None:
        """Drop the lines that repeat ``text``, in that project's entries or, for no peer, in all."""
        lines = [line for line in map(_plain, text.split("\n")) if line]
        quotes = [_plain(text), *(line for line in lines if len(line) >= QUOTED_CHARS)] if lines else []
        for source in self._own_files():
            with suppress(_Unreadable), self._layout.changing(_readable(source)) as data:
                changed = data
                for section, memory in reversed(list(source.scan(data))):
                    if peer is None or memory.peer == peer:
                        changed = _scrubbed(changed, section, quotes)
                if changed != data:
                    files.replace(Path(source.path), changed)
        if self._refresh():
            self._index.database.drop_log()

    def compact(self, max_age_days: int, today: dt.date) -> None:
        """Move each day that is older than ``max_age_days`` to the end of its month's file."""
        oldest_kept = _days_before(today, max_age_days)
        for source in self._own_files():
            day = Path(source.path).stem
            if len(day) < len(oldest_kept) or day >= oldest_kept:
                continue
            month = self._layout.diary(day[:7])
            with suppress(_Unreadable), self._layout.changing(_readable(source)) as data:
                data, folded = data.removeprefix(BOM_UTF8), _readable(month).read()
                if data and not data.startswith(f"# {day}".encode()):
                    data = f"# {day} — Diary\n\n".encode() + data
                if data not in folded:  # It is there already when a crash came between these two steps.
                    files.replace(Path(month.path), folded + b"\n\n" + data if folded else data)
                Path(source.path).unlink(missing_ok=True)

    def _own_files(self) -> list[MarkdownFile]:
        return [
            source for source in self._layout.sources() if source.kind is Kind.DIARY and not source.four_mem
        ]


class _Unreadable(Exception):
    """The file is skipped; ``Store.problems`` names it."""


def _readable(source: MarkdownFile) -> MarkdownFile:
    try:
        source.read()
    except StoreError as error:
        raise _Unreadable from error
    return source


def _days_before(day: dt.date, days: int) -> str:
    return dt.date.fromordinal(max(day.toordinal() - max(days, 0), 1)).isoformat()


def _replaced(data: bytes, section: Section, entry: str) -> bytes:
    return data[: section.start] + markdown.encode_like(data, entry) + data[section.end :]


def _scrubbed(data: bytes, section: Section, quotes: list[str]) -> bytes:
    kept = []
    for line in data[section.start : section.end].split(b"\n"):
        if line.startswith((b"<!-- id:", b"---")) or not _repeats(line.decode(), quotes):
            kept.append(line)
        elif heading := re.match(r"## (\d\d:\d\d — )?", line.decode()):
            kept.append((heading[0] + FORGOTTEN).encode() + b"\r" * line.endswith(b"\r"))
    return data[: section.start] + b"\n".join(kept) + data[section.end :]


def _repeats(line: str, quotes: list[str]) -> bool:
    plain = _plain(line)
    for quote in quotes:
        if re.search(rf"(?<![a-z0-9]){re.escape(quote)}(?![a-z0-9])", plain):
            return True
        start = plain.find(quote[:QUOTED_CHARS])
        if start >= 0 and len(quote) > QUOTED_CHARS and quote.startswith(plain[start:]):
            return True
    return False


def _plain(text: str) -> str:
    return " ".join(re.findall(r"\w+", text.casefold()))
