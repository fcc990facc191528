"""Plans an import by reading alone, then carries the plan out through the recorder and the store.

One transcript is in memory at a time. The outbox notes each message as it is taken, so a second run finds
only the rest.
"""

import os
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from datetime import date
from itertools import accumulate

from ovmem.app import Context
from ovmem.capture import off_record, recorder, tracking
from ovmem.capture.policy import judge, why_off
from ovmem.config import Config
from ovmem.delivery import mirror
from ovmem.errors import InputError, OvmemError, ServerError, StoreError
from ovmem.hosts import installation
from ovmem.hosts.installation import Past
from ovmem.memories import filing, imported_notes
from ovmem.memories.imported_notes import NoteFile
from ovmem.memories.past_sessions import PastProjects, Place, Unwanted, held_by_server, take_upstreams_queue
from ovmem.model import Entry, Message, Session, Speaker
from ovmem.openviking.backend import Backend
from ovmem.outbox.facts import Fact
from ovmem.text.tombstones import seconds


@dataclass(frozen=True)
class Due:
    """A session that has something new."""

    past: Past
    ended_s: float
    for_files: bool
    for_server: bool


@dataclass
class Plan:
    sessions: list[Due] = field(default_factory=list)
    notes: list[imported_notes.Copying] = field(default_factory=list)
    orphans: list[Entry] = field(default_factory=list)  # Copies of notes that have been deleted.
    stored: list[Entry] = field(default_factory=list)  # In our own files, and not yet on the server.
    sent_before: dict[str, str] = field(default_factory=dict)  # Each message's session, by uuid.
    messages: int = 0  # Those for the server's extraction model.
    tokens: int = 0
    skipped: Counter[str] = field(default_factory=Counter)  # Transcripts and files, by reason.


