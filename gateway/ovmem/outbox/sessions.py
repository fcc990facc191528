"""How far each conversation has been read, and which messages have been met."""

import json
import os
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NamedTuple

from ovmem.model import Session
from ovmem.outbox.database import OutboxFile
from ovmem.system import locks

# What became of a message. Only a `local` one, met while there was no server, may be sent later.
Fate = Literal["queued", "local", "off"]

KEEP_S = 30 * 86400


@dataclass
class SessionRecord:
    name: str  # The server session's id.
    host: str  # Its prefix.
    id: str  # The host's.
    cwd: str
    subagent: bool = False
    transcript: str = ""
    route: str | None = None  # A login, "local" or "off", as of its latest event. None while it is held.
    owner: str | None = None  # The gateway that serves it.
    open: bool = True
    byte_offset: int = 0
    anchor: int = 0
    messages: int = 0  # How many have been queued.
    commits: int = 0
    has_secrets: bool = False
    diary_day: str = ""  # Where its diary entry is.
    settled: dict[str, Any] | None = None

    @property
    def session(self) -> Session:
        return Session(self.name, self.id, bool(self.subagent), self.transcript)


class Seen(NamedTuple):
    fate: Fate
    turn: str  # Empty unless it has been given to the history.


COLUMNS = ", ".join(SessionRecord.__annotations__)
_UNFILED = "SELECT session FROM unfiled UNION SELECT session FROM unfiled_v2"
_ABOUT_SESSIONS = ("sessions", "seen", "facts", "turns", "unsummarised", "summary_tries", "proposed")


class Sessions:
    def __init__(self, db: OutboxFile, lock_folder: Path) -> None:
        self._db = db
        self._locks = lock_folder

    def get(self, name: str) -> SessionRecord | None:
        return next(iter(self._select("name = ?", name)), None)

    def with_id(self, id: str) -> list[SessionRecord]:
        """By the host's id, without subagents."""
        return self._select("id = ? AND NOT subagent", id)

    def save(self, record: SessionRecord) -> None:
        *values, settled = vars(record).values()
        sql = f"INSERT OR REPLACE INTO sessions ({COLUMNS}, updated) VALUES ({'?, ' * len(values)}?, ?)"
        self._db.run(sql, *values, json.dumps(settled), time.time())

    def note_diary_day(self, name: str, day: str) -> None:
        self._db.run("UPDATE sessions SET diary_day = ? WHERE name = ?", day, name)

    def of_projects(self, peers: Sequence[str]) -> list[str]:
        """The names of their sessions."""
        theirs = "json_extract(settled, '$.project.peer') IN (SELECT value FROM json_each(?))"
        return [record.name for record in self._select(theirs, json.dumps(peers))]

    def turns_met(self, name: str) -> list[str]:
        """Those that a fork has copied are among them. Slow: an index would add half to the file's growth."""
        return [turn for (turn,) in self._db.rows("SELECT DISTINCT turn FROM seen WHERE session = ?", name)]

    def unfinished(self) -> list[SessionRecord]:
        """Those that are open, or have messages to file."""
        names = f"SELECT name FROM sessions WHERE open UNION {_UNFILED}"
        return self._select(f"name IN ({names})")

    def seen(self, message_id: str) -> Seen | None:
        rows = self._db.rows("SELECT fate, turn FROM seen WHERE id = ?", message_id)
        return Seen(*rows[0]) if rows else None

    def fate(self, message_id: str) -> Fate | None:
        return seen.fate if (seen := self.seen(message_id)) else None

    def meet(self, message_id: str, session: str, fate: Fate, turn: str = "") -> None:
        """A message stays known for as long as the last session that met it, which may be a fork."""
        self._db.run(
            "INSERT INTO seen VALUES (?1, ?2, ?3, ?4)"
            " ON CONFLICT DO UPDATE SET session = ?2, fate = ?3, turn = max(turn, ?4)",
            *(message_id, session, fate, turn),
        )

    def is_present(self, owner: str) -> bool:
        """Whether the gateway that holds the lock of this name is alive."""
        with locks.held(self._locks / owner, 0) as free:
            return not free

    def prune(self) -> None:
        """Forget old sessions that have no transcript any more, and the locks of gateways that have ended."""
        old = self._select(f"NOT open AND updated < ? AND name NOT IN ({_UNFILED})", time.time() - KEEP_S)
        if gone := [session.name for session in old if not os.path.exists(session.transcript)]:
            with self._db.transaction():
                for table in _ABOUT_SESSIONS:
                    column = "name" if table == "sessions" else "session"
                    sql = f"DELETE FROM {table} WHERE {column} IN (SELECT value FROM json_each(?))"
                    self._db.run(sql, json.dumps(gone))
        for lock in self._locks.glob("gateway-*"):
            if not self.is_present(lock.name):
                with suppress(OSError):
                    lock.unlink()

    def _select(self, condition: str, *values: object) -> list[SessionRecord]:
        rows = self._db.rows(f"SELECT {COLUMNS} FROM sessions WHERE {condition}", *values)
        return [SessionRecord(*row[:-1], settled=json.loads(row[-1])) for row in rows]  # type: ignore[misc]
