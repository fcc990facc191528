"""Decides what is worth interrupting a prompt for: a memory's whole text, one line, or nothing.

No fixed score could: the best of 10,000 unrelated memories beats the best of 3. So the gate is a
logistic model that also sees how the other candidates did and how much the prompt says, and what
it takes to be shown whole depends on the size of the store.
"""

import math
from itertools import pairwise
from typing import Literal

from ovmem.recall import fitted
from ovmem.recall.candidates import LEAST_WORDS, Evidence, Pool
from ovmem.recall.signals import Signals, mean
from ovmem.text import cues

Level = Literal["whole", "line", "none"]

LEADERS = 6
CROWD = slice(2, 10)  # The places whose relevance shows what an unrelated memory gets.
SIZES = (3, 20, 90)  # The store sizes that have fitted thresholds.
NEAR = 0.2
MOST_FOREIGN = 0.2  # With more of a prompt outside ASCII, the model may not have understood it.
PASTE_CAUTION = 0.5  # A long prompt is searched three times, so chance has three tries.
# Real prompts are often wordier than those that the gate was fitted on, and meet some memory by chance.
# For each unit of the signal "prompt" beyond WORDY, a line needs so much more meaning, or so many more words.
WORDY, MORE_MEANING, MORE_WORDS = 2.2, 0.3, 4.0


class Gate:
    """For one query, and the candidates that have one kind of evidence."""

    def __init__(
        self, pool: Pool, evidence: Evidence, measured: list[Signals], relevances: list[float]
    ) -> None:
        size, total = pool.size, sum(pool.weights.values()) or 1.0
        places = sorted(range(len(relevances)), key=relevances.__getitem__, reverse=True)
        ordered, leaders = (
            [relevances[place] for place in places],
            [measured[place] for place in places[:LEADERS]],
        )
        self.context = {
            "crowd": mean([*ordered, *[0.0] * CROWD.stop][CROWD]),
            "best": ordered[0],
            "most_words": math.log1p(max(signals["words"] for signals in leaders)),
            "wordy": mean([signals["length"] for signals in leaders]),
            "prompt": math.log1p(total / pool.rarity("")),
            "known": sum(w for term, w in pool.weights.items() if term in pool.counts) / total,
            "foreign": sum(w for term, w in pool.weights.items() if not term.isascii()) / total,
            "textbook": float(cues.asks_a_textbook_question(pool.text)),
            "task": float(cues.asks_for_work(pool.text)),
            "ours": float(cues.speaks_of_us(pool.text)),
            "edge": float(pool.part == "edge"),
            "paste": float(pool.part == "paste"),
            "store": math.log10(size + 1),
        }
        weights = fitted.GATE[evidence]
        self._slope = weights["relevance"]
        self._bias = weights["bias"] + sum(weights[name] * value for name, value in self.context.items())
        self._whole, self._line = (_at(size, row) for row in fitted.THRESHOLDS[evidence])
        if pool.part != "prompt":
            self._whole += PASTE_CAUTION
        if pool.part != "prompt" or not cues.names_a_subject(pool.text):
            self._line = math.inf
        self._near = NEAR if total > 1.5 * pool.rarity("") else 2 * NEAR  # One word is near many things.
        self._least_words = LEAST_WORDS + cues.only_thanks(pool.text)
        self._is_read = evidence == "model" and self.context["foreign"] <= MOST_FOREIGN
        # A server's few hits cannot show its embedder's scale, so there a high cosine counts as it is.
        self._near_cosine = 0.5 if evidence == "server" and size < CROWD.stop else math.inf

    def odds(self, relevance: float) -> float:
        """The log odds that a memory helps."""
        return self._bias + self._slope * relevance

    def level(self, odds: float, signals: Signals) -> Level:
        wordiness = max(self.context["prompt"] - WORDY, 0.0)
        if odds >= self._whole:
            return "whole" if self._has_evidence(signals, wordiness / 2) else "none"
        # Most real prompts share a word with some memory. A rule may bear on work that it does not name.
        is_by_chance = self._is_read and signals["meaning"] < NEAR and not signals["preference"]
        is_worth_a_line = odds >= self._line and self._has_evidence(signals, wordiness) and not is_by_chance
        return "line" if is_worth_a_line else "none"

    def _has_evidence(self, signals: Signals, wordiness: float) -> bool:
        """A long prompt alone can raise the odds. Something in the memory itself must speak for it."""
        return (
            signals["meaning"] - signals["misread"] >= self._near + MORE_MEANING * wordiness
            or signals["words"] >= self._least_words + MORE_WORDS * wordiness
            or signals["cosine"] >= self._near_cosine
        )


def _at(size: int, values: tuple[float, ...]) -> float:
    """Interpolate between the values that belong to ``SIZES``."""
    for (small, low), (large, high) in pairwise(zip(SIZES, values, strict=True)):
        if size <= large:
            return low + (high - low) * max(math.log(max(size, 1) / small, large / small), 0.0)
    return values[-1]
