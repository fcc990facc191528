"""The words that every layer shares; docs/architecture.md has the glossary."""

from dataclasses import dataclass
from enum import StrEnum
from typing import Literal, NamedTuple

MemoryType = Literal["decision", "pattern", "fact", "preference", "error"]
Origin = Literal["store", "four-mem", "team", "diary", "history", "server"]
Scope = Literal["project", "global", "team"]

MODEL_MADE = "model-made"  # The tag of a memory that a summary proposed.
PINNED = "pinned"  # The tag of one that is in every briefing.
LEARNED = "learned"  # The tag of a rule that nobody asked us to keep.
SUGGESTED = "suggested"  # The tag of a guessed rule. The model is not given it until the user confirms it.
MUTED = "muted"  # The tag of a memory that is given only when it is asked for.


class Kind(StrEnum):
    """What an entry is."""

    MEMORY = "memory"  # A statement that someone chose to keep, or a rule that the user gave.
    EXCHANGE = "exchange"  # One prompt with its reply, in the history.
    DIARY = "diary"  # The short account of one session.


_KINDS = {"diary": Kind.DIARY, "history": Kind.EXCHANGE}


@dataclass(frozen=True, slots=True)
class Entry:
    """Something that can be recalled, wherever it is kept."""

    id: str  # The URI, for a memory that only the server has.
    title: str
    text: str
    origin: Origin
    source: str  # A file's path, or a viking:// URI.
    peer: str | None = None  # None is the user's level. The team's have none either: see ``scope``.
    date: str | None = None  # YYYY-MM-DD
    type: str = "fact"
    tags: tuple[str, ...] = ()
    # The id of the exchange in which a memory was stored, or of the diary entry that proposed it.
    turn: str = ""
    forbids: tuple[str, ...] = ()  # The starts of the commands that a rule forbids.
    corrects: tuple[str, ...] = ()  # The ids of the exchanges that a memory says are no longer true.

    @property
    def kind(self) -> Kind:
        return _KINDS.get(self.origin, Kind.MEMORY)

    @property
    def scope(self) -> Scope:
        return "team" if self.origin == "team" else "global" if self.peer is None else "project"


class Hit(NamedTuple):
    """A candidate from the server, with its score as a plain cosine."""

    memory: Entry
    cosine: float


@dataclass(frozen=True, slots=True)
class View:
    """Which entries a caller may see. The memories at the user's level are always among them."""

    peers: tuple[str, ...] = ()  # The project's peer, then the ids that it had before.
    folders: tuple[str, ...] = ()  # The project's directories, which four-mem knows by their hash.
    everything: bool = False
    team: bool = False  # The checkout's team memories too. They are in ``Context.team``, a store apart.
    own: bool = True  # False shows the team's alone.


class Silence(StrEnum):
    """Why a prompt was given nothing, or one entry was not given, in words for the user."""

    OFF = "Memory is switched off."
    BYPASSED = "This session or folder is bypassed."
    NO_AUTO_RECALL = "autoRecall is off."
    FILTERED = "recallQueryFilters dropped the prompt."
    TOO_SHORT = "The prompt is shorter than minQueryLength."
    REMEMBERING = "The prompt only asks to remember something."
    NO_SUBJECT = "No memory matches well, and the prompt has too few words to search the history by."
    NO_NEW_SUBJECT = "No memory matches well, and the prompt names no earlier subject that is new here."
    NO_MATCH = "Nothing that is kept matches the prompt well."
    CHORE = "Earlier sessions ran the same chore, and say nothing about this run."
    HELD = "The conversation already has what matches."
    TOO_WEAK = "It does not match the prompt well enough."
    NO_ROOM = "Other entries match better, and took the room."
    SUGGESTED = "It is a suggested rule, which you have not confirmed."
    MUTED = "It is muted."
    REWOUND = "Its turn was taken back."
    HOSTS_OWN = "It is a copy of a note that the agent reads by itself."
    OTHER_PROJECT = "It belongs to another project."
    SERVER = "The server could not be used, and nothing on this computer matches well."


class Shown(NamedTuple):
    """An entry that the model was given."""

    id: str
    kind: Kind
    level: str  # whole, line or briefing.
    chars: int
    why: str


@dataclass(frozen=True, slots=True)
class Session:
    """One conversation with an agent, or one subagent's part in it."""

    name: str  # Here and on the server.
    id: str  # The host's, which a subagent shares with its parent.
    subagent: bool = False
    transcript: str = ""  # The host's file, if it keeps one.
    prompt: str = ""  # The fingerprint of the prompt that is being answered, if a hook has told us.


class Speaker(StrEnum):
    """Whose words a message holds."""

    USER = "user"  # A prompt, or what the user added within a turn.
    ASSISTANT = "assistant"
    SUBAGENT = "subagent"  # What a subagent concluded.
    COMPACTION = "compaction"  # The summary that replaced a conversation's start.
    PLAN = "plan"  # The agent's plan, which the user approved.
    COMMIT = "commit"  # A commit's message.
    PULL_REQUEST = "pull request"  # Its title and description.
    FAILURE = "failure"  # What a failed command printed.
    SUCCESS = "success"  # What a command that worked printed. Only one that follows a like failure is kept.
    REWIND = "rewind"  # Says that the turns from the message ``ref`` on were taken back.
    HOST = "host"  # Nobody's: never kept. The text says what it was.


@dataclass(frozen=True, slots=True)
class Message:
    """One piece of a conversation, from any host."""

    id: str
    speaker: Speaker
    text: str
    at: str | None = None  # ISO 8601
    read: tuple[str, ...] = ()  # The files that its tool calls opened.
    edited: tuple[str, ...] = ()  # Those that they changed.
    command: str = ""  # Of a failure or a success.
    aside: bool = False  # Typed within a turn, such as the reason for a refusal: it opens no new one.
    turn: str = ""  # The id of its exchange, once capture has placed it.
    typed: bool = True  # False for a prompt that a script or the model sent, and for a clicked option.
    ref: str = ""  # A commit's hash, a pull request's URL, or for a rewind a message's id.
    branch: str = ""  # The git branch at that moment, if it is known,
    worktree: str = ""  # and the checkout's folder.

    @property
    def opens_turn(self) -> bool:
        """Whether it is a prompt, and not something that the user added within a turn."""
        return self.speaker is Speaker.USER and not self.aside


def repeats_start(title: str, text: str) -> bool:
    """Whether a title is only the start of its text, as a derived one is, and so says nothing more."""
    return text.startswith(title.removesuffix("…"))
