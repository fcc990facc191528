"""Claude Code's past transcripts, and how much of them OpenViking's own plugin has sent."""

import json
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from ovmem.hosts import json_lines
from ovmem.hosts.claude_code.host import HOST
from ovmem.hosts.installation import Past
from ovmem.hosts.interface import text_at
from ovmem.hosts.upstream import text_of
from ovmem.system import paths, state

ROLES = ("user", "assistant")


def find(claude_folder: Path) -> Iterator[Past]:
    for path in claude_folder.glob("projects/*/*.jsonl"):
        with suppress(OSError):  # Claude Code deletes old ones as it goes.
            folders = (text_at(entry, "cwd") for entry in json_lines.entries(path, b'"cwd"'))
            if cwd := next(filter(None, folders), None):
                yield Past.of_file(HOST, path, path.stem, cwd)
                for file in path.with_suffix("").glob("subagents/agent-*.jsonl"):
                    yield Past.of_file(HOST, file, path.stem, cwd, agent_id=file.stem.removeprefix("agent-"))


def upstream_was_here(env: Mapping[str, str]) -> bool:
    return any(_positions(env).glob("*.json")) or any(Path(paths.state(env)).glob("ws-peer-*.json"))


def sent_by_upstream(env: Mapping[str, str], past: Past, *, early: bool) -> set[str] | None:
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
