"""Keeps the server's copy of each stored memory in step with the Markdown file, which is the record."""

import re
from collections.abc import Sequence

from ovmem.config import Config
from ovmem.model import Entry, Hit
from ovmem.outbox import Outbox
from ovmem.outbox.copies import Copy, digest
from ovmem.store import Store
from ovmem.system import files
from ovmem.text.masking import mask

FOLDER = "memories/notes"


def add(outbox: Outbox, config: Config, login: str, memory: Entry) -> None:
    copy = next((copy for copy in outbox.copies.of(memory) if copy.login == login), None)
    if copy is None:
        # The date is in the name because a search returns nothing else about a file.
        name = re.sub(r"[^\w-]", "-", f"{memory.date or 'undated'}_{memory.id}")
        target = f"peers/{memory.peer}/{FOLDER}/{name}.md" if memory.peer else f"{FOLDER}/{name}.md"
        copy = Copy(login, target, memory.source, memory.peer, memory.id, "")
    _update(outbox, config, copy, memory)


def remove(outbox: Outbox, config: Config, memory: Entry) -> bool:
    """Whether there was a copy."""
    copies = outbox.copies.of(memory)
    for copy in copies:
        _update(outbox, config, copy, None)
    return bool(copies)


def follow_edits(outbox: Outbox, config: Config, store: Store, stamps: dict[str, object]) -> None:
    """Queue what was edited or deleted by hand. A missing or unreadable file deletes nothing."""
    for file, peer in outbox.copies.files():
        stamp = files.stamp(file)
        if stamps.get(file) == stamp or file != str(store.file_of(peer)):
            continue
        copies = outbox.copies.in_file(file)
        current = store.lookup(peer, [copy.memory for copy in copies])
        if current is None:
            continue
        for copy in copies:
            _update(outbox, config, copy, current.get(copy.memory))
        stamps[file] = stamp


def current_hits(outbox: Outbox, store: Store, hits: Sequence[Hit]) -> list[Hit]:
    """The hits without those that are forgotten or out of date here. A copy becomes its stored memory."""
    if not hits or not outbox.exists():
        return list(hits)
    deleted = outbox.copies.being_deleted()
    targets = [target_of(hit.memory.source) for hit in hits]
    ours = [target for target in targets if FOLDER in target]
    copies = {copy.target: copy for copy in outbox.copies.at(ours)} if ours else {}
    stored = {
        peer: store.lookup(peer, [copy.memory for copy in copies.values() if copy.peer == peer])
        for peer in {copy.peer for copy in copies.values()}
    }
    kept = []
    for hit, target in zip(hits, targets, strict=True):
        copy = copies.get(target)
        if hit.memory.source in deleted or target in deleted:
            continue
        if copy is None or (memories := stored[copy.peer]) is None:
            kept.append(hit)
        elif (memory := memories.get(copy.memory)) and memory.text.strip() == hit.memory.text:
            kept.append(Hit(memory, hit.cosine))
    return kept


def target_of(uri: str) -> str:
    """The path under the user's folder."""
    return uri.split("/", 4)[-1]


def _update(outbox: Outbox, config: Config, copy: Copy, memory: Entry | None) -> None:
    if copy.digest != digest(memory):
        # Masked again, because a hand edit has not been.
        content = mask(f"# {memory.title}\n\n{memory.text}", config.secrets) if memory else ""
        outbox.copies.update(copy, digest(memory), content)
