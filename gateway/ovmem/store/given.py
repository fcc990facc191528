"""What the model was given at each hook: ids, sizes and reasons, never the entries' text.

It is a log, so a damaged file is started anew. It keeps the latest hooks, and totals for each entry and day.
"""

import datetime as dt
import json
import sqlite3
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

from ovmem.model import Kind, Shown, View
from ovmem.store.database import IndexFile

VERSION = 1
KEPT_HOOKS = 2_000
KEPT_S = 30 * 86400
KEPT_DAYS = 366

_SCHEMA = """
CREATE TABLE hooks (
    number INTEGER PRIMARY KEY AUTOINCREMENT, at REAL, peer TEXT, session TEXT, turn TEXT, moment TEXT,
    subject TEXT, reason TEXT, chars INTEGER, shown TEXT
);
CREATE INDEX hooks_by_time ON hooks (at);
CREATE TABLE uses (id TEXT PRIMARY KEY, last REAL, times INTEGER) WITHOUT ROWID;
CREATE TABLE days (
    day TEXT, peer TEXT, prompts INTEGER, entries INTEGER, chars INTEGER, PRIMARY KEY (day, peer)
) WITHOUT ROWID;
"""
_AMONG = "IN (SELECT value FROM json_each(?))"


@dataclass(frozen=True)
class Given:
    """One hook."""

    at: float  # Seconds since the epoch.
    peer: str | None
    session: str
    turn: str  # The id of its exchange.
    moment: str  # prompt, failure, file, skill or subagent_start.
    subject: str  # The masked start of the prompt, command or path. Empty where no history is kept.
    reason: str  # Why nothing was recalled, if so; one of REASONS.
    chars: int  # Of all that the model got.
    shown: list[Shown] = field(default_factory=list)
    number: int = 0  # Larger for a later one.


class Use(NamedTuple):
    last: float
    times: int


class Day(NamedTuple):
    day: str
    prompts: int
    entries: int
    chars: int


REASONS = {
    "no_results": "no memory matched",
    "filtered_out": "no match was close enough, or it had been shown already",
    "short_query": "the prompt was too short",
    "offline": "the server could not be used",
    "refused": "the server refused the key",
    "bypass": "the session was bypassed",
    "disabled": "recall was switched off",
}


class GivenLog:
    def __init__(self, data: Path) -> None:
        self._file = IndexFile(data / f"given-v{VERSION}.sqlite3", _SCHEMA)

    def add(self, given: Given) -> None:
        today, peer = dt.date.fromtimestamp(given.at), given.peer or ""
        row = (
            given.at,
            peer,
            given.session,
            given.turn,
            given.moment,
            given.subject,
            given.reason,
            given.chars,
        )

        def write(db: sqlite3.Connection) -> None:
            added = db.execute(f"INSERT INTO hooks VALUES (NULL{', ?' * 9})", (*row, json.dumps(given.shown)))
            db.execute("DELETE FROM hooks WHERE number <= ?", ((added.lastrowid or 0) - KEPT_HOOKS,))
            db.execute("DELETE FROM hooks WHERE at < ?", (given.at - KEPT_S,))
            db.executemany(
                "INSERT INTO uses VALUES (?1, ?2, 1) ON CONFLICT DO UPDATE SET last = ?2, times = times + 1",
                ((shown.id, given.at) for shown in given.shown),
            )
            db.execute(
                "INSERT INTO days VALUES (?1, ?2, ?3, ?4, ?5) ON CONFLICT DO UPDATE"
                " SET prompts = prompts + ?3, entries = entries + ?4, chars = chars + ?5",
                (str(today), peer, given.moment == "prompt", len(given.shown), given.chars),
            )
            db.execute("DELETE FROM days WHERE day < ?", (str(today - dt.timedelta(KEPT_DAYS)),))

        self._file.write(write)

    def latest(self, view: View, limit: int, *, after: int = 0) -> list[Given]:
        """Newest first. ``after`` is the number of one that the caller has already."""
        query = f"SELECT * FROM hooks WHERE number > ? AND (? OR peer {_AMONG}) ORDER BY number DESC LIMIT ?"
        return list(map(_given, self._rows(query, after, *_peers(view), limit)))

    def uses(self, ids: Iterable[str]) -> dict[str, Use]:
        """When each entry was last shown, and how often. One that never was is left out."""
        rows = self._rows(f"SELECT * FROM uses WHERE id {_AMONG}", json.dumps(list(ids)))
        return {id: Use(last, times) for id, last, times in rows}

    def days(self, view: View, since: str) -> list[Day]:
        """The totals of each day that has any, oldest first."""
        sums = "day, sum(prompts), sum(entries), sum(chars)"
        query = f"SELECT {sums} FROM days WHERE day >= ? AND (? OR peer {_AMONG}) GROUP BY day ORDER BY day"
        return [Day(*row) for row in self._rows(query, since, *_peers(view))]

    def forget(
        self, ids: Collection[str], change: Callable[[str, str | None], str] = lambda text, _: text
    ) -> None:
        """Remove these entries, turns, sessions or peers, and pass each other subject through ``change``."""
        gone = set(ids)

        def write(db: sqlite3.Connection) -> None:
            for given in map(_given, db.execute("SELECT * FROM hooks").fetchall()):
                shown = [each for each in given.shown if each.id not in gone]
                kept = replace(given, shown=shown, subject=change(given.subject, given.peer))
                if not gone.isdisjoint((given.turn, given.session, given.peer)):
                    db.execute("DELETE FROM hooks WHERE number = ?", (given.number,))
                elif kept != given:
                    values = (kept.subject, json.dumps(shown), given.number)
                    db.execute("UPDATE hooks SET subject = ?, shown = ? WHERE number = ?", values)
            for table, column in (("uses", "id"), ("days", "peer")):
                db.execute(f"DELETE FROM {table} WHERE {column} {_AMONG}", (json.dumps(list(gone)),))

        if self._file.path.exists():
            self._file.write(write)
            self._file.drop_log()

    def _rows(self, query: str, *values: object) -> list[Any]:
        exists = self._file.path.exists()
        return self._file.read(lambda db: db.execute(query, values).fetchall()) if exists else []


def _peers(view: View) -> tuple[bool, str]:
    return view.everything, json.dumps(view.peers or [""])


def _given(row: Any) -> Given:
    number, at, peer, session, turn, moment, subject, reason, chars, shown = row
    items = [Shown(id, Kind(kind), *rest) for id, kind, *rest in json.loads(shown)]
    return Given(at, peer or None, session, turn, moment, subject, reason, chars, items, number)
