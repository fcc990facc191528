"""Answers what a client asks at start, from the standard library and with no network.

A host may remember a failed start for 15 minutes, so nothing here may depend on the state of
the settings, the dependencies or the server.
"""

from __future__ import annotations

import os
import zlib

from ovmem.system import paths, state
from ovmem.text import jsonrpc
from ovmem.text.jsonrpc import CAPABILITIES_KEY, META_PREFIX, OVMEM, STATELESS_VERSION, VERSION_KEY, Message

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping

    from ovmem.config import Config

# Those that open with `initialize`.
PROTOCOL_VERSIONS = ("2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05")
STATELESS_METHODS = ("server/discover", "subscriptions/listen")
REMOVED_METHODS = ("initialize", "ping", "logging/setLevel", "resources/subscribe", "resources/unsubscribe")
LIST_CHANGED = "notifications/tools/list_changed"
HOOK_TOOL = "hook"
LATE_HOOKS = "ovmem/late-hooks"  # From a gateway to the core: the hooks that came during the first install.
# A host's shim offers our tools itself, without a server's prefix, and with them four-mem's.
SHIM = "ovmem-shim"
RELAY_ONLY = "OVMEM_RELAY_ONLY"  # Set by it for the gateway that lists the server's tools beside those.
SCHEMAS = os.path.join(os.path.dirname(os.path.dirname(__file__)), "tools", "schemas.json")
INSTRUCTIONS = (
    "Long-term memory, with the history of this project's past sessions. memory_recall searches both: "
    "call it before you work out again, or ask the user about, an earlier decision, fix or failure. "
    "Use memory_store for decisions, preferences and fixes that a later session should know."
)


class Catalog:
    """The tool list: ours, then the server's as they were last seen."""

    def __init__(self, env: Mapping[str, str], host: str, *, http: bool = False) -> None:
        self.relay_only = RELAY_ONLY in env
        self._env = env
        self._schemas = state.load(SCHEMAS)
        # Each kind of gateway has its own variables; in one file they would keep undoing each other's list.
        self._file = f"tools-{'http' if http else host}"
        self.known = state.read(env, self._file)
        # Loading the settings takes longer than the rest of the start, so it waits for a sign of change.
        if self.known.get("fingerprint") != self._fingerprint():
            try:
                from ovmem.config import Loader

                # No project's files can change the list, and reading git's takes a package.
                self.known = self._entry(Loader(env, host).load(os.sep), None)
            except Exception:  # Broken settings, or packages not yet installed: the first call says so.
                self.known = {}

    def tools(self, *, shim: bool = False) -> list[Message]:
        if self.known.get("hidden"):
            return []
        theirs = [] if shim else self.known.get("tools", [])
        return self._ours(shim) + [
            tool for tool in theirs if tool["name"] != HOOK_TOOL and not self.is_ours(tool["name"])
        ]

    def is_ours(self, name: str, *, shim: bool = False) -> bool:
        return any(tool["name"] == name for tool in self._ours(shim))

    def update(self, config: Config, server_tools: list[Message] | None = None) -> None:
        """Follow the settings and, when it has just given it, the server's list."""
        self.known = self._entry(config, server_tools)
        state.write(self._env, self._file, self.known)

    def _ours(self, shim: bool) -> list[Message]:
        return [*self._schemas["tools"], *(self._schemas["shim"] if shim else ())]

    def _entry(self, config: Config, server_tools: list[Message] | None) -> Message:
        url = config.server and config.server.mcp_url
        if server_tools is None:
            server_tools = self.known.get("tools", []) if url == self.known.get("url") else []
        hidden = not (config.settings.enabled and config.settings.mcp_enabled)
        return {"fingerprint": self._fingerprint(), "url": url, "hidden": hidden, "tools": server_tools}

    def _fingerprint(self) -> int:
        signs: list[object] = [(name, self._env[name]) for name in sorted(self._env) if "OPENVIKING" in name]
        for path in filter(os.path.exists, (paths.cli_conf(self._env), paths.server_conf(self._env))):
            stat = os.stat(path)
            signs.append((path, stat.st_mtime_ns, stat.st_size))
        return zlib.crc32(ascii(signs).encode())


