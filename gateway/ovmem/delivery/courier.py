"""Rounds of delivery and of sync: one process at a time, with backoff, following each commit to its end."""

import json
import random
import time
import zlib
from collections.abc import Awaitable, Callable
from contextlib import AbstractContextManager, suppress
from datetime import UTC, datetime
from functools import partial
from typing import NamedTuple

import anyio
from anyio.to_thread import run_sync

from ovmem.app import App, Context
from ovmem.delivery import mirror
from ovmem.delivery.sender import Sender
from ovmem.delivery.server_files import ServerFiles
from ovmem.delivery.sync import Erase, Progress, Sync, Tally, account_of, has_work, scan
from ovmem.errors import Fault, ServerError
from ovmem.model import View
from ovmem.openviking import extraction
from ovmem.openviking.backend import Backend
from ovmem.openviking.rest import NOT_OFFERED, Identity, Json, allow
from ovmem.outbox.queue import State, by_state
from ovmem.system import locks, state
from ovmem.text.overlap import without_repeats
from ovmem.text.plural import counted

BUSY_POLL_S = 0.25
DOUBT_POLL_S = 1.0
TASK_POLL_S = 3.0
MAX_BACKOFF_S = 8.0
BRIEF_PAUSE_S, BRIEF_RETRIES = 5, 3  # What a command that waits for delivery puts up with.
TOLD_CONFLICTS = 3


class Round(NamedTuple):
    again_in_s: float | None = None  # None when nothing more can be done for now.
    unsent: bool = False
    error: ServerError | None = None
    locked: bool = False  # Another process is doing this job.


Job = Callable[[Context, Backend, Identity], Awaitable[Round]]


def retry_delay_s(failures: int, *, jitter: float) -> float:
    return min(2.0 ** min(failures - 1, 9), MAX_BACKOFF_S) * (0.5 + jitter / 2)


def note_backlog(app: App, held_by: ServerError | None = None) -> None:
    """Write down what waits and since when, for the status line, which does not open the outbox."""
    before = state.read(app.env, "outbox")
    counts = {str(name): count for name, count in by_state(app.outbox.queue.backlog()).items()}
    since = counts[State.WAITING] and (before.get("since") or time.time())
    after = counts | {"held_by": str(held_by or ""), "since": since}
    if not after.items() <= before.items():
        state.write(app.env, "outbox", after)


def local_only(ctx: Context) -> str:
    """What to tell the user of the memories that the server in use does not get; empty if there are none."""
    if not (kept := mirror.unshared(ctx, mirror.store_of(ctx).entries(View(everything=True)))):
        return ""
    return (
        f"Only on this computer: {counted(len(kept), 'memory')}, typed by hand or stored without this server."
        " `ovmem sync --all` sends them."
    )


