"""What one session learns reaches the next one's model, in the real hosts."""

import json

import pytest

from tests.harness import shim
from tests.harness.hosts import Claude

pytestmark = pytest.mark.real

FIX = "The ledger socket was stale. Deleting run/ledger.sock before starting fixes it."


def failing(port):
    return f"echo 'OSError: cannot bind the ledger socket on port {port}: address already in use' >&2; exit 3"


def kept(home):
    return "".join(file.read_text(encoding="utf-8") for file in home.openviking.glob("history/*/*.md"))


@pytest.mark.parametrize("first", ["claude", "opencode"])
def test_a_fix_found_in_one_host_reaches_the_other_when_the_error_recurs(
    home, project, claude, opencode, first
):
    shim.install(home)
    hosts = [(claude, "Bash", ["--allowedTools", "Bash"]), (opencode, "bash", [])]

    def run(host, tool, options, name, port, reply):
        call = {"tool": tool, "input": {"command": failing(port), "description": "Start"}}
        host.api.scripts = {name: [call, {"text": reply}]}
        host.ask(f"start it [[{name}]]", *options, cwd=project)
        return json.dumps(host.api.turns[-1]["messages"][-2:])

    finder, later = hosts if first == "claude" else hosts[::-1]
    run(*finder, "a", 7001, FIX)
    assert home.run("sync", cwd=project).returncode == 0

    after_the_failure = run(*later, "b", 7345, "Done.")

    assert "This error has come up before" in after_the_failure and "run/ledger.sock" in after_the_failure


def test_a_memory_that_claude_codes_model_stored_is_forgotten_with_its_turns(home, project, claude):
    def call(name, tool, reply, **arguments):
        claude.api.scripts = {
            name: [{"tool": Claude.TOOL_PREFIX + tool, "input": arguments}, {"text": reply}]
        }

    call("a", "memory_store", "Noted: 12 Elmhurst Street.", text="User resides at 12 Elmhurst Street.")
    claude.ask("my home address is 12 Elmhurst Street [[a]]", cwd=project)
    [memory] = json.loads(home.run("list", "--json", cwd=project).stdout)["memories"]
    call("b", "memory_forget", "Elmhurst Street is forgotten.", id=memory["id"])

    claude.ask("forget my Elmhurst Street address [[b]]", cwd=project)

    assert home.run("sync", cwd=project).returncode == 0
    assert home.files_holding("Elmhurst") == [] and claude.hook_errors == []


def test_a_memory_that_opencodes_model_stored_is_forgotten_with_its_turn(home, project, opencode):
    shim.install(home)
    store = {"tool": "memory", "input": {"mode": "add", "content": "User resides at 12 Elmhurst Street."}}
    opencode.api.scripts["a"] = [store, {"text": "Noted: 12 Elmhurst Street."}]
    opencode.ask("my home address is 12 Elmhurst Street [[a]]", cwd=project)
    [memory] = json.loads(home.run("list", "--json", cwd=project).stdout)["memories"]

    assert home.run("forget", memory["id"], cwd=project).returncode == 0

    assert home.files_holding("Elmhurst") == []


def test_only_the_words_after_an_opencode_command_are_the_users(home, project, opencode):
    shim.install(home)
    home.write(
        project / ".opencode/commands/review.md", "Never use zebra. Review !`echo walrus` for $ARGUMENTS"
    )

    opencode.run("run", "--command", "review", "rounding", cwd=project)

    assert "walrus" in json.dumps(opencode.api.turns[-1]["messages"])
    assert (
        "/review rounding" in kept(home) and home.files_holding("zebra") + home.files_holding("walrus") == []
    )
