"""What the history knows of a failed command: the cause that was stated, and the command that then worked.

No model is asked, since a tool call is waiting.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import takewhile
from typing import NamedTuple

from ovmem.model import Message, Speaker
from ovmem.recall.excerpts import as_entry, unformatted
from ovmem.recall.past import Held, Past
from ovmem.recall.ranking import Ranked
from ovmem.store.exchanges import Exchange, attributed
from ovmem.store.history_index import Row
from ovmem.store.passages import cut, without_narration
from ovmem.text import cues
from ovmem.text.commands import is_similar
from ovmem.text.failures import error_lines, is_same_error, signatures
from ovmem.text.patterns import Lazy
from ovmem.text.typed import one_line

READ = 12  # So many of the latest exchanges with a like error are read.
COMMON = 3  # An error that so many exchanges had is one that any edit can cause.
REMARKS = 3  # So many of the agent's messages after a failure may explain it.
STUMBLE_SESSIONS = 3
MOST_STUMBLES = 2
ANY_ERROR = "error failed test file line"  # Words that say nothing of which error is meant.
LINE_CHARS, WORKED_CHARS = 100, 200

_DOCUMENT = Lazy(r"(?s)<<.*")  # A commit's message, as a rule.
_CODE = Lazy(r"`([^`\n]{5,})`")


class Remedy(NamedTuple):
    row: Row
    exchange: Exchange
    failure: Message
    cause: str
    worked: str

    @property
    def key(self) -> str:
        return f"error:{min(signatures(self.failure.text))}"

    def text(self) -> str:
        error = next(iter(error_lines(self.failure.text)), "")
        parts = (
            (
                Speaker.FAILURE,
                "\n".join(one_line(each, LINE_CHARS) for each in (self.failure.command, error)),
            ),
            (Speaker.ASSISTANT, self.cause),
            (Speaker.SUCCESS, one_line(_DOCUMENT.sub("…", self.worked), WORKED_CHARS)),
        )
        return "\n".join(attributed(speaker, text) for speaker, text in parts if text.strip())


def for_failure(past: Past, error: str, held: Held) -> list[Ranked]:
    """What happened when a command last printed this error, after whatever took that back."""
    own = held.numbers(past.reader)
    remedies = [each for each in _remedies(past, error) if each.row.number not in own]
    if not remedies or any(each.key in held.passages for each in remedies):
        return []
    words = cues.subject_words(error)

    def likeness(remedy: Remedy) -> tuple[float, bool]:
        """Errors that start alike may differ in their details. Among equals, the latest wins."""
        shared = words & cues.subject_words(remedy.failure.text)
        return round(len(shared) / (len(words) or 1) * 3), bool(remedy.cause)

    remedy = max(remedies, key=likeness)
    later = past.corrections(remedy.row, remedy.cause, held) if remedy.cause else []
    entry = as_entry(remedy.exchange, remedy.text())
    item = Ranked(entry, 1.0, {}, "whole", exchange=remedy.exchange, passages=(remedy.key,))
    return [*later, replace(item, changed_in=later[0].entry.id if later else None)]


def stumbles(past: Past) -> list[tuple[int, Remedy]]:
    """The errors that several sessions met and got past with another command, each with their number."""
    reader, found = past.reader, list[tuple[int, Remedy]]()
    overcome = reader.keys("overcome:")
    counts = reader.key_counts(key.replace("overcome:", "error:") for key in overcome)
    for key in sorted(counts, key=counts.__getitem__, reverse=True)[: 3 * MOST_STUMBLES]:
        sessions = len({row.session for row in reader.newest(100, keys=[key])})
        if sessions >= STUMBLE_SESSIONS and 3 * overcome[key.replace("error:", "overcome:")] >= counts[key]:
            remedies = [
                remedy
                for row in reader.newest(READ, keys=[key.replace("error:", "overcome:")])
                for remedy in _in_exchange(past, row)
                if remedy.worked and key.removeprefix("error:") in signatures(remedy.failure.text)
            ]
            remedy = next((each for each in remedies if each.cause), next(iter(remedies), None))
            if remedy and not any(is_same_error(remedy.failure.text, each.failure.text) for _, each in found):
                found.append((sessions, remedy))
    return found[:MOST_STUMBLES]


def _remedies(past: Past, error: str) -> Iterator[Remedy]:
    """The latest first. The cause of a common error counts only if it names something in this output."""
    own = signatures(error)
    counts = past.reader.key_counts(f"error:{each}" for each in own)
    for row in past.reader.newest(READ, keys=counts) if counts else ():
        for remedy in _in_exchange(past, row):
            theirs = signatures(remedy.failure.text)
            is_rare = any(counts.get(f"error:{each}", 0) < COMMON for each in own & theirs)
            # If that failure had other errors too, the cause may be theirs.
            fits = theirs <= own or len(_subject(error) & cues.subject_words(remedy.cause)) > 1
            is_named = any(name in error for name in _CODE.findall(remedy.cause))
            if is_same_error(error, remedy.failure.text) and (
                remedy.worked or (is_rare and fits) or is_named
            ):
                yield remedy


def _in_exchange(past: Past, row: Row) -> Iterator[Remedy]:
    """Those of its failures that have a cause or a command that worked, the last first."""
    if not (past.may_volunteer(row) and (exchange := past.index.read(row))):
        return
    for place, failure in reversed(list(enumerate(exchange.messages))):
        if failure.speaker is Speaker.FAILURE and signatures(failure.text):
            after = list(takewhile(partial(_is_open, failure), exchange.messages[place + 1 :]))
            end = exchange.messages[place + 1 + len(after) :][:1]
            worked = next((each.command for each in end if each.speaker is Speaker.SUCCESS), "")
            if (cause := _cause(failure, after, is_last=not end, retried=bool(worked))) or worked:
                yield Remedy(row, exchange, failure, cause, worked)


def _is_open(failure: Message, later: Message) -> bool:
    """Whether the failure is still the matter at hand: no like command has worked, and no commit was made."""
    if later.speaker is Speaker.SUCCESS:
        return not is_similar(failure.command, later.command)
    return later.speaker is not Speaker.COMMIT


def _cause(failure: Message, after: list[Message], *, is_last: bool, retried: bool) -> str:
    """What the agent said next about a failure: a cause that follows it at once, or has its words."""
    subject = _subject(failure.text)
    remarks = [each for each in after if each.speaker is Speaker.ASSISTANT and each.text]
    for remark in remarks[:REMARKS]:
        parts = [unformatted(each) for each in cut(without_narration(remark.text))]
        before = after[: after.index(remark)]
        follows = remark is remarks[0] and all(each.speaker is not Speaker.FAILURE for each in before)
        closes = is_last and remark is remarks[-1]
        # A short reply or a remark before the retry needs no words in common.
        needed = 2 if not follows else 0 if retried or (closes and len(parts) == 1) else 1
        for place, text in enumerate(parts):
            if cues.states_a_cause(text) and len(subject & cues.subject_words(text)) >= needed:
                return "\n".join(parts[place : place + 1 + closes])  # A reply goes on to the fix.
    return ""


def _subject(error: str) -> set[str]:
    return cues.subject_words("\n".join(error_lines(error))) - cues.subject_words(ANY_ERROR)
