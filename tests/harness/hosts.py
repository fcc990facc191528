"""The real Claude Code and OpenCode, in a scratch home, against the scripted Messages API.

::

    sent = claude.ask("How do we deploy?", cwd=project)  # The messages that the model got, as JSON.
    assert "Nomad" in sent
    claude.run("plugin", "validate", "--strict", ROOT)
    sent = opencode.ask("How do we deploy?", cwd=project)

A host gets only the variables built here, so no setting or credential of the machine can reach it.
"""

import json
import shutil
import subprocess
import sys
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

from tests.harness import installs
from tests.harness.home import Home
from tests.harness.messages_api import MessagesApi

API_KEY = "sk-ant-made-up-key-for-offline-tests"
# For Bun: in one short run, optimising code and giving memory back cost more than they save.
SHORT_LIVED = {"BUN_JSC_useDFGJIT": "0", "BUN_JSC_largeHeapSize": "1000000000", "MIMALLOC_PURGE_DELAY": "-1"}


def share_runtime(data: Path) -> None:
    """Link a home's packages to one copy, which is installed and compiled once."""
    if not (runtime := data / "runtime").exists():
        data.mkdir(mode=0o700, parents=True, exist_ok=True)
        runtime.symlink_to(_shared_runtime())


@cache
def _shared_runtime() -> Path:
    data = installs.CACHE / f"data-{sys.implementation.cache_tag}"
    with TemporaryDirectory() as folder:
        env = installs.download_env() | {"CLAUDE_PLUGIN_DATA": str(data)}
        done = Home(Path(folder)).run("--help", env=env, command=[installs.ROOT / "hooks/ovmem"])
    assert done.returncode == 0, done.stderr
    return data / "runtime"


class Host:
    def __init__(self, name: str, home: Home, api: MessagesApi):
        self.program = installs.host(name)
        self.home = home
        self.api = api
        # Anything not on loopback goes to the Messages API, which refuses it.
        proxy = {"HTTP_PROXY": api.url, "HTTPS_PROXY": api.url, "NO_PROXY": "127.0.0.1,localhost"}
        self.env = (
            installs.download_env()
            | proxy
            | SHORT_LIVED
            | {"ANTHROPIC_API_KEY": API_KEY, "TERM": "xterm-256color"}
        )

    def run(self, *arguments, cwd: Path | None = None) -> subprocess.CompletedProcess:
        return self.home.run(*arguments, cwd=cwd, env=self.env, command=[self.program])

    def _converse(self, *arguments, cwd: Path | None) -> str:
        before = len(self.api.turns)
        done = self.run(*arguments, cwd=cwd)
        assert done.returncode == 0 and len(self.api.turns) > before, done.stdout + done.stderr
        return json.dumps(self.api.turns[-1]["messages"], ensure_ascii=False)


class Claude(Host):
    TOOL_PREFIX = "mcp__plugin_ovmem_memory__"

    def __init__(self, home: Home, api: MessagesApi, plugin: Path | None = installs.ROOT):
        """With no ``plugin`` folder, the test installs one from a marketplace."""
        super().__init__("claude", home, api)
        self.plugin = plugin
        self.plugin_data = home.path / ".claude/plugins/data" / ("ovmem-inline" if plugin else "ovmem-ovmem")
        self.env |= {
            "CLAUDE_CONFIG_DIR": str(home.path / ".claude"),
            "ANTHROPIC_BASE_URL": api.url,
            "ENABLE_TOOL_SEARCH": "false",
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
            "CLAUDE_CODE_DISABLE_OFFICIAL_MARKETPLACE_AUTOINSTALL": "1",
            "DISABLE_AUTOUPDATER": "1",
            "DISABLE_TELEMETRY": "1",
            "DISABLE_ERROR_REPORTING": "1",
        }

    def install_runtime(self) -> None:
        """The launcher cannot fetch its dependencies behind the refusing proxy."""
        share_runtime(self.plugin_data)

    def ask(self, prompt: str, *options: str, cwd: Path | None = None) -> str:
        plugin = ["--plugin-dir", self.plugin] if self.plugin else []
        allowed = ["--allowedTools", self.TOOL_PREFIX.removesuffix("__")]
        return self._converse("-p", prompt, *plugin, *allowed, *options, cwd=cwd)

    @property
    def transcripts(self) -> list[Path]:
        return list(self.home.path.glob(".claude/projects/*/*.jsonl"))

    @property
    def hook_errors(self) -> list[bytes]:
        """Under ``-p`` a failed hook shows only in the transcript."""
        lines = [line for path in self.transcripts for line in path.read_bytes().splitlines()]
        return [line for line in lines if b'"hook_non_blocking_error"' in line or b'"hook_cancelled"' in line]


class OpenCode(Host):
    def __init__(self, home: Home, api: MessagesApi):
        super().__init__("opencode", home, api)
        self.env |= {
            "OPENCODE_DISABLE_MODELS_FETCH": "1",
            "OPENCODE_DISABLE_AUTOUPDATE": "1",
            "OPENCODE_DISABLE_DEFAULT_PLUGINS": "1",
            "OPENCODE_DISABLE_LSP_DOWNLOAD": "1",
            "OPENCODE_DISABLE_SHARE": "1",
            "npm_config_offline": "true",  # Its install of the plugin SDK then fails at once.
        }
        self.configure()

    def configure(self, **settings) -> None:
        """Set top-level keys of OpenCode's configuration, such as ``plugin`` or ``mcp``."""
        model = "anthropic/claude-sonnet-4-5"
        base = {
            "model": model,
            "small_model": model,
            "enabled_providers": ["anthropic"],
            "provider": {"anthropic": {"options": {"baseURL": f"{self.api.url}/v1"}}},
            "autoupdate": False,
            "share": "disabled",
        }
        self.env["OPENCODE_CONFIG_CONTENT"] = json.dumps(base | settings)

    def ask(self, prompt: str, *options: str, cwd: Path | None = None) -> str:
        # It may exit in the midst of installing its SDK, and its next run would wait a minute for the lock.
        shutil.rmtree(self.home.path / ".local/state/opencode/locks", ignore_errors=True)
        return self._converse("run", *options, prompt, cwd=cwd)
