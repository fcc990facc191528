"""Reads the settings files: ovcli.conf, ov.conf and four-mem's. A broken one never counts as missing."""

import json
import os
import re
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from ovmem.config.layers import Layer, flatten
from ovmem.errors import ConfigError
from ovmem.system import paths
from ovmem.system.watch import Watch

CLIENT_FIELDS = ("url", "api_key", "account", "account_id", "user", "user_id")


class Document(NamedTuple):
    path: str
    content: dict[str, Any]
    exists: bool = True

    def block(self, *keys: str) -> dict[str, Any]:
        """The object under ``keys``; empty if there is none."""
        found = self.content
        for key in keys:
            inner = found.get(key)
            found = inner if isinstance(inner, dict) else {}
        return found


class Confs(NamedTuple):
    cli: Document
    server: Document

    def plugin_blocks(self, host: str = "") -> list[dict[str, Any]]:
        """The strongest first, which is the one that is named after ``host``."""
        names = dict.fromkeys((host.replace("-", "_"), host, "claude_code", "claude-code"))
        return [*(self.cli.block("plugin", name) for name in names), self.cli.block("plugin")]

    def layers(self, host: str = "") -> list[Layer]:
        top = self.cli.content
        outside_plugin = {"peerId": top.get("actor_peer_id"), "peer_id": top.get("peer_id")}
        if not self.cli.block("server"):
            outside_plugin["server"] = top.get("server")  # Whoever writes "off" there means it.
        return [
            *(Layer(self.cli.path, flatten(block)) for block in (*self.plugin_blocks(host), outside_plugin)),
            Layer(self.server.path, flatten(self.server.block("claude_code"))),
        ]


def read_confs(env: Mapping[str, str], watch: Watch) -> Confs:
    def with_variables(text: str) -> Any:
        # The server fills in $NAME and ${NAME} before it parses its file.
        return json.loads(
            re.sub(r"\$(\w+|\{\w+\})", lambda name: env.get(name[1].strip("{}"), name[0]), text)
        )

    server = read(paths.server_conf(env), watch, with_variables)
    only_one_named = env.get("OPENVIKING_CONFIG_FILE") and not env.get("OPENVIKING_CLI_CONFIG_FILE")
    has_client_keys = any(key in server.content for key in (*CLIENT_FIELDS, "actor_peer_id", "plugin"))
    if only_one_named and has_client_keys and not server.block("server"):
        return Confs(server, Document(server.path, {}, exists=False))
    return Confs(read(paths.cli_conf(env), watch), server)


def read_four_mem(folder: str, watch: Watch) -> list[Document]:
    """The files that exist in ``folder``, the stronger first."""
    found = (
        read(os.path.join(folder, name), watch, parse_jsonc) for name in ("four-mem.json", "four-mem.jsonc")
    )
    return [document for document in found if document.exists]


def read(
    path: str, watch: Watch, parse: Callable[[str], Any] = json.loads, limit_bytes: int = 1 << 20
) -> Document:
    try:
        data = watch.read(path, limit_bytes)
        if data is None:
            return Document(path, {}, exists=False)
        content = parse(data.decode("utf-8-sig"))
    except OSError as error:
        raise ConfigError(f"{path} cannot be read: {error.strerror}.", fix="Mend or remove it.") from None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise ConfigError(f"{path} is not UTF-8 at line {line}.", fix="Save it as UTF-8.") from None
    except json.JSONDecodeError as error:
        cause = f"{path} is not valid JSON at line {error.lineno}: {error.msg.removesuffix(' at')}."
        raise ConfigError(cause, fix="Correct that line.") from None
    except (RecursionError, ValueError):
        raise ConfigError(
            f"{path} is nested too deeply, or holds a huge number.", fix="Simplify it."
        ) from None
    if not isinstance(content, dict):
        raise ConfigError(
            f"{path} does not hold a JSON object at line 1.", fix="Put the settings inside { }."
        )
    return Document(path, content)


def parse_jsonc(text: str) -> Any:
    import jsonc  # Saves 4 ms where there is no four-mem file.

    def without_comments(part: str) -> str:
        try:
            jsonc.loads(f"!{part}")
        except json.JSONDecodeError as error:
            return error.doc[1:]
        raise AssertionError("no JSON starts with !")

    try:
        return jsonc.loads(text)
    except json.JSONDecodeError as error:
        # The library counts lines after it has removed the comments: find the one that reaches the fault.
        lines, to_fault = text.splitlines(keepends=True), error.doc[: error.pos + 1]
        reaching = (n for n in range(len(lines)) if without_comments("".join(lines[:n])).startswith(to_fault))
        error.lineno = max(next(reaching, len(lines)), 1)
        raise
