"""Reads files and remembers what it saw, so that a few stat calls tell whether any of it has changed."""

import os
import time
from stat import S_ISREG

from ovmem.system.files import stamp

# File times are coarse: a second edit of the same size can get the same stamp as the first.
SAME_STAMP_NS = 2_000_000_000


class Watch:
    def __init__(self) -> None:
        self._missing: set[str] = set()
        self._stamps: dict[str, object] = {}
        self._recent: dict[str, tuple[int, bytes]] = {}

    def exists(self, path: str) -> bool:
        """Whether ``path`` is there. Only its later appearance counts as a change."""
        if _is_there(path):
            return True
        self._missing.add(path)
        return False

    def read(self, path: str, limit_bytes: int = 4 << 20) -> bytes | None:
        """The file's content, or None when it is missing. OSError when it is there and cannot be read."""
        seen = stamp(path)
        if seen is None:
            if self.exists(path):
                return self.read(path, limit_bytes)  # It has just appeared.
            if os.path.islink(path):
                raise OSError(0, "it links to a missing file")
            return None
        self._stamps[path] = seen
        status = os.stat(path)
        if not S_ISREG(status.st_mode):  # Opening a pipe would wait for ever.
            raise OSError(0, "it is not a regular file")
        if status.st_size > limit_bytes:
            raise OSError(0, f"it is larger than {limit_bytes >> 10} KiB")
        content = _content(path)
        if 0 <= time.time_ns() - status.st_mtime_ns < SAME_STAMP_NS:
            self._recent[path] = status.st_mtime_ns + SAME_STAMP_NS, content
        return content

    def changed(self) -> bool:
        if any(map(_is_there, self._missing)):
            return True
        try:
            for path, seen in self._stamps.items():
                if stamp(path) != seen:
                    return True
            return bool(self._recent) and self._rewritten()
        except OSError:
            return True

    def _rewritten(self) -> bool:
        now_ns = time.time_ns()
        if any(_content(path) != content for path, (_, content) in self._recent.items()):
            return True
        self._recent = {path: entry for path, entry in self._recent.items() if entry[0] > now_ns}
        return False


def _is_there(path: str) -> bool:
    return os.access(path, os.F_OK)  # Cheaper than a stat, which raises.


def _content(path: str) -> bytes:
    with open(path, "rb", buffering=0) as file:
        return file.read()
