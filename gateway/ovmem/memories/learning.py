"""Keeps what a person's own typed words teach: their standing rules, and what they ask to have remembered.

Everything here blocks. A function that gives a list of strings gives notices for the user.
"""

import datetime as dt
import re
from collections import defaultdict
from contextlib import suppress
from dataclasses import replace

from ovmem.app import Context
from ovmem.capture import tracking
from ovmem.capture.policy import judge, why_off
from ovmem.errors import StoreError
from ovmem.memories import storing
from ovmem.model import LEARNED, MUTED, PINNED, SUGGESTED, Entry, Message, Speaker, View, repeats_start
from ovmem.outbox.facts import Fact
from ovmem.text import rules, stances, tombstones
from ovmem.text.plural import counted
from ovmem.text.rules import RULE_CHARS, Lesson
from ovmem.text.typed import one_line

QUOTED_CHARS = 120
SAME_PROMPT_S = 60  # A host dates a prompt within this of its hook.
MOST_UNTOLD = 3
MOST_RULES = 1_000  # So many are compared with a new one.


def from_prompt(ctx: Context, words: str, *, typed: bool = True) -> list[tuple[Entry, str]]:
    """Gives each new memory with its notice. A prompt that nobody ``typed`` can only dictate."""
    return _learn(ctx, Message("", Speaker.USER, words, typed=typed), dt.datetime.now(dt.UTC))


def from_transcript(ctx: Context, message: Message, *, importing: bool = False) -> list[str]:
    """For words that no hook has seen. An import can ask no model, so its guesses become suggestions."""
    when = dt.datetime.fromisoformat(message.at).astimezone(dt.UTC) if message.at else dt.datetime.now(dt.UTC)
    learned = _learn(ctx, message, when)
    if importing:
        _suggest(ctx, message, when)
        return []
    _note_untold(ctx, [memory.id for memory, _ in learned if LEARNED in memory.tags])
    return [notice for _, notice in learned]


def announce(ctx: Context, stored: storing.Stored) -> None:
    """Tell the user at their next prompt of a rule that the model has stored."""
    ctx.app.notices.append(_notice(ctx, stored, [stored.replaced] if stored.replaced else []))
    _note_untold(ctx, [stored.memory.id])


def missed_notices(ctx: Context) -> list[str]:
    """For rules that were stored after a prompt, by a process that ended before the next one."""
    if not (ctx.outbox.exists() and _untold(ctx)):
        return []
    with ctx.outbox.transaction():
        ids = [id for id in _untold(ctx) if not any(id in notice for notice in ctx.app.notices)]
        ctx.outbox.facts.drop(Fact.UNTOLD, str(ctx.project.peer))
    return [_learned(rule) for rule in in_force(ctx) if rule.id in ids]


def in_force(ctx: Context) -> list[Entry]:
    """The user's rules for this project, newest first."""
    return list(filter(storing.is_in_force, _preferences(ctx)))


def review_guesses(ctx: Context) -> list[str]:
    """Turn the rules that version 0.2 guessed into suggestions. More may come with any sync or import."""
    guesses = list(filter(rules.is_guess, ctx.store.tagged(LEARNED, View(everything=True))))
    said = {}
    with suppress(StoreError):  # A guess is no order, even if the history cannot be read.
        sources = ctx.store.history.with_ids({rule.turn for rule in guesses if rule.turn})
        said = {exchange.id: exchange.said(Speaker.USER) for exchange in sources}
    by_file, demoted = defaultdict[str, list[tuple[Entry, Entry]]](list), 0
    for rule in guesses:
        verdict = storing.CONFIRMED if _was_edited(rule, said.get(rule.turn, "")) else SUGGESTED
        tags = tuple(verdict if tag == LEARNED else tag for tag in rule.tags)
        by_file[rule.source].append((rule, replace(rule, tags=tags)))
    for changes in by_file.values():
        # As an edit by hand, since ``storing.update`` would share other projects' rules with this server.
        with suppress(StoreError):  # The prompt's warnings name a file that cannot be changed.
            made = set(changes) - ctx.store.bulk.apply(changes)
            demoted += sum(SUGGESTED in new.tags for _, new in made)
    notice = (
        f"An earlier version guessed {counted(demoted, 'rule')} from your words. Guesses are now suggestions,"
        " which the model is not given. Confirm or drop them in `ovmem ui`, or with /ovmem:rules."
    )
    return [notice] if demoted else []


def _was_edited(rule: Entry, said: str) -> bool:
    """Version 0.2 kept no record of an edit, but it stored only words that were ``said``, in their order."""
    words = iter(re.findall(r"\w+", said))
    is_quote = not said or all(word in words for word in re.findall(r"\w+", rule.text))
    return not (is_quote and repeats_start(rule.title, rule.text))


def _learn(ctx: Context, message: Message, when: dt.datetime) -> list[tuple[Entry, str]]:
    words, is_live = message.text, not message.at
    if rules.to_remember(words):
        learned = _keep(ctx, rules.lessons(words)[0], message, when)
        tracking.note_stored(ctx, words)
        return learned
    if not message.typed:
        return []
    if is_live:  # A transcript's words have been through the filters already.
        words = judge(ctx, message).message.text
    learned = []
    for lesson in rules.lessons(words):
        if (not lesson.asked and why_off(ctx)) if is_live else _is_old_news(ctx, lesson, when):
            continue
        learned += _keep(ctx, lesson, message, when)
        _note_learned(ctx, lesson, when)
    return learned


