"""An index's SQLite file. It is derived, so one that is missing or damaged is simply made anew."""

import os
import sqlite3
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import TypeVar

from ovmem.errors import StoreError
from ovmem.store import postings
from ovmem.system import files, locks

T = TypeVar("T")

BUSY_WAIT_S = 0.5

# With any other error, it is the file that is at fault.
_NOT_DAMAGE = {
    getattr(sqlite3, f"SQLITE_{name}")
    for name in ("CANTOPEN", "FULL", "IOERR", "NOMEM", "PERM", "PROTOCOL", "READONLY", "TOOBIG")
}


class BusyError(StoreError):
    """Another process is writing to the index."""


class IndexFile:
    """One connection reads and one writes, so a search never queues behind indexing."""

    def __init__(self, path: Path, schema: str) -> None:
        self.path = path
        self._schema = schema + postings.SCHEMA
        self.generation = 0  # Changes when the file was made anew, and entry numbers start over.
        self._inode: int | None = None
        self._connections: dict[str, tuple[int, sqlite3.Connection]] = {}
        self._locks = {"BEGIN": threading.Lock(), "BEGIN IMMEDIATE": threading.Lock()}
        self._opening = threading.Lock()

    def read(self, job: Callable[[sqlite3.Connection], T]) -> T:
        return self._run("BEGIN", job)

    def write(self, job: Callable[[sqlite3.Connection], T]) -> T:
        return self._run("BEGIN IMMEDIATE", job)

    def drop_log(self) -> None:
        """Empty the write-ahead log, which still holds the text of deleted rows."""
        self._remove_other_versions()
        with suppress(BusyError):
            self.write(lambda db: db.executescript("PRAGMA wal_checkpoint(TRUNCATE)"))

    @contextmanager
    def turn_at(self, job: str, wait_s: float) -> Iterator[bool]:
        """Whether this thread is the one, of all processes, to do a long job now."""
        with ExitStack() as stack:
            try:
                ours = stack.enter_context(
                    locks.held(self.path.with_name(f".{self.path.stem}.{job}.lock"), wait_s)
                )
            except OSError as error:
                fix = "Check its folder's permissions and the free disk space."
                raise StoreError(
                    f"The index {self.path} cannot be used: {error.strerror}.", fix=fix
                ) from error
            yield ours

    def __del__(self) -> None:
        while self._connections:
            self._connections.popitem()[1][1].close()

    def _run(self, begin: str, job: Callable[[sqlite3.Connection], T]) -> T:
        with self._locks[begin]:
            try:
                try:
                    return self._transact(begin, job)
                except sqlite3.DatabaseError as error:
                    if _code(error) in _NOT_DAMAGE or _code(error) == sqlite3.SQLITE_BUSY:
                        raise
                    self._discard(begin)
                    return self._transact(begin, job)
            except (sqlite3.DatabaseError, OSError) as error:
                if _code(error) == sqlite3.SQLITE_BUSY:
                    raise BusyError(f"The index {self.path} is busy.", fix="Try again.") from error
                fix = "Check its folder's permissions and the free disk space. It is safe to delete."
                raise StoreError(f"The index {self.path} cannot be used: {error}.", fix=fix) from error

    def _transact(self, begin: str, job: Callable[[sqlite3.Connection], T]) -> T:
        with self._connect(begin) as db:
            db.execute(begin)
            return job(db)

    def _discard(self, role: str) -> None:
        with self._opening:
            generation, db = self._connections.pop(role)
            db.close()  # Windows cannot delete an open file.
            stamp = files.stamp(self.path)
            if generation == self.generation and stamp and stamp[-1] == self._inode:  # Not replaced yet.
                self.path.unlink(missing_ok=True)

    def _connect(self, role: str) -> sqlite3.Connection:
        with self._opening:
            if not (stamp := files.stamp(self.path)):
                self._create()
                self._inode, stamp = None, files.stamp(self.path)
            if stamp and stamp[-1] != self._inode:
                self._inode = stamp[-1]
                self.generation += 1
            generation, db = self._connections.get(role, (0, None))
            if db and generation == self.generation:
                return db
            if db:
                db.close()
            db = sqlite3.connect(
                self.path, timeout=BUSY_WAIT_S, isolation_level=None, check_same_thread=False
            )
            self._connections[role] = self.generation, db
            db.executescript("PRAGMA synchronous=NORMAL; PRAGMA secure_delete=ON; PRAGMA temp_store=MEMORY;")
            if role == "BEGIN":  # The system's cache serves all sessions; this one is a copy in each.
                db.execute("PRAGMA cache_size=-256")
            return db

    def _create(self) -> None:
        with locks.held(self.path.with_name(".lock")):
            if self.path.exists():
                return
            draft = self.path.with_suffix(".draft")
            for name in (f"{self.path}-wal", f"{self.path}-shm", draft, f"{draft}-wal", f"{draft}-shm"):
                Path(name).unlink(missing_ok=True)
            db = sqlite3.connect(files.private_file(draft))
            try:
                # By this number the model's process tells the file from an earlier one at the same path.
                birth = f"PRAGMA user_version={int.from_bytes(os.urandom(4)) >> 1};"
                db.executescript(f"PRAGMA journal_mode=WAL; BEGIN; {birth} {self._schema} COMMIT;")
            finally:
                db.close()
            os.replace(draft, self.path)
        self._remove_other_versions()

    def _remove_other_versions(self) -> None:
        """Nothing keeps those up to date, so they would hold on to what is forgotten."""
        name = self.path.name
        for file in self.path.parent.glob(f"{name.rpartition('-v')[0]}-v*.sqlite3*"):
            if not file.name.startswith(name):
                with suppress(OSError):  # Windows cannot delete one that is open.
                    file.unlink()


def _code(error: Exception) -> int:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF
