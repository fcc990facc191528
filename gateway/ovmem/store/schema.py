"""An index's two SQLite files: the index itself, and the cache of vectors that outlives its versions.

The index records which entries have their vectors in the cache. So both files hold the same random
number, and an index that was made for another cache counts as damaged.

SQLite commits the two files one after the other, the main one first, and a reader, a crash or a full disk
may come between. So the cache is the main file: the index never records a vector that is not saved yet,
and never forgets a passage whose vector is not deleted yet.
"""

import os
import sqlite3
import time
from contextlib import closing, suppress
from pathlib import Path

from ovmem.store.database import DamageError, Database, create, file_id, is_damage
from ovmem.system import files

VERSION = 1  # Part of the index's file name. Raise it when the schema, a parser or the terms change.

# A partition is the entries of one kind in one project. A page is the part of a file that is parsed
# again when it changes. An entry's label is a memory's type or an exchange's branch.
_SCHEMA = """
CREATE TABLE files (
    id INTEGER PRIMARY KEY, folder TEXT, path BLOB, stamp TEXT, problem BLOB, UNIQUE (folder, path)
);
CREATE INDEX faulty_files ON files (folder) WHERE problem NOT NULL;
CREATE TABLE pages (
    id INTEGER PRIMARY KEY, file INTEGER, digest INTEGER, place INTEGER, start INTEGER, end INTEGER
);
CREATE INDEX pages_by_file ON pages (file, start);
CREATE TABLE partitions (
    id INTEGER PRIMARY KEY, scope TEXT, kind TEXT, size INTEGER, passages INTEGER, length INTEGER,
    UNIQUE (scope, kind)
);
CREATE TABLE entries (
    number INTEGER PRIMARY KEY AUTOINCREMENT, file INTEGER, page INTEGER, partition INTEGER,
    digest INTEGER, id TEXT, at TEXT, label TEXT, fields TEXT
);
CREATE INDEX entries_by_page ON entries (file, page, digest);
CREATE INDEX entries_by_id ON entries (id);
CREATE INDEX entries_by_time ON entries (partition, at, number, file);
CREATE INDEX entries_by_label ON entries (partition, label, at);
CREATE TABLE keys (
    key TEXT, partition INTEGER, entry INTEGER, PRIMARY KEY (key, partition, entry)
) WITHOUT ROWID;
CREATE INDEX keys_by_entry ON keys (entry);
CREATE TABLE passages (number INTEGER PRIMARY KEY, hash INTEGER, length INTEGER, terms TEXT);
CREATE INDEX passages_by_hash ON passages (hash);
CREATE VIRTUAL TABLE postings USING fts5(tokens, content='', detail=none, columnsize=0, tokenize=ascii);
CREATE TABLE counts (
    partition INTEGER, term TEXT, passages INTEGER, PRIMARY KEY (partition, term)
) WITHOUT ROWID;
CREATE TABLE signs (
    serial INTEGER PRIMARY KEY AUTOINCREMENT, entry INTEGER, model TEXT, partition INTEGER, bits BLOB,
    UNIQUE (entry, model)
);
CREATE INDEX signs_by_partition ON signs (partition);
CREATE TABLE cache_state (swept INTEGER);
INSERT INTO cache_state VALUES (0);
"""
_CACHE_SCHEMA = "CREATE TABLE vectors (hash INTEGER, model TEXT, vector BLOB, UNIQUE (hash, model));"


class IndexDatabase(Database):
    def __init__(self, folder: Path, former: Path) -> None:
        """``former`` is where ovmem 0.2 keeps the same index, without the end ``-v8.sqlite3``."""
        super().__init__(folder / f"index-{VERSION}.sqlite3", _SCHEMA)
        self.cache_path = folder / "vectors-1.sqlite3"
        self._paths = [self.cache_path, self.path]
        self._former = former

    def other_versions(self) -> list[Path]:
        """The files of the indexes that other versions of ovmem keep of the same entries."""
        ours = self.path.parent.glob("index-*.sqlite3*")
        former = self._former.parent.glob(f"{self._former.name}-v*.sqlite3*")
        return [path for path in (*ours, *former) if not path.name.startswith(self.path.name)]

    def remove_other_versions(self, unused_s: float = 0.0) -> bool:
        """Delete them, unless one was written to within ``unused_s``. Whether there were any to delete."""
        others = self.other_versions()
        written_ns = [stamp[0] for stamp in map(files.stamp, others) if stamp]
        if not written_ns or (unused_s and max(written_ns) / 1e9 > time.time() - unused_s):
            return False
        for path in others:
            with suppress(OSError):  # Windows cannot delete one that is open.
                path.unlink()
        return True

    def _prepare(self, db: sqlite3.Connection, cache_kib: int) -> None:
        super()._prepare(db, cache_kib=128)
        db.execute("ATTACH CAST(? AS TEXT) AS ix", (os.fsencode(self.path),))
        db.executescript(f"PRAGMA ix.synchronous=NORMAL; PRAGMA ix.cache_size=-{cache_kib};")
        db.execute("PRAGMA ix.secure_delete=ON")
        if file_id(db) != file_id(db, "ix"):
            raise DamageError("it was made for another cache of vectors")

    def _create(self) -> None:
        if not self.cache_path.exists():
            self.path.unlink(missing_ok=True)
            create(self.cache_path, _CACHE_SCHEMA)
        if not self.path.exists():
            cache_id = None  # With a damaged cache, the first connection has both files made anew.
            with suppress(sqlite3.DatabaseError), closing(sqlite3.connect(self.cache_path)) as cache:
                cache_id = file_id(cache)
            create(self.path, _SCHEMA, cache_id)

    def _delete(self) -> None:
        """The cache goes only if it is damaged too."""
        super()._delete()
        try:
            with closing(sqlite3.connect(self.cache_path)) as cache:
                sound = file_id(cache) and cache.execute("PRAGMA quick_check(1)").fetchone() == ("ok",)
        except sqlite3.DatabaseError as error:
            sound = not is_damage(error)
        if not sound:
            self.cache_path.unlink(missing_ok=True)