def _suggest(ctx: Context, message: Message, when: dt.datetime) -> None:
    if not (message.typed and (text := rules.suggestion(message.text, refusal=message.aside))):
        return
    if not _is_old_news(ctx, Lesson(text), when):
        if not any(stances.repeats(text, rule.text) for rule in _preferences(ctx)):
            day = when.astimezone().date().isoformat()
            storing.write(ctx, text, type="preference", tags=[SUGGESTED], turn=message.turn, date=day)
        _note_learned(ctx, Lesson(text), when)


def _hashes(ctx: Context, lesson: Lesson) -> list[str]:
    """One for each thing that it says. They outlast the rule, so that old words cannot bring it back."""
    scope = None if lesson.everywhere else ctx.project.peer
    return [tombstones.digest((scope, claim), 16) for claim in stances.claims(lesson.text) or [lesson.text]]


def _is_old_news(ctx: Context, lesson: Lesson, when: dt.datetime) -> bool:
    """Whether all of it was learned from these words or later ones, or dropped since on any computer."""
    learned = (ctx.outbox.facts.get(Fact.LEARNED, each) or "" for each in _hashes(ctx, lesson))
    peers = ctx.project.peer, *ctx.project.previous_peers
    known = ctx.store.history.screen(peers).tombstones
    dropped_s = max(min(map(known.time_s, tombstones.of_rule(lesson.text, peer))) for peer in (None, *peers))
    return min(learned) >= when.isoformat() or dropped_s >= when.timestamp()


def _note_learned(ctx: Context, lesson: Lesson, when: dt.datetime) -> None:
    until, facts = (when + dt.timedelta(seconds=SAME_PROMPT_S)).isoformat(), ctx.outbox.facts
    with ctx.outbox.transaction():
        for each in _hashes(ctx, lesson):
            facts.set(Fact.LEARNED, each, max(until, facts.get(Fact.LEARNED, each) or ""))


def _keep(ctx: Context, lesson: Lesson, message: Message, when: dt.datetime) -> list[tuple[Entry, str]]:
    """The memory with its notice; nothing if the rules say it already, or a later rule overturns it."""
    day, today = when.astimezone().date().isoformat(), dt.date.today().isoformat()
    standing = in_force(ctx) if lesson.type == "preference" else []
    # A longer preference says more than one rule can overturn.
    rivals = [each for each in standing if len(each.text) <= RULE_CHARS]
    rivals = [each for each in rivals if stances.reverses(lesson.text, each.text)]
    as_wide = (rule for rule in standing if rule.peer is None or not lesson.everywhere)
    if any(day < (rule.date or "") <= today for rule in rivals):
        return []
    if not (lesson.asked or rivals) and any(stances.repeats(lesson.text, rule.text) for rule in as_wide):
        return []
    stored = storing.write(
        ctx,
        lesson.text,
        type=lesson.type,
        tags=["user-note" if lesson.asked else LEARNED],
        scope="global" if lesson.everywhere else "project",
        forbids=rules.forbidden(lesson.text) if lesson.type == "preference" else (),
        turn=message.turn or None,
        date=day,
    )
    if SUGGESTED in stored.memory.tags:  # The same words were a suggestion.
        stored = replace(storing.confirm(ctx, stored.memory), new=True)
    if MUTED in stored.memory.tags and not message.at:  # An import's words may be older than the muting.
        storing.mute(ctx, stored.memory, False)
        stored = replace(stored, new=True)
    # A project's rule is an exception to a global one, which still holds elsewhere.
    retired = [rule for rule in rivals if (rule.peer or lesson.everywhere) and _may_retire(rule)]
    for rule in retired:
        storing.retire(ctx, rule)
    is_news = stored.new or lesson.asked or retired
    return [(stored.memory, _notice(ctx, stored, retired, asked=lesson.asked))] if is_news else []


def _may_retire(rule: Entry) -> bool:
    return rule.origin == "store" and PINNED not in rule.tags


def _preferences(ctx: Context) -> list[Entry]:
    return ctx.store.entries(ctx.view("project"), type="preference", limit=MOST_RULES)


def _untold(ctx: Context) -> list[str]:
    """The ids of this project's rules whose notices may not have been shown."""
    return (ctx.outbox.facts.get(Fact.UNTOLD, str(ctx.project.peer)) or "").split()


def _note_untold(ctx: Context, ids: list[str]) -> None:
    if ids:
        with ctx.outbox.transaction():
            latest = [*_untold(ctx), *ids][-MOST_UNTOLD:]
            ctx.outbox.facts.set(Fact.UNTOLD, str(ctx.project.peer), " ".join(latest))


def _learned(rule: Entry) -> str:
    where = {"global": " for every project", "team": " for the team"}.get(rule.scope, "")
    quote = one_line(rule.text, QUOTED_CHARS)
    forbids = f" It forbids {', '.join(f'`{start}`' for start in rule.forbids)}." if rule.forbids else ""
    return f'Learned a rule{where}: "{quote}".{forbids} To drop it, say "forget {rule.id}".'


def _notice(ctx: Context, stored: storing.Stored, retired: list[Entry], *, asked: bool = False) -> str:
    from ovmem.recall.briefing import rules_left_out  # A session's last hook seldom needs recall.

    memory = stored.memory
    parts = [f"Remembered as {memory.id} in {memory.source}." if asked else _learned(memory)]
    parts += [
        f'It replaces "{one_line(rule.text, RULE_CHARS)}" ({rule.date}).'
        for rule in retired
        if rule.id != memory.id
    ]
    if stored.masked:
        parts.append("A secret in it was masked.")
    if left_out := memory.type == "preference" and rules_left_out(ctx):
        parts.append(
            f"The briefing has no room for {left_out:,} of your rules; ask to list your preferences."
        )
    return " ".join(parts)
