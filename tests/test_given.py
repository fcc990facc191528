"""The record of what the model was given, and ``ovmem why``."""

import json
import sqlite3
from contextlib import closing
from dataclasses import replace

import pytest

from ovmem.model import Kind, Shown, View
from ovmem.store import given
from ovmem.store.given import FORGOTTEN, Given, GivenLog
from tests.harness.gateway import context_of

FACT = "The staging database listens on port 6543."
QUESTION = "Which port does the staging database listen on?"
EVERYTHING = View(everything=True)

FORMAT_1 = """
PRAGMA journal_mode=WAL;
PRAGMA user_version=1804289383;
CREATE TABLE hooks (
    number INTEGER PRIMARY KEY AUTOINCREMENT, at REAL, peer TEXT, session TEXT, turn TEXT, moment TEXT,
    subject TEXT, reason TEXT, chars INTEGER, shown TEXT
);
CREATE TABLE uses (id TEXT PRIMARY KEY, last REAL, times INTEGER) WITHOUT ROWID;
CREATE TABLE days (
    day TEXT, peer TEXT, prompts INTEGER, entries INTEGER, chars INTEGER, PRIMARY KEY (day, peer)
) WITHOUT ROWID;
INSERT INTO hooks VALUES (
    NULL, unixepoch(), 'shop', 'cc-1', 't1', 'prompt', 'Old', 'ok', 9, '[["a1", "memory", "whole", 9, "why"]]'
);
INSERT INTO uses VALUES ('a1', 1, 3);
INSERT INTO days VALUES (date(), 'shop', 1, 1, 9);
"""


@pytest.fixture
def session(agent, project):
    return agent.session(project)


@pytest.fixture
def records(ovmem):
    return lambda: json.loads(ovmem("why", "--json", "--limit", 50).stdout)["hooks"]


def record(text: str, *ids: str) -> Given:
    shown = [Shown(id, Kind.MEMORY, "briefing", 1, "") for id in ids]
    return Given(1.8e9, "shop", "cc-2", "t2", "prompt", "New", "", len(text), shown, text)


def test_the_block_is_kept_as_it_was_given_though_the_memory_is_edited(session, ovmem, records):
    fact, _ = session.store(FACT), session.store("Indent with tabs.", type="preference")
    block = context_of(session.turn(QUESTION))

    ovmem("edit", fact, "--text", "It has moved to port 7000.")

    assert FACT in block and "Indent with tabs." in block and records()[-1]["text"] == block
    assert f"|   {FACT}" in ovmem("why", "--text").stdout


def test_forgetting_takes_its_entry_out_of_the_copy_and_leaves_the_rest(home, session, ovmem, records):
    fact, _ = session.store(FACT), session.store("Indent with tabs.", type="preference")
    session.turn(QUESTION)

    ovmem("forget", fact)

    copy = records()[-1]["text"]
    assert FORGOTTEN in copy and "Indent with tabs." in copy and home.files_holding("6543") == []


def test_a_turn_off_the_record_leaves_only_its_size(home, session, records):
    session.store(FACT)

    session.turn(f"Off the record: zebra. {QUESTION}")

    last = records()[-1]
    assert (last["subject"], last["text"], last["shown"], last["reason"]) == ("", "", [], "off the record")


@pytest.mark.parametrize("off", [{"autoCapture": False}, {"history": "off"}, {"bypassSession": True}])
def test_no_prompt_is_noted_where_none_may_be_kept(home, session, ovmem, off):
    home.ovcli(plugin=off)
    session.prompt("zebra crossing")

    assert "zebra" not in ovmem("why").stdout


def test_the_record_is_bounded(session, records, monkeypatch):
    monkeypatch.setattr(given, "KEPT_HOOKS", 2)

    for prompt in ("one thing", "another thing", QUESTION):
        session.turn(prompt)

    assert [each["subject"] for each in records()] == ["another thing", QUESTION]


