"""Search by meaning: keeps a vector for each memory, in the index and in the model's process.

Entries are numbered as they are indexed, and an edited one gets a new number. So one number says
how far the vectors in memory have come. Until they have caught up, search is lexical.
The diary has no vectors: it changes at every turn.
"""

import math
import os
import sqlite3
import threading
import time
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

from ovmem.errors import InstallError
from ovmem.model import Kind
from ovmem.store.database import BusyError
from ovmem.store.index import IMAGINED_ENTRIES, Index, Shelves
from ovmem.store.indexing import embedded_text
from ovmem.store.model_link import BACKGROUND_WAIT_S, Feed, Link, LostError, link_to
from ovmem.text.plural import counted

Progress = Callable[[int, int], None]
Spread = Callable[[Callable[[str], bytes], list[str]], Iterable[bytes]]  # Such as ``map``.

QUERY_TOKENS = 64
# The share of the typical vector that is taken off a query's, and how many entries are imagined beside it.
DISCOUNT = 0.4, IMAGINED_ENTRIES
RETRY_S = 600
LOADED_AT_ONCE = 500
EMBEDDED_AT_ONCE = 32
EMBEDDED_BY_A_PROMPT = 4
EMBEDDED_BY_A_COMMAND = 300
PROMPT_PATIENCE_S = 0.1  # For another process that is embedding.

_BEHIND = (
    f"FROM entries WHERE number > :after AND +shelf IN (SELECT id FROM shelves WHERE kind = '{Kind.MEMORY}')"
)
_VECTOR = "(SELECT vector FROM vectors WHERE text_digest = entries.text_digest AND model = :model)"


