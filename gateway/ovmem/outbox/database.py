"""The outbox's file: schema, transactions and errors."""

import sqlite3
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock

from ovmem.errors import StoreError
from ovmem.system import files

BUSY_S = 10

# Append only: `user_version` counts how many of these a file has had.
MIGRATIONS = [
    """
    CREATE TABLE logins (
        id TEXT PRIMARY KEY, url TEXT NOT NULL, owner TEXT,
        confirmed INTEGER NOT NULL DEFAULT 0, not_before REAL NOT NULL DEFAULT 0);
    CREATE TABLE queue (
        id INTEGER PRIMARY KEY AUTOINCREMENT, login TEXT NOT NULL, stream TEXT NOT NULL,
        kind TEXT NOT NULL, target TEXT NOT NULL, tokens INTEGER NOT NULL,
        state TEXT NOT NULL DEFAULT 'waiting', strikes INTEGER NOT NULL DEFAULT 0,
        doubt_until REAL, task TEXT, reason TEXT, body TEXT NOT NULL);
    CREATE INDEX queue_by_state ON queue (state, stream, id);
    CREATE TABLE sessions (
        name TEXT PRIMARY KEY, cwd TEXT NOT NULL, transcript TEXT NOT NULL, route TEXT, owner TEXT,
        open INTEGER NOT NULL, byte_offset INTEGER NOT NULL, anchor INTEGER NOT NULL,
        messages INTEGER NOT NULL, commits INTEGER NOT NULL,
        digest TEXT NOT NULL, diary_due INTEGER NOT NULL, updated REAL NOT NULL);
    CREATE TABLE seen (id TEXT PRIMARY KEY, session TEXT NOT NULL, fate TEXT NOT NULL) WITHOUT ROWID;
    CREATE TABLE copies (
        login TEXT NOT NULL, target TEXT NOT NULL, file TEXT NOT NULL, peer TEXT, memory TEXT NOT NULL,
        digest TEXT NOT NULL, PRIMARY KEY (target, login));
    CREATE INDEX copies_by_memory ON copies (memory)
    """,
]


class OutboxFile:
    """Safe to share between threads. Reading a file that does not exist does not create it."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._connection: sqlite3.Connection | None = None
        self._lock = threading.RLock()

    def exists(self) -> bool:
        return self._connection is not None or self.path.is_file()

    def rows(self, sql: str, *parameters: object) -> list[Any]:
        if not self.exists():
            return []
        with self._connected() as connection:
            return connection.execute(sql, parameters).fetchall()

    def run(self, sql: str, *parameters: object) -> int:
        """Gives the number of rows changed."""
        with self._connected() as connection:
            return connection.execute(sql, parameters).rowcount

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """On disk when the outermost one ends."""
        with self._connected() as connection:
            if connection.in_transaction:
                yield
                return
            connection.execute("BEGIN IMMEDIATE")
            with connection:
                yield

    def erase_deleted(self) -> None:
        """Leave no deleted text in the write-ahead log."""
        self.rows("PRAGMA wal_checkpoint(TRUNCATE)")

    def close(self) -> None:
        with self._lock:
            if self._connection:
                self._connection.close()
                self._connection = None

    @contextmanager
    def _connected(self) -> Iterator[sqlite3.Connection]:
        try:
            with self._lock:
                self._connection = self._connection or self._open()
                yield self._connection
        except (sqlite3.Error, OSError) as error:
            fix = "Make its folder writable and free some space; turns are read again once that is done."
            if type(error) is sqlite3.DatabaseError:
                fix = "It is damaged: move it away, and ovmem starts a new one."
            raise StoreError(f"Cannot use {self.path}: {error}.", fix=fix) from error

    def _open(self) -> sqlite3.Connection:
        # SQLite does not wait for its turn when two processes switch a new file to WAL.
        with FileLock(files.private_file(self.path.with_suffix(".lock")), timeout=BUSY_S, mode=0o600):
            connection = sqlite3.connect(
                files.private_file(self.path), timeout=BUSY_S, isolation_level=None, check_same_thread=False
            )
            connection.executescript(
                "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA secure_delete = ON"
            )
            (version,) = connection.execute("PRAGMA user_version").fetchone()
            if version > len(MIGRATIONS):
                connection.close()
                raise StoreError(f"{self.path} was written by a newer ovmem.", fix="Update this copy.")
            for number, script in enumerate(MIGRATIONS[version:], version + 1):
                connection.executescript(f"BEGIN; {script}; PRAGMA user_version = {number}; COMMIT")
        return connection


def among(values: Sequence[object]) -> str:
    """The placeholders for ``IN``."""
    return f"({','.join('?' * len(values))})"
