"""Our own files in a host's folders. The folders that had to be made for them are noted, to go with them."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import jsonc

from ovmem.config import documents
from ovmem.hosts import json_files
from ovmem.system import files, paths
from ovmem.system.watch import Watch


class OwnFiles:
    def __init__(self, env: Mapping[str, str], host: str) -> None:
        self._record = Path(paths.data(env), f"folders-{host}.json")

    def write(self, path: Path, content: bytes) -> None:
        if missing := [str(folder) for folder in path.parents if not folder.exists()]:
            with json_files.editing(self._record) as record:
                record["made"] = sorted({*record.get("made", ()), *missing})
        if differing({path: content}):
            files.replace(path, content)

    def remove_folders(self) -> None:
        for folder in reversed(json_files.read(self._record).content.get("made", [])):
            with suppress(OSError):  # The host or the user has put something there.
                Path(folder).rmdir()
        self._record.unlink(missing_ok=True)


def read_theirs(path: Path) -> documents.Document:
    """One of the host's JSON files, which may have comments or be blank."""
    return documents.read(str(path), Watch(), lambda text: jsonc.loads((text.strip() and text) or "{}"))


def differing(wanted: Mapping[Path, bytes]) -> str:
    """The first file that is missing or holds something else; empty if there is none."""
    stale = (path for path, content in wanted.items() if not path.is_file() or path.read_bytes() != content)
    return str(next(stale, ""))
