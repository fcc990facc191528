"""Copies a host's own notes into the store. A note that has changed replaces its earlier copy.

A copy's ``turn`` is a hash of where its note is. Forgetting the copy records that id, so the note stays
out however it changes.
"""

import hashlib
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from ovmem.app import Context
from ovmem.hosts.installation import Note
from ovmem.memories import storing
from ovmem.model import Entry
from ovmem.outbox.facts import Fact
from ovmem.text.masking import mask

TAG = "imported"


@dataclass(frozen=True)
class Copying:
    ctx: Context
    note: Note
    key: str
    earlier: Entry | None


def plan(ctx: Context, files: Sequence[tuple[Path, list[Note]]], skipped: Counter[str]) -> Iterator[Copying]:
    """What to copy of all the files of one project."""
    copies = [each for each in ctx.store.entries(ctx.view("project")) if TAG in each.tags]
    forgotten, titles = (
        ctx.store.history.forgotten(),
        Counter(note.title for _, notes in files for note in notes),
    )
    for path, notes in files:
        for number, note in enumerate(notes):
            key = _digest(str(path), note.title, [each.title for each in notes[:number]].count(note.title))[
                :12
            ]
            earlier = _earlier(ctx, note, key, copies, only_one=titles[note.title] == 1)
            if key in forgotten or (
                earlier.text == _safe(ctx, note.whole) if earlier else _met(ctx, note, note.text)
            ):
                continue
            if len(note.whole) > storing.MAX_TEXT_CHARS:
                skipped[f"A part of {path} is too long for one memory."] += 1
            elif not earlier or earlier.text == _safe(ctx, note.text) or _met(ctx, note, earlier.text):
                yield Copying(ctx, note, key, earlier)
            elif not _met(ctx, note, note.text):
                skipped[f"{path} has changed, but so has its copy, {earlier.id}."] += 1


def take(ctx: Context, copying: Copying) -> None:
    note, earlier = copying.note, copying.earlier
    tags = earlier.tags if earlier else [TAG]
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
            ctx.outbox.facts.set(Fact.IMPORTED, _id(ctx, note, text))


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
    return ctx.outbox.facts.has(Fact.IMPORTED, _id(ctx, note, text))


def _id(ctx: Context, note: Note, text: str) -> str:
    return _digest(ctx.project.peer, note.title, text)[:16]


def _safe(ctx: Context, text: str) -> str:
    return mask(text, ctx.secrets).strip()


def _digest(*parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()
