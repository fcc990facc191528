"""MCP 2026-07-28, which has no handshake: each request says who asks, and repeats its subject in headers."""

import base64
from collections.abc import Iterator

from ovmem import __version__
from ovmem.text.jsonrpc import Message

VERSION = "2026-07-28"
CLIENT = {"name": "ovmem", "version": __version__}

_VERSION_KEY, _CAPABILITIES_KEY, _CLIENT_KEY = (
    f"io.modelcontextprotocol/{name}" for name in ("protocolVersion", "clientCapabilities", "clientInfo")
)
_SUBJECTS = {"tools/call": "name", "prompts/get": "name", "resources/read": "uri"}


def is_stamped(message: Message) -> bool:
    return _VERSION_KEY in _meta(message)


def stamped(request: Message) -> Message:
    """An older client gets no capabilities: it could not answer what the server would ask of it."""
    meta: Message = {_CAPABILITIES_KEY: {}} | _meta(request) | {_VERSION_KEY: VERSION, _CLIENT_KEY: CLIENT}
    return request | {"params": request.get("params", {}) | {"_meta": meta}}


def unstamped(message: Message) -> Message:
    """For a server with which an older version was agreed."""
    if not is_stamped(message):
        return message
    stamp = (_VERSION_KEY, _CAPABILITIES_KEY, _CLIENT_KEY)
    meta = {key: value for key, value in _meta(message).items() if key not in stamp}
    return message | {"params": message["params"] | {"_meta": meta}}


def headers(request: Message, input_schema: object = None) -> dict[str, str]:
    params = request.get("params", {})
    values = {"mcp-method": request["method"], "mcp-name": params.get(_SUBJECTS.get(request["method"]))}
    values.update(_mirrored(input_schema, params.get("arguments")))
    return {name: _encoded(value) for name, value in values.items() if isinstance(value, str | int | float)}


def _mirrored(schema: object, value: object) -> Iterator[tuple[str, object]]:
    """The arguments that a tool's schema wants in a header too."""
    if not isinstance(schema, dict):
        return
    if isinstance(name := schema.get("x-mcp-header"), str):
        yield f"mcp-param-{name}", value
    if isinstance(value, dict) and isinstance(properties := schema.get("properties"), dict):
        for key, inner in value.items():
            yield from _mirrored(properties.get(key), inner)


def _encoded(value: str | float) -> str:
    text = str(value).lower() if isinstance(value, bool) else str(value)
    if text.isascii() and text.isprintable() and text == text.strip() and not text.startswith("=?base64?"):
        return text
    return f"=?base64?{base64.b64encode(text.encode(errors='replace')).decode()}?="


def _meta(message: Message) -> Message:
    meta = message.get("params", {}).get("_meta")
    return meta if isinstance(meta, dict) else {}
