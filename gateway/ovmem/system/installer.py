"""Runs uv or pip on a file of pins, and says why when that fails."""

import os
import platform
import re
import sys
from collections.abc import Mapping

from ovmem.errors import InstallError
from ovmem.system import processes

GET_UV = "install uv (https://docs.astral.sh/uv/)"

# Only wheels: a build from source takes minutes, and runs tools that no hash covers.
_OPTIONS = ("--require-hashes", "--no-deps", "--only-binary", ":all:")
# The user's index, proxy and certificates apply. Their rules on where packages may go do not.
_PIP_OPTIONS = ("--no-user", "--prefix=", "--no-compile", "--no-input", "--disable-pip-version-check")
_PIP_ENV = {"PIP_REQUIRE_VIRTUALENV": "0", "PIP_REQUIRE_VENV": "0", "PIP_QUIET": "0"}
_UV_SYSTEM_CERTIFICATES = {"UV_NATIVE_TLS": "1", "UV_SYSTEM_CERTS": "1"}

_UV_NO_WHEEL = re.compile(r"([\w.-]+)(?:\{[^}]*\})?==(\S+) (?:has no (?:usable )?wheels|requires Python)")
_PIP_NOT_FOUND = re.compile(r"No matching distribution found for ([\w.-]+)==([\w.]+)")
_PIP_SAW_INDEX = re.compile(r"from versions: \d|Collecting |Processing ")


def install(pins: str, target: str, variables: Mapping[str, str]) -> None:
    """Install into ``target``, whose parent is a folder of our own."""
    uv = processes.find("uv", variables.get("PATH", ""))
    if uv:
        # Copies, because damage to a linked file would reach uv's cache, from which we mend it.
        command = [uv, "pip", "install", "--quiet", "--python", sys.executable, "--link-mode", "copy"]
    else:
        command = [sys.executable, "-I", "-m", "pip", "install", *_PIP_OPTIONS]
    command += [*_OPTIONS, "-r", pins, "--target", target]
    # Not from the user's project, so that no uv.toml or .venv there has a say.
    cwd, env = os.path.dirname(target), {**variables, **_PIP_ENV, "NO_COLOR": "1"}
    status, output, errors = processes.run(command, cwd=cwd, env=env)
    if status and uv and "certificate" in errors:  # A company's proxy, which uv's own list does not know.
        status, output, errors = processes.run(command, cwd=cwd, env=env | _UV_SYSTEM_CERTIFICATES)
    if status:
        raise _failure(output, " ".join(errors.replace("│", " ").split()), with_uv=bool(uv))


def _failure(output: str, errors: str, *, with_uv: bool) -> InstallError:
    # pip ends with the same words when it cannot reach the index.
    saw_index = _PIP_SAW_INDEX.search(output + errors) and "Retrying" not in errors
    if missing := _UV_NO_WHEEL.search(errors) or (saw_index and _PIP_NOT_FOUND.search(errors)):
        cause = f"{missing[1]} {missing[2]} has no build for {_this_system()}."
        return InstallError(cause, fix="Python 3.11 to 3.13 has one on macOS 13, Windows and glibc Linux.")
    if "No module named pip" in errors:
        fix = f"Install pip for it, or {GET_UV}, then start a new session."
        return InstallError(f"ovmem could not install its packages: {sys.executable} has no pip.", fix=fix)
    advice = "Check the network and the free disk space" + ("" if with_uv else f", or {GET_UV}")
    last_words = " ".join(errors.split()[-60:]).rstrip(".")
    cause = f"ovmem could not install its packages: {last_words}."
    return InstallError(cause, fix=f"{advice}, then start a new session.")


def _this_system() -> str:
    system = f"macOS {platform.mac_ver()[0]}" if sys.platform == "darwin" else platform.system()
    details = " ".join(filter(None, (platform.machine(), *platform.libc_ver())))
    return f"Python {sys.version_info.major}.{sys.version_info.minor} on {system} ({details})"
