"""A session's project, fixed at its start, and the limits on it that hold even when their files vanish.

A worktree may be removed, or a folder renamed, while a session runs in it. Read afresh, that folder
would be another project, with none of its restrictions.
"""

import os
from dataclasses import replace
from typing import Any, NamedTuple

from ovmem.config.layers import WarningKind
from ovmem.config.loader import Config
from ovmem.config.project import Project

# Each switch that restricts a session, and its restricting value.
RESTRICTING = {
    "enabled": False,
    "auto_capture": False,
    "auto_recall": False,
    "bypass_session": True,
    "history": "off",
    "recall_peer_scope": "actor",
}


class SessionProject(NamedTuple):
    project: Project
    sure: bool  # False if the folder was gone, or its settings unreadable, whenever we looked.
    limits: dict[str, list[str]]  # Each switch that restricts it, with the paths that this depends on.

    def as_json(self) -> dict[str, Any]:
        return {"project": vars(self.project), "sure": self.sure, "limits": self.limits}

    @classmethod
    def from_json(cls, saved: Any) -> "SessionProject | None":
        try:
            lists = {name: tuple(saved["project"][name]) for name in ("previous_peers", "folders")}
            return cls(Project(**saved["project"] | lists), saved["sure"], dict(saved["limits"]))
        except (KeyError, TypeError, ValueError):
            return None


def for_session(config: Config, earlier: SessionProject | None) -> tuple[Config, SessionProject]:
    """``config`` with the project and limits that a session had ``earlier``, and what to keep now."""
    exists = os.path.isdir(config.project.cwd)
    project, sure = config.project, exists and not config.doubt
    if earlier and (earlier.sure or not exists):
        project, sure = earlier.project, earlier.sure
    # The restrictions whose file or folder has vanished.
    orphaned = {
        name: paths
        for name, paths in (earlier.limits if earlier else {}).items()
        if name in RESTRICTING and not all(path in config.files or os.path.isdir(path) for path in paths)
    }
    session_project = SessionProject(project, sure, _limits(config) | orphaned)
    if orphaned or project != config.project:
        kept: dict[str, Any] = {name: RESTRICTING[name] for name in orphaned}
        sources = {**config.sources, **{name: paths[0] for name, paths in orphaned.items()}}
        config = replace(config, project=project, settings=replace(config.settings, **kept), sources=sources)
    return config, session_project


def _limits(config: Config) -> dict[str, list[str]]:
    settings, sources = config.settings, config.sources
    limits = {
        name: [sources[name]]
        for name, strict in RESTRICTING.items()
        if getattr(settings, name) == strict and sources[name] in config.files
    }
    if config.doubt and (
        any(path in config.files for path in config.workspace_files)
        or any(each.kind is WarningKind.UNREADABLE_FILE for each in config.warnings)
    ):
        # The faulty file may have said "off", and cannot be mended once its folder is gone.
        limits.setdefault("auto_capture", [config.project.cwd])
    if settings.bypass_session_patterns and config.bypassed("", config.project.cwd):
        # The patterns of several files add up, and a folder that is gone can no longer be matched by a link.
        files = (sources["bypass_session_patterns"], *config.workspace_files)
        limits["bypass_session"] = [*(path for path in files if path in config.files), config.project.cwd]
    return limits
