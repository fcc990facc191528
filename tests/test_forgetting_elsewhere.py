"""What one computer forgot stays gone on another, which has the same transcripts."""

import os
import time

import pytest

from tests.harness.gateway import wait_until
from tests.harness.home import Home
from tests.harness.synced import Computer

RULE = "From now on sign releases with the walrus key."
NOTE = "The walrus safe opens with 4711."
KEPT = "From now on keep functions short."


@pytest.fixture
def old(home, start_standin):
    with Computer(home, server := start_standin()) as computer:
        computer.server = server
        for prompt in (RULE, f"Remember this: {NOTE}"):
            computer.chat.turn(prompt)
        computer.chat.hook("SessionEnd")
        computer.sync()
        yield computer


@pytest.fixture
def new(old, tmp_path):
    """It has the old computer's transcripts, and has never synced."""
    with Home(tmp_path / "new") as home, Computer(home, old.server) as computer:
        said = old.chat.transcript.path
        text = said.read_text(encoding="utf-8").replace(str(old.home.path), str(home.path))
        os.utime(home.write(said.relative_to(old.home.path), text), (1, 1))
        yield computer


def run(computer, *arguments):
    done = computer.home.command(*arguments, cwd=computer.project)
    assert done.returncode == 0, done.stderr


def forget(computer, what):
    if what == "session":
        run(computer, "forget", "--session", computer.chat.name, "--yes")
    else:
        run(computer, "forget", *(memory.id for memory in computer.memories()), "--yes")
    computer.sync()


@pytest.mark.parametrize("what", ["memories", "session"])
def test_what_an_import_stored_before_the_first_sync_goes_with_that_sync(old, new, what):
    run(new, "import", "--local")
    assert len(new.memories()) == 2

    forget(old, what)

    assert new.sync() == [] == old.sync()
    assert new.home.files_holding("walrus") == []


@pytest.mark.parametrize("what", ["memories", "session"])
def test_an_import_sends_back_nothing_that_was_forgotten(old, new, what):
    forget(old, what)

    run(new, "import", "--yes")

    assert new.sync() == [] == old.sync()
    assert new.home.files_holding("walrus") == []


def test_an_import_stores_no_second_copy_of_what_the_server_has(old, new):
    run(new, "import", "--yes")

    assert new.sync() == [RULE, NOTE] == old.sync()


def test_a_rule_that_was_replaced_elsewhere_does_not_stay_in_force(old, new):
    run(new, "import", "--local")
    [rule] = (memory for memory in old.memories() if memory.text == RULE)

    old.chat.store(KEPT, replaces=rule.id)
    old.sync()

    assert {*new.sync()} == {KEPT, NOTE}


def test_a_forgotten_sessions_diary_entry_goes_where_the_date_is_ahead_of_utc(old, new):
    new.home.run("import", "--local", cwd=new.project, env={"TZ": "EAST-23:59"})
    assert "walrus" in new.chat.text("memory_diary", date="2020-01-01..2099-01-01")

    forget(old, "session")
    new.home.run("sync", cwd=new.project, env={"TZ": "EAST-23:59"})

    assert not any("<!-- id:" in file.read_text(encoding="utf-8") for file in new.folder.rglob("*.md"))


def test_a_rule_that_was_said_again_since_stays(old, tmp_path):
    forget(old, "memories")
    forgotten_s = time.time()
    wait_until(lambda: int(time.time()) > forgotten_s)  # The history has whole seconds.
    with Home(tmp_path / "new") as other, Computer(other, None) as new:
        new.chat.turn(RULE)
        other.connect(old.server)

        run(new, "sync")

        assert [memory.text for memory in new.memories()] == [RULE]
