"""Finds the turns that repeated a memory, so that its correction corrects them too."""

from ovmem.app import Context
from ovmem.model import Entry, View
from ovmem.store.history_index import HistoryReader, Row
from ovmem.store.reader import PLACE_BITS
from ovmem.text.sentences import sentences
from ovmem.text.terms import START, terms

REPEATED_SHARE = 0.7  # A sentence that repeats another has so many of its terms.
MOST_CLAIMS = 5
MOST_PASSAGES = 50
MOST_POSTINGS = 20_000  # Bounds the time of the search.


def exchanges_repeating(ctx: Context, old: Entry, new: Entry) -> list[str]:
    """The ids of those in which a sentence says what ``old`` did, without what ``new`` corrects. Blocks."""
    history, kept = ctx.store.history, sentences(new.text)
    changed = (_terms(each) for each in sentences(old.text) if each not in kept)
    claims = [claim for claim in changed if len(claim) > 1][:MOST_CLAIMS]
    wanted, fresh = {term for claim in claims for term in claim}, {*_terms(new.text)} - {*_terms(old.text)}

    def likely(reader: HistoryReader) -> list[Row]:
        best = reader.matching(
            dict.fromkeys(wanted, 1.0), reader.counts(wanted), MOST_PASSAGES, MOST_POSTINGS
        )
        passages = reader.terms_of({number >> PLACE_BITS for number in best})
        return reader.with_numbers({number >> PLACE_BITS for number, held in passages.items() if says(held)})

    def says(held: set[str]) -> bool:
        # With another first or last word, it mostly speaks of another thing or gives another value.
        return any(
            {claim[0], claim[-1]} <= held and len(held & {*claim}) >= REPEATED_SHARE * len({*claim})
            for claim in claims
        )

    def repeats(text: str) -> bool:
        said = ({*_terms(sentence)} for sentence in sentences(text))
        return any(says(held) and len(held & fresh) < max(REPEATED_SHARE * len(fresh), 1) for held in said)

    view = View(everything=True) if old.scope == "global" else ctx.view("project")
    rows = history.index.ask(view, likely) if claims and history.refresh(view) else []
    others = (each for each in map(history.index.read, rows) if each and each.id != new.turn)
    return [each.id for each in others if any(repeats(message.text) for message in each.messages)]


def _terms(text: str) -> list[str]:
    return [term for term in terms(text) if not term.endswith(START)]
