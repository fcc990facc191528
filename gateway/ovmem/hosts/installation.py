"""A host as it is installed on this computer: what setup, the doctor and the import need from it.

Each host's ``install.py`` defines ``INSTALLATION``, a subclass of ``Installation``. No prompt imports these.
"""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from importlib import import_module
from pathlib import Path
from typing import Any, ClassVar, Literal

import click

from ovmem.errors import OvmemError
from ovmem.hosts import plugin, registry
from ovmem.hosts.interface import Cursor, Host
from ovmem.hosts.journal import Journal
from ovmem.hosts.json_lines import Reader
from ovmem.model import Message, Session
from ovmem.system import processes

Severity = Literal["ok", "info", "warn", "fail"]

VERSION_LIMIT_S = 60
RUN_SETUP = "Run: ovmem setup"
TWICE = "Everything is recalled and captured twice."


@dataclass(frozen=True)
class Finding:
    """One line of the doctor's report."""

    level: Severity
    title: str
    detail: str = ""
    fix: str = ""

    @classmethod
    def of(cls, error: OvmemError, detail: str = "") -> "Finding":
        """In the words that the hook and the gateway use for it."""
        return cls("fail", error.cause, detail, error.fix)


class Answers(dict[str, Any]):
    """Setup's flags, by click's names for them. None is a question that is still open."""

    def confirm(self, name: str, question: str, *, default: bool = True) -> bool:
        """Ask, unless a flag or --yes has answered. The answer is kept under ``name``."""
        if self.get(name) is None:
            self[name] = default if self["yes"] else click.confirm(question, default)
        return bool(self[name])


@dataclass(frozen=True)
class Past:
    """A session that the host still has. Subclass it where the host keeps no transcript."""

    host: Host
    session: Session
    cwd: str  # Where it began, which fixes the project.
    changed_s: float  # When it was last written to, in epoch seconds.

    @classmethod
    def of_file(cls, host: Host, path: Path, id: str, cwd: str, agent_id: str = "") -> "Past":
        """Raises OSError if the host has just deleted or moved the transcript."""
        return cls(host, host.session(id, agent_id=agent_id, transcript=str(path)), cwd, path.stat().st_mtime)

    def messages(self) -> list[Message]:
        return self.host.read(self.session.transcript, Cursor())[0]

    def folders(self) -> set[str]:
        """Everywhere it has been: any of them may be bypassed."""
        return {self.cwd, *filter(None, self._finished_reader.folders)}

    def memory_calls(self) -> dict[str, str]:
        """By the message's id, the text given to memory_store, or "" for a call of memory_forget."""
        return self._finished_reader.memory_calls

    @cached_property
    def _finished_reader(self) -> Reader:
        assert self.host.reader
        reader = self.host.reader(self.session.transcript)
        reader.read(Cursor())
        return reader


@dataclass(frozen=True)
class Note:
    """One memory of the host's own."""

    title: str
    text: str
    type: str = "fact"
    date: str | None = None  # Of its last change.
    description: str = ""

    @property
    def whole(self) -> str:
        return self.text if self.description in self.text else f"{self.description}\n\n{self.text}"


@dataclass(frozen=True)
class Unsent:
    """A write that the upstream plugin left in its queue."""

    path: Path
    id: str
    session: str
    message: Mapping[str, Any]  # As the server takes it; empty for a commit.
    text: str  # Its words, without what the host added.


