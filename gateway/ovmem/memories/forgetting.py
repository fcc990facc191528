"""Forgetting: one thing leaves everything that we hold, and nothing else does.

With a memory go the turn in which it was stored, the turn that asks to forget it, and each sentence of its
project that says just the same (``text/statements.py``). Whatever only looks alike is listed, and stays.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice

from anyio.to_thread import run_sync

from ovmem.app import Context
from ovmem.capture.recorder import current_turn
from ovmem.delivery import mirror
from ovmem.errors import InputError, ServerError, StoreError
from ovmem.memories import filing, storing
from ovmem.model import Entry, Kind, Speaker, View
from ovmem.openviking import uris
from ovmem.recall import service
from ovmem.recall.ranking import rank
from ovmem.store.account import Account
from ovmem.system import debuglog
from ovmem.text import terms
from ovmem.text.masking import mask
from ovmem.text.statements import Statement
from ovmem.text.typed import one_line

CANDIDATES = 6
SEARCHED = 50
LIKELY_SHARE = 0.4  # An exchange with fewer of a memory's words is not looked at.
LOOKUP_S = 3.0
QUOTED_CHARS = 160


@dataclass(frozen=True)
class Alike:
    """Another place that may speak of the same thing."""

    id: str  # Forgetting takes it.
    place: str
    text: str


@dataclass
class Forgotten:
    memory: Entry | None  # None when no single entry was meant.
    candidates: list[Entry] = field(default_factory=list)
    queued: bool = False  # A deletion is on its way to the server.
    alike: list[Alike] = field(default_factory=list)
    remains: list[str] = field(default_factory=list)  # Copies that we cannot remove.
    failures: list[str] = field(default_factory=list)  # Why some of our own files may still hold it.


async def forget(ctx: Context, id_or_uri: str, view: View) -> Forgotten:
    entry = await run_sync(_queued_turn, ctx, id_or_uri, view) or await storing.named(ctx, id_or_uri, view)
    return await forget_entry(ctx, entry, view)


async def forget_matching(ctx: Context, query: str, view: View) -> Forgotten:
    """Deletes only a memory that plainly says just what the query does; otherwise gives candidates."""
    query = mask(query, ctx.secrets)
    if uris.is_document(query):
        return await forget(ctx, query, view)  # Which says why not.
    if entry := await service.by_id(ctx, query, view) or await run_sync(_queued_turn, ctx, query, view):
        return await forget_entry(ctx, entry, view)
    recalled = await service.recall(ctx, query, view, SEARCHED)
    found = [item.entry for item in recalled.ranked if not uris.is_document(item.entry.id)]
    memories = [entry for entry in found if entry.kind is Kind.MEMORY]
    holding = [memory for memory in memories if Statement(memory.text).holds(query)]
    meant = [memory for memory in holding if Statement(memory.text).is_said_by(query)] or holding
    # The server's own copy of a statement is no rival of ours.
    meant = [each for each in meant if not any(_is_twin(each, of=other) for other in meant)] or meant[:1]
    if len(meant) == 1 and Statement(meant[0].text).says_just(query):
        return await forget_entry(ctx, meant[0], view)
    if recalled.failure and not found:
        raise recalled.failure
    return Forgotten(None, list(dict.fromkeys([*holding, *found]))[:CANDIDATES])


async def forget_entry(ctx: Context, entry: Entry, view: View) -> Forgotten:
    await storing.try_server(ctx)
    outcome, twins = Forgotten(entry), []
    if entry.origin == "team":  # Its words are not even searched for on the server.
        outcome.remains.append("git's history and other clones; commit the deletion to share it")
    elif entry.kind is Kind.MEMORY:
        twins = await _on_server(ctx, entry, view, outcome)
    await run_sync(_Eraser(ctx, entry, outcome).erase, twins, view)
    if entry.kind is not Kind.DIARY and (backend := ctx.backend_in_use):
        outcome.remains.append(
            f"the session archives on {backend.server.url}, if it was said in a conversation"
        )
    if entry.kind is Kind.DIARY:
        outcome.remains.append("that session's history, which `ovmem forget --session` removes")
    outcome.remains.append("the host's transcripts of sessions that mention it")
    return outcome


async def forget_session(ctx: Context, name: str) -> Forgotten:
    """All that a session has said until now: its history, its diary entry and its queued turns."""
    outcome = Forgotten(None, remains=["the host's transcript of it"])
    await run_sync(_Eraser(ctx, None, outcome).erase_session, name)
    return outcome


def project_memories(ctx: Context) -> list[Entry]:
    """Those that are this project's alone."""
    if not ctx.project.peer:
        raise InputError(f"This folder is no project: {ctx.project.why}.")
    return [memory for memory in ctx.store.entries(ctx.view("project")) if memory.peer]


