"""What an export carries to another computer."""

import pytest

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
