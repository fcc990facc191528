"""Codex's config.toml. Tables are added to its text and cut out of it, so comments and layout stay.

Codex rewrites the file too, so nothing relies on a marker. Each change is checked by parsing its result.
"""

import json
import re
import textwrap
import tomllib
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from ovmem.config import documents
from ovmem.errors import ConfigError, InstallError
from ovmem.hosts import json_files

Table = dict[str, Any]
Keys = Sequence[str]

BOM = "\ufeff"

_HEADER = re.compile(r"^\ufeff?([ \t]*\[.*\][ \t]*(?:#.*)?)\r?$", re.M)
_TRAILER = re.compile(r"(?:^[ \t]*(?:#.*)?\r?(?:\n|\Z))*\Z", re.M)  # Belongs to the next table.


class ConfigFile:
    """Changes are made in memory, until ``save``."""

    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            self._saved = self._text = path.read_bytes().decode() if path.exists() else None
            _parsed(self._text)
        except (OSError, ValueError) as error:
            raise ConfigError(f"{path} cannot be read: {error}.", fix="Correct that.") from None

    def block(self, *keys: str) -> Table:
        return documents.Document(str(self.path), _parsed(self._text)).block(*keys)

    def add(self, keys: Keys, table: Table) -> None:
        """At the end, after one line break, which ``cut`` takes back."""
        lines = [f"[{'.'.join(keys)}]", *(_assignment(key, value) for key, value in table.items()), ""]
        added = "\n".join(lines if self._text is None else ["", *lines])
        before = self._text or ""
        text = before + (added.replace("\n", "\r\n") if "\r\n" in before else added)
        self._change(text, keys, table)

    def cut(self, *keys: str) -> None:
        """Take out a table and those under it. A file that ``add`` made goes with its last table."""
        if not (text := self._text) or keys[-1] not in self.block(*keys[:-1]):
            return
        starts = [(each.start(1), names) for each in _HEADER.finditer(text) if (names := _names(each[1]))]
        end, made_by_us = len(text), False
        for start, names in reversed(starts):
            if names[: len(keys)] == keys:
                trailer = _TRAILER.search(text, start, end)
                head, rest = text[:start], text[trailer.start() if trailer else end :]
                made_by_us = not head
                if not rest or rest.startswith(("\n", "\r")) or head.endswith(("\n\n", "\n\r\n")):
                    head = head.removesuffix("\n").removesuffix("\r")
                text, start = head + rest, len(head)
            end = start
        self._change(None if made_by_us and not text else text, keys, None)

    def save(self) -> None:
        if self._text is None:
            self.path.unlink(missing_ok=True)
        elif self._text != self._saved:
            json_files.write(self.path, self._text.encode())

    def _change(self, text: str | None, keys: Keys, table: Table | None) -> None:
        wanted = inner = _parsed(self._text)
        for key in keys[:-1]:
            inner = inner.setdefault(key, {})
        with suppress(ValueError, TypeError):
            inner[keys[-1]] = table or {}
            if _without_empty(_parsed(text)) == _without_empty(wanted):
                self._text = text
                return
        fix = f"Write {keys[0]} there as [tables], not as inline ones or dotted keys, then run this again."
        raise InstallError(f"Setup cannot change {'.'.join(keys)} in {self.path}.", fix=fix)


def _parsed(text: str | None) -> Table:
    return tomllib.loads((text or "").removeprefix(BOM))


def _names(header: str) -> tuple[str, ...]:
    """The keys in a table's header; none for a line that only looks like one."""
    names: tuple[str, ...] = ()
    with suppress(ValueError):
        table = tomllib.loads(header + "\n")
        while isinstance(table, dict) and table:
            [(name, table)] = table.items()
            names += (name,)
    return names


def _without_empty(table: Table) -> Table:
    kept = {key: _without_empty(value) if isinstance(value, dict) else value for key, value in table.items()}
    return {key: value for key, value in kept.items() if value != {}}


def _assignment(key: str, value: object) -> str:
    line = f"{key} = {_value(value)}"
    if isinstance(value, list) and all(isinstance(each, str) and " " not in each for each in value):
        return textwrap.fill(
            line, 110, subsequent_indent="  ", break_long_words=False, break_on_hyphens=False
        )
    return line


def _value(value: object) -> str:
    if isinstance(value, dict):
        return "{ " + ", ".join(f"{_value(key)} = {_value(each)}" for key, each in value.items()) + " }"
    if isinstance(value, list):
        return f"[{', '.join(map(_value, value))}]"
    return json.dumps(value, ensure_ascii=False)
