"""Vectors in memory, and as the indexes keep them. Import this only once numpy is there."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

STORED_AS = np.float16


class Matrix:
    """Rows are only ever appended, in the order of their entries' numbers."""

    def __init__(self, width: int) -> None:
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


def packed(vector: NDArray[np.float32]) -> bytes:
    return vector.astype(STORED_AS).tobytes()


def width_of(vector: bytes) -> int:
    return len(vector) // np.dtype(STORED_AS).itemsize


class Signs:
    """The sign of each dimension of many vectors. The fewer signs differ, the nearer two vectors are."""

    def __init__(self) -> None:
        self._held: tuple[NDArray[np.int64], NDArray[np.uint64]] | None = None

    def extend(self, rows: list[tuple[int, bytes]]) -> None:
        numbers = np.array([number for number, _ in rows], np.int64)
        words = np.frombuffer(b"".join(signs for _, signs in rows), np.uint64).reshape(len(rows), -1).T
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


def packed_passages(vectors: list[NDArray[np.float32]]) -> tuple[bytes, bytes]:
    """The signs of their mean, and each of them at a byte a dimension."""
    if not vectors:
        return b"", b""
    rows = np.array(vectors)
    scaled = rows * (127 / np.abs(rows).max(axis=1, keepdims=True))
    return _signs(rows.mean(axis=0)), scaled.round().astype(np.int8).tobytes()


def unpacked_passages(packed: bytes, width: int) -> NDArray[np.float32]:
    """Unit vectors, one a row."""
    rows = np.frombuffer(packed, np.int8).reshape(-1, width).astype(np.float32)
    rows /= np.sqrt(np.einsum("ij,ij->i", rows, rows))[:, None]
    return rows


def _signs(vector: NDArray[np.float32]) -> bytes:
    signs = np.packbits(vector > 0).tobytes()
    return signs + bytes(-len(signs) % 8)
