"""The text of one diary entry: what a session was asked, what it concluded, and which files it touched.

The file is the record, so an entry is only ever changed from what it says now. Its comment has the turn and
a checksum of each line that we wrote. A line that a person has edited no longer fits its checksum, and is
theirs: we neither drop it nor write it again.
"""

import re
import zlib
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

from ovmem.model import Message, Speaker, repeats_start
from ovmem.store.markdown import Section
from ovmem.text import terms
from ovmem.text.typed import one_line

ASKED, ENDED, FILES, HISTORY = "- Asked: ", "- Ended: ", "- Files: ", "- History: "
SUMMARY, SUMMARY_LINE = "- Summary by the model ", "  - "
TAKEN_BACK = "- Taken back: "
FORGOTTEN = "(forgotten)"
FIRST_ASKS, LAST_ASKS, CONCLUSIONS = 4, 8, 4
MAX_FILES, MAX_CHECKSUMS = 20, 40
ASK_CHARS, ENDING_CHARS, TITLE_CHARS = 200, 400, 70
CONCLUDING_TERMS = 6  # A reply with fewer, in a turn that changed no file, concludes nothing.

_THANKS = re.compile(
    r"(?i).{0,30}(?:thank|thx|cheers|bye\b|good ?night|see you|谢|辛苦|再见|danke|merci|gracias)"
)
_TIME = re.compile(r"\d\d:\d\d — ")
_LABELS = (ASKED, ENDED, TAKEN_BACK, SUMMARY_LINE, "- ", "")


class _Line(NamedTuple):
    text: str
    turn: str | None = None  # None unless we wrote it for a turn.

    @property
    def key(self) -> str:
        """How the entry's comment names it."""
        return f"{self.turn}.{_checksum(self.text)}"


