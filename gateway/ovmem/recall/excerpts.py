"""Chooses the passages that fit a budget, and shows each exchange as those passages, whole."""

from collections.abc import Collection, Iterable
from dataclasses import replace
from itertools import groupby

from ovmem.model import Entry, Speaker
from ovmem.recall.history_search import Match
from ovmem.recall.ranking import Ranked
from ovmem.store.exchanges import Exchange, attributed, label_of
from ovmem.store.history_index import HistoryIndex, HistoryReader, Row
from ovmem.store.passages import CONCLUDES, RETRACTS, Passage, passages, width
from ovmem.text import cues
from ovmem.text.patterns import Lazy
from ovmem.text.typed import one_line

PROMPT_CHARS = 80  # Of a prompt that is shown only to place the reply.
NEXT_CHARS = 110
FRAME_WIDTH = 50  # What an exchange's first line costs.
TRIED = 60  # So many of the best passages are tried for the room that is left.

_BOLD = Lazy(r"(?<![\w/*])\*\*(?=[\w`])([^*\n]+)\*\*(?![\w/*])")
_RULE = Lazy(r"(?m)^[ \t]*[-|: ]{3,}$|(?<=\S ) +(?=\|)")
_PUBLISHED = (Speaker.COMMIT, Speaker.PULL_REQUEST)


class Excerpt:
    """The chosen passages of one exchange."""

    def __init__(self, row: Row, exchange: Exchange, matches: Iterable[Match]) -> None:
        self.row, self.exchange, self.passages = row, exchange, passages(exchange)
        self.places: set[int] = set()
        self.next = ""  # A line on the turn that followed.
        self._best_first = [match for match in matches if match.row.number == row.number]

    def with_answer(self, place: int) -> set[int]:
        """A passage and those that must come with it; none for a question that was never answered."""
        chosen = {*self.places, place}
        replies = [at for at, each in enumerate(self.passages) if each.speaker is Speaker.ASSISTANT]
        # A reply may have refused an order that was planted in the prompt, or in a subagent's report.
        chosen.update([at for at in replies if cues.refuses(self.passages[at].text)][:1])
        asked = self.passages[place].speaker is Speaker.USER
        is_question = cues.asks_a_question(self.passages[place if asked else 0].text[-PROMPT_CHARS:])
        if (asked or is_question) and chosen.isdisjoint(replies):
            ranked = [match.place for match in self._best_first if match.flags & CONCLUDES] or replies[-1:]
            if asked and is_question and not ranked:
                return set()
            chosen.update([at for at in ranked if at in replies][:1] or ranked[:1])
        return chosen

    def text(self, places: Collection[int]) -> str:
        """These passages after the start of the prompt. "…" stands for what is left out between them."""
        messages, parts = self.exchange.messages, []
        if self.passages[0].speaker is Speaker.USER and 0 not in places:
            prompt = messages[self.passages[0].message]
            if not any(self.passages[place].message == self.passages[0].message for place in places):
                parts.append(attributed(prompt, one_line(request_of(self.exchange), PROMPT_CHARS)))
        for number, own in groupby(sorted(places), lambda place: self.passages[place].message):
            message, text, before = messages[number], "", None
            for place in own:
                passage = self.passages[place]
                is_new = before is None or self.passages[before].heading != passage.heading
                gap = "" if before is None else "\n" if before == place - 1 else " …\n"
                text += (
                    gap
                    + (f"{passage.heading.rstrip('?')}: " if is_new and passage.heading else "")
                    + plain(passage)
                )
                before = place
            parts.append(attributed(message, "\n".join(filter(None, (message.command, text)))))
        return "\n".join([*parts, *filter(None, [self.next])])

    def cost(self, places: Collection[int]) -> int:
        return (
            width(text := self.text(places)) + 2 * text.count("\n") + FRAME_WIDTH + len(self.row.branch)
            if places
            else 0
        )

    def ranked(self, score: float) -> Ranked:
        entry = replace(self.exchange.entry, title="", text=self.text(self.places))
        best = self._best_first[:1]
        signals = {name: getattr(match, name) for match in best for name in ("words", "strength")}
        keys = tuple(f"{self.row.id}:{place}" for place in sorted(self.places))
        return Ranked(entry, score, signals, "whole", exchange=self.exchange, passages=keys)


def choose(
    index: HistoryIndex, reader: HistoryReader, matches: list[Match], room: int, most: int, *, outcomes: bool
) -> list[Excerpt]:
    """The first of ``matches`` that fit ``room``, from at most ``most`` exchanges.

    With ``outcomes``, each names the commit or the pull request that the next turn made.
    """
    opened: dict[int, Excerpt | None] = {}
    chosen: dict[int, Excerpt] = {}
    for match in matches[:TRIED]:
        row = match.row
        if match.width > room or (row.number not in chosen and len(chosen) >= most):
            continue
        if row.number not in opened:
            exchange = index.read(row)
            opened[row.number] = Excerpt(row, exchange, matches) if exchange else None
        if not (excerpt := opened[row.number]) or match.place in excerpt.places:
            continue
        if any(
            excerpt.passages[match.place].text == each.passages[at].text
            for each in chosen.values()
            for at in each.places
        ):
            continue
        places, before = excerpt.with_answer(match.place), excerpt.cost(excerpt.places)
        if places and not excerpt.places:
            excerpt.next = _next_turn(index, reader, excerpt, places, outcomes=outcomes)
        if places and (more := excerpt.cost(places) - before) <= room:
            excerpt.places, chosen[row.number] = places, excerpt
            room -= more
    ids = {excerpt.row.id for excerpt in chosen.values()}
    for excerpt in chosen.values():
        if any(f"[{id}]" in excerpt.next for id in ids):
            excerpt.next = ""
    return list(chosen.values())


def request_of(exchange: Exchange) -> str:
    """Its prompt. One that only introduces a plan is followed by the plan's title."""
    prompt = next((each.text for each in exchange.messages if each.speaker is Speaker.USER), "")
    plan = exchange.said(Speaker.PLAN).partition("\n")[0].lstrip("# ")
    return f"{prompt} {plan}" if prompt.endswith(":") else prompt


def plain(passage: Passage) -> str:
    """What a person typed is left as it is."""
    return passage.text if passage.speaker is Speaker.USER else unformatted(passage.text)


def unformatted(text: str) -> str:
    """Without the Markdown that only lays it out."""
    return _RULE.sub("", _BOLD.sub(r"\1", text))


def as_entry(exchange: Exchange, text: str) -> Entry:
    return replace(exchange.entry, title="", text=text)


def _next_turn(
    index: HistoryIndex, reader: HistoryReader, excerpt: Excerpt, places: set[int], *, outcomes: bool
) -> str:
    """What came next, if it took this turn back, answered the agent's question, or published its work."""
    for row in reader.after(excerpt.row):
        asks = any(
            (each := excerpt.passages[place]).speaker is Speaker.ASSISTANT and each.text.endswith(("?", "？"))
            for place in places
        )
        telling = [place for place, (_, _, flags) in enumerate(row.passages) if flags & RETRACTS] or [
            0
        ] * asks
        telling += [
            at for at, (speaker, _, _) in enumerate(row.passages) if outcomes and speaker in _PUBLISHED
        ]
        if telling and row.passages and not row.rewound and (exchange := index.read(row)):
            passage = passages(exchange)[telling[0]]
            said = plain(passage).partition("\n")[0] if passage.speaker in _PUBLISHED else plain(passage)
            label = label_of(exchange.messages[passage.message])
            return f"Next [{row.id}] {label}: {one_line(said, NEXT_CHARS)}"
    return ""
