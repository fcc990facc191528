"""Takes what is forgotten out of our own files, and notes each thing that leaves them. All of it blocks."""

import math
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace

from ovmem.app import Context
from ovmem.capture.tracking import current_turn
from ovmem.delivery import mirror
from ovmem.errors import StoreError
from ovmem.memories import filing, storing
from ovmem.memories.cutting import Cutter
from ovmem.memories.forgotten import Forgotten, Place, Removed
from ovmem.model import Entry, Speaker, View, repeats_start
from ovmem.store.account import Account
from ovmem.store.exchanges import Exchange, local_day
from ovmem.system import debuglog
from ovmem.text.statements import Statement, Topic
from ovmem.text.tombstones import HASHED, of_rule, of_statement, seconds
from ovmem.text.typed import one_line

FROM_EXCHANGE = "from-exchange"  # The tag of a memory that was made of the exchange which its turn names.
IMPORTED = "imported"  # The tag of a copy of a host's note. Its turn is a hash of where the note is.
QUOTED_CHARS = 160


def memories_from(ctx: Context, name: str) -> list[Entry]:
    """The rules and notes that go when this session, or the exchange with this id, is forgotten. Blocks."""
    turns = {name, ctx.store.diary.id_of(name), *(each.id for each in ctx.store.history.exchanges(name))}
    with suppress(StoreError):  # With the history off, only the outbox knows a session's turns.
        turns.update(ctx.outbox.turns.of(name))
    ctx.store.catch_up()
    return ctx.store.of_turns(turns)


