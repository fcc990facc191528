"""Cuts an exchange into the passages that are searched and shown, without the agent's narration."""

from collections.abc import Iterator
from typing import NamedTuple

from ovmem.model import Message, Speaker
from ovmem.store.exchanges import Exchange
from ovmem.text import cues
from ovmem.text.failures import signatures
from ovmem.text.languages import other_language
from ovmem.text.patterns import Lazy
from ovmem.text.sentences import sentence_spans

PASSAGE_WIDTH = 450  # In Latin letters.
SHORTEST_WIDTH = 150  # A shorter part joins the next.
REMARK_WIDTH = 40  # A shorter remark between tool calls only reports progress.
HEADING_CHARS = 100

# A passage's flags.
CONCLUDES = 1  # It is from a turn's result: the reply, a commit or a pull request.
OPENS = 2  # It starts its message.
EXPLAINS = 4  # It gives a reason.
CHANGES = 8  # It says that something was changed or taken back.
RETRACTS = 16  # It says that something was wrong.

_WIDE = Lazy("[\u2e80-\ud7af]")
_OTHER_SCRIPT = Lazy("[\u0370-\u1dff\u2e80-\ud7af\uff00-\uffef]+")
# Code is matched too, so that a comment in it is not taken for a heading.
_HEADING = Lazy(r"(?m)^(?:#{1,6} +(.+)|\*\*([^*\n]+)\*\*:?)[ \t]*$|^ *```(?s:.*?)(?:^ *```|\Z)")
_PARAGRAPH = Lazy(r"\S.*(?:\n[ \t]*\S.*)*")
_WORDS = Lazy(rf"(?s)\S.{{0,{PASSAGE_WIDTH}}}(?=\s|\Z)|\S{{1,{PASSAGE_WIDTH}}}")
_PENDING = Lazy(r"(?im)^[\W\d]*(?:pending tasks|current work|(?:optional )?next steps?)\W*?(?::|$)")
_PULL_NUMBER = Lazy(r"(\d+)\D*$")


class Passage(NamedTuple):
    speaker: Speaker
    heading: str
    text: str
    message: int  # The place of its message in the exchange.


def width(text: str) -> int:
    """How much a text says: a Chinese character is worth about three letters."""
    return len(text) if text.isascii() else len(text) + 2 * len(_WIDE.findall(text))


def passages(exchange: Exchange) -> list[Passage]:
    """In the order in which they were said."""
    reply = reply_place(exchange)
    return [
        Passage(message.speaker, heading, text, place)
        for place, message in enumerate(exchange.messages)
        for heading, section in _sections(_worth_keeping(message, is_reply=place == reply))
        for text in cut(section)
    ]


def traits(exchange: Exchange, found: list[Passage]) -> list[tuple[Speaker, int, int]]:
    """Each passage's speaker, width and flags: what ranking needs to know without reading it."""
    reply, described = reply_place(exchange), []
    for place, (speaker, _, text, message) in enumerate(found):
        by_user = speaker is Speaker.USER
        retracts = speaker in (Speaker.USER, Speaker.ASSISTANT) and cues.retracts(text, by_user=by_user)
        flags = {
            CONCLUDES: message == reply or speaker in (Speaker.COMMIT, Speaker.PULL_REQUEST),
            OPENS: not place or found[place - 1].message != message,
            EXPLAINS: cues.gives_a_reason(text),
            CHANGES: retracts or cues.reports_a_change(text) or (by_user and cues.tells_of_a_change(text)),
            RETRACTS: retracts,
        }
        described.append((speaker, width(text), sum(flag for flag, holds in flags.items() if holds)))
    return described


def reply_place(exchange: Exchange) -> int:
    """The place of the agent's last words in a turn, or -1."""
    spoken = (
        at for at, each in enumerate(exchange.messages) if each.speaker is Speaker.ASSISTANT and each.text
    )
    return max(spoken, default=-1)


def searched_text(passage: Passage) -> str:
    return f"{passage.heading}\n{passage.text}".strip()


def embedded_text(passage: Passage, *, latin_only: bool) -> str:
    return latin_part(searched_text(passage)) if latin_only else searched_text(passage)


def latin_part(text: str) -> str:
    """What an English model can read. To it, any two texts in another script or language are alike."""
    latin = _OTHER_SCRIPT.sub(" ", text).strip()
    return "" if other_language(latin) else latin


def keys(exchange: Exchange) -> set[str]:
    """What finds an exchange exactly: its edited files, commits, pull requests and errors."""
    found = {f"@{path}" for path in exchange.edited}
    errors: set[str] = set()
    for message in exchange.messages:
        if message.speaker is Speaker.COMMIT and message.ref:
            found.add(f"commit:{message.ref[:7].lower()}")
        elif message.speaker is Speaker.PULL_REQUEST and (number := _PULL_NUMBER.search(message.ref)):
            found.add(f"pr:{number[1]}")
        elif message.speaker is Speaker.FAILURE:
            errors = signatures(message.text)
            found.update(f"error:{error}" for error in errors)
        elif message.speaker is Speaker.SUCCESS:
            found.update(f"overcome:{error}" for error in errors)
    return found


def without_narration(text: str, *, is_answer: bool = False) -> str:
    """``text`` without the sentences that say what the agent is about to do."""
    kept, start = [], 0
    for begin, end in sentence_spans(text):
        if cues.is_narration(text[begin:end], in_answer=is_answer):
            kept.append(text[start:begin])
            start = end + (text[end : end + 1] == " ")
    return "".join([*kept, text[start:]]).strip()


def _worth_keeping(message: Message, *, is_reply: bool) -> str:
    if message.speaker is Speaker.COMPACTION:
        return _PENDING.split(message.text, 1)[0]
    if message.speaker is not Speaker.ASSISTANT:
        return message.text
    # A short reply may be the narration of a turn that was cut off.
    text = without_narration(message.text, is_answer=is_reply and width(message.text) > PASSAGE_WIDTH)
    return text if is_reply or width(text) >= REMARK_WIDTH else ""


def _sections(text: str) -> Iterator[tuple[str, str]]:
    """Each heading with what follows it. The heading after a short section stays in that section's text."""
    heading, start = "", 0
    for found in _HEADING.finditer(text):
        title = found[1] or found[2]
        if title and len(title) <= HEADING_CHARS and found.end() < len(text):
            body = text[start : found.start()].strip()
            if not (body or heading) or width(body) >= SHORTEST_WIDTH:
                yield heading, body
                heading, start = title.strip("*: "), found.end()
    yield heading, text[start:]


def cut(text: str) -> Iterator[str]:
    """Parts of about ``PASSAGE_WIDTH``, which end with a paragraph where they can."""
    start = end = size = 0
    for begin, stop in _pieces(text):
        more = width(text[begin:stop])
        if size >= SHORTEST_WIDTH and size + more > PASSAGE_WIDTH:
            yield text[start:end]
            size = 0
        start, end, size = start if size else begin, stop, size + more
    if size:
        yield text[start:end]


def _pieces(text: str) -> Iterator[tuple[int, int]]:
    """Paragraphs; of a long one, its sentences; of a long sentence, runs of words."""
    for paragraph in _PARAGRAPH.finditer(text):
        if width(paragraph[0]) <= PASSAGE_WIDTH:
            yield paragraph.span()
            continue
        for begin, end in sentence_spans(paragraph[0]):
            for words in _WORDS.finditer(text, paragraph.start() + begin, paragraph.start() + end):
                yield words.span()
