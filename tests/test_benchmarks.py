"""The recall benchmarks, on a few invented sessions and by words alone."""

import json
import subprocess
from datetime import UTC, datetime, timedelta

import pytest

from benchmarks import lived, locomo, real
from benchmarks.sessions import timestamp
from tests.harness.transcript import Transcript

FINDING = "The invoice export failed because the ledger cursor expired after ninety seconds."
QUESTION = "Why did the invoice export fail with the ledger cursor?"
RULE = "From now on, always run the linter before you commit."
NEEDLES = ["Expired after ninety-seconds"]


def table(capsys) -> dict[str, list[str]]:
    rows = (line.strip("| ").split(" | ") for line in capsys.readouterr().out.splitlines())
    return {title: cells for title, *cells in rows}


@pytest.fixture
def labelled(home, tmp_path):
    """A mirror with two sessions of one person, and their labels."""
    repository, start, keys = home.project("acme+shop/repo"), datetime(2025, 3, 1, tzinfo=UTC), {}
    sessions = [
        [("Look into the broken invoice export", FINDING), (RULE, "I will.")],
        [
            (QUESTION, "Let me look."),
            ("Rename the banner image", "Done."),
            ("Never use tabs again.", "Fine."),
        ],
    ]
    for day, turns in enumerate(sessions):
        transcript = Transcript(repository / str(day) / "full.jsonl", tmp_path / "elsewhere")
        transcript.session_id = f"session-{day}"
        for minute, (prompt, reply) in enumerate(turns):
            at = timestamp(start + timedelta(days=day, minutes=minute))
            keys[prompt] = transcript.user(prompt, timestamp=at)[:8]
            transcript.assistant(reply, timestamp=at)
    git = ["git", "-c", "user.name=A", "-c", "user.email=a@example.com"]
    for words in (["add", "."], ["commit", "-qm", "Save the sessions"]):
        subprocess.run([*git, *words], cwd=repository, env=home.env, check=True)
    probes = [
        {"kind": "fix", "prompt": QUESTION, "needles": NEEDLES, "stale": []},
        {"kind": "changed", "prompt": QUESTION, "needles": ["never said"], "stale": NEEDLES},
        {"kind": "none", "prompt": "Write a haiku about otters", "needles": [], "stale": []},
    ]
    labels = {
        "repository": "acme/shop",
        "commit": "main",
        "person": "p1",
        "rules": [{"key": keys[RULE]}],
        "maybe_rules": [],
        "helps": [{"key": keys[QUESTION], "needles": NEEDLES}],
        "related": [],
        "probes": probes,
    }
    return [str(repository.parents[1]), str(home.write("shop.json", labels)), "--no-model"]


def test_the_real_benchmark_scores_a_mirrors_sessions_against_their_labels(labelled, tmp_path, capsys):
    real.main([*labelled, "--out", str(tmp_path / "out")])

    figures = {title: cells[-1] for title, cells in table(capsys).items() if cells}
    assert figures.keys() >= real.FIGURES.keys() - {"Idle failures interrupted, %"}
    assert (
        figures.items()
        >= {
            "Real rules caught, %": "100.0",
            "Wrong rules for each 1,000 prompts": "200.0",  # The labels leave out the rule about tabs.
            "Needs met, %": "100.0",
            "Idle prompts interrupted, %": "0.0",
            "Known through the hooks, %": "50.0",
            "Found by `memory_recall`, %": "50.0",
            "Misled, %": "100.0",
            "For one that nothing helps": "0.0",
        }.items()
    )
    assert FINDING in (tmp_path / "out/shop.replay.jsonl").read_text(encoding="utf-8")


def test_the_real_benchmark_names_a_repository_that_the_mirror_lacks(tmp_path):
    with pytest.raises(SystemExit, match=r"hutusi\+amytis"):
        real.main([str(tmp_path), "amytis"])


def test_the_locomo_benchmark_counts_the_cited_turns_that_each_search_shows(tmp_path, capsys):
    said = [
        ["I adopted a greyhound called Biscuit.", "How lovely!"],
        ["We sailed to Malta.", "Was it windy?"],
    ]
    conversation = {}
    for number, texts in enumerate(said, 1):
        conversation[f"session_{number}_date_time"] = f"1:56 pm on {number} May, 2023"
        conversation[f"session_{number}"] = [
            {"speaker": speaker, "dia_id": f"D{number}:{at}", "text": text}
            for at, (speaker, text) in enumerate(zip(("Ann", "Bo"), texts, strict=True), 1)
        ]
    asked = {"question": "Which greyhound got adopted?", "evidence": ["D1:1; D2:1"]}
    sample = {"conversation": conversation, "qa": [asked | {"category": 1}, asked | {"category": 5}]}
    (tmp_path / "locomo.json").write_text(json.dumps([sample]), encoding="utf-8")

    locomo.main([str(tmp_path / "locomo.json"), "--no-model"])

    assert table(capsys)["Evidence found, %"] == ["1", "50.0", "50.0", "50.0"]


def test_the_lived_benchmark_asks_its_probes_after_playing_the_sessions():
    step = {"tool": "Bash", "input": {"command": "make export"}, "output": "Timeout", "error": True}
    turns = [{"user": "Look into the broken invoice export", "steps": [step], "assistant": FINDING}]
    probe = {"kind": "fix", "before": [], "prompt": QUESTION, "needles": ["ninety seconds"]}
    data = {"name": "shop", "origin": None, "sessions": [{"days_ago": 3, "turns": turns}], "probes": [probe]}

    [outcome] = lived.run(data, model=False).outcomes

    assert outcome.known and outcome.found
