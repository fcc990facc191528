"""Items on their way to a server, in order within each stream.

A stream is one server session, or FILES for files to delete. A message is kept a little
after the server has it, so that a failed extraction can be repeated. TRANSITIONS has every change of state.
"""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import Enum, StrEnum, auto
from functools import cache
from typing import Any, Literal, NamedTuple

from ovmem.outbox.database import OutboxFile, among

Action = Literal["message", "commit", "delete"]


class State(StrEnum):
    WAITING = "waiting"
    DELIVERED = "delivered"  # A message that the server has, and that no commit covers yet.
    EXTRACTING = "extracting"
    ASIDE = "aside"  # A working server refuses it.
    FAILED = "failed"  # Its extraction did.


class Step(Enum):
    STORED = auto()  # A message has arrived.
    CARRIED_OUT = auto()  # Any other item has.
    REFUSED = auto()
    COMMITTED = auto()
    EXTRACTED = auto()
    NOT_EXTRACTED = auto()
    RETRIED = auto()
    DISCARDED = auto()


# For each step, the states that it applies to and the one that it leads to. None is the item's end.
TRANSITIONS: dict[Step, tuple[tuple[State, ...], State | None]] = {
    Step.STORED: ((State.WAITING,), State.DELIVERED),
    Step.CARRIED_OUT: ((State.WAITING,), None),
    Step.REFUSED: ((State.WAITING,), State.ASIDE),
    Step.COMMITTED: ((State.DELIVERED,), State.EXTRACTING),
    Step.EXTRACTED: ((State.EXTRACTING,), None),
    Step.NOT_EXTRACTED: ((State.EXTRACTING,), State.FAILED),
    Step.RETRIED: ((State.ASIDE, State.FAILED), State.WAITING),
    Step.DISCARDED: ((State.ASIDE, State.FAILED), None),
}
REPORTED = (State.WAITING, State.ASIDE, State.EXTRACTING, State.FAILED)


@cache
def in_state(*states: State) -> str:
    """An SQL condition."""
    return "state IN ({})".format(", ".join(f"'{state}'" for state in states))


FILES = "files"
BATCH_MESSAGES = 100  # The server's limit.
BATCH_TOKENS = 200_000  # Under the 1 MB that proxies commonly allow.


class Item(NamedTuple):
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
    state: State
    reason: str | None
    count: int
    of_memories: int  # How many of them change a memory. The others are of conversations.


class KeptMessage(NamedTuple):
    session: str
    turn: str
    peer: str | None
    text: str


def by_state(backlog: Sequence[Backlog]) -> dict[State, int]:
    return {state: sum(part.count for part in backlog if part.state == state) for state in REPORTED}


