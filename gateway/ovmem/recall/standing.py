"""Where the work on a branch stands: the last request, how it ended, what is left, and what was published."""

from collections.abc import Iterator
from itertools import takewhile
from typing import NamedTuple

from ovmem.model import Speaker
from ovmem.recall.excerpts import plain, request_of
from ovmem.recall.past import Past
from ovmem.store.exchanges import Exchange, label_of
from ovmem.store.history_index import Row
from ovmem.store.passages import CONCLUDES, RETRACTS, passages, reply_place
from ovmem.text import cues
from ovmem.text.patterns import Lazy
from ovmem.text.sentences import sentences
from ovmem.text.typed import one_line

LOOKED_AT = 200  # Of the branch's latest exchanges.
LAST_EXCHANGES = 4  # Of a session, in which its last request is looked for.
TELLING_WIDTH = 100  # A shorter reply that edited nothing is a pleasantry or a quick answer.
ASKED_CHARS, ENDED_CHARS, LEFT_CHARS, SUBJECT_CHARS = 110, 200, 300, 80

_ITEM = Lazy(r"(?:[-*•]|\d+[.)、])\s")
_FENCED = Lazy(r"(?s)```.*?(?:```|\Z)")
_UNDO = Lazy(r"(?i)\W*(?:\w+\W+){0,2}(?:undo|revert|roll ?back|discard|abandon|scrap)\b")
_PUBLISHED = (Speaker.COMMIT, Speaker.PULL_REQUEST)


class Standing(NamedTuple):
    exchange: Exchange  # The last one that says how the work stands.
    lines: list[str]
    quoted: list[Exchange]  # The others of which it has words.


def standing(past: Past, branch: str, worktree: str, session: str, since: str) -> Standing | None:
    """That of ``branch``. For one with no past, the last work in this worktree if it is from ``since`` on."""

    def is_other(row: Row) -> bool:
        return row.session != session and past.may_volunteer(row)

    rows = list(filter(is_other, past.reader.newest(LOOKED_AT, branch))) if branch else []
    by_hand = [row for row in rows if not row.scripted]
    # A script's run never takes a person's place, and counts only if it changed something.
    rows = by_hand if any(map(_is_telling, by_hand)) else list(filter(_is_work_done, rows))
    if not any(map(_is_telling, rows)):
        recent = (
            row for row in past.reader.newest(LOOKED_AT, since=since) if is_other(row) and not row.scripted
        )
        rows = [row for row in recent if not (worktree and row.worktree) or row.worktree == worktree]
        rows = [row for row in rows if row.branch == rows[0].branch]
    # A quick question in another session does not end the work.
    last = next((row for row in rows if _is_work_done(row)), None) or next(filter(_is_telling, rows), None)
    own = [row for row in rows if last and row.session == last.session and _is_telling(row)][:LAST_EXCHANGES]
    if not (exchanges := list(filter(None, map(past.index.read, own)))):
        return None
    request = next((each for each in exchanges if _asks_for_work(each)), exchanges[0])
    ending = next((each for each in exchanges if each is request or not _only_publishes(each)), request)
    lines = [f"Last request: {one_line(request_of(request), ASKED_CHARS)}", *_ending(ending)]
    quoted = [request]
    for exchange, line in _published(past, rows):
        quoted.append(exchange)
        lines.append(line)
    return Standing(ending, lines, [each for each in dict.fromkeys(quoted) if each is not ending])


def _is_work_done(row: Row) -> bool:
    """Work is often undone by a command, of which the history keeps nothing. Only the prompt tells."""
    made = any(speaker in (*_PUBLISHED, Speaker.PLAN) for speaker, _, _ in row.passages)
    return bool(row.edited or made or _UNDO.match(row.title))


def _is_telling(row: Row) -> bool:
    said = sum(width for _, width, flags in row.passages if flags & CONCLUDES)
    is_cut_off = not said and sum(width for _, width, _ in row.passages) >= TELLING_WIDTH / 4
    retracts = any(flags & RETRACTS for _, _, flags in row.passages)
    return _is_work_done(row) or said >= TELLING_WIDTH or is_cut_off or retracts


def _asks_for_work(exchange: Exchange) -> bool:
    """Not "yes", "commit" or "stop here"."""
    return cues.telling_words(cues.search_terms(request_of(exchange)[:300])) > 1 and not _only_publishes(
        exchange
    )


def _only_publishes(exchange: Exchange) -> bool:
    return not exchange.edited and any(each.speaker in _PUBLISHED for each in exchange.messages)


def _ending(exchange: Exchange) -> list[str]:
    place, messages = reply_place(exchange), exchange.messages
    said = "\n".join(plain(each) for each in passages(exchange) if each.message == place)
    if not said or any(each.edited or each.speaker is Speaker.FAILURE for each in messages[place + 1 :]):
        edited = (
            f" It had edited {one_line(', '.join(exchange.edited), ASKED_CHARS)}." if exchange.edited else ""
        )
        last = f" Its last words: {one_line(said, ENDED_CHARS)}" if said else ""
        return [f"The turn was cut off.{edited}{last}"]
    left = _left(_FENCED.sub("", messages[place].text).replace("**", ""))
    ended = " ".join(each for each in sentences(_FENCED.sub("", said)) if each not in left)
    parts = (("Ended", one_line(ended, ENDED_CHARS)), ("Left", one_line(" ".join(left), LEFT_CHARS)))
    return [f"{label}: {text}" for label, text in parts if text]


def _left(reply: str) -> list[str]:
    """The sentences that leave something open, each with the list that it introduces."""
    found: list[str] = []
    for start, line in enumerate(lines := [line.strip() for line in reply.splitlines() if line.strip()]):
        own = sentences(line)
        if opening := next((at for at, each in enumerate(own, 1) if cues.leaves_work_open(each)), 0):
            found += own[opening - 1 :]
            items = takewhile(_ITEM.match, lines[start + 1 :]) if not _ITEM.match(line) else ()
            found += [each for item in items for each in sentences(item)]
    return list(dict.fromkeys(found))


def _published(past: Past, rows: list[Row]) -> Iterator[tuple[Exchange, str]]:
    """The last commit and the last pull request."""
    for speaker in _PUBLISHED:
        row = next((row for row in rows if any(each[0] is speaker for each in row.passages)), None)
        if exchange := row and past.index.read(row):
            message = [each for each in exchange.messages if each.speaker is speaker][-1]
            subject = one_line(message.text.partition("\n")[0], SUBJECT_CHARS)
            yield exchange, f"Last {label_of(message)[0].lower()}{label_of(message)[1:]}: {subject}"
