"""The questions that every index answers: by term, by key, by time and by meaning.

Terms belong to passages, and keys, which match exactly, to entries. A passage's number is
``entry << PLACE_BITS | place``, so a posting names its entry with no lookup.
"""

import heapq
import json
import sqlite3
import zlib
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from itertools import islice
from typing import TYPE_CHECKING, Any

from ovmem.store.embedder import QUERY_TOKENS

if TYPE_CHECKING:
    from ovmem.store.vectors import Near, Vectors

PLACE_BITS = 16
IMAGINED_ENTRIES = 30  # Join every store's statistics, so that a word is still rare in a store of one.

AMONG = "IN (SELECT value FROM json_each(?))"
# The passages of the entries whose numbers are given as a JSON list.
PASSAGES_OF = (
    "json_each(?) CROSS JOIN passages"
    f" ON number >= value << {PLACE_BITS} AND number < (value + 1) << {PLACE_BITS}"
)
_LAST = "\U0010ffff"  # Sorts after any text.


def token(partition: int, term: str) -> str:
    """A term's name in FTS5.

    It differs by partition, so a search reads no other project's postings. It is a hash, because FTS5
    keeps deleted words in its file until it next merges. A collision only adds a candidate.
    """
    return f"{partition}x{zlib.crc32(term.encode()):x}"


def as_json(values: Iterable[object]) -> str:
    return json.dumps(list(values))


