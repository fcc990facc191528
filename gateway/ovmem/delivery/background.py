"""A gateway's one background job: tidy up after earlier sessions, then deliver for as long as it runs."""

from datetime import date

import anyio
from anyio.to_thread import run_sync

from ovmem.app import App
from ovmem.capture import upkeep
from ovmem.delivery.courier import Courier
from ovmem.errors import OvmemError

# Other processes queue things too, and may be gone before they are sent.
IDLE_POLL_S = 5.0


async def run(app: App) -> None:
    courier = Courier(app)
    try:
        await run_sync(tidy, app)
    except OvmemError as error:
        app.notices.append(str(error))
    while True:
        app.queued = anyio.Event()
        try:
            outcome = await courier.deliver(app.config())
        except Exception as error:
            app.explain(error)
            await anyio.sleep(IDLE_POLL_S)
            continue
        with anyio.move_on_after(min(outcome.again_in_s or IDLE_POLL_S, 60)):
            # New work is no reason to try a failing server sooner.
            await (anyio.sleep_forever() if outcome.error else app.queued.wait())


def tidy(app: App) -> None:
    if app.outbox.exists():
        upkeep.finish_abandoned(app)
        app.outbox.sessions.prune()
    config = app.config()
    if config.settings.compaction_enabled:
        diary = app.store(config, searched=False).diary
        diary.compact(config.settings.compaction_max_diary_age_days, date.today())
