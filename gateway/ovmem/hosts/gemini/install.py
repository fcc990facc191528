"""Gemini CLI on this computer. It loads an extension's folder as it is, so its own files are not written."""

import hashlib
import json
import os
import re
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from ovmem import __version__
from ovmem.errors import InputError
from ovmem.hosts import commands, journal, json_files, variables
from ovmem.hosts.gemini import transcript
from ovmem.hosts.gemini.host import HOST
from ovmem.hosts.installation import RUN_SETUP, Answers, Finding, Installation, Past
from ovmem.hosts.interface import SERVER, object_at
from ovmem.system import paths, state
from ovmem.text.plural import counted

HOOKS = {  # With the tools for which each runs.
    "SessionStart": (),
    "BeforeAgent": (),
    "AfterAgent": (),
    "BeforeTool": (transcript.SHELL_TOOL,),
    "AfterTool": (transcript.SHELL_TOOL,),
    "SessionEnd": (),
}
POLICY = """\
# Written by `ovmem setup`: these tools need no confirmation.
[[rule]]
mcpName = "{server}"
toolName = {tools}
decision = "allow"
priority = 100
"""


class Gemini(Installation):
    host = HOST
    command = "gemini"

    def __init__(self, env: Mapping[str, str]) -> None:
        super().__init__(env)
        self.folder = Path(env.get("GEMINI_CLI_HOME") or paths.user_home(env), ".gemini")
        self.extension = self.folder / "extensions" / SERVER
        self.manifest = self.extension / "gemini-extension.json"
        self.policy = self.folder / "policies" / f"{SERVER}.toml"

    def connect(self, copy: Path, answers: Answers) -> Iterator[str]:
        for path, content in self._files().items():
            self.journal.write_own(path, content)
        yield "Gemini CLI is connected, from its next session on."

    def unallowed(self, tools: Sequence[str]) -> list[str]:
        return [] if self.policy.exists() else list(tools)

    def allow(self, tools: Sequence[str]) -> None:
        """The host ignores such a rule in an extension."""
        self.journal.write_own(
            self.policy, POLICY.format(server=SERVER, tools=json.dumps(list(tools))).encode()
        )

    def disconnect(self, copy: Path) -> Iterator[str]:
        connected = self.is_connected()
        if connected:
            shutil.rmtree(self.extension)
        self.policy.unlink(missing_ok=True)
        self.journal.close()
        if connected:
            yield "Gemini CLI is disconnected."

    def is_connected(self) -> bool:
        return self.manifest.exists()

    def examine(self, cwd: Path) -> Iterator[Finding]:
        faults = list(self._faults(cwd))
        yield from faults or [Finding("ok", "Gemini CLI loads the extension.", str(self.extension))]
        if not self.policy.exists():
            title = "Gemini CLI asks before each use of a memory tool, and offers none under -p."
            yield Finding("info", title, fix=f"{RUN_SETUP} --gemini --allow-tools")

    def past_sessions(self) -> Iterator[Past]:
        """Raises at the end if a session's project is not known."""
        # Older versions name a project's folder only by a hash of its path.
        known = [*object_at(state.load(str(self.folder / "projects.json")), "projects"), str(Path.cwd())]
        by_hash = {hashlib.sha256(each.encode(errors="replace")).hexdigest(): each for each in known}
        unplaced = 0
        for path in self.folder.glob("tmp/*/chats/session-*.json*"):
            with suppress(OSError):
                if not (id := transcript.main_session_id(path)):
                    continue
                root = path.parents[1] / ".project_root"
                named = root.exists() and root.read_text("utf-8-sig", "replace").strip()
                if cwd := named or by_hash.get(root.parent.name):
                    yield Past.of_file(HOST, path, id, cwd)
                else:
                    unplaced += 1
        if unplaced:
            raise InputError(
                f"Gemini CLI does not say which project {counted(unplaced, 'older session')} came from. "
                "Run the import in that project's folder."
            )

    def _files(self) -> dict[Path, bytes]:
        launcher = self.own_launcher
        # The host keeps whatever looks like a secret from a server, unless the server's entry names it.
        passed = {f"OVMEM_PASSED_{name}": f"${{{name}:-}}" for name in variables.names(self.env)}
        server = HOST.server_entry(launcher.command)
        servers = {SERVER: server | {"env": launcher.variables | passed}}
        hook = {
            "type": "command",
            "name": SERVER,
            "command": (HOST.powershell if os.name == "nt" else HOST.bash)(Path(launcher.program)),
            "env": launcher.variables,
            "timeout": commands.HOOK_LIMIT_S * 1000,
        }
        hooks = {
            event: [({"matcher": f"^({'|'.join(tools)})$"} if tools else {}) | {"hooks": [hook]}]
            for event, tools in HOOKS.items()
        }
        return {
            self.extension / "hooks/hooks.json": json_files.encode({"hooks": hooks}),
            self.manifest: json_files.encode({"name": SERVER, "version": __version__, "mcpServers": servers}),
        }

    def _faults(self, cwd: Path) -> Iterator[Finding]:
        if stale := journal.differing(self._files()):
            yield Finding("warn", "Gemini CLI's extension is not as setup writes it.", stale, RUN_SETUP)
        if not self._is_enabled(cwd):
            fix = f"Run: gemini extensions enable {SERVER}"
            yield Finding("fail", "Gemini CLI has the extension disabled in this folder.", fix=fix)
        for path in dict.fromkeys([self.folder / "settings.json", cwd / ".gemini/settings.json"]):
            settings = json_files.read_jsonc(path)
            hooks, mcp = settings.block("hooksConfig"), settings.block("mcp")
            if hooks.get("enabled") is False or SERVER in _list(hooks.get("disabled")):
                title = "Gemini CLI runs none of our hooks, so nothing is recalled or captured."
                yield Finding("fail", title, fix=f"Change hooksConfig in {path}.")
            if SERVER in _list(mcp.get("excluded")) or SERVER not in (_list(mcp.get("allowed")) or [SERVER]):
                title = "Gemini CLI does not start our server: it has no memory tools, and hooks are slower."
                yield Finding("warn", title, fix=f"Allow {SERVER} under mcp in {path}.")

    def _is_enabled(self, cwd: Path) -> bool:
        """The last rule that fits decides. A rule is a folder, with * for those below and ! to disable."""
        choices = json_files.read(self.folder / "extensions/extension-enablement.json").block(SERVER)
        here, enabled = f"/{cwd.as_posix().strip('/')}/", True
        for rule in map(str, _list(choices.get("overrides"))):
            if re.fullmatch(re.escape(rule.removeprefix("!")).replace(r"\*", ".*"), here):
                enabled = not rule.startswith("!")
        return enabled


def _list(value: object) -> list[Any]:
    return value if isinstance(value, list) else []


INSTALLATION = Gemini