async def forget_project(ctx: Context) -> Forgotten:
    """Its memories, its diary entries, its history and its queued turns."""
    await storing.try_server(ctx)
    outcome = Forgotten(None, remains=["the host's transcripts"])
    await run_sync(_Eraser(ctx, None, outcome).erase_project)
    if backend := ctx.backend_in_use:
        outcome.remains.append(
            f"the session archives on {backend.server.url}, and what it extracted from them"
        )
    return outcome


def erase(ctx: Context, memory: Entry) -> None:
    """Forget here what was forgotten on another computer, or with the server's own tool. Blocks."""
    outcome = Forgotten(memory)
    _Eraser(ctx, memory, outcome).erase((), View())
    ctx.app.notices += outcome.failures


class _Eraser:
    """Each step is taken even when another has failed: a damaged outbox must not keep the diary as it was."""

    def __init__(self, ctx: Context, entry: Entry | None, outcome: Forgotten) -> None:
        self._ctx, self._store, self._outbox = ctx, ctx.store, ctx.outbox
        self._entry, self._outcome = entry, outcome
        self._statement = Statement(entry.text if entry and entry.kind is Kind.MEMORY else "")
        self._turns: list[str] = []
        self._holders: set[str] | None = None  # The sessions within its reach that had its words.
        self._rewritten: set[str] = set()  # The turns that have lost a sentence.

    def erase(self, twins: Sequence[Entry], view: View) -> None:
        entry = self._entry
        assert entry
        self._try(lambda: filing.catch_up_all(self._ctx.app))  # So that all of it is in the files.
        self._try(lambda: self._turns.append(current_turn(self._ctx)))
        self._turns.append(entry.id if entry.kind is Kind.EXCHANGE else entry.turn)
        self._turns = list(filter(None, self._turns))
        with filing.alone(self._ctx.app):
            if entry.kind is not Kind.EXCHANGE and entry.origin != "server":
                # A failure here ends it: nothing has been forgotten.
                storing.store_for(self._ctx, team=entry.origin == "team").remove(entry)
            if entry.kind is Kind.MEMORY:
                for memory in (entry, *twins):
                    self._try(lambda memory=memory: self._retire(memory))  # type: ignore[misc]
            if entry.kind is Kind.DIARY:
                self._try(lambda: self._store.history.note_forgotten([entry.id]))
                self._try(lambda: self._drop_unsummarised(entry))
            if entry.kind is Kind.EXCHANGE:
                self._try(lambda: self._outcome.alike.extend(self._retellings(view)))
            self._drop_turns()
            if entry.kind is Kind.MEMORY and entry.text:
                for step in (self._from_history, self._from_diary, self._from_outbox):
                    self._try(step)
                self._try(lambda: self._outcome.alike.extend(self._alike(view)))
            gone = [entry.id, *(twin.id for twin in twins), *self._turns, *self._rewritten]
            self._try(lambda: self._ctx.app.given.forget(gone, self._without))
            self._clear_leftovers([entry])

    def erase_session(self, name: str) -> None:
        self._try(lambda: filing.catch_up(self._ctx.app, name))
        with filing.alone(self._ctx.app):
            self._turns = self._store.history.forget_session(name)
            self._try(lambda: self._turns.extend(self._outbox.turns.of(name)))
            self._try(lambda: self._store.history.note_forgotten(self._store.diary.remove(session=name)))
            self._drop_turns()
            self._try(lambda: self._outbox.drop_session(name))
            self._try(lambda: self._ctx.app.given.forget([name, *self._turns]))
            self._clear_leftovers([])

    def erase_project(self) -> None:
        ctx, history, peers = self._ctx, self._store.history, self._ctx.view().peers

        def elsewhere(text: str, peer: str | None) -> str:
            return "" if peer in peers else text

        def from_outbox() -> None:
            with self._outbox.transaction():
                queued = [mirror.remove(ctx, memory, forgotten=True) for memory in memories]
                self._outcome.queued = any(queued)
                self._outbox.queue.rewrite_messages(elsewhere)
                self._outbox.unsummarised.rewrite(elsewhere)

        def sessions_in_outbox() -> None:
            """With the history off, only the outbox knows them, and an import would send them."""
            names = self._outbox.sessions.of_projects(peers)
            turns = [turn for name in names for turn in self._outbox.turns.of(name)]
            history.note_forgotten({*names, *turns} - history.forgotten())
            self._outbox.drop_turns(turns)

        self._try(lambda: filing.catch_up_all(ctx.app))
        with filing.alone(ctx.app):
            self._store.remove_all(memories := project_memories(ctx))
            history.note_forgotten(memory.id for memory in memories)
            self._try(lambda: history.forget_session(*(each.name for each in history.sessions(View(peers)))))
            self._try(lambda: history.note_forgotten(self._store.diary.remove(peers=peers)))
            self._try(lambda: ctx.app.given.forget([*peers, *(memory.id for memory in memories)]))
            self._try(sessions_in_outbox)
            self._try(from_outbox)
            self._clear_leftovers(memories)
        ctx.app.wake_delivery()

    def _try(self, step: Callable[[], object]) -> None:
        try:
            step()
        except StoreError as error:
            if str(error) not in self._outcome.failures:
                self._outcome.failures.append(str(error))

    def _clear_leftovers(self, entries: Sequence[Entry]) -> None:
        """The outbox's log, the debug log, and an edit of one of ``entries`` that could not be saved."""
        self._try(self._outbox.erase_deleted)
        debuglog.drop_queries(self._ctx.config.debug_log_path)
        with suppress(OSError):
            draft = self._ctx.app.data / storing.UNSAVED_EDIT
            typed = draft.read_text(encoding="utf-8", errors="replace")
            if any(Statement(entry.text).looks_like(typed) for entry in entries):
                draft.unlink()

    def _retire(self, memory: Entry) -> None:
        self._outcome.queued |= storing.retire(self._ctx, memory, forgotten=True)

    def _drop_turns(self) -> None:
        if turns := self._turns:
            # The history first: it notes the ids, so that the rest of these turns is never taken.
            self._try(lambda: self._store.history.forget(turns))
            self._try(lambda: self._outbox.drop_turns(turns))
            self._try(lambda: self._store.diary.edit_all(turns, self._drop_from_diary))

    def _drop_from_diary(self, account: Account, entry: Entry) -> None:
        had_any = account.drop_turns(self._turns)
        if had_any and (left := self._store.history.exchanges(account.session)):
            account.keep_files({path for exchange in left for path in (*exchange.read, *exchange.edited)})
        # A summary of the very session that it came from has it in a model's words.
        if had_any or entry.id in self._turns:
            account.drop_from_summary(Statement(self._entry.text if self._entry else "").looks_like)

    def _drop_unsummarised(self, entry: Entry) -> None:
        """Or the session's next summary would tell it all again."""
        for name in self._outbox.unsummarised.sessions():
            if self._store.diary.id_of(name) == entry.id:
                self._outbox.unsummarised.drop_session(name)

    def _from_history(self) -> None:
        assert self._entry
        history = self._store.history
        history.note_forgotten([self._statement.mark(self._entry.peer)])
        self._holders, words = set(), self._statement.telling_words().casefold().split()
        for exchange in history.holding(self._statement.key_words(), self._reach(), share=LIKELY_SHARE):
            self._holders.add(exchange.session)
            if not all(map(exchange.entry.text.casefold().__contains__, words)):
                continue
            if any(
                self._statement.removed_from(message.text) != message.text for message in exchange.messages
            ):
                self._rewritten.add(exchange.id)
        history.rewrite(self._rewritten, self._statement.removed_from)

    def _from_diary(self) -> None:
        def change(account: Account, entry: Entry) -> None:
            account.rewrite(lambda words: self._without(words, entry.peer))
            account.drop_turns(self._rewritten, still_says_it)

        def still_says_it(line: str) -> bool:
            """The diary joins a message's lines and cuts it short, so the sentence may not stand alone."""
            return self._statement.looks_like(line) or (
                line.endswith("…") and self._statement.shared(line) > 0
            )

        self._store.diary.edit_all(self._statement.telling_words().split(), change)

    def _from_outbox(self) -> None:
        if self._outbox.exists():
            with self._outbox.transaction():
                self._outbox.queue.rewrite_messages(self._without)
                self._outbox.unsummarised.rewrite(self._without)

    def _without(self, text: str, peer: str | None) -> str:
        reach = self._reach()
        return self._statement.removed_from(text) if reach.everything or peer in reach.peers else text

    def _reach(self) -> View:
        """A project's memory is looked for in that project, and a global one in all."""
        assert self._entry
        peer, here = self._entry.peer, self._ctx.view("project")
        if peer is None:
            return here if self._entry.origin == "team" else View(everything=True)
        return here if peer in here.peers or self._entry.origin == "four-mem" else View((peer,))

    def _alike(self, view: View) -> Iterator[Alike]:
        """Only what the caller may see. Each turn is listed once."""
        assert self._entry
        places = {Kind.MEMORY: "memory", Kind.EXCHANGE: "history", Kind.DIARY: "diary"}
        query = terms.telling(self._entry.text)
        found = [
            item.entry
            for store in self._ctx.stores(view)
            for item in rank(store, query, view, limit=SEARCHED)
        ]
        among = self._holders if self._reach().everything or self._reach() == view else None
        past = (
            each.entry
            for each in self._store.history.holding(self._statement.key_words(), view, among, LIKELY_SHARE)
        )
        exchanges = islice((each for each in past if self._statement.is_echoed_by(each.text)), SEARCHED)
        listed = set()
        for entry in (*found, *exchanges):
            if entry.id not in listed and (line := self._line_alike(entry.text)):
                listed.add(entry.id)
                yield Alike(entry.id, "team" if entry.origin == "team" else places[entry.kind], line)
        for message in self._outbox.queue.messages():
            visible = view.everything or message.peer in (view.peers or (None,))
            if visible and message.turn not in listed and (line := self._line_alike(message.text)):
                listed.add(message.turn or message.text)
                yield Alike(message.turn or message.session, "outbox", line)

    def _retellings(self, view: View) -> Iterator[Alike]:
        """The compaction summaries that followed an exchange in its session."""
        assert self._entry
        for own in self._store.history.around(self._entry.id, view, 0):
            for other in self._store.history.exchanges(own.session):
                summary = other.said(Speaker.COMPACTION)
                if summary and other.at >= own.at and other.id not in self._turns:
                    line = max(summary.splitlines(), key=Statement(self._entry.text).shared)
                    yield Alike(other.id, "history", one_line(line, QUOTED_CHARS))

    def _line_alike(self, text: str) -> str:
        if not self._statement.is_echoed_by(text):
            return ""
        return one_line(max(text.splitlines(), key=self._statement.shared), QUOTED_CHARS)


