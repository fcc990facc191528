"""What a rule is for and against, and so whether a later one repeats or contradicts it.

Two rules that are only about the same thing both stay: the model sees their dates.
"""

import re
from functools import lru_cache
from typing import NamedTuple

from ovmem.text import directives
from ovmem.text import rule_cues as cues
from ovmem.text.patterns import Lazy
from ovmem.text.terms import START, is_cjk, terms

SAME = 0.6  # The share of their terms that two phrases about the same thing have in common.

_AGAINST = Lazy(
    r"\b(?:never|(?:do|does|must|should|ca|wo)(?: not|n'?t)|cannot|not|no(?: more| longer)?|stop|quit|avoid"
    r"|instead of|rather than|hate|(?:switched|moved|migrated)(?: away| off)? (?:from|off))\b"
    r"|不要|不许|不准|不能|不得|不用|不再|禁止|严禁|而不是|(?<![特分区类级识个])别|不(?=[写加走放跑])"
)
_TURN = Lazy(r"[.!?](?:\s|$)|[。！？]|\b(?:and (?=always|never|don|do not|no |use)|but)\b")
_PREFERRED = Lazy(r"(\bprefer .+?) (?:over|to) ")
_MOVED = Lazy(r"(\b(?:switched|moved|migrated) from .+?) to ")
_BANNED = Lazy(r"(.+) (?:is|are) (?:banned|forbidden|off limits|not allowed)")
_FRAMING = Lazy(
    r"\b(?:always|ever|only|us(?:e|es|ing)|prefer|want|like|fine|allowed|instead|actually|any ?more"
    r"|after all|go(?:es)?|(?:changed my mind)|scratch that|stuff|switch(?:ed|ing)?|moved|migrated|remember"
    r"|make sure|(?:this|our) (?:repo|project|codebase))\b|我们|咱们|项目|一律|统一|永远|必须|现在|可以"
    r"|改用|换成|改成|使用|[用要只再]"
)
# Choices of which a project makes one.
_RIVALS = tuple(
    Lazy(rf"(?<![a-z])(?:{choices})(?![a-z])")
    for choices in (
        "npm|pnpm|yarn|bun",
        "pip|uv|poetry|pipenv|conda|pdm",
        "tabs|spaces",
        "jest|vitest|mocha",
        "pytest|unittest",
        "rebase|squash|merge commits",
        "single|double|单引号|双引号",
        "snake_case|camelcase|kebab-case|pascalcase",
        "british|american",
        "english|german|french|spanish|chinese|japanese|中文|英文|日文",
        r"\d+",
    )
)


class _Phrase(NamedTuple):
    wanted: bool
    terms: frozenset[str]
    text: str


def contradicts(later: str, earlier: str) -> bool:
    # What both rules say, such as "commit messages," before the part that differs, decides nothing.
    shared = {a[:2] for a in _phrases(later)} & {b[:2] for b in _phrases(earlier)}
    new, old = ([p for p in _phrases(rule) if p[:2] not in shared] for rule in (later, earlier))
    for a in new:
        for b in old:
            if a.wanted != b.wanted and _alike(a.terms, b.terms):
                if not any(
                    c.wanted == b.wanted and _overlap(c, b) >= _overlap(a, b) for c in new
                ) and not any(c.wanted == a.wanted and _overlap(a, c) >= _overlap(a, b) for c in old):
                    return True
            elif a.wanted and b.wanted and _choose_differently(a, b):
                return True
    return False


def repeats(later: str, earlier: str) -> bool:
    """Whether the later rule asks for nothing that the earlier does not."""
    new, old = _phrases(later), _phrases(earlier)
    return bool(new) and all(
        any(a.wanted == b.wanted and a.terms <= b.terms and _alike(a.terms, b.terms) for b in old)
        for a in new
    )


def claims(rule: str) -> list[str]:
    """Each thing that a rule is for or against, in a form that a rewording mostly keeps."""
    return [" ".join(["+" if phrase.wanted else "-", *sorted(phrase.terms)]) for phrase in _phrases(rule)]


def _overlap(a: _Phrase, b: _Phrase) -> float:
    return len(a.terms & b.terms) / len(a.terms | b.terms)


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
    text = cues.EVERYWHERE.sub(" ", cues.FROM_NOW_ON.sub(" ", rule[:1000].lower().replace("’", "'")))
    text = _MOVED.sub(r"\1, ", _PREFERRED.sub(r"\1, not ", text))
    found = []
    for sentence in _TURN.split(text):
        for clause in directives.clauses(sentence):
            before, *after = _AGAINST.split(_BANNED.sub(r"no \1", clause))
            if after and not re.search(
                r"\b(?:instead of|rather than)\b|而不是|\w (?:not|never) \S+$", clause
            ):
                # In "tests never touch the network", what comes first is part of what is ruled out.
                before, after[0] = "", f"{before} {after[0]}"
            for wanted, part in ((True, before), *((False, part) for part in after)):
                if words := _terms(part):
                    found.append(_Phrase(wanted, words, part))
    return tuple(found)


def _terms(text: str) -> frozenset[str]:
    words = terms(_FRAMING.sub(" ", text))
    return frozenset(word for word in words if not word.endswith(START) and not (is_cjk(word) and word[1:]))
