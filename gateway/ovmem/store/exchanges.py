"""The Markdown format of one session's history.

A heading opens an exchange, and a bold label opens a message. Every line of what was said is quoted,
so no text can pass for either. Changes work on bytes, and leave the other exchanges as they are.

Format 2 adds only what a reader of format 1 can pass over: fields after a heading's id, and a kind in
brackets after the label "Assistant". Such a reader takes a plan or a commit for the assistant's words.
"""

import datetime as dt
import re
from bisect import bisect_right
from codecs import BOM_UTF8
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, NamedTuple
from urllib.parse import quote, unquote

from ovmem.model import Entry, Message, Speaker
from ovmem.store import markdown

FORMAT_LINE = "<!-- ovmem history format:2 -->"

LABELS = {
    Speaker.USER: "User",
    Speaker.ASSISTANT: "Assistant",
    Speaker.SUBAGENT: "Subagent",
    Speaker.COMPACTION: "Summary",
    Speaker.FAILURE: "Failed",
    Speaker.SUCCESS: "Worked",
    Speaker.PLAN: "Approved plan",
    Speaker.COMMIT: "Commit",
    Speaker.PULL_REQUEST: "Pull request",
}
SCRIPT, OPTION = "Script", "Chosen option"  # For a prompt, and for words within a turn, that nobody typed.

_FEW = 4  # For more ids, searching the file for each takes longer than reading every heading.
_BLANKS = {label.lower(): Message("", speaker, "") for speaker, label in LABELS.items()} | {
    SCRIPT.lower(): Message("", Speaker.USER, "", typed=False),
    OPTION.lower(): Message("", Speaker.USER, "", typed=False, aside=True),
}
_KINDS = "worked|approved plan|commit|pull request|chosen option"
_KIND = re.compile(rf"({_KINDS})(?: (\S+))?", re.IGNORECASE)
_LABEL = re.compile(
    rf"\*\*Assistant\*\* \((?P<kind>{_KINDS})(?: (?P<ref>\S+))?\) *$"
    r"|\*\*(?P<name>user|script|assistant|subagent|summary|failed|command|read|edited):?\*\*:? ?(?P<text>.*)",
    re.IGNORECASE,
)
_FIELD = re.compile(r"(?<= )(branch|worktree|rewound):(\S+)")
_HEADING = re.compile(rb"## +(\d{4}-\d\d-\d\d)[ T]?(\d\d:\d\d(?::\d\d)?)?[^\n\[]*\[(\w{4,40})\][^\n]*\n?")
_DAMAGED_HEADING = re.compile(rb"## +(?:\d{4}-\d|[^\n]*\[[0-9a-f]{12}\])")
_OWN_LINES = re.compile(rb"(?:\s|# Session \S+|<!-- ovmem history format:\d+ -->)*+")
_UTF_16 = {b"\xff\xfe": "utf-16", b"\xfe\xff": "utf-16", b"#\0": "utf-16-le", b"\0#": "utf-16-be"}
_BRACKETED = re.compile(rb"\[(\w{4,40})\]")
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
    def branch(self) -> str:
        """The git branch on which the turn ended. Empty when that is not known."""
        return _fields(self.messages).get("branch", "")

    @property
    def worktree(self) -> str:
        return _fields(self.messages).get("worktree", "")

    @property
    def rewound(self) -> bool:
        """Whether the user took the turn back. It then ends in an empty message of ``Speaker.REWIND``."""
        return "rewound" in _fields(self.messages)

    @property
    def scripted(self) -> bool:
        """Whether its prompt came from a script or the model, and not from a person."""
        prompts = (m for m in self.messages if m.speaker is Speaker.USER and not m.aside)
        return not next((prompt.typed for prompt in prompts), True)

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
            attributed(m, "\n".join(filter(None, (m.command, m.text))))
            for m in self.messages
            if m.text or m.command
        ]
        parts += [
            f"{name}: {', '.join(paths)}"
            for name, paths in (("Read", self.read), ("Edited", self.edited))
            if paths
        ]
        text = "\n".join(parts)
        return Entry(
            self.id, self.title, text, "history", self.source, self.peer, local_day(self.at), "exchange"
        )


class Span(NamedTuple):
    """Where an exchange is in its file."""

    id: str
    at: str
    start: int
    body: int
    end: int


class _Edit(NamedTuple):
    start: int
    end: int
    at: str  # Orders new exchanges that go to the same place.
    text: str


def label_of(message: Message) -> str:
    """Who said it, or what it is: "User", "Script", "Commit c93e1f4"."""
    if message.speaker is Speaker.USER and not message.typed:
        return OPTION if message.aside else SCRIPT
    ref = message.ref if message.speaker in (Speaker.COMMIT, Speaker.PULL_REQUEST) else ""
    return f"{LABELS[message.speaker]} {''.join(ref.split())}".rstrip()


