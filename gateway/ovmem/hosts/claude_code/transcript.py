"""Reads Claude Code's transcript from where the last reading ended."""

import json
import zlib
from dataclasses import dataclass
from typing import Any, BinaryIO

from ovmem.errors import StoreError
from ovmem.text.typed import Said, is_machine_made

MAX_LINE_BYTES = 64 << 20
ANCHOR_BYTES = 4096
TOO_LONG = f"a line over the limit of {MAX_LINE_BYTES >> 20} MB"


@dataclass(frozen=True)
class Cursor:
    byte_offset: int = 0
    anchor: int = 0  # A checksum of the bytes before the offset: it tells a rewritten file.


def read(path: str, cursor: Cursor) -> tuple[list[Said], Cursor]:
    """A file that is not there yet is empty. Reading a line twice is harmless: messages have ids."""
    try:
        with open(path, "rb") as file:
            end = cursor.byte_offset if _anchor(file, cursor.byte_offset) == cursor.anchor else 0
            file.seek(end)
            messages = []
            while line := file.readline(MAX_LINE_BYTES + 1):
                if len(line) > MAX_LINE_BYTES:
                    messages.append(Said(f"byte {end}", "user", "", machine=TOO_LONG))
                    while line and not line.endswith(b"\n"):
                        line = file.readline(1 << 20)
                elif said := parse(line):
                    messages.append(said)
                if line.endswith(b"\n"):  # A half-written line is read again next time.
                    end = file.tell()
            return messages, Cursor(end, _anchor(file, end))
    except FileNotFoundError:
        return [], cursor
    except OSError as error:
        raise StoreError(f"Cannot read the transcript {path}: {error.strerror}.") from error


def parse(line: bytes) -> Said | None:
    """None for bookkeeping, and for a line that is not an entry at all."""
    try:
        return _said(json.loads(line.decode("utf-8-sig", errors="replace")))
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError):
        return None


def _said(entry: dict[str, Any]) -> Said | None:
    kind, uuid, at = entry["type"], entry["uuid"], entry.get("timestamp")
    if not isinstance(uuid, str) or not isinstance(at, str | None):
        return None
    if kind == "attachment" and entry["attachment"]["type"] == "queued_command":  # Typed mid-turn.
        entry, kind = entry["attachment"], "user"
        blocks = _blocks(entry["prompt"])
    elif kind in ("user", "assistant"):
        blocks = _blocks(entry["message"]["content"])
    else:
        return None
    text = "\n".join(block["text"] for block in blocks if block.get("type") == "text")
    if kind == "assistant":
        inputs = [block.get("input") or {} for block in blocks if block.get("type") == "tool_use"]
        named = [given.get("file_path") or given.get("notebook_path") for given in inputs]
        files = tuple(path for path in named if isinstance(path, str))
        return Said(
            uuid, "assistant", text, at, files, "an API error" if entry.get("isApiErrorMessage") else ""
        )
    # A subagent's task was written by the model.
    role = "assistant" if entry.get("isSidechain") else "user"
    return Said(uuid, role, text, at, machine=_machine(entry, blocks, text))  # type: ignore[arg-type]


def _blocks(content: str | list[dict[str, Any]]) -> list[dict[str, Any]]:
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def _machine(entry: dict[str, Any], blocks: list[dict[str, Any]], text: str) -> str:
    if any(block.get("type") == "tool_result" for block in blocks):
        return "a tool result"
    if entry.get("isCompactSummary"):
        return "a compaction summary"
    by_hand = (entry.get("origin") or {}).get("kind", "human") == "human"
    if (
        entry.get("isMeta")
        or not by_hand
        or entry.get("commandMode", "prompt") != "prompt"
        or is_machine_made(text)
    ):
        return "made by the host"
    return ""


def _anchor(file: BinaryIO, byte_offset: int) -> int:
    start = max(byte_offset - ANCHOR_BYTES, 0)
    file.seek(start)
    tail = file.read(byte_offset - start)
    return zlib.crc32(tail) if len(tail) == byte_offset - start else -1
