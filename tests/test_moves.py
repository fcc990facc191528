"""A project that changes its origin, its name or its place, and ``ovmem workspace merge``."""

import shutil

import pytest

from ovmem.config import ids
from ovmem.errors import InputError
from ovmem.memories import merging
from tests.harness.git import git

OLD, NEW = "example.com-acme-shop", "example.com-acme-store"
NEW_URL = "git@example.com:acme/store.git"
FACT = "Invoices round half to even."
PROMPT = "How do invoices round?"


def texts(agent, folder):
    return [memory["text"] for memory in agent.session(folder).memories()]


def notice(agent, folder):
    return agent.session(folder).prompt(PROMPT).get("systemMessage", "")


def merge(agent, folder, peer):
    return agent.portal.call(merging.merge, agent.app.context(str(folder)), peer)


@pytest.fixture
def shop(agent, project):
    agent.session(project).store(FACT)
    return project


def test_a_new_origin_keeps_the_memories_in_every_clone_and_says_nothing(agent, home, shop):
    git(shop, "remote", "set-url", "origin", "git@example.com:acme/between.git")
    assert texts(agent, shop) == [FACT]
    git(shop, "remote", "set-url", "origin", NEW_URL)

    assert texts(agent, shop) == texts(agent, home.project("fresh", NEW_URL)) == [FACT]
    assert "merge" not in notice(agent, shop)


@pytest.mark.parametrize("name", ["shop", "商店"])
def test_a_folder_keeps_its_memories_through_a_rename_git_init_an_origin_and_a_move(agent, home, name):
    folder = home.path / "draft"
    folder.mkdir()
    agent.session(folder).store(FACT)
    folder = folder.rename(home.path / name)
    assert texts(agent, folder) == [FACT]
    agent.session(folder).store("Refunds take five days.")
    git(folder, "init")
    git(folder, "remote", "add", "origin", NEW_URL)

    assert sorted(texts(agent, folder.rename(home.path / "moved"))) == [FACT, "Refunds take five days."]


def test_a_renamed_repository_keeps_its_memories_from_a_new_one_with_its_old_name(agent, home):
    first = home.project("app", origin=None)
    agent.session(first).store(FACT)
    renamed = first.rename(first.with_name("app-old"))
    assert texts(agent, renamed) == [FACT]

    agent.session(home.project("app", origin=None)).store("Another project's.")

    assert (texts(agent, renamed), texts(agent, first)) == ([FACT], ["Another project's."])


def test_git_init_above_folders_keeps_what_was_stored_in_them(agent, home):
    (inner := home.path / "site/web").mkdir(parents=True)
    agent.session(inner).store(FACT)
    git(inner.parent, "init")

    assert texts(agent, inner.parent) == [FACT]


def fork(agent, home, shop):
    git(shop, "remote", "rename", "origin", "upstream")
    git(shop, "remote", "add", "origin", NEW_URL)


def second_clone(agent, home, shop):
    texts(agent, home.project("second", "git@example.com:acme/shop.git"))
    git(shop, "remote", "set-url", "origin", NEW_URL)


def another_projects_origin(agent, home, shop):
    texts(agent, home.project("store"))
    git(shop, "remote", "set-url", "origin", NEW_URL)


def cloned_over(agent, home, shop):
    shutil.rmtree(shop)
    home.project("shop", NEW_URL)


@pytest.mark.parametrize("change", [fork, second_clone, another_projects_origin, cloned_over])
def test_in_doubt_nothing_is_followed_and_one_notice_names_the_merge(agent, home, shop, change):
    change(agent, home, shop)

    assert texts(agent, shop) == []
    assert f"`ovmem workspace merge {OLD}`" in notice(agent, shop)
    assert "merge" not in notice(agent, shop)
    assert f"`ovmem workspace merge {OLD}`" in agent.session(shop).text("memory_list")


def test_a_project_is_followed_once_its_last_clone_has_the_new_origin(agent, home, shop):
    second_clone(agent, home, shop)
    texts(agent, shop)
    git(second := shop.with_name("second"), "remote", "set-url", "origin", NEW_URL)

    assert texts(agent, second) == texts(agent, shop) == [FACT]


