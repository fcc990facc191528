"""Written by `python -m benchmarks.fit_past`. Do not edit."""

RANKING: dict[str, dict[str, float]] = {
    "model": {"words": 3.19, "subject": -1.52, "meaning": 15.2, "asked": 1.38, "length": 0.65, "time": 2.0},
    "words": {"words": 4.98, "subject": 2.39, "meaning": 0.0, "asked": 0.79, "length": 1.31, "time": 2.0},
}

GATE: dict[str, dict[str, float]] = {
    "model": {
        "bias": -3.27,
        "best": 0.34,
        "crowd": 0.27,
        "substance": 1.3,
        "prompt": 1.87,
        "size": -1.04,
        "textbook": -1.99,
        "ours": 1.1,
        "back": 1.2,
        "question": 0.21,
    },
    "words": {
        "bias": -2.89,
        "best": 0.36,
        "crowd": 0.43,
        "substance": 1.06,
        "prompt": 2.19,
        "size": -1.07,
        "textbook": -2.1,
        "ours": 0.76,
        "back": 0.92,
        "question": 0.21,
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
        "bias": 1.77,
        "words": 2.88,
        "meaning": 2.84,
        "files": 2.48,
        "edits": 2.36,
        "answers": 0.53,
        "shared": 5.73,
        "cure": -2.81,
    },
    "words": {
        "bias": 5.35,
        "words": 3.92,
        "meaning": 0.0,
        "files": 2.86,
        "edits": 0.91,
        "answers": 0.14,
        "shared": 5.72,
        "cure": -2.71,
    },
}
