"""The one recall, for the hook, the tool and the command: memories, the server's hits and the history."""

import asyncio
import heapq
import re
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import islice

from anyio.to_thread import run_sync

from ovmem.app import Context
from ovmem.errors import ServerError
from ovmem.model import Entry, Hit, Kind, Silence, View
from ovmem.recall import references
from ovmem.recall.candidates import Pool, local_pools, server_pools
from ovmem.recall.marks import annotated, why_withheld
from ovmem.recall.past import LISTED_WIDTH, Held, ask_history
from ovmem.recall.periods import Period
from ovmem.recall.ranking import Ranked, rank_pools
from ovmem.recall.team import with_team
from ovmem.store import Store
from ovmem.store.history import History
from ovmem.text import cues, filters, terms
from ovmem.text.masking import mask
from ovmem.text.rules import is_guess

NEIGHBOUR_CHARS = 1_500
LINE_CHARS = 50  # What a listed memory costs beside its text.

Hits = Callable[[], list[Hit]]  # Waits for the server's.

_ID = re.compile(r"[\w-]{4,80}")


@dataclass
class Recalled:
    ranked: list[Ranked] = field(default_factory=list)
    failure: ServerError | None = None  # Why the server has no part in them.
    silence: Silence | None = None  # Why the history has none; for a search, NO_MATCH if all match badly.
    in_time_order: bool = False


def query_of(ctx: Context, text: str) -> str:
    """Filtered and masked; empty when a filter drops it."""
    return mask(filters.apply(ctx.settings.recall_query_filters, text, "user") or "", ctx.secrets).strip()


async def for_prompt(
    ctx: Context,
    query: str,
    held: Held,
    has: Callable[[Entry], bool],
    *,
    is_plan: bool = False,
    until: str = "",
) -> Recalled:
    """What a prompt is given, then the memories that fell short. The conversation ``has`` some already."""
    view, limit = ctx.view(), ctx.settings.recall_limit

    def search(hits: Hits) -> Recalled:
        known: list[Entry] = []

        def is_wanted(entry: Entry) -> bool:
            if has(entry):
                known.append(entry)
            return entry not in known[-1:] and not why_withheld(ctx, entry)

        ask = partial(ask_history, ctx, view, until=until, hurried=True)
        pools = _local_pools(ctx, query, view, limit)
        found = ask(lambda past: past.volunteered(query, held, is_plan=is_plan))
        exchanges, silence = found or ([], Silence.NO_MATCH)
        memories = _memories(ctx, query, view, pools, hits(), limit, is_wanted)
        shown = [item for item in memories if item.level != "none"]
        whole = [item for item in shown if item.level == "whole"]
        changes = (found and whole and ask(lambda past: past.changes_to(whole, query, held))) or []
        told = {item.entry.turn for item in whole} | {item.entry.id for item in changes}
        order = [
            *changes,
            *_given(
                shown, [item for item in exchanges if item.entry.id not in told], max(limit - len(changes), 0)
            ),
        ]
        ranked = [
            *annotated(ctx, order, view, unasked=True),
            *(item for item in memories if item not in shown),
        ]
        subject = cues.subject_words(query) if known else set()
        is_held = silence and any(subject & cues.subject_words(entry.text) for entry in known[:1])
        return Recalled(ranked, silence=Silence.HELD if is_held else silence)

    return await _with_server(ctx, query, view, search, for_prompt=True)


async def recall(
    ctx: Context,
    query: str,
    view: View,
    limit: int,
    *,
    period: Period | None = None,
    history: bool = True,
    hurried: bool = False,
) -> Recalled:
    """A search that was asked for. ``query`` comes from ``query_of``."""

    def is_wanted(entry: Entry) -> bool:
        return not is_guess(entry) and (not period or period.has(entry.date or ""))

    def search(hits: Hits) -> Recalled:
        pools = _local_pools(ctx, query, view, 2 * limit)
        memories = _memories(ctx, query, view, pools, hits(), 2 * limit, is_wanted)
        sure = [item for item in memories if item.level != "none"]
        whole = [item for item in sure if item.level == "whole"]
        room = LISTED_WIDTH - min(
            sum(len(item.entry.text) + LINE_CHARS for item in sure[:limit]), LISTED_WIDTH // 2
        )
        found = ask_history(
            ctx,
            replace(view, own=view.own and history),
            lambda past: (past.changes_to(whole, query, Held()), *past.listed(query, limit, room)),
            since=period.since if period else "",
            until=period.until if period else "",
            hurried=hurried,
        )
        changes, exchanges, strong = found or ([], [], False)
        exchanges = [item for item in exchanges if all(item.entry.id != each.entry.id for each in changes)]
        ranked = [*changes, *_merged(memories, exchanges, limit, strong=strong)][:limit]
        if in_time_order := strong and cues.asks_what_was_tried(query):
            ranked.sort(key=lambda item: item.exchange.at if item.exchange else f"{item.entry.date}T24")
        referred = references.find(ctx, query, view) if history else []
        if referred := [item for item in referred if is_wanted(item.entry)]:
            ids = {item.entry.id for item in referred}
            rest = [item for item in ranked if item.level != "none" and item.entry.id not in ids]
            return Recalled(annotated(ctx, referred + rest[: max(limit - len(referred), 0)], view))
        silence = None if strong or sure else Silence.NO_MATCH
        return Recalled(annotated(ctx, ranked, view), silence=silence, in_time_order=in_time_order)

    return await _with_server(ctx, query, view, search, for_prompt=False)


