"""What ovmem needs from an agent host, and the events and answers that are the same for all of them."""

import hashlib
import re
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from ovmem.config import Settings
from ovmem.model import Message, Session

if TYPE_CHECKING:
    from ovmem.hosts.json_lines import Reader

Json = Mapping[str, Any]

SERVER = "ovmem"  # Our MCP server's name in a host whose configuration setup writes.

_OWN_LINE = re.compile(r"^[^- \n].*", re.M)
_TOOL = re.compile(r"\bmemory_(?:recall|store|forget|list|diary|health)\b")
_VIKING_PATH = re.compile(r"(?i)(?:^|[/\\])viking:[/\\]")  # The host may have made it absolute already.
_VIKING_POINTER = (
    "viking:// paths are on the OpenViking server, not on this disk. Use memory_recall to read one "
    "or to search, and memory_store to save. The server's own tools browse and edit the rest."
)


class Moment(Enum):
    """What has happened in a conversation. The comments say what ``Event.text`` holds."""

    START = auto()  # How: startup, resume, fork, clear or compact.
    PROMPT = auto()  # What the person typed.
    WORKING = auto()  # A turn is under way, and can be saved so far.
    STOP = auto()  # The last reply, which may not be in the transcript yet.
    COMPACT = auto()
    SUBAGENT_START = auto()
    SUBAGENT_STOP = auto()
    COMMAND = auto()  # The shell command that is about to run.
    FAILURE = auto()  # What a failed command printed.
    SKILL = auto()  # Its name.
    TOOL_CALL = auto()  # The id of a call that is about to reach our tools.
    END = auto()
    SUMMARY = auto()  # The host waits while the ended session is summarised.


# The events that the hosts with hooks name alike: each one's moment, and the field that holds its text.
_COMMON_EVENTS = {
    "SessionStart": (Moment.START, "source"),
    "Stop": (Moment.STOP, "last_assistant_message"),
    "StopFailure": (Moment.STOP, ""),
    "Interrupt": (Moment.STOP, ""),
    "PreCompact": (Moment.COMPACT, ""),
    "SubagentStart": (Moment.SUBAGENT_START, ""),
    "SessionEnd": (Moment.END, ""),
}


class Event(NamedTuple):
    moment: Moment
    session: Session
    cwd: str  # Where the session is now. Empty if the host does not say.
    text: str = ""
    command: str = ""  # The one that failed.
    messages: Sequence[Message] | None = None  # From a host that keeps no transcript for us to read.
    last_id: str = ""  # The host's id of the last of those that need not be sent again.
    typed: bool = True  # False if the prompt may be a template's text: only the transcript then teaches.
    scripted: bool = False  # A script or the model sent the prompt, or those that are being saved.
    plan: str = ""  # The approved plan that the prompt asks to have carried out.
    rewound: bool = False  # Earlier prompts were taken back, with all that we gave the model for them.
    compacted_at: str = ""  # ISO 8601, in UTC. When the model lost its context, if no event told us.
    parents: Sequence[str] = ()  # The ids of the sessions of which a fork may be the copy.


@dataclass
class Outcome:
    """What the hooks made of an event."""

    context: str = ""  # For the model.
    notices: list[str] = field(default_factory=list)  # For the user.
    denial: str = ""  # Why the command must not run.
    recalled: int = 0
    saved: bool = False  # The event's messages are on disk.
    summary_due: bool = False


class Cursor(NamedTuple):
    """How far a transcript has been read."""

    byte_offset: int = 0
    anchor: int = 0  # A checksum of the bytes before the offset: it tells a rewritten file.


class ModelCall(NamedTuple):
    """A command that puts its standard input to the host's model, and prints the answer."""

    command: list[str]
    variables: Mapping[str, str | None]  # None takes one out of the environment.


