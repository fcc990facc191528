"""Gathers the exchanges that are worth scoring for one query, and measures what speaks for each."""

import datetime as dt
import math
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field
from itertools import chain
from typing import TYPE_CHECKING

from ovmem.model import Speaker
from ovmem.recall import cues, fitted_past
from ovmem.recall.candidates import PASTE_TERMS, POSTINGS, share
from ovmem.recall.signals import Signals, dot
from ovmem.store.history import History
from ovmem.store.history_index import HistoryShelves, Row
from ovmem.store.index import IMAGINED_ENTRIES
from ovmem.store.passages import latin_part
from ovmem.store.semantic import TYPICAL_SHARE
from ovmem.text.terms import LONG_CHARS, START, edges, query_terms, telling

if TYPE_CHECKING:
    from ovmem.store.embedder import Vector

POOL = 24  # Candidates from each kind of search.
ROUGHLY_NEAR = 80  # Picked by their signs, and then compared in full.
LONG_TERMS = 250  # An exchange with more has some of any prompt's words by chance.
SATURATION = 1.2  # BM25's k1, for a term that stands in several passages.


@dataclass(frozen=True, slots=True)
class Present:
    """What the model has before it already: the turns of this session, and those that it was forked from."""

    session: str = ""
    since: str = ""  # When it was last condensed, as YYYY-MM-DDTHH:MM:SSZ.
    ids: Collection[str] = ()

    def holds(self, row: Row) -> bool:
        return row.at >= self.since and (row.session == self.session or row.id in self.ids)


@dataclass(slots=True, eq=False)
class Match:
    """An exchange, as it answers one query."""

    row: Row
    passages: list[tuple[Speaker, int, set[str]]]  # Each one's speaker, width and terms.
    terms: set[str]
    vectors: "Vector | None" = None  # A row for each passage.
    signals: Signals = field(default_factory=dict)
    cosines: list[float] = field(default_factory=list)  # For each passage,
    words: list[float] = field(default_factory=list)  # and the weight of the query's terms that it has.
    gist: "Vector | None" = None  # Their mean.
    relevance: float = 0.0
    chance: float = 0.0  # That it helps.

    def passage_signals(self) -> list[Signals]:
        return [
            {
                "words": words,
                "meaning": cosine,
                "user": float(speaker is Speaker.USER),
                "failure": float(speaker is Speaker.FAILURE),
                "length": math.log(width + 1),
                "specific": float(not "".join(terms).replace(START, "").isalpha()),
            }
            for (speaker, width, terms), words, cosine in zip(
                self.passages, self.words, self.cosines, strict=True
            )
        ]


def weight(term: str, count: int, size: int) -> float:
    """How much a term says that ``count`` of ``size`` exchanges hold: 1 for a telling word that none does."""
    size += IMAGINED_ENTRIES
    return share(term, known=count > 0) * math.log(size / (count + 0.5)) / math.log(2 * size)


