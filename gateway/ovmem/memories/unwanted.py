"""What the user has forgotten is still in the hosts' transcripts. This keeps it out of an import."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property

from ovmem.app import Context
from ovmem.capture import recorder
from ovmem.model import Message, Speaker, View
from ovmem.text.masking import mask
from ovmem.text.rules import to_remember
from ovmem.text.statements import Marked, Statement


class Unwanted:
    def __init__(self, ctx: Context) -> None:
        self._store = ctx.store
        self._marks = ctx.store.history.forgotten()
        self._by_project: dict[tuple[str | None, ...], Marked] = {}

    def has_session(self, name: str) -> bool:
        return name in self._marks

    def infer(self, ctx: Context, messages: Sequence[Message], calls: Mapping[str, str]) -> None:
        """Version 0.1.0 kept no record of a forget: what it stored, and is stored no more, was forgotten."""
        for message in messages:
            text = calls.get(message.id) or (recorder.was_stored(ctx, message) and to_remember(message.text))
            if text and (seen := ctx.outbox.sessions.seen(message.id)) and not seen.turn:
                statement = Statement(mask(text, ctx.secrets))
                if statement.mark(None) not in self._stored:
                    self._marks.add(statement.mark(ctx.project.peer))
                    self._by_project.clear()

    def left_out(self, ctx: Context, messages: Sequence[Message], calls: Mapping[str, str]) -> list[Message]:
        """``messages`` without the turns that stored or forgot such a thing, and sentences that say it."""
        peers = (None, ctx.project.peer, *ctx.project.previous_peers)
        if peers not in self._by_project:
            self._by_project[peers] = Marked(self._marks, peers)
        marked = self._by_project[peers]

        def is_about_it(message: Message) -> bool:
            if message.id in calls:
                return not calls[message.id] or marked.is_said_by(mask(calls[message.id], ctx.secrets))
            asked = marked and message.speaker is Speaker.USER and to_remember(message.text)
            return bool(asked and marked.is_said_by(mask(asked, ctx.secrets)))

        kept = (message for turn in _turns(messages) if not any(map(is_about_it, turn)) for message in turn)
        return [replace(each, text=marked.removed_from(each.text)) if marked else each for each in kept]

    @cached_property
    def _stored(self) -> set[str]:
        return {Statement(memory.text).mark(None) for memory in self._store.entries(View(everything=True))}


def _turns(messages: Sequence[Message]) -> Iterator[Sequence[Message]]:
    starts = [at for at, each in enumerate(messages) if each.speaker is Speaker.USER and not each.aside]
    for start, end in zip([0, *starts], [*starts, len(messages)], strict=True):
        yield messages[start:end]
