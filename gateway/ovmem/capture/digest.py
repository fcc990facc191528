"""A session's diary entry, kept up as the session goes: what was asked, how it ended, which files."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import PurePath

from ovmem.capture.policy import Verdict
from ovmem.config import Config
from ovmem.masking import mask

FIRST_ASKS, LAST_ASKS = 4, 8
MAX_FILES = 20
ASK_CHARS, ENDING_CHARS, TITLE_CHARS = 200, 500, 70


@dataclass
class Digest:
    started: str = ""  # ISO 8601
    asked: list[str] = field(default_factory=list)
    ended: str = ""
    files: list[str] = field(default_factory=list)
    hushed: bool = False  # Until the next prompt: a reply about a forgotten memory would bring it back.

    def add(self, verdicts: Iterable[Verdict], config: Config) -> None:
        for verdict in verdicts:
            self.started = self.started or verdict.said.at or ""
            if verdict.said.role == "assistant":
                self.end(verdict.text)
            elif verdict.text:
                self.asked.append(_line(verdict.text, ASK_CHARS))
                del self.asked[FIRST_ASKS:-LAST_ASKS]
                self.hushed = False
            for path in map(PurePath, verdict.said.files):
                root = config.project.root or config.project.cwd
                shown = path.relative_to(root) if path.is_relative_to(root) else path
                name = _line(mask(str(shown), config.secrets), ASK_CHARS)
                self.files = [*(known for known in self.files if known != name), name][-MAX_FILES:]

    def end(self, reply: str) -> None:
        if reply and not self.hushed:
            self.ended = _line(reply, ENDING_CHARS)

    def forget(self, text: str) -> bool:
        """Whether it was there."""
        before = self.text()
        self.asked = [ask for ask in self.asked if not repeats(ask, text)]
        self.ended = "" if repeats(self.ended, text) else self.ended
        self.hushed = True
        return self.text() != before

    def title(self) -> str:
        return _line(self.asked[0], TITLE_CHARS) if self.asked else "Session"

    def text(self) -> str:
        lines = [f"Asked: {ask}" for ask in self.asked]
        lines += [f"Ended: {self.ended}"] if self.ended else []
        lines += [f"Files: {', '.join(self.files)}"] if self.files else []
        return "\n".join(f"- {line}" for line in lines)


def repeats(line: str, text: str) -> bool:
    """Whether ``line`` holds ``text``, or as much of its start as fitted."""
    line, text = _plain(line), _plain(text).rstrip(".。!")
    return bool(text) and (text in line or (line.endswith("…") and text[:60] in line))


def _plain(text: str) -> str:
    return " ".join(text.casefold().split())


def _line(text: str, limit: int) -> str:
    line = " ".join(text[: limit * 4].split())
    return line if len(line) <= limit else line[: limit - 1] + "…"