def attributed(by: Message | Speaker, text: str) -> str:
    """A text after its label. Its other lines are indented, so none can pass for someone else's."""
    label = label_of(by) if isinstance(by, Message) else LABELS[by]
    return f"{label}: " + "\n  ".join(line for line in text.splitlines() if line.strip())


def moment(text: str | None) -> str:
    """An ISO 8601 time in UTC, to the second; now, for one that is missing or cannot be read."""
    try:
        when = dt.datetime.fromisoformat(text or "").astimezone(dt.UTC)
    except (ValueError, OverflowError):
        when = dt.datetime.now(dt.UTC)
    return when.isoformat(timespec="seconds")[:19] + "Z"


def decoded(raw: bytes) -> bytes:
    """A file as UTF-8 with LF or CRLF line ends, which is what the other functions here take."""
    if encoding := _UTF_16.get(raw[:2]):
        start, gap, appended = raw.partition(b"\n\n## ")  # Version 0.2 appended UTF-8 to such a file.
        with suppress(UnicodeError):
            raw = start.decode(encoding).encode() + gap + appended if raw[2:4] != b"\0\0" else raw
    return re.sub(rb"\r(?!\n)", b"\n", raw) if b"\r" in raw and b"\0" not in raw[:8] else raw


def fault(data: bytes) -> str:
    """What cannot be read in a file, as the end of a sentence about it. Empty for a sound one."""
    if not markdown.is_utf8(data):
        return "is neither UTF-8 nor UTF-16, so some of it is not read"
    found = list(spans(data))
    if found and sum(span.end - span.start for span in found) < len(data) - found[-1].start:
        return "has a heading without its date or id, so what follows that is not read"
    if b"\n**" in data[: found[-1].start if found else None] or not (found or is_blank(data)):
        return "has text under no exchange's heading, which is not read"
    return ""


def is_blank(data: bytes) -> bool:
    """Whether a file holds nothing but the lines that we open it with."""
    return bool(_OWN_LINES.fullmatch(data.removeprefix(BOM_UTF8)))


def local_day(at: str) -> str:
    """The date here of a ``moment``; as it stands, for one that was mistyped by hand."""
    try:
        return dt.datetime.fromisoformat(at).astimezone().date().isoformat()
    except (ValueError, OverflowError, OSError):
        return at[:10]


def spans(data: bytes) -> Iterator[Span]:
    """From the last exchange to the first, since a turn mostly concerns the last."""
    end = before = len(data)
    first = markdown.text_start(data)
    while before > first:
        before = start = max(data.rfind(b"\n## ", 0, before) + 1, first)
        if heading := _HEADING.match(data, start):
            day, time, id = (part.decode() for part in heading.groups(b"00:00"))
            yield Span(id.lower(), f"{day}T{(time + ':00')[:8]}Z", start, heading.end(), end)
        if heading or _DAMAGED_HEADING.match(data, start):  # That is no part of the exchange before it.
            end = start


def holds_any(data: bytes, ids: set[str]) -> bool:
    """Whether one of these exchanges is there. Its headings are read only if the id stands somewhere."""
    named = b" ".join(_BRACKETED.findall(data)).decode().lower().split()
    return not ids.isdisjoint(named) and any(span.id in ids for span in spans(data))


def parse(data: bytes, span: Span) -> Exchange:
    parts: list[tuple[str, str, list[str]]] = []
    for line in _LINE_END.split(data[span.body : span.end].decode(errors="replace")):
        if label := _LABEL.match(line):
            parts.append(
                ((label["kind"] or label["name"]).lower(), label["ref"] or "", [label["text"] or ""])
            )
        elif parts:
            parts[-1][2].append(line[1:].removeprefix(" ") if line.startswith(">") else line)
        elif line.strip():  # Typed by hand under the heading.
            parts.append(("user", "", [line.removeprefix("> ")]))
    fields = _heading_fields(data, span)
    branch, worktree = fields.get("branch", ""), fields.get("worktree", "")

    def message(blank: Message, **content: Any) -> Message:
        return replace(
            blank, id=span.id, at=span.at, turn=span.id, branch=branch, worktree=worktree, **content
        )

    messages, command = [], ""
    for name, ref, lines in parts:
        text = markdown.clean("\n".join(lines))
        if name in _BLANKS:
            messages.append(message(_BLANKS[name], text=text, command=command, ref=ref))
        elif name != "command":
            messages.append(message(_BLANKS["assistant"], **{name: tuple(filter(None, text.split("\n")))}))
        command = text if name == "command" else ""
    if "rewound" in fields:
        messages.append(message(Message("", Speaker.REWIND, "")))
    return Exchange(span.id, span.at, tuple(messages))


