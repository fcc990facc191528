"""Candidates from the server, within a deadline that a failing server cannot stretch.

A search gives no true text: a memory comes with all that looks like a link stripped, and a document
as a model's summary. So what will be shown is read too, all at once and within the same deadline. A prompt
does not read a memory again while the search gives the same text for it.
"""

import itertools
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache

import anyio

from ovmem.app import App, Context
from ovmem.errors import Refusal, ServerError, StoreError
from ovmem.model import MUTED, SUGGESTED, Entry, Hit, Kind, View
from ovmem.openviking import extraction, uris
from ovmem.openviking.backend import Backend
from ovmem.openviking.rest import NOT_OFFERED, Found, each_at_once
from ovmem.outbox.copies import COMMENT, fields_in, id_in, key_at, target_of
from ovmem.recall import extracted, former_peers
from ovmem.recall.ranking import Ranked
from ovmem.system import state
from ovmem.text import overlap, placeholders

CANDIDATES = 100
LOOPBACK_DEADLINE_S, REMOTE_DEADLINE_S = 1.5, 4.0
# A server that fails faster than this is simply asked again at the next prompt.
NOTICEABLE_S = 0.2
PROBE_PAUSES_S = (0.5, 1, 2, 4, 8)
# The gate goes by words too, and a summary has few of them, so the likeliest documents are read before it.
LIKELY_DOCUMENTS, LIKELY_COSINE = 3, 0.25
DOCUMENT_LINES, DOCUMENT_CHARS = 400, 20_000
ALIKE = 20
KEPT_TEXTS = 500
READ_AHEAD_COSINE = 0.4  # Below it, the read would often be in vain.

_entry = lru_cache(maxsize=2 * CANDIDATES)(uris.to_entry)


class Search:
    """One search of the server, for a prompt or for a caller who is willing to wait."""

    def __init__(self, ctx: Context, backend: Backend, *, for_prompt: bool = False) -> None:
        self._ctx, self._backend, self._for_prompt = ctx, backend, for_prompt
        self._limit_s = ctx.settings.timeout_ms / 1000
        if for_prompt:
            self._limit_s = min(
                self._limit_s, LOOPBACK_DEADLINE_S if backend.server.loopback else REMOTE_DEADLINE_S
            )
        self._started = anyio.current_time()
        self._true: dict[str, Entry] = {}
        self._ahead: dict[str, anyio.Event] = {}  # Set when that read has ended.

    async def hits(self, query: str, view: View) -> list[Hit]:
        """Memories, resources and skills, the best first."""
        if self._for_prompt:
            hits = await self._unless_avoided(query, view)
            known = self._backend.true_texts
            self._true = {hit.memory.id: true for hit in hits if (true := known.get(hit.memory))}
        else:
            if self._ctx.project.peer not in self._backend.refreshed:  # No background job has looked.
                with anyio.move_on_after(self._limit_s / 4), suppress(ServerError):
                    await former_peers.refresh(self._ctx, self._backend)
            hits = await _find(self._ctx, self._backend, query, view, self._limit_s, "timeoutMs")
        likely = [
            hit.memory for hit in hits if hit.cosine >= LIKELY_COSINE and uris.is_document(hit.memory.id)
        ]
        if not likely:
            return hits
        await self._read(likely[:LIKELY_DOCUMENTS])
        return [Hit(self._true.get(hit.memory.id, hit.memory), hit.cosine) for hit in hits]

    def read_ahead(self, hits: Sequence[Hit]) -> None:
        """Start on the best one, so that the server reads it while we rank. A copy's text is here already."""
        for entry, cosine in hits[:1]:
            if cosine >= READ_AHEAD_COSINE and entry.id not in self._true and not key_at(entry.source):
                self._ahead[entry.id] = anyio.Event()
                self._ctx.app.spawn(self._read_one, entry)

    async def _read_one(self, entry: Entry) -> None:
        try:
            await self._read([entry])
        finally:
            self._ahead[entry.id].set()

    async def give_true_texts(self, ranked: list[Ranked]) -> None:
        """Read those that will be shown, and take out of ``ranked`` the server's that add nothing.

        One that cannot be read in time is only named.
        """
        shown = [item for item in ranked if item.level != "none" or not self._for_prompt]
        if not (theirs := [item for item in shown if item.entry.origin == "server"]):
            return
        unwanted = self._repeats(shown)
        theirs = [item for item in theirs if item not in unwanted]
        # Only a copy's own fields tell whether it is muted.
        whole = [
            item for item in theirs if item.level == "whole" or not self._for_prompt or key_at(item.entry.id)
        ]
        unread = [item.entry for item in whole if item.entry.id not in self._true]
        await self._read([entry for entry in unread if entry.id not in self._ahead])
        for entry in unread:
            if entry.id in self._ahead:
                await self._ahead[entry.id].wait()
        for item in theirs:
            true = self._true.get(item.entry.id)
            if _is_withheld(true, self._for_prompt) if true else key_at(item.entry.id):
                unwanted.append(item)
            elif true:
                item.entry = true
            else:
                item.entry, item.level = replace(item.entry, text=""), "line"
        ranked[:] = [item for item in ranked if item not in unwanted]

    def _repeats(self, shown: Sequence[Ranked]) -> list[Ranked]:
        """The server's memories that repeat one of our entries, or a better one of its own.

        It makes both an entity and an event of one fact, and our history has the exchange too.
        """
        kept = [item.entry.text for item in shown if item.entry.origin != "server"]
        theirs = [item for item in shown if item.entry.origin == "server"]
        exchanges = [item.entry.text for item in shown if item.entry.kind is Kind.EXCHANGE]
        peers = {item.entry.peer for item in theirs if item.entry.type == "preference"}
        known, repeats = extracted.repeated(self._ctx, self._backend, peers), []
        for item in theirs:
            summary, quoted = extraction.parts_of(item.entry.text)
            if not (uris.is_document(item.entry.id) or key_at(item.entry.id)) and (
                item.entry.id in known
                or any(extraction.quotes(exchange, quoted[:1]) for exchange in exchanges)
                or any(overlap.repeats(summary, text) for text in kept)
            ):
                repeats.append(item)
            # An entity that repeats a dropped event repeats the exchange too.
            kept.append(item.entry.text)
        return repeats

    async def _read(self, entries: Sequence[Entry]) -> None:
        if unread := [entry for entry in entries if entry.id not in self._true]:
            with anyio.move_on_after(self._started + self._limit_s - anyio.current_time()):
                await _read_into(self._true, self._backend, unread)

    async def _unless_avoided(self, query: str, view: View) -> list[Hit]:
        """Once a prompt has waited in vain, later ones do not, until a probe finds the server well again."""
        app, backend = self._ctx.app, self._backend
        if failure := backend.avoided if app.resident else backend.lately_slow():
            raise failure.with_traceback(None)
        try:
            return await _find(self._ctx, backend, query, view, self._limit_s)
        except ServerError as error:
            if anyio.current_time() - self._started > NOTICEABLE_S and not backend.avoided:
                backend.record(error, slow=True)
                if app.resident:
                    backend.avoided = error
                    app.spawn(_await_recovery, app, backend, self._limit_s)
            raise


