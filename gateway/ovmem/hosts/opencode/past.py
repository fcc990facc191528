"""Finds OpenCode's past sessions in its database, which is only read."""

import json
import sqlite3
from collections.abc import Iterator, Mapping
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ovmem.errors import StoreError
from ovmem.hosts.installation import Past
from ovmem.hosts.opencode import messages
from ovmem.hosts.opencode.host import HOST
from ovmem.model import Message
from ovmem.system import paths

_SESSIONS = "SELECT * FROM session"  # Older databases have fewer columns.
_PARTS = """
    SELECT message.id, message.data, part.data FROM message JOIN part ON part.message_id = message.id
    WHERE message.session_id = ? ORDER BY message.time_created, message.id, part.id
"""


@dataclass(frozen=True)
class Stored(Past):
    database: Path
    id: str  # A subagent's session has one of its own.
    scripted: bool

    def messages(self) -> list[Message]:
        return messages.read(self._entries(), subagent=self.session.subagent, scripted=self.scripted)[0]

    def folders(self) -> set[str]:
        return {self.cwd}

    def memory_calls(self) -> dict[str, str]:
        return messages.memory_calls(self._entries())

    def _entries(self) -> list[dict[str, Any]]:
        """As the shim sends them."""
        entries: dict[str, dict[str, Any]] = {}
        for id, info, part in _rows(self.database, _PARTS, self.id):
            with suppress(ValueError, TypeError, RecursionError):
                if id not in entries:
                    entries[id] = {"info": {**json.loads(info), "id": id}, "parts": []}
                entries[id]["parts"].append(json.loads(part))
        return list(entries.values())


def find(env: Mapping[str, str]) -> Iterator[Past]:
    folder = Path(env.get("XDG_DATA_HOME") or Path(paths.user_home(env), ".local/share"), "opencode")
    database = (folder / (env.get("OPENCODE_DB") or "opencode.db")).absolute()
    if not database.is_file():
        return
    for row in map(dict, _rows(database, _SESSIONS)):
        id, parent, scripted = row["id"], row["parent_id"], False
        with suppress(ValueError):
            scripted = messages.is_script(json.loads(row.get("permission") or "[]"))
        session = HOST.session(parent or id, agent_id=id if parent else "")
        yield Stored(HOST, session, row["directory"], row["time_updated"] / 1000, database, id, scripted)


def _rows(database: Path, query: str, *values: str) -> list[Any]:
    try:
        with closing(sqlite3.connect(f"{database.as_uri()}?mode=ro", uri=True)) as connection:
            connection.row_factory = sqlite3.Row
            return connection.execute(query, values).fetchall()
    except sqlite3.Error as error:
        raise StoreError(f"OpenCode's sessions in {database} cannot be read: {error}.") from error
