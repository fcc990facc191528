"""Writes transcripts as Claude Code does. ``tests/transcripts`` holds real ones.

::

    transcript = home.transcript(project)
    transcript.turn("We deploy on Fridays.", "Noted.")
    transcript.tool("Write", {"file_path": "deploy.sh", "content": "..."})
    gateway.hook("Stop", **transcript.fields)
"""

import json
import shutil
import uuid
from datetime import UTC, datetime
from pathlib import Path

SAMPLES = Path(__file__).parents[1] / "transcripts"


class Transcript:
    """The methods that add a message return its uuid. Their keywords override fields of the entry."""

    def __init__(self, path: Path, cwd: Path, parent: "Transcript | None" = None):
        self.path = path
        self.cwd = cwd
        self.parent = parent
        self.session_id = parent.session_id if parent else path.stem
        self.agent_id = path.stem.removeprefix("agent-") if parent else None
        self._last_uuid = None
        path.parent.mkdir(parents=True, exist_ok=True)

    @property
    def fields(self) -> dict[str, str]:
        """What the host tells a hook about this conversation."""
        if self.parent:
            agent = {"agent_id": self.agent_id, "agent_type": "general-purpose"}
            return self.parent.fields | agent | {"agent_transcript_path": str(self.path)}
        return {"session_id": self.session_id, "transcript_path": str(self.path), "cwd": str(self.cwd)}

    def turn(self, prompt: str, reply: str = "Done.", *, bookkeeping: bool = True) -> None:
        self.user(prompt)
        if bookkeeping:
            self.bookkeeping(prompt)
        self.assistant(reply)

    def user(self, content: str | list, **extra) -> str:
        typed = {} if self.parent else {"origin": {"kind": "human"}, "promptSource": "typed"}
        return self.entry("user", **{"message": {"role": "user", "content": content}} | typed | extra)

    def assistant(self, content: str | list, **extra) -> str:
        blocks = [{"type": "text", "text": content}] if isinstance(content, str) else content
        message = {"id": f"msg_{uuid.uuid4().hex}", "type": "message", "role": "assistant", "content": blocks}
        return self.entry("assistant", message=message, **extra)

    def tool(self, name: str, arguments: dict, result: str = "ok") -> str:
        id = f"toolu_{uuid.uuid4().hex}"
        self.assistant([{"type": "tool_use", "id": id, "name": name, "input": arguments}])
        content = [{"tool_use_id": id, "type": "tool_result", "content": result}]
        return self.entry("user", message={"role": "user", "content": content}, toolUseResult=result)

    def queued(self, prompt: str) -> str:
        """Text typed while a turn was running."""
        typed = {"prompt": prompt, "commandMode": "prompt", "origin": {"kind": "human"}}
        return self.entry("attachment", attachment={"type": "queued_command", **typed})

    def context(self, text: str) -> str:
        """What a hook gave the model."""
        given = {"type": "hook_additional_context", "content": [text], "hookEvent": "UserPromptSubmit"}
        return self.entry("attachment", attachment=given)

    def bookkeeping(self, text: str) -> None:
        """A line that repeats text and is no message."""
        message = {"role": "user", "content": [{"type": "text", "text": text}]}
        self.append({"type": "api-request-blob", "sessionId": self.session_id, "message": message})

    def compact(self, summary: str = "This session is being continued.") -> None:
        self.entry("system", subtype="compact_boundary", content="Conversation compacted", parentUuid=None)
        self.entry("user", message={"role": "user", "content": summary}, isCompactSummary=True)

    def subagent(self, agent_id: str = "a1") -> "Transcript":
        return Transcript(self.path.with_suffix("") / "subagents" / f"agent-{agent_id}.jsonl", self.cwd, self)

    def fork(self) -> "Transcript":
        """A new session that starts with this one's entries, under the same uuids."""
        fork = Transcript(self.path.with_stem(str(uuid.uuid4())), self.cwd)
        fork.write(self.path.read_bytes().replace(self.session_id.encode(), fork.session_id.encode()))
        fork._last_uuid = self._last_uuid
        return fork

    def load_sample(self, name: str) -> None:
        shutil.copyfile(SAMPLES / name, self.path)

    def entry(self, kind: str, **fields) -> str:
        entry = {
            "parentUuid": self._last_uuid,
            "isSidechain": bool(self.parent),
            **({"agentId": self.agent_id} if self.parent else {}),
            "type": kind,
            "uuid": str(uuid.uuid4()),
            "timestamp": datetime.now(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z"),
            "userType": "external",
            "entrypoint": "cli",
            "cwd": str(self.cwd),
            "sessionId": self.session_id,
            "version": "2.1.358",
        } | fields
        self.append(entry)
        self._last_uuid = entry["uuid"]
        return entry["uuid"]

    def append(self, entry: dict) -> None:
        line = json.dumps(entry, ensure_ascii=False, separators=(",", ":")) + "\n"
        self.write(line.encode(errors="backslashreplace"))

    def write(self, data: bytes) -> None:
        with self.path.open("ab") as file:
            file.write(data)
