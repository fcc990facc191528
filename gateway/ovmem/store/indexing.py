"""Brings an index in line with one file, by changed entry.

A file is a set of pages, known by their digests. Only new pages are parsed. The entries of a page
that is gone become orphans: a new page adopts those that it still holds, and the rest are deleted
at the end. Each step is one transaction and looks at the index afresh, so any number of processes
may work on one file, and any of them may be killed.
"""

import hashlib
import json
import math
import os
import sqlite3
import sys
import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import islice
from typing import NamedTuple, Protocol

from ovmem.model import Kind
from ovmem.store.reader import AMONG, PLACE_BITS, as_json, token
from ovmem.system import files

FILES_PER_S, BYTES_PER_S = 25_000, 1_000_000  # About what a small computer lists, and indexes.
UNHURRIED_S = 1.0
OVERRUN_S = 1.0  # The most by which a busy computer may exceed a budget.
CLOCK_TICK_NS = 20_000_000
SAVE_S = 0.02  # How long a file must stay as it is before many of its entries are dropped.

Stamp = tuple[int, ...] | None
Page = tuple[int, int]  # Where it starts and ends in its file.


class IndexedPassage(NamedTuple):
    terms: str  # Apart by white space.
    length: int
    embedded: str  # The text under whose hash its vector is cached. Empty for one that gets no vector.


class Document(NamedTuple):
    """An entry as an index takes it. The keys and passages are read only if the entry is new."""

    scope: str
    kind: Kind
    id: str
    spare_id: str  # Taken if another entry of the file has the id.
    at: str
    label: str
    fields: list[object]  # Whatever the source wants back, as JSON can hold it.
    keys: Iterable[str]
    passages: Iterable[IndexedPassage]
    text_digest: int = 0  # If the fields do not hold the text.


class SourceFile(Protocol):
    @property
    def path(self) -> str: ...

    def read(self, offset: int) -> tuple[bytes, str]:
        """What can be searched of the file from ``offset`` on, and why that is not all of it."""

    def pages(self, data: bytes) -> Iterable[Page]: ...

    def documents(self, data: bytes, page: Page) -> Iterator[Document]: ...


class OwnWrite(NamedTuple):
    """A change that this process made to a file."""

    appended_to: Stamp  # The file's stamp before, if bytes were only added to its end.
    stamp: Stamp


class Budget:
    """What a caller may spend on indexing.

    Work is counted in bytes, so that a busy computer gives the same answers as an idle one, only later.
    Waiting for another writer is counted by the clock.
    """

    def __init__(self, seconds: float = math.inf) -> None:
        self.is_hurried = seconds < UNHURRIED_S  # Then it starts no listing or page that would overrun it.
        self.most_files = int(seconds * FILES_PER_S) + 100 if self.is_hurried else sys.maxsize
        self.bytes = seconds * BYTES_PER_S
        self._seconds, self._wait_deadline = seconds, time.monotonic() + seconds

    @property
    def wait_s(self) -> float:
        return max(self._wait_deadline - time.monotonic(), 0)

    @property
    def is_spent(self) -> bool:
        return self.bytes <= 0 or time.monotonic() > self._work_deadline

    @cached_property
    def _work_deadline(self) -> float:
        """Counted from when there first is work, or listing a slow disk could use up every budget."""
        return time.monotonic() + self._seconds + OVERRUN_S


def digest(data: bytes) -> int:
    return int.from_bytes(hashlib.sha1(data, usedforsecurity=False).digest()[:8], signed=True)


def page_digest(page: bytes) -> int:
    """Blank lines at the end do not count: they are added when another entry follows."""
    return digest(page.rstrip())


def stamp_of(path: str) -> Stamp:
    try:
        return files.stamp(path)
    except OSError as error:
        return (0, error.errno or 0)  # Reading it will name the cause.


def is_settled(stamp: Stamp) -> bool:
    """Whether a further change will change the stamp. Within one tick of the clock it may not."""
    return not stamp or abs(time.time_ns() - stamp[0]) > CLOCK_TICK_NS


def is_indexed(db: sqlite3.Connection, folder: str, path: str) -> bool:
    query = "SELECT 1 FROM files WHERE folder = ? AND path = ? AND stamp = ?"
    return bool(db.execute(query, (folder, os.fsencode(path), repr(stamp_of(path)))).fetchone())


