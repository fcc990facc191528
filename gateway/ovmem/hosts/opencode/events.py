"""The payloads of OpenCode's shim, hooks/opencode.js, and its answers."""

from collections.abc import Mapping
from datetime import UTC, datetime, timedelta
from typing import Any

from ovmem.app import App
from ovmem.capture.recorder import SUBAGENT, Source, session_name
from ovmem.config.settings import Settings
from ovmem.errors import OvmemError
from ovmem.hooks import recall
from ovmem.hooks.capture import Capture
from ovmem.hooks.conversation import Conversations
from ovmem.hooks.events import Event, text
from ovmem.hooks.summaries import Summaries
from ovmem.hosts.opencode import messages as opencode_messages
from ovmem.outbox.sessions import KEEP_S
from ovmem.text.plural import counted

PROMPT = "chat.message"
EVENTS = (PROMPT, "session.busy", "session.idle", "session.compacting", "session.end", "session.summary")


def event_of(payload: Mapping[str, Any], conversations: Conversations, cwd: str) -> Event:
    """A subagent has a session of its own, but belongs to its parent's conversation."""
    own, parent = text(payload, "session_id"), text(payload, "parent_id")
    conversation = conversations.get(parent or own, cwd)
    name = session_name("oc", conversation.session_id, own if parent else "")
    return Event(conversation, Source(name, conversation.session_id, conversation.cwd), cwd)


async def handle(
    app: App, capture: Capture, summaries: Summaries, payload: Mapping[str, Any], event: Event
) -> None:
    subagent = SUBAGENT in event.source.name

    async def save(*, settle_s: float | None, commit: bool = False, close: bool = False) -> None:
        said, last_id = opencode_messages.read(payload.get("messages"), subagent=subagent)
        # The outbox forgets an old session, so resuming one must not offer it those messages again.
        oldest = (datetime.now(UTC) - timedelta(seconds=KEEP_S)).isoformat()
        said = [each for each in said if not each.at or each.at > oldest]
        if await capture.on_turn(event, messages=said, commit=commit, close=close, settle_s=settle_s):
            event.reply |= {"saved": last_id} if last_id else {}

    match payload["hook_event_name"]:
        case "chat.message" if subagent:
            await recall.on_subagent_start(app, event)
        case "chat.message":
            summaries.on_prompt(event)
            await recall.on_prompt(app, event, opencode_messages.words(payload.get("parts")))
        case "session.busy":
            await save(settle_s=None)
        case "session.idle" if not subagent:
            # The turn goes to disk now. Only what can be made from it later waits.
            delay_s = _settings(app, event).auto_capture_delay_ms / 1000
            await save(settle_s=delay_s)
            summaries.on_idle(event, delay_s)
        case "session.idle" | "session.end":
            await save(settle_s=0, close=True)
            event.reply["summary_due"] = not subagent and summaries.is_on(event)
        case "session.compacting":
            await save(settle_s=0, commit=True)
            if not subagent:
                event.conversation.start_afresh()
            await recall.on_compacting(app, event)
        case "session.summary":
            await summaries.finish(event.source.name)


def answer(app: App, payload: Mapping[str, Any], event: Event) -> dict[str, Any]:
    count = event.recalled
    recalled = [f"Recalled {counted(count, 'memory')}."] if count else []
    toast = " ".join([*event.notices, *recalled]) if _settings(app, event).show_toasts else ""
    reply = event.reply | {"context": event.context, "systemMessage": toast}
    return {name: value for name, value in reply.items() if value}


def _settings(app: App, event: Event) -> Settings:
    try:
        return app.config(event.source.cwd).settings
    except OvmemError:  # The prompt's notice names the fault.
        return Settings()
