"""A session's gateway after the handshake: it passes messages to the core. Standard library only.

The main thread connects to the core and writes out its answers, a second reads stdin, and a third
notices a core that has fallen silent. When the core is lost, each call in flight gets an error, except a
hook: an event may safely be handled twice, so it is sent once more, to the next core.
"""

from __future__ import annotations

import os
import time
from _thread import start_new_thread

from ovmem.serve import link, starting
from ovmem.serve.handshake import HOOK_TOOL, LATE_HOOKS, completed
from ovmem.system import paths, processes, runtime
from ovmem.text import jsonrpc

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping

    from ovmem.serve.core import RunCommand
    from ovmem.serve.stdio import Pipes, Receiver
    from ovmem.text.jsonrpc import Message

INSTALL_WAIT_S = 5.0
START_TRIES = 3
# After so many cores have ended with no answer given, the next is started only for a new message.
MAX_RESTARTS = 3
CORE_LOST = (
    "ovmem's core process ended or hung during this call, so the call may or may not have been carried out."
    " A new core takes the next one."
)


def run(
    pipes: Pipes, opening: Message, packages: str | None, run_command: RunCommand, marker: str | None
) -> None:
    """Serve all that follows the handshake. ``marker`` is a file to remove once the core knows us."""
    start_new_thread(pipes.read_on, ())
    opening |= link.caller(os.environ, opening["host"]) | {"presence": _hold_presence_lock(os.environ)}
    Gateway(pipes, opening, packages, run_command).run(marker)


class Gateway:
    def __init__(self, pipes: Pipes, opening: Message, packages: str | None, run_command: RunCommand) -> None:
        self._pipes = pipes
        self._handshake = pipes.handshake
        self._opening = opening
        self._packages = packages
        self._run_command = run_command
        self._link: link.Link
        self._pending: dict[object, Message] = {}  # The requests that the core has not answered, by id.
        self._unsent: set[object] = set()  # The ids of those that never reached it.
        self._repeated: set[object] = set()
        self._restarts = 0
        self._ended = False
        self._busy = processes.Signal()

    def run(self, marker: str | None) -> None:
        """Until the input has ended, and the core has finished with this session."""
        start_new_thread(self._watch_core, ())
        while True:
            self._link = self._connect()
            self._link.socket.settimeout(None)
            self._opening["client"] = self._handshake.client
            self._send("gateway", self._opening)
            if marker:
                processes.remove(marker)
            self._pipes.attach(self._forward)
            for kind, value in self._link.frames():
                self._receive(kind, value)
            self._pipes.attach(None)
            self._link.socket.close()
            again = self._fail_or_resend()
            if self._ended and not again:
                return
            self._pipes.put_first([*again, None] if self._ended else again)
            self._ended, self._restarts = False, self._restarts + 1
            if self._restarts > MAX_RESTARTS:
                self._pipes.wait_for_message()

    def _connect(self) -> link.Link:
        env = self._opening["env"]
        for _ in range(START_TRIES):
            if found := link.connect(env):
                return found
            if self._packages:
                _install(self._packages, self._pipes)
                self._packages = None
            try:
                starting.start(link.address_file(env), self._run_command)
            except OSError:
                break
        return link.connect(env) or _core_in_this_process(paths.data(env))

    def _forward(self, message: Message | None) -> None:
        if message is None:
            self._ended = True
            self._send("end")
            return self._busy.set()
        if self._opening["client"] is not self._handshake.client:
            self._opening["client"] = self._handshake.client
            self._send("client", self._handshake.client)
        if is_request := jsonrpc.is_request(message):
            self._pending[message["id"]] = message
            self._busy.set()
        self._pending.pop(jsonrpc.cancelled_id(message), None)
        if not self._send("message", message) and is_request:
            self._unsent.add(message["id"])

    def _send(self, kind: str, value: object = None) -> bool:
        try:
            self._link.send(kind, value)
        except (OSError, ValueError):  # The second is for a response that is nested beyond all use.
            return False
        return True

    def _receive(self, kind: str, value: Message) -> None:
        if kind == "message":
            self._pipes.write(value["line"])
            if self._pending.pop(value["answers"], None):
                self._repeated.discard(value["answers"])
                self._restarts = 0
        elif kind == "tools":
            self._handshake.catalog.known = value
            self._pipes.announce_tools()
        elif kind == "session":  # For the next core, whose first call may be a tool's.
            self._opening["session"] = value

    def _fail_or_resend(self) -> list[Message]:
        """Fail the calls that a lost core has left, but for those that are to be sent again."""
        pending, self._pending, again = self._pending, {}, []
        for id, request in pending.items():
            if id not in self._repeated and (id in self._unsent or _is_hook(request)):
                again.append(request)
            else:
                self._pipes.send(jsonrpc.error(id, jsonrpc.INTERNAL_ERROR, CORE_LOST))
        self._unsent, self._repeated = set(), {request["id"] for request in again}
        return again

    def _watch_core(self) -> None:
        """Kill a silent core. This counts sleeps and not the clock, so a suspended gateway kills none."""
        while True:
            self._busy.wait()
            silent_s = 0
            while self._pending or self._ended:
                current, wait = self._link, self._link.wait
                time.sleep(1)
                silent_s = silent_s + 1 if wait and wait is current.wait else 0
                if silent_s >= link.MAX_SILENCE_S:
                    current.kill_core()
                    silent_s = 0


