"""The diary's files: one entry a session, by project, folded into months."""

from datetime import date, datetime, timedelta

import pytest

from ovmem.errors import InputError
from ovmem.model import View
from ovmem.recall.ranking import rank
from ovmem.store import Store

SHOP = View(("shop",))
ALL = View(everything=True)
MARCH = datetime(2026, 3, 5, 9, 30)


@pytest.fixture
def store(tmp_path):
    return Store(tmp_path / "memory", tmp_path / "four-mem", tmp_path / "data", None)


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "memory" / "diary"


def day(store, date="2026-03-05", view=SHOP):
    return [(memory.title, memory.text) for memory in store.diary.day(date, view)]


def test_a_session_has_one_entry_which_is_replaced_in_place(store, folder):
    store.diary.write("one", "shop", MARCH, "Ports", "First")
    store.diary.write("two", "shop", MARCH.replace(hour=11), "Taxes", "Other")
    before = (folder / "2026-03-05.md").read_bytes()

    store.diary.write("one", "shop", MARCH, "Ports", "Then\n---\n## more")

    assert day(store) == [("09:30 — Ports", "Then\n---\n## more"), ("11:30 — Taxes", "Other")]
    assert (folder / "2026-03-05.md").read_bytes() == before.replace(b"First", b"Then\n\\---\n\\## more")


def test_an_entry_belongs_to_its_project_and_is_searchable_there(store):
    store.diary.write("one", "shop", MARCH, "Kerberos", "Asked about tickets")

    assert [item.memory.origin for item in rank(store, "kerberos", SHOP, limit=6)] == ["diary"]
    assert rank(store, "kerberos", View(("fleet",)), limit=6) == day(store, view=View(("fleet",))) == []
    assert store.entries(SHOP) == []


def test_a_note_typed_under_an_entry_belongs_to_that_project(store, folder):
    store.diary.write("one", "shop", MARCH, "Ports", "First")
    with (folder / "2026-03-05.md").open("a", encoding="utf-8") as file:
        file.write("\n## 10:00 — Call\nWith the bank\n")

    assert day(store)[1] == ("10:00 — Call", "With the bank")
    assert day(store, view=View(("fleet",))) == []


def test_four_mems_diary_shows_only_when_all_is_asked_for(store, tmp_path):
    path = tmp_path / "four-mem" / "diary" / "2026-03-05.md"
    path.parent.mkdir(parents=True)
    text = "# 2026-03-05 — Diary\n\n## 09:00 — Session Activity\n\n### Topics\n- ports\n\n---\n\n"
    path.write_text(text, encoding="utf-8")

    store.diary.compact(1, date(2027, 1, 1))
    store.diary.scrub("ports", None)

    assert day(store) == []
    assert day(store, view=ALL) == [("09:00 — Session Activity", "### Topics\n- ports")]
    assert path.read_text(encoding="utf-8") == text


@pytest.mark.parametrize("given", ["../../MEMORY", "2026-13-01", "", "2026-03-05/.."])
def test_a_date_that_is_none_is_refused(store, given):
    with pytest.raises(InputError, match="YYYY-MM-DD"):
        store.diary.day(given, ALL)


def test_recent_entries_come_newest_first(store):
    for days in (9, 1, 0):
        store.diary.write(f"s{days}", "shop", datetime.now() - timedelta(days), "Work", f"{days} days ago")

    assert [memory.text for memory in store.diary.recent(SHOP, 3)] == ["0 days ago", "1 days ago"]


def test_compaction_folds_old_days_into_months_and_loses_no_text(store, folder):
    store.diary.write("one", "shop", MARCH, "Ports", "First")
    store.diary.write("new", "shop", datetime(2026, 3, 30), "Recent", "Stays")
    (folder / "2026-03-06.md").write_text("Loose words\n\n## Typed\nBy hand", encoding="utf-8")
    (folder / "2026-03-07.md").write_bytes(b"caf\xe9")
    before = day(store), day(store, "2026-03-06", ALL)

    store.diary.compact(10, date(2026, 4, 1))

    assert sorted(path.name for path in folder.iterdir()) == ["2026-03-07.md", "2026-03-30.md", "2026-03.md"]
    assert (day(store), day(store, "2026-03-06", ALL)) == before
    assert day(store, "2026-03-06") == []


def test_compaction_that_was_cut_short_doubles_nothing(store, folder):
    store.diary.write("one", "shop", MARCH, "Ports", "First")
    data = (folder / "2026-03-05.md").read_bytes()
    store.diary.compact(10, date(2026, 4, 1))
    (folder / "2026-03-05.md").write_bytes(data)

    store.diary.compact(10, date(2026, 4, 1))

    assert day(store) == [("09:30 — Ports", "First")]


def test_a_session_resumed_after_compaction_keeps_its_one_entry(store):
    store.diary.write("one", "shop", MARCH, "Ports", "First")
    store.diary.compact(10, date(2026, 4, 1))

    store.diary.write("one", "shop", MARCH, "Ports", "Later")

    assert day(store) == [("09:30 — Ports", "Later")]


def test_scrubbing_drops_only_the_lines_that_repeat_the_text(store):
    fact = "The staging database port is 6543 behind the bastion"
    text = f"- Remember: {fact.upper()}.\n- Asked: the staging database port is 65…\n- Fixed the build"
    store.diary.write("one", "shop", MARCH, fact, text)
    store.diary.write("two", "fleet", MARCH, "Theirs", fact)

    store.diary.scrub(fact, "shop")

    assert day(store) == [("09:30 — (forgotten)", "- Fixed the build")]
    assert day(store, view=View(("fleet",))) == [("09:30 — Theirs", fact)]
