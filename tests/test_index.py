"""The index: what it answers, what it reads to keep up, and how it lives beside other versions."""

import os
import shutil
import subprocess
import sys
import threading
import time
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from sqlite3 import connect

import pytest

from benchmarks.corpus import memory_file
from ovmem.errors import StoreError
from ovmem.model import View
from ovmem.store import indexing, schema
from ovmem.store.background import worker
from ovmem.store.history import History
from ovmem.store.reader import PLACE_BITS
from tests.harness.gateway import wait_until
from tests.test_history import SHOP, file_of, turn
from tests.test_store import open_store, wait_for_the_worker


@pytest.fixture
def store(tmp_path):
    wait_for_the_worker()  # An earlier test's jobs would meet this one's patches.
    return open_store(tmp_path)


@pytest.fixture
def history(store):
    return store.history


@pytest.fixture
def resident(history, tmp_path, monkeypatch):
    """As in a core that has caught up."""
    monkeypatch.setattr("ovmem.store.history.PROMPT_WAIT_S", 0.02)
    monkeypatch.setattr("ovmem.store.history_index.FOLLOW_S", 0.02)
    history.add("shop", "cc-0", turn(9, "earlier"))
    os.utime(tmp_path / "history" / "shop", (0, 0))
    history.index.start_background()
    wait_for_the_worker()
    return history


@pytest.fixture
def looked_at(monkeypatch):
    paths, stat = [], os.stat
    monkeypatch.setattr(os, "stat", lambda path, **options: paths.append(str(path)) or stat(path, **options))
    return paths


def ask(history, question, view=SHOP):
    history.refresh(view)
    return history.index.ask(view, question)


def titles(rows):
    return [row.title for row in rows]


def on_branch(branch, messages):
    return [replace(message, branch=branch) for message in messages]


def files_holding(folder, word):
    return [path for path in folder.rglob("*") if path.is_file() and word in path.read_bytes().lower()]


def test_a_posting_names_its_exchange_and_its_passage(history):
    history.add("shop", "cc-1", turn(1, "walrus", "The walrus sleeps.") + turn(2, "otter", "A walrus again."))
    history.add("blog", "cc-2", turn(3, "walrus"))

    first, second = ask(history, lambda reader: reader.of_session("cc-1"))

    assert ask(history, lambda reader: (reader.size, reader.passage_count)) == (2, 4)
    assert ask(history, lambda reader: reader.counts(["walru", "absent"])) == {"walru": 3}
    assert [divmod(n, 1 << PLACE_BITS) for n in ask(history, lambda reader: reader.holders("walru"))] == [
        (first.number, 0),
        (first.number, 1),
        (second.number, 1),
    ]
    assert ask(history, lambda reader: reader.having([["otter"], ["walru"]])) == {second.number}
    assert ask(history, lambda reader: reader.after(first)) == [second]


def test_exchanges_are_found_by_edited_file_branch_and_time(history):
    history.add("shop", "cc-1", on_branch("main", turn(1, "one", day=1, edited=("src/a b.py",))))
    history.add("shop", "cc-1", on_branch("spike", turn(2, "two", day=2, edited=("src/a b.py", "src/c.py"))))
    history.add("shop", "cc-2", on_branch("main", turn(3, "three", day=3)))

    def sessions(**narrowed):
        found = ask(history, lambda reader: reader.sessions(**narrowed))
        return [(each.name, each.title, each.exchanges, each.branch) for each in found]

    assert ask(history, lambda reader: reader.keys("@src/")) == {"@src/a b.py": 2, "@src/c.py": 1}
    assert titles(ask(history, lambda reader: reader.newest(9, keys=["@src/a b.py"]))) == ["two", "one"]
    assert titles(ask(history, lambda reader: reader.newest(9, branch="main"))) == ["three", "one"]
    assert len(ask(history, lambda reader: reader.between("2026-03-02", "2026-03-03"))) == 1
    assert ask(history, lambda reader: reader.branches()) == ["main", "spike"]
    assert sessions() == [("cc-2", "three", 1, "main"), ("cc-1", "one", 2, "spike")]
    assert sessions(branch="spike") == sessions(until="2026-03-03") == sessions(limit=1, offset=1)


