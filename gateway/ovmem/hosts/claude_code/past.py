"""Finds Claude Code's past transcripts."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from ovmem.hosts import json_lines
from ovmem.hosts.claude_code.host import HOST
from ovmem.hosts.interface import text_at
from ovmem.hosts.past import Transcript


def find(claude_folder: Path) -> Iterator[Transcript]:
    for path in claude_folder.glob("projects/*/*.jsonl"):
        with suppress(OSError):  # Claude Code deletes old ones as it goes.
            folders = (text_at(entry, "cwd") for entry in json_lines.entries(path, b'"cwd"'))
            if not (cwd := next(filter(None, folders), None)):
                continue
            for file in (path, *path.with_suffix("").glob("subagents/agent-*.jsonl")):
                agent = "" if file == path else file.stem.removeprefix("agent-")
                session = HOST.session(path.stem, agent_id=agent, transcript=str(file))
                yield Transcript(HOST, session, cwd, file.stat().st_mtime)
