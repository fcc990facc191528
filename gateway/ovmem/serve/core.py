"""The core: one process that serves all of a user's gateways and commands. It ends soon after the last."""

import asyncio
import gc
import importlib
import marshal
import math
import os
import secrets
import signal
import socket
import threading
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import anyio
from anyio.to_thread import run_sync

from ovmem.app import App, Context, Shared, open_app, open_shared
from ovmem.errors import OvmemError
from ovmem.hosts import registry
from ovmem.model import Entry
from ovmem.serve import link
from ovmem.serve.client import Client
from ovmem.serve.handshake import Catalog, Handshake
from ovmem.serve.starting import Listener
from ovmem.system import heap, processes
from ovmem.text import jsonrpc
from ovmem.text.jsonrpc import Message

if TYPE_CHECKING:
    from ovmem.delivery.schedule import Couriers

# Runs a command line for a connection, on a worker thread. Gives its status, stdout and stderr.
RunCommand = Callable[[App, Mapping[str, Any]], tuple[int, str, str] | None]

BACKGROUND_DELAY_S = 0.2  # The background job's imports would hold up the first call.
COLLECT_AFTER_OBJECTS = 10_000
FIRST_CONNECTION_S = 10.0
LINGER_S = 2.0  # For a SessionEnd hook, which comes after its gateway's end, and a script's next session.
HEARTBEAT_S = 1.0
MAX_COMMANDS = 8
LAST_CALLS_S = 3.0
LAST_DELIVERY_S = 10.0
GATEWAY_WAITS_S = 1.5  # How long an ending gateway waits for the last delivery.


def run(listener: Listener, run_command: RunCommand) -> None:
    def leave(status: int) -> None:
        listener.withdraw()
        processes.leave(status)

    async def serve() -> None:
        async with open_shared(Path(listener.data)) as shared:
            await Core(shared, run_command).listen(listener)
        leave(0)

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda received, _: leave(128 + received))
    heap.share_one_arena()
    anyio.run(serve)


def run_for_one(connection: socket.socket, data: str) -> None:
    """Serve one gateway, from a thread of its own process."""

    async def serve() -> None:
        channel = Channel(*await asyncio.open_connection(sock=connection))
        try:
            async with open_shared(Path(data)) as shared:
                await Core(shared).serve(channel)
        finally:
            await channel.flush()
            channel.close()

    heap.share_one_arena()
    anyio.run(serve)


class Channel:
    """The core's end of a link."""

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self.is_waiting: Callable[[], bool] = lambda: True  # While the client is, it gets heartbeats.
        self._reader, self._writer = reader, writer
        self._beating = False

    async def authenticate(self, listener: Listener) -> bytes | None:
        """Check the token and the proof that ``link`` describes. Gives the first frame's length."""
        if not secrets.compare_digest(await self._reader.readexactly(link.TOKEN_BYTES), listener.token):
            return None
        challenge = os.urandom(link.TOKEN_BYTES)
        self._writer.write(listener.answer + challenge)
        try:
            return await self._reader.readexactly(link.LENGTH_BYTES)
        finally:
            os.unlink(link.proof_file(listener.address_file, challenge))  # Raises unless it was made.

    async def receive(self, length: bytes | None = None) -> tuple[str, Any]:
        try:
            size = int.from_bytes(length or await self._reader.readexactly(link.LENGTH_BYTES))
            kind, value = marshal.loads(await self._reader.readexactly(size))
        except (OSError, EOFError):
            kind, value = "end", None
        if not self._beating:
            self._beating = True
            asyncio.get_running_loop().call_later(HEARTBEAT_S, self._beat)
        return kind, value

    def send(self, kind: str, value: object = None) -> None:
        """Never waits, so a suspended session holds up no other."""
        if not self._writer.is_closing():
            self._writer.write(link.encode(kind, value))

    def reply(self, request: Message, reply: Message) -> None:
        answers = None if "method" in reply else request.get("id")
        self.send("message", {"answers": answers, "line": jsonrpc.encode(reply)})

    def close(self) -> None:
        self._writer.close()

    async def flush(self) -> None:
        """Wait, but not for a suspended session, until all that was sent has left this process."""
        with anyio.move_on_after(LAST_DELIVERY_S), suppress(OSError):
            if not self._writer.is_closing():
                self._writer.transport.set_write_buffer_limits(0)
                await self._writer.drain()

    def _beat(self) -> None:
        self._beating = self.is_waiting() and not self._writer.is_closing()
        if self._beating:
            self.send("heartbeat")
            asyncio.get_running_loop().call_later(HEARTBEAT_S, self._beat)


