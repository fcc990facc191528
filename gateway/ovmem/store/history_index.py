"""The index of the history. Each exchange is a page of its session's file.

It holds terms and places, not texts. A text is read from its file and checked against the index,
so what was deleted or edited by hand is never recalled, however far behind the index is.
A project's files are looked at only when its folder has changed, which adding to one of them ensures.
"""

import json
import os
import re
import sqlite3
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, TypeVar

from ovmem.errors import StoreError
from ovmem.model import Kind, Speaker, View
from ovmem.store import exchanges
from ovmem.store.embedder import Embedder
from ovmem.store.exchanges import Exchange
from ovmem.store.index import Index
from ovmem.store.indexing import Budget, Document, IndexedPassage, Page, page_digest
from ovmem.store.layout import content_id
from ovmem.store.passages import embedded_text, keys, passages, searched_text, traits
from ovmem.store.reader import AMONG, Reader, as_json
from ovmem.store.schema import IndexDatabase
from ovmem.store.sessions import Addition, SessionFiles, peer_of
from ovmem.text.terms import terms
from ovmem.text.typed import one_line

T = TypeVar("T")

FOLLOW_S = 0.2  # What the caller that added a turn spends on indexing it. The worker does the rest.
SUBJECT_CHARS = 120
PUBLISHED_KEY = "published"  # Of each exchange that made a commit or a pull request.

_SPEAKERS = {speaker.value: speaker for speaker in Speaker}  # Many times faster than calling the enum.
_PLACED = "entries JOIN pages ON pages.id = page JOIN files ON files.id = entries.file"
# For a query that picks pages: the entries come last, so that SQLite finds them by their page.
_OF_PAGES = (
    "files CROSS JOIN pages ON pages.file = files.id"
    " CROSS JOIN entries ON entries.file = files.id AND page = pages.id"
)


class PastSession(NamedTuple):
    name: str
    peer: str | None
    first_at: str  # YYYY-MM-DDTHH:MM:SSZ
    last_at: str
    title: str  # The start of its first prompt.
    exchanges: int
    branch: str = ""  # Of its last exchange.
    scripted: bool = False  # Whether a script sent its first and its last prompt.


class Published(NamedTuple):
    """A commit or a pull request."""

    speaker: Speaker
    ref: str
    subject: str


class Row(NamedTuple):
    """What the index knows of an exchange."""

    number: int
    id: str
    at: str
    branch: str
    scope: str
    place: int  # Among its session's exchanges.
    start: int
    end: int
    digest: int
    session: str
    title: str
    worktree: str
    scripted: bool
    rewound: bool
    edited: tuple[str, ...]
    published: tuple[Published, ...]
    passages: tuple[tuple[Speaker, int, int], ...]  # As ``passages.traits`` gives them.

    @property
    def peer(self) -> str | None:
        return peer_of(self.scope)


