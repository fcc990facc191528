"""Turns and writes until our files and the server have them, in one SQLite file that all sessions share."""

import json
from collections.abc import Sequence
from pathlib import Path

from ovmem.outbox.database import OutboxFile
from ovmem.outbox.facts import Facts
from ovmem.outbox.logins import Logins
from ovmem.outbox.queue import Queue
from ovmem.outbox.sessions import Sessions
from ovmem.outbox.turns import Turns, Unfiled
from ovmem.outbox.unsummarised import Unsummarised


class Outbox(OutboxFile):
    def __init__(self, folder: Path) -> None:
        super().__init__(folder / "outbox.sqlite")
        self.logins = Logins(self)
        self.queue = Queue(self)
        self.sessions = Sessions(self, folder / "locks")
        self.facts = Facts(self)
        self.turns = Turns(self)
        self.unfiled = Unfiled(self)
        self.unsummarised = Unsummarised(self)

    def drop_turns(self, turns: Sequence[str]) -> None:
        """Delete all text that is kept of these turns."""
        for table in ("queue", "unfiled", "unfiled_v2", "unsummarised") if self.exists() else ():
            self.run(f"DELETE FROM {table} WHERE turn IN (SELECT value FROM json_each(?))", json.dumps(turns))

    def drop_session(self, name: str) -> None:
        """Delete all text that is kept of a session and its subagents, with or without a turn."""
        if self.exists():
            own = "(stream = ?1 OR stream GLOB ?1 || '__*' OR stream GLOB ?1 || '-again*')"
            self.run(f"DELETE FROM queue WHERE kind = 'message' AND {own}", name)
            self.unsummarised.drop_session(name)
