"""httpx's transport for one URL, with the user's proxy and certificates."""

import asyncio
import ssl
from collections.abc import Iterable, Mapping
from typing import Any
from urllib.request import getproxies, proxy_bypass

import certifi
import httpcore
import httpx

from ovmem.config.urls import is_loopback
from ovmem.errors import ConfigError
from ovmem.text.masking import mask

CA_VARIABLES = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "NODE_EXTRA_CA_CERTS")
LIMITS = httpx.Limits(max_connections=None, max_keepalive_connections=8, keepalive_expiry=30)


def open_transport(url: httpx.URL, env: Mapping[str, str]) -> httpx.AsyncHTTPTransport:
    """Not a whole client, whose cookies, auth flows and redirects are a fifth of a call's cost."""
    proxy = None
    if not is_loopback(str(url)) and not proxy_bypass(url.netloc.decode()):
        proxy = getproxies().get(url.scheme) or getproxies().get("all")
    try:
        transport = httpx.AsyncHTTPTransport(
            verify=_certificates(env) if url.scheme == "https" else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT),
            proxy=proxy if not proxy or "://" in proxy else f"http://{proxy}",
            limits=LIMITS,
        )
    except (ValueError, ImportError, httpx.InvalidURL):
        fix = "Give an http:// or https:// proxy, or add the server to NO_PROXY."
        raise ConfigError(f"The proxy {mask(proxy or '')} cannot be used.", fix=fix) from None
    transport._pool._network_backend = _Sockets()  # httpx has no parameter for httpcore's own hook.
    return transport


def _certificates(env: Mapping[str, str]) -> ssl.SSLContext:
    """Costs 18 ms, so not for http://."""
    context = ssl.create_default_context()
    context.load_verify_locations(certifi.where())
    for name in filter(env.get, CA_VARIABLES):
        try:
            context.load_verify_locations(env[name])
        except OSError as error:
            cause = f"{name} names {env[name]}, which is not a readable file of certificates ({error})."
            raise ConfigError(cause, fix=f"Correct or unset {name}.") from error
    return context


class _Sockets(httpcore.AsyncNetworkBackend):
    """Plain asyncio streams. The default puts a timer around each read and write, a third of a call's
    cost, and we set one deadline for the whole request."""

    async def connect_tcp(
        self,
        host: str,
        port: int,
        timeout: float | None = None,
        local_address: str | None = None,
        socket_options: Iterable[Any] | None = None,
    ) -> httpcore.AsyncNetworkStream:
        try:
            return _Stream(*await asyncio.open_connection(host, port, happy_eyeballs_delay=0.25))
        except OSError as error:
            raise httpcore.ConnectError(error) from error


class _Stream(httpcore.AsyncNetworkStream):
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader = reader
        self._writer = writer
        self._unsent: list[bytes] = []

    async def write(self, buffer: bytes, timeout: float | None = None) -> None:
        self._unsent.append(buffer)  # A request's head and body leave together, when its reply is wanted.

    async def read(self, max_bytes: int, timeout: float | None = None) -> bytes:
        try:
            if self._unsent:
                self._writer.write(b"".join(self._unsent))
                self._unsent.clear()
            return await self._reader.read(max_bytes)
        except OSError as error:
            raise httpcore.ReadError(error) from error

    async def start_tls(
        self, ssl_context: ssl.SSLContext, server_hostname: str | None = None, timeout: float | None = None
    ) -> httpcore.AsyncNetworkStream:
        try:
            await self._writer.start_tls(ssl_context, server_hostname=server_hostname)
        except OSError as error:
            raise httpcore.ConnectError(error) from error
        return self

    async def aclose(self) -> None:
        self._writer.transport.abort()

    def get_extra_info(self, info: str) -> Any:
        if info == "is_readable":  # Asked of an idle connection: has the server closed it?
            return self._reader.at_eof() or self._writer.is_closing()
        return self._writer.get_extra_info(info)
