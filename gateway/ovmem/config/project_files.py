"""Settings files inside a project, and the registry file that overrides them on one computer.

Someone else may have written a project's files, so they can set only what is listed here.
"""

import os
from collections.abc import Iterator
from typing import Any

from ovmem.config import documents
from ovmem.config.checkout import PRIVATE_FILE, TEAM_FILE, Checkout
from ovmem.config.layers import SWITCHES, Layer, flatten
from ovmem.config.settings import DECLARED, GROUPS, WORKSPACE_KEYS
from ovmem.config.warning import ConfigWarning, WarningKind
from ovmem.errors import ConfigError
from ovmem.system.watch import Watch

MAX_BYTES = 64 << 10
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


def workspace_paths(checkout: Checkout, home: str) -> tuple[str, ...]:
    """The registry file, the private file and the team's file, whether they exist or not."""
    if not checkout.root:
        return ()
    registry = os.path.join(home, "workspaces", checkout.registry_name)
    return registry, os.path.join(checkout.root, PRIVATE_FILE), os.path.join(checkout.root, TEAM_FILE)


def read_workspace(
    checkout: Checkout, home: str, watch: Watch, warnings: list[ConfigWarning]
) -> Iterator[tuple[documents.Document, Layer]]:
    """The usable workspace files, the strongest first. Each of the others leaves a warning."""
    for rank, path in enumerate(workspace_paths(checkout, home)):
        try:
            document = documents.read(path, watch, limit_bytes=MAX_BYTES)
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


def four_mem_layer(document: documents.Document, warnings: list[ConfigWarning], *, in_project: bool) -> Layer:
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


def _check(document: documents.Document, checkout: Checkout, *, in_registry: bool) -> None:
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
