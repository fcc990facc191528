"""The text of one diary entry: what a session was asked, what it concluded, and which files it touched.

The file is the record, so an entry is only ever changed from what it says now. Its comment marks each line
that we wrote with its turn and a checksum. A line that a person has edited no longer fits its mark, and is
theirs: we neither drop it nor write it again.
"""

import re
import zlib
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field
from functools import lru_cache

from ovmem.model import Message, Speaker, repeats_start
from ovmem.text import terms
from ovmem.text.typed import one_line

ASKED, ENDED, FILES, HISTORY = "- Asked: ", "- Ended: ", "- Files: ", "- History: "
SUMMARY, SUMMARY_LINE = "- Summary by the model ", "  - "
TAKEN_BACK = "- Taken back: "
FORGOTTEN = "(forgotten)"
FIRST_ASKS, LAST_ASKS, CONCLUSIONS = 4, 8, 4
MAX_FILES, MAX_MARKS = 20, 40
ASK_CHARS, ENDING_CHARS, TITLE_CHARS = 200, 400, 70
CONCLUDING_TERMS = 6  # A reply with fewer, in a turn that changed no file, concludes nothing.

_THANKS = re.compile(
    r"(?i).{0,30}(?:thank|thx|cheers|bye\b|good ?night|see you|谢|辛苦|再见|danke|merci|gracias)"
)
_TIME = re.compile(r"\d\d:\d\d — ")


