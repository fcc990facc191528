"""Whether Claude Code and OpenCode load ovmem, and nothing beside it that does the same job."""

import json
import re
import shlex
import shutil
import time
from collections.abc import Iterator
from pathlib import Path

import jsonc

from ovmem import __version__
from ovmem.config import documents
from ovmem.doctor.exam import Exam, Finding, Severity
from ovmem.errors import InstallError
from ovmem.hosts import json_files, plugin
from ovmem.hosts.claude_code import install as cc
from ovmem.hosts.opencode.install import OpenCode
from ovmem.system import state
from ovmem.system.watch import Watch

FAILED_START_S = 15 * 60
SETUP = "Run: ovmem setup"
TWICE = "Everything is recalled and captured twice."
# Whatever a launcher would download, it must not under --offline.
NO_DOWNLOADS = {"UV_OFFLINE": "1", "PIP_NO_INDEX": "1"}

_UPSTREAM_SCRIPT = re.compile(r"(openviking|claude-code-memory-plugin)[^\"]*\.mjs", re.I)
_FOUR_MEM = re.compile(r"four-(opencode-)?mem")


def claude_code(exam: Exam) -> Iterator[Finding]:
    claude = cc.ClaudeCode(exam.app.env)
    folder, data = claude.plugin_folder(), claude.plugin_data
    if not (claude.program or folder):
        yield Finding("info", "Claude Code is not installed.")
        return
    in_project = [Path(exam.app.cwd, ".claude", name) for name in ("settings.json", "settings.local.json")]
    settings = [json_files.read(path) for path in dict.fromkeys([claude.settings_file, *in_project])]
    enabled = {name: on for each in settings for name, on in each.block("enabledPlugins").items()}
    if given := exam.app.env.get("CLAUDE_PLUGIN_DATA"):  # The skill passes it, so the plugin is loaded.
        folder, data = plugin.SOURCE, Path(given)
    elif not folder:
        level: Severity = "info" if OpenCode(exam.app.env).shim.exists() else "warn"
        yield Finding(level, "Claude Code does not have the ovmem plugin.", fix=SETUP)
        return
    elif not enabled.get(cc.PLUGIN):
        yield Finding("fail", "The ovmem plugin is disabled.", fix=f"Run: claude plugin enable {cc.PLUGIN}")
        return
    exam.plugins.append((folder, data))
    yield _version(claude, folder)
    yield from _doubles(claude, enabled)
    yield from _hooks(settings)
    yield from _failed_start(claude)
    yield from _status_line(claude)


def opencode(exam: Exam) -> Iterator[Finding]:
    host = OpenCode(exam.app.env)
    if not host.shim.exists():
        if host.program:
            level: Severity = "info" if exam.plugins else "warn"
            yield Finding(level, "OpenCode does not have the ovmem plugin.", fix=SETUP)
        return
    core = host.core()
    if not (core and shutil.which(core[0])):
        yield Finding("fail", f"The ovmem that {host.shim} starts is gone.", shlex.join(core), SETUP)
        return
    yield Finding("ok", "OpenCode loads the plugin.", str(host.shim))
    if Path(core[0]) == plugin.launcher(copy := plugin.copy_folder(exam.app.env)):
        exam.plugins.append((copy, exam.app.data))
    for place in _four_mem_plugins(host, Path(exam.app.cwd)):
        fix = f"Remove it from {place}. ovmem reads its memories and its settings where they are."
        yield Finding("warn", "The four-mem plugin runs beside ovmem.", TWICE, fix)


def launchers(exam: Exam) -> Iterator[Finding]:
    env = {**exam.app.env, **(NO_DOWNLOADS if exam.offline else {})}
    for folder, data in exam.plugins:
        try:
            plugin.try_launcher(folder, data, env)
        except InstallError as error:
            if not (exam.offline and "could not install" in error.cause):
                raise
            yield Finding("info", "The plugin's packages are not installed yet; its next start does that.")
            return
        if folder == plugin.copy_folder(env) and plugin.outdated(folder):
            yield Finding(
                "warn", f"The plugin in {folder} differs from this ovmem ({__version__}).", fix=SETUP
            )
    exam.passed.add("launcher")
    if not shutil.which("uv", path=env.get("PATH")):
        detail = "Packages are installed with pip, which is slower. See https://docs.astral.sh/uv/"
        yield Finding("info", "uv is not on PATH.", detail)


