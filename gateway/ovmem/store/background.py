"""A job that runs on a daemon thread, which exists only while there is work."""

import threading
import time
from collections.abc import Callable
from contextlib import suppress

from ovmem.errors import StoreError
from ovmem.system import heap

PAUSE_S = 0.05  # Lets the caller finish first, and turns a burst of writes into one run.
LONG_S = 0.01  # A shorter job leaves little memory behind.


class Background:
    def __init__(self, job: Callable[[], None]) -> None:
        self.enabled = False
        self._job = job
        self._wanted = self._running = False
        self._lock = threading.Lock()

    def wake(self) -> None:
        """Have the job start once more, after the run that may be under way."""
        with self._lock:
            self._wanted = self.enabled
            if self._wanted and not self._running:
                self._running = True
                threading.Thread(target=self._run, daemon=True).start()

    def _run(self) -> None:
        try:
            while self._next():
                with suppress(StoreError):  # The next search meets the same fault, and reports it.
                    self._job()
            if time.thread_time() > LONG_S:
                heap.trim()
        except BaseException:
            self._running = False
            raise

    def _next(self) -> bool:
        time.sleep(PAUSE_S)
        with self._lock:
            self._running, self._wanted = self._wanted, False
            return self._running
