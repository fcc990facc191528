"""Ranks the history's passages for a query, by words and by meaning; docs/benchmarks.md has the evidence.

A passage's score adds its own match, its exchange's and its session's to what its kind is worth. Its
strength says how well it matches on a scale that holds for any query, and decides whether it is shown.
"""

import datetime as dt
import math
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from functools import cached_property, lru_cache
from heapq import nlargest
from typing import TYPE_CHECKING

from ovmem.model import Speaker
from ovmem.recall.candidates import PASTE_TERMS, share
from ovmem.store.history_index import HistoryReader, Row
from ovmem.store.passages import CHANGES, CONCLUDES, EXPLAINS, OPENS, RETRACTS, latin_part
from ovmem.store.reader import IMAGINED_ENTRIES, PLACE_BITS
from ovmem.text import cues
from ovmem.text.languages import other_language
from ovmem.text.terms import LONG_CHARS, START, edges, everyday_terms

if TYPE_CHECKING:
    from ovmem.store.vectors import Closeness, Near

# A score's weights, relative to that of the passage's own words. They were fitted on real sessions.
MEANING, EXCHANGE_WORDS, EXCHANGE_MEANING, SESSION, LENGTH = 4.0, 2.0, 3.0, 2.3, 0.7
FLAGS = ((CONCLUDES, 1.5), (OPENS, 1.0), (EXPLAINS, 0.6))
LIKENESS = 5.0  # For a later passage, of its cosine to the leading ones.

SATURATION = 1.2  # BM25's k1.
POOL = 20  # Exchanges from each kind of search.
POSTINGS = 20_000  # Read for one query, the rarest terms first.
RARE_PASSAGES = 200  # A word that more passages hold cannot tell that a prompt has a new subject.
LEADERS = 5
CHANGE_POOL = 80
MOST_CHANGES = 2


@dataclass(slots=True, eq=False)
class Match:
    """One passage, as it answers a query."""

    row: Row
    place: int
    speaker: Speaker
    width: int
    flags: int
    words: float  # The query's words that it has, each weighing 1 if no other passage has it.
    strength: float  # About a cosine: under 0.4 is chance, and over 0.6 a plain match.
    score: float
    is_embedded: bool = True  # False if only its words could be compared.

    @property
    def number(self) -> int:
        return self.row.number << PLACE_BITS | self.place

    @property
    def key(self) -> str:
        return f"{self.row.id}:{self.place}"


