"""An MCP session with the server, over streamable HTTP."""

import itertools
import json
from collections.abc import Callable
from contextlib import aclosing, suppress

import anyio
import httpx
from httpx_sse import EventSource

from ovmem import __version__
from ovmem.errors import Fault, ServerError
from ovmem.openviking import failures
from ovmem.openviking.connection import Connection
from ovmem.text import jsonrpc
from ovmem.text.jsonrpc import Message

Receiver = Callable[[Message], None]

ACCEPT = {"accept": "application/json, text/event-stream"}
DEFAULT_VERSION = "2025-06-18"
MAX_TOOL_PAGES = 100
# A stream that is read to its end leaves the connection fit for the next request.
DRAIN_S = 0.5


class McpSession:
    def __init__(self, connection: Connection, client: Message | None = None) -> None:
        """``client`` is what our own client said in ``initialize``."""
        self.connection = connection
        self._client = client or {}
        self._headers: dict[str, str] | None = None  # A new dict for each handshake.
        self._opening = anyio.Lock()
        self._ids = (f"ovmem-{number}" for number in itertools.count(1))

    async def send(self, message: Message, receive: Receiver, peer: str | None = None) -> None:
        """Pass on all that the server sends back. A request gets its answer or a ServerError, never both."""
        headers = self._headers or await self._open()
        try:
            await self._post(message, receive, headers, peer)
        except ServerError as error:
            forgotten = "mcp-session-id" in headers or "protocol version" in error.server_message.lower()
            if error.status not in (400, 404) or not forgotten:
                raise
            if self._headers is headers:  # Otherwise another call has noticed already.
                self._headers = None
            await self._post(message, receive, await self._open(), peer)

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
        return tools

    async def aclose(self) -> None:
        if self._headers and "mcp-session-id" in self._headers:
            with anyio.move_on_after(1), suppress(ServerError):
                async with self.connection.request(
                    "DELETE", self.connection.server.mcp_url, headers=self._headers
                ):
                    pass

    async def _open(self) -> dict[str, str]:
        async with self._opening:
            if self._headers is None:
                params = {
                    "protocolVersion": self._client.get("protocolVersion", DEFAULT_VERSION),
                    "capabilities": self._client.get("capabilities", {}),
                    "clientInfo": {"name": "ovmem", "version": __version__},
                }
                replies: list[Message] = []
                session = await self._post(self._request("initialize", params), replies.append, ACCEPT)
                version = str(self._result(replies[-1]).get("protocolVersion", DEFAULT_VERSION))
                headers = ACCEPT | {"mcp-protocol-version": version}
                if session:
                    headers["mcp-session-id"] = session
                await self._post(
                    {"jsonrpc": "2.0", "method": "notifications/initialized"}, replies.append, headers
                )
                self._headers = headers
            return self._headers

    async def _post(
        self, message: Message, receive: Receiver, headers: dict[str, str], peer: str | None = None
    ) -> str | None:
        """Gives the session id of the response."""
        url, body = self.connection.server.mcp_url, jsonrpc.encode(message)
        async with self.connection.request("POST", url, body, peer=peer, headers=headers) as response:
            if not jsonrpc.is_request(message):
                await response.aread()
            elif "text/event-stream" in response.headers.get("content-type", ""):
                await self._stream(response, message["id"], receive)
            else:
                raw = await response.aread()
                if not _answers(reply := self._parse(raw), message["id"]):
                    raise failures.garbled(self.connection.server, raw, "the answer to this request")
                receive(reply | {"id": message["id"]})
            return response.headers.get("mcp-session-id")  # type: ignore[no-any-return]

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
                raise failures.cut(self.connection.server, "the stream ended with no result")
            with anyio.move_on_after(DRAIN_S), suppress(httpx.HTTPError, ServerError):
                async for _ in events:
                    pass

    def _parse(self, raw: str | bytes) -> Message:
        with suppress(ValueError, RecursionError):
            reply = json.loads(raw)
            if isinstance(reply, dict) and reply.get("jsonrpc") == "2.0":
                return reply
        raise failures.garbled(
            self.connection.server, raw.encode() if isinstance(raw, str) else raw, "JSON-RPC"
        )

    def _request(self, method: str, params: Message) -> Message:
        return {"jsonrpc": "2.0", "id": next(self._ids), "method": method, "params": params}

    def _result(self, reply: Message) -> Message:
        if not isinstance(result := reply.get("result"), dict):
            said = failures.hide_keys(self.connection.server, json.dumps(reply.get("error")))
            raise ServerError(
                Fault.GARBLED, f"{self.connection.server.mcp_url} refused the handshake: {said}."
            )
        return result


def _answers(reply: Message, request_id: object) -> bool:
    """The server's errors may carry a null or made-up id."""
    return isinstance(reply.get("error"), dict) or ("result" in reply and reply.get("id") == request_id)
