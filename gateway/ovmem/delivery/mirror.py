"""Keeps the server's copy of each stored memory in step with the Markdown file, which is the record."""

import re

from ovmem.app import Context
from ovmem.model import Entry
from ovmem.outbox.copies import FOLDER, Copy, digest
from ovmem.system import files
from ovmem.text.masking import mask


def add(ctx: Context, login: str, memory: Entry) -> None:
    copy = next((copy for copy in ctx.outbox.copies.of(memory) if copy.login == login), None)
    if copy is None:
        # The date is in the name because a search returns nothing else about a file.
        name = re.sub(r"[^\w-]", "-", f"{memory.date or 'undated'}_{memory.id}")
        target = f"peers/{memory.peer}/{FOLDER}/{name}.md" if memory.peer else f"{FOLDER}/{name}.md"
        copy = Copy(login, target, memory.source, memory.peer, memory.id, "")
    _update(ctx, copy, memory)


def remove(ctx: Context, memory: Entry) -> bool:
    """Whether there was a copy."""
    copies = ctx.outbox.copies.of(memory)
    for copy in copies:
        _update(ctx, copy, None)
    return bool(copies)


def follow_edits(ctx: Context, stamps: dict[str, object]) -> None:
    """Queue what was edited or deleted by hand. A missing or unreadable file deletes nothing."""
    store = ctx.app.store(ctx.config, searched=False)
    for file, peer in ctx.outbox.copies.files():
        stamp = files.stamp(file)
        if stamps.get(file) == stamp or file != str(store.file_of(peer)):
            continue
        copies = ctx.outbox.copies.in_file(file)
        current = store.lookup(peer, [copy.memory for copy in copies])
        if current is None:
            continue
        for copy in copies:
            _update(ctx, copy, current.get(copy.memory))
        stamps[file] = stamp


def _update(ctx: Context, copy: Copy, memory: Entry | None) -> None:
    if copy.digest != digest(memory):
        # Masked again, because a hand edit has not been.
        content = mask(f"# {memory.title}\n\n{memory.text}", ctx.secrets) if memory else ""
        ctx.outbox.copies.update(copy, digest(memory), content)
