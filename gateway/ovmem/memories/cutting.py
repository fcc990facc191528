"""Decides which words go with a forgotten statement: in the history, and in each copy of a message."""

from ovmem.model import Entry, Speaker, View
from ovmem.store.account import ASKED, TITLE_CHARS, Account
from ovmem.store.exchanges import Exchange
from ovmem.text import tombstones
from ovmem.text.statements import Cut, Statement
from ovmem.text.typed import one_line

START_CHARS = 40  # Every shortened copy of a message has this much of it.


class Cutter:
    """Give it the exchanges first: a copy of a message then loses just what the message did."""

    def __init__(self, statement: Statement, reach: View | None, turns: set[str]) -> None:
        self.statement = statement
        self.reach = reach  # Where the sentences that say it go.
        self.turns = turns  # Where rewordings go too.
        self.spared: set[str] = set()  # The turns that stay as they are.
        self.tombstones: set[str] = set()  # Of the rewordings that went.
        # By their project and first characters, then by their text.
        self._messages: dict[tuple[str | None, str], dict[str, Cut]] = {}

    def exchange(self, exchange: Exchange, *, retells: bool) -> dict[str, Cut]:
        """The texts that change. If it ``retells`` one of the turns, its summary loses rewordings too."""
        cuts = {}
        for message in exchange.messages:
            reworded = exchange.id in self.turns or (retells and message.speaker is Speaker.COMPACTION)
            for text in filter(None, (message.text, message.command)):
                if (cut := self._message(text, exchange.peer, reworded=reworded)).removed:
                    cuts[text] = cut
        return cuts

    def add_queued(self, text: str, peer: str | None, turn: str) -> None:
        """With the history off, only the outbox has a turn's messages."""
        if turn in self.spared:
            self._messages.setdefault(_key(text, peer), {})[text] = Cut(text, [])
        else:
            self._message(text, peer, reworded=turn in self.turns)

    def copy(self, text: str, peer: str | None) -> Cut:
        """For text that may be a message, or a message on one line and cut short."""
        known = self._messages.get(_key(text, peer), {})
        if text in known:
            return known[text]
        for whole, cut in known.items():
            if cut.removed and text == one_line(whole, len(text)):
                return Cut(one_line(cut.kept, len(text)), cut.removed)
        return self.statement.cut_from(text) if self._reaches(peer) else Cut(text, [])

    def diary_entry(self, account: Account, entry: Entry) -> list[str]:
        """Change the entry, and give the sentences that left it."""
        own, spared = account.lines_of(self.turns), account.lines_of(self.spared)
        summary = account.summary if own or entry.id in self.turns else []
        title, removed = account.title, []

        def change(words: str) -> str:
            if any(line.endswith(words) for line in spared):
                return words
            cut = self.copy(words, entry.peer)
            if not cut.removed and (words in summary or any(line.endswith(words) for line in own)):
                cut = self.statement.cut_from(words, reworded=True)
            removed.extend(cut.removed)
            return cut.kept

        account.rewrite(change)
        if account.title != title:
            asks = (line.removeprefix(ASKED) for line in account.lines if line.startswith(ASKED))
            account.title = one_line(next(asks, account.title), TITLE_CHARS)
        return removed

    def _message(self, text: str, peer: str | None, *, reworded: bool) -> Cut:
        if not (reworded or self._reaches(peer)):
            return Cut(text, [])
        cut = self.statement.cut_from(text, reworded=reworded)
        if reworded:
            self.tombstones.update(tombstones.of_statement(each, peer) for each in cut.removed)
        if cut.removed:
            self._messages.setdefault(_key(text, peer), {})[text] = cut
        return cut

    def _reaches(self, peer: str | None) -> bool:
        return bool(self.reach and (self.reach.everything or peer in (self.reach.peers or (None,))))


def _key(text: str, peer: str | None) -> tuple[str | None, str]:
    return peer, one_line(text, START_CHARS + 2)[:START_CHARS]
