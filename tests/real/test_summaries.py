"""Summaries through both real hosts, against the scripted Messages API."""

import json
import os

import pytest

from tests.harness import faults, shim
from tests.harness.gateway import wait_until
from tests.harness.messages_api import MessagesApi

pytestmark = pytest.mark.real

TOKEN = "ghp_" + "a1B2c3D4e5F6" * 3
PROMPT = f"Release the ledger, and sign in with {TOKEN} for it."
DECISION = "The ledger service deploys with Nomad."
ANSWER = {"summary": ["Settled how releases go out."], "memories": [{"type": "decision", "text": DECISION}]}
MODEL = "claude-haiku-4-5"


class Summariser(MessagesApi):
    @property
    def summary_calls(self):
        return [request.json for request in self.seen(lambda request: b"new_turns" in request.body)]

    def _step(self, body):
        return {"text": json.dumps(ANSWER)} if "new_turns" in json.dumps(body) else super()._step(body)


@pytest.fixture
def messages_api():
    with Summariser() as api:
        yield api


@pytest.fixture(params=["claude", "opencode"])
def host(request, home):
    """With its own program first on PATH, and a hook of the user's that leaves a mark when it runs."""
    host, marks = request.getfixturevalue(request.param), home.write("marks", "")
    home.env["PATH"] = f"{host.program.parent}{os.pathsep}{home.env['PATH']}"
    hook = {"type": "command", "command": f"echo prompt >> '{marks}'"}
    home.write(".claude/settings.json", {"hooks": {"UserPromptSubmit": [{"hooks": [hook]}]}})
    mark = f"(await import('node:fs')).appendFileSync({json.dumps(str(marks))}, 'prompt\\n')"
    home.write(
        ".config/opencode/plugins/mark.js",
        f"export const M = async () => ({{'chat.message': async () => {mark}}})",
    )
    shim.install(home)
    return host


def turn_on(home):
    home.ovcli(plugin={"summaryModel": MODEL})
    home.write(".config/opencode/four-mem.jsonc", {"opencodeProvider": "anthropic", "opencodeModel": MODEL})


def ended(home):
    return wait_until(lambda: not shim.running_in(home), 120, 0.2)


def test_a_session_is_summarised_by_the_hosts_model_with_no_tools_hooks_or_secrets(host, home, project):
    turn_on(home)

    host.ask(PROMPT, cwd=project)
    ended(home)

    [call] = host.api.summary_calls
    assert call["model"].startswith(MODEL) and not call.get("tools") and call["max_tokens"] <= 2000
    assert "Release the ledger" in json.dumps(call) and TOKEN not in json.dumps(call)
    assert (home.path / "marks").read_text(encoding="utf-8") == "prompt\n"
    [entry] = json.loads(home.run("diary", "--json", cwd=project).stdout)["memories"]
    assert "Settled how releases go out." in entry["text"]
    [memory] = json.loads(home.run("list", "--json", cwd=project).stdout)["memories"]
    assert (memory["text"], memory["type"], memory["tags"]) == (DECISION, "decision", ["model-made"])
    assert "1 of 20 calls today" in home.run("status").stdout
    history = [path for folder in (".claude", ".local") for path in (home.path / folder).rglob("*")]
    kept = [path for path in history if path.suffix in (".jsonl", ".db", ".db-wal")]
    assert kept and not any(b"new_turns" in path.read_bytes() for path in kept)


def test_when_the_model_refuses_the_plain_entry_stays(host, home, project):
    turn_on(home)
    host.api.inject(faults.status(400), on=lambda request: b"new_turns" in request.body, times=None)

    host.ask(PROMPT, cwd=project)
    ended(home)

    assert "Asked: Release the ledger" in home.run("diary", cwd=project).stdout
    assert "A summary failed." in home.run("status").stdout


def test_with_the_setting_off_no_model_call_is_made(host, home, project):
    host.ask(PROMPT, cwd=project)
    ended(home)

    assert host.api.summary_calls == []
    assert "Asked: Release the ledger" in home.run("diary", cwd=project).stdout
