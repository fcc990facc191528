"""What OpenViking's own Claude Code plugin has sent, and what it still had to send."""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from ovmem.hosts.claude_code.past import Past
from ovmem.system import paths, state


def was_here(env: Mapping[str, str]) -> bool:
    traces = (_positions(env).glob("*.json"), Path(paths.state(env)).glob("ws-peer-*.json"), pending(env))
    return any(map(any, traces))


def pending(env: Mapping[str, str]) -> list[tuple[Path, dict[str, Any]]]:
    """Its queue, oldest first. Other agents' plugins keep theirs in the same folder."""
    found = []
    for path in Path(paths.pending(env)).glob("*"):
        entry = state.load(str(path)) if path.suffix in (".json", ".processing") else {}
        if re.fullmatch(r"cc-[\w-]+", str(entry.get("sessionId")), re.ASCII):
            found.append((float(entry.get("createdAt") or 0), path.stat().st_mtime_ns, path, entry))
    return [(path, entry) for *_, path, entry in sorted(found)]


def counted(env: Mapping[str, str], past: Past) -> set[str] | None:
    """The uuids up to its capture position; None if it has none for this transcript.

    It counts each line that has a user's or an assistant's message with text or a tool block in it,
    whatever the line's type.
    """
    left = state.load(str(_positions(env) / f"{past.session_id}.json")).get("capturedTurnCount")
    if past.agent_id or not isinstance(left, int):
        return None
    ids = set()
    with past.path.open("rb") as file:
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


def text_of(message: Mapping[str, Any]) -> str:
    content = message.get("parts") or message.get("content") or ""
    if isinstance(content, str):
        return content
    return "\n".join(block.get("text") or "" for block in content if block.get("type") == "text")
