"""Installs a pinned set of packages on first use.

A set is built under a temporary name and renamed when it is whole. So a folder that exists is
complete, two installs at once need no lock, and new pins or another Python get a new folder.
The handshake imports this module: what only an install needs is imported there.
"""

import os
import site
import sys
import time
import zlib

from ovmem.system import processes

KEEP_UNUSED_S = 7 * 86400


def installed(name: str, root: str | os.PathLike[str]) -> bool:
    return os.path.isdir(_folder(name, root))


def activate(name: str, root: str | os.PathLike[str]) -> None:
    """Make the set importable, installing it under ``root`` if needed."""
    folder = _folder(name, root)
    if not os.path.isdir(folder):
        _install(name, folder)
    if os.access(folder, os.W_OK):
        os.utime(folder)  # Sets that nobody uses are removed by the next install.
    site.addsitedir(folder)


def own_command() -> list[str]:
    """Starts another ovmem on the very packages that this one runs on, whatever its home and folder."""
    start = f"import sys; sys.path[:] = {sys.path!r}; from ovmem.__main__ import main; main()"
    return [sys.executable, "-I", "-S", "-c", start]


def _pins(name: str) -> str:
    return os.path.join(os.path.dirname(__file__), "pins", f"{name}.txt")


def _folder(name: str, root: str | os.PathLike[str]) -> str:
    with open(_pins(name), "rb") as pins:
        digest = zlib.crc32(pins.read())
    return os.path.join(os.path.abspath(root), f"{name}-{sys.implementation.cache_tag}-{digest:08x}")


def _install(name: str, folder: str) -> None:
    import shutil
    import tempfile
    from pathlib import Path

    from ovmem.errors import InstallError
    from ovmem.system.files import private_folder

    if uv := shutil.which("uv"):
        command = [uv, "pip", "install", "--python", sys.executable]
        fix = "Check the network and the free disk space, then start a new session."
    else:
        command = [sys.executable, "-I", "-m", "pip", "install"]
        fix = "Check the network, or install uv (https://docs.astral.sh/uv/), then start a new session."
    command += ["--quiet", "--require-hashes", "--no-deps", "-r", _pins(name)]
    try:
        root = private_folder(Path(folder).parent)
        for old in root.glob(f"{name}-*"):
            if old.stat().st_mtime < time.time() - KEEP_UNUSED_S:
                shutil.rmtree(old, ignore_errors=True)
        with tempfile.TemporaryDirectory(prefix=f"{name}-draft-", dir=root) as draft:
            target = os.path.join(draft, "packages")
            # From a folder of our own, so that no uv.toml or .venv of the user's project has a say.
            status, _, errors = processes.run([*command, "--target", target], cwd=draft)
            if status:
                raise OSError(" ".join(errors.split())[-300:])
            os.chmod(target, 0o700)
            os.rename(target, folder)
    except OSError as error:
        if not os.path.isdir(folder):  # Otherwise another session was quicker.
            raise InstallError(f"ovmem could not install its packages: {error}.", fix=fix) from error
