"""Codex's config.toml, edited so that its comments and layout stay. Codex rewrites the file too."""

import tomllib
from difflib import SequenceMatcher
from pathlib import Path
from typing import Any

import tomlkit

from ovmem.config.documents import Document
from ovmem.errors import ConfigError, InstallError
from ovmem.hosts import json_files

Table = dict[str, Any]

BOM = "\ufeff"


class ConfigFile:
    """Changes are made in ``text``, which the caller writes."""

    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            self.text = json_files.text_of(path) or ""
            self.block()
        except (OSError, ValueError) as error:
            raise ConfigError(f"{path} cannot be read: {error}.", fix="Correct that.") from None

    def block(self, *keys: str) -> Table:
        return Document(str(self.path), tomllib.loads(self.text.removeprefix(BOM))).block(*keys)

    def put(self, keys: tuple[str, str], table: Table) -> None:
        """Give a table these values. A new one goes at the end, where it changes no other line."""
        if current := self.block(*keys):
            document: Any = self._document()
            document[keys[0]][keys[1]].update(
                {key: table[key] for key in table if current.get(key) != table[key]}
            )
            text = document.as_string()
        else:
            added = tomlkit.dumps({keys[0]: {keys[1]: table}})
            text = f"{self._plain()}\n{added}" if self._plain() else added
        try:
            tomllib.loads(text)
        except ValueError:
            fix = f"Write {keys[0]} there as [tables], not as inline ones, then run this again."
            raise InstallError(f"Setup cannot change {'.'.join(keys)} in {self.path}.", fix=fix) from None
        self._take(text)

    def cut(self, *keys: str) -> None:
        """Take out a table and those under it."""
        if keys[-1] not in self.block(*keys[:-1]):
            return
        document = holder = self._document()
        for key in keys[:-1]:
            holder = holder[key]
        del holder[keys[-1]]
        # tomlkit counts the comments above the next table as part of this one, so they are put back.
        old, new, lines = self._plain().splitlines(True), document.as_string().splitlines(True), []
        for change, start, end, new_start, new_end in SequenceMatcher(None, old, new, False).get_opcodes():
            lines += new[new_start:new_end]
            lines += [line for line in old[start:end] if change != "equal" and line.lstrip().startswith("#")]
        text = "".join(lines)
        self._take(text.removesuffix("\n") if text.endswith("\n\n") else text)

    def _document(self) -> Any:
        return tomlkit.parse(self._plain())

    def _plain(self) -> str:
        return self.text.removeprefix(BOM).replace("\r\n", "\n")

    def _take(self, plain: str) -> None:
        line_end = "\r\n" if "\r\n" in self.text else "\n"
        self.text = BOM * self.text.startswith(BOM) + plain.replace("\n", line_end)
