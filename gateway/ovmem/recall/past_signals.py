"""Gathers the exchanges that are worth scoring for one query, and measures what speaks for each."""

import datetime as dt
import math
import re
from collections.abc import Collection
from dataclasses import dataclass, field
from itertools import chain, compress
from typing import NamedTuple

from ovmem.model import Speaker
from ovmem.recall import cues, fitted_past
from ovmem.recall.candidates import LEAST_WORDS, PASTE_TERMS, POSTINGS, share, words_in
from ovmem.recall.phrases import says
from ovmem.recall.signals import Signals, dot
from ovmem.store.history import History
from ovmem.store.history_index import HistoryShelves, Row
from ovmem.store.history_vectors import Closeness
from ovmem.store.index import IMAGINED_ENTRIES
from ovmem.store.passages import latin_part
from ovmem.text.languages import other_language
from ovmem.text.terms import LONG_CHARS, START, edges, query_terms, telling

POOL = 24  # Candidates from each kind of search.
ROUGHLY_NEAR = 80  # Picked by their signs, and then compared in full.
USUAL_TERMS = 100  # An exchange with more has more of any prompt's words by chance.
FULL_WIDTH = 1_500  # A longer exchange is no likelier to have settled something.
SATURATION = 1.2  # BM25's k1, for a term that stands in several passages.

_LOOKING_BACK = re.compile(r"(?i)\b(?:why|reason|was|were|did)\b|为什么|为啥|原因")


class Present(NamedTuple):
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
    signals: Signals = field(default_factory=dict)
    cosines: list[float] = field(default_factory=list)  # For each passage,
    words: list[float] = field(default_factory=list)  # and the weight of the query's terms that it has.
    gist: bytes | None = None  # The mean of their vectors.
    relevance: float = 0.0
    chance: float = 0.0  # That it helps.

    def passage_signals(self) -> list[Signals]:
        replies = [at for at, (speaker, _, _) in enumerate(self.passages) if speaker is Speaker.ASSISTANT]
        return [
            {
                "words": words,
                "meaning": cosine,
                "user": float(speaker is Speaker.USER),
                "failure": float(speaker is Speaker.FAILURE),
                "length": math.log(width + 1),
                "specific": float(not "".join(terms).replace(START, "").isalpha()),
                "opening": float(len(replies) > 2 and place == replies[0]),
            }
            for place, ((speaker, width, terms), words, cosine) in enumerate(
                zip(self.passages, self.words, self.cosines, strict=True)
            )
        ]


def weight(term: str, count: int, size: int) -> float:
    """How much a term says that ``count`` of ``size`` exchanges hold: 1 for a telling word that none does."""
    size += IMAGINED_ENTRIES
    return share(term, known=count > 0) * math.log(size / (count + 0.5)) / math.log(2 * size)


def _saturated(repeats: int) -> float:
    return repeats * (1 + SATURATION) / (repeats + SATURATION)


