"""Saves new messages, the cursor and the diary's digest in one transaction. Everything here blocks."""

import hashlib
import re
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from datetime import datetime

from ovmem.app import App
from ovmem.capture.digest import Digest
from ovmem.capture.policy import Verdict, judge, summary_model, why_off
from ovmem.config import Config
from ovmem.hosts.claude_code import transcript
from ovmem.outbox.sessions import Fate, Session
from ovmem.system import state
from ovmem.system.debuglog import log
from ovmem.text.typed import Said, own_words, to_remember

OFF, LOCAL = "off", "local"
SUBAGENT = "__subagent-"


@dataclass(frozen=True)
class Source:
    """One conversation, or one subagent's."""

    name: str  # Its session on the server.
    session_id: str  # The host's.
    cwd: str
    transcript: str = ""
    owner: str | None = None  # The gateway that serves it; see `Sessions.presence`.


def session_name(prefix: str, session_id: str, agent_id: str = "") -> str:
    name = f"{prefix}-{session_id}{SUBAGENT + agent_id if agent_id else ''}"
    clean = re.sub(r"[^A-Za-z0-9_-]", "-", name)[:120]
    return name if clean == name else f"{clean}-{_hash(name)}"


def route_for(app: App, config: Config, session_id: str, *folders: str) -> str:
    """Where this session's messages go now: a login, LOCAL or OFF."""
    if any(why_off(config, session_id, folder) for folder in folders):
        return OFF
    backend = app.backend(config)
    return app.outbox.logins.add(backend.server) if backend and backend.in_use else LOCAL


def register(app: App, source: Source, route: str | None, prompt: str = "") -> None:
    """Note an open session, so that a later start can finish it should the host be killed."""
    sessions = app.outbox.sessions
    with app.outbox.transaction():
        session = sessions.get(source.name) or Session(source.name, source.cwd)
        if session.route == OFF and route != OFF:
            # A turn that ended without a Stop while capture was off must not go out with the next.
            messages, _ = transcript.read(session.transcript, _cursor(session))
            for said in messages[: -1 if messages and messages[-1].text == prompt else None]:
                sessions.meet(said.id, source.name, sessions.fate(said.id) or "off")
        sessions.save(
            replace(session, transcript=source.transcript, route=route, owner=source.owner, open=True)
        )


def note_stored(app: App, source: Source, prompt: str) -> None:
    """A "remember this:" prompt that is in the store is not captured as well."""
    app.outbox.sessions.meet(_stored_id(prompt), source.name, "off")


def record(
    app: App,
    config: Config,
    source: Source,
    route: str,
    *,
    messages: Sequence[Said] | None = None,
    reply: str = "",
    commit: bool = False,
    close: bool = False,
    history: bool = False,
) -> int:
    """Take what is new in the transcript, or ``messages`` from a host with none. Gives the number queued.

    ``reply`` is the last one, which may not be in the transcript yet. With ``history`` the whole
    transcript is read, and messages that were met while there was no server are sent after all.
    """
    outbox, sessions = app.outbox, app.outbox.sessions
    before = sessions.get(source.name) or Session(source.name, source.cwd)
    cursor = _cursor(before)
    if messages is None:
        messages, cursor = transcript.read(source.transcript, transcript.Cursor() if history else cursor)
    if any(said.machine == transcript.TOO_LONG for said in messages):
        app.notices.append(f"{source.transcript} has {transcript.TOO_LONG}, which was skipped.")
    if not (messages or reply or commit or close):
        return 0
    verdicts = [judge(said, config) for said in messages if not said.machine]
    fate: Fate = "off" if route == OFF else "local" if route == LOCAL else "queued"
    queued, new = 0, []
    # One transaction: a cursor that moved without its messages would lose them for good.
    with outbox.transaction():
        session = sessions.get(source.name) or before
        for verdict in verdicts:
            known = sessions.fate(verdict.said.id)
            due = known is None or (history and known == LOCAL)
            sessions.meet(verdict.said.id, source.name, fate if due or not known else known)
            new += [] if known else [verdict]
            if due and fate == "queued" and not why_not_sent(app, verdict):
                _queue(app, config, source, route, verdict)
                queued += 1
        threshold = 0 if commit or close else config.settings.commit_token_threshold
        committed, pending = outbox.queue.add_commit(source.name, from_tokens=threshold)
        session.messages += queued
        session.commits += committed
        if route != OFF and SUBAGENT not in source.name:
            to_summarise = not history and bool(summary_model(config, source.name))
            _update_digest(session, config, new, reply, to_summarise)
        session.transcript, session.route, session.open = source.transcript, route, not close
        session.byte_offset, session.anchor = cursor.byte_offset, cursor.anchor
        session.owner = source.owner or session.owner
        sessions.save(session)
    if route != OFF and (queued or reply or commit or close):
        fields = {  # Named as the upstream plugin names them, for people's own status lines.
            "turns_captured": queued,
            "turns_queued": queued,
            "turns_failed": 0,
            "pending_tokens": pending,
            "commit_threshold": config.settings.commit_token_threshold,
            "committed": committed,
            "commit_count": session.commits,
            "total_message_count": session.messages,
            "ov_session_id": source.name,
            "cc_session_id": source.session_id,
        }
        state.write(app.env, "last-capture", fields)
        log(config, "auto-capture", "pending_enqueue", **fields)
    return queued


def why_not_sent(app: App, verdict: Verdict) -> str:
    words = own_words(verdict.said.text) if verdict.said.role == "user" else ""
    if to_remember(words) and app.outbox.sessions.fate(_stored_id(words)):
        return "already stored as a memory"
    return verdict.skipped


def _queue(app: App, config: Config, source: Source, login: str, verdict: Verdict) -> None:
    said = verdict.said
    extra = {"peer_id": config.project.peer, "created_at": _time(said.at) and said.at}
    given = {name: value for name, value in extra.items() if value}
    app.outbox.queue.add(
        login, source.name, "message", said.id, role=said.role, content=verdict.text, **given
    )


def _update_digest(
    session: Session, config: Config, new: list[Verdict], reply: str, to_summarise: bool
) -> None:
    digest = Digest(**session.digest)
    before = digest.text()
    digest.add(new, config, to_summarise=to_summarise)
    digest.end(judge(Said("", "assistant", reply), config).text, to_summarise=to_summarise)
    digest.started = (_time(digest.started) or datetime.now().astimezone()).isoformat()
    session.diary_due = session.diary_due or (bool(digest.asked) and digest.text() != before)
    session.digest = asdict(digest)


def _time(text: str | None) -> datetime | None:
    try:
        return datetime.fromisoformat(text or "")
    except ValueError:
        return None


def _cursor(session: Session) -> transcript.Cursor:
    return transcript.Cursor(session.byte_offset, session.anchor)


def _stored_id(prompt: str) -> str:
    return f"stored:{_hash(prompt)}"


def _hash(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:16]
