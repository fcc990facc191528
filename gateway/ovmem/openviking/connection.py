"""The one way to the server: address, key, headers and HTTP client for the relay, the hooks and commands."""

import ssl
from collections.abc import AsyncIterator, Awaitable, Callable, Container, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager
from functools import lru_cache, partial
from typing import cast

import anyio
import httpx
from httpx import AsyncHTTPTransport as Transport
from socksio import SOCKSError

from ovmem import __version__
from ovmem.config import Server
from ovmem.errors import Fault, ServerError
from ovmem.openviking import failures
from ovmem.system import network
from ovmem.text import jsonrpc

MAX_REDIRECTS = 3
MAX_IDLE_CONNECTIONS = 8
LIMITS = httpx.Limits(keepalive_expiry=30)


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
        self._pools = {origin: _Pool(url, env) for origin, url in urls.items()}

    async def aclose(self) -> None:
        for pool in self._pools.values():
            await pool.aclose()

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
        pool = self._pools[_origin(target := _url(url))]
        transport = pool.take()
        try:
            response = await self._log_in(partial(self._send, transport, method, target, body), sent)
            try:
                if not response.is_success and response.status_code not in allow:
                    raise failures.from_status(self.server, response, await response.aread())
                yield response
            finally:
                await response.aclose()  # httpcore shields this from a cancellation.
        except (httpx.HTTPError, httpx.InvalidURL, ssl.SSLError) as error:
            raise failures.from_exception(self.server, error) from error
        finally:
            await pool.put_back(transport)

    async def _log_in(
        self, send: Callable[[dict[str, str]], Awaitable[httpx.Response]], headers: dict[str, str]
    ) -> httpx.Response:
        """Send with the key in the header that last worked, and after a 401 in the other."""
        first, *others = self._logins
        response = await send(headers | first)
        if response.status_code != 401 or not others:
            return response
        refusal = failures.from_status(self.server, response, await response.aread())
        retried = await send(headers | others[0])
        if retried.status_code == 401:
            await retried.aread()
            raise refusal  # The first is the telling one: a server that takes only Bearer now saw no key.
        self._logins = [*others, first]
        return retried

    async def _send(
        self, transport: Transport, method: str, url: httpx.URL, body: bytes, headers: dict[str, str]
    ) -> httpx.Response:
        """Follows only a 307 or 308 within the origin, so that the key goes nowhere else."""
        encoded = [(name.encode(), value.encode()) for name, value in headers.items()]
        for redirects_left in reversed(range(MAX_REDIRECTS + 1)):
            request = httpx.Request(method, url, content=body, headers=encoded)
            try:
                response = await transport.handle_async_request(request)
            except SOCKSError as error:  # httpx lets this one through.
                raise httpx.ProxyError("it does not speak SOCKS5") from error
            response.request, response.stream = request, _Limited(response, self.server)
            if response.status_code not in (307, 308) or not redirects_left:
                break
            url = url.join(response.headers.get("location", ""))
            if _origin(url) != _origin(request.url):
                break
            await response.aclose()
        return response


class _Pool:
    """Gives each request a transport of its own, and so one connection: the one that was used last.

    A shared transport polls all of its idle connections twice a request, which adds a quarter to the cost.
    A whole client would add a fifth, for its cookies, auth flows and redirects.
    """

    def __init__(self, url: httpx.URL, env: Mapping[str, str]) -> None:
        is_tls = url.scheme == "https"
        self._trust = network.certificates(env) if is_tls else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        self._proxy = network.proxy_for(str(url), env)
        self._idle: list[Transport] = []

    def take(self) -> Transport:
        return self._idle.pop() if self._idle else Transport(self._trust, proxy=self._proxy, limits=LIMITS)

    async def put_back(self, transport: Transport) -> None:
        self._idle.append(transport)
        if len(self._idle) > MAX_IDLE_CONNECTIONS:
            await self._idle.pop(0).aclose()

    async def aclose(self) -> None:
        while self._idle:
            await self._idle.pop().aclose()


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


_url = lru_cache(maxsize=32)(httpx.URL)


def _origin(url: httpx.URL) -> tuple[str, bytes, int | None]:
    return url.scheme, url.raw_host, url.port
