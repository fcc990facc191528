"""The MCP sessions of the HTTP gateway: one Client each, in the project that it named.

Requests of the stateless protocol name no session, so those of one project share one.
"""

import math
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import anyio
from anyio.streams.memory import MemoryObjectReceiveStream, MemoryObjectSendStream

from ovmem.app import App
from ovmem.serve.client import Client
from ovmem.serve.handshake import Catalog, Handshake
from ovmem.serve.http_guard import HttpError
from ovmem.text import jsonrpc
from ovmem.text.jsonrpc import Message

MAX_SESSIONS = 256
MAX_IDLE_S = 3600.0

Sender = MemoryObjectSendStream[Message]
Replies = MemoryObjectReceiveStream[Message]


class HttpSession:
    def __init__(self, app: App, catalog: Catalog, project: str, *, stateless: bool) -> None:
        self.id = secrets.token_urlsafe(24)
        self.project = project
        self.stateless = stateless
        self.used_at = anyio.current_time()
        self._handshake = Handshake(catalog)
        self._client = Client(app, self._handshake, cwd=project, serves_hooks=False)
        # By request id; under None is the stream for notices that belong to no request.
        self._streams: dict[object, tuple[Sender, Handshake]] = {}

    @property
    def busy(self) -> bool:
        return bool(self._streams)

    def accept(self, message: Message) -> None:
        """Take a message that is owed no answer."""
        if (cancelled := jsonrpc.cancelled_id(message)) is not None:
            self._end(cancelled)
        if message.get("method") != "notifications/initialized":
            self._client.receive(message, lambda _: None)

    @contextmanager
    def request(self, message: Message) -> Iterator[Replies]:
        """Its progress, then its answer. Hanging up cancels only a stateless request."""
        key, handshake = message["id"], self._handshake
        if self.stateless:  # Another client may be using the same id.
            key, handshake = secrets.token_hex(8), Handshake(handshake.catalog)
        elif key in self._streams:
            raise HttpError(400, "A request with this id is still running.")
        with self._stream(key, handshake) as (sender, replies):

            def send(reply: Message) -> None:
                with suppress(anyio.ClosedResourceError):
                    sender.send_nowait(reply if "method" in reply else reply | {"id": message["id"]})

            if answer := handshake.answer(message):
                send(answer)
            else:
                self._client.receive(message | {"id": key}, send)
            yield replies

    @contextmanager
    def listen(self) -> Iterator[Replies]:
        self._end(None)  # A client that reconnects has given up its earlier stream.
        with self._stream(None, self._handshake) as (_, notices):
            yield notices

    def announce_tools(self) -> None:
        for key, (sender, handshake) in self._streams.items():
            if self.stateless or key is None:
                for notice in handshake.change_notices():
                    sender.send_nowait(notice)

    async def close(self) -> None:
        self._end(None)
        await self._client.finish(0)

    @contextmanager
    def _stream(self, key: object, handshake: Handshake) -> Iterator[tuple[Sender, Replies]]:
        sender, receiver = anyio.create_memory_object_stream[Message](math.inf)
        self._streams[key] = stream = sender, handshake
        with sender, receiver:
            try:
                yield sender, receiver
            finally:
                self.used_at = anyio.current_time()
                if self._streams.get(key) is stream:
                    del self._streams[key]
                if self.stateless:
                    self._client.cancel(key)

    def _end(self, key: object) -> None:
        if stream := self._streams.pop(key, None):
            stream[0].close()


class HttpSessions:
    """Few clients end their session, so the idle ones give way. A client that then gets 404 starts anew."""

    def __init__(self, app: App) -> None:
        self._app = app
        self.catalog = Catalog(app.env, app.host_name, http=True)
        self._watcher = Client(app, Handshake(self.catalog), serves_hooks=False)
        self._open: dict[str, HttpSession] = {}

    def open(self, project: str, *, stateless: bool = False) -> HttpSession:
        """A new session, or else the one that a project's ``stateless`` requests share."""
        self._watcher.note_activity()
        for session in self._open.values():
            if stateless and session.stateless and session.project == project:
                return session
        if len(self._open) >= MAX_SESSIONS:
            if not (idle := self._idle()):
                raise HttpError(503, f"{MAX_SESSIONS} sessions are busy.", {"Retry-After": "5"})
            self.end(min(idle, key=lambda session: session.used_at))
        session = HttpSession(self._app, self.catalog, project, stateless=stateless)
        self._open[session.id] = session
        return session

    def get(self, id: str | None) -> HttpSession:
        self._watcher.note_activity()
        if not id:
            raise HttpError(400, "Send initialize first, then its Mcp-Session-Id with every request.")
        if id not in self._open:
            raise HttpError(404, "That session has ended. Send initialize again.")
        self._open[id].used_at = anyio.current_time()
        return self._open[id]

    def end(self, session: HttpSession) -> None:
        del self._open[session.id]
        self._app.spawn(session.close)

    async def watch_tools(self) -> None:
        """One watcher serves all sessions: no project's files can change the tool list."""
        told = self.catalog.tools()

        def announce() -> None:
            nonlocal told
            if told != (tools := self.catalog.tools()):
                told = tools
                for session in self._open.values():
                    session.announce_tools()

        await self._watcher.watch_tools(announce)

    async def end_idle(self) -> None:
        while True:
            await anyio.sleep(MAX_IDLE_S / 10)
            for session in self._idle():
                if anyio.current_time() - session.used_at > MAX_IDLE_S:
                    self.end(session)

    async def aclose(self) -> None:
        async with anyio.create_task_group() as tasks:
            for session in self._open.values():
                tasks.start_soon(session.close)

    def _idle(self) -> list[HttpSession]:
        return [session for session in self._open.values() if not session.busy]
