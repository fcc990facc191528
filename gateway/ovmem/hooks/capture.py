"""The events that save a conversation. They answer once it is on disk, and never wait for the network."""

from collections.abc import Sequence
from dataclasses import replace

from anyio.to_thread import run_sync

from ovmem.app import App
from ovmem.capture import recorder, upkeep
from ovmem.capture.recorder import Source
from ovmem.errors import ConfigError, StoreError
from ovmem.hooks.events import Event
from ovmem.hooks.timers import Timers
from ovmem.text.typed import Said

# Claude Code writes its last reply up to 150 ms after Stop. And under `claude -p` the gateway is
# stopped within that time, so waiting keeps a request from being cut off.
SETTLE_S = 0.3


class Capture:
    def __init__(self, app: App) -> None:
        self._app = app
        self._registered: dict[str, str | None] = {}  # The route that the outbox has for each open session.
        self._settling: set[str] = set()
        self._timers = Timers(app)

    async def on_prompt(self, event: Event, prompt: str) -> None:
        name = event.source.name
        try:
            if name not in self._registered or self._registered[name] != self._route(event):
                await run_sync(self._register, event, prompt)
        except StoreError as error:
            event.tell("disk", str(error), kind="failing")

    async def on_turn(
        self,
        event: Event,
        *,
        messages: Sequence[Said] | None = None,
        reply: str = "",
        commit: bool = False,
        close: bool = False,
        settle_s: float | None = SETTLE_S,
    ) -> bool:
        """Whether the turn is on disk. The diary follows after ``settle_s``; for None, with the next."""

        def save() -> bool:
            source, route = self._source(event), self._route(event)
            if route is None:  # Left open, to be read when the settings are mended.
                self._register(event, "")
                return False
            config = self._app.config(source.cwd)
            recorder.record(
                self._app, config, source, route, messages=messages, reply=reply, commit=commit, close=close
            )
            self._registered[source.name] = route
            if close:
                del self._registered[source.name]
            if not self._app.resident:
                upkeep.write_diary(self._app, source.name)
            return True

        try:
            saved = await run_sync(save)
        except StoreError as error:
            event.tell("disk", str(error), kind="failing")
            return False
        event.tell("disk", "")
        if self._app.resident:
            self._settling.add(event.source.name)
            self._timers.set(event.source.name, settle_s, self._settle)
        return saved

    async def flush(self) -> None:
        for name in list(self._settling):
            await self._settle(name)

    async def _settle(self, name: str) -> None:
        if name in self._settling:
            self._settling.remove(name)
            try:
                await run_sync(upkeep.catch_up, self._app, name)
            finally:
                self._app.queued.set()

    def _register(self, event: Event, prompt: str) -> None:
        route = self._route(event)
        recorder.register(self._app, self._source(event), route, prompt)
        self._registered[event.source.name] = route

    def _route(self, event: Event) -> str | None:
        """None while the settings are broken."""
        source = event.source
        try:
            config = self._app.config(source.cwd)
        except ConfigError:
            return None
        return recorder.route_for(self._app, config, source.session_id, source.cwd, event.cwd)

    def _source(self, event: Event) -> Source:
        return (
            replace(event.source, owner=self._app.outbox.sessions.presence())
            if self._app.resident
            else event.source
        )
