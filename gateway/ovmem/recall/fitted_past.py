"""Written by `python -m benchmarks.fit_past`. Do not edit."""

RANKING: dict[str, dict[str, float]] = {
    "model": {"words": 3.33, "subject": -1.54, "meaning": 15.08, "asked": 1.2, "length": 0.68, "time": 2.0},
    "words": {"words": 4.66, "subject": 2.52, "meaning": 0.0, "asked": 0.81, "length": 1.13, "time": 2.0},
}

GATE: dict[str, dict[str, float]] = {
    "model": {
        "bias": -3.71,
        "best": 0.31,
        "crowd": 0.23,
        "substance": 0.84,
        "prompt": 2.03,
        "size": -0.77,
        "textbook": -2.09,
        "ours": 1.2,
        "back": 1.31,
        "question": 0.17,
    },
    "words": {
        "bias": -2.93,
        "best": 0.36,
        "crowd": 0.41,
        "substance": 0.96,
        "prompt": 2.25,
        "size": -1.07,
        "textbook": -2.06,
        "ours": 0.73,
        "back": 1.01,
        "question": 0.26,
    },
}

PASSAGE: dict[str, dict[str, float]] = {
    "model": {
        "words": 0.21,
        "meaning": 1.12,
        "user": 3.0,
        "failure": -0.76,
        "length": 3.63,
        "specific": 1.17,
        "opening": -1.0,
    },
    "words": {
        "words": 0.53,
        "meaning": 0.0,
        "user": 2.54,
        "failure": -0.83,
        "length": 3.56,
        "specific": 1.06,
        "opening": -1.0,
    },
}

SEQUEL: dict[str, dict[str, float]] = {
    "model": {
        "bias": 1.75,
        "words": 2.91,
        "meaning": 2.87,
        "files": 2.46,
        "edits": 2.31,
        "answers": 0.48,
        "shared": 5.36,
        "cure": -2.52,
    },
    "words": {
        "bias": 5.44,
        "words": 3.87,
        "meaning": 0.0,
        "files": 2.8,
        "edits": 0.91,
        "answers": 0.2,
        "shared": 5.29,
        "cure": -2.35,
    },
}
