"""An MCP session with the server, over streamable HTTP.

It opens with ``initialize``, which every OpenViking so far takes. A server that refuses that is asked
whether it speaks the stateless version instead, in which each request says who asks.
"""

import base64
import itertools
import json
from collections.abc import Callable, Iterator
from contextlib import aclosing, suppress

import anyio
import httpx
from httpx_sse import EventSource

from ovmem.errors import Fault, Refusal, ServerError
from ovmem.openviking import failures
from ovmem.openviking.connection import Connection
from ovmem.text import jsonrpc
from ovmem.text.jsonrpc import CAPABILITIES_KEY, CLIENT_KEY, OVMEM, STATELESS_VERSION, VERSION_KEY, Message

Receiver = Callable[[Message], None]

VERSION_HEADER, SESSION_HEADER = "mcp-protocol-version", "mcp-session-id"
ACCEPT = {"accept": "application/json, text/event-stream"}
DEFAULT_VERSION = "2025-06-18"
STATELESS = ACCEPT | {VERSION_HEADER: STATELESS_VERSION}
MAX_TOOL_PAGES = 100
MAX_CONTINUATIONS = 10
# A stream that is read to its end leaves the connection fit for the next request.
DRAIN_S = 0.5

_SUBJECTS = {"tools/call": "name", "prompts/get": "name", "resources/read": "uri"}


class McpSession:
    def __init__(self, connection: Connection, client: Message | None = None) -> None:
        """``client`` is what our own client said in ``initialize``."""
        self._connection, self._server = connection, connection.server
        self._client = client or {}
        self._headers: dict[str, str] | None = None  # A new dict for each handshake.
        self._schemas: dict[str, object] | None = None  # Each tool's input schema.
        self._opening = anyio.Lock()
        self._ids = (f"ovmem-{number}" for number in itertools.count(1))

    async def send(self, message: Message, receive: Receiver, peer: str | None = None) -> None:
        """Pass on all that the server sends back. A request gets its answer or a ServerError, never both."""
        headers = self._headers or await self._open()
        try:
            await self._send(message, receive, headers, peer)
        except ServerError as error:
            forgotten = SESSION_HEADER in headers and error.status in (400, 404)
            if not forgotten and error.refusal is not Refusal.PROTOCOL:
                raise
            if self._headers is headers:  # Otherwise another call has noticed already.
                self._headers = self._schemas = None
            await self._send(message, receive, await self._open(), peer)

    async def list_tools(self) -> list[Message]:
        tools: list[Message] = []
        params: Message = {}
        for _ in range(MAX_TOOL_PAGES):
            replies: list[Message] = []
            await self.send(self._request("tools/list", params), replies.append)
            page = self._result(replies[-1])
            tools += [tool for tool in page.get("tools", ()) if isinstance(tool, dict) and "name" in tool]
            if not page.get("nextCursor"):
                break
            params = {"cursor": page["nextCursor"]}
        self._schemas = {tool["name"]: tool.get("inputSchema") for tool in tools}
        return tools

    async def aclose(self) -> None:
        if self._headers and SESSION_HEADER in self._headers:
            with anyio.move_on_after(1), suppress(ServerError):
                async with self._connection.request("DELETE", self._server.mcp_url, headers=self._headers):
                    pass

    async def _open(self) -> dict[str, str]:
        async with self._opening:
            if self._headers is None:
                try:
                    self._headers = await self._initialize()
                except ServerError as error:
                    refused = error.status in (400, 404) or error.refusal is Refusal.PROTOCOL
                    if not refused or not await self._is_stateless():
                        raise
                    self._headers = dict(STATELESS)
            return self._headers

    async def _initialize(self) -> dict[str, str]:
        asked = self._client.get("protocolVersion", DEFAULT_VERSION)
        params = {
            "protocolVersion": DEFAULT_VERSION if asked == STATELESS_VERSION else asked,
            "capabilities": self._client.get("capabilities", {}),
            "clientInfo": OVMEM,
        }
        replies: list[Message] = []
        session = await self._post(self._request("initialize", params), replies.append, ACCEPT)
        version = str(self._result(replies[-1]).get("protocolVersion", DEFAULT_VERSION))
        headers = ACCEPT | {VERSION_HEADER: version}
        if session:
            headers[SESSION_HEADER] = session
        await self._post({"jsonrpc": "2.0", "method": "notifications/initialized"}, replies.append, headers)
        return headers

    async def _is_stateless(self) -> bool:
        replies: list[Message] = []
        with suppress(ServerError):
            await self._send_stateless(self._request("server/discover", {}), replies.append, None)
            return STATELESS_VERSION in (self._result(replies[-1]).get("supportedVersions") or ())
        return False

    async def _send(
        self, message: Message, receive: Receiver, headers: dict[str, str], peer: str | None
    ) -> None:
        if headers != STATELESS:
            await self._post(_unstamped(message), receive, headers, peer)
        elif jsonrpc.is_request(message):  # Nothing else has a meaning without a session.
            await self._send_stateless(message, receive, peer)

    async def _send_stateless(self, request: Message, receive: Receiver, peer: str | None) -> None:
        """A result may ask for the request again, with a state. We do that for an older client."""
        params, schema = request.get("params", {}), None
        if request["method"] == "tools/call":
            if self._schemas is None:
                await self.list_tools()
            schema = (self._schemas or {}).get(str(params.get("name")))
        headers = STATELESS | mirrored_headers(request, schema)
        unfinished: list[Message] = []

        def hold_unfinished(reply: Message) -> None:
            result = reply.get("result")
            asks = isinstance(result, dict) and result.get("resultType") == "input_required"
            if asks and not jsonrpc.is_stamped(request):
                unfinished.append(reply["result"])
            else:
                receive(reply)

        sent = request
        for _ in range(MAX_CONTINUATIONS):
            await self._post(_stamped(sent), hold_unfinished, headers, peer, allow=(400, 404))
            if not unfinished:
                return
            if (result := unfinished.pop()).get("inputRequests") or "requestState" not in result:
                break
            sent = request | {"params": params | {"requestState": result["requestState"]}}
        cause = f"{self._server.mcp_url} asks for input that this client cannot give."
        raise ServerError(Fault.GARBLED, cause, fix=f"Use a client that speaks MCP {STATELESS_VERSION}.")

    async def _post(
        self,
        message: Message,
        receive: Receiver,
        headers: dict[str, str],
        peer: str | None = None,
        allow: tuple[int, ...] = (),
    ) -> str | None:
        """Gives the session id of the response. A status in ``allow`` may carry the request's own error."""
        url, body = self._server.mcp_url, jsonrpc.encode(message)
        async with self._connection.request(
            "POST", url, body, peer=peer, headers=headers, allow=allow
        ) as response:
            if not response.is_success:
                receive(self._own_error(response, await response.aread(), message["id"]))
            elif not jsonrpc.is_request(message):
                await response.aread()
            elif "text/event-stream" in response.headers.get("content-type", ""):
                await self._stream(response, message["id"], receive)
            else:
                raw = await response.aread()
                if not _answers(reply := self._parse(raw), message["id"]):
                    raise failures.garbled(self._server, raw, "the answer to this request")
                receive(reply | {"id": message["id"]})
            return response.headers.get(SESSION_HEADER)  # type: ignore[no-any-return]

    def _own_error(self, response: httpx.Response, raw: bytes, request_id: object) -> Message:
        """Such as an unknown method, which the stateless version answers with a 404."""
        error = failures.from_status(self._server, response, raw)
        with suppress(ServerError):
            reply = self._parse(raw)
            if error.refusal is not Refusal.PROTOCOL and "error" in reply and reply.get("id") == request_id:
                return reply
        raise error

    async def _stream(self, response: httpx.Response, request_id: object, receive: Receiver) -> None:
        async with aclosing(EventSource(response).aiter_sse()) as events:
            async for event in events:
                if not event.data:
                    continue
                reply = self._parse(event.data)
                if "method" in reply:
                    receive(reply)
                elif _answers(reply, request_id):
                    receive(reply | {"id": request_id})
                    break
            else:
                raise failures.cut(self._server, "the stream ended with no result")
            with anyio.move_on_after(DRAIN_S), suppress(httpx.HTTPError, ServerError):
                async for _ in events:
                    pass

    def _parse(self, raw: str | bytes) -> Message:
        with suppress(ValueError, RecursionError):
            reply = json.loads(raw)
            if isinstance(reply, dict) and reply.get("jsonrpc") == "2.0":
                return reply
        raise failures.garbled(self._server, raw.encode() if isinstance(raw, str) else raw, "JSON-RPC")

    def _request(self, method: str, params: Message) -> Message:
        return {"jsonrpc": "2.0", "id": next(self._ids), "method": method, "params": params}

    def _result(self, reply: Message) -> Message:
        if not isinstance(result := reply.get("result"), dict):
            said = failures.hide_keys(self._server, json.dumps(reply.get("error")))
            cause = f"{self._server.mcp_url} refused the handshake: {said}."
            raise ServerError(Fault.GARBLED, cause, refusal=Refusal.PROTOCOL)
        return result


