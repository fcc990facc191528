"""Written by `python -m benchmarks.fit_past`. Do not edit."""

RANKING: dict[str, dict[str, float]] = {
    "model": {"words": 3.42, "subject": -1.47, "meaning": 15.0, "asked": 1.18, "length": 0.7, "time": 2.0},
    "words": {"words": 4.5, "subject": 2.69, "meaning": 0.0, "asked": 0.79, "length": 1.15, "time": 2.0},
}

GATE: dict[str, dict[str, float]] = {
    "model": {
        "bias": -3.71,
        "best": 0.3,
        "crowd": 0.25,
        "substance": 0.67,
        "prompt": 2.09,
        "size": -0.8,
        "textbook": -1.97,
        "ours": 1.18,
        "back": 1.29,
        "question": 0.21,
    },
    "words": {
        "bias": -3.04,
        "best": 0.38,
        "crowd": 0.39,
        "substance": 0.92,
        "prompt": 2.24,
        "size": -1.0,
        "textbook": -2.06,
        "ours": 0.69,
        "back": 1.02,
        "question": 0.28,
    },
}

PASSAGE: dict[str, dict[str, float]] = {
    "model": {
        "words": 0.35,
        "meaning": 1.16,
        "user": 2.85,
        "failure": -0.82,
        "length": 3.67,
        "specific": 1.0,
        "opening": -2.69,
    },
    "words": {
        "words": 0.71,
        "meaning": 0.0,
        "user": 2.39,
        "failure": -0.9,
        "length": 3.58,
        "specific": 0.9,
        "opening": -2.7,
    },
}

SEQUEL: dict[str, dict[str, float]] = {
    "model": {
        "bias": 2.04,
        "words": 3.01,
        "meaning": 3.46,
        "files": 2.61,
        "edits": 2.59,
        "answers": 0.43,
        "shared": 5.01,
        "back": -3.84,
        "cure": -2.46,
    },
    "words": {
        "bias": 5.81,
        "words": 3.87,
        "meaning": 0.0,
        "files": 2.98,
        "edits": 1.01,
        "answers": 0.23,
        "shared": 5.27,
        "back": -3.94,
        "cure": -1.99,
    },
}
