"""Everything that was read for one folder, in order of precedence."""

import os
from collections.abc import Iterator, Mapping

from ovmem.config import documents, layers, project_files
from ovmem.config.checkout import Checkout
from ovmem.config.server import Candidates
from ovmem.config.settings import DECLARED, Settings
from ovmem.config.warning import ConfigWarning, WarningKind
from ovmem.system import paths
from ovmem.system.watch import Watch

# A value of one of these that cannot be read may have been meant to keep something private.
PRIVACY_SETTINGS = (
    *("enabled", "server", "auto_capture", "capture_mode", "capture_filters", "recall_query_filters"),
    *("history", "bypass_session", "bypass_session_patterns"),
)


class Inputs:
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

        workspace = list(project_files.read_workspace(checkout, paths.home(env), watch, self.warnings))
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
            *(project_files.four_mem_layer(each, self.warnings, in_project=True) for each in projects),
            *(project_files.four_mem_layer(each, self.warnings, in_project=False) for each in users),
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
