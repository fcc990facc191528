"""Takes over from the upstream plugin: its unsent queue, and the knowledge of what it has sent."""

import json
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from ovmem.app import Context
from ovmem.capture.policy import judge
from ovmem.hosts.installation import Past, Unsent
from ovmem.hosts.upstream import text_of
from ovmem.model import Message, Speaker
from ovmem.openviking.backend import Backend
from ovmem.text.typed import own_words

COMPARED_CHARS = 200  # It cuts long messages too, at a length of its own.


def take_pending(ctx: Context, backend: Backend, entries: Sequence[Unsent]) -> int:
    """Move its queue into the outbox, as masked text. Gives the number of messages."""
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


async def held(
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
