"""When a session is summarised: once it is idle, again after a pause, and at its end."""

import time

from ovmem.app import App
from ovmem.capture.policy import summary_model
from ovmem.errors import ConfigError
from ovmem.hooks.events import Event
from ovmem.hooks.timers import Timers

# Or one busy session would use up the day's calls.
BETWEEN_SUMMARIES_S = 1800.0


class Summaries:
    def __init__(self, app: App) -> None:
        self._app = app
        self._timers = Timers(app)
        self._not_before: dict[str, float] = {}
        self._swept = False

    def is_on(self, event: Event) -> bool:
        try:
            return bool(summary_model(self._app.config(event.source.cwd), event.source.name))
        except ConfigError:  # Recall says so.
            return False

    def on_prompt(self, event: Event) -> None:
        self._timers.set(event.source.name, None, self._summarise)
        if self._app.resident and not self._swept and self.is_on(event):
            self._swept = True
            self._timers.set("", 1.0, lambda _: self._sweep(event.source.name))  # After the prompt's recall.

    def on_idle(self, event: Event, idle_s: float) -> None:
        if self._app.resident and self.is_on(event):
            pause_s = self._not_before.get(event.source.name, 0.0) - time.time()
            self._timers.set(event.source.name, max(idle_s, pause_s), self._summarise)

    async def finish(self, name: str) -> None:
        self._timers.set(name, None, self._summarise)
        await self._summarise(name)

    async def _summarise(self, name: str) -> None:
        from ovmem.memories import summaries as service  # No prompt waits for this import.

        self._not_before[name] = time.time() + BETWEEN_SUMMARIES_S
        await service.summarise(self._app, name)

    async def _sweep(self, beside: str) -> None:
        from ovmem.memories import summaries as service

        await service.summarise_left_over(self._app, beside)
