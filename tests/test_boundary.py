"""A session stays in its project, and sends nothing when we cannot tell whether it may."""

import shutil
import subprocess

import pytest

from ovmem.config import bypass, ids
from tests.harness.agent import Agent
from tests.harness.gateway import context_of

SHOP = "example.com-acme-shop"
TEAM_FILE = ".openviking/config.json"


@pytest.fixture(params=["worktree removed", "folder renamed"])
def doomed(request, home, project):
    """A checkout of the project, and a function that takes it away."""
    if request.param == "folder renamed":
        return project, lambda: project.rename(project.with_name("renamed"))

    def git(*arguments):
        who = ["-c", "user.name=t", "-c", "user.email=t@example.com"]
        subprocess.run(["git", *who, *arguments], cwd=project, env=home.env, check=True, capture_output=True)

    tree = project.with_name("shop-fix")
    git("commit", "--allow-empty", "-m", "first")
    git("worktree", "add", tree)
    return tree, lambda: git("worktree", "remove", "--force", tree)


def peers(server):
    return {message.get("peer_id") for session in server.sessions.values() for message in session.messages}


def test_a_session_keeps_its_project_when_its_folder_vanishes(home, agent, server, doomed):
    folder, vanish = doomed
    session = agent.session(folder)
    session.turn("Look at the invoice rounding.")
    vanish()

    session.turn("Remember this: staging listens on port 6543.")
    session.store("Deploy with Nomad.")
    cleared = agent.session(folder)
    cleared.turn("Now the ledger.")
    session.transcript.turn("One more thing about refunds.")
    shutil.rmtree(home.openviking / "state")
    with Agent(home) as another_process:
        another_process.session(folder, session.transcript).hook("SessionEnd")

    assert len(agent.sync(server)) == 3 and peers(server) == {SHOP}
    assert [memory["peer"] for memory in session.memories(scope="all")] == [SHOP, SHOP]
    assert {entry["peer"] for entry in session.call("memory_diary", scope="all").data["memories"]} == {SHOP}
    assert context_of(agent.session(home.project("blog")).prompt("What did we do about port 6543?")) == ""


@pytest.mark.parametrize(
    "off", [{"capture": {"enabled": False}}, {"bypass": {"session_patterns": ["**/shop*"]}}]
)
def test_capture_does_not_come_on_because_the_folder_vanished(home, agent, server, doomed, off):
    folder, vanish = doomed
    home.write(folder / TEAM_FILE, {"version": 1} | off)
    session = agent.session(folder)
    session.turn("zebra one")
    vanish()

    session.turn("zebra two")
    agent.session(folder).turn("zebra three")
    with Agent(home) as another_process:
        another_process.session(folder, session.transcript).turn("zebra four")

    assert agent.sync(server) == [] and home.files_holding("zebra") == []


def test_capture_follows_a_file_that_is_edited_but_not_one_that_is_gone(home, agent, server, project):
    file = home.write(project / TEAM_FILE, {"version": 1, "capture": {"enabled": False}})
    session = agent.session(project)
    session.turn("first")
    file.unlink()  # As a checkout of another branch does.
    session.turn("second")
    home.write(file, {"version": 1})
    session.turn("third")

    assert agent.sync(server) == ["third"]


def test_a_session_whose_folder_was_never_seen_is_kept_here_and_not_sent(home, agent, server):
    agent.session(home.path / "gone").turn("Look at the invoice rounding.")

    assert agent.sync(server) == [] and not server.seen("/search/find")
    assert home.files_holding("invoice rounding")


@pytest.mark.parametrize("name", ["", "letters"])
def test_a_folder_with_no_repository_is_a_project_of_its_own(home, agent, server, project, name):
    (folder := home.path / name).mkdir(exist_ok=True)
    session = agent.session(folder)
    session.turn("Draft my resignation letter.")
    session.turn("Remember this: my resignation is due in May.")
    session.store("Answer in British English.", type="preference", scope="global")

    assert agent.sync(server) and peers(server) == {ids.from_path(str(folder))}
    given = context_of(agent.session(project).prompt("What did we say about my resignation last time?"))

    assert "British" in given and "resignation" not in given
    assert "due in May" in context_of(agent.session(folder).prompt("When is my resignation due?"))


