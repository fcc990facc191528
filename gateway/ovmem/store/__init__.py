"""The local store. Markdown files are the record; the index and the vectors are derived from them.

Every method is synchronous and thread-safe, and several processes may share the files.
"""

import datetime as dt
import os
import time
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from ovmem.errors import InputError, StoreError
from ovmem.model import Entry, Kind, View
from ovmem.store import markdown
from ovmem.store.background import Background
from ovmem.store.bulk import SAVING_S, Bulk
from ovmem.store.conflicts import is_merged_by_git
from ovmem.store.diary import Diary
from ovmem.store.history import History
from ovmem.store.index import Index
from ovmem.store.layout import Layout, MarkdownFile, append, checked, rendered, rewrite_locked
from ovmem.store.semantic import Progress, Semantic
from ovmem.system import files

INLINE_INDEXING_S = 0.25  # What a prompt may spend on changed files; the rest goes to the background.


class Store:
    def __init__(self, root: Path, four_mem: Path, data: Path, model: str | None, history: Path) -> None:
        self._layout = Layout(root, four_mem)
        self.index = Index(self._layout, data)
        self.semantic = Semantic(self.index, data, model)
        self.diary = Diary(self._layout, self.index, self.refresh)
        self.history = History(history, data, self.semantic)
        self.bulk = Bulk(self._layout, self._drop_traces)
        self._indexer = Background(self.catch_up)
        self._embedder = Background(self.semantic.keep_up)

    def add(
        self,
        text: str,
        *,
        title: str = "",
        type: str = "fact",
        tags: Iterable[str] = (),
        peer: str | None = None,
        turn: str = "",
        date: str | None = None,
        instead_of: Entry | None = None,
        forbids: Iterable[str] = (),
        corrects: Iterable[str] = (),
    ) -> tuple[Entry, bool]:
        """Store a memory durably. For an exact repeat, give the one that is there, and False."""
        source, today = self._layout.memories(peer), dt.datetime.now(dt.UTC).date().isoformat()
        memory = Entry("", title, text, "store", source.path, peer, date or today, type, (*tags,), turn)
        memory = checked(replace(memory, forbids=(*forbids,), corrects=(*corrects,)))
        with self._layout.changing(source) as data:
            for _, old in source.scan(data, holding=memory.text):
                if is_repeat(memory, old, title):
                    return old, False
            while (id := os.urandom(4).hex()).encode() in data:
                pass
            memory = replace(memory, id=id)

            def placed(data: bytes) -> bytes:
                if instead_of and (found := _sections_of(instead_of, source, data)):
                    return markdown.replaced(data, found[0], rendered(memory))
                return data + markdown.addition(data, rendered(memory), heading="Memory")

            # Git would take a like text at the file's end for a move, and undo changes to what lies between.
            if instead_of and instead_of.source == source.path and is_merged_by_git(source.path):
                rewrite_locked(source, data, placed)
            else:
                append(source, data, markdown.addition(data, rendered(memory), heading="Memory"))
        self._indexer.wake()
        return memory, True

    def update(self, old: Entry, new: Entry) -> Entry:
        """Put ``new`` in the place of ``old``, or in the file of its own peer. An empty title is derived.

        It is refused if the file no longer holds ``old`` as it was read.
        """
        source, target = self._file_holding(old), self._layout.memories(new.peer)
        new = checked(replace(new, origin="store", source=target.path))

        def changed(data: bytes) -> bytes:
            found = [s for s, each in source.scan(data, holding=old.text) if replace(each, id=old.id) == old]
            if not found:
                fix = "Read it again, then repeat the change."
                raise InputError(f"The memory {old.id} was changed or removed meanwhile.", fix=fix)
            section = next((each for each in found if each.fields.get("id") == old.id), found[-1])
            if target == source:
                return markdown.replaced(data, section, rendered(new))
            there = target.read()  # First there, so that a failure leaves two memories and not none.
            if f"<!-- id:{new.id} ".encode() not in there:
                append(target, there, markdown.addition(there, rendered(new), heading="Memory"))
            return markdown.without(data, section)

        self._layout.rewrite(source, changed)
        self._drop_traces()
        return new

    def remove(self, entry: Entry) -> None:
        """Take an entry out of its file and out of the index. One that is gone already is no error."""
        source = self._file_holding(entry)

        def changed(data: bytes) -> bytes:
            for section in reversed(_sections_of(entry, source, data)):
                data = markdown.without(data, section)
            return data

        self._layout.rewrite(source, changed)
        self._drop_traces()

    def remove_all(self, memories: Iterable[Entry]) -> None:
        """``remove`` for many, with one rewriting of each file."""
        ids: dict[MarkdownFile, set[str]] = {}
        for memory in {(memory.source, memory.id): memory for memory in memories}.values():
            known = next((source for source in ids if source.path == memory.source), None)
            ids.setdefault(known or self._file_holding(memory), set()).add(memory.id)
        for source, gone in ids.items():

            def changed(data: bytes, source: MarkdownFile = source, gone: set[str] = gone) -> bytes:
                return markdown.without(
                    data, *(each for each, entry in source.scan(data) if entry.id in gone)
                )

            self._layout.rewrite(source, changed)
        self._drop_traces()

    def get(self, id: str, view: View) -> Entry | None:
        self.catch_up()
        if not self.refresh():
            return None
        found = self.index.ask(view, lambda shelves: shelves.with_ids({id, id.lower()}), *Kind)
        return min(found, key=lambda memory: (memory.origin != "store", memory.peer is None), default=None)

    def entries(self, view: View, *, type: str | None = None, limit: int | None = None) -> list[Entry]:
        """Memories, newest first, without the diary."""
        if not self.refresh():
            return []
        return self.index.ask(view, lambda shelves: shelves.newest(type=type, limit=limit))

    def tagged(self, tag: str, view: View) -> list[Entry]:
        """The memories that have a tag, newest first."""
        return [memory for memory in self.entries(view) if tag in memory.tags]

    def forbidding(self, view: View) -> list[Entry]:
        """The memories that forbid any command, newest first."""
        return [memory for memory in self.entries(view) if memory.forbids]

    def correcting(self, exchange_ids: Iterable[str], view: View) -> list[Entry]:
        """The memories that correct any of these exchanges, newest first."""
        wanted = set(exchange_ids)
        return [memory for memory in self.entries(view) if wanted.intersection(memory.corrects)]

    def count(self, view: View) -> int:
        return self.index.ask(view, lambda shelves: shelves.size) if self.refresh() else 0

    def problems(self, peer: str | None = None) -> list[str]:
        """What is wrong with each file that cannot be read, and with the links to this project's."""
        self.refresh()
        return self.known_problems(peer)

    def known_problems(self, peer: str | None = None) -> list[str]:
        """Those that the last refresh found, which spares a prompt a second one."""
        indexed = self.index.database.path.exists()
        return self._layout.broken_links(peer) + (self.index.problems() if indexed else [])

    def remove_drafts(self) -> None:
        """Delete the half-written copies that a killed process left of our files."""
        for source in self._layout.sources():
            if files.drafts_of(Path(source.path)):
                with self._layout.changing(source):
                    pass

    def file_of(self, peer: str | None) -> Path:
        return Path(self._layout.memories(peer).path)

    def lookup(self, peer: str | None, ids: Iterable[str]) -> dict[str, Entry] | None:
        """Those of ``ids`` that are in the peer's file now; None when the file cannot tell."""
        source, wanted = self._layout.memories(peer), set(ids)
        try:
            status = os.stat(source.path)
            if not status.st_size and abs(time.time() - status.st_mtime) < SAVING_S:
                return None
            if self.refresh(diary=False) and self.index.is_current(source):
                found = self.index.ask(View(everything=True), lambda shelves: shelves.with_ids(wanted))
                found = [memory for memory in found if memory.source == source.path]
                if len(found) == len(wanted):
                    return {memory.id: memory for memory in found}
            # Only the file itself can show that an entry is gone.
            if not (data := source.read()) and status.st_size:
                return None
        except (OSError, StoreError):
            return None
        return {memory.id: memory for _, memory in reversed(list(source.scan(data))) if memory.id in wanted}

    def start_background(self) -> None:
        """From now on, leave long jobs to daemon threads, so that no prompt waits for one."""
        self.index.patience_s = INLINE_INDEXING_S
        self._indexer.enabled = self._embedder.enabled = True
        if self.semantic.link:
            self.semantic.link.watchers.add(self._embedder)
        self.history.start_background()
        if any(os.path.exists(source.path) for source in self._layout.sources()):
            self._indexer.wake()

    def refresh(self, *, diary: bool = True) -> bool:
        """Index what changed, as far as a prompt can wait. False while nothing is stored."""
        done = self.index.refresh(self.index.patience_s, diary=diary)
        if done is False:
            self._indexer.wake()
        elif done and self.semantic.has_work():
            self._embedder.wake()
        return done is not None

    def catch_up(self) -> None:
        """Wait until the index holds all that the files do."""
        if self.index.refresh() and self.semantic.has_work():
            self._embedder.wake()

    def complete(self, progress: Progress | None = None) -> None:
        """Wait for the index, the runtime, the model and every vector."""
        if self.index.refresh():
            self.semantic.complete(progress)
        self.history.complete(progress)

    def load_model(self) -> None:
        """Load the model if it is on this computer already."""
        if self.refresh():
            self.semantic.load()
        self.history.load_model()

    def semantic_state(self) -> str:
        exchanges, vectors = self.history.count(View(everything=True)), self.history.vectors
        unembedded = len(vectors.missing()) if vectors else 0
        return self.semantic.state(stored=self.refresh(), exchanges=exchanges, unembedded=unembedded)

    def _file_holding(self, entry: Entry) -> MarkdownFile:
        known = (source for source in self._layout.sources() if source.path == entry.source)
        return next(known, None) or self._layout.memories(entry.peer)

    def _drop_traces(self) -> None:
        """Leave no removed text in the index."""
        self.catch_up()
        self.index.database.drop_log()


def _sections_of(memory: Entry, source: MarkdownFile, data: bytes) -> list[markdown.Section]:
    """Where a memory is: by its words, since a copied entry shares its id, else by id, as it was edited."""
    same = [
        (section, found.id)
        for section, found in source.scan(data, holding=memory.text)
        if (found.title, found.text, found.peer) == (memory.title, memory.text, memory.peer)
    ]
    if same:
        return [section for section, id in same if id == memory.id] or [same[-1][0]]
    return [section for section, found in source.scan(data, holding=memory.id) if found.id == memory.id][:1]


def is_repeat(memory: Entry, old: Entry, given_title: str) -> bool:
    """Whether it says just what ``old`` does. Under a title of its own, the same text is another memory."""
    return old.text == memory.text and (
        not given_title.strip() or old.title in (memory.title, markdown.title_of(memory.text))
    )
