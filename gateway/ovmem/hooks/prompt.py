"""What a prompt sets off once its session is noted: learning from it, recall, and warnings for the user."""

from contextlib import suppress

from anyio.to_thread import run_sync

from ovmem.app import Context
from ovmem.capture.policy import is_bypassed
from ovmem.errors import OvmemError, StoreError
from ovmem.hooks import recall
from ovmem.hooks.conversation import Hook
from ovmem.memories import learning, merge_hints, storing
from ovmem.text import filters

MOST_NAMED = 3


async def handle(ctx: Context, hook: Hook, *, late: bool) -> None:
    await _learn(ctx, hook)
    if not late:
        await recall.on_prompt(ctx, hook)
        await _warn(ctx, hook)


async def _learn(ctx: Context, hook: Hook) -> None:
    """While the settings are in doubt, this waits for the transcript to be read."""
    words = hook.event.text
    if (
        hook.event.typed
        and learning.may_teach(words)
        and ctx.settings.enabled
        and not (ctx.config.doubt or is_bypassed(ctx, hook.event.cwd))
    ):
        try:
            await storing.try_server(ctx)
            hook.outcome.notices += await run_sync(learning.learn, ctx, words)
        except OvmemError as error:
            hook.outcome.notices.append(f"That may not have been remembered. {error}")


async def _warn(ctx: Context, hook: Hook) -> None:
    """Of what makes memory behave otherwise than the user expects."""
    config, settings = ctx.config, ctx.settings
    if not (hook.event.text and settings.enabled) or is_bypassed(ctx, hook.event.cwd):
        return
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
    problems, notices = await run_sync(_news, ctx, hook.conversation.turn <= 1)
    hook.tell("files", " ".join(problems[:MOST_NAMED]))
    hook.outcome.notices += notices


def _news(ctx: Context, first: bool) -> tuple[list[str], list[str]]:
    """What is wrong with the files, and what the user has yet to be told."""
    notices = []
    if first or ctx.app.notices or not ctx.app.resident:
        with suppress(StoreError):  # Capture tells of that.
            notices += learning.missed_notices(ctx)
    return ctx.problems(fresh=False), notices + merge_hints.hints(ctx, once=True)
