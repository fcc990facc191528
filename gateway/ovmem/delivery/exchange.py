"""One exchange of stored memories with the server, which may be cut off at any point and repeated.

For each memory the order is: write what the server lacks, change our file, record the version, and only
then delete the copies that it follows. Having written anything, we owe the other computers a signal.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial

from anyio.to_thread import run_sync

from ovmem.app import Context
from ovmem.delivery import mirror, notes, versions
from ovmem.delivery.mirror import CONFLICT, Local
from ovmem.delivery.notes import File, Note, Notes
from ovmem.delivery.sender import REFUSALS
from ovmem.delivery.versions import Version
from ovmem.errors import InputError, ServerError
from ovmem.model import Entry
from ovmem.openviking.rest import each_at_once
from ovmem.outbox.copies import Copy, End, Lineage, id_in
from ovmem.store.bulk import Change

BATCH = 200

Erase = Callable[[Context, Entry], object]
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

    def lineage(self) -> Lineage:
        entry, end = self.change[1], End.FORGOTTEN if self.version.forgotten else End.NONE
        if not (self.version.values or end):
            end = End.DELETED if self.known and self.known.end is End.DELETED else End.REMOVED
        return Lineage(
            self.version.pasts, entry.peer if entry else None, mirror.digest(entry) if entry else "", end
        )


def look(ctx: Context, erase: Erase | None, tally: Tally) -> Local:
    """``mirror.look``, after which nothing that has ended is left in the files. Blocks."""
    local = mirror.look(ctx)
    if not (erase and local.ended):
        return local
    mirror.store_of(ctx).bulk.apply([(entry, None) for entry, end in local.ended if end is not End.FORGOTTEN])
    for entry, end in local.ended:
        if end is End.FORGOTTEN:
            erase(ctx, entry)
    tally.removed += len(local.ended)
    return mirror.look(ctx)


def account_of(ctx: Context) -> str:
    """The name of the note on this user's server: the signals that were seen, and whether one is owed."""
    assert ctx.backend
    return f"{ctx.backend.server.url} {ctx.outbox.logins.owner(ctx.backend.server)}"


def has_work(ctx: Context) -> bool:
    """Whether the server has yet to hear of something. Blocks."""
    assert ctx.backend
    due = ctx.copies.any_due(ctx.outbox.logins.alike(ctx.backend.server))
    return due or bool(ctx.copies.note(account_of(ctx)).get("owed"))


