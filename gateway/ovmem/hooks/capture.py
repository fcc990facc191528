"""The events that save a conversation. They answer once it is on disk, and never wait for the network."""

import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial

import anyio
from anyio.to_thread import run_sync

from ovmem.app import App, Context
from ovmem.capture import off_record, recorder, resuming, tracking
from ovmem.capture.off_record import Privacy
from ovmem.errors import StoreError
from ovmem.hooks.conversation import Hook
from ovmem.hosts.interface import Moment
from ovmem.memories import filing

BETWEEN_SUMMARIES_S = 1800.0  # Or one busy session would use up the day's calls.
FILING_WAIT_S = 0.2
UNFILED_MESSAGES, UNFILED_CHARS = 300, 4_000
LEFT_OVER_DELAY_S = 1.0  # After the first prompt's recall.


class Capture:
    def __init__(self, app: App) -> None:
        self._app = app
        self._registered: dict[str, str | None] = {}  # The route that the outbox has for each open session.
        self._prompted: set[str] = set()
        self._latest_id = ""  # Of the session that was prompted last.
        self._unfiled: set[str] = set()
        self._filing, self._summaries = _Timers(app, self._file), _Timers(app, self.summarise)
        self._summarised_at: dict[str, float] = {}
        self._swept = False

    async def on_start(self, ctx: Context, hook: Hook) -> None:
        """A pause lasts until the user ends it, so it holds in a fork and after /clear."""
        parents = hook.event.parents
        if hook.event.text == "clear":  # Codex starts another gateway then, and leaves the old session open.
            parents = [self._latest_id] if self._latest_id else await run_sync(resuming.open_in_folder, ctx)
        if parents:
            await run_sync(resuming.inherit_pause, ctx, parents)

    async def on_prompt(self, ctx: Context, hook: Hook, *, repeated: bool) -> None:
        """A ``repeated`` prompt has the words of the turn that is under way."""
        name = hook.event.session.name
        self._summaries.cancel(name)
        if self._app.resident and not self._swept and ctx.host.summary_model(ctx.settings):
            self._swept = True
            self._app.spawn(self._summarise_left_over)

        if hook.event.text:
            await self._follow_privacy(ctx, hook)
        # Until a prompt has been searched by, even the session's own turns may be recalled.
        own = name if hook.conversation.searched else ""

        def note() -> str | None:
            route = tracking.route_for(ctx, hook.event.cwd)
            if route and self._registered.get(name) != route:
                tracking.register(ctx, route, hook.event.text)
                self._registered[name] = route
            if route and repeated:
                recorder.record(ctx, route)
                tracking.end_answered_turn(ctx)
            hook.turn = tracking.current_turn(ctx)
            if own in self._app.shared.unfiled_turns:
                filings = ctx.outbox.unfiled.of(name, last=UNFILED_MESSAGES)
                hook.unfiled = "\n".join(each.message.text[:UNFILED_CHARS] for each in filings)
            return route

        try:
            if await run_sync(note) is None:
                await self.hold(hook)
        except StoreError as error:
            hook.tell("disk", str(error), kind="failing")
        await self._await_ended_turns(own)

    async def hold(self, hook: Hook) -> None:
        """While the settings cannot tell what may be kept, the session is left to be read later."""
        session, conversation = hook.event.session, hook.conversation
        self._registered.pop(session.name, None)
        app, folder = self._app, hook.event.cwd
        await run_sync(
            tracking.hold, app, app.host_name, session, conversation.cwd, conversation.session_project, folder
        )

    async def save(self, ctx: Context, hook: Hook) -> None:
        """Put what has been said on disk. The history, the diary and delivery follow in the background."""
        event, name, moment = hook.event, hook.event.session.name, hook.event.moment
        close = moment in (Moment.END, Moment.SUBAGENT_STOP)

        def record() -> str | None:
            if route := tracking.OFF if tracking.began_off(ctx) else tracking.route_for(ctx, event.cwd):
                recorder.record(
                    ctx,
                    route,
                    messages=event.messages,
                    reply=event.text if moment is Moment.STOP else None,
                    commit=moment is Moment.COMPACT,
                    close=close,
                    folder=event.cwd or ctx.project.cwd,
                    scripted=event.scripted,
                )
                if not self._app.resident:
                    filing.file(ctx)
            return route

        try:
            if not (route := await run_sync(record)):
                return await self.hold(hook)
        except StoreError as error:
            return hook.tell("disk", str(error), kind="failing")
        hook.tell("disk", "")
        hook.outcome.saved = True
        self._registered[name] = route
        if close:
            del self._registered[name]
        if self._app.resident:
            self._schedule(ctx, name, moment)

    async def flush(self) -> None:
        for name in list(self._unfiled):
            await self._file(name)

    async def summarise(self, name: str) -> None:
        from ovmem.memories import summaries  # No prompt waits for this import.

        self._summaries.cancel(name)
        self._summarised_at[name] = time.time()
        await summaries.summarise(self._app, name)

    async def _follow_privacy(self, ctx: Context, hook: Hook) -> None:
        """Note whether this prompt is off the record, and tell the user. A resumed session is told again."""
        event, notices = hook.event, hook.outcome.notices
        before, first = off_record.present(ctx), event.session.name not in self._prompted
        if first:
            self._prompted.add(event.session.name)
            with suppress(StoreError):  # The next step reports it.
                resume = partial(resuming.resume, ctx, event.messages, is_new=not hook.conversation.turn)
                found, hook.copied_turns = await run_sync(resume)
                before = found if before is None else before
        privacy = (before or Privacy.ON_RECORD).after(event.text)
        if privacy or before:
            off_record.set_present(ctx, privacy)
        if privacy is Privacy.ONE_TURN or (
            Privacy.PAUSED in (privacy, before) and (first or privacy != before)
        ):
            notices.append(off_record.NOTICES[privacy])
        elif first and self._latest_id and off_record.is_paused(ctx, self._latest_id):
            notices.append(off_record.NEW_SESSION)
        self._latest_id = event.session.id

    def _schedule(self, ctx: Context, name: str, moment: Moment) -> None:
        self._unfiled.add(name)
        if moment is Moment.WORKING:  # It is filed with the rest of its turn.
            return self._filing.cancel(name)
        delay_s = ctx.host.filing_delay_s(ctx.settings)
        self._app.shared.unfiled_turns[name] = partial(self._file_now, name)
        self._filing.start(name, delay_s if moment is Moment.STOP else min(delay_s, 0.3))
        if moment is Moment.STOP and ctx.host.summary_model(ctx.settings):
            pause_s = self._summarised_at.get(name, 0.0) + BETWEEN_SUMMARIES_S - time.time()
            self._summaries.start(name, max(ctx.host.idle_s(ctx.settings), pause_s))

    async def _await_ended_turns(self, own: str) -> None:
        """So that a prompt sees what another session has just done. It does not wait for the ``own``."""
        due = [file_now() for name, file_now in list(self._app.shared.unfiled_turns.items()) if name != own]
        with anyio.move_on_after(FILING_WAIT_S):
            for done in due:
                await done.wait()

    def _file_now(self, name: str) -> anyio.Event:
        """The session's timer stays, since its transcript may still grow."""

        async def file() -> None:
            try:
                if record := await run_sync(self._app.outbox.sessions.get, name):
                    await run_sync(lambda: filing.file(filing.context_of(self._app, record)))
            finally:
                done.set()

        done = anyio.Event()
        del self._app.shared.unfiled_turns[name]
        self._app.spawn(file)
        return done

    async def _file(self, name: str) -> None:
        self._app.shared.unfiled_turns.pop(name, None)
        if name in self._unfiled:
            self._unfiled.remove(name)
            try:
                await run_sync(filing.catch_up, self._app, name)
            finally:
                self._app.wake_delivery(memories=False)

    async def _summarise_left_over(self) -> None:
        await anyio.sleep(LEFT_OVER_DELAY_S)
        from ovmem.memories import summaries

        await summaries.summarise_left_over(self._app)


class _Timers:
    """Runs a job for a session once it has been quiet for a while."""

    def __init__(self, app: App, job: Callable[[str], Awaitable[object]]) -> None:
        self._app, self._job = app, job
        self._waiting: dict[str, anyio.CancelScope] = {}

    def start(self, name: str, delay_s: float) -> None:
        """Replaces the session's timer, if it has one."""
        self.cancel(name)
        self._waiting[name] = scope = anyio.CancelScope()
        self._app.spawn(self._wait, scope, name, delay_s)

    def cancel(self, name: str) -> None:
        if scope := self._waiting.pop(name, None):
            scope.cancel()

    async def _wait(self, scope: anyio.CancelScope, name: str, delay_s: float) -> None:
        with scope:
            await anyio.sleep(delay_s)
        if not scope.cancel_called:
            del self._waiting[name]
            await self._job(name)
