"""The questions that a person who browses the store asks of the indexes. Lists are newest first.

Each answer reads about as many rows as it gives, so it takes no longer in a large store.
"""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import chain, islice
from typing import NamedTuple, TypeVar
from urllib.parse import unquote

from ovmem.model import Entry, Message, Speaker, View
from ovmem.store import Store
from ovmem.store.exchanges import Exchange
from ovmem.store.history import EVERYTHING, History
from ovmem.store.history_index import HistoryReader, PastSession, Row
from ovmem.store.layout import scope_of
from ovmem.store.markdown import title_of
from ovmem.store.memory_index import MemoryReader
from ovmem.store.reader import Reader
from ovmem.store.sessions import peer_of
from ovmem.system import files
from ovmem.text.terms import START, terms
from ovmem.text.titles import session_title

T = TypeVar("T")

MOST_WORDS = 16
STEM_SHARE = 0.6  # Of a half-typed word, which a shorter stem must cover.
RAREST_TERMS, MOST_ALIKE = 3, 50
MOST_BRANCHES = 50
MOST_SCANNED = 5_000  # Entries that are read for a word that is not in the index.


class Narrowing(NamedTuple):
    """Which part of the history. The bounds are UTC stamps, and an empty one is open."""

    branch: str | None = None
    since: str = ""
    until: str = ""


WHOLE = Narrowing()


class Outline(NamedTuple):
    """What a session was about, and what came of it."""

    title: str
    branches: list[str]
    commits: list[Message]
    pull_requests: list[Message]
    plans: list[Message]
    edited: list[str]  # The most often changed first.


def refresh(stores: Sequence[Store]) -> bool:
    """Index what has changed; False if some is left. The questions below read the indexes as they are."""
    history = stores[0].history
    for store in stores:
        store.refresh(diary=False)
    history.index.refresh(None, 1.0)
    return not any(index.is_behind for index in (history.index, *(store.index for store in stores)))


def memories(
    stores: Sequence[Store], view: View, limit: int, words: str, type: str = "", key: str = ""
) -> list[Entry]:
    """Those that have all the words, the type and the index key. Each of these may be empty."""

    def ask(reader: MemoryReader) -> list[Entry]:
        having, keys = _term_groups(reader, words), [key] if key else None
        return _with_unindexed_words(
            lambda count: reader.newest(type=type or None, limit=count, having=having, keys=keys),
            lambda each: " ".join((each.title, each.text, *each.tags)),
            words,
            limit,
        )

    # Each store's list keeps its order, so that the pages do not overlap.
    return sorted(chain(*_of_stores(stores, view, ask)), key=lambda each: each.date or "", reverse=True)


def memories_with_ids(stores: Sequence[Store], view: View, ids: Sequence[str]) -> list[Entry]:
    return list(chain(*_of_stores(stores, view, lambda reader: reader.with_ids(ids))))


def memory_counts(stores: Sequence[Store], view: View, keys: Iterable[str]) -> Counter[str]:
    """How many memories have each index key. Under "", how many there are."""
    counts = _of_stores(stores, view, lambda reader: {"": reader.size} | reader.key_counts(keys))
    return sum(map(Counter, counts), Counter())


def memories_by_day(stores: Sequence[Store], view: View, since: str) -> Counter[str]:
    return sum(_of_stores(stores, view, lambda reader: Counter(reader.by_day(since))), Counter())


def own_title(memory: Entry) -> str:
    """Empty for a title that was derived from the text, and so follows it."""
    return "" if memory.title in (title_of(memory.text), memory.text) else memory.title


def peers(store: Store) -> set[str]:
    """The projects that have a memory or a session. Those of four-mem are known by a hash."""
    stored = chain(*_of_stores([store], EVERYTHING, Reader.scopes))
    talked = _of_history(store.history, EVERYTHING, Reader.scopes) or []
    return set(filter(None, [*map(unquote, stored), *map(peer_of, talked)]))


def sessions(history: History, view: View, limit: int, part: Narrowing) -> list[tuple[PastSession, Outline]]:
    def ask(reader: HistoryReader) -> list[tuple[PastSession, str]]:
        found = reader.sessions(limit, 0, *part)
        return [(past, reader.path_of(scope_of(past.peer), past.name)) for past in found]

    found = _of_history(history, view, ask) or []
    return [(past, _cached_outline(history, past.name, files.stamp(path))) for past, path in found]


def outline(exchanges: Sequence[Exchange]) -> Outline:
    """Turns that were taken back give a session no title and no plan."""
    every = [message for exchange in exchanges for message in exchange.messages]
    standing = [message for exchange in exchanges if not exchange.rewound for message in exchange.messages]
    return Outline(
        session_title(standing or every),
        list(dict.fromkeys(exchange.branch for exchange in exchanges if exchange.branch)),
        [message for message in every if message.speaker is Speaker.COMMIT],
        [*{m.ref or m.text: m for m in every if m.speaker is Speaker.PULL_REQUEST}.values()],
        [message for message in standing if message.speaker is Speaker.PLAN],
        [path for path, _ in Counter(path for each in exchanges for path in each.edited).most_common()],
    )


