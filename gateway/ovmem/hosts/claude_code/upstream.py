"""What OpenViking's own Claude Code plugin has sent."""

import json
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from ovmem.hosts.installation import Past
from ovmem.hosts.upstream import text_of
from ovmem.system import paths, state

ROLES = ("user", "assistant")


def was_here(env: Mapping[str, str]) -> bool:
    return any(_positions(env).glob("*.json")) or any(Path(paths.state(env)).glob("ws-peer-*.json"))


def counted(env: Mapping[str, str], past: Past, *, early: bool) -> set[str] | None:
    """The uuids up to its capture position; None if it has none for this transcript.

    It counts each user's or assistant's message with text or a tool block in it. An ``early`` version, such
    as 0.4.4, also counts the copies of them in other kinds of line.
    """
    position = state.load(str(_positions(env) / f"{past.session.id}.json")).get("capturedTurnCount")
    if past.session.subagent or not isinstance(position, int):
        return None
    lines: list[str] = []  # Empty for a copy.
    with open(past.session.transcript, "rb") as file:
        for line in file:
            with suppress(ValueError, KeyError, TypeError, AttributeError, RecursionError):
                entry = json.loads(line)
                message = entry["message"]
                blocks = [] if isinstance(message["content"], str) else message["content"]
                has_tool = any(block.get("type") in ("tool_use", "tool_result") for block in blocks)
                if message["role"] in ROLES and (has_tool or text_of(message).strip()):
                    lines.append(entry["uuid"] if entry["type"] in ROLES else "")
    originals = list(filter(None, lines))
    return set(filter(None, (lines if early or position > len(originals) else originals)[: max(position, 0)]))


def _positions(env: Mapping[str, str]) -> Path:
    temporary = env.get("TMPDIR") or env.get("TMP") or env.get("TEMP") or "/tmp"  # As Node finds it.
    return Path(temporary, "openviking-cc-capture-state")
