"""Whether one text only says again what another says, judged by their terms."""

import re
from functools import lru_cache

from ovmem.text import terms
from ovmem.text.sentences import sentence_spans

REPEATED_SHARE = 0.6
_DATE = re.compile(r"\b20\d\d-\d\d-\d\d\b")


def repeats(text: str, other: str) -> bool:
    """Whether ``other`` has most of the terms of ``text``, and each of its numbers apart from dates."""
    own = _terms(text)
    added = own - _terms(other)
    if not own or len(added) > (1 - REPEATED_SHARE) * len(own):
        return False
    return not re.search(r"\d", "".join(added))


def without_repeats(text: str, statement: str) -> str:
    """``text`` without the sentences that say ``statement``, or part of it, and little else."""
    for start, end in reversed(sentence_spans(text)):
        sentence = text[start:end]
        wraps_it = repeats(statement, sentence) and len(_terms(sentence)) <= 2 * len(_terms(statement))
        if wraps_it or repeats(sentence, statement):
            text = text[:start] + text[end:].lstrip(" ")
    return text.strip()


@lru_cache(maxsize=256)
def _terms(text: str) -> frozenset[str]:
    return frozenset(term for term in terms.terms(_DATE.sub("", text)) if not term.endswith(terms.START))
