"""The stdio transport: handshake first, then the packages, then the gateway.

Loading the gateway takes ten times as long as the handshake and would compete with it for the
interpreter, so it starts once the tool list has gone out or a call has come in.
"""

from __future__ import annotations

import os

from ovmem.serve import stateless
from ovmem.serve.handshake import HOOK_TOOL, LATE_HOOKS, Catalog, Handshake
from ovmem.system import processes, runtime
from ovmem.text import jsonrpc

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator

    from ovmem.text.jsonrpc import Message

    Receiver = Callable[[Message | None], None]  # None is the end of input.

INSTALL_PATIENCE_S = 5.0


class Pipes:
    """Our ends of stdin and stdout. Messages wait here until a receiver is attached."""

    def __init__(self, handshake: Handshake) -> None:
        from _thread import RLock, allocate_lock  # `threading` is 3 ms of the handshake.

        self._handshake = handshake
        self._writing, self._passing = RLock(), allocate_lock()
        self._waiting: list[Message | None] = []
        self._receiver: Receiver | None = None
        # On Windows a library that looks at stdin as it loads, as numpy 2.4 does, would wait for our read.
        self._lines = _lines(os.dup(0))
        with open(os.devnull, "rb") as nothing:
            os.dup2(nothing.fileno(), 0)
        # A library that prints must not reach the protocol.
        self._out = os.fdopen(os.dup(1), "wb")
        os.dup2(2, 1)

    def send(self, message: Message) -> None:
        line = jsonrpc.encode(message) + b"\n"
        try:
            with self._writing:
                self._out.write(line)
                self._out.flush()
        except OSError:  # The host is gone.
            processes.leave(0)

    def attach(self, receiver: Receiver | None) -> None:
        with self._passing:
            self._receiver = receiver
            while receiver and self._waiting:
                receiver(self._waiting.pop(0))

    def put_first(self, message: Message) -> None:
        with self._passing:
            self._waiting.insert(0, message)

    def read_handshake(self) -> None:
        for line in self._lines:
            self._take(line)
            if self._waiting or self._handshake.listed is not None:
                return
        processes.leave(0)

    def read_on(self) -> None:
        for line in self._lines:
            self._take(line)
        for answer in self._handshake.end_subscriptions():
            self.send(answer)
        self._pass(None)

    def _take(self, line: bytes) -> None:
        try:
            message = jsonrpc.parse(line)
        except jsonrpc.BadMessage as bad:
            return self.send(bad.answer)
        with self._writing:  # No notice may overtake the acknowledgement of its subscription.
            if answer := self._handshake.answer(message):
                return self.send(answer)
        if message.get("method") != "notifications/initialized":
            self._pass(message)

    def _pass(self, message: Message | None) -> None:
        with self._passing:
            (self._receiver or self._waiting.append)(message)


def serve(host: str, packages: str | None) -> None:
    handshake = Handshake(Catalog(os.environ, host))
    pipes = Pipes(handshake)
    try:
        pipes.read_handshake()
    except KeyboardInterrupt:
        processes.leave(130)

    import signal
    import threading

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda received, _: processes.leave(128 + received))
    # A daemon thread: one of a pool that is blocked on stdin would keep the process from exiting.
    reader = threading.Thread(target=pipes.read_on, daemon=True)
    reader.start()
    if not packages or _install(packages, pipes):
        from ovmem.serve.gateway import run_on_pipes

        run_on_pipes(dict(os.environ), host, handshake, pipes.send, pipes.attach)
    reader.join()
    processes.leave(0)


def _lines(descriptor: int) -> Iterator[bytes]:
    """Lines of stdin. One over the limit is cut there, and its rest is never held in memory."""
    stdin = os.fdopen(descriptor, "rb", 1 << 16, closefd=False)
    while line := stdin.readline(jsonrpc.MAX_MESSAGE_BYTES + 1):
        tail = line
        while tail and not tail.endswith(b"\n"):
            tail = stdin.readline(1 << 20)
        if not line.isspace():
            yield line


def _install(packages: str, pipes: Pipes) -> bool:
    """Calls wait for a quick install. During a slow one, and after a failed one, they are told why not."""
    import threading

    from ovmem.errors import InstallError

    busy = "ovmem is installing its packages; memory starts working in a moment."
    excused: list[object] = []
    patience = threading.Timer(INSTALL_PATIENCE_S, pipes.attach, [_excuse(pipes, busy, excused)])
    patience.start()
    receiver = None
    try:
        runtime.activate("core", packages)
    except InstallError as error:
        receiver = _excuse(pipes, str(error), [])
    patience.cancel()
    patience.join()
    pipes.attach(receiver)
    if excused and not receiver:  # What they asked us to keep is kept after all.
        pipes.put_first({"jsonrpc": "2.0", "method": LATE_HOOKS, "params": {"payloads": excused}})
    return receiver is None


def _excuse(pipes: Pipes, reason: str, excused: list[object]) -> Receiver:
    """Answers each call with ``reason``, and puts each hook's payload into ``excused``."""
    notices = [jsonrpc.encode({"systemMessage": reason}).decode()]

    def receive(message: Message | None) -> None:
        if message is None:
            processes.leave(0)
        elif not jsonrpc.is_request(message):
            return
        elif message.get("params", {}).get("name") == HOOK_TOOL:
            excused.append(message["params"].get("arguments") or {})
            answer = jsonrpc.tool_result(message["id"], notices.pop() if notices else "")
            pipes.send(stateless.completed(message, answer))
        else:
            pipes.send(jsonrpc.error(message["id"], jsonrpc.INTERNAL_ERROR, reason))

    return receive
