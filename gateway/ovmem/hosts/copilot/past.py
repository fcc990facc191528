"""Finds Copilot CLI's past sessions."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from ovmem.hosts import json_lines
from ovmem.hosts.copilot import transcript
from ovmem.hosts.copilot.host import HOST
from ovmem.hosts.past import Transcript


def find(copilot_folder: Path) -> Iterator[Transcript]:
    for path in copilot_folder.glob("session-state/*/events.jsonl"):
        with suppress(OSError):
            places = map(transcript.folder_of, json_lines.entries(path, b'"cwd"'))
            if place := next(filter(None, places), None):
                session = HOST.session(path.parent.name, transcript=str(path))
                yield Transcript(HOST, session, place["cwd"], path.stat().st_mtime)
