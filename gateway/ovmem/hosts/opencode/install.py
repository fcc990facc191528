"""OpenCode on this computer. The shim goes into its plugins folder, so its config is never written."""

import json
import re
import shlex
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

import jsonc

from ovmem.config import documents
from ovmem.hosts import plugin
from ovmem.hosts.installation import RUN_SETUP, TWICE, Answers, Finding, Installation
from ovmem.hosts.opencode.host import HOST
from ovmem.system import files, paths, processes
from ovmem.system.watch import Watch

_CORE = re.compile(r"^const CORE = (null|\[.*\])", re.M)
_FOUR_MEM = re.compile(r"four-(opencode-)?mem")


class OpenCode(Installation):
    host = HOST
    command = "opencode"

    def __init__(self, env: Mapping[str, str]) -> None:
        super().__init__(env)
        self.folder = Path(env.get("XDG_CONFIG_HOME") or Path(paths.user_home(env), ".config"), "opencode")
        self.shim = self.folder / "plugins/ovmem.js"

    def connect(self, copy: Path, answers: Answers) -> Iterator[str]:
        line = f"const CORE = {json.dumps(plugin.command(copy))}"
        shim = _CORE.sub(lambda _: line, (copy / "hooks/opencode.js").read_text(encoding="utf-8"), 1).encode()
        if not self.shim.exists() or self.shim.read_bytes() != shim:
            files.replace(self.shim, shim)
        yield "OpenCode is connected, from its next session on."

    def disconnect(self, copy: Path) -> Iterator[str]:
        if self.shim.exists():
            self.shim.unlink()
            with suppress(OSError):  # The user has other plugins there.
                self.shim.parent.rmdir()
            yield "OpenCode is disconnected."

    def is_connected(self) -> bool:
        return self.shim.exists()

    def launcher(self, cwd: Path) -> plugin.Launcher | None:
        ours = plugin.Launcher.of_copy(self.env)
        return ours if self._core() == ours.command and Path(ours.command[0]).exists() else None

    def examine(self, cwd: Path) -> Iterator[Finding]:
        core = self._core()
        if not (core and (Path(core[0]).is_file() or processes.find(core[0], self.env.get("PATH", "")))):
            yield Finding("fail", f"The ovmem that {self.shim} starts is gone.", shlex.join(core), RUN_SETUP)
            return
        if core[0].lower().endswith((".cmd", ".bat")):
            yield Finding(
                "fail", "OpenCode cannot start a batch file: no recall, no capture.", core[0], RUN_SETUP
            )
            return
        yield Finding("ok", "OpenCode loads the plugin.", str(self.shim))
        for place in self._four_mem_plugins(cwd):
            fix = f"Remove it from {place}. ovmem reads its memories and its settings where they are."
            yield Finding("warn", "The four-mem plugin runs beside ovmem.", TWICE, fix)

    def _core(self) -> list[str]:
        """The command that the installed shim starts; empty if it names none."""
        found = _CORE.search(self.shim.read_text(encoding="utf-8", errors="replace"))
        with suppress(ValueError):
            return list(map(str, (found and json.loads(found[1])) or []))
        return []

    def _four_mem_plugins(self, project: Path) -> Iterator[Path]:
        """The plugin folders and the config files from which OpenCode loads it."""
        for folder in (self.folder, project / ".opencode"):
            yield from (path.parent for path in folder.glob("plugin*/*") if _FOUR_MEM.search(path.name))
        for folder in (self.folder, project, project / ".opencode"):
            for path in (folder / "opencode.json", folder / "opencode.jsonc"):
                if _FOUR_MEM.search(
                    str(documents.read(str(path), Watch(), jsonc.loads).content.get("plugin"))
                ):
                    yield path


INSTALLATION = OpenCode
