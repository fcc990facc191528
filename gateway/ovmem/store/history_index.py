"""The history's derived index: keeps up with the sessions' files, and says where an exchange is.

It holds terms and places, not texts. A text is read from its file and checked against the index,
so what was deleted or edited by hand is never recalled, however far behind the index is.
A folder's files are looked at only when the folder has changed, which adding to one of them ensures.
"""

import json
import math
import os
import sqlite3
import time
from collections.abc import Callable, Collection
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from ovmem.errors import StoreError
from ovmem.model import Speaker, View
from ovmem.store import exchanges
from ovmem.store.database import BusyError, IndexFile
from ovmem.store.exchanges import Exchange, Span
from ovmem.store.indexing import CLOCK_TICK_NS, digest, stamp_of
from ovmem.store.layout import content_id
from ovmem.store.passages import passages, warnings, width
from ovmem.store.postings import Postings, PostingsWriter
from ovmem.store.sessions import Addition, SessionFiles
from ovmem.text.terms import terms

T = TypeVar("T")

VERSION = 5  # Part of the file's name. Raise it when the schema, the passages or the terms change.
STEP_EXCHANGES = 200  # In one transaction, when nobody is waiting.
HURRIED_STEP_EXCHANGES = 10
HURRIED_FILES = 500  # A folder with more takes too long to look through while a prompt waits.

_SCHEMA = """
CREATE TABLE shelves (id INTEGER PRIMARY KEY, scope TEXT UNIQUE, size INTEGER DEFAULT 0, stamp TEXT);
CREATE TABLE files (
    id INTEGER PRIMARY KEY, shelf INTEGER, session TEXT, stamp TEXT,
    first_at TEXT, last_at TEXT, title TEXT, size INTEGER, UNIQUE (shelf, session)
);
CREATE INDEX files_by_time ON files (last_at);
CREATE TABLE exchanges (
    number INTEGER PRIMARY KEY AUTOINCREMENT, file INTEGER, id TEXT, at TEXT,
    place INTEGER, start INTEGER, end INTEGER, digest INTEGER, edited TEXT, other_terms TEXT, passages TEXT
);
CREATE INDEX exchanges_by_file ON exchanges (file, place, start, end, digest);
CREATE INDEX exchanges_by_id ON exchanges (id);
CREATE TABLE vectors (
    serial INTEGER PRIMARY KEY AUTOINCREMENT, number INTEGER, model TEXT, shelf INTEGER, signs BLOB,
    rows BLOB, UNIQUE (number, model)
);
"""
_ROW = (
    "SELECT number, exchanges.id, at, scope, session, place, start, end, digest, edited, other_terms,"
    " passages FROM exchanges JOIN files ON files.id = file JOIN shelves ON shelves.id = shelf"
)


class PastSession(NamedTuple):
    name: str
    peer: str | None
    first_at: str  # YYYY-MM-DDTHH:MM:SSZ
    last_at: str
    title: str  # The start of its first prompt.
    exchanges: int


_SPEAKERS = {speaker.value: speaker for speaker in Speaker}  # Many times faster than calling the enum.


class Row(NamedTuple):
    """What the index knows of an exchange."""

    number: int
    id: str
    at: str
    scope: str
    session: str
    place: int  # Among its session's exchanges.
    start: int
    end: int
    digest: int
    edited: str  # A path a line.
    other_terms: str  # Those of its files and commands.
    packed: str  # A line for each passage: its speaker, its width and its distinct terms.

    def passages(self) -> list[tuple[Speaker, int, set[str]]]:
        lines = map(str.split, self.packed.splitlines())
        return [(_SPEAKERS[words[0]], int(words[1]), set(words[2:])) for words in lines]

    def terms(self) -> set[str]:
        return set(self.other_terms.split()).union(*(own for _, _, own in self.passages()))


