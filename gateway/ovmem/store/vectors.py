"""Search by meaning, and all arithmetic on vectors. Import this only once numpy is there.

The cache holds each passage's vector at a byte a dimension. Memory holds only the signs of the dimensions,
48 bytes with the default model, and only for partitions that have been searched. The passages whose
signs differ least from the query's are then compared in full.
"""

import sqlite3
import threading
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import partial
from itertools import groupby
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ovmem.store.database import Database
from ovmem.store.embedder import Embedder, Model, Spread
from ovmem.store.reader import IMAGINED_ENTRIES, PASSAGES_OF, PLACE_BITS, as_json

Floats = NDArray[np.float32]
Numbers = NDArray[np.int64]

COMPARED = 8  # So many times as many passages as are wanted.
BLOCK_PASSAGES = 30_000  # Signs are held in blocks, so that adding to them copies little.
LOADED_AT_ONCE = 2_000  # Entries.
MEAN_SAMPLE = 2_000  # Passages.
DELETED_ENTRIES = 100  # With more of these in memory, beyond a twentieth of all, the signs are loaded anew.

_NUMBERED = "json_each(?) CROSS JOIN passages ON number = value"
_VECTOR = "vectors ON vectors.hash = passages.hash AND model = ?"


class Closeness(NamedTuple):
    """Of an entry to a query."""

    passages: dict[int, float]  # Each passage's cosine, by its place.
    mean: float  # The cosine of their mean vector.


@dataclass
class _Partition:
    """What memory holds of one partition. Deleted entries stay until it is loaded anew."""

    serial: int = 0  # Of the last row of signs that was loaded.
    entries: int = 0
    blocks: list[tuple[Numbers, NDArray[np.uint64]]] = field(default_factory=list)  # Numbers and signs.
    sampled: int = 0
    sample_sum: Floats | float = 0.0


