"""Saves a session's new messages and its cursor in one transaction. Everything here blocks."""

import time
import zlib
from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime

from ovmem.app import Context
from ovmem.capture import off_record, tracking
from ovmem.capture.off_record import Privacy
from ovmem.capture.policy import Place, Places, Verdict, judge
from ovmem.capture.resuming import note_secrets
from ovmem.capture.tracking import LOCAL, OFF
from ovmem.hosts.interface import Cursor
from ovmem.hosts.json_lines import TOO_LONG
from ovmem.model import Message, Speaker
from ovmem.outbox.facts import Fact
from ovmem.outbox.sessions import KEEP_S, Fate, SessionRecord
from ovmem.outbox.turns import Use
from ovmem.system import state
from ovmem.text import commands
from ovmem.text.typed import fingerprint

EARLIER_MESSAGES = 30  # Of a turn that is saved in parts, so many are searched for a failure.


def record(
    ctx: Context,
    route: str,
    *,
    messages: Sequence[Message] | None = None,
    reply: str | None = None,
    folder: str = "",
    commit: bool = False,
    close: bool = False,
    importing: bool = False,
    learning: bool = True,
    scripted: bool = False,
) -> int:
    """Take what is new in the transcript, or ``messages`` from a host with none. Gives the number queued.

    A ``reply`` ends the turn, and may not be in the transcript yet. A hook gives the ``folder`` in which the
    session is at this moment. With ``importing``, messages that were met before are sent after all if there
    was no server, and are added to the history if it lacks them. A hook may know that the prompts were
    ``scripted``, where the transcript does not.
    """
    assert ctx.session
    outbox, session = ctx.outbox, ctx.session
    before = tracking.record_of(ctx.app, ctx.host_name, session, ctx.project.cwd)
    cursor = Cursor(before.byte_offset, before.anchor)
    if messages is None:
        messages, cursor = ctx.host.read(session.transcript, cursor)
    elif not importing:  # The outbox forgets an old session, which must not look new when it is resumed.
        oldest = datetime.fromtimestamp(time.time() - KEEP_S, UTC).isoformat()
        messages = [message for message in messages if not message.at or message.at > oldest]
    if not (messages or reply is not None or commit or close):
        return 0
    if scripted:
        messages = [replace(each, typed=False) if each.opens_turn else each for each in messages]
    if before.has_secrets and session.name not in ctx.app.followed:
        note_secrets(ctx, ctx.host.read(before.transcript, Cursor())[0])
    ctx.app.followed.add(session.name)
    judged = _judged(ctx, messages)
    last_words = None if reply is None else _judged_reply(ctx, reply, judged)
    # One transaction: a cursor that moved without its messages would lose them for good.
    with outbox.transaction():
        saved = tracking.record_of(ctx.app, ctx.host_name, session, ctx.project.cwd)
        if saved.route not in (None, route) and not (folder or close or importing):
            return 0  # A prompt has changed the route since the caller looked, so its hooks read on.
        batch = _Batch(ctx, route, folder, importing, learning)
        batch.inherit(messages)
        batch.take_all(judged, last_words)
        if close and session.subagent:
            batch.report_to_parent([verdict.message for _, verdict in judged])
        threshold = 0 if commit or close else ctx.settings.commit_token_threshold
        committed, pending = outbox.queue.add_commit(session.name, from_tokens=threshold)
        saved.messages += batch.queued
        saved.commits += committed
        saved.route, saved.open, saved.settled = route, not close, ctx.session_project.as_json()
        saved.byte_offset, saved.anchor = cursor
        saved.owner = (folder and ctx.app.presence) or saved.owner
        saved.has_secrets = saved.has_secrets or bool(ctx.app.session_secrets.get(session.id))
        outbox.sessions.save(saved)
    if route != OFF and not importing and (batch.queued or reply or commit or close):
        _report(ctx, saved, batch.queued, committed, pending)
    return batch.queued


def _judged(ctx: Context, messages: Sequence[Message]) -> list[tuple[Message, Verdict]]:
    """What may be kept of each. A secret that is found in one is masked in those after it."""
    assert ctx.session
    if any(message.speaker is Speaker.HOST and message.text == TOO_LONG for message in messages):
        ctx.app.notices.append(f"{ctx.session.transcript} has {TOO_LONG}, which was skipped.")
    said = [message for message in messages if message.speaker is not Speaker.HOST]
    continues = said and not said[0].opens_turn
    earlier = ctx.outbox.unfiled.of(ctx.session.name, last=EARLIER_MESSAGES) if continues else []
    secrets, judged = ctx.app.session_secrets.setdefault(ctx.session.id, set()), []
    for message in commands.distilled(said, (each.message for each in earlier)):
        judged.append((message, verdict := judge(ctx, message)))
        secrets |= verdict.secrets
    return judged


