"""The history: every exchange of every session. Markdown files are the record, and the rest is derived.

Every method is synchronous and thread-safe, and several processes may share the files.
"""

import datetime as dt
import math
import os
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import islice
from pathlib import Path

from ovmem.errors import StoreError
from ovmem.model import Entry, Message, View
from ovmem.store.background import Background
from ovmem.store.exchanges import Exchange, Span, holds_any, moment, rewritten, spans
from ovmem.store.history_index import HistoryIndex, PastSession
from ovmem.store.history_vectors import HistoryVectors
from ovmem.store.semantic import Progress, Semantic
from ovmem.store.sessions import SessionFiles, peer_of
from ovmem.system import files, locks

EVERYTHING = View(everything=True)
PROMPT_PATIENCE_S = 0.02  # What a hook may spend on changed files; the rest goes to the background.
CALL_PATIENCE_S = 3.0  # And a tool's call.
ALONE_PATIENCE_S = 1.0  # And a hook in a process that has no background.
EMBEDDED_BY_A_COMMAND = 60

FORGOTTEN = "forgotten.txt"
MUTED = "muted.txt"

_HEADS = {
    FORGOTTEN: "# ovmem forgotten format:1. These ids are never added to the history again.\n",
    MUTED: "# ovmem muted format:1. These entries are given to the model only when it asks for them.\n",
}
_LINE = re.compile(r"([^#\s].*?)(?:\s+(\d{4}-\d\d-\d\dT[\d:]{8}Z))?")