class Handshake:
    """One client's opening exchange, in any version of the protocol, and what it wants to be told."""

    def __init__(self, catalog: Catalog) -> None:
        self.catalog = catalog
        self.client: Message = {}  # What it said in `initialize`, or else the `clientInfo` of its stamp.
        self.listed: list[Message] | None = None
        self._stateless = False
        # By request id: whether it is for the tool list. Replaced whole, since another thread reads it.
        self._subscriptions: dict[object, bool] = {}

    @property
    def is_shim(self) -> bool:
        return self.client.get("clientInfo") == {"name": SHIM}

    def tools(self) -> list[Message]:
        catalog = self.catalog
        tools = catalog.tools(shim=self.is_shim)
        return [tool for tool in tools if not (catalog.relay_only and catalog.is_ours(tool["name"]))]

    def answer(self, message: Message) -> Message | None:
        """What to send at once for a request of the handshake; None for any other message."""
        if (ended := jsonrpc.cancelled_id(message)) in self._subscriptions:
            self._subscriptions = {id: tools for id, tools in self._subscriptions.items() if id != ended}
        if not jsonrpc.is_request(message):
            return None
        if is_stateless(message):
            return stamp_error(message) or self._answer_stateless(message)
        match message["method"]:
            case "initialize":
                self.client, self._stateless = message.get("params", {}), False
                asked = self.client.get("protocolVersion")
                version = asked if asked in PROTOCOL_VERSIONS else PROTOCOL_VERSIONS[0]
                value = self._offer() | {"protocolVersion": version, "serverInfo": OVMEM}
            case "tools/list":
                value = self._list()
            case "ping":
                value = {}
            case _:
                return None
        return jsonrpc.result(message["id"], value)

    def change_notices(self) -> list[Message]:
        """What tells this client that the tool list has changed; nothing if it does not listen."""
        notices = [_notice(id, LIST_CHANGED) for id, tools in self._subscriptions.items() if tools]
        return notices if self._stateless else [*notices, {"jsonrpc": "2.0", "method": LIST_CHANGED}]

    def due_notices(self) -> list[Message]:
        """The change notices, if the client's list is out of date and it listens for them."""
        tools = self.tools()
        notices = [] if self.listed in (None, tools) else self.change_notices()
        if notices:
            self.listed = tools
        return notices

    def end_subscriptions(self) -> list[Message]:
        """Gives the answers to ``subscriptions/listen``, which are sent only at the end."""
        ended, self._subscriptions = self._subscriptions, {}
        return [jsonrpc.result(id, {"resultType": "complete"} | _subscription_meta(id)) for id in ended]

    def _answer_stateless(self, request: Message) -> Message | None:
        if not self.client:
            # With no capabilities: it could not answer what an older server would ask of it.
            self.client = {"clientInfo": jsonrpc.meta(request).get(jsonrpc.CLIENT_KEY)}
            self._stateless = True
        match request["method"]:
            case "server/discover":
                value = self._offer() | {"supportedVersions": [STATELESS_VERSION]}
            case "tools/list":
                value = self._list()
            case "subscriptions/listen":
                return self._subscribe(request["id"], request["params"].get("notifications"))
            case method if method in REMOVED_METHODS:
                return jsonrpc.error(request["id"], jsonrpc.METHOD_NOT_FOUND, "Method not found")
            case _:
                return None
        return completed(request, jsonrpc.result(request["id"], value))

    def _subscribe(self, id: object, wanted: object) -> Message:
        if not isinstance(wanted, dict):
            return jsonrpc.error(id, jsonrpc.INVALID_PARAMS, '"notifications" must be an object.')
        granted = {"toolsListChanged": True} if wanted.get("toolsListChanged") is True else {}
        self._subscriptions = self._subscriptions | {id: bool(granted)}
        return _notice(id, "notifications/subscriptions/acknowledged", notifications=granted)

    def _offer(self) -> Message:
        instructions = INSTRUCTIONS if self.catalog.tools() else ""
        return {"capabilities": {"tools": {"listChanged": True}}, "instructions": instructions}

    def _list(self) -> Message:
        self.listed = self.tools()
        return {"tools": self.listed}


def is_stateless(message: Message) -> bool:
    """Whether it is of MCP 2026-07-28 or later."""
    return jsonrpc.is_stamped(message) or message.get("method") in STATELESS_METHODS


def stamp_error(request: Message) -> Message | None:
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
    return reply | {"result": result | {"_meta": meta | {META_PREFIX + "serverInfo": OVMEM}}}


def _notice(subscription: object, method: str, **params: object) -> Message:
    return {"jsonrpc": "2.0", "method": method, "params": params | _subscription_meta(subscription)}


def _subscription_meta(subscription: object) -> Message:
    return {"_meta": {META_PREFIX + "subscriptionId": subscription}}
