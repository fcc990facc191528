"""Forgetting waits a few seconds here, so that it can be undone.

The wait is the server's: a closed tab changes nothing, and what still waits at our end is carried out.
"""

import secrets
import time
from collections.abc import Awaitable, Callable, Collection, Sequence
from dataclasses import dataclass, field
from typing import Literal

import anyio

from ovmem.app import App
from ovmem.errors import InputError
from ovmem.memories.forgotten import Alike, Forgotten, Removed

UNDO_S = 8.0
SHOWN_S = 6.0  # How long the page says that it was done.

Step = Callable[[], Awaitable[Forgotten]]


@dataclass(eq=False)
class Wish:
    """One request to forget."""

    what: str
    hidden: Collection[str]  # The keys that the page leaves out meanwhile.
    steps: Sequence[Step]
    until: float  # When the wait is over, and after that, when the page stops telling of it.
    id: str = field(default_factory=lambda: secrets.token_hex(4))
    state: Literal["waiting", "working", "done"] = "waiting"
    failures: list[str] = field(default_factory=list)
    removed: list[Removed] = field(default_factory=list)  # What went along with it.
    alike: list[Alike] = field(default_factory=list)
    remains: list[str] = field(default_factory=list)

    @property
    def left_s(self) -> float:
        return max(self.until - time.monotonic(), 0)

    def note(self, outcome: Forgotten) -> None:
        gone = outcome.memory and outcome.memory.id
        self.failures = list(dict.fromkeys([*self.failures, *outcome.failures]))
        self.removed = list(dict.fromkeys([*self.removed, *outcome.removed]))
        self.remains = list(dict.fromkeys([*self.remains, *outcome.remains]))
        self.alike = [each for each in dict.fromkeys([*self.alike, *outcome.alike]) if each.id != gone]


class Wishes:
    def __init__(self, app: App, say: Callable[[str], None]) -> None:
        self._app = app
        self._say = say
        self._all: dict[str, Wish] = {}
        self._one_at_a_time = anyio.Lock()

    def add(self, what: str, hidden: Collection[str], steps: Sequence[Step]) -> None:
        if self.hidden().issuperset(hidden):  # Asked twice, it would outlast one undo.
            return
        wish = Wish(what, hidden, steps, time.monotonic() + UNDO_S)
        self._all[wish.id] = wish
        self._app.spawn(self._after_the_wait, wish)

    def undo(self, id: str) -> None:
        if not (wish := self._all.get(id)) or wish.state != "waiting":
            raise InputError("It is too late to undo that.")
        del self._all[id]

    def dismiss(self, id: str) -> None:
        if (wish := self._all.get(id)) and wish.state == "done":
            del self._all[id]

    def shown(self) -> list[Wish]:
        """One that needs reading stays until it is dismissed."""
        wishes = list(self._all.values())
        return [w for w in wishes if w.state != "done" or w.left_s or w.failures or w.removed or w.alike]

    def hidden(self) -> set[str]:
        return {key for wish in list(self._all.values()) if wish.state != "done" for key in wish.hidden}

    async def finish(self) -> None:
        for wish in list(self._all.values()):
            await self._carry_out(wish)

    async def _after_the_wait(self, wish: Wish) -> None:
        await anyio.sleep(wish.left_s)
        await self._carry_out(wish)

    async def _carry_out(self, wish: Wish) -> None:
        async with self._one_at_a_time:
            if wish.id not in self._all or wish.state != "waiting":
                return
            wish.state = "working"
            for step in wish.steps:
                try:
                    wish.note(await step())
                except Exception as error:  # The other things are to go all the same.
                    wish.note(Forgotten(None, failures=[self._app.explain(error)]))
            wish.state, wish.until, wish.steps = "done", time.monotonic() + SHOWN_S, ()
            for failure in wish.failures:  # The tab may be closed by now.
                self._say(f"Not all of it was forgotten. {failure}")
