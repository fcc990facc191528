"""The Markdown format of one session's history; docs/history.md describes it.

A heading opens an exchange, and a bold label opens a message. Every line of what was said is quoted,
so no text can pass for either. Changes work on bytes, and leave the other exchanges as they are.
"""

import datetime as dt
import re
from codecs import BOM_UTF8
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from ovmem.model import Entry, Message, Speaker
from ovmem.store import markdown

FORMAT_LINE = "<!-- ovmem history format:1 -->"

LABELS = {
    Speaker.USER: "User",
    Speaker.ASSISTANT: "Assistant",
    Speaker.SUBAGENT: "Subagent",
    Speaker.COMPACTION: "Summary",
    Speaker.FAILURE: "Failed",
}
_SPEAKERS = {label.lower(): speaker for speaker, label in LABELS.items()}
_HEADING = re.compile(rb"## +(\d{4}-\d\d-\d\d)[ T]?(\d\d:\d\d(?::\d\d)?)?[^\n\[]*\[(\w{4,40})\][^\n]*\n?")
_BRACKETED = re.compile(rb"\[(\w{4,40})\]")
_LABEL = re.compile(rf"\*\*({'|'.join(_SPEAKERS)}|command|read|edited):?\*\*:? ?(.*)", re.IGNORECASE)
_LINE_END = re.compile(r"\r\n?|\n")


@dataclass(frozen=True, slots=True)
class Exchange:
    """One prompt and what came of it."""

    id: str
    at: str  # YYYY-MM-DDTHH:MM:SSZ
    messages: tuple[Message, ...]
    session: str = ""
    peer: str | None = None
    source: str = ""  # The session's file.

    def said(self, speaker: Speaker) -> str:
        return "\n\n".join(m.text for m in self.messages if m.speaker is speaker and m.text)

    @property
    def title(self) -> str:
        return markdown.title_of(self.said(Speaker.USER) or " ".join(m.text for m in self.messages))

    @property
    def edited(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(path for message in self.messages for path in message.edited))

    @property
    def read(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(path for message in self.messages for path in message.read))

    @property
    def entry(self) -> Entry:
        """All of it, each message after its speaker's name."""
        parts = [
            attributed(m.speaker, "\n".join(filter(None, (m.command, m.text))))
            for m in self.messages
            if m.text or m.command
        ]
        parts += [
            f"{name}: {', '.join(paths)}"
            for name, paths in (("Read", self.read), ("Edited", self.edited))
            if paths
        ]
        text = "\n".join(parts)
        return Entry(self.id, self.title, text, "history", self.source, self.peer, self.at[:10], "exchange")


class Span(NamedTuple):
    """Where an exchange is in its file."""

    id: str
    at: str
    start: int
    body: int
    end: int


def attributed(speaker: Speaker, text: str) -> str:
    """A text after its speaker's name. Its other lines are indented, so none can pass for someone else's."""
    return f"{LABELS[speaker]}: " + "\n  ".join(line for line in text.splitlines() if line.strip())


def moment(text: str | None) -> str:
    """An ISO 8601 time in UTC, to the second; now, for one that is missing or cannot be read."""
    try:
        when = dt.datetime.fromisoformat(text or "").astimezone(dt.UTC)
    except (ValueError, OverflowError):
        when = dt.datetime.now(dt.UTC)
    return when.isoformat(timespec="seconds")[:19] + "Z"


def spans(data: bytes) -> Iterator[Span]:
    """From the last exchange to the first, since a turn mostly concerns the last."""
    end = before = len(data)
    first = len(BOM_UTF8) if data.startswith(BOM_UTF8) else 0
    while before > first:
        before = start = max(data.rfind(b"\n## ", 0, before) + 1, first)
        if heading := _HEADING.match(data, start):
            day, time, id = (part.decode() for part in heading.groups(b"00:00"))
            yield Span(id.lower(), f"{day}T{(time + ':00')[:8]}Z", start, heading.end(), end)
            end = start


def holds_any(data: bytes, ids: set[str]) -> bool:
    """Whether one of these exchanges is there. Its headings are read only if the id stands somewhere."""
    named = b" ".join(_BRACKETED.findall(data)).decode().lower().split()
    return not ids.isdisjoint(named) and any(span.id in ids for span in spans(data))


