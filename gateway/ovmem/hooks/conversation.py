"""What the hooks remember about a conversation between its events, and one event in it."""

import hashlib
import time
import zlib
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from pathlib import Path

from ovmem.config.session_project import SessionProject
from ovmem.hosts.interface import Event, Outcome
from ovmem.model import Entry, Shown
from ovmem.system import paths, state

KEEP_S = 30 * 86400
KEPT_IN_MEMORY = 64


@dataclass
class Conversation:
    session_id: str
    cwd: str  # Of its first hook, which fixes the project.
    session_project: SessionProject | None = None
    prompt: str = ""  # The fingerprint of the one that is being answered.
    compacted_at: str = ""  # ISO 8601. What was said before then has left the model's context.
    turn: int = 0
    briefed: bool = False
    hinted: bool = False  # Whether the model has been told how to read more of an entry.
    shown: dict[str, int] = field(default_factory=dict)  # The turn at which each thing was injected.
    told: dict[str, str] = field(default_factory=dict)  # The user's latest notice on each topic.
    searched: bool = False  # Whether a prompt has had real words since it began or was condensed.
    passages: list[str] = field(default_factory=list)  # The keys of those that were given from the history.
    turns: list[str] = field(default_factory=list)  # The exchanges that the model still has, a fork's too.

    def next_turn(self, dedup_turns: int) -> None:
        self.turn += 1
        self.shown = {
            key: turn
            for key, turn in self.shown.items()
            if self.turn - turn <= dedup_turns or key.startswith("briefing")
        }

    def start_afresh(self) -> None:
        """After a compaction or a rewind, the model may have lost anything that it was given."""
        self.briefed = self.hinted = self.searched = False
        self.shown, self.passages = {}, []
        self.turns, self.compacted_at = [], datetime.now(UTC).isoformat()

    def has(self, memory: Entry, level: str) -> bool:
        return any(_key(memory, each) in self.shown for each in ("briefing", "whole", level))

    def show(self, memory: Entry, level: str) -> None:
        self.shown[_key(memory, level)] = self.turn

    def tell(self, topic: str, kind: str) -> bool:
        """Whether this is news. An empty ``kind`` says that the trouble is over."""
        news = self.told.get(topic, "") != kind
        self.told[topic] = kind
        return news and bool(kind)


@dataclass
class Hook:
    """One event of a conversation, and what has been made of it so far."""

    event: Event
    conversation: Conversation
    outcome: Outcome = field(default_factory=Outcome)
    shown: list[Shown] = field(default_factory=list)
    turn: str = ""  # The id of the one that a prompt opens.
    copied_turns: list[str] = field(default_factory=list)  # The exchanges that a fork's first prompt follows.
    unfiled: str = ""  # What the session's last turn said, if a prompt comes before that is filed.
    reason: str = ""  # Why a prompt drew nothing, if so.

    def tell(self, topic: str, notice: str, *, kind: str | None = None) -> None:
        """Give a notice once for as long as the trouble, or its ``kind``, stays the same."""
        if self.conversation.tell(topic, notice if kind is None else kind):
            self.outcome.notices.append(notice)


class Conversations:
    """Kept on disk too, for a resumed session and for hooks that run as commands."""

    def __init__(self, env: Mapping[str, str]) -> None:
        self._env = env
        self._known: dict[str, Conversation] = {}

    def __contains__(self, session_id: str) -> bool:
        return session_id in self._known

    def get(self, session_id: str, cwd: str) -> Conversation:
        conversation = self._known.pop(session_id, None)
        if conversation is None:
            saved = state.read(self._env, _name(session_id))
            known = {name: saved[name] for name in saved.keys() & Conversation.__annotations__.keys()}
            known["session_project"] = SessionProject.from_json(saved.get("settled"))
            conversation = replace(Conversation(session_id, cwd), **known)
        self._known[session_id] = conversation
        if len(self._known) > KEPT_IN_MEMORY:
            del self._known[next(iter(self._known))]
        return conversation

    def save(self, conversation: Conversation) -> None:
        session_project = conversation.session_project and conversation.session_project.as_json()
        saved = {name: value for name, value in vars(conversation).items() if name != "session_project"}
        state.write(self._env, _name(conversation.session_id), saved | {"settled": session_project})


def prune(env: Mapping[str, str]) -> None:
    """Delete the files of conversations that have been quiet for a month."""
    for file in Path(paths.state(env), state.SESSIONS).glob("*"):
        with suppress(OSError):
            if file.stat().st_mtime < time.time() - KEEP_S:
                file.unlink()


def _name(session_id: str) -> str:
    return f"{state.SESSIONS}/{hashlib.sha256(session_id.encode(errors='replace')).hexdigest()[:24]}"


def _key(memory: Entry, level: str) -> str:
    """An edited memory is a new one."""
    return f"{level} {memory.id} {zlib.crc32(memory.text.encode(errors='replace')):x}"
