"""Files that only their owner can read, and that a crash leaves whole."""

import os
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

from ovmem.system import processes

# Windows neither replaces nor deletes a file that another process has open. Most readers are brief.
IN_USE_WINERRORS = (5, 32)
IN_USE_WAITS_S = (0.002, 0.01, 0.04, 0.15, 0.3)


def private_folder(folder: Path) -> Path:
    processes.make_private_folder(str(folder))
    return folder


def private_file(path: Path) -> Path:
    """Create ``path`` with mode 0600 if it is missing, for a library that would use the umask."""
    private_folder(path.parent)
    # Exclusive, because closing any descriptor of a database drops this process's SQLite locks on it.
    with suppress(FileExistsError):
        os.close(os.open(path, os.O_CREAT | os.O_EXCL, 0o600))
    return path


def replace(
    path: Path, data: bytes, *, durable: bool = True, unless: Callable[[], bool] | None = None
) -> bool:
    """Swap in new content at once. A symbolic link keeps pointing at the file.

    ``unless`` is asked at the last moment, and may call the change off. Gives whether it was made.
    On Windows, a file that a reader keeps open is overwritten in place instead.
    """
    path = _target(path)
    draft = private_folder(path.parent) / f".{path.name}.{os.urandom(4).hex()}.tmp"
    processes.temporary_files.add(str(draft))
    try:
        with open(draft, "xb", opener=partial(os.open, mode=0o600)) as file:
            file.write(data)
            if durable:
                file.flush()
                os.fsync(file.fileno())
        for wait_s in (*IN_USE_WAITS_S, None):
            if unless and unless():
                return False
            if wait_s is None:
                _overwrite(path, data)
            elif _done_unless_in_use(lambda: draft.replace(path), wait_s):
                break
    finally:
        draft.unlink(missing_ok=True)
        processes.temporary_files.discard(str(draft))
    if durable and os.name == "posix":  # Windows cannot open a folder.
        folder = os.open(path.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)
    return True


def _target(path: Path) -> Path:
    return path.resolve() if os.path.islink(path) else path


def remove(path: Path) -> None:
    """Delete a file if it exists. On Windows, one that a reader keeps open is emptied instead."""
    if not any(_done_unless_in_use(lambda: path.unlink(missing_ok=True), wait) for wait in IN_USE_WAITS_S):
        _overwrite(path, b"")


def _done_unless_in_use(step: Callable[[], object], wait_s: float) -> bool:
    try:
        step()
    except PermissionError as error:
        if getattr(error, "winerror", None) not in IN_USE_WINERRORS:
            raise
        time.sleep(wait_s)
        return False
    return True


def _overwrite(path: Path, data: bytes) -> None:
    """Cut only after writing, so that a crash in between leaves too much and never too little."""
    with path.open("r+b") as file:
        file.write(data)
        file.truncate()
        os.fsync(file.fileno())


def drafts_of(path: Path) -> list[Path]:
    """What a ``replace`` that is running, or was killed, has beside ``path``."""
    path = _target(path)
    try:
        names = os.listdir(path.parent)
    except OSError:
        return []
    return [
        path.parent / name for name in names if name.startswith(f".{path.name}.") and name.endswith(".tmp")
    ]


def remove_drafts(path: Path) -> None:
    """The caller holds the file's lock, so none is in use."""
    for draft in drafts_of(path):
        draft.unlink(missing_ok=True)


def dangling_link(path: str) -> str:
    """The symbolic link at or above ``path`` that leads nowhere; empty if there is none."""
    while not os.access(path, os.F_OK) and (parent := os.path.dirname(path)) != path:
        if os.path.islink(path):
            return path
        path = parent
    return ""


def stamp(path: str | Path) -> tuple[int, int, int, int] | None:
    """A value that changes when the file does; None while it is missing."""
    try:
        stat = os.stat(path)
    except (FileNotFoundError, NotADirectoryError):
        return None
    return stat.st_mtime_ns, stat.st_ctime_ns, stat.st_size, stat.st_ino
