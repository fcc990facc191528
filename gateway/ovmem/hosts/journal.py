"""Setup's journal: what each host's files held before setup first changed them, and the folders that it made.

To undo, a host takes our entries out of a file as it is now, so the user's later changes stay. If nothing
else has changed, the file gets its original bytes back, or is deleted if setup made it.
"""

import copy
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from ovmem.config.documents import Document
from ovmem.hosts import json_files
from ovmem.hosts.json_files import Json
from ovmem.system import paths

ASIDE = ".before-ovmem"  # Until 0.3, an original was kept beside its file, with this after its name.


class Journal:
    def __init__(self, env: Mapping[str, str], host: str) -> None:
        self._host = host
        self._file = Path(paths.data(env), "setup-journal.json")
        self._older_folders = Path(paths.data(env), f"folders-{host}.json")

    def read(self) -> Json:
        """The host's part: ``originals``, ``folders``, and whatever else the host has noted."""
        return json_files.read(self._file).block(self._host)

    @contextmanager
    def editing(self) -> Iterator[Json]:
        with json_files.editing(self._file) as journal:
            yield journal.setdefault(self._host, {})

    def keep(self, path: Path) -> None:
        """Record a file's original, unless that has been done. Call this before changing the file."""
        if not self.knows(path):
            self.set_original(path, json_files.text_of(path))

    def knows(self, path: Path) -> bool:
        return str(path) in self.read().get("originals", ()) or _aside(path).exists()

    def set_original(self, path: Path, text: str | None) -> None:
        self._note_folders(path)
        with self.editing() as entry:
            entry.setdefault("originals", {})[str(path)] = text

    def original_text(self, path: Path) -> str | None:
        """None if the file did not exist, or if it is not known."""
        originals: dict[str, str | None] = self.read().get("originals", {})
        return originals.get(str(path), json_files.text_of(_aside(path)) or None)

    def original(self, path: Path) -> Document:
        return Document(str(path), json_files.parsed(self.original_text(path) or ""))

    def write_own(self, path: Path, data: bytes) -> None:
        """Write a file that is wholly ours, and so has no original."""
        if differing({path: data}):
            self._note_folders(path)
            json_files.write(path, data)

    def restore(self, path: Path, text: str) -> None:
        """Write a file's text without our entries, or the original if they differ only in spacing."""
        original = self.original_text(path)
        final = original if text.split() == (original or "").split() else text
        if final is None:
            path.unlink(missing_ok=True)
        elif final != json_files.text_of(path):
            json_files.write(path, final.encode())
        _aside(path).unlink(missing_ok=True)

    @contextmanager
    def restoring(self, path: Path) -> Iterator[Json]:
        """``restore`` for a JSON file, whose content is changed inside."""
        text, original = json_files.text_of(path), self.original_text(path) or ""
        content = copy.deepcopy(json_files.read_jsonc(path).content)
        yield content
        if text is None:
            _aside(path).unlink(missing_ok=True)
        elif (content, json_files.comments(text)) == (
            json_files.parsed(original),
            json_files.comments(original),
        ):
            self.restore(path, original)
        else:
            self.restore(path, json_files.edited(text, content))

    def close(self) -> None:
        """End the undoing: remove the folders that setup made, and the host's part of the journal."""
        folders = [
            *self.read().get("folders", ()),
            *json_files.read(self._older_folders).content.get("made", ()),
        ]
        for folder in sorted(folders, reverse=True):
            with suppress(OSError):  # The host or the user has put something there.
                Path(folder).rmdir()
        self._older_folders.unlink(missing_ok=True)
        with json_files.editing(self._file) as journal:
            journal.pop(self._host, None)

    def _note_folders(self, path: Path) -> None:
        if missing := [str(folder) for folder in path.parents if not folder.exists()]:
            with self.editing() as entry:
                entry["folders"] = sorted({*entry.get("folders", ()), *missing})


def differing(wanted: Mapping[Path, bytes]) -> str:
    """The first file that is missing or holds something else; empty if there is none."""
    stale = (path for path, data in wanted.items() if not path.is_file() or path.read_bytes() != data)
    return str(next(stale, ""))


def drop_if_empty(holder: Json, original: Json, *keys: str) -> None:
    """Remove the empty objects and lists that ``original`` did not have."""
    for key in keys:
        if holder.get(key) in ({}, []) and key not in original:
            del holder[key]


def _aside(path: Path) -> Path:
    return path.with_name(path.name + ASIDE)