@pytest.mark.parametrize(("word", "expected"), [("walru", [30, 29]), ("otter", [2, 1])])
def test_the_newest_with_a_word_are_found_whether_it_is_common_or_rare(history, word, expected):
    for day in reversed(range(1, 31)):
        history.add("shop", f"cc-{day}", turn(day, "walrus", "otter" if day < 3 else "no", day=day))

    found = ask(history, lambda reader: reader.newest(2, having=[[word]]))

    assert [int(row.id, 16) for row in found] == expected


def test_memories_are_found_by_tag_turn_and_by_what_they_forbid_and_correct(store):
    rule, _ = store.add("Never use npm", peer="shop", tags=["pinned"], forbids=["npm install"])
    news, _ = store.add("It was not DNS", peer="shop", corrects=["00000001"], turn="00000002")
    store.add("Never use yarn", peer="blog", tags=["pinned"], forbids=["yarn"])

    assert store.tagged("pinned", SHOP) == store.forbidding(SHOP) == [rule]
    assert store.correcting(["00000001", "00000007"], SHOP) == store.of_turns(["00000002"]) == [news]
    assert store.correcting([], SHOP) == store.tagged("pin", SHOP) == []


@pytest.mark.parametrize("has_worker", [False, True])
@pytest.mark.parametrize("reply", ["Done.", "A long reply. " * 3000], ids=["short", "long"])
def test_an_appended_turn_is_indexed_without_rereading_its_session(request, monkeypatch, has_worker, reply):
    history = request.getfixturevalue("resident" if has_worker else "history")
    history.add("shop", "cc-1", [message for n in range(10, 50) for message in turn(n, f"step {n}")])
    before = history.count(SHOP)
    wait_for_the_worker()  # Or it may see the file between an append and the note of it.
    hashed, page_digest = [], indexing.page_digest
    monkeypatch.setattr(indexing, "page_digest", lambda page: hashed.append(page) or page_digest(page))

    asked, answered = turn(50, "the walrus", reply)
    history.add("shop", "cc-1", [asked])
    history.add("shop", "cc-1", [answered])

    assert history.count(SHOP) == before + 1
    assert hashed
    assert not [page for page in hashed if b"step 48" in page]
    last = ask(history, lambda reader: reader.of_session("cc-1"))[-1]
    assert (last.place, history.index.read(last)) == (40, history.exchanges("cc-1")[-1])


@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
def test_a_stored_memory_is_indexed_without_rereading_its_file(store, monkeypatch, line_end):
    path = store.file_of(None)
    path.parent.mkdir()
    path.write_bytes(memory_file(range(600)).replace("\n", line_end).encode())
    os.utime(path, (1, 1))
    store.catch_up()
    hashed, page_digest = [], indexing.page_digest
    monkeypatch.setattr(indexing, "page_digest", lambda page: hashed.append(page) or page_digest(page))

    memory, _ = store.add("The walrus sleeps", type="decision")

    assert store.entries(View(), type="decision") == [memory]
    assert (store.count(View()), store.count(View(), type="fact")) == (601, 600)
    assert not [page for page in hashed if b"id:00000001 " in page]


def test_an_edit_by_hand_before_an_append_is_indexed_too(resident):
    resident.add("shop", "cc-1", turn(1, "first", "The walrus.") + turn(2, "second"))
    assert resident.count(SHOP) == 3
    path = file_of(resident)
    path.write_bytes(path.read_bytes().replace(b"walrus", b"badger"))
    os.utime(path, (1, 1))

    resident.add("shop", "cc-1", turn(3, "third"))

    assert ask(resident, lambda reader: reader.counts(["walru", "badger"])) == {"badger": 1}


def test_the_worker_finishes_an_edit_in_place_that_a_call_had_no_time_for(resident, monkeypatch):
    monkeypatch.setattr("ovmem.store.history.CALL_WAIT_S", 0)
    path = file_of(resident, "cc-0")
    path.write_bytes(path.read_bytes().replace(b"earlier", b"a walrus"))

    resident.refresh(SHOP)
    wait_for_the_worker()

    assert resident.index.ask(SHOP, lambda reader: reader.counts(["walru"])) == {"walru": 1}


def test_a_hook_does_not_wait_for_another_process_that_is_indexing(resident, tmp_path):
    History(tmp_path / "history", tmp_path / "data").add("shop", "cc-2", turn(2, "second"))

    with closing(connect(resident.index.database.path)) as other:
        other.execute("BEGIN IMMEDIATE")
        assert resident.count(SHOP, hurried=True) == 1

    wait_until(lambda: resident.count(SHOP, hurried=True) == 2)