def test_a_repository_cloned_to_another_ones_path_does_not_read_it(agent, home):
    app = home.project("app", origin=None)
    agent.session(app).store(FACT)
    shutil.rmtree(app)

    assert texts(agent, home.project("app", NEW_URL)) == []
    assert f"merge {ids.from_path(str(app))}" in notice(agent, app)


def test_an_origin_that_changed_before_checkouts_were_recorded_gets_the_notice(agent, home, shop):
    shutil.rmtree(home.openviking / "ovmem/checkouts")  # 0.1.0 kept none.
    git(shop, "remote", "set-url", "origin", NEW_URL)

    assert f"`ovmem workspace merge {OLD}`" in notice(agent, shop)


def test_a_new_origin_still_reads_what_is_kept_under_the_path(agent, home, shop):
    home.write(f".openviking/memory/projects/{ids.from_path(str(shop))}/MEMORY.md", "From the plugin before.")
    git(shop, "remote", "set-url", "origin", NEW_URL)

    assert sorted(texts(agent, shop)) == ["From the plugin before.", FACT]


def test_an_old_id_that_holds_nothing_gets_no_notice(agent, home, project):
    texts(agent, project)
    fork(agent, home, project)

    assert "merge" not in notice(agent, project)


def test_a_running_session_keeps_its_project_and_what_it_stores_is_still_found(agent, project):
    session = agent.session(project)
    session.turn("Let us look at the invoices.")
    git(project, "remote", "set-url", "origin", NEW_URL)

    assert session.call("memory_store", text=FACT).data["memory"]["peer"] == OLD
    assert texts(agent, project) == [FACT]


def test_a_merge_joins_memories_diary_and_history_and_can_be_repeated(agent, home, shop):
    running = agent.session(shop)
    running.turn("Why does the ledger differ by a cent?", "Two places rounded differently.")
    before = agent.session(shop).memories()
    store = home.project("store")
    agent.session(store).store("Refunds take five days.")

    first = merge(agent, store, OLD)
    running.turn("And the refund report?", "It shares that code.")
    second, third = merge(agent, store, OLD), merge(agent, store, OLD)

    assert (first.memories, first.diary_entries, first.sessions, first.still_at) == (1, 1, 1, str(shop))
    assert (second.memories, second.sessions, third.sessions, third.diary_entries) == (0, 1, 0, 0)
    here, there = agent.session(store), agent.session(shop)
    assert {(m["id"], m["date"], NEW) for m in before} < {
        (m["id"], m["date"], m["peer"]) for m in here.memories()
    }
    assert "ledger" in here.text("memory_diary")
    assert [e.title for e in agent.app.context(str(store)).store.history.exchanges(running.name)] == [
        "Why does the ledger differ by a cent?",
        "And the refund report?",
    ]
    assert "rounded differently" in here.text("memory_recall", query="ledger differs by a cent")
    assert there.text("memory_recall", query="ledger differs by a cent") == "No memories match."


def test_a_merge_that_was_killed_halfway_doubles_nothing(agent, home, shop):
    projects = home.openviking / "memory/projects"
    shutil.copytree(projects / OLD, projects / NEW)

    merge(agent, store := home.project("store"), OLD)

    assert texts(agent, store) == [FACT]


def test_a_merge_of_one_folder_under_two_names_loses_nothing(agent, home, shop):
    (home.openviking / "memory/projects" / NEW).symlink_to(OLD)

    with pytest.raises(InputError):
        merge(agent, home.project("store"), OLD)

    assert texts(agent, shop) == [FACT]


@pytest.mark.parametrize(
    ("peer", "cause"), [(OLD, "own id"), ("../x", "no peer id"), ("typo", "Nothing is kept")]
)
def test_a_merge_of_no_other_project_is_refused(agent, shop, peer, cause):
    with pytest.raises(InputError, match=cause):
        merge(agent, shop, peer)


def test_the_command_takes_an_id_that_starts_with_a_dash(agent, home, project):
    agent.session(home.path / "tmp").store(FACT)
    peer = ids.from_path(str(home.path / "tmp"))

    done = home.run("workspace", "merge", peer, cwd=project)

    assert done.stdout.startswith(f"Moved from {peer} into this project: 1 memory.\n"), done.stderr
    assert texts(agent, project) == [FACT]
