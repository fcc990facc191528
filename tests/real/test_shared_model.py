"""The core holds the model once, for all of a user's sessions and commands."""

import sys

import psutil
import pytest

from ovmem.config.settings import Settings
from ovmem.store.embedder import Supply
from tests.harness import cores
from tests.harness.gateway import wait_until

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


def knows_the_car(gateway):
    return wait_until(lambda: CAR in gateway.text("memory_recall", query=BY_MEANING), 120, 0.1)


def has_the_model(process):
    return any("onnxruntime" in each.path for each in process.memory_maps())


def test_sessions_and_commands_share_one_model_which_ends_after_the_last(home, project):
    home.run("store", CAR, cwd=project)
    first, *others = [home.serve(project) for _ in range(3)]
    assert knows_the_car(first)

    assert all(CAR in each.text("memory_recall", query=BY_MEANING) for each in others)
    [core] = home.cores()
    assert has_the_model(core) and not core.net_connections("inet")
    assert not any(has_the_model(psutil.Process(each.process.pid)) for each in (first, *others))
    command = home.run(
        "recall", BY_MEANING, cwd=project, command=[sys.executable, "-Ximporttime", "-m", "ovmem"]
    )
    assert CAR in command.stdout and "numpy" not in command.stderr
    first.process.kill()
    assert all(map(knows_the_car, others)) and home.cores() == [core]
    for gateway in others:
        gateway.close()
    wait_until(lambda: not cores.is_alive(core))


def test_a_command_on_its_own_loads_the_model_and_leaves_no_core(home, project):
    home.run("store", CAR, cwd=project)

    assert CAR in home.run("recall", BY_MEANING, cwd=project).stdout
    assert not home.cores()


def test_a_session_that_has_turned_the_model_off_does_without_it(home, project):
    home.run("store", CAR, cwd=project)
    assert knows_the_car(home.serve(project))

    without = home.serve(project, {"OPENVIKING_SEMANTIC": "off"})

    assert CAR in without.text("memory_recall", query=BY_WORDS)
    assert CAR not in without.text("memory_recall", query=BY_MEANING) and len(home.cores()) == 1


def test_when_the_core_dies_recall_goes_by_words_until_the_model_is_back(home, project):
    home.run("store", CAR, cwd=project)
    assert knows_the_car(gateway := home.serve(project))

    home.kill_cores()

    assert CAR in gateway.recall(f"Is it in the {BY_WORDS}?")
    assert knows_the_car(gateway)


def test_a_gateway_that_can_start_no_core_loads_the_model_itself(home, project):
    home.run("store", CAR, cwd=project)

    gateway = home.serve(project, patch="from ovmem.serve import starting; starting.start = lambda *_: None")

    assert knows_the_car(gateway) and has_the_model(psutil.Process(gateway.process.pid))
