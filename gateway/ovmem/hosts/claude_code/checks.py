"""The doctor's checks of a Claude Code that has the plugin."""

import json
import re
import shlex
import time
from collections.abc import Iterator
from pathlib import Path

from ovmem.config import documents
from ovmem.hosts import json_files, plugin
from ovmem.hosts.claude_code import permissions
from ovmem.hosts.claude_code import settings as cc
from ovmem.hosts.installation import RUN_SETUP, TWICE, Finding, dotted
from ovmem.system import state

FAILED_START_S = 15 * 60

_UPSTREAM_SCRIPT = re.compile(r"(openviking|claude-code-memory-plugin)[^\"]*\.mjs", re.I)


def examine(
    claude: cc.ClaudeFiles, launcher: plugin.Launcher | None, version: tuple[int, ...], cwd: Path
) -> Iterator[Finding]:
    if not launcher:
        yield Finding("fail", "The ovmem plugin is disabled.", fix=f"Run: claude plugin enable {cc.PLUGIN}")
        return
    yield _version(version, launcher.folder)
    if launcher.command[0].endswith(".cmd"):
        detail = (
            "A session is then closed only by the next one. The plugin that setup installs has no such gap."
        )
        fix = f"Run: claude plugin uninstall {cc.PLUGIN}, then ovmem setup"
        yield Finding("warn", "Claude Code cannot run this plugin's SessionEnd hook.", detail, fix)
    yield from _doubles(claude, claude.enabled_in(cwd))
    yield from _hooks(claude.settings_in(cwd))
    yield from _lapsed_rules(claude, cwd)
    yield from _failed_start(claude)
    yield from _status_line(claude)


def _version(version: tuple[int, ...], folder: Path) -> Finding:
    name = f"Claude Code {dotted(version)}".strip()
    if version and version < cc.OLDEST_VERSION:
        detail = f"They need {dotted(cc.OLDEST_VERSION)} or later."
        return Finding("fail", f"{name} is too old for ovmem's hooks.", detail, "Run: claude update")
    return Finding("ok", f"{name} loads the plugin.", str(folder))


def _hooks(settings: list[documents.Document]) -> Iterator[Finding]:
    for each in settings:
        if each.content.get("disableAllHooks"):
            title = f"disableAllHooks in {each.path} stops recall and capture."
            yield Finding("fail", title, fix="Remove it.")
        if _UPSTREAM_SCRIPT.search(json.dumps(each.block("hooks"))):
            yield Finding("warn", f"{each.path} has the upstream plugin's old hooks.", TWICE, "Remove them.")


def _lapsed_rules(claude: cc.ClaudeFiles, cwd: Path) -> Iterator[Finding]:
    every = claude.settings_in(cwd)
    for each in every:
        lapsed = permissions.limits(each)
        for other in every:
            lapsed = permissions.lacking(other, lapsed)
        if lapsed:
            title = f"{each.path} restricts tools of the upstream plugin's that ovmem now offers."
            detail = "\n".join(f"{kind}: {rule}" for kind, rule in lapsed)
            yield Finding("warn", title, detail, f"{RUN_SETUP} in this folder, or add these rules.")


def _doubles(claude: cc.ClaudeFiles, enabled: dict[str, bool]) -> Iterator[Finding]:
    for name in cc.upstream_among(enabled):
        fix = f"{RUN_SETUP} (it takes over that plugin's queue), or: claude plugin disable {name}"
        yield Finding("warn", f"The upstream plugin {name} runs beside ovmem.", TWICE, fix)
    for name in [name for name, on in enabled.items() if on and name.startswith("ovmem@")][1:]:
        yield Finding("warn", f"{name} is a second copy.", TWICE, f"Run: claude plugin uninstall {name}")
    for name, entry in json_files.read(claude.state_file).block("mcpServers").items():
        if re.search("ovmem|openviking", f"{name} {entry}", re.I):
            detail = "Its tools appear twice, or Claude Code drops the plugin's server and every hook fails."
            fix = f"Run: claude mcp remove --scope user {shlex.quote(name)}"
            yield Finding("warn", f"The MCP server {name} is a second way to the same memory.", detail, fix)


def _failed_start(claude: cc.ClaudeFiles) -> Iterator[Finding]:
    failed = state.load(str(claude.failed_starts_file)).get(cc.SERVER)
    if isinstance(failed, dict) and time.time() - failed.get("timestamp", 0) / 1000 < FAILED_START_S:
        file = shlex.quote(str(claude.failed_starts_file))
        fix = f"In Claude Code, type /mcp reconnect {cc.SERVER}; or run: rm {file}"
        yield Finding(
            "fail", "Claude Code remembers a failed start.", "It does not try again for 15 minutes.", fix
        )


def _status_line(claude: cc.ClaudeFiles) -> Iterator[Finding]:
    command = claude.status_line()
    if not cc.is_our_status_line(command):
        flag = "--replace-statusline" if command else "--statusline"
        yield Finding(
            "info", "ovmem's status line is not in use.", fix=f"To have it, run: ovmem setup {flag}"
        )
    elif not cc.status_line_works(command):
        yield Finding("warn", "The status line's program is gone.", command, f"{RUN_SETUP} --statusline")