def test_why_says_what_each_prompt_drew_and_a_memory_knows_its_use(home, agent, session, ovmem, records):
    fact, rule = session.store(FACT), session.store("Indent with tabs.", type="preference")
    block = context_of(session.turn(f"{QUESTION} DB_PASSWORD=butterfly"))
    session.turn("thanks")
    agent.session(home.project("blog")).turn("A prompt elsewhere")

    first, second = records()

    assert [(each["id"], each["level"]) for each in first["shown"]] == [(rule, "briefing"), (fact, "whole")]
    assert first["chars"] == len(block) and second["shown"] == [] and home.files_holding("butterfly") == []
    assert all(part in ovmem("why").stdout for part in (QUESTION, FACT, "a rule", "Nothing was recalled"))
    assert [each["times_shown"] for each in json.loads(ovmem("list", "--json").stdout)["memories"]] == [1, 1]


def test_a_secret_in_a_hand_typed_memory_is_masked_in_the_copy(home, session, records):
    secret = "ghp_" + "a1B2c3D4e5" * 4
    file = home.write(".openviking/memory/MEMORY.md", f"## Staging\n\n{FACT} Use {secret}\n")

    session.turn(QUESTION)

    assert FACT in records()[-1]["text"] and not any(secret in each["text"] for each in records())
    assert [each for each in home.files_holding(secret) if "given" in each.name] == [] and file.exists()


@pytest.mark.parametrize(
    ("text", "left"),
    [
        ("Rules:\n- [a1] One\n  more\n- [b2] Two\n", f"Rules:\n{FORGOTTEN}- [b2] Two\n"),
        ("Rules:\n- One\n- Two\n", f"Rules:\n{FORGOTTEN}- Two\n"),
        ("- [b2] Two\n  Later, in [a1]: One\n- [c3] Three\n", f"{FORGOTTEN}- [c3] Three\n"),
        ("Said: One\n- [b2] Two\n", FORGOTTEN),
    ],
    ids=["by its id", "by its place", "within another", "not to be located"],
)
def test_no_form_of_a_forgotten_entry_stays_in_a_copy(tmp_path, text, left):
    log = GivenLog(tmp_path)
    log.add(record(text, "a1", "b2"))

    log.forget(["a1"])

    assert [each.text for each in log.latest(EVERYTHING, 9)] == [left]


def test_an_exchange_that_is_quoted_within_another_takes_only_that_part(tmp_path):
    log, kept = GivenLog(tmp_path), record("- [b2] Two\n- [c3] Ended so\n  Last request: One\n", "b2")
    shown = [Shown(id, Kind.EXCHANGE, "briefing", size, "where") for id, size in (("c3", 9), ("a1", 0))]
    log.add(replace(kept, shown=[*kept.shown, *shown]))

    log.forget(["a1"])

    assert log.latest(EVERYTHING, 9)[0].text == f"- [b2] Two\n{FORGOTTEN}"


def test_an_entry_that_lost_a_sentence_loses_its_copies_but_not_its_records(tmp_path):
    log = GivenLog(tmp_path)
    log.add(record("- [a1] One\n- [b2] Two\n", "a1", "b2"))

    log.forget([], rewritten=["a1", "t2"])

    [kept] = log.latest(EVERYTHING, 9)
    assert (kept.text, kept.subject, len(kept.shown)) == (f"{FORGOTTEN}- [b2] Two\n", "", 2)


def test_format_1_opens_whole_and_its_forgetting_reaches_the_copies(tmp_path):
    with closing(sqlite3.connect(tmp_path / given.FILE, isolation_level=None)) as older:
        older.executescript(FORMAT_1)
        log = GivenLog(tmp_path)
        assert [each.subject for each in log.latest(EVERYTHING, 9)] == ["Old"]
        assert log.uses(["a1"])["a1"].times == 3 and log.days(EVERYTHING, "")[0].chars == 9
        log.add(record("- [a1] One\n", "a1"))

        older.execute("UPDATE hooks SET subject = '', shown = '[]'")
        older.execute(
            "INSERT INTO hooks VALUES (NULL, 1.8e9, 'shop', 'cc-1', 't3', 'prompt', '', '', 0, '[]')"
        )

    assert {each.text for each in log.latest(EVERYTHING, 9)} == {""}
