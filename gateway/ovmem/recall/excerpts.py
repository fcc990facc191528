"""Picks the passages of an exchange that are shown: those whose chance of helping pays for their length."""

from collections.abc import Collection
from dataclasses import replace

from ovmem.model import Entry, Speaker
from ovmem.recall import cues, fitted_past
from ovmem.recall.past_signals import Match
from ovmem.recall.signals import dot, softmax
from ovmem.store.exchanges import Exchange, attributed
from ovmem.store.passages import passages

LEAST = {"words": 0.6, "coverage": 0.33, "meaning": 0.2}  # An exchange must reach one of these.
FITTED_PASSAGES = 20  # With so many, the fitted weights count a half.
ROUTINE_WIDTH, ROUTINE_COVERAGE = 350, 0.6
FRAME_WIDTH = 130  # What an exchange's first line and its prompt cost.
MOST_WIDTH = 2_200
PROMPT_CHARS = 90  # Of a prompt that is shown only to place the reply.


def passage_shares(match: Match, evidence: str) -> list[tuple[float, int, int]]:
    """Each passage's share of the chance, its width and its place; the most for its length first."""
    measured = match.passage_signals()
    shares = softmax([dot(fitted_past.PASSAGE[evidence], signals) for signals in measured])
    # The answer often follows the words that match. But in a long reply, only those can lead to it.
    weights = fitted_past.RANKING[evidence]
    likest = softmax([sum(weights[name] * own[name] for name in ("words", "meaning")) for own in measured])
    trust = len(shares) / (len(shares) + FITTED_PASSAGES)
    found = [
        (share + trust * (likest[place] - share), match.passages[place][1], place)
        for place, share in enumerate(shares)
    ]
    return sorted(found, key=lambda passage: -passage[0] / (passage[1] + 30))


def worth_showing(matches: list[Match], evidence: str, price: float) -> dict[Match, list[int]]:
    """The places of the passages that pay for their length, at ``price`` a letter."""
    chosen, room = {}, MOST_WIDTH
    for match in matches:
        # In a small history even the best may have nothing to do with the prompt.
        if all(match.signals[name] < least for name, least in LEAST.items()) or _is_routine(match):
            continue
        places, gain, cost = [], 0.0, FRAME_WIDTH
        for share, width, place in passage_shares(match, evidence):
            if match.chance * share >= price * width and cost + width <= room:
                places.append(place)
                gain, cost = gain + match.chance * share, cost + width
        if gain >= price * cost:
            chosen[match], room = places, room - cost
    return chosen


def _is_routine(match: Match) -> bool:
    """A bare order such as "run the tests" with a short report, which is not what the query is about."""
    speaker, _, terms = match.passages[0]
    bare = speaker is Speaker.USER and cues.telling_words(terms) <= 1
    short = sum(width for _, width, _ in match.passages) <= ROUTINE_WIDTH
    return bare and short and not match.row.edited and match.signals["coverage"] < ROUTINE_COVERAGE


def listed(match: Match, evidence: str, room: int) -> list[int]:
    """The places of the passages that a search's list shows."""
    places = []
    for _, width, place in passage_shares(match, evidence):
        if width <= room:
            places.append(place)
            room -= width
    return places


def excerpt(exchange: Exchange, places: Collection[int]) -> Entry:
    """An exchange as only these passages, after the start of its prompt. "…" marks what is left out."""
    found = passages(exchange)
    parts: list[tuple[Speaker, str]] = []
    for place, (speaker, text) in enumerate(found):
        if place not in places:
            opens = place == 0 and speaker is Speaker.USER
            text = " ".join(text.split()) if opens else "…"
            text = text if len(text) <= PROMPT_CHARS else text[:PROMPT_CHARS] + "…"
        if not parts or parts[-1][0] is not speaker:
            parts.append((speaker, text))
        elif text != "…" or not parts[-1][1].endswith("…"):
            gap = " " if text == "…" or parts[-1][1].endswith("…") else "\n"
            parts[-1] = speaker, parts[-1][1] + gap + text
    return replace(
        exchange.entry, title="", text="\n".join(attributed(*part) for part in parts if part[1] != "…")
    )
