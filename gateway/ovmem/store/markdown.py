"""The Markdown format of memories and the diary; docs/architecture.md describes it.

Everything works on bytes and offsets, so that changing one entry leaves every other byte alone.
An entry comment always opens a new entry, even inside a code fence. So a file can be cut before
any of them and its pages read one by one, and no entry's text can swallow the next entry.
"""

import re
from codecs import BOM_UTF8, iterdecode
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field

FORMAT_LINE = "<!-- ovmem format:1 -->"
TITLE_CHARS = 80

_PIECE_BYTES = 1 << 15
# It looks ahead for the end first, or a long line with none would take quadratic time.
_COMMENT = re.compile(rb"^<!-- id:(?=[^\n]*-->[ \t\r]*$)(\S+)([^\n]*)-->[ \t\r]*$", re.MULTILINE)
_FENCED = rb"^(?P<fence>`{3,}+|~{3,}+)[^`\n]*+\n(?:[^\n]*+\n)*?(?P=fence)[`~]*+[ \t\r]*$"
_DELIMITER = re.compile(
    _FENCED + rb"|^(?P<rule>---)[ \t\r]*$|^(?P<heading>##)[ \t]|^# (?P<day>\d{4}-\d\d-\d\d)\b[^\n]*"
    rb"|^(?P<top>#)[ \t]",
    re.MULTILINE,
)
_RESERVED = r"---[ \t\r]*$|##[ \t]|# \d{4}-|<!-- id:|(?:<{7}|>{7}|\|{7})(?: |$)"
_FENCE = r"```|~~~"
_ESCAPED = re.compile(rf"^\\(?=\\*(?:{_RESERVED}|{_FENCE}))", re.MULTILINE)
# A file's first `# Heading` is its own title if entries follow, or if it only names the file.
_OWN_TITLE = re.compile(
    rb"\s*#[ \t](?:[^\n]*\n(?=\s*(?:<!-- (?:ovmem|id:)|##[ \t]))"
    rb"|(?:\S+ ){0,3}?(?:memory|memories|diary|notes)(?:\.md|:.*| [^\w\n]+ .*)?[ \t\r]*$)",
    re.IGNORECASE | re.MULTILINE,
)
_DAY_TITLE = re.compile(rb"\s*# \d{4}-\d\d-\d\d")
_LEADING_COMMENTS = re.compile(rb"(?:\s*<!--[^\n]*-->)*\s*")
_BLANK_LINES = re.compile(rb"(?:[ \t\r]*\n)*")
_LAST_RULE = re.compile(rb"^(?:\r?\n)?---[ \t\r]*\n?\Z", re.MULTILINE)
_DATE = re.compile(r"\d{4}-\d\d-\d\d")


@dataclass(slots=True)
class Section:
    """One entry, with or without a comment, and the bytes that it takes up."""

    start: int
    end: int
    title: str
    text: str
    fields: dict[str, str] = field(default_factory=dict)  # From its own comment.
    above: dict[str, str] = field(default_factory=dict)  # The date and peer that hold at this place.
    leaves_rule: bool = False  # When it is removed, so that git sees no change touch its neighbours.


def clean(text: str) -> str:
    """``text`` as a file gives it back: LF line ends, and no blank space around it."""
    if "\r" in text:
        text = "\n".join(line.rstrip("\r") for line in text.split("\n"))
    text = text.rstrip()
    return text[text.rfind("\n", 0, len(text) - len(text.lstrip())) + 1 :]