class HistoryReader(Reader):
    path_of: Callable[[str, str], str]  # Of a session's file, by its scope and its name.

    def with_numbers(self, numbers: Iterable[int]) -> list[Row]:
        return self._rows(_PLACED, f"number {AMONG}", as_json(numbers))

    def with_ids(self, ids: Iterable[str]) -> list[Row]:
        return self._rows(_PLACED, f"entries.id {AMONG}", as_json(ids))

    def of_session(self, name: str) -> list[Row]:
        """In the order of its file."""
        return self._rows(
            _OF_PAGES, f"files.id {AMONG}", as_json(self._files_of(name)), tail="ORDER BY start"
        )

    def numbers_of(self, session: str, since: str = "") -> set[int]:
        source = f"entries WHERE file {AMONG} AND +at >= ?"
        return set(self._numbers("number", source, as_json(self._files_of(session)), since))

    def after(self, row: Row, limit: int = 1) -> list[Row]:
        """The next exchanges of the same session."""
        condition = "files.id = (SELECT file FROM entries WHERE number = ?) AND start > ?"
        return self._rows(_OF_PAGES, condition, row.number, row.start, limit, tail="ORDER BY start LIMIT ?")

    def newest(
        self,
        limit: int | None,
        branch: str | None = None,
        since: str = "",
        until: str = "",
        having: Sequence[Collection[str]] = (),
        keys: Collection[str] | None = None,
    ) -> list[Row]:
        """From ``since`` on and before ``until``; with a term of each group, and any of the keys."""
        rows = self.with_numbers(self._newest(limit, branch, since, until, having, keys))
        return sorted(rows, key=lambda row: (row.at, row.place), reverse=True)

    def sessions(
        self,
        limit: int | None = None,
        offset: int = 0,
        branch: str | None = None,
        since: str = "",
        until: str = "",
    ) -> list[PastSession]:
        """Those that have an exchange on this branch and in this period, the one with the latest first."""
        files: dict[int, None] = {}
        for _, _, file in self._newest_first(branch, since, until):
            files[file] = None
            if limit is not None and len(files) >= offset + limit:
                break
        end = f"SELECT number FROM {_OF_PAGES} WHERE files.id = value ORDER BY start"
        query = (
            f"SELECT ({end} LIMIT 1), ({end} DESC LIMIT 1), (SELECT count(*) FROM pages WHERE file = value)"
            " FROM json_each(?)"
        )
        ends = self._db.execute(query, (as_json(list(files)[offset:][:limit]),)).fetchall()
        rows = {row.number: row for row in self.with_numbers(n for both in ends for n in both[:2])}
        return [_session(rows[first], rows[last], count) for first, last, count in ends if count]

    def branches(self) -> list[str]:
        """The one with the latest exchange first."""
        query = f"SELECT label FROM entries WHERE {self._visible} GROUP BY label ORDER BY max(at) DESC"
        return [branch for (branch,) in self._db.execute(query) if branch]

    def session_count(self) -> int:
        query = f"SELECT count(*) FROM files WHERE folder {AMONG}"
        return int(self._db.execute(query, (as_json(self.scopes()),)).fetchone()[0])

    def session_names(self, holding: str = "") -> list[str]:
        """Those whose file's path has the lower-case text ``holding``."""
        query = f"SELECT path FROM files WHERE folder {AMONG} AND instr(lower(CAST(path AS TEXT)), ?)"
        return [_name(path) for (path,) in self._db.execute(query, (as_json(self.scopes()), holding))]

    def _files_of(self, session: str) -> list[int]:
        query = "SELECT id FROM files WHERE folder = ? AND path = ?"
        places = [(scope, os.fsencode(self.path_of(scope, session))) for scope in self.scopes()]
        return [id for place in places for (id,) in self._db.execute(query, place)]

    def _rows(self, tables: str, condition: str, *values: object, tail: str = "") -> list[Row]:
        query = (
            "SELECT number, entries.id, at, label, folder, place, start, end, pages.digest, fields"
            # The plus keeps SQLite from walking a whole partition.
            f" FROM {tables} WHERE {condition} AND +{self._visible} {tail}"
        )
        found = []
        for *columns, fields in self._db.execute(query, values):
            *plain, edited, published, shapes = json.loads(fields)
            own = tuple([(_SPEAKERS[speaker], width, flags) for speaker, width, flags in shapes])
            made = tuple([Published(_SPEAKERS[speaker], *rest) for speaker, *rest in published])
            found.append(Row._make((*columns, *plain, tuple(edited), made, own)))
        return found


