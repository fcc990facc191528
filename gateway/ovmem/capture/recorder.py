"""Saves a session's new messages and its cursor in one transaction. Everything here blocks."""

import hashlib
import os
import time
import zlib
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime

from ovmem.app import App, Context
from ovmem.capture.policy import Verdict, judge, why_off
from ovmem.config.settled import Settled
from ovmem.hosts import registry
from ovmem.hosts.interface import Cursor
from ovmem.hosts.json_lines import TOO_LONG
from ovmem.model import Message, Session, Speaker
from ovmem.outbox.sessions import KEEP_S, Fate, SessionRecord
from ovmem.outbox.turns import Turn, Use
from ovmem.system import state
from ovmem.text.masking import secrets_in
from ovmem.text.typed import fingerprint

OFF, LOCAL = "off", "local"  # The routes that are no login.
REREAD_BYTES = 5_000_000  # A larger transcript takes too long to read while a prompt waits.


def route_for(ctx: Context, *folders: str) -> str | None:
    """Where the session's messages go now: a login, LOCAL or OFF. None holds them until we can tell."""
    if why_off(ctx, *folders, *_held_in(ctx)):
        return OFF
    if ctx.config.doubt:
        return None
    backend = ctx.backend_in_use
    # With its folder gone unseen, we cannot know what the project allowed.
    return ctx.outbox.logins.add(backend.server) if backend and ctx.settled.sure else LOCAL


def began_off(ctx: Context) -> bool:
    """Whether the present turn's prompt was typed with capture off, or in a bypassed folder."""
    assert ctx.session
    record = ctx.session.prompt and ctx.outbox.sessions.get(ctx.host.session(ctx.session.id).name)
    return bool(record and record.route == OFF)


def find_secrets(ctx: Context) -> None:
    """Those of a resumed or forked session, before its first prompt is searched for or stored."""
    assert ctx.session
    with suppress(OSError):
        if 0 < os.path.getsize(ctx.session.transcript) <= REREAD_BYTES:
            record = _record_of(ctx.app, ctx.host_name, ctx.session, ctx.project.cwd)
            _session_secrets(ctx, replace(record, has_secrets=record.has_secrets or not record.byte_offset))


def hold(app: App, host: str, session: Session, cwd: str, settled: Settled | None, folder: str) -> None:
    """Leave a session open and unread until the settings are mended. They may then bypass ``folder``."""
    with app.outbox.transaction():
        if folder not in ("", cwd, *(known := _folders_held(app, session))):
            app.outbox.sessions.meet(
                f"held-in:{session.name}", session.name, "off", "\n".join([*known, folder])
            )
        record = _record_of(app, host, session, cwd)
        record.route, record.open = None, True
        if settled:
            record.settled = settled.as_json()
        record.owner = app.presence or (app.outbox.sessions.presence() if app.resident else None)
        app.outbox.sessions.save(record)


def register(ctx: Context, route: str, prompt: str) -> None:
    """Note an open session, so that a later start can finish it should the host be killed."""
    assert ctx.session
    sessions = ctx.outbox.sessions
    with ctx.outbox.transaction():
        record = _record_of(ctx.app, ctx.host_name, ctx.session, ctx.project.cwd)
        if record.route == OFF and route != OFF:
            # A turn that ended without a Stop while capture was off must not go out with the next.
            messages, _ = ctx.host.read(record.transcript, _cursor(record))
            for message in messages[: -1 if messages and messages[-1].text == prompt else None]:
                sessions.meet(message.id, record.name, sessions.fate(message.id) or "off")
            sessions.meet(_unkept_id(record.name), record.name, "off")
        owner = ctx.app.presence or (sessions.presence() if ctx.app.resident else None)
        sessions.save(replace(record, route=route, owner=owner, open=True, settled=ctx.settled.as_json()))


def current_turn(ctx: Context) -> str:
    """The id of the turn that the session is in; empty between turns, and with no session."""
    if not ctx.session:
        return ""
    name, prompt = ctx.session.name, ctx.session.prompt
    last = ctx.outbox.turns.last(name)
    if last and not last.ended and prompt in ("", last.prompt):
        return last.id
    return prompt and ctx.outbox.turns.following(name, prompt).id


