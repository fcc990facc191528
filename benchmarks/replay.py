"""Brings real sessions into a scratch project: turn by turn through the hooks, or as files to import."""

import json
import uuid
from collections import Counter
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import NamedTuple

import time_machine

from benchmarks.mirror import Entries, blocks, command_of, id_of, prompt_of, root_of, time_of
from benchmarks.sessions import Session, complete_index, timestamp
from tests.harness.agent import Agent
from tests.harness.home import Home

_NOT_RUN = ("The user doesn't want", "<tool_use_error>")  # The host fires no hook for these errors.


class Event(NamedTuple):
    session: str
    kind: str  # prompt, command, compaction, tool, result, failure or stop.
    key: str  # The start of its entry's uuid.
    what: str | dict  # The prompt, the reply, or the tool's call.
    given: str  # To the model, by the hooks.


def key_of(entry: dict) -> str:
    return entry["uuid"][:8]


def write_transcripts(home: Home, project: Path, sessions: list[Entries]) -> None:
    """As if the last session had ended within the past day."""
    days = (datetime.now(UTC) - max(time_of(each[-1]) for each in sessions)).days
    for session in sessions:
        transcript = home.transcript(project, id_of(session))
        for entry in _moved(session, project, days):
            transcript.append(entry)


def replay(home: Home, project: Path, sessions: list[Entries]) -> tuple[list[Event], list[str]]:
    """Play all turns in the order of time, each with its clock and branch. Also gives the rules in force."""
    # The first session starts within the next day, so that no file is newer than the clock.
    days = (datetime.now(UTC) - time_of(sessions[0][0])).days + 1
    turns = [(id_of(each), turn) for each in sessions for turn in _turns(_moved(each, project, days))]
    turns.sort(key=lambda item: (item[1][0]["timestamp"], item[0]))
    left, live, events = Counter(id for id, _ in turns), {}, []
    with time_machine.travel(datetime.now(UTC).timestamp()) as clock, Agent(home) as ovmem:
        for id, turn in turns:
            clock.move_to(time_of(turn[0]).timestamp())
            branch = turn[0].get("gitBranch") or "main"
            (project / ".git/HEAD").write_text(f"ref: refs/heads/{branch}\n", encoding="utf-8")
            if id not in live:
                live[id] = Session(ovmem, home.transcript(project, str(uuid.uuid5(uuid.NAMESPACE_OID, id))))
            events += (Event(id, *each) for each in _play(live[id], turn))
            left[id] -= 1
            if not left[id]:
                live.pop(id).end()
            complete_index(ovmem, project)
        return events, Session(ovmem, home.transcript(project)).rules()


def _moved(session: Entries, project: Path, days: int) -> Entries:
    old, new = (json.dumps(str(folder))[1:-1] for folder in (root_of(session), project))
    return [
        entry | {"timestamp": timestamp(time_of(entry) + timedelta(days=days)), "cwd": str(project)}
        for entry in json.loads(json.dumps(session).replace(old, new))
    ]


def _turns(session: Entries) -> list[Entries]:
    turns: list[Entries] = [[]]
    for entry in session:
        if (prompt_of(entry) or command_of(entry)) and turns[-1]:
            turns.append([])
        turns[-1].append(entry)
    return turns


def _play(session: Session, turn: Entries) -> Iterator[tuple[str, str, str | dict, str]]:
    calls, reply = {}, ""
    for entry in turn:
        key = key_of(entry)
        if prompt := prompt_of(entry) or command_of(entry):
            kind = "prompt" if prompt_of(entry) else "command"
            yield kind, key, prompt, session.fire("UserPromptSubmit", prompt=prompt)
        if entry.get("subtype") == "compact_boundary":
            session.fire("PreCompact", trigger="auto")
        session.transcript.append(entry | {"sessionId": session.transcript.session_id})
        if entry.get("isCompactSummary"):
            yield "compaction", key, "", session.fire("SessionStart", source="compact")
        for block in blocks(entry):
            if block.get("type") == "text" and entry["type"] == "assistant":
                reply = block["text"]
            elif block.get("type") == "tool_use":
                id, arguments = block["id"], block.get("input") or {}
                call = calls[id] = {"tool_name": block["name"], "tool_input": arguments, "tool_use_id": id}
                yield "tool", key, call, session.fire("PreToolUse", **call)
            elif block.get("type") == "tool_result" and (call := calls.get(block.get("tool_use_id"))):
                output = block.get("content") or ""
                if not isinstance(output, str):
                    output = "\n".join(part.get("text", "") for part in output)
                if not block.get("is_error"):
                    response = entry.get("toolUseResult") or {"stdout": output}
                    yield "result", key, call, session.fire("PostToolUse", **call, tool_response=response)
                elif not output.startswith(_NOT_RUN):
                    call = call | {"error": output, "is_interrupt": False}
                    yield "failure", key, call, session.fire("PostToolUseFailure", **call)
    yield "stop", key_of(turn[-1]), reply, session.fire("Stop", last_assistant_message=reply)
