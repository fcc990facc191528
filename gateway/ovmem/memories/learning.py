"""Keeps what a person's own typed words ask to have remembered."""

from ovmem.app import Context
from ovmem.capture import recorder
from ovmem.memories import storing
from ovmem.text.rules import to_remember


def may_teach(words: str) -> bool:
    """A quick test, which spares most prompts a thread."""
    return bool(to_remember(words))


def learn(ctx: Context, words: str, *, turn: str | None = None, at: str | None = None) -> list[str]:
    """Gives the notices for the user. ``turn`` and ``at`` are for words from a transcript. Blocks."""
    if not (fact := to_remember(words)):
        return []
    stored = storing.write(ctx, fact, tags=["user-note"], turn=turn, date=at and at[:10])
    recorder.note_stored(ctx, words)
    masked = " A secret in it was masked." if stored.masked else ""
    return [f"Remembered as {stored.memory.id} in {stored.memory.source}.{masked}"]
