"""Runs a Claude Code plugin as the host does: from its .mcp.json and hooks/hooks.json, and nothing else."""

import json
import os
import random
import re
import shlex
import shutil
import signal
import sqlite3
import subprocess
import sys
import threading
import time
from contextlib import closing, suppress
from pathlib import Path

import psutil

from benchmarks import made_history, processes
from benchmarks.corpus import memory_file
from benchmarks.past import Past
from ovmem.serve.gateway import CORE_LOST
from tests.harness import installs
from tests.harness.gateway import Gateway, context_of, wait_until
from tests.harness.home import Home
from tests.harness.transcript import Transcript

UPSTREAM_VARIABLE = "OVMEM_UPSTREAM_PLUGIN"
RELEASED_VARIABLE = "OVMEM_RELEASED"
MEMORY_FILE = ".openviking/memory/MEMORY.md"
SETTINGS = {
    "OPENVIKING_MEMORY_ENABLED": "1",
    "OPENVIKING_RECALL_COMPRESS": "off",  # Otherwise upstream starts a model call for each prompt.
    "OPENVIKING_CAPTURE_ASSISTANT_TURNS": "1",  # Upstream's default, so that both send the same messages.
}


class Plugin:
    """A plugin's folder, installed in a scratch home that has one project."""

    name: str
    prefix = "cc"
    statusline: list[str]
    retries_for_s: float
    """How long after an outage an open session may still deliver something."""

    past: Past

    def __init__(self, root: Path, home: Home):
        self.root = root
        self.home = home
        self.project = home.path / "code/shop"
        if not self.project.exists():
            home.project()
        home.env |= SETTINGS | {"CLAUDE_PLUGIN_ROOT": str(root), "CLAUDE_PROJECT_DIR": str(self.project)}
        home.callback(self.kill)
        servers = json.loads((root / ".mcp.json").read_text(encoding="utf-8"))
        [server] = servers.get("mcpServers", servers).values()
        self.server_command = self.command(server)
        self.hooks = json.loads((root / "hooks/hooks.json").read_text(encoding="utf-8"))["hooks"]

    def command(self, entry: dict) -> list[str]:
        words = [entry["command"], *entry["args"]] if "args" in entry else shlex.split(entry["command"])
        return [word.replace("${CLAUDE_PLUGIN_ROOT}", str(self.root)) for word in words]

    def transcript(self) -> Transcript:
        return self.home.transcript(self.project)

    def serve(self) -> Gateway:
        return self.home.serve(cwd=self.project, command=self.server_command)

    def run(self, command: list[str], payload: dict) -> str:
        # No timeout: with one, subprocess polls for the exit and adds its own milliseconds.
        options = {"env": self.home.env, "cwd": self.project, "capture_output": True, "encoding": "utf-8"}
        return subprocess.run(command, input=json.dumps(payload), **options).stdout

    def kill(self) -> None:
        while alive := processes.living_in(self.home.path):  # A gateway may start another core meanwhile.
            for process in alive:
                with suppress(psutil.NoSuchProcess):
                    process.kill()
            time.sleep(0.005)

    def take_in(self, past: Past) -> None:
        """Import these sessions, if the plugin keeps a history."""

    def after_hook(self) -> None:
        """A moment for trouble."""

    def wait_for_workers(self) -> None:
        """A core is a fork of its gateway, and so has the same command line."""

        def idle() -> bool:
            with suppress(psutil.Error):
                alive = processes.living_in(self.home.path)
                return all(process.cmdline()[-1:] == self.server_command[-1:] for process in alive)
            return False

        wait_until(idle, 120)

    def wait_until_warm(self) -> None:
        """Wait for whatever the plugin loads in the background after its first prompt."""
        time.sleep(0.3)
        processes.wait_until_quiet(self.home.path)

    def age_backlog(self, days: int) -> None:
        """Make what is waiting look as if it had been queued that long ago."""
        raise NotImplementedError


class Ours(Plugin):
    name = "ovmem"
    retries_for_s = 40

    core_kills_per_hook = 0.0

    def __init__(self, home: Home, root: Path = installs.ROOT):
        super().__init__(root, home)
        self.core_kills = 0
        self.launcher = [str(self.root / "hooks/ovmem")]
        self.statusline = [*self.launcher, "statusline"]
        home.env |= installs.download_env() | {"CLAUDE_PLUGIN_DATA": str(installs.CACHE / "plugin-data")}
        self.sync()  # Its first use installs the dependencies.

    def sync(self) -> None:
        done = self.home.run("sync", command=self.launcher)
        assert done.returncode == 0, done.stdout + done.stderr

    def take_in(self, past: Past) -> None:
        transcripts = past.write(self.home, self.project)
        done = self.home.run("import", "--all", "--local", command=self.launcher)
        assert done.returncode == 0 and list(self.home.openviking.glob("history/*/*.md")), done
        for file in transcripts:
            file.unlink()
        self.sync()  # It completes the index.

    def after_hook(self) -> None:
        if random.random() < self.core_kills_per_hook:
            threading.Timer(random.expovariate(1 / 0.1), self.kill_core).start()

    def kill_core(self) -> None:
        for core in self.home.cores():
            with suppress(psutil.NoSuchProcess):
                core.kill()
                self.core_kills += 1

    def age_backlog(self, days: int) -> None:
        # The queue itself records no times: only a session does.
        [outbox] = self.home.openviking.rglob("outbox.sqlite")
        with closing(sqlite3.connect(outbox)) as database, database:
            database.execute("UPDATE sessions SET updated = updated - ?", [days * 86_400])


