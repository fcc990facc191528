"""What the server extracted: its list, and a copy of the profile and the preferences for the briefing.

The copy is one file for each login and memory folder. Only ``refresh`` asks the server for it, so no
prompt waits, and it is derived: a file that is lost or damaged comes back with the next refresh.
"""

import hashlib
import json
import math
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import anyio
from anyio.to_thread import run_sync

from ovmem.app import App, Context
from ovmem.errors import ServerError, StoreError
from ovmem.model import Entry, View
from ovmem.openviking import uris
from ovmem.openviking.backend import Backend
from ovmem.openviking.rest import Json, Listed, each_at_once
from ovmem.outbox.logins import login_id
from ovmem.recall import former_peers
from ovmem.system import files, state
from ovmem.text import overlap
from ovmem.text.masking import mask

REFRESH_EVERY_S = 60
FORMAT = 1
# What we keep there ourselves, and what every new user gets.
NOT_EXTRACTED = ("notes", "ovmem", "identity.md", "soul.md")
PROFILE, PREFERENCES = "profile.md", "preferences"
COPIED_CHARS = 4_000


def for_briefing(ctx: Context) -> list[Entry]:
    """The profile, then the preferences of this project and of the user, newest first. Reads only files."""
    if not (backend := ctx.backend):
        return []
    peers = former_peers.widened(backend, ctx.view("project")).peers
    copied = {
        uri: copy for peer in (None, *peers) for uri, copy in _load(_file(ctx.app, backend, peer)).items()
    }
    newest = sorted(
        copied, key=lambda uri: (uri.endswith(f"/{PROFILE}"), copied[uri]["changed"]), reverse=True
    )
    return [
        _entry(uri, copied[uri]["text"], copied[uri]["changed"])
        for uri in _shown(ctx, newest)
        if copied[uri]["text"].strip() and not copied[uri].get("repeat")
    ]


def repeated(ctx: Context, backend: Backend, peers: Iterable[str | None]) -> set[str]:
    """The URIs of the server's preferences that are known to be its copies of stored memories."""
    copies = (_load(_file(ctx.app, backend, peer)) for peer in peers)
    return {uri for copied in copies for uri, copy in copied.items() if copy.get("repeat")}


def refresh_soon(ctx: Context, *, changed: bool = False) -> None:
    """In a gateway's background, and once a minute at most unless something has ``changed`` there."""
    if ctx.app.resident and (backend := ctx.backend):
        now, peer = anyio.current_time(), ctx.project.peer
        if changed or now - backend.refreshed.get(peer, -math.inf) > REFRESH_EVERY_S:
            backend.refreshed[peer] = now
            ctx.app.spawn(refresh, ctx)


async def refresh(ctx: Context) -> None:
    """Bring the project's former peers and the copy up to date. A failing server leaves them as they are."""
    backend, settings = ctx.backend, ctx.settings
    if not backend or not settings.enabled or ctx.config.doubt:
        return
    with suppress(ServerError, StoreError), backend.connection.deadline(settings.timeout_ms / 1000):
        await former_peers.refresh(ctx, backend)
        if settings.injection_enabled and not settings.no_auto_inject:
            peers = former_peers.widened(backend, ctx.view("project")).peers
            for peer in (None, *peers):
                await _refresh_copy(ctx, backend, peer)


def drop(app: App, uri: str) -> None:
    """Remove a forgotten memory from the copy."""
    for file in (app.data / "extracted").glob(f"*/{_file_name(uris.to_entry(uri, '').peer)}"):
        # Written even when unchanged, so that a refresh which has read the text already gives up.
        _save(file, {other: copy for other, copy in _load(file).items() if other != uri})


async def listing(ctx: Context, backend: Backend, seen: View, *, type: str | None, limit: int) -> list[Entry]:
    """The newest, from the server itself."""
    seen = former_peers.widened(backend, seen)
    with backend.recorded(), backend.connection.deadline(ctx.settings.timeout_ms / 1000, "timeoutMs"):
        peers = await backend.api.peers() if seen.everything else seen.peers
        folders = await each_at_once(lambda peer: _files(backend, peer), (None, *peers))
        listed = {file.uri: file for folder in folders for file in folder}
        newest = sorted(listed, key=lambda uri: listed[uri].changed, reverse=True)
        wanted = [uri for uri in newest if type in (None, uris.to_entry(uri, "").type)]
        wanted = (await run_sync(_shown, ctx, wanted))[:limit]
        texts = await each_at_once(backend.api.read, wanted)
    return [_entry(uri, text, listed[uri].changed) for uri, text in zip(wanted, texts, strict=True) if text]


