"""One MCP client of the gateway. Each request runs in a task of its own and gets exactly one answer."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

import anyio

from ovmem.app import App, Context
from ovmem.config.settled import Settled
from ovmem.errors import OvmemError
from ovmem.serve import stateless
from ovmem.serve.handshake import HOOK_TOOL, LATE_HOOKS, Handshake
from ovmem.text import jsonrpc
from ovmem.text.jsonrpc import Message

if TYPE_CHECKING:
    from ovmem.hooks.dispatch import Hooks
    from ovmem.serve.relay import Relay

Send = Callable[[Message], None]

MAX_IN_FLIGHT = 256
# How often the settings are looked at, and a server that has not listed its tools is asked again.
WATCH_EVERY_S = 2.0
RELIST_EVERY_S = 60.0


class Client:
    def __init__(
        self, app: App, handshake: Handshake, *, cwd: str | None = None, serves_hooks: bool = True
    ) -> None:
        self.hooks: Hooks | None = None  # Loaded by the first hook.
        self._app = app
        self._handshake = handshake
        self._cwd = cwd
        self._settled: Settled | None = None
        self._serves_hooks = serves_hooks
        self._relay: Relay | None = None
        self._in_flight: dict[anyio.CancelScope, _Call] = {}
        self._next_listing = 0.0

    def receive(self, message: Message, send: Send) -> None:
        """Start on a message that is not the handshake's. ``send`` gets its progress and its answer."""
        if message.get("method") == "notifications/cancelled":
            return self.cancel(message.get("params", {}).get("requestId"))
        call = _Call(message, send)
        if len(self._in_flight) >= MAX_IN_FLIGHT and message.get("params", {}).get("name") != HOOK_TOOL:
            return call.fail(
                jsonrpc.INTERNAL_ERROR, f"{MAX_IN_FLIGHT} calls are in flight already; wait for some."
            )
        scope = anyio.CancelScope()
        self._in_flight[scope] = call
        self._app.spawn(self._serve, call, scope)

    def cancel(self, request_id: object) -> None:
        for scope, call in self._in_flight.items():
            if call.owed and call.message["id"] == request_id:
                call.owed = False
                scope.cancel()

    async def watch_tools(self, notify: Send) -> None:
        """Keep the tool list in step with the settings and the server, for as long as this runs."""
        catalog, known = self._handshake.catalog, None
        while not self._handshake.is_shim:  # The shim reads its tools once.
            try:
                ctx = self._context({})
                config, relay = ctx.config, self._relay_for(ctx)
                if (config.settings, config.server) != known:
                    known, self._next_listing = (config.settings, config.server), 0.0
                    catalog.update(config)
                self._announce(notify)
                if relay and catalog.tools() and anyio.current_time() >= self._next_listing:
                    catalog.update(config, await relay.list_tools(config))
                    self._next_listing = anyio.current_time() + RELIST_EVERY_S
                    if not relay.backend.in_use:
                        relay.backend.record(None)
                    self._announce(notify)
            except OvmemError:  # The next call or prompt says so.
                pass
            await anyio.sleep(WATCH_EVERY_S)

    async def finish(self, patience_s: float) -> None:
        """Let the calls in flight end; those that do not are answered with an error."""
        with anyio.move_on_after(patience_s):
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
            call.fail(jsonrpc.INTERNAL_ERROR, self._app.explain(error))
        finally:
            del self._in_flight[scope]

    async def _dispatch(self, call: _Call) -> None:
        message = call.message
        params = message.get("params", {})
        tool = params.get("name") if message.get("method") == "tools/call" and call.owed else None
        arguments = params.get("arguments") or {}
        if tool is not None and not (isinstance(tool, str) and isinstance(arguments, dict)):
            return call.fail(jsonrpc.INVALID_PARAMS, '"name" must be a string, and "arguments" an object.')
        if message.get("method") == LATE_HOOKS and self._serves_hooks and not call.owed:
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
            if tool in ("forget", "edit", "write"):
                from ovmem.recall import extracted  # Other forwarded calls do not wait for this import.

                extracted.refresh_soon(ctx, changed=True)
            if call.failed:  # It may come back as another version.
                self._next_listing = 0.0
        elif message.get("method") == "tools/call":
            call.fail(jsonrpc.INVALID_PARAMS, f"Unknown tool {tool!r}: no OpenViking server serves it here.")
        else:
            call.fail(jsonrpc.METHOD_NOT_FOUND, "Method not found")

    async def _hook(self, payload: Message, *, late: bool = False) -> str:
        from ovmem.hooks.dispatch import Hooks  # A forwarded call does not wait for this import.

        self.hooks = self.hooks or Hooks(self._app)
        return await self.hooks.run(payload, late=late)

    async def _own_tool(self, request_id: object, name: str, params: Message) -> Message:
        from ovmem.tools import handlers  # Nor for pydantic: 100 ms and 10 MB.

        try:
            result = await handlers.call(self._context(params), name, params.get("arguments") or {})
        except OvmemError as error:
            return jsonrpc.tool_result(request_id, str(error), failed=True)
        return jsonrpc.tool_result(request_id, result.text, failed=result.failed)

    def _context(self, params: Message) -> Context:
        """That of the session which makes the call; until a hook names one, that of our own folder."""
        meta = params.get("_meta")
        if self.hooks and (ctx := self.hooks.context_for_call(meta if isinstance(meta, dict) else {})):
            return ctx
        ctx = self._app.context(self._cwd, settled=self._settled)
        self._settled = ctx.settled
        return ctx

    def _relay_for(self, ctx: Context) -> Relay | None:
        backend = ctx.backend if ctx.settings.enabled else None
        if backend and (not self._relay or self._relay.backend is not backend):
            from ovmem.serve.relay import Relay  # With no server, httpx is never loaded.

            self._relay = Relay(backend, self._handshake.client)
        return self._relay if backend else None

    def _announce(self, notify: Send) -> None:
        tools = self._handshake.tools()
        if self._handshake.listed not in (None, tools):
            for notice in self._handshake.change_notices():  # One that does not listen yet is told later.
                self._handshake.listed = tools
                notify(notice)


class _Call:
    """A message from the client, and whether it is still owed an answer."""

    def __init__(self, message: Message, send: Send) -> None:
        self.message = message
        self.owed = jsonrpc.is_request(message)
        self.failed = False
        self._send = send

    def send(self, reply: Message) -> None:
        if self.owed and stateless.may_receive(self.message, reply):
            self._send(stateless.completed(self.message, reply))
            self.owed = "method" in reply
            self.failed = "error" in reply

    def fail(self, code: int, text: str) -> None:
        self.send(jsonrpc.error(self.message.get("id"), code, text))
