"""Plans an import by reading alone, then carries the plan out through the recorder and the store.

Each transcript and each note is noted in the outbox as it is taken, so a second run finds only the rest.
"""

import os
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from datetime import date, datetime
from pathlib import Path

from ovmem.app import App, view
from ovmem.capture import recorder, upkeep
from ovmem.capture.policy import judge, why_off
from ovmem.config import Config
from ovmem.delivery import mirror
from ovmem.errors import InputError, OvmemError, ServerError, StoreError
from ovmem.hosts.claude_code import notes, upstream
from ovmem.hosts.claude_code.notes import Note
from ovmem.hosts.claude_code.past import Past
from ovmem.memories import storing as memories
from ovmem.model import Entry
from ovmem.openviking.backend import Backend
from ovmem.outbox.queue import FILES
from ovmem.text.typed import Said


@dataclass
class Plan:
    sessions: list[tuple[Past, list[Said]]] = field(default_factory=list)
    notes: list[tuple[str, Note]] = field(default_factory=list)  # With the project's folder.
    stored: list[Entry] = field(default_factory=list)  # In our own files, and not yet on the server.
    sent_before: dict[str, str] = field(default_factory=dict)  # Each message's session, by uuid.
    messages: int = 0  # Those for the server's extraction model.
    tokens: int = 0
    skipped: Counter[str] = field(default_factory=Counter)  # Transcripts and files, by reason.


