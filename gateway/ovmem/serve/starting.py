"""Starts a core, and publishes its address. Of several that start at once, the one with the lock stays."""

from __future__ import annotations

import _socket
import marshal
import os
import sys
import time

from ovmem.serve import link
from ovmem.system import processes, runtime

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ovmem.serve.core import RunCommand

# A fork saves an interpreter's start and shares its memory. macOS's own libraries do not survive one.
FORKS = sys.platform == "linux"
LOOPBACK = sys.platform == "win32"  # Python has no Unix sockets there.
MAX_SOCKET_PATH_BYTES = 103  # On macOS.
OTHER_CORE_S = 5.0  # How long to wait for one that has the lock, and is still loading.


def start(address_file: str, run_command: RunCommand) -> None:
    """Returns when a core is published, or has failed to start. It is in no session's process group."""
    if not FORKS:
        from subprocess import PIPE

        child = processes.detach([*runtime.own_command(), "core", address_file], stdout=PIPE)
        assert child.stdout
        with child.stdout:
            child.stdout.read(1)
        return
    ready, announcing = os.pipe()
    try:
        if not (pid := os.fork()):
            _become_core(address_file, run_command, announcing)
    finally:
        os.close(announcing)
    os.waitpid(pid, 0)
    os.read(ready, 1)
    os.close(ready)


def run(address_file: str, run_command: RunCommand) -> None:
    """Be the core, unless another process is. The starter waits for a byte on stdout, or for our end."""
    os.chdir(os.path.abspath(os.sep))  # A project's folder must stay free to be deleted or unmounted.
    for name in [name for name in os.environ if name.startswith(("OPENVIKING_", "OVMEM_", "SSL_CERT_"))]:
        del os.environ[name]  # They are one session's. Each connection brings its own.
    if (lock := _take_lock(address_file)) is None:
        return
    listener = Listener(address_file, lock)
    from ovmem.serve import core

    core.run(listener, run_command)


class Listener:
    """The core's socket, and its published address."""

    def __init__(self, address_file: str, lock: int) -> None:
        self.address_file = address_file
        self.data = os.path.dirname(os.path.dirname(address_file))
        self.token, self.answer = os.urandom(link.TOKEN_BYTES), os.urandom(link.TOKEN_BYTES)
        self._lock: int | None = lock
        _unpublish(address_file)  # That of a core that was killed.
        if LOOPBACK:
            self.socket = _socket.socket(_socket.AF_INET)
            self.socket.bind(("127.0.0.1", 0))
        else:
            path = address_file + ".socket"
            if len(os.fsencode(path)) > MAX_SOCKET_PATH_BYTES:  # Not TMPDIR, which may be as long.
                path = f"/tmp/ovmem-{os.urandom(8).hex()}.socket"
            processes.remove(path)
            self.socket = _socket.socket(_socket.AF_UNIX)
            self.socket.bind(path)
            os.chmod(path, 0o600)  # Before anyone can connect.
        self.socket.listen(128)
        self._address = self.socket.getsockname()

    def publish(self) -> None:
        draft = self.address_file + ".new"
        with open(draft, "wb", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
            file.write(marshal.dumps((os.getpid(), self._address, self.token, self.answer), 4))
        os.replace(draft, self.address_file)
        try:  # noqa: SIM105 - the gateway imports this module, and does without contextlib.
            os.write(1, b"+")
        except OSError:  # The starter has ended.
            pass
        os.dup2(2, 1)

    def withdraw(self) -> None:
        """Make way for the next core. If the data folder was deleted, the names may be its already."""
        lock, self._lock = self._lock, None
        if lock is not None:
            if processes.is_at(lock, lock_file := link.lock_file(self.address_file)):
                _unpublish(self.address_file)
                processes.remove(lock_file)
            os.close(lock)


def _become_core(address_file: str, run_command: RunCommand, announcing: int) -> None:
    """In the forked child. Never returns."""
    try:
        os.setsid()
        if not os.fork():  # Or a host that kills its children's children would end the core too.
            processes.temporary_files.clear()
            nothing = os.open(os.devnull, os.O_RDWR)
            # Replaced and not closed: the gateway's objects still own these numbers.
            for descriptor in map(int, os.listdir("/proc/self/fd")):
                if descriptor not in (announcing, nothing):
                    os.dup2(nothing, descriptor, inheritable=descriptor <= 2)
            os.dup2(announcing, 1)
            os.close(announcing)
            with open("/proc/self/comm", "wb", buffering=0) as name:
                name.write(b"ovmem-core")
            run(address_file, run_command)
    finally:
        os._exit(0)


def _take_lock(address_file: str) -> int | None:
    """None once another core is published, or seems stuck."""
    deadline = time.monotonic() + OTHER_CORE_S
    while (lock := processes.try_lock(link.lock_file(address_file))) is None:
        time.sleep(0.01)
        if os.path.exists(address_file) or time.monotonic() > deadline:
            return None
    return lock


def _unpublish(address_file: str) -> None:
    sockets = [each for each in link.published(address_file)[1:2] if isinstance(each, str)]
    for file in (address_file, *sockets):
        processes.remove(file)