def test_a_hook_looks_at_no_session_file_while_the_folder_is_as_it_was(resident, looked_at):
    assert resident.count(SHOP, hurried=True) == 1
    assert not [path for path in looked_at if path.endswith(".md")]


def test_a_turn_is_indexed_without_a_look_at_other_sessions(resident, looked_at):
    for number in (1, 2):
        resident.add("shop", "cc-1", turn(number, "next"))
        assert resident.count(SHOP, hurried=True) == 1 + number

    assert not [path for path in looked_at if path.endswith("cc-0.md")]


def test_our_own_turn_hides_no_other_change_to_the_folder(resident, tmp_path):
    other = History(tmp_path / "history", tmp_path / "data")

    other.add("shop", "cc-2", turn(1, "just before"))
    resident.add("shop", "cc-1", turn(2, "ours"))
    wait_until(lambda: resident.count(SHOP, hurried=True) == 3)
    resident.add("shop", "cc-1", turn(3, "ours again"))
    other.add("shop", "cc-2", turn(4, "just after"))
    wait_until(lambda: resident.count(SHOP, hurried=True) == 5)
    file_of(resident, "cc-0").unlink()
    resident.add("shop", "cc-1", turn(5, "after a deletion by hand"))

    wait_until(lambda: [each.name for each in resident.sessions(SHOP, hurried=True)] == ["cc-1", "cc-2"])
    wait_until(lambda: resident.count(SHOP, hurried=True) == 5)


def test_a_faulty_query_is_reported_and_the_index_is_kept(store):
    store.add("Staging port is 6543")
    store.catch_up()
    database = store.index.database
    generation = database.generation

    with pytest.raises(StoreError, match="no such column"):
        database.read(lambda db: db.execute("SELECT nothing_like_it FROM entries"))

    assert store.count(View()) == 1
    assert database.generation == generation


def test_an_error_in_the_background_is_reported_and_the_worker_goes_on(store, monkeypatch):
    reported = []
    monkeypatch.setattr(threading, "excepthook", lambda failure: reported.append(failure.exc_value))
    monkeypatch.setattr(store.index, "_files", lambda folder: 1 / 0)
    store.history.add("shop", "cc-1", turn(1, "first"))

    store.start_background()

    wait_for_the_worker()
    wait_until(lambda: reported)  # Python reports it after the thread has handed its jobs on.
    assert [type(error) for error in reported] == [ZeroDivisionError]


def test_two_versions_keep_their_indexes_side_by_side(tmp_path, monkeypatch):
    old = open_store(tmp_path)
    monkeypatch.setattr(schema, "VERSION", schema.VERSION + 1)
    new = open_store(tmp_path)

    for number, store in enumerate([old, new, old, new], 1):
        store.start_background()
        store.add(f"Note {number}")
        old.catch_up()
        new.catch_up()
        assert old.count(View()) == new.count(View()) == number

    wait_for_the_worker()
    assert old.index.database.generation == new.index.database.generation == 1


def indexes_of_0_2(store, text):
    """As that version names them."""
    folders = [index.database.path.parent for index in (store.index, store.history.index)]
    paths = [each.with_name(f"{each.name.removeprefix('memories-')}-v5.sqlite3") for each in folders]
    for path in paths:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    return paths


def test_another_versions_index_does_not_keep_what_is_forgotten(store, tmp_path):
    store.history.add("shop", "cc-1", turn(1, "the Zanzibar plan"))
    memory, _ = store.add("The Zanzibar plan", tags=["zanzibar"])
    indexes_of_0_2(store, "the Zanzibar plan")

    store.history.forget(["00000001"])
    store.remove(memory)

    assert files_holding(tmp_path, b"zanzibar") == []


def test_another_versions_index_is_deleted_once_it_has_long_been_unused(store):
    unused, in_use = indexes_of_0_2(store, "")
    os.utime(unused, (0, 0))

    store.start_background()

    wait_for_the_worker()
    assert (unused.exists(), in_use.exists()) == (False, True)


