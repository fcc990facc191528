"""What a released version stored opens whole."""

import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from ovmem.config import ids
from tests.harness.gateway import context_of

RELEASED = Path(__file__).with_name("released-0.1.0")
BACKLOG = ["We decided on Nomad.", "Invoices round half to even.", "Draft my resignation letter."]
KILLED_IN = "Refunds go through the ledger."


@pytest.fixture
def outbox(home, project, server):
    def filled(file):
        return file.read_text(encoding="utf-8").replace("{HOME}", str(home.path)).replace("{URL}", server.url)

    home.connect(server, bypassSessionPatterns=["/secret/**"], injection={"diaryLookbackDays": 365})
    shutil.copytree(RELEASED / "memory", home.openviking / "memory")
    for file in (RELEASED / "transcripts").iterdir():
        home.write(f".claude/projects/project/{file.name}", filled(file))
    asked = {"version": 1, "recall": {"peer_scope": "all"}, "bypass": {"session_patterns": ["!reset"]}}
    home.write(project / ".openviking/config.json", asked)
    name = ids.digest(f"remote:example.com/acme/shop {project}")
    home.write(f".openviking/ovmem/trusted/{name}.json", filled(RELEASED / "trusted.json"))
    with closing(sqlite3.connect(home.openviking / "ovmem/outbox.sqlite", isolation_level=None)) as db:
        db.executescript(filled(RELEASED / "outbox.sql"))
        yield db


def test_a_home_of_0_1_0_opens_whole(outbox, agent, project, server):
    assert agent.sync(server) == [*BACKLOG, KILLED_IN]

    session = agent.session(project)
    memories = {each["title"]: each for each in session.memories()}
    port = memories["Staging port"]
    assert (port["type"], port["tags"], port["peer"]) == (
        "decision",
        ("db", "ports"),
        "example.com-acme-shop",
    )
    assert memories["Answer in British English."]["peer"] is None
    assert sum("/notes/" in uri for uri in server.memories) == 2
    diary = session.text("memory_diary", date="2027-01-02", scope="all")
    assert all(diary.count(f"Asked: {text}") == 1 for text in [*BACKLOG, KILLED_IN])
    assert "Ended: The ledger has them." in diary
    assert "resignation" not in session.text("memory_diary", date="2027-01-02", scope="project")
    assert "resignation" not in context_of(session.prompt("hi"))
    config = agent.app.context(str(project)).config
    assert [change.held for change in config.changes] == [False, False]
    assert (config.settings.recall_peer_scope, config.settings.bypass_session_patterns) == ("all", ())
    waiting = agent.app.outbox.unsummarised.of("cc-33333333-cccc-4ccc-8ccc-333333333333")
    assert waiting[0].text == f"User: {KILLED_IN}"


@pytest.mark.parametrize("digest", [{"from_the_future": 1}, {"asked": 3, "started": []}, ["no object"]])
def test_a_digest_that_cannot_be_read_holds_up_no_delivery(outbox, agent, server, digest):
    outbox.execute("UPDATE sessions SET digest = json_patch(digest, ?)", (json.dumps(digest),))

    assert agent.sync(server) == [*BACKLOG, KILLED_IN]


def test_one_session_that_cannot_be_finished_holds_up_no_other(home, agent, project, server):
    broken, sound = agent.session(project), agent.session(project)
    broken.prompt("first")
    sound.prompt("second")
    agent.app.outbox.run("UPDATE sessions SET host = 'gone' WHERE name = ?", broken.name)

    assert agent.sync(server) == ["second"]
    assert "unexpected error" in agent.app.notices[0]
