"""Which stored memories have a copy on a server, and what that copy says."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass

from ovmem.model import Entry
from ovmem.outbox.database import OutboxFile, among
from ovmem.outbox.queue import FILES, Queue, State, in_state

FOLDER = "memories/notes"
_UNSENT = in_state(State.WAITING, State.ASIDE)


@dataclass(frozen=True)
class Copy:
    login: str
    target: str  # Its path under the user's folder.
    file: str
    peer: str | None
    memory: str
    digest: str  # Empty once deleted.


def digest(memory: Entry | None) -> str:
    return hashlib.sha256(ascii((memory.title, memory.text)).encode()).hexdigest()[:16] if memory else ""


def target_of(uri: str) -> str:
    """The path under the user's folder."""
    return uri.split("/", 4)[-1]


class Copies:
    def __init__(self, db: OutboxFile, queue: Queue) -> None:
        self._db = db
        self._queue = queue

    def files(self) -> list[tuple[str, str | None]]:
        return self._db.rows("SELECT DISTINCT file, peer FROM copies")

    def in_file(self, file: str) -> list[Copy]:
        return self._select("file = ?", file)

    def of(self, memory: Entry) -> list[Copy]:
        return self._select("memory = ? AND peer IS ?", memory.id, memory.peer)

    def at(self, targets: Sequence[str]) -> list[Copy]:
        return self._select(f"target IN {among(targets)}", *targets)

    def update(self, copy: Copy, new_digest: str, content: str) -> None:
        """Queue the new content, or the copy's deletion when there is none."""
        with self._db.transaction():
            values = (copy.login, copy.target, copy.file, copy.peer, copy.memory, new_digest)
            self._db.run("INSERT OR REPLACE INTO copies VALUES (?, ?, ?, ?, ?, ?)", *values)
            self.replace_queued(copy.login, copy.target, content)

    def replace_queued(self, login: str, target: str, content: str) -> None:
        """Make this the only queued change to the file. It inherits any doubt, so it cannot be overtaken."""
        earlier = f"{_UNSENT} AND stream = ? AND login = ? AND target = ?"
        with self._db.transaction():
            (doubt_until,) = self._db.rows(
                f"SELECT max(doubt_until) FROM queue WHERE {earlier}", FILES, login, target
            )[0]
            self._db.run(f"DELETE FROM queue WHERE {earlier}", FILES, login, target)
            self._queue.add(login, FILES, "write" if content else "delete", target, content=content)
            self._db.run("UPDATE queue SET doubt_until = ? WHERE id = last_insert_rowid()", doubt_until)

    def being_deleted(self) -> set[str]:
        sql = f"SELECT target FROM queue WHERE {_UNSENT} AND stream = ? AND kind = 'delete'"
        return {target for (target,) in self._db.rows(sql, FILES)}

    def _select(self, condition: str, *values: object) -> list[Copy]:
        return [Copy(*row) for row in self._db.rows(f"SELECT * FROM copies WHERE {condition}", *values)]
