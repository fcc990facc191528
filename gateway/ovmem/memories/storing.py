"""Storing and updating a memory: the file first, then the server's copy through the outbox."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from anyio.to_thread import run_sync

from ovmem.app import Context
from ovmem.delivery import mirror
from ovmem.errors import InputError, ServerError, StoreError
from ovmem.memories.repeats import exchanges_repeating
from ovmem.model import LEARNED, MUTED, PINNED, SUGGESTED, Entry, Kind, View, repeats_start
from ovmem.openviking import uris
from ovmem.store import Store
from ovmem.text import tombstones
from ovmem.text.masking import mask

MAX_TEXT_CHARS = 100_000
UNSAVED_EDIT = "unsaved-edit.md"  # In the data folder.
CONFIRMED = "confirmed"  # The tag of a learned or suggested rule that the user has kept, edited or pinned.


@dataclass(frozen=True)
class Stored:
    memory: Entry
    new: bool
    masked: bool
    queued_for: str | None  # The server's URL.
    replaced: Entry | None = None


async def store(ctx: Context, text: str, *, replaces: str | None = None, **given: Any) -> Stored:
    """``write``, for a request that names the older memory or exchange by its id or URI."""
    old = await named(ctx, replaces, ctx.view()) if replaces else None
    if old and old.kind is Kind.DIARY:
        fix = "Give the id of the exchange that it tells of, or leave out replaces."
        raise InputError(f"{old.id} is a diary entry, so nothing replaces it.", fix=fix)
    await try_server(ctx)
    return await run_sync(lambda: write(ctx, text, replaces=old, **given))


def write(
    ctx: Context,
    text: str,
    *,
    title: str | None = None,
    type: str | None = None,
    tags: Sequence[str] | None = None,
    scope: str | None = None,
    forbids: Sequence[str] | None = None,
    replaces: Entry | None = None,
    turn: str | None = None,
    date: str | None = None,
) -> Stored:
    """Store a memory, in the session's current turn unless given another. Blocks.

    What is not given is taken from the memory that it replaces. But another text forbids nothing by itself,
    since it may lift the rule. An exchange that it replaces stays in the history, as corrected.
    """
    old = replaces if replaces and replaces.kind is Kind.MEMORY else None
    is_same = old is not None and old.origin in ("store", "team") and old.text == text.strip()
    if old:
        has_title = old.origin != "server" and not repeats_start(old.title, old.text)
        title = title or (old.title if has_title or is_same else "")
        type, scope = type or old.type, scope or old.scope
        if tags is None:
            tags = [tag for tag in old.tags if tag not in (SUGGESTED, *([] if is_same else [LEARNED, MUTED]))]
        forbids = old.forbids if is_same and forbids is None else forbids
    peer = None if scope == "global" else ctx.project.peer
    type = type or ("preference" if forbids else "fact")
    draft = Entry("", title or "", text, "store", "", peer, date, type, (*(tags or ()),))
    draft = replace(draft, forbids=(*(forbids or ()),))
    if old and is_same:
        same = replace(draft, id=old.id, date=old.date, turn=old.turn, corrects=old.corrects)
        return update(ctx, old, same, scope=scope)
    safe = _masked(ctx, draft)
    placed = replace(safe, turn=_current_turn(ctx) if turn is None else turn)
    if replaces:
        corrects = (*old.corrects, *exchanges_repeating(ctx, old, placed)) if old else (replaces.id,)
        placed = replace(placed, corrects=corrects)
    stored = _add(ctx, placed, scope == "team", old)
    if not stored.new and turn is None and LEARNED not in placed.tags:  # Someone asked for it just now.
        stored = _complete(ctx, stored, placed)
    corrected = None if old else replaces
    return replace(stored, masked=safe != draft, replaced=corrected or stored.replaced)


def update(ctx: Context, old: Entry, new: Entry, *, scope: str | None = None) -> Stored:
    """Change a stored memory, and move it to ``scope`` if that is given. Blocks.

    It keeps its id, unless it enters or leaves the team. What the user typed into its file is masked only
    when the text changes or goes to the team.
    """
    to_team = (scope or old.scope) == "team"
    if scope and scope != old.scope:
        if to_team and old.peer and old.origin == "store" and old.peer not in ctx.view().peers:
            fix = "Move it to the team from that project's folder."
            raise InputError(f"{old.id} belongs to the project {old.peer}.", fix=fix)
        new = replace(new, peer=ctx.project.peer if scope == "project" else None)
    if PINNED in {*new.tags} - {*old.tags}:
        new = confirmed(new)
    elif new.text != old.text or PINNED in {*old.tags} - {*new.tags}:
        new = replace(new, tags=tuple(CONFIRMED if tag == LEARNED else tag for tag in new.tags))
    safe = _masked(ctx, new)
    if to_team != (old.origin == "team"):
        return replace(_add(ctx, safe, to_team, old), masked=safe != new)
    if new.text == old.text:
        safe = replace(safe, text=new.text, title=new.title if new.title == old.title else safe.title)
    memory = store_for(ctx, team=to_team).update(old, safe)
    return Stored(memory, False, safe != new, _queue_copy(ctx, memory, old), old if memory != old else None)


def pin(ctx: Context, memory: Entry, pinned: bool) -> Stored:
    """Keep a memory in every briefing, or no longer. Blocks."""
    if memory.origin == "team":
        raise InputError("A team memory cannot be pinned.", fix="Store your own copy of it, and pin that.")
    return update(ctx, memory, _tagged(memory, PINNED, pinned))


def confirm(ctx: Context, rule: Entry) -> Stored:
    """Put a suggestion in force, or keep a rule that was learned. Blocks."""
    return update(ctx, rule, confirmed(rule))


def confirmed(rule: Entry) -> Entry:
    return replace(rule, tags=tuple(CONFIRMED if tag in (LEARNED, SUGGESTED) else tag for tag in rule.tags))


def mute(ctx: Context, entry: Entry, muted: bool) -> None:
    """Keep an entry but never give it unasked, or give it again. Blocks."""
    if entry.kind is Kind.MEMORY and entry.origin == "store":
        update(ctx, entry, _tagged(entry, MUTED, muted))
    else:
        (ctx.store.history.mute if muted else ctx.store.history.unmute)(entry.id)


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
        note_dropped(ctx, memory)
    queued = mirror.remove(ctx, memory, forgotten=forgotten)
    ctx.app.wake_delivery()
    return queued


def note_dropped(ctx: Context, *memories: Entry) -> None:
    """Record that stored memories are gone, so that no export and no old transcript brings them back."""
    rules = (memory for memory in memories if memory.type == "preference")
    claims = [name for rule in rules for name in tombstones.of_rule(rule.text, rule.peer)]
    ctx.store.history.note_forgotten([*(memory.id for memory in memories), *claims])


def is_in_force(rule: Entry) -> bool:
    return not {SUGGESTED, MUTED} & {*rule.tags}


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


def _tagged(memory: Entry, tag: str, present: bool) -> Entry:
    """A memory is never both pinned and muted."""
    gone = (PINNED, MUTED) if present else (tag,)
    return replace(memory, tags=(*(each for each in memory.tags if each not in gone), *[tag] * present))


def _complete(ctx: Context, stored: Stored, given: Entry) -> Stored:
    """Add what a repeat was given to the memory that has its text already."""
    known = stored.memory
    new = replace(
        confirmed(known) if SUGGESTED in known.tags else known,
        type=known.type if given.type == "fact" else given.type,
        forbids=(*dict.fromkeys(known.forbids + given.forbids),),
        corrects=(*dict.fromkeys(known.corrects + given.corrects),),
    )
    new = replace(new, tags=(*dict.fromkeys(new.tags + tuple(filter(str.strip, given.tags))),))
    if new == known:
        return stored
    updated = update(ctx, known, new)
    return replace(updated, replaced=stored.replaced or updated.replaced)


def _add(ctx: Context, safe: Entry, team: bool, old: Entry | None) -> Stored:
    if team and (safe.forbids or (safe.corrects and not old)):
        fix = "Store it with the scope project or global."
        raise InputError("A team memory can forbid no command and correct no exchange.", fix=fix)
    memory, new = store_for(ctx, team=team).add(
        safe.text,
        title=safe.title,
        type=safe.type,
        tags=safe.tags,
        peer=safe.peer,
        turn=safe.turn,
        date=safe.date,
        forbids=safe.forbids,
        corrects=safe.corrects,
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
    forbids = tuple(mask(start, ctx.secrets) for start in memory.forbids)
    return replace(memory, text=text, title=title, tags=tuple(tags), forbids=forbids)


def _current_turn(ctx: Context) -> str:
    if not ctx.session:
        return ""
    from ovmem.capture.tracking import current_turn  # A command has no turn, and saves this import.

    try:
        return current_turn(ctx)
    except StoreError:  # A damaged outbox is no reason to lose a memory.
        return ""


def _queue_copy(ctx: Context, memory: Entry, old: Entry | None = None) -> str | None:
    """Gives the server's URL."""
    return None if memory.origin == "team" else mirror.add(ctx, [memory], overwritten=old)
