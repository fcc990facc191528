"""With the real hosts: what a turn leaves in the history, and what it leaves when it is off the record."""

import json

import pytest

from ovmem.model import Speaker
from tests.harness import shim
from tests.test_branches import git

pytestmark = pytest.mark.real


@pytest.fixture(params=["claude", "opencode"])
def host(request, home):
    if request.param == "opencode":
        shim.install(home)
    return request.param, request.getfixturevalue(request.param)


def history(home, agent, folder):
    assert home.run("sync", cwd=folder).returncode == 0
    history = agent.app.context(str(folder)).store.history
    return [exchange for name in history.names() for exchange in history.exchanges(name)]


def test_a_turn_that_commits_on_a_new_branch_is_kept_with_both(host, home, agent):
    name, client = host
    (repo := home.path / "shop").mkdir()
    git(repo, "init", "-b", "main")
    commit = "git -c user.name=A -c user.email=a@example.com commit --allow-empty -m 'Fix it' -m 'It rounds.'"
    arguments = {"command": f"git checkout -b fix/cart && {commit}", "description": "Commit"}
    tool, options = ("Bash", ["--allowedTools", "Bash"]) if name == "claude" else ("bash", [])
    client.api.scripts["ship"] = [{"tool": tool, "input": arguments}, {"text": "Committed."}]

    client.ask("Ship it [[ship]]", *options, cwd=repo)

    (exchange,) = history(home, agent, repo)
    (made,) = (message for message in exchange.messages if message.speaker is Speaker.COMMIT)
    assert (exchange.branch, exchange.worktree) == ("fix/cart", str(repo.resolve()))
    assert made.text == "Fix it\n\nIt rounds." and made.ref
    assert (repo / ".git/refs/heads/fix/cart").read_text().startswith(made.ref)


def test_a_pause_holds_when_the_session_is_continued(host, home, agent, project):
    name, client = host
    client.api.scripts["tell"] = [{"text": "The walrus is leaving."}]

    client.ask("/ovmem:pause-memory" if name == "claude" else "pause memory", cwd=project)
    client.ask("What about the walrus? [[tell]]", "--continue", cwd=project)
    client.api.scripts.clear()
    client.ask("resume memory and look at the ledger", "--continue", cwd=project)

    (exchange,) = history(home, agent, project)
    assert "look at the ledger" in exchange.title
    assert home.files_holding("walrus") == []


def test_a_fork_of_a_paused_session_is_paused_from_its_first_prompt(host, home, agent, project, server):
    name, client = host
    client.ask("pause memory", cwd=project)

    fork = "--fork-session" if name == "claude" else "--fork"
    client.ask("What about the walrus in the ledger?", "--continue", fork, cwd=project)

    assert history(home, agent, project) == [] and home.files_holding("walrus") == []
    assert "walrus" not in repr(server.requests)


def test_a_pause_lasts_through_clear(claude, home, agent, project, server):
    streams = ["--input-format=stream-json", "--output-format=stream-json", "--verbose"]
    said = ["pause memory", "/clear", "What about the walrus in the ledger?"]
    lines = (json.dumps({"type": "user", "message": {"role": "user", "content": each}}) for each in said)

    done = home.run(
        *("-p", *streams, "--plugin-dir", claude.plugin),
        cwd=project,
        env=claude.env,
        command=[claude.program],
        stdin="\n".join(lines) + "\n",
    )

    assert done.returncode == 0 and claude.hook_errors == []
    assert "walrus" in json.dumps(claude.api.turns[-1]) and len(claude.transcripts) == 2
    assert history(home, agent, project) == [] and home.files_holding("walrus") == []
    assert "walrus" not in repr(server.requests)
