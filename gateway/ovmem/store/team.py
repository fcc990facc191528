"""The team's memories: a file each in a checkout's ``.openviking/memory/``, shared through git.

The folder is someone else's text. It has an index of its own, so that nothing in it weighs on the user's
memories; no link in it is followed; its size is bounded; and its ids have a length that ours never have.
"""

import hashlib
import os
import re
import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from ovmem.errors import InputError, StoreError
from ovmem.model import Entry, Kind, View
from ovmem.store import Store, conflicts, is_repeat, markdown
from ovmem.store.layout import USER, Layout, MarkdownFile, content_id, rendered
from ovmem.store.markdown import Section
from ovmem.store.memory_index import MemoryIndex
from ovmem.system import files

MAX_NAMES = 1_000  # Of files and folders.
MAX_FILE_BYTES = 32 << 10
MAX_TOTAL_BYTES = 2 << 20
MAX_FILE_ENTRIES = 50
MAX_FILE_FENCES = 100  # Each that stays open is a search to the file's end.
MAX_PROBLEMS = 5
NAME_CHARS = 48

_ID = re.compile(r"[0-9a-f]{10}")  # A memory's id has 8 digits, and an exchange's 12.


@dataclass(frozen=True, slots=True)
class TeamFile(MarkdownFile):
    name: str = ""  # Within the folder, and so the same in every clone.

    def _conflicts(self, data: bytes) -> list[conflicts.Span]:
        return conflicts.conflicted(data, all_escaped=True)

    def text(self) -> bytes:
        data = MarkdownFile.text(self)
        if _has_many_fences(data):
            limit = f"{MAX_FILE_FENCES // 2} code blocks"
        elif sum(1 for _ in self.scan(data)) > MAX_FILE_ENTRIES:
            limit = f"{MAX_FILE_ENTRIES} memories"
        else:
            return data
        raise StoreError(f"{self.path} is not read: it holds more than {limit}.", fix="Split it.")

    def _memory(self, section: Section) -> Entry:
        memory = MarkdownFile._memory(self, section)
        id = memory.id
        if not _ID.fullmatch(id):
            id = hashlib.sha256(repr((self.name, memory.title, memory.text)).encode()).hexdigest()[:10]
        return _shared(memory, id)


class TeamFolder(Layout):
    def __init__(self, folder: Path) -> None:
        super().__init__(folder, folder)
        self.left_out: list[str] = []  # What the latest look did not read, and why.
        self.watched: list[str] = []  # The folders and files on which that look depended.

    def sources(self, *, diary: bool = True) -> Iterator[MarkdownFile]:
        found: list[MarkdownFile] = []
        left_out: list[str] = []
        watched = [str(self.root.parent), str(self.root)]
        if os.path.lexists(self.root):
            try:
                _refuse_links(self.root)
                found.extend(self._walk(left_out, watched))
            except StoreError as error:
                left_out.insert(0, str(error))
        self.left_out, self.watched = left_out, watched
        return iter(found)

    def create(self, path: Path, data: bytes) -> None:
        with self._writing(path):
            _check_size(data)
            for folder in (self.root.parent, self.root):  # Never the checkout itself, if that has gone.
                folder.mkdir(exist_ok=True)
            _overwrite(path, b"", data)
            try:
                list(self._walk([], []))
            except StoreError as error:
                path.unlink()
                raise StoreError(f"{self.root} is full.", fix=error.fix) from error

    def rewrite(self, source: MarkdownFile, change: Callable[[bytes], bytes]) -> bool:
        """A file in which no memory is left is deleted."""
        with self._writing(path := Path(source.path)):
            # Any other file is a link, too large or gone.
            old = source.read() if isinstance(source, TeamFile) else b""
            if (new := change(old)) == old:
                return False
            _check_size(new)
            if any(source.scan(new)):
                _overwrite(path, old, new)
            else:
                files.remove(path)
            return True

    @contextmanager
    def _writing(self, path: Path) -> Iterator[None]:
        _refuse_links(path)
        try:
            yield
        except OSError as error:
            fix = "Check its permissions and the free disk space."
            raise StoreError(f"{path} cannot be written: {error.strerror}.", fix=fix) from error

    def _walk(self, left_out: list[str], watched: list[str]) -> Iterator[TeamFile]:
        folders, names, size, start = [str(self.root)], 0, 0, len(str(self.root)) + 1
        for folder in folders:
            try:
                with os.scandir(folder) as listing:
                    found = {each.name: each for each in listing if not each.name.startswith(".")}
            except OSError as error:
                left_out.append(f"{folder} cannot be read: {error.strerror}.")
                continue
            for name, each in sorted(found.items()):
                if (names := names + 1) > MAX_NAMES:
                    raise self._too_much(f"{MAX_NAMES:,} files")
                if not name.isprintable():
                    left_out.append(f"A file in {folder} is not read: its name cannot be printed.")
                elif conflicts.is_copy(name, found):
                    left_out.append(conflicts.copy_problem(each.path))
                elif each.is_symlink() or (os.name == "nt" and os.path.realpath(each.path) != each.path):
                    left_out.append(f"{each.path} is not read: it is a symbolic link.")
                elif each.is_dir():
                    folders.append(each.path)
                    watched.append(each.path)
                elif name.lower().endswith(".md") and name.lower() != "readme.md" and each.is_file():
                    watched.append(each.path)
                    if (own := _size(each)) > MAX_FILE_BYTES:
                        left_out.append(f"{each.path} is not read: it is over {MAX_FILE_BYTES >> 10} KiB.")
                    elif (size := size + own) > MAX_TOTAL_BYTES:
                        raise self._too_much(f"{MAX_TOTAL_BYTES >> 20} MiB")
                    else:
                        yield TeamFile(each.path, USER, name=each.path[start:].replace(os.sep, "/"))

    def _too_much(self, limit: str) -> StoreError:
        cause = f"{self.root} holds more than {limit}, and the rest is not read."
        return StoreError(cause, fix="Remove the memories that the team no longer needs.")


