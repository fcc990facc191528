"""Odd files and left-overs are read, named or removed."""

import os

import pytest

from ovmem.errors import StoreError
from tests.harness.gateway import wait_until

FILE = ".openviking/memory/MEMORY.md"


@pytest.mark.parametrize(
    ("content", "notes"),
    [
        (
            "# Memory\r\r## Port\rIt is 6543.\r\r---\r\r## Deploy\rWith Nomad.\r",
            {"Port": "It is 6543.", "Deploy": "With Nomad."},
        ),
        (
            "# Deploy with Nomad\n# Use tabs\n",
            {"Deploy with Nomad": "Deploy with Nomad", "Use tabs": "Use tabs"},
        ),
        ("# Port\nIt is 6543.\n\n# Deploy\nWith Nomad.\n", {"Port": "It is 6543.", "Deploy": "With Nomad."}),
        ("# Memory\n\n# Use tabs", {"Use tabs": "Use tabs"}),
        ("# Memory\n", {}),
        ("# Shop\n\n## Build\nRun:\n# as root\nmake\n", {"Build": "Run:\n# as root\nmake"}),
    ],
)
def test_notes_are_read_whatever_their_line_ends_and_headings(home, agent, project, content, notes):
    home.write(FILE, "").write_bytes(content.encode())
    session = agent.session(project)

    id = session.store("Another.", scope="global")
    session.text("memory_forget", id=id)

    assert {memory["title"]: memory["text"] for memory in session.memories()} == notes


@pytest.mark.parametrize("link", [".openviking/memory", FILE, ".openviking/memory/projects"])
def test_a_storage_link_that_leads_nowhere_is_named(home, agent, project, link):
    (home.path / link).parent.mkdir(parents=True)
    (home.path / link).symlink_to(home.path / "unmounted/memory")
    session = agent.session(project)

    health = session.text("memory_health")

    assert "needs attention" in health and "unmounted/memory, which is missing" in health
    with pytest.raises(StoreError, match="which is missing"):
        session.store("Deploy with Nomad.", scope="global" if link == FILE else "project")
    assert not (home.path / "unmounted").exists()


def test_a_month_old_conversation_file_is_removed(home):
    old, recent = (
        home.write(f".openviking/state/conversations/{name}.json", {}) for name in ("old", "recent")
    )
    os.utime(old, (0, 0))

    home.serve().tools()

    wait_until(lambda: not old.exists())
    assert recent.exists()


@pytest.mark.parametrize("turns", [0, 1])
def test_sync_does_not_report_an_outage_that_is_over(home, agent, project, server, turns):
    server.stop()
    session = agent.session(project)
    session.hook("UserPromptSubmit", prompt="Where is the staging database?")
    for _ in range(turns):
        session.turn("We decided on Nomad.")
    assert "Cannot reach" in home.run("status").stdout
    server.start()

    done = home.run("sync")

    assert done.returncode == 0 and "Memory works." in done.stdout and "Cannot reach" not in done.stdout
