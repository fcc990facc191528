"""Where the Markdown files are, who may see what is in them, and how one is read or changed."""

import hashlib
import heapq
import os
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import get_args
from urllib.parse import quote, quote_plus, unquote, unquote_plus

from ovmem.errors import InputError, StoreError
from ovmem.model import Entry, Kind, MemoryType, Origin, View
from ovmem.store import conflicts, markdown
from ovmem.store.indexing import OwnWrite, stamp_of
from ovmem.store.markdown import Section
from ovmem.system import files, locks

MEMORIES = "MEMORY.md"
SOUGHT_WORDS = 64  # Of a text that is looked for in a file, the longest.
USER = ""  # A scope is a project folder's name, or one of these two, which no folder can have.
UNKNOWN_PROJECT = "/"

_DIARY_NAME = re.compile(r"\d{4}-\d\d(-\d\d)?\.md")
_PLACEHOLDER = re.compile(r"soul000\d")


@dataclass(frozen=True, slots=True)
class MarkdownFile:
    """One Markdown file."""

    path: str
    scope: str
    kind: Kind = Kind.MEMORY
    four_mem: bool = False

    def read(self) -> bytes:
        """The file's bytes, known to be UTF-8 text with no conflict in it; none while it is missing."""
        if found := self._conflicts(data := self.text()):
            raise conflicts.unresolved(self.path, data, found)
        return data

    def readable(self) -> tuple[bytes, str]:
        """What can be searched of the file, and why that is not all of it."""
        try:
            data = self.text()
        except StoreError as error:
            return b"", str(error)
        if found := self._conflicts(data):
            return conflicts.without(data, found), str(conflicts.unresolved(self.path, data, found))
        return data, conflicts.mixed(self.path, data)

    def _conflicts(self, data: bytes) -> list[conflicts.Span]:
        return conflicts.conflicted(data)

    def text(self) -> bytes:
        data = read_file(self.path)
        if b"\0" in data[:2] or not markdown.is_utf8(data):  # The former is UTF-16 without a BOM.
            fix = "Save it as UTF-8; until then it is left untouched."
            raise StoreError(f"{self.path} is not UTF-8.", fix=fix)
        first_end = data.find(b"\r", 0, 4096)
        if first_end >= 0 and b"\n" not in data[: first_end + 2]:  # Its lines end with CR alone.
            return re.sub(rb"\r(?!\n)", b"\n", data)
        return data

    def entries(self, data: bytes, page: tuple[int, int]) -> Iterator[tuple[Section, Entry]]:
        for section in markdown.sections(data, page, escaped=not self.four_mem):
            if not _PLACEHOLDER.fullmatch(section.fields.get("id", "")):
                yield section, self._memory(section)

    def scan(self, data: bytes, *, holding: str = "") -> Iterator[tuple[Section, Entry]]:
        """Every entry, though most of those that lack the text ``holding`` are skipped."""
        # Word by word, as lines are escaped and spaces in a title are not kept as typed.
        words = [word.encode() for word in heapq.nlargest(SOUGHT_WORDS, set(holding.split()), key=len)]
        merged = conflicts.is_merged_by_git(self.path)
        for page in markdown.holding(data, words) if words else markdown.pages(data):
            for section, entry in self.entries(data, page):
                section.leaves_rule = merged
                yield section, entry

    def scope_of(self, section: Section) -> str:
        return section.above.get("peer", UNKNOWN_PROJECT) if self.scope == UNKNOWN_PROJECT else self.scope

    def _memory(self, section: Section) -> Entry:
        fields, scope = section.fields, self.scope_of(section)
        date = fields.get("date")
        origin: Origin = "four-mem" if self.four_mem else "store"
        type = fields.get("type", "").lower() or "fact"
        if self.kind is Kind.DIARY:
            origin = type = "diary"
            date = date or section.above.get("date") or (Path(self.path).stem + "-01")[:10]
        return Entry(
            id=fields.get("id") or content_id(scope, date, section.title, section.text),
            title=section.title,
            text=section.text,
            origin=origin,
            source=self.path,
            peer=None if scope in (USER, UNKNOWN_PROJECT) else unquote(scope),
            date=date,
            type=type,
            tags=tuple(tag.strip() for tag in fields.get("tags", "").lower().split(",") if tag.strip()),
            turn=fields.get("turn", ""),
            forbids=_decoded(fields.get("forbids", "")),
            corrects=_decoded(fields.get("corrects", "")),
        )


