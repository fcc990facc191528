"""Server addresses: mending what people type, and telling whether two name the same server."""

import ipaddress
import re
from urllib.parse import quote, urlsplit

from ovmem.errors import ConfigError

DEFAULT_PORTS = {"http": 80, "https": 443}
# A server that listens on every address is reached on loopback.
WILDCARDS = {"0.0.0.0": "127.0.0.1", "::": "::1"}


def normalise_url(text: str, source: str = "") -> str:
    """The server's base URL: with any path prefix, without a final ``/mcp`` or ``/api/v1``."""
    return re.sub(r"(?<![:/])(/+(mcp|api/v1))+$", "", endpoint(text, source))


def endpoint(text: str, source: str = "") -> str:
    """A whole http or https URL, without credentials or a trailing slash."""

    def unusable(why: str) -> ConfigError:
        # The text is not quoted: it may hold a password, or be a key in the wrong place.
        cause = f"The server URL{source and f' in {source}'} {why}."
        return ConfigError(cause, fix="Write it like https://host/prefix or http://127.0.0.1:1933.")

    text = text.strip()
    if not text.isprintable() or " " in text:
        raise unusable("holds a space or a control character")
    try:
        parts = urlsplit(text if "://" in text else f"//{text}")
        host, port = (parts.hostname or "").encode("idna").decode(), parts.port
    except ValueError:
        raise unusable("has no valid host and port") from None
    if parts.scheme not in ("", *DEFAULT_PORTS):
        raise unusable(f"has the scheme {parts.scheme}, and only http and https work")
    if not re.fullmatch(r"[\w.:-]+", host) or host in DEFAULT_PORTS or port == 0 or "@" in parts.path:
        raise unusable("has no valid host and port")
    if parts.query or "@" in parts.fragment:
        raise unusable("has a query or a fragment")
    host = WILDCARDS.get(host, host)
    scheme = parts.scheme or ("http" if _is_loopback(host) else "https")
    address = f"[{host}]" if ":" in host else host
    if port not in (None, DEFAULT_PORTS[scheme]):
        address += f":{port}"
    return f"{scheme}://{address}{quote(parts.path, safe='/%:+,=;').rstrip('/')}"


def is_loopback(url: str) -> bool:
    return _is_loopback(urlsplit(url).hostname or "")


def origin(url: str) -> tuple[str, str | None, int | None]:
    """What must match for a key to be sent. The usual names of this computer count as one."""
    parts = urlsplit(url)
    host = "localhost" if parts.hostname in WILDCARDS.values() else parts.hostname
    return parts.scheme, host, parts.port


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost" or host.endswith(".localhost")