class Queue:
    def __init__(self, db: OutboxFile) -> None:
        self._db = db

    def add(
        self, login: str, stream: str, kind: Action, target: str = "", turn: str = "", **body: object
    ) -> None:
        tokens = len(str(body.get("content", "")).encode()) // 4
        self._db.run(
            "INSERT INTO queue (login, stream, kind, target, tokens, body, turn)"
            " VALUES (?, ?, ?, ?, ?, ?, ?)",
            *(login, stream, kind, target, tokens, json.dumps(body), turn),
        )

    def add_deletion(self, login: str, uri: str) -> None:
        self.add(login, FILES, "delete", uri)

    def waiting_deletions(self) -> set[str]:
        sql = f"SELECT target FROM queue WHERE {in_state(State.WAITING, State.ASIDE)} AND stream = ?"
        return {target for (target,) in self._db.rows(f"{sql} AND kind = 'delete'", FILES)}

    def add_commit(self, stream: str, *, from_tokens: int = 0) -> tuple[bool, int]:
        """Queue a commit if the stream holds that much without one. Gives whether, and the tokens left."""
        rows = self._db.rows(
            "SELECT login, sum(tokens) FROM queue"
            f" WHERE {in_state(State.WAITING, State.DELIVERED)} AND stream = ?1"
            " AND kind = 'message' AND id > ("
            "  SELECT coalesce(max(id), 0) FROM queue"
            f"  WHERE {in_state(State.WAITING)} AND stream = ?1 AND kind = 'commit'"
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
            f" WHERE {in_state(State.WAITING, State.EXTRACTING)} AND url = ? LIMIT 1"
        )
        return bool(self._db.rows(sql, url))

    def streams(self, logins: Sequence[str]) -> list[str]:
        sql = f"SELECT stream FROM queue WHERE {in_state(State.WAITING)} AND login IN {among(logins)}"
        return [stream for (stream,) in self._db.rows(f"{sql} GROUP BY stream ORDER BY min(id)", *logins)]

    def next_batch(self, logins: Sequence[str], stream: str) -> list[Item]:
        """What one request can carry. Items in doubt come by themselves, and a once-refused one alone."""
        rows = self._db.rows(
            "SELECT id, kind, target, body, strikes, doubt_until, tokens FROM queue"
            f" WHERE {in_state(State.WAITING)} AND stream = ? AND login IN {among(logins)}"
            " ORDER BY id LIMIT ?",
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
        step = Step.STORED if items and items[0].kind == "message" else Step.CARRIED_OUT
        self._take(step, f"id IN {among(items)}", *(item.id for item in items), doubt_until=None)

    def strike(self, items: Sequence[Item]) -> None:
        self._change(items, "UPDATE queue SET strikes = strikes + 1")

    def set_aside(self, items: Sequence[Item], reason: str) -> None:
        self._take(Step.REFUSED, f"id IN {among(items)}", *(item.id for item in items), reason=reason)

    def committed(self, commit: Item, logins: Sequence[str], stream: str, task: str | None) -> None:
        with self._db.transaction():
            self._take(
                Step.COMMITTED, f"stream = ? AND login IN {among(logins)}", stream, *logins, task=task or ""
            )
            self.acknowledge([commit])
            if not task:
                self.extracted("")

    def tasks(self, logins: Sequence[str]) -> list[str]:
        sql = (
            f"SELECT DISTINCT task FROM queue WHERE {in_state(State.EXTRACTING)} AND login IN {among(logins)}"
        )
        return [task for (task,) in self._db.rows(sql, *logins)]

    def extracted(self, task: str) -> None:
        self._take(Step.EXTRACTED, "task = ?", task)

    def extraction_failed(self, task: str, reason: str) -> None:
        self._take(Step.NOT_EXTRACTED, "task = ?", task, reason=reason)

    def retry(self) -> int:
        """Put back what was set aside, or not extracted: that goes to a session which lacks it."""
        if not self._db.exists():
            return 0
        states, target = TRANSITIONS[Step.RETRIED]
        with self._db.transaction():
            self._db.run(f"UPDATE queue SET stream = stream || '-again' WHERE {in_state(State.FAILED)}")
            stuck = self._db.rows(f"SELECT id, stream FROM queue WHERE {in_state(*states)} ORDER BY id")
            for number, _ in stuck:  # As new rows: a batch in doubt must stay first in its stream.
                self._db.run(
                    "INSERT INTO queue (state, login, stream, kind, target, tokens, body, turn)"
                    " SELECT ?, login, stream, kind, target, tokens, body, turn FROM queue WHERE id = ?",
                    *(target, number),
                )
                self._db.run("DELETE FROM queue WHERE id = ?", number)
            for stream in {stream for _, stream in stuck}:
                self.add_commit(stream)
        return len(stuck)

    def discard(self, logins: Sequence[str]) -> None:
        """Drop what was set aside or not extracted, and what belongs to any other login."""
        if self._db.exists():
            self._take(Step.DISCARDED, "1")
            self._db.run(f"DELETE FROM queue WHERE login NOT IN {among(logins)}", *logins)

    def messages(self) -> list[KeptMessage]:
        rows = self._db.rows("SELECT stream, turn, body FROM queue WHERE kind = 'message'")
        bodies = ((stream, turn, json.loads(body)) for stream, turn, body in rows)
        return [
            KeptMessage(stream, turn, body.get("peer_id"), body["content"]) for stream, turn, body in bodies
        ]

    def rewrite_messages(self, change: Callable[[str, str | None], str]) -> None:
        """Pass each kept message's text and peer through ``change``. One left empty is dropped."""
        self._rewrite(change, "1")

    def _rewrite(self, change: Callable[[str, str | None], str], condition: str, *values: object) -> None:
        sql = f"SELECT id, body FROM queue WHERE kind = 'message' AND {condition}"
        for number, stored in self._db.rows(sql, *values):
            body = json.loads(stored)
            text = change(body["content"], body.get("peer_id"))
            if not text.strip():
                self._db.run("DELETE FROM queue WHERE id = ?", number)
            elif text != body["content"]:
                self._db.run(
                    "UPDATE queue SET body = ? WHERE id = ?", json.dumps(body | {"content": text}), number
                )

    def waiting_turns(self, logins: Sequence[str]) -> set[str]:
        sql = f"SELECT turn FROM queue WHERE {in_state(State.WAITING)} AND login IN {among(logins)}"
        return {turn for (turn,) in self._db.rows(sql, *logins) if turn}

    def rewrite_turn(self, turn: str, change: Callable[[str], str]) -> None:
        """Pass each text of a turn that has not been sent through ``change``."""
        unsent = f"{in_state(State.WAITING)} AND doubt_until IS NULL AND turn = ?"
        with self._db.transaction():
            self._rewrite(lambda text, _: change(text), unsent, turn)

    def backlog(self) -> list[Backlog]:
        """Memories that a server has yet to hear of count as items."""
        rows = self._db.rows(
            "SELECT login, url, owner, state, reason, count(*), sum(memory) FROM ("
            " SELECT login, state, reason, kind = 'delete' AS memory FROM queue"
            f" WHERE {in_state(*REPORTED)} UNION ALL"
            f" SELECT login, iif(refused IS NULL, '{State.WAITING}', '{State.ASIDE}'), refused, 1"
            " FROM copies WHERE due"
            ") JOIN logins ON login = logins.id GROUP BY login, state, reason"
        )
        return [Backlog(login, url, owner, State(state), *rest) for login, url, owner, state, *rest in rows]

    def _take(self, step: Step, condition: str, *values: object, **columns: object) -> None:
        """Move the items that ``condition`` picks, and set their ``columns``."""
        states, target = TRANSITIONS[step]
        where = f"WHERE {in_state(*states)} AND {condition}"
        if target is None:
            self._db.run(f"DELETE FROM queue {where}", *values)
        else:
            changes = ", ".join(f"{name} = ?" for name in ("state", *columns))
            self._db.run(f"UPDATE queue SET {changes} {where}", target, *columns.values(), *values)

    def _change(self, items: Sequence[Item], statement: str, *values: object) -> None:
        self._db.run(f"{statement} WHERE id IN {among(items)}", *values, *(item.id for item in items))
