"""Finds by the index the exchanges that repeat a memory, to correct or to list them. All of it blocks."""

from collections.abc import Collection

from ovmem.app import Context
from ovmem.model import Entry, View
from ovmem.store.exchanges import Exchange
from ovmem.store.history_index import HistoryReader, Row
from ovmem.store.reader import PLACE_BITS
from ovmem.text.sentences import sentences
from ovmem.text.terms import whole_terms

REPEATED_SHARE = 0.7  # A sentence that repeats another has so many of its terms.
MOST_CLAIMS = 5
MOST_PASSAGES = 50
MOST_POSTINGS = 20_000  # Bounds the time of the search.


def exchanges_sharing(ctx: Context, wanted: Collection[str], view: View) -> list[Exchange]:
    """Those of the passages that have most of these terms."""
    history = ctx.store.history

    def likely(reader: HistoryReader) -> list[Row]:
        best = reader.matching(
            dict.fromkeys(wanted, 1.0), reader.counts(wanted), MOST_PASSAGES, MOST_POSTINGS
        )
        return reader.with_numbers(dict.fromkeys(number >> PLACE_BITS for number in best))

    rows = history.index.ask(view, likely) if wanted and history.refresh(view) else []
    return list(filter(None, map(history.index.read, rows)))


def exchanges_repeating(ctx: Context, old: Entry, new: Entry) -> list[str]:
    """The ids of those in which a sentence says what ``old`` did, without what ``new`` corrects."""
    kept, fresh = sentences(new.text), {*whole_terms(new.text)} - {*whole_terms(old.text)}
    changed = (whole_terms(each) for each in sentences(old.text) if each not in kept)
    claims = [claim for claim in changed if len(claim) > 1][:MOST_CLAIMS]

    def repeats(sentence: str) -> bool:
        held = {*whole_terms(sentence)}
        # With another first or last word, it mostly speaks of another thing or gives another value.
        return len(held & fresh) < max(REPEATED_SHARE * len(fresh), 1) and any(
            {claim[0], claim[-1]} <= held and len(held & {*claim}) >= REPEATED_SHARE * len({*claim})
            for claim in claims
        )

    view = View(everything=True) if old.scope == "global" else ctx.view("project")
    return [
        exchange.id
        for exchange in exchanges_sharing(ctx, {term for claim in claims for term in claim}, view)
        if exchange.id != new.turn
        and any(repeats(sentence) for message in exchange.messages for sentence in sentences(message.text))
    ]
