"""Reads OpenCode's messages, which come as ``{info, parts}``."""

import hashlib
import re
from datetime import UTC, datetime
from typing import Any

from ovmem.text.typed import Said

# `opencode run` puts quotes around an argument that has spaces.
_QUOTED = re.compile(r'"((?:\\"|[^"])*+)"')


def read(messages: object, *, subagent: bool = False) -> tuple[list[Said], str | None]:
    """What was said, and the id up to which none needs reading again. A reply in progress waits."""
    entries = [each for each in _objects(messages) if isinstance(each.get("info"), dict)]
    replies = [entry for entry in entries if entry["info"].get("role") == "assistant"]
    settled = entries
    if replies and not _time(replies[-1]["info"], "completed"):
        settled = entries[: entries.index(replies[-1])]
        entries = [entry for entry in entries if entry is not replies[-1]]
    said = [_said(entry["info"], entry.get("parts"), subagent) for entry in entries]
    return said, settled[-1]["info"].get("id") if settled else None


def words(parts: object) -> str:
    """Without the synthetic parts: recalled memories, attached files and the host's own prompts."""
    texts = (
        part.get("text")
        for part in _objects(parts)
        if part.get("type") == "text" and not part.get("synthetic") and not part.get("ignored")
    )
    text = "\n".join(each for each in texts if isinstance(each, str))
    quoted = _QUOTED.fullmatch(text.strip())
    return quoted[1].replace('\\"', '"') if quoted and " " in text else text


def _said(info: dict[str, Any], parts: object, subagent: bool) -> Said:
    text, at = words(parts), _time(info, "created")
    # A fork gives the messages new ids, but keeps their times.
    mark = f"{at or info.get('id')} {info.get('role')} {text}"
    id = "oc:" + hashlib.sha256(mark.encode(errors="replace")).hexdigest()[:24]
    if info.get("role") == "user" and not subagent:  # A subagent's task was written by the model.
        return Said(id, "user", text, at)
    calls = _objects([part.get("state") for part in _objects(parts) if part.get("type") == "tool"])
    named = (given.get("filePath") for given in _objects([call.get("input") for call in calls]))
    files = tuple(path for path in named if isinstance(path, str))
    # On a user's message `summary` is an object, and means something else.
    return Said(
        id, "assistant", text, at, files, "a compaction summary" if info.get("summary") is True else ""
    )


def _time(info: dict[str, Any], moment: str) -> str | None:
    try:
        return datetime.fromtimestamp(info["time"][moment] / 1000, UTC).isoformat()
    except (KeyError, TypeError, ValueError, OverflowError, OSError):
        return None


def _objects(items: object) -> list[dict[str, Any]]:
    return [item for item in items if isinstance(item, dict)] if isinstance(items, list) else []
