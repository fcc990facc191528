"""Plans an import by reading alone, then carries the plan out through the recorder and the store.

Each transcript and each note is noted in the outbox as it is taken, so a second run finds only the rest.
"""

import hashlib
import os
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from datetime import date, datetime
from pathlib import Path

from ovmem.app import Context
from ovmem.capture import recorder
from ovmem.capture.policy import judge, why_off
from ovmem.config import Config
from ovmem.delivery import mirror
from ovmem.errors import InputError, OvmemError, ServerError, StoreError
from ovmem.hosts import installation
from ovmem.hosts.installation import Installation, Note, Past
from ovmem.memories import filing, storing, takeover
from ovmem.model import Entry, Message, Session, Speaker
from ovmem.openviking.backend import Backend
from ovmem.outbox.queue import FILES


@dataclass
class Plan:
    sessions: list[tuple[Past, list[Message]]] = field(default_factory=list)
    notes: list[tuple[str, Note]] = field(default_factory=list)  # With the project's folder.
    stored: list[Entry] = field(default_factory=list)  # In our own files, and not yet on the server.
    sent_before: dict[str, str] = field(default_factory=dict)  # Each message's session, by uuid.
    messages: int = 0  # Those for the server's extraction model.
    tokens: int = 0
    skipped: Counter[str] = field(default_factory=Counter)  # Transcripts and files, by reason.


