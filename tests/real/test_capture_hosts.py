"""With the real hosts: what a turn leaves in the history, and what it leaves when it is off the record."""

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


def test_a_fork_of_a_paused_session_keeps_nothing(claude, home, agent, project):
    claude.ask("pause memory", cwd=project)
    claude.ask("What about the walrus?", "--continue", "--fork-session", cwd=project)

    assert history(home, agent, project) == [] and home.files_holding("walrus") == []
