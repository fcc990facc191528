"""The model, the vectors in memory, and all arithmetic on them. Import this only once numpy is there.

Outside this module a vector is opaque bytes, so that a gateway needs no numpy.
"""

import os
import sys
import threading
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import groupby, pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ovmem.store.embedder import Model

STORED_AS = np.float16
DEAD_ROWS = 100  # Of deleted entries. With more, the vectors are loaded afresh.
NICENESS = 10  # At 19, a busy computer would keep that thread waiting while it holds the interpreter's lock.

Name = tuple[str, int, str]  # An index's path, the random number that it was made with, and its kind.
Closeness = tuple[list[float], float, bytes]  # As history_vectors.py names them.


@dataclass
class Table:
    """One index's vectors, by shelf."""

    birth: int
    after: int = 0
    shelves: dict[int, Any] = field(default_factory=dict)


class Engine:
    """What a link may call, from several threads. Arguments and results are plain values."""

    def __init__(self, model: Model) -> None:
        self.model = model
        self._tables: dict[str, Table] = {}
        self._adding = threading.Lock()
        self._gentle = ThreadPoolExecutor(1, initializer=_lower_priority)

    def embed(self, text: str, max_tokens: int) -> bytes:
        return self.model.embed(text, max_tokens).astype(np.float32).tobytes()

    def embed_gently(self, text: str, max_tokens: int) -> bytes:
        """On one core for all sessions, and behind whatever else wants it."""
        return self._gentle.submit(self.embed, text, max_tokens).result()

    def pack(self, vectors: list[bytes]) -> list[bytes]:
        """As the memories' index keeps them."""
        return [_vector(vector).astype(STORED_AS).tobytes() for vector in vectors]

    def pack_passages(self, vectors: list[bytes]) -> tuple[bytes, bytes]:
        """The signs of their mean, and each of them at a byte a dimension."""
        if not vectors:
            return b"", b""
        rows = np.array([_vector(vector) for vector in vectors])
        scaled = rows * (127 / np.abs(rows).max(axis=1, keepdims=True))
        return _signs(rows.mean(axis=0)), scaled.round().astype(np.int8).tobytes()

    def add(self, name: Name, after: int, rows: list[tuple[int, int, int, bytes]]) -> int:
        """Take the rows that follow ``after``, and give the last serial that is held.

        A row is a serial, a shelf, a number and a vector.
        """
        path, birth, kind = name
        with self._adding:
            if not (table := self._tables.get(path)) or table.birth != birth:
                table = self._tables[path] = Table(birth)
            if rows and table.after == after:
                filled = sorted(row[1:] for row in rows if row[3])
                for shelf, group in groupby(filled, key=lambda row: row[0]):
                    _, numbers, vectors = map(list, zip(*group, strict=True))
                    held = table.shelves.get(shelf) or (Matrix(vectors[0]) if kind == "memories" else Signs())
                    held.extend(numbers, vectors)
                    table.shelves[shelf] = held
                table.after = rows[-1][0]
            return table.after

    def cosines(
        self,
        name: Name,
        after: int,
        query: bytes,
        sizes: dict[int, int],
        limit: int,
        also: list[int],
        discount: tuple[float, int],
    ) -> dict[int, float] | None:
        """By entry number: the nearest memories, and those of ``also``. None if they must be added anew."""
        if not (table := self._tables.get(name[0])) or table.birth != name[1] or table.after < after:
            return None
        matrices = {shelf: matrix for shelf in sizes if (matrix := table.shelves.get(shelf))}
        dead = sum(max(matrix.size - sizes[shelf], 0) for shelf, matrix in matrices.items())
        if dead > DEAD_ROWS:
            self._tables.pop(name[0], None)
            return None
        if not matrices:
            return {}
        # What all the memories have in common, such as a name in each of them, tells none apart.
        share, imagined = discount
        typical = sum(matrix.total for matrix in matrices.values()) / (sum(sizes.values()) + dead + imagined)
        vector = _vector(query) - share * typical
        found = [matrix.cosines(vector, limit + dead, also) for matrix in matrices.values()]
        cosines = {number: cosine for part in found for number, cosine in part.items()}
        nearest = sorted(cosines, key=cosines.__getitem__, reverse=True)[: limit + dead]
        return {number: cosines[number] for number in (*nearest, *also) if number in cosines}

    def nearest(self, name: Name, query: bytes, shelves: list[int], limit: int) -> list[int]:
        """The numbers of the exchanges whose signs are nearest."""
        table = self._tables.get(name[0])
        held = table.shelves if table and table.birth == name[1] else {}
        found = (held[shelf].nearest(_vector(query), limit) for shelf in shelves if shelf in held)
        return [number for _, number in sorted(pair for part in found for pair in part)[:limit]]

    def focus(
        self, query: bytes, packed: dict[int, bytes], limit: int, also: list[int], discount: tuple[float, int]
    ) -> tuple[bytes, dict[int, Closeness]]:
        """The query less what these exchanges have in common; how close the nearest and ``also`` are."""
        vector, (share, imagined) = _vector(query), discount
        rows, starts = _passages(list(packed.values()), len(vector))
        lasts = rows[np.append(starts[1:], len(rows)) - 1]
        vector = vector - share * (lasts.sum(axis=0) / (len(packed) + imagined))
        highest = np.maximum.reduceat(np.einsum("ij,j->i", rows, vector), starts).tolist()
        best = sorted(packed, key=dict(zip(packed, highest, strict=True)).__getitem__, reverse=True)[:limit]
        wanted = {number: packed[number] for number in (*best, *also) if number in packed}
        return vector.tobytes(), self.closeness(vector.tobytes(), wanted)

    def closeness(self, query: bytes, packed: dict[int, bytes]) -> dict[int, Closeness]:
        vector = _vector(query)
        rows, starts = _passages(list(packed.values()), len(vector))
        cosines = np.einsum("ij,j->i", rows, vector).tolist()
        spans = list(pairwise([*starts.tolist(), len(rows)]))
        means = np.array([np.add.reduce(rows[start:end]) / (end - start) for start, end in spans])
        wholes = np.einsum("ij,j->i", means, vector) / np.sqrt(np.einsum("ij,ij->i", means, means))
        return {
            number: (cosines[start:end], whole, mean.tobytes())
            for number, (start, end), whole, mean in zip(packed, spans, wholes.tolist(), means, strict=True)
        }

    def likeness(self, vector: bytes, others: list[bytes], imagined: int) -> list[float]:
        """The cosine to each of ``others``, less what they have in common."""
        rows = _vector(b"".join(others)).reshape(len(others), -1)
        typical = rows.sum(axis=0) / (len(others) + imagined)
        one, rows = _vector(vector) - typical, rows - typical
        lengths = np.sqrt(np.einsum("ij,ij->i", rows, rows) * (one @ one))
        cosines: list[float] = (np.einsum("ij,j->i", rows, one) / np.where(lengths, lengths, 1)).tolist()
        return cosines