class Vectors:
    """One index's vectors by one model."""

    def __init__(self, database: Database, embedder: Embedder, model: Model) -> None:
        self.model = model
        self._database = database
        self._embedder = embedder
        self._partitions: dict[int, _Partition] = {}
        self._generation = 0
        self._loading = threading.Lock()

    def make(
        self, texts: Mapping[int, list[str]], max_tokens: int, spread: Spread
    ) -> Callable[[sqlite3.Connection], None]:
        """Embed the passages of these entries that the cache lacks. Gives the transaction that saves them."""
        name = self._embedder.name
        query = f"SELECT number, passages.hash, vector FROM {PASSAGES_OF} LEFT JOIN {_VECTOR} ORDER BY number"
        rows = self._database.read(lambda db: db.execute(query, (as_json(texts), name)).fetchall())
        generation = self._database.generation
        vectors = {hash: vector for _, hash, vector in rows if vector}
        wanted = {
            hash: text
            for number, hash, vector in rows
            if hash and not vector and (text := texts[number >> PLACE_BITS][number % (1 << PLACE_BITS)])
        }
        embed = partial(self.model.embed, max_tokens=max_tokens)
        made = dict(zip(wanted, map(_packed, spread(embed, wanted.values())), strict=True))
        vectors |= made
        signs = dict.fromkeys(texts, b"")
        for entry, own in groupby(rows, key=lambda row: row[0] >> PLACE_BITS):
            packed = b"".join(vectors.get(hash) or bytes(self.model.dimensions) for _, hash, _ in own)
            signs[entry] = _signs(np.frombuffer(packed, np.int8).reshape(-1, self.model.dimensions)).tobytes()

        def save(db: sqlite3.Connection) -> None:
            # Only for what is still there: a text that was forgotten meanwhile leaves no vector behind.
            db.executemany(
                "INSERT OR IGNORE INTO vectors SELECT hash, ?, ? FROM passages WHERE hash = ? LIMIT 1",
                [(name, vector, hash) for hash, vector in made.items()],
            )
            db.executemany(
                "INSERT OR IGNORE INTO signs"
                " SELECT NULL, number, ?, partition, ? FROM entries WHERE number = ?",
                [
                    (name, bits, entry)
                    for entry, bits in signs.items()
                    if generation == self._database.generation
                ],
            )

        return save

    def near(
        self, db: sqlite3.Connection, sizes: Mapping[int, int], text: str, centered: float, max_tokens: int
    ) -> "Near":
        query = self._embedder.query_vector(text, max_tokens)
        with self._loading:
            held = {id: self._load(db, id, size) for id, size in sizes.items()}
            blocks = [block for each in held.values() for block in each.blocks]
            total = sum(each.sample_sum * (sizes[id] / (each.sampled or 1)) for id, each in held.items())
        # What all entries have in common, such as a name in each of them, tells none apart.
        query = query - np.float32(centered / (sum(sizes.values()) + IMAGINED_ENTRIES)) * total
        return Near(db, self._embedder.name, query.astype(np.float32), blocks)

    def _load(self, db: sqlite3.Connection, id: int, size: int) -> _Partition:
        """Bring a partition's signs in memory up to the index."""
        if self._generation != self._database.generation:
            self._generation, self._partitions = self._database.generation, {}
        held, name = self._partitions.get(id), self._embedder.name
        if not held or held.entries - size > DELETED_ENTRIES + size // 20:
            held = self._partitions[id] = _Partition()
        query = (
            "SELECT serial, entry, bits FROM signs"
            " WHERE partition = ? AND serial > ? AND +model = ? ORDER BY serial"
        )
        cursor, words = db.execute(query, (id, held.serial, name)), -(-self.model.dimensions // 64)
        while rows := cursor.fetchmany(LOADED_AT_ONCE):
            serials, entries, bits = zip(*rows, strict=True)
            counts = np.fromiter(map(len, bits), np.int64) // (8 * words)
            firsts = (np.array(entries) << PLACE_BITS) - (np.cumsum(counts) - counts)
            numbers = np.repeat(firsts, counts) + np.arange(counts.sum())
            signs = np.frombuffer(b"".join(bits), np.uint64).reshape(-1, words).T
            if held.sampled < MEAN_SAMPLE:
                _, sample = _stored(
                    db, name, self.model.dimensions, _NUMBERED, numbers[:MEAN_SAMPLE].tolist()
                )
                held.sampled += len(sample)
                held.sample_sum = held.sample_sum + sample.sum(axis=0)
            if held.blocks and len(held.blocks[-1][0]) < BLOCK_PASSAGES:
                last_numbers, last_signs = held.blocks.pop()
                numbers, signs = np.concatenate((last_numbers, numbers)), np.hstack((last_signs, signs))
            held.blocks.append((numbers, np.ascontiguousarray(signs)))
            held.serial, held.entries = serials[-1], held.entries + len(rows)
        return held


class Near:
    """One query's cosines. It belongs to the read in which it was made."""

    def __init__(
        self,
        db: sqlite3.Connection,
        model: str,
        query: Floats,
        blocks: list[tuple[Numbers, NDArray[np.uint64]]],
    ) -> None:
        self._db = db
        self._model = model
        self._query = query
        self._blocks = blocks

    def nearest(self, limit: int) -> dict[int, float]:
        """The cosines of about the nearest passages, by passage number, best first."""
        if not self._blocks:
            return {}
        wanted, count = _signs(self._query[None]).T, COMPARED * limit + DELETED_ENTRIES
        found = [
            _least(np.bitwise_count(signs ^ wanted).sum(axis=0, dtype=np.uint16), numbers, count)
            for numbers, signs in self._blocks
        ]
        distances, numbers = map(np.concatenate, zip(*found, strict=True))
        _, shortlist = _least(distances, numbers, count)
        numbers, rows = _stored(self._db, self._model, len(self._query), _NUMBERED, shortlist.tolist())
        cosines = self._cosines(rows)
        best = np.argsort(-cosines, kind="stable")[:limit]
        return dict(zip(numbers[best].tolist(), cosines[best].tolist(), strict=True))

    def closeness(self, entries: Iterable[int]) -> dict[int, Closeness]:
        """By entry number. An entry that has no vectors is left out."""
        numbers, rows = _stored(self._db, self._model, len(self._query), PASSAGES_OF, sorted(set(entries)))
        if not len(numbers):
            return {}
        owners, starts = np.unique(numbers >> PLACE_BITS, return_index=True)
        means = self._cosines(_unit(np.add.reduceat(rows, starts))).tolist()
        found = {entry: Closeness({}, mean) for entry, mean in zip(owners.tolist(), means, strict=True)}
        for number, cosine in zip(numbers.tolist(), self._cosines(rows).tolist(), strict=True):
            found[number >> PLACE_BITS].passages[number % (1 << PLACE_BITS)] = cosine
        return found

    def around(self, passages: Iterable[int]) -> "Near | None":
        """A search whose query is the mean vector of these passages. None if they have no vectors."""
        _, rows = _stored(self._db, self._model, len(self._query), _NUMBERED, list(passages))
        return (
            Near(self._db, self._model, _unit(rows.sum(axis=0)[None])[0], self._blocks) if len(rows) else None
        )

    def _cosines(self, rows: Floats) -> Floats:
        # einsum stays on one core, where a matrix product wakes a thread for each.
        cosines: Floats = np.einsum("ij,j->i", rows, self._query)
        return cosines


def _stored(
    db: sqlite3.Connection, model: str, dimensions: int, passages: str, numbers: list[int]
) -> tuple[Numbers, Floats]:
    """The numbers and the unit vectors of those ``passages`` that have one."""
    rows = db.execute(
        f"SELECT number, vector FROM {passages} CROSS JOIN {_VECTOR}", (as_json(numbers), model)
    )
    found, vectors = list(zip(*rows, strict=True)) or ((), ())
    packed = np.frombuffer(b"".join(vectors), np.int8).reshape(-1, dimensions)
    return np.array(found, np.int64), _unit(packed.astype(np.float32))


def _packed(vector: Floats) -> bytes:
    return (vector * (127 / (np.abs(vector).max() or 1))).round().astype(np.int8).tobytes()


def _unit(rows: Floats) -> Floats:
    lengths = np.sqrt(np.einsum("ij,ij->i", rows, rows))
    rows /= np.where(lengths, lengths, 1)[:, None]
    return rows


def _signs(rows: NDArray[np.int8] | Floats) -> NDArray[np.uint64]:
    signs = np.zeros((len(rows), -(-rows.shape[1] // 64) * 64), np.bool_)
    signs[:, : rows.shape[1]] = rows > 0
    return np.packbits(signs, axis=1).view(np.uint64)


def _least(distances: NDArray[np.uint16], numbers: Numbers, count: int) -> tuple[NDArray[np.uint16], Numbers]:
    places = np.argpartition(distances, count)[:count] if count < len(distances) else slice(None)
    return distances[places], numbers[places]
