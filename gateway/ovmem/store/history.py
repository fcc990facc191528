"""The history: every exchange of every session. Markdown files are the record, and the rest is derived.

Every method is synchronous and thread-safe, and several processes may share the files.
"""

import datetime as dt
import math
import os
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import islice
from pathlib import Path

from ovmem.model import Entry, Message, View
from ovmem.store.embedder import Embedder
from ovmem.store.exchanges import Exchange, Span, fault, holds_any, local_day, rewritten, spans, without
from ovmem.store.history_index import HistoryIndex, PastSession
from ovmem.store.id_lists import MUTED, IdList, parse, render
from ovmem.store.markdown import is_utf8
from ovmem.store.sessions import SessionFiles
from ovmem.text import tombstones
from ovmem.text.statements import Statement
from ovmem.text.tombstones import Screen, Tombstones

EVERYTHING = View(everything=True)
PROMPT_WAIT_S = 0.02  # What a hook may spend on changed files; the rest goes to the background.
CALL_WAIT_S = 3.0  # And a tool's call.
ALONE_WAIT_S = 1.0  # And a hook in a process that has no background.

Place = tuple[str, str]  # Of a session's file: its project's folder and the session's name.


class History:
    def __init__(self, root: Path, data: Path, embedder: Embedder | None = None) -> None:
        self.files = SessionFiles(root)
        self._forgotten, self._muted = self.files.forgotten, IdList(root, MUTED)
        self._tombstones = Tombstones({})
        self._watched: dict[str, list[Statement]] = {}
        self.index = HistoryIndex(self.files, data, embedder)

    def add(self, peer: str | None, session: str, messages: Sequence[Message]) -> None:
        """Keep messages durably, each in the exchange that its ``turn`` names. Repeats are skipped."""
        if addition := messages and self.files.add(peer, session, messages):
            self.index.follow(addition)

    def forget(self, exchange_ids: Iterable[str], *, note: bool = True) -> list[Exchange]:
        """Remove exchanges and give them. Unless told not to ``note`` it, they are never added again."""
        ids = {id.lower() for id in exchange_ids}
        found = self.with_ids(ids)
        if note:
            self._forgotten.add([*ids, *_first_words(found)])
        self._remove(set(map(_place_of, found)), lambda span: span.id in ids)
        return found

    def forget_session(self, *sessions: str, until: str = "") -> list[Exchange]:
        """Remove for good what sessions have said until now, or ``until`` that time, and give it."""
        until_s = tombstones.seconds(until)
        said = (exchange for session in sessions for exchange in self.exchanges(session))
        found = [exchange for exchange in said if tombstones.seconds(exchange.at) <= until_s]
        ids = {exchange.id for exchange in found}
        self._forgotten.merge(dict.fromkeys([*sessions, *ids, *_first_words(found)], until))
        self._remove(set(map(_place_of, found)), lambda span: span.id in ids)
        return found

    def rewrite(self, changes: Mapping[Exchange, Mapping[str, str]]) -> None:
        """Replace texts and commands in these exchanges. A message that is left empty is dropped."""
        by_id: dict[str, dict[str, str]] = {}
        for exchange, texts in changes.items():
            by_id.setdefault(exchange.id, {}).update(texts)
        self._change(set(map(_place_of, changes)), partial(_rewritten, by_id))

    def note_forgotten(self, names: Iterable[str]) -> None:
        """Record tombstones, dated now."""
        self._forgotten.add(names)

    def forgotten(self) -> set[str]:
        """Every tombstone, such as the ids of exchanges and the names of sessions."""
        return set(self._forgotten.read())

    def tombstones(self) -> set[str]:
        """Each with its time, as a line for another computer."""
        return set(render(self._forgotten.read()).splitlines())

    def take_tombstones(self, lines: Iterable[str]) -> dict[str, str]:
        """Record another computer's lines, and give each tombstone's time."""
        self._forgotten.merge(times := parse("\n".join(sorted(lines)).encode()))
        return times

    def watch(self, statement: Statement, keys: Iterable[str]) -> None:
        """Keep rewordings out of what these turns or messages, or these sessions' summaries, still bring.

        That needs the forgotten words themselves, so it lasts only as long as this process.
        """
        for key in keys:
            self._watched.setdefault(key, []).append(statement)

    def screen(self, peers: Sequence[str | None]) -> Screen:
        """For the project with these ids, the present one first."""
        if (times := self._forgotten.read()) is not self._tombstones.times:
            self._tombstones = Tombstones(times)
        return Screen(self._tombstones, peers or [None], self._watched, self._forgotten.add)

    def faults(self, session: str) -> list[str]:
        """What cannot be read, and so cannot be forgotten, in a session's files."""
        found = ((place, fault(self.files.read(*place))) for place in self.files.named(session))
        return [f"{self.files.path(*place)} {reason}." for place, reason in found if reason]

    def names(self) -> set[str]:
        """Of all sessions."""
        return {name for _, name in self.files.all(EVERYTHING)}

    def with_ids(self, ids: set[str]) -> list[Exchange]:
        """By the files themselves, since the index may be behind."""
        return [
            self.files.parse(*place, data, span)
            for place in (self.files.all(EVERYTHING) if ids else ())
            if holds_any(data := self.files.read(*place), ids)
            for span in reversed(list(spans(data)))
            if span.id in ids
        ]

    def muted(self) -> set[str]:
        """The ids of exchanges and team memories, and the server's URIs, that are never given unasked."""
        return set(self._muted.read())

    def mute(self, id: str) -> None:
        self._muted.add([id])

    def unmute(self, id: str) -> None:
        self._muted.remove(id)

    def expire(self, days: int, today: dt.date, view: View = EVERYTHING) -> list[str]:
        """Remove the view's exchanges that are more than ``days`` old, and give their ids. 0 keeps all."""
        if not 0 < days < today.toordinal():
            return []
        oldest = (today - dt.timedelta(days)).isoformat()
        old = [
            (place, span.id)
            for place in self.files.all(view)
            for span in spans(self.files.read(*place))
            if local_day(span.at) < oldest
        ]
        self._remove({place for place, _ in old}, lambda span: local_day(span.at) < oldest)
        return [id for _, id in old]

    def get(self, id: str, view: View) -> Entry | None:
        return next((exchange.entry for exchange in self.around(id, view, 0)), None)

    def around(self, id: str, view: View, reach: int = 1) -> list[Exchange]:
        """An exchange in the midst of up to ``reach`` on either side; none when it is not there."""
        id = id.lower()
        for row in self.index.ask(view, lambda reader: reader.with_ids([id])) if self.refresh(view) else ():
            data = self.files.read(row.scope, row.session)
            own = list(spans(data))[::-1]
            for place in (place for place, span in enumerate(own) if span.id == id):
                near = own[max(place - reach, 0) : place + reach + 1]
                return [self.files.parse(row.scope, row.session, data, span) for span in near]
        return []

    def exchanges(self, session: str, last: int | None = None) -> list[Exchange]:
        """Oldest first. With ``last``, only so many of the newest are read."""
        return [found for place in self.files.named(session) for found in self._read(*place, last)]

    def sessions(
        self, view: View, limit: int | None = None, offset: int = 0, *, hurried: bool = False
    ) -> list[PastSession]:
        """The one with the latest turn first."""
        if not self.refresh(view, hurried=hurried):
            return []
        return self.index.ask(view, lambda reader: reader.sessions(limit, offset))

    def exists(self, view: View) -> bool:
        """Whether a project of this view has a history. It asks no index."""
        return any(os.path.isdir(self.files.folder(scope)) for scope in self.files.scopes(view))

    def count(self, view: View, *, hurried: bool = False) -> int:
        stored = self.refresh(view, hurried=hurried)
        return self.index.ask(view, lambda reader: reader.size) if stored else 0

    def refresh(self, view: View, *, hurried: bool = False) -> bool:
        """Index what changed, as far as a hook, if ``hurried``, or a call can wait. False with no history."""
        if self.index.has_worker:
            budget_s = PROMPT_WAIT_S if hurried else CALL_WAIT_S
        else:
            budget_s = ALONE_WAIT_S if hurried else math.inf
        folders = None if view.everything else self.files.scopes(view)
        return self.index.refresh(folders, budget_s, thorough=not hurried)

    def _remove(self, places: Collection[Place], unwanted: Callable[[Span], bool]) -> None:
        self._change(places, lambda data: without(data, [*filter(unwanted, spans(data))]))

    def _change(self, places: Collection[Place], change: Callable[[bytes], bytes]) -> None:
        """Pass these files through ``change``, and leave nothing in the index of what they no longer hold."""
        for place in places:
            self.files.change(*place, change)
        self.index.purge_sessions(places)

    def _read(self, scope: str, session: str, last: int | None = None) -> list[Exchange]:
        data = self.files.read(scope, session)
        return [self.files.parse(scope, session, data, span) for span in islice(spans(data), last)][::-1]


def _place_of(exchange: Exchange) -> Place:
    return Path(exchange.source).parent.name, exchange.session


def _first_words(exchanges: Iterable[Exchange]) -> Iterator[str]:
    """The tombstones by which a fork's copies of these exchanges are known."""
    for exchange in exchanges:
        if first := next((message.text for message in exchange.messages if message.text), ""):
            yield tombstones.of_exchange(exchange.at, first)


def _rewritten(by_id: Mapping[str, Mapping[str, str]], data: bytes) -> bytes:
    for span in spans(data):  # From the last, so that the earlier ones stay where they are.
        # What is not UTF-8 would be written back with other letters. The file is named as a fault.
        if (texts := by_id.get(span.id)) and is_utf8(data[span.body : span.end]):
            data = rewritten(data, span, lambda text: texts.get(text, text))
    return data
