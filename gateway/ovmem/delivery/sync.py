"""One sync of stored memories with the server, which may be cut off at any point and repeated.

For each memory the order is: write what the server lacks, change our file, record the version, and only
then delete the copies that it follows. After any write we replace the marker, a file whose new name
tells the other computers to list the server.
"""

from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from anyio.to_thread import run_sync

from ovmem.app import Context
from ovmem.delivery import mirror, versions
from ovmem.delivery.mirror import CONFLICT, Local
from ovmem.delivery.sender import REFUSALS
from ovmem.delivery.server_files import (
    MARKERS,
    TOMBSTONES,
    File,
    ParsedFile,
    ServerFiles,
    entry_of,
    new_file,
    parse,
    render,
    values_of,
)
from ovmem.delivery.versions import Version
from ovmem.errors import InputError, ServerError
from ovmem.model import SUGGESTED, Entry
from ovmem.openviking.rest import each_at_once
from ovmem.outbox.copies import Copy, End, Lineage, id_in
from ovmem.store.bulk import Change
from ovmem.text import placeholders

BATCH = 200  # The batch route of 0.4 takes 256 files.
SAMPLED = 16  # How many of the copies that a listing lacks are looked for, to see whether it was cut.
LISTINGS_CUT = (
    "The server cuts its listings, and does not give the rest. Memories are still sent and nothing is"
    " deleted, but this computer may not get all of the others' changes."
)
UNREADABLE = (
    "The server's {path} was left alone: it is damaged or from a newer ovmem, or the server does not give"
    " back the fields that sync needs (content/read with raw=true)."
)

Erase = Callable[[Context, Entry | Sequence[str]], object]  # Forgets a memory, or what tombstones name.
Progress = Callable[[int, int], None]


@dataclass
class Tally:
    sent: int = 0
    received: int = 0
    removed: int = 0


@dataclass
class _Plan:
    key: str
    known: Lineage | None
    change: Change
    version: Version
    file: File
    superseded: list[str] = field(default_factory=list)
    unwritten: bool = False  # The server does not have ``file`` yet.

    def lineage(self) -> Lineage:
        entry, end = self.change[1], End.FORGOTTEN if self.version.forgotten else End.NONE
        if not (self.version.values or end):
            end = End.DELETED if self.known and self.known.end is End.DELETED else End.REMOVED
        return Lineage(
            self.version.pasts, entry.peer if entry else None, mirror.digest(entry) if entry else "", end
        )


def scan(ctx: Context, erase: Erase | None, tally: Tally) -> Local:
    """``mirror.scan``, after which nothing that has ended is left in the files. Blocks."""
    local = mirror.scan(ctx)
    if not (erase and local.ended):
        return local
    mirror.store_of(ctx).bulk.apply([(entry, None) for entry, end in local.ended if end is not End.FORGOTTEN])
    for entry, end in local.ended:
        if end is End.FORGOTTEN:
            erase(ctx, entry)
    tally.removed += len(local.ended)
    return mirror.scan(ctx)


def account_of(ctx: Context) -> str:
    """The name of sync's state for this user and server. It holds the markers that were last seen."""
    assert ctx.backend
    return ctx.outbox.logins.account(ctx.backend.server)


def has_work(ctx: Context) -> bool:
    """Whether the server has yet to hear of something. Blocks."""
    assert ctx.backend
    state = ctx.copies.state(account_of(ctx))
    due = ctx.copies.any_due(ctx.outbox.logins.alike(ctx.backend.server))
    history = mirror.store_of(ctx).history
    unsent = ctx.settings.sync_memories and _digest(history.tombstones()) != state.get("tombstones", "")
    return due or unsent or bool(state.get("owed"))


def _digest(tombstones: set[str]) -> str:
    return versions.digest("\n".join(sorted(tombstones))) if tombstones else ""


