"""Sends one stream of the outbox, exactly once, to a server that has no idempotency.

An item is marked as in doubt, on disk, before it is sent, and only a reply clears the mark. So
after a lost reply or a kill we never guess: we ask the server what it holds, and wait for a write
that may still be on its way before we send anything again.
"""

import time
from collections.abc import Sequence

from anyio.to_thread import run_sync

from ovmem.app import Context
from ovmem.errors import Fault, ServerError
from ovmem.openviking.backend import Backend
from ovmem.outbox.queue import Item

# How long a write may take to land after we hung up, and after the server itself said that it failed.
LATE_WRITE_S = 15.0
LATE_AFTER_ERROR_S = 4.0
STRIKES = 3
REFUSALS = (400, 404, 413, 415, 422)


class Sender:
    """Only the holder of the server's delivery lock may use one."""

    def __init__(self, ctx: Context, backend: Backend, logins: Sequence[str]) -> None:
        self.set_aside: list[str] = []  # The reasons.
        self.commits = 0
        self._api, self._opened, self._logins = backend.api, backend.opened_sessions, logins
        self._outbox, self._queue = ctx.outbox, ctx.outbox.queue
        self._timeout_s = ctx.settings.capture_timeout_ms / 1000
        self._project_only = ctx.settings.extraction_scope == "project"

    async def drain(self, stream: str) -> bool:
        """False when the stream has to wait for a write that may yet land."""
        while batch := await self._outbox.read(lambda: self._queue.next_batch(self._logins, stream)):
            with self._api.connection.deadline(self._timeout_s, "captureTimeoutMs"):
                if not batch[0].doubt_until:
                    await self._send(stream, batch)
                elif not await self._settle(stream, batch, batch[0].doubt_until):
                    return False
        return True

    async def _settle(self, stream: str, batch: list[Item], until: float) -> bool:
        now = time.time()
        if until > now + LATE_WRITE_S:  # Whoever sent it has hung up by now.
            until = now + LATE_WRITE_S
            await run_sync(self._queue.doubt, batch, until)
        if batch[0].kind == "message":
            held = await self._api.held(stream, [item.target for item in batch])
            await run_sync(self._queue.acknowledge, [item for item in batch if item.target in held])
            if len(held) == len(batch):
                return True
        if now < until and batch[0].kind != "commit":  # A repeated commit is harmless.
            return False
        await run_sync(self._queue.doubt, batch, None)
        return True

    async def _send(self, stream: str, batch: list[Item]) -> None:
        if batch[0].strikes >= STRIKES:  # Its last attempt has been settled, and did not arrive.
            return await self._put_aside(batch, "The server fails on it each time (HTTP 500).")
        try:
            if batch[0].kind == "message" and stream not in self._opened:
                await self._api.open_session(
                    stream, project_only=self._project_only and "peer_id" in batch[0].body
                )
                self._opened.add(stream)
            await self._post(stream, batch)
        except ServerError as error:
            self._opened.discard(stream)
            if not await self._is_about_the_items(stream, batch[0], error):
                raise
            if error.status in REFUSALS and len(batch) == 1 and batch[0].strikes + 1 >= STRIKES:
                await self._put_aside(batch, error.cause)
            else:
                await run_sync(self._queue.strike, batch)

    async def _post(self, stream: str, batch: list[Item]) -> None:
        first = batch[0]
        uri = first.target if "://" in first.target else f"{(await self._api.identity()).root}/{first.target}"
        await run_sync(self._queue.doubt, batch, time.time() + self._timeout_s + LATE_WRITE_S)
        try:
            match first.kind:
                case "message":
                    messages = [item.body | {"source_message_ids": [item.target]} for item in batch]
                    await self._api.add_messages(stream, messages)
                case "delete":
                    await self._api.delete(uri)
                case "commit":
                    return await self._commit(stream, first)
        except ServerError as error:
            await run_sync(self._queue.doubt, batch, _doubt_until(error))
            raise
        await run_sync(self._queue.acknowledge, batch)

    async def _commit(self, stream: str, commit: Item) -> None:
        task = await self._api.commit(stream)
        if not task:  # An earlier commit went through and its reply was lost.
            task = next((task.id for task in await self._api.commit_tasks(stream)), None)
        await run_sync(self._queue.committed, commit, self._logins, stream, task)
        self.commits += 1

    async def _is_about_the_items(self, stream: str, item: Item, error: ServerError) -> bool:
        """Whether the server works, and refuses just these. An outage must set nothing aside."""
        if error.status in REFUSALS:
            await self._api.call("GET", "system/status")
            return True
        if error.status != 500 or item.kind != "message":
            return False
        try:
            await self._api.add_messages(stream, [])
        except ServerError as probe:
            return probe.status == 400
        return True

    async def _put_aside(self, batch: list[Item], reason: str) -> None:
        await run_sync(self._queue.set_aside, batch, reason)
        self.set_aside.append(reason)


def _doubt_until(error: ServerError) -> float | None:
    if error.fault is Fault.UNREACHABLE or (300 <= error.status < 500 and error.status not in (408, 409)):
        return None
    answered = error.fault is Fault.GARBLED or error.status in (409, 500, 503)
    return time.time() + (LATE_AFTER_ERROR_S if answered else LATE_WRITE_S)
