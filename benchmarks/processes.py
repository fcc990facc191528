"""Finds and measures all of a plugin's processes, detached workers included. Linux only."""

import ctypes
import resource
import time
from contextlib import suppress
from pathlib import Path

import psutil

from tests.harness import cores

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
        if not cores.is_alive(child):
            child.wait()
    ended = resource.getrusage(resource.RUSAGE_CHILDREN)
    used_s = ended.ru_utime + ended.ru_stime
    for process in living_in(home):
        with suppress(psutil.Error, OSError):  # It has just ended, and counts the next time.
            used_s += _cpu_s(process)
    return 1000 * used_s


def shared_memory_mb(home: Path) -> float:
    """The proportional set size of the processes in this home, which counts once what they share."""
    return sum(process.memory_full_info().pss for process in living_in(home)) / 1e6


def wait_until_ended(home: Path) -> None:
    """One that is exiting has no variables any more, and its CPU time does not count until it has ended."""
    seen: set[psutil.Process] = set()
    while seen := {*filter(cores.is_alive, seen), *living_in(home)}:
        time.sleep(0.01)


def wait_until_quiet(home: Path) -> None:
    """Until the processes in this home have used next to no CPU for a fifth of a second."""
    for _ in range(600):
        before_ms = cpu_ms(home)
        time.sleep(0.2)
        if cpu_ms(home) - before_ms < 3:
            return
    raise TimeoutError("The plugin never comes to rest.")


def _cpu_s(process: psutil.Process) -> float:
    # The process's own clock counts nanoseconds, where psutil counts ticks of 10 ms.
    clock = ctypes.c_int()
    ctypes.CDLL(None).clock_getcpuclockid(process.pid, ctypes.byref(clock))
    times = process.cpu_times()
    return time.clock_gettime(clock.value) + times.children_user + times.children_system
