"""Finds Codex's past transcripts."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from ovmem.hosts.codex import transcript
from ovmem.hosts.codex.host import HOST
from ovmem.hosts.interface import text_at
from ovmem.hosts.past import Transcript


def find(codex_folder: Path) -> Iterator[Transcript]:
    for folder in ("sessions", "archived_sessions"):
        for path in (codex_folder / folder).rglob("rollout-*.jsonl"):
            header = transcript.header(str(path))
            id, cwd = text_at(header, "id"), text_at(header, "cwd")
            if transcript.is_persons(header):
                session = HOST.session(id, transcript=str(path))
            elif parent := text_at(header, "source", "subagent", "thread_spawn", "parent_thread_id"):
                root = text_at(header, "session_id") or parent
                session = HOST.session(root, agent_id=id, transcript=str(path))
            else:
                continue
            with suppress(OSError):  # Codex moves a session when it is archived.
                if id and cwd:
                    yield Transcript(HOST, session, cwd, path.stat().st_mtime)
