"""Starting and ending processes, and what one holds while it lives. The handshake imports this."""

from __future__ import annotations

import os
import sys
from _thread import allocate_lock

TYPE_CHECKING = False
if TYPE_CHECKING:
    from subprocess import Popen

_children: set[int] = set()
temporary_files: set[str] = set()  # An early exit must not leave them behind.


class Signal:
    """Wakes one waiting thread, and is then clear again. ``threading`` takes 3 ms to import."""

    def __init__(self) -> None:
        self._clear = allocate_lock()
        self._clear.acquire()

    def set(self) -> None:
        """Only one thread at a time may call this."""
        if self._clear.locked():
            self._clear.release()

    def wait(self) -> None:
        self._clear.acquire()


def find(name: str, path: str | None = None) -> str | None:
    """The program on ``path``, by default PATH. Never one in the current folder, as shutil.which allows."""
    endings = (".exe", ".cmd", ".bat") if os.name == "nt" else ("",)
    folders = (os.environ.get("PATH", "") if path is None else path).split(os.pathsep)
    found = (os.path.join(each, name + end) for each in folders if os.path.isabs(each) for end in endings)
    return next((file for file in found if os.path.isfile(file) and os.access(file, os.X_OK)), None)


def run(
    command: list[str],
    *,
    cwd: str,
    stdin: str = "",
    env: dict[str, str] | None = None,
    timeout_s: float | None = None,
) -> tuple[int, str, str]:
    """Run ``command`` to its end, away from our own streams. Gives its status, stdout and stderr."""
    from subprocess import PIPE, Popen, TimeoutExpired  # 10 ms, which the handshake does not have.

    with Popen(
        command, cwd=cwd, env=env, stdin=PIPE, stdout=PIPE, stderr=PIPE, encoding="utf-8", errors="replace"
    ) as child:
        _children.add(child.pid)
        try:
            out, err = child.communicate(stdin, timeout_s)
        except TimeoutExpired:
            child.kill()
            out, err = "", f"no answer within {timeout_s:g} s"
        finally:
            _children.discard(child.pid)
    return child.returncode, out, err


def detach(command: list[str], *, stdin: int | None = None, stdout: int | None = None) -> Popen[bytes]:
    """Start a process that outlives the host: in no process group or job of ours, and with no window."""
    import subprocess

    def start(*flags: str) -> Popen[bytes]:
        names = (f"CREATE_{flag}" for flag in ("NO_WINDOW", "NEW_PROCESS_GROUP", *flags))
        return subprocess.Popen(
            command,
            stdin=stdin or subprocess.DEVNULL,
            stdout=stdout or subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
            creationflags=sum(getattr(subprocess, name, 0) for name in names),
        )

    try:
        return start("BREAKAWAY_FROM_JOB")
    except PermissionError:  # On Windows, the host's job lets no process leave it.
        return start()


def hand_over(command: list[str], stdin: bytes) -> None:
    """Leave this input to a detached process."""
    from subprocess import PIPE

    child = detach(command, stdin=PIPE)
    assert child.stdin
    with child.stdin:
        child.stdin.write(stdin)


def try_lock(path: str) -> int | None:
    """Lock a file until the returned descriptor is closed, or we end. None if another process holds it."""
    descriptor = open_private(path)
    try:
        if sys.platform == "win32":
            import msvcrt

            msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)
        else:
            import fcntl

            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        if is_at(descriptor, path):  # Its last holder may have deleted it just now.
            return descriptor
    except (BlockingIOError, PermissionError):
        pass
    os.close(descriptor)
    return None


def is_at(descriptor: int, path: str) -> bool:
    """Whether an open file still has that name."""
    try:
        return os.path.samestat(os.fstat(descriptor), os.stat(path))
    except OSError:
        return False


def touch_temporary(path: str) -> None:
    """Create or touch an empty file that ``leave`` removes. A disk that refuses is no error."""
    try:
        os.close(open_private(path))
        os.utime(path)
    except OSError:
        return
    temporary_files.add(path)


def remove(path: str) -> None:
    """Delete a file if that can be done."""
    temporary_files.discard(path)
    try:  # noqa: SIM105 - contextlib is 2 ms of the handshake.
        os.unlink(path)
    except OSError:
        pass


def leave(status: int) -> None:
    """Exit now. Whatever was acknowledged is already on disk, and a host allows only 100 ms."""
    for pid in tuple(_children):
        try:  # noqa: SIM105 - contextlib is 2 ms of the handshake.
            os.kill(pid, 15)
        except OSError:
            pass
    for path in tuple(temporary_files):
        remove(path)
    os._exit(status)


def open_private(path: str) -> int:
    """Open a file to read and write. If it is missing, create it with mode 0600, in private folders."""
    try:
        return os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
    except FileNotFoundError:
        make_private_folder(os.path.dirname(path))
        return os.open(path, os.O_RDWR | os.O_CREAT, 0o600)


def make_private_folder(path: str) -> None:
    """Create a folder and its missing parents, each with mode 0700."""
    if path and not os.path.isdir(path) and (parent := os.path.dirname(path)) != path:
        make_private_folder(parent)
        os.makedirs(path, 0o700, exist_ok=True)
