"""The derived index: keeps up with the Markdown files, and answers questions about them.

A shelf is the entries of one kind and one scope. Every question names its shelves.
"""

import json
import math
import os
import sqlite3
import time
from collections.abc import Callable, Collection, Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from ovmem.model import Entry, Kind, View
from ovmem.store.database import BusyError, IndexFile
from ovmem.store.indexing import Snapshot, stamp_of
from ovmem.store.layout import MEMORIES, UNKNOWN_PROJECT, Layout, MarkdownFile, content_id, scopes_of
from ovmem.store.postings import Postings

T = TypeVar("T")

VERSION = 9  # Part of the file's name. Raise it when the schema, the parser or the terms change.
IMAGINED_ENTRIES = 30  # Join every store's statistics, so that a word is still rare in a store of one.

_SCHEMA = """
CREATE TABLE files (id INTEGER PRIMARY KEY, path BLOB UNIQUE, stamp TEXT, problem BLOB);
CREATE TABLE pages (file INTEGER, digest INTEGER, PRIMARY KEY (file, digest)) WITHOUT ROWID;
CREATE TABLE shelves (id INTEGER PRIMARY KEY, scope TEXT, kind TEXT, size INTEGER, UNIQUE (scope, kind));
CREATE TABLE entries (
    number INTEGER PRIMARY KEY AUTOINCREMENT, file INTEGER, page INTEGER, shelf INTEGER,
    digest INTEGER, text_digest INTEGER, terms TEXT,
    id TEXT, title TEXT, text TEXT, origin TEXT, peer TEXT, date TEXT, type TEXT, tags TEXT, turn TEXT,
    links TEXT
);
CREATE INDEX entries_by_page ON entries (file, page, digest);
CREATE INDEX entries_by_id ON entries (id);
CREATE INDEX entries_by_text ON entries (text_digest);
CREATE INDEX entries_by_date ON entries (shelf, date);
CREATE INDEX entries_by_type ON entries (shelf, type, date);
CREATE TABLE vectors (text_digest INTEGER, model TEXT, vector BLOB, UNIQUE (text_digest, model));
"""
_ROW = (
    "SELECT number, terms, entries.id, title, text, origin, path, peer, date, type, tags, turn, links"
    " FROM entries JOIN files ON files.id = file"
)


class Indexed(NamedTuple):
    number: int  # Larger for one that was indexed later.
    terms: str
    entry: Entry


class Index:
    def __init__(self, layout: Layout, data: Path) -> None:
        name = content_id(str(layout.root), str(layout.four_mem))
        self.database = IndexFile(data / "index" / f"{name}-v{VERSION}.sqlite3", _SCHEMA)
        self.patience_s = math.inf  # How long a search waits for indexing.
        self._layout = layout
        self._deferred: dict[str, object] = {}  # Files too big for a prompt's time, with their stamps.

    def refresh(self, budget_s: float = math.inf, *, diary: bool = True) -> bool | None:
        """Index what changed. True when done, False when the time ran out, None with nothing stored.

        Each turn changes the diary, so a caller that will not read it can leave it out.
        """
        deadline = time.monotonic() + budget_s
        present = {
            s.path: (s, stamp) for s in self._layout.sources(diary=diary) if (stamp := stamp_of(s.path))
        }
        if not present and not self.database.path.exists():
            return None
        known = self.database.read(lambda db: db.execute("SELECT path, stamp FROM files").fetchall())
        generation = self.database.generation
        stamps = {os.fsdecode(path): stamp for path, stamp in known}
        gone = [path for path in stamps if path not in present and (diary or path.endswith(MEMORIES))]
        stale = [(MarkdownFile(path, UNKNOWN_PROJECT), None) for path in gone]
        changed = [(s, stamp) for s, stamp in present.values() if repr(stamp) != stamps.get(s.path)]
        changed.sort(key=lambda pair: pair[1][-2])  # Small files first.
        done = True
        for source, stamp in (*stale, *changed):
            deferred = budget_s < math.inf and self._deferred.get(source.path, ()) == stamp
            if deferred or not self._sync(source, deadline):
                self._deferred[source.path] = stamp
                done = False
            else:
                self._deferred.pop(source.path, None)
        if self.database.generation != generation:  # It was found damaged, and is empty again.
            self._deferred.clear()
            return self.refresh(deadline - time.monotonic(), diary=diary)
        return done

    def is_current(self, source: MarkdownFile) -> bool:
        query = "SELECT 1 FROM files WHERE path = ? AND stamp = ? AND problem IS NULL"
        wanted = (os.fsencode(source.path), repr(stamp_of(source.path)))
        return self.database.read(lambda db: db.execute(query, wanted).fetchone() is not None)

    def problems(self) -> list[str]:
        query = "SELECT problem FROM files WHERE problem NOT NULL ORDER BY path"
        return self.database.read(lambda db: [os.fsdecode(problem) for (problem,) in db.execute(query)])

    def ask(self, view: View, question: "Callable[[Shelves], T]", *kinds: Kind) -> T:
        """Answer from one consistent state; may ask twice. With no ``kinds``, it sees the memories."""
        generation = self.database.generation
        answer = self.database.read(lambda db: question(Shelves(db, view, kinds or (Kind.MEMORY,))))
        if self.database.generation != generation:  # It was found damaged, and is empty again.
            self.refresh(self.patience_s)
            answer = self.database.read(lambda db: question(Shelves(db, view, kinds or (Kind.MEMORY,))))
        return answer

    def _sync(self, source: MarkdownFile, deadline: float) -> bool:
        snapshot = None
        while time.monotonic() < deadline:
            snapshot = snapshot or Snapshot(source)
            try:
                outcome = self.database.write(snapshot.step)
            except BusyError:
                continue
            if outcome:
                return True
            if outcome is None:
                snapshot = None
            time.sleep(0.002)  # Lets another writer in.
        return False


