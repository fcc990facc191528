"""The events that give the model memories."""

import os
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from anyio.to_thread import run_sync

from ovmem.app import Context
from ovmem.capture import policy
from ovmem.capture.recorder import REREAD_BYTES
from ovmem.errors import Fault, StoreError
from ovmem.hooks.conversation import Conversation, Hook
from ovmem.hosts.interface import Cursor, Moment
from ovmem.model import Speaker
from ovmem.recall import extracted, incidents, service
from ovmem.recall.briefing import Briefing, brief
from ovmem.recall.past import Question
from ovmem.recall.past_signals import Present
from ovmem.recall.ranking import Ranked
from ovmem.recall.rendering import as_shown, render_block
from ovmem.recall.service import Recalled
from ovmem.store.exchanges import moment
from ovmem.system import state
from ovmem.text.failures import telling_lines
from ovmem.text.rules import to_remember

HELD_TURNS = 300
MOST_FILES = 20  # Of one patch.
CARRY_OVER = "In the summary, keep each recalled memory that still bears on the work, with its id."


async def on_prompt(ctx: Context, hook: Hook) -> None:
    started, conversation, outcome = time.monotonic(), hook.conversation, hook.outcome
    settings, words, reason = ctx.settings, hook.event.text, _why_silent(ctx, hook)
    if words and not reason:
        conversation.next_turn(settings.recall_dedup_turns)
        copied = await run_sync(_copied_turns, ctx) if conversation.turn == 1 else []
        conversation.turns = [*[*conversation.turns, *copied][-HELD_TURNS:], *filter(None, [hook.turn])]
        briefing = None
        if not conversation.briefed or settings.injection_inject_on == "always":
            briefing = await run_sync(brief, ctx)
            conversation.briefed = True
        reason, recalled = await _recall(ctx, hook, "" if to_remember(words) else words)
        _inject(ctx, hook, recalled.ranked, briefing)
        service.note_prompt(ctx, words)
        extracted.refresh_soon(ctx)
    hook.reason = "ok" if outcome.recalled else reason or "short_query"
    fields = {
        "reason": hook.reason,
        "count": len(hook.shown),
        "latency_ms": round((time.monotonic() - started) * 1000),
        "server_url": backend.server.url if (backend := ctx.backend_in_use) else None,
        "cc_session_id": conversation.session_id,
    }
    state.write_for(ctx.app.env, conversation.session_id, "last-recall", fields)
    ctx.log("auto-recall", "injection_built", **fields)


async def on_event(ctx: Context, hook: Hook) -> None:
    """Any but a prompt."""
    match hook.event.moment:
        case Moment.STOP:
            service.note_reply(ctx, hook.event.text)
        case Moment.COMPACT:
            await _on_compacting(ctx, hook)
        case Moment.SUBAGENT_START:
            await _on_subagent_start(ctx, hook)
        case Moment.FAILURE:
            await _on_failure(ctx, hook)
        case Moment.FILE:
            await _on_file(ctx, hook)
        case Moment.SKILL:
            await _on_skill(ctx, hook)


async def _on_failure(ctx: Context, hook: Hook) -> None:
    if _uses_history(ctx, hook):
        lines = service.query_of(ctx, telling_lines(hook.event.text))
        fixes = await run_sync(incidents.earlier_fixes, ctx.store.history, ctx.view(), _present(hook), lines)
        _inject(
            ctx,
            hook,
            [Ranked(entry, 1.0, {}, "whole") for entry in fixes],
            about="This error has come up before.",
        )


async def _on_file(ctx: Context, hook: Hook) -> None:
    if _uses_history(ctx, hook):
        warned, news = hook.conversation.warned, {}
        # Another project's file of the same name is another file.
        view, present = ctx.view("project"), _present(hook)
        for path in (policy.project_path(ctx, line) for line in hook.event.text.split("\n")[:MOST_FILES]):
            for entry in await run_sync(incidents.file_warnings, ctx.store.history, view, present, path):
                if (key := f"{hook.event.session.name} {entry.id} {path}") not in warned:
                    warned.append(key)
                    news[entry.id] = Ranked(entry, 1.0, {}, "whole")
        _inject(ctx, hook, list(news.values()), about="This file has been warned about.")


async def _on_subagent_start(ctx: Context, hook: Hook) -> None:
    if not _why_silent(ctx, hook):
        _inject(ctx, hook, [], await run_sync(lambda: brief(ctx, sessions=False)), noted=False)


