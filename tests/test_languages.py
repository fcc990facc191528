"""Recall in languages that it was not fitted on, from memories and from the history."""

import subprocess
import sys

import pytest
import stopwordsiso

from ovmem.store import Store
from ovmem.text import cues, languages
from ovmem.text.languages import other_language
from tests.harness.languages import SAMPLES, from_history, from_memories, with_facts, with_talk

each_language = pytest.mark.parametrize("sample", SAMPLES.values(), ids=SAMPLES)


@pytest.fixture
def store(tmp_path):
    return Store(tmp_path / "memory", tmp_path / "four-mem", tmp_path / "data", None, tmp_path / "history")


@each_language
def test_a_question_gets_its_memory_and_small_talk_gets_none(store, sample):
    with_facts(store, sample.facts)

    assert [from_memories(store, each)[:1] for each in sample.questions] == [[f] for f in sample.facts[:3]]
    assert [each for each in sample.unrelated if from_memories(store, each)] == []


@each_language
def test_a_question_gets_its_exchange_and_small_talk_gets_none(store, sample):
    with_talk(store, sample)

    for question, fact in zip(sample.questions, sample.facts, strict=False):
        assert fact in from_history(store, question), question
    assert [each for each in sample.unrelated if from_history(store, each)] == []


@each_language
def test_a_question_about_last_time_is_known_as_one(sample):
    assert cues.asks_about_the_past(sample.last_time)
    assert not any(map(cues.asks_about_the_past, sample.unrelated))


def test_a_word_is_found_in_another_form_with_no_stemmer_installed(store, monkeypatch):
    monkeypatch.setitem(sys.modules, "Stemmer", None)
    facts = SAMPLES["de"].facts

    assert from_memories(with_facts(store, facts), "Was ist mit der Rechnung?") == [facts[1]]


@pytest.mark.parametrize("name", ["C#", "C++", "F#", "C", ".NET"])
def test_a_name_with_signs_finds_only_itself(store, name):
    facts = {each: f"Warnings are errors in {each}." for each in ("C#", "C++", "F#", "C", ".NET", "net")}

    assert from_memories(with_facts(store, facts.values()), name) == [facts[name]]


@pytest.mark.parametrize(
    "prompt",
    ["tag a release", "stop server", "die on error", "fix CI os matrix", "rename café.py", "部署 la 服务"],
)
def test_a_terse_prompt_is_not_taken_for_another_language(prompt):
    assert other_language(prompt) is None


def test_a_polite_request_of_two_words_is_no_small_talk():
    assert cues.names_a_subject("Bitte die Rechnungen runden")


def test_an_abbreviation_is_no_stop_word(store):
    facts = ["La CI tourne sur Woodpecker.", *SAMPLES["fr"].facts]

    assert from_memories(with_facts(store, facts), "Où est la CI ?") == facts[:1]


def test_an_english_prompt_loads_no_word_lists():
    code = (
        "import sys; from ovmem.text.cues import search_terms; search_terms('why is the build so slow?');"
        "from ovmem.text.languages import _signs; print(_signs.cache_info().misses, 'Stemmer' in sys.modules)"
    )

    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "0 False"


def test_the_stop_words_are_those_that_their_package_gives():
    given = {language: stopwordsiso.stopwords(language) for language in stopwordsiso.langs()}

    assert {language: set(words) for language, words in languages._stop_lists()} == given
