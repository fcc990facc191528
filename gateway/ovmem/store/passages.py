"""Cuts an exchange into the passages that are searched and shown, and finds its warnings about files."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from ovmem.model import Speaker
from ovmem.store.exchanges import Exchange

SHORTEST, LONGEST = 120, 360  # In the width of Latin letters.
MOST = 40  # Of one message. Its start and its end are kept.
MOST_PASTED = 6  # Of a prompt or a failure, where the rest is a paste.
MOST_IN_ALL = 80
PROMPT_CHARS = 150

_SENTENCE = re.compile(
    rf"\S.{{0,{LONGEST}}}?(?:(?<!\b\d)[.?!](?= +[^a-z ])|[。？！]|$)|\S.{{0,{LONGEST}}}", re.M
)
_WIDE = re.compile("[\u2e80-\ud7af]")
_PATH = re.compile(
    r"(?<![\w./-])(?:[\w.@-]+/)*" r"(?:[\w.-]*\.[a-z]\w{0,9}|[A-Z][a-z]+file)\b(?![(/])", re.ASCII
)
_CAUTION = re.compile(
    r"(?i)\b(?:never|must|do(?:n.?t| not) (?!know|need|see|have|think)\w+|careful|beware|caution"
    r"|watch out|gotcha|trap|pitfall|caveat|fragile|silent(?:ly)?|quietly|otherwise|or else|by hand"
    r"|hand[- ](?:edit|maintain)\w*|manually"
    r"|(?:re|auto-?)generated|generated (?:from|by|file)|overwrit\w+|in (?:sync|step)|can only"
    r"|(?:has|have|needs?) to (?:stay|match|be|come|go)|(?:will|would) (?:break|fail|crash)|breaks"
    r"|order matters|no (?:error|warning)|(?:whenever|every time|each time) (?:you|we|it)|remember to)\b"
    r"|不能|不要|不可|别动|别改|必须|务必|千万|小心|注意|只能|否则|不然|手动|手工|自动生成|覆盖掉|被覆盖|悄悄|静默|坑"
)


class Passage(NamedTuple):
    speaker: Speaker
    text: str


def width(text: str) -> int:
    """How much a text says: a Chinese character is worth about three letters."""
    return len(text) if text.isascii() else len(text) + 2 * len(_WIDE.findall(text))


def passages(exchange: Exchange) -> list[Passage]:
    """In the order in which they were said."""
    found = []
    for message in exchange.messages:
        if message.speaker is Speaker.FAILURE:
            found.append(Passage(message.speaker, message.text[: 2 * LONGEST] or message.command[:LONGEST]))
        else:
            parts = [Passage(message.speaker, part) for part in _cut(message.text)]
            found += _ends(parts, MOST_PASTED if message.speaker is Speaker.USER else MOST)
    return _ends(found, MOST_IN_ALL)


def embedded_texts(found: list[Passage]) -> list[str]:
    """What the model reads for each passage. A reply seldom names its subject, so it follows the prompt."""
    prompt = next((passage.text[:PROMPT_CHARS] for passage in found if passage.speaker is Speaker.USER), "")
    return [text if speaker is Speaker.USER else f"{prompt}\n{text}" for speaker, text in found]


def warnings(exchange: Exchange, found: list[Passage]) -> dict[str, list[int]]:
    """For each file that the exchange warns about, the places of the passages that do so."""
    touched = (*exchange.edited, *exchange.read)
    cautious = [
        place
        for place, (speaker, text) in enumerate(found)
        if speaker is not Speaker.FAILURE and _CAUTION.search(text)
    ]
    warned: dict[str, list[int]] = {}
    for place in cautious:
        names = _PATH.findall(found[place].text)
        paths = [next((path for path in touched if is_same_file(path, name)), name) for name in names]
        if not set(paths) & set(touched) and len(set(touched)) == 1:
            # "That file is read from the top" can mean only the one that the turn was about.
            named = (name for passage in found for name in _PATH.findall(passage.text))
            paths += touched[:1] if any(is_same_file(touched[0], name) for name in named) else ()
        for path in dict.fromkeys(paths):
            warned.setdefault(path, []).append(place)
    return warned


def is_same_file(path: str, name: str) -> bool:
    """Whether ``name`` is the path or its end."""
    return f"/{path}".endswith("/" + name.removeprefix("./"))


def _cut(text: str) -> Iterator[str]:
    """Whole sentences, broken at the end of a paragraph unless that leaves too little."""
    start = end = size = 0
    for sentence in _SENTENCE.finditer(text):
        more = width(sentence[0])
        if size and (size + more > LONGEST or (size >= SHORTEST and "\n\n" in text[end : sentence.start()])):
            yield text[start:end]
            size = 0
        start, end, size = start if size else sentence.start(), sentence.end(), size + more
    if size:
        yield text[start:end]


def _ends(found: list[Passage], most: int) -> list[Passage]:
    return found if len(found) <= most else found[: most // 3] + found[most // 3 - most :]