class TeamStore(Store):
    """One checkout's team memories. Every view sees all of them."""

    layout: TeamFolder

    def __init__(self, folder: Path, data: Path, own: Store) -> None:
        self.layout = TeamFolder(folder)
        self._data = data / "index" / "team" / content_id(str(folder))
        self.index = _TeamIndex(self.layout, self._data, own.embedder)
        self.diary, self.history = own.diary, own.history
        self._drop_indexes_of_removed_checkouts()

    def _add(self, memory: Entry, given_title: str, instead_of: Entry | None) -> tuple[Entry, bool]:
        """In a file of its own."""
        self.catch_up()
        for old in self.entries(View()):
            if is_repeat(memory, old, given_title):
                return old, False
        memory = _shared(memory, os.urandom(5).hex())
        words = "-".join(re.findall(r"[^\W_]+", memory.title.lower()))[:NAME_CHARS].strip("-")
        path = self.layout.root / f"{words or 'memory'}-{memory.id}.md"
        self.layout.create(path, f"{markdown.FORMAT_LINE}\n{rendered(memory)}".encode())
        return replace(memory, source=str(path)), True

    def _placed(self, new: Entry, old: Entry, source: MarkdownFile) -> tuple[Entry, MarkdownFile]:
        return _shared(replace(new, source=old.source), old.id), source

    def known_problems(self, peer: str | None = None) -> list[str]:
        """Only a few, and with no tag in them: a file's name is someone else's text too."""
        found = self.layout.left_out + self.index.problems()
        told = [problem.replace("<", "&lt;") for problem in found[:MAX_PROBLEMS]]
        more = len(found) - len(told)
        return [*told, f"{more:,} more in {self.layout.root} are not read."] if more else told

    def _drop_indexes_of_removed_checkouts(self) -> None:
        with suppress(OSError):
            if not (self._data / "folder").exists():
                files.replace(self._data / "folder", os.fsencode(self.layout.root), durable=False)
            for note in self._data.parent.glob("*/folder"):
                if not Path(os.fsdecode(note.read_bytes())).parent.parent.is_dir():
                    shutil.rmtree(note.parent)


class _TeamIndex(MemoryIndex):
    """Costs a prompt one stat a file while nothing changes."""

    _layout: TeamFolder

    def _folders(self) -> Iterable[str]:
        return [Kind.MEMORY]

    def _watched(self, folder: str) -> Iterable[str]:
        return self._layout.watched


def _shared(memory: Entry, id: str) -> Entry:
    """A memory without what concerns only one person."""
    return replace(memory, id=id, origin="team", peer=None, turn="", forbids=(), corrects=())


def _refuse_links(path: Path) -> None:
    """The checkout's root is a real path, so any difference from the real one is a link."""
    if os.path.normcase(os.path.realpath(path)) != os.path.normcase(path):
        cause = f"{path} is not used: it is, or lies behind, a symbolic link."
        raise StoreError(cause, fix="Put the team's memories in the repository itself.")


def _size(file: os.DirEntry[str]) -> int:
    try:
        return file.stat().st_size
    except OSError:  # Git has just removed it.
        return 0


def _has_many_fences(data: bytes) -> bool:
    return data.count(b"\n```") + data.count(b"\n~~~") > MAX_FILE_FENCES


def _check_size(data: bytes) -> None:
    if len(data) > MAX_FILE_BYTES or _has_many_fences(data):
        limits = f"{MAX_FILE_BYTES >> 10} KiB and {MAX_FILE_FENCES // 2} code blocks"
        raise InputError(f"A file of the team's holds at most {limits}.", fix="Split it.")


def _overwrite(path: Path, old: bytes, new: bytes) -> None:
    """In place, since a draft could be committed, and with the permissions of the checkout's other files."""
    with open(path, "r+b" if old else "xb", buffering=0) as file:

        def put(data: bytes) -> None:
            file.seek(0)
            while data:
                data = data[file.write(data) :]
            file.truncate()
            os.fsync(file.fileno())

        try:
            put(new)
        except OSError:
            with suppress(OSError):
                put(old) if old else path.unlink()
            raise
