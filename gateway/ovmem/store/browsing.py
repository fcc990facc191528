"""What a person who leafs through the store asks of the two indexes.

Each answer reads about as many rows as it gives, so it takes no longer in a large store.
"""

import json
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeVar
from urllib.parse import unquote

from ovmem.model import Entry, View
from ovmem.store import Store
from ovmem.store.exchanges import Exchange
from ovmem.store.history import ALONE_PATIENCE_S, History
from ovmem.store.history_index import HistoryShelves, PastSession
from ovmem.store.index import Shelves
from ovmem.store.indexing import tag_term
from ovmem.store.postings import Postings, token
from ovmem.store.sessions import peer_of
from ovmem.text.terms import START, terms

T = TypeVar("T")

MOST_WORDS = 16
COMPLETIONS = 24  # Of one word, on one shelf.
STEM_SHARE = 0.6  # Of a half-typed word, which a shorter stem must cover.


@dataclass(frozen=True, slots=True)
class Filter:
    words: str = ""  # Each must be there, whole or as the start of a word.
    type: str = ""
    tag: str = ""


def refresh(stores: Sequence[Store]) -> bool:
    """Index what has changed; False if some is left. The questions below read the indexes as they are."""
    behind = [store for store in stores if store.index.refresh(store.index.patience_s) is False]
    for store in behind:
        store.refresh()  # This hands the rest to the background.
    # Not ``History.refresh``, which for a caller that can wait looks at every session's file.
    return stores[0].history.index.refresh(View(everything=True), ALONE_PATIENCE_S) and not behind


def memories(store: Store, view: View, wanted: Filter, limit: int) -> list[Entry]:
    """Newest first."""
    return _of_memories(store, view, lambda shelves: shelves.filtered(wanted, limit)) or []


def memories_with_ids(store: Store, view: View, ids: Sequence[str]) -> list[Entry]:
    return _of_memories(store, view, lambda shelves: shelves.with_ids(ids)) or []


def tally(store: Store, view: View, tags: Sequence[str]) -> Counter[str]:
    """How many memories have each tag. Under "", how many there are."""

    def count(shelves: _Memories) -> dict[str, int]:
        counts = shelves.counts(list(map(tag_term, tags)))
        return {"": shelves.size} | {tag: counts.get(tag_term(tag), 0) for tag in tags}

    return Counter(_of_memories(store, view, count))


def memories_by_day(store: Store, view: View, since: str) -> Counter[str]:
    return Counter(_of_memories(store, view, lambda shelves: shelves.by_day(since)))


def peers(store: Store) -> set[str]:
    """The projects that have a memory or a session. Those of four-mem are known by a hash."""
    everything = View(everything=True)
    stored = _of_memories(store, everything, _Memories.scopes) or []
    talked = _of_history(store.history, everything, _Exchanges.scopes) or []
    return set(filter(None, [*map(unquote, stored), *map(peer_of, talked)]))


def sessions(history: History, view: View, limit: int) -> list[PastSession]:
    """The one with the latest turn first."""
    return _of_history(history, view, lambda shelves: shelves.latest(limit)) or []


def edited(history: History, view: View, sessions: Sequence[str]) -> dict[str, list[str]]:
    """The files that each of these sessions changed, the most often changed first."""
    return _of_history(history, view, lambda shelves: shelves.edited_in(sessions)) or {}


def exchanges(history: History, view: View, words: str, limit: int) -> list[Exchange]:
    """Those that have all the words, the last one indexed first."""
    rows = _of_history(history, view, lambda shelves: shelves.with_numbers(shelves.having(words, limit)))
    return list(filter(None, map(history.index.read, sorted(rows or [], key=lambda row: -row.number))))


def exchanges_with_ids(history: History, ids: Sequence[str]) -> dict[str, Exchange]:
    everything = View(everything=True)
    rows = _of_history(history, everything, lambda shelves: [r for id in ids for r in shelves.with_id(id)])
    return {found.id: found for row in rows or [] if (found := history.index.read(row))}


def history_size(history: History, view: View) -> tuple[int, int]:
    """How many sessions, and how many exchanges."""
    return _of_history(history, view, lambda shelves: (shelves.session_count(), shelves.size)) or (0, 0)


def exchanges_by_day(history: History, view: View, since: str) -> Counter[str]:
    """By the local date."""
    return Counter(_of_history(history, view, lambda shelves: shelves.by_day(since)))


