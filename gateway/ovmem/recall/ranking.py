"""One ranking for local and server candidates."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from ovmem.memory import Hit, Memory, View
from ovmem.recall.candidates import gather
from ovmem.store import Store


@dataclass(slots=True)
class Ranked:
    memory: Memory
    score: float
    signals: dict[str, float]
    level: Literal["whole", "line", "none"] = "none"
    replaced_by: str | None = None  # The id of a newer memory that seems to reverse this one.


def rank(store: Store, query: str, view: View, remote: Sequence[Hit] = (), *, limit: int) -> list[Ranked]:
    pool = gather(store, query, view, remote, limit)
    total = sum(pool.weights.values()) or 1
    ranked: dict[str, Ranked] = {}
    for c in pool.candidates:
        coverage = sum(pool.weights[term] for term in c.wording.all & pool.weights.keys()) / total
        item = Ranked(c.memory, c.cosine + 0.8 * coverage, {"coverage": coverage, "cosine": c.cosine})
        if c.memory.origin != "diary":
            item.level = "whole" if coverage > 0.4 else "line" if coverage > 0.25 else "none"
        ranked.setdefault(c.memory.text, item)
    return sorted(ranked.values(), key=lambda item: -item.score)[:limit]
