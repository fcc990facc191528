"""The view of recall: what the model was given, and what a prompt would be given."""

from anyio.to_thread import run_sync

from ovmem.page.visit import Visit
from ovmem.recall import service
from ovmem.recall.past import Question
from ovmem.recall.rendering import as_shown, render_block
from ovmem.store import browsing
from ovmem.store.given import REASONS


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
