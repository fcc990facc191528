"""What a rule is for and against, and so whether a later one repeats or contradicts it.

Two rules that are only about the same thing both stay: the model sees their dates.
"""

from functools import lru_cache
from typing import NamedTuple

from ovmem.text.patterns import Lazy
from ovmem.text.rules import EVERYWHERE, FROM_NOW_ON
from ovmem.text.terms import is_cjk, whole_terms

SAME = 0.6  # The share of their terms that two phrases about the same thing have in common.

_CLAUSE_END = Lazy(r"[.!?,;:](?:\s|$)|[。！？，；：]|\b(?:and (?=always|never|don|do not|use)|but|because)\b")
_AGAINST = Lazy(
    r"\b(?:never|do(?: not|n'?t)|not|no|stop|avoid|instead of|rather than)\b|不要|不许|不用|不再|禁止|别"
)
_PREFERS = Lazy(r"\bprefer (.*) over ")
_FRAMING = Lazy(
    rf"{EVERYWHERE}|{FROM_NOW_ON}|\b(?:always|ever|only|us(?:e|es|ing)|instead|any ?more|please|ok)\b"
    r"|以后|我们|一律|统一|永远|必须|使用|[用要只再]"
)

# Choices of which a project makes one.
_RIVALS = tuple(
    Lazy(rf"(?<![a-z])(?:{choices})(?![a-z])")
    for choices in (
        "npm|pnpm|yarn|bun",
        "pip|uv|poetry|conda",
        "tabs|spaces",
        "english|german|french|spanish|chinese|中文|英文",
        r"\d+",
    )
)


class _Phrase(NamedTuple):
    wanted: bool
    terms: frozenset[str]
    text: str


def contradicts(later: str, earlier: str) -> bool:
    """Whether the later words go against the earlier rule, if only as an exception to it."""
    return bool(_clashes(later, earlier))


def reverses(later: str, earlier: str) -> bool:
    """Whether the later rule contradicts the earlier one, and neither is only an exception to the other."""
    for new, old in _clashes(later, earlier):
        added, dropped = new.terms - old.terms, old.terms - new.terms
        if new.wanted == old.wanted:
            if added <= _terms(" ".join(choice for rivals in _RIVALS for choice in rivals.findall(new.text))):
                return True
        # A ban ends all that it covers. "Always squash" leaves "never squash merges" standing.
        elif not added and not (new.wanted and dropped):
            return True
    return False


def repeats(later: str, earlier: str) -> bool:
    """Whether the earlier rule has each phrase of the later one. With fewer words, a rule asks for more."""
    new, old = ({phrase[:2] for phrase in _phrases(rule)} for rule in (later, earlier))
    return bool(new) and new <= old


def claims(rule: str) -> list[str]:
    """Each thing that a rule is for or against, in a form that a rewording mostly keeps."""
    return [" ".join(["+" if phrase.wanted else "-", *sorted(phrase.terms)]) for phrase in _phrases(rule)]


def shared_terms(one: str, other: str) -> int:
    return len(_terms(one.lower()) & _terms(other.lower()))


def _clashes(later: str, earlier: str) -> list[tuple[_Phrase, _Phrase]]:
    # What both rules say, such as "commit messages," before the part that differs, decides nothing.
    shared = {a[:2] for a in _phrases(later)} & {b[:2] for b in _phrases(earlier)}
    new, old = ([p for p in _phrases(rule) if p[:2] not in shared] for rule in (later, earlier))
    return [
        (a, b)
        for a in new
        for b in old
        if (_alike(a.terms, b.terms) if a.wanted != b.wanted else a.wanted and _choose_differently(a, b))
    ]


def _alike(a: frozenset[str], b: frozenset[str]) -> bool:
    return len(a & b) >= SAME * len(a | b)


def _choose_differently(a: _Phrase, b: _Phrase) -> bool:
    for rivals in _RIVALS:
        ours, theirs = set(rivals.findall(a.text)), set(rivals.findall(b.text))
        if ours and theirs and not ours & theirs:
            rest, other = _terms(rivals.sub(" ", a.text)), _terms(rivals.sub(" ", b.text))
            numbers = next(iter(ours)).isdigit()
            # "use bun" overturns "install with pnpm", but "use bun for scripts" is only an exception.
            if (not rest and len(other) <= 2 and not numbers) or (rest and _alike(rest, other)):
                return True
    return False


@lru_cache(maxsize=1024)
def _phrases(rule: str) -> tuple[_Phrase, ...]:
    found = []
    for clause in _CLAUSE_END.split(rule[:1000].lower().replace("’", "'")):
        for place, part in enumerate(_AGAINST.split(_PREFERS.sub(r"\1 not ", clause))):
            if words := _terms(part):
                found.append(_Phrase(not place, words, part))
    return tuple(found)


def _terms(text: str) -> frozenset[str]:
    return frozenset(word for word in whole_terms(_FRAMING.sub(" ", text)) if not (is_cjk(word) and word[1:]))