class Importer:
    def __init__(self, ctx: Context, *, everywhere: bool = True, since: date | None = None) -> None:
        self.plan = Plan()
        self.backend = ctx.backend_in_use
        self.outage: ServerError | None = None  # Once it has failed, the server is not asked again.
        self._app = app = ctx.app
        self._here = ctx
        self._everywhere = everywhere
        self._since = since
        self._planned: set[str] = set()  # A fork repeats its original's messages.
        self.hosts = {each.host.name: each for each in installation.every(app.env)}
        self._pending = [entry for each in self.hosts.values() for entry in each.upstream_queue()]

    def past_sessions(self) -> list[Past]:
        """The one that ended first comes first, so a fork follows its original."""
        found = [past for each in self.hosts.values() for past in each.past_sessions()]
        return sorted(found, key=lambda past: (past.changed_s, past.session.name))

    async def plan_transcript(self, past: Past) -> None:
        try:
            if ctx := self._context_for(past.cwd, past.host.name, past.session):
                await self._plan_transcript(past, ctx)
        except (OvmemError, OSError) as error:
            self.plan.skipped[error.cause if isinstance(error, OvmemError) else str(error)] += 1

    def plan_notes(self, known_folders: Iterable[str]) -> None:
        known = [*self._here.project.folders, *known_folders]
        files = ((each, *file) for each in self.hosts.values() for file in each.note_files(known))
        for each, path, folder in files:
            try:
                if folder is None:
                    if self._everywhere:
                        raise InputError("Its project's folder is not known.")
                elif ctx := self._context_for(folder, each.host.name):
                    self._plan_notes(each, path, folder, ctx)
            except OvmemError as error:
                self.plan.skipped[error.cause] += 1

    def plan_stored(self) -> None:
        """Memories from before there was a server, and those that were typed into a file."""
        if not self.backend:
            return
        seen, since = self._here.view("all" if self._everywhere else "project"), str(self._since or "")
        recent = [memory for memory in self._here.store.entries(seen) if (memory.date or since) >= since]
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
        return takeover.take_pending(self._here, self.backend, self._pending)

    def take_session(self, past: Past, messages: Sequence[Message]) -> None:
        ctx = self._app.context(past.cwd, host=past.host.name, session=past.session)
        if route := recorder.route_for(ctx):
            recorder.record(ctx, route, messages=messages, close=True, importing=True)
            filing.file(ctx)

    async def take_note(self, folder: str, note: Note) -> None:
        ctx = self._app.context(folder)
        await storing.store(ctx, note.text, title=note.title, type=note.type, tags=["imported"])
        # So that one which is forgotten later does not come back with the next import.
        self._app.outbox.sessions.meet(_note_id(note, ctx.project.peer), FILES, "queued")

    def _context_for(self, folder: str, host: str, session: Session | None = None) -> Context | None:
        """None for a folder that was not asked for."""
        try:
            ctx = self._app.context(folder, host=host, session=session)
        except OvmemError:
            if self._everywhere:
                raise
            return None
        if not (self._everywhere or _same_project(self._here.config, ctx.config)):
            return None
        if not os.path.isdir(folder) and not ctx.project.root:
            raise InputError("Its folder is gone, so its project is not known.")
        return ctx

    async def _plan_transcript(self, past: Past, ctx: Context) -> None:
        plan, sessions = self.plan, self._app.outbox.sessions
        if self._since and date.fromtimestamp(past.changed_s) < self._since:
            return
        _require_capture(ctx, past.folders())
        if (session := sessions.get(past.session.name)) and session.open:
            raise InputError("The session is still open, and is captured as it goes.")
        messages = [said for said in past.messages() if said.speaker is not Speaker.HOST]
        unsent = (None, "local") if self.backend else (None,)
        due = [said for said in messages if sessions.fate(said.id) in unsent and self._is_recent(said)]
        if due and self.backend:
            sent = await self._sent_before(past, ctx, self.backend, messages)
            plan.sent_before |= {said.id: past.session.name for said in messages if said.id in sent}
        due = [said for said in due if said.id not in plan.sent_before and said.id not in self._planned]
        verdicts = [(said, judge(ctx, said)) for said in due]
        sent_now = (verdict for said, verdict in verdicts if not recorder.why_not_sent(ctx, said, verdict))
        texts = [verdict.message.text for verdict in sent_now] if self.backend else []
        unmet = (verdict.message for said, verdict in verdicts if not sessions.fate(said.id))
        if texts or any(
            each.text and each.speaker is Speaker.USER for each in unmet
        ):  # Those are for our files.
            self._planned |= {said.id for said in due}
            plan.sessions.append((past, due))
            plan.messages += len(texts)
            plan.tokens += sum(len(text.encode(errors="replace")) // 4 for text in texts)

    async def _sent_before(
        self, past: Past, ctx: Context, backend: Backend, messages: list[Message]
    ) -> set[str]:
        host = self.hosts[past.host.name]
        if (counted := host.upstream_sent(past)) is not None:
            return counted
        if not self.outage:
            queued = (each.message for each in self._pending if each.session == past.session.name)
            try:
                return await takeover.held(ctx, backend, past, messages, queued)
            except ServerError as error:
                self.outage = error
        if host.upstream_was_here():
            raise StoreError(f"Only the server knows what the upstream plugin sent. {self.outage.cause}")
        return set()

    def _plan_notes(self, host: Installation, path: Path, folder: str, ctx: Context) -> None:
        if self._since and date.fromtimestamp(path.stat().st_mtime) < self._since:
            return
        _require_capture(ctx, {folder})
        for note in host.notes(path):
            id = _note_id(note, ctx.project.peer)
            if len(note.text) > storing.MAX_TEXT_CHARS:
                self.plan.skipped[f"A part of {path} is too long for one memory."] += 1
            elif id not in self._planned and not self._app.outbox.sessions.fate(id):
                self._planned.add(id)
                self.plan.notes.append((folder, note))

    def _is_recent(self, said: Message) -> bool:
        try:
            return not self._since or datetime.fromisoformat(said.at or "").astimezone().date() >= self._since
        except ValueError:  # Its file is recent, and that is all there is to go by.
            return True


def _note_id(note: Note, peer: str | None) -> str:
    return "imported:" + hashlib.sha256(ascii((peer, note.title, note.text)).encode()).hexdigest()[:16]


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
