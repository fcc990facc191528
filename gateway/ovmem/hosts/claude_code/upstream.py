"""What OpenViking's own Claude Code plugin has sent, and what it still had to send."""

import json
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from ovmem.app import App
from ovmem.capture.policy import judge
from ovmem.config import Config
from ovmem.errors import ServerError
from ovmem.hosts.claude_code.past import Past
from ovmem.openviking.backend import Backend
from ovmem.system import paths, state
from ovmem.text.typed import Said, is_machine_made, own_words

COMPARED_CHARS = 200  # It cuts long messages too, at a length of its own.
MAX_SESSION_MESSAGES = 100_000


def was_here(env: Mapping[str, str]) -> bool:
    traces = (_positions(env).glob("*.json"), Path(paths.state(env)).glob("ws-peer-*.json"), pending(env))
    return any(map(any, traces))


def pending(env: Mapping[str, str]) -> list[tuple[Path, dict[str, Any]]]:
    """Its queue, oldest first. Other agents' plugins keep theirs in the same folder."""
    found = []
    for path in Path(paths.pending(env)).glob("*"):
        entry = state.load(str(path)) if path.suffix in (".json", ".processing") else {}
        if re.fullmatch(r"cc-[\w-]+", str(entry.get("sessionId")), re.ASCII):
            found.append((float(entry.get("createdAt") or 0), path.stat().st_mtime_ns, path, entry))
    return [(path, entry) for *_, path, entry in sorted(found)]


def take_pending(app: App, config: Config, backend: Backend) -> int:
    """Move its queue into the outbox, as masked text. Gives the number of messages."""
    entries, outbox, taken = pending(app.env), app.outbox, 0
    if not entries:
        return 0
    login = outbox.logins.add(backend.server)
    with outbox.transaction():
        for path, entry in entries:
            session, payload = entry["sessionId"], entry.get("payload") or {}
            id, text = f"upstream-{entry.get('dedupKey') or path.stem}", _text(payload)
            if outbox.sessions.fate(id) or is_machine_made(text):
                continue
            outbox.sessions.meet(id, session, "queued")
            role: Any = "assistant" if payload.get("role") == "assistant" else "user"
            if safe := judge(Said(id, role, text), config).text:
                peer = {"peer_id": payload["peer_id"]} if payload.get("peer_id") else {}
                outbox.queue.add(login, session, "message", id, role=role, content=safe, **peer)
                taken += 1
        for session in dict.fromkeys(entry["sessionId"] for _, entry in entries):
            outbox.queue.add(login, session, "commit")
    for path, _ in entries:  # Only now: the outbox has them on disk.
        path.unlink(missing_ok=True)
    return taken


def counted(env: Mapping[str, str], past: Past) -> set[str] | None:
    """The uuids up to its capture position; None if it has none for this transcript.

    It counts each line that has a user's or an assistant's message with text or a tool block in it,
    whatever the line's type.
    """
    left = state.load(str(_positions(env) / f"{past.session_id}.json")).get("capturedTurnCount")
    if past.agent_id or not isinstance(left, int):
        return None
    ids = set()
    with past.path.open("rb") as file:
        for line in file:
            if left <= 0:
                break
            with suppress(ValueError, KeyError, TypeError, AttributeError):
                entry = json.loads(line)
                message = entry["message"]
                blocks = [] if isinstance(message["content"], str) else message["content"]
                has_tool = any(block.get("type") in ("tool_use", "tool_result") for block in blocks)
                if message["role"] in ("user", "assistant") and (has_tool or _text(message).strip()):
                    left -= 1
                    ids.add(entry["uuid"])
    return ids


async def held(
    config: Config,
    backend: Backend,
    past: Past,
    messages: Sequence[Said],
    queued: Iterable[Mapping[str, Any]],
) -> set[str]:
    """Which of ``messages`` the server's session has, or is about to get from upstream's queue.

    Upstream sends no ids, so its messages are known by their words.
    """
    stored = [*await _session(config, backend, past.source.name), *queued]
    ids = {id for message in stored for id in message.get("source_message_ids") or ()}
    texts = Counter(_start(_text(message)) for message in stored if not message.get("source_message_ids"))
    for said in messages:
        if texts[start := _start(said.text)] > 0:
            texts[start] -= 1
            ids.add(said.id)
    return ids


async def _session(config: Config, backend: Backend, name: str) -> list[dict[str, Any]]:
    """Its messages that have text, live and archived."""
    with backend.connection.deadline(config.settings.capture_timeout_ms / 1000, "captureTimeoutMs"):
        uri = f"{(await backend.api.identity()).root}/sessions/{name}"
        query = {"uri": uri, "pattern": '"type": ?"text"', "node_limit": MAX_SESSION_MESSAGES}
        try:
            matches = (await backend.api.call("POST", "search/grep", query, only_reads=True))["matches"]
        except ServerError as error:
            if error.code != "NOT_FOUND":
                raise
            return []
    return [json.loads(match["content"]) for match in matches if match["uri"].endswith("/messages.jsonl")]


def _positions(env: Mapping[str, str]) -> Path:
    temporary = env.get("TMPDIR") or env.get("TMP") or env.get("TEMP") or "/tmp"  # As Node finds it.
    return Path(temporary, "openviking-cc-capture-state")


def _text(message: Mapping[str, Any]) -> str:
    content = message.get("parts") or message.get("content") or ""
    if isinstance(content, str):
        return content
    return "\n".join(block.get("text") or "" for block in content if block.get("type") == "text")


def _start(text: str) -> str:
    return " ".join(own_words(text).split())[:COMPARED_CHARS]
