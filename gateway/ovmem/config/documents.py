"""Reads the settings files: ovcli.conf, ov.conf, a workspace's and four-mem's.

A broken file never counts as missing. Someone else may have written a project's files, so they can set only
what is listed here.
"""

import json
import os
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

from ovmem.config.checkout import PRIVATE_FILE, TEAM_FILE, Checkout
from ovmem.config.layers import SWITCHES, ConfigWarning, Layer, WarningKind, flatten
from ovmem.config.settings import DECLARED, GROUPS, WORKSPACE_KEYS
from ovmem.errors import ConfigError
from ovmem.system import paths
from ovmem.system.watch import Watch

CLIENT_FIELDS = ("url", "api_key", "account", "account_id", "user", "user_id")
MAX_WORKSPACE_BYTES = 64 << 10
MAX_DEPTH = 32
WORKSPACE_GROUPS = ("peer", "recall", "capture", "bypass")
# The keys that restrict capture, under the names that people try for them.
RESTRICTING_KEYS = {
    **dict.fromkeys(("capture.enabled", "capture", "autocapture"), "capture.enabled"),
    **dict.fromkeys(("bypass.session_patterns", "bypass", "bypass.patterns"), "bypass.session_patterns"),
}
FOUR_MEM_KEYS = (
    *("autoCaptureEnabled", "autoCaptureDelayMs", "showToasts", "opencodeProvider", "opencodeModel"),
    *(each.key for each in DECLARED.values() if each.key.startswith(GROUPS)),
)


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


def workspace_paths(checkout: Checkout, home: str) -> tuple[str, ...]:
    """The registry file, the private file and the team's file, whether they exist or not."""
    if not checkout.root:
        return ()
    registry = os.path.join(home, "workspaces", checkout.registry_name)
    return registry, os.path.join(checkout.root, PRIVATE_FILE), os.path.join(checkout.root, TEAM_FILE)


def read_workspace(
    checkout: Checkout, home: str, watch: Watch, warnings: list[ConfigWarning]
) -> Iterator[tuple[Document, Layer]]:
    """The usable workspace files, the strongest first. Each of the others leaves a warning."""
    for rank, path in enumerate(workspace_paths(checkout, home)):
        try:
            document = read(path, watch, limit_bytes=MAX_WORKSPACE_BYTES)
            if not document.exists:
                continue
            _check(document, checkout, in_registry=rank == 0)
            if rank == 0:
                if document.content.get("identity") not in (None, "", checkout.identity):
                    cause = f"{path} is another workspace's. It is skipped."
                    fix = f'Set "identity": "{checkout.identity}".'
                    warnings.append(ConfigWarning(WarningKind.SKIPPED_FILE, cause, fix))
                    continue
                peer = document.block("settings", "peer") | document.block("peer")
                document = document._replace(content=document.block("settings") | {"peer": peer})
            flat = flatten(document.content, WORKSPACE_GROUPS)
            _check_restrictions(path, flat)
        except ConfigError as error:
            warnings.append(ConfigWarning(WarningKind.UNREADABLE_FILE, error.cause, error.fix))
            continue
        values = {key: flat[name] for name, key in WORKSPACE_KEYS.items() if name in flat}
        checked_in = rank == 2 or (rank == 1 and checkout.tracks(path))
        yield document, Layer(path, values, workspace=True, checked_in=checked_in)


def four_mem_layer(document: Document, warnings: list[ConfigWarning], *, in_project: bool) -> Layer:
    values = flatten(document.content)
    refused = []
    if in_project:
        refused = [key for key in ("storagePath", "opencodeProvider", "opencodeModel") if values.get(key)]
        if SWITCHES.get(str(values.get("autoCaptureEnabled")).strip().lower()):
            del values["autoCaptureEnabled"]  # On is the default, so this could only undo the user's off.
    if refused:
        cause = f"{document.path} sets {', '.join(refused)}, which a project's file cannot."
        warnings.append(
            ConfigWarning(WarningKind.STRIPPED_KEYS, cause, "Use ~/.config/opencode/four-mem.jsonc.")
        )
    return Layer(
        document.path, {key: values[key] for key in FOUR_MEM_KEYS if key in values and key not in refused}
    )


def _check(document: Document, checkout: Checkout, *, in_registry: bool) -> None:
    path, content = document.path, document.content
    if content.get("version") != 1 or content["version"] is True:
        raise ConfigError(f"{path} is not of version 1.", fix='Give it "version": 1.')
    if _deeper_than(MAX_DEPTH, content):
        raise ConfigError(f"{path} is nested more than {MAX_DEPTH} levels deep.", fix="Simplify it.")
    if not in_registry and not os.path.realpath(path).startswith(os.path.join(checkout.root, "")):
        raise ConfigError(f"{path} links to a file outside the workspace.", fix="Put the file itself there.")


def _check_restrictions(path: str, flat: dict[str, Any]) -> None:
    """A misspelt key is as unreadable as a stray comma, if it was meant to restrict capture."""
    for key in flat.keys() - WORKSPACE_KEYS.keys() - {"version"}:
        import difflib  # Only a file with an unknown key needs it.

        meant = difflib.get_close_matches(key.lower(), RESTRICTING_KEYS, 1, 0.85)
        if flat[key] is not None and meant and RESTRICTING_KEYS[meant[0]] not in flat:
            raise ConfigError(
                f"{key} in {path} is not a setting.", fix=f"Did you mean {RESTRICTING_KEYS[meant[0]]}?"
            )


def _deeper_than(levels: int, value: Any) -> bool:
    if not isinstance(value, dict | list):
        return False
    members = value.values() if isinstance(value, dict) else value
    return levels == 0 or any(_deeper_than(levels - 1, member) for member in members)