async def _refresh_copy(ctx: Context, backend: Backend, peer: str | None) -> None:
    file = _file(ctx.app, backend, peer)
    stamp, before = files.stamp(str(file)), _load(file)
    listed = {each.uri: each for each in await _files(backend, peer, only=(PROFILE, PREFERENCES))}
    newest = sorted(listed, key=lambda uri: (uri.endswith(f"/{PROFILE}"), listed[uri].changed), reverse=True)

    async def copy(uri: str) -> Json:
        facts = {"changed": listed[uri].changed, "size": listed[uri].size}
        if facts.items() <= before.get(uri, {}).items():
            return before[uri]
        return facts | {"text": mask(await backend.api.read(uri) or "", ctx.secrets)[:COPIED_CHARS]}

    wanted = (await run_sync(_shown, ctx, newest))[: ctx.settings.injection_max_memories + 1]
    copied = dict(zip(wanted, await each_at_once(copy, wanted), strict=True))
    kept = await run_sync(_with_repeats_noted, ctx, copied)
    if kept != before and files.stamp(str(file)) == stamp:
        _save(file, kept)


def _with_repeats_noted(ctx: Context, copied: dict[str, Json]) -> dict[str, Json]:
    """Note each preference that repeats one of ours. It stays out when ours is later edited or dropped."""
    kept = {uri: copied[uri] for uri in _shown(ctx, [*copied])}
    store = ctx.app.store(ctx.config, searched=False)
    stored = store.entries(ctx.view("project"), type="preference") if kept else []
    for uri, copy in kept.items():
        if any(overlap.repeats(uris.to_entry(uri, copy["text"]).text, memory.text) for memory in stored):
            kept[uri] = copy | {"repeat": True}
    return kept


async def _files(backend: Backend, peer: str | None, only: Collection[str] = ()) -> list[Listed]:
    """Folder by folder, since the copies of stored memories may be thousands."""
    folder = (await backend.api.identity()).memories(peer)
    top = {each.uri.rstrip("/").rpartition("/")[2]: each for each in await backend.api.ls(folder)}
    chosen = [each for name, each in top.items() if name not in NOT_EXTRACTED and (not only or name in only)]
    inner = await each_at_once(
        lambda each: backend.api.ls(each.uri, recursive=True), [each for each in chosen if each.is_folder]
    )
    found = [*chosen, *(each for listed in inner for each in listed)]
    return [each for each in found if not each.is_folder and uris.is_inside(each.uri, [folder])]


def _shown(ctx: Context, found: Sequence[str]) -> list[str]:
    """Those that are neither excluded nor forgotten."""
    forgotten: Collection[str] = ()
    with suppress(StoreError):  # Capture reports a broken outbox.
        forgotten = ctx.outbox.queue.waiting_deletions() if found and ctx.outbox.exists() else ()
    excluded = ctx.settings.recall_exclude_uris
    return [uri for uri in found if uri not in forgotten and not uris.is_excluded(uri, excluded)]


def _entry(uri: str, text: str, changed: str) -> Entry:
    entry = uris.to_entry(uri, text)
    return replace(entry, date=entry.date or changed[:10] or None)


def _file(app: App, backend: Backend, peer: str | None) -> Path:
    return app.data / "extracted" / login_id(backend.server) / _file_name(peer)


def _file_name(peer: str | None) -> str:
    return f"{hashlib.sha256(peer.encode()).hexdigest()[:16] if peer else 'user'}.json"


def _load(file: Path) -> dict[str, Json]:
    saved = state.load(str(file))
    return saved.get("files", {}) if saved.get("format") == FORMAT else {}


def _save(file: Path, copied: dict[str, Json]) -> None:
    try:
        files.replace(file, json.dumps({"format": FORMAT, "files": copied}).encode(), durable=False)
    except OSError as error:
        raise StoreError(f"{file} cannot be written: {error.strerror}.", fix="Remove it.") from error
