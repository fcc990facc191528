"""Local sockets that only this user can reach. Windows has none: there every caller does without.

A hook's command imports this, so it uses ``_socket``: ``socket`` and its enums take 8 ms to import.
"""

from __future__ import annotations

import _socket
import os
import stat
import sys
import zlib

from ovmem.system import paths, processes

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping

MAX_NAME_BYTES = 32
_MAX_PATH_BYTES = 103  # On macOS.


def folder(env: Mapping[str, str]) -> str | None:
    """Where this user's sockets are; None if there is no place that others cannot enter."""
    if sys.platform == "win32":
        return None
    path = os.path.abspath(os.path.join(paths.data(env), "sockets"))
    if len(os.fsencode(path)) + 1 + MAX_NAME_BYTES > _MAX_PATH_BYTES:
        # Not TMPDIR, which may be as long, and which a host may not pass on.
        path = f"/tmp/ovmem-{os.getuid()}-{zlib.crc32(os.fsencode(path)):08x}"
    try:
        _make(path)
        found = os.lstat(path)
    except OSError:
        return None
    private = stat.S_ISDIR(found.st_mode) and found.st_uid == os.getuid() and not found.st_mode & 0o077
    return path if private else None


def listen(path: str) -> _socket.socket | None:
    """None if the name is in use, or the disk allows no socket. ``processes.leave`` removes the file.

    Callers can connect at once, and wait until the socket is served.
    """
    if live := connect(path, 1.0):
        live.close()
        return None
    listener = _socket.socket(_socket.AF_UNIX)
    # A caller that came between bind and listen would take the file for a dead process's.
    draft = os.path.join(os.path.dirname(path), f".{os.urandom(6).hex()}")
    try:
        listener.bind(draft)
        try:
            listener.listen(64)
            os.link(draft, path)
        finally:
            os.unlink(draft)
    except OSError:
        listener.close()
        return None
    processes.drafts.add(path)
    return listener


def connect(path: str, timeout_s: float) -> _socket.socket | None:
    """None if nothing listens there. The file of a process that was killed is removed."""
    connection = _socket.socket(_socket.AF_UNIX)
    connection.settimeout(timeout_s)
    try:
        try:
            connection.connect(path)
            return connection
        except ConnectionRefusedError:
            os.unlink(path)
    except OSError:
        pass
    connection.close()
    return None


def _make(path: str) -> None:
    """Like ``files.private_folder``, without its imports."""
    if not os.path.lexists(path):
        _make(os.path.dirname(path))
        try:  # noqa: SIM105
            os.mkdir(path, 0o700)
        except FileExistsError:
            pass
