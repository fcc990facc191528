"""Writes recorded messages to the history and the diary, after their hook has answered. All of it blocks."""

from collections.abc import Iterator
from contextlib import AbstractContextManager
from datetime import date, timedelta

from ovmem.app import App, Context
from ovmem.capture import recorder, tracking
from ovmem.config.layers import DEFAULT
from ovmem.config.session_project import SessionProject
from ovmem.errors import InputError
from ovmem.hosts import registry
from ovmem.model import Entry, View
from ovmem.outbox.facts import Fact
from ovmem.outbox.sessions import SessionRecord
from ovmem.outbox.turns import Use
from ovmem.store import Store
from ovmem.store.account import Account
from ovmem.store.sessions import peer_of
from ovmem.system import locks

LOCK_WAIT_S = 60


def alone(app: App) -> AbstractContextManager[None]:
    """Keeps filing and forgetting apart in all processes, so that neither undoes the other."""
    return locks.writing(app.data, app.data / "locks" / "filing", LOCK_WAIT_S)


def file(ctx: Context, *, tell: bool = True, importing: bool = False) -> None:
    """File what the session has recorded. Each step can be repeated, should we be killed before the last.

    Unless we ``tell`` of a learned rule now, its project's next session does.
    """
    assert ctx.session
    outbox, name, peer = ctx.outbox, ctx.session.name, ctx.project.peer
    if not outbox.unfiled.has(name):
        return
    with alone(ctx.app):
        if not (filings := outbox.unfiled.of(name)):
            return
        store, record = ctx.app.store(ctx.config, searched=False), outbox.sessions.get(name)
        forgotten = store.history.forgotten()
        due = {
            use: [each.message for each in filings if use in each.uses and each.message.turn not in forgotten]
            for use in Use
        }
        store.history.add(peer, name, due[Use.HISTORY])
        if due[Use.DIARY]:
            was_on = record.diary_day if record else ""
            day = store.diary.add(name, peer, due[Use.DIARY], was_on=was_on, history=bool(due[Use.HISTORY]))
            if day != was_on:
                outbox.sessions.note_diary_day(name, day)
        for message in due[Use.LEARNING]:
            from ovmem.memories import learning  # A command seldom has a turn to file.

            try:
                notices = learning.from_transcript(ctx, message, importing=importing)
                ctx.app.notices += notices if tell else []
            except InputError as error:  # Trying again would not help.
                ctx.app.notices.append(f"That was not remembered. {error}")
        with outbox.transaction():
            outbox.unsummarised.add(name, peer, due[Use.SUMMARY])
            outbox.unfiled.done(name, filings)


def context_of(app: App, record: SessionRecord) -> Context:
    host, session_project = registry.with_prefix(record.host).name, SessionProject.from_json(record.settled)
    return app.context(record.cwd, host=host, session=record.session, session_project=session_project)


def catch_up(app: App, name: str) -> None:
    """Read what reached the transcript after the session's last event, and file it."""
    if record := app.outbox.sessions.get(name):
        _catch_up(app, record, close=not record.open)


def catch_up_all(app: App) -> None:
    for record in app.outbox.sessions.unfinished():
        _catch_up(app, record, close=not record.open)


def finish_abandoned(app: App) -> None:
    """Read and commit the sessions whose host was killed, as their own last event would have."""
    sessions = app.outbox.sessions
    for record in sessions.unfinished():
        if not (record.open and record.owner and sessions.is_present(record.owner)):
            _catch_up(app, record, close=True, abandoned=True)


def tidy(app: App) -> None:
    """What a start does for earlier sessions: finish them, fold the diary and expire the history."""
    if app.outbox.exists():
        finish_abandoned(app)
        app.outbox.sessions.prune()
    ctx = app.context()
    store = app.store(ctx.config, searched=False)
    store.remove_drafts()
    if ctx.settings.compaction_enabled:
        store.diary.compact(ctx.settings.compaction_max_diary_age_days, date.today())
    expire(ctx)


def expire(ctx: Context) -> None:
    """Remove the exchanges that ``historyDays`` no longer keeps, also from the diary and the log."""
    days, source, view = ctx.settings.history_days, ctx.config.sources["history_days"], ctx.view("project")
    is_users = source in ctx.config.files and "OPENVIKING_CLI_CONFIG_FILE" not in ctx.app.env
    if not is_users and source != DEFAULT:  # A variable is one session's or one project's.
        ctx.outbox.facts.set(Fact.OWN_DAYS, str(ctx.project.peer))
    if not days:
        return
    store = ctx.app.store(ctx.config, searched=False)
    views = [view, *(_other_projects(ctx, store) if is_users else ())]
    expired = {id for each in views for id in store.history.expire(days, date.today(), each)}
    oldest = str(date.today() - timedelta(min(days, 365_000)))

    def drop_expired(account: Account, entry: Entry) -> None:
        """The entry of a session that has no history goes by its own date."""
        follows = is_users and not ctx.outbox.facts.has(Fact.OWN_DAYS, str(entry.peer))
        is_old = (entry.date or oldest) < oldest and (follows or entry.peer in view.peers)
        if account.drop_turns(account.turns if is_old and not account.session else expired):
            account.drop_from_summary(bool)

    store.diary.edit_all(None, drop_expired)
    if expired:
        ctx.app.given.forget(expired)
        ctx.outbox.erase_deleted()


def _other_projects(ctx: Context, store: Store) -> Iterator[View]:
    """Those that follow the user's own setting. The rest expire when one of their sessions starts."""
    for peer in map(peer_of, store.history.files.scopes(View(everything=True))):
        if peer != ctx.project.peer and not ctx.outbox.facts.has(Fact.OWN_DAYS, str(peer)):
            yield View((peer,) if peer else ())


def _catch_up(app: App, record: SessionRecord, *, close: bool, abandoned: bool = False) -> None:
    try:
        ctx = context_of(app, record)
        # Its own route, not this process's: the two may have had different variables.
        route = record.route or tracking.route_for(ctx)
        if route and (route == tracking.OFF or not ctx.config.doubt):
            recorder.record(ctx, route, close=close)
        file(ctx, tell=not abandoned or ctx.project.peer == app.context().project.peer)
    except Exception as error:  # It stays unfinished, and holds up no other.
        app.notices.append(app.explain(error))