def _is_twin(entry: Entry, *, of: Entry) -> bool:
    """Whether ``entry`` is the server's own record of just the same statement."""
    apart = entry.origin == "server" and entry.id != of.id and entry.peer == of.peer
    return apart and Statement(of.text).is_said_by(entry.text)


async def _on_server(ctx: Context, memory: Entry, view: View, outcome: Forgotten) -> list[Entry]:
    """The memory's twins there. Those that only look alike go into ``outcome``."""
    if not (backend := ctx.backend_in_use):
        return []
    from ovmem.recall import remote  # With no server, its modules are never loaded.

    try:
        with backend.connection.deadline(LOOKUP_S):
            hits = await remote.search(ctx, backend, terms.telling(memory.text) or memory.title, view)
    except ServerError:
        outcome.remains.append("any memory that the server extracted; it could not be asked")
        return []
    others = [
        hit.memory for hit in await run_sync(service.current, ctx, hits) if hit.memory.origin == "server"
    ]
    twins, statement = [other for other in others if _is_twin(other, of=memory)], Statement(memory.text)
    outcome.alike += [
        Alike(other.id, "server", one_line(max(other.text.splitlines(), key=statement.shared), QUOTED_CHARS))
        for other in others
        if other not in twins and other.id != memory.id and statement.looks_like(other.text)
    ]
    return twins


def _queued_turn(ctx: Context, id: str, view: View) -> Entry | None:
    """A turn that only the outbox holds, as when the history is off."""
    try:
        messages = [message for message in ctx.outbox.queue.messages() if message.turn == id.lower()]
    except StoreError:
        return None
    if not messages or not (view.everything or messages[0].peer in (view.peers or (None,))):
        return None
    text = "\n".join(message.text for message in messages)
    return Entry(id.lower(), one_line(text, 80), text, "history", str(ctx.outbox.path), messages[0].peer)
