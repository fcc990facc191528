"""Matches a session and its folder against ``bypassSessionPatterns``."""

import os
import re
import sys
from collections.abc import Iterator, Mapping

from ovmem.system import paths

_WILDCARDS = {b"**": b"(?s:.*)", b"*": b"[^/]*"}


def matches(globs: tuple[str, ...], session_id: str, folder: str, env: Mapping[str, str]) -> bool:
    """Whether a glob fits the id, or the folder under any of its names."""
    import re2  # Linear time, because a project's file can add patterns. Saves 6 ms at start.

    real = folder and os.path.realpath(folder)
    names = [session_id, folder, real]
    if (typed := env.get("PWD")) and os.path.realpath(typed) == real:  # As the user's shell reached it.
        names.append(typed)
    subjects = {_as_bytes(name) for name in names if name}
    flags = b"(?i)" if real and _ignores_case(real) else b""
    for glob in globs:
        for spelling in _spellings(paths.expand(env, glob)):
            pieces = re.split(rb"(\*\*?)", _as_bytes(spelling))
            pattern = re2.compile(
                flags + b"".join(_WILDCARDS.get(part) or re2.escape(part) for part in pieces)
            )
            if any(map(pattern.fullmatch, subjects)):
                return True
    return False


def _spellings(glob: str) -> Iterator[str]:
    """The glob as written, and with the symbolic links before its first wildcard resolved."""
    glob = glob.replace(os.sep, "/").rstrip("/") or "/"
    yield glob
    fixed = glob.partition("*")[0].rpartition("/")[0] if "*" in glob else glob
    if os.path.isabs(fixed) and "\0" not in fixed:
        yield os.path.realpath(fixed) + glob[len(fixed) :]


def _ignores_case(folder: str) -> bool:
    if sys.platform in ("darwin", "win32"):
        return True
    parent, name = os.path.split(folder)
    try:
        return name != name.swapcase() and os.path.samefile(folder, os.path.join(parent, name.swapcase()))
    except OSError:
        return False


def _as_bytes(text: str) -> bytes:
    return text.replace(os.sep, "/").encode(errors="replace")