async def _with_server(
    ctx: Context, query: str, view: View, search: Callable[[Hits], Recalled], *, for_prompt: bool
) -> Recalled:
    """Run ``search`` in a thread, which searches this computer while the server works."""
    backend = ctx.backend
    may_send = view.own and not (for_prompt and (ctx.config.doubt or not ctx.session_project.sure))
    if not (backend and may_send and (short := terms.telling(query))):
        return await run_sync(search, list)
    from ovmem.recall import remote  # With no server, its modules are never loaded.

    asking, hits, failure = remote.Search(ctx, backend, for_prompt=for_prompt), [], None
    answer: Future[list[Hit]] = Future()
    searching = asyncio.create_task(
        run_sync(search, lambda: remote.current(ctx, answer.result(), for_prompt=for_prompt))
    )
    try:
        hits = await asking.hits(short, view)
        asking.read_ahead(hits)
    except ServerError as error:
        failure = error if backend.in_use else None
    finally:
        answer.set_result(hits)
    recalled = await searching
    await asking.give_true_texts(recalled.ranked)
    return replace(recalled, failure=failure)


def _local_pools(ctx: Context, query: str, view: View, limit: int) -> list[Pool]:
    """The diary only sums up what a history has in full, so it is searched where there is none."""
    diary = ctx.settings.history != "on" or not ctx.store.history.exists(view)
    return local_pools(ctx.store, query, view, limit, diary=diary) if view.own else []


def _memories(
    ctx: Context,
    query: str,
    view: View,
    pools: list[Pool],
    hits: list[Hit],
    limit: int,
    wanted: Callable[[Entry], bool],
) -> list[Ranked]:
    """The unwanted still compete: a memory does not become a better answer because the best is left out."""
    ranked = rank_pools(pools + server_pools(query, hits, limit))
    own = list(islice((item for item in ranked if wanted(item.entry)), limit))
    return [item for item in with_team(ctx, own, query, view, limit) if item in own or wanted(item.entry)]


def _given(memories: list[Ranked], exchanges: list[Ranked], limit: int) -> list[Ranked]:
    """The memories, then the exchanges from the latest on.

    Whole memories leave the history a third of the places, and one-line hints get only what remains.
    """
    whole = [item for item in memories if item.level == "whole"][: limit - min(limit // 3, len(exchanges))]
    kept = [*whole, *exchanges, *(item for item in memories if item.level != "whole")][:limit]
    latest = sorted(exchanges, key=lambda item: item.exchange.at if item.exchange else "", reverse=True)
    return [item for item in (*memories, *latest) if item in kept]


def _merged(memories: list[Ranked], exchanges: list[Ranked], limit: int, *, strong: bool) -> list[Ranked]:
    """One list by score. A history that matches well keeps a third of the places, and rules get no more."""
    if strong:
        rules = [item for item in memories if item.entry.type == "preference"]
        memories = [item for item in memories if item not in rules[max(limit // 3, 1) :]]
        memories = memories[: limit - min(limit // 3, len(exchanges))]
    return list(heapq.merge(memories, exchanges, key=lambda item: item.score, reverse=True))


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
    return next((hit.memory for hit in await run_sync(remote.current, ctx, [Hit(memory, 1.0)])), None)


def in_context(ctx: Context, entry: Entry, view: View) -> list[Ranked]:
    """An exchange between its neighbours; any other entry alone. Blocks."""
    if entry.kind is not Kind.EXCHANGE:
        return annotated(ctx, [Ranked(entry, 1.0, {}, "whole")], view)
    found = []
    for exchange in ctx.store.history.around(entry.id, view):
        own = exchange.entry
        text = own.text if own.id == entry.id else _cut(own.text)
        found.append(Ranked(replace(own, text=text), 1.0, {}, "whole", exchange=exchange))
    return annotated(ctx, found, view)


def _cut(text: str) -> str:
    return text if len(text) <= NEIGHBOUR_CHARS else text[:NEIGHBOUR_CHARS] + "…"


def is_uri(text: str) -> bool:
    return text.startswith("viking://") and "\n" not in text