class OursWithModel(Ours):
    name = "ovmem with the model"

    def __init__(self, home: Home, root: Path = installs.ROOT):
        del home.env["OPENVIKING_SEMANTIC"]
        made_history.share_model(home.openviking / "ovmem")
        # The model is loaded only when there is something local to search.
        if not (home.path / MEMORY_FILE).exists():
            home.write(MEMORY_FILE, memory_file(range(500_000, 500_100)))
        super().__init__(home, root)

    def wait_until_warm(self) -> None:
        def has_model() -> bool:
            with suppress(psutil.Error):
                alive = processes.living_in(self.home.path)
                return any("onnxruntime" in each.path for process in alive for each in process.memory_maps())
            return False

        wait_until(has_model, 120, 0.1)
        super().wait_until_warm()


class WordsOnly(Ours):
    name = "ovmem without the model"


class Released(OursWithModel):
    name = "ovmem 0.2.1"

    def __init__(self, home: Home):
        if not os.environ.get(RELEASED_VARIABLE):
            sys.exit(f"Set {RELEASED_VARIABLE} to a checkout of ovmem 0.2.1.")
        super().__init__(home, Path(os.environ[RELEASED_VARIABLE]).resolve())


class Upstream(Plugin):
    name = "upstream"
    retries_for_s = 1  # It delivers only while a hook runs.

    def __init__(self, home: Home):
        if not os.environ.get(UPSTREAM_VARIABLE):
            sys.exit(f"Set {UPSTREAM_VARIABLE} to the folder of OpenViking's claude-code-memory-plugin.")
        super().__init__(Path(os.environ[UPSTREAM_VARIABLE]).resolve(), home)
        self.statusline = ["node", str(self.root / "scripts/statusline.mjs")]
        home.env["PATH"] += os.pathsep + os.path.dirname(shutil.which("node"))

    def age_backlog(self, days: int) -> None:
        for path in self.home.openviking.glob("pending/*.json"):
            entry = json.loads(path.read_text(encoding="utf-8"))
            self.home.write(path, entry | {"createdAt": entry["createdAt"] - days * 86_400_000})


class Session:
    """One run of the host, from its start to its exit."""

    def __init__(self, plugin: Plugin, transcript: Transcript | None = None, source: str = "startup"):
        self.plugin = plugin
        self.transcript = transcript or plugin.transcript()
        self.server_session = f"{plugin.prefix}-{self.transcript.session_id}"
        self.gateway = plugin.serve()
        self.gateway.tools()
        self.hook("SessionStart", source=source)

    def hook(self, event: str, **fields: str) -> dict:
        payload = self.transcript.fields | {"hook_event_name": event} | fields
        answer = {}
        for group in self.plugin.hooks.get(event, []):
            if re.fullmatch(group.get("matcher") or ".*", fields.get("source", "")):
                for hook in group["hooks"]:
                    answer |= json.loads(self._fire(hook, payload).strip() or "{}")
        self.plugin.after_hook()
        return answer

    def prompt(self, text: str) -> str:
        return context_of(self.hook("UserPromptSubmit", prompt=text))

    def stop(self, reply: str) -> None:
        self.hook("Stop", last_assistant_message=reply)

    def write(self, prompt: str, reply: str) -> None:
        # Upstream takes the host's bookkeeping for messages. That has its own row among the faults.
        self.transcript.turn(prompt, reply, bookkeeping=False)

    def turn(self, prompt: str, reply: str) -> None:
        self.prompt(prompt)
        self.write(prompt, reply)
        self.stop(reply)

    def end(self) -> None:
        """Stop the MCP server as the host does, then run SessionEnd."""
        self.gateway.process.send_signal(signal.SIGINT)
        with suppress(subprocess.TimeoutExpired):
            self.gateway.process.wait(0.5)
        self.gateway.process.kill()
        self.gateway.close()
        self.hook("SessionEnd", reason="other")

    def _fire(self, hook: dict, payload: dict) -> str:
        if hook["type"] == "mcp_tool":
            arguments = {name: payload.get(template[2:-1], "") for name, template in hook["input"].items()}
            reply = self.gateway.call(hook["tool"], **arguments)
            if reply.get("error", {}).get("message") == CORE_LOST:  # Twice in a row. A host would go on.
                return ""
            return "".join(part["text"] for part in reply["result"]["content"])
        return self.plugin.run(self.plugin.command(hook), payload)
