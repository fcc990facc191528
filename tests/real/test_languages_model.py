"""The English model takes any two texts in a language that it does not know for much alike."""

import pytest

from benchmarks import made_history
from benchmarks.corpus import Fact
from ovmem.config.settings import Settings
from ovmem.store import Store
from ovmem.store.sessions import NO_PEER
from tests.harness.languages import SAMPLES, from_history, from_memories, with_facts, with_talk

pytestmark = pytest.mark.real

CAR = "The automobile is parked in the basement garage"


def test_the_english_model_adds_nothing_to_small_talk_in_other_languages(tmp_path):
    for code, sample in SAMPLES.items():
        own = tmp_path / code
        store = Store(own / "memory", own / "none", tmp_path, Settings().semantic_model, own / "history")
        with_talk(with_facts(store, [*sample.facts, CAR]), sample)
        store.complete()

        assert from_memories(store, "where did I leave my car?") == [CAR]
        for question, fact in zip(sample.questions, sample.facts, strict=False):
            assert from_memories(store, question)[:1] == [fact]
            assert fact in from_history(store, question), question
        assert [each for each in sample.unrelated if from_memories(store, each)] == []
        assert [each for each in sample.unrelated if from_history(store, each)] == []


def test_a_name_that_the_model_does_not_know_finds_its_one_exchange(tmp_path):
    made_history.write(tmp_path / "history" / NO_PEER, 100)
    store = Store(
        tmp_path / "memory", tmp_path / "none", tmp_path, Settings().semantic_model, tmp_path / "history"
    )
    store.complete()

    for fact in map(Fact, range(1, 100, 5)):
        assert fact.claim in from_history(store, fact.question)