class Layout:
    def __init__(self, root: Path, four_mem: Path) -> None:
        self.root = root.absolute()
        self.four_mem = four_mem.absolute()

    def memories(self, peer: str | None) -> MarkdownFile:
        scope = scope_of(peer)
        folder = self.root if peer is None else os.path.join(self.root, "projects", scope)
        return MarkdownFile(os.path.join(folder, MEMORIES), scope)

    def diary(self, day_or_month: str) -> MarkdownFile:
        return MarkdownFile(
            os.path.join(self.root, "diary", f"{day_or_month}.md"), UNKNOWN_PROJECT, Kind.DIARY
        )

    def sources(self, *, diary: bool = True) -> Iterator[MarkdownFile]:
        """Every file that may hold entries. This runs for each prompt, hence plain strings."""
        for four_mem, root in enumerate(dict.fromkeys(map(str, (self.root, self.four_mem)))):
            yield MarkdownFile(f"{root}{os.sep}{MEMORIES}", USER, four_mem=bool(four_mem))
            projects, days = f"{root}{os.sep}projects{os.sep}", f"{root}{os.sep}diary{os.sep}"
            for name in names_in(projects):
                if not conflicts.is_copy_of_folder(name):
                    yield MarkdownFile(f"{projects}{name}{os.sep}{MEMORIES}", name, four_mem=bool(four_mem))
            for name in filter(_DIARY_NAME.fullmatch, names_in(days) if diary else ()):
                yield MarkdownFile(days + name, UNKNOWN_PROJECT, Kind.DIARY, four_mem=bool(four_mem))

    def broken_links(self, peer: str | None) -> list[str]:
        """A sentence for each link that leads nowhere and each conflicted copy, that concern this project."""
        places = (f"{self.root}{os.sep}{MEMORIES}", self.memories(peer).path, f"{self.root}{os.sep}diary")
        copies = [
            f"{folder}{os.sep}{name}"
            for folder in dict.fromkeys((str(self.root), os.path.dirname(places[1]), places[2]))
            for name in names_in(folder)
            if conflicts.is_copy_of_ours(name)
        ]
        projects = f"{self.root}{os.sep}projects"
        copies += [
            f"{projects}{os.sep}{name}" for name in names_in(projects) if conflicts.is_copy_of_folder(name)
        ]
        return [*filter(None, dict.fromkeys(map(_dangling, places))), *map(conflicts.copy_problem, copies)]

    def rewrite(self, source: MarkdownFile, change: Callable[[bytes], bytes]) -> bool:
        """Replace a file's bytes with ``change`` of them, starting over if someone saves it meanwhile."""
        with self.changing(source) as data:
            return rewrite_locked(source, data, change)

    @contextmanager
    def changing(self, source: MarkdownFile) -> Iterator[bytes]:
        """Hold the store's lock, which all processes share, and give the file's present bytes."""
        if problem := _dangling(source.path):
            raise StoreError(problem)
        with locks.writing(source.path, self.root / ".lock"):
            files.remove_drafts(Path(source.path))
            conflicts.prepare_for_git(self.root)
            yield source.read()


def rewrite_locked(source: MarkdownFile, data: bytes, change: Callable[[bytes], bytes]) -> bool:
    """``Layout.rewrite`` for one who holds the lock, which an editor knows nothing of. Whether it changed."""
    while (changed := change(data)) != data:
        if changed.startswith(data):
            changed += conflicts.end_line(source.path, changed)
        if files.replace(Path(source.path), changed, unless=lambda: source.text() != data):  # noqa: B023
            return True
        data = source.read()
    return False


def _dangling(path: str) -> str:
    link = files.dangling_link(path)
    return link and f"{link} links to {os.readlink(link)}, which is missing. Restore it, or remove the link."


