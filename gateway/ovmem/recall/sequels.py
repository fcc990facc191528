"""Finds the later exchange that may have changed what an exchange, or a memory, says.

Most changes are neither announced nor worded like the question. But one is about the same narrow thing
as what it changes: the two are near in meaning, share words that the other candidates lack, or edit one file.
"""

import math
from collections import Counter
from functools import lru_cache
from itertools import chain
from typing import NamedTuple

from ovmem.model import Speaker
from ovmem.recall import fitted_past
from ovmem.recall.past_signals import Match, Search
from ovmem.recall.signals import Signals, dot, softmax
from ovmem.store.history_index import edit_term
from ovmem.text.terms import START, everyday_terms, terms

NAMED_SHARE = 0.12  # Of the query, that a correction must name.
GUESSES = 2
READ = 4  # So many of the best later exchanges are read, to see whether they are corrections.
SUBJECT_TERMS = 24
POSTINGS = 1_000
KIN = 8  # Added to the candidates, by each kind of search.
FEW_EDITS = 4
FAR_BEHIND = -8.0  # In relevance. A change in other words than the query's is no less likely beyond this.
IMAGINED_CANDIDATES = 40  # Among fewer, a shared word is less of a coincidence than it seems.


class Earlier(NamedTuple):
    """What may have been changed."""

    at: str  # A day, or YYYY-MM-DDTHH:MM:SSZ.
    terms: frozenset[str]
    own: str = ""  # The id of its own exchange.
    match: Match | None = None  # Unless it is a memory.

    @classmethod
    def of(cls, match: Match) -> "Earlier":
        return cls(match.row.at, frozenset(match.terms), match.row.id, match)

    @property
    def vector(self) -> bytes | None:
        return self.match.gist if self.match else None


def sequels_of(earlier: Earlier, search: Search, likely: float) -> list[Match]:
    """The likeliest, if their chance is ``likely``, and the latest correction. The latest is first."""
    if not (later := candidates(earlier, search)):
        return []
    weights = fitted_past.SEQUEL["words" if earlier.vector is None else "model"]
    *chances, _ = softmax([*(dot(weights, signals) for _, signals in later), 0.0])
    found = {_announced(earlier, search, [match for match, _ in later])}
    likeliest = sorted(range(len(later)), key=chances.__getitem__)[-GUESSES:]
    found.update(later[place][0] for place in likeliest if chances[place] >= likely)
    return sorted(filter(None, found), key=lambda match: match.row.at, reverse=True)


def candidates(earlier: Earlier, search: Search) -> list[tuple[Match, Signals]]:
    """The later exchanges that are near to the query or to ``earlier``, with what speaks for each."""
    words = {term for term in earlier.terms if not term.endswith(START) and not term.startswith(("@", "!"))}
    counts = search.shelves.counts([*words, *(term for term in earlier.terms if term.startswith("@"))])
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
    later = [match for match in others if match.row.at > earlier.at]
    edits = _edits_of_its_files(earlier, later, search)
    best = max((match.relevance for match in search.matches), default=0.0)
    asked, found = earlier.terms.intersection(search.weights), []
    for match in later:
        rare = sum(map(rarity.__getitem__, common[match]))
        signals = {
            "bias": 1.0,
            "words": math.log(0.02 + rare / math.sqrt(len(match.terms) * (len(earlier.terms) + 20) / 100)),
            "meaning": likeness.get(match, 0.0),
            "files": max((edits.get(path, 0.0) for path in match.row.edited.splitlines()), default=0.0),
            "edits": float(bool(match.row.edited)),
            "answers": max(match.relevance - best, FAR_BEHIND),
            "shared": sum(search.weights[term] for term in asked & match.terms) / search.total,
            # What cured a failure stays true.
            "cure": earlier.match.signals["failure"] if earlier.match else 0.0,
        }
        found.append((match, signals))
    return found


def _edits_of_its_files(earlier: Earlier, later: list[Match], search: Search) -> dict[str, float]:
    """What a later edit says, for each file that ``earlier`` touched or named: less, the more it had."""
    paths = {path for match in later for path in match.row.edited.splitlines()}
    paths = {path for path in paths if earlier.terms.issuperset(_name_terms(path))}
    counts = search.shelves.counts(list(map(edit_term, paths))) if paths else {}
    return {path: min(FEW_EDITS / counts.get(edit_term(path), 1), 1.0) for path in paths}


@lru_cache(maxsize=512)
def _name_terms(path: str) -> tuple[str, ...]:
    return tuple(terms(path.rpartition("/")[2]))


def _announced(earlier: Earlier, search: Search, later: list[Match]) -> Match | None:
    """The latest in which the user corrects what both the query and ``earlier`` are about."""
    subject = {term for term in earlier.terms.intersection(search.weights) if not term.endswith(START)}
    subject -= everyday_terms()

    def named(match: Match) -> float:
        typed = (own & subject for speaker, _, own in match.passages if speaker is Speaker.USER)
        return max((sum(map(search.weights.__getitem__, own)) for own in typed), default=0.0)

    best = sorted(later, key=lambda match: match.relevance, reverse=True)[:READ]
    naming = [match for match in best if named(match) >= NAMED_SHARE * search.total]
    return max(filter(search.corrects, naming), key=lambda match: match.row.at, default=None)