class Sync:
    """Only the holder of the sync lock may use one. Without ``erase``, only what changed here counts."""

    def __init__(
        self, ctx: Context, server: ServerFiles, login: str, erase: Erase | None, tally: Tally
    ) -> None:
        self._ctx, self._copies, self._store = ctx, ctx.copies, mirror.store_of(ctx)
        self._server, self._login, self._erase, self._tally = server, login, erase, tally
        self._account = account_of(ctx)
        self._local = Local({}, set())
        self._shared: dict[str, Copy] = {}
        self._listing: dict[str, list[File]] = {}
        self._marker_due = False
        self._complete = True
        self._problem = ""  # A limit of this server, for the user.

    async def run(self, *, thorough: bool = False, progress: Progress | None = None) -> None:
        """While nothing has changed on either side, this is one request."""
        state = await run_sync(self._copies.state, self._account)
        markers = await self._server.names(MARKERS)
        self._marker_due = was_cut = state.get("owed", False)
        listing_due = thorough or was_cut or markers != state.get("seen")
        if not listing_due and not await run_sync(has_work, self._ctx):
            return
        keys = await self._keys_to_settle(listing_due)
        for done in range(0, len(keys), BATCH):
            if progress:
                progress(done, len(keys))
            await self._settle(keys[done : done + BATCH])
        if progress and keys:
            progress(len(keys), len(keys))
        if keys:
            await run_sync(scan, self._ctx, self._erase, self._tally)
        after = await self._sync_tombstones(state, listing_due)
        if self._marker_due or (self._listing and not markers):
            markers = [await self._server.supersede(MARKERS, markers)]
        # A write of a sync that was cut off may still land, so the next one lists the server again.
        after |= {"seen": markers if self._complete and not was_cut else None, "owed": False}
        if self._problem or (listing_due and self._erase):
            after["problem"] = self._problem
        await run_sync(lambda: self._copies.update_state(self._account, **after))
        if self._problem and not state.get("problem"):
            self._ctx.app.notices.append(self._problem)

    async def _sync_tombstones(self, state: dict[str, Any], listing_due: bool) -> dict[str, object]:
        """Give both sides all tombstones, which the server keeps in one file. Gives the state to save."""
        own = await run_sync(self._store.history.tombstones)
        unchanged = _digest(own) == state.get("tombstones", "")
        if not self._ctx.settings.sync_memories or (unchanged and not listing_due):
            return {}
        paths = await self._server.names(TOMBSTONES)
        if unchanged and paths == state.get("tombstone_files", []):
            return {}
        files = {path: lines for path in paths if (lines := await self._server.tombstones(path)) is not None}
        theirs = set[str]().union(*files.values())
        if own - theirs:
            await self._require_marker()
            written = await self._server.supersede(TOMBSTONES, [*files], own | theirs)
            paths = sorted({written, *paths} - files.keys())
        if new := theirs - own:
            if not self._erase:
                self._complete = False
                return {"tombstones": _digest(own), "tombstone_files": None}
            await run_sync(self._erase, self._ctx, sorted(new))
            own = await run_sync(self._store.history.tombstones) & (own | theirs)
        return {"tombstones": _digest(own), "tombstone_files": paths}

    async def _keys_to_settle(self, listing_due: bool) -> list[str]:
        """The keys that need settling, those that changed here first."""
        listed = await self._server.listing() if listing_due else None
        shared = partial(self._copies.shared, [self._login])
        self._shared = await run_sync(shared)
        if listed or self._shared:
            self._local = await run_sync(scan, self._ctx, self._erase, self._tally)
            self._shared = await run_sync(shared)
        agreed = {key: [File(copy.path, copy.stamp)] for key, copy in self._shared.items() if copy.path}
        self._listing = agreed if listed is None else listed
        absent = [files[0] for key, files in agreed.items() if key not in self._listing]
        for file in absent[:SAMPLED]:
            if await self._server.read(file) is not None:
                self._listing, self._problem = agreed | self._listing, LISTINGS_CUT
                break
        due = [key for key, copy in self._shared.items() if copy.due]
        differing = {key for key in {*agreed, *self._listing} if agreed.get(key) != self._listing.get(key)}
        self._complete = bool(self._erase) or not differing
        return due + (sorted(differing - {*due}) if self._erase else [])

    async def _settle(self, keys: Sequence[str]) -> None:
        lineages = await run_sync(self._copies.lineages, keys)
        found = await self._read(keys)
        plans: list[_Plan] = []
        try:
            for key in keys:
                async with self._setting_aside(key):
                    await self._plan(key, lineages.get(key), found[key], plans)
            await self._write([plan for plan in plans if plan.unwritten])
        finally:
            plans = [plan for plan in plans if not plan.unwritten]
            await run_sync(self._apply, plans)
        await self._server.delete(path for plan in plans for path in plan.superseded)

    @asynccontextmanager
    async def _setting_aside(self, key: str) -> AsyncIterator[None]:
        """Set a memory aside if a working server refuses it."""
        try:
            yield
        except (InputError, ServerError) as error:
            if isinstance(error, ServerError) and error.status not in REFUSALS:
                raise
            await self._server.names(MARKERS)  # An outage must set nothing aside.
            copy = self._shared.get(key, Copy())._replace(due=True)
            await run_sync(self._copies.settle, self._login, key, copy, error.cause)

    async def _read(self, keys: Sequence[str]) -> dict[str, dict[File, ParsedFile | None]]:
        """By key, the files that the server has. Our own is read even if the listing lacks it."""
        wanted = [(key, file) for key in keys for file in self._listing.get(key, ())]
        listed = {file.path for _, file in wanted}
        own = ((key, self._shared.get(key, Copy()).path) for key in keys)
        wanted += [(key, File(path)) for key, path in own if path and path not in listed]
        deleted = await run_sync(self._ctx.outbox.queue.waiting_deletions)
        contents = await each_at_once(self._server.read, [file for _, file in wanted])
        found: dict[str, dict[File, ParsedFile | None]] = {key: {} for key in keys}
        for (key, file), content in zip(wanted, contents, strict=True):
            if content is None:
                self._complete &= file.path not in listed  # Someone has just put another in its place.
            elif file.path not in deleted:
                found[key][file] = parse(file, content, self._ctx.config.secrets)
                if not found[key][file]:
                    self._problem = self._problem or UNREADABLE.format(path=file.path)
        return found

    async def _plan(
        self, key: str, known: Lineage | None, found: dict[File, ParsedFile | None], plans: list[_Plan]
    ) -> None:
        """Add to ``plans`` what the server and our file need, so that they agree on one memory."""
        secrets, copy = self._ctx.config.secrets, self._shared.get(key, Copy())
        entry, mine = self._local.entries.get(key), None
        theirs = [parsed for parsed in found.values() if parsed]
        if found and not theirs and not copy.due:
            return
        if known and known.end:
            mine = Version({}, known.pasts, known.end is End.FORGOTTEN)
        elif entry:
            mine = versions.changed(known.pasts if known else {}, values_of(entry, secrets))
        theirs = [parsed.compared_with(mine) for parsed in theirs]
        peers = {parsed.version.values["peer"] or None for parsed in theirs if parsed.version.values}
        files = {str(self._store.file_of(peer)) for peer in peers}
        if self._local.unreadable and ((known and not mine) or files & self._local.unreadable):
            self._complete = False
            return
        # What 0.1.0 wrote from this computer came from the file, and so is no rival of it.
        others = [each for each in theirs if each.has_fields or not mine or each.file.path != copy.path]
        inputs = [each.version for each in others] + ([mine] if mine else [])
        if not inputs:
            if key in self._shared:
                await run_sync(self._copies.settle, self._login, key, Copy())
            return
        merged, rivals = versions.merge(inputs)
        wanted = entry
        if merged.values and merged != mine:
            if not (wanted := entry and _updated(key, entry, merged, secrets)):
                rivals += [versions.changed({}, values_of(entry, None))] if entry else []
                wanted = entry_of(key, merged.values)
            if entry:
                merged = versions.with_aliases(merged, values_of(wanted, secrets))
        for rival in rivals:  # First, since the merged version stands for their texts too.
            await self._keep_rival(key, rival, plans)
        current = [parsed.file for parsed in theirs if parsed.intact and parsed.version == merged]
        # An ovmem before 0.3 would send a visible copy again if we hid it.
        hidden = _is_suggestion(merged) and all(parsed.file.hidden for parsed in theirs)
        file = min(current) if current else new_file(key, merged, hidden=hidden)
        superseded = [
            other.path
            for other, parsed in found.items()
            if other != file and (parsed or merged.forgotten or other.path == copy.path)
        ]
        if superseded:
            await self._require_marker()
        plans.append(_Plan(key, known, (entry, wanted), merged, file, superseded, unwritten=not current))

    async def _write(self, plans: Sequence[_Plan]) -> None:
        if not plans:
            return
        await self._require_marker()
        contents = {plan.file.path: render(plan.version, hidden=plan.file.hidden) for plan in plans}
        created = await self._server.create_in_batches(contents)
        for plan in sorted(plans, key=lambda plan: plan.file.path not in created):
            async with self._setting_aside(plan.key):
                if plan.file.path not in created:
                    await self._server.create(plan.file.path, contents[plan.file.path])
                plan.unwritten = False
                self._tally.sent += 1

    def _apply(self, plans: Sequence[_Plan]) -> None:
        """Change our files, then record the versions. What changed here meanwhile stays due."""
        changes = [(old, new) for old, new in (plan.change for plan in plans) if old != new]
        missed = self._store.bulk.apply(changes)
        self._tally.received += len(changes) - len(missed)
        with self._ctx.outbox.transaction():
            lineages = self._copies.lineages(plan.key for plan in plans)
            for plan in plans:
                overtaken = plan.change in missed or lineages.get(plan.key) != plan.known
                if not overtaken and (lineage := plan.lineage()) != plan.known:
                    self._copies.record(plan.key, lineage)
                self._copies.settle(self._login, plan.key, Copy(plan.file.path, plan.file.stamp, overtaken))
            if any(plan.change[0] and not plan.version.values for plan in plans):
                self._copies.update_state(mirror.FILES_STATE, read=None)

    async def _keep_rival(self, key: str, rival: Version, plans: list[_Plan]) -> None:
        """Make it a memory of its own, with the same id on every computer that finds the conflict."""
        own_key = f"{key.partition('_')[0]}_{versions.digest(key + rival.values['text'])[:8]}"
        if own_key in self._listing or own_key in await run_sync(self._copies.lineages, {own_key}):
            return
        tags = ",".join(filter(None, (rival.values["tags"], CONFLICT + id_in(key).lower())))
        entry = entry_of(own_key, {**rival.values, "tags": tags})
        version = versions.changed({}, values_of(entry, self._ctx.config.secrets))
        file = new_file(own_key, version, hidden=_is_suggestion(version))
        await self._require_marker()
        await self._server.create(file.path, render(version, hidden=file.hidden))
        self._tally.sent += 1
        plans.append(_Plan(own_key, None, (None, entry), version, file))

    async def _require_marker(self) -> None:
        """On disk before the write, so that the next sync leaves the marker if this one is cut off."""
        if not self._marker_due:
            await run_sync(lambda: self._copies.update_state(self._account, owed=True))
            self._marker_due = True


def _updated(key: str, entry: Entry, version: Version, secrets: tuple[str, ...]) -> Entry | None:
    """Our entry with the changes of ``version``, and with its own values in place of placeholders.

    None if a placeholder's value cannot be told: our text is then kept as a rival.
    """
    own = values_of(entry, None)
    values = dict(own)
    for name in versions.differing(version.pasts, values_of(entry, secrets)):
        if (value := placeholders.restored(version.values[name], own[name])) is None:
            return None
        values[name] = value
    return entry if values == own else entry_of(key, values)


def _is_suggestion(version: Version) -> bool:
    return SUGGESTED in version.values.get("tags", "").split(",")
