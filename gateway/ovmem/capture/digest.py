"""A session's diary entry, kept up as the session goes: what was asked, how it ended, which files."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import PurePath

from ovmem.capture.policy import Verdict
from ovmem.config import Config
from ovmem.text import terms
from ovmem.text.masking import mask

FIRST_ASKS, LAST_ASKS = 4, 8
MAX_FILES = 20
ASK_CHARS, ENDING_CHARS, TITLE_CHARS = 200, 500, 70
# What a summary's call may be given: of one message, and in all.
PENDING_LINE_CHARS, PENDING_CHARS = 3_000, 24_000
ECHO_SHARE = 0.6
USER, ASSISTANT = "User: ", "Assistant: "


@dataclass
class Digest:
    started: str = ""  # ISO 8601
    asked: list[str] = field(default_factory=list)
    ended: str = ""
    files: list[str] = field(default_factory=list)
    hushed: bool = False  # Until the next prompt: a reply about a forgotten memory would bring it back.
    pending: list[str] = field(default_factory=list)  # Said since the last summary, while those are on.
    summary: list[str] = field(default_factory=list)  # Sentences, by the model `summary_by`.
    summary_by: str = ""
    summary_tries: int = 0  # Calls that have been made for `pending`.
    made: list[str] = field(default_factory=list)  # A hash of each memory that a summary has proposed.

    def add(self, verdicts: Iterable[Verdict], config: Config, *, to_summarise: bool = False) -> None:
        for verdict in verdicts:
            self.started = self.started or verdict.said.at or ""
            if verdict.said.role == "assistant":
                self.end(verdict.text, to_summarise=to_summarise)
            elif verdict.text:
                self.asked.append(_line(verdict.text, ASK_CHARS))
                del self.asked[FIRST_ASKS:-LAST_ASKS]
                self.hushed = False
                if to_summarise:
                    self._keep(USER, verdict.text)
            for path in map(PurePath, verdict.said.files):
                root = config.project.root or config.project.cwd
                shown = path.relative_to(root) if path.is_relative_to(root) else path
                name = _line(mask(str(shown), config.secrets), ASK_CHARS)
                self.files = [*(known for known in self.files if known != name), name][-MAX_FILES:]

    def end(self, reply: str, *, to_summarise: bool = False) -> None:
        if reply and not self.hushed:
            self.ended = _line(reply, ENDING_CHARS)
            if to_summarise:
                self._keep(ASSISTANT, reply)

    def awaits_summary(self) -> bool:
        return any(line.startswith(USER) for line in self.pending)

    def forget(self, text: str) -> bool:
        """Whether it was there."""
        before = self.text(), self.pending
        self.asked = [ask for ask in self.asked if not repeats(ask, text)]
        self.ended = "" if repeats(self.ended, text) else self.ended
        self.pending = [line for line in self.pending if not echoes(line, text)]
        self.summary = [line for line in self.summary if not echoes(line, text)]
        self.hushed = True
        return (self.text(), self.pending) != before

    def title(self) -> str:
        return _line(self.asked[0], TITLE_CHARS) if self.asked else "Session"

    def text(self) -> str:
        lines = (
            ["\n  - ".join([f"Summary by the model {self.summary_by}:", *self.summary])]
            if self.summary
            else []
        )
        lines += [f"Asked: {ask}" for ask in self.asked]
        lines += [f"Ended: {self.ended}"] if self.ended else []
        lines += [f"Files: {', '.join(self.files)}"] if self.files else []
        return "\n".join(f"- {line}" for line in lines)

    def _keep(self, speaker: str, text: str) -> None:
        line = speaker + _line(text, PENDING_LINE_CHARS)
        if line not in self.pending[-8:]:  # A last reply comes with Stop, and again from the transcript.
            self.pending.append(line)
        # The assistant's earlier words give way first; then the user's, but not those that set the task.
        while sum(map(len, self.pending)) > PENDING_CHARS:
            replies = (at for at, kept in enumerate(self.pending[:-2]) if kept.startswith(ASSISTANT))
            del self.pending[next(replies, 1)]


def echoes(line: str, text: str) -> bool:
    """Whether ``line`` repeats ``text`` or has most of its terms, as a model's rewording does."""
    wanted = set(terms.terms(text))
    return repeats(line, text) or len(wanted & set(terms.terms(line))) > ECHO_SHARE * len(wanted)


def repeats(line: str, text: str) -> bool:
    """Whether ``line`` holds ``text``, or as much of its start as fitted."""
    line, text = _plain(line), _plain(text).rstrip(".。!")
    return bool(text) and (text in line or (line.endswith("…") and text[:60] in line))


def _plain(text: str) -> str:
    return " ".join(text.casefold().split())


def _line(text: str, limit: int) -> str:
    line = " ".join(text[: limit * 4].split())
    return line if len(line) <= limit else line[: limit - 1] + "…"
