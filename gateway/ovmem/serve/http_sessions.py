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
from ovmem.serve.http_guard import Refusal
from ovmem.text.jsonrpc import Message

MAX_SESSIONS = 256
MAX_IDLE_S = 3600.0

Replies = MemoryObjectReceiveStream[Message]


class HttpSession:
    def __init__(self, app: App, catalog: Catalog, project: str) -> None:
        self.id = secrets.token_urlsafe(24)
        self.project = project
        self.shared = False
        self.handshake = Handshake(catalog)
        self.used_at = anyio.current_time()
        self._client = Client(app, self.handshake, cwd=project, serves_hooks=False)
        # By request id; under None is the stream for notices that belong to no request.
        self._streams: dict[object, MemoryObjectSendStream[Message]] = {}
        self._listeners: dict[object, Handshake] = {None: self.handshake}  # By the key of their stream.

    @property
    def busy(self) -> bool:
        return bool(self._streams)

    def accept(self, message: Message) -> None:
        """Take a message that is owed no answer."""
        if message.get("method") == "notifications/cancelled":
            cancelled = message.get("params", {}).get("requestId")
            if isinstance(cancelled, str | int):
                self._end(cancelled)
        if message.get("method") != "notifications/initialized":
            self._client.receive(message, lambda _: None)

    @contextmanager
    def request(self, message: Message) -> Iterator[Replies]:
        """Its progress, then its answer. A client that hangs up has not cancelled it, so it runs on."""
        if message["id"] in self._streams:
            raise Refusal(400, "A request with this id is still running.")
        with self._stream(message["id"]) as (sender, replies):

            def send(reply: Message) -> None:
                with suppress(anyio.ClosedResourceError):
                    sender.send_nowait(reply)

            if answer := self.handshake.answer(message):
                send(answer)
            else:
                self._client.receive(message, send)
            yield replies

    @contextmanager
    def stateless_request(self, message: Message) -> Iterator[Replies]:
        """Its progress, then its answer. Hanging up cancels it."""
        key = secrets.token_hex(8)  # Another client may be using the same id.
        handshake = self._listeners[key] = Handshake(self.handshake.catalog)
        with self._stream(key) as (sender, replies):

            def send(reply: Message) -> None:
                with suppress(anyio.ClosedResourceError):
                    sender.send_nowait(reply if "method" in reply else reply | {"id": message["id"]})

            try:
                if answer := handshake.answer(message):
                    send(answer)
                else:
                    self._client.receive(message | {"id": key}, send)
                yield replies
            finally:
                del self._listeners[key]
                self._client.cancel(key)

    @contextmanager
    def listen(self) -> Iterator[Replies]:
        self._end(None)  # A client that reconnects has given up its earlier stream.
        with self._stream(None) as (_, notices):
            yield notices

    def announce_tools(self) -> None:
        for key, handshake in self._listeners.items():
            if stream := self._streams.get(key):
                for notice in handshake.change_notices():
                    stream.send_nowait(notice)

    async def close(self) -> None:
        self._end(None)
        await self._client.finish(0)

    @contextmanager
    def _stream(self, key: object) -> Iterator[tuple[MemoryObjectSendStream[Message], Replies]]:
        sender, receiver = anyio.create_memory_object_stream[Message](math.inf)
        self._streams[key] = sender
        with sender, receiver:
            try:
                yield sender, receiver
            finally:
                self.used_at = anyio.current_time()
                if self._streams.get(key) is sender:
                    del self._streams[key]

    def _end(self, key: object) -> None:
        if stream := self._streams.pop(key, None):
            stream.close()


class HttpSessions:
    """Few clients end their session, so the idle ones give way. A client that then gets 404 starts anew."""

    def __init__(self, app: App) -> None:
        self._app = app
        self.catalog = Catalog(app.env, app.host_name, http=True)
        self._watcher = Client(app, Handshake(self.catalog), serves_hooks=False)
        self._open: dict[str, HttpSession] = {}

    def open(self, project: str) -> HttpSession:
        self._watcher.note_activity()
        if len(self._open) >= MAX_SESSIONS:
            if not (idle := self._idle()):
                raise Refusal(503, f"{MAX_SESSIONS} sessions are busy.", {"Retry-After": "5"})
            self.end(min(idle, key=lambda session: session.used_at))
        session = HttpSession(self._app, self.catalog, project)
        self._open[session.id] = session
        return session

    def shared(self, project: str) -> HttpSession:
        self._watcher.note_activity()
        for session in self._open.values():
            if session.shared and session.project == project:
                return session
        session = self.open(project)
        session.shared = True
        return session

    def get(self, id: str | None) -> HttpSession:
        self._watcher.note_activity()
        if not id:
            raise Refusal(400, "Send initialize first, then its Mcp-Session-Id with every request.")
        if id not in self._open:
            raise Refusal(404, "That session has ended. Send initialize again.")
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
