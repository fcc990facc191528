"""Finds and measures all of a plugin's processes, detached workers included. Linux only."""

import ctypes
import resource
import time
from contextlib import suppress
from pathlib import Path

import psutil

PR_SET_CHILD_SUBREAPER = 36


def adopt_orphans() -> None:
    """From now on a worker that outlives its parent becomes our child, so that it can be found."""
    if ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0):
        raise OSError("This process cannot adopt orphans.")


def living_in(home: Path) -> list[psutil.Process]:
    """Those of our descendants that run with this home folder."""
    found = []
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            if process.environ().get("HOME") == str(home):
                found.append(process)
    return found


def cpu_ms(home: Path) -> float:
    """The CPU time of the processes in this home, and of all our children that have ended."""
    for child in psutil.Process().children():
        if child.status() == psutil.STATUS_ZOMBIE:
            child.wait()
    ended = resource.getrusage(resource.RUSAGE_CHILDREN)
    return 1000 * (ended.ru_utime + ended.ru_stime + sum(map(_cpu_s, living_in(home))))


def memory_mb(home: Path) -> float:
    return sum(process.memory_info().rss for process in living_in(home)) / 1e6


def _cpu_s(process: psutil.Process) -> float:
    # The process's own clock counts nanoseconds, where psutil counts ticks of 10 ms.
    clock = ctypes.c_int()
    ctypes.CDLL(None).clock_getcpuclockid(process.pid, ctypes.byref(clock))
    times = process.cpu_times()
    return time.clock_gettime(clock.value) + times.children_user + times.children_system
