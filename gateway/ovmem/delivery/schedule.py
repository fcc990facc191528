"""When a long-lived process delivers: one courier for each login and store, shared by all its sessions.

A courier sleeps until it is woken, a retry is due, or it is time to ask the server for news. It asks less
often the longer nobody has typed.
"""

import math
from collections.abc import Awaitable, Callable, Hashable

import anyio

from ovmem.app import App, Context
from ovmem.delivery.courier import Courier, Round
from ovmem.delivery.sync import Erase

SHORTEST_POLL_S, LONGEST_POLL_S = 30.0, 300.0
AFTER_PROMPT_S = 2.0  # So that the poll takes no time from the prompt's recall.
AFTER_FAULT_S = 5.0


class Couriers:
    """Its methods are for the event loop's thread. ``erase`` is as for a ``Courier``."""

    def __init__(self, erase: Erase | None = None) -> None:
        self._erase = erase
        self._running: dict[Hashable, _Schedule] = {}

    def attend(self, ctx: Context) -> None:
        """Say that a connection has opened, or that somebody has typed a prompt."""
        self._assign(ctx)
        if schedule := self._running.get(_key(ctx)):
            schedule.note_activity()

    def leave(self, app: App) -> None:
        """Say that a connection has ended. A courier stops with the last of its connections."""
        self._drop(lambda _, ctx: ctx.app is app)

    def wake(self, memories: bool) -> None:
        """Say that a turn was queued, or that ``memories`` have changed too."""
        for schedule in self._running.values():
            schedule.delivery.wake()
            if memories:
                schedule.sync.wake()

    def _assign(self, ctx: Context) -> None:
        """Put a connection's folder with the courier that its present settings call for."""
        key, place = _key(ctx), (ctx.app, ctx.project.cwd)
        self._drop(lambda other_key, other: other_key != key and (other.app, other.project.cwd) == place)
        if not key:
            return
        if key not in self._running:
            self._running[key] = _Schedule(Courier(ctx.app, self._erase), self._assign)
            ctx.app.spawn(self._running[key].run, lasting=True)
        contexts = self._running[key].contexts
        contexts.pop(place, None)
        contexts[place] = ctx

    def _drop(self, unwanted: Callable[[Hashable, Context], bool]) -> None:
        for key, schedule in list(self._running.items()):
            kept = {place: ctx for place, ctx in schedule.contexts.items() if not unwanted(key, ctx)}
            schedule.contexts = kept
            if not kept:
                self._running.pop(key).scope.cancel()


def _key(ctx: Context) -> Hashable:
    """Contexts with the same key share a courier. None without a server."""
    settings = ctx.settings
    choices = (settings.enabled, settings.sync_memories, settings.extraction_scope)
    return ctx.config.server and (ctx.config.server, ctx.config.storage_path, choices)


class _Schedule:
    """Runs one courier's two jobs. Neither waits for the other."""

    def __init__(self, courier: Courier, reassign: Callable[[Context], None]) -> None:
        self.contexts: dict[tuple[App, str], Context] = {}  # By connection and folder, the latest last.
        self.scope = anyio.CancelScope()
        self.delivery, self.sync, self._poll = _Pause(), _Pause(), _Pause()
        self._courier, self._reassign = courier, reassign
        self._active_at = anyio.current_time()
        self._news_due = True

    @property
    def ctx(self) -> Context:
        return next(reversed(self.contexts.values()))

    def note_activity(self) -> None:
        self._active_at = anyio.current_time()
        for pause in (self.delivery, self.sync, self._poll):
            pause.shorten()

    async def run(self) -> None:
        with self.scope:
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(self._repeat, self._courier.deliver_queue, self.delivery)
                tasks.start_soon(self._repeat, self._sync, self.sync)
                while True:
                    await self._poll.wait(SHORTEST_POLL_S, self._idle_s())
                    self._news_due = True
                    self.sync.wake()
                    self.delivery.wake()  # A command may have queued something, and left it.

    async def _sync(self, ctx: Context) -> Round:
        asking, self._news_due = self._news_due, False
        outcome = await self._courier.sync(ctx, asking=asking)
        self._news_due |= asking and outcome.unsent
        return outcome

    async def _repeat(self, job: Callable[[Context], Awaitable[Round]], pause: "_Pause") -> None:
        while self.contexts:
            ctx, pause.woken = self.ctx, False
            try:
                # The settings may have been edited since the session last called.
                self._reassign(ctx.app.context(ctx.project.cwd, session_project=ctx.session_project))
                outcome = await job(self.ctx) if self.contexts else Round()
            except Exception as error:
                ctx.app.explain(error)
                outcome = Round(AFTER_FAULT_S, unsent=True)
            delay_s = outcome.again_in_s or math.inf
            # New work is no reason to try a failing server sooner.
            await pause.wait(delay_s, delay_s * self._idle_s() / SHORTEST_POLL_S, wakeable=not outcome.error)

    def _idle_s(self) -> float:
        return anyio.current_time() - self._active_at


class _Pause:
    """The wait between two rounds of a job."""

    def __init__(self) -> None:
        self.woken = False
        self._wakeable = True
        self._shortest_end = 0.0
        self._scope = anyio.CancelScope()

    async def wait(self, shortest_s: float, idle_s: float, *, wakeable: bool = True) -> None:
        """Wait for ``idle_s``, or only for ``shortest_s`` if ``shorten`` is called."""
        self._wakeable, self._shortest_end = wakeable, anyio.current_time() + shortest_s
        if not (self.woken and wakeable):
            with anyio.move_on_after(max(shortest_s, min(LONGEST_POLL_S, idle_s))) as self._scope:
                await anyio.sleep_forever()

    def wake(self) -> None:
        self.woken = True
        if self._wakeable:
            self._scope.cancel()

    def shorten(self) -> None:
        soon = max(self._shortest_end, anyio.current_time() + AFTER_PROMPT_S)
        self._scope.deadline = min(self._scope.deadline, soon)
