"""Notes what each hook gave the model, and why, for ``ovmem why`` and the page."""

import time
from contextlib import suppress
from dataclasses import replace

from anyio.to_thread import run_sync

from ovmem.app import Context
from ovmem.capture import policy, recorder
from ovmem.errors import StoreError
from ovmem.hooks.conversation import Hook
from ovmem.hosts.interface import Moment
from ovmem.model import Message, Speaker
from ovmem.store.given import Given
from ovmem.text.typed import one_line

SUBJECT_CHARS = 160


async def note(ctx: Context, hook: Hook) -> None:
    """A gateway does this after it has answered. A bypassed session leaves no trace."""
    event = hook.event
    if not (hook.outcome.context or (event.moment is Moment.PROMPT and event.text)):
        return
    if ctx.settings.enabled and not policy.is_bypassed(ctx, event.cwd):
        if ctx.app.resident:
            ctx.app.spawn(run_sync, _write, ctx, hook, time.time())
        else:
            await run_sync(_write, ctx, hook, time.time())


def _write(ctx: Context, hook: Hook, at: float) -> None:
    event, subject = hook.event, ""
    with suppress(StoreError):  # The hooks that matter report a disk that fails.
        # A subagent's hook counts under its parent's turn, and so is forgotten with it.
        session = replace(
            ctx.host.session(event.session.id), prompt=ctx.session.prompt if ctx.session else ""
        )
        turn = recorder.current_turn(replace(ctx, session=session))
        kept = ctx.settings.history == "on" and not (policy.why_off(ctx) or ctx.config.doubt)
        if kept and turn not in ctx.store.history.forgotten():
            words = (
                policy.project_path(ctx, event.text)
                if event.moment is Moment.FILE
                else event.command or event.text
            )
            speaker = Speaker.USER if event.moment is Moment.PROMPT else Speaker.ASSISTANT
            subject = one_line(policy.judge(ctx, Message("", speaker, words)).message.text, SUBJECT_CHARS)
        moment, chars = event.moment.name.lower(), len(hook.outcome.context)
        given = Given(
            at, ctx.project.peer, session.name, turn, moment, subject, hook.reason, chars, hook.shown
        )
        ctx.app.given.add(given)
