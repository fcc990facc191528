"""What a viking:// URI names, which folders a view covers, and a file there as an entry."""

from __future__ import annotations

import re
from collections.abc import Sequence
from functools import lru_cache
from typing import TYPE_CHECKING

from ovmem.model import Entry, View

if TYPE_CHECKING:
    from ovmem.openviking.rest import Identity

SHARED_FOLDERS = ("viking://resources", "viking://agent/skills")
DOCUMENT_TYPES = {"resources": "resource", "skills": "skill"}

_FILE = re.compile(
    r"viking://(?:user/[^/]+/(?:peers/(?P<peer>[^/]+)/)?|agent/|~/(?:peers/[^/]+/)?)?(?P<area>memories|resources|skills)/(?P<path>.+)"
)
_file = lru_cache(maxsize=512)(_FILE.fullmatch)  # A search gives a hundred, and mostly the same again.
_OWN_FOLDER = re.compile(r"^viking://user/[^/]+")
_SKILL_ABSTRACT = re.compile(r"(.+?/skills/[^/]+)/\.abstract\.md")
_ABSTRACTS = ("/.overview.md", "/.abstract.md")
_DATE = re.compile(r"/(20\d\d)[-/](\d\d)[-/](\d\d)(?!\d)")
_LINK = re.compile(r"\[([^\[\]]+)\]\([^()]+\)")
_HEADING = re.compile(r"# (.+)\n+(?=.)")


def memory_folders(identity: Identity, view: View) -> list[str]:
    """Searches name these, because the peer header confines nothing in dev mode."""
    return [identity.root] if view.everything else [identity.memories(peer) for peer in (None, *view.peers)]


def document_folders(identity: Identity, view: View) -> list[str]:
    """Where the resources and skills are."""
    own = ["resources", "skills", *(f"peers/{peer}/resources" for peer in view.peers)]
    return [*SHARED_FOLDERS, *(f"{identity.root}/{folder}" for folder in own if not view.everything)]


def is_inside(uri: str, folders: Sequence[str]) -> bool:
    """Whether it is a memory, a resource or a skill's file in one of these folders."""
    return is_file(uri) and uri.startswith(tuple(f"{folder}/" for folder in folders))


def is_file(uri: str) -> bool:
    """Whether it is a memory, a resource or a skill's file, in whichever folder."""
    return bool(_file(uri)) and "/../" not in uri and not uri.endswith(_ABSTRACTS)


@lru_cache(maxsize=512)
def is_document(uri: str) -> bool:
    """A resource or a skill. Others may share it, so it is recalled and never forgotten or replaced."""
    file = _file(uri)
    return bool(file and file["area"] in DOCUMENT_TYPES)


def is_event(uri: str) -> bool:
    return "/memories/events/" in uri


def is_excluded(uri: str, folders: Sequence[str]) -> bool:
    names = (uri, _OWN_FOLDER.sub("viking://~", uri))
    return any(f"{name}/".startswith(folder.rstrip("/") + "/") for folder in folders for name in names)


def file_of(uri: str) -> str:
    """A skill is found by its abstract, and read from its SKILL.md."""
    if not (abstract := uri.endswith(_ABSTRACTS) and _SKILL_ABSTRACT.fullmatch(uri)):
        return uri
    file = f"{abstract[1]}/SKILL.md"
    return file if (named := _file(file)) and named["area"] == "skills" else uri


def says_the_same(found: str, text: str) -> bool:
    """Whether a search would give ``found`` for a file that holds ``text``."""
    return _LINK.sub(r"\1", found).strip() == _LINK.sub(r"\1", text).strip()


def to_entry(uri: str, content: str) -> Entry:
    """For a URI that ``is_inside`` some folder."""
    file, date, heading = _file(uri), _DATE.search(uri), _HEADING.match(content)
    assert file, uri
    name = file["path"].removesuffix("/SKILL.md").rpartition("/")[2].removesuffix(".md")
    plain = "preference" if file["path"].startswith("preferences/") else "fact"
    return Entry(
        id=uri,
        # An event's first heading is always "Summary".
        title=heading[1].strip() if heading and not is_event(uri) else name.replace("_", " "),
        text=content[heading.end() if heading else 0 :].strip(),
        origin="server",
        source=uri,
        peer=file["peer"],
        date=date and "-".join(date.groups()),
        type=DOCUMENT_TYPES.get(file["area"], plain),
    )
