"""One MCP client of the gateway. Each request runs in a task of its own and gets exactly one answer."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING

import anyio

from ovmem.app import App, Context
from ovmem.config.session_project import SessionProject
from ovmem.errors import OvmemError
from ovmem.serve.handshake import HOOK_TOOL, LATE_HOOKS, Handshake, completed, may_receive
from ovmem.text import jsonrpc
from ovmem.text.jsonrpc import Message

if TYPE_CHECKING:
    from ovmem.hooks.dispatch import Hooks
    from ovmem.serve.relay import Relay

Send = Callable[[Message], None]

MAX_IN_FLIGHT = 256
# After a client's last message, the pauses between looks at its settings and at a server that has not
# listed its tools. Then nothing wakes for it until its next message.
WATCH_PAUSES_S = (2.0, 2.0, 4.0, 8.0, 16.0)
RELIST_EVERY_S = 60.0


class Client:
    def __init__(
        self, app: App, handshake: Handshake, *, cwd: str | None = None, serves_hooks: bool = True
    ) -> None:
        self.hooks: Hooks | None = None  # Loaded by the first hook.
        self.app = app
        self._handshake = handshake
        self._cwd = cwd
        self._session_project: SessionProject | None = None
        self._serves_hooks = serves_hooks
        self._relay: Relay | None = None
        self._in_flight: dict[anyio.CancelScope, _Call] = {}
        self._next_listing = 0.0
        self._listed_for: object = None
        self._active = asyncio.Event()
        self._on_session: Callable[[tuple[str, str]], None] = lambda session: None
        self._session: tuple[str, str] | None = None

    @property
    def busy(self) -> bool:
        return bool(self._in_flight)

    def follow(self, session: tuple[str, str] | None, on_change: Callable[[tuple[str, str]], None]) -> None:
        """Carry on with an earlier core's session, and report each change of it: its id and folder."""
        self._session, self._on_session = session, on_change
        if session:
            self._load_hooks().resume(*session)

    def note_activity(self) -> None:
        self._active.set()

    def receive(self, message: Message, send: Send) -> None:
        """Start on a message that is not the handshake's. ``send`` gets its progress and its answer."""
        self.note_activity()
        if message.get("method") == jsonrpc.CANCELLED:
            return self.cancel(jsonrpc.cancelled_id(message))
        call = _Call(message, send)
        if len(self._in_flight) >= MAX_IN_FLIGHT and message.get("params", {}).get("name") != HOOK_TOOL:
            return call.fail(
                jsonrpc.INTERNAL_ERROR, f"{MAX_IN_FLIGHT} calls are in flight already; wait for some."
            )
        scope = anyio.CancelScope()
        self._in_flight[scope] = call
        self.app.spawn(self._serve, call, scope)

    def cancel(self, request_id: object) -> None:
        for scope, call in self._in_flight.items():
            if call.needs_answer and call.message["id"] == request_id:
                call.needs_answer = False
                scope.cancel()

    async def watch_tools(self, on_change: Callable[[], None]) -> None:
        """Keep the catalog in step with the settings and the server, for as long as this runs."""
        if self._handshake.is_shim:  # It reads its tools once.
            return
        await self._update_tools(on_change)
        while True:
            self._active.clear()
            for pause_s in WATCH_PAUSES_S:
                await anyio.sleep(pause_s)
                await self._update_tools(on_change)
                if self._active.is_set():
                    break
            await self._active.wait()

    async def finish(self, timeout_s: float) -> None:
        """Let the calls in flight end; those that do not are answered with an error."""
        with anyio.move_on_after(timeout_s):
            while self._in_flight:
                await anyio.sleep(0.01)
        for scope, call in self._in_flight.items():
            call.fail(jsonrpc.INTERNAL_ERROR, "The gateway was closed before the answer came.")
            scope.cancel()
        if self.hooks:
            await self.hooks.capture.flush()
        if self._relay:
            await self._relay.aclose()

    async def _serve(self, call: _Call, scope: anyio.CancelScope) -> None:
        try:
            with scope:
                await self._dispatch(call)
        except Exception as error:
            call.fail(jsonrpc.INTERNAL_ERROR, self.app.explain(error))
        finally:
            del self._in_flight[scope]

    async def _dispatch(self, call: _Call) -> None:
        message = call.message
        params = message.get("params", {})
        tool = params.get("name") if message.get("method") == "tools/call" and call.needs_answer else None
        arguments = params.get("arguments") or {}
        if tool is not None and not (isinstance(tool, str) and isinstance(arguments, dict)):
            return call.fail(jsonrpc.INVALID_PARAMS, '"name" must be a string, and "arguments" an object.')
        if message.get("method") == LATE_HOOKS and self._serves_hooks and not call.needs_answer:
            for payload in params.get("payloads", ()):
                await self._hook(payload, late=True)
            return None
        if tool == HOOK_TOOL and self._serves_hooks:
            answer = await self._hook(arguments | {"_meta": jsonrpc.meta(message)})
            return call.send(jsonrpc.tool_result(message["id"], answer))
        if tool and self._handshake.catalog.is_ours(tool, shim=self._handshake.is_shim):
            return call.send(await self._own_tool(message["id"], tool, params))
        ctx = self._context(params)
        if (relay := self._relay_for(ctx)) and tool != HOOK_TOOL:
            await relay.forward(ctx, message, call.send)
            if tool:
                self.app.server_calls.append((tool, len(str(arguments)) + len(str(call.result))))
            if tool in ("forget", "edit", "write"):
                from ovmem.recall import extracted  # Other forwarded calls do not wait for this import.

                extracted.refresh_soon(ctx, changed=True)
            if call.failed:  # It may come back as another version.
                self._next_listing = 0.0
        elif message.get("method") == "tools/call":
            call.fail(jsonrpc.INVALID_PARAMS, f"Unknown tool {tool!r}: no OpenViking server serves it here.")
        else:
            call.fail(jsonrpc.METHOD_NOT_FOUND, "Method not found")

    async def _update_tools(self, on_change: Callable[[], None]) -> None:
        catalog = self._handshake.catalog
        with suppress(OvmemError):  # The next call or prompt says so.
            ctx = self._context({})
            config, relay = ctx.config, self._relay_for(ctx)
            if (config.settings, config.server) != self._listed_for:
                self._listed_for, self._next_listing = (config.settings, config.server), 0.0
                catalog.update(config)
                on_change()
            due = not self._next_listing or (
                self._active.is_set() and anyio.current_time() >= self._next_listing
            )
            if relay and due and catalog.tools():
                catalog.update(config, await relay.list_tools(config))
                self._next_listing = anyio.current_time() + RELIST_EVERY_S
                if not relay.backend.in_use:
                    relay.backend.record(None)
                on_change()

    def _load_hooks(self) -> Hooks:
        if not self.hooks:
            from ovmem.hooks.dispatch import Hooks  # A forwarded call does not wait for this import.

            self.hooks = Hooks(self.app)
        return self.hooks

    async def _hook(self, payload: Message, *, late: bool = False) -> str:
        hooks = self._load_hooks()
        answer = await hooks.run(payload, late=late)
        if (own := hooks.own) and (session := (own.session_id, own.cwd)) != self._session:
            self._session = session
            self._on_session(session)
        return answer

    async def _own_tool(self, request_id: object, name: str, params: Message) -> Message:
        from ovmem.hooks import given
        from ovmem.tools import handlers  # Nor for pydantic: 100 ms and 10 MB.

        arguments = params.get("arguments") or {}
        try:
            ctx = self._context(params)
        except OvmemError as error:
            return jsonrpc.tool_result(request_id, str(error), failed=True)
        self.app.shared.on_activity(ctx)
        try:
            result = await handlers.call(ctx, name, arguments)
        except OvmemError as error:
            result = handlers.Result(str(error), {}, failed=True)
        await given.note_call(ctx, name, arguments, result.text, result.data)
        return jsonrpc.tool_result(request_id, result.text, failed=result.failed)

    def _context(self, params: Message) -> Context:
        """That of the session which makes the call; until a hook names one, that of our own folder."""
        meta = params.get("_meta")
        if self.hooks and (ctx := self.hooks.context_for_call(meta if isinstance(meta, dict) else {})):
            return ctx
        ctx = self.app.context(self._cwd, session_project=self._session_project)
        self._session_project = ctx.session_project
        return ctx

    def _relay_for(self, ctx: Context) -> Relay | None:
        backend = ctx.backend if ctx.settings.enabled else None
        if backend and (not self._relay or self._relay.backend is not backend):
            from ovmem.serve.relay import Relay  # With no server, httpx is never loaded.

            self._relay = Relay(backend, self._handshake.client)
        return self._relay if backend else None


class _Call:
    """A message from the client, and whether it still needs an answer."""

    def __init__(self, message: Message, send: Send) -> None:
        self.message = message
        self.needs_answer = jsonrpc.is_request(message)
        self.failed = False
        self.result: object = ""
        self._send = send

    def send(self, reply: Message) -> None:
        if self.needs_answer and may_receive(self.message, reply):
            self._send(completed(self.message, reply))
            self.needs_answer = "method" in reply
            self.failed, self.result = "error" in reply, reply.get("result", "")

    def fail(self, code: int, text: str) -> None:
        self.send(jsonrpc.error(self.message.get("id"), code, text))
