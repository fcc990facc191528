"""The English model takes any two texts in a language that it does not know for much alike."""

import pytest

from ovmem.config.settings import Settings
from ovmem.store import Store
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
