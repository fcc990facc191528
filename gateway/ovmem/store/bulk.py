"""All stored memories at once: reading them from the files themselves, and changing many with given ids."""

import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial

from ovmem.errors import StoreError
from ovmem.model import Entry, Kind
from ovmem.store import markdown
from ovmem.store.layout import Layout, MarkdownFile, rendered
from ovmem.system import files

SAVING_S = 1.0  # An editor that empties a file has filled it again by then.
WITNESS = ".synced"

Change = tuple[Entry | None, Entry | None]  # What is there, and what is to be there instead.


@dataclass
class Snapshot:
    stamps: dict[str, list[int]]
    entries: list[Entry] = field(default_factory=list)
    unnamed: set[Entry] = field(default_factory=set)  # Typed by hand, so that their ids follow their text.
    unreadable: set[str] = field(default_factory=set)
    blank: set[str] = field(default_factory=set)


class Bulk:
    def __init__(self, layout: Layout, changed: Callable[[], None]) -> None:
        self._layout = layout
        self._changed = changed
        self.witness = layout.root / WITNESS

    def stamps(self) -> dict[str, list[int]]:
        """By path, for each file of memories that exists, and for the witness."""
        stamps = {}
        for path in (str(self.witness), *(source.path for source in self._sources())):
            try:
                if stamp := files.stamp(path):
                    stamps[path] = [*stamp]
            except OSError:
                stamps[path] = [0]
        return stamps

    def leave_witness(self) -> None:
        """An empty file that nothing changes, so that its stamp shows when the folder was put back."""
        with suppress(OSError):
            files.private_file(self.witness)

    def snapshot(self) -> Snapshot:
        """Read again if a file changes meanwhile: an entry on its way between two could be missed in both."""
        while True:
            found = Snapshot(self.stamps())
            for source in self._sources():
                try:
                    data = source.read()
                except StoreError:
                    found.unreadable.add(source.path)
                    continue
                if files.dangling_link(source.path):
                    found.unreadable.add(source.path)
                elif source.path in found.stamps and not data.strip():
                    found.blank.add(source.path)
                    if abs(time.time() - found.stamps[source.path][0] / 1e9) < SAVING_S:
                        time.sleep(SAVING_S)
                for section, entry in source.scan(data):
                    found.entries.append(entry)
                    if "id" not in section.fields:
                        found.unnamed.add(entry)
            if found.stamps == self.stamps():
                return found

    def apply(self, changes: Sequence[Change]) -> set[Change]:
        """Make the changes, with one write a file. Gives those that did not find what they expected."""
        missed: set[Change] = set()
        puts, takes = defaultdict[str | None, list[Change]](list), defaultdict[str | None, list[Change]](list)
        for old, new in changes:
            if new:
                puts[new.peer].append((old, new))
            if old and not (new and new.peer == old.peer):
                takes[old.peer].append((old, new))
        for peer, own in takes.items():  # A move must not bring back what has been changed meanwhile.
            if moves := [(old, new) for old, new in own if new]:
                source = self._layout.memories(peer)
                there = {entry for _, entry in source.scan(source.read())}
                missed.update(move for move in moves if move[0] not in there)
        for step in (puts, takes):  # In this order, so that a failure leaves two memories and not none.
            for peer, own in step.items():
                source = self._layout.memories(peer)
                self._layout.rewrite(source, partial(_changed, source, peer, own, missed))
        if changes:
            self._changed()
        return missed

    def _sources(self) -> list[MarkdownFile]:
        return [each for each in self._layout.sources() if each.kind is Kind.MEMORY and not each.four_mem]


def _changed(
    source: MarkdownFile, peer: str | None, changes: Sequence[Change], missed: set[Change], data: bytes
) -> bytes:
    only_new = all(not old and new and f"<!-- id:{new.id} ".encode() not in data for old, new in changes)
    found = [] if only_new else list(source.scan(data))
    sections = {entry: section for section, entry in found}
    ids = {(entry.id, entry.date): entry for _, entry in found}
    edits, added = [], []
    for change in changes:
        old, new = change
        new = new if new and new.peer == peer else None
        if change in missed:
            continue
        if old and old.peer == peer:
            if old in sections:
                edits.append((sections.pop(old), new))
            else:
                missed.add(change)
        elif new and (there := ids.get((new.id, new.date))):
            if there.text != new.text:
                missed.add(change)
        elif new:
            added.append(rendered(new))
    for section, new in sorted(edits, key=lambda edit: -edit[0].start):
        data = markdown.replaced(data, section, rendered(new)) if new else markdown.without(data, section)
    return data + markdown.addition(data, "\n".join(added), heading="Memory") if added else data
