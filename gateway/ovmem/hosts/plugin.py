"""The plugin's folder: the one that came with this ovmem, and the copy that the hosts load.

The copy is small and stays in one place, so a host does not depend on where ovmem was installed or
cloned, and Claude Code does not take a clone's .venv into its cache.
"""

import json
import os
import shutil
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ovmem.errors import InstallError
from ovmem.system import files, paths, processes, state

PACKAGE = Path(__file__).parents[1]
IN_WHEEL = PACKAGE / "plugin"
SOURCE = IN_WHEEL if IN_WHEEL.is_dir() else PACKAGE.parents[1]
PARTS = (".claude-plugin", ".mcp.json", "hooks", "skills")
COMMAND_FILES = (".mcp.json", "hooks/hooks.json")
ROOT_VARIABLE = "${CLAUDE_PLUGIN_ROOT}"
WINDOWS = os.name == "nt"
START_LIMIT_S = 600
DATA_VARIABLE = "CLAUDE_PLUGIN_DATA"  # The launcher reads it under any host.
NO_PACKAGES_STATUS = 69  # EX_UNAVAILABLE


def copy_folder(env: Mapping[str, str]) -> Path:
    return Path(paths.data(env), "plugin")


def launcher(folder: Path) -> Path:
    return folder / "hooks" / ("ovmem.cmd" if WINDOWS else "ovmem")


def command(folder: Path) -> list[str]:
    """What a host starts without a shell. Windows cannot start a .cmd file so: there it is a Python."""
    server = state.load(str(folder / ".mcp.json")).get("mcpServers", {}).get("memory", {})
    if not os.path.isabs(server.get("command", "")):
        return [str(launcher(folder))]
    return [server["command"], *(word.replace(ROOT_VARIABLE, str(folder)) for word in server["args"][:-1])]


def outdated(folder: Path) -> dict[Path, bytes | None]:
    """The files in which a copy differs from this ovmem, and what each should hold; None if it should go."""
    wanted: dict[Path, bytes | None] = dict.fromkeys(_files(folder))
    for part in PARTS:
        wanted |= {folder / file.relative_to(SOURCE): file.read_bytes() for file in _files(SOURCE / part)}
    for path in (folder / name for name in COMMAND_FILES if WINDOWS):
        wanted[path] = json.dumps(json.loads(wanted[path] or b"", object_hook=_on_python), indent=2).encode()
    for file in _files(PACKAGE):
        if not file.is_relative_to(IN_WHEEL):
            wanted[folder / "gateway/ovmem" / file.relative_to(PACKAGE)] = file.read_bytes()
    return {path: data for path, data in wanted.items() if not path.is_file() or path.read_bytes() != data}


def lay_out(folder: Path) -> None:
    """Bring the copy up to date."""
    try:
        for path, data in outdated(folder).items():
            path.unlink() if data is None else files.replace(path, data, durable=False)
        if not os.access(launcher(folder), os.X_OK):
            launcher(folder).chmod(0o700)
    except OSError as error:
        fix = "Mend that, then run this again."
        raise InstallError(f"{folder} cannot be written: {error.strerror}.", fix=fix) from None


class NoPackagesError(InstallError):
    """The launcher works, but could not install its packages."""


@dataclass(frozen=True)
class Launcher:
    """The launcher in a plugin's ``folder``, which keeps its packages under ``data``."""

    folder: Path
    data: Path

    @classmethod
    def of_copy(cls, env: Mapping[str, str]) -> "Launcher":
        return cls(copy_folder(env), Path(paths.data(env)))

    @property
    def program(self) -> str:
        """For a shell to start."""
        return str(launcher(self.folder))

    @property
    def command(self) -> list[str]:
        return command(self.folder)

    @property
    def variables(self) -> dict[str, str]:
        return {DATA_VARIABLE: str(self.data)}

    def prepare(self, env: Mapping[str, str]) -> None:
        """Install its packages now, so that the first prompt does not wait."""
        runtime = self.data / "runtime"
        if WINDOWS or not (runtime / "python").exists():
            # This Python is known to do; the one on PATH may not. On Windows the copy names it too.
            remember = [sys.executable, "-I", str(self.folder / "hooks/interpreter.py"), str(runtime)]
            processes.run(remember, cwd=str(self.folder), env=dict(env))
        self.try_out(env)

    def try_out(self, env: Mapping[str, str]) -> None:
        """Start it once, which installs whatever it lacks. Its own words say why it cannot."""
        command, env = [*self.command, "--version"], {**env, **self.variables}
        try:
            status, _, errors = processes.run(command, cwd=str(self.folder), env=env, timeout_s=START_LIMIT_S)
        except OSError as error:
            cause = f"{command[0]} cannot be run: {error.strerror}."
            raise InstallError(cause, fix="Run: ovmem setup") from None
        if status:
            last_line = errors.strip().rpartition("\n")[2] or f"{command[0]} exited with status {status}."
            kind = NoPackagesError if status == NO_PACKAGES_STATUS else InstallError
            raise kind(last_line, fix="Mend that, then run: ovmem setup")


def remove(env: Mapping[str, str]) -> None:
    """Delete the copy and its packages."""
    for folder in (copy_folder(env), Path(paths.data(env), "runtime")):
        shutil.rmtree(folder, ignore_errors=True)  # Windows keeps a file that is in use.


def _on_python(entry: dict[str, Any]) -> dict[str, Any]:
    """A server's or a hook's entry, with this Python in place of the launcher."""
    if entry.get("command") != f"{ROOT_VARIABLE}/hooks/ovmem":
        return entry
    python = os.path.realpath(getattr(sys, "_base_executable", sys.executable))
    script = "detached.py" if entry.pop("async", False) else "launch.py"
    arguments = ["-I", "-S", f"{ROOT_VARIABLE}/hooks/{script}", *entry["args"]]
    return entry | {"command": python, "args": arguments}


def _files(path: Path) -> list[Path]:
    found = (file for file in (path, *path.rglob("*")) if file.is_file())
    return [file for file in found if file.parent.name != "__pycache__"]
