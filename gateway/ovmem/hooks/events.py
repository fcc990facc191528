"""What an adapter hands to the hooks, and what it gets back."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from ovmem.capture.recorder import Source
from ovmem.hooks.conversation import Conversation


@dataclass
class Event:
    conversation: Conversation
    source: Source
    cwd: str  # Where the session is now, which may be a bypassed folder.
    context: str = ""  # For the model.
    notices: list[str] = field(default_factory=list)  # For the user.
    recalled: int = 0
    reply: dict[str, object] = field(default_factory=dict)  # For the host's own part of the plugin.

    def tell(self, topic: str, notice: str, *, kind: str | None = None) -> None:
        """Give a notice once for as long as the trouble, or its ``kind``, stays the same."""
        if self.conversation.tell(topic, notice if kind is None else kind):
            self.notices.append(notice)


def text(fields: object, name: str) -> str:
    value = fields.get(name) if isinstance(fields, Mapping) else None
    return value if isinstance(value, str) else ""
