"""A stdio MCP client that talks to the gateway as a host does.

::

    gateway = home.serve(cwd=project)  # Started, with the handshake done.
    assert gateway.text("echo", text="hi") == "hi"
    assert "tabs" in gateway.recall("How do I indent?")
    assert gateway.hook("Stop", **transcript.fields) == {}

    slow = gateway.begin("tools/call", {"name": "slow", "arguments": {"seconds": 60}})
    gateway.notify("notifications/cancelled", {"requestId": slow})
    gateway.send_line("not JSON")
    assert gateway.reply(None)["error"]["code"] == -32700
"""

import itertools
import json
import os
import signal
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

DEADLINE_S = 30


def wait_until(condition, timeout_s: float = DEADLINE_S, every_s: float = 0.01):
    """Return the first true value of ``condition()``."""
    deadline = time.monotonic() + timeout_s
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"The condition was still false after {timeout_s} s.")
        time.sleep(every_s)
    return value


def coverage_env() -> dict[str, str]:
    """What makes a child process record its coverage. Empty unless this run measures it."""
    return {name: value for name, value in os.environ.items() if name.startswith("COVERAGE_PROCESS_")}


def stop(process: subprocess.Popen) -> None:
    """End a process that a test has left running. One that records coverage gets to save it."""
    if coverage_env():
        process.terminate()
        with suppress(subprocess.TimeoutExpired):
            process.wait(5)
    process.kill()


def context_of(answer: dict) -> str:
    """What a hook's answer gives the model."""
    return answer.get("hookSpecificOutput", {}).get("additionalContext", "")


class Gateway:
    def __init__(self, start: Callable[..., subprocess.Popen], cwd: Path, kill_core=lambda: None):
        """``start`` is given the three streams."""
        self._kill_core = kill_core
        self.cwd = cwd
        self.messages: list[dict] = []
        """Every line of stdout so far. One that is not JSON appears as {"garbage": line}."""
        self._replies: dict = {}
        self._ids = itertools.count(1)
        self._changed = threading.Condition()
        self._ended = False
        self._stderr = tempfile.TemporaryFile()  # noqa: SIM115 (close() owns it)
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": self._stderr}
        self.process = start(**pipes)
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    def send_line(self, line: str | bytes) -> None:
        self.process.stdin.write((line.encode() if isinstance(line, str) else line) + b"\n")
        self.process.stdin.flush()

    def notify(self, method: str, params: dict | None = None, **fields) -> None:
        message = {"jsonrpc": "2.0", **fields, "method": method} | ({"params": params} if params else {})
        self.send_line(json.dumps(message, ensure_ascii=False).encode(errors="backslashreplace"))

    def begin(self, method: str, params: dict | None = None, id=None):
        """Send a request without waiting, and return its id."""
        id = next(self._ids) if id is None else id
        self.notify(method, params, id=id)
        return id

    def reply(self, id, timeout_s: float = DEADLINE_S) -> dict:
        return self._wait(lambda: self._replies.pop(id, None), f"reply to {id!r}", timeout_s)

    def request(self, method: str, params: dict | None = None) -> dict:
        return self.reply(self.begin(method, params))

    def notification(self, method: str, timeout_s: float = DEADLINE_S) -> dict:
        """The first notification of this kind, whether it has come already or is still to come."""
        return self._wait(lambda: self.notifications(method), method, timeout_s)[0]

    def notifications(self, method: str) -> list[dict]:
        return [message for message in self.messages if message.get("method") == method]

    def initialize(self, version: str = "2025-11-25") -> dict:
        client = {"name": "tests", "version": "1"}
        params = {"protocolVersion": version, "capabilities": {}, "clientInfo": client}
        reply = self.request("initialize", params)
        self.notify("notifications/initialized")
        return reply

    def tools(self) -> list[str]:
        return [tool["name"] for tool in self.request("tools/list")["result"]["tools"]]

    def call(self, tool: str, /, **arguments) -> dict:
        """The whole JSON-RPC reply."""
        return self.request("tools/call", {"name": tool, "arguments": arguments})

    def text(self, tool: str, /, **arguments) -> str:
        """The text of a call that must succeed."""
        reply = self.call(tool, **arguments)
        assert "result" in reply and not reply["result"].get("isError"), reply
        return "".join(part["text"] for part in reply["result"]["content"])

    def hook(self, event: str, **fields) -> dict:
        """The hook's JSON answer, or {} if it is silent."""
        fields = {"hook_event_name": event, "session_id": "session-1", "cwd": self.cwd} | fields
        return json.loads(self.text("hook", **{name: str(value) for name, value in fields.items()}) or "{}")

    def recall(self, prompt: str, **fields) -> str:
        """The context that the model gets with this prompt."""
        return context_of(self.hook("UserPromptSubmit", prompt=prompt, **fields))

    @property
    def stderr(self) -> str:
        self._stderr.seek(0)
        return self._stderr.read().decode(errors="replace")

    def close(self) -> int:
        """Close stdin, and return the exit status."""
        with suppress(BrokenPipeError):
            self.process.stdin.close()
        return self.process.wait(DEADLINE_S)

    def kill(self) -> None:
        """As in a crash of the computer, the core gets no chance to finish either."""
        if hasattr(signal, "SIGSTOP"):
            self.process.send_signal(signal.SIGSTOP)  # Or it would start another.
        self._kill_core()
        self.process.kill()
        self.close()

    def __enter__(self):
        return self

    def __exit__(self, *exc) -> None:
        stop(self.process)
        self.close()
        self._reader.join(DEADLINE_S)
        self._stderr.close()

    def _read(self) -> None:
        with self.process.stdout as lines:
            for line in lines:
                try:
                    message = json.loads(line)
                except ValueError:
                    message = {"garbage": line}
                with self._changed:
                    self.messages.append(message)
                    if "id" in message and "method" not in message:
                        self._replies[message["id"]] = message
                    self._changed.notify_all()
        with self._changed:
            self._ended = True
            self._changed.notify_all()

    def _wait(self, find, what: str, timeout_s: float):
        with self._changed:
            found = self._changed.wait_for(lambda: find() or self._ended, timeout_s)
        if isinstance(found, bool):
            raise AssertionError(f"No {what} (exit status {self.process.poll()}). Stderr:\n{self.stderr}")
        return found