def end_interrupted(ctx: Context, route: str) -> None:
    """End a turn that had no Stop, or a second one with the same words would be taken for it."""
    assert ctx.session
    record(ctx, route)
    with ctx.outbox.transaction():
        if (last := ctx.outbox.turns.last(ctx.session.name)) and last.answered:
            ctx.outbox.turns.save(ctx.session.name, replace(last, ended=True))


def has_unkept_turns(ctx: Context, name: str, forgotten: set[str]) -> bool:
    """Whether any was forgotten or not captured. A compaction's summary or a subagent may retell it."""
    sessions = ctx.outbox.sessions
    turns = (name, *ctx.outbox.turns.of(name), *sessions.turns_met(name))
    return bool(sessions.fate(_unkept_id(name))) or not forgotten.isdisjoint(turns)


def note_stored(ctx: Context, prompt: str) -> None:
    """A request to remember that has been carried out is neither sent nor carried out again."""
    ctx.outbox.sessions.meet(_stored_id(prompt), ctx.session.name if ctx.session else "", "off")


def note_sent_until(ctx: Context, times: Mapping[str, datetime]) -> None:
    """The upstream plugin has sent these sessions so far, so resuming one sends only what is later."""
    if times:
        with ctx.outbox.transaction():
            for name, until in times.items():
                ctx.outbox.sessions.meet(f"sent-until:{name}", name, "off", until.isoformat())


def why_not_sent(ctx: Context, message: Message, verdict: Verdict) -> str:
    until = ctx.outbox.sessions.seen(f"sent-until:{ctx.session.name}") if ctx.session else None
    if until and message.at and message.at <= until.turn:
        return "sent by the upstream plugin"
    return "already stored as a memory" if was_stored(ctx, message) else verdict.skipped


def record(
    ctx: Context,
    route: str,
    *,
    messages: Sequence[Message] | None = None,
    reply: str | None = None,
    commit: bool = False,
    close: bool = False,
    importing: bool = False,
    learning: bool = True,
    owner: str | None = None,
) -> int:
    """Take what is new in the transcript, or ``messages`` from a host with none. Gives the number queued.

    A ``reply`` ends the turn, and may not be in the transcript yet. With ``importing``, messages that were
    met before are sent after all if there was no server, and are added to the history if it lacks them.
    """
    assert ctx.session
    outbox, session = ctx.outbox, ctx.session
    before = _record_of(ctx.app, ctx.host_name, session, ctx.project.cwd)
    cursor = _cursor(before)
    if messages is None:
        messages, cursor = ctx.host.read(session.transcript, cursor)
    elif not importing:  # The outbox forgets an old session, which must not look new when it is resumed.
        oldest = datetime.fromtimestamp(time.time() - KEEP_S, UTC).isoformat()
        messages = [message for message in messages if not message.at or message.at > oldest]
    if any(message.speaker is Speaker.HOST and message.text == TOO_LONG for message in messages):
        ctx.app.notices.append(f"{session.transcript} has {TOO_LONG}, which was skipped.")
    if not (messages or reply is not None or commit or close):
        return 0
    secrets = _session_secrets(ctx, before)
    judged = []
    for message in messages:
        if message.speaker not in (Speaker.HOST, Speaker.SUCCESS, Speaker.REWIND):
            judged.append((message, verdict := judge(ctx, message)))
            secrets |= verdict.secrets
    last_words = Message("", Speaker.ASSISTANT, reply or "")
    if judged and (judged[-1][0].speaker, judged[-1][0].text) == (Speaker.ASSISTANT, reply):
        last_words = replace(last_words, text=judged[-1][1].message.text)
    elif reply:
        last_words = judge(ctx, last_words).message
    # One transaction: a cursor that moved without its messages would lose them for good.
    with outbox.transaction():
        taker = _Taker(ctx, route, importing, learning)
        for message, verdict in judged:
            taker.take(message, verdict)
        if reply is not None:
            taker.end_turn(last_words)
        if close and session.subagent:
            taker.report_to_parent([verdict.message for _, verdict in judged])
        taker.save_turn()
        threshold = 0 if commit or close else ctx.settings.commit_token_threshold
        committed, pending = outbox.queue.add_commit(session.name, from_tokens=threshold)
        saved = _record_of(ctx.app, ctx.host_name, session, ctx.project.cwd)
        saved.messages += taker.queued
        saved.commits += committed
        saved.route, saved.open, saved.settled = route, not close, ctx.settled.as_json()
        saved.byte_offset, saved.anchor = cursor.byte_offset, cursor.anchor
        saved.owner = owner or saved.owner
        saved.has_secrets = saved.has_secrets or bool(secrets)
        outbox.sessions.save(saved)
    if route != OFF and not importing and (taker.queued or reply or commit or close):
        fields = {  # Named as the upstream plugin names them, for people's own status lines.
            "turns_captured": taker.queued,
            "turns_queued": taker.queued,
            "turns_failed": 0,
            "pending_tokens": pending,
            "commit_threshold": ctx.settings.commit_token_threshold,
            "committed": committed,
            "commit_count": saved.commits,
            "total_message_count": saved.messages,
            "ov_session_id": session.name,
            "cc_session_id": session.id,
        }
        state.write_for(ctx.app.env, session.id, "last-capture", fields)
        ctx.log("auto-capture", "pending_enqueue", **fields)
    return taker.queued


