"""The views of memories, sessions and recall."""

from dataclasses import replace
from itertools import zip_longest
from typing import get_args

from anyio.to_thread import run_sync

from ovmem.errors import InputError
from ovmem.model import LEARNED, PINNED, Entry, MemoryType, Speaker
from ovmem.page.visit import EVERYTHING, GLOBAL, PAGE, TEAM, Visit, in_a_thread, key_of, version_of
from ovmem.recall import service
from ovmem.recall.past import Question
from ovmem.recall.rendering import as_shown, render_block
from ovmem.store import browsing
from ovmem.store.given import REASONS

TYPES = get_args(MemoryType)


@in_a_thread
def memories(visit: Visit) -> str:
    view, words = visit.view, visit["q"].strip()
    stores, wanted = visit.ctx.stores(view), browsing.Filter(words, visit["type"], visit["tag"])
    found = [memory for store in stores for memory in browsing.memories_with_ids(store, view, [words])]
    by_id = bool(found)
    if not by_id:
        lists = [browsing.memories(store, view, wanted, visit.rows_needed) for store in stores]
        found = _merged(lists, by_date=not (words or wanted.tag))
    rows, more = visit.page_of([memory for memory in found if key_of(memory) not in visit.hidden])
    tallies = [browsing.tally(store, view, (PINNED, LEARNED)) for store in stores]
    learned_in = [memory.turn for memory in rows if memory.turn]
    return visit.render(
        "memories.html",
        rows=rows,
        more=more,
        whole=by_id,
        counts={tag: sum(tally[tag] for tally in tallies) for tag in ("", PINNED, LEARNED)},
        turns=browsing.exchanges_with_ids(visit.ctx.store.history, learned_in),
        uses=visit.site.app.given.uses(memory.id for memory in rows),
        problems=[each for store in stores for each in store.problems(visit.ctx.project.peer)],
        types=TYPES,
    )


@in_a_thread
def editor(visit: Visit) -> str:
    """For the memory ``key``, or for a new one, which may start as the ``exchange``."""
    if visit["key"]:
        memory = visit.memory(visit["key"])
        scope, peer = memory.scope, memory.peer or visit.ctx.project.peer
    else:
        memory = Entry("", "", "", "store", "")
        scope = "global" if visit.place == GLOBAL else "team" if visit.place == TEAM else "project"
        peer = visit.ctx.project.peer
        for exchange in browsing.exchanges_with_ids(visit.ctx.store.history, [visit["exchange"]]).values():
            text = exchange.said(Speaker.ASSISTANT) or exchange.said(Speaker.USER)
            memory, peer = replace(memory, text=text), exchange.peer
    return visit.render(
        "editor.html",
        memory=memory,
        edition=version_of(memory),
        scope=scope,
        place=visit.place_of(peer),
        types=TYPES,
    )


@in_a_thread
def sessions(visit: Visit) -> str:
    visit.leave_shared_place()
    history, view, words = visit.ctx.store.history, visit.view, visit["q"].strip()
    size = browsing.history_size(history, view)
    if words:
        found = browsing.exchanges(history, view, words, visit.rows_needed)
        hits, more = visit.page_of([exchange for exchange in found if exchange.id not in visit.hidden])
        return visit.render("sessions.html", rows=hits, more=more, size=size)
    latest = browsing.sessions(history, view, visit.rows_needed)
    rows, more = visit.page_of([past for past in latest if past.name not in visit.hidden])
    edited = browsing.edited(history, view, [past.name for past in rows])
    return visit.render("sessions.html", rows=rows, more=more, size=size, edited=edited)


@in_a_thread
def session(visit: Visit) -> str:
    """The session ``name``, or the page of a session that has the exchange ``at``."""
    visit.leave_shared_place()
    history, at = visit.ctx.store.history, visit["at"]
    holder = browsing.exchanges_with_ids(history, [at]).get(at)
    name = visit["name"] or (holder.session if holder else "")
    exchanges = [exchange for exchange in history.exchanges(name) if exchange.id not in visit.hidden]
    if not exchanges:
        raise InputError("That conversation is not in the history.", fix="It was forgotten, or has expired.")
    page = next((place // PAGE + 1 for place, each in enumerate(exchanges) if each.id == at), visit.page)
    page = min(page, (len(exchanges) - 1) // PAGE + 1)
    rows = exchanges[(page - 1) * PAGE : page * PAGE]
    return visit.render("session.html", name=name, exchanges=exchanges, rows=rows, page=page, size=PAGE)


async def recall(visit: Visit) -> str:
    visit.leave_shared_place()
    if visit["q"].strip():
        return await _preview(visit)
    return await run_sync(_hooks, visit)


def _hooks(visit: Visit) -> str:
    latest = visit.site.app.given.latest(visit.view, visit.rows_needed)
    rows, more = visit.page_of(
        [hook for hook in latest if visit.hidden.isdisjoint((hook.turn, hook.session))]
    )
    ids = list({shown.id for hook in rows for shown in hook.shown})
    exchanges = browsing.exchanges_with_ids(visit.ctx.store.history, [*ids, *(hook.turn for hook in rows)])
    entries = {id: exchange.entry for id, exchange in exchanges.items() if id in ids}
    for store in visit.here.stores(EVERYTHING):
        entries |= {memory.id: memory for memory in browsing.memories_with_ids(store, EVERYTHING, ids)}
    return visit.render(
        "recall.html", rows=rows, more=more, entries=entries, turns=exchanges, reasons=REASONS
    )


async def _preview(visit: Visit) -> str:
    """What the prompt's hook would give a session that has been briefed, and what comes closest besides."""
    ctx = visit.ctx
    query, view, limit = service.query_of(ctx, visit["q"]), ctx.view(), ctx.settings.recall_limit
    reason = "short_query" if len(query) < ctx.settings.min_query_length else ""
    reason = reason if ctx.settings.enabled and ctx.settings.auto_recall else "disabled"
    question = Question(query, for_prompt=True, with_misses=True)
    drawn = service.Recalled() if reason else await service.recall(ctx, question, view, limit)
    block, shown = render_block(drawn.ranked, named=ctx.host.with_tool_names)
    missed = [item for item in drawn.ranked if item.level == "none"]
    values = {
        "block": block,
        "shown": [(item, as_shown(item)) for item in shown],
        "missed": [(item, as_shown(item)) for item in missed],
        "reason": REASONS[reason]
        if reason
        else "nothing is close enough"
        if missed
        else REASONS["no_results"],
        "failure": drawn.failure,
    }
    return await run_sync(lambda: visit.render("preview.html", **values))


def _merged(lists: list[list[Entry]], *, by_date: bool) -> list[Entry]:
    """One list of the user's and the team's. Each keeps its order, so that the pages do not overlap."""
    if by_date:
        return sorted((memory for own in lists for memory in own), key=lambda m: m.date or "", reverse=True)
    return [memory for row in zip_longest(*lists) for memory in row if memory]
