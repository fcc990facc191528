"""The views of memories and sessions."""

import datetime as dt
from dataclasses import replace
from typing import get_args

from anyio.to_thread import run_sync

from ovmem.errors import InputError
from ovmem.model import LEARNED, MUTED, PINNED, SUGGESTED, Entry, Kind, MemoryType, Speaker
from ovmem.openviking import uris
from ovmem.page.rendering import key_of
from ovmem.page.visit import GLOBAL, PAGE, TEAM, Visit, in_a_thread, version_of
from ovmem.recall import periods
from ovmem.store import browsing
from ovmem.store.memory_index import CORRECTS_KEY, tag_key

TYPES = get_args(MemoryType)
CORRECTIONS = "*corrections"  # A tab that is no tag.
# Each tab's key in the index.
TABS = {
    "": "",
    **{tag: tag_key(tag) for tag in (PINNED, LEARNED, SUGGESTED, MUTED)},
    CORRECTIONS: CORRECTS_KEY,
}
PERIODS = ("today", "yesterday", "this week", "last week", "this month", "last month")


@in_a_thread
def memories(visit: Visit) -> str:
    view, words, tag = visit.view, visit["q"].strip(), visit["tag"]
    stores, ids = visit.ctx.stores(view), [words.strip("[]"), _as_id(words)]
    found = browsing.memories_with_ids(stores, view, ids)
    by_id = bool(found)
    if not by_id:
        key = TABS.get(tag, tag_key(tag))
        found = browsing.memories(stores, view, visit.rows_needed, words, visit["type"], key)
    rows, more = visit.page_of([memory for memory in found if key_of(memory) not in visit.hidden])
    by_key = browsing.memory_counts(stores, view, TABS.values())
    counts = {tab: by_key[key] for tab, key in TABS.items()}
    muted_elsewhere = _muted_by_list(visit)
    counts[MUTED] += len(muted_elsewhere)
    linked = [id for memory in rows for id in (memory.turn, *memory.corrects) if id]
    # Only a rule under review is shown beside the words of its turn.
    look_up = browsing.exchanges_with_ids if tag in (LEARNED, SUGGESTED) else browsing.exchange_rows
    return visit.render(
        "memories.html",
        rows=rows,
        more=more,
        whole=by_id,
        counts=counts,
        muted_elsewhere=muted_elsewhere,
        named=list(visit.entries(ids).values()) if words and not rows else [],
        turns=look_up(visit.ctx.store.history, linked),
        uses=visit.site.app.given.uses(memory.id for memory in rows),
        problems=[each for store in stores for each in store.known_problems(visit.ctx.project.peer)],
        types=TYPES,
    )


async def editor(visit: Visit) -> str:
    """For the memory ``key``, or for a new one, which is made of an ``exchange`` or ``replaces`` one."""
    scope = "global" if visit.place == GLOBAL else "team" if visit.place == TEAM else "project"
    memory, peer, replaced = Entry("", "", "", "store", ""), visit.ctx.project.peer, None
    if visit["key"]:
        memory = await run_sync(visit.memory, visit["key"])
        scope, peer = memory.scope, memory.peer or peer
    elif visit["replaces"]:
        replaced = await visit.entry(visit["replaces"])
        scope, peer = replaced.scope, replaced.peer or peer
        if replaced.kind is Kind.MEMORY:
            memory = replace(memory, text=replaced.text, type=replaced.type)
    elif visit["exchange"]:
        history = visit.ctx.store.history
        for exchange in (await run_sync(browsing.exchanges_with_ids, history, [visit["exchange"]])).values():
            text = exchange.said(Speaker.ASSISTANT) or exchange.said(Speaker.USER)
            memory, peer = replace(memory, text=text, turn=exchange.id), exchange.peer
    values = {"memory": memory, "edition": version_of(memory), "scope": scope, "replaced": replaced}
    return visit.render("editor.html", place=visit.place_of(peer), types=TYPES, **values)


@in_a_thread
def sessions(visit: Visit) -> str:
    visit.leave_shared_place()
    history, view, words = visit.ctx.store.history, visit.view, visit["q"].strip()
    part, problem = browsing.Narrowing(visit["branch"] or None), ""
    try:
        if visit["period"].strip():
            period = periods.parse(visit["period"], dt.date.today())
            part = part._replace(since=period.since, until=period.until)
    except InputError as error:
        problem = str(error)
    values = {
        "size": (size := browsing.history_size(history, view)),
        "branches": browsing.branches(history, view, size),
        "periods": PERIODS,
        "problem": problem,
    }
    if words:
        found = browsing.exchanges_named(history, view, _as_id(words))
        found += browsing.exchanges(history, view, visit.rows_needed, words, part)
        visible = {each.id: each for each in found if each.id not in visit.hidden}
        hits, more = visit.page_of(list(visible.values()))
        named = [] if hits else list(visit.entries([_as_id(words)]).values())
        return visit.render("sessions.html", rows=hits, more=more, named=named, **values)
    latest = browsing.sessions(history, view, visit.rows_needed, part)
    rows, more = visit.page_of([row for row in latest if row[0].name not in visit.hidden])
    return visit.render("sessions.html", rows=rows, more=more, **values)


@in_a_thread
def session(visit: Visit) -> str:
    """The session ``name``, or the page of a session that has the exchange ``at``."""
    visit.leave_shared_place()
    history, at = visit.ctx.store.history, visit["at"]
    holder = browsing.exchange_rows(history, [at]).get(at)
    name = visit["name"] or (holder.session if holder else "")
    exchanges = [exchange for exchange in history.exchanges(name) if exchange.id not in visit.hidden]
    if not exchanges:
        what = "conversation" if name else "exchange"
        raise InputError(f"That {what} is not in the history.", fix="It was forgotten, or has expired.")
    page = next((place // PAGE + 1 for place, each in enumerate(exchanges) if each.id == at), visit.page)
    page = min(page, (len(exchanges) - 1) // PAGE + 1)
    rows = exchanges[(page - 1) * PAGE : page * PAGE]
    return visit.render(
        "session.html",
        name=name,
        exchanges=exchanges,
        outline=browsing.outline(exchanges),
        corrections=visit.corrections([exchange.id for exchange in rows]),
        rows=rows,
        page=page,
        size=PAGE,
    )


def _as_id(words: str) -> str:
    """An id may be pasted with the brackets that the model sees around it."""
    return words.strip("[]").lower()


def _muted_by_list(visit: Visit) -> list[Entry]:
    """The muted entries that cannot carry the tag: exchanges, and the team's and the server's memories."""
    ids, view = sorted(visit.muted), visit.view
    on_server = [uris.to_entry(id, "") for id in ids if uris.is_inside(id, ["viking://user"])]
    entries = [*visit.entries(ids).values(), *on_server] if ids else []
    return [entry for entry in entries if view.everything or entry.peer in (None, *view.peers)]