class _Taker:
    """Places each message in its turn, and queues it for the server and for our files."""

    def __init__(self, ctx: Context, route: str, importing: bool, learning: bool) -> None:
        assert ctx.session
        self.queued, self._last_reply = 0, ""
        self._ctx, self._session, self._outbox = ctx, ctx.session, ctx.outbox
        self._route, self._importing, self._learning = route, importing, learning
        self._fate: Fate = "off" if route == OFF else "local" if route == LOCAL else "queued"
        self._forgotten = ctx.app.store(ctx.config, searched=False).history.forgotten()
        # An import may bring turns from before the recorded ones, and must continue none of those.
        self._turn = None if importing else self._outbox.turns.last(self._session.name)

    def take(self, message: Message, verdict: Verdict) -> None:
        sessions, name = self._outbox.sessions, self._session.name
        seen = sessions.seen(message.id)
        if self._route == OFF or (seen and (seen.fate == "off" or not self._importing)):
            if not seen or seen.fate == "off":
                sessions.meet(_unkept_id(name), name, "off")
            return sessions.meet(message.id, name, seen.fate if seen else "off")
        turn = (seen and seen.turn) or self._place(message)
        retells = message.speaker is Speaker.COMPACTION and has_unkept_turns(self._ctx, name, self._forgotten)
        if turn in self._forgotten or retells:
            return sessions.meet(message.id, name, "off")
        safe, unsent = replace(verdict.message, turn=turn), not seen or seen.fate == "local"
        sessions.meet(message.id, name, self._fate if unsent else "queued", turn)
        if not (seen and seen.turn):
            self._file(
                self._unless_filed(safe),
                new=not seen,
                learn=self._learning and not was_stored(self._ctx, message),
            )
        if unsent and self._fate == "queued" and not why_not_sent(self._ctx, message, verdict):
            extra = {"peer_id": self._ctx.project.peer, "created_at": _time(safe.at)}
            body = {"role": safe.speaker, "content": safe.text} | {k: v for k, v in extra.items() if v}
            self._outbox.queue.add(self._route, name, "message", message.id, turn, **body)
            self.queued += 1

    def end_turn(self, reply: Message) -> None:
        """Unless the prompt itself has yet to reach the transcript: its reply will follow it there."""
        turn = self._turn
        if turn and self._route != OFF and self._session.prompt in ("", turn.prompt):
            turn.ended = True
            if turn.id not in self._forgotten:
                self._file(early := replace(reply, turn=turn.id), new=True)
                if reply.text and _early_id(early) != self._last_reply:
                    self._outbox.sessions.meet(_early_id(early), self._session.name, "off")

    def report_to_parent(self, messages: list[Message]) -> None:
        """A subagent's last words join the turn that its parent is in."""
        words = [message for message in messages if message.speaker is Speaker.ASSISTANT and message.text]
        if words and self._route != OFF and not self._importing and self._ctx.settings.history == "on":
            parent = self._ctx.host.session(self._session.id)
            last = self._outbox.turns.last(parent.name)
            turn = current_turn(replace(self._ctx, session=replace(parent, prompt=self._session.prompt)))
            if (turn := turn or (last.id if last else "")) and turn not in self._forgotten:
                conclusion = Message(words[-1].id, Speaker.SUBAGENT, words[-1].text, words[-1].at, turn=turn)
                self._outbox.unfiled.add(parent.name, conclusion, [Use.HISTORY])

    def save_turn(self) -> None:
        if self._turn:
            self._outbox.turns.save(self._session.name, self._turn)

    def _unless_filed(self, message: Message) -> Message:
        """A reply that came with Stop is not written again, which would undo an edit by hand."""
        if message.speaker is not Speaker.ASSISTANT or not message.text:
            return message
        self._last_reply = _early_id(message)
        if not self._outbox.sessions.fate(self._last_reply):
            return message
        waiting = (each.message for each in self._outbox.unfiled.of(self._session.name))
        return message if self._last_reply in map(_early_id, waiting) else replace(message, text="")

    def _place(self, message: Message) -> str:
        opens = message.speaker is Speaker.USER and not message.aside
        prompt = fingerprint(message.text) if opens else ""
        turn: Turn | None = self._turn
        # A prompt that was withdrawn and typed again is one turn.
        if not turn or (opens and (turn.answered or turn.prompt != prompt)):
            self.save_turn()
            self._turn = turn = self._outbox.turns.following(self._session.name, prompt)
            turn.ended = self._importing
        turn.answered = turn.answered or message.speaker is Speaker.ASSISTANT
        return turn.id

    def _file(self, message: Message, *, new: bool, learn: bool = False) -> None:
        if self._session.subagent or not (message.text or message.command or message.read or message.edited):
            return
        settings = self._ctx.settings
        wanted = {
            Use.HISTORY: settings.history == "on",
            Use.DIARY: new,
            Use.LEARNING: learn and message.speaker is Speaker.USER,
            Use.SUMMARY: new and not self._importing and self._ctx.host.summary_model(settings),
        }
        if uses := [use for use, due in wanted.items() if due]:
            dated = replace(message, at=_time(message.at) or datetime.now(UTC).isoformat())
            self._outbox.unfiled.add(self._session.name, dated, uses)


