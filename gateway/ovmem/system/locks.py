"""Locks that all of a user's processes share. One ends with its holder, however that ends."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING

from ovmem.errors import StoreError
from ovmem.system import files

if TYPE_CHECKING:
    from filelock import BaseFileLock

WAIT_S = 30.0


@contextmanager
def writing(subject: object, lock: Path, wait_s: float = WAIT_S) -> Iterator[None]:
    """Hold ``lock`` while ``subject`` is changed. A failure of the disk inside is put into words."""
    from filelock import Timeout  # Recall never needs it.

    try:
        files.private_folder(lock.parent)
        with _lock(lock).acquire(timeout=wait_s, poll_interval=0.005):
            yield
    except Timeout as error:
        cause = f"{subject} was not changed: another process has held {lock} for too long."
        raise StoreError(cause, fix="Try again.") from error
    except OSError as error:
        fix = "Check its permissions and the free disk space."
        raise StoreError(f"{subject} cannot be written: {error.strerror}.", fix=fix) from error


@lru_cache(maxsize=8)
def _lock(path: Path) -> "BaseFileLock":
    """Making one costs as much as taking it. Each thread still waits for the others."""
    from filelock import FileLock

    return FileLock(path, mode=0o600)
