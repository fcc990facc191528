"""Stored memories on the server: the format `ovmem sync 1`, which docs/architecture.md describes.

The server has no compare-and-swap, and a write may land late. So no file is written twice: each version
gets a new name, and a file is deleted only once a version that follows it is there.
"""

import json
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import NamedTuple, get_args

from ovmem.config import ids
from ovmem.delivery import versions
from ovmem.delivery.sender import REFUSALS
from ovmem.delivery.versions import DEFAULTS, FORGOTTEN, Version
from ovmem.errors import InputError, ServerError
from ovmem.model import Entry, MemoryType
from ovmem.openviking.rest import Api
from ovmem.outbox.copies import COMMENT, FOLDER, KEY, fields_in, id_in
from ovmem.store.layout import checked
from ovmem.store.markdown import title_of
from ovmem.text import placeholders
from ovmem.text.masking import mask

FORMAT = 1
# The files in these have no text, so the server embeds nothing, and no search finds them.
ENDED, MARKERS = "memories/ovmem/ended", "memories/ovmem/changed"
SUGGESTIONS, TOMBSTONES = "memories/ovmem/suggested", "memories/ovmem/forgotten"
SMALLEST_BATCH = 5

_PATH = re.compile(rf"(?:(?:peers/(?P<peer>[^/]+)/)?{FOLDER}|(?P<bare>{ENDED}|{SUGGESTIONS}))/{KEY}")
_VERSIONED = re.compile(r"\.[0-9a-f]{8}\.md$")  # A copy made by 0.1.0 has no such part in its name.
_RANDOM_NAME = re.compile(r"/[0-9a-f]+\.md$")
# The server would take the first for its comment, and rewrite the words before the second as a link.
_SPECIAL = r"(?i)(MEMORY(?=\\*_FIELDS)|viking(?=\\*://))"
_SPECIAL_IN_COMMENT = re.compile(r"[<>]|(?<=memory)_(?=fields)|(?<=viking:)/", re.IGNORECASE)
_HEADING = re.compile(r"# (.*)\n+")
_IN_COMMENT = ("type", "tags", "turn", "forbids", "corrects")
_DAMAGE = (AttributeError, InputError, KeyError, RecursionError, TypeError, ValueError)


class File(NamedTuple):
    path: str  # Under the user's folder.
    stamp: str = ""

    @property
    def hidden(self) -> bool:
        """No search finds it, and no ovmem before 0.3."""
        return self.path.startswith(SUGGESTIONS)


class ParsedFile(NamedTuple):
    file: File
    version: Version
    has_fields: bool  # A copy made by 0.1.0 has none.
    intact: bool  # Its fields describe its text, so nobody has edited it in place.
    # For a text that the server has put placeholders in: its version if someone has edited it too.
    if_edited: Version | None = None

    def compared_with(self, mine: Version | None) -> "ParsedFile":
        """This file as an edit in place, if our text of the same version shows that it is one."""
        if self.if_edited and mine and mine.values:
            for name, value in self.version.values.items():
                same_version = mine.pasts.get(name, ())[-1:] == self.version.pasts.get(name, ())[-1:]
                hidden = same_version and placeholders.SERVERS.search(value)
                if hidden and not placeholders.stands_for(value, mine.values[name]):
                    return ParsedFile(self.file, self.if_edited, has_fields=True, intact=False)
        return self


def values_of(memory: Entry, secrets: tuple[str, ...] | None) -> dict[str, str]:
    """A memory's fields as they travel. Masked, unless ``secrets`` is None."""
    derived = memory.title == title_of(memory.text)
    parts = [memory.text, "" if derived else memory.title, ",".join(memory.tags), *memory.forbids]
    text, title, tags, *forbids = parts if secrets is None else (mask(part, secrets) for part in parts)
    type = memory.type if memory.type in get_args(MemoryType) else DEFAULTS["type"]
    safe = checked(replace(memory, text=text, title=title, tags=(tags,), type=type, forbids=(*forbids,)))
    return {
        "text": safe.text,
        "title": "" if safe.title == title_of(safe.text) else safe.title,
        "type": type,
        "tags": ",".join(safe.tags),
        "peer": memory.peer or "",
        "turn": memory.turn if re.fullmatch(r"\w{1,64}", memory.turn) else "",
        "forbids": "\n".join(safe.forbids),
        "corrects": "\n".join(safe.corrects),
    }


