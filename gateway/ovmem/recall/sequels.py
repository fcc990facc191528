"""Finds the later exchange that may have changed what an exchange, or a memory, says.

Most changes are neither announced nor worded like the question. But one is about the same narrow thing
as what it changes: the two are near in meaning, share words that the other candidates lack, or edit one file.
"""

import math
from collections import Counter
from dataclasses import dataclass
from itertools import chain

from ovmem.model import Speaker
from ovmem.recall import fitted_past
from ovmem.recall.past_signals import Match, Search
from ovmem.recall.signals import Signals, dot, softmax
from ovmem.store.history_index import edit_term
from ovmem.text.terms import START, everyday_terms

NAMED_SHARE = 0.12  # Of the query, that a correction must name.
READ = 4  # So many of the best later exchanges are read, to see whether they are corrections.
SUBJECT_TERMS = 24
POSTINGS = 1_000
KIN = 8  # Added to the candidates, by each kind of search.
IMAGINED_CANDIDATES = 40  # Among fewer, a shared word is less of a coincidence than it seems.


@dataclass(frozen=True, slots=True)
class Earlier:
    """What may have been changed."""

    at: str  # A day, or YYYY-MM-DDTHH:MM:SSZ.
    terms: frozenset[str]
    edited: frozenset[str] = frozenset()
    vector: bytes | None = None
    own: str = ""  # The id of its own exchange.

    @classmethod
    def of(cls, match: Match) -> "Earlier":
        row = match.row
        return cls(row.at, frozenset(match.terms), frozenset(row.edited.splitlines()), match.gist, row.id)


def sequels_of(earlier: Earlier, search: Search, likely: float) -> list[Match]:
    """The likeliest, if its chance is ``likely``, and the latest correction. The later one is first."""
    if not (later := candidates(earlier, search)):
        return []
    weights = fitted_past.SEQUEL["words" if earlier.vector is None else "model"]
    *chances, _ = softmax([*(dot(weights, signals) for _, signals in later), 0.0])
    found = {_announced(earlier, search, [match for match, _ in later])}
    if max(chances) >= likely:
        found.add(later[chances.index(max(chances))][0])
    return sorted(filter(None, found), key=lambda match: match.row.at, reverse=True)


def candidates(earlier: Earlier, search: Search) -> list[tuple[Match, Signals]]:
    """The later exchanges that are near to the query or to ``earlier``, with what speaks for each."""
    words = {term for term in earlier.terms if not term.endswith(START) and not term.startswith(("@", "!"))}
    counts = search.shelves.counts([*words, *map(edit_term, earlier.edited)])
    shared = [term for term in counts if counts[term] > bool(earlier.own)]
    subject = {term: search.weight(term, counts[term]) for term in shared}
    subject = {term: subject[term] for term in sorted(subject, key=subject.__getitem__)[-SUBJECT_TERMS:]}
    search.widen(search.shelves.matching(subject, counts, KIN, POSTINGS), earlier.vector, KIN)
    others = [match for match in search.matches if match.row.id != earlier.own]
    common = {match: words & match.terms for match in others}
    holders = Counter(chain(*common.values()))
    crowd = max(IMAGINED_CANDIDATES / (len(others) or 1), 1.0) ** 0.5
    rarity = {term: search.weight(term, 0) / (1 + crowd * count) ** 2 for term, count in holders.items()}
    likeness = search.likeness(earlier.vector)
    found = []
    for match in (match for match in others if match.row.at > earlier.at):
        rare = sum(map(rarity.__getitem__, common[match]))
        paths = earlier.edited.intersection(match.row.edited.splitlines())
        signals = {
            "bias": 1.0,
            "words": math.log(0.02 + rare / math.sqrt(len(match.terms) * (len(earlier.terms) + 20) / 100)),
            "meaning": likeness.get(match, 0.0),
            "files": min(sum(1 / max(counts.get(edit_term(path), 0) - 1, 1) for path in paths), 1.0),
            "answers": match.relevance,
        }
        found.append((match, signals))
    return found


def _announced(earlier: Earlier, search: Search, later: list[Match]) -> Match | None:
    """The latest in which the user corrects what both the query and ``earlier`` are about."""
    subject = {term for term in earlier.terms.intersection(search.weights) if not term.endswith(START)}
    subject -= everyday_terms()

    def named(match: Match) -> float:
        typed = (terms & subject for speaker, _, terms in match.passages if speaker is Speaker.USER)
        return max((sum(map(search.weights.__getitem__, terms)) for terms in typed), default=0.0)

    best = sorted(later, key=lambda match: match.relevance, reverse=True)[:READ]
    naming = [match for match in best if named(match) >= NAMED_SHARE * search.total]
    return max(filter(search.corrects, naming), key=lambda match: match.row.at, default=None)
