"""The one way to the server: address, key, headers and HTTP client for the relay, the hooks and commands."""

import ssl
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager
from typing import cast

import anyio
import certifi
import httpx

from ovmem import __version__, jsonrpc
from ovmem.config import Server
from ovmem.errors import ConfigError, Fault, ServerError
from ovmem.openviking import failures

CA_VARIABLES = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "NODE_EXTRA_CA_CERTS")
MAX_REDIRECTS = 3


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
        try:
            self._client = httpx.AsyncClient(
                verify=_certificates(server, env),
                trust_env=not server.loopback,
                timeout=None,
                limits=httpx.Limits(max_connections=None, max_keepalive_connections=8, keepalive_expiry=30),
            )
        except (ValueError, ImportError, httpx.InvalidURL) as error:
            cause = f"The proxy variables cannot be used: {failures.hide_keys(server, str(error))}"
            raise ConfigError(cause, fix="Set HTTPS_PROXY to an http:// or https:// proxy.") from None

    async def aclose(self) -> None:
        await self._client.aclose()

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
    ) -> AsyncIterator[httpx.Response]:
        """A successful response, not yet read. Any failure, then or while reading, is a ServerError."""
        sent = {**self._headers, **(headers or {})}
        if peer:
            sent["x-openviking-actor-peer"] = peer
        try:
            response = await self._negotiate(method, url, body, sent)
            try:
                if not response.is_success:
                    raise failures.from_status(self.server, response, await response.aread())
                yield response
            finally:
                with anyio.CancelScope(shield=True):
                    await response.aclose()
        except (httpx.HTTPError, ssl.SSLError) as error:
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
        request = httpx.Request(method, url, content=body, headers=encoded)
        for _ in range(MAX_REDIRECTS):
            response = await self._client.send(request, stream=True)
            response.stream = _Limited(response, self.server)
            moved = response.next_request
            if response.status_code not in (307, 308) or not moved or _origin(moved) != _origin(request):
                break
            await response.aclose()
            request = moved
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


def _origin(request: httpx.Request) -> tuple[str, str, int | None]:
    return request.url.scheme, request.url.host, request.url.port


def _certificates(server: Server, env: Mapping[str, str]) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    if not server.url.startswith("https") and not server.mcp_url.startswith("https"):
        return context  # Loading CAs costs 18 ms.
    context.load_default_certs()
    context.load_verify_locations(certifi.where())
    for name in filter(env.get, CA_VARIABLES):
        try:
            context.load_verify_locations(env[name])
        except OSError as error:
            cause = f"{name} names {env[name]}, which is not a readable file of certificates ({error})."
            raise ConfigError(cause, fix=f"Correct or unset {name}.") from error
    return context