class Core:
    def __init__(self, shared: Shared, run_command: RunCommand | None = None) -> None:
        self._shared = shared
        self._run_command = run_command
        self._gateways: dict[Client, str] = {}  # Each with its host's pid, if that host's hooks are commands.
        self._connections = 0
        # Apart from the other threads, since each command waits for some of those.
        self._commands = anyio.CapacityLimiter(MAX_COMMANDS)
        self._lifetime = anyio.CancelScope(deadline=anyio.current_time() + FIRST_CONNECTION_S)
        self._couriers: Couriers | None = None
        shared.on_activity = self._attend
        # Nobody reads our stderr, so an error that ends a thread or a callback is kept for the doctor.
        threading.excepthook = lambda failure: shared.report(failure.exc_value)
        shared.loop.set_exception_handler(lambda _, failure: shared.report(failure.get("exception")))

    async def listen(self, listener: Listener) -> None:
        """Until soon after the last connection has ended."""

        def accept(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
            self._shared.tasks.start_soon(self._accept, listener, Channel(reader, writer))

        server = await asyncio.start_server(accept, sock=socket.socket(fileno=listener.socket.detach()))
        listener.publish()
        with self._lifetime:
            await anyio.sleep_forever()
        listener.withdraw()
        server.close()

    async def serve(self, channel: Channel, length: bytes | None = None) -> None:
        """One connection. Its first frame says what it is for."""
        kind, request = await channel.receive(length)
        if kind == "gateway":
            await self._serve_gateway(channel, request)
        elif kind == "hook":
            await self._serve_hook(channel, request)
        elif kind == "command" and self._run_command:
            async with self._open(request) as app:
                channel.send(
                    "answer", await run_sync(self._run_command, app, request, limiter=self._commands)
                )
        elif kind == "pid":
            channel.send("answer", os.getpid())

    async def start_jobs(self, app: App) -> None:
        """What a gateway's start sets off: finishing earlier sessions, and delivery."""
        await anyio.sleep(BACKGROUND_DELAY_S)
        from ovmem.hooks import conversation
        from ovmem.memories import filing
        from ovmem.recall import extracted

        if not gc.get_freeze_count():
            gc.freeze()  # The modules are here to stay; no collection needs to walk them.
        gc.set_threshold(COLLECT_AFTER_OBJECTS)
        with suppress(OvmemError):
            extracted.refresh_soon(app.context())
        try:
            await run_sync(conversation.prune, app.env)
            await run_sync(filing.tidy, app)
        except Exception as error:  # No reason not to deliver.
            app.notices.append(app.explain(error))
        self._attend(app.context())
        self._shared.on_queued(False)

    async def _accept(self, listener: Listener, channel: Channel) -> None:
        if self._lifetime.cancel_called:
            return channel.close()
        self._connections, self._lifetime.deadline = self._connections + 1, math.inf
        try:
            length = None
            with anyio.move_on_after(FIRST_CONNECTION_S), suppress(OSError, EOFError):
                length = await channel.authenticate(listener)
            if length:
                await self.serve(channel, length)
        except Exception as error:
            self._shared.report(error)
        await channel.flush()
        channel.close()
        self._connections -= 1
        if not self._connections:
            self._lifetime.deadline = anyio.current_time() + LINGER_S

    async def _serve_gateway(self, channel: Channel, opening: Mapping[str, Any]) -> None:
        async with self._open(opening, resident=True) as app:
            app.presence = opening["presence"]
            handshake = Handshake(Catalog(app.env, app.host_name))
            handshake.client = opening["client"]
            client = Client(app, handshake)
            client.follow(opening.get("session"), partial(channel.send, "session"))
            channel.is_waiting = lambda: client.busy
            self._gateways[client] = str(opening["parent"])
            try:
                app.spawn(client.watch_tools, lambda: channel.send("tools", handshake.catalog.known))
                app.spawn(_warm_up, app, handshake)
                app.spawn(self.start_jobs, app)
                while (frame := await channel.receive())[0] != "end":
                    if frame[0] == "client":
                        handshake.client = frame[1]
                    else:
                        client.receive(frame[1], partial(channel.reply, frame[1]))
            finally:
                del self._gateways[client]
            channel.is_waiting = lambda: True
            await client.finish(LAST_CALLS_S)
            releasing = asyncio.get_running_loop().call_later(GATEWAY_WAITS_S, channel.close)
            await deliver_last(app)
            releasing.cancel()

    async def _serve_hook(self, channel: Channel, request: Mapping[str, Any]) -> None:
        from ovmem.serve import hook_command  # Most hosts have no hook commands but the last.

        def siblings() -> list[Client]:
            return [client for client, parent in self._gateways.items() if parent == request["parent"]]

        await hook_command.run_in_core(request, siblings, self._open, partial(channel.send, "answer"))

    @asynccontextmanager
    async def _open(self, caller: Mapping[str, Any], *, resident: bool = False) -> AsyncIterator[App]:
        env, host, cwd = caller["env"], caller["host"], caller["cwd"]
        async with open_app(env, host, cwd=cwd, resident=resident, shared=self._shared) as app:
            try:
                yield app
            finally:
                if self._couriers:
                    self._couriers.leave(app)

    def _attend(self, ctx: Context) -> None:
        if not self._couriers and ctx.config.server:
            from ovmem.delivery.schedule import Couriers  # 20 ms, which only a server needs.

            self._couriers = Couriers(_erase)
            self._shared.on_queued = self._couriers.wake
        if self._couriers:
            self._couriers.attend(ctx)


@asynccontextmanager
async def open_gateway(env: Mapping[str, str]) -> AsyncIterator[App]:
    """For a gateway that is its own core, as the HTTP one is."""
    async with open_app(env, resident=True) as app:
        app.spawn(Core(app.shared).start_jobs, app)
        yield app


def _erase(ctx: Context, gone: Entry | Sequence[str]) -> None:
    from ovmem.memories import forgetting  # Most sessions forget nothing.

    forgetting.erase(ctx, gone)


async def _warm_up(app: App, handshake: Handshake) -> None:
    """Load what the first prompt needs, the local model included, while the user is still typing it."""
    await anyio.sleep(BACKGROUND_DELAY_S)
    if registry.named(app.host_name).client in str(handshake.client.get("clientInfo")):
        importlib.import_module("ovmem.hooks.dispatch")
        importlib.import_module("ovmem.hooks.prompt")
        app.store(app.context().config)
        # Compiles the patterns of rules, which is 11 ms.
        importlib.import_module("ovmem.text.rules").cued("no, always add a test for it")


async def deliver_last(app: App) -> None:
    """Give what is queued a last chance. The rest waits for the next session."""
    with anyio.move_on_after(LAST_DELIVERY_S), suppress(OvmemError):
        if (ctx := app.context()).config.server:
            from ovmem.delivery.courier import Courier

            await Courier(app).finish(ctx)
