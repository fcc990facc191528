"""The diary's files: one entry a session, by project, folded into months."""

from datetime import date, datetime, timedelta

import pytest

from ovmem.model import Kind, View
from ovmem.recall.ranking import rank
from ovmem.store import Store
from tests.harness.diary import write

SHOP = View(("shop",))
ALL = View(everything=True)
MARCH = datetime(2026, 3, 5, 9, 30)


@pytest.fixture
def store(tmp_path):
    return Store(tmp_path / "memory", tmp_path / "four-mem", tmp_path / "data", None, tmp_path / "history")


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "memory" / "diary"


def day(store, when="2026-03-05", view=SHOP):
    found = store.diary.between(date.fromisoformat(when), date.fromisoformat(when), view)
    return [(memory.title, memory.text) for memory in found]


def test_a_session_has_one_entry_which_grows_in_place(store):
    write(store, "one", "shop", MARCH, "Ports")
    write(store, "two", "shop", MARCH.replace(hour=11), "Taxes")

    for _ in range(2):
        write(store, "one", "shop", MARCH, "Then\n---\n## more", "Moved.", history=True)

    grown = "- Asked: Ports\n- Asked: Then --- ## more\n- Ended: Moved.\n- History: ovmem sessions one"
    assert day(store) == [("09:30 — Ports", grown), ("11:30 — Taxes", "- Asked: Taxes")]


def test_a_hand_edit_outlasts_the_next_turn(store, folder):
    write(store, "one", "shop", MARCH, "Log in as zebra", "Logged in as zebra.")
    file = folder / "2026-03-05.md"
    file.write_text(
        file.read_text("utf-8").replace("zebra", "X").replace("\n\n---", "\nMy note\n---"), "utf-8"
    )

    write(store, "one", "shop", MARCH, "Log in as zebra", "Logged in as zebra.")
    write(store, "one", "shop", MARCH, "Next the billing tests")

    text = "- Asked: Log in as X\n- Ended: Logged in as X.\nMy note\n- Asked: Next the billing tests"
    assert day(store) == [("09:30 — Log in as X", text)]


@pytest.mark.parametrize(
    "farewell",
    [
        "You're welcome!",
        "You're welcome! Happy coding, and feel free to reach out whenever another puzzling question "
        "about invoices, rounding or currencies appears in this lovely project.",
    ],
)
def test_an_entry_keeps_its_conclusions_and_not_a_farewell(store, farewell):
    cause = "Totals drifted because each invoice line was rounded before summing; cents are integers now."
    cure = "The nightly export reads the replica, which lags; it takes a snapshot of the primary instead."
    for prompt, reply in (("Why do totals drift?", cause), ("And the export?", cure), ("thanks!", farewell)):
        write(store, "one", "shop", MARCH, prompt, reply)

    [(_, text)] = day(store)

    assert cause in text and cure in text and "welcome" not in text


def test_a_continued_session_counts_under_the_day_of_its_last_turn(store):
    was_on = write(store, "one", "shop", MARCH, "Ports")
    store.diary.compact(10, date(2026, 4, 1))

    assert write(store, "one", "shop", datetime(2026, 4, 2, 8, 0), "Taxes", was_on=was_on) == "2026-04-02"

    assert day(store) == []
    assert day(store, "2026-04-02") == [("08:00 — Ports", "- Asked: Ports\n- Asked: Taxes")]


def test_an_entry_with_no_project_is_no_projects_news(store):
    write(store, "one", None, MARCH, "Draft my resignation letter")

    assert day(store) == [] and len(day(store, view=ALL)) == len(day(store, view=View())) == 1


def test_an_entry_belongs_to_its_project_and_is_searchable_there(store):
    write(store, "one", "shop", MARCH, "Kerberos", "Asked about tickets")

    assert [item.entry.origin for item in rank(store, "kerberos", SHOP, limit=6)] == ["diary"]
    assert rank(store, "kerberos", View(("fleet",)), limit=6) == day(store, view=View(("fleet",))) == []
    assert store.entries(SHOP) == []


def test_a_note_typed_under_an_entry_belongs_to_that_project(store, folder):
    write(store, "one", "shop", MARCH, "Ports", "First")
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
    store.diary.edit_all(["ports"], lambda account, _: account.clear())

    assert day(store) == []
    assert day(store, view=ALL) == [("09:00 — Session Activity", "### Topics\n- ports")]
    assert path.read_text(encoding="utf-8") == text


def test_recent_entries_come_newest_first(store):
    for days in (9, 1, 0):
        write(store, f"s{days}", "shop", datetime.now() - timedelta(days), "Work", f"{days} days ago")

    assert [memory.text for memory in store.diary.recent(SHOP, 3)] == [
        f"- Asked: Work\n- Ended: {n} days ago" for n in (0, 1)
    ]


def test_compaction_folds_old_days_into_months_and_loses_no_text(store, folder):
    write(store, "one", "shop", MARCH, "Ports", "First")
    write(store, "new", "shop", datetime(2026, 3, 30), "Recent", "Stays")
    (folder / "2026-03-06.md").write_text("Loose words\n\n## Typed\nBy hand", encoding="utf-8")
    (folder / "2026-03-07.md").write_bytes(b"caf\xe9")
    before = day(store), day(store, "2026-03-06", ALL)

    store.diary.compact(10, date(2026, 4, 1))

    assert sorted(path.name for path in folder.iterdir()) == ["2026-03-07.md", "2026-03-30.md", "2026-03.md"]
    assert (day(store), day(store, "2026-03-06", ALL)) == before
    assert day(store, "2026-03-06") == []


def test_compaction_that_was_cut_short_doubles_nothing(store, folder):
    write(store, "one", "shop", MARCH, "Ports", "First")
    data = (folder / "2026-03-05.md").read_bytes()
    store.diary.compact(10, date(2026, 4, 1))
    (folder / "2026-03-05.md").write_bytes(data)

    store.diary.compact(10, date(2026, 4, 1))

    assert day(store) == [("09:30 — Ports", "- Asked: Ports\n- Ended: First")]


def test_a_session_resumed_after_compaction_keeps_its_one_entry(store):
    write(store, "one", "shop", MARCH, "Ports", "First")
    store.diary.compact(10, date(2026, 4, 1))

    write(store, "one", "shop", MARCH, "Ports", "Later", was_on="2026-03-05")

    assert day(store) == [("09:30 — Ports", "- Asked: Ports\n- Ended: Later")]


def test_a_search_that_leaves_out_the_diary_does_not_wait_for_it_to_be_indexed(store):
    def kinds(**options):
        return [item.entry.kind for item in rank(store, "walrus parser", SHOP, limit=6, **options)]

    store.add("The walrus parser is written by hand.", peer="shop")
    write(store, "cc-1", "shop", MARCH, "Mend the walrus parser")

    assert kinds(diary=False) == [Kind.MEMORY]
    assert store.index.ask(SHOP, lambda reader: reader.size, Kind.DIARY) == 0
    assert kinds() == [Kind.MEMORY, Kind.DIARY]
    assert kinds(diary=False) == [Kind.MEMORY]
