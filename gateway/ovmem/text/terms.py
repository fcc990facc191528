"""Turns text into search terms, the same way for a prompt, a stored memory and a server's hit.

A word gives its stem and its start, so that "prod" meets "production". An identifier gives itself and
its parts. Chinese characters give each one and each pair of neighbours. Kana, Korean, Thai and other
scripts that do not set every word apart give overlapping pieces. No term depends on the text's language.
"""

import sqlite3
import threading
import unicodedata
from functools import cache
from itertools import chain, pairwise

from ovmem.model import Entry, repeats_start
from ovmem.text.patterns import Lazy

LONG_CHARS = 600  # A longer prompt is a paste.
EDGE_CHARS = 160  # What the user typed around a paste is at most this long.
RUN_ON_CHARS = 80  # Taken from an edge where no sentence ends.
TELLING_WORDS = 16
SCANNED_CHARS = 12_000  # Of each end of a paste.
REMEMBERED_WORDS = 50_000
START_CHARS = 4
START = "~"  # Ends a term that is only the start of a word.
PIECE = "+" + START  # Ends one that is some letters from anywhere in a word.
PIECE_WORDS = 0.25  # A word gives about four.

HIRAGANA, KATAKANA, HANGUL = "\u3041-\u309f", "\u30a1-\u30fa\u30fc-\u30ff", "\uac00-\ud7af"
UNSPACED = "\u0e01-\u0e4e\u0e81-\u0ecd\u1000-\u103f\u1780-\u17d3"  # Thai, Lao, Burmese and Khmer.
_CJK = "\u3400-\u4dbf\u4e00-\u9fff\U00020000-\U0003134f"
_PIECED = HIRAGANA + KATAKANA + HANGUL + UNSPACED
_MARKS = "\u0300-\u036f\u0591-\u05bd\u064b-\u065f\u0900-\u0963\u0981-\u0dff"
_LETTER = rf"[^\W{_CJK}{_PIECED}]"
_RUNS = "|".join(f"[{script}]+" for script in (_CJK, HIRAGANA, KATAKANA, HANGUL, UNSPACED))
_WORD = Lazy(rf"{_LETTER}+(?:[{_MARKS}]+{_LETTER}*)*|{_RUNS}")
_ASCII_WORD = Lazy(r"[A-Za-z0-9_]+")  # The same for ASCII text, and three times as fast.
# Names that only their signs tell apart: C#, F#, C++ and .NET.
_SIGNED = Lazy(r"(?<![A-Za-z0-9_])(?:[A-Za-z](?:#|\+\+)(?![A-Za-z#+])|\.[Nn]et\b)|\.NET(?![A-Za-z])")
_SIGNS = str.maketrans({"#": "sharp", "+": "p", ".": " dot"})
_PART_BREAK = Lazy(r"_+|(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})|(?<=[A-Za-z]{3})(?=\d)")
_SENTENCE_END = Lazy(r"\n|(?<=[.?!])\s+(?=.{20})|(?<=[。？！])(?=.{8})")
_IS_CJK = Lazy(f"[{_CJK}]")
_VIETNAMESE = Lazy("[\u1ea0-\u1ef9ơưđƠƯĐ]")
_IS_PIECED = Lazy(f"[{_PIECED}]")

