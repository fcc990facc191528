"""What the outbox knows of a session between its events: its route, its turn and what it has left out.

Everything here blocks.
"""

import hashlib
from collections.abc import Mapping
from dataclasses import replace
from datetime import datetime

from ovmem.app import App, Context
from ovmem.capture.policy import Verdict, why_off
from ovmem.config.session_project import SessionProject
from ovmem.hosts import registry
from ovmem.hosts.interface import Cursor
from ovmem.model import Message, Session, Speaker
from ovmem.outbox.facts import Fact
from ovmem.outbox.sessions import SessionRecord
from ovmem.text import commands

OFF, LOCAL = "off", "local"  # The routes that are no login.


def route_for(ctx: Context, *folders: str) -> str | None:
    """Where the session's messages go now: a login, LOCAL or OFF. None holds them until we can tell."""
    record = ctx.session and ctx.outbox.sessions.get(ctx.session.name)
    held_in = _held_in(ctx.app, record.name) if record and record.route is None else []
    if why_off(ctx, *folders, *held_in):
        return OFF
    if ctx.config.doubt:
        return None
    backend = ctx.backend_in_use
    # If the project's folder was gone before we read its settings, we cannot know what they allowed.
    return ctx.outbox.logins.add(backend.server) if backend and ctx.session_project.sure else LOCAL


def began_off(ctx: Context) -> bool:
    """Whether the present turn's prompt was typed with capture off, or in a bypassed folder."""
    assert ctx.session
    record = ctx.session.prompt and ctx.outbox.sessions.get(ctx.host.session(ctx.session.id).name)
    return bool(record and record.route == OFF)


def record_of(app: App, host: str, session: Session, cwd: str) -> SessionRecord:
    """The saved record, or a new one, with this event's transcript."""
    record = app.outbox.sessions.get(session.name) or SessionRecord(
        session.name, registry.named(host).prefix, session.id, cwd, session.subagent
    )
    record.transcript = session.transcript or record.transcript
    return record


def hold(
    app: App, host: str, session: Session, cwd: str, session_project: SessionProject | None, folder: str
) -> None:
    """Leave a session open and unread until the settings are mended. They may then bypass ``folder``."""
    with app.outbox.transaction():
        if folder not in ("", cwd, *(known := _held_in(app, session.name))):
            folders = "\n".join([*known, folder])
            app.outbox.facts.set(Fact.HELD_IN, session.name, folders, session=session.name)
        record = record_of(app, host, session, cwd)
        record.route, record.open, record.owner = None, True, app.presence
        if session_project:
            record.settled = session_project.as_json()
        app.outbox.sessions.save(record)


def register(ctx: Context, route: str, prompt: str) -> None:
    """Note an open session, so that a later start can finish it should the host be killed."""
    assert ctx.session
    sessions = ctx.outbox.sessions
    with ctx.outbox.transaction():
        record = record_of(ctx.app, ctx.host_name, ctx.session, ctx.project.cwd)
        if record.route == OFF and route != OFF:
            # A turn that ended without a Stop while capture was off must not go out with the next.
            unread, _ = ctx.host.read(record.transcript, Cursor(record.byte_offset, record.anchor))
            messages = list(commands.distilled(unread))
            for message in messages[: -1 if messages and messages[-1].text == prompt else None]:
                sessions.meet(message.id, record.name, sessions.fate(message.id) or "off")
            ctx.outbox.facts.set(Fact.UNKEPT, record.name, session=record.name)
        record.route, record.open, record.owner = route, True, ctx.app.presence
        record.settled = ctx.session_project.as_json()
        sessions.save(record)


def current_turn(ctx: Context) -> str:
    """The id of the turn that the session is in; empty between turns, and with no session."""
    if not ctx.session:
        return ""
    name, prompt = ctx.session.name, ctx.session.prompt
    last = ctx.outbox.turns.last(name)
    if last and not last.ended and prompt in ("", last.prompt):
        return last.id
    return prompt and ctx.outbox.turns.following(name, prompt).id


def end_answered_turn(ctx: Context) -> None:
    """End a turn that had no Stop, or a second one with the same words would be taken for it."""
    assert ctx.session
    with ctx.outbox.transaction():
        if (last := ctx.outbox.turns.last(ctx.session.name)) and last.answered:
            ctx.outbox.turns.save(ctx.session.name, replace(last, ended=True))


def has_unkept_turns(ctx: Context, name: str, forgotten: set[str]) -> bool:
    """Whether any was forgotten or not captured. A compaction's summary or a subagent may retell it."""
    if ctx.outbox.facts.has(Fact.UNKEPT, name):
        return True
    if not forgotten:  # This spares a scan of all the messages that were met.
        return False
    return not forgotten.isdisjoint((name, *ctx.outbox.turns.of(name), *ctx.outbox.sessions.turns_met(name)))


def note_stored(ctx: Context, prompt: str) -> None:
    """A request to remember that has been carried out is neither sent nor carried out again."""
    ctx.outbox.facts.set(Fact.STORED, _hash(prompt), session=ctx.session.name if ctx.session else "")


def was_stored(ctx: Context, message: Message) -> bool:
    """Whether it is a request to remember that has been carried out."""
    return message.speaker is Speaker.USER and ctx.outbox.facts.has(Fact.STORED, _hash(message.text))


def note_sent_until(ctx: Context, times: Mapping[str, datetime]) -> None:
    """The upstream plugin has sent these sessions so far, so resuming one sends only what is later."""
    if times:
        with ctx.outbox.transaction():
            for name, until in times.items():
                ctx.outbox.facts.set(Fact.SENT_UNTIL, name, until.isoformat(), session=name)


def why_not_sent(ctx: Context, message: Message, verdict: Verdict) -> str:
    until = ctx.session and ctx.outbox.facts.get(Fact.SENT_UNTIL, ctx.session.name)
    if until and message.at and message.at <= until:
        return "sent by the upstream plugin"
    return "already stored as a memory" if was_stored(ctx, message) else verdict.skipped


def _held_in(app: App, name: str) -> list[str]:
    """The other folders in which a session's held turns may have been typed."""
    return (app.outbox.facts.get(Fact.HELD_IN, name) or "").splitlines()


def _hash(prompt: str) -> str:
    return hashlib.sha256(prompt.encode(errors="replace")).hexdigest()[:16]
