"""Search by meaning: when the model is loaded, and what it finds."""

import subprocess
import sys

import pytest

from benchmarks import quality, quality_data
from ovmem.errors import InstallError
from ovmem.model import Message, Speaker, View
from ovmem.recall.past import Question, with_history
from ovmem.recall.ranking import rank
from ovmem.store import Store
from ovmem.store.embedder import Model, Supply
from tests.harness.gateway import wait_until
from tests.harness.model_helpers import helpers_of
from tests.test_ranking import PLAIN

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
    yield lambda model: Store(
        tmp_path / "memory", tmp_path / "four-mem", tmp_path / "data", model, tmp_path / "history"
    )
    for helper in helpers_of(tmp_path):
        helper.kill()


def best(store, query="where did I leave my car?"):
    return [item.entry.text for item in rank(store, query, SHOP, limit=1)]


def test_a_one_shot_recall_installs_downloads_and_imports_nothing(tmp_path):
    script = f"""
import sys
from pathlib import Path
from ovmem.model import View
from ovmem.recall.ranking import rank
from ovmem.store import Store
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
def test_vectors_are_made_once_and_follow_edits_and_a_deleted_index(open_store, model, monkeypatch):
    first, steps = open_store(model), []
    first.add("Lunch is at noon", peer="shop")
    memory, _ = first.add(CAR, peer="shop")
    first.complete(lambda done, total: steps.append((done, total)))
    assert steps[-1] == (2, 2)

    store, embedded, embed = open_store(model), [], Model.embed
    monkeypatch.setattr(
        Model, "embed", lambda self, text, *more: embedded.append(text) or embed(self, text, *more)
    )
    store.load_model()
    assert best(store) == [CAR]
    assert CAR not in embedded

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
    for number, text in enumerate([CAR, "Lunch is at noon", "The build takes four minutes"]):
        store.history.add(
            "shop", f"cc-{number}", [Message("", Speaker.ASSISTANT, text, turn=f"{number:012}")]
        )

    wait_until(lambda: store.semantic_state() == f"ready ({model})")

    [found] = with_history([], store.history, Question("where did I leave my car?"), SHOP, 1)
    assert CAR in found.entry.text
    store.history.forget([found.entry.id])
    count = "SELECT count(*) FROM vectors"
    assert store.history.index.database.read(lambda db: db.execute(count).fetchone()) == (2,)
