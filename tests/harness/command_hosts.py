"""The real Gemini CLI and Copilot CLI, in a scratch home, connected by ``ovmem setup``.

They are used like the hosts in ``hosts``. Each has its scripted API as its proxy, since both try to
reach their makers.
"""

import json
import os
import re
import shutil
from pathlib import Path

from tests.harness import installs
from tests.harness.home import Home
from tests.harness.hosts import API_KEY, Host, share_runtime
from tests.harness.loopback import Reply, Request, Server
from tests.harness.messages_api import MessagesApi

GEMINI_SETTINGS = {
    "model": {"name": "gemini-2.5-pro"},  # With "auto", a side call chooses the model.
    "security": {"auth": {"selectedType": "gemini-api-key"}, "folderTrust": {"enabled": False}},
    "general": {"enableAutoUpdate": False, "enableAutoUpdateNotification": False},
    "privacy": {"usageStatisticsEnabled": False},
    "telemetry": {"enabled": False},
}


class GeminiApi(Server):
    """Scripted as ``MessagesApi`` is."""

    def __init__(self):
        super().__init__()
        self.scripts: dict[str, list[dict]] = {}

    @property
    def turns(self) -> list[dict]:
        bodies = (request.json for request in self.seen(":streamGenerateContent"))
        return [body | {"messages": body["contents"]} for body in bodies]

    def answer(self, request: Request) -> Reply:
        if not request.target.startswith("/v1beta/"):
            return Reply(403)
        if request.path.endswith(":countTokens"):
            return Reply.of({"totalTokens": 100})
        streamed = request.path.endswith(":streamGenerateContent")
        step = self._step(request.json["contents"]) if streamed else {}
        call = "tool" in step and {"functionCall": {"name": step["tool"], "args": step.get("input", {})}}
        content = {"role": "model", "parts": [call or {"text": step.get("text", "ok")}]}
        tokens = {"promptTokenCount": step.get("input_tokens", 100), "candidatesTokenCount": 5}
        reply = {"candidates": [{"content": content, "finishReason": "STOP"}], "usageMetadata": tokens}
        if not streamed:
            return Reply.of(reply)
        return Reply(200, f"data: {json.dumps(reply)}\n\n".encode(), {"Content-Type": "text/event-stream"})

    def _step(self, contents: list[dict]) -> dict:
        played = 0
        for content in reversed(contents):
            played += content["role"] == "model"
            text = "".join(part.get("text", "") for part in content["parts"]).partition("<hook_context>")[0]
            names = re.findall(r"\[\[([\w-]+)\]\]", text) if content["role"] == "user" else []
            if scripts := [self.scripts[name] for name in names if name in self.scripts]:
                return scripts[-1][played] if played < len(scripts[-1]) else {}
        return {}


class CommandHost(Host):
    def __init__(self, name: str, home: Home, api: Server):
        super().__init__(name, home, api)
        self.name = name
        self.env["PATH"] = os.pathsep.join([home.env["PATH"], os.path.dirname(shutil.which("node"))])

    def connect(self, *options: str) -> str:
        self.home.openviking.mkdir(mode=0o700, exist_ok=True)
        share_runtime(self.home.openviking / "ovmem")
        done = self.home.run("setup", "--yes", f"--{self.name}", *options, env=installs.download_env())
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def ask(self, prompt: str, *options: str, cwd: Path | None = None) -> str:
        return self._converse("-p", prompt, *options, cwd=cwd)


class Gemini(CommandHost):
    TOOL_PREFIX, SHELL = "mcp_ovmem_", "run_shell_command"
    MAY_RUN, RESUME = ("--allowed-tools", SHELL), ("--resume", "latest")

    def __init__(self, home: Home, api: GeminiApi):
        super().__init__("gemini", home, api)
        home.write(".gemini/settings.json", GEMINI_SETTINGS)
        self.env |= {
            "GEMINI_API_KEY": API_KEY,
            "GOOGLE_GEMINI_BASE_URL": api.url,
            "GEMINI_FORCE_FILE_STORAGE": "true",  # Keeps it away from the system's keychain.
            "GEMINI_CLI_NO_RELAUNCH": "true",  # Saves a second start of Node.
        }


class Copilot(CommandHost):
    TOOL_PREFIX, SHELL = "ovmem-", "bash"
    MAY_RUN, RESUME = ("--allow-tool=shell",), ("--continue",)

    def __init__(self, home: Home, api: MessagesApi):
        super().__init__("copilot", home, api)
        self.env |= {
            "COPILOT_OFFLINE": "true",
            "COPILOT_PROVIDER_TYPE": "anthropic",
            "COPILOT_PROVIDER_BASE_URL": api.url,
            "COPILOT_PROVIDER_API_KEY": API_KEY,
            "COPILOT_MODEL": "claude-sonnet-4-5",
            "XDG_CACHE_HOME": str(installs.CACHE / "copilot-cache"),  # It unpacks itself there.
        }
