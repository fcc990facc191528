"""Tells a text's language by its stop words, and picks the terms that a prompt is searched by.

A guess may be wrong, so no index depends on one: it only chooses among the terms that every text gets.
Recall is fitted on English and Chinese, and "another language" here means any but those two.
"""

import json
import re
import unicodedata
from array import array
from bisect import bisect
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import cache, lru_cache
from importlib.util import find_spec
from pathlib import Path

from ovmem.text.patterns import Lazy
from ovmem.text.terms import (
    FUNCTION_WORDS,
    HANGUL,
    HIRAGANA,
    KATAKANA,
    LONG_CHARS,
    START,
    UNSPACED,
    clusters,
    distinct_words,
    fold,
    has_tones,
    is_cjk,
    query_terms,
    terms,
)

UNKNOWN = "und"  # Another language, which its stop words do not give away.
ENGLISH_SHARE = 0.3  # With so many of its words among English function words, a text needs no guess.
STOP_SHARE = 0.15  # A text in another language has at least so many of its stop words.
SHORTEST_STEM = 3
ENDING_CHARS = 3
COMPOUND_CHARS = 6  # A stem this long is also found at the start of a compound.
FORMS = 3

_WIDESPREAD = ("de", "es", "fr", "hi", "id", "it", "nl", "pl", "pt", "ru", "tr")  # These win a tie.
_SCRIPTS = (("ja", HIRAGANA + KATAKANA), ("ko", HANGUL), ("th", UNSPACED))
_SCRIPT = Lazy("|".join(f"(?P<{code}>[{letters}]{{2}})" for code, letters in _SCRIPTS))
_JAPANESE = Lazy(f"[{HIRAGANA}]")
_IS_UNSPACED = Lazy(f"[{UNSPACED}]")
# Japanese writes its grammar in hiragana, and Korean in particles, auxiliaries and endings.
_GRAMMAR = Lazy(
    rf"[{HIRAGANA}]+|(?<=[A-Za-z0-9])[{HANGUL}]+|\b[있없않했됐]\w*|[습합입됩]?니[다까]|하?[세나까어해예에]요\b"
)
_CODE = Lazy(r"`[^`]*`|\S*\w[./_=\\]\w\S*|(?<!\S)--?\w+")
_LONGEST_WORD = 8


@lru_cache(maxsize=1024)
def other_language(text: str) -> str | None:
    """The ISO 639-1 code of a text's language; None for English, Chinese and a text with no sign of any."""
    text = _CODE.sub(" ", text[:LONG_CHARS])
    words = [word.lower() for word in distinct_words(text) if word[0].isalpha() and not _is_name(word, text)]
    english = sum(word in FUNCTION_WORDS and len(word) > 1 for word in words)
    plain = all(word.isascii() or is_cjk(word) for word in words)
    if plain and (english >= ENGLISH_SHARE * len(words) + 1 or _mostly_han(words)):
        return None
    if english <= 2 and not text.isascii():
        if script := _SCRIPT.search(text):
            return script.lastgroup
        if _JAPANESE.search(text):
            return "ja"
    if plain and english >= ENGLISH_SHARE * len(words) and (english > 1 or len(words) < 2):
        return None
    return _by_stop_words(words, english, plain=plain)


def asked_terms(text: str, language: str, starting_with: Callable[[str], list[str]] | None) -> list[str]:
    """A prompt's terms, less its language's stop words.

    ``starting_with`` lists an index's terms by their start. With it, a word is asked for in the forms
    that the index holds.
    """
    stop_words, found = _stop_words(language), []
    for word in distinct_words(_GRAMMAR.sub(" ", unicodedata.normalize("NFKC", text))):
        if _IS_UNSPACED.match(word):
            # What lies between two stop words is often several words, which no text has in just that row.
            runs = query_terms(_without(stop_words, word))
            found += [run for run in runs if run.endswith(START) or len(run) <= _LONGEST_WORD]
        elif (word.lower() not in stop_words or _is_name(word, text)) and (own := query_terms(word)):
            if has_tones(word):
                del own[1:]
            elif starting_with and len(text) <= LONG_CHARS and len(own) <= 2 and not is_cjk(word):
                own[:1] = _forms(word, language, starting_with) or own[:1]
            found += own
    return list(dict.fromkeys(found))


@cache
def stop_terms(language: str) -> frozenset[str]:
    """The terms that a language's stop words give."""
    return frozenset(terms(" ".join(_stop_words(language))))


