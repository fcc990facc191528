"""Forgetting waits a few seconds here, so that it can be undone.

The server does the waiting: a closed tab changes nothing, and what waits when `ovmem ui` ends is carried out.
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
class Deletion:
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


class Deletions:
    def __init__(self, app: App, say: Callable[[str], None]) -> None:
        self._app = app
        self._say = say
        self._all: dict[str, Deletion] = {}
        self._one_at_a_time = anyio.Lock()

    def add(self, what: str, hidden: Collection[str], steps: Sequence[Step]) -> None:
        if self.hidden().issuperset(hidden):  # Asked twice, it would outlast one undo.
            return
        deletion = Deletion(what, hidden, steps, time.monotonic() + UNDO_S)
        self._all[deletion.id] = deletion
        self._app.spawn(self._after_the_wait, deletion)

    def undo(self, id: str) -> None:
        if not (deletion := self._all.get(id)) or deletion.state != "waiting":
            raise InputError("It is too late to undo that.")
        del self._all[id]

    def dismiss(self, id: str) -> None:
        if (deletion := self._all.get(id)) and deletion.state == "done":
            del self._all[id]

    def shown(self) -> list[Deletion]:
        """One that needs reading stays until it is dismissed."""
        deletions = list(self._all.values())
        return [d for d in deletions if d.state != "done" or d.left_s or d.failures or d.removed or d.alike]

    def hidden(self) -> set[str]:
        return {key for each in list(self._all.values()) if each.state != "done" for key in each.hidden}

    async def finish(self) -> None:
        for deletion in list(self._all.values()):
            await self._carry_out(deletion)

    async def _after_the_wait(self, deletion: Deletion) -> None:
        await anyio.sleep(deletion.left_s)
        await self._carry_out(deletion)

    async def _carry_out(self, deletion: Deletion) -> None:
        async with self._one_at_a_time:
            if deletion.id not in self._all or deletion.state != "waiting":
                return
            deletion.state = "working"
            for step in deletion.steps:
                try:
                    deletion.note(await step())
                except Exception as error:  # The other things are to go all the same.
                    deletion.note(Forgotten(None, failures=[self._app.explain(error)]))
            deletion.state, deletion.until, deletion.steps = "done", time.monotonic() + SHOWN_S, ()
            for failure in deletion.failures:  # The tab may be closed by now.
                self._say(f"Not all of it was forgotten. {failure}")
