"""Which rows hold each term, and how many do: the part that the memories' and the history's indexes share.

Rows stand on numbered shelves, and a search reads only the shelves that it names.
"""

import json
import sqlite3
import zlib
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from functools import lru_cache

SCHEMA = """
CREATE VIRTUAL TABLE postings USING fts5(tokens, content='', detail=none, columnsize=0, tokenize=ascii);
CREATE TABLE counts (shelf INTEGER, term TEXT, entries INTEGER, PRIMARY KEY (shelf, term)) WITHOUT ROWID;
"""


@lru_cache(maxsize=20_000)
def token(shelf: int, term: str) -> str:
    """A term's name in FTS5.

    It differs by shelf, so a search reads no other project's postings. It is a hash, because FTS5
    keeps deleted words in its file until it next merges. A collision only adds a candidate.
    """
    return f"{shelf}x{zlib.crc32(term.encode()):x}"


class Postings:
    def __init__(self, db: sqlite3.Connection, sizes: dict[int, int]) -> None:
        self.sizes = sizes  # By shelf.
        self.size = sum(sizes.values())
        self._db = db
        self._visible = f"shelf IN ({', '.join(map(str, sizes))})"

    def counts(self, terms: Collection[str]) -> dict[str, int]:
        """How many rows hold each term; terms that none holds are left out."""
        query = (
            "SELECT term, sum(entries) FROM counts"
            f" WHERE {self._visible} AND term IN (SELECT value FROM json_each(?)) GROUP BY term"
        )
        return dict(self._db.execute(query, (json.dumps(list(terms)),)))

    def starting_with(self, start: str) -> list[str]:
        """Some of the terms that begin with these letters."""
        query = f"SELECT DISTINCT term FROM counts WHERE {self._visible} AND term >= ? AND term < ? LIMIT 50"
        return [term for (term,) in self._db.execute(query, (start, start + "\U0010ffff"))]

    def holders(self, term: str) -> list[int]:
        query = "SELECT json_group_array(rowid) FROM postings WHERE postings MATCH ?"
        tokens = " OR ".join(token(shelf, term) for shelf in self.sizes)
        return json.loads(self._db.execute(query, (tokens,)).fetchone()[0]) if tokens else []

    def matching(
        self, weights: Mapping[str, float], counts: Mapping[str, int], limit: int, room: int
    ) -> list[int]:
        """The numbers of the rows whose terms weigh most.

        Terms are read from the rarest on, for about ``room`` postings, which bounds the time.
        """
        totals: dict[int, float] = {}
        for term in sorted(weights.keys() & counts.keys(), key=lambda term: (counts[term], term)):
            if (room := room - counts[term]) < 0 and totals:
                break
            added = dict.fromkeys(self.holders(term), weight := weights[term])
            for number in totals.keys() & added.keys():
                added[number] = totals[number] + weight
            totals |= added
        return sorted(sorted(totals), key=totals.__getitem__)[: -limit - 1 : -1]


class PostingsWriter:
    """Gathers one transaction's changes to the postings, the counts and the shelves' sizes."""

    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db
        self._added: list[tuple[int, str]] = []
        self._deleted: list[tuple[int, str]] = []
        self._sizes: Counter[int] = Counter()
        self._counts: dict[int, Counter[str]] = {}

    def add(self, number: int, shelf: int, terms: set[str]) -> None:
        self._added.append((number, _tokens(shelf, terms)))
        self._sizes[shelf] += 1
        self._counts.setdefault(shelf, Counter()).update(terms)

    def delete(self, number: int, shelf: int, terms: set[str]) -> None:
        self._deleted.append((number, _tokens(shelf, terms)))
        self._sizes[shelf] -= 1
        self._counts.setdefault(shelf, Counter()).subtract(terms)

    def finish(self) -> None:
        db = self._db
        # Together and in order, because FTS5 writes a segment whenever another statement comes between.
        deletion = "INSERT INTO postings (postings, rowid, tokens) VALUES ('delete', ?, ?)"
        db.executemany(deletion, sorted(self._deleted))
        db.executemany("INSERT INTO postings (rowid, tokens) VALUES (?, ?)", self._added)
        for shelf, counts in self._counts.items():
            db.execute("UPDATE shelves SET size = size + ? WHERE id = ?", (self._sizes[shelf], shelf))
            db.executemany(
                "INSERT INTO counts VALUES (?, ?, ?)"
                " ON CONFLICT DO UPDATE SET entries = entries + excluded.entries",
                ((shelf, term, change) for term, change in counts.items() if change),
            )
            db.executemany(
                "DELETE FROM counts WHERE shelf = ? AND term = ? AND entries = 0",
                ((shelf, term) for term, change in counts.items() if change < 0),
            )


def _tokens(shelf: int, terms: Iterable[str]) -> str:
    return " ".join([token(shelf, term) for term in terms])
