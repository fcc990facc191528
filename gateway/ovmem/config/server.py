"""The server's address, key and identity.

A key or header from a file that names a URL goes only to that origin, and a key in ov.conf only to the
server that ov.conf describes. One from a variable, or from a file with no URL, goes where the user points.
"""

import ipaddress
import json
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple
from urllib.parse import quote, urlsplit

from ovmem.config.documents import CLIENT_FIELDS, Confs, Document
from ovmem.errors import ConfigError

URL_VARIABLES = ("OPENVIKING_URL", "OPENVIKING_BASE_URL")
KEY_VARIABLES = ("OPENVIKING_BEARER_TOKEN", "OPENVIKING_API_KEY")
MCP_VARIABLE = "OPENVIKING_MCP_URL"
HEADERS_VARIABLE = "OPENVIKING_EXTRA_HEADERS"
IDENTITY_VARIABLES = ("OPENVIKING_ACCOUNT", "OPENVIKING_USER", "OPENVIKING_PEER_ID")
CONNECTION_VARIABLES = (*URL_VARIABLES, *KEY_VARIABLES, MCP_VARIABLE, *IDENTITY_VARIABLES)
DEFAULT_PORTS = {"http": 80, "https": 443}
# A server that listens on every address is reached on loopback.
WILDCARDS = {"0.0.0.0": "127.0.0.1", "::": "::1"}
RESERVED_HEADERS = {
    *("authorization", "accept", "content-type", "mcp-session-id", "mcp-protocol-version"),
    *("host", "content-length", "transfer-encoding"),
}


@dataclass(frozen=True)
class Server:
    url: str
    url_source: str
    mcp_url: str
    loopback: bool
    key: str | None = field(default=None, repr=False)
    key_source: str = ""
    withheld: str = ""  # Says which file's key or headers were kept back, and why.
    account: str = ""
    user: str = ""
    auth_mode: str = "api_key"
    extra_headers: tuple[tuple[str, str], ...] = field(default=(), repr=False)
    tentative: bool = False  # ov.conf is the only sign of a server, and may be left over.


class Value(NamedTuple):
    text: str
    source: str


class Candidates:
    """What the variables and the two .conf files offer for each field, the strongest first."""

    def __init__(self, env: Mapping[str, str], confs: Confs) -> None:
        chosen = env.get("OPENVIKING_CREDENTIAL_SOURCE") or env.get("OPENVIKING_CREDENTIALS_SOURCE", "")
        chosen = chosen.strip().lower()
        files_only = chosen in ("cli", "ovcli", "file", "config")
        if files_only:
            env = {name: value for name, value in env.items() if name not in CONNECTION_VARIABLES}
        elif chosen in ("env", "environment"):
            confs = Confs(*(Document(each.path, {}, exists=False) for each in confs))
        self.env = env  # Less the variables that are ignored.
        self.cli, self.conf = confs

        def variables(*names: str) -> list[Value]:
            return [value for name in names for value in _values(name, [env], name)]

        def cli(*keys: str) -> list[Value]:
            return _values(self.cli.path, [self.cli.content], *keys)

        def plugin(*keys: str) -> list[Value]:
            return _values(self.cli.path, confs.plugin_blocks(), *keys)

        def conf(block: str, *keys: str) -> list[Value]:
            return _values(self.conf.path, [self.conf.block(block)], *keys)

        def identity(who: str) -> list[Value]:
            old = [] if files_only else conf("claude_code", f"{who}Id")
            return variables(f"OPENVIKING_{who.upper()}") + cli(who, f"{who}_id") + plugin(f"{who}Id") + old

        self.in_cli = bool(cli(*CLIENT_FIELDS) or plugin("apiKey"))
        files_only = files_only or (self.in_cli and not variables(*CONNECTION_VARIABLES))
        self.urls = variables(*URL_VARIABLES) + cli("url")
        if self.conf.exists:
            self.urls += [*conf("server", "url"), Value(_address(self.conf.block("server")), self.conf.path)]
        self.mcp_urls = variables(MCP_VARIABLE)
        self.keys = variables(*KEY_VARIABLES) + cli("api_key") + plugin("apiKey")
        self.keys += conf("claude_code", "apiKey") + conf("server", "root_api_key")
        self.accounts, self.users = identity("account"), identity("user")
        self.auth_modes = variables("OPENVIKING_AUTH_MODE") + plugin("authMode", "auth_mode")
        self.auth_modes += conf("claude_code", "authMode", "auth_mode") + conf("server", "auth_mode")
        self.headers: list[tuple[Any, str]] = [*variables(HEADERS_VARIABLE)]
        if in_file := self.cli.content.get("extra_headers"):
            self.headers.append((in_file, self.cli.path))


