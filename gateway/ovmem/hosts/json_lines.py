"""Reads a transcript of JSON lines: on from where the last reading ended, or back from its end."""

import json
import os
import re
import zlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any, BinaryIO

from ovmem.errors import StoreError
from ovmem.hosts.interface import Cursor
from ovmem.model import Message, Speaker

MAX_LINE_BYTES = 64 << 20
MAX_STRING_BYTES = 2 << 20
MAX_WAIT_BYTES = 4 << 20  # A host that was killed never writes the line that a reader waits for.
TAIL_BYTES = 4 << 20  # A hook looks no further back. One line may hold 1 MB of a command's output.
BLOCK_BYTES = 64 << 10
ANCHOR_BYTES = 4096
TOO_LONG = f"a line over the limit of {MAX_LINE_BYTES >> 20} MB"

Entry = dict[str, Any]
Parser = Callable[[Entry], Iterable[Message]]

_STRING = re.compile(rb'"(?:[^"\\]++|\\.)*+"')


class Reader(ABC):
    """Turns the entries of one host's transcript into messages, for one reading."""

    bookkeeping: tuple[bytes, ...] = ()  # The starts of bulky lines that hold no message, and are not parsed.

    def __init__(self, path: str = "") -> None:
        self.path = path
        self.folders: set[str] = set()  # Where the session has been.
        self.memory_calls: dict[str, str] = {}  # As ``Past.memory_calls``.

    @abstractmethod
    def messages(self, entry: Entry) -> Iterator[Message]:
        """May raise for an entry of another shape, which is then skipped."""

    @abstractmethod
    def waiting(self) -> bool:
        """Whether a later line needs one that was read, as a result needs its command."""

    def read(self, cursor: Cursor) -> tuple[list[Message], Cursor]:
        """A file that is not there yet is empty, and one that was rewritten is read from its start."""
        try:
            with open(self.path, "rb") as file:
                end = cursor.byte_offset if _anchor(file, cursor.byte_offset) == cursor.anchor else 0
                file.seek(end)
                messages = []
                while line := file.readline(MAX_LINE_BYTES + 1):
                    if len(line) > MAX_LINE_BYTES:
                        messages.append(Message(f"byte {end}", Speaker.HOST, TOO_LONG))
                        while line and not line.endswith(b"\n"):
                            line = file.readline(1 << 20)
                    elif not line.startswith(self.bookkeeping):
                        messages += messages_of(_decoded(line), self.messages)
                    # A half-written line is read again next time, and so are those that a later one needs.
                    if line.endswith(b"\n") and (not self.waiting() or file.tell() - end > MAX_WAIT_BYTES):
                        end = file.tell()
                return messages, Cursor(end, _anchor(file, end))
        except FileNotFoundError:
            return [], cursor
        except OSError as error:
            raise StoreError(f"Cannot read the transcript {self.path}: {error.strerror}.") from error


def entries(path: str | Path, *holding: bytes) -> Iterator[Entry]:
    """The lines that hold one of these, parsed."""
    with open(path, "rb") as file:
        for line in file:
            if any(part in line for part in holding) and (entry := _decoded(line)):
                yield entry


def backwards(path: str | Path, *holding: str, within_bytes: int | None = TAIL_BYTES) -> Iterator[Entry]:
    """The lines that hold one of these, parsed, from the last one. None for a file that cannot be read."""
    return filter(None, map(_decoded, lines_backwards(path, *holding, within_bytes=within_bytes)))


def lines_backwards(
    path: str | Path, *holding: str, within_bytes: int | None = TAIL_BYTES
) -> Iterator[bytes]:
    parts = [part.encode(errors="replace") for part in holding]
    with suppress(OSError, ValueError), open(path, "rb") as file:
        start, lines = file.seek(0, os.SEEK_END), [b""]
        limit = max(start - within_bytes, 0) if within_bytes else 0
        while start > limit:
            size = min(max(BLOCK_BYTES, len(lines[0])), start)
            start = file.seek(start - size)
            lines = (file.read(size) + lines[0]).split(b"\n")  # The first may go on in the block before.
            whole = lines[1:] if start else lines
            yield from (line for line in reversed(whole) if any(part in line for part in parts))
            if len(lines[0]) > 2 * TAIL_BYTES:  # A huge line is passed over, and not held in memory.
                lines = [b""]


@dataclass
class _Search:
    cursor: Cursor = field(default_factory=Cursor)
    found: list[str] = field(default_factory=list)


@lru_cache(maxsize=64)
def _search_of(path: str, holding: bytes) -> _Search:
    return _Search()


def collect(path: str, holding: bytes, pick: Callable[[Entry], str]) -> list[str]:
    """What ``pick`` finds in the lines that hold these bytes, oldest first.

    This is for rare lines, which ``backwards`` would seek through the whole tail at each prompt. A later
    call reads only what was added.
    """
    search = _search_of(path, holding)
    with suppress(OSError, ValueError), open(path, "rb") as file:
        if _anchor(file, search.cursor.byte_offset) != search.cursor.anchor:
            search.cursor, search.found = Cursor(), []
        start = file.seek(max(search.cursor.byte_offset, file.seek(0, os.SEEK_END) - TAIL_BYTES))
        added = file.read(TAIL_BYTES)
        if holding in added:
            lines = (line for line in added.split(b"\n")[:-1] if holding in line)
            search.found += filter(None, map(pick, map(_decoded, lines)))
        end = start + added.rfind(b"\n") + 1
        search.cursor = Cursor(end, _anchor(file, end))
    return search.found


def last_reply(path: str, parser: Parser, *holding: str) -> str:
    """The model's last words in the lines that hold one of these, if nothing has been typed since."""
    for entry in backwards(path, *holding):
        for message in messages_of(entry, parser):
            if message.opens_turn:
                return ""
            if message.speaker is Speaker.ASSISTANT and message.text:
                return message.text
    return ""


def messages_of(entry: Entry, parser: Parser) -> list[Message]:
    """None for an entry that is not of the shape that ``parser`` expects."""
    with suppress(ValueError, TypeError, LookupError, AttributeError, RecursionError):
        return list(parser(entry))
    return []


def _decoded(line: bytes) -> Entry:
    """Empty for a line that is no JSON object."""
    if len(line) > MAX_STRING_BYTES:  # Decoded, one emoji makes a line four times its size.
        line = _STRING.sub(_without_middle, line)
    with suppress(ValueError, TypeError, RecursionError):
        return {**json.loads(line.decode("utf-8-sig", errors="replace"))}
    return {}


def _without_middle(string: re.Match[bytes]) -> bytes:
    start, end, half = *string.span(), MAX_STRING_BYTES // 2
    if end - start <= MAX_STRING_BYTES:
        return string[0]
    head, tail = string.string[start : start + half], string.string[end - half : end - 1]
    # Neither cut may fall within an escape.
    return re.sub(rb"\\u\w{0,3}\Z", b"", head).rstrip(b"\\") + b" ... " + tail.lstrip(b'\\"') + b'"'


def _anchor(file: BinaryIO, byte_offset: int) -> int:
    start = max(byte_offset - ANCHOR_BYTES, 0)
    file.seek(start)
    tail = file.read(byte_offset - start)
    return zlib.crc32(tail) if len(tail) == byte_offset - start else -1
