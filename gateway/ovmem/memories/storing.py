"""Storing and forgetting: the file first, then the server's copy through the outbox."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from anyio.to_thread import run_sync

from ovmem.app import App, view
from ovmem.capture import upkeep
from ovmem.capture.digest import repeats
from ovmem.config import Config
from ovmem.delivery import mirror
from ovmem.errors import InputError, ServerError
from ovmem.model import Entry, View
from ovmem.openviking.backend import Backend
from ovmem.recall import remote, service
from ovmem.text import terms
from ovmem.text.masking import mask

MAX_TEXT_CHARS = 100_000
FORGET_CANDIDATES = 6
LOOKUP_S = 3.0


@dataclass(frozen=True)
class Stored:
    memory: Entry
    new: bool
    masked: bool
    queued_for: str | None  # The server's URL.
    replaced: Entry | None = None


@dataclass(frozen=True)
class Forgotten:
    memory: Entry | None  # None when no single memory was meant.
    candidates: list[Entry] = field(default_factory=list)
    queued: bool = False
    remains: list[str] = field(default_factory=list)  # Copies that we cannot remove.


async def store(
    app: App,
    config: Config,
    text: str,
    *,
    title: str = "",
    type: str = "fact",
    tags: Sequence[str] = (),
    scope: str = "project",
    replaces: str | None = None,
) -> Stored:
    if len(text) > MAX_TEXT_CHARS:
        raise InputError(
            f"A memory holds at most {MAX_TEXT_CHARS:,} characters; this has {len(text):,}.", fix="Split it."
        )
    old = await named(app, config, replaces, view(config)) if replaces else None
    given = [text, title, *tags]
    safe = [mask(part, config.secrets) for part in given]
    peer = config.project.peer if scope == "project" else None
    backend = await _backend_in_use(app, config)

    def write() -> Stored:
        memory, new = app.store(config).add(safe[0], title=safe[1], type=type, tags=safe[2:], peer=peer)
        if backend:
            mirror.add(app.outbox, config, app.outbox.logins.add(backend.server), memory)
        replaced = old if old and old.id != memory.id else None
        if replaced:  # Last, so that a failure leaves two memories and not none.
            _remove(app, config, backend, replaced)
        return Stored(memory, new, safe != given, backend.server.url if backend else None, replaced)

    stored = await run_sync(write)
    app.queued.set()
    return stored


async def forget(app: App, config: Config, id_or_uri: str, seen: View) -> Forgotten:
    return await _forget(app, config, await named(app, config, id_or_uri, seen), seen)


async def forget_matching(app: App, config: Config, query: str, seen: View) -> Forgotten:
    """A match is clear when it is the only memory that has every term of the query."""
    query = mask(query, config.secrets)
    if memory := await service.by_id(app, config, query, seen):
        return await _forget(app, config, memory, seen)
    recalled = await service.recall(app, config, query, seen, 50)
    found = [item.memory for item in recalled.ranked if item.memory.origin != "diary"]
    wanted = set(terms.terms(query))
    complete = [memory for memory in found if wanted and wanted <= set(terms.memory_terms(memory).split())]
    if len(complete) == 1:
        return await _forget(app, config, complete[0], seen)
    if recalled.failure and not found:
        raise recalled.failure
    return Forgotten(None, (complete or found)[:FORGET_CANDIDATES])


async def _forget(app: App, config: Config, memory: Entry, seen: View) -> Forgotten:
    backend = await _backend_in_use(app, config)
    twins, remains = await _on_server(config, backend, memory, seen) if backend else ([], [])

    def erase() -> bool:
        queued = [_remove(app, config, backend, doomed) for doomed in (memory, *twins)]
        if memory.origin == "diary":
            upkeep.forget_entry(app, memory.id)
        elif memory.text:
            upkeep.forget(app, memory.text, memory.peer)
            app.store(config).diary.scrub(memory.text, memory.peer)
        return any(queued)

    queued = await run_sync(erase)
    app.queued.set()
    return Forgotten(
        memory, queued=queued, remains=[*remains, "the host's transcripts of sessions that mention it"]
    )


async def _on_server(
    config: Config, backend: Backend, memory: Entry, seen: View
) -> tuple[list[Entry], list[str]]:
    """Other memories there that say just the same, and a list of what else may hold it."""
    remains = [f"the session archives on {backend.server.url}, if it was said in a conversation"]
    try:
        with backend.connection.deadline(LOOKUP_S):
            hits = await remote.search(config, backend, terms.telling(memory.text) or memory.title, seen)
    except ServerError:
        return [], [*remains, "any memory that the server extracted from those; it could not be asked"]
    others = [
        hit.memory for hit in hits if hit.memory.id != memory.id and repeats(hit.memory.text, memory.text)
    ]
    twins = [other for other in others if other.peer == memory.peer and repeats(memory.text, other.text)]
    return twins, [other.id for other in others if other not in twins] + remains


def _remove(app: App, config: Config, backend: Backend | None, memory: Entry) -> bool:
    """Whether a deletion was queued for a server."""
    if memory.origin != "server":
        app.store(config).remove(memory)
        return mirror.remove(app.outbox, config, memory)
    if backend:
        app.outbox.copies.replace_queued(app.outbox.logins.add(backend.server), memory.source, "")
    return bool(backend)


async def named(app: App, config: Config, id_or_uri: str, seen: View) -> Entry:
    try:
        memory = await service.by_id(app, config, id_or_uri, seen)
    except ServerError:
        # Its deletion can wait in the outbox, but only if the URI is plainly one memory.
        if not id_or_uri.endswith(".md") or not remote.is_visible(id_or_uri, ["viking://user"]):
            raise
        memory = remote.to_memory(id_or_uri, "")
    if not memory:
        fix = 'Find its id with memory_recall; another project\'s needs scope "all".'
        raise InputError(f"There is no memory {mask(id_or_uri, config.secrets)[:200]!r} here.", fix=fix)
    return memory


async def _backend_in_use(app: App, config: Config) -> Backend | None:
    backend = app.backend(config)
    if backend and not backend.in_use:
        with suppress(ServerError), backend.connection.deadline(1):
            await backend.api.identity()
            backend.record(None)
    return backend if backend and backend.in_use else None
