"""Items on their way to a server, in order within each stream.

A stream is one server session, or FILES for memories written and deleted. An item is `waiting`
until the server has it, or `aside` if it never will. A message is kept a little longer, so that a
failed extraction can be repeated: `delivered`, then `extracting`, then gone or `failed`.
"""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from ovmem.outbox.database import OutboxFile, among

Action = Literal["message", "commit", "write", "delete"]

FILES = "files"
BATCH_MESSAGES = 100  # The server's limit.
BATCH_TOKENS = 200_000  # Under the 1 MB that proxies commonly allow.


@dataclass(frozen=True)
class Item:
    id: int
    kind: Action
    target: str  # A message's uuid; a file's URI, or its path under the user's folder.
    body: dict[str, Any]
    strikes: int  # How often a working server refused it.
    doubt_until: float | None  # Set while the server may have it; until then it may yet arrive there.


@dataclass(frozen=True)
class Backlog:
    login: str
    url: str
    owner: str | None
    state: str
    reason: str | None
    count: int


def by_state(backlog: Sequence[Backlog]) -> dict[str, int]:
    states = ("waiting", "aside", "extracting", "failed")
    return {state: sum(part.count for part in backlog if part.state == state) for state in states}


class Queue:
    def __init__(self, db: OutboxFile) -> None:
        self._db = db

    def add(self, login: str, stream: str, kind: Action, target: str = "", **body: object) -> None:
        tokens = len(str(body.get("content", "")).encode()) // 4
        self._db.run(
            "INSERT INTO queue (login, stream, kind, target, tokens, body) VALUES (?, ?, ?, ?, ?, ?)",
            *(login, stream, kind, target, tokens, json.dumps(body)),
        )

    def add_commit(self, stream: str, *, from_tokens: int = 0) -> tuple[bool, int]:
        """Queue a commit if the stream holds that much without one. Gives whether, and the tokens left."""
        rows = self._db.rows(
            "SELECT login, sum(tokens) FROM queue"
            " WHERE state IN ('waiting', 'delivered') AND stream = ?1 AND kind = 'message' AND id > ("
            "  SELECT coalesce(max(id), 0) FROM queue"
            "  WHERE state = 'waiting' AND stream = ?1 AND kind = 'commit'"
            " ) GROUP BY login",
            stream,
        )
        pending = int(sum(tokens for _, tokens in rows))
        if pending < from_tokens:
            return False, pending
        for login, _ in rows:
            self.add(login, stream, "commit")
        return bool(rows), 0

    def has_work(self, url: str) -> bool:
        sql = (
            "SELECT 1 FROM queue JOIN logins ON login = logins.id"
            " WHERE state IN ('waiting', 'extracting') AND url = ? LIMIT 1"
        )
        return bool(self._db.rows(sql, url))

    def streams(self, logins: Sequence[str]) -> list[str]:
        sql = f"SELECT stream FROM queue WHERE state = 'waiting' AND login IN {among(logins)}"
        return [stream for (stream,) in self._db.rows(f"{sql} GROUP BY stream ORDER BY min(id)", *logins)]

    def next_batch(self, logins: Sequence[str], stream: str) -> list[Item]:
        """What one request can carry. Items in doubt come by themselves, and a once-refused one alone."""
        rows = self._db.rows(
            "SELECT id, kind, target, body, strikes, doubt_until, tokens FROM queue"
            f" WHERE state = 'waiting' AND stream = ? AND login IN {among(logins)} ORDER BY id LIMIT ?",
            *(stream, *logins, BATCH_MESSAGES),
        )
        batch: list[Item] = []
        total = 0
        for number, kind, target, body, strikes, doubt_until, tokens in rows:
            total += tokens
            if batch:
                first = batch[0]
                alike = first.kind == kind == "message" and bool(first.doubt_until) == bool(doubt_until)
                if not alike or first.strikes or total > BATCH_TOKENS:
                    break
            batch.append(Item(number, kind, target, json.loads(body), strikes, doubt_until))
        return batch

    def doubt(self, items: Sequence[Item], until: float | None) -> None:
        self._change(items, "UPDATE queue SET doubt_until = ?", until)

    def acknowledge(self, items: Sequence[Item]) -> None:
        if items and items[0].kind == "message":
            self._change(items, "UPDATE queue SET state = 'delivered', doubt_until = NULL")
        else:
            self._change(items, "DELETE FROM queue")

    def strike(self, items: Sequence[Item]) -> None:
        self._change(items, "UPDATE queue SET strikes = strikes + 1")

    def set_aside(self, items: Sequence[Item], reason: str) -> None:
        self._change(items, "UPDATE queue SET state = 'aside', reason = ?", reason)

    def committed(self, commit: Item, logins: Sequence[str], stream: str, task: str | None) -> None:
        with self._db.transaction():
            self._db.run(
                "UPDATE queue SET state = 'extracting', task = ?"
                f" WHERE state = 'delivered' AND stream = ? AND login IN {among(logins)}",
                *(task or "", stream, *logins),
            )
            self.acknowledge([commit])
            if not task:
                self.extracted("")

    def tasks(self, logins: Sequence[str]) -> list[str]:
        sql = f"SELECT DISTINCT task FROM queue WHERE state = 'extracting' AND login IN {among(logins)}"
        return [task for (task,) in self._db.rows(sql, *logins)]

    def extracted(self, task: str) -> None:
        self._db.run("DELETE FROM queue WHERE state = 'extracting' AND task = ?", task)

    def extraction_failed(self, task: str, reason: str) -> None:
        sql = "UPDATE queue SET state = 'failed', reason = ? WHERE state = 'extracting' AND task = ?"
        self._db.run(sql, reason, task)

    def retry(self) -> int:
        """Put back what was set aside, or not extracted: that goes to a session which lacks it."""
        if not self._db.exists():
            return 0
        with self._db.transaction():
            self._db.run("UPDATE queue SET stream = stream || '-again' WHERE state = 'failed'")
            stuck = self._db.rows(
                "SELECT id, stream FROM queue WHERE state IN ('aside', 'failed') ORDER BY id"
            )
            for number, _ in stuck:  # As new rows: a batch in doubt must stay first in its stream.
                self._db.run(
                    "INSERT INTO queue (login, stream, kind, target, tokens, body)"
                    " SELECT login, stream, kind, target, tokens, body FROM queue WHERE id = ?",
                    number,
                )
                self._db.run("DELETE FROM queue WHERE id = ?", number)
            for stream in {stream for _, stream in stuck}:
                self.add_commit(stream)
        return len(stuck)

    def discard(self, logins: Sequence[str]) -> int:
        """Drop what was set aside or not extracted, and what belongs to any other login."""
        sql = f"DELETE FROM queue WHERE state IN ('aside', 'failed') OR login NOT IN {among(logins)}"
        return self._db.run(sql, *logins) if self._db.exists() else 0

    def rewrite_messages(self, change: Callable[[str, str | None], str]) -> None:
        """Pass each kept message's text and peer through ``change``. One left empty is dropped."""
        for number, stored in self._db.rows("SELECT id, body FROM queue WHERE kind = 'message'"):
            body = json.loads(stored)
            text = change(body["content"], body.get("peer_id"))
            if not text.strip():
                self._db.run("DELETE FROM queue WHERE id = ?", number)
            elif text != body["content"]:
                self._db.run(
                    "UPDATE queue SET body = ? WHERE id = ?", json.dumps(body | {"content": text}), number
                )

    def backlog(self) -> list[Backlog]:
        rows = self._db.rows(
            "SELECT login, url, owner, state, reason, count(*) FROM queue JOIN logins ON login = logins.id"
            " WHERE state IN ('waiting', 'aside', 'extracting', 'failed') GROUP BY login, state, reason"
        )
        return [Backlog(*row) for row in rows]

    def _change(self, items: Sequence[Item], statement: str, *values: object) -> None:
        self._db.run(f"{statement} WHERE id IN {among(items)}", *values, *(item.id for item in items))
