"""What an adapter hands to the hooks, and what it gets back."""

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

    def tell(self, topic: str, notice: str, *, kind: str | None = None) -> None:
        """Give a notice once for as long as the trouble, or its ``kind``, stays the same."""
        if self.conversation.tell(topic, notice if kind is None else kind):
            self.notices.append(notice)
