"""Turns values into HTML. Stored text stays text: it brings no tag, no style and no image."""

import datetime as dt
import re
from collections.abc import Sequence
from functools import lru_cache
from itertools import chain, zip_longest
from textwrap import dedent

from jinja2 import Environment, PackageLoader, StrictUndefined
from markdown_it import MarkdownIt
from markdown_it.rules_core import StateCore
from markdown_it.token import Token
from markupsafe import Markup, escape

from ovmem import __version__
from ovmem.hosts import registry
from ovmem.model import Entry, Speaker
from ovmem.store.browsing import own_title
from ovmem.store.given import parts_of
from ovmem.store.layout import content_id
from ovmem.text.plural import counted
from ovmem.text.typed import one_line

MOST_MARKDOWN_CHARS = 50_000  # A longer text is a paste, and slow to parse.
_WEB_LINK = re.compile(r"(?i)https?://")
_ITEM_START = re.compile(r"\A- (?:\[\S+\] ?)?")
_TYPED_LINK = re.compile(r"((?:\[[^\[\]\n]{1,200}\]\()?(https?://[^\s<>\"'`()\[\]]*[\w/=#-]))")

When = str | float | None  # ISO 8601, or seconds since the epoch.


def render(template: str, **values: object) -> str:
    page = _templates.get_template(template).render(values)
    return page.encode(errors="replace").decode()  # A path may hold bytes that are not text.


def markdown(text: str) -> Markup:
    if len(text) > MOST_MARKDOWN_CHARS:
        return Markup("<pre>{}</pre>").format(text)
    return Markup(_markdown.render(text))


def as_typed(text: str) -> Markup:
    """Every character of it. A person's `__init__.py` or `*.py` is not Markdown."""

    def linked(paragraph: str) -> str:
        parts = [escape(part) for part in _TYPED_LINK.split(paragraph)]
        links = [
            f'<a href="{url}" target="_blank" rel="noreferrer">{whole}</a>'
            for whole, url in zip(parts[1::3], parts[2::3], strict=True)
        ]
        return "".join(chain.from_iterable(zip_longest(parts[::3], links, fillvalue="")))

    return Markup("\n".join(f'<p class="typed" dir="auto">{linked(each)}</p>' for each in text.split("\n\n")))


def key_of(memory: Entry) -> str:
    """A memory's name in the page. An id is unique only within its file."""
    return f"{memory.id}.{content_id(memory.source)}"


def as_given(part: str) -> str:
    """An entry's text from its lines in a block, without the id, the heading and the indentation."""
    first, _, rest = _ITEM_START.sub("", part).partition("\n")
    return dedent(rest).strip() or first


def snippet(text: str, words: str, limit: int) -> str:
    """One line of ``text``, from shortly before ``words``, or else before the first of them."""
    text = " ".join(text.split())
    places = (found.start() for word in words.split() if (found := re.search(re.escape(word), text, re.I)))
    place = text.find(words) if words in text else min(places, default=0)
    start = max(min(place - limit // 4, len(text) - limit + 1), 0)
    start = max(text.rfind(" ", 0, start) + 1, start - 20)
    return "…" * bool(start) + one_line(text[start:], limit)


def day(when: When) -> str:
    """Such as "Today" or "3 Mar". What is no date is given back."""
    if not (moment := _local(when)):
        return str(when or "")
    today = dt.date.today()
    names = {today: "Today", today - dt.timedelta(1): "Yesterday"}
    year = f" {moment.year}" if not 0 <= (today - moment.date()).days < 300 else ""
    return names.get(moment.date()) or f"{moment.day} {moment:%b}{year}"


def day_in_a_sentence(when: When) -> str:
    return name.lower() if (name := day(when)).isalpha() else name


def clock(when: When) -> str:
    return f"{moment:%H:%M}" if (moment := _local(when)) else ""


def host_of(session: str) -> str:
    return next((host.title for host in registry.every() if session.startswith(f"{host.prefix}-")), "")


def _local(when: When) -> dt.datetime | None:
    try:
        if isinstance(when, str):
            return dt.datetime.fromisoformat(when).astimezone()
        return dt.datetime.fromtimestamp(when) if when else None
    except (ValueError, OverflowError, OSError):
        return None


def _tame(state: StateCore) -> None:
    for token in state.tokens:
        token.attrs.pop("style", None)  # A table's alignment, which the content security policy would refuse.
        if token.nesting == 1 and token.level == 0:
            token.attrs["dir"] = "auto"
        if token.type in ("heading_open", "heading_close"):
            token.tag = "h4"  # Below the page's own.
        _tame_links(token.children or ())


def _tame_links(tokens: Sequence[Token]) -> None:
    """Only the web is linked to. A path or a script is shown as the link's title."""
    tag = "a"
    for token in tokens:
        if token.type == "link_open":
            target = str(token.attrs["href"])
            tag = "a" if _WEB_LINK.match(target) else "span"
            link = {"href": target, "target": "_blank", "rel": "noreferrer"} if tag == "a" else {}
            token.attrs = {"title": target}
            token.attrs.update(link)
        if token.type in ("link_open", "link_close"):
            token.tag = tag


def _image(_: object, tokens: Sequence[Token], place: int, *__: object) -> str:
    image = tokens[place]
    return str(Markup('<span class="image" title="{}">{}</span>').format(image.attrs["src"], image.content))


_markdown = MarkdownIt("commonmark", {"html": False, "breaks": True}).enable(["table", "strikethrough"])
_markdown.core.ruler.push("tame", _tame)
_markdown.add_render_rule("image", _image)

_templates = Environment(
    loader=PackageLoader("ovmem.page"),
    autoescape=True,
    auto_reload=False,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.globals.update(version=__version__, parts_of=parts_of, USER=Speaker.USER, AGENT=Speaker.ASSISTANT)
_templates.filters.update(
    markdown=markdown,
    as_typed=as_typed,
    as_given=as_given,
    key_of=key_of,
    own_title=own_title,
    web_link=_WEB_LINK.match,
    snippet=snippet,
    day=day,
    day_in_a_sentence=day_in_a_sentence,
    clock=clock,
    host_of=host_of,
    counted=counted,
    one_line=one_line,
    number="{:,}".format,
)
for _name in ("icon", "act"):
    _macro = getattr(_templates.get_template("buttons.html").module, _name)
    _templates.globals[_name] = lru_cache(maxsize=2048, typed=True)(_macro)