class Search:
    """One query. ``hidden`` and ``among`` are numbers of exchanges. Nothing is read until it is needed."""

    def __init__(
        self,
        reader: HistoryReader,
        text: str,
        *,
        hidden: Collection[int] = (),
        among: Collection[int] | None = None,
        also: Iterable[int] = (),
        by_meaning: bool = True,
    ) -> None:
        self.reader, self.text = reader, text
        self._hidden, self._among, self._also, self._by_meaning = hidden, among, list(also), by_meaning
        terms = cues.search_terms(text, reader.starting_with)
        self._counts = counts = reader.counts(terms)
        if len(text) > LONG_CHARS:
            rarest = sorted((term for term in counts if not term.endswith(START)), key=counts.__getitem__)
            terms = [*cues.search_terms(" ".join(edges(text))), *rarest[:PASTE_TERMS]]
        self._weights = {
            term: share(term, known=term in counts) * self._rarity(counts.get(term, 1)) for term in terms
        }
        # In English a word's start only widens the search. In other languages it may be all of the stem.
        inflected = bool(other_language(text))
        self._telling = {
            term
            for term in terms
            if term not in everyday_terms() and (inflected or not (term.isascii() and term.endswith(START)))
        }
        self._holders: dict[str, list[int]] = {}

    def new_words(self, held: Collection[int], said: set[str]) -> dict[int, float]:
        """By passage number, the weight of the query's words not ``said``, nor in a ``held`` exchange."""
        totals: defaultdict[int, float] = defaultdict(float)
        for term in (self._telling & self._counts.keys()) - said:
            if self._counts[term] <= RARE_PASSAGES:
                exchanges = {number >> PLACE_BITS for number in self._holding(term)}
                if exchanges.isdisjoint(held):
                    weight = share(term, known=True) * _rarity(len(exchanges), self.reader.size)
                    for number in self._holding(term):
                        totals[number] += weight
        return {number: total for number, total in totals.items() if self._is_wanted(number >> PLACE_BITS)}

    @cached_property
    def matches(self) -> list[Match]:
        """Every passage of the exchanges that are worth a look, best first."""
        words, telling, repeats = self._word_matches()
        rows = self.reader.with_numbers(self._candidates(words, repeats))
        closeness = self._near.closeness(row.number for row in rows) if self._near else {}
        return self._scored(rows, words, telling, repeats, closeness) if rows else []

    def changes_after(self, at: str, matches: list[Match]) -> list[Match]:
        """Of ``matches``, the passages after ``at`` that most probably change what the leading ones say."""
        later = [each for each in matches[:CHANGE_POOL] if each.flags & CHANGES and each.row.at > at]
        around = later and self._near and self._near.around(each.number for each in matches[:3])
        closeness = around.closeness(each.row.number for each in later) if around else {}

        def likelihood(match: Match) -> float:
            own = closeness.get(match.row.number)
            return match.score + LIKENESS * (own.passages.get(match.place, 0.0) if own else 0.0)

        best: dict[int, Match] = {}
        for match in sorted(later, key=likelihood, reverse=True):
            best.setdefault(match.row.number, match)
        return list(best.values())[:MOST_CHANGES]

    def retraction_of(self, row: Row) -> list[Match]:
        """The next turn's passage that takes back what was just said. It seldom repeats the subject."""
        return [
            Match(later, place, speaker, width, flags, 0.0, 0.0, 0.0)
            for later in self.reader.after(row)
            if self._is_wanted(later.number)
            for place, (speaker, width, flags) in enumerate(later.passages)
            if flags & RETRACTS
        ][:1]

    @cached_property
    def _near(self) -> "Near | None":
        text = self.text if len(self.text) <= LONG_CHARS else f"{self.text[: LONG_CHARS // 2]}…"
        readable = self._by_meaning and self._weights and latin_part(text)
        return self.reader.near(text) if readable else None

    def _rarity(self, passages: int) -> float:
        return _rarity(passages, self.reader.passage_count)

    def _holding(self, term: str) -> list[int]:
        if term not in self._holders:
            self._holders[term] = self.reader.holders(term)
        return self._holders[term]

    def _is_wanted(self, exchange: int) -> bool:
        return exchange not in self._hidden and (self._among is None or exchange in self._among)

    def _word_matches(self) -> tuple[dict[int, float], dict[int, float], dict[str, Counter[int]]]:
        """By passage, the weight of its terms and of its telling words; by term, each exchange's repeats."""
        words: defaultdict[int, float] = defaultdict(float)
        telling: defaultdict[int, float] = defaultdict(float)
        repeats: dict[str, Counter[int]] = {}
        room = POSTINGS
        for term in sorted(self._weights.keys() & self._counts.keys(), key=lambda t: (self._counts[t], t)):
            if (room := room - self._counts[term]) < 0 and repeats:
                break
            weight, holders = self._weights[term], self._holding(term)
            for totals in (words, telling) if term in self._telling else (words,):
                for number in holders:
                    totals[number] += weight
            repeats[term] = Counter([number >> PLACE_BITS for number in holders])
        return words, telling, repeats

    def _candidates(self, words: dict[int, float], repeats: dict[str, Counter[int]]) -> set[int]:
        exchanges: defaultdict[int, float] = defaultdict(float)
        for term, counts in repeats.items():
            for number in counts:
                exchanges[number] += self._weights[term]
        wanted = set(filter(self._is_wanted, exchanges))
        passages = nlargest(2 * POOL, (n for n in words if n >> PLACE_BITS in wanted), key=words.__getitem__)
        if self._near and self._among is not None and len(self._among) <= 5 * POOL:
            return set(filter(self._is_wanted, self._among))
        # The conversation's own turns are the nearest of all, and must not crowd out the rest.
        nearest = self._near.nearest(2 * POOL + 2 * min(len(self._hidden), POOL)) if self._near else {}
        found = {*nlargest(POOL // 2, wanted, key=exchanges.__getitem__), *self._also}
        for numbers in (passages, nearest):
            owners = dict.fromkeys(number >> PLACE_BITS for number in numbers)
            found.update(list(filter(self._is_wanted, owners))[:POOL])
        return found

    def _scored(
        self,
        rows: list[Row],
        words: dict[int, float],
        telling: dict[int, float],
        repeats: dict[str, Counter[int]],
        closeness: "dict[int, Closeness]",
    ) -> list[Match]:
        reader, asked = self.reader, sum(map(self._weights.__getitem__, self._telling)) or 1.0
        own_words = {
            number: words[number] * _bm25(1, 0.5 + 0.5 * width / reader.mean_length)
            for row in rows
            for number, (_, width, _) in enumerate(row.passages, row.number << PLACE_BITS)
            if number in words
        }
        lengths = {
            row.number: 0.25 + 0.75 * len(row.passages) * reader.size / reader.passage_count for row in rows
        }
        exchange_words = dict.fromkeys(lengths, 0.0)
        for term, counts in repeats.items():
            for number in counts.keys() & lengths.keys():
                exchange_words[number] += self._weights[term] * _bm25(counts[number], lengths[number])
        most, most_in_all = max(own_words.values(), default=0.0) or 1.0, max(exchange_words.values()) or 1.0
        matches, sessions = [], defaultdict[str, float](float)
        for row in rows:
            in_all, near = exchange_words[row.number] / most_in_all, closeness.get(row.number)
            context = EXCHANGE_WORDS * in_all + EXCHANGE_MEANING * (near.mean if near else _as_cosine(in_all))
            for place, (speaker, width, flags) in enumerate(row.passages):
                number = row.number << PLACE_BITS | place
                own, held = own_words.get(number, 0.0) / most, telling.get(number, 0.0)
                cosine = near.passages.get(place) if near else None
                strength = max(cosine or 0.0, _as_cosine(held / asked)) + 0.15 * held
                is_embedded = cosine is not None
                cosine = _as_cosine(own) if cosine is None else cosine
                sessions[row.session] = max(sessions[row.session], own + 2.5 * cosine)
                score = own + MEANING * cosine + context + _worth(flags, width)
                matches.append(Match(row, place, speaker, width, flags, held, strength, score, is_embedded))
        for match in matches:
            match.score += SESSION * sessions[match.row.session]
        return best_first(matches)


def best_first(matches: Iterable[Match]) -> list[Match]:
    return sorted(matches, key=lambda match: (match.score, match.row.at, -match.place), reverse=True)


def strength_of(matches: list[Match]) -> float:
    """How well the leading passages match."""
    return max((match.strength for match in matches[:LEADERS]), default=0.0)


def age_days(row: Row) -> float:
    return max((dt.datetime.now(dt.UTC) - dt.datetime.fromisoformat(row.at)).total_seconds(), 0) / 86_400


@lru_cache(maxsize=4096)
def _worth(flags: int, width: int) -> float:
    """What a passage's kind and length add to its score."""
    return sum(weight for flag, weight in FLAGS if flags & flag) + LENGTH * math.log(width + 40)


def _rarity(holders: int, size: int) -> float:
    """Inverse document frequency, scaled to 1 for a term with one holder."""
    size += IMAGINED_ENTRIES
    return math.log(size / (holders + 0.5)) / math.log(size / 1.5)


def _bm25(repeats: int, length: float) -> float:
    return repeats * (1 + SATURATION) / (repeats + SATURATION * length)


def _as_cosine(word_share: float) -> float:
    """The cosine that usually goes with this share of a query's words. It stands in for a missing vector."""
    return 0.1 + 0.45 * word_share
