"""Written by `python -m benchmarks.fit_past`. Do not edit."""

RANKING: dict[str, dict[str, float]] = {
    "model": {"words": 2.69, "meaning": 13.79, "asked": 1.23, "failure": 0.83, "time": 2.0},
    "words": {"words": 5.74, "meaning": 0.0, "asked": 0.89, "failure": 0.64, "time": 2.0},
}

GATE: dict[str, dict[str, float]] = {
    "model": {
        "bias": -3.19,
        "best": 0.35,
        "asked": 0.13,
        "crowd": 0.15,
        "prompt": 1.61,
        "foreign": -0.06,
        "size": -0.85,
        "textbook": -1.63,
        "ours": 0.58,
        "question": 0.45,
    },
    "words": {
        "bias": -3.17,
        "best": 0.42,
        "asked": 0.31,
        "crowd": 0.16,
        "prompt": 1.9,
        "foreign": -0.57,
        "size": -0.96,
        "textbook": -1.68,
        "ours": 0.22,
        "question": 0.4,
    },
}

PASSAGE: dict[str, dict[str, float]] = {
    "model": {
        "words": 0.55,
        "meaning": 1.47,
        "user": 2.16,
        "failure": -0.66,
        "length": 3.04,
        "specific": 0.73,
    },
    "words": {
        "words": 1.07,
        "meaning": 0.0,
        "user": 1.48,
        "failure": -0.86,
        "length": 2.82,
        "specific": 0.51,
    },
}

SEQUEL: dict[str, dict[str, float]] = {
    "model": {"bias": 1.22, "words": 2.85, "meaning": 3.24, "files": 1.94, "answers": 0.56},
    "words": {"bias": 7.03, "words": 4.3, "meaning": 0.0, "files": 2.47, "answers": 0.51},
}
