"""Locks that all of a user's processes and threads share. One ends with its holder, however that ends."""

import math
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ovmem.errors import StoreError
from ovmem.system import files

WAIT_S = 30.0

_FLAGS = os.O_RDWR | getattr(os, "O_NOFOLLOW", 0)  # The store's folder may come from git, links and all.


@contextmanager
def held(path: Path, wait_s: float = math.inf) -> Iterator[bool]:
    """Whether the lock was had within ``wait_s``."""
    # Recall never needs this import. A FileLock takes ten times as long, and a turn takes four.
    from filelock import lock_descriptor, unlock_descriptor

    try:
        descriptor = os.open(path, _FLAGS)
    except FileNotFoundError:
        descriptor = os.open(files.private_file(path), _FLAGS)
    try:
        started = time.monotonic()
        while not (ours := lock_descriptor(descriptor, blocking=False)):
            if (waited_s := time.monotonic() - started) >= wait_s:
                break
            time.sleep(0.005 if waited_s < 5 else 0.1)
        try:
            yield ours
        finally:
            if ours:
                unlock_descriptor(descriptor)
    finally:
        os.close(descriptor)


@contextmanager
def writing(subject: object, lock: Path, wait_s: float = WAIT_S) -> Iterator[None]:
    """Hold ``lock`` while ``subject`` is changed. A failure of the disk inside is put into words."""
    try:
        with held(lock, wait_s) as ours:
            if not ours:
                cause = f"{subject} was not changed: another process has held {lock} for too long."
                raise StoreError(cause, fix="Try again.")
            yield
    except OSError as error:
        fix = "Check its permissions and the free disk space."
        raise StoreError(f"{subject} cannot be written: {error.strerror}.", fix=fix) from error
