"""What an import must find out about a past session: its project, and what of it was forgotten or sent."""

import json
import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from ovmem.app import Context
from ovmem.capture import tracking
from ovmem.capture.policy import judge
from ovmem.config import checkout
from ovmem.config.session_project import SessionProject
from ovmem.hosts.installation import Past, Unsent
from ovmem.hosts.upstream import text_of
from ovmem.model import Message, Session, Speaker, View
from ovmem.openviking.backend import Backend
from ovmem.system import paths
from ovmem.system.watch import Watch
from ovmem.text import tombstones
from ovmem.text.masking import mask
from ovmem.text.rules import to_remember
from ovmem.text.statements import Statement
from ovmem.text.typed import own_words

COMPARED_CHARS = 200  # The upstream plugin cuts long messages too, at a length of its own.

_NESTED_WORKTREE = re.compile(r".*[/\\]\.?worktrees[/\\][^/\\]+")


class Place(NamedTuple):
    """A folder that went unseen took its settings along, so its ``ctx`` is not sure, and nothing is sent."""

    ctx: Context
    known: bool  # False if the project is only named after the path.


class PastProjects:
    """Finds the project of a past session, also when its folder is gone, as a removed worktree's is."""

    def __init__(self, here: Context, folders: Iterable[str]) -> None:
        """``folders`` are where sessions were held. Their repositories know of worktrees."""
        self._here = here
        self._folders = {here.project.cwd, *folders}

    def of(self, folder: str, host: str, session: Session | None = None) -> Place:
        app = self._here.app
        if os.path.isdir(folder):
            return Place(app.context(folder, host=host, session=session), True)
        record = app.outbox.sessions.get(session.name) if session else None
        session_project = SessionProject.from_json(record.settled) if record else None
        ctx = app.context(folder, host=host, session=session, session_project=session_project)
        if ctx.session_project.sure:
            return Place(ctx, True)
        gone = Path(os.path.realpath(folder))
        if root := next((each for each in (gone, *gone.parents) if each in self._worktrees), None):
            return Place(
                _with(app.context(self._worktrees[root], host=host, session=session), root=str(root)), True
            )
        if ctx.project.root:  # It lay inside a repository that is still there.
            nested = _NESTED_WORKTREE.match(str(gone))
            inside = nested and Path(nested[0]).is_relative_to(ctx.project.root)
            return Place(_with(ctx, root=nested[0]) if nested and inside else ctx, True)
        entry = ctx.store.get(ctx.store.diary.id_of(record.name), View(everything=True)) if record else None
        if entry and entry.peer and entry.peer != ctx.project.peer:  # It was captured while it was there.
            return Place(_with(ctx, peer=entry.peer), True)
        return Place(ctx, False)

    @cached_property
    def _worktrees(self) -> dict[Path, str]:
        """Each worktree that git has a record of, with its main checkout."""
        home, found = paths.user_home(self._here.app.env), {}
        checkouts = (
            checkout.find(folder, home, Watch()) for folder in self._folders if os.path.isdir(folder)
        )
        for git, main in {each.common_dir: each.main_root for each in checkouts if each.common_dir}.items():
            for record in Path(git).glob("worktrees/*/gitdir"):
                with suppress(OSError, ValueError):
                    dot_git = record.parent / os.fsdecode(record.read_bytes()).strip()
                    found[dot_git.resolve().parent] = main
        return found


def _with(ctx: Context, *, root: str | None = None, peer: str | None = None) -> Context:
    project = replace(ctx.project, root=root or ctx.project.root, peer=peer or ctx.project.peer)
    session_project = ctx.session_project._replace(project=project, sure=False)
    return replace(ctx, config=replace(ctx.config, project=project), session_project=session_project)


