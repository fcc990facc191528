"""A hook's command hands its event to the gateway that the same host process started.

Every prompt and many tool calls wait for this, so it imports next to nothing, and does not read the event.

The command sends ``(version, variables, is this the last gateway to try, event)``. A gateway that will
not take it hangs up. One that will sends TAKEN at once, and later a verdict, the text to print and DONE.
After anything less the command does the job itself, which is safe: an event may be handled twice.
"""

from __future__ import annotations

import _socket
import marshal
import os
import sys

from ovmem import __version__
from ovmem.system import sockets

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping

TAKEN, DONE = b"+", b"\0"
FINISHED, UNDELIVERED = b".", b">"  # The second: the session has ended, and a server is owed its turns.
TAKING_S = 3.0  # The gateway may still be loading.
ANSWER_S = 12.0

listener: _socket.socket | None = None  # This gateway's.


def listen(env: Mapping[str, str], host: str) -> None:
    """Before the handshake: a host sends its first event while the gateway is still loading."""
    global listener
    if folder := sockets.folder(env):
        listener = sockets.listen(os.path.join(folder, f"{host}-{os.getppid()}-{os.getpid()}"))


def hand_over(env: Mapping[str, str], host: str, parent: str, event: bytes) -> tuple[bytes, bool] | None:
    """What to print, and whether turns are left to deliver. None if no gateway has done the job."""
    gateways = _gateways(env, f"{host}-{parent}-")
    for path in gateways:
        if not (connection := sockets.connect(path, TAKING_S)):
            continue
        try:
            connection.sendall(marshal.dumps((__version__, dict(env), path == gateways[-1], event)))
            connection.shutdown(_socket.SHUT_WR)
            if connection.recv(1) != TAKEN:
                continue
            connection.settimeout(ANSWER_S)
            reply = b"".join(iter(lambda: connection.recv(1 << 16), b""))
        except OSError:
            return None
        finally:
            connection.close()
        return (reply[1:-1], reply[:1] == UNDELIVERED) if reply.endswith(DONE) else None
    return None


def deliver_later(event: bytes) -> None:
    """Run this command again, without its ``--parent``, as a process that outlives the host."""
    import subprocess

    command = [sys.executable, *sys.orig_argv[1:-2]]
    nowhere, detached = subprocess.DEVNULL, getattr(subprocess, "CREATE_NO_WINDOW", 0)
    child = subprocess.Popen(
        command,
        stdin=subprocess.PIPE,
        stdout=nowhere,
        stderr=nowhere,
        start_new_session=True,
        creationflags=detached,
    )
    assert child.stdin
    with child.stdin:
        child.stdin.write(event)


def _gateways(env: Mapping[str, str], prefix: str) -> list[str]:
    """The oldest first. A host with several sessions starts one for each, and a new session's is the last."""
    if not (folder := sockets.folder(env)):
        return []
    try:
        found = [os.path.join(folder, name) for name in os.listdir(folder) if name.startswith(prefix)]
        return sorted(found, key=os.path.getmtime)
    except OSError:
        return []