def _held_in(ctx: Context) -> list[str]:
    """The other folders in which the turns that are held now may have been typed."""
    if not (ctx.session and ctx.outbox.exists() and (folders := _folders_held(ctx.app, ctx.session))):
        return []
    record = ctx.outbox.sessions.get(ctx.session.name)
    return folders if record and record.route is None else []


def _folders_held(app: App, session: Session) -> list[str]:
    mark = app.outbox.sessions.seen(f"held-in:{session.name}")
    return mark.turn.split("\n") if mark else []


def _record_of(app: App, host: str, session: Session, cwd: str) -> SessionRecord:
    """The saved record, or a new one, with this event's transcript."""
    record = app.outbox.sessions.get(session.name) or SessionRecord(
        session.name, registry.named(host).prefix, session.id, cwd, session.subagent
    )
    record.transcript = session.transcript or record.transcript
    return record


def _session_secrets(ctx: Context, record: SessionRecord) -> set[str]:
    """They are held only in memory, so a process that is new to the session finds them again."""
    secrets = ctx.app.session_secrets.setdefault(record.id, set())
    if record.has_secrets and record.name not in ctx.app.followed:
        for message in ctx.host.read(record.transcript, Cursor())[0]:
            secrets |= secrets_in(message.text) | secrets_in(message.command)
    ctx.app.followed.add(record.name)
    return secrets


def was_stored(ctx: Context, message: Message) -> bool:
    """Whether it is a request to remember that has been carried out."""
    return message.speaker is Speaker.USER and bool(ctx.outbox.sessions.fate(_stored_id(message.text)))


def _early_id(reply: Message) -> str:
    return f"early:{reply.turn}:{zlib.crc32(reply.text.encode(errors='replace')):x}"


def _unkept_id(session: str) -> str:
    return f"unkept:{session}"


def _stored_id(prompt: str) -> str:
    return "stored:" + hashlib.sha256(prompt.encode(errors="replace")).hexdigest()[:16]


def _time(text: str | None) -> str | None:
    """``text``, if it is a time."""
    try:
        datetime.fromisoformat(text or "").astimezone()
    except (ValueError, OverflowError, OSError):
        return None
    return text


def _cursor(record: SessionRecord) -> Cursor:
    return Cursor(record.byte_offset, record.anchor)