class Reader:
    """One consistent state of the partitions that a view may see."""

    def __init__(
        self, db: sqlite3.Connection, is_visible: Callable[[str, str], bool], vectors: "Vectors | None"
    ) -> None:
        rows = db.execute("SELECT id, scope, kind, size, passages, length FROM partitions WHERE size > 0")
        visible = [row for row in rows if is_visible(row[1], row[2])]
        self._scopes: dict[int, str] = {row[0]: row[1] for row in visible}
        self._sizes: dict[int, int] = {row[0]: row[3] for row in visible}
        self.size = sum(self._sizes.values())  # In entries.
        self.passage_count: int = sum(row[4] for row in visible)
        self.mean_length: float = sum(row[5] for row in visible) / (self.passage_count or 1)
        self._db = db
        self._vectors = vectors
        self._visible = f"partition IN ({', '.join(map(str, self._sizes))})"

    def scopes(self) -> list[str]:
        """The names of the project folders that have entries."""
        return list(dict.fromkeys(self._scopes.values()))

    def counts(self, terms: Iterable[str]) -> dict[str, int]:
        """How many passages hold each term. Terms that none holds are left out."""
        query = f"SELECT term, sum(passages) FROM counts WHERE {self._visible} AND term {AMONG} GROUP BY term"
        return dict(self._db.execute(query, (as_json(terms),)))

    def starting_with(self, start: str, limit: int = 50) -> list[str]:
        """Some of the terms that begin with these letters."""
        query = f"SELECT DISTINCT term FROM counts WHERE {self._visible} AND term >= ? AND term < ? LIMIT ?"
        return [term for (term,) in self._db.execute(query, (start, start + _LAST, limit))]

    def holders(self, *terms: str) -> list[int]:
        """The numbers of the passages that hold any of these terms, ascending."""
        tokens = self._any_of(terms)
        return self._numbers("rowid", "postings WHERE postings MATCH ?", tokens) if tokens else []

    def having(self, groups: Sequence[Collection[str]]) -> set[int]:
        """The numbers of the entries that hold a term of each group, in any of their passages."""
        found = [{number >> PLACE_BITS for number in self.holders(*self.counts(group))} for group in groups]
        return set.intersection(*found) if found else set()

    def matching(
        self, weights: Mapping[str, float], counts: Mapping[str, int], limit: int, room: int
    ) -> list[int]:
        """The numbers of the passages whose terms weigh most.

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

    def terms_of(self, entries: Iterable[int]) -> dict[int, set[str]]:
        """By passage number."""
        rows = self._db.execute(f"SELECT number, terms FROM {PASSAGES_OF}", (as_json(entries),))
        return {number: set(terms.split()) for number, terms in rows}

    def with_key(self, *keys: str) -> list[int]:
        """The numbers of the entries that have any of these keys, ascending."""
        return sorted(
            set(self._numbers("entry", f"keys WHERE key {AMONG} AND {self._visible}", as_json(keys)))
        )

    def key_counts(self, keys: Iterable[str]) -> dict[str, int]:
        """How many entries have each key. Keys that none has are left out."""
        query = f"SELECT key, count(*) FROM keys WHERE key {AMONG} AND {self._visible} GROUP BY key"
        return dict(self._db.execute(query, (as_json(keys),)))

    def keys(self, prefix: str) -> dict[str, int]:
        """The keys that begin with ``prefix``, each with the number of entries that have it."""
        query = f"SELECT key, count(*) FROM keys WHERE key >= ? AND key < ? AND {self._visible} GROUP BY key"
        return dict(self._db.execute(query, (prefix, prefix + _LAST)))

    def between(self, since: str = "", until: str = "") -> set[int]:
        """The numbers of the entries from ``since`` on and before ``until``. An empty bound is open."""
        source = f"entries WHERE {self._visible} AND at >= ? AND at < ?"
        return set(self._numbers("number", source, since, until or _LAST))

    def by_day(self, since: str) -> dict[str, int]:
        """How many entries each local date has, from the date ``since`` on."""
        query = (
            "SELECT iif(length(at) > 10, date(at, 'localtime'), at) AS day, count(*) FROM entries"
            f" WHERE {self._visible} AND at >= date(:since, '-1 day') AND day >= :since GROUP BY day"
        )
        return dict(self._db.execute(query, {"since": since}))

    def near(self, text: str, centered: float = 0.0, max_tokens: int = QUERY_TOKENS) -> "Near | None":
        """A search by meaning; None while the model is not loaded.

        ``centered`` is the share of the entries' mean vector that is subtracted from the query's.
        """
        return (
            self._vectors.near(self._db, self._sizes, text, centered, max_tokens) if self._vectors else None
        )

    def _newest(
        self,
        limit: int | None,
        label: str | None,
        since: str,
        until: str,
        having: Sequence[Collection[str]],
        keys: Collection[str] | None,
    ) -> list[int]:
        """The numbers of the newest entries that hold a term of each group, and have any of the keys."""
        if not having and keys is None:
            return [number for _, number, _ in islice(self._newest_first(label, since, until), limit)]
        if limit:  # What most entries hold is found sooner among the newest than through its postings.
            recent = found = self._newest(2 * limit, label, since, until, (), None)
            if keys is not None:
                source = f"keys WHERE entry {AMONG} AND +key {AMONG}"
                keyed = set(self._numbers("entry", source, as_json(recent), as_json(keys)))
                found = [number for number in recent if number in keyed]
            terms: dict[int, set[str]] = {number: set() for number in found}
            for passage, own in self.terms_of(found if having else ()).items():
                terms[passage >> PLACE_BITS] |= own
            found = [n for n in found if not any(map(terms[n].isdisjoint, having))]
            if len(found) >= limit or len(recent) < 2 * limit:
                return found[:limit]
        wanted = [self.having(having)] if having else []
        wanted += [] if keys is None else [set(self.with_key(*keys))]
        numbers = set.intersection(*wanted)
        if limit and 2 * len(numbers) ** 2 > limit * self.size:  # Walking to them is faster than sorting.
            latest = islice(self._newest_first(label, since, until), 3 * len(numbers))
            if len(found := list(islice((n for _, n, _ in latest if n in numbers), limit))) == limit:
                return found
        query = (
            f"SELECT number FROM entries WHERE number {AMONG} AND label = coalesce(?, label)"
            " AND at >= ? AND at < ? ORDER BY at DESC, number DESC LIMIT ?"
        )
        values = (as_json(numbers), label, since, until or _LAST, -1 if limit is None else limit)
        return [number for (number,) in self._db.execute(query, values)]

    def _newest_first(self, label: str | None, since: str, until: str) -> Iterator[tuple[str, int, int]]:
        """The time, the number and the file of each entry. Rows are read only as they are asked for."""
        labelled = "" if label is None else "AND label = :label"
        query = (
            f"SELECT at, number, file FROM entries WHERE partition = :partition {labelled}"
            " AND at >= :since AND at < :until ORDER BY at DESC, number DESC"
        )
        values = {"label": label, "since": since, "until": until or _LAST}
        cursors = [self._db.execute(query, {**values, "partition": each}) for each in self._sizes]
        try:
            yield from heapq.merge(*cursors, reverse=True)
        finally:
            for cursor in cursors:
                cursor.close()

    def _any_of(self, terms: Collection[str]) -> str:
        return " OR ".join(token(partition, term) for partition in self._sizes for term in terms)

    def _numbers(self, column: str, source: str, *values: Any) -> list[int]:
        """One JSON list is read several times faster than a row for each number."""
        (found,) = self._db.execute(f"SELECT json_group_array({column}) FROM {source}", values).fetchone()
        numbers: list[int] = json.loads(found)
        return numbers
