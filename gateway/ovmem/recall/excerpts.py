"""Picks the passages of an exchange that are shown: those whose chance of helping pays for their length."""

from collections.abc import Collection
from dataclasses import replace

from ovmem.model import Entry, Speaker
from ovmem.recall import cues, fitted_past
from ovmem.recall.past_signals import Match, Search
from ovmem.recall.signals import dot, softmax
from ovmem.store.exchanges import Exchange, attributed
from ovmem.store.passages import passages

LEAST = {"words": 0.6, "coverage": 0.33, "meaning": 0.2}  # An exchange must reach one of these, or half of it
SMALL_SIZE = 30  # in a history of this size or more.
FITTED_PASSAGES = 20  # With so many, the fitted weights count a half.
ROUTINE_WIDTH, ROUTINE_COVERAGE = 350, 0.6
FRAME_WIDTH = 130  # What an exchange's first line and its prompt cost.
MOST_WIDTH = 1_300
WORTH = 0.00014  # The chance of helping that pays for one letter.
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


def worth_showing(matches: list[Match], search: Search) -> dict[Match, list[int]]:
    """The places of the passages that pay for their length."""
    # In a small history even the best may have nothing to do with the prompt.
    doubt = 1.0 if search.shelves.size < SMALL_SIZE else 0.5
    offers = [
        (match.chance * share, width, place, match)
        for match in matches
        if any(match.signals[name] >= doubt * least for name, least in LEAST.items())
        and not _is_routine(match)
        for share, width, place in passage_shares(match, search.evidence)
    ]
    chosen: dict[Match, list[int]] = {}
    room = MOST_WIDTH
    for chance, width, place, match in sorted(offers, key=lambda offer: -offer[0] / (offer[1] + FRAME_WIDTH)):
        cost = width if match in chosen else width + FRAME_WIDTH
        if chance >= WORTH * cost and cost <= room:
            chosen.setdefault(match, []).append(place)
            room -= cost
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
