"""What a person typed, as opposed to what was injected into their prompt or pasted without end."""

import re
import zlib

MAX_CHARS = 400_000  # Of one message. Only a paste is longer.

_WRAPPER = re.compile(
    r"<(/?)(?:relevant-memor(?:y|ies)|openviking-context|memory-context|system[-_](?:reminder|instructions?))"
    r"(?:\s[^<>]{0,200})?>",
    re.I,
)
# A terminal's colour and cursor codes, its titles and links, and NUL.
_UNPRINTABLE = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\a\x1b\n]{0,2000}(?:\a|\x1b\\)|[ -/]*[0-~])?|\x00")
_SUBAGENT_CONTEXT = re.compile(r"^\[Subagent Context\].*\n?", re.M)


def own_words(text: str) -> str:
    """``text`` without injected context, however it is nested. A tag named within a sentence stays."""
    injected, start, opened = [], 0, []
    for tag in _WRAPPER.finditer(text):
        if not tag[1]:
            opened.append(tag)
        elif opened:
            first = opened.pop()
            injected.append((first.start(), tag.end()))
    unclosed = next((tag for tag in opened if not is_mention(text, tag)), None)
    if unclosed:
        injected.append((unclosed.start(), len(text)))
    words = []
    for begin, end in sorted(injected):
        words.append(text[start:begin])
        start = max(start, end)
    return _SUBAGENT_CONTEXT.sub("", "".join(words) + text[start:]).strip()


def is_mention(text: str, tag: re.Match[str]) -> bool:
    """Whether a tag is only named within a sentence, and opens nothing."""
    before, after = text[max(tag.start() - 1, 0) : tag.start()], text[tag.end() : tag.end() + 1]
    return before not in ("", "\n") and after not in ("\n", "\r") and not after.isalnum()


def printable(text: str) -> str:
    """``text`` as a terminal shows it. A colour code within a secret would hide it from masking."""
    return _UNPRINTABLE.sub("", text) if "\x1b" in text or "\0" in text else text


def shortened(text: str) -> str:
    """``text`` without the middle of a huge paste."""
    return text if len(text) <= MAX_CHARS else f"{text[: MAX_CHARS // 2]} … {text[-MAX_CHARS // 2 :]}"


def one_line(text: str, limit: int) -> str:
    line = " ".join(text[: limit * 4].split())
    return line if len(line) <= limit else line[: limit - 1] + "…"


def fingerprint(words: str) -> str:
    """Tells one prompt of a session from the next. At 12 bits it gives no secret away."""
    return f"{zlib.crc32(''.join(words[:4000].split())[:1000].encode(errors='replace')) & 0xFFF:03x}"
