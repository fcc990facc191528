"""What OpenViking's own Claude Code plugin has sent."""

import json
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from ovmem.hosts.installation import Past
from ovmem.hosts.upstream import text_of
from ovmem.system import paths, state


def was_here(env: Mapping[str, str]) -> bool:
    return any(_positions(env).glob("*.json")) or any(Path(paths.state(env)).glob("ws-peer-*.json"))


def counted(env: Mapping[str, str], past: Past) -> set[str] | None:
    """The uuids up to its capture position; None if it has none for this transcript.

    It counts each line that has a user's or an assistant's message with text or a tool block in it,
    whatever the line's type.
    """
    left = state.load(str(_positions(env) / f"{past.session.id}.json")).get("capturedTurnCount")
    if past.session.subagent or not isinstance(left, int):
        return None
    ids = set()
    with open(past.session.transcript, "rb") as file:
        for line in file:
            if left <= 0:
                break
            with suppress(ValueError, KeyError, TypeError, AttributeError):
                entry = json.loads(line)
                message = entry["message"]
                blocks = [] if isinstance(message["content"], str) else message["content"]
                has_tool = any(block.get("type") in ("tool_use", "tool_result") for block in blocks)
                if message["role"] in ("user", "assistant") and (has_tool or text_of(message).strip()):
                    left -= 1
                    ids.add(entry["uuid"])
    return ids


def _positions(env: Mapping[str, str]) -> Path:
    temporary = env.get("TMPDIR") or env.get("TMP") or env.get("TEMP") or "/tmp"  # As Node finds it.
    return Path(temporary, "openviking-cc-capture-state")
