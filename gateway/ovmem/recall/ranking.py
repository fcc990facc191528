"""One ranking for local and server candidates; docs/architecture.md explains it.

Signals give a relevance, which orders candidates that have the same kind of evidence. The gate
turns it into the chance that the memory helps, and on that scale all kinds are merged.
"""

import datetime as dt
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from ovmem.model import Entry, Hit, Kind, View
from ovmem.recall import fitted, reversal
from ovmem.recall.candidates import Candidate, Evidence, Pool, local_pools, server_pools
from ovmem.recall.gate import Gate, Level
from ovmem.recall.signals import Signals, dot, logistic, measure
from ovmem.store import Store
from ovmem.store.exchanges import Exchange
from ovmem.text import cues

REPLACED_SHARE = 0.1  # Of its score, left to a memory that seems reversed.
DIARY_ENTRIES = 2  # At most so many come before a memory.

_STRENGTH = {"none": 0, "line": 1, "whole": 2}


@dataclass(slots=True, eq=False)
class Ranked:
    entry: Entry
    score: float  # The estimated chance that it helps.
    signals: Signals
    level: Level = "none"  # What the hook shows of it.
    replaced_by: str | None = None  # The id of a newer memory that seems to reverse this one.
    changed_in: str | None = None  # The id of a later exchange that may have changed it.
    remarks: tuple[str, ...] = ()  # What else the model must know of it, such as its branch.
    exchange: Exchange | None = None  # That of which the entry is an excerpt,
    passages: tuple[str, ...] = ()  # and the keys of what it quotes.


def rank(
    store: Store,
    query: str,
    view: View,
    remote: Sequence[Hit] = (),
    *,
    limit: int,
    diary: bool = True,
) -> list[Ranked]:
    """The best among the local memories that ``view`` sees and the server's hits."""
    pools = local_pools(store, query, view, limit, diary=diary) + server_pools(query, remote, limit)
    return rank_pools(pools)[:limit]


def rank_pools(pools: Sequence[Pool]) -> list[Ranked]:
    items = _each_once(pair for pool in pools for pair in judged(pool))
    asked = {term for pool in pools for term in pool.weights}
    order = _best_first(items)
    memories = [candidate for candidate in order if candidate.entry.kind is Kind.MEMORY]
    for old, new, sure in (reversals := reversal.reversals(memories, asked)):
        _promote(items[new], over=items[old])
        if sure:
            items[old].replaced_by = new.entry.id
            items[old].score *= REPLACED_SHARE
            items[old].level = "line" if items[old].level == "whole" else "none"
    ranked = [items[candidate] for candidate in (_best_first(items) if reversals else order)]
    if len(memories) == len(items) or any(cues.asks_about_the_past(pool.text) for pool in pools):
        return ranked
    return _with_diary_behind(ranked)


def judged(pool: Pool) -> Iterator[tuple[Candidate, Ranked]]:
    groups: defaultdict[tuple[Evidence, Kind], list[Candidate]] = defaultdict(list)
    for candidate in pool.candidates:
        groups[candidate.evidence, candidate.entry.kind].append(candidate)
    for (evidence, _), group in groups.items():
        measured = measure(pool, group, dt.date.today())
        weights = fitted.RANKING["words" if evidence == "words" else "model"]
        relevances = [dot(weights, signals) for signals in measured]
        gate = Gate(pool, evidence, measured, relevances)
        for candidate, signals, relevance in zip(group, measured, relevances, strict=True):
            odds = gate.odds(relevance)
            signals.update(gate.context, relevance=relevance)
            chance = logistic(odds)
            yield candidate, Ranked(candidate.entry, chance, signals, gate.level(odds, signals))


def _each_once(pairs: Iterator[tuple[Candidate, Ranked]]) -> dict[Candidate, Ranked]:
    """A memory that was found twice keeps its best score and level, and its local self."""
    items: dict[Candidate, Ranked] = {}
    seen: dict[object, Candidate] = {}
    for candidate, item in sorted(pairs, key=lambda pair: pair[0].entry.origin == "server"):
        memory = candidate.entry
        # Here, one text under two titles is two memories. A hit's title may be only a file's name.
        names = ((memory.id, memory.peer), (memory.title, memory.text), memory.text)
        known = names if memory.origin == "server" else names[:2]
        if first := next(filter(None, map(seen.get, known)), None):
            kept = items[first]
            kept.level = max(kept.level, item.level, key=_STRENGTH.__getitem__)
            if item.score > kept.score:
                kept.score, kept.signals = item.score, item.signals
        else:
            items[candidate] = item
            seen.update(dict.fromkeys(names if memory.kind is Kind.MEMORY else names[:1], candidate))
    return items


def _best_first(items: dict[Candidate, Ranked]) -> list[Candidate]:
    return sorted(items, key=lambda c: (items[c].score, c.entry.date or "", c.number), reverse=True)


def _promote(item: Ranked, *, over: Ranked) -> None:
    item.level = max(item.level, over.level, key=_STRENGTH.__getitem__)
    if item.score <= over.score:
        item.score = math.nextafter(over.score, 2)
        item.signals["newer"] = 1.0


def _with_diary_behind(ranked: list[Ranked]) -> list[Ranked]:
    """An earlier session that was worded like this prompt is no reason to interrupt it."""
    diary = [item for item in ranked if item.entry.kind is Kind.DIARY]
    for item in diary:
        item.level = "none"
    late = set(map(id, diary[DIARY_ENTRIES:]))
    return sorted(ranked, key=lambda item: (item.level == "none", id(item) in late))
