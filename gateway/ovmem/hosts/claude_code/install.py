"""Claude Code on this computer."""

import shlex
import shutil
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import click

from ovmem.errors import ConfigError, InstallError
from ovmem.hosts import json_files, plugin
from ovmem.hosts.claude_code import checks, notes, past, permissions, transcript
from ovmem.hosts.claude_code.host import HOST
from ovmem.hosts.claude_code.settings import (
    MARKETPLACE,
    PLUGIN,
    SERVER,
    ClaudeFiles,
    is_our_status_line,
    status_line_works,
    upstream_among,
)
from ovmem.hosts.installation import Answers, Finding, Installation, Note, Past, Unsent
from ovmem.hosts.journal import drop_if_empty
from ovmem.hosts.upstream import queue
from ovmem.system import paths, processes, state

COMMAND_LIMIT_S = 120


class ClaudeCode(Installation):
    host = HOST
    command = "claude"
    options = (
        click.Option(
            ["--statusline/--no-statusline"], default=None, help="Add the status line, unless there is one."
        ),
        click.Option(["--replace-statusline"], is_flag=True, help="Add it in place of another."),
    )

    def __init__(self, env: Mapping[str, str]) -> None:
        super().__init__(env)
        self._files = ClaudeFiles(env)
        self._rules = permissions.Added(self.journal, self._files.folder)

    def variables(self) -> dict[str, str]:
        given = state.load(str(self._files.settings_file)).get("env")
        pairs = given.items() if isinstance(given, dict) else ()
        return {name: str(value) for name, value in pairs if name.startswith("OPENVIKING_")}

    def ask(self, answers: Answers) -> None:
        current = self._files.status_line()
        if answers["replace_statusline"] or is_our_status_line(current):
            answers["statusline"] = answers["statusline"] is not False
        elif not current:
            answers.confirm("statusline", "Show memory in Claude Code's status line?")
        elif answers["statusline"] is not False:
            answers["statusline"] = None
            answers.confirm("statusline", f"Replace your status line ({current})?", default=False)

    def connect(self, copy: Path, answers: Answers) -> Iterator[str]:
        self._install(copy)
        yield "Claude Code is connected, from its next session on."
        if answers["statusline"]:
            self._set_status_line(copy)
            yield "The status line shows memory."
        for folder in (None, *map(Path, self._files.opened_folders()), Path.cwd()):
            with suppress(ConfigError):  # Claude Code ignores a broken file too.
                yield from self._carry_over_rules(folder)

    def _carry_over_rules(self, project: Path | None) -> Iterator[str]:
        """A checked-in file is never written: its limits go into the project's private one."""
        file, limits = self._files.settings_file, []
        if project:
            shared, file = (project / ".claude" / name for name in ("settings.json", "settings.local.json"))
            if shared != self._files.settings_file:
                limits = permissions.limits(json_files.read(shared))
        if rules := self._rules.due(file, [*permissions.carried_over(json_files.read(file)), *limits]):
            self._rules.add(file, rules)
            yield f"Rules for the upstream plugin's tools now hold for ovmem's, in {file}."

    def unallowed(self, tools: Sequence[str]) -> list[str]:
        return [
            tool for tool in tools if self._rules.due(self._files.settings_file, permissions.allowing([tool]))
        ]

    def allow(self, tools: Sequence[str]) -> None:
        self._rules.add(self._files.settings_file, permissions.allowing(tools))

    def summary_settings(self) -> dict[str, str]:
        return {"summaryModel": "haiku"}

    def disconnect(self, copy: Path) -> Iterator[str]:
        self._rules.take_back()
        if self._uninstall(copy):
            yield "Claude Code's settings are restored."
        self.journal.close()
        if self._files.plugin_folder():
            yield f"The plugin stays: setup did not install it. Run: claude plugin uninstall {PLUGIN}"

    def is_connected(self) -> bool:
        return bool(self._files.plugin_folder() or self.env.get(plugin.DATA_VARIABLE))

    def launcher(self, cwd: Path) -> plugin.Launcher | None:
        if given := self.env.get(plugin.DATA_VARIABLE):  # The skill passes it, so the plugin is loaded.
            return plugin.Launcher(plugin.SOURCE, Path(given))
        folder = self._files.enabled_in(cwd).get(PLUGIN) and self._files.plugin_folder()
        return plugin.Launcher(folder, self._files.plugin_data) if folder else None

    def examine(self, cwd: Path) -> Iterator[Finding]:
        return checks.examine(self._files, self.launcher(cwd), self.version(), cwd)

    def past_sessions(self) -> Iterator[Past]:
        return past.find(self._files.folder)

    def note_files(self, known_folders: Iterable[str]) -> Iterable[tuple[Path, str | None]]:
        opened = [*self._files.opened_folders(), *(session.cwd for session in self.past_sessions())]
        return notes.find(self._files.folder, opened, known_folders)

    def notes(self, path: Path) -> list[Note]:
        return notes.read(path)

    def upstream_plugins(self) -> list[str]:
        return upstream_among(self._files.settings().block("enabledPlugins"))

    def disable_upstream(self) -> None:
        names = self.upstream_plugins()
        self.journal.keep(self._files.settings_file)
        before = self.journal.original(self._files.settings_file).block("enabledPlugins")
        self._note_displaced({"enabledPlugins": before | dict.fromkeys(names, True)})
        with json_files.editing(self._files.settings_file) as settings:
            settings["enabledPlugins"] |= dict.fromkeys(names, False)

    def upstream_was_here(self) -> bool:
        return past.upstream_was_here(self.env) or bool(self.upstream_queue())

    def upstream_queue(self) -> list[Unsent]:
        return queue(self.env, HOST.prefix, transcript.typed)

    def upstream_sent(self, session: Past) -> set[str] | None:
        return past.sent_by_upstream(self.env, session, early=self._files.has_early_upstream)

    def _install(self, copy: Path) -> None:
        """An install that the user made from elsewhere is left to them."""
        loaded = self._files.plugin_folder()
        if not loaded or not plugin.launcher(loaded).exists():
            self.journal.keep(self._files.settings_file)
            self._run("plugin", "marketplace", "add", str(copy))
        enabled = self._files.settings().block("enabledPlugins").get(PLUGIN)
        if not (enabled and self._files.plugin_folder()):
            self.journal.keep(self._files.settings_file)
            self._run("plugin", "install", PLUGIN, "--scope", "user")
        if SERVER in state.load(str(self._files.failed_starts_file)):
            with json_files.editing(self._files.failed_starts_file) as failed:
                del failed[SERVER]

    def _set_status_line(self, copy: Path) -> None:
        if is_our_status_line(self._files.status_line()) and status_line_works(self._files.status_line()):
            return
        self.journal.keep(self._files.settings_file)
        if self._files.status_line() and not is_our_status_line(self._files.status_line()):
            self._note_displaced({"statusLine": self._files.settings().content["statusLine"]})
        program, home = plugin.launcher(copy), paths.user_home(self.env)
        command = shlex.join([program.as_posix(), "statusline"])
        if plugin.WINDOWS and program.is_relative_to(home):
            # Git Bash or PowerShell runs it. A name with a space needs quotes, and PowerShell would print it.
            command = f"~/{shlex.quote(program.relative_to(home).as_posix())} statusline"
        with json_files.editing(self._files.settings_file) as settings:
            settings["statusLine"] = {"type": "command", "command": command}

    def _uninstall(self, copy: Path) -> bool:
        """Undo what setup did. Whether there was anything."""
        ours = self._files.marketplace_folder() == copy
        if ours:
            if self._files.plugin_folder():
                self._run("plugin", "uninstall", PLUGIN, "--scope", "user")
            self._run("plugin", "marketplace", "remove", MARKETPLACE)
            shutil.rmtree(self._files.folder / "plugins/cache" / MARKETPLACE, ignore_errors=True)
        if not self.journal.knows(self._files.settings_file):
            return ours
        original = self.journal.original(self._files.settings_file)
        with self.journal.restoring(self._files.settings_file) as settings:
            if is_our_status_line(self._files.status_line()):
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

    def _note_displaced(self, settings: json_files.Json) -> None:
        """Add to the original what the user has set since it was recorded, so that undoing brings it back."""
        text = self.journal.original_text(self._files.settings_file) or ""
        self.journal.set_original(
            self._files.settings_file, json_files.edited(text, json_files.parsed(text) | settings)
        )

    def _run(self, *arguments: str) -> str:
        if not self.program:
            raise InstallError(
                "The claude command is not on PATH.", fix="Install Claude Code, or add it to PATH."
            )
        # From the root folder, so that no project's settings have a say.
        status, out, errors = processes.run(
            [self.program, *arguments],
            cwd=self._files.folder.absolute().anchor,
            env=dict(self.env),
            timeout_s=COMMAND_LIMIT_S,
        )
        if status:
            said = " ".join((errors or out).split())[-300:]
            raise InstallError(f"`claude {shlex.join(arguments)}` failed: {said}", fix="Try: claude update")
        return out


INSTALLATION = ClaudeCode
