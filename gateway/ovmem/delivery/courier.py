"""When to deliver: one process at a time, with backoff, and following each commit to its end."""

import random
import time
import zlib
from dataclasses import dataclass
from datetime import UTC, datetime

import anyio
from anyio.to_thread import run_sync
from filelock import FileLock, Timeout

from ovmem.app import App
from ovmem.config import Config
from ovmem.delivery import mirror
from ovmem.delivery.sender import Sender
from ovmem.errors import Fault, ServerError
from ovmem.openviking.backend import Backend
from ovmem.outbox.queue import by_state
from ovmem.system import files, state
from ovmem.system.debuglog import log

BUSY_POLL_S = 0.25
DOUBT_POLL_S = 1.0
TASK_POLL_S = 3.0
MAX_BACKOFF_S = 8.0


@dataclass(frozen=True)
class Round:
    again_in_s: float | None = None  # None when nothing more can be done for now.
    unsent: bool = False
    error: ServerError | None = None


def retry_delay_s(failures: int, *, jitter: float) -> float:
    return min(2.0 ** min(failures - 1, 9), MAX_BACKOFF_S) * (0.5 + jitter / 2)


def note_backlog(app: App, held_by: ServerError | None = None) -> None:
    """For the status line, which does not open the outbox."""
    state.write(app.env, "outbox", by_state(app.outbox.queue.backlog()) | {"held_by": str(held_by or "")})


class Courier:
    def __init__(self, app: App) -> None:
        self._app = app
        self._failures = 0
        self._stamps: dict[str, object] = {}
        self._opened: dict[Backend, set[str]] = {}

    async def finish(self, config: Config) -> ServerError | None:
        """Deliver until nothing is left, or until the server fails in a way that waiting will not mend."""
        while (outcome := await self.deliver(config)).unsent:
            passing = outcome.error and (
                outcome.error.fault is Fault.CUT or 0 < outcome.error.retry_after_s <= 5
            )
            if outcome.error and (not passing or self._failures > 3):
                break
            await anyio.sleep(outcome.again_in_s or 0)
        return outcome.error

    async def deliver(self, config: Config) -> Round:
        """One round over every stream."""
        backend, outbox = self._app.backend(config), self._app.outbox
        if not backend or not outbox.exists():
            return Round()
        store = self._app.store(config, searched=False)
        await run_sync(mirror.follow_edits, outbox, config, store, self._stamps)
        if not await run_sync(outbox.queue.has_work, backend.server.url):
            return Round()
        name = f"delivery-{zlib.crc32(backend.server.url.encode()):08x}"
        lock = FileLock(files.private_folder(self._app.data / "locks") / name, mode=0o600, thread_local=False)
        try:
            with lock.acquire(blocking=False):
                if (wait_s := await run_sync(outbox.logins.not_before, backend.server) - time.time()) > 0:
                    cause = f"{backend.server.url} asked for a pause of another {wait_s:.0f} s."
                    return Round(wait_s, True, ServerError(Fault.STATUS, cause, retry_after_s=wait_s))
                outcome = await self._round(config, backend)
        except Timeout:
            return Round(BUSY_POLL_S, unsent=True)
        except ServerError as error:
            outcome = await self._failed(config, backend, error)
        else:
            self._failures = 0
        await run_sync(note_backlog, self._app, outcome.error)
        return outcome

    async def _round(self, config: Config, backend: Backend) -> Round:
        outbox, timeout_s = self._app.outbox, config.settings.capture_timeout_ms / 1000
        with backend.connection.deadline(timeout_s, "captureTimeoutMs"):
            identity = await backend.api.identity()
            if identity.role == "root" and identity.auth_mode == "api_key":
                await backend.api.read(f"{identity.root}/profile.md")  # Its refusal says what to do.
        logins = await run_sync(outbox.logins.confirm, backend.server, identity.account, identity.user)
        sender = Sender(backend.api, outbox.queue, logins, timeout_s, self._opened.setdefault(backend, set()))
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
            self._report(config, sender)
        if failure:
            raise failure
        with backend.connection.deadline(timeout_s, "captureTimeoutMs"):
            running = [
                await self._follow(config, backend, task)
                for task in await run_sync(outbox.queue.tasks, logins)
            ]
        return Round(DOUBT_POLL_S, unsent=True) if unsent else Round(TASK_POLL_S if any(running) else None)

    async def _follow(self, config: Config, backend: Backend, task_id: str) -> bool:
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
            log(config, "delivery", "extraction", **vars(task))
        return False

    async def _failed(self, config: Config, backend: Backend, error: ServerError) -> Round:
        logins = self._app.outbox.logins
        if error.fault is Fault.AUTH:
            backend.record(error)
            await run_sync(logins.refuse, backend.server)
        if error.retry_after_s:
            await run_sync(logins.postpone, backend.server, time.time() + error.retry_after_s)
        log(config, "delivery", "held", error=error)
        self._failures += 1
        return Round(
            error.retry_after_s or retry_delay_s(self._failures, jitter=random.random()), True, error
        )

    def _report(self, config: Config, sender: Sender) -> None:
        for reason in set(sender.set_aside):
            self._app.notices.append(f"An item was set aside: {reason} See `ovmem status`.")
            log(config, "delivery", "set_aside", error=reason)
        if sender.commits:
            today, stats = datetime.now(UTC).date().isoformat(), state.read(self._app.env, "daily-stats")
            before = stats.get("archives", 0) if stats.get("date") == today else 0
            state.write(self._app.env, "daily-stats", {"date": today, "archives": before + sender.commits})