def exchanges(
    history: History, view: View, limit: int, words: str = "", part: Narrowing = WHOLE
) -> list[Exchange]:
    """Those that have all the words."""

    def newest(count: int) -> Iterator[Exchange | None]:
        rows = _of_history(history, view, lambda r: r.newest(count, *part, having=_term_groups(r, words)))
        return map(history.index.read, rows or [])

    return _with_unindexed_words(newest, lambda exchange: exchange.entry.text, words, limit)


def exchanges_named(history: History, view: View, id: str) -> list[Exchange]:
    """The exchange with this id, those that made this commit, or the first of the session with this id."""

    def ask(reader: HistoryReader) -> list[Row]:
        names = [name for name in reader.session_names(id) if is_named(name, id)][:MOST_WORDS]
        firsts = [row for name in names for row in reader.of_session(name)[:1]]
        return [*reader.with_ids([id]), *reader.with_numbers(reader.with_key(f"commit:{id[:7]}")), *firsts]

    if not re.fullmatch(r"(?=.*\d|[a-f]*$)[\w-]{7,}", id):
        return []
    return list(filter(None, map(history.index.read, _of_history(history, view, ask) or [])))


def exchanges_titled_like(history: History, view: View, prompt: str) -> list[Exchange]:
    """Recent ones that have the prompt's rarest terms, and whose own prompt starts as it does."""

    def ask(reader: HistoryReader) -> list[Row]:
        counts = reader.counts(term for term in terms(prompt) if not term.endswith(START))
        rarest = sorted(counts, key=counts.__getitem__)[:RAREST_TERMS]
        # A far commoner term would only cost time.
        groups = [{term} for term in rarest if counts[term] <= max(MOST_ALIKE, 4 * counts[rarest[0]])]
        return reader.newest(MOST_ALIKE, having=groups) if groups else []

    title = title_of(prompt).casefold()
    rows = [row for row in _of_history(history, view, ask) or [] if row.title.casefold() == title]
    return list(filter(None, map(history.index.read, rows)))


def is_named(session: str, start: str) -> bool:
    """Whether a session's name, or the host's id within it, starts so."""
    return any(name.lower().startswith(start.lower()) for name in (session, session.partition("-")[2]))


def exchange_rows(history: History, ids: Sequence[str]) -> dict[str, Row]:
    return {row.id: row for row in _of_history(history, EVERYTHING, lambda r: r.with_ids(ids)) or []}


def exchanges_with_ids(history: History, ids: Sequence[str]) -> dict[str, Exchange]:
    rows = exchange_rows(history, ids).values()
    return {found.id: found for row in rows if (found := history.index.read(row))}


def history_size(history: History, view: View) -> tuple[int, int]:
    """How many sessions, and how many exchanges."""
    return _of_history(history, view, lambda reader: (reader.session_count(), reader.size)) or (0, 0)


@lru_cache(maxsize=16)
def branches(history: History, view: View, size: tuple[int, int]) -> list[str]:
    """The latest. Finding them reads every row, so they are kept while the history has that ``size``."""
    return (_of_history(history, view, HistoryReader.branches) or [])[:MOST_BRANCHES]


def exchanges_by_day(history: History, view: View, since: str) -> Counter[str]:
    """By the local date."""
    return Counter(_of_history(history, view, lambda reader: reader.by_day(since)))


@lru_cache(maxsize=512)
def _cached_outline(history: History, session: str, file_stamp: object) -> Outline:
    return outline(history.exchanges(session))


def _term_groups(reader: Reader, words: str) -> list[set[str]]:
    """For each term that was typed, the terms of the index that count as it: any longer word does."""
    groups = []
    for word in words.split()[:MOST_WORDS]:
        own = [term for term in terms(word) if not term.endswith(START)]
        for stem in own:
            typed = word.lower() if len(own) == 1 and word.isascii() and word.isalpha() else stem
            # A half-typed word may be longer than the stem of the whole: "migrati" is to find "migrat".
            shorter = [typed[:end] for end in range(len(typed), 3, -1) if end >= STEM_SHARE * len(typed)]
            known = reader.counts([stem, *shorter])
            groups.append({stem, *(() if stem in known else known), *reader.starting_with(typed)})
    return groups


def _with_unindexed_words(
    newest: Callable[[int], Iterable[T | None]], text_of: Callable[[T], str], words: str, limit: int
) -> list[T]:
    """The index leaves out signs and words such as "down" and "not", so those are looked for in the texts."""
    typed = words.split()[:MOST_WORDS]
    patterns = [
        # Only the last word may be half typed.
        re.compile(rf"(?<![^\W_]){re.escape(word)}" + r"(?![^\W_])" * (place < len(typed)), re.I)
        if word[0].isalnum()
        else re.compile(re.escape(word))
        for place, word in enumerate(typed, 1)
        if not terms(word)
    ]

    def has_them(entry: T) -> bool:
        return all(pattern.search(text_of(entry)) for pattern in patterns)

    for count in (4 * limit, MOST_SCANNED + limit) if patterns else (limit,):
        found = list(islice(filter(has_them, filter(None, newest(count))), limit))
        if len(found) == limit:
            break
    return found


def _of_stores(stores: Sequence[Store], view: View, question: Callable[[MemoryReader], T]) -> list[T]:
    return [store.index.ask(view, question) for store in stores if store.index.exists()]


def _of_history(history: History, view: View, question: Callable[[HistoryReader], T]) -> T | None:
    return history.index.ask(view, question) if history.index.exists() else None
