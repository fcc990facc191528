"""OpenCode's other plugins: finding one by its name, and switching one off so that it can come back.

A plugin's file is renamed. An entry of a config is cut out of its text, which keeps the comments, after the
config has been copied. Both end in ``.before-ovmem``.
"""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import jsonc

from ovmem.config import documents
from ovmem.errors import InstallError
from ovmem.hosts import json_files
from ovmem.system.watch import Watch

ASIDE = ".before-ovmem"
CONFIGS = ("opencode.json", "opencode.jsonc")


def config(path: Path) -> dict[str, Any]:
    return documents.read(
        str(path), Watch(), lambda text: jsonc.loads(text if text.strip() else "{}")
    ).content


def places(folder: Path, name: re.Pattern[str], *, with_files: bool = True) -> Iterator[Path]:
    """The plugin files and the configs in ``folder`` from which OpenCode loads it."""
    yield from (path for path in folder.glob("plugin*/*.[jt]s") if with_files and name.search(path.name))
    yield from (folder / file for file in CONFIGS if _entries(config(folder / file), name))


def disable(folder: Path, name: re.Pattern[str]) -> None:
    for path in list(places(folder, name)):
        aside = path.with_name(path.name + ASIDE)
        if path.parent != folder:
            path.replace(aside)
        elif (text := _without(_text(path), name)) is None:
            raise InstallError(
                f"Setup cannot take the plugin out of {path}.", fix="Remove it there, then run this again."
            )
        else:
            json_files.write(aside, path.read_bytes())
            json_files.write(path, text.encode())


def enable(folder: Path, name: re.Pattern[str]) -> bool:
    """Undo ``disable``. Whether there was anything."""
    found = [*folder.glob(f"plugin*/*{ASIDE}"), *folder.glob(f"*{ASIDE}")]
    for aside in found:
        path = aside.with_suffix("")
        if not path.exists() or (path.parent == folder and _text(path) == _without(_text(aside), name)):
            json_files.write(path, aside.read_bytes())
        elif path.parent == folder and not _entries(config(path), name):
            json_files.write(path, _with(path, _entries(config(aside), name)).encode())
        aside.unlink()
    return bool(found)


def _entries(content: dict[str, Any], name: re.Pattern[str]) -> list[Any]:
    """Each is a package or a path, alone or ahead of its options."""
    listed = content.get("plugin")
    listed = listed if isinstance(listed, list) else []
    return [entry for entry in listed if name.search(str(entry[:1] if isinstance(entry, list) else entry))]


def _without(text: str, name: re.Pattern[str]) -> str | None:
    """None if no cut leaves all else as it was."""
    content = _parsed(text) or {}
    for entry in _entries(content, name):
        content["plugin"].remove(entry)
        quoted = re.escape(json.dumps(entry, ensure_ascii=False))
        cuts = (
            cut for form in (rf"{quoted}\s*,\s*", rf",\s*{quoted}", quoted) for cut in re.finditer(form, text)
        )
        shorter = (text[: cut.start()] + text[cut.end() :] for cut in cuts)
        if (fitting := next((each for each in shorter if _parsed(each) == content), None)) is None:
            return None
        text = fitting
    return text


def _with(path: Path, entries: list[Any]) -> str:
    """The config's text with ``entries`` at the start of its plugins."""
    text, content = _text(path), config(path)
    others = content.get("plugin") or []
    wanted = content | {"plugin": [*entries, *others]}
    added = json.dumps(entries, ensure_ascii=False)[1:-1] + ", " * bool(others)
    longer = (text[: at.end()] + added + text[at.end() :] for at in re.finditer(r'"plugin"\s*:\s*\[', text))
    if fitting := next((each for each in longer if _parsed(each) == wanted), None):
        return fitting
    fix = f'Give it "plugin": {json.dumps(entries)}, then run this again.'
    raise InstallError(f"Setup cannot put the plugin back into {path}.", fix=fix)


def _text(path: Path) -> str:
    return path.read_bytes().decode()


def _parsed(text: str) -> Any:
    with suppress(ValueError):
        return jsonc.loads(text.removeprefix("\ufeff"))