class History:
    def __init__(self, root: Path, data: Path, semantic: Semantic | None = None) -> None:
        self._files = SessionFiles(root)
        self._forgotten, self._muted = IdList(root, FORGOTTEN), IdList(root, MUTED)
        self.index = HistoryIndex(self._files, data)
        self.semantic = semantic
        self.vectors = HistoryVectors(self.index, semantic.link) if semantic and semantic.link else None
        self._indexer = Background(self._keep_up)
        self._embedder = Background(self._embed)
        self._swept = False

    def add(self, peer: str | None, session: str, messages: Sequence[Message]) -> None:
        """Keep messages durably, each in the exchange that its ``turn`` names. Repeats are skipped."""
        if addition := messages and self._files.add(peer, session, messages):
            followed = self._swept and self.index.follow(addition)
            (self._embedder if followed else self._indexer).wake()

    def forget(self, exchange_ids: Iterable[str]) -> list[str]:
        """Remove exchanges for good, also those that are yet to be added. Gives those that were there."""
        if not (ids := {id.lower() for id in exchange_ids}):
            return []
        self._forgotten.add(ids)
        return self._remove(self._holders(ids), lambda span: span.id in ids)

    def note_forgotten(self, ids: Iterable[str]) -> None:
        """Record the ids and marks of memories that are gone for good."""
        self._forgotten.add(ids)

    def forget_session(self, *sessions: str) -> list[str]:
        """Remove for good what sessions have said until now, and give the ids of their exchanges."""
        holders = [place for session in sessions for place in self._files.named(session)]
        ids = [span.id for place in holders for span in spans(self._files.read(*place))]
        self._forgotten.add([*sessions, *ids])
        return self._remove(holders, lambda span: True)

    def rewrite(self, ids: Collection[str], change: Callable[[str], str]) -> None:
        """Pass each text of these exchanges through ``change``. A message that is left empty is dropped."""

        def changed(data: bytes) -> bytes:
            for span in spans(data):
                data = rewritten(data, span, change) if span.id in ids else data
            return data

        holders = self._holders(set(ids)) if ids else []
        for scope, name in holders:
            self._files.change(scope, name, changed)
        self._purge(holders)

    def forgotten(self) -> set[str]:
        """The ids of exchanges and the names of sessions."""
        return set(self._forgotten.read())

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

        def is_old(span: Span) -> bool:
            return span.at < oldest

        sessions = self._files.all(view)
        return self._remove([s for s in sessions if any(map(is_old, spans(self._files.read(*s))))], is_old)

    def get(self, id: str, view: View) -> Entry | None:
        return next((exchange.entry for exchange in self.around(id, view, 0)), None)

    def around(self, id: str, view: View, reach: int = 1) -> list[Exchange]:
        """An exchange in the midst of up to ``reach`` on either side; none when it is not there."""
        id = id.lower()
        for row in self.index.ask(view, lambda shelves: shelves.with_id(id)) if self.refresh(view) else ():
            data = self._files.read(row.scope, row.session)
            own = list(spans(data))[::-1]
            for place in (place for place, span in enumerate(own) if span.id == id):
                near = own[max(place - reach, 0) : place + reach + 1]
                return [self._files.parse(row.scope, row.session, data, span) for span in near]
        return []

    def exchanges(self, session: str, last: int | None = None) -> list[Exchange]:
        """Oldest first. With ``last``, only so many of the newest are read."""
        return [found for place in self._files.named(session) for found in self._read(*place, last)]

    def sessions(
        self, view: View, limit: int | None = None, offset: int = 0, *, hurried: bool = False
    ) -> list[PastSession]:
        """The one with the latest turn first."""
        if not self.refresh(view, hurried=hurried):
            return []
        rows = self.index.ask(view, lambda shelves: shelves.sessions(limit, offset))
        return [PastSession(row[0], peer_of(row[1]), *row[2:]) for row in rows]

    def edited(self, view: View, limit: int = 1_000) -> list[str]:
        """The paths that the newest ``limit`` exchanges of the index edited, repeats included."""
        return self.index.ask(view, lambda shelves: shelves.edited(limit)) if self.index.exists() else []

    def holding(
        self, text: str, view: View, among: Collection[str] | None = None, share: float = 1.0
    ) -> Iterator[Exchange]:
        """The exchanges that hold this ``share`` of the words of ``text``, in any order and letter case.

        With ``among``, only the sessions of these names are read.
        """
        words = set(text.casefold().split())

        def holds(data: bytes) -> bool:
            whole = data.decode(errors="replace").casefold()
            return sum(word in whole for word in words) >= share * len(words)

        return (
            self._files.parse(scope, name, data, span)
            for scope, name in self._files.all(view)
            if words and (among is None or name in among)
            if holds(data := self._files.read(scope, name))
            for span in reversed(list(spans(data)))
            if holds(data[span.body : span.end])
        )

    def count(self, view: View, *, hurried: bool = False) -> int:
        stored = self.refresh(view, hurried=hurried)
        return self.index.ask(view, lambda shelves: shelves.size) if stored else 0

    def start_background(self) -> None:
        """From now on, leave long jobs to daemon threads, so that no prompt waits for one."""
        self._indexer.enabled, self._embedder.enabled = True, self.vectors is not None
        if self.semantic and self.semantic.link:
            self.semantic.link.watchers.add(self._embedder)
        if os.path.isdir(self._files.root) or self.index.exists():
            self._indexer.wake()

    def refresh(self, view: View, *, hurried: bool = False) -> bool:
        """Index what changed, as far as a hook, if ``hurried``, or a call can wait. False with no history."""
        if self._indexer.enabled:
            budget_s = PROMPT_PATIENCE_S if hurried else CALL_PATIENCE_S
        else:
            budget_s = ALONE_PATIENCE_S if hurried else math.inf
        written = self.index.steps
        if not self.index.refresh(view, budget_s, thorough=not hurried) or self.index.steps != written:
            self._indexer.wake()
        if self.vectors and self.semantic and self.semantic.model:
            self.vectors.load(hurried=True)  # Another process may have made some.
        return self.index.exists()

    def complete(self, progress: Progress | None = None) -> None:
        """Wait for the index, the runtime, the model and every vector."""
        self.index.refresh(EVERYTHING, thorough=True)
        if self.semantic and self.vectors and self.count(EVERYTHING):
            with self.semantic.at_full_speed(len(self.vectors.missing()), progress) as (model, spread, done):
                self.vectors.make(model, spread=spread, embedded=done)

    def load_model(self) -> None:
        """Get ready to search by meaning, if that takes no install, no download and little embedding."""
        if self.semantic and self.vectors and self.count(EVERYTHING):
            vectors, few = self.vectors, len(self.vectors.missing()) <= EMBEDDED_BY_A_COMMAND
            job = partial(vectors.make, wait_s=0) if few else lambda model: vectors.load()
            self.semantic.run(job, fetch=False)

    def _keep_up(self) -> None:
        self.index.refresh(EVERYTHING, thorough=not self._swept)
        self._swept = True
        self._embedder.wake()

    def _embed(self) -> None:
        stored = self.index.exists() and self.index.ask(EVERYTHING, lambda shelves: shelves.size)
        if self.semantic and self.vectors and stored:
            self.semantic.run(self.vectors.make)

    def _remove(self, holders: Collection[tuple[str, str]], unwanted: Callable[[Span], bool]) -> list[str]:
        removed = self._files.remove(holders, unwanted)
        self._purge(holders)
        return removed

    def _holders(self, ids: set[str]) -> list[tuple[str, str]]:
        """By the files themselves, since the index may be behind."""
        sessions = self._files.all(EVERYTHING)
        return [session for session in sessions if holds_any(self._files.read(*session), ids)]

    def _purge(self, sessions: Collection[tuple[str, str]]) -> None:
        """Leave nothing in the index of what these files no longer hold."""
        if sessions and self.index.exists():
            for scope, name in sessions:
                self.index.sync(scope, [name])
            self.index.database.drop_log()

    def _read(self, scope: str, session: str, last: int | None = None) -> list[Exchange]:
        data = self._files.read(scope, session)
        return [self._files.parse(scope, session, data, span) for span in islice(spans(data), last)][::-1]


