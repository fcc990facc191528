"""Finds Claude Code's past transcripts, and the folders that each was held in."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from ovmem.hosts import json_lines
from ovmem.hosts.claude_code.host import HOST
from ovmem.hosts.installation import Past
from ovmem.hosts.interface import text_at


class Transcript(Past):
    def folders(self) -> set[str]:
        return {self.cwd, *_folders(Path(self.session.transcript))}

    def memory_calls(self) -> dict[str, str]:
        calls = {}
        for entry in json_lines.entries(
            Path(self.session.transcript), b'__memory_store"', b'__memory_forget"'
        ):
            with suppress(KeyError, TypeError):
                for block in entry["message"]["content"]:
                    if text_at(block, "name").endswith("__memory_forget"):
                        calls[entry["uuid"]] = ""
                    elif text_at(block, "name").endswith("__memory_store") and (
                        text := text_at(block, "input", "text")
                    ):
                        calls[entry["uuid"]] = text
        return calls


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
    return filter(None, (text_at(entry, "cwd") for entry in json_lines.entries(path, b'"cwd"')))