class Search:
    """One query, put to the part of the history that a view sees."""

    def __init__(
        self, history: History, shelves: HistoryShelves, prompt: str, earlier: str, present: Present
    ) -> None:
        self.shelves, self.present = shelves, present
        self.prompt = prompt if len(prompt) <= LONG_CHARS else "\n".join(edges(prompt))  # Without a paste.
        text = earlier or prompt
        terms = query_terms(text)
        counts = shelves.counts(terms)
        if len(text) > LONG_CHARS:
            rarest = sorted(counts, key=counts.__getitem__)[:PASTE_TERMS]
            terms = [*query_terms(" ".join(edges(text))), *rarest]
        self.weights = {term: self.weight(term, counts.get(term, 0)) for term in terms}
        self.total = sum(self.weights.values()) or 1.0
        self.foreign = sum(own for term, own in self.weights.items() if not term.isascii()) / self.total
        self._period = cues.period(self.prompt, dt.date.today())
        self._history = history
        self._vector: Vector | None = None
        # The present conversation is the nearest of all, and must not crowd out the rest.
        own = shelves.present(present.session, present.since, present.ids)
        numbers = shelves.matching(self.weights, counts, POOL + len(own), POSTINGS + shelves.size // 8)
        numbers = [number for number in numbers if number not in own][:POOL]
        vectors = self._nearest(telling(text), numbers, own) if terms else {}
        self.matches = self._measured({*numbers, *vectors}, vectors)

    @property
    def evidence(self) -> str:
        return "words" if self._vector is None else "model"

    def weight(self, term: str, count: int) -> float:
        return weight(term, count, self.shelves.size)

    def widen(self, numbers: list[int], near: "Vector | None", limit: int) -> None:
        """Add these exchanges to the candidates, and up to ``limit`` that are near to a vector."""
        if near is not None and self._history.vectors:
            numbers = numbers + self._history.vectors.nearest(near, self.shelves, limit)
        wanted = set(numbers).difference(match.row.number for match in self.matches)
        self.matches += self._measured(wanted, self._vectors(wanted))

    def corrects(self, match: Match) -> bool:
        """Whether the user said there that something is no longer so."""
        exchange = self._history.index.read(match.row)
        return bool(exchange and cues.corrects(exchange.said(Speaker.USER)[:LONG_CHARS]))

    def typical(self) -> "Vector | None":
        """What the candidates have in common."""
        gists = [match.gist for match in self.matches if match.gist is not None]
        if not gists:
            return None
        total = sum(gists[1:], gists[0].copy())
        total /= len(gists) + IMAGINED_ENTRIES // 3
        return total

    def _vectors(self, numbers: Collection[int]) -> "dict[int, Vector]":
        vectors = self._history.vectors
        if self._vector is None or vectors is None:
            return {}
        return vectors.of(numbers, self.shelves, len(self._vector))

    def _nearest(self, text: str, by_words: list[int], unwanted: set[int]) -> "dict[int, Vector]":
        """The vectors of the nearest exchanges and of those found by words; none if too few are made yet."""
        semantic, held = self._history.semantic, self._history.vectors
        if not (semantic and semantic.model and held):
            return {}
        if not query_terms(text := text if semantic.model.reads_chinese else latin_part(text)):
            return {}
        self._vector = query = semantic.query_vector(text)
        near = held.nearest(query, self.shelves, ROUGHLY_NEAR + len(unwanted))
        vectors = self._vectors({*near, *by_words} - unwanted)
        if not vectors or 2 * sum(number in vectors for number in by_words) < len(by_words):
            self._vector = None
            return {}
        # What the candidates have in common, such as the project's subject, tells none apart.
        typical = sum(rows[-1] for rows in vectors.values()) / (len(vectors) + IMAGINED_ENTRIES)
        self._vector = query = query - TYPICAL_SHARE * typical
        best = sorted(vectors, key=lambda number: (vectors[number] @ query).max(), reverse=True)[:POOL]
        return {number: vectors[number] for number in (*best, *by_words) if number in vectors}

    def _measured(self, numbers: Collection[int], vectors: "dict[int, Vector]") -> list[Match]:
        matches = []
        for row in self.shelves.with_numbers(numbers):
            if (passages := row.passages()) and not self.present.holds(row):
                terms = set(row.other_terms.split()).union(*(own for _, _, own in passages))
                matches.append(match := Match(row, passages, terms, vectors.get(row.number)))
                self._measure(match)
        return matches

    def _measure(self, match: Match) -> None:
        weights, scale, passages = self.weights, math.sqrt(self.total), match.passages
        matched = match.terms.intersection(weights)
        hits = [own & matched for _, _, own in passages]
        repeats = Counter(chain(*hits)) | Counter(matched)
        bm25 = sum(weights[term] * n * (1 + SATURATION) / (n + SATURATION) for term, n in repeats.items())
        cosines, gist = [0.0] * len(passages), 0.0
        if self._vector is not None and match.vectors is not None:
            cosines = (match.vectors @ self._vector).tolist()
            match.gist = mean = match.vectors.sum(axis=0) / len(passages)
            gist = float(mean @ self._vector) / math.sqrt(mean @ mean)
        elif self._vector is not None:  # It is too new to have vectors, so its words stand in.
            gist = sum(map(weights.__getitem__, matched)) / self.total / 2
            cosines = [gist] * len(passages)
        asked = sum(width for speaker, width, _ in passages if speaker is Speaker.USER)
        match.signals = {
            "words": bm25 / scale * min(LONG_TERMS / (len(match.terms) or 1), 1.0) ** 0.35,
            "coverage": sum(map(weights.__getitem__, matched)) / self.total,
            "meaning": (max(cosines) + gist) / 2,
            "asked": math.log(min(max(asked, 10), 150) / 150),
            "time": float(bool(self._period and self._period.match(match.row.at))),
            "failure": float(any(speaker is Speaker.FAILURE for speaker, _, _ in passages)),
        }
        match.relevance = dot(fitted_past.RANKING[self.evidence], match.signals)
        match.cosines, match.words = cosines, [sum(map(weights.__getitem__, own)) / scale for own in hits]