def _judged_reply(ctx: Context, reply: str, judged: list[tuple[Message, Verdict]]) -> Message:
    """Mostly the transcript has it already, which saves masking it twice."""
    message = Message("", Speaker.ASSISTANT, reply)
    if judged and (judged[-1][0].speaker, judged[-1][0].text) == (Speaker.ASSISTANT, reply):
        return replace(message, text=judged[-1][1].message.text)
    return judge(ctx, message).message


class _Batch:
    """Places each of one reading's messages in its turn, and queues it for the server and for our files."""

    def __init__(self, ctx: Context, route: str, folder: str, importing: bool, learning: bool) -> None:
        assert ctx.session
        self.queued = 0
        self._ctx, self._session, self._name, self._outbox = ctx, ctx.session, ctx.session.name, ctx.outbox
        self._route, self._importing, self._learning = route, importing, learning
        self._places, self._folder = Places(ctx), folder
        self._history = ctx.app.store(ctx.config, searched=False).history
        self._screen = self._history.screen((ctx.project.peer, *ctx.project.previous_peers))
        # An import starts at the session's first message, and so continues nothing.
        self._turn = None if importing else self._outbox.turns.last(self._name)
        self._turn_id = self._turn.id if self._turn else ""  # That of the latest message, new or not.
        saved = None if importing else self._outbox.facts.get(Fact.PRIVACY, self._name)
        self._privacy, self._was_off_record = Privacy(saved or ""), saved is not None
        self._last_reply = ""

    @property
    def _is_off(self) -> bool:
        return self._route == OFF or bool(self._privacy)

    def inherit(self, messages: Sequence[Message]) -> None:
        """Take on the privacy of the prompts that the transcript continues but does not hold."""
        for message in messages:
            if message.speaker is Speaker.HOST:
                self._privacy = self._privacy.at(message)
                self._was_off_record = self._was_off_record or bool(self._privacy)

    def take_all(self, judged: list[tuple[Message, Verdict]], reply: Message | None) -> None:
        """``reply`` is the one that came with Stop."""
        was_paused, stopping = self._privacy is Privacy.PAUSED, reply is not None
        said = [message for message, _ in judged]
        states = off_record.states_of(self._ctx, said, self._privacy, stopping=stopping)
        for (message, verdict), privacy in zip(judged, states, strict=True):
            self._privacy, self._was_off_record = privacy, self._was_off_record or bool(privacy)
            self._take(message, verdict)
        # A prompt that has yet to reach the transcript has no turn here. Its reply will follow it there.
        if (turn := self._turn) and self._session.prompt in ("", turn.prompt) and not self._is_off:
            if not off_record.is_off_the_record(self._ctx):
                if reply and (kept := self._screen.kept(replace(reply, turn=turn.id), self._name)):
                    self._file_early(kept)
                if self._folder and not turn.ended:
                    self._file_place(turn.id)
            turn.ended = turn.ended or stopping
        self._save_turn()
        if self._was_off_record and not self._importing:
            self._outbox.facts.set(Fact.PRIVACY, self._name, self._privacy, session=self._name)
        if self._privacy is Privacy.PAUSED and not (was_paused or self._importing or self._session.subagent):
            self._note_pause(stopping=stopping)

    def report_to_parent(self, messages: list[Message]) -> None:
        """A subagent's commits, pull requests and last words join the turn that its parent is in."""
        if self._is_off or self._importing or self._ctx.settings.history != "on":
            return
        parent = self._ctx.host.session(self._session.id)
        last = self._outbox.turns.last(parent.name)
        turn = tracking.current_turn(replace(self._ctx, session=replace(parent, prompt=self._session.prompt)))
        turn = turn or (last.id if last else "")
        made = [each for each in messages if each.speaker in (Speaker.COMMIT, Speaker.PULL_REQUEST)]
        words = [each for each in messages if each.speaker is Speaker.ASSISTANT and each.text]
        for each in [*made, *words[-1:]] if turn else ():
            speaker = Speaker.SUBAGENT if each.speaker is Speaker.ASSISTANT else each.speaker
            report = Message(each.id, speaker, each.text, each.at, turn=turn, ref=each.ref)
            if kept := self._screen.kept(report, parent.name):
                self._outbox.unfiled.add(parent.name, kept, [Use.HISTORY])

    def _note_pause(self, *, stopping: bool) -> None:
        """No prompt hook sees a pause that came with a fork's transcript, or in the midst of a turn."""
        present = off_record.present(self._ctx)
        if present is None or (stopping and present is not Privacy.PAUSED):
            off_record.set_present(self._ctx, Privacy.PAUSED)
            self._ctx.app.notices.append(off_record.NOTICES[Privacy.PAUSED])
            if not self._turn:  # The fork's first prompt has been logged.
                self._ctx.app.given.forget([self._name])

    def _take(self, message: Message, verdict: Verdict) -> None:
        seen = self._outbox.sessions.seen(message.id)
        self._turn_id = (seen and seen.turn) or self._turn_id
        if seen and seen.fate != "off" and (self._is_off or not self._importing):
            return self._meet(message, seen.fate)
        if self._is_off or (seen and seen.fate == "off"):
            return self._leave_out(message)
        if message.speaker is Speaker.REWIND:
            return self._rewind(message)
        turn = (seen and seen.turn) or self._place(message)
        if not (safe := self._screen.kept(replace(verdict.message, turn=turn), self._name)):
            return self._leave_out(message)
        if self._may_retell_unkept(message):
            return self._meet(message, "off")
        unsent = not seen or seen.fate == "local"
        self._meet(message, "local" if unsent and self._route == LOCAL else "queued", turn)
        if not (seen and seen.turn):
            learn = (
                self._learning
                and message.speaker is Speaker.USER
                and not tracking.was_stored(self._ctx, message)
            )
            self._file(self._located(self._unless_filed(safe)), new=not seen, learn=learn)
            if learn and message.aside and message.typed and not self._importing:
                self._note_refusal(safe.text)
        if (
            unsent
            and safe.text
            and self._route != LOCAL
            and not tracking.why_not_sent(self._ctx, message, verdict)
        ):
            self._queue(safe)

    def _leave_out(self, message: Message) -> None:
        self._outbox.facts.set(Fact.UNKEPT, self._name, session=self._name)
        self._meet(message, "off")

    def _meet(self, message: Message, fate: Fate, turn: str = "") -> None:
        self._outbox.sessions.meet(message.id, self._name, fate, turn)

    def _place(self, message: Message) -> str:
        """The id of a new message's turn."""
        turn, prompt = self._turn, fingerprint(message.text) if message.opens_turn else ""
        # A prompt that was withdrawn and typed again is one turn.
        if not turn or (prompt and (turn.answered or turn.prompt != prompt)):
            self._save_turn()
            self._turn = turn = self._outbox.turns.following(self._name, prompt)
            turn.ended = self._importing
        turn.answered = turn.answered or message.speaker is Speaker.ASSISTANT
        self._turn_id = turn.id
        return turn.id

    def _save_turn(self) -> None:
        if self._turn:
            self._outbox.turns.save(self._name, self._turn)

    def _may_retell_unkept(self, message: Message) -> bool:
        if message.speaker is Speaker.COMPACTION:
            return off_record.retells(message) or tracking.has_unkept_turns(
                self._ctx, self._name, self._history.forgotten()
            )
        # It may have been sent out off the record. One that was not reports through its own hook.
        return message.speaker is Speaker.SUBAGENT and self._was_off_record

    def _rewind(self, rewind: Message) -> None:
        """Note that the session's turns were taken back, from that of the message ``ref`` to the latest."""
        self._save_turn()
        is_new = not self._outbox.sessions.seen(rewind.id)
        self._meet(rewind, "queued")
        first, turns = self._outbox.sessions.seen(rewind.ref), self._outbox.turns.of(self._name)
        # A host may go on in a new file, which then opens with the rewind.
        last = self._turn_id or (turns[-1] if turns and is_new else "")
        if not (first and first.turn and last in turns):
            return
        start = turns.index(first.turn) if first.turn in turns else 0  # A fork went back into its parent's.
        # A prompt with no answer did no work, and its turn goes on if it is typed again.
        waiting = self._turn.id if self._turn and not self._turn.answered else ""
        for turn in turns[start : turns.index(last) + 1]:
            if turn != waiting:
                self._file(Message(rewind.id, Speaker.REWIND, "", rewind.at, turn=turn), new=True)

    def _located(self, message: Message) -> Message:
        """A host's own record of the branch lags, so it does not override the one that Stop read."""
        if self._turn and self._turn.ended and not self._importing:
            place = Place()
        elif self._folder and not message.branch:
            place = self._places.now(self._folder)
        else:
            place = self._places.as_recorded(message.branch, message.worktree)
        return replace(message, branch=place.branch, worktree=place.worktree)

    def _file_place(self, turn: str) -> None:
        """As a message with no words, which only changes its exchange's heading."""
        branch, worktree = self._places.now(self._folder)
        if worktree and self._ctx.settings.history == "on" and not self._session.subagent:
            message = Message("", Speaker.ASSISTANT, "", turn=turn, branch=branch, worktree=worktree)
            self._outbox.unfiled.add(self._name, message, [Use.HISTORY])

    def _file_early(self, reply: Message) -> None:
        """File the reply that came with Stop, unless the transcript has just given it."""
        if reply.text and _reply_key(reply) != self._last_reply:
            self._file(reply, new=True)
            self._outbox.facts.set(Fact.EARLY, _reply_key(reply), session=self._name)

    def _unless_filed(self, message: Message) -> Message:
        """A reply that came with Stop is not written again, which would undo an edit by hand."""
        if message.speaker is not Speaker.ASSISTANT or not message.text:
            return message
        self._last_reply = _reply_key(message)
        if not self._outbox.facts.has(Fact.EARLY, self._last_reply):
            return message
        waiting = (each.message for each in self._outbox.unfiled.of(self._name))
        return message if self._last_reply in map(_reply_key, waiting) else replace(message, text="")

    def _file(self, message: Message, *, new: bool, learn: bool = False) -> None:
        content = message.text or message.command or message.read or message.edited
        if self._session.subagent or not (content or message.speaker is Speaker.REWIND):
            return
        settings = self._ctx.settings
        wanted = {
            Use.HISTORY: settings.history == "on",
            Use.DIARY: new,
            Use.LEARNING: learn,
            Use.SUMMARY: new and not self._importing and self._ctx.host.summary_model(settings),
        }
        if uses := [use for use, due in wanted.items() if due]:
            dated = replace(message, at=_time(message.at) or datetime.now(UTC).isoformat())
            self._outbox.unfiled.add(self._name, dated, uses)

    def _note_refusal(self, reason: str) -> None:
        """No prompt hook saw these words, so the next one asks the model whether they give a rule."""
        from ovmem.text import rules  # Few turns have a refusal.

        if not self._session.subagent and rules.cued(reason, refusal=True):
            self._outbox.facts.set(Fact.ASK, self._name, session=self._name)

    def _queue(self, message: Message) -> None:
        known = {"peer_id": self._ctx.project.peer, "created_at": _time(message.at)}
        body = {"role": message.speaker, "content": message.text[: self._ctx.settings.capture_max_length]}
        body |= {name: value for name, value in known.items() if value}
        self._outbox.queue.add(self._route, self._name, "message", message.id, message.turn, **body)
        self.queued += 1


def _report(ctx: Context, saved: SessionRecord, queued: int, committed: bool, pending_tokens: int) -> None:
    fields = {  # Named as the upstream plugin names them, for people's own status lines.
        "turns_captured": queued,
        "turns_queued": queued,
        "turns_failed": 0,
        "pending_tokens": pending_tokens,
        "commit_threshold": ctx.settings.commit_token_threshold,
        "committed": committed,
        "commit_count": saved.commits,
        "total_message_count": saved.messages,
        "ov_session_id": saved.name,
        "cc_session_id": saved.id,
    }
    state.write_for(ctx.app.env, saved.id, "last-capture", fields)
    ctx.log("auto-capture", "pending_enqueue", **fields)


def _reply_key(reply: Message) -> str:
    return f"{reply.turn}:{zlib.crc32(reply.text.encode(errors='replace')):x}"


def _time(text: str | None) -> str | None:
    """``text``, if it is a time."""
    try:
        datetime.fromisoformat(text or "").astimezone()
    except (ValueError, OverflowError, OSError):
        return None
    return text
