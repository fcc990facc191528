"""How far each conversation has been read, and which messages have been met."""

import json
import os
import time
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from filelock import BaseFileLock, FileLock, Timeout

from ovmem.outbox.database import OutboxFile
from ovmem.system import files

# What became of a message. Only a `local` one, met while there was no server, may be sent later.
Fate = Literal["queued", "local", "off"]

KEEP_S = 30 * 86400


@dataclass
class Session:
    name: str  # The server session's id.
    cwd: str
    transcript: str = ""
    route: str | None = None  # A login, "local" or "off", as of its latest event.
    owner: str | None = None  # The gateway that serves it.
    open: bool = True
    byte_offset: int = 0
    anchor: int = 0
    messages: int = 0  # How many have been queued.
    commits: int = 0
    diary_due: bool = False
    digest: dict[str, Any] = field(default_factory=dict)


COLUMNS = ", ".join(Session.__annotations__)


class Sessions:
    def __init__(self, db: OutboxFile, locks: Path) -> None:
        self._db = db
        self._locks = locks
        self._presence: BaseFileLock | None = None

    def get(self, name: str) -> Session | None:
        return next(iter(self._select("name = ?", name)), None)

    def save(self, session: Session) -> None:
        *values, digest = vars(session).values()
        sql = f"INSERT OR REPLACE INTO sessions ({COLUMNS}, updated) VALUES ({'?, ' * len(values)}?, ?)"
        self._db.run(sql, *values, json.dumps(digest), time.time())

    def diary_written(self, session: Session) -> None:
        sql = "UPDATE sessions SET diary_due = 0 WHERE name = ? AND digest = ?"
        self._db.run(sql, session.name, json.dumps(session.digest))

    def all(self) -> list[Session]:
        return self._select("1")

    def unfinished(self) -> list[Session]:
        return self._select("open OR diary_due")

    def fate(self, message_id: str) -> Fate | None:
        rows = self._db.rows("SELECT fate FROM seen WHERE id = ?", message_id)
        return rows[0][0] if rows else None

    def meet(self, message_id: str, session: str, fate: Fate) -> None:
        """A message stays known for as long as the last session that met it, which may be a fork."""
        self._db.run("INSERT OR REPLACE INTO seen VALUES (?, ?, ?)", message_id, session, fate)

    def presence(self) -> str:
        """A name whose lock this process holds until it ends, however it ends."""
        if self._presence is None:
            with self._db.transaction():
                self._presence = self._presence or self._lock(f"gateway-{os.urandom(8).hex()}").acquire().lock
        return Path(self._presence.lock_file).name

    def is_present(self, owner: str) -> bool:
        try:
            with self._lock(owner).acquire(blocking=False):
                return False
        except Timeout:
            return True

    def prune(self) -> None:
        """Forget old sessions that have no transcript any more, and the locks of gateways that have ended."""
        old = self._select("NOT open AND updated < ?", time.time() - KEEP_S)
        if gone := [session.name for session in old if not os.path.exists(session.transcript)]:
            with self._db.transaction():
                for table, column in (("sessions", "name"), ("seen", "session")):
                    sql = f"DELETE FROM {table} WHERE {column} IN (SELECT value FROM json_each(?))"
                    self._db.run(sql, json.dumps(gone))
        with self._db.transaction():  # So that no lock is removed between its creation and its taking.
            for lock in self._locks.glob("gateway-*"):
                if not self.is_present(lock.name):
                    with suppress(OSError):
                        lock.unlink()

    def _lock(self, name: str) -> BaseFileLock:
        return FileLock(files.private_folder(self._locks) / name, mode=0o600, thread_local=False)

    def _select(self, condition: str, *values: object) -> list[Session]:
        rows = self._db.rows(f"SELECT {COLUMNS} FROM sessions WHERE {condition}", *values)
        return [Session(*row[:-1], digest=json.loads(row[-1])) for row in rows]  # type: ignore[misc]
