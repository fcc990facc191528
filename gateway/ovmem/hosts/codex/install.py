"""Codex on this computer: a server in config.toml, and hooks in hooks.json.

It is no plugin there, because each new version of a plugin needs its hooks approved again.
"""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from ovmem.errors import ConfigError, InstallError
from ovmem.hosts import json_files, plugin, variables
from ovmem.hosts.codex import hooks, transcript
from ovmem.hosts.codex.config_file import ConfigFile, Table
from ovmem.hosts.codex.host import HOST
from ovmem.hosts.installation import RUN_SETUP, TWICE, Answers, Finding, Installation, Past, dotted
from ovmem.hosts.interface import SERVER, text_at
from ovmem.system import paths

ENTRY = ("mcp_servers", SERVER)
SERVE = ["serve", "--host", HOST.name]
OLDEST_TRIED = (0, 177)
TOOL_LIMIT_S = 600  # As mcpToolCallTimeoutMs, by default.
APPROVE = 'Start codex, and trust them when it says "Hooks need review"; or type /hooks there.'
# Codex gives a server only the variables that its entry names. These are for the model's packages.
INSTALLER_VARIABLES = (
    *("UV_DEFAULT_INDEX", "UV_INDEX", "UV_INDEX_URL", "UV_CACHE_DIR", "UV_CONFIG_FILE", "UV_OFFLINE"),
    *("PIP_INDEX_URL", "PIP_EXTRA_INDEX_URL", "PIP_CERT", "PIP_CONFIG_FILE"),
)
FOLDER_VARIABLES = ("PWD", "XDG_CACHE_HOME", "XDG_CONFIG_HOME", "XDG_RUNTIME_DIR")