class HistoryShelves(Postings):
    """The part of the index that one view may see. A shelf is one project's folder."""

    def __init__(self, db: sqlite3.Connection, scopes: Collection[str]) -> None:
        rows = db.execute("SELECT id, scope, size FROM shelves WHERE size > 0")
        super().__init__(db, {shelf: size for shelf, scope, size in rows if scope in scopes})

    def with_numbers(self, numbers: Collection[int]) -> list[Row]:
        return self._rows("number IN (SELECT value FROM json_each(?))", json.dumps(list(numbers)))

    def with_id(self, id: str) -> list[Row]:
        return self._rows("exchanges.id = ?", id)

    def after(self, row: Row) -> list[Row]:
        """The next exchange of the same session, if there is one."""
        file = "(SELECT file FROM exchanges WHERE number = ?)"
        return self._rows(f"file = {file} AND place = ?", row.number, row.place + 1)

    def present(self, session: str, since: str, ids: Collection[str]) -> set[int]:
        """From a time on, the numbers of a session's exchanges and of those with these ids."""
        query = (
            "SELECT number FROM files JOIN exchanges ON files.id = file"
            f" WHERE {self._visible} AND session = ? AND at >= ?"
            " UNION SELECT number FROM exchanges WHERE id IN (SELECT value FROM json_each(?)) AND at >= ?"
        )
        values = session, since, json.dumps(list(ids)), since
        return {number for (number,) in self._db.execute(query, values)}

    def newest(self, limit: int) -> list[Row]:
        return sorted(self.with_numbers(self._newest("number", limit)), key=lambda row: (row.at, row.place))[
            ::-1
        ]

    def edited(self, limit: int) -> list[str]:
        return [path for paths in self._newest("edited", limit) for path in paths.splitlines()]

    def warning_of(self, path: str) -> list[int]:
        """The exchanges that warn about a file of this name, in whichever folder."""
        return self.holders(_warning_term(path))

    def vectors(self, numbers: Collection[int], model: str) -> dict[int, bytes]:
        query = (
            "SELECT number, rows FROM vectors WHERE number IN (SELECT value FROM json_each(?)) AND model = ?"
        )
        return dict(self._db.execute(query, (json.dumps(list(numbers)), model)))

    def sessions(self, limit: int | None, offset: int) -> list[tuple[str, str, str, str, str, int]]:
        query = (
            "SELECT session, scope, first_at, last_at, title, files.size"
            f" FROM files JOIN shelves ON shelves.id = shelf WHERE {self._visible} AND files.size"
            " ORDER BY last_at DESC, session LIMIT ? OFFSET ?"
        )
        return self._db.execute(query, (-1 if limit is None else limit, offset)).fetchall()

    def _newest(self, column: str, limit: int) -> list[Any]:
        """Of the last exchanges of the sessions with the latest turns."""
        query = (
            f"SELECT {column} FROM files INDEXED BY files_by_time CROSS JOIN exchanges ON files.id = file"
            f" WHERE {self._visible} ORDER BY last_at DESC, files.id DESC, place DESC LIMIT ?"
        )
        return [value for (value,) in self._db.execute(query, (limit,))]

    def _rows(self, condition: str, *values: object) -> list[Row]:
        # The plus keeps SQLite from walking a whole shelf.
        return [
            Row(*row) for row in self._db.execute(f"{_ROW} WHERE {condition} AND +{self._visible}", values)
        ]


