"""What each session has said since its last summary, and what came of earlier ones."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from ovmem.model import Message, Speaker
from ovmem.outbox.database import OutboxFile
from ovmem.text.typed import one_line

# What a summary's call may be given: of one message, and in all.
LINE_CHARS, TOTAL_CHARS = 3_000, 24_000
LABELS = {Speaker.USER: "User: ", Speaker.ASSISTANT: "Assistant: "}


class Line(NamedTuple):
    number: int
    text: str


class Unsummarised:
    def __init__(self, db: OutboxFile) -> None:
        self._db = db

    def add(self, session: str, peer: str | None, messages: Iterable[Message]) -> None:
        with self._db.transaction():
            for message in messages:
                if message.speaker is Speaker.REWIND:
                    self._db.run("DELETE FROM unsummarised WHERE turn = ?", message.turn)
                elif message.speaker in LABELS and message.text:
                    line = LABELS[message.speaker] + one_line(message.text, LINE_CHARS)
                    # A last reply comes with Stop, and again from the transcript.
                    if line not in [each.text for each in self.of(session)[-8:]]:
                        row = (session, peer, message.turn, line)
                        self._db.run("INSERT INTO unsummarised VALUES (NULL, ?, ?, ?, ?)", *row)
                        self._trim(session)

    def of(self, session: str) -> list[Line]:
        sql = "SELECT number, line FROM unsummarised WHERE session = ? ORDER BY number"
        return [Line(*row) for row in self._db.rows(sql, session)]

    def sessions(self) -> list[str]:
        """Those in which the user has said something, the latest last."""
        sql = "SELECT session FROM unsummarised WHERE line GLOB ? GROUP BY session ORDER BY max(number)"
        return [name for (name,) in self._db.rows(sql, f"{LABELS[Speaker.USER]}*")]

    def tries(self, session: str) -> int:
        """How many calls have been made for the present lines."""
        return sum(n for (n,) in self._db.rows("SELECT tries FROM summary_tries WHERE session = ?", session))

    def count_try(self, session: str) -> None:
        sql = "INSERT INTO summary_tries VALUES (?, 1) ON CONFLICT DO UPDATE SET tries = tries + 1"
        self._db.run(sql, session)

    def done(self, session: str, lines: Sequence[Line], hashes: Iterable[str]) -> list[str]:
        """Drop the summarised lines. Gives those hashes of proposed memories that are new for the session."""
        with self._db.transaction():
            self._db.run(
                "DELETE FROM unsummarised WHERE session = ? AND number <= ?", session, lines[-1].number
            )
            self._db.run("DELETE FROM summary_tries WHERE session = ?", session)
            sql = "INSERT OR IGNORE INTO proposed VALUES (?, ?)"
            return [each for each in hashes if self._db.run(sql, session, each)]

    def drop_session(self, session: str) -> None:
        self._db.run("DELETE FROM unsummarised WHERE session = ?", session)

    def rewrite(self, change: Callable[[str, str | None], str]) -> None:
        """Pass each line's words and peer through ``change``. One left empty is dropped."""
        for number, peer, line in self._db.rows("SELECT number, peer, line FROM unsummarised"):
            label, _, words = line.partition(": ")
            if not (changed := change(words, peer)):
                self._db.run("DELETE FROM unsummarised WHERE number = ?", number)
            elif changed != words:
                self._db.run(
                    "UPDATE unsummarised SET line = ? WHERE number = ?", f"{label}: {changed}", number
                )

    def _trim(self, session: str) -> None:
        """The assistant's earlier words give way first; then the user's, but not those that set the task."""
        lines = self.of(session)
        while sum(len(line.text) for line in lines) > TOTAL_CHARS:
            replies = (
                at for at, kept in enumerate(lines[:-2]) if not kept.text.startswith(LABELS[Speaker.USER])
            )
            self._db.run("DELETE FROM unsummarised WHERE number = ?", lines.pop(next(replies, 1)).number)
