"""Reads public Claude Code sessions from fetched repositories, whose branch entire/checkpoints/v1 has them.

A mirror is a folder that holds the git directory ``OWNER+NAME/repo`` of each repository.
"""

import json
import re
import subprocess
from collections import defaultdict
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path

Entries = list[dict]  # Of a transcript.

_TYPES = ("user", "assistant", "system", "attachment")
_UNTYPED = (
    "<command-",
    "<local-command",
    "<task-notification",
    "<bash-",
    "<system-reminder",
    "[Request interrupted",
    "This session is being continued",
    "Caveat:",
)


def people(mirror: Path, repository: str, commit: str) -> list[list[Entries]]:
    """Each person's sessions, oldest first. The person who typed most comes first."""
    longest: dict[str, Entries] = {}  # A session is saved at every commit.
    for transcript in _transcripts(mirror / repository.replace("/", "+") / "repo", commit):
        entries = list(_entries(transcript))
        if any(map(prompt_of, entries)) and len(entries) > len(longest.get(id_of(entries), ())):
            longest[id_of(entries)] = entries
    by_home = defaultdict(list)
    for entries in sorted(longest.values(), key=lambda entries: entries[0]["timestamp"]):
        by_home[tuple(re.split(r"[/\\]", root_of(entries))[:3])].append(entries)
    return sorted(by_home.values(), key=lambda sessions: -sum(len(prompts(each)) for each in sessions))


def id_of(session: Entries) -> str:
    return session[-1].get("sessionId")


def root_of(session: Entries) -> str:
    return min((entry["cwd"] for entry in session), key=len)


def time_of(entry: dict) -> datetime:
    return datetime.fromisoformat(entry["timestamp"])


def blocks(entry: dict) -> list[dict]:
    content = (entry.get("message") or {}).get("content") or []
    if isinstance(content, str):
        return [{"type": "text", "text": content}]
    return [block for block in content if isinstance(block, dict)]


def prompts(session: Entries) -> list[str]:
    return list(filter(None, map(prompt_of, session)))


def prompt_of(entry: dict) -> str:
    """The prompt that a person submitted in this entry, if any."""
    if entry["type"] != "user" or any(map(entry.get, ("isMeta", "isSidechain", "isCompactSummary"))):
        return ""
    text = "\n".join(block["text"] for block in blocks(entry) if block.get("type") == "text").strip()
    return "" if text.startswith(_UNTYPED) else text


def command_of(entry: dict) -> str:
    """The skill or custom command that a person typed in this entry, if any."""
    text = "".join(block.get("text", "") for block in blocks(entry))
    if entry["type"] != "user" or entry.get("isMeta") or not text.startswith("<command-message>"):
        return ""
    return " ".join(re.findall(r"(?s)<command-(?:name|args)>(.*?)</command-", text))


def _transcripts(folder: Path, commit: str) -> Iterator[str]:
    git = ["git", "-C", folder]
    listed = subprocess.run([*git, "ls-tree", "-r", commit], capture_output=True, encoding="utf-8")
    if listed.returncode:
        raise SystemExit(f"{folder} must be a git directory with commit {commit}.\n{listed.stderr.strip()}")
    lines = listed.stdout.splitlines()
    for blob in sorted({line.split()[2] for line in lines if line.endswith("/full.jsonl")}):
        # A mirror may lack its largest files, which then read as empty.
        yield subprocess.run([*git, "cat-file", "blob", blob], capture_output=True).stdout.decode(
            errors="replace"
        )


def _entries(transcript: str) -> Iterator[dict]:
    for line in transcript.split("\n"):
        try:
            entry = json.loads(line)
        except ValueError:
            continue
        is_message = isinstance(entry, dict) and entry.get("type") in _TYPES
        if is_message and entry.get("timestamp") and entry.get("cwd"):
            yield entry
