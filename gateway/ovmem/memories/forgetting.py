"""Forgetting: one thing leaves everything that we hold, nothing else does, and the outcome lists what went.

With a memory go the sentences that say it, in its project. In the turn that stored it and in the turn that
asks to forget it, so do rewordings. With an exchange or a session go the memories that came from it, ours
and the server's. Whatever only looks alike is listed, and stays.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress

from anyio.to_thread import run_sync

from ovmem.app import Context
from ovmem.errors import InputError, ServerError, StoreError
from ovmem.memories import storing
from ovmem.memories.cutting import is_within
from ovmem.memories.erasing import QUOTED_CHARS, Eraser
from ovmem.memories.forgotten import Alike, Forgotten
from ovmem.memories.repeats import exchanges_sharing
from ovmem.model import Entry, Kind, Speaker, View
from ovmem.openviking import uris
from ovmem.recall import service
from ovmem.recall.ranking import rank
from ovmem.store.exchanges import Exchange
from ovmem.text import terms
from ovmem.text.masking import mask
from ovmem.text.statements import Statement
from ovmem.text.typed import one_line

CANDIDATES = 6
SEARCHED = 50
LOOKUP_S = 3.0
EXTRACTED_LOOKUP_S = 20.0


async def forget(ctx: Context, id_or_uri: str, view: View) -> Forgotten:
    entry = await run_sync(_queued_turn, ctx, id_or_uri, view) or await storing.named(ctx, id_or_uri, view)
    return await forget_entry(ctx, entry, view)


async def forget_matching(ctx: Context, query: str, view: View) -> Forgotten:
    """Deletes only a memory that plainly says just what the query does; otherwise gives candidates."""
    query = mask(query, ctx.secrets)
    if uris.is_document(query):
        return await forget(ctx, query, view)  # Which says why not.
    if entry := await service.by_id(ctx, query, view) or await run_sync(_queued_turn, ctx, query, view):
        return await forget_entry(ctx, entry, view)
    recalled = await service.recall(ctx, query, view, SEARCHED)
    found = [item.entry for item in recalled.ranked if not uris.is_document(item.entry.id)]
    memories = [entry for entry in found if entry.kind is Kind.MEMORY]
    holding = [memory for memory in memories if Statement(memory.text).holds(query)]
    meant = [memory for memory in holding if Statement(memory.text).is_said_by(query)] or holding
    # The server's own copy of a statement is no rival of ours.
    meant = [each for each in meant if not any(_is_twin(each, of=other) for other in meant)] or meant[:1]
    if len(meant) == 1 and Statement(meant[0].text).says_just(query):
        return await forget_entry(ctx, meant[0], view)
    if recalled.failure and not found:
        raise recalled.failure
    candidates = list(dict.fromkeys([*holding, *found]))[:CANDIDATES]
    return Forgotten(None, candidates=candidates, failures=await run_sync(ctx.problems))


async def forget_entry(ctx: Context, entry: Entry, view: View) -> Forgotten:
    outcome = Forgotten(entry)
    eraser = await _prepared(ctx, outcome)
    if entry.kind is Kind.DIARY:
        await run_sync(eraser.diary_entry, entry)
        outcome.remains.append("that session's history, which `ovmem forget --session` removes")
    elif entry.kind is Kind.EXCHANGE:
        found = await run_sync(ctx.store.history.with_ids, {entry.id})
        said = [message.text for exchange in found for message in exchange.messages if message.text]
        extracted = await _extracted(ctx, outcome, [exchange.session for exchange in found], said)
        await run_sync(eraser.exchange, entry, extracted)
        await run_sync(_list_retellings, ctx, found, outcome)
    elif entry.origin == "team":  # Its words are not even searched for on the server.
        await run_sync(eraser.memory, entry)
        outcome.remains.append("git's history and other clones; commit the deletion to share it")
    else:
        await run_sync(eraser.memory, entry, await _twins_on_server(ctx, entry, view, outcome))
    if entry.kind is Kind.MEMORY and entry.text:
        with suppress(StoreError):  # The eraser has met it too, and named it.
            await run_sync(outcome.alike.extend, _alike(ctx, entry, view))
    if entry.kind is not Kind.DIARY:
        outcome.remains += _archives(ctx, ", if it was said in a conversation")
    outcome.remains.append("the host's transcripts of sessions that mention it")
    return outcome


async def forget_session(ctx: Context, name: str) -> Forgotten:
    """All that a session has said until now, and the memories that came from it."""
    outcome = Forgotten(None, f"the session {name}")
    eraser = await _prepared(ctx, outcome)
    found = await run_sync(ctx.store.history.exchanges, name)
    await run_sync(eraser.session, name, await _extracted(ctx, outcome, [name], None))
    await run_sync(_list_retellings, ctx, found, outcome)
    outcome.remains += [*_archives(ctx), "the host's transcript of it"]
    return outcome


async def forget_project(ctx: Context) -> Forgotten:
    """Its memories, its diary entries, its history, its queued turns and what a server extracted."""
    outcome = Forgotten(None, f"the project {ctx.project.peer}")
    eraser = await _prepared(ctx, outcome)
    memories, sessions = await run_sync(project_memories, ctx), await run_sync(eraser.project_sessions)
    extracted = await _extracted(ctx, outcome, sessions, None)
    await run_sync(eraser.project, [*memories, *(each for each in extracted if each.peer)], sessions)
    archives = _archives(ctx, ", and what it extracted from other computers' sessions or for all projects")
    outcome.remains += [*archives, "the host's transcripts"]
    return outcome


def erase(ctx: Context, gone: Entry | Sequence[str]) -> None:
    """Forget here a memory, or what some tombstones name, that was forgotten elsewhere. Blocks."""
    eraser = Eraser(ctx, outcome := Forgotten(None))
    if isinstance(gone, Entry):
        eraser.memory(gone)
    else:
        eraser.tombstones(gone)
    ctx.app.notices += outcome.failures


def project_memories(ctx: Context) -> list[Entry]:
    """Those that are this project's alone."""
    if not ctx.project.peer:
        raise InputError(f"This folder is no project: {ctx.project.why}.")
    return [memory for memory in ctx.store.entries(ctx.view("project")) if memory.peer]


