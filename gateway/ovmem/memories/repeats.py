"""Finds the turns that repeated a memory, so that its correction corrects them too."""

from ovmem.app import Context
from ovmem.model import Entry, View
from ovmem.store.history_index import HistoryReader, Row
from ovmem.store.reader import PLACE_BITS
from ovmem.text.sentences import sentences
from ovmem.text.terms import START, terms

REPEATED_SHARE = 0.7  # A sentence that repeats a memory has so many of its terms.
MOST_PASSAGES = 50
MOST_POSTINGS = 20_000  # Bounds the time of the search.


def exchanges_repeating(ctx: Context, old: Entry, new: Entry) -> list[str]:
    """The ids of those in which a sentence says what ``old`` did, without what ``new`` corrects. Blocks."""
    before, after, history = _terms(old.text), _terms(new.text), ctx.store.history
    stale, fresh, span = before - after, after - before, len(sentences(old.text))
    needed = REPEATED_SHARE * len(before)

    def likely(reader: HistoryReader) -> list[Row]:
        best = reader.matching(
            dict.fromkeys(before, 1.0), reader.counts(before), MOST_PASSAGES, MOST_POSTINGS
        )
        return reader.with_numbers({number >> PLACE_BITS for number in best})

    def repeats(text: str) -> bool:
        parts = sentences(text) if len(_terms(text) & before) >= needed else []
        return any(
            len(said & before) >= needed
            and (not stale or said & stale)
            and len(said & fresh) < max(REPEATED_SHARE * len(fresh), 1)
            for said in (_terms(" ".join(parts[at : at + span])) for at in range(len(parts)))
        )

    view = View(everything=True) if old.scope == "global" else ctx.view("project")
    rows = history.index.ask(view, likely) if before and history.refresh(view) else []
    exchanges = filter(None, map(history.index.read, rows))
    return [
        each.id for each in exchanges if each.id != new.turn and any(repeats(m.text) for m in each.messages)
    ]


def _terms(text: str) -> set[str]:
    return {term for term in terms(text) if not term.endswith(START)}
