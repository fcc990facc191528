"""What a session brings along when it is resumed, forked or cleared: secrets, exchanges and a pause."""

import os
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import reduce
from itertools import takewhile

from ovmem.app import Context
from ovmem.capture import off_record, tracking
from ovmem.capture.off_record import Privacy
from ovmem.hosts.interface import Cursor
from ovmem.model import Message, Speaker
from ovmem.outbox.facts import Fact
from ovmem.text import commands
from ovmem.text.masking import secrets_in

REREAD_BYTES = 5_000_000  # A prompt waits for a larger transcript only if that may hold a pause.


def resume(ctx: Context, given: Sequence[Message] | None, *, is_new: bool) -> tuple[Privacy, list[str]]:
    """Note a session's secrets. Gives its privacy, and the exchanges that its model already has. Blocks.

    A host with no transcript has ``given`` the earlier prompts. A new conversation may be a fork.
    """
    assert ctx.session
    record = tracking.record_of(ctx.app, ctx.host_name, ctx.session, ctx.project.cwd)
    earlier, is_unread = given or [], is_new or not record.byte_offset
    with suppress(OSError):
        size = os.path.getsize(record.transcript)
        if 0 < size <= REREAD_BYTES or (size and is_unread and off_record.any_paused(ctx)):
            if record.has_secrets or is_unread:
                earlier = ctx.host.read(record.transcript, Cursor())[0]
            ctx.app.followed.add(record.name)
    note_secrets(ctx, earlier)
    privacy = reduce(Privacy.at, earlier, Privacy(ctx.outbox.facts.get(Fact.PRIVACY, record.name) or ""))
    return privacy, _turns_in_context(ctx, earlier) if is_new else []


def inherit_pause(ctx: Context, parent_ids: Iterable[str]) -> None:
    """Pause a new session if any of those that it may come from is paused. Blocks."""
    assert ctx.session
    if any(off_record.is_paused(ctx, id) for id in parent_ids):
        off_record.set_present(ctx, Privacy.PAUSED)
        ctx.outbox.facts.set(Fact.PRIVACY, ctx.session.name, Privacy.PAUSED, session=ctx.session.name)


def open_in_folder(ctx: Context) -> list[str]:
    """The host's ids of its open sessions in the same folder. Blocks."""
    here = (ctx.host.prefix, ctx.project.cwd)
    return [
        each.id for each in ctx.outbox.sessions.unfinished() if each.open and (each.host, each.cwd) == here
    ]


def note_secrets(ctx: Context, messages: Sequence[Message]) -> None:
    """Secrets are held only in memory, so a process that is new to the session finds them again."""
    assert ctx.session
    secrets = ctx.app.session_secrets.setdefault(ctx.session.id, set())
    for message in commands.distilled(messages):
        secrets |= secrets_in(message.text) | secrets_in(message.command)


def _turns_in_context(ctx: Context, messages: Sequence[Message]) -> list[str]:
    """The ids of the messages' exchanges, back to where the conversation was last condensed."""
    latest = takewhile(lambda each: each.speaker is not Speaker.COMPACTION, reversed(messages))
    seen = (ctx.outbox.sessions.seen(each.id) for each in latest if each.speaker is Speaker.USER)
    return [each.turn for each in seen if each and each.turn]
