"""The local store. Markdown files are the record; the index and the vectors are derived from them.

Every method is synchronous and thread-safe, and several processes may share the files.
"""

import datetime as dt
import math
import os
import time
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from ovmem.errors import InputError, StoreError
from ovmem.model import Entry, Kind, View
from ovmem.store import markdown
from ovmem.store.bulk import SAVING_S, Bulk
from ovmem.store.conflicts import is_merged_by_git
from ovmem.store.diary import Diary
from ovmem.store.embedder import Embedder, shared_embedder
from ovmem.store.history import EVERYTHING, History
from ovmem.store.index import Progress
from ovmem.store.layout import Layout, MarkdownFile, append, checked, rendered, rewrite_locked
from ovmem.store.memory_index import FORBIDS_KEY, MemoryIndex, corrects_key, tag_key, turn_key
from ovmem.system import files
from ovmem.text.plural import counted

INLINE_INDEXING_S = 0.25  # What a prompt may spend on changed files; the rest goes to the background.
SOUGHT_SINGLY = 50  # To find more entries than this, parsing their whole file is quicker.
MEMORIES_EMBEDDED, EXCHANGES_EMBEDDED = 300, 60  # With more to embed, a command searches by words.


class Store:
    def __init__(
        self,
        root: Path,
        four_mem: Path,
        data: Path,
        model: str | None,
        history: Path,
        env: Mapping[str, str] = os.environ,
    ) -> None:
        self.layout = Layout(root, four_mem)
        self.index = MemoryIndex(self.layout, data, shared_embedder(model, data, env) if model else None)
        self.diary = Diary(self.layout, self.index, self.refresh)
        self.history = History(history, data, self.embedder)
        self.bulk = Bulk(self.layout, self.index.purge)

    @property
    def embedder(self) -> Embedder | None:
        """None when search by meaning is off."""
        return self.index.embedder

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
        date = date or dt.date.today().isoformat()
        memory = Entry("", title, text, "store", "", peer, date, type, (*tags,), turn)
        memory = replace(memory, forbids=(*forbids,), corrects=(*corrects,))
        added = self._add(checked(memory), title, instead_of)
        self.index.wake()
        return added

    def _add(self, memory: Entry, given_title: str, instead_of: Entry | None) -> tuple[Entry, bool]:
        source = self.layout.memories(memory.peer)
        with self.layout.changing(source) as data:
            for _, old in source.scan(data, holding=memory.text):
                if is_repeat(memory, old, given_title):
                    return old, False
            while (id := os.urandom(4).hex()).encode() in data:
                pass
            memory = replace(memory, id=id, source=source.path)

            def placed(data: bytes) -> bytes:
                if instead_of and (found := _sections_of(instead_of, source, data)):
                    return markdown.replaced(data, found[0], rendered(memory))
                return data + markdown.addition(data, rendered(memory), heading="Memory")

            # Git would take a like text at the file's end for a move, and undo changes to what lies between.
            if instead_of and instead_of.source == source.path and is_merged_by_git(source.path):
                rewrite_locked(source, data, placed)
            else:
                addition = markdown.addition(data, rendered(memory), heading="Memory")
                self.index.note_write(source.path, append(source, data, addition))
        return memory, True

    def update(self, old: Entry, new: Entry) -> Entry:
        """Put ``new`` in the place of ``old``, or in the file of its own peer. An empty title is derived.

        It is refused if the file no longer holds ``old`` as it was read.
        """
        source = self._file_holding(old)
        new, target = self._placed(checked(new), old, source)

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

        self.layout.rewrite(source, changed)
        self.index.purge()
        return new

    def remove(self, *entries: Entry) -> None:
        """Take entries out of their files and out of the index. One that is gone already is no error."""
        by_file = defaultdict[str, list[Entry]](list)
        for entry in entries:
            by_file[entry.source].append(entry)
        for own in by_file.values():
            source = self._file_holding(own[0])
            self.layout.rewrite(source, partial(_without, own, source))
        self.index.purge()

    def get(self, id: str, view: View) -> Entry | None:
        if not self.index.refresh():
            return None
        found = self.index.ask(view, lambda reader: reader.with_ids({id, id.lower()}), *Kind)
        return min(found, key=lambda memory: (memory.origin != "store", memory.peer is None), default=None)

    def entries(self, view: View, *, type: str | None = None, limit: int | None = None) -> list[Entry]:
        """Memories, newest first, without the diary."""
        stored = self.refresh(diary=False)
        return self.index.ask(view, lambda reader: reader.newest(type=type, limit=limit)) if stored else []

    def tagged(self, tag: str, view: View, limit: int | None = None) -> list[Entry]:
        """The memories that have a tag, newest first."""
        return self._with_keys([tag_key(tag)], view, limit)

    def forbidding(self, view: View) -> list[Entry]:
        """The memories that forbid any command, newest first."""
        return self._with_keys([FORBIDS_KEY], view)

    def correcting(self, exchange_ids: Iterable[str], view: View) -> list[Entry]:
        """The memories that correct any of these exchanges, newest first."""
        return self._with_keys([*map(corrects_key, exchange_ids)], view)

    def of_turns(self, exchange_ids: Iterable[str]) -> list[Entry]:
        """The memories, of any project, that were stored in these exchanges."""
        return self._with_keys([*map(turn_key, exchange_ids)], EVERYTHING)

    def count(self, view: View, *, type: str | None = None) -> int:
        if not self.refresh(diary=False):
            return 0
        return self.index.ask(view, lambda reader: reader.count(type) if type else reader.size)

    def problems(self, peer: str | None = None) -> list[str]:
        """What is wrong with each file that cannot be read, and with the links to this project's."""
        self.refresh()
        self.history.refresh(View((peer or "",)))
        return self.known_problems(peer)

    def known_problems(self, peer: str | None = None) -> list[str]:
        """Those that the last refresh found, which spares a prompt a second one."""
        sessions = self.history.index.problems(View((peer or "",)))
        return self.layout.broken_links(peer) + self.index.problems() + sessions

    def remove_drafts(self) -> None:
        """Delete the half-written copies that a killed process left of our files."""
        for source in self.layout.sources():
            if files.drafts_of(Path(source.path)):
                with self.layout.changing(source):
                    pass

    def file_of(self, peer: str | None) -> Path:
        return Path(self.layout.memories(peer).path)

    def lookup(self, peer: str | None, ids: Iterable[str]) -> dict[str, Entry] | None:
        """Those of ``ids`` that are in the peer's file now; None when the file cannot tell."""
        source, wanted = self.layout.memories(peer), set(ids)
        try:
            status = os.stat(source.path)
            if not status.st_size and abs(time.time() - status.st_mtime) < SAVING_S:
                return None
            if self.refresh(diary=False) and self.index.is_current(source):
                found = self.index.ask(EVERYTHING, lambda reader: reader.with_ids(wanted))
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
        """From now on, leave long jobs to the worker, so that no prompt waits for one."""
        self.index.start_background()
        self.history.index.start_background()

    def refresh(self, *, diary: bool = True) -> bool:
        """Index what changed, as far as a prompt can wait. False while nothing is stored."""
        budget_s = INLINE_INDEXING_S if self.index.has_worker else math.inf
        return self.index.refresh(None if diary else [Kind.MEMORY], budget_s)

    def catch_up(self) -> None:
        """Wait until the index holds all that the files do."""
        self.index.refresh()

    def complete(self, progress: Progress | None = None) -> None:
        """Wait for the index, the runtime, the model and every vector."""
        for index in (self.index, self.history.index):
            index.refresh(thorough=True)
            index.embed_all(progress)

    def load_model(self) -> None:
        """Get ready to search by meaning, if that takes no install, no download and little embedding."""
        if self.embedder and self.refresh():
            self.index.load_model(MEMORIES_EMBEDDED)
        if self.embedder and self.history.refresh(EVERYTHING, hurried=True):
            self.history.index.load_model(EXCHANGES_EMBEDDED)

    def semantic_state(self) -> str:
        if not (embedder := self.embedder):
            return "off"
        self.refresh()
        self.history.refresh(EVERYTHING)
        indexes = self.index, self.history.index
        if not (embedder.failure or any(index.has_embeddable() for index in indexes)):
            return "waiting for the first local memory"
        if not embedder.model and (failure := embedder.failure or embedder.supply.last_failure()):
            return f"lexical only. {failure}"
        if not (embedder.model or embedder.supply.is_here()):
            return f"lexical until {embedder.name} is installed; `ovmem sync` does that now"
        if any(index.is_behind for index in indexes):
            return "lexical, with files still to index; `ovmem sync` does that now"
        if missing := sum(len(index.unembedded()) for index in indexes):
            return f"lexical, with {counted(missing, 'vector')} still to make; `ovmem sync` does that now"
        return f"ready ({embedder.name}{'' if embedder.model else ', loaded on first use'})"

    def _placed(self, new: Entry, old: Entry, source: MarkdownFile) -> tuple[Entry, MarkdownFile]:
        """An edited memory as this store keeps it, and the file where it belongs."""
        target = self.layout.memories(new.peer)
        return replace(new, origin="store", source=target.path), target

    def _with_keys(self, keys: Collection[str], view: View, limit: int | None = None) -> list[Entry]:
        stored = keys and self.refresh(diary=False)
        return self.index.ask(view, lambda reader: reader.newest(limit=limit, keys=keys)) if stored else []

    def _file_holding(self, entry: Entry) -> MarkdownFile:
        known = (source for source in self.layout.sources() if source.path == entry.source)
        return next(known, None) or self.layout.memories(entry.peer)


def _without(entries: Sequence[Entry], source: MarkdownFile, data: bytes) -> bytes:
    if len(entries) > SOUGHT_SINGLY:
        ids = {entry.id for entry in entries}
        return markdown.without(data, *(section for section, entry in source.scan(data) if entry.id in ids))
    found = {section.start: section for entry in entries for section in _sections_of(entry, source, data)}
    return markdown.without(data, *(found[start] for start in sorted(found)))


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
