"""Files that only their owner can read, and that a crash leaves whole."""

import os
from contextlib import suppress
from pathlib import Path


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


def replace(path: Path, data: bytes, *, durable: bool = True) -> None:
    """Swap in new content at once. A symbolic link keeps pointing at the file."""
    path = path.resolve()
    draft = private_folder(path.parent) / f".{path.name}.{os.urandom(4).hex()}.tmp"
    try:
        with private_file(draft).open("wb") as file:
            file.write(data)
            if durable:
                file.flush()
                os.fsync(file.fileno())
        draft.replace(path)
    except OSError:
        draft.unlink(missing_ok=True)
        raise
    if durable and os.name == "posix":  # Windows cannot open a folder.
        folder = os.open(path.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)


def stamp(path: str | Path) -> tuple[int, int, int, int] | None:
    """A value that changes when the file does; None while it is missing."""
    try:
        stat = os.stat(path)
    except (FileNotFoundError, NotADirectoryError):
        return None
    return stat.st_mtime_ns, stat.st_ctime_ns, stat.st_size, stat.st_ino