class FileUpdate:
    """The indexing of a file as it was read once. One that is unreadable, or None, counts as empty."""

    def __init__(
        self, db: sqlite3.Connection, folder: str, path: str, file: SourceFile | None, own: OwnWrite | None
    ) -> None:
        self.path = path
        self.is_too_large = False  # Whether the last step stopped at a page that was.
        self._file = file
        self._name = folder, os.fsencode(path)
        self._stamp = stamp_of(path) if file else None
        own = own if own and own.stamp == self._stamp else None
        self._keeps_stamp = bool(own) or is_settled(self._stamp)
        # After an append, only the last page and those that follow it can have changed.
        last_page = (
            "SELECT start, place FROM files JOIN pages ON file = files.id"
            " WHERE folder = ? AND path = ? AND stamp = ? ORDER BY start DESC LIMIT 1"
        )
        last = own and db.execute(last_page, (*self._name, repr(own.appended_to))).fetchone()
        self._offset: int = last[0] if last else 0
        self._first_place: int = last[1] if last else 0
        self._data, self._problem = file.read(self._offset) if file and self._stamp else (b"", "")
        self._saved_by = 0 if own else time.monotonic() + SAVE_S

    def is_current(self) -> bool:
        """Whether a later transaction may go on with it. Else it could bring back what was forgotten."""
        return not self._offset and (not self._file or stamp_of(self.path) == self._stamp)

    def step(self, writer: "Writer", budget: Budget, until: float) -> bool:
        """Index new pages until that moment, as far as the budget goes. True when all is done."""
        db = writer.db
        (file,) = db.execute(
            "INSERT INTO files (folder, path) VALUES (?, ?)"
            " ON CONFLICT DO UPDATE SET stamp = stamp RETURNING id",
            self._name,
        ).fetchone()
        query = "SELECT digest, id, place, start, end FROM pages WHERE file = ? AND start >= ?"
        known = {row[0]: row[1:] for row in db.execute(query, (file, self._offset))}
        gone = [(file, known[page][0]) for page in known.keys() - self._pages.keys()]
        # An editor that writes in place may be halfway, and the rest about to come back. The file's own
        # time does not tell: ext4 sets it only at the end of a truncation.
        if len(gone) > 1 and self._stamp and time.monotonic() < self._saved_by:
            return False
        db.executemany("DELETE FROM pages WHERE file = ? AND id = ?", gone)
        db.executemany("UPDATE entries SET page = NULL WHERE file = ? AND page = ?", gone)
        moved = [(*at, known[p][0]) for p, at in self._pages.items() if p in known and known[p][1:] != at]
        db.executemany("UPDATE pages SET place = ?, start = ?, end = ? WHERE id = ?", moved)
        new = [(page, *at) for page, at in self._pages.items() if page not in known]
        for done, (page, place, start, end) in enumerate(new):
            self.is_too_large = budget.is_hurried and end - start > budget.bytes
            if self.is_too_large or (done and (budget.is_spent or time.monotonic() > until)):
                return False
            budget.bytes -= end - start
            row = file, page, place, start, end
            (id,) = db.execute("INSERT INTO pages VALUES (NULL, ?, ?, ?, ?, ?) RETURNING id", row).fetchone()
            assert self._file
            for document in self._file.documents(self._data, (start - self._offset, end - self._offset)):
                writer.put(document, file, id)
        writer.delete_orphans(file)
        budget.bytes -= 500 + len(self._data) // 100  # For the file's row, and for hashing its pages.
        if self._stamp:
            stamp, problem = repr(self._stamp) if self._keeps_stamp else None, os.fsencode(self._problem)
            # The part before the offset keeps its problem.
            update = "UPDATE files SET stamp = ?, problem = coalesce(?, iif(?, problem, NULL)) WHERE id = ?"
            db.execute(update, (stamp, problem or None, self._offset, file))
        else:
            db.execute("DELETE FROM files WHERE id = ?", (file,))
        return True

    @cached_property
    def _pages(self) -> dict[int, tuple[int, int, int]]:
        """By digest: each page's place among the file's pages, its start and its end."""
        pages = self._file.pages(self._data) if self._file and self._data else ()
        return {
            page_digest(self._data[start:end]): (place, self._offset + start, self._offset + end)
            for place, (start, end) in enumerate(pages, self._first_place)
        }


