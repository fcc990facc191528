"""What a prompt sets off once its session is noted: learning from it, recall, and warnings for the user."""

from contextlib import suppress

from anyio.to_thread import run_sync

from ovmem.app import Context
from ovmem.capture.off_record import is_off_the_record
from ovmem.capture.policy import is_bypassed, why_off
from ovmem.errors import OvmemError, StoreError
from ovmem.hooks import recall
from ovmem.hooks.conversation import Hook
from ovmem.memories import asking, learning, merge_hints, storing
from ovmem.model import Entry
from ovmem.text import filters, rules

MOST_NAMED = 3


async def handle(ctx: Context, hook: Hook, *, late: bool) -> None:
    is_on = bool(hook.event.text) and ctx.settings.enabled and not is_bypassed(ctx, hook.event.cwd)
    if is_on and not hook.conversation.briefed:
        with suppress(StoreError):  # Recall tells of that.
            hook.outcome.notices += await run_sync(learning.review_guesses, ctx)
    # While the settings are in doubt, learning waits for the transcript to be read.
    teaches = is_on and hook.event.typed and not (ctx.config.doubt or is_off_the_record(ctx))
    learned = await _learn(ctx, hook) if teaches else []
    if late:
        return
    await recall.on_prompt(ctx, hook)
    if is_on:
        may_ask = teaches and ctx.settings.mcp_enabled and not (hook.event.scripted or hook.event.plan)
        await run_sync(_add_remarks, ctx, hook, learned, may_ask and not why_off(ctx))


async def _learn(ctx: Context, hook: Hook) -> list[Entry]:
    words, typed = hook.event.text, not (hook.event.scripted or hook.event.plan)
    if not rules.lessons(words):  # This spares most prompts a thread.
        return []
    try:
        await storing.try_server(ctx)
        learned = await run_sync(lambda: learning.from_prompt(ctx, words, typed=typed))
    except OvmemError as error:
        hook.outcome.notices.append(f"That may not have been remembered. {error}")
        return []
    hook.outcome.notices += [notice for _, notice in learned]
    return [memory for memory, _ in learned]


def _add_remarks(ctx: Context, hook: Hook, learned: list[Entry], may_ask: bool) -> None:
    """A question for the model about a rule, and what the user has yet to be told."""
    _warn(ctx, hook)
    with suppress(StoreError):  # Capture tells of that.
        if may_ask and (line := asking.line(ctx, hook.event.text, learned)):
            hook.outcome.context = f"{hook.outcome.context}\n{ctx.host.with_tool_names(line)}".lstrip()
        if hook.conversation.turn <= 1 or ctx.app.notices or not ctx.app.resident:
            hook.outcome.notices += learning.missed_notices(ctx)
    hook.outcome.notices += merge_hints.hints(ctx, once=True)


def _warn(ctx: Context, hook: Hook) -> None:
    """Of what makes memory behave otherwise than the user expects."""
    config, settings = ctx.config, ctx.settings
    hook.tell(
        "doubt", config.doubt and f"{config.doubt} Until then this session's turns are held, and not sent."
    )
    held = [f"{change.source} asks to {change.what}." for change in config.changes if change.held]
    fix = "That is held back until you run `ovmem workspace trust`."
    hook.tell("trust", " ".join([*held[:MOST_NAMED], fix]) if held else "")
    faults = filters.problems(settings.recall_query_filters, "user")
    hook.tell(
        "filters",
        f"recallQueryFilters: {faults[0]} Until it is mended, nothing is recalled." if faults else "",
    )
    hook.tell("files", " ".join(ctx.problems(fresh=False)[:MOST_NAMED]))