@dataclass
class Account:
    time: str  # HH:MM
    title: str = ""
    _lines: list[_Line] = field(default_factory=list)
    _edited: list[str] = field(default_factory=list)  # The keys of our lines that a person has changed.

    @classmethod
    def parse(cls, section: Section) -> "Account":
        timed = _TIME.match(heading := section.title)
        keys, lines = [key for key in section.fields.get("lines", "").split(",") if "." in key], []
        for text in ("" if section.text == heading else section.text).split("\n"):
            if key := next((key for key in keys if key.endswith(f".{_checksum(text)}")), None):
                keys.remove(key)
            lines.append(_Line(text, key and key.partition(".")[0]))
        return cls(heading[:5] if timed else "", heading[timed.end() if timed else 0 :], lines, keys)

    @property
    def heading(self) -> str:
        return " — ".join(filter(None, (self.time, self.title or "Session")))

    @property
    def lines(self) -> list[str]:
        return [line.text for line in self._lines]

    @property
    def keys(self) -> list[str]:
        """For the entry's comment: ``TURN.CHECKSUM`` of each line that we wrote."""
        return [*self._edited, *(line.key for line in self._lines if line.turn is not None)][-MAX_CHECKSUMS:]

    @property
    def turns(self) -> set[str]:
        return {key.partition(".")[0] for key in self.keys}

    @property
    def summary(self) -> list[str]:
        return [line.removeprefix(SUMMARY_LINE) for line in self.lines[self._summary_lines()][1:]]

    @property
    def session(self) -> str:
        """The name of its history; empty if it has none."""
        return next((line.rpartition(" ")[2] for line in self.lines if line.startswith(HISTORY)), "")

    def is_empty(self) -> bool:
        return all(line.startswith((FILES, HISTORY)) or not line for line in self.lines)

    def add(self, messages: Iterable[Message]) -> None:
        edited_in: set[str] = set()
        for message in messages:
            if message.edited:
                edited_in.add(message.turn)
            if message.speaker is Speaker.USER and message.text:
                self.title = self.title or one_line(message.text, TITLE_CHARS)
                if (
                    line := _Line(ASKED + one_line(message.text, ASK_CHARS), message.turn)
                ).key not in self.keys:
                    self._lines.insert(self._place_of(FILES, HISTORY), line)
                self._drop(self._ours(ASKED)[FIRST_ASKS:-LAST_ASKS])
            elif message.speaker is Speaker.ASSISTANT and message.text and self.title:
                self._conclude(message, changed_files=message.turn in edited_in)
            elif message.speaker is Speaker.REWIND:
                self._take_back(message.turn)
            if paths := (*message.read, *message.edited):
                self._list_files(
                    [*(name for name in self._files() if name not in paths), *dict.fromkeys(paths)]
                )

    def name_history(self, session: str) -> None:
        if not self.session:
            self._lines.append(_Line(f"{HISTORY}ovmem sessions {session}"))

    def set_summary(self, model: str, sentences: list[str]) -> None:
        texts = [f"{SUMMARY}{model}:", *(SUMMARY_LINE + sentence for sentence in sentences)]
        self._lines[self._summary_lines()] = map(_Line, texts)

    def lines_of(self, turns: Collection[str]) -> list[str]:
        """The lines that we wrote for these turns."""
        return [line.text for line in self._lines if line.turn in turns]

    def clear(self) -> None:
        self._lines.clear()

    def drop_turns(self, turns: Collection[str]) -> bool:
        """Remove their lines. Whether it had any."""
        had_any = any(turn in turns for turn in self.turns)
        self._erase([line for line in self._lines if line.turn in turns])
        return had_any

    def keep_files(self, paths: Collection[str]) -> None:
        self._list_files([name for name in self._files() if name in paths])

    def drop_from_summary(self, is_unwanted: Callable[[str], bool]) -> None:
        self._erase([line for line in self._lines[self._summary_lines()][1:] if is_unwanted(line.text)])

    def rewrite(self, change: Callable[[str], str]) -> None:
        """Pass the words of each line through ``change``. A line that is left with none is dropped."""
        title = self.title
        for line in list(self._lines):
            label = next(each for each in _LABELS if line.text.startswith(each))
            if (changed := change(words := line.text.removeprefix(label))) != words:
                if changed:
                    self._lines.insert(self._lines.index(line), line._replace(text=label + changed))
                self._erase([line])
        if self.title != title or (title and not change(title)):
            asks = (line.removeprefix(ASKED) for line in self.lines if line.startswith(ASKED))
            self.title = one_line(next(asks, FORGOTTEN), TITLE_CHARS)

    def _conclude(self, reply: Message, *, changed_files: bool) -> None:
        """A turn's last reply is its conclusion. A slight one stands only until there is a better."""
        line, ours = _Line(ENDED + one_line(reply.text, ENDING_CHARS), reply.turn), self._ours(ENDED)
        if line.key in self.keys:
            return
        earlier, asks = self._ours(ENDED, reply.turn), [each.text for each in self._ours(ASKED, reply.turn)]
        slight = [each for each in ours if _weight(each.text) < CONCLUDING_TERMS]
        if not (changed_files or _weight(line.text) >= CONCLUDING_TERMS):
            if len(slight) < len(ours) or (ours and not earlier and sum(map(_weight, asks)) < 2):
                return
        elif ours and asks and not changed_files and all(map(_is_small_talk, asks)):
            return
        self._drop(earlier + slight)
        self._lines.insert(self._place_of(FILES, HISTORY), line)
        self._drop(self._ours(ENDED)[:-CONCLUSIONS])

    def _take_back(self, turn: str) -> None:
        """The user rewound the turn, so its conclusion must not read as done."""
        self._drop(self._ours(ENDED, turn))
        for line in self._ours(ASKED, turn):
            self._lines[self._lines.index(line)] = _Line(TAKEN_BACK + line.text.removeprefix(ASKED), turn)
        self._drop(self._ours(TAKEN_BACK)[:-CONCLUSIONS])

    def _files(self) -> list[str]:
        listed = (line.removeprefix(FILES) for line in self.lines if line.startswith(FILES))
        return [name for names in listed for name in names.split(", ")]

    def _list_files(self, names: list[str]) -> None:
        at = self._place_of(FILES, HISTORY)
        self._drop([line for line in self._lines if line.text.startswith(FILES)])
        if names:
            self._lines.insert(at, _Line(FILES + ", ".join(names[-MAX_FILES:])))

    def _ours(self, label: str, turn: str | None = None) -> list[_Line]:
        ours = (line for line in self._lines if line.turn is not None and line.text.startswith(label))
        return [line for line in ours if turn in (None, line.turn)]

    def _drop(self, lines: list[_Line]) -> None:
        self._lines = [line for line in self._lines if line not in lines]

    def _erase(self, lines: list[_Line]) -> None:
        """Drop lines, and with them a title that quotes one and the heading of an emptied summary."""
        asks = (line.text.removeprefix(ASKED).removeprefix(TAKEN_BACK) for line in lines)
        if any(repeats_start(self.title, ask) for ask in asks):
            self.title = FORGOTTEN
        self._drop(lines)
        if lines and len(summary := self._lines[self._summary_lines()]) == 1:
            self._drop(summary)

    def _place_of(self, *labels: str) -> int:
        """Of the first line that has one of these labels, or else the end."""
        return next((at for at, line in enumerate(self.lines) if line.startswith(labels)), len(self._lines))

    def _summary_lines(self) -> slice:
        """With their heading. A new summary comes first."""
        if (start := self._place_of(SUMMARY)) == len(self._lines):
            return slice(0, 0)
        after = (at for at, line in enumerate(self.lines) if at > start and not line.startswith(SUMMARY_LINE))
        return slice(start, next(after, None))


def _checksum(line: str) -> str:
    return f"{zlib.crc32(line.rstrip().encode(errors='replace')) & 0xFFFF:04x}"


def _is_small_talk(ask: str) -> bool:
    return bool(_THANKS.match(ask, len(ASKED))) and _weight(ask) < 3


@lru_cache(maxsize=32)
def _weight(line: str) -> int:
    """How many telling words a line has. Chinese gives about three terms for one."""
    found = set(terms.whole_terms(line.partition(": ")[2])) - terms.everyday_terms()
    return sum(1 if terms.is_cjk(term) else 3 for term in found) // 3
