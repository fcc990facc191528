"""Chooses a project's peer id: an explicit one, or the first template that the checkout can fill."""

import os
import re
from dataclasses import dataclass

from ovmem.config import ids
from ovmem.config.checkout import Checkout
from ovmem.errors import ConfigError

PRESETS = {"git": ("{git_remote}", "{git_root}"), "cwd": ("{cwd}",), "none": ()}
VARIABLE = re.compile(r"\{([^{}]*)\}")


@dataclass(frozen=True)
class Project:
    peer: str | None  # None keeps memories at the user's level.
    previous_peers: tuple[str, ...]  # Older ids of this project alone. Recall reads them too.
    cwd: str
    root: str | None
    folders: tuple[str, ...]  # Spellings of the project's folder that four-mem may have hashed.
    why: str


def named(cwd: str, checkout: Checkout, peer: str, source: str) -> Project:
    why = f"named in {source}"
    return Project(_checked(peer, source), (), cwd, checkout.root or None, _folders(cwd, checkout), why)


def derived(cwd: str, checkout: Checkout, rule: str | tuple[str, ...], source: str, harness: str) -> Project:
    """The project under a preset, a template or a list of templates, which ``source`` gave."""
    if isinstance(rule, str):
        rule = (rule,) if VARIABLE.search(rule) else PRESETS.get(rule, PRESETS["git"])
    values = {
        "git_remote": ids.from_name(checkout.remote),
        "git_root": ids.from_path(checkout.main_root),
        "dir": ids.from_name(os.path.basename(checkout.root)),
        "cwd": ids.from_path(cwd),
        "harness": harness,
    }
    root, folders = checkout.root or None, _folders(cwd, checkout)
    if not rule:
        return Project(None, (), cwd, root, folders, f"{source} asks for none")
    template = next((each for each in rule if all(map(values.get, VARIABLE.findall(each)))), None)
    if template is None:
        folder = checkout.root or checkout.cwd
        why = "is not in a git repository" if rule == PRESETS["git"] else f"fills no template of {source}"
        return Project(ids.from_path(folder), (), cwd, root, folders, f"the path of {folder}, which {why}")

    peer = _checked(VARIABLE.sub(lambda variable: values[variable[1]], template), source)
    old_paths = [cwd, checkout.cwd]
    if rule != PRESETS["git"]:
        why = f"the template {template} in {source}"
    else:
        old_paths += [checkout.git_root, checkout.main_root]
        why = f"the git origin {checkout.remote}"
        if template == "{git_root}":
            why = f"the path of the repository {checkout.main_root}, which has no origin on another computer"
    old_ids = map(ids.from_path, filter(None, old_paths))
    previous = tuple(dict.fromkeys(old for old in old_ids if old != peer))
    return Project(peer, previous, cwd, root, folders, why)


def _checked(peer: str, source: str) -> str:
    if objection := ids.objection(peer):
        cause = f"The peer id {peer[:80]!r} from {source} cannot be used: {objection}."
        raise ConfigError(cause, fix="Choose an id such as my-project.")
    return peer


def _folders(cwd: str, checkout: Checkout) -> tuple[str, ...]:
    folders = [cwd, checkout.cwd, checkout.root]
    if checkout.root:
        # The root as the user reached it, through any symbolic link.
        spelled = os.path.normpath(os.path.join(cwd, os.path.relpath(checkout.root, checkout.cwd)))
        if os.path.realpath(spelled) == checkout.root:
            folders.append(spelled)
    if checkout.root == checkout.git_root:
        folders.append(checkout.main_root)
    spellings = (each for folder in folders if folder for each in (folder, os.path.join(folder, "")))
    return tuple(dict.fromkeys(spellings))
