"""The log of hooks and deliveries, kept only under ``debug``."""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

from ovmem.system import files

MAX_BYTES = 5 << 20

_QUERY = re.compile(rb'"query": "(?:[^"\\]|\\.)++"')


def append(path: Path, fields: Mapping[str, object]) -> None:
    entry = {"ts": datetime.now(UTC).isoformat(timespec="milliseconds"), **fields}
    with suppress(OSError):
        if files.private_file(path).stat().st_size > MAX_BYTES:
            path.replace(f"{path}.1")
        with files.private_file(path).open("a", encoding="utf-8") as file:
            file.write(json.dumps(entry) + "\n")


def drop_queries(path: Path) -> None:
    """They are the log's only words of the user's, and which turn each came from is not known."""
    for each in (path, Path(f"{path}.1")):
        with suppress(OSError):
            kept, dropped = _QUERY.subn(b'"query": ""', each.read_bytes())
            if dropped:
                files.replace(each, kept)