class Exchange:
    """Only the holder of the sync lock may use one. Without ``erase``, only what changed here counts."""

    def __init__(self, ctx: Context, server: Notes, login: str, erase: Erase | None, tally: Tally) -> None:
        self._ctx, self._copies, self._store = ctx, ctx.copies, mirror.store_of(ctx)
        self._server, self._login, self._erase, self._tally = server, login, erase, tally
        self._account = account_of(ctx)
        self._local = Local({}, set())
        self._shared: dict[str, Copy] = {}
        self._listing: dict[str, list[File]] = {}
        self._owed = False
        self._complete = True

    async def run(self, *, thorough: bool = False, progress: Progress | None = None) -> None:
        """While nothing has changed on either side, this is one request."""
        note = await run_sync(self._copies.note, self._account)
        signals = await self._server.signals()
        self._owed = was_cut = note.get("owed", False)
        news = thorough or was_cut or signals != note.get("seen")
        if not news and not await run_sync(self._copies.any_due, [self._login]):
            return
        keys = await self._survey(news)
        for done in range(0, len(keys), BATCH):
            if progress:
                progress(done, len(keys))
            await self._settle(keys[done : done + BATCH])
        if progress and keys:
            progress(len(keys), len(keys))
        if self._owed or (self._listing and not signals):
            signals = [await self._server.signal(signals)]
        # A write of an exchange that was cut off may still land, so the next one lists the server again.
        seen = signals if self._complete and not was_cut else None
        await run_sync(lambda: self._copies.amend(self._account, seen=seen, owed=False))
        if keys:
            await run_sync(look, self._ctx, self._erase, self._tally)

    async def _survey(self, news: bool) -> list[str]:
        """The keys that need settling, those that changed here first."""
        listed = await self._server.listing() if news else None
        shared = partial(self._copies.shared, [self._login])
        self._shared = await run_sync(shared)
        if listed or self._shared:
            self._local = await run_sync(look, self._ctx, self._erase, self._tally)
            self._shared = await run_sync(shared)
        agreed = {key: [File(copy.path, copy.stamp)] for key, copy in self._shared.items() if copy.path}
        self._listing = agreed if listed is None else listed
        due = [key for key, copy in self._shared.items() if copy.due]
        differing = {key for key in {*agreed, *self._listing} if agreed.get(key) != self._listing.get(key)}
        self._complete = bool(self._erase) or not differing
        return due + (sorted(differing - {*due}) if self._erase else [])

    async def _settle(self, keys: Sequence[str]) -> None:
        lineages = await run_sync(self._copies.lineages, keys)
        deleted = await run_sync(self._ctx.outbox.deletions.waiting)
        found = await self._read([file for key in keys for file in self._listing.get(key, ())])
        plans: list[_Plan] = []
        try:
            for key in keys:
                theirs = [found[file] for file in self._listing.get(key, ()) if file in found]
                theirs = [note for note in theirs if note.file.path not in deleted]
                try:
                    await self._plan(key, lineages.get(key), theirs, plans)
                except (InputError, ServerError) as error:
                    if isinstance(error, ServerError) and error.status not in REFUSALS:
                        raise
                    await self._server.signals()  # An outage must set nothing aside.
                    copy = self._shared.get(key, Copy())._replace(due=True)
                    await run_sync(self._copies.settle, self._login, key, copy, error.cause)
        finally:
            await run_sync(self._keep, plans)
        await self._server.delete(path for plan in plans for path in plan.superseded)

    async def _read(self, files: Sequence[File]) -> dict[File, Note]:
        found = {}
        for file, content in zip(files, await each_at_once(self._server.read, files), strict=True):
            if content is None:  # Someone has just put another in its place.
                self._complete = False
            elif note := notes.parse(file, content, self._ctx.config.secrets):
                found[file] = note
            else:
                notice = f"The server's {file.path} is damaged or from a newer ovmem, and was left alone."
                self._ctx.app.notices.append(notice)
        return found

    async def _plan(self, key: str, known: Lineage | None, theirs: list[Note], plans: list[_Plan]) -> None:
        """Bring the server up to date on one memory, and add what is then to be done here."""
        entry, mine = self._local.entries.get(key), None
        if known and known.end:
            mine = Version({}, known.pasts, known.end is End.FORGOTTEN)
        elif entry:
            mine = versions.changed(
                known.pasts if known else {}, notes.values_of(entry, self._ctx.config.secrets)
            )
        files = {
            str(self._store.file_of(note.version.values["peer"] or None))
            for note in theirs
            if note.version.values
        }
        if self._local.unreadable and ((known and not mine) or files & self._local.unreadable):
            self._complete = False
            return
        # What 0.1.0 wrote from this computer came from the file, and so is no rival of it.
        own = self._shared.get(key, Copy()).path
        inputs = [note.version for note in theirs if note.ours or not mine or note.file.path != own]
        if not (inputs := [*inputs, mine] if mine else inputs):
            if key in self._shared:
                await run_sync(self._copies.settle, self._login, key, Copy())
            return
        merged, rivals = versions.merge(inputs)
        for rival in rivals:  # First, since the merged version stands for their texts too.
            await self._keep_rival(key, rival, plans)
        current = [note.file for note in theirs if note.intact and note.version == merged]
        file = min(current, key=lambda file: file.path) if current else await self._write(key, merged)
        wanted = entry
        if merged.values and not (mine and mine.values == merged.values):
            wanted = notes.entry_of(key, merged)
        superseded = [note.file.path for note in theirs if note.file != file]
        if superseded:
            await self._owe()
        plans.append(_Plan(key, known, (entry, wanted), merged, file, superseded))

    def _keep(self, plans: Sequence[_Plan]) -> None:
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
                self._copies.amend(mirror.FILES, read=None)

    async def _keep_rival(self, key: str, rival: Version, plans: list[_Plan]) -> None:
        """Make it a memory of its own, with the same id on every computer that finds the conflict."""
        own_key = f"{key.partition('_')[0]}_{versions.digest(key + rival.values['text'])[:8]}"
        if own_key in self._listing or own_key in await run_sync(self._copies.lineages, {own_key}):
            return
        tags = ",".join(filter(None, (rival.values["tags"], CONFLICT + id_in(key).lower())))
        version = versions.changed({}, {**rival.values, "tags": tags})
        file = await self._write(own_key, version)
        plans.append(_Plan(own_key, None, (None, notes.entry_of(own_key, version)), version, file))

    async def _write(self, key: str, version: Version) -> File:
        await self._owe()
        file = await self._server.write(key, version)
        self._tally.sent += 1
        return file

    async def _owe(self) -> None:
        if not self._owed:
            await run_sync(lambda: self._copies.amend(self._account, owed=True))
            self._owed = True
