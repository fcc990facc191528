"""Gathers what is worth scoring for one query: by words and by meaning here, and the server's hits."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property, lru_cache, partial
from itertools import chain
from typing import Literal

from ovmem.model import Entry, Hit, Kind, View
from ovmem.store import Store
from ovmem.store.embedder import Model
from ovmem.store.memory_index import Indexed, MemoryReader
from ovmem.store.reader import IMAGINED_ENTRIES, PLACE_BITS
from ovmem.text import cues
from ovmem.text.languages import other_language, stop_terms
from ovmem.text.terms import (
    LONG_CHARS,
    PIECE,
    PIECE_WORDS,
    START,
    edges,
    everyday_terms,
    is_cjk,
    is_pieced,
    memory_terms,
    terms,
)

POOL = 27  # Candidates from each kind of search.
KEPT_HITS = 40  # Of the server's, once their words have counted too.
BACKGROUND_COSINE = 0.15  # What unrelated texts reach with the model that the weights were fitted on.
CENTERED = 0.4  # The share of the memories' mean vector that is subtracted from a query's.
EMBEDDED_BY_A_PROMPT = 4  # With more memories to embed, a prompt is searched by words.
WRITE_WAIT_S = 0.02
KIN = 8
POSTINGS = 3_000  # Read for one prompt, and more in a large store.
DIARY_POOL = 5
PASTE_TERMS = 32
HEAD_TERMS = 14
EVERYDAY_SHARE = 0.4
START_SHARE = 0.35
LEAST_WORDS = 0.5  # Fewer in common with a prompt are chance.

Evidence = Literal["words", "model", "server"]


class Wording:
    """What a memory says, whatever the query."""

    def __init__(self, memory: Entry, terms: str) -> None:
        head, _, body = terms.partition("\n")
        self.all = frozenset(terms.split())
        # The terms of the title and the tags, or else the first of the text.
        self._head = head.split() or body.split(maxsplit=HEAD_TERMS)[:HEAD_TERMS]
        self.head = frozenset(self._head)
        self.foreign = (
            0.0 if terms.isascii() else sum(not term.isascii() for term in self.all) / len(self.all)
        )
        self._start = f"{memory.title}\n{memory.text[:500]}"

    @cached_property
    def subject(self) -> frozenset[str]:
        """The words that say what it is about."""
        return self.words & self.head

    @cached_property
    def first_word(self) -> str:
        return next((term for term in self._head if term in self.words), "")

    @cached_property
    def words(self) -> frozenset[str]:
        """The terms that are telling words, not parts of one."""
        terms = self.all - everyday_terms() - _change_terms()
        terms -= stop_terms(self.language) if self.language else set()
        return frozenset(term for term in terms if len(term) > 1 and not term.endswith(START))

    @cached_property
    def language(self) -> str | None:
        return other_language(self._start)

    @cached_property
    def tells_of_a_change(self) -> bool:
        return cues.tells_of_a_change(self._start)

    @cached_property
    def tells_of_now(self) -> bool:
        return cues.tells_of_now(self._start)


@dataclass(slots=True, eq=False)
class Candidate:
    entry: Entry
    wording: Wording
    evidence: Evidence = "words"  # Where the cosine is from, if there is one.
    cosine: float = 0.0
    number: int = 0  # Larger for one that was indexed later.


@dataclass(slots=True)
class Pool:
    """One query, and its candidates from one store or from the server."""

    text: str
    terms: list[str]
    part: Literal["prompt", "edge", "paste"] = "prompt"
    size: int = 0  # How many memories were searched.
    counts: Counter[str] = field(default_factory=Counter)  # How many of them hold each term.
    weights: dict[str, float] = field(default_factory=dict)  # How much each telling term says.
    candidates: list[Candidate] = field(default_factory=list)
    english_model: bool = False
    floor: float = 0.0  # The cosine that means nothing, on the server's scale.

    def rarity(self, term: str) -> float:
        return math.log((self.size + IMAGINED_ENTRIES) / (self.counts[term] + 0.5))

    def weigh(self, size: int, counts: Counter[str]) -> None:
        self.size, self.counts, chosen = size, counts, self.terms
        if self.part == "paste":
            chosen = sorted(filter(counts.get, chosen), key=counts.__getitem__)[:PASTE_TERMS]
        self.weights = {term: self.rarity(term) * share(term, known=term in counts) for term in chosen}


def words_in(term: str, prompt: str, *, known: bool) -> float:
    """How many of a prompt's words a text has, for having this term."""
    if term.endswith(START):
        return PIECE_WORDS if term.endswith(PIECE) else 0.0
    if is_cjk(term) and other_language(prompt):  # One kanji is seldom a Japanese word.
        return 0.2 if len(term) == 1 else 0.6
    return share(term, known=known)


@lru_cache(maxsize=1024)
def share(term: str, *, known: bool) -> float:
    """What part of a word a term is. A Chinese word gives about three, and an unknown pair is seldom one."""
    part = EVERYDAY_SHARE if term in everyday_terms() else 1.0
    if is_cjk(term):
        part *= 0.5 if len(term) == 1 else 0.4 if known else 0.15
    elif is_pieced(term) and term.endswith(START) and not known:
        part *= 0.3
    return part * START_SHARE if term.endswith(START) else part


