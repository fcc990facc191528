"""The one rule by which forgetting compares texts.

Two texts say the same when they have the same words in the same order, whatever their case and
punctuation. Only that is ever deleted unasked. Text that merely looks alike is shown to the user.
"""

import hashlib
import re
import unicodedata
from collections.abc import Iterable
from functools import cached_property

from ovmem.text import terms
from ovmem.text.patterns import Lazy
from ovmem.text.rules import to_remember

ALIKE_SHARE = 0.6
CUT_WORDS = 8  # A sentence that was cut short must have this much of a text's start.
PHRASED_WORDS = 40

_MARK = "said"
_UNSPACED = "\u3040-\u30ff\u3400-\u9fff"
# C#, C++, .env, 3.11 and >= are words of their own.
_WORD = Lazy(
    rf"[{_UNSPACED}]|(?:(?<!\S)[.-])?[^\W{_UNSPACED}]+(?:[.'][^\W{_UNSPACED}]+)*[#+%?]*|[<>!]?=|[<>？]"
    r"|[$€£¥\u0900-\u0963\u0966-\u0eff]"  # So are currencies, and the vowel signs of Indic scripts and Thai.
)
_SENTENCE = Lazy(r"(?:[^.!?。！？\n]|[.!?](?=\S))*+(?:[.!?。！？]+[ \t]*|\n|\Z)")
_NEGATION = Lazy(
    r"no|not|never|cannot|without|dont|avoid|stop|except|unless|\w+n't|[不没别勿未非无禁]"
    r"|nicht|nie|kein\w*|ne|pas|jamais|nunca|non|mai|não|не|нет|никогда"
)


class Statement:
    """What a memory says."""

    def __init__(self, text: str) -> None:
        self._text = text
        self._words = _words(text)

    def is_said_by(self, text: str) -> bool:
        """Whether ``text`` says just this, or asks to have just this remembered."""
        words = _words(to_remember(text) or text)
        cut = text.rstrip().endswith("…") and len(words) >= CUT_WORDS
        return bool(words) and (words == self._words or (cut and words[:-1] == self._words[: len(words) - 1]))

    def removed_from(self, text: str) -> str:
        """``text`` without the sentences that say just this."""
        if self._terms != {""} and not self.looks_like(text) and not text.endswith("…"):
            return text
        sentences, span = _sentences(text), len(_sentences(self._text))
        kept, at = [], 0
        while at < len(sentences):
            # A line that was cut short ends before the statement does.
            if self.is_said_by("".join(sentences[at : at + span])):
                at += span
            else:
                kept.append(sentences[at])
                at += 1
        return text if len(kept) == len(sentences) else "".join(kept).strip()

    def mark(self, peer: str | None) -> str:
        """What is kept of it once it is forgotten, so that an import knows it in old transcripts."""
        return f"{_MARK}.{len(_sentences(self._text))}.{_digest(self._words)}.{_digest(peer)}"

    def looks_like(self, text: str) -> bool:
        """Whether ``text`` has most of the same terms, as a rewording does."""
        return self.shared(text) >= ALIKE_SHARE * len(self._terms)

    def is_echoed_by(self, text: str) -> bool:
        """Whether ``text`` looks like it, or has one of its phrases, such as an address."""
        return self.looks_like(text) or not self._phrases.isdisjoint(_runs(_words(text)))

    def shared(self, text: str) -> int:
        """How many of its terms ``text`` has."""
        return len(self._terms.intersection(terms.terms(text)))

    def telling_words(self) -> str:
        """A few words that any text which says the same must hold, for finding such texts quickly."""
        words = re.findall(rf"[{_UNSPACED}]|[^\W{_UNSPACED}]+", self._text[:150])
        return " ".join(sorted(words, key=len, reverse=True)[:3])

    def key_words(self) -> str:
        """Those of which a rewording has about half."""
        words = re.findall(rf"[{_UNSPACED}]{{2}}|[^\W{_UNSPACED}]+", self._text[:150])
        return " ".join(filter(terms.terms, words)) or " ".join(words)

    def holds(self, query: str) -> bool:
        """Whether it has every word of ``query``."""
        return set(_words(query)) <= set(self._words)

    def says_just(self, query: str) -> bool:
        """Whether it is ``query``, or one sentence that adds little to it and does not negate it."""
        asked = _words(query)
        if asked == self._words:
            return bool(asked)
        starts = (at for at in range(len(self._words)) if self._words[at : at + len(asked)] == asked)
        if not asked or len(_sentences(self._text)) > 1 or (start := next(starts, None)) is None:
            return False
        rest = self._words[:start] + self._words[start + len(asked) :]
        return not any(map(_NEGATION.fullmatch, rest)) and 2 * _telling(rest) <= _telling(asked)

    @cached_property
    def _phrases(self) -> set[tuple[str, ...]]:
        """Runs of telling words. A character of a script without spaces is too little for one."""
        runs = _runs(self._words[:PHRASED_WORDS])
        return {run for run in runs if _telling(list(run)) == len(run) < len("".join(run))}

    @cached_property
    def _terms(self) -> set[str]:
        return {term for term in terms.terms(self._text) if not term.endswith(terms.START)} or {""}


class Marked:
    """The forgotten statements of some projects, known only by their marks. Other names are ignored."""

    def __init__(self, names: Iterable[str], peers: Iterable[str | None]) -> None:
        scopes = set(map(_digest, peers))
        marks = [name.split(".") for name in names if re.fullmatch(rf"{_MARK}\.\d+\.\w+\.\w+", name)]
        self._digests = {digest for _, _, digest, scope in marks if scope in scopes}
        self._spans = sorted({int(span) for _, span, _, scope in marks if scope in scopes}, reverse=True)

    def __bool__(self) -> bool:
        return bool(self._digests)

    def is_said_by(self, text: str) -> bool:
        return _digest(_words(to_remember(text) or text)) in self._digests

    def removed_from(self, text: str) -> str:
        """``text`` without the sentences that say just one of them."""
        sentences = _sentences(text)
        unwanted = {
            number
            for span in self._spans
            for at in range(len(sentences) - span + 1)
            if self.is_said_by("".join(sentences[at : at + span]))
            for number in range(at, at + span)
        }
        kept = (sentence for number, sentence in enumerate(sentences) if number not in unwanted)
        return "".join(kept).strip() if unwanted else text


def is_negated(text: str) -> bool:
    return any(map(_NEGATION.fullmatch, _words(text)))


def _digest(value: object) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:12]


def _words(text: str) -> list[str]:
    plain = unicodedata.normalize("NFKC", text).casefold().replace("’", "'")
    return [word for word in _WORD.findall(plain) if word != "the"]  # "A" may be a name, as in plan A.


def _sentences(text: str) -> list[str]:
    """Pieces that make up ``text`` when joined. Blank ones go with the one before."""
    pieces: list[str] = []
    for piece in _SENTENCE.findall(text):
        if pieces and not piece.strip():
            pieces[-1] += piece
        else:
            pieces.append(piece)
    return pieces


def _runs(words: list[str]) -> Iterable[tuple[str, ...]]:
    return zip(words, words[1:], words[2:], strict=False)


def _telling(words: list[str]) -> int:
    return sum(bool(terms.terms(word)) for word in words)