class Host(ABC):
    name: str  # As `--host` takes it.
    title: str
    prefix: str  # Of its sessions' names, and its key in the outbox.
    client: str  # Part of the name under which the MCP client that sends its hooks introduces itself.
    tool_prefix = ""  # What it puts before the names of our tools.
    reader: "type[Reader] | None" = None  # Of its transcripts, if it keeps any.

    def session(self, id: str, *, agent_id: str = "", transcript: str = "") -> Session:
        name = f"{self.prefix}-{id}" + (f"__subagent-{agent_id}" if agent_id else "")
        clean = re.sub(r"[^A-Za-z0-9_-]", "-", name)[:120]
        if clean != name:
            clean += "-" + hashlib.sha256(name.encode(errors="replace")).hexdigest()[:16]
        return Session(clean, id, bool(agent_id), transcript)

    @abstractmethod
    def event(self, payload: Json) -> Event | None:
        """What a hook's payload reports; None for something that we do not act on."""

    def common_event(self, payload: Json, session: Session) -> Event | None:
        """``event``, for those that need nothing of the host's own."""
        name, cwd = text_at(payload, "hook_event_name"), text_at(payload, "cwd")
        if name == "SubagentStop":
            agent, file = text_at(payload, "agent_id") or "unknown", text_at(payload, "agent_transcript_path")
            return Event(Moment.SUBAGENT_STOP, self.session(session.id, agent_id=agent, transcript=file), cwd)
        if name not in _COMMON_EVENTS:
            return None
        moment, field = _COMMON_EVENTS[name]
        return Event(moment, session, cwd, text_at(payload, field), scripted=payload.get("scripted") is True)

    def answer(self, payload: Json, event: Event, outcome: Outcome, settings: Settings) -> dict[str, Any]:
        """The hook's reply. Most hosts take the form that Claude Code has set."""
        reply: dict[str, Any] = {}
        if outcome.denial:
            reply = self.denial(outcome.denial)
        elif outcome.context and event.moment is not Moment.COMPACT:  # PreCompact takes none.
            name = payload["hook_event_name"]
            reply["hookSpecificOutput"] = {"hookEventName": name, "additionalContext": outcome.context}
        # From an asynchronous hook at the end, a notice would go to the model.
        if outcome.notices and event.moment is not Moment.END:
            reply["systemMessage"] = "ovmem: " + " ".join(outcome.notices)
        return reply

    def denial(self, reason: str) -> dict[str, Any]:
        """The reply that stops a tool call, and tells the model why."""
        decision = {"permissionDecision": "deny", "permissionDecisionReason": reason}
        return {"hookSpecificOutput": {"hookEventName": "PreToolUse", **decision}}

    def started_by_script(self, env: Mapping[str, str]) -> bool:
        """Whether the variables that the host gave our gateway show that nobody is there to type."""
        return False

    def paths_to_open(self, payload: Json) -> list[str]:
        """Those that a file tool is about to use; none for any other payload."""
        return []

    def refusal(self, payload: Json) -> dict[str, Any]:
        """The reply that keeps a file tool from opening a server's URI; empty for any other payload."""
        refused = any(map(_VIKING_PATH.search, self.paths_to_open(payload)))
        return self.denial(self.with_tool_names(_VIKING_POINTER)) if refused else {}

    def with_tool_names(self, text: str) -> str:
        """Our words, with our tools named as the model knows them. Lines that quote a memory are kept."""
        return _OWN_LINE.sub(lambda line: _TOOL.sub(rf"{self.tool_prefix}\g<0>", line[0]), text)

    def call_id(self, meta: Json) -> str:
        """The id that a tool call's ``_meta`` shares with its TOOL_CALL event."""
        return ""

    def read(self, path: str, cursor: Cursor) -> tuple[list[Message], Cursor]:
        """The messages after ``cursor``. Reading one twice is harmless: messages have ids."""
        return self.reader(path).read(cursor) if self.reader else ([], cursor)

    def filing_delay_s(self, settings: Settings) -> float:
        """How long after a turn its diary entry and history are written."""
        return 0.0

    def idle_s(self, settings: Settings) -> float:
        """How long a session that is still open must be quiet before it is summarised."""
        return 300.0

    def summary_model(self, settings: Settings) -> str:
        """The model that the user chose for this host's summaries; empty if none are made."""
        return ""

    def model_call(self, model: str, instructions: str, folder: Path) -> ModelCall:
        """A call with no tools, plugins or hooks, which runs in ``folder`` and leaves no session behind."""
        raise NotImplementedError(f"{self.title} has no summary model.")


def text_at(fields: object, *names: str) -> str:
    """The string under these nested keys of a payload; empty if there is none."""
    return found if isinstance(found := _at(fields, names), str) else ""


def objects_at(fields: object, *names: str) -> list[dict[str, Any]]:
    """The objects in the list under these nested keys; none if there is no list."""
    items = _at(fields, names)
    return [item for item in items if isinstance(item, dict)] if isinstance(items, list) else []


def object_at(fields: object, *names: str) -> dict[str, Any]:
    """The object under these nested keys; empty if there is none."""
    return found if isinstance(found := _at(fields, names), dict) else {}


def _at(fields: object, names: Sequence[str]) -> object:
    for name in names:
        fields = fields.get(name) if isinstance(fields, Mapping) else None
    return fields