def current(ctx: Context, hits: list[Hit], *, for_prompt: bool = False) -> list[Hit]:
    """The hits without those that are forgotten, withheld or out of date here. Blocks.

    A copy of a stored memory becomes that memory.
    """
    keys = [key_at(hit.memory.source) for hit in hits]
    try:
        deleted = ctx.outbox.queue.waiting_deletions() if hits else ()
        if not (deleted or any(keys)):
            return hits
        known = ctx.copies.lineages(filter(None, keys))
        ids: dict[str | None, list[str]] = {}
        for hit, key in zip(hits, keys, strict=True):
            if key and not (key in known and known[key].end):
                ids.setdefault(hit.memory.peer, []).append(id_in(key))
        stored = {peer: ctx.store.lookup(peer, ids[peer]) for peer in ids}
    except StoreError:  # Capture reports a broken outbox; recall goes on without it.
        return hits
    kept = []
    for hit, key in zip(hits, keys, strict=True):
        uri, text = hit.memory.source, hit.memory.text
        if uri in deleted or (deleted and target_of(uri) in deleted) or (key in known and known[key].end):
            continue
        if not key or (memories := stored[hit.memory.peer]) is None:
            kept.append(hit)
        elif memory := memories.get(id_in(key)):
            same = uris.says_the_same(placeholders.restored(text, memory.text) or text, memory.text)
            if same and not _is_withheld(memory, for_prompt):
                kept.append(Hit(memory, hit.cosine))
        elif key not in known:  # Another computer's, which has not been pulled yet.
            kept.append(hit)
    return kept


def _is_withheld(memory: Entry, for_prompt: bool) -> bool:
    return SUGGESTED in memory.tags or (for_prompt and MUTED in memory.tags)


async def search(ctx: Context, backend: Backend, query: str, view: View) -> list[Hit]:
    """The memories that are most like a text, with their true texts. No resources or skills."""
    limit_s, true = ctx.settings.timeout_ms / 1000, dict[str, Entry]()
    hits = (await _find(ctx, backend, query, view, limit_s, "timeoutMs", documents=False))[:ALIKE]
    with backend.connection.deadline(limit_s, "timeoutMs"):
        await _read_into(true, backend, [hit.memory for hit in hits])
    return [Hit(true[hit.memory.id], hit.cosine) for hit in hits if hit.memory.id in true]