class Installation(ABC):
    host: ClassVar[Host]
    command: ClassVar[str]  # The host's program.
    options: ClassVar[Sequence[click.Option]] = ()  # Setup's flags for its own questions.

    def __init__(self, env: Mapping[str, str]) -> None:
        self.env = env
        self.journal = Journal(env, self.host.name)
        self.program = processes.find(self.command, env.get("PATH", ""))
        self.own_launcher = plugin.Launcher.of_copy(env)  # That of the copy which setup lays out.

    def version(self) -> tuple[int, ...]:
        """The host's; empty if it is not on PATH, or does not say."""
        if not self.program:
            return ()
        # From the root folder, so that no project's settings have a say.
        command, root = [self.program, "--version"], Path(self.program).absolute().anchor
        _, printed, _ = processes.run(command, cwd=root, env=dict(self.env), timeout_s=VERSION_LIMIT_S)
        found = re.search(r"(\d+)\.(\d+)\.(\d+)", printed)
        return tuple(map(int, found.groups())) if found else ()

    def variables(self) -> dict[str, str]:
        """Those of our variables that the host's own settings give to the plugin."""
        return {}

    # Setup. ``copy`` is the plugin's folder, already laid out. What is yielded is told to the user.

    def ask(self, answers: Answers) -> None:  # noqa: B027
        """Put its own questions, and change nothing yet."""

    @abstractmethod
    def connect(self, copy: Path, answers: Answers) -> Iterator[str]:
        """Make the host load ``copy``. A second run changes nothing. Setup then prepares ``launcher()``."""

    @abstractmethod
    def disconnect(self, copy: Path) -> Iterator[str]:
        """Undo all that setup did, and only that. Yields nothing if there was nothing."""

    def unallowed(self, tools: Sequence[str]) -> list[str]:
        """Those of our tools about which it would ask the user at each call. Setup offers ``allow``."""
        return []

    def allow(self, tools: Sequence[str]) -> None:  # noqa: B027
        """``disconnect`` takes that back."""

    def summary_settings(self) -> dict[str, str]:
        """What to put in ovcli.conf, by key, so that it summarises sessions. Empty if it cannot."""
        return {}

    # The doctor.

    @abstractmethod
    def is_connected(self) -> bool:
        """Whether the host has our plugin, working or not."""

    def launcher(self, cwd: Path) -> plugin.Launcher | None:
        """The launcher that a connected host starts in ``cwd``; None if it starts none of ours."""
        return self.own_launcher

    @abstractmethod
    def examine(self, cwd: Path) -> Iterator[Finding]:
        """Whether a connected host loads the plugin in ``cwd``, and nothing else that does the same job."""

    # The import.

    @abstractmethod
    def past_sessions(self) -> Iterator[Past]:
        """In any order. Finding them must be cheap: read no more than a transcript's start."""

    def note_files(self, known_folders: Iterable[str]) -> Iterable[tuple[Path, str | None]]:
        """The files of its own memory, each with its project's folder, or None if that is not certain."""
        return ()

    def notes(self, path: Path) -> list[Note]:
        return []

    # OpenViking's own plugin for this host.

    def upstream_plugins(self) -> list[str]:
        """Its names, if it is enabled for the user. Setup then offers ``disable_upstream``."""
        return []

    def disable_upstream(self) -> None:  # noqa: B027
        """``disconnect`` enables it again."""

    def upstream_was_here(self) -> bool:
        """Whether it may have sent some of the past sessions."""
        return False

    def upstream_queue(self) -> list[Unsent]:
        """Oldest first."""
        return []

    def upstream_sent(self, session: Past) -> set[str] | None:
        """The ids of the messages that it has sent or queued; None if only the server knows."""
        return None

    def upstream_sent_until(self) -> dict[str, datetime]:
        """For a host with no past sessions to read: by session's name, up to when it has sent the turns."""
        return {}


def dotted(version: Iterable[int]) -> str:
    return ".".join(map(str, version))


def kinds() -> list[type[Installation]]:
    folders = (name.replace("-", "_") for name in registry.NAMES)
    return [import_module(f"ovmem.hosts.{folder}.install").INSTALLATION for folder in folders]


def every(env: Mapping[str, str]) -> list[Installation]:
    return [kind(env) for kind in kinds()]


def variables(env: Mapping[str, str]) -> dict[str, str]:
    """What the hosts' settings give to the plugin, so that a command sees what a session does."""
    return {name: value for each in reversed(every(env)) for name, value in each.variables().items()}
