"""Other programs' JSON files, which may have comments. A change leaves the rest of the text as it was."""

import copy
import json
import os
import re
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ovmem.config import documents
from ovmem.errors import InstallError
from ovmem.system import files
from ovmem.system.watch import Watch

Json = dict[str, Any]

MAX_BYTES = 256 << 20  # Claude Code's .claude.json grows with use.

_TOKEN = re.compile(r'"(?:\\.|[^"\\])*"|//[^\r\n]*|/\*.*?\*/|[{}\[\]:,]|[\w.+-]+', re.DOTALL)


def read(path: Path) -> documents.Document:
    """A missing or blank file is empty. A broken one is a ConfigError that names the line."""
    return documents.read(
        str(path), Watch(), lambda text: json.loads(text if text.strip() else "{}"), MAX_BYTES
    )


def read_jsonc(path: Path) -> documents.Document:
    """``read``, for a host that allows comments."""
    return documents.read(str(path), Watch(), parsed)


def parsed(text: str) -> Any:
    text = text.removeprefix("\ufeff")
    try:
        return json.loads(text if text.strip() else "{}")
    except json.JSONDecodeError:
        return documents.parse_jsonc(text)


def text_of(path: Path) -> str | None:
    """With its BOM and line ends. None if the file is missing."""
    return path.read_bytes().decode() if path.exists() else None


@contextmanager
def editing(path: Path) -> Iterator[Json]:
    """Write back the content if it is changed inside."""
    before = read_jsonc(path).content
    content = copy.deepcopy(before)
    yield content
    if content != before:
        write(path, edited(text_of(path) or "", content).encode(errors="backslashreplace"))


def encode(content: Json) -> bytes:
    return f"{_dumped(content, '')}\n".encode(errors="backslashreplace")


def write(path: Path, data: bytes) -> None:
    """An existing file keeps its permissions, and a read-only one is refused."""
    try:
        mode = stat.S_IMODE(path.stat().st_mode) if path.exists() else 0o600
        if not mode & stat.S_IWUSR:
            raise OSError(0, "it is read-only")
        files.replace(path, data)
        path.chmod(mode)
    except OSError as error:
        target = f" (a link to {os.path.realpath(path)})" if path.is_symlink() else ""
        cause = f"{path}{target} cannot be changed: {error.strerror}."
        raise InstallError(cause, fix="Make it and its folder writable, then run this again.") from None


def comments(text: str) -> list[str]:
    return [token for token in _TOKEN.findall(text) if token.startswith("/")]


def edited(text: str, wanted: Any) -> str:
    """``text``, changed just enough to hold ``wanted``."""
    if not text.strip("\ufeff \t\r\n"):
        return f"{_dumped(wanted, '')}\n"
    while (current := parsed(text)) != wanted:
        text = _one_change(text, current, wanted, "")
    return re.sub("\r?\n", "\r\n", text) if "\r\n" in text else text


def _one_change(text: str, current: Any, wanted: Any, indent: str) -> str:
    """The text of one value, with one member removed, changed or added to bring it nearer to ``wanted``."""
    if not (isinstance(current, dict | list) and type(current) is type(wanted)):
        return _dumped(wanted, indent)
    members, closing = _members(text)
    names = (
        [json.loads(member[0][0]) for member in members] if isinstance(current, dict) else range(len(members))
    )
    for number, (name, member) in enumerate(zip(names, members, strict=True)):
        if isinstance(current, dict):
            unwanted = name not in wanted or name in names[number + 1 :]
        else:
            unwanted = len(current) > len(wanted) and current[name : name + 1] != wanted[name : name + 1]
        if unwanted:
            return _without(text, members, number)
        if current[name] != wanted[name]:
            value = [token for token in member if token[0] != "," or token is not member[-1]]
            start, end = value[2 if isinstance(current, dict) else 0].start(), value[-1].end()
            inner = _one_change(text[start:end], current[name], wanted[name], _indent_at(text, start, indent))
            return text[:start] + inner + text[end:]
    inner_indent = _indent_at(text, members[0][0].start(), indent) if members else f"{indent}  "
    if isinstance(current, dict):
        name = next(name for name in wanted if name not in current)
        added = f"{json.dumps(name, ensure_ascii=False)}: {_dumped(wanted[name], inner_indent)}"
    else:
        added = _dumped(wanted[len(current)], inner_indent)
    head = text[:closing].rstrip()
    gap = text[len(head) : closing]
    if members and members[-1][-1][0] != ",":
        head = f"{head[: members[-1][-1].end()]},{head[members[-1][-1].end() :]}"
    if members and "\n" not in gap:
        return f"{head} {added}{gap}{text[closing:]}"
    gap = gap if "\n" in gap else f"\n{indent}"
    return f"{head}\n{inner_indent}{added}{gap}{text[closing:]}"


def _members(text: str) -> tuple[list[list[re.Match[str]]], int]:
    """The tokens of each member of an object or array, with its comma, and where the closing bracket is."""
    _, *tokens, closing = (token for token in _TOKEN.finditer(text) if not token[0].startswith("/"))
    members: list[list[re.Match[str]]] = [[]]
    depth = 0
    for token in tokens:
        members[-1].append(token)
        depth += (token[0] in "{[") - (token[0] in "}]")
        if token[0] == "," and not depth:
            members.append([])
    return list(filter(None, members)), closing.start()


def _without(text: str, members: list[list[re.Match[str]]], number: int) -> str:
    member = members[number]
    head, tail = text[: member[0].start()], text[member[-1].end() :]
    if number and member[-1][0] != ",":
        comma = members[number - 1][-1]
        head = head[: comma.start()] + head[comma.end() :]
    if tail.startswith(("\r", "\n")):
        return head.rstrip() + tail
    return head + tail.lstrip(" ") if member[-1][0] == "," else head.rstrip(" ") + tail


def _indent_at(text: str, position: int, first_line: str) -> str:
    _, line_break, line = text[:position].rpartition("\n")
    return line[: len(line) - len(line.lstrip())] if line_break else first_line


def _dumped(value: Any, indent: str) -> str:
    return json.dumps(value, indent=2, ensure_ascii=False).replace("\n", f"\n{indent}")
