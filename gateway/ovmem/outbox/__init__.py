"""Turns and writes until the server has them, in one SQLite file that all sessions share."""

from pathlib import Path

from ovmem.outbox.copies import Copies
from ovmem.outbox.database import OutboxFile
from ovmem.outbox.logins import Logins
from ovmem.outbox.queue import Queue
from ovmem.outbox.sessions import Sessions


class Outbox(OutboxFile):
    def __init__(self, folder: Path) -> None:
        super().__init__(folder / "outbox.sqlite")
        self.logins = Logins(self)
        self.queue = Queue(self)
        self.sessions = Sessions(self, folder / "locks")
        self.copies = Copies(self, self.queue)
