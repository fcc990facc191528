"""Brings the index in line with one Markdown file, by changed entry.

A file is a set of pages, known by their digests. Only new pages are parsed. The entries of a page
that is gone become orphans: a new page adopts those that it still holds, and the rest are deleted
at the end. Each step is one transaction and looks at the index afresh, so any number of processes
may work on one file, and any of them may be killed.
"""

import hashlib
import json
import os
import sqlite3
import time
from dataclasses import replace

from ovmem.model import Entry, Kind, repeats_start
from ovmem.store import markdown
from ovmem.store.layout import MarkdownFile, content_id
from ovmem.store.postings import PostingsWriter
from ovmem.system import files
from ovmem.text.terms import memory_terms, terms

STEP_BYTES = 100_000
CLOCK_TICK_NS = 20_000_000
SAVE_S = 0.02  # How long a file must stay as it is before many of its entries are dropped.


def digest(data: bytes | memoryview) -> int:
    return int.from_bytes(hashlib.sha1(data, usedforsecurity=False).digest()[:8], signed=True)


def embedded_text(title: str, text: str, tags: str) -> str:
    text = text if repeats_start(title, text) else f"{title}. {text}"
    return f"{text} ({tags.replace(',', ', ')})" if tags else text


def tag_term(tag: str) -> str:
    """The term of the entries that have a tag. No word gives such a term."""
    return f"#{tag}"


def _postings(terms: str, tags: str) -> set[str]:
    return {*terms.split(), *(tag_term(tag) for tag in tags.split(",") if tag)}


class Snapshot:
    """A file as it was read once. An unreadable file counts as empty."""

    def __init__(self, source: MarkdownFile) -> None:
        self.source = source
        self.stamp = stamp_of(source.path)
        # An edit within one tick of the last could leave the stamp as it is, so such a stamp is not kept.
        self._settled = not self.stamp or abs(time.time_ns() - self.stamp[0]) > CLOCK_TICK_NS
        self._data, problem = source.readable()
        self._problem = os.fsencode(problem) or None
        self._read_at = time.monotonic()
        view = memoryview(self._data)
        self._pages = {digest(view[start:end]): (start, end) for start, end in markdown.pages(self._data)}

    def step(self, db: sqlite3.Connection) -> bool | None:
        """Index some of what is new. True when all is done; None when the file must be read again."""
        if stamp_of(self.source.path) != self.stamp:
            return None
        (file,) = db.execute(
            "INSERT INTO files (path) VALUES (?) ON CONFLICT DO UPDATE SET stamp = NULL RETURNING id",
            (os.fsencode(self.source.path),),
        ).fetchone()
        known = {page for (page,) in db.execute("SELECT digest FROM pages WHERE file = ?", (file,))}
        gone = [(file, page) for page in known - self._pages.keys()]
        # An editor that writes in place may be halfway, and the rest about to come back. The file's own
        # time does not tell: ext4 sets it only at the end of a truncation.
        if len(gone) > 1 and time.monotonic() - self._read_at < SAVE_S:
            return False
        db.executemany("DELETE FROM pages WHERE file = ? AND digest = ?", gone)
        db.executemany("UPDATE entries SET page = NULL WHERE file = ? AND page = ?", gone)
        writer, room = _Writer(db, file), STEP_BYTES
        for page, span in self._pages.items():
            if page not in known:
                if room <= 0:
                    writer.postings.finish()
                    return False
                room -= span[1] - span[0]
                db.execute("INSERT INTO pages VALUES (?, ?)", (file, page))
                entries = list(self.source.entries(self._data, span))
                terms(" ".join(memory.text for _, memory in entries[:1000]))  # Stems the new words at once.
                for section, memory in entries:
                    writer.put(memory, self.source.scope_of(section), page)
        writer.delete_orphans()
        writer.postings.finish()
        if self.stamp is None:
            db.execute("DELETE FROM pages WHERE file = ?", (file,))
            db.execute("DELETE FROM files WHERE id = ?", (file,))
        else:
            stamp = repr(self.stamp) if self._settled else None
            db.execute("UPDATE files SET stamp = ?, problem = ? WHERE id = ?", (stamp, self._problem, file))
        return True


def stamp_of(path: str) -> tuple[int, ...] | None:
    try:
        return files.stamp(path)
    except OSError as error:
        return (0, error.errno or 0)  # Reading it will name the cause.


class _Writer:
    """Adds and deletes one file's entries."""

    def __init__(self, db: sqlite3.Connection, file: int) -> None:
        self._db = db
        self._file = file
        self._shelves: dict[tuple[str, Kind], int] = {}
        self.postings = PostingsWriter(db)

    def put(self, memory: Entry, scope: str, page: int) -> None:
        db, file = self._db, self._file
        content = digest(repr((scope, memory)).encode())
        if db.execute(
            "UPDATE entries SET page = ? WHERE number ="
            " (SELECT number FROM entries WHERE file = ? AND page IS NULL AND digest = ?)",
            (page, file, content),
        ).rowcount:
            return
        for number, its_page in db.execute(
            "SELECT number, page FROM entries INDEXED BY entries_by_id WHERE id = ? AND file = ?",
            (memory.id, file),
        ).fetchall():
            if its_page is None:
                self._delete(number)
            else:  # An entry was copied with its comment. Each needs an id of its own.
                memory = replace(memory, id=content_id(scope, memory.date, memory.title, memory.text))
        shelf, terms = self._shelf(scope, memory.kind), memory_terms(memory)
        tags = ",".join(memory.tags)
        text_digest = digest(embedded_text(memory.title, memory.text, tags).encode())
        links = json.dumps([memory.forbids, memory.corrects])
        row = (file, page, shelf, content, text_digest, terms, memory.id, memory.title, memory.text)
        row_end = (memory.origin, memory.peer, memory.date, memory.type, tags, memory.turn, links)
        added = db.execute(f"INSERT INTO entries VALUES (NULL{', ?' * 16})", row + row_end).lastrowid
        self.postings.add(added or 0, shelf, _postings(terms, tags))

    def delete_orphans(self) -> None:
        orphans = "SELECT number FROM entries WHERE file = ? AND page IS NULL"
        for (number,) in self._db.execute(orphans, (self._file,)).fetchall():
            self._delete(number)

    def _delete(self, number: int) -> None:
        db = self._db
        shelf, terms, tags, text_digest = db.execute(
            "DELETE FROM entries WHERE number = ? RETURNING shelf, terms, tags, text_digest", (number,)
        ).fetchone()
        self.postings.delete(number, shelf, _postings(terms, tags))
        db.execute(
            "DELETE FROM vectors WHERE text_digest = :text"
            " AND NOT EXISTS (SELECT 1 FROM entries WHERE text_digest = :text)",
            {"text": text_digest},
        )

    def _shelf(self, scope: str, kind: Kind) -> int:
        if (scope, kind) not in self._shelves:
            (self._shelves[scope, kind],) = self._db.execute(
                "INSERT INTO shelves (scope, kind, size) VALUES (?, ?, 0)"
                " ON CONFLICT DO UPDATE SET size = size RETURNING id",
                (scope, kind),
            ).fetchone()
        return self._shelves[scope, kind]