FUNCTION_WORDS = frozenset(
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
_EVERYDAY_WORDS = """
    use make made take took give gave go went come came put keep see saw look say said tell told ask know
    think want need like try find show mean seem work help start stop run add change fix check set turn call
    new old good bad big small long short same different right wrong first last next one two few many much
    more most less only even ever never always already back away around after before between during until
    way time part kind lot bit stuff people someone anyone everyone everything nothing
    well sure maybe actually instead please
    不 没 有 一 要 用 能 会 可 以 上 下 来 去 到 从 对 给 让 为 时 后 前 里 中 多 少 大 小
    好 想 看 说 做 加 得 着 过 再 只 才 帮
"""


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
        forms = {word: _forms(word) for word in words if not (is_cjk(word) or is_pieced(word))}
        stems = self._stems({form for form in chain(*forms.values()) if form.isascii() and form.isalpha()})
        for word in words:
            if word in forms:
                starts = (
                    f[:START_CHARS] + START for f in forms[word] if _is_letters(f) and len(f) >= START_CHARS
                )
                # Without their tones, many Vietnamese words are one.
                exact = [word.lower()[:64]] if has_tones(word) else []
                self._known[word] = (*exact, *(stems.get(form, form) for form in forms[word]), *starts)
            else:
                self._known[word] = _grams(word) if is_cjk(word) else _pieces(word)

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


def whole_terms(text: str) -> list[str]:
    """The same without those that are only a word's start or a piece of it."""
    return [term for term in terms(text) if not term.endswith(START)]


def query_terms(text: str) -> list[str]:
    """The distinct terms of a prompt; of a huge one, only those near its ends."""
    return list(dict.fromkeys(chain.from_iterable(_vocabulary.look_up(distinct_words(text)))))


def memory_terms(memory: Entry) -> str:
    """The terms of a memory's title and tags, a newline, and those of its text."""
    title = "" if repeats_start(memory.title, memory.text) else memory.title
    return " ".join(terms(" ".join((title, *memory.tags)))) + "\n" + " ".join(terms(memory.text))


@cache
def everyday_terms() -> frozenset[str]:
    """Terms that say little, however rare they happen to be in a small store."""
    return frozenset(terms(_EVERYDAY_WORDS))


def is_cjk(term: str) -> bool:
    """Whether a term is in Chinese characters, as Japanese has them too."""
    return not term.isascii() and _IS_CJK.match(term) is not None


def has_tones(word: str) -> bool:
    """Whether a word has Vietnamese letters. Its first term then keeps them."""
    return not word.isascii() and _VIETNAMESE.search(word) is not None


def is_pieced(term: str) -> bool:
    """Whether a term is in a script that is searched by pieces, which may reach across words."""
    return not term.isascii() and _IS_PIECED.match(term) is not None


def edges(text: str) -> tuple[str, str]:
    """The first and the last sentence of a paste, where the user's own request usually is."""
    text = text.strip()
    first, *more = _SENTENCE_END.split(text[:EDGE_CHARS])
    *earlier, last = _SENTENCE_END.split(text[-EDGE_CHARS:])
    return first if more else first[:RUN_ON_CHARS], last if earlier else last[-RUN_ON_CHARS:]


def telling(text: str) -> str:
    """A short query for any prompt: a paste is cut to its edges and its most particular words."""
    if len(text) <= LONG_CHARS:
        return text
    query = "\n".join(edges(text))
    words = [word for word in distinct_words(text) if len(word) <= 30 and word not in query]
    # With no store to ask, length is the best sign of rarity. Ids and numbers say nothing.
    words = sorted((word for word in words if word.replace("_", "").isalpha()), key=len, reverse=True)
    return f"{query}\n{' '.join(words[:TELLING_WORDS])}"


def distinct_words(text: str) -> list[str]:
    if len(text) > 2 * SCANNED_CHARS:
        text = f"{text[:SCANNED_CHARS]} {text[-SCANNED_CHARS:]}"
    return list(dict.fromkeys(_words(" ".join(dict.fromkeys(text.split())))))


def _words(text: str) -> list[str]:
    text = unicodedata.normalize("NFKC", text)
    if any(sign in text for sign in ("#", "++", ".N", ".net")):
        text = _SIGNED.sub(lambda name: name[0].lower().translate(_SIGNS), text)
    return (_ASCII_WORD if text.isascii() else _WORD).findall(text)


def _forms(word: str) -> list[str]:
    parts = [fold(part) for part in _PART_BREAK.split(word) if part]
    whole = ["".join(parts)] if len(parts) > 1 else []
    return [form[:64] for form in whole + parts if form and form not in FUNCTION_WORDS]


def _is_letters(word: str) -> bool:
    return word.isalpha() or not (word.isascii() or any(map(str.isdigit, word)))  # Hindi's vowels are marks.


def fold(word: str) -> str:
    if word.isascii():
        return word.lower()
    return "".join(c for c in unicodedata.normalize("NFD", word.casefold()) if not "\u0300" <= c <= "\u036f")


def _grams(run: str) -> tuple[str, ...]:
    pairs = (a + b for a, b in pairwise(run) if a not in _FUNCTION_CHARS and b not in _FUNCTION_CHARS)
    return (*(char for char in run if char not in _FUNCTION_CHARS), *pairs)


def clusters(run: str) -> list[str]:
    """Each letter with its marks and vowels, between which no word ends."""
    found: list[str] = []
    for letter in run:
        joined = unicodedata.category(letter)[0] == "M" or letter in "ะาະາ"
        if found and (joined or found[-1] in "เแโใไເແໂໃໄ"):
            found[-1] += letter
        else:
            found.append(letter)
    return found


def _pieces(run: str) -> tuple[str, ...]:
    if HANGUL[0] <= run[0] <= HANGUL[-1]:  # Most Korean stems have two syllables, and the endings follow.
        return (run[:2], run[0] + START, *(a + b + START for a, b in pairwise(run)))
    run = run.rstrip("ー") or run  # A last long vowel is written or not, as one likes.
    parts = clusters(run)
    threes = ("".join(parts[place : place + 3]) + PIECE for place in range(len(parts) - 2))
    return (run[:64], *threes, *(a + b + START for a, b in pairwise(parts)))
