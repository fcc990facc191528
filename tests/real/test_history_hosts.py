"""With the real hosts and no server: what one session found out reaches the next one's model."""

import json

import pytest

from tests.harness import shim

pytestmark = pytest.mark.real

FIX = "Two transfers locked the accounts in opposite order, so they now lock by ascending id."


@pytest.fixture(params=["claude", "opencode"])
def host(request, home):
    if request.param == "opencode":
        shim.install(home)
    home.env["OPENVIKING_NO_AUTO_INJECT"] = "1"  # So that nothing can come from the briefing.
    return request.param, request.getfixturevalue(request.param)


def test_a_fix_reaches_the_next_session_when_its_error_recurs(host, home, project):
    name, agent = host
    shell = "Bash" if name == "claude" else "bash"
    options = ["--allowedTools", "Bash"] if name == "claude" else []

    def failing(process, place):
        home.write(
            project / "check.sh", f"echo 'error: deadlock detected in process {process} at {place}'; exit 1"
        )
        return {"tool": shell, "input": {"command": "sh check.sh", "description": "Check"}}

    agent.api.scripts["one"] = [failing(411, "src/pay.ts:10"), {"text": FIX}]
    agent.ask("go [[one]]", *options, cwd=project)
    agent.api.scripts = {"two": [failing(7730, "lib/swap.ts:33"), {"text": "Done."}]}
    before = len(agent.api.turns)

    agent.ask("go [[two]]", *options, cwd=project)

    at_start, after_failing = (json.dumps(turn["messages"]) for turn in agent.api.turns[before:])
    assert FIX not in at_start and FIX in after_failing.partition("This error has come up before")[2]
