"""How forgetting compares a memory with other text.

A sentence says a memory when it has the same words in the same order, whatever their case and punctuation.
A clause rewords a memory when it is made mostly of the memory's terms. Other text at most looks alike.
"""

import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator
from functools import cache, cached_property
from itertools import islice
from typing import NamedTuple

from ovmem.text import terms
from ovmem.text.cues import gives_a_reason
from ovmem.text.patterns import Lazy
from ovmem.text.rules import to_remember
from ovmem.text.sentences import sentence_spans

ALIKE_SHARE = 0.6
CUT_WORDS = 8  # A sentence that was cut short must have this much of a statement's start.
QUOTED_WORDS = 4  # A shorter quotation may mean something else where it stands.
MOST_QUOTES = 4
MOST_JOINTS, PART_CHARS = 20, 1_000  # They bound the time that parting a long sentence takes.
INTERJECTION_CHARS = 6  # "Okay," is no clause.
PHRASED_WORDS = 40

_UNSPACED = "\u3040-\u30ff\u3400-\u9fff"
# C#, C++, .env, 3.11 and >= are words of their own.
_WORD = Lazy(
    rf"[{_UNSPACED}]|(?:(?<!\S)[.-])?[^\W{_UNSPACED}]+(?:[.'][^\W{_UNSPACED}]+)*[#+%?]*|[<>!]?=|[<>？]"
    r"|[$€£¥\u0900-\u0963\u0966-\u0eff]"  # So are currencies, and the vowel signs of Indic scripts and Thai.
)
_NEGATION = Lazy(
    r"no|not|never|cannot|without|dont|avoid|stop|except|unless|\w+n't|[不没别勿未非无禁]"
    r"|nicht|nie|kein\w*|ne|pas|jamais|nunca|non|mai|não|не|нет|никогда"
)
_OPENING = Lazy(
    r"(?i)\A(?:[\W_]{0,9}(?:\d{1,2}[.)]\s|>\s(?=[^\W\d])|(?:and|also|but|so|oh|ok|okay|please|btw"
    r"|by the way|from now on|going forward|remember(?: that)?)[,\s]))+"
)
_QUOTED = Lazy(r"(?s)(?=(?::\s|：|\s[—–-]\s)(.+))|[\"“]([^\"“”]+)[\"”]")
# The space before a clause that can stand alone.
_CLAUSE_BREAK = Lazy(
    r"(?i)(?<=;) +|(?<=,) +(?=(?:and|then|but) )| +(?=and (?:then|never|always|don't|do not|please) )"
    r"|(?<=[，；])(?=然后|另外|还有|以后)"
)
_JOINT = Lazy(r"(?<=[,:]) +|(?<= [—–-]) +")
_ABOUT_MEMORY = Lazy(
    r"(?i)\b(?:remember\w*|forg[eo]t\w*|noted?|memory|rule|understood|got it|in mind|no longer|know about)\b"
    r"|记住|记下|忘[记掉]|明白"
)
_REMOVING = Lazy(r"(?i)\b(?:remov|delet|eras|wip|purg)|删[除掉]")
_WHAT_WAS_SAID = Lazy(r"(?i)\b(?:exchange|conversation|message|history|what you)\b|[\"“]|对话|记录")
_FRAMING = Lazy(r"(?i)\b(?:users?|user's|prefers?|avoid|going forward|in (?:the )?future)\b|以后")

Spans = list[tuple[int, int]]


class Cut(NamedTuple):
    """A text that may have lost some sentences."""

    kept: str
    removed: list[str]


