"""The index of memories and the diary. It holds their texts, and each entry is one passage."""

import json
import os
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, TypeVar

from ovmem.model import Entry, Kind, View, repeats_start
from ovmem.store import markdown
from ovmem.store.embedder import Embedder
from ovmem.store.index import Index
from ovmem.store.indexing import Document, IndexedPassage, Page, stamp_of
from ovmem.store.layout import Layout, MarkdownFile, content_id, scopes_of
from ovmem.store.reader import AMONG, PLACE_BITS, Reader, as_json
from ovmem.store.schema import IndexDatabase
from ovmem.text.terms import memory_terms, terms

T = TypeVar("T")

FORBIDS_KEY, CORRECTS_KEY = "forbids", "corrects"  # Of each memory that forbids, or corrects, anything.


def tag_key(tag: str) -> str:
    return f"#{tag}"


def corrects_key(exchange_id: str) -> str:
    return f"corrects:{exchange_id}"


def turn_key(exchange_id: str) -> str:
    return f"turn:{exchange_id}"


def embedded_text(memory: Entry) -> str:
    text = memory.text if repeats_start(memory.title, memory.text) else f"{memory.title}. {memory.text}"
    return f"{text} ({', '.join(memory.tags)})" if memory.tags else text


class Indexed(NamedTuple):
    number: int  # Larger for one that was indexed later.
    terms: str
    entry: Entry


class MemoryReader(Reader):
    def newest(
        self,
        *,
        type: str | None = None,
        since: str = "",
        until: str = "",
        limit: int | None = None,
        having: Sequence[Collection[str]] = (),
        keys: Collection[str] | None = None,
    ) -> list[Entry]:
        """From the date ``since`` on and before ``until``; with a term of each group, and any of the keys."""
        numbers = self._newest(limit, type, since, until, having, keys)
        found = {row.number: row.entry for row in self.with_numbers(numbers)}
        return [found[number] for number in numbers]

    def having(self, groups: Sequence[Collection[str]]) -> set[int]:
        """A memory is one passage, so FTS5 can intersect the groups itself."""
        choices = [self._any_of(self.counts(group)) for group in groups]
        if not (choices and all(choices)):
            return set()
        match = " AND ".join(f"({each})" for each in choices)
        return set(self._numbers(f"rowid >> {PLACE_BITS}", "postings WHERE postings MATCH ?", match))

    def count(self, type: str) -> int:
        query = f"SELECT count(*) FROM entries WHERE {self._visible} AND label = ?"
        return int(self._db.execute(query, (type,)).fetchone()[0])

    def with_ids(self, ids: Iterable[str]) -> list[Entry]:
        return [row.entry for row in self._among("entries.id", ids)]

    def with_numbers(self, numbers: Iterable[int]) -> list[Indexed]:
        return self._among("entries.number", numbers)

    def _among(self, column: str, values: Iterable[object]) -> list[Indexed]:
        query = (
            "SELECT entries.number, terms, entries.id, path, at, label, fields FROM entries"
            " JOIN files ON files.id = file"
            f" JOIN passages ON passages.number = entries.number << {PLACE_BITS}"
            f" WHERE {column} {AMONG} AND +{self._visible}"  # The plus keeps SQLite from walking a partition.
        )
        return [
            Indexed(row[0], row[1], _entry(*row[2:])) for row in self._db.execute(query, (as_json(values),))
        ]


class MemoryIndex(Index):
    """Its two folders are the kinds of entry, so that a caller can leave out the ever-changing diary."""

    def __init__(self, layout: Layout, data: Path, embedder: Embedder | None) -> None:
        name = content_id(str(layout.root), str(layout.four_mem))
        super().__init__(IndexDatabase(data / "index" / f"memories-{name}", data / "index" / name), embedder)
        self._layout = layout

    def ask(self, view: View, question: Callable[[MemoryReader], T], *kinds: Kind) -> T:
        """Answer from one consistent state; may ask twice. With no ``kinds``, it sees the memories."""
        scopes: dict[str, set[str] | None] = {kind: scopes_of(view, kind) for kind in kinds or (Kind.MEMORY,)}

        def is_visible(scope: str, kind: str) -> bool:
            return kind in scopes and (view.everything or scope in (scopes[kind] or ()))

        return self._ask(lambda db: question(MemoryReader(db, is_visible, self._loaded_vectors())))

    def is_current(self, source: MarkdownFile) -> bool:
        query = "SELECT 1 FROM files WHERE folder = ? AND path = ? AND stamp = ? AND problem IS NULL"
        return bool(self._rows(query, source.kind, os.fsencode(source.path), repr(stamp_of(source.path))))

    def problems(self) -> list[str]:
        return self._problems(self._folders())

    def _folders(self) -> Iterable[str]:
        return Kind.MEMORY, Kind.DIARY

    def _files(self, folder: str) -> Iterable["_File"]:
        return [
            _File(each) for each in self._layout.sources(diary=folder == Kind.DIARY) if each.kind == folder
        ]

    def _embedded_texts(self, numbers: Sequence[int], *, latin_only: bool) -> dict[int, list[str]]:
        found = self.ask(View(everything=True), lambda reader: reader.with_numbers(numbers))
        return {row.number: [embedded_text(row.entry)] for row in found}


class _File(NamedTuple):
    source: MarkdownFile

    @property
    def path(self) -> str:
        return self.source.path

    def read(self, offset: int) -> tuple[bytes, str]:
        with suppress(OSError):
            if offset:  # We have appended to a file that was sound. One with CR line ends needs converting.
                with open(self.path, "rb") as file:
                    file.seek(offset)
                    if (end := file.read()).count(b"\r") == end.count(b"\r\n"):
                        return end, ""
        data, problem = self.source.readable()
        return data[offset:], problem

    def pages(self, data: bytes) -> Iterable[Page]:
        return markdown.pages(data)

    def documents(self, data: bytes, page: Page) -> Iterator[Document]:
        entries = list(self.source.entries(data, page))
        terms(" ".join(entry.text for _, entry in entries[:1000]))  # Stems the new words at once.
        for section, entry in entries:
            scope = self.source.scope_of(section)
            fields: list[object] = [entry.title, entry.text, entry.origin, entry.peer, entry.turn]
            fields += [entry.tags, entry.forbids, entry.corrects]
            spare_id = content_id(scope, entry.date, entry.title, entry.text)
            date = entry.date or ""
            yield Document(
                scope,
                entry.kind,
                entry.id,
                spare_id,
                date,
                entry.type,
                fields,
                _keys(entry),
                _passages(entry),
            )


def _keys(entry: Entry) -> Iterator[str]:
    yield from map(tag_key, entry.tags)
    yield from map(corrects_key, entry.corrects)
    whole = {turn_key(entry.turn): entry.turn, FORBIDS_KEY: entry.forbids, CORRECTS_KEY: entry.corrects}
    yield from (key for key, value in whole.items() if value)


def _passages(entry: Entry) -> Iterator[IndexedPassage]:
    embedded = embedded_text(entry) if entry.kind is Kind.MEMORY else ""
    yield IndexedPassage(memory_terms(entry), len(entry.text), embedded)


def _entry(id: str, path: bytes, date: str, type: str, fields: str) -> Entry:
    title, text, origin, peer, turn, tags, forbids, corrects = json.loads(fields)
    source = os.fsdecode(path)
    return Entry(
        id, title, text, origin, source, peer, date or None, type, (*tags,), turn, (*forbids,), (*corrects,)
    )
