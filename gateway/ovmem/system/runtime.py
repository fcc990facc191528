"""Installs a pinned set of packages on first use, and again when some of its files are gone.

A set is built in a draft folder and renamed when it is whole, with a list of its files and their sizes.
So two installs can run at once. New pins, another Python or another system get a new folder.
The handshake imports this module: what only an install needs is imported there.
"""

import os
import site
import sys
import time
import zlib

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping

KEEP_UNUSED_S = 7 * 86400

_CONTENTS = "contents.txt"
_LOCK = "installing"  # Held, shared, for as long as a draft is in use.


def installed(name: str, root: str | os.PathLike[str]) -> bool:
    """Whether the set is there and whole. It looks at every file, so call it after the handshake."""
    return _is_whole(_folder(name, root))


def use(name: str, root: str | os.PathLike[str]) -> bool:
    """Make the set importable, if it is there and whole."""
    folder = _folder(name, root)
    _sweep(name, folder)
    if whole := _is_whole(folder):
        _add(folder)
    return whole


def activate(name: str, root: str | os.PathLike[str], env: "Mapping[str, str] | None" = None) -> None:
    """Make the set importable, installing or mending it under ``root`` if needed, with these variables."""
    if not use(name, root):
        _install(name, folder := _folder(name, root), os.environ if env is None else env)
        _add(folder)


def own_command() -> list[str]:
    """Starts another ovmem on the very packages that this one runs on, whatever its home and folder."""
    start = f"import sys; sys.path[:] = {sys.path!r}; from ovmem.__main__ import main; main()"
    return [sys.executable, "-I", "-S", "-c", start]


def _add(folder: str) -> None:
    try:  # noqa: SIM105 - contextlib is 2 ms of the handshake.
        os.utime(folder)  # Sets that nobody uses are removed.
    except OSError:
        pass
    site.addsitedir(folder)


def _pins(name: str) -> str:
    return os.path.join(os.path.dirname(__file__), "pins", f"{name}.txt")


def _folder(name: str, root: str | os.PathLike[str]) -> str:
    with open(_pins(name), "rb") as pins:
        digest = zlib.crc32(pins.read() + _system().encode())
    return os.path.join(os.path.abspath(root), f"{name}-{sys.implementation.cache_tag}-{digest:08x}")


def _system() -> str:
    """What decides which wheels fit. A home folder may be shared with a container, or move to a new Mac."""
    from importlib.machinery import EXTENSION_SUFFIXES

    if sys.platform == "win32":
        return EXTENSION_SUFFIXES[0]
    try:
        libc = os.confstr("CS_GNU_LIBC_VERSION")
    except (OSError, ValueError):
        libc = None
    return f"{EXTENSION_SUFFIXES[0]} {os.uname().machine} {libc}"


def _contents(folder: str) -> dict[str, int]:
    with open(os.path.join(folder, _CONTENTS), encoding="utf-8") as file:
        count, *lines = file.read().splitlines()
    if int(count) != len(lines):
        raise ValueError("The list is cut short.")
    return {path: int(size) for size, _, path in (line.partition(" ") for line in lines)}


def _has(folder: str, path: str, size: int) -> bool:
    try:
        return os.stat(folder + os.sep + path).st_size == size
    except OSError:
        return False


def _is_whole(folder: str) -> bool:
    try:
        wanted = _contents(folder)
        if sys.platform == "win32":  # It opens a file to stat it, but a folder's listing has the sizes.
            listed = _listed_sizes(folder, wanted)
            return all(listed.get(path) == size or _has(folder, path, size) for path, size in wanted.items())
        start = os.open(folder, os.O_RDONLY)  # The way there is half of each look.
        try:
            return all(os.stat(path, dir_fd=start).st_size == size for path, size in wanted.items())
        finally:
            os.close(start)
    except (OSError, ValueError):
        return False


def _listed_sizes(folder: str, wanted: dict[str, int]) -> dict[str, int]:
    return {
        os.path.join(parent, entry.name): entry.stat().st_size
        for parent in {os.path.dirname(path) for path in wanted}
        for entry in list(os.scandir(os.path.join(folder, parent)))
    }


def _sweep(name: str, folder: str) -> None:
    """Remove the drafts of installs that were cut short, and other versions of the set that nobody uses."""
    root = os.path.dirname(folder)
    try:
        others = [entry for entry in list(os.scandir(root)) if entry.path != folder]
        before = time.time() - KEEP_UNUSED_S
        litter = [e for e in others if e.name.startswith(f"{name}-") and e.stat().st_mtime < before]
        # Listed before the lock is tried: if it is free now, their owners are gone.
        drafts = [entry for entry in others if "-draft-" in entry.name]
        if drafts and not _is_held(os.path.join(root, _LOCK)):
            litter += drafts
    except OSError:
        return
    for entry in litter:
        import shutil

        shutil.rmtree(entry.path, ignore_errors=True)


def _is_held(lock: str) -> bool:
    try:
        with open(lock, "a+b") as file:
            if sys.platform != "win32":
                import fcntl

                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                return False
        os.unlink(lock)  # Windows refuses while another process has it open.
    except OSError:
        return True
    return False


def _install(name: str, folder: str, env: "Mapping[str, str]") -> None:
    import tempfile
    from contextlib import suppress
    from pathlib import Path

    from ovmem.errors import InstallError
    from ovmem.system import files, installer

    try:
        root = files.private_folder(Path(folder).parent)
        with files.private_file(root / _LOCK).open("a+b") as lock:
            if sys.platform != "win32":
                import fcntl

                with suppress(OSError):  # Some network drives have no locks.
                    fcntl.flock(lock, fcntl.LOCK_SH)
            with tempfile.TemporaryDirectory(prefix=f"{name}-draft-", dir=root) as draft:
                target = os.path.join(draft, "packages")
                installer.install(_pins(name), target, env)
                _list_contents(target)
                _publish(target, folder)
    except (OSError, InstallError) as error:
        if _is_whole(folder):  # Another session was quicker.
            return
        if isinstance(error, InstallError):
            raise
        fix = "Check that folder's owner, its permissions and the free disk space, then start a new session."
        raise InstallError(f"ovmem could not install its packages: {error}.", fix=fix) from error


def _list_contents(target: str) -> None:
    """Leaves out the installer's own notes, which nothing imports and which differ from run to run."""
    lines = []
    for parent, _, names in os.walk(target):
        for name in names:
            path = os.path.relpath(os.path.join(parent, name), target)
            top = path.partition(os.sep)[0]
            if name == "METADATA" or not (top in ("bin", ".lock") or top.endswith(".dist-info")):
                lines.append(f"{os.stat(os.path.join(parent, name)).st_size} {path}\n")
    with open(os.path.join(target, _CONTENTS), "w", encoding="utf-8") as file:
        file.writelines([f"{len(lines)}\n", *lines])


def _publish(target: str, folder: str) -> None:
    os.chmod(target, 0o700)
    if os.path.lexists(folder) and not os.path.isdir(folder):
        os.unlink(folder)
    try:
        os.rename(target, folder)
    except OSError:
        if not os.path.isdir(folder):
            raise
        # File by file, because other sessions may be running on what is left.
        damaged = [path for path, size in _contents(target).items() if not _has(folder, path, size)]
        for path in (*damaged, _CONTENTS):
            os.makedirs(os.path.dirname(os.path.join(folder, path)), exist_ok=True)
            os.replace(os.path.join(target, path), os.path.join(folder, path))