@pytest.mark.parametrize(
    "broken",
    [
        '{"version":1,"capture":{"enabled":false},}',
        '{"capture":{"enabled":false}}',
        '{"version":1,"capture":{"enabled":"nope"}}',
        '{"version":1,"capture":false}',
        '{"version":1,"capture":{"enable":false}}',
        '{"version":1,"Capture":{"Enabled":false}}',
        '{"version":1,"bypass":{"session_patterns":{"a":1}}}',
    ],
)
@pytest.mark.parametrize(("enabled", "sent"), [(True, ["zebra one", "zebra two"]), (False, [])])
def test_turns_are_held_while_a_projects_file_is_unreadable(
    home, agent, server, project, broken, enabled, sent
):
    file = home.write(project / TEAM_FILE, broken)
    session = agent.session(project)

    first, second = session.turn("zebra one"), session.turn("zebra two")
    session.hook("SessionEnd")

    assert str(file) in first["systemMessage"] and "held" in first["systemMessage"] and second == {}
    assert agent.sync(server) == [] and home.files_holding("zebra") == []
    assert not any(b"zebra" in request.body for request in server.requests)
    home.write(file, {"version": 1, "capture": {"enabled": enabled}})
    assert agent.sync(server) == sent


@pytest.mark.parametrize("bad", [["s/(unclosed/X/g"], ["not a rule"], 7])
def test_turns_are_held_while_a_capture_filter_is_unusable(home, agent, server, project, bad):
    home.connect(server, captureFilters=bad)
    session = agent.session(project)
    assert "captureFilters" in session.turn("Call customer: Acme today")["systemMessage"]
    assert agent.sync(server) == []

    home.connect(server, captureFilters=[r"s/(?<=customer:\s*)\w+/X/g"])

    assert agent.sync(server) == ["Call customer: X today"] and home.files_holding("Acme") == []


@pytest.mark.parametrize("pattern", ["~/link/shop", "~/link/**", "~/link/sh*", "~/link/shop/"])
def test_a_bypass_pattern_may_be_written_through_a_link(home, agent, server, project, pattern):
    (home.path / "link").symlink_to(project.parent)
    home.connect(server, bypassSessionPatterns=[pattern])

    agent.session(project).turn("zebra")

    assert agent.sync(server) == [] and home.files_holding("zebra") == []


@pytest.mark.parametrize(("system", "bypassed"), [("darwin", True), ("win32", True), ("linux", False)])
def test_a_bypass_pattern_ignores_case_where_the_system_does(monkeypatch, project, system, bypassed):
    import re2  # noqa: F401 - loaded as this system's.

    monkeypatch.setattr("sys.platform", system)

    assert bypass.matches(("**/Code/SHOP",), "s", str(project), {}) == bypassed


def test_a_tool_call_belongs_to_the_session_that_makes_it(home, agent, project):
    session, blog = agent.session(project), {"session_id": "other", "cwd": str(home.project("blog"))}
    session.prompt("Look at the invoices.")
    session.hook("UserPromptSubmit", prompt="Look at the posts.", **blog)
    session.hook("PreToolUse", tool_name="mcp__plugin_ovmem_memory__memory_store", tool_use_id="t1", **blog)

    unannounced = session.call("memory_store", text="Deploy with Nomad.")
    announced = session.call("memory_store", meta={"claudecode/toolUseId": "t1"}, text="Posts are Markdown.")

    assert [each.data["memory"]["peer"] for each in (unannounced, announced)] == [
        SHOP,
        "example.com-acme-blog",
    ]
