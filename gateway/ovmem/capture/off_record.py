""" "Off the record" and "pause memory": the turns of which nothing is kept, learned or sent.

The prompts decide, so a fork or an import on another computer finds the same turns. Only a pause that lasts
through /clear is known to this computer alone. A session has two states: its latest prompt's, which is in a
file here, and the one at its transcript's cursor, which may lag.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from datetime import UTC, datetime
from enum import StrEnum
from itertools import accumulate
from pathlib import Path
from typing import Any

from ovmem.app import Context
from ovmem.errors import StoreError
from ovmem.model import Message, Speaker
from ovmem.system import paths, state
from ovmem.text.patterns import Lazy
from ovmem.text.typed import own_words

STATE_FILE = "off-the-record"  # The status line reads it too.

_LEAD_IN = (
    r"[\W_]*(?:(?:\[image #\d+\]|ovmem|ok(?:ay)?|hey|please|pls|now|so|and|but|btw|just|strictly|actually"
    r"|(?:can|could|you can) ?(?:you|we)?|let.?s|go(?:ing)?|(?:keep )?this(?: one)?(?: is|.s)?)[\W_]+){0,4}"
)
_MEMORY = r"[ -]+(?:(?:the|your|my) )?(?:memory|ovmem)(?: recording| capture)?(?![\w/-]|\.\w)"
# A needless pause shows a notice, and a missed one leaks. So any word may follow "pause memory" but those
# that make it about something else, and only a few may follow "resume memory".
_OTHER_SUBJECT = (
    r"profil\w+|alloc\w+|manag\w+|monitor\w*|leaks?|dumps?|tests?|checks?|limits?|benchmarks?"
    "|usage|consumption|pressure|tracing|sampling|mapping"
)
_AFTER_RESUME = (
    "for|now|please|pls|thanks|thank|and|then|again|here|from|so|as|because|since|ok|okay|today|in this"
    "|a|the|this|that|i|we|my|you|it|let|what|how|why|can|on|to|immediately|right now"
)
_OFF_THE_RECORD = r"off[\s-]+the[\s-]+record"
# After any few words, punctuation sets it apart: "Quick one, off the record: ...".
_OFF = Lazy(
    rf"{_LEAD_IN}{_OFF_THE_RECORD}(?![^\W_])|\W*(?:\w+\W+){{1,3}}{_OFF_THE_RECORD} *(?:[:,.;—–\n]|- |$)", re.I
)
_PAUSE = Lazy(rf"{_LEAD_IN}pause(?:-memory\b|{_MEMORY}(?! +(?:{_OTHER_SUBJECT})\b))", re.I)
_RESUME = Lazy(
    rf"{_LEAD_IN}(?:resume|un-?pause)(?:-memory\b|{_MEMORY}(?! +(?!(?:{_AFTER_RESUME})\b)\w))", re.I
)
_MENTION = Lazy(r"off[ -]the[ -]record|pause[ -]memory", re.I)
_RETELLING = (Speaker.COMPACTION, Speaker.SUBAGENT)


class Privacy(StrEnum):
    ON_RECORD = ""
    ONE_TURN = "turn"
    PAUSED = "paused"

    def after(self, prompt: str, *, aside: bool = False) -> "Privacy":
        """The state once this has been typed. An ``aside`` opens no turn, and so ends none."""
        start = own_words(prompt)[:300]
        if resumed := _RESUME.match(start):
            is_off = (aside and self) or _OFF.match(start, resumed.end())
            return Privacy.ONE_TURN if is_off else Privacy.ON_RECORD
        if self is Privacy.PAUSED or _PAUSE.match(start):
            return Privacy.PAUSED
        if _OFF.match(start):
            return Privacy.ONE_TURN
        return self if aside else Privacy.ON_RECORD

    def at(self, message: Message) -> "Privacy":
        """The state of this message, which is the next of its session."""
        if message.speaker is Speaker.HOST and message.ref:  # From ``said.inherited``.
            return self.after(message.ref)
        return self.after(message.text, aside=message.aside) if message.speaker is Speaker.USER else self


NOTICES = {
    Privacy.ONE_TURN: "Off the record: this prompt and its reply are not kept.",
    Privacy.PAUSED: 'Memory is paused: nothing of this session is kept until you say "resume memory".',
    Privacy.ON_RECORD: "Memory is on again. What was said during the pause stays unkept.",
}
NEW_SESSION = (
    'Memory is on in this session. The pause holds for the other one; say "pause memory" for this too.'
)


def is_off_the_record(ctx: Context) -> bool:
    """Whether the turn that the session is in, or has just ended, is off the record."""
    return bool(present(ctx))


def present(ctx: Context) -> Privacy | None:
    """The state at the session's latest prompt. None if it has never been off the record."""
    saved = _saved(ctx).get("state")
    return next((privacy for privacy in Privacy if privacy == saved), None)


def is_paused(ctx: Context, session_id: str) -> bool:
    return _saved(ctx, session_id).get("state") == Privacy.PAUSED


def any_paused(ctx: Context) -> bool:
    """Whether some session on this computer is paused."""
    files = Path(paths.state(ctx.app.env), state.SESSIONS).glob(f"*-{STATE_FILE}.json")
    return any(state.load(str(file)).get("state") == Privacy.PAUSED for file in files)


def set_present(ctx: Context, privacy: Privacy) -> None:
    assert ctx.session
    fields = {"state": privacy, "cc_session_id": ctx.session.id}
    state.write(ctx.app.env, state.of_session(ctx.session.id, STATE_FILE), fields)
    if privacy and present(ctx) is not privacy:
        raise StoreError(f"{paths.state(ctx.app.env)} cannot be written, so memory passed over this prompt.")


def states_of(ctx: Context, messages: Sequence[Message], before: Privacy, *, stopping: bool) -> list[Privacy]:
    """The state of each of a session's next messages. With ``stopping``, they end the present turn."""
    assert ctx.session
    if ctx.session.subagent:
        off = before or (messages and _was_off_since(ctx, messages[0].at))
        return [Privacy.PAUSED if off else Privacy.ON_RECORD] * len(messages)
    states = list(accumulate(messages, Privacy.at, initial=before))[1:]
    prompts = [at for at, message in enumerate(messages) if message.opens_turn]
    if stopping and ctx.session.prompt and prompts and not states[-1]:
        # The hook saw the prompt as it was typed, and a host may write it otherwise.
        typed = present(ctx) or Privacy.ON_RECORD
        states[prompts[-1] :] = [each or typed for each in states[prompts[-1] :]]
    return states


def on_record(messages: Iterable[Message]) -> Iterator[Message]:
    """A whole session's messages, less the turns off the record and the summaries that may retell them."""
    privacy, was_off = Privacy.ON_RECORD, False
    for message in messages:
        privacy = privacy.at(message)
        was_off = was_off or bool(privacy)
        if not (privacy or retells(message) or (was_off and message.speaker in _RETELLING)):
            yield message


def retells(message: Message) -> bool:
    """Whether it is a summary that names such a turn. A fork may hold the summary without the turn."""
    return message.speaker is Speaker.COMPACTION and bool(_MENTION.search(message.text))


def _was_off_since(ctx: Context, at: str | None) -> bool:
    """Whether the session has been off the record at any moment from this ISO 8601 time on."""
    if not (saved := _saved(ctx)):
        return False
    back_on = datetime.fromtimestamp(saved.get("ts", 0) / 1000, UTC).isoformat(timespec="milliseconds")
    return bool(saved.get("state")) or (at or "") < back_on


def _saved(ctx: Context, session_id: str = "") -> dict[str, Any]:
    """By default, that of the context's own session."""
    id = session_id or (ctx.session and ctx.session.id)
    return state.read(ctx.app.env, state.of_session(id, STATE_FILE)) if id else {}
