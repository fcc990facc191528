"""Writes transcripts as Gemini CLI and Copilot CLI do, and makes their hooks' payloads.

``tests/transcripts`` holds a real one of each.
"""

import copy
import html
import shutil
import uuid
from datetime import UTC, datetime
from pathlib import Path

from tests.harness.home import Home
from tests.harness.transcript import Transcript


def _stamp() -> dict:
    now = datetime.now(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
    return {"id": str(uuid.uuid4()), "timestamp": now}


class Log(Transcript):
    """A subclass has ``spelt``, which turns Claude Code's payload into its host's."""

    def payload(self, event: str, **fields) -> dict:
        return self.spelt(self.fields | fields | {"hook_event_name": event})


class GeminiLog(Log):
    host, prefix = "gemini", "gm"

    def __init__(self, home: Home, cwd: Path):
        id, folder = str(uuid.uuid4()), Path(".gemini/tmp", cwd.name)
        super().__init__(home.path / folder / f"chats/session-2027-01-02T05-57-{id[:8]}.jsonl", cwd)
        self.session_id = id
        home.write(folder / ".project_root", str(cwd))
        self.append({"sessionId": id, "kind": "main"})

    @staticmethod
    def spelt(payload: dict) -> dict:
        event = payload["hook_event_name"]
        name = {"UserPromptSubmit": "BeforeAgent", "Stop": "AfterAgent"}.get(event, event)
        return payload | {"hook_event_name": name}

    def user(self, content: str, shown: str = "") -> None:
        display = {"displayContent": [{"text": shown}]} if shown else {}
        self._said(type="user", content=[{"text": content}], **display)

    def prompt(self, content: str, context: str) -> None:
        self.user(f"{content}<hook_context>{html.escape(context)}</hook_context>", shown=content)

    def assistant(self, content: str, **fields) -> None:
        self._said(type="gemini", content=content, model="gemini-2.5-pro", **fields)

    def call(self, tool: str, output: str, **arguments) -> None:
        result = [{"functionResponse": {"response": {"output": output}}}]
        call = {"id": "1", "name": tool, "args": arguments, "status": "success", "result": result}
        self.assistant("", toolCalls=[call])

    def rewind(self, id: str) -> None:
        self.append({"$rewindTo": id.removeprefix("gm:")})

    def bookkeeping(self, text: str) -> None:
        self.append({"$patch": {"updates": [{"id": "any", "content": [{"text": text}]}]}})

    def compact(self, summary: str, *kept: str) -> None:
        texts = [summary, "Got it. Thanks for the additional context!", *kept]
        for number, text in enumerate(texts):
            self.append(_stamp() | {"type": "gemini" if number % 2 else "user", "content": [{"text": text}]})
        self.append({"$patch": {"removeIds": []}})

    def _said(self, **fields) -> None:
        self.append(entry := _stamp() | fields)
        self.append({"$set": {"lastUpdated": entry["timestamp"]}})


class CopilotLog(Log):
    host, prefix = "copilot", "cp"

    def __init__(self, home: Home, cwd: Path):
        id = str(uuid.uuid4())
        super().__init__(home.path / ".copilot/session-state" / id / "events.jsonl", cwd)
        self.session_id = id
        self.event("session.start", sessionId=id, context={"cwd": str(cwd)})

    @staticmethod
    def spelt(payload: dict) -> dict:
        stops = payload["hook_event_name"] == "Stop"
        return {name: value for name, value in payload.items() if name != "transcript_path" or stops}

    def fork(self) -> "CopilotLog":
        fork = copy.copy(self)
        fork.session_id = str(uuid.uuid4())
        folder = shutil.copytree(self.path.parent, self.path.parent.with_name(fork.session_id))
        fork.path = folder / self.path.name
        return fork

    def user(self, content: str, **data) -> None:
        self.event("user.message", content=content, transformedContent=f"<current_datetime>{content}", **data)

    def prompt(self, content: str, context: str) -> None:
        hook = {"hookType": "userPromptSubmitted", "hookInvocationId": "1"}
        self.event("hook.start", **hook, input={"prompt": content})
        self.event("hook.end", **hook, output={"additionalContext": context})
        self.user(content)

    def assistant(self, content: str, *calls: dict) -> None:
        self.event("assistant.message", content=content, toolRequests=calls)

    def call(self, tool: str, output: str, **arguments) -> None:
        self.assistant("", {"toolCallId": "1", "name": tool, "arguments": arguments})
        self.event("tool.execution_complete", toolCallId="1", success=True, result={"content": output})

    def rewind(self, id: str) -> None:
        """It cuts the log after the prompt's hook."""
        lines = self.path.read_bytes().splitlines(keepends=True)
        start = next(at for at, line in enumerate(lines) if id.removeprefix("cp:").encode() in line)
        self.path.write_bytes(b"".join(lines[: start + 2]))
        self.event("session.info", infoType="rewind")

    def bookkeeping(self, text: str) -> None:
        self.event("hook.start", input={"prompt": text})

    def event(self, kind: str, **data) -> None:
        self.append({"type": kind, "data": data} | _stamp())


def context_of(answer: dict) -> str:
    return answer.get("hookSpecificOutput", answer).get("additionalContext", "")
