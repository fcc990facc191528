"""What MCP 2026-07-28 asks of a server. It has no ``initialize``: each request bears a stamp instead.

Part of the handshake, so it imports nothing slow.
"""

from __future__ import annotations

from ovmem import __version__
from ovmem.text import jsonrpc
from ovmem.text.jsonrpc import CAPABILITIES_KEY, META_PREFIX, STATELESS_VERSION, VERSION_KEY, Message

SERVER = {"name": "ovmem", "version": __version__}
OWN_METHODS = ("server/discover", "subscriptions/listen")
REMOVED_METHODS = ("initialize", "ping", "logging/setLevel", "resources/subscribe", "resources/unsubscribe")
_SUBSCRIPTION_KEY = META_PREFIX + "subscriptionId"


def applies(message: Message) -> bool:
    return jsonrpc.is_stamped(message) or message.get("method") in OWN_METHODS


def refusal(request: Message) -> Message | None:
    """The error that a request with an incomplete stamp, or with another version's, is owed."""
    meta = jsonrpc.meta(request)
    asked = meta.get(VERSION_KEY)
    if not isinstance(asked, str) or not isinstance(meta.get(CAPABILITIES_KEY), dict):
        text = f'"_meta" needs the string "{VERSION_KEY}" and the object "{CAPABILITIES_KEY}".'
        return jsonrpc.error(request["id"], jsonrpc.INVALID_PARAMS, text)
    if asked != STATELESS_VERSION:
        text = f"Unsupported protocol version. Use {STATELESS_VERSION}, or send initialize for an older one."
        versions = {"supported": [STATELESS_VERSION], "requested": asked}
        return jsonrpc.error(request["id"], jsonrpc.UNSUPPORTED_VERSION, text, versions)
    return None


def may_receive(request: Message, reply: Message) -> bool:
    """An older server may send requests of its own, and logs that nobody asked for."""
    if not jsonrpc.is_stamped(request):
        return True
    if reply.get("method") == "notifications/message":
        return META_PREFIX + "logLevel" in jsonrpc.meta(request)
    return not jsonrpc.is_request(reply)


def completed(request: Message, reply: Message) -> Message:
    """The reply, with the fields that the request's version wants in a result."""
    if not jsonrpc.is_stamped(request) or not isinstance(result := reply.get("result"), dict):
        return reply
    result = {"resultType": "complete"} | result
    method = request["method"]
    cacheable = method.endswith("/list") or method in ("server/discover", "resources/read")
    if cacheable and result["resultType"] == "complete":
        result = {"ttlMs": 0, "cacheScope": "private"} | result  # The settings may change at any time.
    meta = given if isinstance(given := result.get("_meta"), dict) else {}
    return reply | {"result": result | {"_meta": meta | {META_PREFIX + "serverInfo": SERVER}}}


def notice(subscription: object, method: str, **params: object) -> Message:
    return {
        "jsonrpc": "2.0",
        "method": method,
        "params": params | {"_meta": {_SUBSCRIPTION_KEY: subscription}},
    }


def ending(subscription: object) -> Message:
    """The answer to ``subscriptions/listen``, which is sent only when we end it."""
    return jsonrpc.result(
        subscription, {"resultType": "complete", "_meta": {_SUBSCRIPTION_KEY: subscription}}
    )
