"""What the hosts share that start a command for each hook, and wait for it."""

import os
import re
import shlex
from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

from ovmem.hosts.interface import Host, Json, text_at
from ovmem.system import processes

HOST_PID = "OVMEM_HOST_PID"  # The variable in which a hook's shell names the process that started it.
HOOK_LIMIT_S = 30  # Time enough to give up on a gateway and do the job alone.


class CommandHost(Host):
    def conversation(self, payload: Json) -> str:
        """The host's id of the session that a payload belongs to."""
        return text_at(payload, "session_id")

    def is_end(self, payload: Json) -> bool:
        return payload.get("hook_event_name") == "SessionEnd"

    def completed(self, payload: Json, env: Mapping[str, str]) -> Json:
        """The payload, with what only the command's variables tell."""
        pid = env.get(HOST_PID, "")
        return {**payload, "scripted": pid.isdigit() and _is_script(pid, self.conversation(payload))}

    def printed(self, answer: str) -> str:
        """What the command prints for an answer."""
        return answer

    def wait_for_transcript(self, payload: Json) -> None:
        """Block, briefly, until the transcript holds what this event should save."""

    def server_entry(self, ovmem: list[str]) -> dict[str, Any]:
        return {"command": ovmem[0], "args": [*ovmem[1:], "serve", "--host", self.name, "--listen"]}

    def bash(self, launcher: Path) -> str:
        """The hook's command. It is silent and exits 0 even when the launcher is gone."""
        hook = f"{shlex.quote(str(launcher))} hook --host {self.name} --parent $PPID"
        return f"{HOST_PID}=$PPID {hook} 2>/dev/null || true"

    def powershell(self, launcher: Path) -> str:
        quoted = re.sub("['\u2018-\u201b]", r"\g<0>\g<0>", str(launcher))
        return f"try {{ & '{quoted}' hook --host {self.name} --parent 0 2>$null }} catch {{}}; exit 0"


@lru_cache(maxsize=64)
def _is_script(pid: str, _session_id: str) -> bool:
    """Whether the host was started with -p, which no payload tells. Another session may reuse its pid."""
    arguments = []
    with suppress(OSError):
        if os.path.isdir("/proc/self"):
            arguments = os.fsdecode(Path("/proc", pid, "cmdline").read_bytes()).split("\0")
        else:
            _, printed, _ = processes.run(["/bin/ps", "-ww", "-o", "args=", "-p", pid], cwd="/", timeout_s=2)
            arguments = printed.split()
    return any(word.partition("=")[0] in ("-p", "--prompt") for word in arguments)
