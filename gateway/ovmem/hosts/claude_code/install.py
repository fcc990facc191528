"""Claude Code on this computer."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import click

from ovmem.errors import ConfigError
from ovmem.hosts import json_files, plugin
from ovmem.hosts.claude_code import checks, notes, past, permissions, transcript, upstream
from ovmem.hosts.claude_code.host import HOST
from ovmem.hosts.claude_code.settings import PLUGIN, ClaudeFiles, is_our_status_line
from ovmem.hosts.installation import Answers, Finding, Installation, Note, Past, Unsent
from ovmem.hosts.upstream import queue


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
        self._files = ClaudeFiles(env, self.program, self.journal)
        self._rules = permissions.Added(self.journal, self._files.folder)

    def variables(self) -> dict[str, str]:
        return self._files.variables()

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
        self._files.connect(copy)
        yield "Claude Code is connected, from its next session on."
        if answers["statusline"]:
            self._files.set_status_line(copy)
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
        if self._files.disconnect(copy):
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
        return checks.examine(self._files, self.launcher(cwd), cwd)

    def past_sessions(self) -> Iterable[Past]:
        return past.find(self._files.folder)

    def note_files(self, known_folders: Iterable[str]) -> Iterable[tuple[Path, str | None]]:
        opened = [*self._files.opened_folders(), *(session.cwd for session in self.past_sessions())]
        return notes.find(self._files.folder, opened, known_folders)

    def notes(self, path: Path) -> list[Note]:
        return notes.read(path)

    def upstream_plugins(self) -> list[str]:
        return self._files.upstream_plugins()

    def disable_upstream(self) -> None:
        self._files.disable_upstream()

    def upstream_was_here(self) -> bool:
        return upstream.was_here(self.env) or bool(self.upstream_queue())

    def upstream_queue(self) -> list[Unsent]:
        return queue(self.env, HOST.prefix, transcript.typed)

    def upstream_sent(self, past: Past) -> set[str] | None:
        return upstream.counted(self.env, past, early=self._files.has_early_upstream)


INSTALLATION = ClaudeCode
