"""Puts variables and files together into the Config of one folder, and keeps it until a file changes."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from ovmem.config import checkout, documents, layers, server, trust
from ovmem.config.checkout import Checkout
from ovmem.config.layers import ConfigWarning, WarningKind
from ovmem.config.moves import Moves
from ovmem.config.project import Project
from ovmem.config.server import Candidates, Server
from ovmem.config.settings import DECLARED, Settings
from ovmem.config.trust import Change, Records
from ovmem.errors import InputError
from ovmem.system import paths
from ovmem.system.watch import Watch

MAX_KEPT_FOLDERS = 256
# A value of one of these that cannot be read may have been meant to keep something private.
PRIVACY_SETTINGS = (
    *("enabled", "server", "auto_capture", "capture_mode", "capture_filters", "recall_query_filters"),
    *("history", "bypass_session", "bypass_session_patterns"),
)


class Inputs:
    """Everything that was read for one folder, in order of precedence."""

    def __init__(self, env: Mapping[str, str], checkout: Checkout, watch: Watch, host: str) -> None:
        self.env = env
        self.host = host
        self.warnings: list[ConfigWarning] = []
        if checkout.problem:
            self.warnings.append(
                ConfigWarning(WarningKind.UNREADABLE_FILE, checkout.problem, "Run: git config --list")
            )
        self.confs = documents.read_confs(env, watch)
        self.connection = Candidates(env, self.confs)

        workspace = list(documents.read_workspace(checkout, paths.home(env), watch, self.warnings))
        self.workspace = [document for document, _ in workspace]

        users = documents.read_four_mem(os.path.join(paths.user_home(env), ".config", "opencode"), watch)
        projects = [
            document
            for folder in dict.fromkeys(filter(None, (checkout.cwd, checkout.root)))
            for document in documents.read_four_mem(os.path.join(folder, ".opencode"), watch)
        ]
        self.four_mem = projects + users
        stores = (document.content.get("storagePath") for document in users)
        self.four_mem_path = next((path for path in stores if path and isinstance(path, str)), "")

        self.layers = [
            *layers.from_variables(self.connection.env),
            *(layer for _, layer in workspace),
            *self.confs.layers(host),
            *(documents.four_mem_layer(each, self.warnings, in_project=True) for each in projects),
            *(documents.four_mem_layer(each, self.warnings, in_project=False) for each in users),
        ]
        self.files = tuple(
            each.path for each in (*self.confs, *self.workspace, *self.four_mem) if each.exists
        )

    def doubts(self, settings: Settings, sources: Mapping[str, str]) -> Iterator[str]:
        """Each fault that leaves open what the user wants kept or sent, with its fix."""
        for warning in self.warnings:
            if warning.kind is WarningKind.UNREADABLE_FILE:
                yield f"{warning.cause} {warning.fix}"
        for name in PRIVACY_SETTINGS:
            for warning in layers.unreadable(DECLARED[name], self.layers, strongest_only=True):
                yield f"{warning.cause} {warning.fix}"
        if settings.capture_filters:
            from ovmem.text import filters

            for problem in filters.problems(settings.capture_filters):
                yield f"captureFilters in {sources['capture_filters']}: {problem}"


@dataclass(frozen=True, eq=False)
class Config:
    settings: Settings
    sources: Mapping[str, str]  # By field name: a variable, a file's path, or "default".
    server: Server | None
    project: Project
    files: tuple[str, ...]  # The settings files in use.
    workspace_files: tuple[str, ...]  # Registry, private and team file, whether they exist or not.
    changes: tuple[Change, ...]  # What checked-in files ask for that may need the user's trust.
    doubt: str  # Why we cannot tell what may be kept or sent here; empty when we can.
    storage_path: Path
    four_mem_path: Path
    debug_log_path: Path
    moves: Moves = field(repr=False)
    secrets: tuple[str, ...] = field(repr=False)
    _inputs: Inputs = field(repr=False)
    _records: Records = field(repr=False)

    @cached_property
    def warnings(self) -> tuple[ConfigWarning, ...]:
        from ovmem.config import audit  # Saves the gateway difflib, and compiling every filter.

        return audit.warnings(self._inputs, self.settings, self.sources, self.changes)

    def bypassed(self, session_id: str, cwd: str) -> bool:
        if self.settings.bypass_session or not self.settings.bypass_session_patterns:
            return self.settings.bypass_session
        from ovmem.config import bypass

        return bypass.matches(self.settings.bypass_session_patterns, session_id, cwd, self._inputs.env)

    def trust(self) -> None:
        """Let the workspace's checked-in files make ``changes``, from the next load on."""
        self._records.trust(change.grant for change in self.changes)


class Loader:
    def __init__(self, env: Mapping[str, str], host: str = "") -> None:
        self._env = dict(env)
        self._host = env.get("OPENVIKING_HARNESS") or host or Settings.agent_id
        self._kept: dict[str, tuple[Watch, Config]] = {}

    def load(self, cwd: str) -> Config:
        """The Config for a folder: the same object for as long as no file changes."""
        kept = self._kept.get(cwd)
        if kept and not kept[0].changed():
            return kept[1]
        if len(self._kept) >= MAX_KEPT_FOLDERS:
            self._kept.clear()
        watch = Watch()
        config = self._build(_absolute(cwd), watch)
        if watch.changed():  # The first load of a project writes records that it also reads.
            watch = Watch()
            config = self._build(_absolute(cwd), watch)
        self._kept[cwd] = watch, config
        return config

    def _build(self, cwd: str, watch: Watch) -> Config:
        env = self._env
        found = checkout.find(cwd, paths.user_home(env), watch)
        inputs = Inputs(env, found, watch, self._host)
        records = Records(paths.data(env), found, watch)
        settings, sources, project, changes = trust.decide(inputs.layers, cwd, found, records, self._host)
        moves = Moves(paths.data(env), paths.user_home(env))
        if settings.enabled:
            project = moves.followed(project, found, records, watch)
        settings = replace(settings, semantic_model=paths.expand(env, settings.semantic_model))
        configured = None if settings.server == "off" else server.resolve(inputs.connection)
        if configured:
            server.header_value("agentId", settings.agent_id, sources["agent_id"])

        def place(setting: str, *default: str) -> Path:
            # A relative path starts at the home folder: the working directory differs by project.
            return Path(paths.user_home(env), paths.expand(env, setting)) if setting else Path(*default)

        return Config(
            settings=settings,
            sources=sources,
            server=configured,
            project=project,
            files=inputs.files,
            workspace_files=documents.workspace_paths(found, paths.home(env)),
            changes=changes,
            doubt=next(inputs.doubts(settings, sources), ""),
            storage_path=place(settings.storage_path, paths.home(env), "memory"),
            four_mem_path=place(inputs.four_mem_path, paths.user_home(env), ".four-mem"),
            debug_log_path=place(settings.debug_log_path, paths.base(env), "logs", "cc-hooks.log"),
            moves=moves,
            secrets=server.secrets(env, inputs.confs),
            _inputs=inputs,
            _records=records,
        )


def _absolute(cwd: str) -> str:
    try:
        os.path.realpath(cwd)  # Refuses what can be no path, such as a NUL.
        return os.path.abspath(cwd)
    except (OSError, ValueError) as error:
        raise InputError(
            f"{cwd!r} is not a usable folder: {error}.", fix="Give the project's path."
        ) from None
