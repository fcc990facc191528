"""Written by `python -m benchmarks.fit`. Do not edit."""

RANKING: dict[str, dict[str, float]] = {
    "model": {
        "meaning": 9.85,
        "misread": -5.14,
        "coverage": 4.43,
        "instead": 5.26,
        "title": 2.52,
        "length": 0.97,
        "preference": 2.09,
        "time": 3.11,
        "day": 2.42,
        "kin": 2.41,
    },
    "words": {
        "coverage": 8.06,
        "title": 4.63,
        "length": 0.58,
        "preference": 1.78,
        "time": 2.96,
        "day": 2.85,
        "kin": 2.5,
    },
}

GATE: dict[str, dict[str, float]] = {
    "words": {
        "bias": -6.68,
        "relevance": 1.05,
        "best": -0.22,
        "crowd": -0.43,
        "most_words": 1.63,
        "wordy": -1.2,
        "prompt": 1.37,
        "known": 0.24,
        "foreign": 1.15,
        "textbook": -1.99,
        "task": 1.19,
        "ours": 0.96,
        "edge": -0.71,
        "paste": -2.08,
        "store": -0.63,
    },
    "model": {
        "bias": -7.26,
        "relevance": 1.03,
        "best": -0.18,
        "crowd": -0.45,
        "most_words": 0.42,
        "wordy": -1.08,
        "prompt": 1.74,
        "known": 0.85,
        "foreign": 0.28,
        "textbook": -2.33,
        "task": 1.07,
        "ours": 1.52,
        "edge": -0.55,
        "paste": -1.76,
        "store": -0.5,
    },
    "server": {
        "bias": -5.07,
        "relevance": 1.03,
        "best": -0.24,
        "crowd": -0.11,
        "most_words": 0.64,
        "wordy": -1.42,
        "prompt": 1.38,
        "known": 1.38,
        "foreign": -0.36,
        "textbook": -2.01,
        "task": 0.85,
        "ours": 1.38,
        "edge": 0.46,
        "paste": -1.9,
        "store": -2.0,
    },
}

REVERSAL: dict[str, float] = {
    "bias": -10.5,
    "shared": 5.08,
    "subject": 4.33,
    "asked": 1.82,
    "change": 2.78,
    "now": 0.83,
    "same_type": 0.78,
    "error": -2.73,
    "behind": -0.1,
    "candidates": -0.66,
}

# For a whole text, then for a line: the log odds needed, at each of gate.SIZES.
THRESHOLDS: dict[str, tuple[tuple[float, ...], ...]] = {
    "words": ((-0.6, -0.0, 0.1), (-4.3, -3.9, -3.8)),
    "model": ((1.1, 0.5, 0.2), (-4.3, -3.7, -3.7)),
    "server": ((0.9, 0.8, 0.2), (-3.6, -4.3, -4.3)),
}