class Statement:
    """What a memory says."""

    def __init__(self, text: str) -> None:
        self._text = _OPENING.sub("", text) or text
        self.words = words_of(self._text)
        self.sentence_count = len(sentence_spans(self._text))

    @cached_property
    def terms(self) -> set[str]:
        return set(terms.whole_terms(self._text)) or {""}

    def is_said_by(self, text: str) -> bool:
        """Whether ``text`` says just this, quotes it, or asks to have it remembered."""
        cut = text.endswith("…")
        return any(
            words == self.words
            or (cut and len(words) >= CUT_WORDS and words[:-1] == self.words[: len(words) - 1])
            for words in wordings(text)
        )

    def may_be_in(self, text: str) -> bool:
        """A quick test: whether ``text`` has its first words in a row."""
        return bool(self._first_words.search(_plain(text)))

    def is_reworded_by(self, clause: str) -> bool:
        """Whether ``clause`` says this or a part of it in any words, or speaks of remembering it."""
        theirs, about_memory = _subjects(clause), self._is_about_memory(clause)
        share = 2 / 3 if gives_a_reason(clause) else 1 / 2  # A diagnosis says more than what it names.
        for ours, negated in self._parts:
            shared = len(ours & theirs)
            most_of_ours = shared >= 3 or 2 * shared > len(ours)
            most_of_theirs = ours == theirs if shared == 1 else shared >= share * len(theirs)
            if about_memory:
                if shared and (3 * shared >= len(theirs) or (most_of_ours and shared > 1)):
                    return True
            elif most_of_ours and most_of_theirs and (not negated or is_negated(clause)):
                return not self._renumbers(clause)
        return False

    def cut_from(self, text: str, *, reworded: bool = False) -> Cut:
        """Take out the sentences that say just this, and with ``reworded`` the clauses that reword it."""
        said = Cut(text, [])
        if self.may_be_in(text):
            said = without_said(text, self.is_said_by, {self.sentence_count})
        if not reworded:
            return said
        kept, removed = _without(said.kept, _clause_spans(said.kept), self.is_reworded_by)
        return Cut(kept, said.removed + removed)

    def looks_like(self, text: str) -> bool:
        """Whether ``text`` has most of the same terms, whatever else it has."""
        return self.shared(text) >= ALIKE_SHARE * len(self.terms)

    def is_echoed_by(self, text: str) -> bool:
        """Whether ``text`` looks like it, or has one of its phrases, such as an address."""
        return self.looks_like(text) or not self._phrases.isdisjoint(_runs(words_of(text)))

    def shared(self, text: str) -> int:
        """How many of its terms ``text`` has."""
        return len(self.terms.intersection(terms.terms(text)))

    def telling_words(self) -> str:
        """A few words that any text which says the same must hold, for finding such texts quickly."""
        words = re.findall(rf"[{_UNSPACED}]|[^\W{_UNSPACED}]+", self._text[:150])
        return " ".join(sorted(words, key=len, reverse=True)[:3])

    def holds(self, query: str) -> bool:
        """Whether it has every word of ``query``."""
        return set(Statement(query).words) <= set(self.words)

    def says_just(self, query: str) -> bool:
        """Whether it is ``query``, or one sentence that adds little to it and does not negate it."""
        asked = Statement(query).words
        if asked == self.words:
            return bool(asked)
        starts = (at for at in range(len(self.words)) if self.words[at : at + len(asked)] == asked)
        if not asked or self.sentence_count > 1 or (start := next(starts, None)) is None:
            return False
        rest = self.words[:start] + self.words[start + len(asked) :]
        return not any(map(_NEGATION.fullmatch, rest)) and 2 * _telling(rest) <= _telling(asked)

    def _is_about_memory(self, clause: str) -> bool:
        return bool(_ABOUT_MEMORY.search(clause))

    def _renumbers(self, clause: str) -> bool:
        """Whether ``clause`` has another number in place of one of ours, and so says something else."""
        ours, theirs = ({*filter(str.isdigit, words)} for words in (self.words, words_of(clause)))
        return bool(ours - theirs and theirs - ours)

    @cached_property
    def _first_words(self) -> re.Pattern[str]:
        return re.compile(r"(?:\W|the)*?".join(map(re.escape, self.words[:QUOTED_WORDS])))

    @cached_property
    def _parts(self) -> list[tuple[set[str], bool]]:
        """The subjects of each clause, and whether it is negated. Last come those of the whole."""
        clauses = [self._text[start:end] for start, end in _clause_spans(self._text)]
        parts = [(_subjects(clause), is_negated(clause)) for clause in clauses]
        return [*parts, (_subjects(self._text), any(negated for _, negated in parts))]

    @cached_property
    def _phrases(self) -> set[tuple[str, ...]]:
        """Runs of telling words. A character of a script without spaces is too little for one."""
        runs = _runs(self.words[:PHRASED_WORDS])
        return {run for run in runs if _telling(list(run)) == len(run) < len("".join(run))}


class Topic(Statement):
    """A forgotten exchange's prompt. Only talk of forgetting it rewords it, since its task may recur."""

    def is_said_by(self, text: str) -> bool:
        return False

    def is_reworded_by(self, clause: str) -> bool:
        return self._is_about_memory(clause) and super().is_reworded_by(clause)

    def _is_about_memory(self, clause: str) -> bool:
        """Also "I removed the exchange about…", unless removing something was the task."""
        removes = _REMOVING.search(clause) and not _REMOVING.search(self._text)
        return bool(removes and _WHAT_WAS_SAID.search(clause)) or super()._is_about_memory(clause)


