"""What came of a request to forget, and the reply that shows all of it."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal

from ovmem.model import Entry
from ovmem.recall.rendering import defused, render_memories

LISTED_ALIKE = 12

Place = Literal["memory", "exchange", "diary", "server", "outbox"]

_NOUNS = {"diary": "diary entry", "server": "the server's memory", "outbox": "queued turn"}


@dataclass(frozen=True)
class Removed:
    id: str
    place: Place
    text: str  # Of a whole exchange or diary entry, its title.
    whole: bool = True  # Otherwise only ``text`` has left the entry.


@dataclass(frozen=True)
class Alike:
    """Another place that may speak of the same thing, and was kept."""

    id: str
    place: str
    text: str


@dataclass
class Forgotten:
    memory: Entry | None  # The entry that was meant, if it was a single one.
    what: str = ""  # Otherwise the session or the project.
    candidates: list[Entry] = field(default_factory=list)  # What a query that deleted nothing may have meant.
    removed: list[Removed] = field(default_factory=list)  # All that went, apart from ``memory``.
    mid_turn: bool = False  # A session asked for it, and its turn goes on.
    queued: bool = False  # A deletion is on its way to the server.
    alike: list[Alike] = field(default_factory=list)
    remains: list[str] = field(default_factory=list)  # Copies that we cannot remove.
    failures: list[str] = field(default_factory=list)  # Why some of our own files may still hold it.

    def report(self) -> str:
        if self.memory:
            head = f"Forgot {self.memory.id}:\n{render_memories([self.memory])}"
        elif self.what:
            head = f"Forgot {self.what}."
        else:
            return "\n".join([self._why_nothing_went(), *self.failures])
        return defused("\n".join([head, *self._what_went(), *self._what_is_left()]))

    def _why_nothing_went(self) -> str:
        if not self.candidates:
            return "Nothing was deleted: no memory matches."
        listed = render_memories(self.candidates)
        return f"Nothing was deleted: there is no one clear match. Give one of these ids.\n\n{listed}"

    def _what_went(self) -> Iterator[str]:
        if self.memory and self.memory.forbids:
            yield f"No longer forbidden by it: {', '.join(self.memory.forbids)}"
        places: dict[str, list[str]] = {}
        whole = []
        for each in dict.fromkeys(self.removed):
            text, noun = " ".join(each.text.split()), _NOUNS.get(each.place, each.place)
            if each.whole:
                whole.append(f"- [{each.id}] ({noun}) {text}")
            else:
                places.setdefault(text, []).append(f"{noun} {each.id}")
        if whole:
            yield from ("These went with it:", *whole)
        if places:
            yield "These words went too, and the rest of each entry stays:"
            yield from (f'- "{text}" from {", ".join(names)}' for text, names in places.items())
        if self.mid_turn:
            yield "A sentence that repeats it in the rest of this turn will not be kept either."

    def _what_is_left(self) -> Iterator[str]:
        if self.queued:
            yield "The server's copy is hidden, and its deletion is queued."
        yield from (f"A copy may be left: {failure}" for failure in self.failures)
        if self.alike:
            yield "These only look alike, and were kept. Forget any of them by its id if the user wishes:"
            yield from (f"- [{each.id}] ({each.place}) {each.text}" for each in self.alike[:LISTED_ALIKE])
        if (more := len(self.alike) - LISTED_ALIKE) > 0:
            yield f"- and {more} more, which memory_recall finds"
        yield f"It may remain in: {'; '.join(self.remains)}."