def title_of(text: str) -> str:
    line = " ".join(text.lstrip().partition("\n")[0][: 4 * TITLE_CHARS].split())
    line = line.lstrip("#`-* ") or line
    if len(line) <= TITLE_CHARS:
        return line
    cut = line.rfind(" ", TITLE_CHARS // 2, TITLE_CHARS)
    return line[: cut if cut > 0 else TITLE_CHARS - 1] + "…"


def render(fields: dict[str, str], title: str, text: str) -> str:
    # Closed fences stay as they are. An open one would hide the rule that ends the entry.
    loose_fence = re.search(f"(?m)^(?:{_FENCE})".encode(), re.sub(_FENCED, b"", text.encode(), flags=re.M))
    fence = _FENCE if loose_fence else rf"\\(?:{_FENCE})"
    body = re.sub(rf"(?m)^(?=\\*(?:{_RESERVED}|{fence}))", r"\\", text)
    comment = " ".join(f"{name}:{value}" for name, value in fields.items())
    return f"<!-- {comment} -->\n## {title}\n\n{body}\n\n---\n"


def encode_like(data: bytes, text: str) -> bytes:
    """``text`` with the line ends of the file that holds ``data``."""
    return text.encode().replace(b"\n", b"\r\n") if b"\r\n" in data[:4096] else text.encode()


def addition(data: bytes, entry: str, *, heading: str) -> bytes:
    """What to append to a file that holds ``data``, to add ``entry``."""
    if data in (b"", BOM_UTF8):
        return f"# {heading}\n{FORMAT_LINE}\n\n{entry}".encode()
    gap = "" if data.endswith((b"\n\n", b"\n\r\n")) else "\n" if data.endswith(b"\n") else "\n\n"
    return encode_like(data, gap + entry)


def replaced(data: bytes, section: Section, entry: str) -> bytes:
    return data[: section.start] + encode_like(data, entry) + data[section.end :]


def without(data: bytes, *gone: Section) -> bytes:
    """The sections come in the order of the file."""
    kept, start = [], 0
    for section in gone:
        kept.append(data[start : section.start])
        if section.leaves_rule and (rule := _LAST_RULE.search(data, section.start, section.end)):
            start = rule.start()
        else:
            blank = _BLANK_LINES.match(data, section.end)
            start = blank.end() if blank else section.end
    return b"".join(kept) + data[start:]


def fenced(data: bytes, start: int, end: int) -> list[tuple[int, int]]:
    """The spans of the closed code fences in this part of a file."""
    return [delimiter.span() for delimiter in _DELIMITER.finditer(data, start, end) if delimiter["fence"]]


def is_utf8(data: bytes) -> bool:
    """Piece by piece, which for a large file is several times faster than decoding it whole."""
    pieces = (data[start : start + _PIECE_BYTES] for start in range(0, len(data), _PIECE_BYTES))
    try:
        for _ in iterdecode(pieces, "utf-8"):
            pass
    except UnicodeError:
        return False
    return True


def text_start(data: bytes) -> int:
    return len(BOM_UTF8) if data.startswith(BOM_UTF8) else 0


def pages(data: bytes) -> list[tuple[int, int]]:
    """Spans of about 256 entries, cut before each id that ends in 00, so an edit changes just one."""
    cuts = [text_start(data)]
    found = 0
    while (found := data.find(b"00 date:", found + 1)) >= 0:
        line = data.rfind(b"\n", 0, found) + 1
        if line > cuts[-1] and _COMMENT.match(data, line):
            cuts.append(line)
    return list(zip(cuts, [*cuts[1:], len(data)], strict=True))


def holding(data: bytes, words: Collection[bytes]) -> Iterator[tuple[int, int]]:
    """The spans that hold all these words, found by halving pages down to about one entry."""
    spans = pages(data)[::-1]
    while spans:
        start, end = spans.pop()
        if all(data.find(word, start, end) >= 0 for word in words):
            cut = _COMMENT.search(data, (start + end) // 2, end)
            if cut and "date" in _fields(cut):  # An entry without a date takes it from those above.
                spans += [(cut.start(), end), (start, cut.start())]
            else:
                yield start, end


def sections(data: bytes, span: tuple[int, int], *, escaped: bool) -> Iterator[Section]:
    """The entries of one page. four-mem escapes nothing, so its texts may hold rules and headings."""
    page = data[span[0] : span[1]]
    comments = list(_COMMENT.finditer(page))
    ends = [comment.start() for comment in comments] + [len(page)]
    above: dict[str, str] = {}
    for comment, end in zip([None, *comments], ends, strict=True):
        for section in _block(page, comment, end, above, escaped):
            section.start += span[0]
            section.end += span[0]
            if section.title:
                yield section


def _block(
    page: bytes, comment: re.Match[bytes] | None, end: int, above: dict[str, str], escaped: bool
) -> Iterator[Section]:
    """The entry that ``comment`` opens, then whatever was typed between it and the next comment."""
    fields = _fields(comment) if comment else {}
    above.pop("peer", None)
    above.update((name, fields[name]) for name in ("date", "peer") if name in fields)
    start, body = comment.span() if comment else (_own_title_end(page),) * 2
    delimiters = [delimiter for delimiter in _DELIMITER.finditer(page, body, end) if not delimiter["fence"]]
    if comment and not escaped:
        delimiters = _outside_text(page, [delimiter for delimiter in delimiters if not delimiter["top"]])
    for delimiter in delimiters:
        if delimiter["top"] and (fields or page.startswith(b"##", body)):  # Within an entry it is text.
            continue
        if (delimiter["heading"] or delimiter["top"]) and not page[body : delimiter.start()].strip():
            start, body = start if fields else delimiter.start(), delimiter.start()
            continue
        stop = min(delimiter.end() + 1, end) if delimiter["rule"] else delimiter.start()
        yield _section(page, (start, stop), page[body : delimiter.start()], fields, above, escaped)
        fields = {}
        start = body = min(delimiter.end(), end) if delimiter["day"] else stop
        if delimiter["day"]:
            above.pop("peer", None)
            above["date"] = delimiter["day"].decode()
    yield _section(page, (start, end), page[body:end], fields, above, escaped)


def _own_title_end(page: bytes) -> int:
    title = None if _DAY_TITLE.match(page) else _OWN_TITLE.match(page)
    return title.end() if title else 0


def _outside_text(page: bytes, delimiters: list[re.Match[bytes]]) -> list[re.Match[bytes]]:
    """Drop the delimiters between a four-mem entry's title and the rule that really ends it."""
    rules = [place for place, delimiter in enumerate(delimiters) if delimiter["rule"]]
    for place in rules:
        after = delimiters[place + 1] if place != rules[-1] else None
        if after is None or (after["heading"] and not page[delimiters[place].end() : after.start()].strip()):
            return delimiters[: min(place, 1)] + delimiters[place:]
    return delimiters


def _section(
    page: bytes,
    span: tuple[int, int],
    content: bytes,
    fields: dict[str, str],
    above: dict[str, str],
    escaped: bool,
) -> Section:
    start, end = span
    title = ""
    if content.startswith((b"## ", b"##\t")) or (not fields and content.startswith((b"# ", b"#\t"))):
        heading, _, content = content.partition(b"\n")
        title = " ".join(heading.lstrip(b"#").decode().split())
    elif not fields and (comments := _LEADING_COMMENTS.match(content)):
        start += comments.end()
        content = content[comments.end() :]
    text = clean(content.decode())
    if escaped and "\\" in text:
        text = _ESCAPED.sub("", text)
    return Section(start, end, title or (text and title_of(text)), text or title, fields, dict(above))


def _fields(comment: re.Match[bytes]) -> dict[str, str]:
    rest, _, tags = comment[2].decode().partition(" tags:")  # Last, as a tag may hold a space.
    fields = {name: value for name, _, value in (word.partition(":") for word in rest.split())}
    if not _DATE.fullmatch(fields.get("date", "")):
        fields.pop("date", None)
    return {**fields, "id": comment[1].decode(), "tags": tags.strip()}