class Semantic:
    def __init__(self, index: Index, data: Path, model: str | None) -> None:
        self._database = index.database
        self.name = model
        self.link = link_to(model, data) if model else None
        self._feed = Feed(self.link, index.database, "memories") if self.link else None
        self._failure, self._retry_at = "", 0.0
        self._last_query: tuple[str, bytes] | None = None
        self._asking = threading.Lock()

    @property
    def model(self) -> Link | None:
        """The model, while it answers."""
        return self.link if self.link and self.link.is_open else None

    def has_work(self) -> bool:
        return self.link is not None and time.monotonic() >= self._retry_at and self._behind(1) > 0

    def run(self, job: Callable[[Link], object], *, fetch: bool = True) -> None:
        """Do a job with the model. If that cannot be had, ``state`` says why, and it is tried again later."""
        try:
            if self.link and time.monotonic() >= self._retry_at and self.link.open(fetch=fetch):
                self._failure = ""
                job(self.link)
        except InstallError as error:
            self._failure, self._retry_at = str(error), time.monotonic() + RETRY_S
        except LostError as error:  # The link has the job run again.
            self._failure = error.cause

    @contextmanager
    def at_full_speed(
        self, total: int, progress: Progress | None
    ) -> Iterator[tuple[Link, Spread, Callable[[int], None]]]:
        """The model, a ``map`` that uses every core, and what to tell of each part of ``total`` done."""
        from concurrent.futures import ThreadPoolExecutor

        assert self.link
        self.link.open()
        self._failure, done = "", 0

        def embedded(count: int) -> None:
            nonlocal done
            done += count
            if progress:
                progress(done, max(done, total))

        with ThreadPoolExecutor(min(os.cpu_count() or 1, 8)) as pool:
            yield self.link, pool.map, embedded

    def keep_up(self) -> None:
        """The background job."""
        if self._database.path.exists() and self.has_work():
            self.run(self._advance)

    def complete(self, progress: Progress | None) -> None:
        if self.link and self._behind(1):
            with self.at_full_speed(self._missing(), progress) as (model, spread, embedded):
                self._advance(model, spread=spread, embedded=embedded)

    def load(self) -> None:
        """Get ready to search, if that takes no install, no download and little embedding."""
        if self.link and self._behind(1) and self._missing() <= EMBEDDED_BY_A_COMMAND:
            self.run(partial(self._advance, turn_wait_s=2.0), fetch=False)

    def state(self, *, stored: bool, exchanges: int = 0, unembedded: int = 0) -> str:
        """``unembedded`` are those of the history's ``exchanges`` that have no vectors yet."""
        if not (self.link and self._feed):
            return "off"
        if self._failure:
            return f"lexical only. {self._failure}"
        if not (exchanges or (stored and (self._feed.after or self._behind(1)))):
            return "waiting for the first local memory"
        if not self.model and (failure := self.link.supply.last_failure()):
            return f"lexical only. {failure}"
        if not (self.model or self.link.supply.is_here()):
            return f"lexical until {self.name} is installed; `ovmem sync` does that now"
        if missing := unembedded + (self._missing() if stored else 0):
            return f"lexical, with {counted(missing, 'vector')} still to make; `ovmem sync` does that now"
        return f"ready ({self.name})" if self.model else f"ready ({self.name}, loaded on first use)"

    def query_vector(self, query: str) -> bytes | None:
        """Made once for the memories and the history. None when the model does not answer."""
        with self._asking, suppress(LostError):
            if (last := self._last_query) and last[0] == query:
                return last[1]
            if self.link:
                self._last_query = last = query, self.link.embed(query, QUERY_TOKENS)
                return last[1]
        return None

    def is_ready(self) -> bool:
        """Whether every memory has its vector in memory. A few new ones get theirs on the spot."""
        if not ((model := self.model) and self._feed):
            return False
        if not self._behind(1):
            return self._feed.after > 0
        with suppress(LostError):
            self._feed.ask()
            if 0 < self._behind(EMBEDDED_BY_A_PROMPT + 1) <= EMBEDDED_BY_A_PROMPT:
                self._advance(model, turn_wait_s=PROMPT_PATIENCE_S, hurried=True)
            return not self._behind(1)
        return False

    def cosines(self, query: str, shelves: Shelves, limit: int, also: Collection[int]) -> dict[int, float]:
        """By entry number: the nearest, and those of ``also``. Some may have been deleted."""
        if self.link and (feed := self._feed) and shelves.size and (vector := self.query_vector(query)):
            with suppress(LostError):
                asked = feed.table, feed.after, vector, dict(shelves.sizes), limit, list(also), DISCOUNT
                found: dict[int, float] | None = self.link.call("cosines", *asked)
                if found is not None:
                    return found
                feed.start_over()
        return {}

    def _values(self, **more: int) -> dict[str, object]:
        return {"after": self._feed.after if self._feed and self.model else 0, "model": self.name, **more}

    def _behind(self, limit: int) -> int:
        return self._count(f"SELECT count(*) FROM (SELECT 1 {_BEHIND} LIMIT {limit})")

    def _missing(self) -> int:
        stored = "SELECT 1 FROM vectors WHERE text_digest = entries.text_digest AND model = :model"
        return self._count(f"SELECT count(*) {_BEHIND} AND NOT EXISTS ({stored})")

    def _count(self, query: str) -> int:
        return int(self._database.read(lambda db: db.execute(query, self._values()).fetchone()[0]))

    def _advance(
        self,
        model: Link,
        *,
        spread: Spread = map,
        embedded: Callable[[int], None] = lambda count: None,
        turn_wait_s: float = math.inf,
        hurried: bool = False,
    ) -> None:
        """Bring the vectors in memory up to the newest entry, making those that the index lacks."""
        feed = self._feed
        assert feed
        embed, wait_s = (model.embed, None) if hurried else (model.embed_patiently, BACKGROUND_WAIT_S)
        feed.ask(wait_s)
        if not self._behind(1):
            return
        with self._database.turn_at("embedding", turn_wait_s) as ours:
            limit = EMBEDDED_AT_ONCE
            while ours:
                feed.ask(wait_s)
                after = feed.after
                if not (rows := self._database.read(partial(self._next_rows, after, limit))):
                    return
                texts = {digest: text for _, _, digest, vector, text in rows if vector is None}
                if len(texts) > EMBEDDED_AT_ONCE:
                    limit = EMBEDDED_AT_ONCE
                    continue
                vectors = model.call("pack", list(spread(embed, list(texts.values()))), wait_s=wait_s)
                made = dict(zip(texts, vectors, strict=True))
                if made:
                    self._save(made, patient=not hurried)
                    embedded(sum(row[3] is None for row in rows))
                limit = EMBEDDED_AT_ONCE if made else LOADED_AT_ONCE
                feed.add(after, [(row[0], row[1], row[0], row[3] or made[row[2]]) for row in rows], wait_s)

    def _next_rows(
        self, after: int, limit: int, db: sqlite3.Connection
    ) -> list[tuple[int, int, int, bytes | None, str]]:
        columns = f"number, shelf, text_digest, {_VECTOR}, title, text, tags"
        query = f"SELECT {columns} {_BEHIND} ORDER BY 1 LIMIT :limit"
        rows = db.execute(query, self._values(after=after, limit=limit))
        return [(n, shelf, digest, vector, embedded_text(*text)) for n, shelf, digest, vector, *text in rows]

    def _save(self, made: dict[int, bytes], *, patient: bool) -> None:
        # Only for a text that is still there: a forgotten one leaves no vector behind.
        query = "INSERT OR IGNORE INTO vectors SELECT text_digest, ?, ? FROM entries WHERE text_digest = ?"
        rows = [(self.name, vector, digest) for digest, vector in made.items()]
        while True:
            try:
                self._database.write(lambda db: db.executemany(f"{query} LIMIT 1", rows))
                return
            except BusyError:
                if not patient:
                    return
