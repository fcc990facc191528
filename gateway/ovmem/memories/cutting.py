"""Decides which words go with a forgotten statement: in the history, and in each copy of a message."""

from ovmem.model import Entry, Speaker, View
from ovmem.store.account import Account
from ovmem.store.exchanges import Exchange, fault, holds_any, spans
from ovmem.store.history import EVERYTHING
from ovmem.store.sessions import SessionFiles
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

    def search(self, files: SessionFiles) -> tuple[list[Exchange], list[str]]:
        """The exchanges of its turns and those that may say it, and what cannot be read in their files.

        The index cannot tell: it leaves out commands, narration and short remarks, and may be behind.
        """
        found, faults, may_be_in = [], [], self.statement.may_be_in
        words = [word for word in self.statement.telling_words().lower().split() if word.isascii()]
        reached = set(files.scopes(self.reach)) if self.reach else set()
        for scope, name in files.all(self.reach if self.reach and not self.turns else EVERYTHING):
            data = files.read(scope, name)
            text = data.decode(errors="replace") if scope in reached else ""
            is_garbled = "\ufffd" in text and all(word in text.replace("\0", "").lower() for word in words)
            if is_garbled or may_be_in(text) or (self.turns and holds_any(data, self.turns)):
                for span in reversed(list(spans(data))):
                    body = data[span.body : span.end].decode(errors="replace")
                    if span.id in self.turns or (text and may_be_in(body)):
                        found.append(files.parse(scope, name, data, span))
                if reason := fault(data):
                    faults.append(f"{files.path(scope, name)} {reason}.")
        return found, faults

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
        removed = []

        def change(words: str) -> str:
            if any(line.endswith(words) for line in spared):
                return words
            cut = self.copy(words, entry.peer)
            if not cut.removed and (words in summary or any(line.endswith(words) for line in own)):
                cut = self.statement.cut_from(words, reworded=True)
            removed.extend(cut.removed)
            return cut.kept

        account.rewrite(change)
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
        return bool(self.reach and is_within(self.reach, peer))


def is_within(view: View, peer: str | None) -> bool:
    """Whether a view covers this project's conversations."""
    return view.everything or peer in (view.peers or (None,))


def _key(text: str, peer: str | None) -> tuple[str | None, str]:
    return peer, one_line(text, START_CHARS + 2)[:START_CHARS]
