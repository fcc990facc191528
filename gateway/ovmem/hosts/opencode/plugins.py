"""OpenCode's other plugins: finding one by its name, and switching one off so that it can come back."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ovmem.hosts import json_files
from ovmem.hosts.journal import ASIDE, Journal

CONFIGS = ("opencode.json", "opencode.jsonc")


def places(folder: Path, name: re.Pattern[str], *, with_files: bool = True) -> Iterator[Path]:
    """The plugin files and the configs in ``folder`` from which OpenCode loads it."""
    yield from (path for path in folder.glob("plugin*/*.[jt]s") if with_files and name.search(path.name))
    yield from (
        folder / file for file in CONFIGS if _entries(json_files.read_jsonc(folder / file).content, name)
    )


def disable(journal: Journal, folder: Path, name: re.Pattern[str]) -> None:
    """A plugin's file is renamed, and its entry is taken out of a config."""
    for path in list(places(folder, name)):
        if path.parent != folder:
            path.replace(path.with_name(path.name + ASIDE))
            continue
        journal.set_original(path, json_files.text_of(path))
        with json_files.editing(path) as config:
            config["plugin"] = [entry for entry in config["plugin"] if entry not in _entries(config, name)]


def enable(journal: Journal, folder: Path, name: re.Pattern[str]) -> bool:
    """Undo ``disable``. Whether there was anything."""
    renamed = list(folder.glob(f"plugin*/*{ASIDE}"))
    for aside in renamed:
        aside.unlink() if aside.with_suffix("").exists() else aside.replace(aside.with_suffix(""))
    changed = [folder / file for file in CONFIGS if journal.knows(folder / file)]
    for path in changed:
        original = journal.original(path).content
        with journal.restoring(path) as config:
            if not _entries(config, name):
                listed = config["plugin"] = config.get("plugin") or []
                for entry in _entries(original, name):
                    listed.insert(original["plugin"].index(entry), entry)
    return bool(renamed or changed)


def _entries(config: dict[str, Any], name: re.Pattern[str]) -> list[Any]:
    """Each is a package or a path, alone or ahead of its options."""
    listed = config.get("plugin")
    listed = listed if isinstance(listed, list) else []
    return [entry for entry in listed if name.search(str(entry[:1] if isinstance(entry, list) else entry))]
