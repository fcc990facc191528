"""What a prompt's hook can learn from the end of Claude Code's files, which lack that prompt so far."""

import json
import time
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from pathlib import Path

from ovmem.hosts import json_lines
from ovmem.hosts.claude_code import transcript
from ovmem.hosts.interface import objects_at, text_at
from ovmem.model import Session
from ovmem.system import state

SCHEDULING_TOOLS = ("CronCreate", "ScheduleWakeup")
REWIND_COMMANDS = ("/rewind", "/undo", "/checkpoint")
HISTORY_BYTES = 64 << 10
FORK_SLACK_S = 15  # Between the host's reading of the clock and ours.


def was_scheduled(path: str, cwd: str, prompt: str) -> bool:
    """Whether the model asked to be sent this prompt. The hook's payload does not say."""
    for entry in json_lines.backwards(path, f'"prompt":{json.dumps(prompt, ensure_ascii=False)}'):
        tools = (block.get("name") for block in objects_at(entry, "message", "content"))
        if entry.get("subtype") == "scheduled_task_fire" or any(tool in SCHEDULING_TOOLS for tool in tools):
            return True
    lasting = state.load(str(Path(cwd, ".claude/scheduled_tasks.json")))
    return any(task.get("prompt") == prompt for task in objects_at(lasting, "tasks"))


def was_withdrawn(path: str) -> bool:
    """Whether Esc took back the last prompt before any reply, and with it what a hook gave the model."""
    given = False
    marks = ('"type":"user"', '"type":"assistant"', '"queue-operation"', '"hook_additional_context"')
    for entry in json_lines.backwards(path, *marks):
        # After a queue's line, the reply may only be late: the next prompt comes the moment that it ends.
        if entry.get("type") in ("assistant", "queue-operation"):
            return False
        if entry.get("type") == "user" and not entry.get("isMeta"):
            return given and transcript.is_prompt(entry)
        given = given or text_at(entry, "attachment", "type") == "hook_additional_context"
    return False


def follows_rewind_command(session: Session) -> bool:
    """A rewind leaves no trace in the transcript until the next prompt, but its command is in the history."""
    folders = Path(session.transcript).parents
    if len(folders) < 3:
        return False
    typed = json_lines.backwards(folders[2] / "history.jsonl", session.id, within_bytes=HISTORY_BYTES)
    return text_at(next(typed, {}), "display").strip() in REWIND_COMMANDS


def restarted_at(path: str) -> str:
    """The last prompt's time, if it followed a rewind to the very start. Esc Esc shows only by then."""
    last = next(filter(transcript.is_prompt, json_lines.backwards(path, '"turnPosition"')), {})
    with suppress(ValueError):
        if transcript.is_first(last) and transcript.replaced_by(path, last):
            return datetime.fromisoformat(text_at(last, "timestamp")).isoformat()
    return ""


def forked_from(path: str, quiet_s: object) -> Iterator[str]:
    """The ids of the sessions whose last reply came ``quiet_s`` ago.

    The host tells no more of a fork's parent, and writes the fork's file only after its first prompt.
    """
    if not isinstance(quiet_s, int | float):
        return
    replied_s = time.time() - quiet_s
    for file in Path(path).parent.parent.glob("*/*.jsonl"):
        with suppress(OSError, ValueError):
            if file.stat().st_mtime > replied_s - FORK_SLACK_S:
                entries = json_lines.backwards(file, '"type":"assistant"')
                reply = next((each for each in entries if each.get("type") == "assistant"), None)
                if (
                    abs(datetime.fromisoformat(text_at(reply, "timestamp")).timestamp() - replied_s)
                    < FORK_SLACK_S
                ):
                    yield file.stem