def resolve(offered: Candidates) -> Server | None:
    """The configured server; None when memory is local."""
    fallback = [Value(_address({}), offered.cli.path)] if offered.in_cli else []
    address = next(iter(offered.urls + offered.mcp_urls + fallback), None)
    if address is None:
        return None
    url = normalise_url(*address)
    mcp_url = endpoint(*offered.mcp_urls[0]) if offered.mcp_urls else f"{url}/mcp"
    withheld = []

    def may_send(what: str, source: str) -> bool:
        is_variable = source.startswith("OPENVIKING_")
        own = [each for each in offered.urls if each.source == source and not is_variable]
        other = next((target for target in (url, mcp_url) if own and not _is_among(target, own)), None)
        if other:
            withheld.append(f"The {what} in {source} stayed unsent: {other} is not that file's server.")
        return not other

    key = next((each for each in offered.keys if may_send("key", each.source)), None)
    headers: dict[str, tuple[str, str]] = {}
    for raw, source in offered.headers:
        if may_send("extra headers", source):
            for name, value in parse_headers(raw, source).items():
                if name.lower() not in RESERVED_HEADERS:
                    headers.setdefault(name.lower(), (name, value))
    account, user = _first("account", offered.accounts), _first("user", offered.users)
    auth_mode = _first("auth mode", offered.auth_modes).lower()
    return Server(
        url=url,
        url_source=address.source,
        mcp_url=mcp_url,
        loopback=_is_loopback(urlsplit(url).hostname or ""),
        key=header_value("key", *key) if key else None,
        key_source=key.source if key else "",
        withheld=" ".join(dict.fromkeys(withheld)),
        account=account,
        user=user,
        auth_mode=auth_mode or ("trusted" if account or user else "api_key"),
        extra_headers=tuple(headers.values()),
        tentative=address.source == offered.conf.path and not (offered.in_cli or offered.mcp_urls),
    )


def secrets(env: Mapping[str, str], confs: Confs) -> tuple[str, ...]:
    """Every configured key, URL password and secret header value, whether it is in use or not."""
    offered = Candidates({name: value for name, value in env.items() if not name.endswith("_SOURCE")}, confs)
    found = [key.text for key in offered.keys + _values("", [confs.cli.content], "root_api_key")]
    for url in offered.urls + offered.mcp_urls:
        found += re.findall(r"^(?:\w+://)?[^:/]*:([^/]+)@", url.text)
    for raw, source in offered.headers:
        with suppress(ConfigError):
            for name, value in parse_headers(raw, source).items():
                if re.search("key|token|secret|auth|cookie|pass|sign|jwt|credential", name.lower()):
                    found.append(value)
    # The models' keys too. Short ones are stand-ins for a local model, such as "not-needed".
    found += [key for key in _model_keys(confs.server.content) if len(key) >= 16]
    return tuple(dict.fromkeys(filter(None, found)))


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


def origin(url: str) -> tuple[str, str | None, int | None]:
    """What must match for a key to be sent. The usual names of this computer count as one."""
    parts = urlsplit(url)
    host = "localhost" if parts.hostname in WILDCARDS.values() else parts.hostname
    return parts.scheme, host, parts.port


def bare_key(pasted: str) -> str:
    """A key without the quotes, spaces and "Bearer" that come along when one is copied."""
    return re.sub(r"(?i)^[\s'\"]*bearer\s|[\s'\"]", "", pasted)


def header_value(what: str, text: str, source: str) -> str:
    if not (text.isascii() and text.isprintable()):
        cause = f"The {what} in {source} cannot be sent in a header: it is not one line of printable ASCII."
        raise ConfigError(cause, fix="Type or paste it again.")
    return text


def parse_headers(raw: Any, source: str) -> dict[str, str]:
    if isinstance(raw, str):
        with suppress(ValueError):
            raw = json.loads(raw)
    if not isinstance(raw, dict) or not all(
        re.fullmatch(r"[A-Za-z0-9!#$%&'*+.^_`|~-]+", name) and type(value) in (str, int)
        for name, value in raw.items()
    ):
        cause = f"The extra headers in {source} are not a JSON object of header names and strings."
        raise ConfigError(cause, fix='Write them like {"X-Team": "payments"}.')
    return {name: header_value(f"header {name}", str(value).strip(), source) for name, value in raw.items()}


def _values(source: str, blocks: Iterable[Mapping[str, Any]], *keys: str) -> list[Value]:
    raws = (block.get(key) for block in blocks for key in keys)
    return [Value(text, source) for raw in raws if raw is not None and (text := str(raw).strip())]


def _first(what: str, values: list[Value]) -> str:
    return header_value(what, *values[0]) if values else ""


def _address(server_block: Mapping[str, Any]) -> str:
    host = str(server_block.get("host") or "127.0.0.1").strip("[]")
    return f"http://{f'[{host}]' if ':' in host else host}:{server_block.get('port') or 1933}"


def _is_among(url: str, addresses: list[Value]) -> bool:
    for address in addresses:
        with suppress(ConfigError):
            if origin(endpoint(address.text)) == origin(url):
                return True
    return False


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost" or host.endswith(".localhost")


def _model_keys(block: Mapping[str, Any]) -> Iterator[str]:
    for name, value in block.items():
        if isinstance(value, dict):
            yield from _model_keys(value)
        elif name == "api_key" and isinstance(value, str):
            yield value
