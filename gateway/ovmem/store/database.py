"""An SQLite file that can be done without, so one that is missing or damaged is made anew."""

import math
import os
import sqlite3
import threading
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path
from typing import TypeVar

from ovmem.errors import StoreError
from ovmem.system import files, locks

T = TypeVar("T")

BUSY_WAIT_S = 0.5
IDLE_READERS = 2


class BusyError(StoreError):
    """Another thread or process is writing to the file."""


class DamageError(sqlite3.DatabaseError):
    """Damage that SQLite itself does not notice."""

    sqlite_errorcode = sqlite3.SQLITE_CORRUPT


class Database:
    """Each transaction has a connection to itself, so a search never queues behind indexing."""

    def __init__(self, path: Path, schema: str) -> None:
        self.path = path
        self.generation = 1  # Changes when the file was made anew, and its row numbers start over.
        self._schema = schema
        self._paths = [path]  # Of all files that a connection opens, its main one first.
        self._inodes: list[int | None] = []
        self._idle: dict[bool, list[sqlite3.Connection]] = {False: [], True: []}  # Readers and the writer.
        self._writing = threading.Lock()
        self._opening = threading.Lock()

    def read(self, job: Callable[[sqlite3.Connection], T]) -> T:
        return self._run(job, BUSY_WAIT_S, writes=False)

    def write(self, job: Callable[[sqlite3.Connection], T], wait_s: float = BUSY_WAIT_S) -> T:
        """Raises ``BusyError`` if another writer is still at work after ``wait_s``."""
        while wait_s == math.inf:
            with suppress(BusyError):
                return self.write(job)
        if not self._writing.acquire(timeout=wait_s):
            raise self._busy()
        try:
            return self._run(job, wait_s, writes=True)
        finally:
            self._writing.release()

    def drop_log(self) -> None:
        """Empty the write-ahead log, which still holds deleted rows."""
        with suppress(BusyError):
            self.write(lambda db: db.executescript("PRAGMA wal_checkpoint(TRUNCATE)"))

    def __del__(self) -> None:
        self._close_idle()

    def _run(self, job: Callable[[sqlite3.Connection], T], wait_s: float, *, writes: bool) -> T:
        try:
            try:
                return self._transact(job, wait_s, writes)
            except sqlite3.DatabaseError as error:
                if not is_damage(error):
                    raise
                self._discard()
                return self._transact(job, wait_s, writes)
        except (sqlite3.DatabaseError, OSError) as error:
            if _code(error) == sqlite3.SQLITE_BUSY:
                raise self._busy() from error
            fix = "Check its folder's permissions and the free disk space. It is safe to delete."
            raise StoreError(f"{self.path} cannot be used: {error}.", fix=fix) from error

    def _transact(self, job: Callable[[sqlite3.Connection], T], wait_s: float, writes: bool) -> T:
        with self._opening:
            self._notice_new_files()
            generation, idle = self.generation, self._idle[writes]
            db = idle.pop() if idle else self._connect(writes)
        try:
            if writes:
                db.execute(f"PRAGMA busy_timeout={int(wait_s * 1000)}")
            with db:
                db.execute("BEGIN IMMEDIATE" if writes else "BEGIN")
                return job(db)
        finally:
            with self._opening:
                if generation == self.generation and len(idle) < IDLE_READERS:
                    idle.append(db)
                else:
                    db.close()

    def _notice_new_files(self) -> None:
        inodes = self._present_inodes()
        if None in inodes or inodes != self._inodes:
            self._close_idle()
            if None in inodes:
                with locks.held(self.path.with_name(".lock")):
                    self._create()
            self.generation += bool(self._inodes)  # Opening it for the first time is no change.
            self._inodes = self._present_inodes()

    def _connect(self, writes: bool) -> sqlite3.Connection:
        db = sqlite3.connect(self._paths[0], BUSY_WAIT_S, isolation_level=None, check_same_thread=False)
        try:
            # The system caches the file anyway, so a reader's large cache would only be a copy.
            self._prepare(db, cache_kib=2000 if writes else 256)
        except sqlite3.DatabaseError:
            db.close()
            raise
        return db

    def _prepare(self, db: sqlite3.Connection, cache_kib: int) -> None:
        db.executescript(f"PRAGMA synchronous=NORMAL; PRAGMA cache_size=-{cache_kib};")
        db.executescript("PRAGMA secure_delete=ON; PRAGMA temp_store=MEMORY;")
        if not file_id(db):
            raise DamageError("it is empty")

    def _discard(self) -> None:
        with self._opening:
            self._close_idle()  # Windows cannot delete an open file.
            if self._present_inodes() == self._inodes:  # No other process has replaced it yet.
                self._delete()

    def _create(self) -> None:
        if not self.path.exists():
            create(self.path, self._schema)

    def _delete(self) -> None:
        self.path.unlink(missing_ok=True)

    def _present_inodes(self) -> list[int | None]:
        return [stamp[-1] if (stamp := files.stamp(path)) else None for path in self._paths]

    def _close_idle(self) -> None:
        for idle in self._idle.values():
            while idle:
                idle.pop().close()

    def _busy(self) -> BusyError:
        return BusyError(f"{self.path} is busy.", fix="Try again.")


def create(path: Path, schema: str, id: int | None = None) -> None:
    """Make a whole file appear at once. ``file_id`` gives its id, which is random by default."""
    id = id or int.from_bytes(os.urandom(3)) + 1
    draft = path.with_suffix(".draft")
    for name in (f"{path}-wal", f"{path}-shm", draft, f"{draft}-wal", f"{draft}-shm"):
        Path(name).unlink(missing_ok=True)
    with closing(sqlite3.connect(files.private_file(draft))) as db:
        db.executescript(f"PRAGMA journal_mode=WAL; BEGIN; PRAGMA user_version={id}; {schema} COMMIT;")
    os.replace(draft, path)


def file_id(db: sqlite3.Connection, schema: str = "main") -> int:
    return int(db.execute(f"PRAGMA {schema}.user_version").fetchone()[0])


def is_damage(error: Exception) -> bool:
    """Whether the file is at fault, and not the query, the disk or another process."""
    return _code(error) in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)


def _code(error: Exception) -> int:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF
