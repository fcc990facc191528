"""Keeps what a person's own typed words teach: their standing rules, and what they ask to have remembered."""

import datetime as dt
import hashlib
from collections.abc import Sequence
from itertools import takewhile

from ovmem.app import Context
from ovmem.capture import recorder
from ovmem.capture.policy import judge, why_off
from ovmem.memories import storing
from ovmem.model import LEARNED, PINNED, Entry, Message, Speaker
from ovmem.recall.briefing import MOST_RULES, rules_left_out
from ovmem.text import stances
from ovmem.text.corrections import Setting
from ovmem.text.rules import RULE_CHARS, Lesson, lessons, to_remember
from ovmem.text.typed import one_line

QUOTED_CHARS = 120
SAME_PROMPT_S = 60  # A host dates a prompt within this of its hook.
FRESH_S = 3_600  # Older words come from an import, which reports its rules itself.
MOST_UNTOLD = 3


def may_teach(words: str) -> bool:
    """A quick test, which spares most prompts a thread."""
    return bool(lessons(words))


def setting_of(ctx: Context, prompt: Message, filed: Sequence[Message]) -> Setting:
    """What surrounded a prompt, which is one of the messages that are being ``filed``. Blocks."""
    assert ctx.session
    after = takewhile(lambda each: each.speaker is not Speaker.USER, filed[filed.index(prompt) + 1 :])
    reply = "\n".join(each.text for each in after if each.speaker is Speaker.ASSISTANT and each.text)
    return Setting(reply, prompt.aside or ctx.outbox.turns.of(ctx.session.name)[:1] != [prompt.turn])


def learn(
    ctx: Context,
    words: str,
    *,
    turn: str | None = None,
    at: str | None = None,
    setting: Setting | None = None,
) -> list[str]:
    """Gives the notices for the user. The optional arguments are for words from a transcript. Blocks."""
    when = dt.datetime.fromisoformat(at).astimezone(dt.UTC) if at else dt.datetime.now(dt.UTC)
    if to_remember(words):
        notice = _keep(ctx, lessons(words)[0], turn, when)
        recorder.note_stored(ctx, words)
        return [notice] if notice else []
    if not at:  # A transcript's words have been through the filters already.
        words = judge(ctx, Message("", Speaker.USER, words)).message.text
    notices = []
    for lesson in lessons(words, setting):
        marks = _marks(ctx, lesson)
        if (at and _was_met(ctx, marks, when)) or (not at and not lesson.asked and why_off(ctx)):
            continue
        notices.append(_keep(ctx, lesson, turn, when))
        until = (when + dt.timedelta(seconds=SAME_PROMPT_S)).isoformat()
        with ctx.outbox.transaction():
            for mark in marks:
                ctx.outbox.sessions.meet(mark, "", "off", until)
    return list(filter(None, notices))


def missed_notices(ctx: Context) -> list[str]:
    """For rules that were learned after a turn by a process that ended before the next prompt. Blocks."""
    if not (ctx.outbox.exists() and _untold(ctx)):
        return []
    with ctx.outbox.transaction():
        ids = [id for id in _untold(ctx) if not any(id in notice for notice in ctx.app.notices)]
        _set_untold(ctx, [])
    rules = ctx.store.entries(ctx.view("project"), type="preference", limit=MOST_RULES) if ids else []
    return [_learned(rule, "a rule", everywhere=not rule.peer) for rule in rules if rule.id in ids]


def _untold(ctx: Context) -> list[str]:
    """The ids of this project's rules whose notices may not have been shown."""
    mark = ctx.outbox.sessions.seen(f"untold:{ctx.project.peer}")
    return mark.turn.split()[1:] if mark else []


def _set_untold(ctx: Context, ids: list[str]) -> None:
    """A mark keeps the greatest value that it was given, so each begins with the time."""
    value = " ".join([dt.datetime.now(dt.UTC).isoformat(timespec="microseconds"), *ids[-MOST_UNTOLD:]])
    ctx.outbox.sessions.meet(f"untold:{ctx.project.peer}", "", "off", value)


def _marks(ctx: Context, lesson: Lesson) -> list[str]:
    """A hash for each thing that it says. They outlast the rule, so that old words cannot bring it back."""
    scope = None if lesson.everywhere else ctx.project.peer
    said = stances.claims(lesson.text) or [lesson.text]
    return ["learned:" + hashlib.sha256(ascii((scope, claim)).encode()).hexdigest()[:16] for claim in said]


def _was_met(ctx: Context, marks: list[str], when: dt.datetime) -> bool:
    """Whether all of it has been learned from these very words, or from later ones."""
    seen = map(ctx.outbox.sessions.seen, marks)
    return all(mark and mark.turn >= when.isoformat() for mark in seen)


def _keep(ctx: Context, lesson: Lesson, turn: str | None, when: dt.datetime) -> str:
    """Gives the notice; none if there was nothing to store."""
    day, is_rule = when.date().isoformat(), lesson.type == "preference"
    rules = ctx.store.entries(ctx.view("project"), type="preference", limit=MOST_RULES) if is_rule else []
    rivals = [rule for rule in rules if _is_brief(rule) and stances.contradicts(lesson.text, rule.text)]
    if any((rule.date or "") > day for rule in rivals) or (lesson.tentative and not rivals):
        return ""
    # A project's rule is an exception to a global one, which still holds elsewhere.
    retired = [rule for rule in rivals if (rule.peer or lesson.everywhere) and _is_ours(rule)]
    as_wide = (rule for rule in rules if rule.peer is None or not lesson.everywhere)
    if not (lesson.asked or rivals) and any(stances.repeats(lesson.text, rule.text) for rule in as_wide):
        return ""
    stored = storing.write(
        ctx,
        lesson.text,
        type=lesson.type,
        tags=["user-note" if lesson.asked else LEARNED],
        scope="global" if lesson.everywhere else "project",
        turn=turn,
        date=day,
    )
    for rule in retired:
        storing.retire(ctx, rule)
    if not (stored.new or lesson.asked or retired):
        return ""
    if turn and not lesson.asked and (dt.datetime.now(dt.UTC) - when).total_seconds() < FRESH_S:
        with ctx.outbox.transaction():
            _set_untold(ctx, [*_untold(ctx), stored.memory.id])
    return _notice(lesson, stored, retired, rules_left_out(ctx) if is_rule else 0)


def _is_brief(rule: Entry) -> bool:
    """A longer preference says more than one rule can overturn."""
    return len(rule.text) <= RULE_CHARS


def _is_ours(rule: Entry) -> bool:
    return rule.origin == "store" and PINNED not in rule.tags


def _learned(memory: Entry, what: str, *, everywhere: bool) -> str:
    where, quote = " for every project" if everywhere else "", one_line(memory.text, QUOTED_CHARS)
    return f'Learned {what}{where}: "{quote}". To drop it, say "forget {memory.id}".'


def _notice(lesson: Lesson, stored: storing.Stored, retired: list[Entry], left_out: int) -> str:
    memory = stored.memory
    if lesson.asked:
        parts = [f"Remembered as {memory.id} in {memory.source}."]
    else:
        what = "a rule" if lesson.type == "preference" else "a fact"
        parts = [_learned(memory, what, everywhere=lesson.everywhere)]
    parts += [f'It replaces "{one_line(rule.text, RULE_CHARS)}" ({rule.date}).' for rule in retired]
    if stored.masked:
        parts.append("A secret in it was masked.")
    if left_out:
        parts.append(
            f"The briefing has no room for {left_out:,} of your rules; ask to list your preferences."
        )
    return " ".join(parts)
