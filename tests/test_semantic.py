"""Search by meaning: when the model is loaded, and what it finds."""

import os
import sqlite3
import subprocess
import sys
import threading
from contextlib import closing

import pytest

from benchmarks import quality, quality_data
from ovmem.errors import InstallError
from ovmem.model import Message, Speaker, View
from ovmem.recall.ranking import rank
from ovmem.store import Store, schema
from ovmem.store.embedder import Model, Supply
from ovmem.store.reader import PLACE_BITS
from tests.harness.gateway import wait_until
from tests.test_ranking import PLAIN
from tests.test_store import wait_for_the_worker

SHOP = View(("shop",))
CAR = "The automobile is parked in the basement garage"


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """The default model's folder."""
    data = tmp_path_factory.mktemp("data")
    Supply(quality.MODEL, data).load()
    return str(next((data / "models").iterdir()))


@pytest.fixture
def open_store(tmp_path):
    wait_for_the_worker()  # It may still be embedding for an earlier test.
    return lambda model: Store(
        tmp_path / "memory", tmp_path / "four-mem", tmp_path / "data", model, tmp_path / "history"
    )


@pytest.fixture
def embedded(monkeypatch):
    """The texts that the model reads from now on."""
    texts, embed = [], Model.embed
    monkeypatch.setattr(
        Model,
        "embed",
        lambda self, text, *more, **named: texts.append(text) or embed(self, text, *more, **named),
    )
    return texts


def cached(index):
    return index.database.read(lambda db: db.execute("SELECT count(*) FROM vectors").fetchone()[0])


def say(store, *texts):
    for number, text in enumerate(texts):
        store.history.add("shop", f"cc-{number}", [Message("", Speaker.USER, text, turn=f"{number:012}")])


def best(store, query="where did I leave my car?"):
    return [item.entry.text for item in rank(store, query, SHOP, limit=1)]


def test_a_one_shot_recall_installs_downloads_and_imports_nothing(tmp_path):
    script = f"""
import sys
from pathlib import Path
from ovmem.model import View
from ovmem.recall.ranking import rank
from ovmem.store import Store, schema
store = Store(Path("memory"), Path("four-mem"), Path("data"), {quality.MODEL!r}, Path("history"))
store.add("Staging port is 6543")
store.load_model()
print(len(rank(store, "port", View(), limit=6)), {{"numpy", "huggingface_hub"}} & set(sys.modules))
"""
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, encoding="utf-8")

    assert done.stdout == "1 set()\n", done.stderr
    assert [path.name for path in (tmp_path / "data").iterdir()] == ["index"]


@pytest.mark.parametrize("files", [(), ("tokenizer.json", "model.onnx")])
def test_a_model_that_cannot_be_had_is_named_and_recall_stays_lexical(open_store, tmp_path, files):
    for name in files:
        (tmp_path / name).write_bytes(b"garbage")
    store = open_store(str(tmp_path))
    store.start_background()
    store.add(CAR, peer="shop")

    wait_until(lambda: "lexical only" in store.semantic_state())

    assert str(tmp_path) in store.semantic_state()
    assert best(store, "garage") == [CAR]
    with pytest.raises(InstallError):
        store.complete()


@pytest.mark.real
def test_the_model_arrives_in_the_background_once_something_is_stored(open_store, model):
    store = open_store(model)
    store.start_background()
    assert store.semantic_state() == "waiting for the first local memory"

    store.add("Lunch is at noon", peer="shop")
    store.add(CAR, peer="shop")

    wait_until(lambda: best(store) == [CAR])
    assert store.semantic_state() == f"ready ({model})"


@pytest.mark.real
def test_vectors_are_made_once_and_follow_edits_and_a_deleted_index(open_store, model, embedded):
    first, steps = open_store(model), []
    first.add("Lunch is at noon", peer="shop")
    memory, _ = first.add(CAR, peer="shop")
    first.complete(lambda done, total: steps.append((done, total)))
    assert steps[-1] == (2, 2)

    store = open_store(model)
    store.load_model()
    assert best(store) == [CAR]
    assert embedded.count(CAR) == 1

    store.remove(memory)
    store.add("My vehicle is on the roof", peer="shop")
    assert best(store) == ["My vehicle is on the roof"]

    store.index.database.path.unlink()
    store.load_model()
    assert best(store) == ["My vehicle is on the roof"]


@pytest.mark.real
@pytest.mark.parametrize(("fact", "question"), PLAIN)
def test_a_lone_fact_is_shown_whole_for_a_plain_question_and_not_for_others(
    open_store, model, fact, question
):
    store = open_store(model)
    store.add(fact, peer="shop")
    store.complete()

    def levels(prompt):
        return {item.level for item in rank(store, prompt, SHOP, limit=6)} - {"none"}

    assert levels(question) == {"whole"}
    assert levels("continue") == levels("write a haiku about autumn leaves") == levels("讲个笑话") == set()


