"""Finds the cores of a data folder, which are no test's children.

::

    [core] = home.cores()
    core.suspend()
"""

import marshal
import time
from contextlib import suppress
from pathlib import Path

import psutil


def serving(data: Path) -> list[psutil.Process]:
    return [core for core, _ in _published(data) if core]


def kill(data: Path) -> None:
    """Returns when they have ended. A socket that lies outside the folder is removed too."""
    for core, address in _published(data):
        with suppress(psutil.NoSuchProcess):
            if core:
                core.kill()
                while is_alive(core):
                    time.sleep(0.001)
        if isinstance(address, str):
            Path(address).unlink(missing_ok=True)


def is_alive(process: psutil.Process) -> bool:
    """Nobody may reap an orphan here. Its files are closed only when its last thread has ended."""
    try:
        return process.is_running() and (
            process.status() != psutil.STATUS_ZOMBIE or process.num_threads() > 1
        )
    except psutil.NoSuchProcess:
        return False


def _published(data: Path):
    for file in data.glob("locks/core-????????"):
        with suppress(OSError, EOFError):
            (pid, address, *_), core = marshal.loads(file.read_bytes()), None
            with suppress(psutil.Error):
                # The pid of one that was killed may be another process's by now.
                process = psutil.Process(pid)
                if is_alive(process) and process.create_time() <= file.stat().st_mtime + 2:
                    core = process
            yield core, address