def _is_name(word: str, text: str) -> bool:
    """As CI and OS are, which are stop words too."""
    return len(word) > 1 and word.isupper() and not text.isupper()


def _mostly_han(words: list[str]) -> bool:
    return sum(len(word) for word in words if is_cjk(word)) >= len(words)


def _by_stop_words(words: list[str], english: int, *, plain: bool) -> str | None:
    """Each stop word votes for its languages, and so does each letter outside ASCII."""
    strange = [word for word in words if not word.isascii() and not is_cjk(word)]
    letters = {letter for word in strange for letter in word if not letter.isascii()}
    votes = Counter(language for sign in (*words, *letters) for language in _holders(sign))
    best = max(votes, key=lambda language: (votes[language], language in _WIDESPREAD), default=UNKNOWN)
    if len(strange) > english and 4 * len(strange) >= len(words):
        return UNKNOWN if best == "en" else best
    stop_words = [word for word in words if best in _holders(word)]
    signs = [word for word in stop_words if word not in FUNCTION_WORDS]
    # In plain letters one alone is too little: "tag", "stop" and "unique" are among them.
    longest = max(map(len, signs), default=0)
    telling = not plain or (len(stop_words) > 1 and longest > (1 if len(signs) > 1 else 4))
    enough = telling and len(signs) >= STOP_SHARE * len(words) and len(stop_words) > english
    return best if enough and votes[best] > votes["en"] else None


def _stop_lists() -> Iterator[tuple[str, list[str]]]:
    """From the package's file, a language at a time. Importing it would keep 3 MB in every session."""
    package = find_spec("stopwordsiso")
    assert package and package.origin
    text = Path(package.origin).with_name("stopwords-iso.json").read_text(encoding="utf-8")
    for name in re.finditer(r'"([a-z]{2})": ?(?=\[)', text):
        yield name[1], json.JSONDecoder().raw_decode(text, name.end())[0]


@cache
def _stop_words(language: str) -> frozenset[str]:
    own = next((words for name, words in _stop_lists() if name == language), ())
    return frozenset(unicodedata.normalize("NFKC", word) for word in own)


@lru_cache(maxsize=1024)
def _holders(sign: str) -> list[str]:
    """The languages that have a stop word or a letter. English competes, but loses no word to its list."""
    key, english = hash(sign), len(sign) > 2 or sign in FUNCTION_WORDS  # It lists every country's code.
    found = [language for language, keys in _signs() if keys[bisect(keys, key) - 1] == key]
    return [language for language in found if english or language != "en"]


@cache
def _signs() -> list[tuple[str, Sequence[int]]]:
    """Each language with the sorted hashes of its stop words, and of their letters outside ASCII."""
    found: list[tuple[str, Sequence[int]]] = []
    for language, words in _stop_lists():
        if language not in ("zh", "ja", "ko", "th"):
            letters = [letter for letter in set("".join(words)) if not letter.isascii()]
            found.append((language, array("q", sorted(map(hash, words + letters)))))
    return sorted(found)


def _without(stop_words: frozenset[str], run: str) -> str:
    """A run of an unspaced script, with spaces for its stop words. One cluster may be part of any word."""
    parts, kept, place = clusters(run), [], 0
    while place < len(parts):
        ends = range(min(place + _LONGEST_WORD, len(parts)), place, -1)
        end = next((e for e in ends if len(word := "".join(parts[place:e])) > 2 and word in stop_words), 0)
        kept.append(" " if end else parts[place])
        place = end or place + 1
    return "".join(kept)


def _forms(word: str, language: str, starting_with: Callable[[str], list[str]]) -> list[str]:
    stem = fold(_stem(word.lower(), language))
    # The index has cut off what looks like an English ending.
    stem = next((term for term in query_terms(stem)[:1] if stem.startswith(term)), stem)
    if len(stem) < SHORTEST_STEM + word.isascii() or word.isdecimal():
        return []
    held = (
        term for term in starting_with(stem) if not (term.endswith(START) or term in stop_terms(language))
    )
    longest = len(stem) + (ENDING_CHARS if len(stem) < COMPOUND_CHARS else len(stem) * 2)
    return sorted((term for term in held if len(term) <= longest), key=len)[:FORMS]


def _stem(word: str, language: str) -> str:
    try:
        import Stemmer

        return str(Stemmer.Stemmer(language, 0).stemWord(word))
    except (ImportError, KeyError):  # No wheel for this Python, or no stemmer for this language.
        return word[: max(len(word) - 2, 5)]