def _version(claude: cc.ClaudeCode, folder: Path) -> Finding:
    version = claude.version() if claude.program else ()
    name = f"Claude Code {'.'.join(map(str, version))}".strip()
    if version and version < cc.OLDEST_VERSION:
        detail = f"They need {'.'.join(map(str, cc.OLDEST_VERSION))} or later."
        return Finding("fail", f"{name} is too old for ovmem's hooks.", detail, "Run: claude update")
    return Finding("ok", f"{name} loads the plugin.", str(folder))


def _hooks(settings: list[documents.Document]) -> Iterator[Finding]:
    for each in settings:
        if each.content.get("disableAllHooks"):
            title = f"disableAllHooks in {each.path} stops recall and capture."
            yield Finding("fail", title, fix="Remove it.")
        if _UPSTREAM_SCRIPT.search(json.dumps(each.block("hooks"))):
            yield Finding("warn", f"{each.path} has the upstream plugin's old hooks.", TWICE, "Remove them.")


def _doubles(claude: cc.ClaudeCode, enabled: dict[str, bool]) -> Iterator[Finding]:
    for name in cc.upstream_among(enabled):
        fix = f"{SETUP} (it takes over that plugin's queue), or: claude plugin disable {name}"
        yield Finding("warn", f"The upstream plugin {name} runs beside ovmem.", TWICE, fix)
    for name in [name for name, on in enabled.items() if on and name.startswith("ovmem@")][1:]:
        yield Finding("warn", f"{name} is a second copy.", TWICE, f"Run: claude plugin uninstall {name}")
    for name, entry in json_files.read(claude.state_file).block("mcpServers").items():
        if re.search("ovmem|openviking", f"{name} {entry}", re.I):
            detail = "Its tools appear twice, or Claude Code drops the plugin's server and every hook fails."
            fix = f"Run: claude mcp remove --scope user {shlex.quote(name)}"
            yield Finding("warn", f"The MCP server {name} is a second way to the same memory.", detail, fix)


def _failed_start(claude: cc.ClaudeCode) -> Iterator[Finding]:
    failed = state.load(str(claude.failed_starts_file)).get(cc.SERVER)
    if isinstance(failed, dict) and time.time() - failed.get("timestamp", 0) / 1000 < FAILED_START_S:
        file = shlex.quote(str(claude.failed_starts_file))
        fix = f"In Claude Code, type /mcp reconnect {cc.SERVER}; or run: rm {file}"
        yield Finding(
            "fail", "Claude Code remembers a failed start.", "It does not try again for 15 minutes.", fix
        )


def _status_line(claude: cc.ClaudeCode) -> Iterator[Finding]:
    command = claude.status_line()
    if not cc.is_our_status_line(command):
        flag = "--replace-statusline" if command else "--statusline"
        yield Finding(
            "info", "ovmem's status line is not in use.", fix=f"To have it, run: ovmem setup {flag}"
        )
    elif not cc.status_line_works(command):
        yield Finding("warn", "The status line's program is gone.", command, f"{SETUP} --statusline")


def _four_mem_plugins(host: OpenCode, project: Path) -> Iterator[Path]:
    """The plugin folders and the config files from which OpenCode loads it."""
    for folder in (host.folder, project / ".opencode"):
        yield from (path.parent for path in folder.glob("plugin*/*") if _FOUR_MEM.search(path.name))
    for folder in (host.folder, project, project / ".opencode"):
        for path in (folder / "opencode.json", folder / "opencode.jsonc"):
            if _FOUR_MEM.search(str(documents.read(str(path), Watch(), jsonc.loads).content.get("plugin"))):
                yield path