class _Words(Postings):
    def __init__(self, shelves: Postings) -> None:
        Postings.__init__(self, shelves._db, shelves.sizes)

    def scopes(self) -> list[str]:
        query = f"SELECT scope FROM shelves WHERE id IN ({', '.join(map(str, self.sizes))})"
        return [scope for (scope,) in self._db.execute(query)]

    def _expression(self, words: str, *also: str) -> str:
        """For FTS5: every word, and the terms ``also``. Empty when nothing can match."""
        wanted = [(self._stems(stem, start), start) for stem, start in _typed(words)]
        if words.strip() and not wanted:
            return ""
        clauses = []
        for shelf in self.sizes:
            groups = [{*stems, *self._completions(shelf, start)} for stems, start in wanted]
            either = (" OR ".join(token(shelf, t) for t in group) for group in (*groups, *zip(also)))
            clauses.append(" AND ".join(f"({each})" for each in either))
        return " OR ".join(f"({clause})" for clause in clauses)

    def _stems(self, stem: str, typed: str) -> list[str]:
        """A half-typed word may be longer than the stem of the whole: "migrati" is to find "migrat"."""
        shorter = [typed[:end] for end in range(len(typed), 3, -1) if end >= STEM_SHARE * len(typed)]
        known = self.counts([stem, *shorter])
        return [stem] if stem in known else [stem, *known]

    def _completions(self, shelf: int, start: str) -> list[str]:
        query = "SELECT term FROM counts WHERE shelf = ? AND term >= ? AND term < ? LIMIT ?"
        rows = self._db.execute(query, (shelf, start, f"{start}\U0010ffff", COMPLETIONS))
        return [term for (term,) in rows]


class _Memories(_Words, Shelves):
    def filtered(self, wanted: Filter, limit: int) -> list[Entry]:
        if not (wanted.words.strip() or wanted.tag):
            return self.newest(type=wanted.type or None, limit=limit)
        expression = self._expression(wanted.words, *([tag_term(wanted.tag)] if wanted.tag else []))
        query = (
            "SELECT number FROM postings CROSS JOIN entries ON number = postings.rowid"
            " WHERE postings MATCH ? AND ? IN ('', type) ORDER BY postings.rowid DESC LIMIT ?"
        )
        rows = self._db.execute(query, (expression, wanted.type, limit)) if expression else ()
        found = self.with_numbers([number for (number,) in rows])
        return [row.entry for row in sorted(found, key=lambda row: -row.number)]

    def by_day(self, since: str) -> dict[str, int]:
        query = f"SELECT date, count(*) FROM entries WHERE {self._visible} AND date >= ? GROUP BY date"
        return dict(self._db.execute(query, (since,)))


class _Exchanges(_Words, HistoryShelves):
    def latest(self, limit: int) -> list[PastSession]:
        query = (
            "SELECT session, scope, first_at, last_at, title, files.size"
            " FROM files INDEXED BY files_by_time CROSS JOIN shelves ON shelves.id = shelf"
            f" WHERE {self._visible} AND files.size ORDER BY last_at DESC LIMIT ?"
        )
        return [PastSession(row[0], peer_of(row[1]), *row[2:]) for row in self._db.execute(query, (limit,))]

    def edited_in(self, sessions: Sequence[str]) -> dict[str, list[str]]:
        query = (
            "SELECT session, group_concat(edited, char(10))"
            " FROM files CROSS JOIN exchanges ON files.id = file"
            f" WHERE {self._visible} AND session IN (SELECT value FROM json_each(?)) GROUP BY session"
        )
        return {
            session: [path for path, _ in Counter(paths.splitlines()).most_common() if path]
            for session, paths in self._db.execute(query, (json.dumps(sessions),))
        }

    def session_count(self) -> int:
        return int(self._db.execute(f"SELECT count(*) FROM files WHERE {self._visible}").fetchone()[0])

    def having(self, words: str, limit: int) -> list[int]:
        if not (expression := self._expression(words)):
            return []
        query = "SELECT rowid FROM postings WHERE postings MATCH ? ORDER BY rowid DESC LIMIT ?"
        return [number for (number,) in self._db.execute(query, (expression, limit))]

    def by_day(self, since: str) -> dict[str, int]:
        query = (
            "SELECT date(at, 'localtime') AS day, count(*)"
            " FROM files INDEXED BY files_by_time CROSS JOIN exchanges ON files.id = file"
            f" WHERE last_at >= date(:since, '-1 day') AND {self._visible} AND day >= :since GROUP BY day"
        )
        return dict(self._db.execute(query, {"since": since}))


def _typed(words: str) -> list[tuple[str, str]]:
    """Each term that was typed, with the letters by which a longer word may begin."""
    typed, pairs = words.split()[:MOST_WORDS], []
    for word in typed:
        own = [term for term in terms(word) if not term.endswith(START)]
        plain = len(own) == 1 and word.isascii() and word.isalpha()
        pairs += [(term, word.lower() if plain else term) for term in own]
    # "do" is no term, but it is how "docker" begins.
    return pairs[: 2 * MOST_WORDS] or [(word.lower(), word.lower()) for word in typed[-1:] if word.isalpha()]


def _of_memories(store: Store, view: View, question: Callable[[_Memories], T]) -> T | None:
    if not store.index.database.path.exists():
        return None
    return store.index.ask(view, lambda shelves: question(_Memories(shelves)))


def _of_history(history: History, view: View, question: Callable[[_Exchanges], T]) -> T | None:
    if not history.index.exists():
        return None
    return history.index.ask(view, lambda shelves: question(_Exchanges(shelves)))
