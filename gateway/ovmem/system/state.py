"""Small JSON files that say what happened last. They may be lost: no failure here is an error.

The handshake and the status line read them, so this module imports next to nothing.
"""

from __future__ import annotations

import json
import os
import time
import zlib

from ovmem.system import paths, processes

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping
    from typing import Any

SESSIONS = "conversations"  # The folder of what belongs to one session.


def read(env: Mapping[str, str], name: str) -> dict[str, Any]:
    return load(_path(env, name))


def load(path: str) -> dict[str, Any]:
    try:
        with open(path, "rb", buffering=0) as file:
            return {**json.load(file)}
    except (OSError, ValueError, TypeError):
        return {}


def write(env: Mapping[str, str], name: str, fields: Mapping[str, object]) -> None:
    """Adds ``ts``, in epoch milliseconds.

    In place and in one write, padded to cover what was there: on ext4 a rename starts a flush, and
    takes three times as long.
    """
    data = json.dumps({**fields, "ts": int(time.time() * 1000)}).encode()
    try:
        descriptor = processes.open_private(_path(env, name))
        try:
            os.write(descriptor, data.ljust(os.fstat(descriptor).st_size))
        finally:
            os.close(descriptor)
    except OSError:
        pass


def write_for(env: Mapping[str, str], session_id: str, name: str, fields: Mapping[str, object]) -> None:
    """As the latest of all sessions, and as this session's own, which no other overwrites."""
    write(env, name, fields)
    write(env, of_session(session_id, name), fields)


def of_session(session_id: str, name: str) -> str:
    """The name under which ``write_for`` keeps a session's own record."""
    return f"{SESSIONS}/{zlib.crc32(session_id.encode(errors='replace')):08x}-{name}"


def _path(env: Mapping[str, str], name: str) -> str:
    return os.path.join(paths.state(env), f"{name}.json")
