"""Written by `python -m benchmarks.fit`. Do not edit."""

RANKING: dict[str, dict[str, float]] = {
    "model": {
        "meaning": 11.65,
        "misread": -1.18,
        "coverage": 4.82,
        "title": 3.34,
        "length": 1.66,
        "preference": 1.93,
        "time": 3.24,
        "day": 2.12,
    },
    "words": {
        "coverage": 6.22,
        "title": 5.34,
        "length": 1.02,
        "preference": 1.78,
        "time": 3.3,
        "day": 2.44,
        "kin": 2.68,
    },
}

GATE: dict[str, dict[str, float]] = {
    "words": {
        "bias": -7.74,
        "relevance": 1.15,
        "best": -0.14,
        "crowd": -0.37,
        "prompt": 1.95,
        "known": 0.98,
        "foreign": 0.25,
        "textbook": -1.45,
        "edge": -0.81,
        "paste": -2.52,
        "store": -0.69,
    },
    "model": {
        "bias": -7.58,
        "relevance": 1.46,
        "best": -0.52,
        "crowd": -0.44,
        "prompt": 1.84,
        "known": 1.12,
        "foreign": -1.76,
        "textbook": -2.24,
        "edge": -0.82,
        "paste": -2.13,
        "store": -0.61,
    },
    "server": {
        "bias": -6.05,
        "relevance": 1.43,
        "best": -0.51,
        "crowd": -0.29,
        "prompt": 1.7,
        "known": 1.61,
        "foreign": -2.03,
        "textbook": -2.17,
        "edge": -0.03,
        "paste": -2.83,
        "store": -1.95,
    },
}

# For a whole text, then for a line: the log odds needed, at each of gate.SIZES.
THRESHOLDS: dict[str, tuple[tuple[float, ...], ...]] = {
    "words": ((-0.0, 0.4, -0.0), (-4.3, -4.3, -3.8)),
    "model": ((0.6, 0.2, -0.2), (-4.3, -4.3, -3.4)),
    "server": ((1.3, 0.4, -0.3), (-4.3, -4.3, -4.3)),
}
