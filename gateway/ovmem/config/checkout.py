"""Finds the workspace and the git repository around a folder, from files alone: git is never run."""

import io
import os
import re
from pathlib import Path
from typing import NamedTuple

from ovmem.config import ids
from ovmem.system.watch import Watch

TEAM_FILE = os.path.join(".openviking", "config.json")
PRIVATE_FILE = os.path.join(".openviking", "config.local.json")

_HEADS = "refs/heads/"
_REFTABLE_HEAD = "refs/heads/.invalid"  # What HEAD says where the refs are in git's binary format.


class Checkout(NamedTuple):
    """Real paths; each is empty where there is no such thing."""

    cwd: str
    root: str = ""  # The nearest folder with a workspace file, or else git_root.
    git_root: str = ""
    main_root: str = ""  # Differs from git_root in a linked worktree.
    git_dir: str = ""
    common_dir: str = ""
    remote: str = ""  # The origin, as host/path.
    problem: str = ""  # Why the origin could not be read.
    other_remotes: tuple[str, ...] = ()

    @property
    def identity(self) -> str:
        if self.remote:
            return f"remote:{self.remote}"
        return f"git:{self.common_dir}" if self.common_dir else "path"

    @property
    def registry_name(self) -> str:
        """The name of the file under ``workspaces/`` that overrides this workspace's settings."""
        name = self.remote.rpartition("/")[2] or os.path.basename(self.root)
        label = re.sub(r"[^A-Za-z0-9._-]+", "-", name).strip("-")[:40] or "workspace"
        return f"{label}-{ids.digest(self.identity if self.common_dir else self.root)}.json"

    def branch(self) -> str:
        """The branch that is checked out now, or being rebased. Empty for a detached HEAD."""
        for name in ("HEAD", "rebase-merge/head-name", "rebase-apply/head-name") if self.git_dir else ():
            ref = _text(os.path.join(self.git_dir, name)).strip().removeprefix("ref: ")
            if ref.startswith(_HEADS) and ref != _REFTABLE_HEAD:
                return ref.removeprefix(_HEADS)
        return ""

    def lacks_branch(self, name: str) -> bool:
        """Whether git shows that there is no such branch, here or on a remote. False if it cannot tell."""
        if not (name and self.git_dir) or os.path.isdir(os.path.join(self.common_dir, "reftable")):
            return False
        refs, pattern = Path(self.common_dir, "refs"), rf" refs/(?:heads|remotes/[^/\n]+)/{re.escape(name)}$"
        return not (
            any(os.path.isfile(folder / name) for folder in (refs / "heads", *refs.glob("remotes/*")))
            or re.search(pattern, _text(os.path.join(self.common_dir, "packed-refs")), re.MULTILINE)
            or name == self.branch()  # A branch has no ref before its first commit.
        )

    def tracks(self, path: str) -> bool:
        """Whether git may have brought this file. In doubt, it did."""
        if not self.git_dir:
            return False
        path = os.path.realpath(path)
        if os.path.exists(os.path.join(os.path.dirname(path), ".git")):
            return True
        try:
            with open(os.path.join(self.git_dir, "index"), "rb") as file:
                index = file.read().lower()
        except OSError as error:
            return not isinstance(error, FileNotFoundError)
        # A search for the name, because parsing the index of a large repository takes a second.
        # Version 4 leaves out what a name shares with the one before it.
        name = os.path.relpath(path, self.git_root).replace(os.sep, "/")
        ending = name.rpartition("config.")[2] if index[4:8] == b"\0\0\0\4" else name
        return os.fsencode(ending).lower() + b"\0" in index


def find(cwd: str, user_home: str, watch: Watch) -> Checkout:
    cwd = folder = os.path.realpath(cwd)
    user_home = os.path.realpath(user_home)
    marked = ""
    while folder not in (user_home, os.path.dirname(folder)):
        if not marked and any(watch.exists(os.path.join(folder, name)) for name in (TEAM_FILE, PRIVATE_FILE)):
            marked = folder
        if git_dir := _git_dir(folder, watch):
            return _repository(Checkout(cwd, marked or folder, folder, folder, git_dir, git_dir), watch)
        folder = os.path.dirname(folder)
    return Checkout(cwd, marked)


def around(folder: str) -> Checkout:
    """The repository that holds ``folder``, without its remotes or workspace files."""
    folder, watch = os.path.realpath(folder), Watch()
    for root in map(str, (folder, *Path(folder).parents)):
        if git_dir := _git_dir(root, watch):
            common_dir = _pointer(os.path.join(git_dir, "commondir"), "", watch) or git_dir
            return Checkout(folder, git_root=root, git_dir=git_dir, common_dir=common_dir)
    return Checkout(folder)


def _text(file: str) -> str:
    try:
        with open(file, "rb", buffering=0) as opened:
            return opened.read().decode(errors="replace")
    except OSError:
        return ""


def _git_dir(folder: str, watch: Watch) -> str:
    dot_git = os.path.join(folder, ".git")
    return dot_git if os.path.isdir(dot_git) else _pointer(dot_git, "gitdir:", watch)


def _pointer(file: str, prefix: str, watch: Watch) -> str:
    """The folder that one of git's one-line files names."""
    try:
        line = os.fsdecode(watch.read(file) or b"").strip()
        if line and line.startswith(prefix):
            return os.path.realpath(os.path.join(os.path.dirname(file), line.removeprefix(prefix).strip()))
    except (OSError, ValueError):
        pass
    return ""


def _repository(checkout: Checkout, watch: Watch) -> Checkout:
    if common_dir := _pointer(os.path.join(checkout.git_dir, "commondir"), "", watch):
        parent, name = os.path.split(common_dir)
        checkout = checkout._replace(
            common_dir=common_dir, main_root=parent if name == ".git" else common_dir
        )
    file = os.path.join(checkout.common_dir, "config")
    try:
        remotes = _remotes(watch.read(file) or b"")
        origin = remotes.pop(b"origin", "")
        return checkout._replace(remote=origin, other_remotes=tuple(filter(None, remotes.values())))
    except (OSError, ValueError):
        # The parser's own message quotes the line, which may hold a token.
        return checkout._replace(problem=f"{file} cannot be read, so the project's origin is unknown.")


def _remotes(git_config: bytes) -> dict[bytes, str]:
    """By name, each remote's first address, as host/path."""
    from dulwich.config import ConfigFile  # Saves 2 ms outside a repository, and 20 ms without httpx.

    config = ConfigFile.from_file(io.BytesIO(git_config), expand_includes=False)
    remotes: dict[bytes, str] = {}
    for section in config.sections():
        if section[0].lower() == b"remote" and len(section) == 2:
            for name, value in config.items(section):
                if name.lower() == b"url":
                    remotes.setdefault(section[1], ids.reduce_remote(value.decode(errors="replace")))
    return remotes