def without_said(text: str, says: Callable[[str], bool], lengths: Iterable[int]) -> Cut:
    """Take out each sentence, clause or run of ``lengths`` sentences that ``says`` a forgotten statement.

    Forgetting and the tombstones both cut with this, so an import leaves out just what forgetting took.
    """
    says = cache(says)  # Most clauses are whole sentences.
    runs = _without(text, sentence_spans(text), says, {*lengths} - {1})
    sentences = _without(runs.kept, _parted_sentences(runs.kept, says), says)
    clauses = _without(sentences.kept, _clause_spans(sentences.kept), says)
    return Cut(clauses.kept, runs.removed + sentences.removed + clauses.removed)


def _parted_sentences(text: str, says: Callable[[str], bool]) -> Spans:
    """The sentences, parted where a comma, a colon or a dash only joins a statement to something else."""
    spans = []
    for start, end in sentence_spans(text):
        for gap in islice(_JOINT.finditer(text, start, end), MOST_JOINTS):
            head, tail = text[start : gap.start()], text[gap.end() : end]
            others = (
                other for one, other in ((head, tail), (tail, head)) if len(one) <= PART_CHARS and says(one)
            )
            if any(len(_subjects(other)) >= 3 for other in others):
                spans.append((start, gap.start()))
                start = gap.end()
        spans.append((start, end))
    return spans


def _without(text: str, spans: Spans, unwanted: Callable[[str], bool], lengths: Iterable[int] = (1,)) -> Cut:
    """Take out each unwanted run of ``spans`` that has one of these ``lengths``. The layout stays."""
    kept, removed, at, done = "", [], 0, 0
    longest_first = sorted(filter(None, lengths), reverse=True)
    while at < len(spans):
        start = spans[at][0]
        fitting = (n for n in longest_first if at + n <= len(spans))
        length = next((n for n in fitting if unwanted(text[start : spans[at + n - 1][1]])), 0)
        at += length or 1
        if length:
            end, following = spans[at - 1][1], spans[at][0] if at < len(spans) else len(text)
            removed.append(text[start:end])
            before = kept + text[done:start]
            gaps = text[end:following], before[len(before.rstrip()) :]
            kept, done = before.rstrip() + max(gaps, key=lambda gap: gap.count("\n")), following
    return Cut((kept + text[done:]).strip() if removed else text, removed)


def _clause_spans(text: str) -> Spans:
    """The sentences, split further where a request or a rule is only joined to another."""
    spans = []
    for start, end in sentence_spans(text):
        for gap in _CLAUSE_BREAK.finditer(text, start, end):
            if gap.start() - start > INTERJECTION_CHARS:
                spans.append((start, gap.start()))
                start = gap.end()
        spans.append((start, end))
    return spans


def wordings(text: str) -> Iterator[list[str]]:
    """The words of all that ``text`` may be said to say: itself, less an opening, and what it quotes."""
    plain = _OPENING.sub("", to_remember(text) or text)
    yield from filter(None, map(words_of, {text, plain}))
    for quoted in islice(_QUOTED.finditer(text), MOST_QUOTES):
        if len(words := words_of(_OPENING.sub("", quoted[1] or quoted[2]))) >= QUOTED_WORDS:
            yield words


def words_of(text: str) -> list[str]:
    return [word for word in _WORD.findall(_plain(text)) if word != "the"]  # "A" may be a name: plan A.


def is_negated(text: str) -> bool:
    return any(map(_NEGATION.fullmatch, words_of(text)))


def _plain(text: str) -> str:
    return unicodedata.normalize("NFKC", text).casefold().replace("’", "'")


def _subjects(text: str) -> set[str]:
    """The terms that tell what ``text`` is about."""
    found = set(terms.whole_terms(_FRAMING.sub(" ", _ABOUT_MEMORY.sub(" ", text)))) - terms.everyday_terms()
    return {term for term in found if not (terms.is_cjk(term) and term[1:])}


def _runs(words: list[str]) -> Iterable[tuple[str, ...]]:
    return zip(words, words[1:], words[2:], strict=False)


def _telling(words: list[str]) -> int:
    return sum(bool(terms.terms(word)) for word in words)
