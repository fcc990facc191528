"""A user's past for the speed benchmark: sessions to import, and the prompts of the sessions after them."""

import json
import re
import uuid
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import NamedTuple

from benchmarks.corpus import Fact, filler
from benchmarks.mirror import Entries, people, prompts
from tests.harness.home import Home

# Public Claude Code sessions, on the branch entire/checkpoints/v1.
REPOSITORY, COMMIT = "hutusi/amytis", "85774adae310a3802eea213f8a5cae4050a4c55a"
IMPORTED_SHARE = 0.75


class Past(NamedTuple):
    title: str
    imported: list[Entries]
    prompts: list[list[str]]  # By session.

    def write(self, home: Home, project: Path) -> list[Path]:
        """Put the transcripts where Claude Code keeps them, as if they were from this project, until now."""
        shift = datetime.now(UTC) - max(
            datetime.fromisoformat(each[-1]["timestamp"]) for each in self.imported
        )

        def own(id: str) -> str:  # A message with a known id would be taken for a fork's copy.
            return str(uuid.uuid5(uuid.NAMESPACE_URL, f"{project.name}/{id}"))

        files, folder = [], re.sub(r"[^A-Za-z0-9]", "-", str(project))
        for entries in self.imported:
            lines = [
                entry
                | {name: own(entry[name]) for name in ("uuid", "parentUuid", "sessionId") if entry.get(name)}
                | {
                    "cwd": str(project),
                    "timestamp": (datetime.fromisoformat(entry["timestamp"]) + shift).isoformat(),
                }
                for entry in entries
            ]
            name = f".claude/projects/{folder}/{lines[-1]['sessionId']}.jsonl"
            files.append(
                home.write(name, "".join(json.dumps(line, separators=(",", ":")) + "\n" for line in lines))
            )
        return files


def real(folder: Path) -> Past:
    """Of the person who typed most. ``folder`` is a mirror."""
    return _split("real", people(folder, REPOSITORY, COMMIT)[0])


def made_up() -> Past:
    def entry(kind: str, number: int, text: str) -> dict:
        at = datetime(2026, 1, 1, tzinfo=UTC) + timedelta(minutes=10 * number)
        message = {"role": kind, "content": [{"type": "text", "text": text}]}
        ids = {"uuid": f"{kind}-{number}", "sessionId": str(number // 10)}
        return {"type": kind, "timestamp": at.isoformat(), "message": message, **ids}

    def turn(number: int) -> Entries:
        fact = Fact(1000 + number)
        prompt, reply = (
            f"Look into {fact.service}: {filler(15, number)}",
            f"{fact.text} {filler(120, -number)}.",
        )
        return [entry("user", number, prompt), entry("assistant", number, reply)]

    firsts = range(0, 400, 10)
    return _split(
        "made-up", [[each for n in range(first, first + 10) for each in turn(n)] for first in firsts]
    )


def _split(kind: str, sessions: list[Entries]) -> Past:
    cut = int(len(sessions) * IMPORTED_SHARE)
    count = sum(len(prompts(each)) for each in sessions[:cut])
    title = f"{kind} prompts, after {cut} {kind} sessions with {count} prompts"
    return Past(title, sessions[:cut], list(map(prompts, sessions[cut:])))
