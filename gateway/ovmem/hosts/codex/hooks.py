"""Our groups in Codex's hooks.json, which the user's own hooks share.

Codex runs a hook only once the user has approved it, and keeps each approval under the hook's place in this
file, with a hash of its definition. So ours stay where they are, and move nobody else's. Changing a
definition here switches that hook off for every user, until they approve it again.
"""

import os
import re
import shlex
from collections.abc import Iterator

from ovmem.hosts.codex.host import HOST
from ovmem.hosts.interface import SERVER
from ovmem.hosts.journal import drop_if_empty
from ovmem.hosts.json_files import Json

# In tokens of four bytes. A block of 10,000 UTF-16 units is at most 30,000 bytes, so Codex never cuts one.
CONTEXT_LIMIT = 10_000
_COMMON = ("hook_event_name", "session_id", "cwd", "transcript_path")
_ARGUMENTS = f"hook --host {HOST.name}"


def groups(launcher: str) -> dict[str, Json]:
    """By event. The gateway has gone by the end of a session, so that hook is a command."""
    # On Windows the user's shell may be cmd or PowerShell, which quote a program differently.
    shell = os.path.join(os.environ.get("SYSTEMROOT", ""), "System32", "cmd.exe")
    program = f'{shell} /d /c "{launcher}"' if os.name == "nt" else shlex.quote(launcher)
    end = {"type": "command", "command": f"{program} {_ARGUMENTS} --parent 0", "timeout": 3}
    return {
        "SessionStart": _in_gateway(8, "source"),
        "UserPromptSubmit": _in_gateway(8, "prompt", gives_context=True),
        "PreToolUse": {"matcher": "^(apply_patch|Bash)$", **_in_gateway(8, "tool_name", "tool_input")},
        "PostToolUse": {"matcher": "^Bash$", **_in_gateway(8, "tool_use_id", gives_context=True)},
        "Stop": _in_gateway(45, "last_assistant_message"),
        "Interrupt": _in_gateway(3),
        "PreCompact": _in_gateway(30),
        "SubagentStart": _in_gateway(8, gives_context=True),
        "SubagentStop": _in_gateway(45, "agent_id", "agent_transcript_path"),
        "SessionEnd": {"hooks": [end]},
    }


def ours(content: Json) -> Iterator[tuple[str, int, Json]]:
    """Each of our groups in the file, with its event and its place there."""
    for event, listed in content.get("hooks", {}).items():
        for place, group in enumerate(listed):
            if (handlers := group.get("hooks")) and all(map(_is_ours, handlers)):
                yield event, place, group


def add(content: Json, wanted: dict[str, Json]) -> None:
    places = {event: place for event, place, _ in ours(content)}
    for event, group in wanted.items():
        listed = content.setdefault("hooks", {}).setdefault(event, [])
        place = places.get(event, len(listed))
        listed[place : place + 1] = [group]


def remove(content: Json, before: Json) -> None:
    """What ``before`` did not have is not left behind empty."""
    for event, place, _ in reversed(list(ours(content))):
        listed = content["hooks"][event]
        listed[place : place + 1] = [{"hooks": []}] if listed[place + 1 :] else []
        drop_if_empty(content["hooks"], before.get("hooks", {}), event)
    drop_if_empty(content, before, "hooks")


def approval_key(event: str, place: int) -> str:
    """What follows the file's path in the name of an approval."""
    return f":{re.sub('(?<=.)(?=[A-Z])', '_', event).lower()}:{place}:0"


def _is_ours(handler: Json) -> bool:
    in_gateway = (handler.get("server"), handler.get("tool")) == (SERVER, "hook")
    return in_gateway or bool(re.search(f"ovmem.* {_ARGUMENTS}", str(handler.get("command"))))


def _in_gateway(timeout_s: int, *fields: str, gives_context: bool = False) -> Json:
    given = {field: f"${{{field}}}" for field in (*_COMMON, *fields)}
    hook = {"type": "mcp_tool", "server": SERVER, "tool": "hook", "timeout": timeout_s, "input": given}
    return {"hooks": [hook | ({"additionalContextLimit": CONTEXT_LIMIT} if gives_context else {})]}
