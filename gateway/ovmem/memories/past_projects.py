"""Finds the project of a past session, also when its folder is gone, as a removed worktree's is."""

import os
import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from ovmem.app import Context
from ovmem.config import checkout
from ovmem.config.session_project import SessionProject
from ovmem.model import Session, View
from ovmem.system import paths
from ovmem.system.watch import Watch

_NESTED_WORKTREE = re.compile(r".*[/\\]\.?worktrees[/\\][^/\\]+")


class Place(NamedTuple):
    """A folder that went unseen took its settings along, so its ``ctx`` is not sure, and nothing is sent."""

    ctx: Context
    known: bool  # False if the project is only named after the path.


class PastProjects:
    def __init__(self, here: Context, folders: Iterable[str]) -> None:
        """``folders`` are where sessions were held. Their repositories know of worktrees."""
        self._here = here
        self._folders = {here.project.cwd, *folders}

    def of(self, folder: str, host: str, session: Session | None = None) -> Place:
        app = self._here.app
        if os.path.isdir(folder):
            return Place(app.context(folder, host=host, session=session), True)
        record = app.outbox.sessions.get(session.name) if session else None
        session_project = SessionProject.from_json(record.settled) if record else None
        ctx = app.context(folder, host=host, session=session, session_project=session_project)
        if ctx.session_project.sure:
            return Place(ctx, True)
        gone = Path(os.path.realpath(folder))
        if root := next((each for each in (gone, *gone.parents) if each in self._worktrees), None):
            return Place(
                _with(app.context(self._worktrees[root], host=host, session=session), root=str(root)), True
            )
        if ctx.project.root:  # It lay inside a repository that is still there.
            nested = _NESTED_WORKTREE.match(str(gone))
            inside = nested and Path(nested[0]).is_relative_to(ctx.project.root)
            return Place(_with(ctx, root=nested[0]) if nested and inside else ctx, True)
        entry = ctx.store.get(ctx.store.diary.id_of(record.name), View(everything=True)) if record else None
        if entry and entry.peer and entry.peer != ctx.project.peer:  # It was captured while it was there.
            return Place(_with(ctx, peer=entry.peer), True)
        return Place(ctx, False)

    @cached_property
    def _worktrees(self) -> dict[Path, str]:
        """Each worktree that git has a record of, with its main checkout."""
        home, found = paths.user_home(self._here.app.env), {}
        checkouts = (
            checkout.find(folder, home, Watch()) for folder in self._folders if os.path.isdir(folder)
        )
        for git, main in {each.common_dir: each.main_root for each in checkouts if each.common_dir}.items():
            for record in Path(git).glob("worktrees/*/gitdir"):
                with suppress(OSError, ValueError):
                    dot_git = record.parent / os.fsdecode(record.read_bytes()).strip()
                    found[dot_git.resolve().parent] = main
        return found


def _with(ctx: Context, *, root: str | None = None, peer: str | None = None) -> Context:
    project = replace(ctx.project, root=root or ctx.project.root, peer=peer or ctx.project.peer)
    session_project = ctx.session_project._replace(project=project, sure=False)
    return replace(ctx, config=replace(ctx.config, project=project), session_project=session_project)
