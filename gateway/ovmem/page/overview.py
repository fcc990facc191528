"""The overview: what was kept and recalled by day, and whether memory works."""

import datetime as dt
import math
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import anyio
from anyio.to_thread import run_sync

from ovmem.app import open_app
from ovmem.doctor.exam import Exam, Finding
from ovmem.hosts import installation
from ovmem.page.visit import Checkup, Site, Visit
from ovmem.store import browsing
from ovmem.tools import health

PERIODS = ("7", "30", "90")  # Days.
CHARS_PER_TOKEN = 4
STATUS_KEPT_S = 10
DOCTOR_TIMEOUT_S = 5


@dataclass(frozen=True)
class Chart:
    """Stacked bars, one for each day."""

    days: Sequence[str]
    series: Mapping[str, Mapping[str, int]]  # By the noun for what each counts, from the bottom up.

    @property
    def top(self) -> int:
        """A round number that no bar passes, and whose half is whole."""
        most = max(2, *(sum(counts.get(day, 0) for counts in self.series.values()) for day in self.days))
        unit = 10 ** int(math.log10(most))
        step = unit if unit > 1 else 2
        return int(math.ceil(most / step) * step)


async def overview(visit: Visit) -> str:
    """The status and the doctor may take seconds, so they run apart and the page asks again."""
    site = visit.site
    if time.monotonic() > site.status_due:
        site.status_due = math.inf
        site.app.spawn(run_sync, _read_status, visit)
    if not site.checkup:
        _start_checkup(site, offline=True)
    return await run_sync(_render, visit)


async def examine_all(visit: Visit) -> str:
    if not visit.site.checkup or visit.site.checkup.ended:
        _start_checkup(visit.site, offline=False)
    return ""


def _render(visit: Visit) -> str:
    visit.leave_shared_place()
    ctx, view, today = visit.ctx, visit.view, dt.date.today()
    period = visit["days"] if visit["days"] in PERIODS else "30"
    days = [str(today - dt.timedelta(back)) for back in reversed(range(int(period)))]
    memories: Counter[str] = Counter()
    for store in ctx.stores(view):
        memories += browsing.memories_by_day(store, view, days[0])
    exchanges = browsing.exchanges_by_day(ctx.store.history, view, days[0])
    given = ctx.app.given.days(view, days[0])
    return visit.render(
        "overview.html",
        periods=PERIODS,
        period=period,
        kept=Chart(days, {"exchange": exchanges, "memory": memories}),
        recalled=Chart(days, {"entry": {day.day: day.entries for day in given}}),
        memories=memories.total(),
        exchanges=exchanges.total(),
        entries=sum(day.entries for day in given),
        prompts=sum(day.prompts for day in given),
        tokens=sum(day.chars for day in given) // CHARS_PER_TOKEN,
        status=visit.site.status,
        checkup=visit.site.checkup,
    )


def _read_status(visit: Visit) -> None:
    try:
        visit.site.status = health.status(visit.here)
    finally:
        visit.site.status_due = time.monotonic() + STATUS_KEPT_S


def _start_checkup(site: Site, *, offline: bool) -> None:
    site.checkup = checkup = Checkup(offline)

    async def examine() -> None:
        from ovmem.doctor import checks  # With the MCP SDK, which no other view needs.

        async with open_app({**site.app.env, **installation.variables(site.app.env)}) as app:
            app.cwd = site.app.cwd
            async for found in checks.examine(Exam(app, offline, DOCTOR_TIMEOUT_S)):
                checkup.findings.append(found)

    def run() -> None:
        """On a loop of its own, since most checks block."""
        try:
            anyio.run(examine)
        except Exception as error:
            checkup.findings.append(("Doctor", Finding("fail", site.app.explain(error))))
        checkup.ended = time.time()

    site.app.spawn(run_sync, run)