def test_a_session_file_in_utf_16_is_searched_and_a_faulty_one_is_named(store, history):
    history.add("shop", "cc-1", turn(1, "first") + turn(2, "the walrus"))
    history.add("shop", "cc-2", turn(3, "third"))
    wide, faulty = file_of(history), file_of(history, "cc-2")
    wide.write_bytes(wide.read_text().encode("utf-16"))
    faulty.write_bytes(faulty.read_bytes().replace(b"third", b"th\xefrd"))

    [row] = ask(history, lambda reader: reader.newest(9, having=[["walru"]]))
    history.add("shop", "cc-2", turn(4, "fourth"))

    assert history.index.read(row).title == "the walrus"
    assert [problem.partition(" is ")[0] for problem in store.problems("shop")] == [str(faulty)]
    assert store.problems("blog") == []


SAVES_VECTORS_ON_A_FULL_DISK = """
import resource, sys
from pathlib import Path
from tests.test_store import open_store

def save(db):
    db.execute("INSERT INTO vectors VALUES (1, 'model', zeroblob(80000))")
    db.execute("INSERT INTO signs VALUES (NULL, 1, 'model', 1, x'00')")

database = open_store(Path(sys.argv[1])).index.database
database.drop_log()
resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, resource.RLIM_INFINITY))
try:
    database.write(save)
finally:
    resource.setrlimit(resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
"""


@pytest.mark.skipif(os.name != "posix", reason="Only there can a process limit the size of its files.")
def test_the_index_records_no_vector_that_the_cache_did_not_get(store, tmp_path):
    store.add("Staging port is 6543")
    store.catch_up()
    command = [sys.executable, "-c", SAVES_VECTORS_ON_A_FULL_DISK, tmp_path]

    done = subprocess.run(command, cwd=Path(__file__).parents[1], capture_output=True, encoding="utf-8")

    assert "cannot be used" in done.stderr
    assert store.index.database.read(lambda db: db.execute("SELECT * FROM signs").fetchall()) == []


def test_a_refresh_that_finds_nothing_changed_does_not_open_the_index(store, history, monkeypatch):
    memory, _ = store.add("Staging port is 6543", peer="shop")
    history.add("shop", "cc-1", turn(1, "first"))
    for path in (memory.source, file_of(history).parent):
        os.utime(path, (1, 1))
    assert (store.count(SHOP), history.count(SHOP)) == (1, 1)
    monkeypatch.setattr(schema.IndexDatabase, "read", lambda *_: 1 / 0)

    assert store.refresh(diary=False) and history.refresh(SHOP, hurried=True)


@pytest.mark.parametrize("made_anew", [False, True])
def test_an_index_that_is_deleted_while_nothing_else_changes_is_filled_again(store, tmp_path, made_anew):
    memory, _ = store.add("Staging port is 6543", peer="shop")
    os.utime(memory.source, (1, 1))
    assert store.entries(SHOP) == [memory]

    shutil.rmtree(tmp_path / "data")
    if made_anew:  # By another process, which has indexed nothing yet.
        open_store(tmp_path).index.database.read(lambda db: None)

    assert store.entries(SHOP) == [memory]


def test_memories_follow_their_folder_when_it_is_renamed(store):
    memory, _ = store.add("Staging port is 6543", peer="blog")
    os.utime(memory.source, (1, 1))
    assert store.count(SHOP) == 0

    store.file_of("blog").parent.rename(store.file_of("shop").parent)

    assert store.count(SHOP) == 1


def test_a_slow_computer_still_gives_a_hook_the_turns_that_were_just_added(resident, monkeypatch):
    put = indexing.Writer.put
    monkeypatch.setattr(indexing, "OVERRUN_S", 1000)
    monkeypatch.setattr(indexing.Writer, "put", lambda *given: time.sleep(0.03) or put(*given))
    monkeypatch.setattr(worker, "submit", lambda job: None)

    resident.add("shop", "cc-1", [message for n in range(5) for message in turn(n, f"step {n}")])

    assert resident.count(SHOP, hurried=True) == 6


@pytest.mark.parametrize(("sessions", "reply"), [(100, "Done."), (1, "Long. " * 9000)], ids=["many", "long"])
def test_a_hook_leaves_a_large_change_to_the_worker(resident, tmp_path, monkeypatch, sessions, reply):
    other = History(tmp_path / "history", tmp_path / "data")
    for number in range(1, sessions + 1):
        other.add("shop", f"cc-{number}", turn(10 + number, "more", reply))

    with monkeypatch.context() as patch:
        patch.setattr(worker, "submit", lambda job: None)
        first = resident.count(SHOP, hurried=True)
        assert first == resident.count(SHOP, hurried=True) <= sessions / 2 + 1

    wait_until(lambda: resident.count(SHOP, hurried=True) == sessions + 1)
