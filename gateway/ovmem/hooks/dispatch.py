"""Runs one hook event. Whatever goes wrong, the host gets an answer that lets the turn go on."""

import json
from collections.abc import Mapping
from typing import Any

from ovmem.app import App
from ovmem.hooks.capture import Capture
from ovmem.hooks.conversation import Conversations
from ovmem.hooks.events import text
from ovmem.hooks.summaries import Summaries
from ovmem.hosts.claude_code import events as claude
from ovmem.hosts.opencode import events as opencode
from ovmem.system import state


class Hooks:
    def __init__(self, app: App) -> None:
        self.capture = Capture(app)
        self.summaries = Summaries(app)
        self.conversations = Conversations(app.env)
        self.cwd: str | None = None  # The project of the latest session.
        self._app = app

    async def run(self, payload: Mapping[str, Any]) -> str:
        """The host's JSON, or nothing."""
        name = payload.get("hook_event_name")
        reply = claude.guard(payload) if name == "PreToolUse" else await self._handle(payload)
        return json.dumps(reply) if reply else ""

    async def _handle(self, payload: Mapping[str, Any]) -> dict[str, Any]:
        app, name = self._app, text(payload, "hook_event_name")
        host = opencode if name in opencode.EVENTS else claude
        event = host.event_of(payload, self.conversations, text(payload, "cwd") or app.cwd)
        self.cwd = event.conversation.cwd
        try:
            await host.handle(app, self.capture, self.summaries, payload, event)
            event.tell(f"error in {name}", "")
        except Exception as error:
            event.tell(f"error in {name}", app.explain(error))
            if name == host.PROMPT:  # For the status line.
                outcome = {"reason": "error", "count": 0, "cc_session_id": event.source.session_id}
                state.write(app.env, "last-recall", outcome)
        if name == host.PROMPT and app.notices:
            told = event.conversation.told.values()  # Broken settings stop the prompt and the jobs alike.
            if news := [notice for notice in dict.fromkeys(app.notices) if notice not in told]:
                event.tell("background", " ".join(news[:3]))
            app.notices.clear()
        self.conversations.save(event.conversation)
        return host.answer(app, payload, event)  # type: ignore[no-any-return]