def local_pools(store: Store, query: str, view: View, limit: int, *, diary: bool = True) -> list[Pool]:
    if not store.refresh(diary=diary):
        return []
    embedded = store.index.embed_few(EMBEDDED_BY_A_PROMPT, WRITE_WAIT_S)
    model, pools = store.embedder.model if embedded and store.embedder else None, _pools(query)
    for pool in pools:
        store.index.ask(view, partial(_search, pool, model, limit))
        if diary:
            store.index.ask(view, partial(_search_diary, pool), Kind.DIARY)
    return pools


def server_pools(query: str, hits: Sequence[Hit], limit: int) -> list[Pool]:
    """They hold those of the hits that lead by meaning and words together."""
    candidates = [Candidate(hit.memory, _wording(hit.memory), "server", hit.cosine) for hit in hits]
    pools = _pools(query) if hits else []
    for pool in pools:
        asked = frozenset(pool.terms)
        matched = [each.wording.all & asked for each in candidates]
        pool.weigh(len(hits), Counter(chain.from_iterable(matched)))
        pool.floor = _floor(candidates)
        scale = (1 - pool.floor) / (sum(pool.weights.values()) or 1.0)
        promise = {
            each: each.cosine + scale * sum(pool.weights.get(term, 0.0) for term in own)
            for each, own in zip(candidates, matched, strict=True)
        }
        pool.candidates = sorted(candidates, key=promise.__getitem__, reverse=True)[: max(limit, KEPT_HITS)]
    return pools


def _pools(query: str) -> list[Pool]:
    """One; or three for a long prompt, whose request may be before a paste, after it or the paste."""
    if len(query) <= LONG_CHARS:
        return [Pool(query, cues.search_terms(query))]
    whole_words = [term for term in cues.search_terms(query) if not term.endswith(START)]
    pools = [Pool(edge, cues.search_terms(edge), "edge") for edge in edges(query)]
    return [*pools, Pool("", whole_words, "paste")]


def _search(pool: Pool, model: Model | None, limit: int, reader: MemoryReader) -> None:
    if not reader.size:
        return pool.weigh(0, Counter())
    if other_language(pool.text):
        pool.terms = cues.search_terms(pool.text, reader.starting_with)
    counts = reader.counts(pool.terms)
    pool.weigh(reader.size, Counter(counts))
    parts = 1 if pool.part == "prompt" else 3  # They share one prompt's time.
    limit, room = max(limit, POOL // parts), (POSTINGS + reader.size // 4) // parts
    numbers = _matching(reader, pool.weights, counts, limit, room)
    cosines: dict[int, float] = {}
    readable = model and pool.text and pool.terms and _reads(model, pool.text)
    if model and readable and (near := reader.near(pool.text, CENTERED)):
        cosines = {passage >> PLACE_BITS: cosine for passage, cosine in near.nearest(limit).items()}
        cosines |= {number: own.mean for number, own in near.closeness({*numbers} - cosines.keys()).items()}
        pool.english_model = not model.reads_chinese
    elif pool.part == "prompt":
        # With no model, only the best match's own words lead to its kin, and to what replaced it.
        for best in reader.with_numbers(numbers[:1]):
            counts = reader.counts(_candidate(best, {}).wording.subject)
            numbers += _matching(
                reader, {t: 1 / count for t, count in counts.items()}, counts, KIN, room // 4
            )
    pool.candidates = [_candidate(entry, cosines) for entry in reader.with_numbers({*numbers, *cosines})]


def _matching(
    reader: MemoryReader, weights: Mapping[str, float], counts: Mapping[str, int], limit: int, room: int
) -> list[int]:
    """The numbers of the entries whose terms weigh most. Each is one passage."""
    return [passage >> PLACE_BITS for passage in reader.matching(weights, counts, limit, room)]


def _floor(hits: list[Candidate]) -> float:
    """Some embedders give any two texts 0.7. The hits behind the best one show where this one starts."""
    behind = sorted(hit.cosine for hit in hits)[: -1 if len(hits) > 1 else None]
    median = (behind[(len(behind) - 1) // 2] + behind[len(behind) // 2]) / 2
    return max(min(median, 0.95) - BACKGROUND_COSINE, 0.0) / (1 - BACKGROUND_COSINE)


def _reads(model: Model, text: str) -> bool:
    """Whether a model's cosines mean anything for a text. To an English one, all German is much alike."""
    return model.reads_chinese or not other_language(text)


def _search_diary(pool: Pool, reader: MemoryReader) -> None:
    if reader.size:
        numbers = _matching(reader, pool.weights, reader.counts(pool.weights), DIARY_POOL, POSTINGS // 2)
        pool.candidates += [_candidate(entry, {}) for entry in reader.with_numbers(numbers)]


def _candidate(indexed: Indexed, cosines: dict[int, float]) -> Candidate:
    evidence: Evidence = "model" if indexed.number in cosines else "words"
    wording = _wording(indexed.entry, indexed.terms)
    return Candidate(indexed.entry, wording, evidence, cosines.get(indexed.number, 0.0), indexed.number)


@cache
def _change_terms() -> set[str]:
    return set(terms(cues.CHANGE_WORDS))


@lru_cache(maxsize=512)
def _wording(memory: Entry, terms: str | None = None) -> Wording:
    return Wording(memory, memory_terms(memory) if terms is None else terms)
