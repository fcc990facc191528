"""Ranks the history's exchanges for a query, in one list with the memories; docs/recall.md explains it.

A gate gives the chance that anything in the history helps, and the candidates share it by their relevance.
"""

import datetime as dt
import heapq
import math
import operator
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from ovmem.model import Entry, Kind, View
from ovmem.recall import cues, fitted_past, incidents
from ovmem.recall.excerpts import excerpt, listed, worth_showing
from ovmem.recall.past_signals import Match, Present, Search
from ovmem.recall.ranking import Ranked
from ovmem.recall.sequels import Earlier, sequels_of
from ovmem.recall.signals import Signals, dot, logistic, mean, softmax
from ovmem.recall.unfinished import standing
from ovmem.store.history import History
from ovmem.store.history_index import HistoryShelves
from ovmem.text.terms import LONG_CHARS, memory_terms

CROWD = slice(2, 10)  # The places whose relevance shows what an unrelated exchange gets.
FITTED_SIZE = 500  # The gate has seen no larger history.
RARITY_GROWTH = 2.0  # Chosen on the sets mixed into one history.
HELPED = 0.38  # With less of a chance that anything helps, a prompt gets nothing.
# The best exchange's chance counts so many times: for a question, and at most.
ANSWERING, STANDING_OUT = 1.7, 2.5
NEARLY_ALL, TELLING_WORDS = 0.9, 1.0
LISTED_WIDTH = 1_200  # Of one exchange in a list.
SEQUEL_WIDTH = 650
FOLLOWED = 2  # So many of the best are followed to their sequels. Each takes a search.
LEADING_CHANCE = 0.2
# Showing a later exchange in vain costs little, and letting a stale one stand alone, much.
SEQUEL_CHANCE = 0.06
SURER_CHANCE = 0.2  # For an exchange that does not lead, to cast doubt on a memory, or in a list.
CONTEXT_CHARS = 250  # Of each prompt and reply before a vague prompt.
ERROR_CHARS = 2_000
DIARY_SHARE = 0.03  # Of its score, left to a diary entry.
LAST_EXCHANGES = 2  # Listed for "where were we?": first those that left work open,
LAST_SESSIONS = 5  # in so many sessions.


class Question(NamedTuple):
    text: str
    present: Present = Present()
    turns: Sequence[tuple[str, str]] = ()  # The prompts and replies just before it.
    for_prompt: bool = False  # Rather than for a list that was asked for.
    with_misses: bool = False  # What a prompt would not be given fills the rest of the list.

    @property
    def context(self) -> str:
        """What a vague prompt is searched by, the latest turn first; empty for any other."""
        if not (self.turns and cues.leans_on_earlier_turns(self.text)):
            return ""
        turns = [turn for turn in self.turns if turn[0] != self.text]
        parts = [text[:CONTEXT_CHARS] for turn in reversed(turns[-2:]) for text in turn]
        return "\n".join(parts)[:LONG_CHARS].strip()


def with_history(
    ranked: list[Ranked], history: History, question: Question, view: View, limit: int
) -> list[Ranked]:
    """One list of the ranked memories and of the exchanges that answer too."""

    def answer(shelves: HistoryShelves) -> list[Ranked]:
        if not shelves.size:
            return ranked
        search = Search(history, shelves, question.text, question.context, question.present)
        return _Answer(history, search, question).among([replace(item) for item in ranked], limit)

    if not history.refresh(view, hurried=question.for_prompt):
        return ranked
    found = history.index.ask(view, answer)
    if question.for_prompt:
        return found
    # A path or an error that is asked about gets what its event would.
    text, present = question.text, question.present
    known = incidents.earlier_fixes(history, view, present, text[:ERROR_CHARS]) if ":" in text else []
    known += incidents.file_warnings(history, view, present, text) if len(text.split()) == 1 else []
    first = {entry.id: Ranked(entry, 1.0, {}, "whole") for entry in known}
    return [*first.values(), *(item for item in found if item.entry.id not in first)][:limit]


