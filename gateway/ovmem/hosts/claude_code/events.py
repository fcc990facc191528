"""Claude Code's hook payloads and answers."""

import re
from collections.abc import Mapping
from typing import Any

from anyio.to_thread import run_sync

from ovmem.app import App
from ovmem.capture import upkeep
from ovmem.capture.recorder import Source, session_name
from ovmem.hooks import recall
from ovmem.hooks.capture import Capture
from ovmem.hooks.conversation import Conversations
from ovmem.hooks.events import Event, text
from ovmem.hooks.summaries import Summaries
from ovmem.system import state

PROMPT = "UserPromptSubmit"
IDLE_S = 300.0  # Before a session that is still open is summarised.

# The host may have made the path absolute already.
_VIKING_PATH = re.compile(r"(?:^|/)viking:/", re.I)
_POINTER = (
    "viking:// paths are on the OpenViking server, not on this disk. Use the memory server's tools: "
    "memory_recall or read to read one, find, grep or glob to search, memory_store or write to save."
)


def event_of(payload: Mapping[str, Any], conversations: Conversations, cwd: str) -> Event:
    conversation = conversations.get(text(payload, "session_id"), cwd)
    session_id, agent = conversation.session_id, ""
    path = text(payload, "transcript_path")
    if payload.get("hook_event_name") == "SubagentStop":
        agent, path = text(payload, "agent_id") or "unknown", text(payload, "agent_transcript_path")
    source = Source(session_name("cc", session_id, agent), session_id, conversation.cwd, path)
    return Event(conversation, source, text(payload, "cwd") or conversation.cwd)


async def handle(
    app: App, capture: Capture, summaries: Summaries, payload: Mapping[str, Any], event: Event
) -> None:
    match payload.get("hook_event_name"):
        case "UserPromptSubmit":
            prompt = text(payload, "prompt")
            summaries.on_prompt(event)
            await capture.on_prompt(event, prompt)
            await recall.on_prompt(app, event, prompt)
        case "Stop" | "StopFailure" as name:
            await capture.on_turn(
                event, reply=text(payload, "last_assistant_message") if name == "Stop" else ""
            )
            summaries.on_idle(event, IDLE_S)
        case "PreCompact":
            _note(app, event, "compact")
            await capture.on_turn(event, commit=True)
        case "SubagentStop" | "SessionEnd":
            await capture.on_turn(event, close=True)
        case "SubagentStart":
            await recall.on_subagent_start(app, event)
        case "PostToolUse":
            await recall.on_skill(app, event, text(payload.get("tool_input"), "skill"))
        case "SessionStart":
            _note(app, event, text(payload, "source"))
            if payload.get("source") == "startup":
                await run_sync(upkeep.finish_abandoned, app)


def answer(app: App, payload: Mapping[str, Any], event: Event) -> dict[str, Any]:
    reply: dict[str, Any] = {}
    name = payload.get("hook_event_name")
    if event.context:
        reply["hookSpecificOutput"] = {"hookEventName": name, "additionalContext": event.context}
    if event.notices and name != "SessionEnd":  # From an async hook, a notice would go to the model.
        reply["systemMessage"] = "ovmem: " + " ".join(event.notices)
    return reply


def guard(payload: Mapping[str, Any]) -> dict[str, Any]:
    """PreToolUse: a file tool cannot open a server's URI."""
    fields = ("file_path", "path", "pattern") if payload.get("tool_name") == "Glob" else ("file_path", "path")
    if not any(_VIKING_PATH.search(text(payload.get("tool_input"), field)) for field in fields):
        return {}
    decision = {
        "hookEventName": "PreToolUse",
        "permissionDecision": "deny",
        "permissionDecisionReason": _POINTER,
    }
    return {"hookSpecificOutput": decision}


def _note(app: App, event: Event, source: str) -> None:
    if source in ("compact", "clear"):
        event.conversation.start_afresh()
    if source in ("compact", "resume"):
        ids = {"cc_session_id": event.source.session_id, "ov_session_id": event.source.name}
        state.write(app.env, "last-session-event", {"source": source, **ids})
