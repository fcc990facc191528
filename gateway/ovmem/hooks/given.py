"""Records what each hook and tool call gave the model, for ``ovmem why`` and the page."""

import json
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

from anyio.to_thread import run_sync

from ovmem.app import Context
from ovmem.capture import policy, tracking
from ovmem.capture.off_record import is_off_the_record
from ovmem.errors import StoreError
from ovmem.hooks.conversation import Hook
from ovmem.hosts.interface import Moment
from ovmem.model import Entry, Message, Shown, Speaker
from ovmem.store.given import OFF_THE_RECORD, OPENED, SERVER_CALL, Given
from ovmem.text.masking import mask
from ovmem.text.typed import one_line

SUBJECT_CHARS = 160
COPY_CHARS = 50_000
# The replies of other tools may quote what has just been forgotten.
COPIED_TOOLS = ("memory_recall", "memory_list", "memory_diary", "memory_store", "memory_health")


async def note(ctx: Context, hook: Hook) -> None:
    """Record what a hook gave, after the sizes of the calls that were forwarded since the last one."""
    while ctx.app.server_calls:
        tool, chars = ctx.app.server_calls.popleft()
        call = Given(time.time(), None, "", "", SERVER_CALL + one_line(tool, 60), "", "", chars)
        await _record(ctx, call, hook.event.cwd)
    event, text = hook.event, hook.outcome.context or hook.outcome.denial
    if text or (event.moment is Moment.PROMPT and event.text):
        subject, moment = event.command or event.text, event.moment.name.lower()
        given = Given(time.time(), None, "", "", moment, subject, hook.reason, len(text), hook.shown, text)
        await _record(ctx, given, event.cwd)


async def note_call(
    ctx: Context, tool: str, arguments: Mapping[str, Any], reply: str, data: Mapping[str, Any]
) -> None:
    """Record a call of one of our tools. ``data`` is that of its result, and empty for an error."""
    try:
        await _record(ctx, _of_call(tool, arguments, reply, data))
    except Exception as error:  # The call has been carried out, and must get its reply.
        ctx.app.explain(error)


def _of_call(tool: str, arguments: Mapping[str, Any], reply: str, data: Mapping[str, Any]) -> Given:
    chars = len(reply) + len(json.dumps(arguments, ensure_ascii=False))
    given = Given(time.time(), None, "", "", tool, "", "", chars)
    if tool in COPIED_TOOLS:
        asked = str(arguments.get("query") or arguments.get("date") or "").strip()
        entries = data.get("memories")  # In the reply of memory_health, their number.
        shown = [_as_shown(entry, asked) for entry in entries] if isinstance(entries, list) else []
        given = replace(given, subject=asked, shown=shown, text=reply)
    return given


def _as_shown(entry: Mapping[str, Any], asked: str) -> Shown:
    id = entry["id"]
    kind = Entry(id, "", "", entry["origin"], "").kind
    return Shown(id, kind, OPENED if id.lower() == asked.lower() else "found", len(entry["text"]), "")


async def _record(ctx: Context, given: Given, cwd: str = "") -> None:
    """A resident process writes after it has answered. A bypassed session leaves no trace."""
    if not ctx.settings.enabled or policy.is_bypassed(ctx, cwd):
        return
    if is_off_the_record(ctx):  # Only its size is kept.
        given = replace(given, subject="", reason=OFF_THE_RECORD, text="", shown=[])
    if ctx.app.resident:
        ctx.app.spawn(run_sync, _write, ctx, given, lasting=True)
    else:
        await run_sync(_write, ctx, given)


def _write(ctx: Context, given: Given) -> None:
    """Add the project, the session and the turn, and keep only the words that may be kept."""
    with suppress(StoreError):  # The hooks that matter report a disk that fails.
        if ctx.session:  # A subagent's hook counts under its parent's turn, and so is forgotten with it.
            parent = replace(ctx.host.session(ctx.session.id), prompt=ctx.session.prompt)
            given = replace(
                given, session=parent.name, turn=tracking.current_turn(replace(ctx, session=parent))
            )
        forgotten = ctx.store.history.forgotten()
        if given.turn in forgotten:
            given = replace(given, subject="", text="", shown=[])
        elif ctx.settings.history != "on" or policy.why_off(ctx) or ctx.config.doubt:
            given = replace(given, subject="", text="" if given.is_call else given.text)
        speaker = Speaker.USER if given.moment == "prompt" else Speaker.ASSISTANT
        subject = one_line(policy.judge(ctx, Message("", speaker, given.subject)).message.text, SUBJECT_CHARS)
        text = mask(given.text, ctx.secrets).encode(errors="replace").decode()
        if len(text) > COPY_CHARS:
            text = f"{text[:COPY_CHARS]}\n[{len(text) - COPY_CHARS:,} more characters were not kept]"
        ctx.app.given.add(replace(given, peer=ctx.project.peer, subject=subject, text=text))
        if late := forgotten.intersection(shown.id for shown in given.shown):  # Gone since the answer.
            ctx.app.given.forget(late)
