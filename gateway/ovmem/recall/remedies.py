"""What the history knows of a failed command: the cause that was stated, and the command that then worked.

No model is asked, since a tool call is waiting.
"""

from collections.abc import Iterator
from dataclasses import replace
from itertools import takewhile
from typing import NamedTuple

from ovmem.model import Message, Speaker
from ovmem.recall.excerpts import as_entry, plain
from ovmem.recall.past import Held, Past
from ovmem.recall.ranking import Ranked
from ovmem.store.exchanges import Exchange, attributed
from ovmem.store.history_index import Row
from ovmem.store.passages import Passage, passages, reply_place, without_narration
from ovmem.text import cues
from ovmem.text.commands import is_similar
from ovmem.text.failures import error_lines, is_same_error, signatures
from ovmem.text.typed import one_line

READ = 12  # So many of the latest exchanges with a like error are read.
COMMON = 3  # An error that so many exchanges had is one that any edit can cause.
REMARKS = 2  # So many of the agent's messages after a failure may explain it.
STUMBLE_SESSIONS = 3
MOST_STUMBLES = 2
LINE_CHARS = 140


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
            (Speaker.SUCCESS, self.worked),
        )
        return "\n".join(attributed(speaker, text) for speaker, text in parts if text.strip())


def for_failure(past: Past, error: str, held: Held) -> list[Ranked]:
    """What happened when a command last printed this error, after whatever took that back."""
    own = held.numbers(past.reader)
    remedies = [each for each in _remedies(past, error) if each.row.number not in own]
    if not remedies or any(each.key in held.passages for each in remedies):
        return []
    remedy = next((each for each in remedies if each.cause), remedies[0])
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
    """The latest first."""
    counts = past.reader.key_counts(f"error:{each}" for each in signatures(error))
    words = cues.subject_words(error)
    for row in past.reader.newest(READ, keys=counts) if counts else ():
        for remedy in _in_exchange(past, row):
            if is_same_error(error, remedy.failure.text):
                shared = signatures(error) & signatures(remedy.failure.text)
                is_common = all(counts.get(f"error:{each}", 0) >= COMMON for each in shared)
                if remedy.worked or not is_common or len(words & cues.subject_words(remedy.cause)) > 1:
                    yield remedy


def _in_exchange(past: Past, row: Row) -> Iterator[Remedy]:
    """Those of its failures that have a cause or a command that worked, the last first."""
    if not (past.may_volunteer(row) and (exchange := past.index.read(row))):
        return
    for place, failure in reversed(list(enumerate(exchange.messages))):
        if failure.speaker is Speaker.FAILURE:
            after = exchange.messages[place + 1 :]
            commands = (each.command for each in after if each.speaker is Speaker.SUCCESS)
            worked = next((each for each in commands if is_similar(failure.command, each)), "")
            if (cause := _cause(exchange, place, retried=bool(worked))) or worked:
                yield Remedy(row, exchange, failure, cause, worked)


def _cause(exchange: Exchange, place: int, *, retried: bool) -> str:
    """What the agent said next about a failure. A turn's closing report seldom is about it."""
    failure, reply = exchange.messages[place], reply_place(exchange)
    subject = cues.subject_words(f"{failure.command} {failure.text}")

    def is_about_it(numbered: tuple[int, Message]) -> bool:
        each = numbered[1]
        return each.speaker is not Speaker.FAILURE or not subject.isdisjoint(cues.subject_words(each.command))

    after = takewhile(is_about_it, enumerate(exchange.messages[place + 1 :], place + 1))
    remarks = [at for at, each in after if each.speaker is Speaker.ASSISTANT and each.text][:REMARKS]
    said: list[Passage] = [each for each in passages(exchange) if each.message in remarks]
    for passage in said:
        text = without_narration(plain(passage))
        is_next = passage.message == remarks[0] and (
            passage.message != reply or (len(said) == 1 and not retried)
        )
        shared = len(subject & cues.subject_words(text))
        if (
            (shared > 1 or is_next)
            if cues.states_a_cause(text)
            else (shared and is_next and passage.message != reply)
        ):
            return text
    return ""
