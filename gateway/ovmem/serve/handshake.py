"""Answers what a client asks at start, from the standard library and with no network.

A host may remember a failed start for 15 minutes, so nothing here may depend on the state of
the settings, the dependencies or the server.
"""

from __future__ import annotations

import os
import zlib

from ovmem import __version__
from ovmem.system import paths, state
from ovmem.text import jsonrpc

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping

    from ovmem.config import Config
    from ovmem.text.jsonrpc import Message

PROTOCOL_VERSIONS = ("2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05")
HOOK_TOOL = "hook"
LATE_HOOKS = "ovmem/late-hooks"  # Our note to ourselves, of the hooks that came during the first install.
# A host's shim offers four-mem's tool itself, without a server's prefix. No other client gets it.
SHIM = "ovmem-shim"
SCHEMAS = os.path.join(os.path.dirname(os.path.dirname(__file__)), "tools", "schemas.json")
INSTRUCTIONS = (
    "Long-term memory. Relevant memories arrive with each prompt; search for more with memory_recall. "
    "Use memory_store for decisions, preferences and fixes that a later session should know."
)


class Catalog:
    """The tool list: ours, then the server's as they were last seen."""

    def __init__(self, env: Mapping[str, str], host: str, *, http: bool = False) -> None:
        self._env = env
        self._schemas = state.load(SCHEMAS)
        # Each kind of gateway has its own variables; in one file they would keep undoing each other's list.
        self._file = f"tools-{'http' if http else host}"
        self._known = state.read(env, self._file)
        # Loading the settings takes longer than the rest of the start, so it waits for a sign of change.
        if self._known.get("fingerprint") != self._fingerprint():
            try:
                from ovmem.config import Loader

                self._known = self._entry(Loader(env, host).load(os.getcwd()), None)
            except Exception:  # Broken settings, or packages not yet installed: the first call says so.
                self._known = {}

    def tools(self, *, shim: bool = False) -> list[Message]:
        if self._known.get("hidden"):
            return []
        theirs = [] if shim else self._known.get("tools", [])
        return self._ours(shim) + [
            tool for tool in theirs if tool["name"] != HOOK_TOOL and not self.is_ours(tool["name"])
        ]

    def is_ours(self, name: str, *, shim: bool = False) -> bool:
        return any(tool["name"] == name for tool in self._ours(shim))

    def update(self, config: Config, server_tools: list[Message] | None = None) -> None:
        """Follow the settings and, when it has just given it, the server's list."""
        self._known = self._entry(config, server_tools)
        state.write(self._env, self._file, self._known)

    def _ours(self, shim: bool) -> list[Message]:
        return self._schemas["shim" if shim else "tools"]  # type: ignore[no-any-return]

    def _entry(self, config: Config, server_tools: list[Message] | None) -> Message:
        url = config.server and config.server.mcp_url
        if server_tools is None:
            server_tools = self._known.get("tools", []) if url == self._known.get("url") else []
        hidden = not (config.settings.enabled and config.settings.mcp_enabled)
        return {"fingerprint": self._fingerprint(), "url": url, "hidden": hidden, "tools": server_tools}

    def _fingerprint(self) -> int:
        signs: list[object] = [(name, self._env[name]) for name in sorted(self._env) if "OPENVIKING" in name]
        for path in filter(os.path.exists, (paths.cli_conf(self._env), paths.server_conf(self._env))):
            stat = os.stat(path)
            signs.append((path, stat.st_mtime_ns, stat.st_size))
        return zlib.crc32(ascii(signs).encode())


class Handshake:
    """One client's opening exchange."""

    def __init__(self, catalog: Catalog) -> None:
        self.catalog = catalog
        self.client: Message = {}  # What it said in `initialize`.
        self.listed: list[Message] | None = None

    @property
    def is_shim(self) -> bool:
        return self.client.get("clientInfo") == {"name": SHIM}

    def tools(self) -> list[Message]:
        return self.catalog.tools(shim=self.is_shim)

    def answer(self, message: Message) -> Message | None:
        """The answer to a request of the handshake; None for any other message."""
        if "id" not in message:
            return None
        match message.get("method"):
            case "initialize":
                self.client = message.get("params", {})
                asked = self.client.get("protocolVersion")
                value = {
                    "protocolVersion": asked if asked in PROTOCOL_VERSIONS else PROTOCOL_VERSIONS[0],
                    "capabilities": {"tools": {"listChanged": True}},
                    "serverInfo": {"name": "ovmem", "version": __version__},
                    "instructions": INSTRUCTIONS if self.catalog.tools() else "",
                }
                return jsonrpc.result(message["id"], value)
            case "tools/list":
                self.listed = self.tools()
                return jsonrpc.result(message["id"], {"tools": self.listed})
            case "ping":
                return jsonrpc.result(message["id"], {})
            case "server/discover" | "subscriptions/listen":  # This sends the client on to `initialize`.
                return jsonrpc.error(message["id"], jsonrpc.METHOD_NOT_FOUND, "Method not found")
        return None
