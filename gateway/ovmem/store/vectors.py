"""One shelf's vectors in memory. Import this only once numpy is there."""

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