class _Answer:
    def __init__(self, history: History, search: Search, question: Question) -> None:
        self._history, self._search, self._question = history, search, question
        self._chosen: dict[Match, list[int]] = {}  # The passages that are worth interrupting a prompt for.

    def among(self, ranked: list[Ranked], limit: int) -> list[Ranked]:
        search, text = self._search, self._search.prompt
        matches = judge(search)
        if matches and cues.asks_a_question(text) and _alone_has_it(matches):
            matches[0].chance = max(matches[0].chance, HELPED)
        chances = [match.chance for match in matches] or [0.0]
        # The gate doubts a short prompt. But one exchange may stand out for a question, or from very many.
        factor = (ANSWERING if cues.asks_a_question(text) else 1) + _growth(search)
        sure = max(sum(chances), chances[0] * min(factor, STANDING_OUT))
        if sure >= HELPED and not cues.needs_no_past(self._question.text):
            stored_in = {item.entry.turn for item in ranked if item.level == "whole"}
            news = [match for match in matches[:limit] if match.row.id not in stored_in]
            self._chosen = worth_showing(news, search)
        if not cues.period(text, dt.date.today()):
            ranked = _with_diary_behind(ranked)
        both: list[Sequence[Ranked | Match]] = [ranked, matches[:limit]]
        order = list(heapq.merge(*both, key=_score, reverse=True))
        candidates = order[: 2 * limit] if self._question.with_misses else []
        if self._question.for_prompt:
            order = [item for item in order if self._is_shown(item)][:limit]
        for place, item in enumerate(order[:FOLLOWED]):
            leading = self._question.for_prompt and (not place or _score(item) >= LEADING_CHANCE)
            self._put_sequels_before(item, order, SEQUEL_CHANCE if leading else SURER_CHANCE)
        if self._question.for_prompt:
            order = self._latest_first(order[:limit])
            order += [item for item in candidates if not self._is_shown(item)]
        elif cues.asks_to_resume(text):
            order[:0] = self._last_exchanges(order)
        found = (item if isinstance(item, Ranked) else self._ranked(item) for item in order[:limit])
        # The same words may have been said in several sessions.
        return list({item.entry.text: item for item in reversed(list(filter(None, found)))}.values())[::-1]

    def _is_shown(self, item: Ranked | Match) -> bool:
        return item.level != "none" if isinstance(item, Ranked) else item in self._chosen

    def _put_sequels_before(self, item: Ranked | Match, order: list[Ranked | Match], likely: float) -> None:
        for sequel in self._sequels(item, likely):
            if self._is_shown(item):
                places = listed(sequel, self._search.evidence, SEQUEL_WIDTH)
                self._chosen[sequel] = [*self._chosen.get(sequel, ()), *places]
            if isinstance(item, Ranked):
                item.changed_in = item.changed_in or sequel.row.id
            if sequel not in order[: order.index(item)]:
                order[:] = [other for other in order if other is not sequel]
                order.insert(order.index(item), sequel)
                sequel.chance = max(sequel.chance, math.nextafter(_score(item), 2))

    def _sequels(self, item: Ranked | Match, likely: float) -> list[Match]:
        search = self._search
        if isinstance(item, Match):
            return sequels_of(Earlier.of(item), search, likely)
        memory = item.entry
        if memory.kind is not Kind.MEMORY or item.level == "none" or not (at := self._time_of(memory)):
            return []
        earlier = Earlier(at, frozenset(memory_terms(memory).split()), own=memory.turn)
        found = sequels_of(earlier, search, SURER_CHANCE)
        if item.level == "line":  # It may well be beside the point, so its sequel must answer by itself.
            found = [sequel for sequel in found if sequel in self._chosen]
        # On the memory's own day, with no time to go by, only its words can tell that an exchange came later.
        return [sequel for sequel in found if sequel.row.at[:10] != at or search.corrects(sequel)]

    def _time_of(self, memory: Entry) -> str:
        rows = self._search.shelves.with_id(memory.turn) if memory.turn else []
        return rows[0].at if rows else memory.date or ""

    def _latest_first(self, order: list[Ranked | Match]) -> list[Ranked | Match]:
        """So that whatever was changed is read after the change. The memories keep their order."""
        matches = [item for item in order if isinstance(item, Match)]
        matches.sort(key=lambda match: (match.row.at, match.row.place), reverse=True)
        merged: list[Ranked | Match] = []
        for item in (item for item in order if isinstance(item, Ranked)):
            at = self._time_of(item.entry)
            at += "T24" if len(at) == len("YYYY-MM-DD") and not item.changed_in else ""
            while matches and at and matches[0].row.at > at:
                merged.append(matches.pop(0))
            merged.append(item)
        return [*merged, *matches]

    def _last_exchanges(self, order: list[Ranked | Match]) -> list[Match]:
        search = self._search
        rows = [row for row in search.shelves.newest(50) if not search.present.holds(row)]
        sessions = list(dict.fromkeys(row.session for row in rows))[:LAST_SESSIONS]
        states = (standing(self._history.exchanges(name, last=6), LISTED_WIDTH) for name in sessions)
        unfinished = {state.exchange.id for state in states if state and state.unfinished}
        rows = sorted(rows, key=lambda row: row.id not in unfinished)[:LAST_EXCHANGES]
        search.widen([row.number for row in rows], None, 0)
        last = [match for row in rows for match in search.matches if match.row.number == row.number]
        order[:] = [item for item in order if item not in last]
        return last

    def _ranked(self, match: Match) -> Ranked | None:
        if not (exchange := self._history.index.read(match.row)):
            return None
        shown = match in self._chosen
        brief = shown and self._question.for_prompt
        places = self._chosen[match] if brief else listed(match, self._search.evidence, LISTED_WIDTH)
        return Ranked(excerpt(exchange, places), match.chance, match.signals, "whole" if shown else "none")


