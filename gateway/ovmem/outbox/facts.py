"""Small things that must outlast a process, each a value under a kind and a key. None holds what was said."""

from enum import StrEnum

from ovmem.outbox.database import OutboxFile


class Fact(StrEnum):
    """Each comment names the key, then the value if there is one."""

    STORED = "stored"  # The hash of a request to remember that has been carried out.
    EARLY = "early"  # The turn and checksum of a reply that was filed before it reached the transcript.
    UNKEPT = "unkept"  # A session with turns that were not captured.
    HELD_IN = "held-in"  # A held session; the other folders in which it has been, one a line.
    SENT_UNTIL = "sent-until"  # A session; the time until which the upstream plugin sent it.
    LEARNED = "learned"  # The hash of a rule; the time until which its words teach nothing again.
    UNTOLD = "untold"  # A peer; the rules of which the user may not have been told.
    ASK = "ask"  # A session whose model is yet to be asked about the reason for a refusal.
    PRIVACY = "privacy"  # A session that has been off the record; its state at the transcript's cursor.
    OWN_DAYS = "own-days"  # A peer whose sessions have had a ``historyDays`` of their own.
    READ = "read"  # A transcript, with its time and the settings, that an import has finished.
    IMPORTED = "imported"  # The hash of a host's note that an import has read or written.


class Facts:
    def __init__(self, db: OutboxFile) -> None:
        self._db = db

    def get(self, kind: Fact, key: str) -> str | None:
        rows = self._db.rows("SELECT value FROM facts WHERE kind = ? AND key = ?", kind, key)
        return rows[0][0] if rows else None

    def has(self, kind: Fact, key: str) -> bool:
        return self.get(kind, key) is not None

    def set(self, kind: Fact, key: str, value: str = "", *, session: str = "") -> None:
        """A fact about a ``session`` is pruned with it. Any other stays for good."""
        self._db.run("INSERT OR REPLACE INTO facts VALUES (?, ?, ?, ?)", kind, key, value, session)

    def drop(self, kind: Fact, key: str) -> None:
        self._db.run("DELETE FROM facts WHERE kind = ? AND key = ?", kind, key)