class HistoryIndex:
    def __init__(self, sessions: SessionFiles, data: Path) -> None:
        name = f"history-{content_id(str(sessions.root))}-v{VERSION}.sqlite3"
        self.database = IndexFile(data / "index" / name, _SCHEMA)
        self.steps = 0  # How many transactions this process has indexed in.
        self._sessions = sessions

    def exists(self) -> bool:
        return self.database.path.exists()

    def ask(self, view: View, question: Callable[[HistoryShelves], T]) -> T:
        scopes = self._sessions.scopes(view)
        return self.database.read(lambda db: question(HistoryShelves(db, scopes)))

    def read(self, row: Row) -> Exchange | None:
        """The exchange from its file; None when the file no longer has it there."""
        try:
            with open(self._sessions.path(row.scope, row.session), "rb") as file:
                file.seek(row.start)
                data = file.read(row.end - row.start)
        except OSError:
            return None
        if digest(data.rstrip()) != row.digest:
            return None
        return self._sessions.parse(row.scope, row.session, data, next(exchanges.spans(data)))

    def refresh(self, view: View, budget_s: float = math.inf, *, thorough: bool = False) -> bool:
        """Index what changed; False when the time ran out. ``thorough`` also finds files edited in place."""
        deadline, scopes = time.monotonic() + budget_s, self._sessions.scopes(view)
        known: dict[str, str] = {}
        if self.exists():
            known = self.database.read(lambda db: dict(db.execute("SELECT scope, stamp FROM shelves")))
        for scope in dict.fromkeys([*scopes, *(known if view.everything else ())]):
            stamp = stamp_of(f"{self._sessions.root}{os.sep}{scope}")
            if (not stamp and scope not in known) or (repr(stamp) == known.get(scope) and not thorough):
                continue
            if not self._refresh_folder(scope, stamp, deadline, hurried=budget_s < 1):
                return False
        return True

    def follow(self, addition: Addition) -> bool:
        """Index an addition without a look at any other file. False if the folder needs one after all."""

        def step(db: sqlite3.Connection) -> bool:
            if self._step(addition.scope, [addition.session], HURRIED_STEP_EXCHANGES, db):
                return False
            values = repr(addition.after), addition.scope, repr(addition.before)
            return (
                db.execute("UPDATE shelves SET stamp = ? WHERE scope = ? AND stamp = ?", values).rowcount > 0
            )

        try:
            return self.database.write(step)
        except StoreError:
            return False

    def sync(
        self, scope: str, sessions: list[str], deadline: float = math.inf, *, hurried: bool = False
    ) -> bool:
        """Bring the index in line with these files, the last one first."""
        while sessions:
            if time.monotonic() >= deadline:
                return False
            with suppress(BusyError):
                room = HURRIED_STEP_EXCHANGES if hurried else STEP_EXCHANGES
                sessions = self.database.write(partial(self._step, scope, sessions, room))
                self.steps += 1
            if sessions and not hurried:
                time.sleep(0.002)  # Lets another writer in.
        return True

    def _refresh_folder(
        self, scope: str, stamp: tuple[int, ...] | None, deadline: float, hurried: bool
    ) -> bool:
        # A change within one tick of the last could leave the stamp as it is, so such a stamp is not kept.
        settled = not stamp or abs(time.time_ns() - stamp[0]) > CLOCK_TICK_NS
        indexed = "FROM files JOIN shelves ON shelves.id = shelf WHERE scope = ?"
        if hurried:
            (count,) = self.database.read(
                lambda db: db.execute(f"SELECT count(*) {indexed}", (scope,)).fetchone()
            )
            if count > HURRIED_FILES:
                return False
        with self.database.turn_at("indexing", 0 if hurried else max(deadline - time.monotonic(), 0)) as ours:
            names = self._sessions.names(scope) if ours else []
            if not ours or (hurried and len(names) > HURRIED_FILES):
                return False
            query = f"SELECT session, files.stamp {indexed}"
            known = self.database.read(lambda db: dict(db.execute(query, (scope,))))
            stamps = {name: stamp_of(self._sessions.path(scope, name)) for name in {*names, *known}}
            changed = [name for name, own in stamps.items() if repr(own) != known.get(name)]
            changed.sort(key=lambda name: stamps[name] or (math.inf,))
            if not self.sync(scope, changed, deadline, hurried=hurried):
                return False
            with suppress(BusyError):
                values = (scope, repr(stamp) if settled else None)
                query = "INSERT INTO shelves (scope, stamp) VALUES (?, ?) ON CONFLICT DO UPDATE SET stamp = ?"
                self.database.write(lambda db: db.execute(query, (*values, values[1])))
            return True

    def _step(self, scope: str, sessions: list[str], room: int, db: sqlite3.Connection) -> list[str]:
        """Index up to ``room`` exchanges, and give the sessions that are not done.

        Files are read within the transaction, so that no writer can bring back what was just forgotten.
        """
        upsert = "INSERT INTO shelves (scope) VALUES (?) ON CONFLICT DO UPDATE SET size = size RETURNING id"
        (shelf,) = db.execute(upsert, (scope,)).fetchone()
        writer, left = _Writer(db, shelf, room), list(sessions)
        while left and writer.room > 0:
            stamp = stamp_of(self._sessions.path(scope, left[-1]))
            try:
                data = self._sessions.read(scope, left[-1])
            except StoreError:
                data = b""
            if writer.put_file(left[-1], stamp, data):
                left.pop()
        writer.postings.finish()
        return left