class Shelves(Postings):
    """The part of the index that one view may see."""

    def __init__(self, db: sqlite3.Connection, view: View, kinds: Collection[Kind]) -> None:
        scopes = {kind: scopes_of(view, kind) for kind in kinds}
        sizes = {
            shelf: size
            for shelf, scope, kind, size in db.execute("SELECT * FROM shelves WHERE size > 0")
            if kind in scopes and (view.everything or scope in (scopes[kind] or ()))
        }
        super().__init__(db, sizes)

    def newest(self, *, type: str | None = None, since: str = "", limit: int | None = None) -> list[Entry]:
        where = ("" if type is None else " AND type = :type") + (" AND date >= :since" if since else "")
        values = {"type": type, "since": since, "limit": -1 if limit is None else limit}
        # Shelf by shelf, so that SQLite reads each in the order of its index and stops at the limit.
        query = f"{_ROW} WHERE shelf = :shelf{where} ORDER BY date DESC, number DESC LIMIT :limit"
        found = [e for s in self.sizes for e in _entries(self._db.execute(query, {**values, "shelf": s}))]
        found.sort(key=lambda row: (row.entry.date or "", row.number), reverse=True)
        return [row.entry for row in found[:limit]]

    def on(self, date: str) -> list[Entry]:
        rows = self._db.execute(f"{_ROW} WHERE {self._visible} AND date = ? ORDER BY title", (date,))
        return [row.entry for row in _entries(rows)]

    def with_ids(self, ids: Iterable[str]) -> list[Entry]:
        return [row.entry for row in self._among("entries.id", list(ids))]

    def with_numbers(self, numbers: Collection[int]) -> list[Indexed]:
        return self._among("number", list(numbers))

    def _among(self, column: str, values: Sequence[object]) -> list[Indexed]:
        # The plus keeps SQLite from walking a whole shelf.
        query = f"{_ROW} WHERE {column} IN (SELECT value FROM json_each(?)) AND +{self._visible}"
        return _entries(self._db.execute(query, (json.dumps(values),)))


def _entries(rows: Iterable[Any]) -> list[Indexed]:
    return [
        Indexed(
            number,
            terms,
            Entry(
                id,
                title,
                text,
                origin,
                os.fsdecode(path),
                peer,
                date,
                type,
                _tags(tags),
                turn,
                *map(tuple, json.loads(links)),
            ),
        )
        for number, terms, id, title, text, origin, path, peer, date, type, tags, turn, links in rows
    ]


def _tags(joined: str) -> tuple[str, ...]:
    return tuple(joined.split(",")) if joined else ()