class IdList:
    """A text file with an id on each line, followed by the time when it was added."""

    def __init__(self, history: Path, name: str) -> None:
        self.path = history / name
        self._cached: tuple[object, dict[str, str]] = None, {}

    def read(self) -> Mapping[str, str]:
        """Each id with its time."""
        try:
            if (stamp := files.stamp(self.path)) != self._cached[0]:
                self._cached = stamp, parse_ids(self.path.read_bytes() if stamp else b"")
        except OSError as error:
            raise StoreError(f"{self.path} cannot be read: {error.strerror}.") from error
        return self._cached[1]

    def add(self, ids: Iterable[str]) -> None:
        self.merge(dict.fromkeys(ids, moment(None)))

    def merge(self, times: Mapping[str, str]) -> None:
        """Add ids with their times. An id that is listed already keeps the later one."""
        usable = {id: at for id, at in times.items() if id.isprintable() and _LINE.fullmatch(id)}
        if usable:
            self._change(usable, ())

    def remove(self, id: str) -> None:
        if id in self.read():
            self._change({}, [id])

    def _change(self, added: Mapping[str, str], removed: Collection[str]) -> None:
        with locks.writing(self.path, self.path.parent / ".lock"):
            old = self.read()
            new = {id: at for id, at in old.items() if id not in removed}
            new |= {id: max(at, old.get(id, "")) or moment(None) for id, at in added.items()}
            if new != old:
                files.replace(self.path, (_HEADS[self.path.name] + render_ids(new)).encode())


def parse_ids(data: bytes) -> dict[str, str]:
    lines = map(str.strip, data.decode("utf-8-sig", errors="replace").splitlines())
    return {found[1]: found[2] or "" for found in map(_LINE.fullmatch, lines) if found}


def render_ids(times: Mapping[str, str]) -> str:
    return "".join(f"{id} {at}\n" for id, at in times.items())
