"""Which turn each message belongs to, and the messages that are yet to be written to our files."""

import hashlib
import json
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple

from ovmem.model import Message, Speaker
from ovmem.outbox.database import OutboxFile


@dataclass
class Turn:
    id: str  # Also the id of its exchange in the history.
    prompt: str  # Its fingerprint.
    answered: bool = False
    ended: bool = False


class Use(StrEnum):
    """What a message is filed for."""

    HISTORY = "history"
    DIARY = "diary"
    LEARNING = "learning"
    SUMMARY = "summary"


class Filing(NamedTuple):
    number: int
    message: Message
    uses: frozenset[Use]


class Turns:
    def __init__(self, db: OutboxFile) -> None:
        self._db = db

    def last(self, session: str) -> Turn | None:
        sql = "SELECT id, prompt, answered, ended FROM turns WHERE number = "
        rows = self._db.rows(f"{sql}(SELECT max(number) FROM turns WHERE session = ?)", session)
        return Turn(*rows[0]) if rows else None

    def following(self, session: str, prompt: str) -> Turn:
        """The turn that this prompt would open. A hook and the transcript arrive at the same id."""
        ((repeats,),) = self._db.rows(
            "SELECT count(*) FROM turns WHERE session = ? AND prompt = ?", session, prompt
        ) or ((0,),)
        return Turn(hashlib.sha256(f"{session} {prompt} {repeats}".encode()).hexdigest()[:12], prompt)

    def save(self, session: str, turn: Turn) -> None:
        self._db.run(
            "INSERT INTO turns VALUES (NULL, ?1, ?2, ?3, ?4, ?5)"
            " ON CONFLICT DO UPDATE SET answered = ?4, ended = ?5",
            *(session, turn.id, turn.prompt, turn.answered, turn.ended),
        )

    def of(self, session: str) -> list[str]:
        rows = self._db.rows("SELECT id FROM turns WHERE session = ? ORDER BY number", session)
        return [id for (id,) in rows]


class Unfiled:
    """Messages wait here between a hook's answer and the writing of the history and the diary.

    Version 0.2 cannot load ours, so it keeps the table ``unfiled``. We take over what it leaves there.
    """

    def __init__(self, db: OutboxFile) -> None:
        self._db = db

    def add(self, session: str, message: Message, uses: Collection[Use]) -> None:
        if message.speaker is Speaker.ASSISTANT and message.text:  # Stop may have brought it early.
            early = "json_extract(message, '$.id') = '' AND json_extract(message, '$.text') = ?"
            sql = f"DELETE FROM unfiled_v2 WHERE session = ? AND turn = ? AND {early}"
            self._db.run(sql, session, message.turn, message.text)
        fields = {name: getattr(message, name) for name in Message.__annotations__}
        row = (session, message.turn, ",".join(uses), json.dumps(fields))
        self._db.run("INSERT INTO unfiled_v2 VALUES (NULL, ?, ?, ?, ?)", *row)

    def has(self, session: str) -> bool:
        return self._has(session, "unfiled_v2") or self._has(session, "unfiled")

    def of(self, session: str, last: int = -1) -> list[Filing]:
        """Oldest first. With ``last``, only so many of the newest."""
        if self._has(session, "unfiled"):
            with self._db.transaction():
                old = (
                    "SELECT NULL, session, turn, uses, message FROM unfiled WHERE session = ? ORDER BY number"
                )
                self._db.run(f"INSERT INTO unfiled_v2 {old}", session)
                self._db.run("DELETE FROM unfiled WHERE session = ?", session)
        sql = "SELECT number, message, uses FROM unfiled_v2 WHERE session = ? ORDER BY number DESC LIMIT ?"
        rows = reversed(self._db.rows(sql, session, last))
        return [Filing(n, _message(saved), frozenset(map(Use, uses.split(",")))) for n, saved, uses in rows]

    def done(self, session: str, filed: Sequence[Filing]) -> None:
        self._db.run("DELETE FROM unfiled_v2 WHERE session = ? AND number <= ?", session, filed[-1].number)

    def _has(self, session: str, table: str) -> bool:
        return bool(self._db.rows(f"SELECT 1 FROM {table} WHERE session = ? LIMIT 1", session))


def _message(saved: str) -> Message:
    fields = json.loads(saved)
    fields |= {name: tuple(fields.get(name, ())) for name in ("read", "edited")}
    return Message(**fields | {"speaker": Speaker(fields["speaker"])})
