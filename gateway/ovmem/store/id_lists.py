"""The lists of ids in the history's folder: what was forgotten, and what is muted."""

import re
from collections.abc import Collection, Iterable, Mapping
from datetime import UTC, datetime
from pathlib import Path

from ovmem.store.indexing import stamp_of
from ovmem.store.layout import read_file
from ovmem.system import files, locks

FORGOTTEN = "forgotten.txt"
MUTED = "muted.txt"

_HEADS = {
    FORGOTTEN: "# ovmem forgotten format:1. These ids are never added to the history again.\n",
    MUTED: "# ovmem muted format:1. These entries are given to the model only when it asks for them.\n",
}
_LINE = re.compile(r"([^#\s].*?)(?:\s+(\d{4}-\d\d-\d\dT[\d:.]{8,15}Z))?")


class IdList:
    """A text file with an id on each line, followed by the time when it was added."""

    def __init__(self, history: Path, name: str) -> None:
        self.path = history / name
        self._cached: tuple[object, dict[str, str]] = None, {}

    def read(self) -> Mapping[str, str]:
        """Each id with its time."""
        if (stamp := stamp_of(str(self.path))) != self._cached[0]:
            self._cached = stamp, parse(read_file(self.path))
        return self._cached[1]

    def add(self, ids: Iterable[str]) -> None:
        self.merge(dict.fromkeys(ids, ""))

    def merge(self, times: Mapping[str, str]) -> None:
        """Add ids with their times. A listed id keeps the later one, and an empty time is now."""
        usable = {id: at for id, at in times.items() if id.isprintable() and _LINE.fullmatch(id)}
        if usable:
            self._change(usable, ())

    def remove(self, id: str) -> None:
        if id in self.read():
            self._change({}, [id])

    def _change(self, added: Mapping[str, str], removed: Collection[str]) -> None:
        with locks.writing(self.path, self.path.parent / ".lock"):
            old, now = self.read(), _now()
            new = {id: at for id, at in old.items() if id not in removed}
            new |= {id: max(at or now, old.get(id, "")) for id, at in added.items()}
            if new != old:
                files.replace(self.path, (_HEADS[self.path.name] + render(new)).encode())


def parse(data: bytes) -> dict[str, str]:
    lines = map(str.strip, data.decode("utf-8-sig", errors="replace").splitlines())
    return {found[1]: found[2] or "" for found in map(_LINE.fullmatch, lines) if found}


def render(times: Mapping[str, str]) -> str:
    return "".join(f"{id} {at}\n" for id, at in times.items())


def _now() -> str:
    return datetime.now(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
