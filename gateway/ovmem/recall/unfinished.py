"""Where a session's work stood when it ended, judged by its last exchanges."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from ovmem.model import Speaker
from ovmem.store.exchanges import Exchange
from ovmem.text.patterns import Lazy

TELLING_CHARS = 100  # A shorter reply that edited nothing is a pleasantry or a quick answer.
SCANNED_CHARS = 6_000  # Of the end of a reply.

_OPEN = Lazy(
    r"\b(?:still (?:to (?:do|come|be)|needs?|open|missing|fail\w*|red|left|ha(?:s|ve) to)|left to do"
    r"|to-?dos?(?=:)|what(?:'s| is)? (?:left|remains)|(?:things|items|steps|pieces) (?:are )?(?:left"
    r"|remain)|remaining(?= work| steps|:)|not (?:yet|done|finished|started|implemented|wired)"
    r"|(?:n't|not) [^.\n]{0,60}\byet|next (?:steps?|up|session)|unfinished|outstanding|in progress"
    r"|half(?:way| done|-done|-finished)|wip|(?:stopped|stopping|paused|parked)(?:[,.:]"
    r"| (?:here|there|at|with|after))|pick (?:it |this )?up|when you(?:'re| are| get| come) back|blocked on"
    r"|noch (?:offen|nicht|zu tun)|pendientes?|reste à faire)\b"
    r"|(?m:^[\W]*(?:next|left|open|remaining)\W{0,2}:|^\s*- \[ \])|剩下|还剩|还差|还没(?!有?提交)|尚未"
    r"|未完成|待办|下一步|没做完",
    re.I,
)
_ALL_DONE = Lazy(
    r"\bnothing (?:is )?(?:left|remains|outstanding|still)|\bno (?:remaining|outstanding)\b", re.I
)
_LEAVING = Lazy(
    r"\b(?:stop (?:t?here|for)|(?:gotta|got to|have to|need to) (?:run|go|leave)|call it a"
    r"|for (?:today|tonight)|tomorrow|monday|park (?:it|this)|pause|wrap(?:ping)? up|out of time"
    r"|heading (?:out|off|home)|leave it t?here)\b|先到这|明天|下班|先这样|先停|回头",
    re.I,
)
_PARAGRAPH_BREAK = Lazy(r"\n\s*\n")
_LIST = Lazy(r"\s*(?:[-*•]|\d+[.)、])\s*")
_SENTENCE_START = Lazy(r"(?<=[.!?] )|(?<=[。！？\n])")
_FENCED = Lazy(r"```.*?(?:```|\Z)", re.S)


class Standing(NamedTuple):
    exchange: Exchange  # The one that ``said`` is from.
    asked: str  # What the person wanted.
    said: str
    unfinished: bool
    edited: tuple[str, ...] = ()  # The files of the unfinished task.


def is_real_work(exchanges: Sequence[Exchange]) -> bool:
    """Whether a session was more than a few quick questions, or one run of a script."""
    telling = [exchange for exchange in exchanges if _is_telling(exchange)]
    return len(telling) + any(exchange.edited for exchange in telling) > 2


def standing(exchanges: Sequence[Exchange], chars: int) -> Standing | None:
    """What was left open, or else the last conclusion, aiming at ``chars``. None if nothing was concluded."""
    telling = [exchange for exchange in exchanges if _is_telling(exchange) or _OPEN.search(_reply(exchange))]
    if not telling:
        return None
    for place in reversed(range(len(telling))):
        exchange = telling[place]
        reply, leaving = _reply(exchange), _LEAVING.search(exchange.said(Speaker.USER)[:300])
        if left := _left_open(reply, chars) or (reply if leaving and not _ALL_DONE.search(reply) else ""):
            task = telling[place - 1] if place and (leaving or not exchange.edited) else exchange
            return Standing(exchange, task.said(Speaker.USER), left, True, task.edited + exchange.edited)
        if exchange.edited:  # It may well have finished what the ones before left open.
            break
    last = next((exchange for exchange in reversed(telling) if exchange.edited), telling[-1])
    return Standing(last, last.said(Speaker.USER), _reply(last), unfinished=False)


def _is_telling(exchange: Exchange) -> bool:
    return bool(exchange.edited) or len(_reply(exchange).encode()) >= TELLING_CHARS


def _reply(exchange: Exchange) -> str:
    """Its last words, since the ones between tool calls tell of what was about to be done."""
    texts = [m.text for m in exchange.messages if m.speaker is Speaker.ASSISTANT and m.text]
    return _FENCED.sub("", texts[-1])[-SCANNED_CHARS:].strip() if texts else ""


def _left_open(reply: str, chars: int) -> str:
    """All of a short reply that leaves something open; of a long one, the parts that say what."""
    if _ALL_DONE.search(reply) or not _OPEN.search(reply):
        return ""
    if len(reply) <= chars:
        return reply
    kept: list[str] = []
    introduced = False
    for paragraph in _PARAGRAPH_BREAK.split(reply):
        listed = bool(_LIST.match(paragraph))
        if introduced and (listed or kept[-1].rstrip("*").endswith((":", "：")) or len(kept[-1]) < 30):
            kept.append(paragraph)
        elif introduced := bool(cue := _OPEN.search(paragraph)):
            starts = (
                start.end() for start in _SENTENCE_START.finditer(paragraph, 0, cue.start() if cue else 0)
            )
            kept.append(paragraph[max(starts, default=0) :])
    return "\n".join(kept)
