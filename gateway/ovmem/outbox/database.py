"""The outbox's file: its connection, transactions and errors."""

import sqlite3
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

from anyio.to_thread import run_sync

from ovmem.errors import StoreError
from ovmem.outbox.migrations import MIGRATIONS, add_new_tables
from ovmem.system import files, locks

BUSY_S = 10

T = TypeVar("T")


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

    async def read(self, query: Callable[[], T]) -> T:
        """Run a short ``query`` that writes nothing. It takes a thread only if it would have to wait.

        A thread costs five times as much as such a query, and no other process can block a reader.
        """
        if not (self._connection and self._lock.acquire(blocking=False)):
            return await run_sync(query)
        try:
            return query()
        finally:
            self._lock.release()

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
        """The connection, for this thread alone. A failure inside is put into words."""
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
        with locks.held(self.path.with_suffix(".lock"), BUSY_S) as ours:
            if not ours:
                raise TimeoutError("another process is still opening it")
            connection = sqlite3.connect(
                files.private_file(self.path), timeout=BUSY_S, isolation_level=None, check_same_thread=False
            )
            connection.executescript(
                "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA secure_delete = ON;"
                "PRAGMA fullfsync = ON"  # On macOS a plain fsync leaves the data in the drive's cache.
            )
            (version,) = connection.execute("PRAGMA user_version").fetchone()
            if version > len(MIGRATIONS):
                connection.close()
                raise StoreError(f"{self.path} was written by a newer ovmem.", fix="Update this copy.")
            for number, migrate in enumerate(MIGRATIONS[version:], version + 1):
                connection.execute("BEGIN IMMEDIATE")
                with connection:
                    migrate(connection)
                    connection.execute(f"PRAGMA user_version = {number}")
            add_new_tables(connection)
        return connection


def among(values: Sequence[object]) -> str:
    """The placeholders for ``IN``."""
    return f"({','.join('?' * len(values))})"
