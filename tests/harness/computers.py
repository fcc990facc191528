"""Three computers of one user, which do random things to their memories and must end up agreeing.

::

    play(folder, server.connection, seed=1, steps=200)

Each runs the real store, outbox and sync in this process. Before any request another computer may act, the
server may be down, the reply may be lost, a write may land later, or the process may be killed.
"""

import itertools
import random
import shutil
from collections import Counter
from contextlib import AsyncExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from unittest.mock import patch

import anyio

from ovmem.app import App, open_app
from ovmem.delivery import courier
from ovmem.errors import Fault, ServerError
from ovmem.memories import forgetting, storing
from ovmem.model import Entry
from ovmem.openviking.rest import Api
from tests.harness.home import Home

PEERS = (None, "shop", "blog")
CHECK_EVERY = 100
FEW = 8  # With few memories, two computers often pick the same.


class Killed(Exception):
    pass


class Computer:
    def __init__(self, home: Home, app: App):
        self.home, self.app = home, app
        app.cwd = str(home.path)
        self.ctx = app.context()
        self.offline = self.dead = self.syncing = False
        self.restored = False  # And has not synced since.
        self.unsure = False  # Killed between a file and its record, so it may think a removed text is news.
        self.typed: set[str] = set()  # By hand, since it last synced: ovmem has not seen them.

    def memories(self) -> list[Entry]:
        return self.ctx.store.bulk.snapshot().entries

    def holds(self) -> list[tuple]:
        return sorted(ascii(replace(memory, source="")) for memory in self.memories())


