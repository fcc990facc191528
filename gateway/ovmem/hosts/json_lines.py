"""Reads a transcript of JSON lines from where the last reading ended."""

import json
import re
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO

from ovmem.errors import StoreError
from ovmem.hosts.interface import Cursor
from ovmem.model import Message, Speaker

MAX_LINE_BYTES = 64 << 20
MAX_STRING_BYTES = 2 << 20
MAX_WAIT_BYTES = 4 << 20  # A host that was killed never writes the line.
ANCHOR_BYTES = 4096
TOO_LONG = f"a line over the limit of {MAX_LINE_BYTES >> 20} MB"

Parser = Callable[[dict[str, Any]], Iterable[Message]]

_STRING = re.compile(rb'"(?:[^"\\]++|\\.)*+"')


def read(
    path: str, cursor: Cursor, parser: Parser, waiting: Callable[[], object] = bool
) -> tuple[list[Message], Cursor]:
    """A file that is not there yet is empty, and one that was rewritten is read from its start.

    While the parser is ``waiting`` for a later line, such as a command's result, the cursor stays behind.
    """
    try:
        with open(path, "rb") as file:
            end = cursor.byte_offset if _anchor(file, cursor.byte_offset) == cursor.anchor else 0
            file.seek(end)
            messages = []
            while line := file.readline(MAX_LINE_BYTES + 1):
                if len(line) > MAX_LINE_BYTES:
                    messages.append(Message(f"byte {end}", Speaker.HOST, TOO_LONG))
                    while line and not line.endswith(b"\n"):
                        line = file.readline(1 << 20)
                else:
                    messages += parse(line, parser)
                # A half-written line is read again next time.
                if line.endswith(b"\n") and (not waiting() or file.tell() - end > MAX_WAIT_BYTES):
                    end = file.tell()
            return messages, Cursor(end, _anchor(file, end))
    except FileNotFoundError:
        return [], cursor
    except OSError as error:
        raise StoreError(f"Cannot read the transcript {path}: {error.strerror}.") from error


def entries(path: str | Path, *holding: bytes) -> Iterator[Any]:
    """The lines that hold one of these, parsed."""
    with open(path, "rb") as file:
        for line in file:
            if any(part in line for part in holding):
                with suppress(ValueError, RecursionError):
                    yield json.loads(line.decode("utf-8-sig", errors="replace"))


def parse(line: bytes, parser: Parser) -> list[Message]:
    """No messages for a line that is not JSON, or not of the shape that ``parser`` expects."""
    if len(line) > MAX_STRING_BYTES:  # Decoded, one emoji makes a line four times its size.
        line = _STRING.sub(_without_middle, line)
    with suppress(ValueError, TypeError, LookupError, AttributeError, RecursionError):
        return list(parser(json.loads(line.decode("utf-8-sig", errors="replace"))))
    return []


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
