"""What the history gives to a search that was asked for, and when it speaks at a prompt without being asked.

Most prompts need nothing from the past, so it speaks at three kinds only: a conversation's first with real
words, a later one whose subject is new to the conversation and old to the history, and a question about the
user's own past.
"""

import math
from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple, TypeVar

from ovmem.app import Context
from ovmem.model import Entry, Silence, Speaker, View
from ovmem.recall.excerpts import Excerpt, choose
from ovmem.recall.history_search import Match, Search, age_days, best_first, strength_of
from ovmem.recall.ranking import Ranked
from ovmem.store.exchanges import local_day
from ovmem.store.history_index import HistoryIndex, HistoryReader, Row
from ovmem.store.passages import CHANGES, CONCLUDES, RETRACTS, latin_part
from ovmem.text import cues
from ovmem.text.terms import memory_terms, terms

T = TypeVar("T")

STRONG = 0.51  # A search whose leading passages are weaker says that nothing matches well.
PLAIN = 0.7  # A first prompt that matches so well gets more room.
# Words alone understate a match, and the last day's passages are both the likeliest to be needed and to
# lack a vector. For a first prompt that the model can read, they get up to so much more strength.
UNEMBEDDED = 0.15
# How strong an exchange's best passage must be: in a note, for a later change there, and in a list.
RELATED, CHANGING, LISTED = 0.42, 0.35, 0.25
NEW_WORDS = 1.6  # What a later prompt's new words must weigh in one passage,
NEW_WORDS_ASKED = 0.5  # or those of a question, in a leading passage that matches well,
ANSWERING = 1.35  # and what they and that passage's strength must come to together.
FIRST_WIDTH, NOTE_WIDTH, LISTED_WIDTH = 2_000, 1_200, 5_950
SAME_PROMPT = 0.6  # The share of their words that two prompts for one chore have in common.
LEADERS = 4  # So many passages decide whether a later prompt gets a note, and so many exchanges fit in one.
LAST_SESSIONS, LAST_EXCHANGES = 2, 3  # What "where were we?" gets.

# Summaries and errors retell what other passages say first-hand.
_NOT_VOLUNTEERED = (Speaker.COMPACTION, Speaker.FAILURE)


class Held(NamedTuple):
    """What a conversation has before it already."""

    session: str = ""
    since: str = ""  # When it was last condensed, as YYYY-MM-DDTHH:MM:SSZ.
    turns: Collection[str] = ()  # The ids of its exchanges, and of those that it was forked from.
    passages: Collection[str] = ()  # The keys of those that it was given.
    searched: bool = False  # Whether it has had a prompt with real words.
    unfiled: str = ""  # What it has said that is not in the history yet.

    def numbers(self, reader: HistoryReader) -> set[int]:
        own = reader.numbers_of(self.session, self.since) if self.session else set()
        copied = reader.with_ids(self.turns) if len(self.turns) > len(own) + 1 else []
        return own | {row.number for row in copied if row.at >= self.since}