class Writer:
    """Adds and deletes entries within one transaction, which must end with ``finish``."""

    def __init__(self, db: sqlite3.Connection) -> None:
        self.db = db
        self._partitions: dict[tuple[str, Kind], int] = {}
        self._totals = defaultdict[int, Counter[str]](Counter)  # By partition: the changes to its row,
        self._counts = defaultdict[int, Counter[str]](Counter)  # and those to its terms' counts.
        self._added: list[tuple[int, str]] = []
        self._deleted: list[tuple[int, str]] = []
        self._released: set[int] = set()  # The hashes of deleted passages.

    def put(self, document: Document, file: int, page: int) -> None:
        db, id = self.db, document.id
        fields = json.dumps(document.fields, ensure_ascii=False, separators=(",", ":"))
        content = digest(
            repr((document.scope, id, document.at, document.label, document.text_digest, fields)).encode()
        )
        if db.execute(
            "UPDATE entries SET page = ? WHERE number ="
            " (SELECT number FROM entries WHERE file = ? AND page IS NULL AND digest = ?)",
            (page, file, content),
        ).rowcount:
            return
        same_id = "SELECT number, page FROM entries INDEXED BY entries_by_id WHERE id = ? AND file = ?"
        for number, its_page in db.execute(same_id, (document.id, file)).fetchall():
            if its_page is None:
                self._delete(number)
            else:  # An entry was copied with its comment.
                id = document.spare_id
        partition = self._partition(document.scope, document.kind)
        row = file, page, partition, content, id, document.at, document.label, fields
        number = db.execute(f"INSERT INTO entries VALUES (NULL{', ?' * len(row)})", row).lastrowid or 0
        db.executemany(
            "INSERT INTO keys VALUES (?, ?, ?)", [(k, partition, number) for k in {*document.keys}]
        )
        passages = [
            (number << PLACE_BITS | place, digest(embedded.encode()) if embedded else None, length, terms)
            for place, (terms, length, embedded) in enumerate(islice(document.passages, 1 << PLACE_BITS))
        ]
        db.executemany("INSERT INTO passages VALUES (?, ?, ?, ?)", passages)
        self._totals[partition].update(_totals(passages))
        for passage, _, _, terms in passages:
            self._counts[partition].update(distinct := set(terms.split()))
            self._added.append((passage, _tokens(partition, distinct)))

    def delete_orphans(self, file: int) -> None:
        orphans = "SELECT number FROM entries WHERE file = ? AND page IS NULL"
        for (number,) in self.db.execute(orphans, (file,)).fetchall():
            self._delete(number)

    def finish(self) -> None:
        db = self.db
        # Together and in order, because FTS5 writes a segment whenever another statement comes between.
        deletion = "INSERT INTO postings (postings, rowid, tokens) VALUES ('delete', ?, ?)"
        db.executemany(deletion, sorted(self._deleted))
        db.executemany("INSERT INTO postings (rowid, tokens) VALUES (?, ?)", self._added)
        db.executemany(
            "UPDATE partitions SET size = size + ?, passages = passages + ?, length = length + ?"
            " WHERE id = ?",
            [(by["size"], by["passages"], by["length"], id) for id, by in self._totals.items()],
        )
        for partition, counts in self._counts.items():
            db.executemany(
                "INSERT INTO counts VALUES (?, ?, ?)"
                " ON CONFLICT DO UPDATE SET passages = passages + excluded.passages",
                ((partition, term, change) for term, change in counts.items() if change),
            )
            db.executemany(
                "DELETE FROM counts WHERE partition = ? AND term = ? AND passages = 0",
                ((partition, term) for term, change in counts.items() if change < 0),
            )
        db.execute(
            f"DELETE FROM vectors WHERE hash {AMONG}"
            " AND NOT EXISTS (SELECT 1 FROM passages WHERE hash = vectors.hash)",
            (as_json(self._released),),
        )

    def _delete(self, number: int) -> None:
        db = self.db
        (partition,) = db.execute(
            "DELETE FROM entries WHERE number = ? RETURNING partition", (number,)
        ).fetchone()
        db.execute("DELETE FROM keys WHERE entry = ?", (number,))
        db.execute("DELETE FROM signs WHERE entry = ?", (number,))
        passages = db.execute(
            "DELETE FROM passages WHERE number >= ? AND number < ? RETURNING number, hash, length, terms",
            (number << PLACE_BITS, (number + 1) << PLACE_BITS),
        ).fetchall()
        self._totals[partition].subtract(_totals(passages))
        for passage, hash, _, terms in passages:
            self._counts[partition].subtract(distinct := set(terms.split()))
            self._deleted.append((passage, _tokens(partition, distinct)))
            self._released.add(hash)

    def _partition(self, scope: str, kind: Kind) -> int:
        if (scope, kind) not in self._partitions:
            (self._partitions[scope, kind],) = self.db.execute(
                "INSERT INTO partitions VALUES (NULL, ?, ?, 0, 0, 0)"
                " ON CONFLICT DO UPDATE SET size = size RETURNING id",
                (scope, kind),
            ).fetchone()
        return self._partitions[scope, kind]


def _totals(passages: list[tuple[int, int | None, int, str]]) -> dict[str, int]:
    return {"size": 1, "passages": len(passages), "length": sum(passage[2] for passage in passages)}


def _tokens(partition: int, terms: Iterable[str]) -> str:
    return " ".join([token(partition, term) for term in terms])
