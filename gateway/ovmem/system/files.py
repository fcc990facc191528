"""Files that only their owner can read, and that a crash leaves whole."""

import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from ovmem.system import processes


def private_folder(folder: Path) -> Path:
    """Create ``folder`` and its missing parents, each with mode 0700."""
    if not folder.is_dir():
        private_folder(folder.parent)
        folder.mkdir(mode=0o700, exist_ok=True)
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
    """
    path = path.resolve()
    draft = private_folder(path.parent) / f".{path.name}.{os.urandom(4).hex()}.tmp"
    processes.drafts.add(str(draft))
    try:
        with private_file(draft).open("wb") as file:
            file.write(data)
            if durable:
                file.flush()
                os.fsync(file.fileno())
        if unless and unless():
            return False
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
        processes.drafts.discard(str(draft))
    if durable and os.name == "posix":  # Windows cannot open a folder.
        folder = os.open(path.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)
    return True


def drafts_of(path: Path) -> list[Path]:
    """What a ``replace`` that is running, or was killed, has beside ``path``."""
    path = path.resolve()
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
    while not os.path.exists(path) and (parent := os.path.dirname(path)) != path:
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
