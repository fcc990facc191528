"""When to deliver: one process at a time, with backoff, and following each commit to its end."""

import random
import time
import zlib
from dataclasses import dataclass
from datetime import UTC, datetime

import anyio
from anyio.to_thread import run_sync
from filelock import FileLock, Timeout

from ovmem.app import App, Context
from ovmem.delivery import mirror
from ovmem.delivery.sender import Sender
from ovmem.errors import Fault, ServerError
from ovmem.openviking.backend import Backend
from ovmem.outbox.queue import by_state
from ovmem.system import files, state

BUSY_POLL_S = 0.25
DOUBT_POLL_S = 1.0
TASK_POLL_S = 3.0
MAX_BACKOFF_S = 8.0
IDLE_POLL_S = 5.0  # Other processes queue things too, and may be gone before they are sent.


@dataclass(frozen=True)
class Round:
    again_in_s: float | None = None  # None when nothing more can be done for now.
    unsent: bool = False
    error: ServerError | None = None


def retry_delay_s(failures: int, *, jitter: float) -> float:
    return min(2.0 ** min(failures - 1, 9), MAX_BACKOFF_S) * (0.5 + jitter / 2)


def note_backlog(app: App, held_by: ServerError | None = None) -> None:
    """For the status line, which does not open the outbox."""
    state.write(
        app.env,
        "outbox",
        {
            **{str(k): n for k, n in by_state(app.outbox.queue.backlog()).items()},
            "held_by": str(held_by or ""),
        },
    )


class Courier:
    def __init__(self, app: App) -> None:
        self._app = app
        self._failures = 0
        self._stamps: dict[str, object] = {}
        self._opened: dict[Backend, set[str]] = {}

    async def run(self) -> None:
        """Deliver for as long as the process lives."""
        app = self._app
        while True:
            app.queued = anyio.Event()
            try:
                outcome = await self.deliver(app.context())
            except Exception as error:
                app.explain(error)
                await anyio.sleep(IDLE_POLL_S)
                continue
            with anyio.move_on_after(min(outcome.again_in_s or IDLE_POLL_S, 60)):
                # New work is no reason to try a failing server sooner.
                await (anyio.sleep_forever() if outcome.error else app.queued.wait())

    async def finish(self, ctx: Context) -> ServerError | None:
        """Deliver until nothing is left, or until the server fails in a way that waiting will not mend."""
        while (outcome := await self.deliver(ctx)).unsent:
            passing = outcome.error and (
                outcome.error.fault is Fault.CUT or 0 < outcome.error.retry_after_s <= 5
            )
            if outcome.error and (not passing or self._failures > 3):
                break
            await anyio.sleep(outcome.again_in_s or 0)
        return outcome.error

    async def deliver(self, ctx: Context) -> Round:
        """One round over every stream."""
        backend, outbox = ctx.backend, self._app.outbox
        if not backend or not outbox.exists():
            return Round()
        await run_sync(mirror.follow_edits, ctx, self._stamps)
        if not await run_sync(outbox.queue.has_work, backend.server.url):
            return Round()
        name = f"delivery-{zlib.crc32(backend.server.url.encode()):08x}"
        lock = FileLock(files.private_folder(self._app.data / "locks") / name, mode=0o600, thread_local=False)
        try:
            with lock.acquire(blocking=False):
                if (wait_s := await run_sync(outbox.logins.not_before, backend.server) - time.time()) > 0:
                    cause = f"{backend.server.url} asked for a pause of another {wait_s:.0f} s."
                    return Round(wait_s, True, ServerError(Fault.STATUS, cause, retry_after_s=wait_s))
                outcome = await self._round(ctx, backend)
        except Timeout:
            return Round(BUSY_POLL_S, unsent=True)
        except ServerError as error:
            outcome = await self._failed(ctx, backend, error)
        else:
            self._failures = 0
            backend.record_delivery()
        await run_sync(note_backlog, self._app, outcome.error)
        return outcome

    async def _round(self, ctx: Context, backend: Backend) -> Round:
        outbox, timeout_s = self._app.outbox, ctx.settings.capture_timeout_ms / 1000
        with backend.connection.deadline(timeout_s, "captureTimeoutMs"):
            identity = await backend.api.identity()
            if identity.is_root_key:
                await backend.api.probe(timeout_s)  # Its refusal says what to do.
        logins = await run_sync(outbox.logins.confirm, backend.server, identity.account, identity.user)
        sender = Sender(
            backend.api,
            outbox.queue,
            logins,
            timeout_s,
            self._opened.setdefault(backend, set()),
            ctx.settings.extraction_scope == "project",
        )
        failure, unsent = None, False
        try:
            for stream in await run_sync(outbox.queue.streams, logins):
                try:
                    unsent |= not await sender.drain(stream)
                except ServerError as error:
                    if (
                        error.fault in (Fault.UNREACHABLE, Fault.TIMEOUT)
                        or error.retry_after_s
                        or error.status == 429
                    ):
                        raise
                    failure = error  # It may be this stream's alone.
        finally:
            self._report(ctx, sender)
        if failure:
            raise failure
        with backend.connection.deadline(timeout_s, "captureTimeoutMs"):
            running = [
                await self._follow(ctx, backend, task) for task in await run_sync(outbox.queue.tasks, logins)
            ]
        return Round(DOUBT_POLL_S, unsent=True) if unsent else Round(TASK_POLL_S if any(running) else None)

    async def _follow(self, ctx: Context, backend: Backend, task_id: str) -> bool:
        """Whether the extraction is still running. The server forgets a finished one after a day."""
        task, queue = await backend.api.task(task_id), self._app.outbox.queue
        if task is None or task.status == "completed":
            await run_sync(queue.extracted, task_id)
        elif task.status in ("failed", "cancelled"):
            await run_sync(queue.extraction_failed, task_id, task.error or task.status)
            self._app.notices.append(
                f"The server could not extract memories from a conversation ({task.error}). "
                "Mend its model, then run `ovmem sync --retry`."
            )
        else:
            return True
        if task:
            state.write(self._app.env, "last-extraction", vars(task))
            ctx.log("delivery", "extraction", **vars(task))
        return False

    async def _failed(self, ctx: Context, backend: Backend, error: ServerError) -> Round:
        logins = self._app.outbox.logins
        if error.fault is Fault.AUTH:
            backend.record(error)
            await run_sync(logins.refuse, backend.server)
        if error.retry_after_s:
            await run_sync(logins.postpone, backend.server, time.time() + error.retry_after_s)
        ctx.log("delivery", "held", error=error)
        self._failures += 1
        return Round(
            error.retry_after_s or retry_delay_s(self._failures, jitter=random.random()), True, error
        )

    def _report(self, ctx: Context, sender: Sender) -> None:
        for reason in set(sender.set_aside):
            self._app.notices.append(f"An item was set aside: {reason} See `ovmem status`.")
            ctx.log("delivery", "set_aside", error=reason)
        if sender.commits:
            today, stats = datetime.now(UTC).date().isoformat(), state.read(self._app.env, "daily-stats")
            before = stats.get("archives", 0) if stats.get("date") == today else 0
            state.write(self._app.env, "daily-stats", {"date": today, "archives": before + sender.commits})
