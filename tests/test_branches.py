"""What is read of git's branches, and which one an exchange is on, with real repositories."""

import pytest

from ovmem.config import checkout
from tests.harness.git import git


@pytest.fixture
def repo(tmp_path):
    (repo := tmp_path / "shop").mkdir()
    git(repo, "init", "-b", "main")
    git(repo, "commit", "--allow-empty", "-m", "Start")
    return repo


def test_each_worktree_has_its_own_branch_and_a_detached_head_has_none(repo, tmp_path):
    git(repo, "worktree", "add", "-b", "fix/cart", str(tmp_path / "cart"))
    (tmp_path / "cart" / "src").mkdir()
    there = checkout.around(str(tmp_path / "cart" / "src"))

    assert (there.branch(), there.git_root) == ("fix/cart", str((tmp_path / "cart").resolve()))
    assert checkout.around(str(repo)).branch() == "main"
    git(repo, "checkout", "--detach")
    assert checkout.around(str(repo)).branch() == ""


@pytest.mark.parametrize("packed", [False, True])
def test_a_branch_is_gone_only_when_neither_this_repository_nor_a_remote_has_it(repo, tmp_path, packed):
    git(repo, "worktree", "add", "-b", "fix/cart", str(tmp_path / "cart"))
    git(repo, "update-ref", "refs/remotes/origin/fix/till", "HEAD")
    if packed:
        git(repo, "pack-refs", "--all")
    there = checkout.around(str(tmp_path / "cart"))

    names = ("main", "fix/cart", "fix/till", "fix", "till", "spike", "")
    assert [name for name in names if there.lacks_branch(name)] == ["fix", "till", "spike"]
    assert not checkout.Checkout(str(tmp_path)).lacks_branch("spike")


def places(agent, session):
    history = agent.app.context(str(session.transcript.cwd)).store.history
    return [(each.branch, each.worktree) for each in history.exchanges(session.name)]


def test_an_exchange_is_on_the_branch_that_was_checked_out_when_its_turn_ended(agent, repo):
    session = agent.session(repo)
    session.turn("Look at the cart")
    session.prompt("Fix it on a branch")
    git(repo, "checkout", "-b", "fix/cart")
    session.hook("Stop", last_assistant_message="Fixed.")
    session.transcript.assistant("Fixed.", gitBranch="main")  # The host's record is late, and lags.
    session.transcript.assistant("And tidied.", gitBranch="main")
    git(repo, "checkout", "main")
    session.hook("SessionEnd")

    assert places(agent, session) == [("main", str(repo.resolve())), ("fix/cart", str(repo.resolve()))]


def test_an_imported_exchange_has_the_branch_of_its_time_even_if_its_worktree_is_gone(home, agent, repo):
    (repo / "src").mkdir()
    session, gone = agent.session(repo), str(repo / "worktrees" / "spike")
    session.transcript.user("Look at the cart", gitBranch="fix/cart")
    session.transcript.assistant("Seen.", gitBranch="fix/cart", cwd=str(repo / "src"))
    session.transcript.user("Try Celery", gitBranch="spike", cwd=gone)
    session.transcript.assistant("Tried.", gitBranch="spike", cwd=gone)

    assert home.command("import", "--yes", cwd=repo).returncode == 0

    assert places(agent, session) == [("fix/cart", str(repo.resolve())), ("spike", gone)]
