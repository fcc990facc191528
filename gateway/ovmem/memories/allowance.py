"""How many model calls have been made today, by all processes. A call that cannot be counted is not made."""

import json
from datetime import date
from pathlib import Path

from ovmem.errors import StoreError
from ovmem.system import files, state

FILE = "summary-calls.json"


def used(folder: Path) -> int:
    calls = state.load(str(folder / FILE)).get(date.today().isoformat())
    return calls if isinstance(calls, int) else 0


def charge(folder: Path) -> None:
    """The caller holds the summaries' lock."""
    try:
        files.replace(folder / FILE, json.dumps({date.today().isoformat(): used(folder) + 1}).encode())
    except OSError as error:
        raise StoreError(f"Cannot count the call in {folder / FILE}: {error.strerror}.") from error
