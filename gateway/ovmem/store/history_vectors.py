"""Search of the history by meaning. Each passage has a vector in the index, a byte a dimension.

Memory holds only the signs of each exchange's mean vector, 48 bytes with the default model. They pick
the exchanges whose passages are then compared in full. Until an exchange has vectors, its words find it.
"""

import math
import sqlite3
import threading
from collections.abc import Callable, Collection
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING

from ovmem.model import View
from ovmem.store.database import BusyError
from ovmem.store.embedder import Model
from ovmem.store.history_index import HistoryIndex, HistoryShelves
from ovmem.store.passages import embedded_texts
from ovmem.store.semantic import Spread

if TYPE_CHECKING:
    from ovmem.store.embedder import Vector
    from ovmem.store.vectors import Signs

EMBEDDED_AT_ONCE = 8  # Exchanges.
LOADED_BY_A_PROMPT = 1_000
PASSAGE_TOKENS = 160

_MISSING = (
    "FROM exchanges WHERE NOT EXISTS (SELECT 1 FROM vectors WHERE number = exchanges.number AND model = ?)"
)


class HistoryVectors:
    def __init__(self, index: HistoryIndex, model_name: str) -> None:
        self.model_name = model_name
        self._index = index
        self._database = index.database
        self._signs: dict[int, Signs] = {}
        self._generation = self._after = 0
        self._loading = threading.Lock()

    def missing(self) -> list[int]:
        """The exchanges that have no vectors yet, the newest first."""
        if not self._index.exists():
            return []
        query = f"SELECT number {_MISSING} ORDER BY at DESC"
        return self._database.read(lambda db: [number for (number,) in db.execute(query, (self.model_name,))])

    def make(
        self,
        model: Model,
        *,
        wait_s: float = math.inf,
        spread: Spread = map,
        embedded: Callable[[int], None] = lambda count: None,
    ) -> None:
        """Make the vectors that the index lacks, unless another process is still at it after ``wait_s``."""
        from ovmem.store.vectors import packed_passages

        self.load()
        with self._index.turn_at("embedding", wait_s) as ours:
            missing = self.missing() if ours else []
            for start in range(0, len(missing), EMBEDDED_AT_ONCE):
                numbers, made = missing[start : start + EMBEDDED_AT_ONCE], []
                for row in self._index.ask(
                    View(everything=True), partial(HistoryShelves.with_numbers, numbers=numbers)
                ):
                    if exchange := self._index.read(row):
                        texts = embedded_texts(exchange, latin_only=not model.reads_chinese)
                        vectors = list(spread(partial(model.embed, max_tokens=PASSAGE_TOKENS), texts))
                        made.append((self.model_name, *packed_passages(vectors), row.number, row.digest))
                self._save(made)
                embedded(len(numbers))
        self.load()

    def load(self, *, hurried: bool = False) -> None:
        """Bring the signs in memory up to the index."""
        if self._index.exists() and self._loading.acquire(blocking=not hurried):
            try:
                while self._database.read(self._load_some) and not hurried:
                    pass
            finally:
                self._loading.release()

    def nearest(self, query: "Vector", shelves: HistoryShelves, limit: int) -> list[int]:
        """The numbers of the exchanges that are roughly nearest. Some may have been deleted."""
        found = (self._signs[shelf].nearest(query, limit) for shelf in shelves.sizes if shelf in self._signs)
        return [number for _, number in sorted(pair for part in found for pair in part)[:limit]]

    def of(self, numbers: Collection[int], shelves: HistoryShelves, width: int) -> "dict[int, Vector]":
        """For those of the exchanges that have vectors: a row for each passage."""
        from ovmem.store.vectors import unpacked_passages

        packed = shelves.vectors(numbers, self.model_name)
        return {number: unpacked_passages(rows, width) for number, rows in packed.items() if rows}

    def _load_some(self, db: sqlite3.Connection) -> bool:
        from ovmem.store.vectors import Signs

        if self._generation != self._database.generation:
            self._signs, self._after, self._generation = {}, 0, self._database.generation
        query = "SELECT serial, shelf, number, signs FROM vectors WHERE serial > ? AND +model = ? ORDER BY 1"
        rows = db.execute(f"{query} LIMIT ?", (self._after, self.model_name, LOADED_BY_A_PROMPT)).fetchall()
        for shelf in {row[1] for row in rows}:
            if own := [
                (number, signs) for _, its_shelf, number, signs in rows if its_shelf == shelf and signs
            ]:
                self._signs.setdefault(shelf, Signs()).extend(own)
        self._after = rows[-1][0] if rows else self._after
        return len(rows) == LOADED_BY_A_PROMPT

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
