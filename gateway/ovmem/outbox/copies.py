"""What sync knows of each stored memory. None of it is a memory's text.

A memory's key is its date and id. Its lineage says which version this computer has, whatever the server.
Its copy says that it is shared with one login's server, and which file there agrees with that version.
"""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from enum import StrEnum
from typing import Any, NamedTuple

from ovmem.model import Entry
from ovmem.outbox.database import OutboxFile, among

FOLDER = "memories/notes"
# The date is in a file's name because a search returns nothing else about it.
KEY = r"(?P<key>(?:\d{4}-\d\d-\d\d|undated)_[\w-]{1,100})(?:\.[0-9a-f]{8})?\.md"
_NOTE = re.compile(rf"(?:.*/)?{FOLDER}/{KEY}")
# The server keeps this comment out of a memory's text, and out of what it embeds.
COMMENT = re.compile(r"<!--\s*MEMORY_FIELDS\s*(.*?)-->", re.DOTALL)
_LISTED = "IN (SELECT value FROM json_each(?))"


class End(StrEnum):
    NONE = ""
    DELETED = "deleted"  # By hand in this computer's file, where putting it back undoes that.
    REMOVED = "removed"
    FORGOTTEN = "forgotten"


class Lineage(NamedTuple):
    pasts: Mapping[str, tuple[str, ...]]
    peer: str | None = None
    digest: str = ""  # Of the entry as the file had it. Empty once it has left the file.
    end: End = End.NONE


class Copy(NamedTuple):
    path: str = ""  # Under the user's folder.
    stamp: str = ""  # Its size and time, once it has been listed and read.
    due: bool = False


def key_of(memory: Entry) -> str:
    return re.sub(r"[^\w-]", "-", f"{memory.date or 'undated'}_{memory.id[:100]}")


def key_at(uri: str) -> str | None:
    """The key of the memory of which this is a copy."""
    return match["key"] if (match := _NOTE.fullmatch(uri)) else None


def fields_in(content: str) -> dict[str, Any]:
    """Our fields in a copy's comment. Raises if they are damaged."""
    for comment in (json.loads(each) for each in COMMENT.findall(content) if '"ovmem"' in each):
        return {**json.loads(comment["ovmem"])}
    return {}


def id_in(key: str) -> str:
    return key.partition("_")[2]


def target_of(uri: str) -> str:
    """The path under the user's folder."""
    return re.sub("^viking://(?:~|user/[^/]*)(?:/|$)", "", uri)


class Copies:
    """The records of one store, which its folder names."""

    def __init__(self, db: OutboxFile, store: str) -> None:
        self._db = db
        self._store = store

    def lineages(self, keys: Iterable[str] | None = None) -> dict[str, Lineage]:
        sql = "SELECT key, pasts, peer, digest, ended FROM lineages WHERE store = ?"
        if keys is None:
            rows = self._db.rows(sql, self._store)
        else:
            rows = self._db.rows(f"{sql} AND key {_LISTED}", self._store, json.dumps([*keys]))
        return {
            key: Lineage({name: (*past,) for name, past in json.loads(pasts).items()}, peer, digest, End(end))
            for key, pasts, peer, digest, end in rows
        }

    def record(self, key: str, lineage: Lineage | None) -> bool:
        """Note a new version, or that it is not known which we have. Whether any server is to hear of it."""
        with self._db.transaction():
            self._db.run("DELETE FROM lineages WHERE store = ? AND key = ?", self._store, key)
            if lineage:
                values = (json.dumps(lineage.pasts), lineage.peer, lineage.digest, lineage.end)
                self._db.run("INSERT INTO lineages VALUES (?, ?, ?, ?, ?, ?)", self._store, key, *values)
            sql = "UPDATE copies SET due = 1, refused = NULL WHERE store = ? AND key = ?"
            return bool(self._db.run(sql, self._store, key))

    def note_gone(self, key: str) -> None:
        self._db.run("UPDATE lineages SET digest = '' WHERE store = ? AND key = ?", self._store, key)

    def shared(self, logins: Sequence[str] | None = None) -> dict[str, Copy]:
        """By key: the copies on the server of these logins, or on any."""
        sql = "SELECT key, path, stamp, due AND refused IS NULL FROM copies WHERE store = ?"
        rows = self._db.rows(
            sql + (f" AND login IN {among(logins)}" if logins is not None else ""), self._store, *logins or ()
        )
        return {key: Copy(path, stamp, bool(due)) for key, path, stamp, due in rows}

    def share(self, login: str, key: str) -> None:
        self._db.run(
            "INSERT INTO copies (store, key, login) VALUES (?, ?, ?)"
            " ON CONFLICT (store, key, login) DO UPDATE SET due = 1, refused = NULL",
            *(self._store, key, login),
        )

    def share_like(self, key: str, other: str) -> None:
        self._db.run(
            "INSERT OR IGNORE INTO copies (store, key, login)"
            " SELECT store, ?, login FROM copies WHERE store = ? AND key = ?",
            *(key, self._store, other),
        )

    def settle(self, login: str, key: str, copy: Copy, refused: str | None = None) -> None:
        self._db.run(
            "INSERT OR REPLACE INTO copies VALUES (?, ?, ?, ?, ?, ?, ?)",
            *(self._store, key, login, copy.path, copy.stamp, copy.due, refused),
        )

    def any_due(self, logins: Sequence[str]) -> bool:
        sql = f"SELECT 1 FROM copies WHERE due AND refused IS NULL AND store = ? AND login IN {among(logins)}"
        return bool(self._db.rows(f"{sql} LIMIT 1", self._store, *logins))

    def read_again(self, key: str) -> None:
        self._db.run("UPDATE copies SET stamp = '', due = 1 WHERE store = ? AND key = ?", self._store, key)

    def gather(self, logins: Sequence[str]) -> str:
        """Put the copies of one user's logins under one of them, and give that."""
        first, *others = sorted(logins)
        if others:
            self._db.run(
                f"UPDATE OR REPLACE copies SET login = ? WHERE login IN {among(others)}", first, *others
            )
        return first

    def retry(self) -> None:
        if self._db.exists():
            self._db.run("UPDATE copies SET refused = NULL WHERE due")

    def discard(self, logins: Sequence[str]) -> None:
        """Stop sharing what was refused, and all of another login's or store's."""
        if self._db.exists():
            others = f"refused IS NOT NULL OR store != ? OR login NOT IN {among(logins)}"
            self._db.run(f"DELETE FROM copies WHERE {others}", self._store, *logins)

    def state(self, name: str) -> dict[str, Any]:
        rows = self._db.rows("SELECT note FROM sync_notes WHERE store = ? AND name = ?", self._store, name)
        return {**json.loads(rows[0][0])} if rows else {}

    def update_state(self, name: str, **fields: object) -> None:
        with self._db.transaction():
            state = json.dumps(self.state(name) | fields)
            self._db.run("INSERT OR REPLACE INTO sync_notes VALUES (?, ?, ?)", self._store, name, state)
