"""Files that two computers change: what git and sync tools leave behind, and how git is kept from conflicts.

Git's union merge keeps the lines of both sides wherever their changes touch. That is right for two additions,
and would bring a forgotten entry back. So in a repository a removed entry leaves its rule, which keeps the
changes to different entries apart, and an addition ends with a line like no other, as git keeps an ending
that both sides share only once.
"""

import os
import re
from collections.abc import Collection, Sequence
from contextlib import suppress
from pathlib import Path

from ovmem.errors import StoreError
from ovmem.store import markdown
from ovmem.system import files

Span = tuple[int, int]

_IGNORE = "# Written by ovmem: this computer's own files.\n.lock\n.synced\n.*.tmp\n"
_ATTRIBUTES = (
    "# Written by ovmem: keep what both computers added.\nMEMORY.md merge=union\ndiary/*.md merge=union\n"
)

_MARKER = re.compile(rb"(?:^|(?<=\A\xef\xbb\xbf))(<{7}|>{7}|\|{7})(?: [^\n]*|\r)?$", re.MULTILINE)
_UNENDED = re.compile(rb"^<!-- id:.*\n## .*\n(?:(?!---\s*?$|<!-- id:).*\n)*+<!-- id:", re.MULTILINE)
_DAY_OR_MONTH = r"\d{4}-\d\d(?:-\d\d)?+"
_OURS = re.compile(rf"(?:MEMORY|{_DAY_OR_MONTH})\.md")
# Every tool keeps the name's start, and adds a count, a computer's name, a date or some words.
_COPY_OF_OURS = re.compile(rf"(?:MEMORY|{_DAY_OR_MONTH})(?:[ (._-].*\.md|\.md.*conflict.*)", re.DOTALL)
_SAYS_SO = re.compile(
    r"\(.*(?:[ck]onfli|冲突|衝突|競合).*\)|\.sync-conflict-|_conflict-\d|\.conflict\d", re.I
)
_COUNTED = re.compile(r"(.+?)(?: \d{1,2}| ?\(\d+\))(\.md)?")
_AFTER_ID = re.compile(r"(.+-[0-9a-f]{10})[ (._-].*\.md")


def conflicted(data: bytes, *, all_escaped: bool = False) -> list[Span]:
    """The entries that a conflict's markers touch or enclose.

    Unless ``all_escaped``, an entry's text may hold a lone marker, or markers in a code fence, as mere text.
    """
    if data.rfind(b"<<<<<<<") < 0 and data.rfind(b">>>>>>>") < 0:  # Five times as fast as `in`.
        return []
    spans: list[Span] = []
    opened = False
    for marker in _MARKER.finditer(data):
        spans.append((spans.pop()[0] if opened and marker[1] != b"<<<<<<<" else marker.start(), marker.end()))
        opened = marker[1] == b"<<<<<<<" or (opened and marker[1] == b"|||||||")
    if not spans:
        return []
    sections = [each for page in markdown.pages(data) for each in markdown.sections(data, page, escaped=True)]
    found = []
    for start, end in spans:
        touched = [each for each in sections if each.start < end and start < each.end]
        if not all_escaped and len(touched) == 1 and touched[0].fields:
            fences = markdown.fenced(data, touched[0].start, touched[0].end)
            if b"\n" not in data[start:end] or any(first < start and end < last for first, last in fences):
                continue
        found.append((min([start, *(s.start for s in touched)]), max([end, *(s.end for s in touched)])))
    return found


def without(data: bytes, spans: Sequence[Span]) -> bytes:
    starts, ends = zip(*spans, strict=True)
    return b"\n---\n".join(
        data[after:before] for after, before in zip((0, *ends), (*starts, None), strict=True)
    )


def unresolved(path: str, data: bytes, spans: Sequence[Span]) -> StoreError:
    marker = _MARKER.search(data, spans[0][0])
    line = data.count(b"\n", 0, marker.start() if marker else 0) + 1
    cause = f"{path} has conflict markers at line {line}: entries there are not read, and nothing is added."
    return StoreError(
        cause, fix="Resolve the conflict, or put a backslash before a marker that is meant as text."
    )


def mixed(path: str, data: bytes) -> str:
    """A sentence if a union merge has shuffled two additions, which had four lines in common."""
    if b"<!-- end:" not in data or not (found := _UNENDED.search(data)):
        return ""
    line = data.count(b"\n", 0, found.start()) + 1
    fix = (
        "Check them, and end each with a --- line. `git config merge.conflictStyle diff3` there prevents it."
    )
    return f"A git merge may have mixed the lines of two entries in {path}, from line {line}. {fix}"


def is_copy_of_ours(name: str) -> bool:
    """Whether a name beside MEMORY.md, or in the diary, is that of a sync tool's conflicted copy."""
    return bool(_COPY_OF_OURS.fullmatch(name))


def is_copy_of_folder(name: str) -> bool:
    """The same for a project's folder, to which we never give a space."""
    return " " in name or ".sync-conflict-" in name


def is_copy(name: str, names: Collection[str]) -> bool:
    """The same in a folder whose files people may name as they like."""
    if (counted := _COUNTED.fullmatch(name)) and counted[1] + (counted[2] or "") in names:
        return True
    if (longer := _AFTER_ID.fullmatch(name)) and f"{longer[1]}.md" in names:
        return True
    return bool(_SAYS_SO.search(name))


def copy_problem(path: str) -> str:
    fix = "Move what you want to keep into the original, then delete it."
    return f"{path} looks like a sync tool's conflicted copy, and is not read. {fix}"


def is_merged_by_git(path: str) -> bool:
    """Whether this is a file of the user's own store, inside a repository."""
    return bool(_OURS.fullmatch(os.path.basename(path))) and _in_repository(os.path.dirname(path))


def end_line(path: str, added: bytes) -> bytes:
    """What follows an addition to this file."""
    if not (added.rstrip().endswith(b"\n---") and is_merged_by_git(path)):
        return b""
    return markdown.encode_like(added, f"<!-- end:{os.urandom(3).hex()} -->\n")


def prepare_for_git(root: Path) -> None:
    """The lock is ignored before there is a repository, since the first commit takes all that is there."""
    tracked = _in_repository(str(root))
    if tracked or not os.path.lexists(root / ".gitignore"):
        _include(root / ".gitignore", _IGNORE, unless=b".lock")
    if tracked:
        _include(root / ".gitattributes", _ATTRIBUTES, unless=b"MEMORY.md")


def _include(file: Path, lines: str, *, unless: bytes) -> None:
    with suppress(OSError):  # No reason to lose a memory.
        old = file.read_bytes() if file.exists() else b""
        if unless not in old.split():
            files.replace(file, (old.rstrip() + b"\n").lstrip() + markdown.encode_like(old, lines))


def _in_repository(folder: str) -> bool:
    """This runs at every turn, hence plain strings."""
    folder, inner = os.path.realpath(folder), ""
    while folder != inner:
        if os.access(f"{folder}{os.sep}.git", os.F_OK):
            return True
        folder, inner = os.path.dirname(folder), folder
    return False
