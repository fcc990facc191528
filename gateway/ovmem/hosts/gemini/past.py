"""Finds Gemini CLI's past sessions."""

import hashlib
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from ovmem.errors import InputError
from ovmem.hosts import json_lines
from ovmem.hosts.gemini.host import HOST
from ovmem.hosts.interface import object_at, text_at
from ovmem.hosts.past import Transcript
from ovmem.system import state
from ovmem.text.plural import counted


def find(gemini_folder: Path) -> Iterator[Transcript]:
    """Raises at the end if a session's project is not known."""
    # Older versions name a project's folder only by a hash of its path.
    known = [*object_at(state.load(str(gemini_folder / "projects.json")), "projects"), str(Path.cwd())]
    by_hash = {hashlib.sha256(each.encode(errors="replace")).hexdigest(): each for each in known}
    homeless = 0
    for path in gemini_folder.glob("tmp/*/chats/session-*.json*"):
        with suppress(OSError):  # It deletes old sessions as it goes.
            older = path.suffix == ".json"
            header = state.load(str(path)) if older else next(json_lines.entries(path, b""), {})
            if not (id := text_at(header, "sessionId")) or header.get("kind", "main") != "main":
                continue
            root = path.parents[1] / ".project_root"
            cwd = (
                root.read_text("utf-8-sig", "replace").strip()
                if root.exists()
                else by_hash.get(root.parent.name)
            )
            if cwd:
                session = HOST.session(id, transcript=str(path))
                yield Transcript(HOST, session, cwd, path.stat().st_mtime)
            homeless += not cwd
    if homeless:
        raise InputError(
            f"Gemini CLI does not say which project {counted(homeless, 'older session')} came from. "
            "Run the import in that project's folder."
        )
