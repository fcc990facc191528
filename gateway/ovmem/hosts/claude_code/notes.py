"""Reads the memory files that Claude Code keeps for each project."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from ovmem.errors import StoreError
from ovmem.hosts.installation import Note

INDEX = "MEMORY.md"
TYPES = {"user": "preference", "feedback": "preference"}

_FRONT_MATTER = re.compile(r"---\n(.*?\n)---(?:\n|$)", re.S)
_FIELD = re.compile(r"^ *(\w+): *['\"]?(.*?)['\"]? *$", re.M)
_INDEX_LINE = re.compile(r"^ *[-*] *\[[^\]]*\]\(([^)]+\.md)\).*\n?", re.M)
_HEADING = re.compile(r"#{1,3} +(.+)")


def project_of(memory_folder: Path, known_folders: Iterable[str]) -> str | None:
    """Claude Code names a project after its path, in a way that cannot be read backwards."""
    name = memory_folder.parent.name
    return next((folder for folder in known_folders if re.sub("[^A-Za-z0-9]", "-", folder) == name), None)


def read(path: Path) -> list[Note]:
    """A file with front matter is one memory. Any other has one under each heading."""
    try:
        text = path.read_text(encoding="utf-8-sig")
    except (OSError, UnicodeError) as error:
        raise StoreError(f"{path} cannot be read as UTF-8 text.") from error
    if front := _FRONT_MATTER.match(text):
        fields = dict(_FIELD.findall(front[1]))
        body = text[front.end() :].strip() or fields.get("description", "")
        return [Note(fields.get("name", ""), body, TYPES.get(fields.get("type", ""), "fact"))] if body else []
    if path.name == INDEX:  # A line that points at another file repeats it.
        text = _INDEX_LINE.sub(lambda line: "" if (path.parent / line[1]).is_file() else line[0], text)
    return [Note(title, body) for title, lines in _sections(text) if (body := "\n".join(lines).strip())]


def _sections(text: str) -> Iterator[tuple[str, list[str]]]:
    title, in_code = "", False
    lines: list[str] = []
    for line in text.split("\n"):
        in_code ^= line.lstrip().startswith("```")
        if not in_code and (heading := _HEADING.fullmatch(line)):
            yield title, lines
            title, lines = heading[1], []
        else:
            lines.append(line)
    yield title, lines