@pytest.mark.real
def test_the_coding_set_keeps_its_quality_with_the_model(tmp_path, model):
    scores = quality_data.scores(quality.ovmem(quality_data.coding(), tmp_path, model))

    assert scores["found"] >= 89
    assert scores["shown"] >= 82
    assert scores["whole"] >= 60
    assert scores["wrongly"] <= 7
    assert scores["chars"] <= 220
    assert scores["old leads"] <= 10


@pytest.mark.real
def test_the_history_alone_brings_the_model_and_is_searched_by_meaning(open_store, model):
    store = open_store(model)
    store.start_background()
    say(store, CAR, "Lunch is at noon", "The build takes four minutes")

    wait_until(lambda: store.semantic_state() == f"ready ({model})")

    def search(reader):
        near = reader.near("where did I leave my car?")
        [(passage, cosine)] = near.nearest(1).items()
        [row] = reader.with_numbers([passage >> PLACE_BITS])
        return row, cosine, near.closeness([row.number])[row.number]

    row, cosine, closeness = store.history.index.ask(SHOP, search)
    assert row.title == CAR
    assert closeness.passages == {0: pytest.approx(cosine)}
    assert closeness.mean == pytest.approx(cosine)
    store.history.forget([row.id])
    assert cached(store.history.index) == 2


@pytest.mark.real
def test_a_new_version_of_the_index_embeds_nothing_again(open_store, model, embedded, monkeypatch):
    old = open_store(model)
    old.add(CAR, peer="shop")
    say(old, "Lunch is at noon")
    old.complete()
    monkeypatch.setattr(schema, "VERSION", schema.VERSION + 1)
    embedded.clear()

    new = open_store(model)
    new.complete()

    assert embedded == []
    assert new.semantic_state() == f"ready ({model})"
    assert best(new) == [CAR]


@pytest.mark.real
def test_forgetting_leaves_no_vector_that_only_an_earlier_index_knew(open_store, model, monkeypatch):
    old = open_store(model)
    memory, _ = old.add(CAR, peer="shop")
    old.add("Lunch is at noon", peer="shop")
    old.complete()
    monkeypatch.setattr(schema, "VERSION", schema.VERSION + 1)
    new = open_store(model)

    new.remove(memory)

    assert cached(new.index) == 1
    assert not old.index.exists()


@pytest.mark.real
@pytest.mark.parametrize("content", [None, b"", b"garbage" * 1000], ids=["missing", "empty", "garbage"])
def test_a_missing_or_damaged_cache_of_vectors_is_made_anew(open_store, model, content):
    first = open_store(model)
    first.add(CAR, peer="shop")
    first.complete()
    first.index.database.drop_log()
    path = first.index.database.cache_path
    path.unlink() if content is None else path.write_bytes(content)

    store = open_store(model)
    store.load_model()

    assert best(store) == best(first) == [CAR]


@pytest.mark.real
@pytest.mark.skipif(sys.platform != "linux", reason="Only there is a thread's priority its niceness.")
def test_the_background_embeds_at_a_low_priority_and_no_search_waits_for_it(open_store, model, monkeypatch):
    store, priorities, may_go_on, embed = open_store(model), [], threading.Event(), Model.embed
    store.add(CAR, peer="shop")
    store.complete()

    def slow(self, text, *more, **named):
        if text == "Lunch is at noon":
            priorities.append(os.nice(0))
            may_go_on.wait(60)
        return embed(self, text, *more, **named)

    monkeypatch.setattr(Model, "embed", slow)
    store.start_background()
    say(store, "Lunch is at noon")
    wait_until(lambda: priorities)

    assert best(store) == [CAR]
    assert priorities[0] > os.nice(0) or os.nice(0) == 19
    may_go_on.set()
    wait_until(lambda: store.semantic_state() == f"ready ({model})")


@pytest.mark.real
def test_search_by_meaning_is_not_called_ready_while_files_wait_to_be_indexed(open_store, model):
    store = open_store(model)
    store.add(CAR, peer="shop")
    store.complete()
    store.start_background()
    wait_for_the_worker()

    with closing(sqlite3.connect(store.index.database.path)) as other:
        other.execute("BEGIN IMMEDIATE")
        store.add("Lunch is at noon", peer="shop")
        assert "files still to index" in store.semantic_state()

    wait_until(lambda: store.semantic_state() == f"ready ({model})")
    assert cached(store.index) == 2


@pytest.mark.real
def test_the_worker_embeds_what_another_process_has_indexed(open_store, model):
    store = open_store(model)
    store.add("Lunch is at noon", peer="shop")
    store.start_background()
    wait_for_the_worker()
    other = open_store(None)

    other.add(CAR, peer="shop")
    other.catch_up()

    wait_until(lambda: store.semantic_state() == f"ready ({model})")
    assert cached(store.index) == 2
