"""The view of recall: what the model was given, and what a prompt would be given."""

import os
from dataclasses import replace
from typing import NamedTuple

from anyio.to_thread import run_sync

from ovmem.app import Context
from ovmem.hooks.recall import Preview, preview
from ovmem.model import Entry, Shown, Silence, Speaker
from ovmem.page.visit import EVERYTHING, Visit
from ovmem.recall import service
from ovmem.recall.past import STRONG
from ovmem.store import browsing
from ovmem.store.exchanges import Exchange
from ovmem.store.given import BRIEFING, Given, parts_of

MOST_ASKED = 3  # Entries that the words in the field "about" may name.
MOST_ELSEWHERE = 3


class Verdict(NamedTuple):
    """An entry, and why a prompt is or is not given it."""

    entry: Entry
    why: str
    level: str = "none"

    @property
    def shown(self) -> Shown:
        return Shown(self.entry.id, self.entry.kind, self.level, 0, self.why)


async def recall(visit: Visit) -> str:
    """The cards, or a trial of the prompt ``q``, or of the prompt on the card ``again``."""
    visit.leave_shared_place()
    card, sent = await run_sync(_card_and_exchange, visit, visit["again"] or visit["card"])
    own = (_prompt_of(sent) if sent else card.subject) if card else ""
    if not (prompt := (own if visit["again"] else visit["q"].replace("\r\n", "\n")).strip()):
        return await run_sync(_cards, visit)
    ctx = await run_sync(_context_in_its_folder, visit)
    if prompt != own.strip():
        card, sent = None, await run_sync(_sent_before, ctx, prompt)
    tried = await preview(ctx, prompt, before=sent.id if sent else "")
    recalled = [shown for shown in tried.shown if shown.level != BRIEFING]
    values = {
        "prompt": prompt,
        "card": card,
        "sent": sent,
        "tried": tried,
        "recalled": recalled,
        "parts": parts_of(tried.block, recalled),
        "entries": await run_sync(visit.entries, [shown.id for shown in recalled]),
        "missed": [Verdict(item.entry, why) for item, why in tried.candidates],
        "elsewhere": await _in_other_projects(ctx, prompt),
        "asked": [await _explain(ctx, prompt, sent, tried, entry) for entry in await _asked_about(visit)],
    }
    return await run_sync(lambda: visit.render("preview.html", **values))


def _cards(visit: Visit) -> str:
    latest = visit.site.app.given.latest(visit.view, visit.rows_needed)
    visible = [given for given in latest if visit.hidden.isdisjoint((given.turn, given.session))]
    rows, more = visit.page_of(visible)
    ids = list({shown.id for given in rows for shown in given.shown})
    return visit.render(
        "recall.html",
        rows=rows,
        more=more,
        entries=visit.entries(ids),
        corrections=visit.corrections(ids),
        turns=browsing.exchange_rows(visit.ctx.store.history, [given.turn for given in rows]),
    )


def _card_and_exchange(visit: Visit, number: str) -> tuple[Given | None, Exchange | None]:
    if not (card := number.isdecimal() and visit.site.app.given.get(int(number[:15]))):
        return None, None
    return card, browsing.exchanges_with_ids(visit.ctx.store.history, [card.turn]).get(card.turn)


def _prompt_of(exchange: Exchange) -> str:
    return next((each.text for each in exchange.messages if each.speaker in (Speaker.USER, Speaker.PLAN)), "")


def _context_in_its_folder(visit: Visit) -> Context:
    """Another project has its own settings, branch and team, if its latest turn tells where it is."""
    ctx = visit.ctx
    for latest in browsing.exchanges(ctx.store.history, visit.view, 1) if ctx is not visit.here else ():
        if os.path.isdir(latest.worktree):
            own = ctx.app.context(latest.worktree)
            return own if own.project.peer == ctx.project.peer else ctx
    return ctx


def _sent_before(ctx: Context, prompt: str) -> Exchange | None:
    """The latest turn that had this very prompt. It would be its own best match."""
    typed = prompt.casefold().split()
    alike = browsing.exchanges_titled_like(ctx.store.history, ctx.view(), prompt)
    return next((each for each in alike if _prompt_of(each).casefold().split() == typed), None)


async def _in_other_projects(ctx: Context, prompt: str) -> list[Verdict]:
    view, query = ctx.view(), service.query_of(ctx, prompt)
    others = {peer for peer in await run_sync(browsing.peers, ctx.store) if peer not in view.peers}
    if view.everything or not (query and (others or ctx.backend_in_use)):
        return []
    # The server is asked about all projects, since it may know some that this computer does not.
    wider = ctx.view("all") if ctx.backend_in_use else replace(view, peers=(*others,), folders=(), team=False)
    found = (await service.recall(ctx, query, wider, 4 * MOST_ELSEWHERE, hurried=True)).ranked
    return [
        Verdict(item.entry, Silence.OTHER_PROJECT)
        for item in found
        if item.entry.peer not in (None, *view.peers)
        if item.level == "whole" and item.signals.get("strength", 1.0) >= STRONG
    ][:MOST_ELSEWHERE]


async def _asked_about(visit: Visit) -> list[Entry]:
    """The entries that the field ``about`` names, by an id or by their words. This project's come first."""

    def search(words: str) -> list[Entry]:
        found = list(visit.entries([words.strip("[]").lower()]).values())
        for view in (visit.view, EVERYTHING):
            found += browsing.memories(visit.here.stores(view), view, MOST_ASKED, words)
            exchanges = browsing.exchanges(visit.ctx.store.history, view, MOST_ASKED, words)
            found += [each.entry for each in exchanges]
        return list(dict.fromkeys(found))[:MOST_ASKED]

    if service.is_uri(about := visit["about"].strip()):
        return list(filter(None, [await service.by_id(visit.ctx, about, visit.ctx.view("all"))]))
    return await run_sync(search, about) if about else []


async def _explain(ctx: Context, prompt: str, sent: Exchange | None, tried: Preview, entry: Entry) -> Verdict:
    if shown := next((each for each in tried.shown if each.id == entry.id), None):
        return Verdict(entry, "A new session is given it.", shown.level)
    row = (await run_sync(browsing.exchange_rows, ctx.store.history, [entry.id])).get(entry.id)
    if sent and row and row.at >= sent.at:
        return Verdict(entry, "It is that prompt's own turn, or a later one.")
    known = next((why for item, why in tried.candidates if item.entry.id == entry.id), None)
    why = known or (await preview(ctx, prompt, before=sent.id if sent else "", about=entry)).why_not
    return Verdict(entry, why or "")
