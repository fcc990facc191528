"""The history: every exchange of every session. Markdown files are the record.

Every method is synchronous and thread-safe, and several processes may share the files.
"""

import datetime as dt
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from ovmem.model import Entry, Message, View
from ovmem.store.exchanges import Exchange, rewritten, spans
from ovmem.store.semantic import Semantic
from ovmem.store.sessions import SessionFiles

EVERYTHING = View(everything=True)


@dataclass(frozen=True, slots=True)
class PastSession:
    name: str
    peer: str | None
    first_at: str  # YYYY-MM-DDTHH:MM:SSZ
    last_at: str
    title: str  # The start of its first prompt.
    exchanges: int


class History:
    def __init__(self, root: Path, data: Path, semantic: Semantic | None = None) -> None:
        self._files = SessionFiles(root)

    def add(self, peer: str | None, session: str, messages: Sequence[Message]) -> None:
        """Keep messages durably, each in the exchange that its ``turn`` names. Repeats are skipped."""
        if messages:
            self._files.add(peer, session, messages)

    def forget(self, exchange_ids: Iterable[str]) -> list[str]:
        """Remove exchanges for good, also those that are yet to be added. Gives those that were there."""
        ids = {id.lower() for id in exchange_ids}
        self._files.note_forgotten(ids)
        holders = {(scope, name) for scope, name, found in self._scan(EVERYTHING) if found.id in ids}
        return self._files.remove(holders, lambda span: span.id in ids)

    def forget_session(self, session: str) -> list[str]:
        """Remove for good what a session has said until now, and give the ids of its exchanges."""
        self._files.note_forgotten([session, *(exchange.id for exchange in self.exchanges(session))])
        return self._files.remove(self._files.named(session), lambda span: True)

    def rewrite(self, id: str, change: Callable[[str], str]) -> None:
        """Pass each text of an exchange through ``change``. A message that is left empty is dropped."""

        def changed(data: bytes) -> bytes:
            for span in spans(data):
                data = rewritten(data, span, change) if span.id == id else data
            return data

        for scope, name in {(scope, name) for scope, name, found in self._scan(EVERYTHING) if found.id == id}:
            self._files.change(scope, name, changed)

    def forgotten(self) -> set[str]:
        """The ids of exchanges and the names of sessions."""
        return set(self._files.forgotten())

    def expire(self, days: int, today: dt.date) -> list[str]:
        """Remove the exchanges that are more than ``days`` old, and give their ids. 0 keeps all."""
        if not 0 < days < today.toordinal():
            return []
        oldest = (today - dt.timedelta(days)).isoformat()
        holders = {(scope, name) for scope, name, found in self._scan(EVERYTHING) if found.at < oldest}
        return self._files.remove(holders, lambda span: span.at < oldest)

    def get(self, id: str, view: View) -> Entry | None:
        return next((exchange.entry for exchange in self.around(id, view, 0)), None)

    def around(self, id: str, view: View, reach: int = 1) -> list[Exchange]:
        """An exchange in the midst of up to ``reach`` on either side; none when it is not there."""
        for _, name, found in self._scan(view):
            if found.id == id.lower():
                session = self.exchanges(name)
                place = session.index(found)
                return session[max(place - reach, 0) : place + reach + 1]
        return []

    def exchanges(self, session: str) -> list[Exchange]:
        """Oldest first."""
        return [found for scope, name in self._files.named(session) for found in self._read(scope, name)]

    def sessions(self, view: View, limit: int | None = None, offset: int = 0) -> list[PastSession]:
        """The one with the latest turn first."""
        found = [
            PastSession(name, own[0].peer, own[0].at, own[-1].at, own[0].title, len(own))
            for scope, name in self._files.all(view)
            if (own := self._read(scope, name))
        ]
        return sorted(found, key=lambda session: session.last_at, reverse=True)[offset:][:limit]

    def holding(self, text: str, view: View) -> list[Exchange]:
        """The exchanges that hold every word of ``text``, in any order and letter case."""
        words = sorted(set(text.casefold().split()), key=len, reverse=True)

        def holds(whole: str) -> bool:
            whole = whole.casefold()
            return bool(words) and all(word in whole for word in words)

        return [
            found
            for scope, name in self._files.all(view)
            if holds(self._files.read(scope, name).decode(errors="replace"))
            for found in self._read(scope, name)
            if holds(found.entry.text)
        ]

    def count(self, view: View) -> int:
        return sum(session.exchanges for session in self.sessions(view))

    def _scan(self, view: View) -> Iterator[tuple[str, str, Exchange]]:
        return ((*place, found) for place in self._files.all(view) for found in self._read(*place))

    def _read(self, scope: str, session: str) -> list[Exchange]:
        data = self._files.read(scope, session)
        return [self._files.parse(scope, session, data, span) for span in spans(data)][::-1]
