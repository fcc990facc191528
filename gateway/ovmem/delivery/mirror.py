"""Notes what happens to this computer's memories, for the sync with the server. All of it blocks.

The Markdown files are the record, so an edit is found by reading them. Only sharing, replacing and
forgetting have to be reported. A file that is missing, unreadable or put back from a copy deletes nothing.
A *sighting* records a version that ovmem wrote or overwrote. That version may be gone before the next
scan, and must still be known as an old one if a copy of the folder brings it back.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial

from ovmem.app import Context
from ovmem.delivery import versions
from ovmem.delivery.server_files import values_of
from ovmem.model import Entry
from ovmem.outbox.copies import Copies, Copy, End, Lineage, id_in, key_at, key_of, target_of
from ovmem.store import Store
from ovmem.store.bulk import Change, Snapshot
from ovmem.text.plural import counted

FILES_STATE = "files"  # The name of sync's state of the files, as of the last scan.
CONFLICT = "conflict:"  # A rival's tag, before the id of the memory that it differs from.

Sighting = tuple[str, str | None, Mapping[str, versions.Hashes]]  # Key, peer and first hashes.


@dataclass
class Local:
    """The stored memories by key, as the files had them at one moment."""

    entries: dict[str, Entry]
    unreadable: set[str]
    ended: list[tuple[Entry, End]] = field(default_factory=list)  # Removed or forgotten, but still in a file.


def store_of(ctx: Context) -> Store:
    return ctx.app.store(ctx.config, searched=False)


def digest(memory: Entry) -> str:
    parts = (memory.title, memory.text, memory.type, memory.tags, memory.peer, memory.turn)
    # Without the later fields it is the digest that 0.2 records, in the outbox that we share with it.
    later = (memory.forbids, memory.corrects)
    return versions.digest(ascii((*parts, *later) if any(later) else parts))


def add(ctx: Context, memories: Sequence[Entry], *, overwritten: Entry | None = None) -> str | None:
    """Share these, which are in the files, with the server in use, if there is one. Gives its URL."""
    if not (backend := ctx.backend_in_use) or not ctx.settings.sync_memories:
        return None
    login = ctx.outbox.logins.add(backend.server)
    sightings = [
        (key_of(memory), memory.peer, versions.changed({}, values_of(memory, ctx.config.secrets)).pasts)
        for memory in filter(None, (overwritten, *memories))
    ]
    with ctx.outbox.transaction():
        for memory in memories:
            ctx.copies.share(login, key_of(memory))
        ctx.copies.update_state(FILES_STATE, sightings=[*_sightings(ctx.copies), *sightings], read=None)
    ctx.app.wake_delivery()
    return backend.server.url


def unshared(ctx: Context, memories: Sequence[Entry]) -> list[Entry]:
    """Those that stay on this computer until the user asks for them to go to the server in use."""
    if not (backend := ctx.backend_in_use) or not ctx.settings.sync_memories:
        return []
    shared = ctx.copies.shared(ctx.outbox.logins.alike(backend.server))
    return [memory for memory in memories if memory.origin == "store" and key_of(memory) not in shared]


def remove(ctx: Context, memory: Entry, *, forgotten: bool) -> bool:
    """Note that a memory has gone, which may be one that only the server has. Whether a server will hear."""
    backend, outbox = ctx.backend_in_use, ctx.outbox
    if memory.origin == "four-mem" or not (backend or outbox.exists()):
        return False
    if memory.origin == "server":
        if not backend:
            return False
        if key := key_at(memory.source):  # Another computer's, which has not been pulled yet.
            forget(ctx, [key])
        outbox.queue.add_deletion(outbox.logins.add(backend.server), memory.source)
        return True
    key = key_of(memory)
    with outbox.transaction():
        known = ctx.copies.lineages([key]).get(key, Lineage({}))
        if not (backend or known.pasts) or known.end is End.FORGOTTEN:
            return known.end is End.FORGOTTEN and bool(backend)
        if forgotten:
            return ctx.copies.record(key, Lineage({}, end=End.FORGOTTEN))
        pasts = versions.changed(known.pasts, values_of(memory, ctx.config.secrets)).pasts
        return ctx.copies.record(key, Lineage(versions.removed(pasts).pasts, end=End.REMOVED))


def forget(ctx: Context, keys: Sequence[str]) -> None:
    """Forget memories by their copies on the server in use. The next sync takes them out of the files."""
    assert ctx.backend
    login = ctx.outbox.logins.add(ctx.backend.server)
    with ctx.outbox.transaction():
        known = ctx.copies.lineages(keys)
        for key in keys:
            ctx.copies.record(key, known.get(key, Lineage({}))._replace(pasts={}, end=End.FORGOTTEN))
            ctx.copies.share(login, key)
        ctx.copies.update_state(FILES_STATE, read=None)


def present_uri(ctx: Context, uri: str) -> str:
    """Where a copy is now, since each change gives it a new name. Any other URI stays as it is."""
    copy = _on_server(ctx, uri).get(key_at(uri) or "")
    return f"{uri.removesuffix(target_of(uri))}{copy.path}" if copy and key_at(copy.path) else uri


def changed_on_server(ctx: Context, uri: str, forgotten: bool) -> bool:
    """Note what a tool of the server's did to a file or folder. Whether that concerns a stored memory."""
    folder = f"{target_of(uri)}/".lstrip("/").replace("//", "/")
    copies = _on_server(ctx, uri)
    keys = [key] if (key := key_at(uri)) else []
    if not forgotten:
        for key in keys:
            ctx.copies.read_again(key)
    elif keys := keys or [
        key for key, copy in copies.items() if key_at(copy.path) and copy.path.startswith(folder)
    ]:
        forget(ctx, keys)
    return bool(keys)


