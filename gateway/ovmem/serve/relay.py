"""Forwards one client's messages to the server's /mcp, and turns each failure into one answer."""

import json
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

import anyio
from anyio.to_thread import run_sync

from ovmem.app import Context
from ovmem.config import Config
from ovmem.errors import Fault, ServerError, StoreError
from ovmem.openviking.backend import Backend
from ovmem.openviking.mcp import McpSession
from ovmem.text import jsonrpc
from ovmem.text.jsonrpc import Message
from ovmem.text.masking import mask

CHANGING_TOOLS = ("edit", "write", "forget")
FOLLOW_S = 3.0  # How long their answer waits for our files to follow.

CODES = {
    Fault.UNREACHABLE: jsonrpc.UNREACHABLE,
    Fault.CUT: jsonrpc.UNREACHABLE,
    Fault.AUTH: jsonrpc.UNREACHABLE,
    Fault.STATUS: jsonrpc.HTTP_ERROR,
    Fault.GARBLED: jsonrpc.BAD_REPLY,
    Fault.TIMEOUT: jsonrpc.TIMED_OUT,
}


class Relay:
    def __init__(self, backend: Backend, client: Message) -> None:
        self.backend = backend
        self._session = McpSession(backend.connection, client)

    async def forward(self, ctx: Context, message: Message, send: Callable[[Message], None]) -> None:
        """Nothing is ever sent twice, unless the server has said that it did not carry it out."""
        params = message.get("params", {})
        tool, arguments = params.get("name"), params.get("arguments")
        if not (
            tool in CHANGING_TOOLS and isinstance(arguments, dict) and isinstance(arguments.get("uri"), str)
        ):
            return await self._forward(ctx, message, send)
        # Other forwarded calls do not wait for these imports.
        from ovmem.delivery import mirror
        from ovmem.delivery.courier import Courier
        from ovmem.memories import forgetting

        uri, answers = arguments["uri"], list[Message]()
        if tool != "forget":
            with suppress(StoreError):
                uri = await run_sync(mirror.present_uri, ctx, uri)
        await self._forward(
            ctx,
            message | {"params": params | {"arguments": arguments | {"uri": uri}}},
            lambda reply: send(reply) if "method" in reply else answers.append(reply),
        )
        try:
            done = any(not _is_failure(answer) for answer in answers)
            if done and await run_sync(mirror.changed_on_server, ctx, uri, tool == "forget"):
                # Only a turn that asks to forget goes with what is forgotten.
                asker = ctx if tool == "forget" else replace(ctx, session=None)
                with anyio.move_on_after(FOLLOW_S):
                    await Courier(ctx.app, forgetting.erase).finish_sync(asker)
        except StoreError as error:
            ctx.app.notices.append(str(error))
        for answer in answers:
            send(answer)

    async def _forward(self, ctx: Context, message: Message, send: Callable[[Message], None]) -> None:
        config = ctx.config
        # With the peer header the server would refuse the other projects' URIs that recall has shown.
        peer = None if config.settings.recall_peer_scope == "all" else config.project.peer
        limit_s = config.settings.mcp_tool_call_timeout_ms / 1000
        try:
            with self.backend.connection.deadline(limit_s, "mcpToolCallTimeoutMs"):
                await self._session.send(
                    _masked(ctx, message), lambda reply: send(_without_keys(config, reply)), peer
                )
        except ServerError as error:
            if jsonrpc.is_request(message):
                details = self._details(config, error)
                send(jsonrpc.error(message["id"], CODES[error.fault], str(error), details))

    async def list_tools(self, config: Config) -> list[Message]:
        with self.backend.connection.deadline(config.settings.timeout_ms / 1000, "timeoutMs"):
            return await self._session.list_tools()

    async def aclose(self) -> None:
        await self._session.aclose()

    def _details(self, config: Config, error: ServerError) -> Message:
        server = self.backend.server
        details: Message = (
            {"status": error.status, "serverMessage": error.server_message}
            if error.status
            else {"cause": error.cause}
        )
        if error.fault is Fault.AUTH:
            details["credentialSource"] = server.key_source
        if error.fault is Fault.TIMEOUT:
            details |= {"timeoutMs": config.settings.mcp_tool_call_timeout_ms, "mcpUrl": server.mcp_url}
        return details


def _masked(ctx: Context, message: Message) -> Message:
    """``remember`` is a capture by another name."""
    params = message.get("params", {})
    if params.get("name") != "remember" or "arguments" not in params:
        return message
    return message | {"params": params | {"arguments": _mask_strings(params["arguments"], ctx.secrets)}}


def _mask_strings(value: object, secrets: tuple[str, ...]) -> object:
    match value:
        case str():
            return mask(value, secrets)
        case list():
            return [_mask_strings(item, secrets) for item in value]
        case dict():
            return {key: _mask_strings(item, secrets) for key, item in value.items()}
    return value


def _is_failure(reply: Message) -> bool:
    result = reply.get("result")
    return "error" in reply or (isinstance(result, dict) and bool(result.get("isError")))


def _without_keys(config: Config, reply: Message) -> Message:
    """A result goes through unchanged, but an error may quote the key."""
    if not _is_failure(reply):
        return reply
    text = json.dumps(reply, ensure_ascii=False)
    if not any(secret in text for secret in config.secrets):
        return reply
    return {
        key: _mask_strings(value, config.secrets) if key in ("error", "result") else value
        for key, value in reply.items()
    }
