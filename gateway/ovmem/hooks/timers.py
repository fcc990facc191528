"""Jobs that wait until a session has been quiet for a while."""

from collections.abc import Awaitable, Callable

import anyio

from ovmem.app import App


class Timers:
    def __init__(self, app: App) -> None:
        self._app = app
        self._waiting: dict[str, anyio.CancelScope] = {}

    def set(self, name: str, delay_s: float | None, job: Callable[[str], Awaitable[object]]) -> None:
        """Run ``job(name)`` after the delay, or never for None, in place of the one that was waiting."""
        if earlier := self._waiting.pop(name, None):
            earlier.cancel()
        if delay_s is not None:
            self._waiting[name] = scope = anyio.CancelScope()
            self._app.spawn(self._wait, scope, name, delay_s, job)

    async def _wait(
        self, scope: anyio.CancelScope, name: str, delay_s: float, job: Callable[[str], Awaitable[object]]
    ) -> None:
        with scope:
            await anyio.sleep(delay_s)
        if not scope.cancel_called:
            del self._waiting[name]
            await job(name)