class World:
    def __init__(self, computers: list[Computer], seed: int):
        self.computers, self.dice = computers, random.Random(seed)
        self.counts = Counter()
        self.story: list[str] = []
        self.calm = False
        self.late = []
        self.written: dict[str, str] = {}  # Each text that nobody has dropped, with its memory's id.
        self.dropped: set[tuple[str, str]] = set()
        self.forgotten: set[str] = set()
        for computer in computers:
            api, bulk = computer.ctx.backend.api, computer.ctx.store.bulk
            api._request = partial(self._request, computer, partial(Api._request, api))
            bulk.apply = partial(self._apply, computer, bulk.apply)

    async def step(self) -> None:
        computer = self.dice.choice(self.computers)
        memories = computer.memories()
        weights = {self.sync: 36, self.push: 6, self.outage: 4, self.land: 2}
        if not computer.restored:
            weights[self.store] = 12 if len(memories) < FEW else 1
        if memories and not computer.restored:
            weights |= {self.edit: 10, self.edit_by_hand: 5, self.pin: 4, self.move: 3}
            weights |= {self.supersede: 2, self.forget: 4, self.delete_by_hand: 2}
        if not any(each.syncing for each in self.computers):
            weights |= {self.back_up: 1, self.restore: 1.5, self.wipe: 0.3}
        (action,) = self.dice.choices([*weights], [*weights.values()])
        self.counts[action.__name__] += 1
        memory = self.dice.choice(memories) if memories else None
        about = (memory.id, memory.peer, memory.text) if memory else ()
        self.story.append(f"{computer.home.path.name}{'*' * computer.syncing} {action.__name__} {about}")
        await action(computer, memory)

    async def check(self) -> None:
        self.calm = True
        while self.late:
            await self.land()
        for computer in self.computers * 3:
            await self.sync(computer)
        first, *others = self.computers
        assert all(other.holds() == first.holds() for other in others), "They differ."
        held = {(memory.id, memory.text) for memory in first.memories()}
        assert len({id for id, _ in held}) == len(first.memories()), "An id is there twice."
        due = {text for text, id in self.written.items() if id not in self.forgotten}
        assert not (lost := due - {text for _, text in held}), f"Lost: {lost}"
        back = {each for each in held if each in self.dropped or each[0] in self.forgotten}
        assert not back, f"Back from the dead: {back}"
        assert not await courier.Courier(first.app, forgetting.erase).finish_sync(first.ctx)
        api = first.ctx.backend.api
        listed = await api.ls((await api.identity()).root, recursive=True)
        copies = [await api.read(each.uri) for each in listed if "/notes/" in each.uri and not each.is_folder]
        assert sorted(copy.partition("\n\n")[2] for copy in copies) == sorted(text for _, text in held)
        self.counts["conflicts"] += sum("conflict:" in str(memory.tags) for memory in first.memories())
        self.calm = False

    async def sync(self, computer: Computer, _=None, erase=forgetting.erase) -> None:
        if computer.syncing:
            return
        computer.syncing = True
        computer.typed.clear()
        try:
            outcome = await courier.Courier(computer.app, erase).sync(computer.ctx)
            assert not (self.calm and outcome.error), outcome.error
            if erase and self.calm:
                computer.restored = computer.unsure = False
        except* Killed:
            self.counts["kills"] += 1
        computer.syncing = computer.dead = False

    async def push(self, computer, _) -> None:
        await self.sync(computer, erase=None)

    async def outage(self, computer, _) -> None:
        computer.offline = self.dice.random() < 0.35

    async def land(self, *_) -> None:
        if self.late:
            await self.late.pop(self.dice.randrange(len(self.late)))()

    async def store(self, computer, _, replaces=None) -> None:
        memory = storing.write(computer.ctx, self._text(), scope="global", replaces=replaces).memory
        self.written[memory.text] = memory.id

    async def supersede(self, computer, memory) -> None:
        await self.store(computer, None, replaces=memory)
        self._drop(computer, memory)

    async def edit(self, computer, memory) -> None:
        storing.update(computer.ctx, memory, replace(memory, text=(text := self._text()), title=""))
        self._drop(computer, memory, text)

    async def edit_by_hand(self, computer, memory) -> None:
        computer.ctx.store.update(memory, replace(memory, text=(text := self._text())))
        self._drop(computer, memory, text, by_hand=True)
        computer.typed.add(text)

    async def pin(self, computer, memory) -> None:
        storing.update(computer.ctx, memory, replace(memory, tags=tuple(sorted({*memory.tags} ^ {"pinned"}))))

    async def move(self, computer, memory) -> None:
        storing.update(computer.ctx, memory, replace(memory, peer=self.dice.choice(PEERS)))

    async def delete_by_hand(self, computer, memory) -> None:
        computer.ctx.store.remove(memory)
        self._drop(computer, memory, by_hand=True)

    async def forget(self, computer, memory) -> None:
        storing.retire(computer.ctx, memory, forgotten=True)
        self.forgotten.add(memory.id)
        self.written.pop(memory.text, None)

    async def back_up(self, computer, _) -> None:
        computer.app.outbox.close()
        shutil.rmtree(computer.home.path / "backup", ignore_errors=True)
        shutil.copytree(computer.home.openviking, computer.home.path / "backup")

    async def restore(self, computer, _) -> None:
        """The Markdown folder, with or without its times and the outbox. Only what was sent can survive."""
        backup = computer.home.path / "backup"
        if not (backup / "memory").exists():
            return
        self.calm = True
        for _ in range(2):
            await self.sync(computer)
        self.calm, computer.restored = False, True
        shutil.rmtree(computer.home.openviking / "memory")
        copy = self.dice.choice([shutil.copy, shutil.copy2])
        shutil.copytree(backup / "memory", computer.home.openviking / "memory", copy_function=copy)
        if self.dice.random() < 0.5 and (backup / "ovmem/outbox.sqlite").exists():
            computer.app.outbox.close()
            copy(backup / "ovmem/outbox.sqlite", computer.app.outbox.path)

    async def wipe(self, computer, _) -> None:
        if not any(each.restored for each in self.computers):
            api = computer.ctx.backend.api
            self.calm = True
            for each in await api.ls((await api.identity()).root, recursive=True):
                if not each.is_folder and ("/notes/" in each.uri or "/ovmem/" in each.uri):
                    await api.delete(each.uri)
            self.calm = False

    def _text(self) -> str:
        self.counts["texts"] += 1
        return f"Fact {self.dice.getrandbits(16)} is number {self.counts['texts']}."

    def _drop(self, computer: Computer, memory: Entry, text: str | None = None, *, by_hand=False) -> None:
        self.written.pop(memory.text, None)
        # In a restored folder, a text that came and went unseen looks like a new edit, which must be kept.
        if not (computer.unsure or (by_hand and memory.text in computer.typed)):
            self.dropped.add((memory.id, memory.text))
        if text:
            self.written[text] = memory.id

    def _kill(self, computer: Computer, chance: float) -> None:
        if computer.dead or (not self.calm and self.dice.random() < chance):
            computer.dead = True
            self.story.append(f"{computer.home.path.name} is killed")
            raise Killed

    def _apply(self, computer: Computer, apply, changes):
        self._kill(computer, 0.03)
        missed = apply(changes)
        was, computer.unsure = computer.unsure, True
        self._kill(computer, 0.03)
        computer.unsure = was
        return missed

    async def _request(self, computer: Computer, call, method: str, *arguments, **options):
        send = partial(call, method, *arguments, **options)
        if self.calm:
            return await send()
        if computer.offline:
            raise ServerError(Fault.UNREACHABLE, "Offline.")
        if "content/read" in arguments[0]:  # Reads run side by side, and the dice must not.
            return await send()
        if self.dice.random() < 0.08:
            await self.step()
        self._kill(computer, 0.01)
        if method != "GET" and self.dice.random() < 0.03:
            self.late.append(send)
            raise ServerError(Fault.TIMEOUT, "On its way.")
        result = await send()
        self._kill(computer, 0.01)
        if self.dice.random() < 0.01:
            raise ServerError(Fault.CUT, "The reply was lost.")
        return result


def play(folder: Path, connection: dict, *, seed: int, steps: int, until=()) -> Counter:
    """Gives how often each thing happened. Raises AssertionError if a promise is broken.

    It goes on past ``steps`` until each thing in ``until`` has happened.
    """

    async def run() -> Counter:
        async with AsyncExitStack() as stack:
            computers = []
            for name in "abc":
                home = stack.enter_context(Home(folder / name))
                home.ovcli(**connection)
                computers.append(Computer(home, await stack.enter_async_context(open_app(home.env))))
            world = World(computers, seed)
            for step in itertools.count(1):
                await world.step()
                if step % CHECK_EVERY == 0 or step == steps:
                    try:
                        await world.check()
                    except AssertionError as error:
                        error.add_note("\n".join([f"At step {step}, after:", *world.story]))
                        raise
                    world.story.clear()
                    if step >= steps and all(world.counts[name] for name in until):
                        return world.counts

    with patch("os.urandom", random.Random(seed).randbytes):  # The ids decide the order of requests.
        return anyio.run(run)
