"""The events that give the model memories."""

import time
from dataclasses import replace

from anyio.to_thread import run_sync

from ovmem.app import App, view
from ovmem.capture import recorder
from ovmem.config import Config
from ovmem.errors import Fault, OvmemError
from ovmem.hooks.events import Event
from ovmem.memories import storing as memories
from ovmem.recall import service
from ovmem.recall.briefing import briefing
from ovmem.recall.rendering import render_block
from ovmem.recall.service import Recalled
from ovmem.system import state
from ovmem.system.debuglog import log
from ovmem.text.typed import is_machine_made, own_words, to_remember

MOST_NAMED = 3
CARRY_OVER = "In the summary, keep each recalled memory that still bears on the work, with its id."


async def on_prompt(app: App, event: Event, prompt: str) -> None:
    started, conversation = time.monotonic(), event.conversation
    config = app.config(conversation.cwd)
    settings, words = config.settings, "" if is_machine_made(prompt) else own_words(prompt)
    reason = _why_silent(config, event)
    if words and not reason:
        conversation.next_turn(settings.recall_dedup_turns)
        if fact := to_remember(words):
            await _remember(app, config, event, words, fact)
        brief = []
        if not conversation.briefed or settings.injection_inject_on == "always":
            brief = await run_sync(briefing, app, config)
            conversation.briefed = True
        for memory in brief:
            conversation.show(memory, "whole")
        reason, recalled = await _recall(app, config, event, "" if fact else words)
        fresh = [item for item in recalled.ranked if not conversation.has(item.memory, item.level)]
        event.context, shown = render_block([item for item in fresh if item.level != "none"], brief)
        for item in shown:
            conversation.show(item.memory, item.level)
        event.recalled = len(shown)
        await _warn(app, config, event)
    outcome = {
        "reason": "ok" if event.recalled else reason or "short_query",
        "count": event.recalled,
        "latency_ms": round((time.monotonic() - started) * 1000),
        "server_url": backend.server.url if (backend := app.backend(config)) and backend.in_use else None,
        "cc_session_id": conversation.session_id,
    }
    state.write(app.env, "last-recall", outcome)
    log(config, "auto-recall", "injection_built", **outcome)


async def on_subagent_start(app: App, event: Event) -> None:
    config = app.config(event.conversation.cwd)
    if not _why_silent(config, event):
        event.context, _ = render_block([], await run_sync(lambda: briefing(app, config, diary=False)))


async def on_skill(app: App, event: Event, skill: str) -> None:
    config = app.config(event.conversation.cwd)
    name = service.query_of(config, skill.rpartition(":")[2]).casefold()
    if not name or not config.settings.skill_experience or _why_silent(config, event):
        return
    recalled = await service.recall(app, config, f"{name} skill", view(config), 20, for_prompt=True)
    known = [
        replace(item, level="whole")
        for item in recalled.ranked
        if name in f"{item.memory.title} {item.memory.text} {item.memory.tags}".casefold()
        and not event.conversation.has(item.memory, "whole")
    ]
    event.context, shown = render_block(known[: config.settings.skill_experience_limit])
    for item in shown:
        event.conversation.show(item.memory, "whole")


async def on_compacting(app: App, event: Event) -> None:
    """For a host that lets us speak to the model which condenses the conversation."""
    await on_subagent_start(app, event)
    if not _why_silent(app.config(event.conversation.cwd), event):
        event.context = f"{CARRY_OVER}\n{event.context}".strip()


def _why_silent(config: Config, event: Event) -> str:
    if not config.settings.enabled:
        return "disabled"
    folders = {event.cwd, event.conversation.cwd}
    return "bypass" if any(config.bypassed(event.conversation.session_id, cwd) for cwd in folders) else ""


async def _recall(app: App, config: Config, event: Event, words: str) -> tuple[str, Recalled]:
    """The reason is why nothing is injected, should that be so."""
    if not config.settings.auto_recall:
        return "disabled", Recalled()
    query = service.query_of(config, words)
    if len(query) < config.settings.min_query_length:
        return "short_query", Recalled()
    recalled = await service.recall(
        app, config, query, view(config), config.settings.recall_limit, for_prompt=True
    )
    if not (failure := recalled.failure):
        event.tell("server", "")
        return "filtered_out" if recalled.ranked else "no_results", recalled
    reason = "refused" if failure.fault is Fault.AUTH else "offline"
    event.tell("server", f"{failure} Until then only local memories are recalled.", kind=reason)
    return reason, recalled


async def _warn(app: App, config: Config, event: Event) -> None:
    """Of what makes memory behave otherwise than the user expects."""
    held = [f"{change.source} asks to {change.what}." for change in config.changes if change.held]
    fix = "That is held back until you run `ovmem workspace trust`."
    event.tell("trust", " ".join([*held[:MOST_NAMED], fix]) if held else "")
    event.tell("files", " ".join((await run_sync(app.store(config).problems))[:MOST_NAMED]))


async def _remember(app: App, config: Config, event: Event, prompt: str, fact: str) -> None:
    try:
        stored = await memories.store(app, config, fact, tags=["user-note"])
        await run_sync(recorder.note_stored, app, event.source, prompt)
        event.notices.append(f"Remembered as {stored.memory.id} in {stored.memory.source}.")
    except OvmemError as error:
        event.notices.append(f"That may not have been remembered. {error}")