class Importer:
    def __init__(
        self, app: App, config: Config, *, everywhere: bool = True, since: date | None = None
    ) -> None:
        self.plan = Plan()
        backend = app.backend(config)
        self.backend: Backend | None = backend if backend and backend.in_use else None
        self.outage: ServerError | None = None  # Once it has failed, the server is not asked again.
        self._app = app
        self._here = config
        self._everywhere = everywhere
        self._since = since
        self._planned: set[str] = set()  # A fork repeats its original's messages.
        self._pending = [entry for _, entry in upstream.pending(app.env)]
        self._upstream_was_here = upstream.was_here(app.env)

    async def plan_transcript(self, past: Past) -> None:
        try:
            if config := self._config_for(past.cwd):
                await self._plan_transcript(past, config)
        except (OvmemError, OSError) as error:
            self.plan.skipped[error.cause if isinstance(error, OvmemError) else str(error)] += 1

    def plan_notes(self, claude_folder: Path, known_folders: Iterable[str]) -> None:
        known = [*self._here.project.folders, *known_folders]
        for path in sorted(claude_folder.glob("projects/*/memory/*.md")):
            try:
                if (folder := notes.project_of(path.parent, known)) is None:
                    if self._everywhere:
                        raise InputError("Its project's folder is not known.")
                elif config := self._config_for(folder):
                    self._plan_notes(path, folder, config)
            except OvmemError as error:
                self.plan.skipped[error.cause] += 1

    def plan_stored(self) -> None:
        """Memories from before there was a server, and those that were typed into a file."""
        if not self.backend:
            return
        outbox, seen = self._app.outbox, view(self._here, "all" if self._everywhere else "project")
        logins, since = outbox.logins.alike(self.backend.server), str(self._since or "")
        self.plan.stored = [
            memory
            for memory in reversed(self._app.store(self._here).entries(seen))
            if memory.origin == "store"
            and (memory.date or since) >= since
            and not any(copy.login in logins and copy.digest for copy in outbox.copies.of(memory))
        ]

    def take_stored(self) -> None:
        if self.backend and self.plan.stored:
            outbox = self._app.outbox
            login = outbox.logins.add(self.backend.server)
            with outbox.transaction():
                for memory in self.plan.stored:
                    mirror.add(outbox, self._here, login, memory)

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
        return upstream.take_pending(self._app, self._here, self.backend)

    def take_session(self, past: Past, messages: Sequence[Said]) -> None:
        app, source, config = self._app, past.source, self._app.config(past.cwd)
        route = recorder.route_for(app, config, past.session_id, past.cwd)
        recorder.record(app, config, source, route, messages=messages, close=True, history=True)
        upkeep.write_diary(app, source.name)

    async def take_note(self, folder: str, note: Note) -> None:
        config = self._app.config(folder)
        await memories.store(
            self._app, config, note.text, title=note.title, type=note.type, tags=["imported"]
        )
        # So that one which is forgotten later does not come back with the next import.
        self._app.outbox.sessions.meet(note.id(config.project.peer), FILES, "queued")

    def _config_for(self, folder: str) -> Config | None:
        """None for a folder that was not asked for."""
        try:
            config = self._app.config(folder)
        except OvmemError:
            if self._everywhere:
                raise
            return None
        if not (self._everywhere or _same_project(self._here, config)):
            return None
        if not config.project.peer and not os.path.isdir(folder):  # It would land at the user's level.
            raise InputError("Its folder is gone, so its project is not known.")
        return config

    async def _plan_transcript(self, past: Past, config: Config) -> None:
        plan, sessions = self.plan, self._app.outbox.sessions
        if self._since and date.fromtimestamp(past.path.stat().st_mtime) < self._since:
            return
        _require_capture(config, past.session_id, past.folders() | {past.cwd})
        if (session := sessions.get(past.source.name)) and session.open:
            raise InputError("The session is still open, and is captured as it goes.")
        messages = past.messages()
        unsent = (None, "local") if self.backend else (None,)
        due = [said for said in messages if sessions.fate(said.id) in unsent and self._is_recent(said)]
        if due and self.backend:
            sent = await self._sent_before(past, config, self.backend, messages)
            plan.sent_before |= {said.id: past.source.name for said in messages if said.id in sent}
        due = [said for said in due if said.id not in plan.sent_before and said.id not in self._planned]
        verdicts = [judge(said, config) for said in due]
        texts = [
            each.text for each in verdicts if self.backend and not recorder.why_not_sent(self._app, each)
        ]
        unmet = (each for each in verdicts if not sessions.fate(each.said.id))
        if texts or any(each.text and each.said.role == "user" for each in unmet):  # Those are for the diary.
            self._planned |= {said.id for said in due}
            plan.sessions.append((past, due))
            plan.messages += len(texts)
            plan.tokens += sum(len(text.encode(errors="replace")) // 4 for text in texts)

    async def _sent_before(
        self, past: Past, config: Config, backend: Backend, messages: list[Said]
    ) -> set[str]:
        if (counted := upstream.counted(self._app.env, past)) is not None:
            return counted
        if not self.outage:
            queued = (
                each.get("payload") or {} for each in self._pending if each["sessionId"] == past.source.name
            )
            try:
                return await upstream.held(config, backend, past, messages, queued)
            except ServerError as error:
                self.outage = error
        if self._upstream_was_here:
            raise StoreError(f"Only the server knows what the upstream plugin sent. {self.outage.cause}")
        return set()

    def _plan_notes(self, path: Path, folder: str, config: Config) -> None:
        if self._since and date.fromtimestamp(path.stat().st_mtime) < self._since:
            return
        _require_capture(config, "", {folder})
        for note in notes.read(path):
            id = note.id(config.project.peer)
            if len(note.text) > memories.MAX_TEXT_CHARS:
                self.plan.skipped[f"A part of {path} is too long for one memory."] += 1
            elif id not in self._planned and not self._app.outbox.sessions.fate(id):
                self._planned.add(id)
                self.plan.notes.append((folder, note))

    def _is_recent(self, said: Said) -> bool:
        try:
            return not self._since or datetime.fromisoformat(said.at or "").astimezone().date() >= self._since
        except ValueError:  # Its file is recent, and that is all there is to go by.
            return True


def _same_project(one: Config, other: Config) -> bool:
    """The same folder, or another checkout of it."""
    here, there = one.project, other.project
    # A peer that a variable or ovcli.conf names is every project's.
    shared = one.settings.peer_id and one.sources["peer_id"] not in one.workspace_files
    if here.peer and not shared:
        return here.peer == there.peer
    return os.path.realpath(here.root or here.cwd) == os.path.realpath(there.root or there.cwd)


def _require_capture(config: Config, session_id: str, folders: set[str]) -> None:
    for folder in folders:
        if reason := why_off(config, session_id, folder):
            raise InputError(f"Not captured: {reason}.")
