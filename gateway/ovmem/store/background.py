"""The process's one background worker: a daemon thread that exists only while there are jobs.

A job's error ends the thread, so that ``threading.excepthook`` gets it. Another thread does the rest.
"""

import threading
import time
from collections.abc import Callable

from ovmem.system import heap

PAUSE_S = 0.05  # Lets the caller finish first, and turns a burst of writes into one run.
LONG_S = 0.01  # A shorter run leaves little memory behind.

Job = Callable[[], object]


class Worker:
    """Runs jobs in turn. A long job does a part and submits itself again, so that others get their turn."""

    def __init__(self) -> None:
        self._waiting: list[Job] = []
        self._running = False
        self._lock = threading.Lock()

    def submit(self, job: Job) -> None:
        """Have the job start once more, unless it is waiting already."""
        with self._lock:
            if job not in self._waiting:
                self._waiting.append(job)
            self._start()

    def _start(self) -> None:
        if self._waiting and not self._running:
            threading.Thread(target=self._run, name="ovmem-index", daemon=True).start()
            self._running = True

    def _run(self) -> None:
        try:
            while self._waiting:  # Only this thread takes from it.
                time.sleep(PAUSE_S)
                self._waiting.pop(0)()
            if time.thread_time() > LONG_S:
                heap.trim()
        finally:
            with self._lock:
                self._running = False
                self._start()


worker = Worker()
