"""Keeps copies of a host's own notes in the store. A note that changes or is deleted takes its copy along.

A copy's ``turn`` is a hash of where its note is. Forgetting the copy records that id, so the note stays
out however it changes. A copy that the user has edited is theirs, and an import leaves it alone.
"""

import os
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from ovmem.app import Context
from ovmem.hosts.installation import Note
from ovmem.memories import storing
from ovmem.memories.erasing import IMPORTED
from ovmem.model import PINNED, Entry, View
from ovmem.outbox.facts import Fact
from ovmem.store.layout import content_id
from ovmem.text.masking import mask
from ovmem.text.tombstones import digest


class NoteFile(NamedTuple):
    ctx: Context  # Of its host and its project.
    path: Path
    notes: list[Note]

    def keyed(self) -> Iterator[tuple[str, Note]]:
        for number, note in enumerate(self.notes):
            repeats = sum(each.title == note.title for each in self.notes[:number])
            yield digest((str(self.path), note.title, repeats)), note


@dataclass(frozen=True)
class Copying:
    ctx: Context
    note: Note
    key: str
    earlier: Entry | None


def plan(files: Sequence[NoteFile], skipped: Counter[str]) -> Iterator[Copying]:
    """What to copy of these files of one project."""
    ctx = files[0].ctx
    copies, forgotten = ctx.store.tagged(IMPORTED, ctx.view("project")), ctx.store.history.forgotten()
    titles = Counter(note.title for file in files for note in file.notes)
    for file in files:
        for key, note in file.keyed():
            earlier = _earlier(ctx, note, key, copies, only_one=titles[note.title] == 1)
            is_done = earlier.text == _safe(ctx, note.whole) if earlier else _met(ctx, note, note.text)
            if key in forgotten or is_done:
                continue
            if len(note.whole) > storing.MAX_TEXT_CHARS:
                skipped[f"A part of {file.path} is too long for one memory."] += 1
            elif not earlier or earlier.text == _safe(ctx, note.text) or _met(ctx, note, earlier.text):
                yield Copying(ctx, note, key, earlier)
            elif not _met(ctx, note, note.text):
                skipped[f"{file.path} has changed, but so has its copy, {earlier.id}."] += 1


def orphans(
    ctx: Context, view: View, files: Sequence[NoteFile], unsure: Collection[str | None]
) -> list[Entry]:
    """The unedited copies that this computer made of notes which have been deleted since.

    ``unsure`` are the peers of which some file could not be read.
    """
    read, peers = {str(file.path) for file in files}, {file.ctx.project.peer for file in files}
    present = {
        (file.ctx.project.peer, name)
        for file in files
        for key, note in file.keyed()
        for name in (key, note.title, _safe(file.ctx, note.whole))
    }

    def is_orphan(copy: Entry) -> bool:
        if PINNED in copy.tags or present & {(copy.peer, copy.turn or copy.title), (copy.peer, copy.text)}:
            return False
        if source := ctx.outbox.facts.get(Fact.IMPORTED, content_id(copy.turn, copy.text)):
            path = source.partition("\n")[2]
            return path in read or not os.path.lexists(path)
        # Version 0.2 did not note a copy's file.
        is_ours = any(ctx.outbox.facts.has(Fact.IMPORTED, id) for id in _ids_of(copy))
        return is_ours and copy.peer in peers and copy.peer not in unsure

    return list(filter(is_orphan, ctx.store.tagged(IMPORTED, view)))


def remove(ctx: Context, orphan: Entry) -> None:
    """Its note is copied again, should it come back."""
    storing.retire(ctx, orphan)
    for id in _ids_of(orphan):
        ctx.outbox.facts.drop(Fact.IMPORTED, id)


def note_sources(file: NoteFile) -> None:
    """Record whose notes these are, and where. Recall does not give that host their unedited copies."""
    for key, note in file.keyed():
        copy = content_id(key, _safe(file.ctx, note.whole))
        file.ctx.outbox.facts.set(Fact.IMPORTED, copy, f"{file.ctx.host_name}\n{file.path}")


def take(ctx: Context, copying: Copying) -> None:
    note, earlier = copying.note, copying.earlier
    tags = earlier.tags if earlier else [IMPORTED]
    stored = storing.write(
        ctx,
        note.whole,
        title=note.title,
        type=note.type,
        tags=tags,
        replaces=earlier,
        turn=copying.key,
        date=note.date,
    )
    with ctx.outbox.transaction():
        for text in (note.text, stored.memory.text):
            ctx.outbox.facts.set(Fact.IMPORTED, _id(ctx.project.peer, note.title, text))


def _earlier(ctx: Context, note: Note, key: str, copies: list[Entry], *, only_one: bool) -> Entry | None:
    """A copy that version 0.1.0 made has no key, and is known by its text, or by a title that is unique."""
    if keyed := next((copy for copy in copies if copy.turn == key), None):
        return keyed
    unkeyed = [copy for copy in copies if not copy.turn]
    text = _safe(ctx, note.text) if unkeyed else ""
    same_title = (copy for copy in unkeyed if only_one and copy.title == note.title)
    return next((copy for copy in unkeyed if copy.text == text), None) or next(same_title, None)


def _met(ctx: Context, note: Note, text: str) -> bool:
    """Whether an import has read or written just this text for the note."""
    return ctx.outbox.facts.has(Fact.IMPORTED, _id(ctx.project.peer, note.title, text))


def _ids_of(copy: Entry) -> list[str]:
    """Its note may have had no title, and its text may start with the note's description."""
    texts = (copy.text, copy.text.partition("\n\n")[2])
    return [_id(copy.peer, title, text) for title in (copy.title, "") for text in texts]


def _id(peer: str | None, title: str, text: str) -> str:
    return digest((peer, title, text), 16)


def _safe(ctx: Context, text: str) -> str:
    return mask(text, ctx.secrets).strip()
