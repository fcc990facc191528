"""Finds Claude Code's past transcripts, and the folders that each was held in."""

import json
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from ovmem.hosts.claude_code.host import HOST
from ovmem.hosts.installation import Past


class Transcript(Past):
    def folders(self) -> set[str]:
        return {self.cwd, *_folders(Path(self.session.transcript))}


def find(claude_folder: Path) -> Iterator[Past]:
    for path in claude_folder.glob("projects/*/*.jsonl"):
        with suppress(OSError):  # Claude Code deletes old ones as it goes.
            if cwd := next(_folders(path), None):
                yield Transcript(
                    HOST, HOST.session(path.stem, transcript=str(path)), cwd, path.stat().st_mtime
                )
                for file in path.with_suffix("").glob("subagents/agent-*.jsonl"):
                    agent = HOST.session(
                        path.stem, agent_id=file.stem.removeprefix("agent-"), transcript=str(file)
                    )
                    yield Transcript(HOST, agent, cwd, file.stat().st_mtime)


def _folders(path: Path) -> Iterator[str]:
    with path.open("rb") as file:
        for line in file:
            with suppress(ValueError, AttributeError, RecursionError):
                cwd = b'"cwd"' in line and json.loads(line).get("cwd")
                if cwd and isinstance(cwd, str):
                    yield cwd