class Unwanted:
    """Finds the turns of imported sessions that stored or dropped a forgotten memory.

    The recorder leaves out what the tombstones name. But the rewordings in a turn that was never in the
    history have no tombstones, and only the transcript's tool calls show which turn it was.
    """

    def __init__(self, ctx: Context) -> None:
        self._store = ctx.store
        self._inferred: set[str] = set()
        self._forgotten: dict[str | None, list[Statement]] = {}  # By peer.

    def infer(self, ctx: Context, messages: Sequence[Message], calls: Mapping[str, str]) -> None:
        """Version 0.1.0 kept no record of a forget: what it stored, and is stored no more, was forgotten."""
        for message in messages:
            text = calls.get(message.id) or (tracking.was_stored(ctx, message) and to_remember(message.text))
            if text and (seen := ctx.outbox.sessions.seen(message.id)) and not seen.turn:
                safe = mask(text, ctx.secrets)
                if tuple(Statement(safe).words) not in self._stored:
                    self._inferred.add(tombstones.of_statement(safe, ctx.project.peer))

    def keep_out(self, ctx: Context, messages: Sequence[Message], calls: Mapping[str, str]) -> None:
        """Have the recorder take the rewordings of forgotten memories out of such turns."""
        history, forgotten = self._store.history, self._forgotten.setdefault(ctx.project.peer, [])
        history.note_forgotten(self._inferred)
        self._inferred.clear()
        screen = history.screen((ctx.project.peer, *ctx.project.previous_peers))
        for turn in _turns(messages):
            ids = [message.id for message in turn]
            for message in turn:
                dictated = message.speaker is Speaker.USER and to_remember(message.text)
                if text := calls.get(message.id) or dictated:
                    safe = mask(text, ctx.secrets)
                    if not screen.text(safe, message.at or tombstones.LONG_AGO):
                        forgotten.append(Statement(safe))
                        history.watch(forgotten[-1], ids)
                elif message.id in calls:  # It forgot something, and the call does not say what.
                    for statement in forgotten:
                        history.watch(statement, ids)

    @cached_property
    def _stored(self) -> set[tuple[str, ...]]:
        return {tuple(Statement(memory.text).words) for memory in self._store.entries(View(everything=True))}


def _turns(messages: Sequence[Message]) -> Iterator[Sequence[Message]]:
    starts = [at for at, each in enumerate(messages) if each.speaker is Speaker.USER and not each.aside]
    for start, end in zip([0, *starts], [*starts, len(messages)], strict=True):
        yield messages[start:end]


def take_upstreams_queue(ctx: Context, backend: Backend, entries: Sequence[Unsent]) -> int:
    """Move the upstream plugin's queue into the outbox, as masked text. Gives the number of messages."""
    outbox, taken = ctx.outbox, 0
    if not entries:
        return 0
    login = outbox.logins.add(backend.server)
    with outbox.transaction():
        for entry in entries:
            session, payload = entry.session, entry.message
            id, text = f"upstream-{entry.id}", entry.text
            if outbox.sessions.fate(id) or not text:
                continue
            outbox.sessions.meet(id, session, "queued")
            role = Speaker.ASSISTANT if payload.get("role") == "assistant" else Speaker.USER
            if safe := judge(ctx, Message(id, role, text)).message.text[: ctx.settings.capture_max_length]:
                peer = {"peer_id": payload["peer_id"]} if payload.get("peer_id") else {}
                outbox.queue.add(login, session, "message", id, "", role=role, content=safe, **peer)
                taken += 1
        for session in dict.fromkeys(entry.session for entry in entries):
            outbox.queue.add(login, session, "commit")
    for entry in entries:  # Only now: the outbox has them on disk.
        entry.path.unlink(missing_ok=True)
    return taken


async def held_by_server(
    ctx: Context,
    backend: Backend,
    past: Past,
    messages: Sequence[Message],
    queued: Iterable[Mapping[str, Any]],
) -> set[str]:
    """Which of ``messages`` the server's session has, or is about to get from upstream's queue.

    Upstream sends no ids, so its messages are known by their words.
    """
    with backend.connection.deadline(ctx.settings.capture_timeout_ms / 1000, "captureTimeoutMs"):
        lines = await backend.api.session_lines(past.session.name, '"type": ?"text"') or []
    stored = [*map(json.loads, lines), *queued]
    ids = {id for message in stored for id in message.get("source_message_ids") or ()}
    texts = Counter(_start(text_of(message)) for message in stored if not message.get("source_message_ids"))
    for said in messages:
        if texts[start := _start(said.text)] > 0:
            texts[start] -= 1
            ids.add(said.id)
    return ids


def _start(text: str) -> str:
    return " ".join(own_words(text).split())[:COMPARED_CHARS]