def _hold_presence_lock(env: Mapping[str, str]) -> str | None:
    """The name of a lock that this process holds until it ends. It tells that the session's host is alive."""
    path = os.path.join(paths.data(env), "locks", f"gateway-{os.urandom(8).hex()}")
    try:
        while processes.try_lock(path) is None:  # A sweep of dead gateways' locks is looking at it.
            time.sleep(0.001)
    except OSError:
        return None
    processes.temporary_files.add(path)
    return os.path.basename(path)


def _core_in_this_process(data: str) -> link.Link:
    """For a sandbox that lets no core listen, or none be reached. An event loop needs such a pair anyway."""
    import socket
    import threading

    from ovmem.serve import core

    ours, theirs = socket.socketpair()
    threading.Thread(target=core.run_for_one, args=(theirs, data), daemon=True).start()
    return link.Link(ours)


def _is_hook(request: Message) -> bool:
    return bool(request.get("params", {}).get("name") == HOOK_TOOL)


def _install(packages: str, pipes: Pipes) -> None:
    """Calls wait for a quick install. During a slow one, and after a failed one, they are told why not."""
    if runtime.use("core", packages):
        return
    import threading

    from ovmem.errors import InstallError

    busy = "ovmem is installing its packages; memory starts working in a moment."
    missed_hooks: list[object] = []
    timer = threading.Timer(INSTALL_WAIT_S, pipes.attach, [_refuser(pipes, busy, missed_hooks)])
    timer.start()
    receiver = None
    try:
        runtime.activate("core", packages)
    except InstallError as error:
        receiver = _refuser(pipes, str(error), [])
    timer.cancel()
    timer.join()
    pipes.attach(receiver)
    if receiver:
        threading.Event().wait()  # That receiver ends the process when the input ends.
    if missed_hooks:  # What they asked us to keep is kept after all.
        pipes.put_first([{"jsonrpc": "2.0", "method": LATE_HOOKS, "params": {"payloads": missed_hooks}}])


def _refuser(pipes: Pipes, reason: str, missed_hooks: list[object]) -> Receiver:
    """Answers each call with ``reason``, and puts each hook's payload into ``missed_hooks``."""
    notices = [jsonrpc.encode({"systemMessage": reason}).decode()]

    def receive(message: Message | None) -> None:
        if message is None:
            processes.leave(0)
        elif not jsonrpc.is_request(message):
            return
        elif _is_hook(message):
            missed_hooks.append(message["params"].get("arguments") or {})
            answer = jsonrpc.tool_result(message["id"], notices.pop() if notices else "")
            pipes.send(completed(message, answer))
        else:
            pipes.send(jsonrpc.error(message["id"], jsonrpc.INTERNAL_ERROR, reason))

    return receive
