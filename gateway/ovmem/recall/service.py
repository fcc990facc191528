"""The one recall, for the hook, the tool and the command."""

import heapq
import re
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from anyio.to_thread import run_sync

from ovmem.app import Context
from ovmem.errors import ServerError, StoreError
from ovmem.model import Entry, Hit, Kind, Speaker, View
from ovmem.openviking import uris
from ovmem.outbox.copies import id_in, key_at, target_of
from ovmem.recall import cues
from ovmem.recall.past import CONTEXT_CHARS, Question, with_history
from ovmem.recall.ranking import Ranked, rank
from ovmem.recall.team import with_team
from ovmem.store import Store
from ovmem.store.history import History
from ovmem.text import filters, terms
from ovmem.text.masking import mask

ANSWERED = 0.5  # The chance of helping from which a question has its answer.
FOLLOWED_SESSIONS = 64
NEIGHBOUR_CHARS = 1_500

_ID = re.compile(r"[\w-]{4,80}")


@dataclass(frozen=True)
class Recalled:
    ranked: list[Ranked] = field(default_factory=list)
    failure: ServerError | None = None  # Why the server has no part in them.


def query_of(ctx: Context, text: str) -> str:
    """Filtered and masked; empty when a filter drops it."""
    return mask(filters.apply(ctx.settings.recall_query_filters, text, "user") or "", ctx.secrets).strip()


def note_prompt(ctx: Context, prompt: str) -> None:
    """The last turns are held in memory only, so that they are there with capture off too."""
    if ctx.session:
        recent = ctx.app.recent_turns
        recent[ctx.session.name] = [*recent.pop(ctx.session.name, [])[-2:], (prompt[:CONTEXT_CHARS], "")]
        if len(recent) > FOLLOWED_SESSIONS:
            del recent[next(iter(recent))]


def note_reply(ctx: Context, reply: str) -> None:
    if ctx.session and (turns := ctx.app.recent_turns.get(ctx.session.name)):
        turns[-1] = turns[-1][0], reply[:CONTEXT_CHARS]


async def turns_before(ctx: Context, query: str) -> list[tuple[str, str]]:
    """The prompts and replies that a vague query is searched by; none for any other."""
    if not (ctx.session and cues.leans_on_earlier_turns(query)):
        return []
    if turns := ctx.app.recent_turns.get(ctx.session.name):
        return turns
    exchanges = await run_sync(ctx.store.history.exchanges, ctx.session.name, 2)
    return [(exchange.said(Speaker.USER), exchange.said(Speaker.ASSISTANT)) for exchange in exchanges]


async def recall(
    ctx: Context, question: Question | str, view: View, limit: int, *, history: bool = True
) -> Recalled:
    """The question's text comes from ``query_of``. The turns before it never go to the server."""
    asked = Question(question) if isinstance(question, str) else question
    query, for_prompt = asked.text, asked.for_prompt
    backend, asking, hits, failure = ctx.backend, None, [], None
    store = ctx.store
    if for_prompt and ctx.app.resident and store.semantic.model and len(query) <= terms.LONG_CHARS:
        # The model's process works on it while we ask the server and search by words.
        ctx.app.spawn(run_sync, store.semantic.query_vector, query)
    if (
        backend
        and view.own
        and not (for_prompt and (ctx.config.doubt or not ctx.settled.sure))
        and (short := terms.telling(query))
    ):
        from ovmem.recall import remote  # With no server, its modules are never loaded.

        asking = remote.Search(ctx, backend, for_prompt=for_prompt)
        try:
            hits = await asking.hits(short, view)
            asking.read_ahead(hits)
        except ServerError as error:
            failure = error if backend.in_use else None

    def search(asked: Question) -> list[Ranked]:
        words = asked.context or query
        ranked: list[Ranked] = []
        if view.own:
            only_shown = for_prompt and not asked.with_misses
            ranked = rank(store, words, view, current(ctx, hits), limit=limit, for_prompt=only_shown)
        if history and view.own and ctx.settings.history == "on":
            ranked = with_history(ranked, store.history, asked, view, limit)
        return with_team(ctx, ranked, words, view, limit)

    ranked = await run_sync(_with_turns_before, search, asked, limit)
    if asking:
        await asking.give_true_texts(ranked)
    ctx.log(
        "auto-recall",
        "ranking_summary",
        query=query[:200],
        hits=len(hits),
        kept=len(ranked),
        error=failure,
    )
    if ctx.settings.log_ranking_details:
        for item in ranked:
            ctx.log("auto-recall", "ranking_detail", id=item.entry.id, level=item.level, **item.signals)
    return Recalled(ranked, failure)


