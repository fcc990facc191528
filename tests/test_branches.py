"""What is read of git's branches, with real repositories."""

import subprocess

import pytest

from ovmem.config import checkout


def git(folder, *arguments):
    user = ["-c", "user.name=A", "-c", "user.email=a@example.com"]
    subprocess.run(["git", *user, *arguments], cwd=folder, check=True, capture_output=True)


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
