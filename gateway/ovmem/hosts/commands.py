"""What the hosts share that start a command for each hook, and wait for it."""

import re
import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ovmem.hosts.interface import Host, Json, text_at

SERVER = "ovmem"  # Our MCP server's name in the host.
HOOK_LIMIT_S = 30  # Time enough to give up on a gateway and do the job alone.


class CommandHost(Host):
    def conversation(self, payload: Json) -> str:
        """The host's id of the session that a payload belongs to."""
        return text_at(payload, "session_id")

    def is_end(self, payload: Json) -> bool:
        return payload.get("hook_event_name") == "SessionEnd"

    def completed(self, payload: Json, env: Mapping[str, str]) -> Json:
        """The payload, with what only the command's variables tell."""
        return payload

    def printed(self, answer: str) -> str:
        """What the command prints for an answer."""
        return answer

    def wait_for_transcript(self, payload: Json) -> None:
        """Block, briefly, until the transcript holds what this event should save."""

    def server_entry(self, ovmem: list[str]) -> dict[str, Any]:
        return {"command": ovmem[0], "args": [*ovmem[1:], "serve", "--host", self.name, "--listen"]}

    def bash(self, launcher: Path) -> str:
        """The hook's command. It is silent and exits 0 even when the launcher is gone."""
        return f"{shlex.quote(str(launcher))} hook --host {self.name} --parent $PPID 2>/dev/null || true"

    def powershell(self, launcher: Path) -> str:
        quoted = re.sub("['\u2018-\u201b]", r"\g<0>\g<0>", str(launcher))
        return f"try {{ & '{quoted}' hook --host {self.name} --parent 0 2>$null }} catch {{}}; exit 0"