def parse(data: bytes, span: Span) -> Exchange:
    parts: list[tuple[str, list[str]]] = []
    for line in _LINE_END.split(data[span.body : span.end].decode(errors="replace")):
        if label := _LABEL.match(line):
            parts.append((label[1].lower(), [label[2]]))
        elif parts:
            parts[-1][1].append(line[1:].removeprefix(" ") if line.startswith(">") else line)
        elif line.strip():  # Typed by hand under the heading.
            parts.append(("user", [line.removeprefix("> ")]))
    messages, command = [], ""
    for name, lines in parts:
        text = markdown.clean("\n".join(lines))
        message = Message(span.id, _SPEAKERS.get(name, Speaker.ASSISTANT), "", span.at, turn=span.id)
        paths = tuple(filter(None, text.split("\n")))
        if name == "read":
            messages.append(replace(message, read=paths))
        elif name == "edited":
            messages.append(replace(message, edited=paths))
        elif name != "command":
            messages.append(replace(message, text=text, command=command))
        command = text if name == "command" else ""
    return Exchange(span.id, span.at, tuple(messages))


def with_messages(data: bytes, session: str, id: str, messages: Sequence[Message]) -> bytes:
    """The file with those of ``messages`` that the exchange ``id`` lacks."""
    own = next((span for span in spans(data) if span.id == id), None) if id.encode() in data else None
    if not (body := _render(messages, parse(data, own).messages if own else ())):
        return data
    if data in (b"", BOM_UTF8):
        data = f"# Session {session}\n{FORMAT_LINE}\n\n".encode()
    place = own.end if own else len(data)
    if not own:
        at = moment(next((message.at for message in messages if message.at), None))
        body = f"## {at[:10]} {at[11:19]} UTC [{id}]\n\n{body}"
        for span in spans(data):
            if span.at <= at:
                break
            place = span.start
    gap = "" if data.endswith((b"\n\n", b"\n\r\n"), 0, place) or not place else "\n\n"
    return data[:place] + markdown.encode_like(data, gap + body) + data[place:]


def rewritten(data: bytes, span: Span, change: Callable[[str], str]) -> bytes:
    """The file with each text and command of one exchange passed through ``change``."""
    old = parse(data, span).messages
    new = [replace(m, text=m.text and change(m.text), command=m.command and change(m.command)) for m in old]
    if new == list(old):
        return data
    if not (body := _render(new, ())):
        return without(data, [span])
    return data[: span.body] + markdown.encode_like(data, f"\n{body}") + data[span.end :]


def without(data: bytes, unwanted: Collection[Span]) -> bytes:
    kept, start = [], 0
    for span in sorted(unwanted, key=lambda span: span.start):
        kept.append(data[start : span.start])
        start = span.end
    return b"".join([*kept, data[start:]])


def _render(messages: Sequence[Message], known: Sequence[Message]) -> str:
    seen: set[tuple[str, ...]] = set()
    for message in known:
        seen.update(_facts(message))
    blocks = []
    for message in messages:
        for fact in _facts(message):
            if fact not in seen:
                seen.add(fact)
                label, text, *command = fact
                if not command:
                    blocks.append(f"**{label}** {text}\n\n")
                else:
                    blocks.append(
                        (_quoted("Command", command[0]) if command[0] else "") + _quoted(label, text)
                    )
    return "".join(blocks)


def _facts(message: Message) -> Iterator[tuple[str, ...]]:
    """A label with a path, or with a text and a command, each as the file would give it back."""
    text, command = _storable(message.text), _storable(message.command)
    if (text or command) and message.speaker in LABELS:
        yield LABELS[message.speaker], text, command
    for label, paths in (("Read", message.read), ("Edited", message.edited)):
        yield from ((label, " ".join(_storable(path).splitlines())) for path in paths if path.strip())


def _storable(text: str) -> str:
    return markdown.clean(_LINE_END.sub("\n", text.encode(errors="replace").decode()).replace("\0", ""))


def _quoted(label: str, text: str) -> str:
    return f"**{label}**\n" + "".join(f"> {line}\n" if line else ">\n" for line in text.split("\n")) + "\n"