def append(source: MarkdownFile, data: bytes, addition: bytes) -> OwnWrite:
    """Add to the end of a file that holds ``data``: durably, and all of it or none."""
    before = stamp_of(source.path)
    addition += conflicts.end_line(source.path, addition)
    if not data:
        files.replace(Path(source.path), addition)
        return OwnWrite(None, stamp_of(source.path))
    with open(source.path, "ab", buffering=0) as file:
        size = file.tell()
        try:
            while addition:
                addition = addition[file.write(addition) :]
            os.fsync(file.fileno())
        except OSError:
            with suppress(OSError):
                file.truncate(size)
            raise
    return OwnWrite(before, stamp_of(source.path))


def scope_of(peer: str | None) -> str:
    """A peer as one safe folder name."""
    if peer is None:
        return USER
    if not peer:
        raise InputError("The project's peer id is empty.")
    return re.sub(r"^\.|\.$", "%2E", quote(peer, safe="@+", errors="surrogateescape"))


def scopes_of(view: View, kind: Kind = Kind.MEMORY) -> set[str] | None:
    """The scopes in which a view may see this kind of entry; None for all of them."""
    if view.everything:
        return None
    if kind is not Kind.MEMORY and view.peers:  # What happened outside any project is no project's news.
        return set(map(scope_of, view.peers))
    hashes = (hashlib.sha256(folder.encode(errors="replace")).hexdigest()[:12] for folder in view.folders)
    return {USER, *map(scope_of, filter(None, view.peers)), *hashes}


def content_id(*parts: str | None) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:8]


def storable(text: str, name: str) -> str:
    try:
        text.encode()
    except UnicodeEncodeError as error:
        raise InputError(f"The {name} holds half of a surrogate pair, which is not text.") from error
    return markdown.clean(text)


def checked(memory: Entry) -> Entry:
    """A memory as its file would give it back."""
    text, title = storable(memory.text, "text"), " ".join(storable(memory.title, "title").split())
    if not text:
        raise InputError("The memory's text is empty.")
    if memory.type not in get_args(MemoryType):
        fix = f"Use one of {', '.join(get_args(MemoryType))}."
        raise InputError(f"{memory.type!r} is not a type of memory.", fix=fix)
    return replace(
        memory,
        text=text,
        title=title or markdown.title_of(text),
        tags=_labels(memory.tags),
        forbids=_distinct(storable(command, "forbidden command").strip() for command in memory.forbids),
        corrects=_distinct(memory.corrects),
    )


def rendered(memory: Entry) -> str:
    fields = {"id": memory.id, "date": memory.date or "", "type": memory.type}
    optional = {
        "turn": memory.turn,
        "forbids": _encoded(memory.forbids),
        "corrects": _encoded(memory.corrects),
    }
    fields |= {name: value for name, value in optional.items() if value}
    return markdown.render(fields | {"tags": ",".join(memory.tags)}, memory.title, memory.text)


def _labels(tags: Iterable[str]) -> tuple[str, ...]:
    parts = storable(",".join(tags), "tag").lower().split(",")
    return _distinct(re.sub("-+>", "->", " ".join(part.split())) for part in parts)


def _encoded(values: Iterable[str]) -> str:
    """A list as one word of an entry's comment: `npm+install,npx`."""
    return ",".join(quote_plus(value, safe="/=@") for value in values)


def _decoded(word: str) -> tuple[str, ...]:
    return _distinct(map(unquote_plus, word.split(","))) if word else ()


def _distinct(values: Iterable[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(filter(None, values)))


def read_file(path: str | Path) -> bytes:
    """Empty while the file is missing."""
    try:
        with open(path, "rb", buffering=0) as file:
            return file.read()
    except (FileNotFoundError, NotADirectoryError):
        return b""
    except OSError as error:
        raise StoreError(f"{path} cannot be read: {error.strerror}.") from error


def names_in(folder: str | Path) -> list[str]:
    try:
        return sorted(filter(str.isprintable, os.listdir(folder)))
    except OSError:
        return []