async def _prepared(ctx: Context, outcome: Forgotten) -> Eraser:
    await storing.try_server(ctx)
    return await run_sync(Eraser, ctx, outcome)


def _alike(ctx: Context, memory: Entry, view: View) -> Iterator[Alike]:
    """Only what the caller may see. Each turn is listed once."""
    statement, query = Statement(memory.text), terms.telling(memory.text)
    places = {Kind.MEMORY: "memory", Kind.EXCHANGE: "history", Kind.DIARY: "diary"}
    ranked = [item.entry for store in ctx.stores(view) for item in rank(store, query, view, limit=SEARCHED)]
    past = [each.entry for each in exchanges_sharing(ctx, statement.terms, view)]
    found = [
        (entry.id, "team" if entry.origin == "team" else places[entry.kind], entry.text)
        for entry in (*ranked, *past)
    ]
    found += [
        (message.turn or message.session, "outbox", message.text)
        for message in ctx.outbox.queue.messages()
        if is_within(view, message.peer)
    ]
    listed = set()
    for id, place, text in found:
        if id not in listed and statement.is_echoed_by(text):
            listed.add(id)
            yield Alike(id, place, _closest_line(text, statement))


def _list_retellings(ctx: Context, gone: Sequence[Exchange], outcome: Forgotten) -> None:
    """The later compaction summaries of their session, and others that echo them, as a fork's do."""
    if not gone:
        return
    first, prompts = gone[0], [Statement(each.said(Speaker.USER)) for each in gone]
    sharing = exchanges_sharing(
        ctx, {term for each in prompts for term in each.terms}, View((first.peer or "",))
    )
    told = Statement("\n".join(each.entry.text for each in gone))
    for other in dict.fromkeys([*ctx.store.history.exchanges(first.session), *sharing]):
        if not (summary := other.said(Speaker.COMPACTION)) or other.at < first.at:
            continue
        if other.session == first.session or any(each.is_echoed_by(summary) for each in prompts):
            outcome.alike.append(Alike(other.id, "history", _closest_line(summary, told)))


def _closest_line(text: str, statement: Statement) -> str:
    return one_line(max(text.splitlines(), key=statement.shared), QUOTED_CHARS)


def _archives(ctx: Context, remark: str = "") -> list[str]:
    backend = ctx.backend_in_use
    return [f"the session archives on {backend.server.url}{remark}"] if backend else []


async def _extracted(
    ctx: Context, outcome: Forgotten, sessions: Sequence[str], said: Sequence[str] | None
) -> list[Entry]:
    """The server's memories that came from these sessions, or only those that quote what was ``said``."""
    if not (sessions and (backend := ctx.backend_in_use)):
        return []
    from ovmem.openviking import extraction  # With no server, its modules are never loaded.

    try:
        with backend.connection.deadline(EXTRACTED_LOOKUP_S):
            own, mixed = await extraction.made_from(backend.api, sessions, said)
    except ServerError as error:
        outcome.remains.append(f"the memories that the server extracted from it ({error.cause.rstrip('.')})")
        return []
    # The server has merged these with facts from elsewhere, so deleting them would take too much.
    outcome.alike += [Alike(each.id, "server", one_line(each.text, QUOTED_CHARS)) for each in mixed]
    return own


def _is_twin(entry: Entry, *, of: Entry) -> bool:
    """Whether ``entry`` is the server's own record of just the same statement."""
    apart = entry.origin == "server" and entry.id != of.id and entry.peer == of.peer
    return apart and Statement(of.text).is_said_by(entry.text)


async def _twins_on_server(ctx: Context, memory: Entry, view: View, outcome: Forgotten) -> list[Entry]:
    """The memory's twins there. Those that only look alike go into ``outcome``."""
    if not (backend := ctx.backend_in_use):
        return []
    from ovmem.recall import remote  # With no server, its modules are never loaded.

    try:
        with backend.connection.deadline(LOOKUP_S):
            hits = await remote.search(ctx, backend, terms.telling(memory.text) or memory.title, view)
    except ServerError:
        outcome.remains.append("any memory that the server extracted; it could not be asked")
        return []
    others = [
        hit.memory for hit in await run_sync(remote.current, ctx, hits) if hit.memory.origin == "server"
    ]
    twins, statement = [other for other in others if _is_twin(other, of=memory)], Statement(memory.text)
    outcome.alike += [
        Alike(other.id, "server", _closest_line(other.text, statement))
        for other in others
        if other not in twins and other.id != memory.id and statement.looks_like(other.text)
    ]
    return twins


def _queued_turn(ctx: Context, id: str, view: View) -> Entry | None:
    """A turn that only the outbox holds, as when the history is off."""
    try:
        messages = [message for message in ctx.outbox.queue.messages() if message.turn == id.lower()]
    except StoreError:
        return None
    if not messages or not is_within(view, messages[0].peer):
        return None
    text = "\n".join(message.text for message in messages)
    return Entry(id.lower(), one_line(text, 80), text, "history", str(ctx.outbox.path), messages[0].peer)
