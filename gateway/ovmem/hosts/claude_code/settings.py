"""What Claude Code's files say."""

import os
import re
import shlex
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path

from ovmem.config.documents import Document
from ovmem.hosts import json_files
from ovmem.hosts.interface import text_at
from ovmem.system import paths, state

MARKETPLACE = "ovmem"
PLUGIN = "ovmem@ovmem"
SERVER = "plugin:ovmem:memory"
OLDEST_VERSION = (2, 1, 281)  # The first in which a hook waits for a server that is starting.

_UPSTREAM = re.compile(r"(openviking-memory|claude-code-memory-plugin)@.*")
_OUR_STATUS_LINE = re.compile(r"ovmem(\.cmd|\.exe)?['\"]? statusline\b")


class ClaudeFiles:
    def __init__(self, env: Mapping[str, str]) -> None:
        moved, home = env.get("CLAUDE_CONFIG_DIR"), paths.user_home(env)
        self.folder = Path(paths.expand(env, moved)) if moved else Path(home, ".claude")
        self.settings_file = self.folder / "settings.json"
        self.state_file = Path(self.folder if moved else home, ".claude.json")
        self.failed_starts_file = self.folder / "mcp-needs-auth-cache.json"
        self.plugin_data = self.folder / "plugins/data/ovmem-ovmem"

    def settings(self) -> Document:
        """The user's own."""
        return json_files.read(self.settings_file)

    def plugin_folder(self) -> Path | None:
        """Where it loads the plugin from; None if the plugin is not installed."""
        installs = self._installed().get(PLUGIN)
        return (self.marketplace_folder() or Path(installs[0]["installPath"])) if installs else None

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

    @cached_property
    def has_early_upstream(self) -> bool:
        """Whether the upstream plugin that is installed is of version 0.4 or before."""
        plugins = self._installed()
        versions = (
            text_at(install, "version") for name in upstream_among(plugins) for install in plugins[name]
        )
        return any(re.match(r"0\.[0-4]\.", version) for version in versions)

    def status_line(self) -> str:
        """Its command; empty if there is none."""
        return str(self.settings().block("statusLine").get("command") or "")

    def marketplace_folder(self) -> Path | None:
        """A marketplace that is a local folder is loaded in place."""
        source = json_files.read(self.folder / "plugins/known_marketplaces.json").block(MARKETPLACE, "source")
        return Path(source["path"]) if source.get("source") == "directory" else None

    def _installed(self) -> json_files.Json:
        return json_files.read(self.folder / "plugins/installed_plugins.json").block("plugins")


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
