"""Asks git about a project's commits.

Only committed objects are read: git runs no filter, helper or fetch that a repository's settings name.
"""

import difflib
import os
import re
from collections import defaultdict
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import NamedTuple

from ovmem.config import checkout
from ovmem.system import processes

TIMEOUT_S = 20
SEARCHED_COMMITS = 2_000  # For the one that merged a pull request.
MOST_MERGED = 4  # Each costs two runs of git to trace.
MOST_PATHS = 100  # Of one commit.

_SETTINGS = ("-c", "core.fsmonitor=false", "-c", "log.showSignature=false", "-c", "log.showRoot=true")
_VARIABLES = {"GIT_ALLOW_PROTOCOL": "", "GIT_NO_LAZY_FETCH": "1", "GIT_LITERAL_PATHSPECS": "1"}
_LOG = ("log", "-z", "--name-only", "--no-renames", "--no-follow", "--no-notes")
# As GitHub writes a squash and a merge, and GitLab a merge.
_MERGED = re.compile(r"(?m)\A.*\(#(\d+)\)$|\AMerge pull request #(\d+)|^See merge request \S*!(\d+)$")
_FORMAT = "--format=%x01%H%x02%at%x02%ct%x02%an%x02%ae%x02%B%x02"


class Commit(NamedTuple):
    hash: str
    authored: int  # Seconds since the epoch. An amend or a rebase keeps this time,
    committed: int  # and changes this one.
    name: str
    email: str
    message: str
    paths: tuple[str, ...]  # From the project's root.


class Repository:
    """Where there is no repository, no git or no such object, every answer is empty."""

    def __init__(self, root: str, env: Mapping[str, str]) -> None:
        self._root = root
        self._top = checkout.around(root).git_root
        self._git = processes.find("git", env.get("PATH", ""))
        others = ("GIT_DIR", "GIT_WORK_TREE", "GIT_COMMON_DIR")  # They would name another repository.
        self._env = {name: value for name, value in env.items() if name not in others} | _VARIABLES

    def commit(self, hash: str) -> Commit | None:
        return next(iter(self._log("-1", f"{hash}^{{commit}}", "--")), None)

    def last_commit(self, path: str) -> Commit | None:
        return next(iter(self._log("-1", "HEAD", "--", path)), None)

    def former_names(self, path: str) -> list[str]:
        """The paths that a file had before it was renamed, the latest first."""
        options = "-z", "--follow", "--diff-filter=R", "--name-status", "--no-relative", "--format="
        fields = self._run("log", *options, "HEAD", "--", path).split("\0")
        return list(map(self._from_root, fields[1::3]))  # A rename is its status, its old and its new path.

    def merge_of(self, pull_request: str) -> Commit | None:
        """The recent commit whose message says that it merged the pull request of this number."""
        records = self._run("log", "-z", "--first-parent", f"-{SEARCHED_COMMITS}", "--format=%H %B")
        for hash, _, message in (record.partition(" ") for record in records.split("\0")):
            if pull_request_merged(message) == pull_request:
                return self.commit(hash)
        return None

    def merged_by(self, merge: Commit) -> list[Commit]:
        """The latest commits that a merge brought in."""
        return self._log(f"-{MOST_MERGED}", "--no-merges", f"{merge.hash}^1..{merge.hash}^2", "--")

    def blame(self, path: str, line: int) -> tuple[Commit, str] | None:
        """The commit that last changed a line of the working file, and the file's path at that time.

        None for a line that is not committed.
        """
        committed = self._run("cat-file", "blob", f"HEAD:./{path}").split("\n")
        if not (line := _line_before(committed, lines_of(Path(self._root, path)), line)):
            return None
        options = "--porcelain", "--no-textconv", "-w", "-M", f"-L{line},{line}"
        header = self._run("-c", "core.quotePath=false", "blame", *options, "HEAD", "--", path).split("\n")
        former = next((each.removeprefix("filename ") for each in header if each.startswith("filename ")), "")
        commit = self.commit(header[0].partition(" ")[0]) if former else None
        return (commit, self._from_root(former)) if commit else None

    def other_commits(self, commit: Commit, paths: Collection[str], since: int) -> dict[str, list[int]]:
        """For each path, when the same author made the other commits that changed it."""
        tips = [commit.hash] if commit.committed == commit.authored else [commit.hash, "HEAD"]
        times = defaultdict(list)
        for other in self._log(f"--max-age={max(since, 0)}", *tips, "--", *paths):
            if other.hash != commit.hash and (other.email == commit.email or other.name == commit.name):
                for path in other.paths:
                    times[path].append(other.authored)
        return times

    def is_by_another(self, commit: Commit) -> bool:
        """Whether git knows the user, and the commit's author is someone else."""
        lines = self._run("config", "--get-regexp", r"^user\.(name|email)$").lower().splitlines()
        own = {line.partition(" ")[2] for line in lines}
        return bool(own) and own.isdisjoint((commit.name.lower(), commit.email.lower()))

    def _log(self, *arguments: str) -> list[Commit]:
        commits = []
        for record in self._run(*_LOG, "--no-relative", _FORMAT, *arguments).split("\x01"):
            if len(fields := record.split("\x02")) == 7:
                hash, authored, committed, name, email, message, names = fields
                paths = filter(None, names.lstrip("\0\n").split("\0")[:MOST_PATHS])
                times = int(authored or 0), int(committed or 0)
                commits.append(Commit(hash, *times, name, email, message, (*map(self._from_root, paths),)))
        return commits

    def _from_root(self, name: str) -> str:
        return Path(os.path.relpath(os.path.join(self._top, name), os.path.realpath(self._root))).as_posix()

    def _run(self, *arguments: str) -> str:
        if not (self._git and self._top):
            return ""
        try:
            command = [self._git, *_SETTINGS, *arguments]
            status, output, _ = processes.run(command, cwd=self._root, env=self._env, timeout_s=TIMEOUT_S)
        except OSError:
            return ""
        return "" if status else output


def pull_request_merged(message: str) -> str:
    """The number of the pull request that a commit's message says it merged; empty if there is none."""
    return "".join(found.groups("")) if (found := _MERGED.search(message)) else ""


def lines_of(file: Path) -> list[str]:
    """Empty for a file that cannot be read."""
    try:
        return file.read_text("utf-8", "replace").removesuffix("\n").split("\n") if file.is_file() else []
    except OSError:
        return []


def _line_before(old: list[str], new: list[str], line: int) -> int:
    """The number that a line of ``new`` has in ``old``; 0 if it has been added or changed."""
    if not new or old[:line] == new[:line]:
        return line
    for old_start, new_start, size in difflib.SequenceMatcher(None, old, new).get_matching_blocks():
        if new_start < line <= new_start + size:
            return line - new_start + old_start
    return 0
