"""Search by meaning: keeps a vector for each memory, in the index and in memory.

Entries are numbered as they are indexed, and an edited one gets a new number. So one number says
how far the vectors in memory have come. Until they have caught up, search is lexical.
The diary has no vectors: it changes at every turn.
"""

import os
import sqlite3
import threading
import time
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING

from ovmem.errors import InstallError
from ovmem.model import Kind
from ovmem.store.database import BusyError
from ovmem.store.embedder import Model, Supply
from ovmem.store.index import IMAGINED_ENTRIES, Index, Shelves
from ovmem.store.indexing import embedded_text
from ovmem.text.plural import counted

if TYPE_CHECKING:
    from ovmem.store.embedder import Vector
    from ovmem.store.vectors import Matrix

Progress = Callable[[int, int], None]
Spread = Callable[[Callable[[str], "Vector"], list[str]], Iterable["Vector"]]  # Such as ``map``.

QUERY_TOKENS = 64
TYPICAL_SHARE = 0.4
RETRY_S = 600
LOADED_AT_ONCE = 2_000
EMBEDDED_AT_ONCE = 32
EMBEDDED_BY_A_PROMPT = 4
EMBEDDED_BY_A_COMMAND = 300
DEAD_ROWS = 100  # Of deleted entries. With more, the vectors are loaded afresh.

_BEHIND = (
    f"FROM entries WHERE number > :after AND +shelf IN (SELECT id FROM shelves WHERE kind = '{Kind.MEMORY}')"
)
_VECTOR = "(SELECT vector FROM vectors WHERE text_digest = entries.text_digest AND model = :model)"


