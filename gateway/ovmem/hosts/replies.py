"""The replies to a hook in the form that Claude Code has set, and that Codex takes too."""

from typing import Any

from ovmem.hosts.interface import Event, Json, Moment, Outcome


def answer(payload: Json, event: Event, outcome: Outcome) -> dict[str, Any]:
    reply: dict[str, Any] = {}
    if outcome.denial:
        reply = denial(outcome.denial)
    elif outcome.context and event.moment is not Moment.COMPACT:  # PreCompact takes none.
        name = payload["hook_event_name"]
        reply["hookSpecificOutput"] = {"hookEventName": name, "additionalContext": outcome.context}
    # From an asynchronous hook at the end, a notice would go to the model.
    if outcome.notices and event.moment is not Moment.END:
        reply["systemMessage"] = "ovmem: " + " ".join(outcome.notices)
    return reply


def denial(reason: str) -> dict[str, Any]:
    decision = {"permissionDecision": "deny", "permissionDecisionReason": reason}
    return {"hookSpecificOutput": {"hookEventName": "PreToolUse", **decision}}
