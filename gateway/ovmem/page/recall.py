"""The view of recall: what the model was given, and what a prompt would be given."""

from anyio.to_thread import run_sync

from ovmem.hooks.recall import preview
from ovmem.page.visit import Visit
from ovmem.recall.ranking import Ranked
from ovmem.recall.rendering import as_shown
from ovmem.store import browsing


async def recall(visit: Visit) -> str:
    visit.leave_shared_place()
    if visit["q"].strip():
        return await _preview(visit)
    return await run_sync(_cards, visit)


def _cards(visit: Visit) -> str:
    latest = visit.site.app.given.latest(visit.view, visit.rows_needed)
    rows, more = visit.page_of(
        [each for each in latest if visit.hidden.isdisjoint((each.turn, each.session))]
    )
    ids = list({shown.id for given in rows for shown in given.shown})
    return visit.render(
        "recall.html",
        rows=rows,
        more=more,
        entries=visit.entries(ids),
        corrections=visit.corrections(ids),
        turns=browsing.exchange_rows(visit.ctx.store.history, [given.turn for given in rows]),
    )


async def _preview(visit: Visit) -> str:
    drawn = await preview(visit.ctx, visit["q"])
    entries = await run_sync(visit.entries, [shown.id for shown in drawn.shown])
    values = {
        "block": drawn.block,
        "shown": [(Ranked(entries[each.id], 1.0, {}), each) for each in drawn.shown if each.id in entries],
        "missed": [(item, as_shown(item)) for item, _ in drawn.candidates],
        "reason": drawn.silence,
        "failure": drawn.failure,
    }
    return await run_sync(lambda: visit.render("preview.html", **values))
