"""OpenCode on this computer. The shim goes into its plugins folder, so its config is never written."""

import json
import re
import shutil
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from ovmem.hosts import plugin
from ovmem.system import files, paths

_CORE = re.compile(r"^const CORE = (null|\[.*\])", re.M)


class OpenCode:
    def __init__(self, env: Mapping[str, str]) -> None:
        home = Path(paths.user_home(env))
        self.program = shutil.which("opencode", path=env.get("PATH"))
        self.folder = Path(env.get("XDG_CONFIG_HOME") or home / ".config", "opencode")
        self.shim = self.folder / "plugins/ovmem.js"

    def core(self) -> list[str]:
        """The command that the installed shim starts; empty if it names none."""
        found = _CORE.search(self.shim.read_text(encoding="utf-8", errors="replace"))
        with suppress(ValueError):
            return list(map(str, (found and json.loads(found[1])) or []))
        return []

    def connect(self, copy: Path) -> None:
        line = f"const CORE = {json.dumps([str(plugin.launcher(copy))])}"
        shim = _CORE.sub(lambda _: line, (copy / "hooks/opencode.js").read_text(encoding="utf-8"), 1).encode()
        if not self.shim.exists() or self.shim.read_bytes() != shim:
            files.replace(self.shim, shim)

    def disconnect(self) -> bool:
        """Whether it was connected."""
        if not self.shim.exists():
            return False
        self.shim.unlink()
        with suppress(OSError):  # The user has other plugins there.
            self.shim.parent.rmdir()
        return True
