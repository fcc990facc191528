"""Child processes that end when we do."""

import os

_children: set[int] = set()
drafts: set[str] = set()  # Files that are being written, and that an early exit must not leave behind.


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


def leave(status: int) -> None:
    """Exit now. Whatever was acknowledged is already on disk, and a host allows only 100 ms."""
    for pid in tuple(_children):
        try:  # noqa: SIM105 - contextlib is 2 ms of the handshake.
            os.kill(pid, 15)
        except OSError:
            pass
    for draft in tuple(drafts):
        try:  # noqa: SIM105
            os.unlink(draft)
        except OSError:
            pass
    os._exit(status)
