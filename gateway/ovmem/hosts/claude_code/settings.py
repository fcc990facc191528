"""What Claude Code's files say, and how the plugin and the status line get into them."""

import os
import re
import shlex
import shutil
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path

from ovmem.config.documents import Document
from ovmem.errors import InstallError
from ovmem.hosts import json_files, plugin
from ovmem.hosts.interface import text_at
from ovmem.hosts.journal import Journal, drop_if_empty
from ovmem.system import paths, processes, state

MARKETPLACE = "ovmem"
PLUGIN = "ovmem@ovmem"
SERVER = "plugin:ovmem:memory"
OLDEST_VERSION = (2, 1, 281)  # The first in which a hook waits for a server that is starting.
COMMAND_LIMIT_S = 120

_UPSTREAM = re.compile(r"(openviking-memory|claude-code-memory-plugin)@.*")
_OUR_STATUS_LINE = re.compile(r"ovmem(\.cmd|\.exe)?['\"]? statusline\b")


class ClaudeFiles:
    def __init__(self, env: Mapping[str, str], program: str | None, journal: Journal) -> None:
        self._env, self._journal = env, journal
        moved, home = env.get("CLAUDE_CONFIG_DIR"), paths.user_home(env)
        self.program = program
        self.folder = Path(paths.expand(env, moved)) if moved else Path(home, ".claude")
        self.settings_file = self.folder / "settings.json"
        self.state_file = Path(self.folder if moved else home, ".claude.json")
        self.failed_starts_file = self.folder / "mcp-needs-auth-cache.json"
        self.plugin_data = self.folder / "plugins/data/ovmem-ovmem"

    def version(self) -> tuple[int, ...]:
        """Empty when it does not say."""
        found = re.search(r"(\d+)\.(\d+)\.(\d+)", self._run("--version"))
        return tuple(map(int, found.groups())) if found else ()

    def variables(self) -> dict[str, str]:
        """Those of our variables that its settings give to the plugin."""
        given = state.load(str(self.settings_file)).get("env")
        pairs = given.items() if isinstance(given, dict) else ()
        return {name: str(value) for name, value in pairs if name.startswith("OPENVIKING_")}

    def plugin_folder(self) -> Path | None:
        """Where it loads the plugin from; None if the plugin is not installed."""
        installs = (
            json_files.read(self.folder / "plugins/installed_plugins.json").block("plugins").get(PLUGIN)
        )
        return (self._marketplace_folder() or Path(installs[0]["installPath"])) if installs else None

    def opened_folders(self) -> list[str]:
        return list(state.load(str(self.state_file)).get("projects") or ())

    def settings_in(self, cwd: Path) -> list[Document]:
        """The user's settings and the project's, the weakest first."""
        in_project = [cwd / ".claude" / name for name in ("settings.json", "settings.local.json")]
        return [json_files.read(path) for path in dict.fromkeys([self.settings_file, *in_project])]

    def enabled_in(self, cwd: Path) -> dict[str, bool]:
        return {
            name: on for each in self.settings_in(cwd) for name, on in each.block("enabledPlugins").items()
        }

    def upstream_plugins(self) -> list[str]:
        """The upstream plugin's ids that are enabled for the user."""
        return upstream_among(json_files.read(self.settings_file).block("enabledPlugins"))

    @cached_property
    def has_early_upstream(self) -> bool:
        """Whether the upstream plugin that is installed is of version 0.4 or before."""
        plugins = json_files.read(self.folder / "plugins/installed_plugins.json").block("plugins")
        versions = (
            text_at(install, "version") for name in upstream_among(plugins) for install in plugins[name]
        )
        return any(re.match(r"0\.[0-4]\.", version) for version in versions)

    def status_line(self) -> str:
        """Its command; empty if there is none."""
        return str(json_files.read(self.settings_file).block("statusLine").get("command") or "")

    def connect(self, copy: Path) -> None:
        """An install that the user made from elsewhere is left to them."""
        loaded = self.plugin_folder()
        if not loaded or not plugin.launcher(loaded).exists():
            self._journal.keep(self.settings_file)
            self._run("plugin", "marketplace", "add", str(copy))
        enabled = json_files.read(self.settings_file).block("enabledPlugins").get(PLUGIN)
        if not (enabled and self.plugin_folder()):
            self._journal.keep(self.settings_file)
            self._run("plugin", "install", PLUGIN, "--scope", "user")
        if SERVER in state.load(str(self.failed_starts_file)):
            with json_files.editing(self.failed_starts_file) as failed:
                del failed[SERVER]

    def set_status_line(self, copy: Path) -> None:
        if is_our_status_line(self.status_line()) and status_line_works(self.status_line()):
            return
        self._journal.keep(self.settings_file)
        if self.status_line() and not is_our_status_line(self.status_line()):
            self._note_displaced({"statusLine": json_files.read(self.settings_file).content["statusLine"]})
        program, home = plugin.launcher(copy), paths.user_home(self._env)
        command = shlex.join([program.as_posix(), "statusline"])
        if plugin.WINDOWS and program.is_relative_to(home):
            # Git Bash or PowerShell runs it. A name with a space needs quotes, and PowerShell would print it.
            command = f"~/{shlex.quote(program.relative_to(home).as_posix())} statusline"
        with json_files.editing(self.settings_file) as settings:
            settings["statusLine"] = {"type": "command", "command": command}

    def disable_upstream(self) -> None:
        names = self.upstream_plugins()
        self._journal.keep(self.settings_file)
        before = self._journal.original(self.settings_file).block("enabledPlugins")
        self._note_displaced({"enabledPlugins": before | dict.fromkeys(names, True)})
        with json_files.editing(self.settings_file) as settings:
            settings["enabledPlugins"] |= dict.fromkeys(names, False)

    def disconnect(self, copy: Path) -> bool:
        """Undo what setup did. Whether there was anything."""
        ours = self._marketplace_folder() == copy
        if ours:
            if self.plugin_folder():
                self._run("plugin", "uninstall", PLUGIN, "--scope", "user")
            self._run("plugin", "marketplace", "remove", MARKETPLACE)
            shutil.rmtree(self.folder / "plugins/cache" / MARKETPLACE, ignore_errors=True)
        if not self._journal.knows(self.settings_file):
            return ours
        original = self._journal.original(self.settings_file)
        with self._journal.restoring(self.settings_file) as settings:
            if is_our_status_line(self.status_line()):
                del settings["statusLine"]
                theirs = original.block("statusLine")
                if theirs and not is_our_status_line(str(theirs.get("command"))):
                    settings["statusLine"] = theirs
            for name in upstream_among(original.block("enabledPlugins")):
                if name in settings.get("enabledPlugins", ()):
                    settings["enabledPlugins"][name] = True
            # Claude Code leaves these empty.
            drop_if_empty(settings, original.content, "enabledPlugins", "extraKnownMarketplaces")
        return True

    def _marketplace_folder(self) -> Path | None:
        """A marketplace that is a local folder is loaded in place."""
        source = json_files.read(self.folder / "plugins/known_marketplaces.json").block(MARKETPLACE, "source")
        return Path(source["path"]) if source.get("source") == "directory" else None

    def _note_displaced(self, settings: json_files.Json) -> None:
        """Add to the original what the user has set since it was recorded, so that undoing brings it back."""
        text = self._journal.original_text(self.settings_file) or ""
        self._journal.set_original(
            self.settings_file, json_files.edited(text, json_files.parsed(text) | settings)
        )

    def _run(self, *arguments: str) -> str:
        if not self.program:
            raise InstallError(
                "The claude command is not on PATH.", fix="Install Claude Code, or add it to PATH."
            )
        # From the root folder, so that no project's settings have a say.
        status, out, errors = processes.run(
            [self.program, *arguments],
            cwd=self.folder.absolute().anchor,
            env=dict(self._env),
            timeout_s=COMMAND_LIMIT_S,
        )
        if status:
            said = " ".join((errors or out).split())[-300:]
            raise InstallError(f"`claude {shlex.join(arguments)}` failed: {said}", fix="Try: claude update")
        return out


def upstream_among(enabled_plugins: Mapping[str, object]) -> list[str]:
    return [name for name, enabled in enabled_plugins.items() if enabled and _UPSTREAM.fullmatch(name)]


def is_our_status_line(command: str) -> bool:
    return bool(_OUR_STATUS_LINE.search(command))


def status_line_works(command: str) -> bool:
    """False when it starts with the full path of a program that is gone."""
    try:
        program = Path(os.path.expanduser(shlex.split(command)[0]))
    except ValueError:  # An unclosed quote.
        return False
    return not program.is_absolute() or program.exists()