class Codex(Installation):
    host = HOST
    command = "codex"

    def __init__(self, env: Mapping[str, str]) -> None:
        super().__init__(env)
        self.folder = Path(env.get("CODEX_HOME") or Path(paths.user_home(env), ".codex")).absolute()
        self.hooks_file = self.folder / "hooks.json"

    def connect(self, copy: Path, answers: Answers) -> Iterator[str]:
        config, content, wanted = self._config(), self._hooks(), hooks.groups(self.own_launcher.program)
        current, saved = config.block(*ENTRY), config.text
        if current and not _is_ours(current):
            fix = f"Run: codex mcp remove {SERVER}"
            raise InstallError(f"{config.path} has another MCP server named {SERVER}.", fix=fix)
        if (entry := self._entry(current)) != current:
            config.put(ENTRY, entry)
        for event, place, group in hooks.ours(content):
            if group != wanted.get(event):  # Its approval is void, and must not look like one.
                self._cut_approval(config, event, place)
        if not self.is_connected():
            self.journal.keep(config.path)
            self.journal.keep(self.hooks_file)
        if config.text != saved:
            json_files.write(config.path, config.text.encode())
        with json_files.editing(self.hooks_file) as content:
            hooks.add(content, wanted)
        waiting = self._unapproved(config, content)
        yield f"Codex is set up. {APPROVE.replace('them', 'the hooks')}" if waiting else "Codex is connected."

    def disconnect(self, copy: Path) -> Iterator[str]:
        if not self.is_connected():
            return
        config = self._config()
        for event, place, _ in hooks.ours(self._hooks()):
            self._cut_approval(config, event, place)
        if not config.block("hooks", "state"):  # Codex gives the approvals a heading.
            config.cut("hooks", "state")
        if _is_ours(config.block(*ENTRY)):
            config.cut(*ENTRY)
        self.journal.restore(config.path, config.text)
        with self.journal.restoring(self.hooks_file) as content:
            hooks.remove(content, self.journal.original(self.hooks_file).content)
        if not (self.env.get("CODEX_HOME") or self.folder.is_symlink() or any(self.folder.iterdir())):
            self.folder.rmdir()
        self.journal.close()
        yield "Codex's settings are restored."

    def is_connected(self) -> bool:
        """Files that do not name us are not parsed: a fault in them is none of ours."""
        files = (self.hooks_file, self.folder / "config.toml")
        if not any(path.is_file() and SERVER.encode() in path.read_bytes() for path in files):
            return False
        return _is_ours(self._config().block(*ENTRY)) or any(hooks.ours(self._hooks()))

    def launcher(self, cwd: Path) -> plugin.Launcher | None:
        program = self._config().block(*ENTRY).get("command")
        return self.own_launcher if program == self.own_launcher.command[0] else None

    def examine(self, cwd: Path) -> Iterator[Finding]:
        config = self._config()
        faults = list(self._faults(config, cwd))
        yield from faults or [Finding("ok", "Codex runs the hooks and the server.", str(self.folder))]
        for name in config.block("plugins"):
            if re.match("openviking|ovmem@", name) and config.block("plugins", name).get("enabled", True):
                detail = "It is for Claude Code, and its hooks fail here." if "ovmem@" in name else TWICE
                fix = f"Run: codex plugin remove {name}"
                yield Finding("warn", f"Codex has the plugin {name} beside ovmem.", detail, fix)

    def past_sessions(self) -> Iterator[Past]:
        for path in transcript.rollouts(self.folder):
            header = transcript.header(str(path))
            id, cwd = text_at(header, "id"), text_at(header, "cwd")
            parent = text_at(header, "source", "subagent", "thread_spawn", "parent_thread_id")
            with suppress(OSError):
                if id and cwd and transcript.is_persons(header):
                    yield Past.of_file(HOST, path, id, cwd)
                elif id and cwd and parent:
                    yield Past.of_file(HOST, path, text_at(header, "session_id") or parent, cwd, agent_id=id)

    def _faults(self, config: ConfigFile, cwd: Path) -> Iterator[Finding]:
        content, entry = self._hooks(), config.block(*ENTRY)
        if entry != self._entry(entry):
            title = f"Codex's server {SERVER} is not as setup writes it."
            yield Finding("warn" if self.launcher(cwd) else "fail", title, str(config.path), RUN_SETUP)
        groups = {event: group for event, _, group in hooks.ours(content)}
        if groups != hooks.groups(self.own_launcher.program):
            title = "Codex's hooks are not as setup writes them."
            yield Finding("warn", title, str(self.hooks_file), RUN_SETUP)
        if waiting := self._unapproved(config, content):
            detail = f"It skips {', '.join(waiting)}, so recall and capture do not work there."
            yield Finding("warn", "ovmem's hooks are not approved in Codex, or are off.", detail, APPROVE)
            if (version := self.version()) and version < OLDEST_TRIED:  # It may not know our kind of hook.
                title = f"Codex {dotted(version[:2])} may be too old for the hooks."
                detail = f"They have been tried with {dotted(OLDEST_TRIED)} and not with an older one."
                yield Finding("warn", title, detail, "Update Codex.")
        in_project = cwd / ".codex/config.toml"
        for each in [config] if in_project == config.path else [config, ConfigFile(in_project)]:
            if False in (each.block("features").get(name) for name in ("hooks", "codex_hooks")):
                title = "Codex runs no hooks, so nothing is recalled or captured."
                yield Finding("fail", title, fix=f"Turn hooks on under [features] in {each.path}.")
            if each.block(*ENTRY).get("enabled") is False:
                title = "Codex does not start our server, so the hooks fail."
                yield Finding("fail", title, fix=f"Remove `enabled = false` from {SERVER} in {each.path}.")

    def _entry(self, current: Table) -> Table:
        """What the user has added to it stays."""
        program, *arguments = self.own_launcher.command
        needed = [*variables.names(self.env), *INSTALLER_VARIABLES, *FOLDER_VARIABLES]
        named = current.get("env_vars", [])
        ours = {"command": program, "args": [*arguments, *SERVE]}
        passed = {"env_vars": [*named, *(name for name in dict.fromkeys(needed) if name not in named)]}
        return ours | {"tool_timeout_sec": TOOL_LIMIT_S} | current | ours | passed

    def _config(self) -> ConfigFile:
        return ConfigFile(self.folder / "config.toml")

    def _hooks(self) -> Table:
        content = json_files.read(self.hooks_file).content
        try:
            list(hooks.ours(content))
        except (AttributeError, TypeError):
            cause = f'"hooks" in {self.hooks_file} does not hold a list of groups for each event.'
            raise ConfigError(cause, fix="Correct that.") from None
        return content

    def _approval(self, config: ConfigFile, event: str, place: int) -> str:
        """The name under which Codex keeps the user's answer for one of our hooks; empty if it has none."""
        ending, file = hooks.approval_key(event, place), self.hooks_file.resolve()
        named = (name for name in config.block("hooks", "state") if name.endswith(ending))
        return next((name for name in named if Path(name.removesuffix(ending)).resolve() == file), "")

    def _cut_approval(self, config: ConfigFile, event: str, place: int) -> None:
        config.cut("hooks", "state", self._approval(config, event, place))

    def _unapproved(self, config: ConfigFile, content: Table) -> list[str]:
        answers = {
            event: config.block("hooks", "state", self._approval(config, event, place))
            for event, place, _ in hooks.ours(content)
        }
        return [
            event
            for event, answer in answers.items()
            if not answer.get("trusted_hash") or answer.get("enabled") is False
        ]


def _is_ours(entry: Table) -> bool:
    arguments = entry.get("args")
    return isinstance(arguments, list) and arguments[-len(SERVE) :] == SERVE


INSTALLATION = Codex
