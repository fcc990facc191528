"""The one way to the server: address, key, headers and HTTP client for the relay, the hooks and commands."""

import ssl
from collections.abc import AsyncIterator, Container, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager
from functools import lru_cache
from typing import cast

import anyio
import httpx
from socksio import SOCKSError

from ovmem import __version__
from ovmem.config import Server
from ovmem.errors import Fault, ServerError
from ovmem.openviking import failures
from ovmem.system import network
from ovmem.text import jsonrpc

MAX_REDIRECTS = 3
LIMITS = httpx.Limits(max_connections=None, max_keepalive_connections=8, keepalive_expiry=30)


class Connection:
    def __init__(self, server: Server, agent_id: str, env: Mapping[str, str]) -> None:
        self.server = server
        self._headers = {
            "user-agent": f"ovmem/{__version__}",
            "content-type": "application/json",
            "x-openviking-agent": agent_id,
        }
        if server.auth_mode == "trusted":
            identity = {"x-openviking-account": server.account, "x-openviking-user": server.user}
            self._headers |= {name: value for name, value in identity.items() if value}
        self._headers |= {name.lower(): value for name, value in server.extra_headers}
        # The first is the one that last worked. Never both: the server would read only X-API-Key.
        self._logins: list[dict[str, str]] = [{}]
        if server.key:
            self._headers.pop("x-api-key", None)
            self._logins = [{"authorization": f"Bearer {server.key}"}, {"x-api-key": server.key}]
        urls = {_origin(url): url for url in map(_url, (server.url, server.mcp_url))}
        self._transports = {origin: _open_transport(url, env) for origin, url in urls.items()}

    async def aclose(self) -> None:
        for transport in self._transports.values():
            await transport.aclose()

    @contextmanager
    def deadline(self, limit_s: float, setting: str = "") -> Iterator[None]:
        """Limit the whole of what is inside, so that a reply of a byte a second ends too."""
        with anyio.move_on_after(limit_s) as scope:
            yield
        if scope.cancelled_caught:
            raise failures.timed_out(self.server, limit_s, setting)

    @asynccontextmanager
    async def request(
        self,
        method: str,
        url: str,
        body: bytes = b"",
        *,
        peer: str | None = None,
        headers: Mapping[str, str] | None = None,
        allow: Container[int] = (),
    ) -> AsyncIterator[httpx.Response]:
        """The response, not yet read. Any failure, but for a status in ``allow``, is a ServerError."""
        sent = {**self._headers, **(headers or {})}
        if peer:
            sent["x-openviking-actor-peer"] = peer
        try:
            response = await self._negotiate(method, url, body, sent)
            try:
                if not response.is_success and response.status_code not in allow:
                    raise failures.from_status(self.server, response, await response.aread())
                yield response
            finally:
                await response.aclose()  # httpcore shields this from a cancellation.
        except (httpx.HTTPError, httpx.InvalidURL, ssl.SSLError) as error:
            raise failures.from_exception(self.server, error) from error

    async def _negotiate(self, method: str, url: str, body: bytes, headers: dict[str, str]) -> httpx.Response:
        first, *others = self._logins
        response = await self._send(method, url, body, headers | first)
        if response.status_code != 401 or not others:
            return response
        refusal = failures.from_status(self.server, response, await response.aread())
        retried = await self._send(method, url, body, headers | others[0])
        if retried.status_code == 401:
            await retried.aread()
            raise refusal  # The first is the telling one: a server that takes only Bearer now saw no key.
        self._logins = [*others, first]
        return retried

    async def _send(self, method: str, url: str, body: bytes, headers: dict[str, str]) -> httpx.Response:
        encoded = [(name.encode(), value.encode()) for name, value in headers.items()]
        target = _url(url)
        for redirects_left in reversed(range(MAX_REDIRECTS + 1)):
            request = httpx.Request(method, target, content=body, headers=encoded)
            try:
                response = await self._transports[_origin(target)].handle_async_request(request)
            except SOCKSError as error:  # httpx lets this one through.
                raise httpx.ProxyError("it does not speak SOCKS5") from error
            response.request, response.stream = request, _Limited(response, self.server)
            if response.status_code not in (307, 308) or not redirects_left:
                break
            target = target.join(response.headers.get("location", ""))
            if _origin(target) != _origin(request.url):
                break
            await response.aclose()
        return response


class _Limited(httpx.AsyncByteStream):
    """A body that ends at the size limit, whoever reads it."""

    def __init__(self, response: httpx.Response, server: Server) -> None:
        self._stream = cast(httpx.AsyncByteStream, response.stream)
        self._server = server

    async def __aiter__(self) -> AsyncIterator[bytes]:
        size_bytes = 0
        async for chunk in self._stream:
            size_bytes += len(chunk)
            if size_bytes > jsonrpc.MAX_MESSAGE_BYTES:
                cause = f"The reply from {self._server.url} is over {jsonrpc.MAX_MESSAGE_BYTES >> 20} MB."
                raise ServerError(Fault.GARBLED, cause, fix="Ask for less at a time.")
            yield chunk

    async def aclose(self) -> None:
        await self._stream.aclose()


def _open_transport(url: httpx.URL, env: Mapping[str, str]) -> httpx.AsyncHTTPTransport:
    """Not a whole client, whose cookies, auth flows and redirects are a fifth of a call's cost."""
    trust = network.certificates(env) if url.scheme == "https" else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    return httpx.AsyncHTTPTransport(verify=trust, proxy=network.proxy_for(str(url), env), limits=LIMITS)


_url = lru_cache(maxsize=32)(httpx.URL)


def _origin(url: httpx.URL) -> tuple[str, bytes, int | None]:
    return url.scheme, url.raw_host, url.port