class Importer:
    def __init__(
        self, ctx: Context, *, send: bool, everywhere: bool = True, since: date | None = None
    ) -> None:
        self.plan = Plan()
        self.backend = ctx.backend_in_use if send else None
        self.outage: ServerError | None = None  # Once it has failed, the server is not asked again.
        self._app = app = ctx.app
        self._here = ctx
        self._everywhere = everywhere
        self._view = ctx.view("all" if everywhere else "project")
        self._since = since
        self._note_files: list[NoteFile] = []
        self._hosts = {each.host.name: each for each in installation.every(app.env)}
        self._pending = [entry for each in self._hosts.values() for entry in each.upstream_queue()]
        found: list[Past] = []
        for each in self._hosts.values():
            with self._skipping():
                found += each.past_sessions()
        # The one that ended first comes first, so a fork follows its original.
        self.past_sessions = sorted(found, key=lambda past: (past.changed_s, past.session.name))
        self._projects = PastProjects(ctx, (past.cwd for past in self.past_sessions))
        self._unwanted, self._forgotten = Unwanted(ctx), ctx.store.history.forgotten()
        self._counted: set[int] = set()  # Hashes of messages' ids: a fork repeats its original's.
        self._read: list[tuple[Past, str]] = []  # With its setting for the history.

    def keep_newest(self, most: int, most_bytes: int) -> int:
        """Leave out the older sessions. Gives how many of those are yet to be imported."""
        newest = [past for past in reversed(self.past_sessions) if not past.session.subagent]
        kept = sum(size <= most_bytes for size in accumulate(map(_size, newest[:most])))
        self.past_sessions = newest[:kept][::-1]
        return sum(not self._is_done(past, self._here.settings.history) for past in newest[kept:])

    async def plan_session(self, past: Past) -> None:
        if self._is_old(past.changed_s) or (past.session.subagent and not self.backend):
            return
        with self._skipping():
            if place := self._place(past.cwd, past.host.name, past.session):
                await self._plan_session(past, place.ctx)

    def plan_notes(self) -> None:
        unsure = set()
        for name, host in self._hosts.items():
            for path, folder in host.note_files(self._here.project.folders):
                with self._skipping():
                    place = self._place(folder, name) if folder else None
                    if self._everywhere and not (place and place.known):
                        raise InputError("Its project's folder is gone, or is not known for certain.")
                    if folder and place:
                        try:
                            _require_capture(place.ctx, {folder})
                            self._note_files.append(NoteFile(place.ctx, path, host.notes(path)))
                        except OvmemError:
                            unsure.add(place.ctx.project.peer)
                            raise
        projects: dict[str, list[NoteFile]] = {}
        for file in self._note_files:
            if not (self._since and self._is_old(file.path.stat().st_mtime)):
                projects.setdefault(file.ctx.project.cwd, []).append(file)
        for files in projects.values():
            self.plan.notes += imported_notes.plan(files, self.plan.skipped)
        self.plan.orphans = imported_notes.orphans(self._here, self._view, self._note_files, unsure)

    def keep_local(self) -> None:
        """Take the sending out of the plan."""
        self.backend, plan = None, self.plan
        sessions = [due for due in plan.sessions if due.for_files]
        self.plan = Plan(sessions, plan.notes, plan.orphans, skipped=plan.skipped)

    def plan_stored(self) -> None:
        """Memories from before there was a server, and those that were typed into a file."""
        if not self.backend:
            return
        since = str(self._since or "")
        recent = [
            memory for memory in self._here.store.entries(self._view) if (memory.date or since) >= since
        ]
        self.plan.stored = mirror.unshared(self._here, recent)

    def take_stored(self) -> None:
        if self.plan.stored:
            mirror.add(self._here, self.plan.stored)

    def take_over(self) -> int:
        """Mark what the server has already, and adopt upstream's queue. Gives the messages adopted."""
        if not self.backend:
            return 0
        if self.plan.sent_before:
            sessions = self._app.outbox.sessions
            with self._app.outbox.transaction():
                for id, session in self.plan.sent_before.items():
                    if sessions.fate(id) in (None, "local"):
                        sessions.meet(id, session, "queued")
        for host in self._hosts.values():
            tracking.note_sent_until(self._here, host.upstream_sent_until())
        return take_upstreams_queue(self._here, self.backend, self._pending)

    def sessions_in_order(self) -> list[Due]:
        """By their last turn, so that a later rule retires an earlier one."""
        return sorted(self.plan.sessions, key=lambda due: due.ended_s)

    def take_session(self, due: Due) -> None:
        past = due.past
        place = self._projects.of(past.cwd, past.host.name, past.session)
        ctx = place.ctx if self.backend and due.for_server else _without_server(place.ctx)
        if route := tracking.route_for(ctx):
            self._unwanted.keep_out(ctx, messages := self._messages(past), past.memory_calls())
            # A rule is a memory, which may reach a server or another project one day.
            recorder.record(ctx, route, messages=messages, close=True, importing=True, learning=place.known)
            filing.file(ctx, importing=True)

    def take_note(self, copying: imported_notes.Copying) -> None:
        ctx = copying.ctx
        imported_notes.take(
            ctx if self.backend and ctx.session_project.sure else _without_server(ctx), copying
        )

    def finish(self) -> None:
        """Remove the orphans, and note what was read: a transcript is not read again until it changes."""
        for orphan in self.plan.orphans:
            imported_notes.remove(self._here, orphan)
        if self._read or self._note_files:
            with self._app.outbox.transaction():
                for file in self._note_files:
                    imported_notes.note_sources(file)
                for past, setting in () if self._since else self._read:
                    done = _done_id(past, setting, sent=bool(self.backend))
                    self._app.outbox.facts.set(Fact.READ, done, session=past.session.name)
        filing.expire(self._here)
        if self.plan.sessions:  # A prompt does not wait for the index, so the next one would miss them.
            self._here.store.history.refresh(self._here.view("all"))

    @contextmanager
    def _skipping(self) -> Iterator[None]:
        try:
            yield
        except (OvmemError, OSError) as error:
            self.plan.skipped[error.cause if isinstance(error, OvmemError) else str(error)] += 1

    def _place(self, folder: str, host: str, session: Session | None = None) -> Place | None:
        """None for a project that was not asked for."""
        try:
            place = self._projects.of(folder, host, session)
        except OvmemError:
            if self._everywhere:
                raise
            return None
        return place if self._everywhere or _same_project(self._here.config, place.ctx.config) else None

    async def _plan_session(self, past: Past, ctx: Context) -> None:
        plan, sessions, history = self.plan, self._app.outbox.sessions, ctx.settings.history
        if self._is_done(past, history):
            return
        _require_capture(ctx, past.folders() if ctx.settings.bypass_session_patterns else set())
        if (record := sessions.get(past.session.name)) and record.open:
            raise InputError("The session is still open, and is captured as it goes.")
        if past.session.name in self._forgotten:
            raise InputError("The session was forgotten.")
        if past.session.subagent and self._has_unkept_turns(ctx, past.host.session(past.session.id).name):
            raise InputError("A subagent's session has turns that were forgotten or not captured.")
        messages = self._messages(past)
        if record:
            self._unwanted.infer(ctx, messages, past.memory_calls())
        wanted = [
            (said, sessions.seen(said.id))
            for said in messages
            if said.text and said.speaker is not Speaker.SUCCESS and hash(said.id) not in self._counted
        ]
        unfiled = (
            not seen or (history == "on" and seen.fate != "off" and not seen.turn) for _, seen in wanted
        )
        for_files, texts = any(unfiled) and not past.session.subagent, []
        unsent = [said for said, seen in wanted if not seen or seen.fate == "local"]
        if unsent and self.backend and ctx.session_project.sure:
            await self._plan_sent_before(past, ctx, self.backend, messages)
            verdicts = ((said, judge(ctx, said)) for said in unsent if said.id not in plan.sent_before)
            texts = [
                each.message.text[: ctx.settings.capture_max_length]
                for said, each in verdicts
                if not tracking.why_not_sent(ctx, said, each)
            ]
        self._read.append((past, history))
        if texts or for_files:
            self._counted.update(hash(said.id) for said, _ in wanted)
            plan.sessions.append(Due(past, seconds(messages[-1].at, past.changed_s), for_files, bool(texts)))
            plan.messages += len(texts)
            plan.tokens += sum(len(text.encode(errors="replace")) // 4 for text in texts)

    async def _plan_sent_before(
        self, past: Past, ctx: Context, backend: Backend, messages: list[Message]
    ) -> None:
        """The upstream plugin's position depends on its version and settings, so the server is asked too."""
        host, name = self._hosts[past.host.name], past.session.name
        sent = host.upstream_sent(past)
        if not self.outage:
            queued = (each.message for each in self._pending if each.session == name)
            try:
                sent = (sent or set()) | await held_by_server(ctx, backend, past, messages, queued)
            except ServerError as error:
                self.outage = error
        if sent is None and self.outage and host.upstream_was_here():
            raise StoreError(f"Only the server knows what the upstream plugin sent. {self.outage.cause}")
        self.plan.sent_before |= {said.id: name for said in messages if said.id in (sent or ())}

    def _has_unkept_turns(self, ctx: Context, name: str) -> bool:
        """On a new computer, only the transcript tells of the turns that were off the record."""
        said = [each for past in self.past_sessions if past.session.name == name for each in past.messages()]
        off_the_record = len(list(off_record.on_record(said))) < len(said)
        return off_the_record or tracking.has_unkept_turns(ctx, name, self._forgotten)

    def _messages(self, past: Past) -> list[Message]:
        spoken = (said for said in off_record.on_record(past.messages()) if said.speaker is not Speaker.HOST)
        return [
            said for said in spoken if not (self._since and self._is_old(seconds(said.at, past.changed_s)))
        ]

    def _is_done(self, past: Past, history: str) -> bool:
        ids = {_done_id(past, history, sent=sent) for sent in (True, bool(self.backend))}
        return any(self._app.outbox.facts.has(Fact.READ, id) for id in ids)

    def _is_old(self, time_s: float) -> bool:
        return bool(self._since and date.fromtimestamp(time_s) < self._since)


def _without_server(ctx: Context) -> Context:
    return replace(ctx, config=replace(ctx.config, server=None))


def _done_id(past: Past, history: str, *, sent: bool) -> str:
    return f"{past.session.name}:{past.changed_s}:{history}:{sent}"


def _size(past: Past) -> int:
    with suppress(OSError):
        return os.path.getsize(past.session.transcript)
    return 0


def _same_project(one: Config, other: Config) -> bool:
    """The same folder, or another checkout of it."""
    here, there = one.project, other.project
    # A peer that a variable or ovcli.conf names is every project's.
    shared = one.settings.peer_id and one.sources["peer_id"] not in one.workspace_files
    if here.peer and not shared:
        return here.peer == there.peer
    return os.path.realpath(here.root or here.cwd) == os.path.realpath(there.root or there.cwd)


def _require_capture(ctx: Context, folders: set[str]) -> None:
    if reason := why_off(ctx, *folders) or ctx.config.doubt.rstrip("."):
        raise InputError(f"Not captured: {reason}.")
