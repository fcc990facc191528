"""Other programs' JSON files: a change leaves the rest as it was, and no change writes nothing."""

import copy
import json
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ovmem.config import documents
from ovmem.system import files
from ovmem.system.watch import Watch

Json = dict[str, Any]

MAX_BYTES = 256 << 20  # Claude Code's .claude.json grows with use.


def read(path: Path) -> documents.Document:
    """A missing or blank file is empty. A broken one is a ConfigError that names the line."""
    return documents.read(
        str(path), Watch(), lambda text: json.loads((text.strip() and text) or "{}"), MAX_BYTES
    )


@contextmanager
def editing(path: Path) -> Iterator[Json]:
    before = read(path).content
    content = copy.deepcopy(before)
    yield content
    if content != before:
        write(path, encode(content))


def encode(content: Json) -> bytes:
    return (json.dumps(content, indent=2, ensure_ascii=False) + "\n").encode(errors="backslashreplace")


def write(path: Path, data: bytes) -> None:
    """An existing file keeps its permissions."""
    mode = stat.S_IMODE(path.stat().st_mode) if path.exists() else 0o600
    files.replace(path, data)
    path.chmod(mode)
