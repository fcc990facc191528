"""What is done to recorded sessions after their hook has answered. Everything here blocks."""

import threading
from dataclasses import asdict, replace
from datetime import datetime

from ovmem.app import App
from ovmem.capture.digest import Digest, repeats
from ovmem.capture.recorder import Source, record, route_for
from ovmem.errors import OvmemError
from ovmem.outbox.sessions import Session
from ovmem.store.diary import Diary

_writing_diary = threading.Lock()  # Or an older digest could be written over a newer one.


def write_diary(app: App, name: str) -> None:
    with _writing_diary:
        session = app.outbox.sessions.get(name)
        if not session or not session.diary_due:
            return
        config, digest = app.config(session.cwd), Digest(**session.digest)
        started = datetime.fromisoformat(digest.started).astimezone()
        app.store(config).diary.write(name, config.project.peer, started, digest.title(), digest.text())
        app.outbox.sessions.diary_written(session)


def finish_abandoned(app: App) -> None:
    """Read and commit the sessions whose host was killed, as their own last event would have."""
    sessions = app.outbox.sessions
    for session in sessions.unfinished():
        if not (session.open and session.owner and sessions.is_present(session.owner)):
            _catch_up(app, session, close=True)


def catch_up(app: App, name: str) -> None:
    """Read what reached the transcript after the session's last event, and bring its diary up to date."""
    if session := app.outbox.sessions.get(name):
        _catch_up(app, session, close=not session.open)


def forget(app: App, text: str, peer: str | None) -> None:
    """Take ``text`` out of what is queued or not yet read, and of the digests behind the diary."""
    outbox = app.outbox
    if not outbox.exists():
        return
    for session in outbox.sessions.unfinished():
        _catch_up(app, session, close=not session.open)
    with outbox.transaction():
        outbox.queue.rewrite_messages(
            lambda content, of: _without(content, text) if peer in (None, of) else content
        )
        for session in outbox.sessions.all():
            digest = Digest(**session.digest)
            changed = digest.forget(text)
            if (changed or session.open) and peer in (None, app.config(session.cwd).project.peer):
                outbox.sessions.save(
                    replace(session, digest=asdict(digest), diary_due=session.diary_due or changed)
                )
    for session in outbox.sessions.unfinished():
        write_diary(app, session.name)
    outbox.erase_deleted()


def forget_entry(app: App, entry_id: str) -> None:
    """Empty the digest behind a diary entry, or the session's next turn or summary would bring it back."""
    if not app.outbox.exists():
        return
    with app.outbox.transaction():
        for session in app.outbox.sessions.all():
            if Diary.id_of(session.name) == entry_id:
                digest = Digest(hushed=True, made=Digest(**session.digest).made)
                app.outbox.sessions.save(replace(session, digest=asdict(digest), diary_due=False))
    app.outbox.erase_deleted()


def _catch_up(app: App, session: Session, *, close: bool) -> None:
    source = Source(session.name, session.name.partition("-")[2], session.cwd, session.transcript)
    try:
        config = app.config(session.cwd)
        # Its own route, not this process's: the two may have had different variables.
        route = session.route or route_for(app, config, source.session_id, source.cwd)
        record(app, config, source, route, close=close)
        write_diary(app, session.name)
    except OvmemError as error:  # It stays unfinished, and holds up no other.
        app.notices.append(str(error))


def _without(content: str, text: str) -> str:
    if not repeats(content, text):
        return content
    rest = "\n".join(line for line in content.split("\n") if not repeats(line, text))
    return "" if repeats(rest, text) else rest
