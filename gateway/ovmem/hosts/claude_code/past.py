"""Finds Claude Code's past transcripts, and the folders that each was held in."""

import json
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from ovmem.hosts.claude_code.host import HOST
from ovmem.hosts.interface import Cursor
from ovmem.model import Message, Session, Speaker


@dataclass(frozen=True)
class Past:
    path: Path
    session_id: str
    agent_id: str
    cwd: str  # Where it began, which fixes the project.

    @property
    def session(self) -> Session:
        return HOST.session(self.session_id, agent_id=self.agent_id, transcript=str(self.path))

    def messages(self) -> list[Message]:
        return [each for each in HOST.read(str(self.path), Cursor())[0] if each.speaker is not Speaker.HOST]

    def folders(self) -> set[str]:
        """Everywhere it has been: any of them may be bypassed."""
        return set(_folders(self.path))


def find(claude_folder: Path) -> list[Past]:
    """The one that ended first comes first, so a fork follows its original."""
    found = []
    for path in claude_folder.glob("projects/*/*.jsonl"):
        with suppress(OSError):  # Claude Code deletes old ones as it goes.
            if cwd := next(_folders(path), None):
                found.append((path.stat().st_mtime, Past(path, path.stem, "", cwd)))
                for agent in path.with_suffix("").glob("subagents/agent-*.jsonl"):
                    agent_id = agent.stem.removeprefix("agent-")
                    found.append((agent.stat().st_mtime, Past(agent, path.stem, agent_id, cwd)))
    return [past for _, past in sorted(found, key=lambda pair: (pair[0], pair[1].path))]


def _folders(path: Path) -> Iterator[str]:
    with path.open("rb") as file:
        for line in file:
            with suppress(ValueError, AttributeError, RecursionError):
                cwd = b'"cwd"' in line and json.loads(line).get("cwd")
                if cwd and isinstance(cwd, str):
                    yield cwd