class Eraser:
    """Carries out one request to forget. It first files what was said, so that the files hold all of it."""

    def __init__(self, ctx: Context, outcome: Forgotten) -> None:
        self._ctx, self._outcome = ctx, outcome
        self._store, self._history, self._outbox = ctx.store, ctx.store.history, ctx.outbox
        self._asking_turn = ""
        self._gone: set[str] = set()  # Whatever else has gone, beside the outcome's entries.
        self._cut_turns: set[str] = set()  # The log may have their prompts before the history does.
        self._texts: list[str] = []  # Of the memories that went.
        self._change: Callable[[str, str | None], str] = lambda text, peer: text
        with self._step():
            filing.catch_up_all(ctx.app)
        with self._step():
            self._asking_turn = current_turn(ctx)

    def memory(self, memory: Entry, twins: Sequence[Entry] = ()) -> None:
        ctx, statement = self._ctx, Statement(memory.text)
        with self._erasing():
            if memory.origin != "server":  # A failure here ends it: nothing has been forgotten.
                if self._outcome.memory and memory.origin == "store":
                    self._rename_copies(memory)
                storing.store_for(ctx, team=memory.origin == "team").remove(memory)
            self._note_dropped([memory, *twins], forgotten=True)
            if memory.text:
                peer = ctx.project.peer if memory.origin == "team" else memory.peer
                with self._step():
                    self._history.note_forgotten([of_statement(memory.text, peer)])
                stored_in = "" if FROM_EXCHANGE in memory.tags else memory.turn
                turns = {stored_in, self._asking_turn} - {""}
                self._cut(Cutter(statement, _reach(ctx, memory), turns), memory)

    def exchange(self, entry: Entry, extracted: Sequence[Entry]) -> None:
        with self._erasing():
            self._remove_memories([*memories_from(self._ctx, entry.id), *extracted])
            for exchange in self._remove_turns({entry.id}):
                if self._asking_turn not in ("", exchange.id):
                    asked = Topic(exchange.said(Speaker.USER))
                    self._cut(Cutter(asked, None, {self._asking_turn}), entry)

    def diary_entry(self, entry: Entry) -> None:
        with self._erasing():
            self._store.remove(entry)
            with self._step():
                self._history.note_forgotten([entry.id])
            with self._step():  # Or the session's next summary would tell it all again.
                for name in self._outbox.unsummarised.sessions():
                    if self._store.diary.id_of(name) == entry.id:
                        self._outbox.unsummarised.drop_session(name)

    def session(self, name: str, extracted: Sequence[Entry]) -> None:
        with self._erasing():
            self._remove_memories([*memories_from(self._ctx, name), *extracted])
            own = self._store.diary.id_of(name)
            self._remove_diary_entries([own], lambda entry: entry.id == own)
            self._remove_sessions([name])

    def project_sessions(self) -> list[str]:
        peers = self._ctx.view().peers
        names = [name for _, name in self._history.files.all(View(peers))]
        with self._step():  # With the history off, only the outbox knows them.
            names += self._outbox.sessions.of_projects(peers)
        return list(dict.fromkeys(names))

    def project(self, memories: Sequence[Entry], sessions: Sequence[str]) -> None:
        peers = self._ctx.view().peers
        with self._erasing():
            self._remove_memories(memories, forgotten=True)
            self._remove_diary_entries(None, lambda entry: entry.peer in peers)
            self._remove_sessions(sessions)
            self._gone.update(peers)
            self._rewrite_outbox(lambda text, peer: "" if peer in peers else text)

    def tombstones(self, lines: Sequence[str]) -> None:
        """Erase what another computer's tombstones name."""
        with self._erasing():
            times = self._history.take_tombstones(lines)
            names = {name for name in times if not name.startswith(HASHED)}
            for name in names.intersection(self._history.names()):
                self._show_exchanges(self._history.forget_session(name, until=times[name]))
            names.update(each.id for each in self._outcome.removed)
            self._remove_diary_entries(
                None if names else [],
                lambda entry: entry.id in names and (entry.date or "") <= local_day(times[entry.id]),
            )
            self._remove_turns(names, note=False)
        with self._step():
            self._remove_learned_again(times, names)

    def _remove_learned_again(self, times: Mapping[str, str], turns: set[str]) -> None:
        """An import here may have stored the words before their tombstones came.

        Shared memories stay, since their own deletions arrive too.
        """
        stored = self._store.entries(View(everything=True))
        copies = mirror.unshared(self._ctx, [memory for memory in stored if memory.turn])
        forgotten = self._said_before(copies, times, lambda text, peer: [of_statement(text, peer)])
        for memory in forgotten:
            self.memory(memory)
        retired = self._said_before([each for each in copies if each.type == "preference"], times, of_rule)
        if rest := {*retired, *(memory for memory in copies if memory.turn in turns)} - {*forgotten}:
            with self._erasing():
                self._remove_memories([*rest])

    def _said_before(
        self, memories: Sequence[Entry], times: Mapping[str, str], names_of: Callable[..., list[str]]
    ) -> list[Entry]:
        """Those that have all their tombstones among ``times``, each dated after the memory's turn."""
        gone_at = {
            each: min(times.get(name, "") for name in names_of(each.text, each.peer)) for each in memories
        }
        turns = self._history.with_ids({memory.turn for memory, at in gone_at.items() if at})
        said_s = {exchange.id: seconds(exchange.at) for exchange in turns}
        return [each for each, at in gone_at.items() if at and said_s.get(each.turn, math.inf) <= seconds(at)]

    @contextmanager
    def _step(self) -> Iterator[None]:
        """A step that fails stops no other: a damaged outbox must not keep the diary as it was."""
        try:
            yield
        except StoreError as error:
            if str(error) not in self._outcome.failures:
                self._outcome.failures.append(str(error))

    @contextmanager
    def _erasing(self) -> Iterator[None]:
        """Keep filing out meanwhile, and afterwards clear our logs and drafts of all that went."""
        app, outcome = self._ctx.app, self._outcome
        with filing.alone(app):
            yield
            gone = self._gone | {each.id for each in outcome.removed if each.whole}
            gone |= {outcome.memory.id} if outcome.memory else set()
            with self._step():
                rewritten = self._cut_turns | {each.id for each in outcome.removed if not each.whole}
                app.given.forget(gone, self._change, rewritten=rewritten)
            with self._step():
                self._outbox.erase_deleted()
            outcome.failures += [each for each in self._store.diary.faults() if each not in outcome.failures]
            debuglog.drop_queries(self._ctx.config.debug_log_path)
            with suppress(OSError):
                draft = app.data / storing.UNSAVED_EDIT
                typed = draft.read_text(encoding="utf-8", errors="replace")
                if any(Statement(text).looks_like(typed) for text in self._texts):
                    draft.unlink()
        app.wake_delivery()

    def _show(self, removed: Removed) -> None:
        if not (self._outcome.memory and removed.id == self._outcome.memory.id):
            self._outcome.removed.append(removed)

    def _show_words(self, id: str, place: Place, sentences: Iterable[str]) -> None:
        for sentence in sentences:
            self._show(Removed(id, place, sentence, whole=False))

    def _show_exchanges(self, exchanges: Sequence[Exchange]) -> None:
        for exchange in exchanges:
            self._show(Removed(exchange.id, "exchange", exchange.title))

    def _rename_copies(self, memory: Entry) -> None:
        """An entry that was typed or pasted twice has one id. Give each further copy its own, so it stays."""
        for source in (each for each in self._store.layout.sources() if each.path == memory.source):
            if (data := source.read()).count(f"<!-- id:{memory.id} ".encode()) != 1:
                for _ in [each for _, each in source.scan(data, holding=memory.text) if each == memory][1:]:
                    storing.update(self._ctx, memory, replace(memory, id=os.urandom(4).hex()))

    def _remove_memories(self, memories: Sequence[Entry], *, forgotten: bool = False) -> None:
        """Unless they are ``forgotten``, other computers remove them without looking for their sentences."""
        with self._step():
            if stored := [memory for memory in memories if memory.origin != "server"]:
                self._store.remove(*stored)
            self._note_dropped(memories, forgotten=forgotten)

    def _note_dropped(self, memories: Sequence[Entry], *, forgotten: bool) -> None:
        """List memories that have left the files, and see to it that they leave the server and stay gone."""
        ctx, outcome = self._ctx, self._outcome
        stored = [memory for memory in memories if memory.origin in ("store", "four-mem")]
        for memory in memories:
            self._gone.add(memory.id)
            self._texts.append(memory.text)
            self._show(Removed(memory.id, "server" if memory.origin == "server" else "memory", memory.text))
            if memory.origin == "server":
                with self._step():
                    outcome.queued |= storing.retire(ctx, memory, forgotten=True)
        with self._step():
            storing.note_dropped(ctx, *stored)
            self._history.note_forgotten(each.turn for each in stored if IMPORTED in each.tags)
        if ctx.backend_in_use or self._outbox.exists():
            with self._step(), self._outbox.transaction():
                for memory in stored:
                    outcome.queued |= mirror.remove(ctx, memory, forgotten=forgotten)

    def _remove_diary_entries(
        self, holding: Sequence[str] | None, is_unwanted: Callable[[Entry], bool]
    ) -> None:
        removed = []

        def change(account: Account, entry: Entry) -> None:
            if is_unwanted(entry):
                account.clear()
                removed.append(entry.id)
                self._show(Removed(entry.id, "diary", entry.title))

        with self._step():
            self._store.diary.edit_all(holding, change)
            self._history.note_forgotten(set(removed) - self._history.forgotten())

    def _remove_sessions(self, names: Sequence[str]) -> None:
        self._gone.update(names)
        with self._step():
            self._show_exchanges(self._history.forget_session(*names))
            self._outcome.failures += [fault for name in names for fault in self._history.faults(name)]
        turns = {each.id for each in self._outcome.removed if each.place == "exchange"}
        with self._step():
            turns.update(turn for name in names for turn in self._outbox.turns.of(name))
            self._history.note_forgotten(turns - self._history.forgotten())
            self._remove_queued(turns)
            for name in names:
                self._outbox.drop_session(name)
        self._gone |= turns

    def _remove_turns(self, turns: set[str], *, note: bool = True) -> list[Exchange]:
        exchanges = []
        self._gone |= turns
        with self._step():  # The history first: it notes the ids, so the rest of these turns is never taken.
            self._show_exchanges(exchanges := self._history.forget(turns, note=note))
        with self._step():
            self._remove_queued(turns)
        told = [Statement(message.text) for exchange in exchanges for message in exchange.messages]

        def change(account: Account, entry: Entry) -> None:
            before = account.lines
            if account.drop_turns(turns):
                account.drop_from_summary(lambda line: any(each.is_reworded_by(line) for each in told))
                if left := self._history.exchanges(account.session):
                    account.keep_files({path for each in left for path in (*each.read, *each.edited)})
                self._show_words(
                    entry.id, "diary", (line.strip("- ") for line in before if line not in account.lines)
                )

        with self._step():
            self._store.diary.edit_all(turns, change)
        return exchanges

    def _remove_queued(self, turns: set[str]) -> None:
        shown = {each.id for each in self._outcome.removed}
        for message in self._outbox.queue.messages():
            if message.turn in turns and message.turn not in shown:
                shown.add(message.turn)
                self._show(Removed(message.turn, "outbox", one_line(message.text, QUOTED_CHARS)))
        self._outbox.drop_turns(list(turns))

    def _cut(self, cutter: Cutter, source: Entry) -> None:
        """Take a statement's sentences out of the history, and then out of each copy of the history."""
        self._cut_turns = cutter.turns
        self._change = lambda text, peer: cutter.copy(text, peer).kept
        self._outcome.mid_turn = bool(self._asking_turn)
        with self._step():
            self._cut_history(cutter, source)
        with self._step():
            for message in (queued := self._outbox.queue.messages()):
                cutter.add_queued(message.text, message.peer, message.turn)
            for message in queued:
                removed = cutter.copy(message.text, message.peer).removed
                self._show_words(message.turn or message.session, "outbox", removed)
        self._rewrite_outbox(self._change)
        with self._step():
            touched = cutter.turns | {each.id for each in self._outcome.removed if each.place == "exchange"}
            self._store.diary.edit_all(
                [*cutter.statement.telling_words().split(), *touched],
                lambda account, entry: self._show_words(
                    entry.id, "diary", cutter.diary_entry(account, entry)
                ),
            )
        with self._step():  # A fork has the rewordings too, in turns with other ids.
            self._history.note_forgotten(cutter.tombstones)

    def _cut_history(self, cutter: Cutter, source: Entry) -> None:
        history, session = self._history, self._ctx.session
        found, faults = cutter.search(history.files)
        self._outcome.failures += faults
        sessions = {each.session for each in found if each.id in cutter.turns}
        sessions |= {session.name} if session else set()
        history.watch(cutter.statement, [*cutter.turns, *(sessions if cutter.reach else ())])
        if cutter.reach:
            found += [each for name in sessions for each in history.exchanges(name)]
        changes = {}
        for exchange in dict.fromkeys(found):
            if self._is_made_from(source, exchange):
                cutter.spared.add(exchange.id)
            elif cuts := cutter.exchange(exchange, retells=exchange.session in sessions):
                changes[exchange] = {text: cut.kept for text, cut in cuts.items()}
                self._show_words(
                    exchange.id, "exchange", [each for cut in cuts.values() for each in cut.removed]
                )
        history.rewrite(changes)

    def _is_made_from(self, memory: Entry, exchange: Exchange) -> bool:
        """Whether the user made the memory of this exchange, or a model of its session."""
        if FROM_EXCHANGE in memory.tags:
            return memory.turn == exchange.id
        if not memory.turn:  # Version 0.2 left only the exchange's title on such a memory.
            return memory.title == exchange.title and not repeats_start(memory.title, memory.text)
        return exchange.id != self._asking_turn and memory.turn == self._store.diary.id_of(exchange.session)

    def _rewrite_outbox(self, change: Callable[[str, str | None], str]) -> None:
        if self._outbox.exists():
            with self._step(), self._outbox.transaction():
                self._outbox.queue.rewrite_messages(change)
                self._outbox.unsummarised.rewrite(change)


def _reach(ctx: Context, memory: Entry) -> View:
    """A project's memory is looked for in that project, and a global one in all."""
    here = ctx.view("project")
    if memory.peer is None:
        return here if memory.origin == "team" else View(everything=True)
    return here if memory.peer in here.peers or memory.origin == "four-mem" else View((memory.peer,))
