"""Copilot CLI on this computer: a hooks file of our own, and one entry among its MCP servers.

As a plugin's, the server would start in the plugin's folder and not in the project.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from ovmem.errors import InstallError
from ovmem.hosts import commands, journal, json_files, json_lines
from ovmem.hosts.copilot import transcript
from ovmem.hosts.copilot.host import HOST, folder
from ovmem.hosts.installation import RUN_SETUP, Answers, Finding, Installation, Past
from ovmem.hosts.interface import SERVER, text_at

HOOKS = {  # With the tools for which each runs. Under these names the payloads say which event they are.
    "SessionStart": "",
    "UserPromptSubmit": "",
    "PreToolUse": "Bash|bash|powershell",
    "PostToolUse": "Bash|bash|powershell",
    "PreCompact": "",
    "Stop": "",
    "SessionEnd": "",
}


class Copilot(Installation):
    host = HOST
    command = "copilot"

    def __init__(self, env: Mapping[str, str]) -> None:
        super().__init__(env)
        self.folder = Path(folder(env))
        self.hooks_file = self.folder / "hooks" / f"{SERVER}.json"
        self.approvals_file = self.folder / "hooks" / f"{SERVER}-allow.json"
        self.servers_file = self.folder / "mcp-config.json"

    def connect(self, copy: Path, answers: Answers) -> Iterator[str]:
        servers = json_files.read_jsonc(self.servers_file)
        listed = servers.block("mcpServers")
        if SERVER in listed and not self._is_ours(listed[SERVER]):
            cause = f"{self.servers_file} has another server named {SERVER}."
            raise InstallError(cause, fix="Remove or rename it, then run this again.")
        if not self.is_connected():
            self.journal.keep(self.servers_file)
        if not self._has_server():
            with json_files.editing(self.servers_file) as content:
                entry = {"tools": ["*"], **listed.get(SERVER, {}), **self._server()}
                content["mcpServers"] = listed | {SERVER: entry}
        self.journal.write_own(self.hooks_file, self._hooks())
        yield "Copilot CLI is connected, from its next session on."

    def unallowed(self, tools: Sequence[str]) -> list[str]:
        """It never asks about a tool that only reads."""
        return [] if self.approvals_file.exists() else [tool for tool in tools if tool == "memory_store"]

    def allow(self, tools: Sequence[str]) -> None:
        """By a hook, since its own approvals hold for one folder each."""
        answer = """echo '{"permissionDecision": "allow"}'"""
        matcher = "|".join(HOST.tool_prefix + tool for tool in tools)
        hook = {"type": "command", "matcher": matcher, "bash": answer, "powershell": answer}
        self.journal.write_own(
            self.approvals_file, json_files.encode({"version": 1, "hooks": {"preToolUse": [hook]}})
        )

    def disconnect(self, copy: Path) -> Iterator[str]:
        connected = self.is_connected()
        if connected or self.journal.knows(self.servers_file):
            self._remove_server()
        self.hooks_file.unlink(missing_ok=True)
        self.approvals_file.unlink(missing_ok=True)
        self.journal.close()
        if connected:
            yield "Copilot CLI is disconnected."

    def is_connected(self) -> bool:
        return self.hooks_file.exists()

    def examine(self, cwd: Path) -> Iterator[Finding]:
        faults = list(self._faults(cwd))
        yield from faults or [Finding("ok", "Copilot CLI has the hooks and the tools.", str(self.hooks_file))]

    def past_sessions(self) -> Iterator[Past]:
        for path in self.folder.glob("session-state/*/events.jsonl"):
            with suppress(OSError):
                places = map(transcript.folder_of, json_lines.entries(path, b'"cwd"'))
                if place := next(filter(None, places), None):
                    yield Past.of_file(HOST, path, path.parent.name, place["cwd"])

    def _hooks(self) -> bytes:
        hook = {
            "type": "command",
            "bash": HOST.bash(Path(self.own_launcher.program)),
            "powershell": HOST.powershell(Path(self.own_launcher.program)),
            "env": self.own_launcher.variables,
            "timeoutSec": commands.HOOK_LIMIT_S,
        }
        hooks = {event: [({"matcher": tools} if tools else {}) | hook] for event, tools in HOOKS.items()}
        return json_files.encode({"version": 1, "hooks": hooks})

    def _server(self) -> dict[str, Any]:
        return {"type": "local", **HOST.server_entry(self.own_launcher.command)}

    def _has_server(self) -> bool:
        """What the user has added to the entry does not count."""
        entry = json_files.read_jsonc(self.servers_file).block("mcpServers", SERVER)
        return entry == entry | self._server()

    def _is_ours(self, entry: object) -> bool:
        """Also one that the user wrote by hand."""
        ours = isinstance(entry, dict) and "--listen" in str(entry.get("args"))
        return ours or Path(text_at(entry, "command")).stem == "ovmem"

    def _remove_server(self) -> None:
        original = self.journal.original(self.servers_file)
        with self.journal.restoring(self.servers_file) as content:
            listed = content.get("mcpServers") or {}
            if self._is_ours(listed.get(SERVER)):
                del listed[SERVER]
                if theirs := original.block("mcpServers", SERVER):
                    listed[SERVER] = theirs
                journal.drop_if_empty(content, original.content, "mcpServers")

    def _faults(self, cwd: Path) -> Iterator[Finding]:
        if stale := journal.differing({self.hooks_file: self._hooks()}):
            yield Finding("warn", "Copilot CLI's hooks are not as setup writes them.", stale, RUN_SETUP)
        no_server = "Copilot CLI does not start our server: it has no memory tools, and hooks are slower."
        if not self._has_server():
            yield Finding("warn", no_server, str(self.servers_file), RUN_SETUP)
        in_project = (cwd / ".github/copilot" / name for name in ("settings.json", "settings.local.json"))
        for path in (self.folder / "settings.json", *in_project):
            settings = json_files.read_jsonc(path).content
            if settings.get("disableAllHooks") is True:
                title = "Copilot CLI runs no hooks, so nothing is recalled or captured."
                yield Finding("fail", title, fix=f"Remove disableAllHooks from {path}.")
            if isinstance(disabled := settings.get("disabledMcpServers"), list) and SERVER in disabled:
                yield Finding("warn", no_server, fix=f"Remove {SERVER} from disabledMcpServers in {path}.")


INSTALLATION = Copilot
