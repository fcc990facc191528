"""What an export carries to another computer."""

from dataclasses import replace

import pytest

from ovmem.model import Message, Speaker
from ovmem.store.history import EVERYTHING
from tests.harness.agent import Agent
from tests.harness.home import Home


@pytest.fixture
def other(tmp_path, cleanup):
    """An agent on a new computer."""
    return cleanup.enter_context(Agent(cleanup.enter_context(Home(tmp_path / "other"))))


def test_what_is_muted_stays_muted_on_another_computer(tmp_path, agent, other, ovmem):
    uri = "viking://user/memories/entities/my cat.md"
    here, there = (each.app.context().store.history for each in (agent, other))
    for id in ("0000000a", "0000000b", uri):
        here.mute(id)
    here.unmute("0000000b")
    there.mute("0000000c")

    ovmem("export", tmp_path / "all.zip")
    ovmem("import", tmp_path / "all.zip", at=other.home)

    assert here.muted() == {"0000000a", uri} and there.muted() == {"0000000a", "0000000c", uri}
    assert there.forgotten() == set()


@pytest.mark.parametrize("way", ["zip", "merge"])
def test_every_field_of_a_memory_and_an_exchange_travels(tmp_path, home, project, agent, other, ovmem, way):
    here, peer = agent.app.context().store, "example.com-acme-shop" if way == "zip" else "old-name"
    fields = {"forbids": ("npm install", "a,b --> c"), "corrects": ("0000000b",), "turn": "0000000a"}
    here.add("Never use npm.", type="preference", tags=["muted"], peer=peer, **fields)
    place = {
        "at": "2026-03-01T10:00:00Z",
        "turn": "0000000a",
        "branch": "fix/it now",
        "worktree": "/code/w t",
    }
    messages = [
        Message("", Speaker.USER, "Fix it", typed=False, **place),
        Message("", Speaker.PLAN, "1. Look", **place),
        Message("", Speaker.SUCCESS, "", command="make", **place),
        Message("", Speaker.COMMIT, "Fix it", ref="c93e1f4", **place),
        Message("", Speaker.PULL_REQUEST, "Fix it", ref="https://example.com/pull/4", **place),
        Message("", Speaker.REWIND, "", **place),
    ]
    here.history.add(peer, "cc-1", messages)
    [memory], [exchange] = here.entries(EVERYTHING), here.history.exchanges("cc-1")

    if way == "zip":
        ovmem("export", tmp_path / "all.zip")
        ovmem("import", tmp_path / "all.zip", at=other.home)
    else:
        ovmem("workspace", "merge", peer)

    there, moved = (other if way == "zip" else agent).app.context().store, {"peer": "example.com-acme-shop"}
    assert [replace(each, source="") for each in there.entries(EVERYTHING)] == [
        replace(memory, source="", **moved)
    ]
    [arrived] = there.history.exchanges("cc-1")
    assert replace(arrived, source="") == replace(exchange, source="", **moved) and len(arrived.messages) == 6
    assert (memory.forbids, memory.corrects) == (fields["forbids"], fields["corrects"])


@pytest.mark.parametrize("original", ["there", "gone"])
@pytest.mark.parametrize("what", ["exchange", "session", "rule"])
@pytest.mark.parametrize("way", ["zip", "sync"])
def test_a_fork_brings_nothing_forgotten_to_a_new_computer(
    request, tmp_path, home, project, agent, other, ovmem, way, what, original
):
    server = request.getfixturevalue("server") if way == "sync" else None
    session = agent.session(project)
    session.prompt("Fix the ledger. And please don't use walruslint in our tests.")
    session.store("Never use walruslint in tests.", type="preference")
    session.stop("Fixed. Understood: no walruslint in tests.")
    session.turn("Now the refunds")
    fork = session.transcript.fork()
    fork.turn("Only in the fork")
    session.hook("SessionEnd")
    which = {
        "exchange": [agent.app.outbox.turns.of(session.name)[0]],
        "session": ["--session", session.name],
        "rule": [session.memories()[0]["id"]],
    }
    ovmem("forget", *which[what], "--yes")

    there = other.home.project("shop")
    if server:
        other.home.connect(server)
        assert [ovmem("sync", at=each).exit_code for each in (home, other.home)] == [0, 0]
    else:
        ovmem("export", tmp_path / "all.zip")
        ovmem("import", tmp_path / "all.zip", at=other.home)
    for transcript in [fork, session.transcript] if original == "there" else [fork]:
        text = transcript.path.read_text(encoding="utf-8").replace(str(project), str(there))
        other.home.write(f".claude/projects/shop/{transcript.path.name}", text)
    assert ovmem("import", "--yes", at=other.home, cwd=there).exit_code == 0

    def holds(text):
        return any(other.home.openviking in path.parents for path in other.home.files_holding(text))

    assert not holds("walruslint") and other.session(there).memories() == [] and holds("Only in the fork")
    assert (holds("Fix the ledger"), holds("Now the refunds")) == (what == "rule", what != "session")
    assert not server or "walruslint" not in str([each.texts for each in server.sessions.values()][1:])
