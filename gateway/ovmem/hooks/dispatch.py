"""Runs one hook event. Whatever goes wrong, the host gets an answer that lets the turn go on."""

import json
from collections.abc import Mapping
from typing import Any

from ovmem.app import App
from ovmem.hooks import claude
from ovmem.hooks.capture import Capture
from ovmem.hooks.conversation import Conversations


class Hooks:
    def __init__(self, app: App) -> None:
        self.capture = Capture(app)
        self.conversations = Conversations(app.env)
        self.cwd: str | None = None  # The project of the latest session.
        self._app = app

    async def run(self, payload: Mapping[str, Any]) -> str:
        """The host's JSON, or nothing."""
        name = payload.get("hook_event_name")
        reply = claude.guard(payload) if name == "PreToolUse" else await self._handle(payload)
        return json.dumps(reply) if reply else ""

    async def _handle(self, payload: Mapping[str, Any]) -> dict[str, Any]:
        app = self._app
        conversation = self.conversations.get(
            claude.text(payload, "session_id"), claude.text(payload, "cwd") or app.cwd
        )
        self.cwd = conversation.cwd
        event = claude.event_of(payload, conversation)
        try:
            await claude.handle(app, self.capture, payload, event)
            event.tell("error", "")
        except Exception as error:
            event.tell("error", app.explain(error))
        if payload.get("hook_event_name") == "UserPromptSubmit" and app.notices:
            event.tell("background", " ".join(list(dict.fromkeys(app.notices))[:3]))
            app.notices.clear()
        self.conversations.save(conversation)
        return claude.answer(payload, event)
