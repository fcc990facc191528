"""Keeps the rewordings of forgotten memories out of an import.

The recorder leaves out what the tombstones name. But when the turn that stored a memory was never in the
history, its rewordings have no tombstones, and only the transcript's tool calls show which turn it was.
"""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property

from ovmem.app import Context
from ovmem.capture import tracking
from ovmem.model import Message, Speaker, View
from ovmem.text import tombstones
from ovmem.text.masking import mask
from ovmem.text.rules import to_remember
from ovmem.text.statements import Statement


class Unwanted:
    """Finds the turns of imported sessions that stored or dropped a forgotten memory."""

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