def entry_of(key: str, values: Mapping[str, str]) -> Entry:
    date = key.partition("_")[0]
    return Entry(
        id=id_in(key),
        title=values["title"] or title_of(values["text"]),
        text=values["text"],
        origin="store",
        source="",
        peer=values["peer"] or None,
        date=None if date == "undated" else date,
        type=values["type"],
        tags=tuple(filter(None, values["tags"].split(","))),
        turn=values["turn"],
        forbids=tuple(filter(None, values["forbids"].split("\n"))),
        corrects=tuple(filter(None, values["corrects"].split("\n"))),
    )


def new_file(key: str, version: Version, *, hidden: bool = False) -> File:
    """A new name for a version, in the folder where it belongs."""
    folder = FOLDER if version.values else ENDED
    if peer := version.values.get("peer"):
        if objection := ids.objection(peer):
            raise InputError(f"{peer!r} cannot be a project on the server: {objection}.")
        folder = f"peers/{peer}/{folder}"
    return File(f"{SUGGESTIONS if hidden else folder}/{key}.{os.urandom(4).hex()}.md")


def render(version: Version, *, hidden: bool = False) -> str:
    values = version.values
    fields: dict[str, object] = {"forgotten": True} if version.forgotten else {"pasts": version.pasts}
    if not values:
        return _comment(fields)
    heading = values["title"] or title_of(values["text"])
    body = re.sub(_SPECIAL, r"\1\\", f"# {heading}\n\n{values['text']}\n\n")
    fields |= {name: values[name] for name in _IN_COMMENT if values[name]}
    fields |= {} if values["title"] else {"derived": versions.digest(heading)}
    return _comment(fields | {"body": body, "peer": values["peer"]}) if hidden else body + _comment(fields)


def parse(file: File, content: str, secrets: tuple[str, ...]) -> ParsedFile | None:
    """None for a file that is damaged, or of a later format. All of it is data, and is checked."""
    place = _PATH.fullmatch(file.path)
    assert place
    with suppress(*_DAMAGE):
        fields = fields_in(content)
        if fields.get("format", FORMAT) != FORMAT or (not fields and _VERSIONED.search(file.path)):
            return None
        pasts = {name: (*map(str, past),) for name in DEFAULTS if (past := fields.get("pasts", {}).get(name))}
        if place["bare"] == ENDED:
            ended = FORGOTTEN if fields.get("forgotten") is True else Version({}, {"text": pasts["text"]})
            return ParsedFile(file, ended, has_fields=True, intact=True)
        body, peer = (fields["body"], fields["peer"]) if place["bare"] else (content, place["peer"] or "")
        if peer and ids.objection(peer):
            return None
        body = COMMENT.sub("", body).strip()
        body = re.sub(_SPECIAL + r"\\", r"\1", body) if fields else body
        title, text = (found[1], body[found.end() :]) if (found := _HEADING.match(body)) else ("", body)
        if fields.get("derived") == versions.digest(title) or (
            "derived" in fields and placeholders.SERVERS.search(title)
        ):
            title = ""
        written = {name: str(fields.get(name, DEFAULTS[name])) for name in _IN_COMMENT}
        memory = entry_of("undated", written | {"text": text, "title": title, "peer": peer})
        values = values_of(memory, None)
        if not (differing := versions.differing(pasts, values)):
            return ParsedFile(file, Version(values, pasts), has_fields=True, intact=True)
        edited = versions.changed(pasts, values_of(memory, secrets))
        if all(name in pasts and placeholders.SERVERS.search(values[name]) for name in differing):
            return ParsedFile(file, versions.with_aliases(Version(values, pasts), values), True, True, edited)
        return ParsedFile(file, edited, has_fields=bool(fields), intact=False)
    return None