class Past:
    """The history as one view sees it at one moment. ``among`` narrows it to these numbers of exchanges."""

    def __init__(
        self,
        index: HistoryIndex,
        reader: HistoryReader,
        muted: Collection[str],
        among: set[int] | None = None,
    ) -> None:
        self.index, self.reader = index, reader
        self._muted, self._among = muted, among

    def listed(self, query: str, limit: int, room: int) -> tuple[list[Ranked], bool]:
        """The exchanges for a search, and whether any matches well."""
        last = self._last_exchanges() if cues.asks_to_resume(query) else []
        search = Search(self.reader, query, among=self._among, also=(row.number for row in last))
        matches, strength = search.matches, strength_of(search.matches)
        ends = [each for row in last for each in matches if each.row == row and each.flags & CONCLUDES]
        first = list({each.row.number: each for each in reversed(ends)}.values())[::-1]
        strong, related = strength >= STRONG or bool(first), _related(matches, LISTED)
        changes = self._changes(search, related, related[:1])
        order = [*first, *related[:1], *changes, *related]
        chosen = choose(self.index, self.reader, order, room if strong else room // 2, limit, outcomes=True)
        chance = 0.6 if strong else 0.05
        found = [excerpt.ranked(chance / place) for place, excerpt in enumerate(chosen, 1)]
        return _marked(found, chosen, changes, related[:1] if not first else []), strong

    def volunteered(
        self, prompt: str, held: Held, *, is_plan: bool = False
    ) -> tuple[list[Ranked], Silence | None]:
        """The exchanges for a prompt, the most needed first, or why there are none."""
        if not cues.names_a_subject(prompt):
            return [], Silence.NO_SUBJECT
        own = held.numbers(self.reader)
        search = Search(self.reader, prompt, hidden=own, among=self._among)
        must_be_new = held.searched and not cues.asks_about_our_past(prompt)
        new = search.new_words(own, set(terms(held.unfiled))) if must_be_new else {}
        most, asks = max(new.values(), default=0.0), cues.asks_a_question(prompt)
        if must_be_new and most < (NEW_WORDS_ASKED if asks else NEW_WORDS):
            return [], Silence.NO_NEW_SUBJECT
        matches = self._to_volunteer(search, is_plan=is_plan, is_first=not held.searched)
        if silence := _why_silent(prompt, matches, held, new, asks):
            return [], silence
        said = _related(matches, RELATED)
        corrections = [each for each in _related(matches, LISTED) if _is_correction(each)]
        later = best_first({*_related(matches, CHANGING), *corrections})
        changes = self._changes(search, later, said[:1])
        order = [each for each in (*said[:1], *changes, *said) if each.key not in held.passages]
        room = FIRST_WIDTH if strength_of(matches) >= PLAIN and not held.searched else NOTE_WIDTH
        chosen = choose(self.index, self.reader, order, room, LEADERS, outcomes=False)
        found = _marked([excerpt.ranked(strength_of(said)) for excerpt in chosen], chosen, changes, said[:1])
        return found, None if found else Silence.HELD

    def changes_to(self, memories: Sequence[Ranked], query: str, held: Held) -> list[Ranked]:
        """The exchanges in which the user may have changed the leading memories, which then name them."""
        found = []
        for item in memories[:2]:
            if (change := self._change_of(item.entry, query, held)) and self._may_quote(change):
                item.changed_in = change.row.id
                found += [change] if change.key not in held.passages else []
        chosen = choose(self.index, self.reader, found, NOTE_WIDTH, len(found), outcomes=False)
        return [excerpt.ranked(1.0) for excerpt in chosen]

    def corrections(self, row: Row, text: str, held: Held) -> list[Ranked]:
        """The later exchanges that take back ``text``, which is quoted from ``row``."""
        search = Search(self.reader, text, hidden=held.numbers(self.reader), by_meaning=False)
        later = [each for each in search.matches if each.row.at > row.at and each.flags & RETRACTS]
        found = [*search.retraction_of(row), *[each for each in later if each.words >= NEW_WORDS][:1]]
        found = list(filter(self._may_quote, found))
        chosen = choose(self.index, self.reader, found, NOTE_WIDTH, len(found), outcomes=False)
        return [excerpt.ranked(1.0) for excerpt in sorted(chosen, key=lambda each: each.row.at, reverse=True)]

    def may_volunteer(self, row: Row) -> bool:
        return not row.rewound and row.id not in self._muted

    def _may_quote(self, match: Match) -> bool:
        return self.may_volunteer(match.row) and match.speaker not in _NOT_VOLUNTEERED

    def _to_volunteer(self, search: Search, *, is_plan: bool, is_first: bool) -> list[Match]:
        unwanted = (*_NOT_VOLUNTEERED, *[Speaker.PLAN] * is_plan)
        rows = {each.row.number: each.row for each in search.matches}
        # Half of all needs are for the last day.
        recency = {
            number: math.exp(-age_days(row)) for number, row in rows.items() if self.may_volunteer(row)
        }
        matches = [
            each for each in search.matches if each.speaker not in unwanted and each.row.number in recency
        ]
        # An error is not shown, but the answer to it need not repeat its words.
        errors = {
            each.row.number: each.strength
            for each in reversed(search.matches)
            if each.speaker is Speaker.FAILURE
        }
        unembedded = UNEMBEDDED if is_first and latin_part(search.text) else 0.0
        for match in matches:
            match.score += recency[match.row.number]
            if not match.is_embedded:
                match.strength += unembedded * recency[match.row.number]
            match.strength = max(
                match.strength, errors.get(match.row.number, 0.0) * bool(match.flags & CONCLUDES)
            )
        return best_first(matches)

    def _changes(self, search: Search, matches: list[Match], lead: list[Match]) -> list[Match]:
        """The later passages that may have changed the leading one."""
        found = []
        for first in lead:
            found += [*search.retraction_of(first.row), *search.changes_after(first.row.at, matches)]
        return list(filter(self._may_quote, found))

    def _change_of(self, memory: Entry, query: str, held: Held) -> Match | None:
        """The latest passage in which the user corrects what both the query and the memory are about."""
        subject = set(memory_terms(memory).split()) & set(terms(query))
        if not cues.telling_words(subject):
            return None
        hidden = held.numbers(self.reader)
        search = Search(self.reader, query, hidden=hidden, among=self._among, by_meaning=False)
        said = [each for each in search.matches if each.flags & CHANGES and each.speaker is Speaker.USER]
        said = [each for each in said if each.words and each.row.id != memory.turn and not each.row.scripted]
        if not said:
            return None
        at = next((row.at for row in self.reader.with_ids([memory.turn])), "")
        rows = (each.row for each in said if each.row.at > at)
        day = "" if at else memory.date or ""
        own = self.reader.terms_of(row.number for row in rows if local_day(row.at) >= day)
        later = [
            each
            for each in said
            if cues.telling_words(subject & own.get(each.number, set()))
            >= (1 if each.flags & RETRACTS else 2)
        ]
        return max(later, key=lambda each: each.row.at, default=None)

    def _last_exchanges(self) -> list[Row]:
        sessions = [each for each in self.reader.sessions(10 * LAST_SESSIONS) if not each.scripted]
        rows = (self.reader.of_session(each.name)[::-1] for each in sessions)
        worked = [own for own in rows if any(row.edited for row in own)][:LAST_SESSIONS]
        last = [row for own in worked for row in own[:LAST_EXCHANGES]] or self.reader.newest(LAST_EXCHANGES)
        return [row for row in last if self._among is None or row.number in self._among]


def ask_history(
    ctx: Context,
    view: View,
    question: Callable[[Past], T],
    *,
    since: str = "",
    until: str = "",
    hurried: bool = False,
) -> T | None:
    """None where there is no history. A ``hurried`` caller does not wait for the index. Blocks."""
    history = ctx.store.history

    def answer(reader: HistoryReader) -> T | None:
        among = reader.between(since, until) if since or until else None
        return question(Past(history.index, reader, history.muted(), among)) if reader.size else None

    is_there = view.own and ctx.settings.history == "on" and history.refresh(view, hurried=hurried)
    return history.index.ask(view, answer) if is_there else None


def _why_silent(
    prompt: str, matches: list[Match], held: Held, new: dict[int, float], asks: bool
) -> Silence | None:
    if strength_of(matches) < STRONG:
        return Silence.NO_MATCH
    if new and max(new.values()) < NEW_WORDS:
        leaders = [(each.strength, new.get(each.number, 0.0)) for each in matches[:LEADERS]]
        if not any(
            strength >= STRONG and words >= NEW_WORDS_ASKED and strength + words >= ANSWERING
            for strength, words in leaders
        ):
            return Silence.NO_NEW_SUBJECT
    if held.searched and matches[0].key in held.passages:
        return Silence.HELD
    return Silence.CHORE if not asks and _is_chore(prompt, matches) else None


def _is_chore(prompt: str, matches: list[Match]) -> bool:
    """Whether earlier sessions were given the same order. Their runs say nothing about this one."""
    words = cues.subject_words(prompt[:400])
    orders = {(each.row.session, each.row.title) for each in matches[:30]}
    others = ((session, cues.subject_words(title)) for session, title in orders)
    same = {
        session for session, own in others if len(words & own) >= SAME_PROMPT * max(len(words), len(own), 1)
    }
    return len(same) >= (1 if len(words) <= 2 else 2)


def _is_correction(match: Match) -> bool:
    return bool(match.flags & (CHANGES if match.speaker is Speaker.USER else RETRACTS))


def _related(matches: list[Match], least: float) -> list[Match]:
    """The passages of the leading exchange, and of any other that has one so strong."""
    strong = {each.row.number for each in matches if each.strength >= least}
    strong.update(each.row.number for each in matches[:1])
    return [each for each in matches if each.row.number in strong]


def _marked(
    found: list[Ranked], chosen: list[Excerpt], changes: list[Match], lead: list[Match]
) -> list[Ranked]:
    """``found`` with the later changes before the leading exchange, which names the latest retraction."""
    changed = {each.row.id for each in changes}
    later = [each for each in chosen if lead and each.row.id in changed and each.row.at >= lead[0].row.at]
    ids = [each.row.id for each in sorted(later, key=lambda each: each.row.at, reverse=True)]
    ids = [id for id in ids if id != lead[0].row.id]
    corrected = {each.row.id for each in changes if each.flags & RETRACTS}
    first = [item for id in ids for item in found if item.entry.id == id]
    for item in first:
        item.score = max(item.score, found[0].score)
    for item in found:
        if item.entry.id in (each.row.id for each in lead):
            item.changed_in = next((id for id in ids if id in corrected), None)
    return [*first, *(item for item in found if item.entry.id not in ids)]
