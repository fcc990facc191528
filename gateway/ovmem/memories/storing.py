"""Storing and updating a memory: the file first, then the server's copy through the outbox."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from anyio.to_thread import run_sync

from ovmem.app import Context
from ovmem.delivery import mirror
from ovmem.errors import InputError, ServerError, StoreError
from ovmem.model import PINNED, Entry, Kind, View, repeats_start
from ovmem.openviking import uris
from ovmem.store import Store
from ovmem.text.masking import mask

MAX_TEXT_CHARS = 100_000
UNSAVED_EDIT = "unsaved-edit.md"  # In the data folder.


@dataclass(frozen=True)
class Stored:
    memory: Entry
    new: bool
    masked: bool
    queued_for: str | None  # The server's URL.
    replaced: Entry | None = None


async def store(
    ctx: Context,
    text: str,
    *,
    title: str | None = None,
    type: str | None = None,
    tags: Sequence[str] | None = None,
    scope: str | None = None,
    replaces: str | None = None,
) -> Stored:
    """``write``, for a request that names the older memory by its id or URI."""
    old = await named(ctx, replaces, ctx.view()) if replaces else None
    if old and old.kind is not Kind.MEMORY:
        raise InputError(f"{old.id} is not a memory, so nothing replaces it.", fix="Leave out replaces.")
    await try_server(ctx)
    return await run_sync(
        lambda: write(ctx, text, title=title, type=type, tags=tags, scope=scope, replaces=old)
    )


def write(
    ctx: Context,
    text: str,
    *,
    title: str | None = None,
    type: str | None = None,
    tags: Sequence[str] | None = None,
    scope: str | None = None,
    replaces: Entry | None = None,
    turn: str | None = None,
    date: str | None = None,
) -> Stored:
    """Store a memory, in the session's current turn unless given another. Blocks.

    What is not given is taken from the memory that it replaces.
    """
    old = replaces
    if old:
        own_title = old.origin != "server" and not repeats_start(old.title, old.text)
        title = title or (old.title if own_title else "")
        type, tags = type or old.type, old.tags if tags is None else tags
        scope = scope or old.scope
    peer = None if scope == "global" else ctx.project.peer
    draft = Entry("", title or "", text, "store", "", peer, date, type or "fact", (*(tags or ()),))
    safe = _masked(ctx, draft)
    if old and old.origin in ("store", "team") and old.text == safe.text.strip():
        same = replace(safe, id=old.id, date=old.date, turn=old.turn)
        return replace(update(ctx, old, same, scope=scope), masked=safe != draft)
    placed = replace(safe, turn=_current_turn(ctx) if turn is None else turn)
    return replace(_add(ctx, placed, scope == "team", old), masked=safe != draft)


def update(ctx: Context, old: Entry, new: Entry, *, scope: str | None = None) -> Stored:
    """Change a stored memory, and move it to ``scope`` if that is given. Blocks.

    It keeps its id, unless it enters or leaves the team.
    """
    if scope and scope != old.scope:
        new = replace(new, peer=ctx.project.peer if scope == "project" else None)
    safe, to_team = _masked(ctx, new), (scope or old.scope) == "team"
    if to_team != (old.origin == "team"):
        return replace(_add(ctx, safe, to_team, old), masked=safe != new)
    memory = store_for(ctx, team=to_team).update(old, safe)
    return Stored(memory, False, safe != new, _queue_copy(ctx, memory, old), old if memory != old else None)


def pin(ctx: Context, memory: Entry, pinned: bool) -> Stored:
    """Keep a memory in every briefing, or no longer. Blocks."""
    if memory.origin == "team":
        raise InputError("A team memory cannot be pinned.", fix="Store your own copy of it, and pin that.")
    tags = (*(tag for tag in memory.tags if tag != PINNED), *([PINNED] if pinned else []))
    return update(ctx, memory, replace(memory, tags=tags))


def retire(ctx: Context, memory: Entry, *, forgotten: bool = False) -> bool:
    """Remove a memory here and on the server, and nothing else. Whether a deletion was queued. Blocks.

    If it is ``forgotten``, other computers erase its traces too.
    """
    if memory.origin == "team":
        store_for(ctx, team=True).remove(memory)
        return False
    if memory.origin == "server":
        from ovmem.recall import extracted

        extracted.drop(ctx.app, memory.source)  # First, in case the outbox is damaged.
    else:
        ctx.store.remove(memory)
        ctx.store.history.note_forgotten([memory.id])  # So that no export brings it back.
    queued = mirror.remove(ctx, memory, forgotten=forgotten)
    ctx.app.wake_delivery()
    return queued


def store_for(ctx: Context, *, team: bool) -> Store:
    if found := ctx.app.team(ctx.config, create=True) if team else ctx.store:
        return found
    cause = f"{ctx.project.cwd} is in no repository that could hold the team's memories."
    raise InputError(cause, fix="Work in the project's checkout, or use the scope project.")


async def named(ctx: Context, id_or_uri: str, view: View) -> Entry:
    from ovmem.recall import service  # Storing a new memory needs none of recall.

    if uris.is_document(id_or_uri):
        fix = "Others may share it. The server's own forget tool removes it."
        raise InputError("That is a resource or a skill, and not a memory.", fix=fix)
    try:
        entry = await service.by_id(ctx, id_or_uri, view)
    except ServerError:
        # Its deletion can wait in the outbox, but only if the URI is plainly one memory.
        if not id_or_uri.endswith(".md") or not uris.is_inside(id_or_uri, ["viking://user"]):
            raise
        entry = uris.to_entry(id_or_uri, "")
    if not entry:
        fix = 'Find its id with memory_recall; another project\'s needs scope "all".'
        raise InputError(f"There is no memory {mask(id_or_uri, ctx.secrets)[:200]!r} here.", fix=fix)
    return entry


async def try_server(ctx: Context) -> None:
    """A server that only an ov.conf speaks of is in use from its first answer on."""
    if (backend := ctx.backend) and not backend.in_use:
        with suppress(ServerError), backend.connection.deadline(1):
            await backend.api.identity()
            backend.record(None)


def _add(ctx: Context, safe: Entry, team: bool, old: Entry | None) -> Stored:
    memory, new = store_for(ctx, team=team).add(
        safe.text,
        title=safe.title,
        type=safe.type,
        tags=safe.tags,
        peer=safe.peer,
        turn=safe.turn,
        date=safe.date,
        instead_of=old,
    )
    url = _queue_copy(ctx, memory)
    if old and old.id != memory.id:  # Last, so that a failure leaves two memories and not none.
        retire(ctx, old)
    return Stored(memory, new, False, url, old if old and old.id != memory.id else None)


def _masked(ctx: Context, memory: Entry) -> Entry:
    if len(memory.text) > MAX_TEXT_CHARS:
        cause = f"A memory holds at most {MAX_TEXT_CHARS:,} characters; this has {len(memory.text):,}."
        raise InputError(cause, fix="Split it.")
    text, title, *tags = (mask(part, ctx.secrets) for part in (memory.text, memory.title, *memory.tags))
    return replace(memory, text=text, title=title, tags=tuple(tags))


def _current_turn(ctx: Context) -> str:
    if not ctx.session:
        return ""
    from ovmem.capture.recorder import current_turn  # A command has no turn, and saves this import.

    try:
        return current_turn(ctx)
    except StoreError:  # A damaged outbox is no reason to lose a memory.
        return ""


def _queue_copy(ctx: Context, memory: Entry, old: Entry | None = None) -> str | None:
    """Gives the server's URL."""
    return None if memory.origin == "team" else mirror.add(ctx, [memory], overwritten=old)