def _on_server(ctx: Context, uri: str) -> dict[str, Copy]:
    """Our copies, unless the URI is in someone else's folder."""
    assert ctx.backend
    logins = ctx.outbox.logins
    user = (logins.owner(ctx.backend.server) or "").rpartition("/")[2]
    own = uri.startswith(("viking://~/", f"viking://user/{user}/"))
    return ctx.copies.shared(logins.alike(ctx.backend.server)) if own else {}


def has_changed(ctx: Context) -> bool:
    state = ctx.copies.state(FILES_STATE)
    return bool(state) and state["read"] != store_of(ctx).bulk.stamps()


def conflicts(ctx: Context) -> list[str]:
    """A sentence for each memory that two computers changed, for as long as both texts are there."""
    return [
        f"Two computers changed the memory {first}. Both texts are kept, the other as {rival}:"
        " forget the one that is wrong."
        for first, rival in ctx.copies.state(FILES_STATE).get("rivals", ())
    ]


def scan(ctx: Context) -> Local:
    """Read the files, and record what is new in them. Only the holder of the sync lock may."""
    bulk, copies = store_of(ctx).bulk, ctx.copies
    bulk.leave_witness()
    sightings = _sightings(copies)  # Before the files, so that none is newer than what they show.
    snapshot = bulk.snapshot()
    if renamed := _new_ids(copies, snapshot):
        bulk.apply(renamed)
        snapshot = bulk.snapshot()
    with ctx.outbox.transaction():
        lineages = copies.lineages()
        local = Local(_by_key(snapshot.entries, lineages), snapshot.unreadable)
        comparison = _Comparison(ctx, snapshot, local, lineages)
        comparison.record()
        waiting = [each for each in sightings if not comparison.add_to_history(each)]
        copies.update_state(FILES_STATE, sightings=waiting + _sightings(copies)[len(sightings) :])
        earlier = copies.state(FILES_STATE).get("stamps", {})
        # What cannot be read now is compared with the earlier stamps when it can.
        stamps = earlier if snapshot.unreadable else snapshot.stamps
        read = None if local.ended else snapshot.stamps
        copies.update_state(FILES_STATE, stamps=stamps, read=read, rivals=_rivals(snapshot.entries))
    return local


def _rivals(entries: Sequence[Entry]) -> list[tuple[str, str]]:
    """For each conflict of which both texts are still there, the ids of the memory and of its rival."""
    tags = {CONFLICT + entry.id: entry.id for entry in entries}
    return [(tags[tag], entry.id) for entry in entries for tag in entry.tags if tag in tags]


def _sightings(copies: Copies) -> list[Sighting]:
    return [
        (key, peer, {name: (*past,) for name, past in pasts.items()})
        for key, peer, pasts in copies.state(FILES_STATE).get("sightings", ())
    ]


def _by_key(entries: Sequence[Entry], lineages: dict[str, Lineage]) -> dict[str, Entry]:
    """Of an entry that is there twice, the one that we know."""
    found: dict[str, Entry] = {}
    for entry in entries:
        key = key_of(entry)
        if key not in found or (key in lineages and lineages[key].digest == digest(entry)):
            found[key] = entry
    return found


