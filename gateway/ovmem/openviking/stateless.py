"""MCP 2026-07-28, which has no handshake: each request says who asks, and repeats its subject in headers."""

import base64
from collections.abc import Iterator

from ovmem import __version__
from ovmem.text.jsonrpc import (
    CAPABILITIES_KEY,
    CLIENT_KEY,
    STATELESS_VERSION,
    VERSION_KEY,
    Message,
    is_stamped,
    meta,
)

CLIENT = {"name": "ovmem", "version": __version__}

_SUBJECTS = {"tools/call": "name", "prompts/get": "name", "resources/read": "uri"}


def stamped(request: Message) -> Message:
    """An older client gets no capabilities: it could not answer what the server would ask of it."""
    stamp: Message = (
        {CAPABILITIES_KEY: {}} | meta(request) | {VERSION_KEY: STATELESS_VERSION, CLIENT_KEY: CLIENT}
    )
    return request | {"params": request.get("params", {}) | {"_meta": stamp}}


def unstamped(message: Message) -> Message:
    """For a server with which an older version was agreed."""
    if not is_stamped(message):
        return message
    stamp = (VERSION_KEY, CAPABILITIES_KEY, CLIENT_KEY)
    rest = {key: value for key, value in meta(message).items() if key not in stamp}
    return message | {"params": message["params"] | {"_meta": rest}}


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
