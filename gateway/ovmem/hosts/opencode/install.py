"""OpenCode on this computer. The shim goes into its plugins folder, so its config need not be written."""

import json
import re
import shlex
from collections.abc import Iterator, Mapping
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from ovmem.hosts import json_files, plugin
from ovmem.hosts.installation import RUN_SETUP, TWICE, Answers, Finding, Installation, Past, Unsent
from ovmem.hosts.journal import ASIDE
from ovmem.hosts.opencode import past
from ovmem.hosts.opencode.host import HOST
from ovmem.hosts.upstream import queue
from ovmem.system import paths, processes, state
from ovmem.text.typed import own_words

CONFIGS = ("opencode.json", "opencode.jsonc")

_CORE = re.compile(r"^const CORE = (null|\[.*\])", re.M)
_UPSTREAM_STATE = "openviking/openviking-session-state.json"
_UPSTREAM = re.compile(r"openviking", re.I)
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
        self.journal.write_own(self.shim, shim)
        yield "OpenCode is connected, from its next session on."

    def disconnect(self, copy: Path) -> Iterator[str]:
        if self._enable_upstream():
            yield "OpenViking's own plugin for OpenCode is enabled again."
        if self.shim.exists():
            self.shim.unlink()
            with suppress(OSError):  # The user has other plugins there.
                self.shim.parent.rmdir()
            yield "OpenCode is disconnected."
        self.journal.close()

    def is_connected(self) -> bool:
        return self.shim.exists()

    def launcher(self, cwd: Path) -> plugin.Launcher | None:
        ours = self.own_launcher
        return ours if self._core() == ours.command and Path(ours.command[0]).exists() else None

    def examine(self, cwd: Path) -> Iterator[Finding]:
        core = self._core()
        if not (core and (Path(core[0]).is_file() or processes.find(core[0], self.env.get("PATH", "")))):
            yield Finding("fail", f"The ovmem that {self.shim} starts is gone.", shlex.join(core), RUN_SETUP)
            return
        yield Finding("ok", "OpenCode loads the plugin.", str(self.shim))
        for folder in dict.fromkeys((self.folder, cwd, cwd / ".opencode")):
            for place in _places(folder, _FOUR_MEM, with_files=folder != cwd):
                fix = f"Take it out: {place}. ovmem reads its memories and its settings where they are."
                yield Finding("warn", "The four-mem plugin runs beside ovmem.", TWICE, fix)
            for place in _places(folder, _UPSTREAM, with_files=folder != cwd):
                fix = f"{RUN_SETUP}, which takes over from it." if folder == self.folder else "Take it out."
                yield Finding("warn", f"The upstream plugin runs beside ovmem, from {place}.", TWICE, fix)

    def summary_settings(self) -> dict[str, str]:
        """Only a model that the user has chosen is known to work."""
        configs = [json_files.read_jsonc(self.folder / name).content for name in reversed(CONFIGS)]
        chosen = (each.get(key) for key in ("small_model", "model") for each in configs)
        provider, _, model = str(next(filter(None, chosen), "")).partition("/")
        return {"opencodeProvider": provider, "opencodeModel": model} if model else {}

    def past_sessions(self) -> Iterator[Past]:
        return past.find(self.env)

    def upstream_plugins(self) -> list[str]:
        return list(map(str, _places(self.folder, _UPSTREAM)))

    def disable_upstream(self) -> None:
        """A plugin's file is renamed, and its entry is taken out of a config."""
        for path in _places(self.folder, _UPSTREAM):
            if path.parent != self.folder:
                path.replace(path.with_name(path.name + ASIDE))
                continue
            self.journal.set_original(path, json_files.text_of(path))
            with json_files.editing(path) as config:
                for entry in _entries(config, _UPSTREAM):
                    config["plugin"].remove(entry)

    def upstream_was_here(self) -> bool:
        return bool(self.upstream_queue() or self.upstream_sent_until())

    def upstream_sent_until(self) -> dict[str, datetime]:
        """Not for a session with a prompt that it had yet to capture: a repeat is better than a loss."""
        sessions, found = state.load(str(self.folder / _UPSTREAM_STATE)).get("sessions"), {}
        for id, session in sessions.items() if isinstance(sessions, dict) else ():
            with suppress(KeyError, TypeError, ValueError, OverflowError, OSError):
                active_at = datetime.fromtimestamp(session["lastActivityAt"] / 1000, UTC)
                if all(each["captured"] for _, each in session["messages"] if each["role"] == "user"):
                    found[HOST.session(id).name] = active_at
        return found

    def upstream_queue(self) -> list[Unsent]:
        return queue(self.env, HOST.prefix, own_words)

    def _enable_upstream(self) -> bool:
        """Undo ``disable_upstream``. Whether there was anything."""
        renamed = list(self.folder.glob(f"plugin*/*{ASIDE}"))
        for aside in renamed:
            aside.unlink() if aside.with_suffix("").exists() else aside.replace(aside.with_suffix(""))
        changed = [self.folder / file for file in CONFIGS if self.journal.knows(self.folder / file)]
        for path in changed:
            original = self.journal.original(path).content
            with self.journal.restoring(path) as config:
                if not _entries(config, _UPSTREAM):
                    listed = config["plugin"] = config.get("plugin") or []
                    for entry in _entries(original, _UPSTREAM):
                        listed.insert(original["plugin"].index(entry), entry)
        return bool(renamed or changed)

    def _core(self) -> list[str]:
        """The command that the installed shim starts; empty if it names none."""
        found = _CORE.search(self.shim.read_text(encoding="utf-8", errors="replace"))
        with suppress(ValueError):
            return list(map(str, (found and json.loads(found[1])) or []))
        return []


def _places(folder: Path, name: re.Pattern[str], *, with_files: bool = True) -> list[Path]:
    """The plugin files and the configs in ``folder`` from which OpenCode loads another plugin."""
    files = [path for path in folder.glob("plugin*/*.[jt]s") if with_files and name.search(path.name)]
    configs = (folder / file for file in CONFIGS)
    return files + [path for path in configs if _entries(json_files.read_jsonc(path).content, name)]


def _entries(config: dict[str, Any], name: re.Pattern[str]) -> list[Any]:
    """Each is a package or a path, alone or ahead of its options."""
    listed = config.get("plugin")
    listed = listed if isinstance(listed, list) else []
    return [entry for entry in listed if name.search(str(entry[:1] if isinstance(entry, list) else entry))]


INSTALLATION = OpenCode
