"""JSON-RPC messages, one a line. Part of the handshake, so even ``typing`` is too slow to import."""

from __future__ import annotations

import json

from ovmem import __version__

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    Message = dict[str, Any]
else:
    Message = dict

PARSE_ERROR = -32700
INVALID_REQUEST = -32600
METHOD_NOT_FOUND = -32601
INVALID_PARAMS = -32602
INTERNAL_ERROR = -32603
UNREACHABLE = -32001  # Also a refused key.
HTTP_ERROR = -32002
BAD_REPLY = -32003
TIMED_OUT = -32004
HEADER_MISMATCH = -32020
MISSING_CAPABILITY = -32021
UNSUPPORTED_VERSION = -32022

CANCELLED = "notifications/cancelled"
OVMEM = {"name": "ovmem", "version": __version__}  # As a server and as a client.

# From this version of MCP on, each request has a stamp, these keys in its `_meta`, in place of `initialize`.
STATELESS_VERSION = "2026-07-28"
META_PREFIX = "io.modelcontextprotocol/"
VERSION_KEY = META_PREFIX + "protocolVersion"
CAPABILITIES_KEY = META_PREFIX + "clientCapabilities"
CLIENT_KEY = META_PREFIX + "clientInfo"

MAX_MESSAGE_BYTES = 64 << 20
MAX_DEPTH = 256
TOO_DEEP = f"The message is nested more than {MAX_DEPTH} deep."


class BadMessage(Exception):
    """Carries the answer that the sender is owed."""

    def __init__(self, code: int, text: str, request_id: object = None) -> None:
        super().__init__(text)
        self.answer = error(request_id, code, text)


def parse(line: bytes) -> Message:
    """A request, notification or response whose ``id``, ``method`` and ``params`` have the right types."""
    if len(line) > MAX_MESSAGE_BYTES:
        raise BadMessage(INVALID_REQUEST, f"The message is over the limit of {MAX_MESSAGE_BYTES >> 20} MB.")
    try:
        message = _decoder.decode(line.decode("utf-8-sig"))
    except ValueError as cause:
        raise BadMessage(PARSE_ERROR, f"The message is not JSON: {cause}.") from None
    except RecursionError:
        raise BadMessage(PARSE_ERROR, TOO_DEEP) from None
    if not isinstance(message, dict) or message.get("jsonrpc") != "2.0":
        raise BadMessage(INVALID_REQUEST, 'Send one object with "jsonrpc": "2.0"; batches are not supported.')
    if "method" not in message and ("result" in message or "error" in message):
        return message
    if type(message.get("id", 0)) not in (str, int):
        raise BadMessage(INVALID_REQUEST, '"id" must be a string or an integer.')
    if message.get("params") is None:
        message.pop("params", None)
    if not isinstance(message.get("method"), str) or not isinstance(message.get("params", {}), dict):
        text = '"method" must be a string, and "params" an object.'
        raise BadMessage(INVALID_REQUEST, text, message.get("id"))
    if _is_too_deep(message):
        raise BadMessage(INVALID_REQUEST, TOO_DEEP, message.get("id"))
    return message


def _is_too_deep(message: Message) -> bool:
    level: list[Any] = [message]
    for _ in range(MAX_DEPTH):
        inner = (value for outer in level for value in (outer.values() if type(outer) is dict else outer))
        if not (level := [value for value in inner if type(value) in (dict, list)]):
            return False
    return True


def _refuse_constant(name: str) -> None:
    raise ValueError(f"{name} is not a JSON value")


_decoder = json.JSONDecoder(parse_constant=_refuse_constant)
_encoder = json.JSONEncoder(separators=(",", ":"))


def encode(message: Message) -> bytes:
    """ASCII, so that no locale and no line splitter can harm it."""
    return _encoder.encode(message).encode()


def is_request(message: Message) -> bool:
    return "method" in message and "id" in message


def cancelled_id(message: Message) -> str | float | None:
    """The id of the request that this message cancels, if it cancels one."""
    id = message.get("params", {}).get("requestId") if message.get("method") == CANCELLED else None
    return id if isinstance(id, str | int | float) else None


def meta(message: Message) -> Message:
    value = message.get("params", {}).get("_meta")
    return value if isinstance(value, dict) else {}


def is_stamped(message: Message) -> bool:
    return VERSION_KEY in meta(message)


def result(request_id: object, value: Message) -> Message:
    return {"jsonrpc": "2.0", "id": request_id, "result": value}


def error(request_id: object, code: int, text: str, data: Message | None = None) -> Message:
    body = {"code": code, "message": text} | ({"data": data} if data else {})
    return {"jsonrpc": "2.0", "id": request_id, "error": body}


def tool_result(request_id: object, text: str, *, failed: bool = False) -> Message:
    return result(request_id, {"content": [{"type": "text", "text": text}], "isError": failed})