def _score(item: Ranked | Match) -> float:
    return item.score if isinstance(item, Ranked) else item.chance


def _alone_has_it(matches: list[Match]) -> bool:
    """Whether only the best has the query's rare words. To the model, a made-up name means nothing."""
    best, *rest = (match.signals for match in matches)
    has_it = best["coverage"] >= NEARLY_ALL and best["words"] >= TELLING_WORDS
    return has_it and all(other["coverage"] <= NEARLY_ALL * 2 / 3 for other in rest)


def _with_diary_behind(ranked: list[Ranked]) -> list[Ranked]:
    """The diary only sums up what the history has in full."""
    diary = [item for item in ranked if item.entry.kind is Kind.DIARY]
    for item in diary:
        item.level, item.score = "none", item.score * DIARY_SHARE
    return sorted((item for item in ranked if item not in diary[1:]), key=_score, reverse=True)


def prospects(search: Search, relevances: list[float]) -> Signals:
    """What speaks for or against anything in the history helping."""
    prompt, ordered = search.prompt, sorted(relevances, reverse=True)
    lengths = [match.signals["length"] for match in search.matches]
    return {
        "bias": 1.0,
        "best": ordered[0],
        # Work that only resembles a routine turn is routine too.
        "substance": sum(map(operator.mul, lengths, softmax(relevances))) - mean(lengths),
        "crowd": mean([*ordered, *[min(ordered[-1], 0.0)] * CROWD.stop][CROWD]),
        "prompt": math.log(min(search.total, 6.0) + 0.2),
        "size": math.log10(min(search.shelves.size, FITTED_SIZE)),
        "textbook": float(cues.asks_a_textbook_question(prompt)),
        "ours": float(cues.speaks_of_us(prompt)),
        "back": float(search.looks_back),
        "question": float(cues.asks_a_question(prompt)),
    }


def _growth(search: Search) -> float:
    """How much more a rare word says, the more exchanges lack it. The gate must not see that."""
    return max(math.log(search.shelves.size, FITTED_SIZE // 4) - 1, 0.0) * RARITY_GROWTH


def judge(search: Search) -> list[Match]:
    """The candidates with their chances, best first."""
    if not search.matches:
        return []
    evidence, relevances = search.evidence, [match.relevance for match in search.matches]
    helped = logistic(dot(fitted_past.GATE[evidence], prospects(search, relevances)))
    extra = _growth(search) * fitted_past.RANKING[evidence]["words"]
    shares = [match.relevance + extra * match.signals["words"] for match in search.matches]
    for match, share in zip(search.matches, softmax(shares), strict=True):
        match.chance = helped * share
    return sorted(search.matches, key=lambda match: (match.chance, match.row.at), reverse=True)
