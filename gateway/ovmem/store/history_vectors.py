"""Search of the history by meaning. Each passage has a vector in the index, a byte a dimension.

Memory holds only the signs of each exchange's mean vector, 48 bytes with the default model. They pick
the exchanges whose passages are then compared in full. Until an exchange has vectors, its words find it.
"""

import math
import sqlite3
from collections.abc import Callable, Collection
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

from ovmem.model import View
from ovmem.store.database import BusyError
from ovmem.store.history_index import HistoryIndex, HistoryShelves
from ovmem.store.index import IMAGINED_ENTRIES
from ovmem.store.model_link import BACKGROUND_WAIT_S, Feed, Link, LostError
from ovmem.store.passages import embedded_texts
from ovmem.store.semantic import DISCOUNT, Spread

EMBEDDED_AT_ONCE = 8  # Exchanges.
LOADED_BY_A_PROMPT = 1_000
PASSAGE_TOKENS = 160

_MISSING = (
    "SELECT number, at FROM exchanges WHERE number > ?"
    " AND NOT EXISTS (SELECT 1 FROM vectors WHERE number = exchanges.number AND model = ?) ORDER BY at DESC"
)


class Closeness(NamedTuple):
    """Of an exchange to a query."""

    passages: list[float]  # The cosine of each,
    whole: float  # and that of
    gist: bytes  # their mean vector.


class HistoryVectors:
    """When the model does not answer, a search here finds nothing."""

    def __init__(self, index: HistoryIndex, link: Link) -> None:
        self.model_name = link.supply.name
        self._index = index
        self._link = link
        self._database = index.database
        self._feed = Feed(link, index.database, "history")
        self._complete = 0, 0  # A generation of the index, and the number up to which it lacks none.

    def missing(self) -> list[int]:
        """The exchanges that have no vectors yet, the newest first."""
        return self._database.read(self._missing) if self._index.exists() else []

    def make(
        self,
        model: Link,
        *,
        wait_s: float = math.inf,
        spread: Spread = map,
        embedded: Callable[[int], None] = lambda count: None,
    ) -> None:
        """Make the vectors that the index lacks, unless another process is still at it after ``wait_s``."""
        self.load()
        if not self.missing():
            return
        embed = partial(model.embed_patiently, max_tokens=PASSAGE_TOKENS)
        with self._database.turn_at("embedding", wait_s) as ours:
            missing = self.missing() if ours else []
            for start in range(0, len(missing), EMBEDDED_AT_ONCE):
                numbers, made = missing[start : start + EMBEDDED_AT_ONCE], []
                for row in self._index.ask(
                    View(everything=True), partial(HistoryShelves.with_numbers, numbers=numbers)
                ):
                    if exchange := self._index.read(row):
                        texts = embedded_texts(exchange, latin_only=not model.reads_chinese)
                        vectors = list(spread(embed, texts))
                        signs, rows = model.call("pack_passages", vectors, wait_s=BACKGROUND_WAIT_S)
                        made.append((self.model_name, signs, rows, row.number, row.digest))
                self._save(made)
                embedded(len(numbers))
        self.load()

    def load(self, *, hurried: bool = False) -> None:
        """Bring the signs in memory up to the index."""
        feed, wait_s = self._feed, None if hurried else BACKGROUND_WAIT_S
        with suppress(LostError):
            while self._index.exists() and self._rows_after(feed.after, 1):
                feed.ask(wait_s)
                after = feed.after
                feed.add(after, self._rows_after(after, LOADED_BY_A_PROMPT), wait_s)
                if hurried:
                    return

    def nearest(self, query: bytes, shelves: HistoryShelves, limit: int) -> list[int]:
        """The numbers of the exchanges that are roughly nearest. Some may have been deleted."""
        return self._call("nearest", self._feed.table, query, list(shelves.sizes), limit) or []

    def focus(
        self, query: bytes, shelves: HistoryShelves, numbers: Collection[int], limit: int, also: list[int]
    ) -> tuple[bytes | None, dict[int, Closeness]]:
        """The query less what these exchanges have in common; how close the nearest and ``also`` are."""
        packed = self._packed(numbers, shelves)
        if not packed or not (answer := self._call("focus", query, packed, limit, also, DISCOUNT)):
            return None, {}
        return answer[0], {number: Closeness(*own) for number, own in answer[1].items()}

    def closeness(
        self, query: bytes, shelves: HistoryShelves, numbers: Collection[int]
    ) -> dict[int, Closeness]:
        """For those of the exchanges that have vectors."""
        packed = self._packed(numbers, shelves)
        found = self._call("closeness", query, packed) if packed else None
        return {number: Closeness(*own) for number, own in (found or {}).items()}

    def likeness(self, gist: bytes, others: list[bytes]) -> list[float]:
        """The cosine to each of ``others``, less what they have in common."""
        cosines = self._call("likeness", gist, others, IMAGINED_ENTRIES // 3) if others else None
        return cosines or [0.0] * len(others)

    def _call(self, method: str, *arguments: object) -> Any:
        try:
            return self._link.call(method, *arguments)
        except LostError:
            return None

    def _packed(self, numbers: Collection[int], shelves: HistoryShelves) -> dict[int, bytes]:
        return {number: rows for number, rows in shelves.vectors(numbers, self.model_name).items() if rows}

    def _missing(self, db: sqlite3.Connection) -> list[int]:
        generation = self._database.generation
        after = self._complete[1] if self._complete[0] == generation else 0
        numbers = [number for number, _ in db.execute(_MISSING, (after, self.model_name))]
        (last,) = db.execute("SELECT coalesce(max(number), 0) FROM exchanges").fetchone()
        self._complete = generation, min(numbers, default=last + 1) - 1
        return numbers

    def _rows_after(self, after: int, limit: int) -> list[tuple[int, int, int, bytes]]:
        query = "SELECT serial, shelf, number, signs FROM vectors WHERE serial > ? AND +model = ? ORDER BY 1"
        values = after, self.model_name, limit
        return self._database.read(lambda db: db.execute(f"{query} LIMIT ?", values).fetchall())

    def _save(self, made: list[tuple[str, bytes, bytes, int, int]]) -> None:
        # Only for an exchange that is still there: a forgotten one leaves no vector behind.
        query = (
            "INSERT OR IGNORE INTO vectors SELECT NULL, number, ?, shelf, ?, ?"
            " FROM exchanges JOIN files ON files.id = file WHERE number = ? AND digest = ?"
        )
        while True:
            with suppress(BusyError):
                self._database.write(lambda db: db.executemany(query, made))
                return