class Semantic:
    def __init__(self, index: Index, data: Path, model: str | None) -> None:
        self._database = index.database
        self.name = model
        self._supply = Supply(model, data) if model else None
        self.model: Model | None = None
        self._failure, self._retry_at = "", 0.0
        self._matrices: dict[int, Matrix] = {}
        self._generation = self._after = 0
        self._last_query: tuple[str, Vector] | None = None
        self._loading = threading.Lock()
        self._advancing = threading.Lock()

    def has_work(self) -> bool:
        return self._supply is not None and time.monotonic() >= self._retry_at and self._behind(1) > 0

    def is_here(self) -> bool:
        """Whether the model can be loaded with no install and no download."""
        return self._supply is not None and self._supply.is_here()

    def run(self, job: Callable[[Model], object]) -> None:
        """Do a job with the model. If that cannot be had, ``state`` says why, and it is tried again later."""
        try:
            if time.monotonic() >= self._retry_at:
                job(self._model())
        except InstallError as error:
            self._failure, self._retry_at = str(error), time.monotonic() + RETRY_S

    @contextmanager
    def at_full_speed(
        self, total: int, progress: Progress | None
    ) -> Iterator[tuple[Model, Spread, Callable[[int], None]]]:
        """The model, a ``map`` that uses every core, and what to tell of each part of ``total`` done."""
        from concurrent.futures import ThreadPoolExecutor

        model, done = self._model(), 0

        def embedded(count: int) -> None:
            nonlocal done
            done += count
            if progress:
                progress(done, max(done, total))

        with ThreadPoolExecutor(min(os.cpu_count() or 1, 8)) as pool:
            yield model, pool.map, embedded

    def keep_up(self) -> None:
        """The background job."""
        if self.has_work():
            self.run(self._advance)

    def complete(self, progress: Progress | None) -> None:
        if self._supply and self._behind(1):
            with self.at_full_speed(self._missing(), progress) as (model, spread, embedded):
                self._advance(model, spread=spread, embedded=embedded)

    def load(self) -> None:
        """Get ready to search, if that takes no install, no download and little embedding."""
        if self.is_here() and self._behind(1) and self._missing() <= EMBEDDED_BY_A_COMMAND:
            self.run(self._advance)

    def state(self, *, stored: bool, exchanges: int = 0, unembedded: int = 0) -> str:
        """``unembedded`` are those of the history's ``exchanges`` that have no vectors yet."""
        if not self._supply:
            return "off"
        if self._failure:
            return f"lexical only. {self._failure}"
        if not (exchanges or (stored and (self._matrices or self._behind(1)))):
            return "waiting for the first local memory"
        name = self._supply.name
        if not self.model and (failure := self._supply.last_failure()):
            return f"lexical only. {failure}"
        if not self._supply.is_here():
            return f"lexical until {name} is installed; `ovmem sync` does that now"
        if missing := unembedded + (self._missing() if stored else 0):
            return f"lexical, with {counted(missing, 'vector')} still to make; `ovmem sync` does that now"
        return f"ready ({name})" if self.model else f"ready ({name}, loaded on first use)"

    def query_vector(self, query: str) -> "Vector":
        """Made once for the memories and the history. The model must be loaded."""
        assert self.model
        if not (last := self._last_query) or last[0] != query:
            last = self._last_query = query, self.model.embed(query, QUERY_TOKENS)
        return last[1]

    def is_ready(self) -> bool:
        """Whether every memory has its vector in memory. A few new ones get theirs on the spot."""
        if not (self.model and self._matrices):
            return False
        behind = self._behind(EMBEDDED_BY_A_PROMPT + 1)
        if 0 < behind <= EMBEDDED_BY_A_PROMPT:
            self._advance(self.model, wait_s=0.1)
            behind = self._behind(1)
        return not behind

    def cosines(self, query: str, shelves: Shelves, limit: int, also: Collection[int]) -> dict[int, float]:
        """By entry number: the nearest, and those of ``also``. Some may have been deleted."""
        matrices = {shelf: matrix for shelf in shelves.sizes if (matrix := self._matrices.get(shelf))}
        dead = sum(max(matrix.size - shelves.sizes[shelf], 0) for shelf, matrix in matrices.items())
        if dead > DEAD_ROWS:
            self._generation = 0
        if not (self.model and matrices) or dead > DEAD_ROWS:
            return {}
        # What all the memories have in common, such as a name in each of them, tells none apart.
        typical = sum(matrix.total for matrix in matrices.values()) / (shelves.size + dead + IMAGINED_ENTRIES)
        vector = self.query_vector(query) - TYPICAL_SHARE * typical
        found = [matrix.cosines(vector, limit + dead, also) for matrix in matrices.values()]
        cosines = {number: cosine for part in found for number, cosine in part.items()}
        nearest = sorted(cosines, key=cosines.__getitem__, reverse=True)[: limit + dead]
        return {number: cosines[number] for number in (*nearest, *also) if number in cosines}

    def _model(self) -> Model:
        assert self._supply
        with self._loading:
            self.model = self.model or self._supply.load()
            self._failure = ""
            return self.model

    def _values(self, **more: int) -> dict[str, object]:
        after = self._after if self._generation == self._database.generation else 0
        return {"after": after, "model": self._supply and self._supply.name, **more}

    def _behind(self, limit: int) -> int:
        return self._count(f"SELECT count(*) FROM (SELECT 1 {_BEHIND} LIMIT {limit})")

    def _missing(self) -> int:
        stored = "SELECT 1 FROM vectors WHERE text_digest = entries.text_digest AND model = :model"
        return self._count(f"SELECT count(*) {_BEHIND} AND NOT EXISTS ({stored})")

    def _count(self, query: str) -> int:
        return int(self._database.read(lambda db: db.execute(query, self._values()).fetchone()[0]))

    def _advance(
        self,
        model: Model,
        *,
        spread: Spread = map,
        embedded: Callable[[int], None] = lambda count: None,
        wait_s: float = -1,
    ) -> None:
        """Bring the vectors in memory up to the newest entry, making those that the index lacks."""
        from ovmem.store.vectors import packed

        if not self._advancing.acquire(timeout=wait_s):
            return
        try:
            limit = EMBEDDED_AT_ONCE
            while rows := self._database.read(partial(self._next_rows, limit)):
                texts = {digest: text for _, _, digest, vector, text in rows if vector is None}
                if len(texts) > EMBEDDED_AT_ONCE:
                    limit = EMBEDDED_AT_ONCE
                    continue
                vectors = map(packed, spread(model.embed, list(texts.values())))
                made = dict(zip(texts, vectors, strict=True))
                if made:
                    self._save(made, patient=wait_s < 0)
                    embedded(sum(row[3] is None for row in rows))
                limit = EMBEDDED_AT_ONCE if made else LOADED_AT_ONCE
                self._take([(row[1], row[0], row[3] or made[row[2]]) for row in rows])
        finally:
            self._advancing.release()

    def _next_rows(self, limit: int, db: sqlite3.Connection) -> list[tuple[int, int, int, bytes | None, str]]:
        if self._generation != self._database.generation:
            self._matrices, self._after, self._generation = {}, 0, self._database.generation
        columns = f"number, shelf, text_digest, {_VECTOR}, title, text, tags"
        query = f"SELECT {columns} {_BEHIND} ORDER BY 1 LIMIT :limit"
        rows = db.execute(query, self._values(limit=limit))
        return [(n, shelf, digest, vector, embedded_text(*text)) for n, shelf, digest, vector, *text in rows]

    def _save(self, made: dict[int, bytes], *, patient: bool) -> None:
        # Only for a text that is still there: a forgotten one leaves no vector behind.
        query = "INSERT OR IGNORE INTO vectors SELECT text_digest, ?, ? FROM entries WHERE text_digest = ?"
        rows = [(self._values()["model"], vector, digest) for digest, vector in made.items()]
        while True:
            try:
                self._database.write(lambda db: db.executemany(f"{query} LIMIT 1", rows))
                return
            except BusyError:
                if not patient:
                    return

    def _take(self, rows: list[tuple[int, int, bytes]]) -> None:
        from ovmem.store.vectors import Matrix, width_of

        for shelf, group in groupby(sorted(rows), key=lambda row: row[0]):
            _, numbers, vectors = map(list, zip(*group, strict=True))
            matrix = self._matrices.get(shelf) or Matrix(width_of(vectors[0]))
            matrix.extend(numbers, vectors)
            self._matrices[shelf] = matrix
        self._after = rows[-1][1]
