"""A gateway's stdin and stdout. It answers the handshake here, and passes on every other message."""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]  # `signal` and its enums are 1 ms.
import os
from _thread import RLock, allocate_lock  # `threading` is 3 ms of the handshake.

from ovmem.serve.handshake import Catalog, Handshake
from ovmem.system import paths, processes
from ovmem.text import jsonrpc

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator, Sequence

    from ovmem.serve.core import RunCommand
    from ovmem.text.jsonrpc import Message

    Receiver = Callable[[Message | None], None]  # None is the end of input.


def serve(host: str, packages: str | None, run_command: RunCommand, *, listens: bool) -> None:
    """A gateway that ``listens`` also serves the hook commands that its host starts."""
    parent = os.getppid() if listens else None
    # Before the handshake: a host may run its first hook command at once, and that waits for this to go.
    if marker := paths.gateway_starting(os.environ, host, parent) if listens else None:
        processes.touch_temporary(marker)
    pipes = Pipes(Handshake(Catalog(dict(os.environ), host)))
    for number in (_signal.SIGINT, _signal.SIGTERM):
        _signal.signal(number, lambda received, _: processes.leave(128 + received))
    pipes.read_handshake()
    from ovmem.serve import gateway  # The handshake does not wait for its 2 ms.

    gateway.run(pipes, {"host": host, "parent": parent}, packages, run_command, marker)
    processes.leave(0)


class Pipes:
    """Messages wait here while no receiver is attached."""

    def __init__(self, handshake: Handshake) -> None:
        self.handshake = handshake
        self._writing, self._passing = RLock(), allocate_lock()
        self._waiting: list[Message | None] = []
        self._arrival = processes.Signal()
        self._receiver: Receiver | None = None
        # On Windows a library that looks at stdin as it loads, as numpy 2.4 does, would wait for our read.
        self._lines = _lines(os.dup(0))
        with open(os.devnull, "rb") as nothing:
            os.dup2(nothing.fileno(), 0)
        # A library that prints must not reach the protocol.
        self._out = os.fdopen(os.dup(1), "wb")
        os.dup2(2, 1)

    def send(self, message: Message) -> None:
        self.write(jsonrpc.encode(message))

    def write(self, line: bytes) -> None:
        try:
            with self._writing:
                self._out.write(line + b"\n")
                self._out.flush()
        except OSError:  # The host is gone.
            processes.leave(0)

    def announce_tools(self) -> None:
        """Tell the host if its tool list is out of date."""
        with self._writing:
            for notice in self.handshake.due_notices():
                self.send(notice)

    def attach(self, receiver: Receiver | None) -> None:
        with self._passing:
            self._receiver = receiver
            while receiver and self._waiting:
                receiver(self._waiting.pop(0))

    def put_first(self, messages: Sequence[Message | None]) -> None:
        with self._passing:
            self._waiting[:0] = messages

    def wait_for_message(self) -> None:
        while not self._waiting:
            self._arrival.wait()

    def read_handshake(self) -> None:
        for line in self._lines:
            self._take(line)
            if self._waiting or self.handshake.listed is not None:
                return
        processes.leave(0)

    def read_on(self) -> None:
        for line in self._lines:
            self._take(line)
        for answer in self.handshake.end_subscriptions():
            self.send(answer)
        self._pass(None)

    def _take(self, line: bytes) -> None:
        try:
            message = jsonrpc.parse(line)
        except jsonrpc.BadMessage as bad:
            return self.send(bad.answer)
        with self._writing:  # No notice may overtake the acknowledgement of its subscription.
            if answer := self.handshake.answer(message):
                self.send(answer)
                return self.announce_tools() if message["method"] == "subscriptions/listen" else None
        if message.get("method") != "notifications/initialized":
            self._pass(message)

    def _pass(self, message: Message | None) -> None:
        with self._passing:
            if self._receiver:
                return self._receiver(message)
            self._waiting.append(message)
            self._arrival.set()


def _lines(descriptor: int) -> Iterator[bytes]:
    """Lines of stdin. One over the limit is cut there, and its rest is never held in memory."""
    stdin = os.fdopen(descriptor, "rb", 1 << 16, closefd=False)
    while line := stdin.readline(jsonrpc.MAX_MESSAGE_BYTES + 1):
        tail = line
        while tail and not tail.endswith(b"\n"):
            tail = stdin.readline(1 << 20)
        if not line.isspace():
            yield line