@dataclass
class Account:
    time: str  # HH:MM
    title: str = ""
    lines: list[str] = field(default_factory=list)
    marks: list[tuple[str, str]] = field(default_factory=list)  # A turn's id, and a line's checksum.

    @classmethod
    def parse(cls, heading: str, text: str, marks: str) -> "Account":
        timed = _TIME.match(heading)
        pairs = [(turn, mark) for turn, _, mark in (each.partition(".") for each in marks.split(",")) if mark]
        return cls(
            heading[:5] if timed else "", heading[timed.end() if timed else 0 :], text.split("\n"), pairs
        )

    @property
    def heading(self) -> str:
        return " — ".join(filter(None, (self.time, self.title or "Session")))

    @property
    def marks_field(self) -> str:
        return ",".join(f"{turn}.{mark}" for turn, mark in self.marks[-MAX_MARKS:])

    @property
    def summary(self) -> list[str]:
        start, end = self._summary_span()
        return [line.removeprefix(SUMMARY_LINE) for line in self.lines[start + 1 : end]]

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
                self._insert(ASKED + one_line(message.text, ASK_CHARS), message.turn)
                self._drop(self._ours(ASKED)[FIRST_ASKS:-LAST_ASKS])
            elif message.speaker is Speaker.ASSISTANT and message.text and self.title:
                self._conclude(message, changed_files=message.turn in edited_in)
            elif message.speaker is Speaker.REWIND:
                self._take_back(message.turn)
            if paths := (*message.read, *message.edited):
                self._touch(paths)

    def name_history(self, session: str) -> None:
        if not any(line.startswith(HISTORY) for line in self.lines):
            self.lines.append(f"{HISTORY}ovmem sessions {session}")

    def set_summary(self, model: str, sentences: list[str]) -> None:
        start, end = self._summary_span()
        self.lines[start:end] = [f"{SUMMARY}{model}:", *(SUMMARY_LINE + sentence for sentence in sentences)]

    def lines_of(self, turns: Collection[str]) -> list[str]:
        """The lines that we wrote for these turns."""
        marks = {mark for turn, mark in self.marks if turn in turns}
        return [line for line in self.lines if _mark(line) in marks]

    def drop_turns(self, turns: Collection[str], only: Callable[[str], bool] = bool) -> bool:
        """Remove their lines, or ``only`` some. Whether it had any."""
        theirs = [pair for pair in self.marks if pair[0] in turns]
        for pair in theirs:
            if (line := next((each for each in self.lines if _mark(each) == pair[1]), "")) and only(line):
                # Another turn may have the same words, and its mark must be the one that stays.
                self.marks.remove(pair)
                others = list(self.marks)
                self._erase([line])
                self.marks = others
        return bool(theirs)

    def keep_files(self, paths: Collection[str]) -> None:
        for line in [each for each in self.lines if each.startswith(FILES)]:
            kept = [name for name in line.removeprefix(FILES).split(", ") if name in paths]
            at = self.lines.index(line)
            self.lines[at : at + 1] = [FILES + ", ".join(kept)] if kept else []

    def drop_from_summary(self, echoes: Callable[[str], bool]) -> None:
        start, end = self._summary_span()
        self._erase([line for line in self.lines[start + 1 : end] if echoes(line)])

    def rewrite(self, change: Callable[[str], str]) -> None:
        """Pass the words of each line through ``change``. A line that is left with none is dropped."""
        for line in list(self.lines):
            label = next(
                (each for each in (ASKED, ENDED, TAKEN_BACK, SUMMARY_LINE, "- ") if line.startswith(each)), ""
            )
            if (changed := change(words := line.removeprefix(label))) != words:
                if changed:
                    self.lines.insert(self.lines.index(line), label + changed)
                    self.marks += [
                        (turn, _mark(label + changed)) for turn, m in self.marks if m == _mark(line)
                    ]
                self._erase([line])
        if self.title and not change(self.title):
            self.title = FORGOTTEN

    def _conclude(self, reply: Message, *, changed_files: bool) -> None:
        """A turn's last reply is its conclusion. A slight one stands only until there is a better."""
        line, ours = ENDED + one_line(reply.text, ENDING_CHARS), self._ours(ENDED)
        if (reply.turn, _mark(line)) in self.marks:
            return
        earlier = self._ours(ENDED, reply.turn)
        slight = [each for each in ours if _weight(each) < CONCLUDING_TERMS]
        if not (changed_files or _weight(line) >= CONCLUDING_TERMS):
            asks = self._ours(ASKED, reply.turn)
            if len(slight) < len(ours) or (ours and not earlier and sum(map(_weight, asks)) < 2):
                return
        elif ours and not changed_files and self._is_small_talk(reply.turn):
            return
        self._drop(earlier + slight)
        self._insert(line, reply.turn)
        self._drop(self._ours(ENDED)[:-CONCLUSIONS])

    def _take_back(self, turn: str) -> None:
        """The user rewound the turn, so its conclusion must not read as done."""
        self._drop(self._ours(ENDED, turn))
        for line in self._ours(ASKED, turn):
            self.lines[self.lines.index(line)] = relabelled = TAKEN_BACK + line.removeprefix(ASKED)
            self.marks[self.marks.index((turn, _mark(line)))] = turn, _mark(relabelled)
        self._drop(self._ours(TAKEN_BACK)[:-CONCLUSIONS])

    def _is_small_talk(self, turn: str) -> bool:
        asks = self._ours(ASKED, turn)
        return bool(asks) and all(_THANKS.match(ask, len(ASKED)) and _weight(ask) < 3 for ask in asks)

    def _insert(self, line: str, turn: str) -> None:
        if (turn, _mark(line)) not in self.marks and (turn or line not in self.lines):
            closing = (at for at, each in enumerate(self.lines) if each.startswith((FILES, HISTORY)))
            self.lines.insert(next(closing, len(self.lines)), line)
            self.marks.append((turn, _mark(line)))

    def _touch(self, paths: tuple[str, ...]) -> None:
        at = next(
            (at for at, line in enumerate(self.lines) if line.startswith((FILES, HISTORY))), len(self.lines)
        )
        listed = at < len(self.lines) and self.lines[at].startswith(FILES)
        known = self.lines[at].removeprefix(FILES).split(", ") if listed else []
        names = [*(name for name in known if name not in paths), *dict.fromkeys(paths)]
        self.lines[at : at + listed] = [FILES + ", ".join(names[-MAX_FILES:])]

    def _ours(self, label: str, turn: str | None = None) -> list[str]:
        marks = {mark for own, mark in self.marks if turn in (None, own)}
        return [line for line in self.lines if line.startswith(label) and _mark(line) in marks]

    def _drop(self, lines: list[str]) -> None:
        """Each once: two turns may have the same words."""
        for line in dict.fromkeys(lines):
            self.lines.remove(line)
            mark = _mark(line)
            if pair := next((pair for pair in self.marks if pair[1] == mark), None):
                self.marks.remove(pair)

    def _erase(self, lines: list[str]) -> None:
        if any(
            repeats_start(self.title, line.removeprefix(ASKED).removeprefix(TAKEN_BACK)) for line in lines
        ):
            self.title = FORGOTTEN
        self._drop(lines)
        start, end = self._summary_span()
        if end == start + 1:
            del self.lines[start]

    def _summary_span(self) -> tuple[int, int]:
        start = next((at for at, line in enumerate(self.lines) if line.startswith(SUMMARY)), None)
        if start is None:
            return 0, 0
        after = (
            at for at in range(start + 1, len(self.lines)) if not self.lines[at].startswith(SUMMARY_LINE)
        )
        return start, next(after, len(self.lines))


def _mark(line: str) -> str:
    return f"{zlib.crc32(line.rstrip().encode(errors='replace')) & 0xFFFF:04x}"


@lru_cache(maxsize=32)
def _weight(line: str) -> int:
    """How many telling words a line has. Chinese gives about three terms for one."""
    found = set(terms.terms(line.partition(": ")[2])) - terms.everyday_terms()
    return sum(1 if terms.is_cjk(term) else 3 for term in found if not term.endswith(terms.START)) // 3