async def _on_skill(ctx: Context, hook: Hook) -> None:
    name = service.query_of(ctx, hook.event.text.rpartition(":")[2]).casefold()
    if not name or not ctx.settings.skill_experience or _why_silent(ctx, hook):
        return
    question = Question(f"{name} skill", for_prompt=True, with_misses=True)
    recalled = await service.recall(ctx, question, ctx.view(), 20, history=False)
    known = [
        replace(item, level="whole")
        for item in recalled.ranked
        if name in f"{item.entry.title} {item.entry.text} {item.entry.tags}".casefold()
        and not hook.conversation.has(item.entry, "whole")
    ]
    _inject(ctx, hook, known[: ctx.settings.skill_experience_limit])


async def _on_compacting(ctx: Context, hook: Hook) -> None:
    """For a host that lets us speak to the model which condenses the conversation."""
    await _on_subagent_start(ctx, hook)
    if not _why_silent(ctx, hook):
        hook.outcome.context = f"{CARRY_OVER}\n{hook.outcome.context}".strip()


def _inject(
    ctx: Context,
    hook: Hook,
    ranked: Sequence[Ranked],
    briefing: Briefing | None = None,
    *,
    about: str = "",
    noted: bool = True,
) -> None:
    """Give the model what it does not have yet. All that a hook gives it passes through here.

    What goes to another model than the conversation's own is not ``noted`` as given.
    """
    conversation = hook.conversation
    if hook.event.session.subagent:  # It has nothing of what its parent was given.
        conversation = Conversation(conversation.session_id, conversation.cwd)
    for entry in briefing.whole if briefing and noted else ():
        conversation.show(entry, "whole")
    fresh = [item for item in ranked if item.level != "none" and not conversation.has(item.entry, item.level)]
    # A memory that was stored in this conversation is still in it.
    fresh = [item for item in fresh if item.entry.turn not in conversation.turns]
    hook.outcome.context, shown = render_block(
        fresh, briefing.text if briefing else "", about=about, named=ctx.host.with_tool_names
    )
    for item in shown:
        conversation.show(item.entry, item.level)
    hook.outcome.recalled = len(shown)
    hook.shown = [
        *(briefing.shown if briefing else ()),
        *(as_shown(each, about) for each in shown),
    ]


def _present(hook: Hook) -> Present:
    if hook.event.session.subagent:
        return Present(hook.event.session.name)
    since = hook.conversation.compacted_at
    return Present(hook.event.session.name, since and moment(since), hook.conversation.turns)


def _copied_turns(ctx: Context) -> list[str]:
    """The exchanges that a transcript holds before its first prompt, back to where it was last condensed."""
    turns: list[str] = []
    with suppress(OSError, StoreError):
        if (
            ctx.outbox.exists()
            and ctx.session
            and 0 < os.path.getsize(ctx.session.transcript) <= REREAD_BYTES
        ):
            for message in reversed(ctx.host.read(ctx.session.transcript, Cursor())[0]):
                if message.speaker is Speaker.COMPACTION:
                    break
                if message.speaker is Speaker.USER and (seen := ctx.outbox.sessions.seen(message.id)):
                    turns.append(seen.turn)
    return list(filter(None, turns))


def _uses_history(ctx: Context, hook: Hook) -> bool:
    return ctx.settings.auto_recall and ctx.settings.history == "on" and not _why_silent(ctx, hook)


def _why_silent(ctx: Context, hook: Hook) -> str:
    if not ctx.settings.enabled:
        return "disabled"
    return "bypass" if policy.is_bypassed(ctx, hook.event.cwd) else ""


async def _recall(ctx: Context, hook: Hook, words: str) -> tuple[str, Recalled]:
    """The reason is why nothing is injected, should that be so."""
    if not ctx.settings.auto_recall:
        return "disabled", Recalled()
    query = service.query_of(ctx, words)
    if len(query) < ctx.settings.min_query_length:
        return "short_query", Recalled()
    question = Question(query, _present(hook), await service.turns_before(ctx, query), for_prompt=True)
    recalled = await service.recall(ctx, question, ctx.view(), ctx.settings.recall_limit)
    if not (failure := recalled.failure):
        hook.tell("server", "")
        return "filtered_out" if recalled.ranked else "no_results", recalled
    reason = "refused" if failure.fault is Fault.AUTH else "offline"
    hook.tell("server", f"{failure} Until then only local memories are recalled.", kind=reason)
    return reason, recalled