def _answers(reply: Message, request_id: object) -> bool:
    """The server's errors may carry a null or made-up id."""
    return isinstance(reply.get("error"), dict) or ("result" in reply and reply.get("id") == request_id)


def _stamped(request: Message) -> Message:
    """An older client gets no capabilities: it could not answer what the server would ask of it."""
    stamp = {CAPABILITIES_KEY: {}, **jsonrpc.meta(request), VERSION_KEY: STATELESS_VERSION, CLIENT_KEY: OVMEM}
    return request | {"params": request.get("params", {}) | {"_meta": stamp}}


def _unstamped(message: Message) -> Message:
    """For a server with which an older version was agreed."""
    if not jsonrpc.is_stamped(message):
        return message
    stamp = (VERSION_KEY, CAPABILITIES_KEY, CLIENT_KEY)
    rest = {key: value for key, value in jsonrpc.meta(message).items() if key not in stamp}
    return message | {"params": message["params"] | {"_meta": rest}}


def mirrored_headers(request: Message, input_schema: object) -> dict[str, str]:
    """The headers in which a stateless request must repeat its method, its subject and some arguments."""
    params = request.get("params", {})
    values = {"mcp-method": request["method"], "mcp-name": params.get(_SUBJECTS.get(request["method"]))}
    values.update(_mirrored_arguments(input_schema, params.get("arguments")))
    return {name: _encoded(value) for name, value in values.items() if isinstance(value, str | int | float)}


def _mirrored_arguments(schema: object, value: object) -> Iterator[tuple[str, object]]:
    """The arguments that a tool's schema wants in a header too."""
    if not isinstance(schema, dict):
        return
    if isinstance(name := schema.get("x-mcp-header"), str):
        yield f"mcp-param-{name}", value
    if isinstance(value, dict) and isinstance(properties := schema.get("properties"), dict):
        for key, inner in value.items():
            yield from _mirrored_arguments(properties.get(key), inner)


def _encoded(value: str | float) -> str:
    text = str(value).lower() if isinstance(value, bool) else str(value)
    if text.isascii() and text.isprintable() and text == text.strip() and not text.startswith("=?base64?"):
        return text
    return f"=?base64?{base64.b64encode(text.encode(errors='replace')).decode()}?="