def with_messages(data: bytes, session: str, id: str, messages: Sequence[Message]) -> bytes:
    """The file with those of ``messages`` that the exchange ``id`` lacks, and with their heading fields."""
    return with_turns(data, session, {id: messages})


def with_turns(data: bytes, session: str, turns: Mapping[str, Sequence[Message]]) -> bytes:
    """The same for many exchanges, in one pass. A new one takes its place in the order of time."""
    old = f"# Session {session}\n{FORMAT_LINE}\n\n".encode() if data in (b"", BOM_UTF8) else data
    times = {id: moment(next((each.at for each in own if each.at), None)) for id, own in turns.items()}
    present = _spans_back_to(old, times)
    by_id, starts = {span.id: span for span in present}, [*(span.start for span in present), len(old)]
    edits: list[_Edit] = []
    for id, messages in turns.items():
        own, fields = by_id.get(id), _fields(messages)
        body = _render(messages, parse(old, own).messages if own else ())
        if own and (heading := _heading_with(old, own, fields)):
            edits.append(_Edit(own.start, own.body, "", heading))
        if own and body:
            edits.append(_Edit(own.end, own.end, "", body))
        elif body:
            place = starts[bisect_right(present, at := times[id], key=lambda span: span.at)]
            edits.append(
                _Edit(place, place, at, f"## {at[:10]} {at[11:19]} UTC [{id}]{_written(fields)}\n\n{body}")
            )
    new, done = bytearray(), 0
    for edit in sorted(edits, key=lambda edit: edit[:3]):
        new += old[done : edit.start]
        gap = "" if not new or new.endswith((b"\n\n", b"\n\r\n")) or edit.end > edit.start else "\n\n"
        new += markdown.encode_like(old, gap + edit.text)
        done = edit.end
    return bytes(new) + old[done:] if edits else data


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


def _spans_back_to(data: bytes, times: Mapping[str, str]) -> list[Span]:
    """In the file's order, from the earliest that has one of these ids or times. Mostly that is the last."""
    wanted = {id for id in times if len(times) > _FEW or id.encode() in data}
    earliest, found = min(times.values(), default=""), []
    for span in spans(data):
        found.append(span)
        wanted.discard(span.id)
        if not wanted and span.at <= earliest:
            break
    return found[::-1]


def _fields(messages: Sequence[Message]) -> dict[str, str]:
    """What an exchange's heading says of these messages. The last that knows its place gives it."""
    fields: dict[str, str] = {}
    for message in messages:
        rewound = "yes" if message.speaker is Speaker.REWIND else ""
        known = {"branch": message.branch, "worktree": message.worktree, "rewound": rewound}
        fields |= {name: value for name, value in known.items() if value}
    return fields


def _heading_fields(data: bytes, span: Span) -> dict[str, str]:
    heading = data[span.start : span.body].decode(errors="replace")
    return {name: unquote(value) for name, value in _FIELD.findall(heading)}


def _heading_with(data: bytes, span: Span, fields: dict[str, str]) -> str:
    """An exchange's heading with these fields. Empty if it has them already."""
    old = _heading_fields(data, span)
    rest = _FIELD.sub("", data[span.start : span.body].decode(errors="replace")).rstrip()
    return "" if old | fields == old else f"{rest}{_written(old | fields)}\n"


def _written(fields: dict[str, str]) -> str:
    return "".join(f" {name}:{quote(value, '/:@+', errors='replace')}" for name, value in fields.items())


def _render(messages: Sequence[Message], known: Sequence[Message]) -> str:
    seen = {block for message in known for block in _blocks(message)}
    blocks = dict.fromkeys(block for message in messages for block in _blocks(message))
    return "".join(block for block in blocks if block not in seen)


def _blocks(message: Message) -> Iterator[str]:
    """A message as it is written: its command with its text, then each path."""
    text, command = _storable(message.text), _storable(message.command)
    if (text or command) and message.speaker in LABELS:
        label = label_of(message)
        label = f"**Assistant** ({label})" if _KIND.fullmatch(label) else f"**{label}**"
        yield (command and _quoted("**Command**", command)) + _quoted(label, text)
    for label, paths in (("Read", message.read), ("Edited", message.edited)):
        yield from (
            f"**{label}** {' '.join(_storable(path).splitlines())}\n\n" for path in paths if path.strip()
        )


def _storable(text: str) -> str:
    return markdown.clean(_LINE_END.sub("\n", text.encode(errors="replace").decode()).replace("\0", ""))


def _quoted(label: str, text: str) -> str:
    lines = text.split("\n") if text else []
    return f"{label}\n" + "".join(f"> {line}\n" if line else ">\n" for line in lines) + "\n"
