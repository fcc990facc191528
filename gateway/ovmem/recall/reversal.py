"""Finds the memories that newer ones have overtaken. Age alone counts for nothing."""

from collections.abc import Collection, Iterator
from itertools import combinations

from ovmem.recall.candidates import Candidate

CHECKED = 12  # Of the best candidates.


def reversals(best_first: list[Candidate], query: Collection[str]) -> Iterator[tuple[Candidate, Candidate]]:
    """Pairs of an older memory and a newer one that says its subject has changed."""
    announcing = [c for c in best_first if c.wording.tells_of_a_change or c.wording.tells_of_now]
    for old in best_first[:CHECKED]:
        for new in announcing:
            # A mere "now" may be about a neighbour: the production port, when the staging port was asked for.
            answers = new.wording.tells_of_a_change or old.wording.all.intersection(query) <= new.wording.all
            if answers and _is_later(new, old) and _same_subject(old, new):
                yield old, new
                break


def restatements(
    best_first: list[Candidate], query: Collection[str]
) -> Iterator[tuple[Candidate, Candidate]]:
    """Pairs that may be reversals. That is reason to put the newer first, but not to doubt the older."""
    for old, new in combinations(best_first[: CHECKED // 2], 2):
        before, after = old.wording.all, new.wording.all
        asked = before.intersection(query)
        shared = len(before & after) / (len(before | after) or 1)
        reworded = (old.memory.title == new.memory.title or shared >= 0.5) and asked <= after
        changed = new.wording.tells_of_a_change and shared >= 0.1 and 2 * len(asked & after) >= len(asked)
        if (reworded or changed) and _is_later(new, old):
            yield old, new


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
    if recalled >= 0.5 and foreseen >= 0.3:
        return True
    close = recalled >= 0.6 or foreseen >= 0.5 or (len(before & after) >= 2 and foreseen >= 0.3)
    return close and foreseen >= 0.2 and old.memory.type == new.memory.type
