"""What speaks for a candidate: numbers, mostly between 0 and 1. docs/architecture.md lists them."""

import datetime as dt
import math
import operator
from collections import defaultdict
from collections.abc import Mapping, Sequence

from ovmem.recall import periods
from ovmem.recall.candidates import BACKGROUND_COSINE, Candidate, Pool, words_in
from ovmem.text import cues
from ovmem.text.languages import other_language, stop_terms

Signals = dict[str, float]

LEAD_SPREAD = 0.1
CLOSEST_KIN = 0.5


def dot(weights: Mapping[str, float], signals: Signals) -> float:
    return sum(map(operator.mul, weights.values(), map(signals.__getitem__, weights)), 0.0)


def mean(values: Sequence[float]) -> float:
    """The statistics module would bring decimal and fractions into every session."""
    return sum(values) / len(values)


def logistic(odds: float) -> float:
    return 1 / (1 + math.exp(min(-odds, 100.0)))


def measure(pool: Pool, group: list[Candidate], today: dt.date) -> list[Signals]:
    """The signals of candidates that have the same kind of evidence."""
    weights, period = pool.weights, periods.named_in(pool.text, today)
    if period:  # A memory is often stored some days after what it tells of.
        period = periods.Period(period.first - dt.timedelta(1), period.last + dt.timedelta(7))
    total = sum(weights.values()) or 1.0
    words = {term: words_in(term, pool.text, known=term in pool.counts) for term in weights}
    wanted_types = {"pattern", "preference"} if cues.asks_for_work(pool.text) else set()
    wanted_types |= {"preference"} if cues.asks_about_taste(pool.text) else set()
    foreign = sum(w for term, w in weights.items() if not term.isascii()) / total * pool.english_model
    floor = pool.floor if group[0].evidence == "server" else 0.0
    measured = []
    for candidate in group:
        memory, wording = candidate.entry, candidate.wording
        matched = wording.all.intersection(weights)
        meaning = (candidate.cosine - floor) / (1 - floor)
        if wording.language and not other_language(pool.text):  # The prompt may be too short to tell by.
            matched -= stop_terms(wording.language)
            meaning = min(meaning, BACKGROUND_COSINE) if pool.english_model else meaning
        coverage = sum(map(weights.__getitem__, matched)) / total
        measured.append(
            {
                "cosine": candidate.cosine,
                "meaning": meaning,
                "misread": meaning * min(foreign, wording.foreign) if candidate.evidence == "model" else 0.0,
                "coverage": coverage,
                "instead": coverage * foreign if candidate.evidence == "model" else 0.0,
                "words": sum(map(words.__getitem__, matched)),
                "title": len(wording.head & matched) / (len(wording.head) + 1),
                "length": math.log(len(wording.all) + 5) - 3,
                "preference": float(memory.type in wanted_types),
                "time": float(bool(period and memory.date and period.has(memory.date))),
            }
        )
    _add_company(group, measured)
    return measured


def _add_company(group: list[Candidate], measured: list[Signals]) -> None:
    """A memory gains from the leaders' subject and from their day: things are learned together."""
    rough = [(signals["meaning"] + signals["coverage"]) / LEAD_SPREAD for signals in measured]
    best = max(rough)
    leads = [math.exp(score - best) for score in rough]
    total = sum(leads)
    # Only the share of the lead beyond what a day's size would give, so an import of one day gains nothing.
    excess = [lead / total - 1 / len(group) for lead in leads]
    days: defaultdict[str | None, float] = defaultdict(float)
    for candidate, own in zip(group, excess, strict=True):
        days[candidate.entry.date] += own
    leader = group[rough.index(best)]
    for candidate, own, signals in zip(group, excess, measured, strict=True):
        date, head = candidate.entry.date, candidate.wording.head
        signals["day"] = max(days[date] - max(own, 0.0), 0.0) if date else 0.0
        shared = len(head & leader.wording.head) / (len(head | leader.wording.head) or 1)
        signals["kin"] = min(shared, CLOSEST_KIN)
