"""Finds the memories that newer ones have overtaken. Age alone counts for nothing."""

from collections.abc import Iterator, Mapping
from itertools import combinations

from ovmem.recall.candidates import Candidate
from ovmem.terms import everyday_terms

CHECKED = 12  # Of the best candidates.
BRIEF_WORDS = 4  # Memories this short have little to have in common.

Weights = Mapping[str, float]


def reversals(best_first: list[Candidate], query: Weights) -> Iterator[tuple[Candidate, Candidate]]:
    """Pairs of an older memory and a newer one that says its subject has changed."""
    announcing = [c for c in best_first if c.wording.tells_of_a_change or c.wording.tells_of_now]
    for old in best_first[:CHECKED]:
        for new in announcing:
            if _is_later(new, old) and _same_subject(old, new):
                needed = 0.15 if new.wording.tells_of_a_change else 0.85  # A mere "now" says less.
                if _answers_too(new, old, query) >= needed:
                    yield old, new
                    break


def restatements(best_first: list[Candidate], query: Weights) -> Iterator[tuple[Candidate, Candidate]]:
    """Pairs that may be reversals. That is reason to put the newer first, but not to doubt the older."""
    pairs = combinations(best_first[: CHECKED // 2], 2)
    return ((old, new) for old, new in pairs if _is_later(new, old) and _restates(new, old, query))


def _restates(new: Candidate, old: Candidate, query: Weights) -> bool:
    before, after = old.wording, new.wording
    # "We use vLLM" and "We moved to SGLang" have only the question in common.
    named = before.first_word in query and after.first_word in query
    if named and after.tells_of_a_change and _are_brief(old, new):
        return True
    shared = len(before.words & after.words)
    if shared >= 2 and (after.tells_of_a_change or after.tells_of_now):
        return _answers_too(new, old, query) >= (0.35 if after.tells_of_a_change else 0.55)
    reworded = old.memory.title == new.memory.title or 2 * shared >= len(before.words | after.words)
    return reworded and _answers_too(new, old, query) == 1


def _answers_too(new: Candidate, old: Candidate, query: Weights) -> float:
    """Of what the query and the older memory have in common, the share that the newer one has as well."""
    # "Production moved to port 5432" is no news to one who asks about "Staging is on port 6543".
    if old.wording.first_word in query and old.wording.first_word not in new.wording.all:
        return 0.0
    asked = old.wording.all.intersection(query)
    missed = sum(query[term] for term in asked - new.wording.all - everyday_terms())
    return 1 - missed / (sum(query[term] for term in asked) or 1)


def _are_brief(*candidates: Candidate) -> bool:
    return all(len(candidate.wording.words) <= BRIEF_WORDS for candidate in candidates)


def _is_later(new: Candidate, old: Candidate) -> bool:
    if new.memory.peer and old.memory.peer and new.memory.peer != old.memory.peer:
        return new.memory.origin == "store" and old.memory.origin == "four-mem"
    if new.memory.date and old.memory.date and new.memory.date != old.memory.date:
        return new.memory.date > old.memory.date
    # With no dates to go by, the one that tells of a change came second.
    if new.wording.tells_of_a_change != old.wording.tells_of_a_change:
        return new.wording.tells_of_a_change
    return new.number > old.number > 0


def _same_subject(old: Candidate, new: Candidate) -> bool:
    before, after = old.wording.subject, new.wording.subject
    if before.isdisjoint(after):
        return False
    recalled = len(before & new.wording.all) / len(before)
    foreseen = len(after & old.wording.all) / len(after)
    if (recalled >= 0.5 and foreseen >= 0.3) or _are_brief(old, new):
        return True
    close = recalled >= 0.6 or foreseen >= 0.5 or (len(before & after) >= 2 and foreseen >= 0.3)
    return close and foreseen >= 0.2 and old.memory.type == new.memory.type