class Courier:
    """With ``erase``, which forgets a memory here, it also takes in what other computers have changed."""

    def __init__(self, app: App, erase: Erase | None = None) -> None:
        self.tally = Tally()
        self._app = app
        self._erase = erase
        self._failures: dict[str, int] = {}  # In a row, by job.
        self._held_by: dict[str, ServerError | None] = {}
        self._told: set[str] = set()

    async def finish(self, ctx: Context, progress: Progress | None = None) -> ServerError | None:
        """Deliver until nothing is left, or until the server fails in a way that waiting will not mend."""
        error = await self._finish(ctx, lambda: self.deliver_queue(ctx))
        if error and _is_outage(error):
            return error
        return await self.finish_sync(ctx, progress) or error

    async def finish_sync(self, ctx: Context, progress: Progress | None = None) -> ServerError | None:
        """The same for the memories alone. It waits for a sync that another process has begun."""
        return await self._finish(ctx, lambda: self.sync(ctx, thorough=bool(self._erase), progress=progress))

    async def deliver(self, ctx: Context) -> Round:
        """One round over every stream, and one over the memories."""
        outcome = await self.deliver_queue(ctx)
        return outcome if outcome.error else await self.sync(ctx)

    async def deliver_queue(self, ctx: Context) -> Round:
        """One round over every stream."""
        backend, outbox = ctx.backend, self._app.outbox
        if not (backend and outbox.exists()):
            return Round()
        server = backend.server
        is_due, not_before = await outbox.read(
            lambda: (outbox.queue.has_work(server.url), outbox.logins.not_before(server))
        )
        if not is_due:
            return Round()
        with self._lock(f"delivery-{zlib.crc32(server.url.encode()):08x}") as ours:
            if not ours:
                return Round(BUSY_POLL_S, unsent=True, locked=True)
            return await self._attempt(ctx, backend, "delivery", not_before, self._send_streams)

    async def sync(
        self, ctx: Context, *, asking: bool = True, thorough: bool = False, progress: Progress | None = None
    ) -> Round:
        """One sync of memories, if one has changed here or we are ``asking`` the server for news.

        A thorough one lists the whole server.
        """
        if not (backend := ctx.backend_in_use):
            return Round()
        outbox, erase = self._app.outbox, self._erase if ctx.settings.sync_memories else None
        asking = asking and bool(erase) and ctx.settings.enabled

        def look_for_work() -> bool:
            if ours and mirror.has_changed(ctx):
                scan(ctx, self._erase, self.tally)
            return asking or has_work(ctx)

        async def job(ctx: Context, backend: Backend, identity: Identity) -> Round:
            logins = await run_sync(outbox.logins.confirm, backend.server, identity.account, identity.user)
            login = await run_sync(ctx.copies.gather, logins)
            server = ServerFiles(backend.api, identity.root, ctx.settings.capture_timeout_ms / 1000)
            await Sync(ctx, server, login, erase, self.tally).run(thorough=thorough, progress=progress)
            if erase:
                await run_sync(self._add_notices, ctx)
            return Round()

        if not (asking or outbox.exists()):
            return Round()
        with self._lock("sync") as ours:
            if not await run_sync(look_for_work):
                return Round()
            if not ours:
                return Round(BUSY_POLL_S, unsent=True, locked=True)
            not_before = await run_sync(outbox.logins.not_before, backend.server)
            return await self._attempt(ctx, backend, "sync", not_before, job)

    async def _finish(self, ctx: Context, job: Callable[[], Awaitable[Round]]) -> ServerError | None:
        """Repeat ``job``. It waits for another process's lock only while that process gets something done."""
        limit_s = ctx.settings.capture_timeout_ms / 1000
        changes, checked_at = await run_sync(_changes_by_others, ctx), time.monotonic()
        while (outcome := await job()).unsent:
            if outcome.error and not self._is_worth_retrying(outcome.error):
                break
            if outcome.locked and time.monotonic() - checked_at > limit_s:
                if (latest := await run_sync(_changes_by_others, ctx)) == changes:
                    cause = f"Another ovmem process is delivering, and has done nothing for {limit_s:g} s."
                    fix = "Resume or end the session that is suspended."
                    return ServerError(Fault.TIMEOUT, cause, fix=fix)
                changes, checked_at = latest, time.monotonic()
            await anyio.sleep(outcome.again_in_s or 0)
        return outcome.error

    def _is_worth_retrying(self, error: ServerError) -> bool:
        is_brief = error.fault is Fault.CUT or 0 < error.retry_after_s <= BRIEF_PAUSE_S
        return is_brief and max(self._failures.values(), default=0) <= BRIEF_RETRIES

    def _lock(self, name: str) -> AbstractContextManager[bool]:
        return locks.held(self._app.data / "locks" / name, 0)

    async def _attempt(self, ctx: Context, backend: Backend, name: str, not_before: float, job: Job) -> Round:
        """Run ``job`` unless the server has asked for a pause, and record how it ends."""
        if (wait_s := not_before - time.time()) > 0:
            cause = f"{backend.server.url} asked for a pause of another {wait_s:.0f} s."
            return Round(wait_s, True, ServerError(Fault.STATUS, cause, retry_after_s=wait_s))
        try:
            outcome = await job(ctx, backend, await _identity(ctx, backend))
        except ServerError as error:
            outcome = await self._failed(ctx, backend, name, error)
        else:
            self._failures.pop(name, None)
            backend.record_delivery()
        self._held_by[name] = outcome.error
        await run_sync(note_backlog, ctx.app, next(filter(None, self._held_by.values()), None))
        return outcome

    def _add_notices(self, ctx: Context) -> None:
        """Tell of each conflict once in a process, and once for each server of what it does not get."""
        news = [notice for notice in mirror.conflicts(ctx) if notice not in self._told]
        self._told.update(news)
        if len(news) > TOLD_CONFLICTS:
            news[TOLD_CONFLICTS:] = [
                f"{len(news) - TOLD_CONFLICTS} more have a tag that starts with {mirror.CONFLICT}"
            ]
        if ctx.app.resident and not ctx.copies.state(account := account_of(ctx)).get("told"):
            news += filter(None, [local_only(ctx)])
            ctx.copies.update_state(account, told=True)
        ctx.app.notices += news

    async def _send_streams(self, ctx: Context, backend: Backend, identity: Identity) -> Round:
        outbox, timeout_s = self._app.outbox, ctx.settings.capture_timeout_ms / 1000

        def prepare() -> tuple[list[str], list[str], list[str]]:
            own = outbox.logins.confirm(backend.server, identity.account, identity.user)
            _leave_out_stored(ctx, own)
            return own, outbox.queue.streams(own), outbox.queue.tasks(own)

        logins, streams, tasks = await run_sync(prepare)
        sender = Sender(ctx, backend, logins)
        failure, unsent = None, False
        try:
            for stream in streams:
                try:
                    unsent |= not await sender.drain(stream)
                except ServerError as error:
                    if _is_outage(error):
                        raise
                    failure = error  # It may be this stream's alone.
        finally:
            self._report(ctx, sender)
        if failure:
            raise failure
        if sender.commits:
            tasks = await run_sync(outbox.queue.tasks, logins)
        with backend.connection.deadline(timeout_s, "captureTimeoutMs"):
            running = [await self._is_extracting(ctx, backend, task) for task in tasks]
        return Round(DOUBT_POLL_S, unsent=True) if unsent else Round(TASK_POLL_S if any(running) else None)

    async def _is_extracting(self, ctx: Context, backend: Backend, task_id: str) -> bool:
        """Whether the extraction is still running. The server forgets a finished one after a day."""
        task, queue = await backend.api.task(task_id), self._app.outbox.queue
        if task is None or task.status == "completed":
            if task and task.memories:
                # A server that withholds its archives must not hold up delivery.
                with allow(*NOT_OFFERED), suppress(json.JSONDecodeError):
                    await _delete_if_forgotten(ctx, backend, task.session)
            await run_sync(queue.extracted, task_id)
        elif task.status in ("failed", "cancelled"):
            await run_sync(queue.extraction_failed, task_id, task.error or task.status)
            ctx.app.notices.append(
                f"The server could not extract memories from a conversation ({task.error}). "
                "Mend its model, then run `ovmem sync --retry`."
            )
        else:
            return True
        if task:
            state.write(ctx.app.env, "last-extraction", task._asdict())
            ctx.log("delivery", "extraction", **task._asdict())
        return False

    async def _failed(self, ctx: Context, backend: Backend, name: str, error: ServerError) -> Round:
        logins = self._app.outbox.logins
        if error.fault is Fault.AUTH:
            backend.record(error)
            await run_sync(logins.refuse, backend.server)
        if error.retry_after_s:
            await run_sync(logins.postpone, backend.server, time.time() + error.retry_after_s)
        ctx.log(name, "held", error=error)
        self._failures[name] = failures = self._failures.get(name, 0) + 1
        return Round(error.retry_after_s or retry_delay_s(failures, jitter=random.random()), True, error)

    def _report(self, ctx: Context, sender: Sender) -> None:
        for reason in set(sender.set_aside):
            ctx.app.notices.append(f"An item was set aside: {reason} See `ovmem status`.")
            ctx.log("delivery", "set_aside", error=reason)
        if sender.commits:
            today, stats = datetime.now(UTC).date().isoformat(), state.read(ctx.app.env, "daily-stats")
            before = stats.get("archives", 0) if stats.get("date") == today else 0
            state.write(ctx.app.env, "daily-stats", {"date": today, "archives": before + sender.commits})


