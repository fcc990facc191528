"""Cuts an exchange into the passages that are searched and shown, and finds its warnings about files."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from ovmem.model import Speaker
from ovmem.store.exchanges import Exchange
from ovmem.text.languages import other_language
from ovmem.text.patterns import Lazy

SHORTEST, LONGEST = 120, 360  # In the width of Latin letters.
MOST = 40  # Of one message. Its start and its end are kept.
MOST_PASTED = 6  # Of a prompt or a failure, where the rest is a paste.
MOST_IN_ALL = 80
PROMPT_CHARS = 150
PATH_CHARS = 100

_SENTENCE = Lazy(rf"\S.{{0,{LONGEST}}}?(?:(?<!\b\d)[.?!](?= +[^a-z ])|[。？！]|$)|\S.{{0,{LONGEST}}}", re.M)
_WIDE = Lazy("[\u2e80-\ud7af]")
_OTHER_SCRIPT = Lazy("[\u0370-\u1dff\u2e80-\ud7af\uff00-\uffef]+")
_PATH = Lazy(r"(?<![\w./-])(?:[\w.@-]+/)*" r"(?:[\w.-]*\.[a-z]\w{0,9}|[A-Z][a-z]+file)\b(?![(/])", re.ASCII)
# A report says what was done. A warning says how things must be, what would happen otherwise, and why.
_ALARM = (
    r"\b(?:careful|take care|beware|caution|caveat|watch out|gotcha|trap|pitfall|fragile|in mind"
    r"|(?:do(?:n.?t| not)|never|must(?:n.?t| not)|should(?:n.?t| not))(?: ever| be)? (?:hand.)?"
    r"(?:edit|touch|change|modify|remove|delete|reorder|sort|rename|move|reformat)(?:e?d)?"
    r"|(?:must|has to|have to|needs? to) (?:stay|remain|match|be kept)|hand[- ](?:edit|maintain)\w*"
    r"|(?:edits?|changes?)\b[^.\n]{0,30} (?:lost|overwritten)|(?:will|would) (?:break|corrupt)"
    r"|order matters)\b|别动|别改|不要[动改删]|不能[动改删排]|务必|千万|小心|被覆盖|坑"
)
_BAN = (
    r"(?:^|[.,:;!*-]|\b(?:so|and|but|we|you|please)) *(?:never|do(?:n.?t| not)) (?!know|need|see|have)"
    r"|不要|不可|注意"
)
_UNSEEN = (
    r"\b(?:silently|quietly|(?:is|are|gets?|'s) (?:re|auto-?)generated|generated (?:from|by|file))\b"
    r"|悄悄|静默|没有提示|自动生成"
)
_IMAGINED = (
    r"(?:^|[.,;] |\b(?:so|and|or|when|before|after) )(?:edit|touch|chang|modify|remov|delet|reorder|sort"
    r"|renam|mov|insert|shorten|merg|tidy|simplify)ing\b"
    r"|\b(?:if|whenever|unless) (?:you|we|\w+one) (?!want|like|prefer|wish|need|would)"
    r"|\b(?:any|every|each) (?:edit|change|time)\b|一旦|每次"
)
_OUTCOME = (
    r"\b(?:(?<!\bI )(?<!you )would(?! you)|otherwise|or else|breaks|overwrit\w+|will (?:fail|crash))\b"
    r"|否则|不然|就会"
)
_NEED = (
    r"\b(?:must|(?:has|have|needs?) to|can only|cannot|can.t|by hand|manually|in (?:sync|step))\b"
    r"|必须|只能|不能|手[动工]"
)
_SEEMING = (
    r"\b(?:looks?(?! good| fine)|seems?|appears?|on purpose|deliberate\w*|intention\w*|as it is)\b"
    r"|看起来|故意|特意"
)
_REASON = r"\b(?:because|so|since)\b|因为|所以"
_REPORT = r"(?:^|\. |\bI (?:have |also )?)(?:added|fixed|changed|updated|removed|replaced|set)\b|我加了"
_MARKS = [
    (Lazy(pattern, re.I | re.M), weight)
    for weight, patterns in (
        (3, [_ALARM]),
        (2, [_BAN, _UNSEEN]),
        (1, [_IMAGINED, _OUTCOME, _NEED, _SEEMING]),
        (0.5, [_REASON]),
        (-0.5, [_REPORT]),
    )
    for pattern in patterns
]
MARKS_ASIDE, MARKS_NAMED, MARKS_UNNAMED = 1, 2, 3  # The less a file is singled out, the more it takes.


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


def embedded_texts(exchange: Exchange, *, latin_only: bool) -> list[str]:
    """What the model reads for each passage. A reply seldom names its subject, so it follows the prompt."""
    found = passages(exchange)
    prompt = next((text[:PROMPT_CHARS] for speaker, text in found if speaker is Speaker.USER), "")
    paths = dict.fromkeys(path.rsplit(".", 1)[0] for path in (*exchange.edited, *exchange.read))
    names = " ".join(re.split(r"[/_]", " ".join(paths)))[:PATH_CHARS]
    texts = []
    for speaker, text in found:
        whole = text if speaker is Speaker.USER else f"{prompt}\n{text}"
        read = latin_part(whole) if latin_only else whole
        # Where little is left to read, the files' names say most.
        texts.append(f"{read} {names}".strip() if speaker is Speaker.USER or read != whole.strip() else read)
    return texts


def latin_part(text: str) -> str:
    """What an English model can read. To it, any two texts in another script or language are alike."""
    latin = _OTHER_SCRIPT.sub(" ", text).strip()
    return "" if other_language(latin) else latin


def warnings(exchange: Exchange, found: list[Passage]) -> dict[str, list[int]]:
    """For each file that the exchange warns about, the places of the passages that do so."""
    touched = list(dict.fromkeys((*exchange.edited, *exchange.read)))
    warned: dict[str, list[int]] = {}
    last_named: list[str] = []
    said = "\n".join(message.text for message in exchange.messages)
    for place, (speaker, text) in enumerate(found):
        if speaker is Speaker.FAILURE:
            continue
        names = dict.fromkeys(_PATH.findall(text))
        paths = [next((path for path in touched if is_same_file(path, name)), name) for name in names]
        # Not every name with a dot is a file's.
        paths = [path for path in paths if path in touched or "/" in path or speaker is Speaker.USER]
        # "That file" is the one that was just named, or the only one that the turn was about.
        meant = paths or (last_named if len(last_named) == 1 else touched if len(touched) == 1 else [])
        last_named = paths
        if not meant:
            continue
        places = [place]
        if paths and (rest := found[place + 1 : place + 2]) and f"{text} {rest[0].text}" in said:
            places, text = [place, place + 1], f"{text} {rest[0].text}"  # The paragraph goes on.
        # A reply opens with its report. There is more to a file that it singles out further down.
        aside = place and found[place - 1].speaker is speaker and len(paths) == 1 and paths[0] in touched
        needed = MARKS_ASIDE if aside else MARKS_NAMED if paths else MARKS_UNNAMED
        if sum(weight for mark, weight in _MARKS if mark.search(text)) >= needed:
            for path in dict.fromkeys(meant):
                warned.setdefault(path, []).extend(places)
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
