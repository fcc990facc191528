"""What a memory is, wherever it is kept."""

from dataclasses import dataclass
from typing import Literal

MemoryType = Literal["decision", "pattern", "fact", "preference", "error"]
Origin = Literal["store", "four-mem", "diary", "server"]

MODEL_MADE = "model-made"  # The tag of a memory that a summary proposed.


@dataclass(frozen=True, slots=True)
class Memory:
    id: str  # The URI, for a memory that only the server has.
    title: str
    text: str
    origin: Origin
    source: str  # A file's path, or a viking:// URI.
    peer: str | None = None  # None is the user's level.
    date: str | None = None  # YYYY-MM-DD
    type: str = "fact"
    tags: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class Hit:
    """A candidate from the server, with its score as a plain cosine."""

    memory: Memory
    cosine: float


@dataclass(frozen=True, slots=True)
class View:
    """Which memories a caller may see. The user's level is always among them."""

    peers: tuple[str, ...] = ()  # The project's peer, then the ids that it had before.
    folders: tuple[str, ...] = ()  # The project's directories, which four-mem knows by their hash.
    everything: bool = False


def repeats_start(title: str, text: str) -> bool:
    """Whether a title is only the start of its text, as a derived one is, and so says nothing more."""
    return text.startswith(title.removesuffix("…"))