class _Writer:
    """Adds and deletes one shelf's exchanges."""

    def __init__(self, db: sqlite3.Connection, shelf: int, room: int) -> None:
        self.postings = PostingsWriter(db)
        self.room = room
        self._db = db
        self._shelf = shelf

    def put_file(self, session: str, stamp: tuple[int, ...] | None, data: bytes) -> bool:
        """False when the room ran out first."""
        db, spans = self._db, list(exchanges.spans(data))[::-1]
        title = exchanges.parse(data, spans[0]).title if spans else ""
        times = sorted(span.at for span in spans) or [""]
        (file,) = db.execute(
            "INSERT INTO files VALUES (NULL, ?, ?, NULL, ?, ?, ?, ?) ON CONFLICT DO UPDATE SET"
            " (stamp, first_at, last_at, title, size)"
            " = (NULL, excluded.first_at, excluded.last_at, excluded.title, excluded.size) RETURNING id",
            (self._shelf, session, times[0], times[-1], title, len(spans)),
        ).fetchone()
        present = {digest(data[span.start : span.end].rstrip()): place for place, span in enumerate(spans)}
        query = "SELECT number, digest, place, start, end FROM exchanges WHERE file = ?"
        for number, content, *old in db.execute(query, (file,)).fetchall():
            if (place := present.pop(content, None)) is None:
                self._delete(number)
            elif (new := [place, spans[place].start, spans[place].end]) != old:
                db.execute(
                    "UPDATE exchanges SET place = ?, start = ?, end = ? WHERE number = ?", (*new, number)
                )
        for content, place in present.items():
            if self.room <= 0:
                return False
            self.room -= 1
            self._add(file, place, spans[place], content, exchanges.parse(data, spans[place]))
        if stamp:
            db.execute("UPDATE files SET stamp = ? WHERE id = ?", (repr(stamp), file))
        else:
            db.execute("DELETE FROM files WHERE id = ?", (file,))
        return True

    def _add(self, file: int, place: int, span: Span, content: int, exchange: Exchange) -> None:
        found = passages(exchange)
        commands = (message.command[:200] for message in exchange.messages)
        other = {*terms(" ".join((*exchange.edited[:20], *exchange.read[:10], *commands)))}
        other.update(map(_warning_term, warnings(exchange, found)), map(edit_term, exchange.edited[:50]))
        own = [set(terms(passage.text)) for passage in found]
        lines = (f"{p.speaker} {width(p.text)} {' '.join(its)}" for p, its in zip(found, own, strict=True))
        row = (file, span.id, span.at, place, span.start, span.end, content, "\n".join(exchange.edited[:50]))
        added = self._db.execute(
            f"INSERT INTO exchanges VALUES (NULL{', ?' * 10})", (*row, " ".join(other), "\n".join(lines))
        )
        self.postings.add(added.lastrowid or 0, self._shelf, other.union(*own))

    def _delete(self, number: int) -> None:
        row = Row(*self._db.execute(f"{_ROW} WHERE number = ?", (number,)).fetchone())
        self.postings.delete(number, self._shelf, row.terms())
        self._db.execute("DELETE FROM exchanges WHERE number = ?", (number,))
        self._db.execute("DELETE FROM vectors WHERE number = ?", (number,))


def edit_term(path: str) -> str:
    """The term of the exchanges that edited a file. No word gives such a term."""
    return "@" + "".join(path.split())


def _warning_term(path: str) -> str:
    return "!" + "".join(path.rpartition("/")[2].split())