def _new_ids(copies: Copies, snapshot: Snapshot) -> list[Change]:
    """Lasting ids for shared entries that were typed by hand, or copied with their comment and changed."""
    shared = copies.shared()
    entries = [entry for entry in snapshot.entries if key_of(entry) in shared]
    changes: list[Change] = [(entry, entry) for entry in entries if entry in snapshot.unnamed]
    if len({*map(key_of, entries)}) < len(entries):
        firsts = _by_key(entries, copies.lineages())
        for entry in entries:
            if entry.text != firsts[key_of(entry)].text:
                own = replace(entry, id=versions.digest(entry.id + entry.text)[:8])
                copies.share_like(key_of(own), key_of(entry))
                changes.append((entry, own))
    return changes


class _Comparison:
    """Compares the files with the recorded versions, and records the edits and deletions."""

    def __init__(self, ctx: Context, snapshot: Snapshot, local: Local, lineages: dict[str, Lineage]) -> None:
        self._ctx, self._copies = ctx, ctx.copies
        self._snapshot, self._local, self._lineages = snapshot, local, lineages
        self._before = self._copies.state(FILES_STATE).get("stamps", {})
        self._revived: set[str] = set()  # The files in which something has come back.
        self._values_of = cache(partial(values_of, secrets=ctx.config.secrets))  # Masking is slow.

    def record(self) -> None:
        entries, shared = self._local.entries, self._copies.shared()
        ended = [(key, each) for key, each in self._lineages.items() if each.end and key in entries]
        # Whether a deletion by hand was undone depends on what else has come back.
        for key, last in sorted(ended, key=lambda pair: pair[1].end is End.DELETED):
            if self._is_stale(entries[key], last):
                self._local.ended.append((entries[key], last.end))
                if not last.digest:
                    self._revived.add(entries[key].source)
                if last.end is End.DELETED:  # The next scan will see no sign of the restoring.
                    self._copies.record(key, last._replace(end=End.REMOVED))
        stale, ids = {key_of(entry) for entry, _ in self._local.ended}, {id_in(key): key for key in entries}
        lost = 0
        for key in (shared.keys() | self._lineages.keys()) - stale:
            entry, known = entries.get(key), self._lineages.get(key)
            if entry and not (known and not known.end and known.digest == digest(entry)):
                # In a file that was put back a difference is no edit: the pasts will show which is older.
                base = known.pasts if known and (known.end or not self._was_restored(entry.source)) else {}
                pasts = versions.changed(base, self._values_of(entry)).pasts
                self._copies.record(key, Lineage(pasts, entry.peer, digest(entry)))
            elif entry or not known or self._snapshot.unreadable:
                continue
            elif known.end:
                if known.digest:
                    self._copies.note_gone(key)
            else:
                if self._was_restored(str(store_of(self._ctx).file_of(known.peer))):
                    lost += self._copies.record(key, None)
                    continue
                self._copies.record(key, Lineage(versions.removed(known.pasts).pasts, end=End.DELETED))
                if redated := ids.get(id_in(key)):
                    self._copies.share_like(redated, key)
        if lost:
            self._ctx.app.notices.append(
                f"A file of memories is missing or was put back from a copy. Sync restores the"
                f" {counted(lost, 'memory')} that it lacks; `ovmem forget` removes one for good."
            )

    def add_to_history(self, sighting: Sighting) -> bool:
        """Add an overwritten version to the memory's history. False while an unreadable file may have it."""
        key, peer, earlier = sighting
        entry, known = self._local.entries.get(key), self._copies.lineages([key]).get(key)
        if not entry and self._snapshot.unreadable:
            return False
        # In a file that was put back, what is there may be the older. At the first scan nothing was.
        path = entry.source if entry else str(store_of(self._ctx).file_of(peer))
        if self._was_restored(path) and (self._before or not entry):
            return True
        if known:
            values = self._values_of(entry) if entry and not known.end else {}
            pasts = versions.with_earlier(known.pasts, earlier, values)
            if known.pasts and pasts != known.pasts:
                self._copies.record(key, known._replace(pasts=pasts))
        elif key not in self._lineages:
            self._copies.record(key, Lineage(versions.removed(earlier).pasts, end=End.DELETED))
        return True

    def _is_stale(self, entry: Entry, known: Lineage) -> bool:
        if known.end is End.FORGOTTEN:
            return True
        old = versions.had(known.pasts, self._values_of(entry)["text"])
        return old and (known.end is End.REMOVED or self._was_restored(entry.source))

    def _was_restored(self, path: str) -> bool:
        """Whether the file is missing or blank, or there is a sign that an older one has taken its place."""
        before, now, witness = self._before, self._snapshot.stamps, str(store_of(self._ctx).bulk.witness)
        return (
            path not in now
            or path in self._snapshot.blank
            or path in self._revived
            or now[path][0] < before.get(path, [0])[0]
            or now.get(witness) != before.get(witness)
        )