class Search:
    """One query, put to the part of the history that a view sees."""

    def __init__(
        self, history: History, shelves: HistoryShelves, prompt: str, earlier: str, present: Present
    ) -> None:
        self.shelves, self.present = shelves, present
        self.prompt = prompt if len(prompt) <= LONG_CHARS else "\n".join(edges(prompt))  # Without a paste.
        text = earlier or prompt
        terms = cues.search_terms(text, shelves.starting_with)
        counts = shelves.counts(terms)
        if len(text) > LONG_CHARS:
            rarest = sorted(counts, key=counts.__getitem__)[:PASTE_TERMS]
            terms = [*cues.search_terms(" ".join(edges(text))), *rarest]
        self.weights = {term: self.weight(term, counts.get(term, 0)) for term in terms}
        self.total = sum(self.weights.values()) or 1.0
        self.looks_back = bool(earlier or _LOOKING_BACK.search(self.prompt) or says(self.prompt, "before"))
        self._period = cues.period(self.prompt, dt.date.today())
        self._history = history
        self._vector: bytes | None = None
        # The present conversation is the nearest of all, and must not crowd out the rest.
        own = shelves.present(present.session, present.since, present.ids)
        numbers = shelves.matching(self.weights, counts, POOL + len(own), POSTINGS + shelves.size // 8)
        numbers = [number for number in numbers if number not in own][:POOL]
        vectors = self._nearest(telling(text), numbers, own) if terms else {}
        self.matches = self._measured({*numbers, *vectors}, vectors)
        if other_language(text) and not vectors:  # The gate is not fitted on it, and trusts a long prompt.
            words = {term: words_in(term, text, known=True) for term in terms}
            self.matches = [m for m in self.matches if sum(words.get(t, 0) for t in m.terms) >= LEAST_WORDS]

    @property
    def evidence(self) -> str:
        return "words" if self._vector is None else "model"

    def weight(self, term: str, count: int) -> float:
        return weight(term, count, self.shelves.size)

    def widen(self, numbers: list[int], near: bytes | None, limit: int) -> None:
        """Add these exchanges to the candidates, and up to ``limit`` that are near to a vector."""
        if near is not None and self._history.vectors:
            numbers = numbers + self._history.vectors.nearest(near, self.shelves, limit)
        wanted = set(numbers).difference(match.row.number for match in self.matches)
        held = self._history.vectors
        close = held.closeness(self._vector, self.shelves, wanted) if held and self._vector else {}
        self.matches += self._measured(wanted, close)

    def corrects(self, match: Match) -> bool:
        """Whether the user said there that something is no longer so."""
        exchange = self._history.index.read(match.row)
        return bool(exchange and cues.corrects(exchange.said(Speaker.USER)[:LONG_CHARS]))

    def likeness(self, gist: bytes | None) -> dict[Match, float]:
        """How near in meaning each candidate is to a gist, less what the candidates have in common."""
        gists = {match: match.gist for match in self.matches if match.gist}
        if not (gist and self._history.vectors):
            return {}
        return dict(zip(gists, self._history.vectors.likeness(gist, list(gists.values())), strict=True))

    def _nearest(self, text: str, by_words: list[int], unwanted: set[int]) -> dict[int, Closeness]:
        """The nearest exchanges and those found by words; none if too few have vectors yet."""
        semantic, held = self._history.semantic, self._history.vectors
        if not (semantic and (model := semantic.model) and held):
            return {}
        text = text if model.reads_chinese else latin_part(text)
        if not (query_terms(text) and (query := semantic.query_vector(text))):
            return {}
        near = held.nearest(query, self.shelves, ROUGHLY_NEAR + len(unwanted))
        # What the candidates have in common, such as the project's subject, tells none apart.
        focused, close = held.focus(query, self.shelves, {*near, *by_words} - unwanted, POOL, by_words)
        if 2 * sum(number in close for number in by_words) < len(by_words):
            return {}
        self._vector = focused
        return close

    def _measured(self, numbers: Collection[int], close: dict[int, Closeness]) -> list[Match]:
        matches = []
        for row in self.shelves.with_numbers(numbers):
            if (passages := row.passages()) and not self.present.holds(row):
                terms = set(row.other_terms.split()).union(*(own for _, _, own in passages))
                matches.append(match := Match(row, passages, terms))
                self._measure(match, close.get(row.number))
        return matches

    def _measure(self, match: Match, close: Closeness | None) -> None:
        weights, scale, passages = self.weights, math.sqrt(self.total), match.passages
        matched = match.terms.intersection(weights)
        hits = [own & matched for _, _, own in passages]
        every = [*chain(*hits)]
        bm25 = sum([weights[term] * _saturated(every.count(term) or 1) for term in matched])
        coverage = sum(map(weights.__getitem__, matched)) / self.total
        cosines, gist = [0.0] * len(passages), 0.0
        if close:
            cosines, gist, match.gist = close
        elif self._vector is not None:  # It is too new to have vectors, so its words stand in.
            gist = coverage / 2
            cosines = [gist] * len(passages)
        speakers, widths, _ = zip(*passages, strict=True)
        asked = sum(compress(widths, map(Speaker.USER.__eq__, speakers)))
        match.cosines, match.words = cosines, [sum(map(weights.__getitem__, own)) / scale for own in hits]
        match.signals = {
            "words": bm25 / scale * (2 * USUAL_TERMS / (len(match.terms) + USUAL_TERMS)) ** 0.5,
            "subject": match.words[0] if passages[0][0] is Speaker.USER else 0.0,
            "coverage": coverage,
            "meaning": (max(cosines) + gist) / 2,
            "asked": math.log(min(max(asked, 10), 150) / 150),
            "length": math.log(min(sum(widths) + 50, FULL_WIDTH) / FULL_WIDTH),
            "time": float(bool(self._period and self._period.match(match.row.at))),
            "failure": float(Speaker.FAILURE in speakers),
        }
        match.relevance = dot(fitted_past.RANKING[self.evidence], match.signals)