async def _identity(ctx: Context, backend: Backend) -> Identity:
    timeout_s = ctx.settings.capture_timeout_ms / 1000
    with backend.connection.deadline(timeout_s, "captureTimeoutMs"):
        identity = await backend.api.identity()
        if identity.is_root_key:
            await backend.api.probe(timeout_s)  # Its refusal says what to do.
    return identity


def _is_outage(error: ServerError) -> bool:
    """Whether any other request would fail now too."""
    return error.fault in (Fault.UNREACHABLE, Fault.TIMEOUT) or error.status == 429 or error.retry_after_s > 0


def _leave_out_stored(ctx: Context, logins: list[str]) -> None:
    """Take what is stored as a memory out of its turn, or the server would extract a second copy of it."""
    if turns := ctx.outbox.queue.waiting_turns(logins):
        for memory in mirror.store_of(ctx).of_turns(turns):
            ctx.outbox.queue.rewrite_turn(memory.turn, partial(without_repeats, statement=memory.text))


async def _delete_if_forgotten(ctx: Context, backend: Backend, session: str) -> None:
    """Delete what the server has just extracted from turns that were forgotten after it got them."""
    outbox, history = ctx.outbox, mirror.store_of(ctx).history
    if not (turns := await run_sync(lambda: history.forgotten() & {*outbox.turns.of(session)})):
        return
    messages = [json.loads(line) for line in await backend.api.session_lines(session, ".") or ()]

    def is_forgotten(message: Json) -> bool:
        seen = (outbox.sessions.seen(id) for id in message.get("source_message_ids") or ())
        return any(each and each.turn in turns for each in seen)

    forgotten = await run_sync(lambda: list(filter(is_forgotten, messages)))
    said = [part.get("text", "") for message in forgotten for part in message.get("parts", ())]
    for memory in (await extraction.made_from(backend.api, [session], said)).own if said else ():
        await backend.api.delete(memory.id)


def _changes_by_others(ctx: Context) -> object:
    """A value that changes whenever another process has written to the outbox."""
    return ctx.outbox.rows("PRAGMA data_version")