class Matrix:
    """Rows are only ever appended, in the order of their entries' numbers."""

    def __init__(self, sample: bytes) -> None:
        width = len(sample) // np.dtype(STORED_AS).itemsize
        self.size = 0
        self.total = np.zeros(width, np.float32)
        self._numbers = np.empty(0, np.int64)
        self._rows = np.empty((0, width), np.float32)

    def extend(self, numbers: list[int], vectors: list[bytes]) -> None:
        end = self.size + len(numbers)
        if end > len(self._rows):
            # Room that was never written to takes no memory.
            rows = np.empty((2 * end, self._rows.shape[1]), np.float32)
            rows[: self.size] = self._rows[: self.size]
            self._rows, self._numbers = rows, np.resize(self._numbers, 2 * end)
        self._numbers[self.size : end] = numbers
        self._rows[self.size : end] = np.frombuffer(b"".join(vectors), STORED_AS).reshape(len(numbers), -1)
        self.total = self.total + self._rows[self.size : end].sum(axis=0)
        self.size = end

    def cosines(self, query: NDArray[np.float32], limit: int, also: Iterable[int]) -> dict[int, float]:
        """By entry number: the ``limit`` nearest, and those of ``also`` that are on this shelf."""
        size = self.size  # Once, as another thread may be appending.
        numbers = self._numbers[:size]
        # einsum stays on one core, where a matrix product wakes a thread for each.
        scores = np.einsum("ij,j->i", self._rows[:size], query)
        nearest = np.argpartition(scores, max(size - limit, 0))[-limit:]
        wanted = np.fromiter(also, np.int64)
        places = np.searchsorted(numbers, wanted).clip(max=size - 1)
        places = np.concatenate((nearest, places[numbers[places] == wanted]))
        return dict(zip(numbers[places].tolist(), scores[places].tolist(), strict=True))


class Signs:
    """The sign of each dimension of many vectors. The fewer signs differ, the nearer two vectors are."""

    def __init__(self) -> None:
        self._held: tuple[NDArray[np.int64], NDArray[np.uint64]] | None = None

    def extend(self, added: list[int], signs: list[bytes]) -> None:
        numbers = np.array(added, np.int64)
        words = np.frombuffer(b"".join(signs), np.uint64).reshape(len(added), -1).T
        if self._held:
            numbers, words = np.concatenate((self._held[0], numbers)), np.hstack((self._held[1], words))
        self._held = numbers, np.ascontiguousarray(words)  # At once, as another thread may be searching.

    def nearest(self, query: NDArray[np.float32], limit: int) -> list[tuple[int, int]]:
        """How many signs differ, and the number, for the ``limit`` nearest."""
        if not self._held:
            return []
        numbers, words = self._held
        wanted = np.frombuffer(_signs(query), np.uint64)[:, None]
        distances = np.bitwise_count(words ^ wanted).sum(axis=0, dtype=np.uint16)
        places = np.argpartition(distances, min(limit, len(numbers) - 1))[:limit]
        return list(zip(distances[places].tolist(), numbers[places].tolist(), strict=True))


def _vector(data: bytes) -> NDArray[np.float32]:
    return np.frombuffer(data, np.float32)


def _passages(packed: list[bytes], width: int) -> tuple[NDArray[np.float32], NDArray[np.int64]]:
    """Unit vectors, one a row, and the row at which each exchange starts."""
    rows = np.frombuffer(b"".join(packed), np.int8).reshape(-1, width).astype(np.float32)
    rows /= np.sqrt(np.einsum("ij,ij->i", rows, rows))[:, None]
    return rows, np.cumsum([0, *(len(own) // width for own in packed[:-1])])


def _signs(vector: NDArray[np.float32]) -> bytes:
    signs = np.packbits(vector > 0).tobytes()
    return signs + bytes(-len(signs) % 8)


def _lower_priority() -> None:
    """Of the calling thread alone."""
    with suppress(OSError):
        if sys.platform == "win32":
            import ctypes

            ctypes.windll.kernel32.SetThreadPriority(ctypes.c_void_p(-2), -2)  # This thread; the lowest.
        elif sys.platform == "darwin":
            os.setpriority(3, 0, 0x1000)  # PRIO_DARWIN_THREAD and PRIO_DARWIN_BG.
        elif sys.platform == "linux":
            os.nice(NICENESS)
