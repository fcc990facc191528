"""Reads the memory files that Claude Code keeps for each project."""

import json
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import date
from pathlib import Path

from ovmem.errors import StoreError
from ovmem.hosts.claude_code import past
from ovmem.hosts.installation import Note

INDEX = "MEMORY.md"
NAME_CHARS = 200
TYPES = {"user": "preference", "feedback": "preference"}

_FRONT_MATTER = re.compile(r"---\n(.*?\n)---(?:\n|$)", re.S)
# A value goes on in the lines that are indented further.
_FIELD = re.compile(r"^( *)(\w+): *(\S.*(?:\n+\1 +.*)*)", re.M)
_INDEX_LINE = re.compile(r"^ *[-*] *\[[^\]]*\]\(([^)]+\.md)\).*\n?", re.M)
_HEADING = re.compile(r"#{1,3} +(.+)")


def find(
    claude_folder: Path, opened: Iterable[str], others: Iterable[str]
) -> Iterator[tuple[Path, str | None]]:
    """Each file with its project's folder. Claude Code has been run in ``opened``, and perhaps in ``others``.

    It names a project after its path, in a way that cannot be read backwards: 東京 and 大阪 share one name.
    """
    sure, possible = _by_name(opened), _by_name(others)
    for memory in sorted(claude_folder.glob("projects/*/memory")):
        name = memory.parent.name[:NAME_CHARS]
        folders = sure.get(name) or {alike for each in possible.get(name, ()) for alike in _namesakes(each)}
        writers = _writers(memory, folders) if len(folders) > 1 else {}
        for path in sorted(memory.rglob("*.md")):
            candidates = writers.get(path.relative_to(memory).as_posix(), folders)
            yield path, next(iter(candidates)) if len(candidates) == 1 else None


def read(path: Path) -> list[Note]:
    """A file with front matter is one memory. Any other has one under each heading."""
    try:
        text, day = path.read_text(encoding="utf-8-sig"), date.fromtimestamp(path.stat().st_mtime).isoformat()
    except (OSError, UnicodeError) as error:
        raise StoreError(f"{path} cannot be read as UTF-8 text.") from error
    if front := _FRONT_MATTER.match(text):
        fields = {name.lower(): _value(value) for _, name, value in _FIELD.findall(front[1])}
        description, type = fields.get("description", ""), TYPES.get(fields.get("type", "").lower(), "fact")
        body = text[front.end() :].strip() or description
        return [Note(fields.get("name", ""), body, type, day, description)] if body else []
    if path.name == INDEX:  # A line that points at another file repeats it.
        text = _INDEX_LINE.sub(lambda line: "" if (path.parent / line[1]).is_file() else line[0], text)
    return [
        Note(title, body, date=day) for title, lines in _sections(text) if (body := "\n".join(lines).strip())
    ]


def _name(folder: str) -> str:
    """A character outside the basic plane is two UTF-16 units. A long name is cut, and gets a hash."""
    return re.sub("[^A-Za-z0-9]", lambda other: "--" if other[0] > "\uffff" else "-", folder)[:NAME_CHARS]


def _by_name(folders: Iterable[str]) -> dict[str, set[str]]:
    """With their parents, since a session in a subfolder keeps its notes under the repository's root."""
    found: dict[str, set[str]] = {}
    for folder in map(Path, set(folders)):
        for each in map(str, (folder, *folder.parents)):
            found.setdefault(_name(each), set()).add(each)
    return found


def _namesakes(folder: str) -> set[str]:
    return {
        folder,
        *(each for each in map(str, Path(folder).parent.glob("*/")) if _name(each) == _name(folder)),
    }


def _writers(memory: Path, folders: set[str]) -> dict[str, set[str]]:
    """For each file that a past session wrote, which of ``folders`` such sessions were held in."""
    found: dict[str, set[str]] = {}
    for session in past.find(memory.parents[2]):
        if within := {folder for folder in folders if Path(session.cwd).is_relative_to(folder)}:
            for file in (Path(file) for message in session.messages() for file in message.edited):
                if file.is_relative_to(memory):
                    found.setdefault(file.relative_to(memory).as_posix(), set()).update(within)
    return found


def _value(text: str) -> str:
    """A YAML scalar on one line: plain, quoted, or a block."""
    text = " ".join(re.sub(r"\A[>|][+-]?\s*\n", "", text).split())
    if len(text) > 1 and text[0] == text[-1] == "'":
        return text[1:-1].replace("''", "'")
    if len(text) > 1 and text[0] == text[-1] == '"':
        with suppress(ValueError):
            return str(json.loads(text))
        return text[1:-1]
    return text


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
