"""The queue of unsent writes that OpenViking's own plugins share."""

import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from ovmem.hosts.installation import Unsent
from ovmem.system import paths, state


def queue(env: Mapping[str, str], prefix: str, typed: Callable[[str], str]) -> list[Unsent]:
    """The writes for the sessions whose names start with ``prefix``, oldest first."""
    found = []
    for path in Path(paths.pending(env)).glob("*"):
        entry = state.load(str(path)) if path.suffix in (".json", ".processing") else {}
        if re.fullmatch(rf"{prefix}-[\w-]+", session := str(entry.get("sessionId")), re.ASCII):
            id, message = str(entry.get("dedupKey") or path.stem), entry.get("payload") or {}
            unsent = Unsent(path, id, session, message, typed(text_of(message)))
            found.append(((float(entry.get("createdAt") or 0), path.stat().st_mtime_ns, path), unsent))
    return [unsent for _, unsent in sorted(found)]


def text_of(message: Mapping[str, Any]) -> str:
    content = message.get("parts") or message.get("content") or ""
    if isinstance(content, str):
        return content
    return "\n".join(block.get("text") or "" for block in content if block.get("type") == "text")
