"""Finds the memories that newer ones have overtaken. Age alone counts for nothing.

A reversal is about the same narrow thing as what it reverses, so the two have words in common that
the other candidates lack. A logistic model weighs that, and whether the newer one tells of a change.
"""

import math
from collections import Counter
from collections.abc import Iterator
from itertools import chain
from typing import NamedTuple

from ovmem.recall import fitted
from ovmem.recall.candidates import Candidate
from ovmem.recall.signals import Signals

CHECKED = 6  # Of the best candidates.
LEAST_SHARED = 0.5
LEADS, REPLACES = 0.08, 0.6  # Putting the newer first by mistake costs little; doubting the older, much.
ANSWERED_SHARE = 0.75
# "Staging port is 6543" and "Staging port is now 7654" have too little in common for the model.
BRIEF_WORDS = 4


class Reversal(NamedTuple):
    old: Candidate
    new: Candidate
    sure: bool


def reversals(best_first: list[Candidate], query: set[str]) -> list[Reversal]:
    """The likeliest for each older memory, oldest first, so that a chain ends with the newest."""
    likeliest: dict[Candidate, tuple[float, Reversal]] = {}
    for old, new, signals in pairs(best_first, query):
        odds = sum(weight * signals[name] for name, weight in fitted.REVERSAL.items())
        chance, announced = 1 / (1 + math.exp(-odds)), signals["change"] or signals["now"]
        if announced and _are_brief(old, new):
            chance = max(chance, REPLACES if signals["shared"] else LEADS)
        if chance >= likeliest.get(old, (LEADS,))[0]:
            asked = old.wording.subject & query
            answers_too = len(asked & new.wording.all) >= ANSWERED_SHARE * len(asked)
            sure = chance >= REPLACES and bool(announced) and answers_too
            sure = sure and _names(old, query) <= new.wording.all
            likeliest[old] = chance, Reversal(old, new, sure)
    found = [reversal for _, reversal in likeliest.values()]
    return sorted(found, key=lambda reversal: (reversal.old.entry.date or "", reversal.old.number))


def pairs(best_first: list[Candidate], query: set[str]) -> Iterator[tuple[Candidate, Candidate, Signals]]:
    """Each leading memory with each later one that may reverse it, and what speaks for that."""
    holders: Counter[str] = Counter()
    # Without a date or a place in our index, only news of a change makes one later.
    datable = [
        (place, new)
        for place, new in enumerate(best_first)
        if new.entry.date or new.number or new.wording.tells_of_a_change
    ]
    for old_place, old in enumerate(best_first[:CHECKED]):
        if not (later := [(place, new) for place, new in datable if _is_later(new, old)]):
            continue
        holders = holders or Counter(chain.from_iterable(each.wording.words for each in best_first))
        before = old.wording
        rarity = {word: 1 / (holders[word] - 1) for word in before.words if holders[word] > 1}
        # A longer memory may open with any word, and what reverses it need not repeat that.
        names = _names(old, query) if _are_brief(old) else set(filter(str.isdecimal, before.all & query))
        for new_place, new in later:
            after = new.wording
            common = before.words & after.words
            shared = sum(map(rarity.__getitem__, common))
            # "We use vLLM" and "We moved to SGLang" have only the question in common.
            rivals = not common and {before.first_word, after.first_word} <= query and _are_brief(old, new)
            if not (rivals or (shared >= LEAST_SHARED and names <= after.all)):
                continue
            signals = {
                "bias": 1.0,
                "shared": math.log1p(shared),
                "subject": sum(rarity[word] for word in common & before.subject) / (len(before.subject) or 1),
                "asked": math.log1p(sum(rarity[word] for word in common & query)),
                "change": float(after.tells_of_a_change),
                "now": float(after.tells_of_now),
                "same_type": float(old.entry.type == new.entry.type),
                "error": float("error" in (old.entry.type, new.entry.type)),
                "behind": math.log(max(new_place - old_place, 1)),
                "candidates": math.log10(len(best_first)),
            }
            yield old, new, signals


def _names(old: Candidate, query: set[str]) -> set[str]:
    """News of production, or of worker 8, is none to one who asks about staging, or about worker 7."""
    return {term for term in old.wording.all & query if term == old.wording.first_word or term.isdecimal()}


def _are_brief(*candidates: Candidate) -> bool:
    return all(len(candidate.wording.words) <= BRIEF_WORDS for candidate in candidates)


def _is_later(new: Candidate, old: Candidate) -> bool:
    if new.entry.peer and old.entry.peer and new.entry.peer != old.entry.peer:
        return new.entry.origin == "store" and old.entry.origin == "four-mem"
    if new.entry.date and old.entry.date and new.entry.date != old.entry.date:
        return new.entry.date > old.entry.date
    # With no dates to go by, the one that tells of a change came second.
    if new.wording.tells_of_a_change != old.wording.tells_of_a_change:
        return new.wording.tells_of_a_change
    return new.number > old.number > 0
