"""Gathers what is worth scoring for one query: from the index, by meaning, and from the server."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal

from ovmem.memory import Hit, Memory, View
from ovmem.store import Store
from ovmem.store.index import Shelves
from ovmem.terms import LONG_CHARS, edges, is_cjk, memory_terms, scanned, telling, terms

POOL = 30  # Candidates from each kind of search.
DIARY_POOL = 5
QUERY_TERMS = 32
IMAGINED_ENTRIES = 30  # Added to every store, so that a word is still rare in a store of one.

Evidence = Literal["words", "model", "server"]


@dataclass(frozen=True, slots=True)
class Wording:
    """A memory's terms."""

    sequence: str  # In order, with a space on both sides of each.
    head: frozenset[str]  # Of the title and the tags, or else of the text's start.
    all: frozenset[str]


@dataclass(slots=True)
class Candidate:
    memory: Memory
    wording: Wording
    evidence: Evidence = "words"  # Where the cosine is from, if there is one.
    cosine: float = 0.0
    number: int = 0  # Larger for one that was indexed later.


@dataclass(slots=True)
class Pool:
    terms: list[str]  # The query's, in order.
    weights: dict[str, float]  # How much each of its telling terms says.
    counts: Counter[str]  # How many memories hold each.
    size: int
    candidates: list[Candidate]


def gather(store: Store, query: str, view: View, remote: Sequence[Hit], limit: int) -> Pool:
    sequence = terms(scanned(query))
    hits = [Candidate(hit.memory, _wording_of(hit.memory), "server", hit.cosine) for hit in remote]
    distinct = set(sequence)
    pool = Pool(sequence, {}, Counter(t for hit in hits for t in hit.wording.all & distinct), len(hits), [])
    if store.refresh():
        by_meaning = store.semantic.is_ready()

        def search(shelves: Shelves) -> None:
            counts = shelves.counts(distinct)
            pool.counts.update(counts)
            pool.size += shelves.size
            pool.weights = _weights(query, pool)
            size = max(POOL, limit)
            numbers = shelves.matching(pool.weights, counts, size)
            cosines = {}
            if by_meaning and shelves.size:
                cosines = store.semantic.cosines(telling(query), shelves, size, numbers)
            for entry in shelves.with_numbers({*numbers, *cosines}):
                evidence: Evidence = "model" if entry.number in cosines else "words"
                cosine = cosines.get(entry.number, 0.0)
                pool.candidates.append(
                    Candidate(entry.memory, _wording(entry.terms), evidence, cosine, entry.number)
                )

        def search_diary(shelves: Shelves) -> list[Candidate]:
            numbers = shelves.matching(pool.weights, shelves.counts(pool.weights), DIARY_POOL)
            return [Candidate(e.memory, _wording(e.terms)) for e in shelves.with_numbers(numbers)]

        store.index.ask(view, search)
        pool.candidates += store.index.ask(view, search_diary, diary=True)
    else:
        pool.weights = _weights(query, pool)
    pool.candidates += hits
    return pool


def rarity(count: int, size: int) -> float:
    return math.log((size + IMAGINED_ENTRIES) / (count + 0.5))


def _weights(query: str, pool: Pool) -> dict[str, float]:
    chosen = list(dict.fromkeys(pool.terms))
    if len(query) > LONG_CHARS:
        known = sorted((term for term in chosen if term in pool.counts), key=pool.counts.__getitem__)
        chosen = [*terms(edges(query)), *known[:QUERY_TERMS]]
    return {term: rarity(pool.counts[term], pool.size) * _share(term, pool) for term in chosen}


def _share(term: str, pool: Pool) -> float:
    """A Chinese word gives about three terms, and a pair that nothing holds is seldom a word."""
    if not is_cjk(term):
        return 1.0
    return 0.3 if len(term) == 1 else 0.6 if term in pool.counts else 0.2


@lru_cache(maxsize=1024)
def _wording_of(memory: Memory) -> Wording:
    return _wording(memory_terms(memory))


@lru_cache(maxsize=1024)
def _wording(terms: str) -> Wording:
    head, _, body = terms.partition("\n")
    sequence = f" {head} | {body} "
    return Wording(sequence, frozenset(head.split() or body.split(maxsplit=8)[:8]), frozenset(terms.split()))
