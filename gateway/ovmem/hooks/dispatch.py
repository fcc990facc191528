"""Runs one hook event. Whatever goes wrong, the host gets an answer that lets the turn go on."""

import json
import zlib
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

from anyio.to_thread import run_sync

from ovmem.app import App, Context
from ovmem.config import Settings
from ovmem.config.session_project import SessionProject
from ovmem.errors import ConfigError, StoreError
from ovmem.hooks import given
from ovmem.hooks.capture import Capture
from ovmem.hooks.conversation import Conversation, Conversations, Hook
from ovmem.hosts import registry
from ovmem.hosts.interface import Moment
from ovmem.memories import filing
from ovmem.model import Session
from ovmem.system import state
from ovmem.text.masking import secrets_in
from ovmem.text.typed import fingerprint

MOST_NAMED = 3
MAX_ANNOUNCED_CALLS = 256
SAVING = (Moment.WORKING, Moment.STOP, Moment.COMPACT, Moment.SUBAGENT_STOP, Moment.END)


class Hooks:
    def __init__(self, app: App) -> None:
        self.capture = Capture(app)
        self._app = app
        self._host = registry.named(app.host_name)
        self._conversations = Conversations(app.env)
        self.own: Conversation | None = None  # The latest to be prompted in the project of the first.
        self._callers: dict[str, Conversation] = {}  # By the id of a tool call that a hook has announced.

    async def run(self, payload: Mapping[str, Any], *, late: bool = False) -> str:
        """The host's JSON, or nothing. A ``late`` event's answer is no longer waited for."""
        if refusal := self._host.refusal(payload):
            return json.dumps(refusal)
        if not (event := self._host.event(payload)):
            return ""
        if event.moment is Moment.PROMPT and self._host.started_by_script(self._app.env):
            event = event._replace(scripted=True)
        conversation = self._conversations.get(event.session.id, event.cwd or self._app.cwd)
        hook, settings, topic = Hook(event, conversation), Settings(), f"error at {event.moment.name}"
        repeated = False
        if event.moment is Moment.PROMPT and event.text:
            repeated = conversation.prompt == fingerprint(event.text)
            conversation.prompt = fingerprint(event.text)
        try:
            if ctx := await self._context_or_hold(hook):
                settings = ctx.settings
                await self._handle(ctx, hook, late, repeated)
                if not late and event.moment is not Moment.COMPACT:
                    await given.note(ctx, hook)
            hook.tell(topic, "")
        except Exception as error:
            hook.tell(topic, self._app.explain(error))
            if event.moment is Moment.PROMPT:  # For the status line.
                outcome = {"reason": "error", "count": 0, "cc_session_id": event.session.id}
                state.write_for(self._app.env, event.session.id, "last-recall", outcome)
        if event.moment in (Moment.STOP, Moment.END):
            conversation.prompt = ""
        if late:
            self._app.notices += hook.outcome.notices
        elif event.moment is Moment.PROMPT:
            self._pass_on_notices(hook)
        if event.moment is not Moment.COMMAND or hook.outcome.notices:  # Most shell commands change nothing.
            self._conversations.save(conversation)
        reply = self._host.answer(payload, event, hook.outcome, settings)
        return json.dumps(reply) if reply else ""

    def resume(self, session_id: str, cwd: str) -> None:
        """Take this conversation for the gateway's own, as an earlier core did."""
        self.own = self._conversations.get(session_id, cwd)

    def knows(self, session_id: str) -> bool:
        return session_id in self._conversations

    def context_for_call(self, meta: Mapping[str, Any]) -> Context | None:
        """The context of the session that makes a tool call; None before any hook."""
        conversation = self._callers.pop(self._host.call_id(meta), None) or self.own
        if not conversation:
            return None
        return self._context(conversation, self._host.session(conversation.session_id))

    def _context(self, conversation: Conversation, session: Session) -> Context:
        session, session_project = replace(session, prompt=conversation.prompt), conversation.session_project
        if not session_project and not conversation.turn:  # Its own file may have been deleted.
            with suppress(StoreError):
                record = self._app.outbox.sessions.get(self._host.session(session.id).name)
                session_project = SessionProject.from_json(record and record.settled)
        ctx = self._app.context(conversation.cwd, session=session, session_project=session_project)
        conversation.session_project = ctx.session_project
        return ctx

    async def _context_or_hold(self, hook: Hook) -> Context | None:
        """With broken settings a prompt fails, and any other event is silent."""
        moment, conversation = hook.event.moment, hook.conversation
        self.own = self.own or conversation
        try:
            ctx = self._context(conversation, hook.event.session)
        except ConfigError:
            if moment in (Moment.PROMPT, *SAVING):
                with suppress(StoreError):
                    await self.capture.hold(hook)
            if moment is Moment.PROMPT:
                raise
            return None
        own = self.own.session_project
        if moment is Moment.PROMPT and (not own or own.project.peer == ctx.project.peer):
            self.own = conversation
        return ctx

    async def _handle(self, ctx: Context, hook: Hook, late: bool, repeated: bool) -> None:
        event = hook.event
        if event.moment in SAVING:
            await self.capture.save(ctx, hook)
        if event.moment is Moment.COMPACT and not event.session.subagent:
            _note_start(ctx, hook, "compact")
        # The last event runs as a command, which needs neither recall nor learning.
        match event.moment:
            case Moment.PROMPT:
                from ovmem.hooks import prompt

                if secrets := secrets_in(event.text):
                    self._app.session_secrets.setdefault(event.session.id, set()).update(secrets)
                if event.compacted_at > hook.conversation.compacted_at:
                    _note_start(ctx, hook, "compact")
                if self._app.resident:
                    self._app.shared.on_activity(ctx)
                await self.capture.on_prompt(ctx, hook, repeated=repeated)
                await prompt.handle(ctx, hook, late=late)
            case Moment.COMMAND:
                from ovmem.hooks import command

                await command.handle(ctx, hook)
            case Moment.START:
                _note_start(ctx, hook, event.text)
                await self.capture.on_start(ctx, hook)
                if event.text == "startup":
                    await run_sync(filing.finish_abandoned, self._app)
            case Moment.TOOL_CALL if event.text:
                self._callers = dict(
                    [*self._callers.items(), (event.text, hook.conversation)][-MAX_ANNOUNCED_CALLS:]
                )
            case Moment.END:
                hook.outcome.summary_due = bool(ctx.host.summary_model(ctx.settings))
            case Moment.SUMMARY:
                await self.capture.summarise(event.session.name)
            case _:
                from ovmem.hooks import recall

                await recall.on_event(ctx, hook)

    def _pass_on_notices(self, hook: Hook) -> None:
        """Those of background jobs."""
        told = " ".join(
            hook.conversation.told.values()
        )  # Broken settings stop the prompt and the jobs alike.
        if news := [notice for notice in dict.fromkeys(self._app.notices) if notice not in told]:
            # The conversation's file keeps only a checksum, since a notice may quote a rule.
            notice = " ".join(news[:MOST_NAMED])
            hook.tell("background", notice, kind=f"{zlib.crc32(notice.encode(errors='replace')):x}")
        self._app.notices.clear()


def _note_start(ctx: Context, hook: Hook, source: str) -> None:
    if source in ("compact", "clear"):
        hook.conversation.start_afresh()
    if source in ("compact", "resume"):
        ids = {"cc_session_id": hook.event.session.id, "ov_session_id": hook.event.session.name}
        state.write_for(ctx.app.env, hook.event.session.id, "last-session-event", {"source": source, **ids})