def _comment(fields: Mapping[str, object]) -> str:
    """Our fields are one string of JSON, so that the server leaves its escapes alone."""
    ours = _SPECIAL_IN_COMMENT.sub(
        lambda char: f"\\u{ord(char[0]):04x}", json.dumps({"format": FORMAT, **fields})
    )
    return f"<!-- MEMORY_FIELDS\n{json.dumps({'ovmem': ours})}\n-->"


class ServerFiles:
    """One user's copies on one server. Each request has ``limit_s``."""

    def __init__(self, api: Api, root: str, limit_s: float) -> None:
        self._api = api
        self._root = root
        self._folders: set[str] = set()  # Those that are known to exist.
        self._deadline = partial(api.connection.deadline, limit_s, "captureTimeoutMs")

    async def names(self, folder: str) -> list[str]:
        """The paths in MARKERS or TOMBSTONES. They change whenever a computer writes there."""
        return sorted(file.path for file in await self._files(folder) if _RANDOM_NAME.search(file.path))

    async def supersede(self, folder: str, earlier: Sequence[str], tombstones: Iterable[str] = ()) -> str:
        """Leave a new file in MARKERS or TOMBSTONES, then delete the ``earlier`` ones."""
        path = f"{folder}/{os.urandom(8).hex()}.md"
        await self.create(path, _comment({"tombstones": sorted(tombstones)}) if tombstones else "")
        await self.delete(earlier)
        return path

    async def tombstones(self, path: str) -> set[str] | None:
        """None if the file has gone or cannot be understood."""
        content = await self.read(File(path))
        with suppress(*_DAMAGE):
            return {line for line in fields_in(content or "")["tombstones"] if line.isprintable()}
        return None

    async def listing(self) -> dict[str, list[File]]:
        """By key. The ended come last, since a copy is deleted only after its end is written."""
        found = defaultdict(list)
        for folder in (SUGGESTIONS, FOLDER, "peers", ENDED):
            for file in await self._files(folder, distrust=True):
                place = _PATH.fullmatch(file.path)
                if place and not (place["peer"] and ids.objection(place["peer"])):
                    found[place["key"]].append(file)
        return dict(found)

    async def read(self, file: File) -> str | None:
        with self._deadline():
            return await self._api.read(f"{self._root}/{file.path}", raw=True)

    async def create(self, path: str, content: str) -> None:
        with self._deadline():
            await self._api.write(f"{self._root}/{path}", content)

    async def create_in_batches(self, contents: Mapping[str, str]) -> set[str]:
        """Create as many of these files as the batch route takes, and give their paths."""
        folders = defaultdict(list)
        for path in contents:
            folders[path.rpartition("/")[0]].append(path)
        created: set[str] = set()
        for folder, paths in folders.items():
            if len(paths) < SMALLEST_BATCH:
                continue
            try:
                if folder not in self._folders:  # The batch route makes no folder.
                    await self.create(first := paths.pop(), contents[first])
                    created.add(first)
                texts = {f"{self._root}/{path}": contents[path] for path in paths}
                with self._deadline():
                    if await self._api.create_all(f"{self._root}/{folder}", texts):
                        created.update(paths)
                        self._folders.add(folder)
            except ServerError as error:
                # After a refusal, single writes show which file is at fault.
                if error.status not in REFUSALS:
                    raise
        return created

    async def delete(self, paths: Iterable[str]) -> None:
        for path in paths:
            with self._deadline():
                await self._api.delete(f"{self._root}/{path}")

    async def _files(self, folder: str, *, distrust: bool = False) -> list[File]:
        with self._deadline():
            listed = await self._api.ls(
                f"{self._root}/{folder}", recursive=folder == "peers", distrust=distrust
            )
        return [
            File(each.uri.removeprefix(f"{self._root}/"), f"{each.size} {each.changed}")
            for each in listed
            if not each.is_folder
        ]