def _with_turns_before(
    search: Callable[[Question], list[Ranked]], asked: Question, limit: int
) -> list[Ranked]:
    """A short question may only seem vague, so it is first searched by its own words."""
    own = search(asked._replace(turns=()))
    if not asked.context or any(item.level != "none" and item.score >= ANSWERED for item in own):
        return own
    own = [item for item in own if item.level != "none" or item.entry.kind is Kind.MEMORY]
    found: dict[str, Ranked] = {}
    for item in heapq.merge(own, search(asked), key=lambda item: item.score, reverse=True):
        if found.setdefault(item.entry.id, item).level == "none" and item.level != "none":
            found[item.entry.id] = item
    return list(found.values())[:limit]


async def by_id(ctx: Context, id_or_uri: str, view: View) -> Entry | None:
    if _ID.fullmatch(id_or_uri):
        holders: list[Store | History] = [*ctx.stores(view), *([ctx.store.history] if view.own else [])]
        return await run_sync(
            lambda: next(filter(None, (each.get(id_or_uri, view) for each in holders)), None)
        )
    if not (backend := ctx.backend) or not is_uri(id_or_uri):
        return None
    from ovmem.recall import remote

    if not (memory := await remote.read(ctx, backend, id_or_uri, view)):
        return None
    return next((hit.memory for hit in await run_sync(current, ctx, [Hit(memory, 1.0)])), None)


async def in_context(ctx: Context, entry: Entry, view: View) -> list[Entry]:
    """An exchange between its neighbours; any other entry alone."""
    if entry.kind is not Kind.EXCHANGE:
        return [entry]
    near = [exchange.entry for exchange in await run_sync(ctx.store.history.around, entry.id, view)]
    return [own if own.id == entry.id else replace(own, text=_cut(own.text)) for own in near]


def _cut(text: str) -> str:
    return text if len(text) <= NEIGHBOUR_CHARS else text[:NEIGHBOUR_CHARS] + "…"


def is_uri(text: str) -> bool:
    return text.startswith("viking://") and "\n" not in text


def current(ctx: Context, hits: list[Hit]) -> list[Hit]:
    """The hits without those that are forgotten or out of date here. A copy becomes its stored memory."""
    try:
        return _current(ctx, hits)
    except StoreError:  # Capture reports a broken outbox; recall goes on without it.
        return hits


def _current(ctx: Context, hits: list[Hit]) -> list[Hit]:
    if not hits or not ctx.outbox.exists():
        return list(hits)
    deleted = ctx.outbox.deletions.waiting()
    keys = [key_at(hit.memory.source) for hit in hits]
    if not (deleted or any(keys)):
        return list(hits)
    known = ctx.copies.lineages(filter(None, keys))
    wanted: dict[str | None, list[str]] = {}
    for hit, key in zip(hits, keys, strict=True):
        if key and not (key in known and known[key].end):
            wanted.setdefault(hit.memory.peer, []).append(id_in(key))
    stored = {peer: ctx.store.lookup(peer, ids) for peer, ids in wanted.items()}
    kept = []
    for hit, key in zip(hits, keys, strict=True):
        is_deleted = deleted and {hit.memory.source, target_of(hit.memory.source)} & deleted
        if is_deleted or (key in known and known[key].end):
            continue
        if not key or (memories := stored[hit.memory.peer]) is None:
            kept.append(hit)
        elif memory := memories.get(id_in(key)):
            if uris.says_the_same(hit.memory.text, memory.text):
                kept.append(Hit(memory, hit.cosine))
        elif key not in known:  # Another computer's, which has not been pulled yet.
            kept.append(hit)
    return kept
