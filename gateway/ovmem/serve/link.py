"""The client's end of a connection to the core. Every hook command waits for it, so it imports little.

A core publishes its address and two tokens in a file that only its user can read. The client sends the
first token. The core answers with the second, so that no session's variables go to a stranger who has
taken over the port, and with the name of a file. The client creates that file. A client that can write
the data folder could rewrite the settings too, so the core gives a sandboxed command nothing new.

After that both sides send frames: a length, and a marshalled pair of a kind and a value.
"""

from __future__ import annotations

import _socket
import marshal
import os
import sys
import zlib

from ovmem import __version__
from ovmem.system import paths, processes

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator, Mapping
    from typing import Any

    Frame = tuple[str, Any]

TOKEN_BYTES = 16
LENGTH_BYTES = 4
# A busy core sends a heartbeat each second. One that is silent for this long is replaced, which leaves
# time to answer a prompt within the 8 s that hosts allow.
MAX_SILENCE_S = 5


class Link:
    def __init__(self, connection: _socket.socket, address_file: str = "", pid: int = 0) -> None:
        self.socket = connection
        self.pid = pid  # 0 for a core that runs in this process.
        self.wait: object = None  # A new object for each wait for data; None between them.
        self._address_file = address_file
        self._unread = bytearray()

    def send(self, kind: str, value: object = None) -> None:
        self.socket.sendall(encode(kind, value))

    def frames(self) -> Iterator[Frame]:
        """They end with the connection."""
        try:
            while True:
                yield marshal.loads(self.read(int.from_bytes(self.read(LENGTH_BYTES))))
        except TimeoutError:
            self.kill_core()
        except OSError:
            pass

    def read(self, size: int) -> bytearray:
        while len(self._unread) < size:
            self.wait = object()
            try:
                if not (data := self.socket.recv(1 << 16)):
                    raise ConnectionResetError
            finally:
                self.wait = None
            self._unread += data
        wanted = self._unread[:size]
        del self._unread[:size]
        return wanted

    def kill_core(self) -> None:
        """End a core that hangs, and so free its locks. A dead one's pid may be another process's by now."""
        if not self.pid or published(self._address_file)[:1] != (self.pid,):
            return
        try:
            if (lock := processes.try_lock(lock_file(self._address_file))) is None:
                os.kill(self.pid, 9)
            else:
                os.close(lock)
        except OSError:
            pass


def encode(kind: str, value: Any = None) -> bytes:
    data = marshal.dumps((kind, value), 4)  # The two sides may run on different versions of Python.
    return len(data).to_bytes(LENGTH_BYTES) + data


def address_file(env: Mapping[str, str]) -> str:
    """Where the core for this data folder and version is published.

    Another computer, container or sandbox that shares the folder has other files and another network, and
    a process has only one time zone. So each of those has a core of its own.
    """
    place = [__version__, env.get("TZ", "")]
    if sys.platform == "win32":
        place.append(_socket.gethostname())
    else:
        place += [str(os.getuid()), _machine()]
    key = zlib.crc32(os.fsencode(" ".join(place)))
    return os.path.join(paths.data(env), "locks", f"core-{key:08x}")


def lock_file(address_file: str) -> str:
    return address_file + ".lock"


def caller(env: Mapping[str, str], host: str) -> dict[str, Any]:
    """What every connection opens with."""
    try:
        cwd = os.getcwd()
    except OSError:  # A worktree may be removed before its session's last hook runs.
        cwd = env.get("PWD") or os.sep
    return {"env": paths.made_absolute(env), "host": host, "cwd": cwd}


def connect(env: Mapping[str, str]) -> Link | None:
    """None if no core answers. The core expects a first frame."""
    file = address_file(env)
    if not (found := published(file)):
        return None
    pid, address, token, answer = found
    try:
        link = Link(
            _socket.socket(_socket.AF_UNIX if isinstance(address, str) else _socket.AF_INET), file, pid
        )
    except OSError:
        return None
    try:
        link.socket.settimeout(MAX_SILENCE_S)
        link.socket.connect(address)
        if not isinstance(address, str):
            link.socket.setsockopt(_socket.IPPROTO_TCP, _socket.TCP_NODELAY, 1)
        link.socket.sendall(token)
        if link.read(TOKEN_BYTES) == answer:
            os.close(os.open(proof_file(file, link.read(TOKEN_BYTES)), os.O_CREAT | os.O_EXCL, 0o600))
            return link
    except TimeoutError:
        link.kill_core()
    except OSError:
        pass
    link.socket.close()
    return None


def proof_file(address_file: str, challenge: bytes | bytearray) -> str:
    return os.path.join(os.path.dirname(address_file), f"proof-{challenge.hex()}")


def ask(env: Mapping[str, str], kind: str, request: Mapping[str, object]) -> Any:
    """The core's answer to one request. None if there is none: the caller then does the job itself."""
    if not (link := connect(env)):
        return None
    try:
        link.send(kind, request)
        return next((value for kind, value in link.frames() if kind == "answer"), None)
    except OSError:
        return None
    finally:
        link.socket.close()


def running(env: Mapping[str, str]) -> int | None:
    """The pid of the core that serves these variables, if one does."""
    pid: int | None = ask(env, "pid", {})
    return pid


def published(address_file: str) -> tuple[Any, ...]:
    """The core's pid, its socket's address and the two tokens; empty if there are none."""
    try:
        with open(address_file, "rb", buffering=0) as file:
            return tuple(marshal.loads(file.read()))
    except (OSError, EOFError, ValueError, TypeError):
        return ()


def _machine() -> str:
    try:
        spaces = [os.readlink(f"/proc/self/ns/{kind}") for kind in ("mnt", "net", "pid")]
    except OSError:
        spaces = []
    # A Mac's name changes with the network that it is on.
    return " ".join([*spaces, "" if sys.platform == "darwin" else _socket.gethostname()])
