"""Whether one text only says again what another says, judged by their terms."""

import re
from functools import cache, lru_cache

from ovmem.text import terms
from ovmem.text.sentences import sentence_spans
from ovmem.text.statements import is_negated

RESEMBLING_SHARE = 0.6

# The words that a model adds when it reports what was said, and a person when asking to have it kept.
_FRAMING = """according user assistant agent prefers preference decided decision stated mentioned noted note
reported confirmed requested explained remember please stored saved rule said want use"""
_DATE = re.compile(r"\b20\d\d-\d\d-\d\d\b")


def repeats(text: str, other: str) -> bool:
    """Whether ``text`` adds nothing to ``other``: no telling word, no number but a date, and no negation."""
    own = _telling(text)
    return bool(own) and own <= _telling(other) and (is_negated(other) or not is_negated(text))


def resembles(text: str, other: str) -> bool:
    """Whether ``other`` has most of the telling words of ``text``."""
    own = _telling(text)
    return bool(own) and len(own & _telling(other)) >= RESEMBLING_SHARE * len(own)


def without_repeats(text: str, statement: str) -> str:
    """``text`` without the sentences that add nothing to ``statement``. A question stays."""
    for start, end in reversed(sentence_spans(text)):
        if repeats(text[start:end], statement) and text[end - 1] not in "?？":
            text = text[:start] + text[end:].lstrip(" ")
    return text.strip()


@lru_cache(maxsize=256)
def _telling(text: str) -> frozenset[str]:
    return frozenset(terms.whole_terms(_DATE.sub("", text))) - _framing()


@cache
def _framing() -> frozenset[str]:
    return frozenset(terms.terms(_FRAMING))
