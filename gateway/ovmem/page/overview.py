"""The overview: what was kept by day, what it cost and what was used, and whether memory works."""

import datetime as dt
import json
import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from anyio.to_thread import run_sync

from ovmem.page.visit import Visit
from ovmem.serve.handshake import INSTRUCTIONS, Catalog
from ovmem.store import browsing

PERIODS = ("7", "30", "90")  # Days.
CHARS_PER_TOKEN = 4
LISTED_OPENED = 10


@dataclass(frozen=True)
class Chart:
    """Stacked bars, one for each day."""

    days: Sequence[str]
    series: Mapping[str, Counter[str]]  # By their labels, from the bottom up.

    @property
    def total(self) -> int:
        return sum(counts.total() for counts in self.series.values())

    @property
    def top(self) -> int:
        """A round number that no bar passes, and whose half is whole."""
        most = max(2, *(sum(counts[day] for counts in self.series.values()) for day in self.days))
        unit = 10 ** int(math.log10(most))
        step = unit if unit > 1 else 2
        return int(math.ceil(most / step) * step)


async def overview(visit: Visit) -> str:
    monitor = visit.site.monitor
    monitor.update(visit.here)
    # Taken together, so that a new status is never shown beside findings from before it.
    health = {"status": monitor.status, "failure": monitor.failure, "checkup": monitor.checkup}
    return await run_sync(_render, visit, health)


async def examine_all(visit: Visit) -> str:
    visit.site.monitor.examine(offline=False)
    return ""


def _render(visit: Visit, health: Mapping[str, object]) -> str:
    visit.leave_shared_place()
    ctx, view, today = visit.ctx, visit.view, dt.date.today()
    period = visit["days"] if visit["days"] in PERIODS else "30"
    days = [str(today - dt.timedelta(back)) for back in reversed(range(int(period)))]
    memories = browsing.memories_by_day(ctx.stores(view), view, days[0])
    exchanges = browsing.exchanges_by_day(ctx.store.history, view, days[0])
    given = ctx.app.given.days(view, days[0])
    tools = Catalog(ctx.app.env, ctx.host_name).tools()
    definition_chars = len(INSTRUCTIONS + json.dumps(tools, separators=(",", ":"))) if tools else 0
    tokens = {
        "Tool definitions": {day.day: day.sessions * definition_chars // CHARS_PER_TOKEN for day in given},
        "Briefings and recall": {day.day: day.chars // CHARS_PER_TOKEN for day in given},
        "Tool calls": {day.day: day.call_chars // CHARS_PER_TOKEN for day in given},
    }
    opened = ctx.app.given.most_opened(view, dt.datetime.fromisoformat(days[0]).timestamp(), LISTED_OPENED)
    return visit.render(
        "overview.html",
        periods=PERIODS,
        period=period,
        kept=Chart(days, {"Exchanges": exchanges, "Memories": memories}),
        cost=Chart(days, {part: Counter(counts) for part, counts in tokens.items()}),
        given=given,
        opened=opened,
        entries=visit.entries(list(opened)),
        **health,
    )
