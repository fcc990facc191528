"""Turns text into search terms, the same way for a prompt, a stored memory and a server's hit.

A word gives its stem. An identifier gives itself and its parts. Chinese, Japanese and Korean,
which do not mark word ends, give each character and each pair of neighbours.
"""

import re
import sqlite3
import threading
import unicodedata
from collections.abc import Iterable
from itertools import chain, pairwise

from ovmem.memory import Memory

LONG_CHARS = 600  # A longer prompt is a paste.
EDGE_CHARS = 200  # What the user typed around a paste is at most this long.
SCANNED_CHARS = 16_000  # Of each end of a paste.
REMEMBERED_WORDS = 50_000

_CJK = "\u3040-\u30ff\u3400-\u4dbf\u4e00-\u9fff\uac00-\ud7af\U00020000-\U0003134f"
_MARKS = "\u0300-\u036f\u0591-\u05bd\u064b-\u065f\u0900-\u0963\u0981-\u0dff\u0e31-\u0e4e"
_WORD = re.compile(rf"[{_CJK}]+|[^\W{_CJK}]+(?:[{_MARKS}]+[^\W{_CJK}]*)*")
_PART_BREAK = re.compile(r"_+|(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})|(?<=[A-Za-z]{3})(?=\d)")
_IS_CJK = re.compile(f"[{_CJK}]")

_FUNCTION_WORDS = frozenset(
    """
    a an the this that these those some any each every all both either neither other another such same
    i me my mine we us our ours you your yours he him his she her hers it its they them their theirs
    am is are was were be been being do does did doing done have has had having
    can could may might must shall should will would cannot
    s t d m ll re ve don doesn didn isn aren wasn weren won wouldn couldn shouldn hasn haven
    im ive dont doesnt didnt isnt arent wasnt cant wont whats thats theres hows wheres lets let
    what which who whom whose when where why how whether
    and or but nor so if then than because as while though although
    of to in on at by for from with without into onto about over under up down out off through
    not no yes ok okay please thanks thank just also too very really still again here there now
    get gets got something anything thing things
    """.split()  # noqa: SIM905
)
_FUNCTION_CHARS = frozenset("的了吗呢吧啊呀嘛么什怎这那哪我你他她它们是在和与或就都也还又把被个些很请")


class _Vocabulary:
    """Each word's terms. SQLite's Porter tokenizer does the stemming, a batch of new words at a time."""

    def __init__(self) -> None:
        self._known: dict[str, tuple[str, ...]] = {}
        self._lock = threading.Lock()
        self._db: sqlite3.Connection | None = None

    def look_up(self, words: list[str]) -> list[tuple[str, ...]]:
        with self._lock:
            if len(self._known) > REMEMBERED_WORDS:
                self._known.clear()
            if new := set(words).difference(self._known):
                self._learn(new)
            return [self._known[word] for word in words]

    def _learn(self, words: set[str]) -> None:
        forms = {word: _forms(word) for word in words if not is_cjk(word)}
        stems = self._stems({form for form in chain(*forms.values()) if form.isascii() and form.isalpha()})
        for word in words:
            self._known[word] = (
                tuple(stems.get(form, form) for form in forms[word]) if word in forms else _grams(word)
            )

    def _stems(self, words: set[str]) -> dict[str, str]:
        if self._db is None:
            self._db = sqlite3.connect(":memory:", check_same_thread=False)
            self._db.executescript(
                "CREATE VIRTUAL TABLE words USING fts5(text, content='', tokenize='porter unicode61');"
                "CREATE VIRTUAL TABLE stems USING fts5vocab(words, instance);"
            )
        ordered = list(words)
        self._db.execute("INSERT INTO words (text) VALUES (?)", (" ".join(ordered),))
        stems = {ordered[place]: stem for place, stem in self._db.execute("SELECT offset, term FROM stems")}
        self._db.rollback()
        return stems


_vocabulary = _Vocabulary()


def terms(text: str) -> list[str]:
    """The terms of ``text`` in order, repeats included."""
    return list(chain.from_iterable(_vocabulary.look_up(_words(text))))


def memory_terms(memory: Memory) -> str:
    """The terms of a memory's title and tags, a newline, and those of its text."""
    # A title that only repeats the start of the text says nothing more about it.
    title = "" if memory.text.startswith(memory.title.removesuffix("…")) else memory.title
    return " ".join(terms(" ".join((title, *memory.tags)))) + "\n" + " ".join(terms(memory.text))


def is_cjk(term: str) -> bool:
    return _IS_CJK.match(term) is not None


def cjk_share(text: str) -> float:
    """The share of the text's words that are CJK, counting two characters as a word."""
    if text.isascii():
        return 0.0
    words = _words(text)
    cjk = sum(len(word) / 2 for word in words if is_cjk(word))
    return cjk and cjk / (cjk + sum(not is_cjk(word) for word in words))


def edges(text: str) -> str:
    """The first and last lines of a paste, where the user's own request usually is."""
    text = text.strip()
    return text[:EDGE_CHARS].partition("\n")[0] + "\n" + text[-EDGE_CHARS:].rpartition("\n")[2]


def scanned(text: str) -> str:
    """As much of a paste as is worth reading."""
    return text if len(text) <= 2 * SCANNED_CHARS else f"{text[:SCANNED_CHARS]}\n{text[-SCANNED_CHARS:]}"


def telling(text: str) -> str:
    """A short query for any prompt: a paste is cut to its edges and its most particular words."""
    if len(text) <= LONG_CHARS:
        return text
    query = edges(text)
    words = [word for word in dict.fromkeys(_words(scanned(text))) if len(word) <= 40 and word not in query]
    # With no store to ask, length is the best sign of rarity. Ids and numbers say nothing.
    words = sorted((word for word in words if word.replace("_", "").isalpha()), key=len, reverse=True)
    return _fill(query, words, LONG_CHARS)


def _fill(text: str, words: Iterable[str], limit: int) -> str:
    for word in words:
        if len(text) + len(word) >= limit:
            break
        text += " " + word
    return text


def _words(text: str) -> list[str]:
    return _WORD.findall(unicodedata.normalize("NFKC", text))


def _forms(word: str) -> list[str]:
    parts = [_fold(part) for part in _PART_BREAK.split(word) if part]
    whole = ["".join(parts)] if len(parts) > 1 else []
    return [form[:64] for form in whole + parts if form and form not in _FUNCTION_WORDS]


def _fold(word: str) -> str:
    if word.isascii():
        return word.lower()
    return "".join(c for c in unicodedata.normalize("NFD", word.casefold()) if not "\u0300" <= c <= "\u036f")


def _grams(run: str) -> tuple[str, ...]:
    pairs = (a + b for a, b in pairwise(run) if a not in _FUNCTION_CHARS and b not in _FUNCTION_CHARS)
    return (*(char for char in run if char not in _FUNCTION_CHARS), *pairs)