class HistoryIndex(Index):
    """Its folders are the projects' folders."""

    max_tokens = 128

    def __init__(self, sessions: SessionFiles, data: Path, embedder: Embedder | None) -> None:
        folder = data / "index" / f"history-{content_id(str(sessions.root))}"
        super().__init__(IndexDatabase(folder, folder), embedder)
        self._sessions = sessions

    def ask(self, view: View, question: Callable[[HistoryReader], T]) -> T:
        """Answer from one consistent state; may ask twice."""
        scopes = set(self._sessions.scopes(view))

        def answer(db: sqlite3.Connection) -> T:
            reader = HistoryReader(db, lambda scope, kind: scope in scopes, self._loaded_vectors())
            reader.path_of = self._sessions.path
            return question(reader)

        return self._ask(answer)

    def read(self, row: Row) -> Exchange | None:
        """The exchange from its file; None when the file no longer has it there."""
        file = self._file(row.scope, row.session)
        data = file.part(row.start, row.end)
        if page_digest(data) != row.digest:  # Offsets count in UTF-8, which the file may not be.
            data = file.read(0)[0][row.start : row.end]
        if page_digest(data) != row.digest:
            return None
        return self._sessions.parse(row.scope, row.session, data, next(exchanges.spans(data)))

    def follow(self, addition: Addition) -> None:
        """Take note of what this process added to a session.

        With a worker, that is indexed at once, and the next refresh need not list the session's folder.
        """
        scope, file, known = addition.scope, self._file(addition.scope, addition.session), self._known
        self.note_write(file.path, addition.write)
        with suppress(StoreError):  # The worker meets the same fault, and reports it.
            is_done = self.has_worker and self._sync(scope, [(file.path, file)], Budget(FOLLOW_S))
            folder = self._sessions.folder(scope)
            if is_done and known.stamps.get(scope) == {folder: addition.before}:
                known.stamps[scope] = {folder: addition.after}
                return self._wake_for_vectors()
        self.wake()

    def problems(self, view: View) -> list[str]:
        return self._problems(self._sessions.scopes(view))

    def purge_sessions(self, sessions: Iterable[tuple[str, str]]) -> None:
        """Leave nothing on disk of what these files, by scope and name, no longer hold."""
        if files := [(scope, self._file(scope, name)) for scope, name in sessions]:
            self.purge(files)

    def _folders(self) -> Iterable[str]:
        return self._sessions.scopes(View(everything=True))

    def _watched(self, folder: str) -> Iterable[str]:
        return [self._sessions.folder(folder)]

    def _files(self, folder: str) -> Iterable["_File"]:
        return [self._file(folder, name) for name in self._sessions.names(folder)]

    def _file(self, scope: str, session: str) -> "_File":
        return _File(self._sessions.path(scope, session), scope, session)

    def _embedded_texts(self, numbers: Sequence[int], *, latin_only: bool) -> dict[int, list[str]]:
        rows = self.ask(View(everything=True), lambda reader: reader.with_numbers(numbers))
        return {
            row.number: [embedded_text(passage, latin_only=latin_only) for passage in passages(exchange)]
            for row in rows
            if (exchange := self.read(row))
        }


class _File(NamedTuple):
    path: str
    scope: str
    session: str

    def read(self, offset: int) -> tuple[bytes, str]:
        try:
            with open(self.path, "rb") as file:
                file.seek(offset)
                data = exchanges.decoded(file.read())
        except OSError as error:
            return b"", f"{self.path} cannot be read: {error.strerror}."
        return data, f"{self.path} {fault}." if (fault := exchanges.fault(data)) else ""

    def part(self, start: int, end: int) -> bytes:
        with suppress(OSError), open(self.path, "rb", buffering=0) as file:
            file.seek(start)
            return file.read(end - start)
        return b""

    def pages(self, data: bytes) -> Iterable[Page]:
        return [(span.start, span.end) for span in exchanges.spans(data)][::-1]

    def documents(self, data: bytes, page: Page) -> Iterator[Document]:
        data = data[page[0] : page[1]]
        exchange = exchanges.parse(data, next(exchanges.spans(data)))
        shapes = traits(exchange, found := passages(exchange))
        published = [
            Published(each.speaker, each.ref, one_line(each.text.partition("\n")[0], SUBJECT_CHARS))
            for each in exchange.messages
            if each.speaker in (Speaker.COMMIT, Speaker.PULL_REQUEST)
        ]
        own_keys = keys(exchange) | {
            key for each in published for key in (PUBLISHED_KEY, subject_key(each.subject))
        }
        fields: list[object] = [self.session, exchange.title, exchange.worktree, exchange.scripted]
        fields += [exchange.rewound, exchange.edited, published, shapes]
        indexed = [
            IndexedPassage(
                " ".join(set(terms(searched_text(each)))), width, embedded_text(each, latin_only=False)
            )
            for each, (_, width, _) in zip(found, shapes, strict=True)
        ]
        id = exchange.id
        yield Document(
            self.scope,
            Kind.EXCHANGE,
            id,
            id,
            exchange.at,
            exchange.branch,
            fields,
            own_keys,
            indexed,
            page_digest(data),
        )


def subject_key(line: str) -> str:
    """The key of the exchanges whose commit or pull request has this subject, as a squash may list it."""
    return "subject:" + re.sub(r" \(#\d+\)$", "", " ".join(line.split()).lstrip("*- "))[: SUBJECT_CHARS - 1]


def _session(first: Row, last: Row, count: int) -> PastSession:
    first_at, last_at = sorted((first.at, last.at))
    scripted = first.scripted and last.scripted
    return PastSession(
        first.session, first.peer, first_at, last_at, first.title, count, last.branch, scripted
    )


def _name(path: bytes) -> str:
    return os.path.basename(os.fsdecode(path)).removesuffix(".md")
