"""The helper process that holds the model for all of a user's sessions."""

import os
import shutil
import stat
from pathlib import Path

import psutil
import pytest
from ovmem.store.model_link import Link

import ovmem
from ovmem.config.settings import Settings
from ovmem.model import Message, Speaker, View
from ovmem.recall.past import Question, with_history
from ovmem.recall.ranking import rank
from ovmem.store import Store, model_link
from ovmem.store.embedder import Supply
from ovmem.system import sockets
from tests.harness.gateway import wait_until
from tests.harness.model_helpers import helpers_of

pytestmark = pytest.mark.real

CAR = "The automobile is parked in the basement garage"
BY_MEANING, BY_WORDS = "where did I leave my car?", "basement garage"


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    data = tmp_path_factory.mktemp("data")
    Supply(Settings().semantic_model, data).fetch()
    return str(next((data / "models").iterdir()))


@pytest.fixture(autouse=True)
def _with_the_model(home, model):
    home.env |= {"OPENVIKING_SEMANTIC": "auto", "OPENVIKING_SEMANTIC_MODEL": model}
    yield
    home.close()
    for helper in helpers_of(home.path):
        helper.kill()


@pytest.fixture
def open_store(home, model):
    """Each has a link of its own, as if it were in another gateway."""

    def open_store():
        model_link._links.clear()
        folder = home.openviking
        store = Store(folder / "memory", folder / "none", folder / "ovmem", model, folder / "history")
        store.start_background()
        home.callback(store.semantic.link.close)
        home.callback(store.semantic.link.watchers.clear)
        return store

    return open_store


def knows_the_car(gateway):
    return wait_until(lambda: CAR in gateway.text("memory_recall", query=BY_MEANING), 120, 0.1)


def finds(store, query):
    """Whether the memories, and whether the history, give the car."""
    past = with_history([], store.history, Question(query), View(), 1)
    memories = rank(store, query, View(), limit=1)
    return [any(CAR in item.entry.text for item in found) for found in (memories, past)]


def fill(store):
    for number, text in enumerate([CAR, "Lunch is at noon", "The build takes four minutes"]):
        store.add(text)
        store.history.add(None, f"cc-{number}", [Message("", Speaker.ASSISTANT, text, turn=f"{number:012}")])
    wait_until(lambda: finds(store, BY_MEANING) == [True, True], 120)


def test_sessions_and_commands_share_one_private_helper_that_ends_after_the_last(home, project):
    home.run("store", CAR, cwd=project)
    home.env["OPENVIKING_API_KEY"] = "made-up-key"
    first, *others = [home.serve(project) for _ in range(3)]
    assert knows_the_car(first) and all(map(knows_the_car, others))

    [helper] = helpers_of(home.path)
    for gateway in (first, *others):
        assert not [m for m in psutil.Process(gateway.process.pid).memory_maps() if "numpy" in m.path]
    command = home.run("recall", BY_MEANING, cwd=project, env={"PYTHONPROFILEIMPORTTIME": "1"})
    assert CAR in command.stdout and "numpy" not in command.stderr
    assert stat.S_IMODE(os.stat(sockets.folder(home.env)).st_mode) == 0o700
    assert not helper.net_connections("inet") and "OPENVIKING_API_KEY" not in helper.environ()

    first.kill()
    assert all(map(knows_the_car, others)) and helpers_of(home.path) == [helper]
    for gateway in others:
        gateway.close()
    wait_until(lambda: not helpers_of(home.path))
    assert not list(Path(sockets.folder(home.env)).glob("model-*"))


def test_a_command_on_its_own_leaves_no_helper(home, project):
    home.run("store", CAR, cwd=project)

    assert CAR in home.run("recall", BY_MEANING, cwd=project).stdout
    assert not helpers_of(home.path)


def test_each_text_is_embedded_once_however_many_sessions_there_are(open_store, monkeypatch):
    embedded, call = [], Link.call

    def counting(link, method, *arguments, **options):
        embedded.extend(arguments[:1] if method.startswith("embed") else ())
        return call(link, method, *arguments, **options)

    monkeypatch.setattr(Link, "call", counting)
    stores = [open_store() for _ in range(3)]
    for number in range(60):
        stores[number % 3].add(f"Shelf {number} holds the spare cables")
        message = Message("", Speaker.USER, f"Shelf {number} is empty", turn=f"{number:012}")
        stores[number % 3].history.add(None, f"cc-{number % 3}", [message])

    wait_until(lambda: all(store.semantic_state().startswith("ready") for store in stores), 120)

    assert len(embedded) == len(set(embedded)) == 120


@pytest.mark.parametrize("mishap", ["kill", "suspend"])
def test_when_the_helper_dies_or_hangs_recall_goes_by_words_and_it_comes_back(
    home, open_store, monkeypatch, mishap
):
    fill(store := open_store())
    monkeypatch.setattr(model_link, "STARTING_S", 0)
    [helper] = helpers_of(home.path)

    getattr(helper, mishap)()

    assert finds(store, BY_WORDS) == [True, True]
    wait_until(lambda: finds(store, BY_MEANING) == [True, True], 120)
    if mishap == "suspend":
        helper.resume()
    wait_until(lambda: helper not in helpers_of(home.path))
    assert len(helpers_of(home.path)) == 1
    assert finds(store, BY_MEANING) == [True, True]


@pytest.mark.parametrize("step", ["embed", "cosines", "nearest", "focus", "closeness", "likeness"])
def test_a_search_is_answered_at_whichever_step_the_helper_is_lost(open_store, monkeypatch, step):
    fill(store := open_store())
    call = Link.call

    def failing(link, method, *arguments, **options):
        if method == step:
            link.close()
        return call(link, method, *arguments, **options)

    monkeypatch.setattr(Link, "call", failing)

    assert finds(store, BY_WORDS) == [True, True]


def test_the_helper_outlives_the_version_that_started_it(home, project, tmp_path):
    old = shutil.copytree(Path(ovmem.__file__).parent, tmp_path / "old/ovmem").parent
    home.run("store", CAR, cwd=project)
    before = home.serve(project, {"PYTHONPATH": str(old)})
    assert knows_the_car(before)
    [helper] = helpers_of(home.path)
    assert str(old) in " ".join(helper.cmdline())

    shutil.rmtree(old)
    after = home.serve(project)
    after.text("memory_store", text="Our physician works on Elm Street")

    wait_until(lambda: "Elm Street" in after.text("memory_recall", query="where is the doctor?"), 120, 0.1)
    assert knows_the_car(before) and helpers_of(home.path) == [helper]


def test_a_deleted_index_is_not_searched_by_its_old_vectors(open_store):
    fill(store := open_store())
    store.file_of(None).unlink()
    store.index.database.path.unlink()
    for text in ("The build takes four minutes", "Lunch is at noon", CAR):
        store.add(text)

    wait_until(lambda: finds(store, BY_MEANING)[0], 120)


def test_background_embedding_has_a_low_priority_and_a_prompts_has_not(home, open_store):
    fill(open_store())
    [helper] = helpers_of(home.path)

    niceness = sorted(os.getpriority(os.PRIO_PROCESS, thread.id) for thread in helper.threads())

    usual = psutil.Process(helper.ppid()).nice()
    assert niceness[-2:] == [usual, min(usual + 10, 19)]


def test_without_private_sockets_a_gateway_loads_the_model_itself(home, open_store, monkeypatch):
    monkeypatch.setattr(sockets, "folder", lambda env: None)

    fill(open_store())

    assert not helpers_of(home.path)
