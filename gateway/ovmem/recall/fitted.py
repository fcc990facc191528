"""Written by `python -m benchmarks.fit`. Do not edit."""

RANKING: dict[str, dict[str, float]] = {
    "model": {
        "meaning": 11.58,
        "misread": -1.21,
        "coverage": 4.83,
        "title": 3.34,
        "length": 1.66,
        "preference": 1.91,
        "time": 3.17,
        "day": 2.09,
    },
    "words": {
        "coverage": 6.17,
        "title": 5.31,
        "length": 0.99,
        "preference": 1.77,
        "time": 3.25,
        "day": 2.33,
        "kin": 2.67,
    },
}

GATE: dict[str, dict[str, float]] = {
    "words": {
        "bias": -7.85,
        "relevance": 1.15,
        "best": -0.12,
        "crowd": -0.4,
        "prompt": 1.89,
        "known": 0.98,
        "foreign": 0.36,
        "textbook": -0.83,
        "edge": 0.0,
        "paste": -2.63,
        "store": -0.68,
    },
    "model": {
        "bias": -7.66,
        "relevance": 1.48,
        "best": -0.49,
        "crowd": -0.47,
        "prompt": 1.72,
        "known": 0.94,
        "foreign": -1.65,
        "textbook": -1.63,
        "edge": 0.0,
        "paste": -2.48,
        "store": -0.56,
    },
    "server": {
        "bias": -5.93,
        "relevance": 1.43,
        "best": -0.51,
        "crowd": -0.31,
        "prompt": 1.63,
        "known": 1.6,
        "foreign": -1.96,
        "textbook": -1.63,
        "edge": 0.0,
        "paste": -2.77,
        "store": -1.95,
    },
}

# For a whole text, then for a line: the log odds needed, at each of gate.SIZES.
THRESHOLDS: dict[str, tuple[tuple[float, ...], ...]] = {
    "words": ((-0.2, 0.1, -0.4), (-4.3, -4.3, -3.9)),
    "model": ((0.8, -0.0, -0.4), (-4.3, -3.2, -3.4)),
    "server": ((1.3, 0.2, -0.6), (-4.3, -4.2, -4.3)),
}
