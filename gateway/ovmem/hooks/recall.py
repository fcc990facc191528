"""The events that give the model memories."""

import time
from dataclasses import replace

from anyio.to_thread import run_sync

from ovmem.app import Context
from ovmem.capture.policy import is_bypassed
from ovmem.errors import Fault
from ovmem.hooks.conversation import Hook
from ovmem.recall import service
from ovmem.recall.briefing import briefing
from ovmem.recall.rendering import render_block
from ovmem.recall.service import Recalled
from ovmem.system import state
from ovmem.text.rules import to_remember

CARRY_OVER = "In the summary, keep each recalled memory that still bears on the work, with its id."


async def on_prompt(ctx: Context, hook: Hook) -> None:
    started, conversation, outcome = time.monotonic(), hook.conversation, hook.outcome
    settings, words, reason = ctx.settings, hook.event.text, _why_silent(ctx, hook)
    if words and not reason:
        conversation.next_turn(settings.recall_dedup_turns)
        brief = []
        if not conversation.briefed or settings.injection_inject_on == "always":
            brief = await run_sync(briefing, ctx)
            conversation.briefed = True
        for memory in brief:
            conversation.show(memory, "whole")
        reason, recalled = await _recall(ctx, hook, "" if to_remember(words) else words)
        fresh = [item for item in recalled.ranked if not conversation.has(item.memory, item.level)]
        outcome.context, shown = render_block([item for item in fresh if item.level != "none"], brief)
        for item in shown:
            conversation.show(item.memory, item.level)
        outcome.recalled = len(shown)
    fields = {
        "reason": "ok" if outcome.recalled else reason or "short_query",
        "count": outcome.recalled,
        "latency_ms": round((time.monotonic() - started) * 1000),
        "server_url": backend.server.url if (backend := ctx.backend_in_use) else None,
        "cc_session_id": conversation.session_id,
    }
    state.write(ctx.app.env, "last-recall", fields)
    ctx.log("auto-recall", "injection_built", **fields)


async def on_subagent_start(ctx: Context, hook: Hook) -> None:
    if not _why_silent(ctx, hook):
        hook.outcome.context, _ = render_block([], await run_sync(lambda: briefing(ctx, sessions=False)))


async def on_skill(ctx: Context, hook: Hook) -> None:
    name = service.query_of(ctx, hook.event.text.rpartition(":")[2]).casefold()
    if not name or not ctx.settings.skill_experience or _why_silent(ctx, hook):
        return
    recalled = await service.recall(ctx, f"{name} skill", ctx.view(), 20, for_prompt=True)
    known = [
        replace(item, level="whole")
        for item in recalled.ranked
        if name in f"{item.memory.title} {item.memory.text} {item.memory.tags}".casefold()
        and not hook.conversation.has(item.memory, "whole")
    ]
    hook.outcome.context, shown = render_block(known[: ctx.settings.skill_experience_limit])
    for item in shown:
        hook.conversation.show(item.memory, "whole")


async def on_compacting(ctx: Context, hook: Hook) -> None:
    """For a host that lets us speak to the model which condenses the conversation."""
    await on_subagent_start(ctx, hook)
    if not _why_silent(ctx, hook):
        hook.outcome.context = f"{CARRY_OVER}\n{hook.outcome.context}".strip()


def _why_silent(ctx: Context, hook: Hook) -> str:
    if not ctx.settings.enabled:
        return "disabled"
    return "bypass" if is_bypassed(ctx, hook.event.cwd) else ""


async def _recall(ctx: Context, hook: Hook, words: str) -> tuple[str, Recalled]:
    """The reason is why nothing is injected, should that be so."""
    if not ctx.settings.auto_recall:
        return "disabled", Recalled()
    query = service.query_of(ctx, words)
    if len(query) < ctx.settings.min_query_length:
        return "short_query", Recalled()
    recalled = await service.recall(ctx, query, ctx.view(), ctx.settings.recall_limit, for_prompt=True)
    if not (failure := recalled.failure):
        hook.tell("server", "")
        return "filtered_out" if recalled.ranked else "no_results", recalled
    reason = "refused" if failure.fault is Fault.AUTH else "offline"
    hook.tell("server", f"{failure} Until then only local memories are recalled.", kind=reason)
    return reason, recalled