async def read(ctx: Context, backend: Backend, uri: str, view: View) -> Entry | None:
    """The whole of anything that a search with this view can show."""
    view = former_peers.widened(backend, view)
    with backend.connection.deadline(ctx.settings.timeout_ms / 1000, "timeoutMs"):
        identity = await backend.api.identity()
        uri = uri.replace("viking://~/", f"{identity.root}/", 1)
        if not uris.is_inside(
            uri, uris.memory_folders(identity, view) + uris.document_folders(identity, view)
        ):
            return None
        text = await backend.api.read(uri)
    return None if text is None else uris.to_entry(uri, text)


async def _find(
    ctx: Context,
    backend: Backend,
    query: str,
    view: View,
    limit_s: float,
    setting: str = "",
    *,
    documents: bool = True,
) -> list[Hit]:
    if ctx.session and state.read(ctx.app.env, state.of_session(ctx.session.id, "off-the-record")).get(
        "state"
    ):
        return []
    view, settings = former_peers.widened(backend, view), ctx.settings
    # With the peer header, the server refuses any other peer's folder.
    peer = view.peers[0] if len(view.peers) == 1 and not view.everything else None
    with backend.recorded(), backend.connection.deadline(limit_s, setting):
        identity = await backend.api.identity()
        memories = uris.memory_folders(identity, view)
        others = uris.document_folders(identity, view) if documents else []
        found = await _find_both(backend, query, memories, others, peer)
    best: dict[str, Hit] = {}
    excluded, folders = settings.recall_exclude_uris, tuple(f"{folder}/" for folder in memories + others)
    for hit in sorted(found, key=lambda hit: -hit.score):
        uri = uris.file_of(hit.uri)
        if (
            uri not in best
            and hit.score >= settings.score_threshold
            and uri.startswith(folders)
            and uris.is_file(uri)
            and (documents if uris.is_document(uri) else hit.abstract.strip())
            and not (excluded and uris.is_excluded(uri, excluded))
        ):
            best[uri] = Hit(_entry(uri, hit.abstract), hit.score)
    return list(best.values())


async def _find_both(
    backend: Backend, query: str, memories: list[str], others: list[str], peer: str | None
) -> list[Found]:
    """One request, unless the documents crowd the memories out or may not be searched."""
    found: list[Found] = []
    try:
        found = await backend.api.find(query, memories + others, CANDIDATES, peer)
        if len(found) < CANDIDATES or sum(uris.is_document(hit.uri) for hit in found) <= CANDIDATES / 2:
            return found
    except ServerError as error:
        if not others or error.refusal is not Refusal.BAD_URI:
            raise
    return found + await backend.api.find(query, memories, CANDIDATES, peer, only_memories=True)


async def _read_into(true: dict[str, Entry], backend: Backend, entries: Sequence[Entry]) -> None:
    """Each is added as it arrives, so that a deadline keeps what has come."""

    async def one(entry: Entry) -> None:
        document, is_copy = uris.is_document(entry.id), bool(key_at(entry.id))
        try:
            text = await backend.api.read(entry.id, lines=DOCUMENT_LINES if document else None, raw=is_copy)
        except ServerError as error:
            if error.refusal not in NOT_OFFERED:
                return
            text = None
        if not text or "\0" in text:  # Such as a picture: what the search gave is all that there is.
            true[entry.id] = entry
        elif is_copy:
            with suppress(AttributeError, KeyError, TypeError, ValueError):
                tags = tuple(filter(None, fields_in(text).get("tags", "").split(",")))
                true[entry.id] = replace(uris.to_entry(entry.id, COMMENT.sub("", text)), tags=tags)
        else:
            true[entry.id] = uris.to_entry(entry.id, text[:DOCUMENT_CHARS] if document else text)
            if not document:  # A document's summary may stay the same when its text changes.
                if len(backend.true_texts) >= KEPT_TEXTS:
                    backend.true_texts.clear()
                backend.true_texts[entry] = true[entry.id]

    await each_at_once(one, entries)


async def _await_recovery(app: App, backend: Backend, limit_s: float) -> None:
    try:
        for pause_s in itertools.chain(PROBE_PAUSES_S, itertools.repeat(PROBE_PAUSES_S[-1])):
            await anyio.sleep(pause_s)
            if app.context().backend is not backend:
                return
            try:
                await backend.probe(limit_s)
                return
            except ServerError as error:
                backend.avoided = error
    finally:
        backend.avoided = None
