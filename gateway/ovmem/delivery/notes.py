"""Stored memories on the server: the format `ovmem sync 1`, which docs/sync.md describes.

The server has no compare-and-swap, and a write may land late. So no file is written twice: each version
gets a new name, and a file is deleted only once a version that follows it is there.
"""

import json
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple, get_args

from ovmem.config import ids
from ovmem.delivery import versions
from ovmem.delivery.versions import DEFAULTS, FORGOTTEN, Version
from ovmem.errors import InputError
from ovmem.model import Entry, MemoryType
from ovmem.openviking.rest import Api
from ovmem.outbox.copies import FOLDER, KEY, id_in
from ovmem.store.layout import checked
from ovmem.store.markdown import title_of
from ovmem.text.masking import mask

FORMAT = 1
# The files in these two have no text, so the server embeds nothing, and no search finds them.
ENDED, SIGNALS = "memories/ovmem/ended", "memories/ovmem/changed"

_PATH = re.compile(rf"(?:(?:peers/(?P<peer>[^/]+)/)?{FOLDER}|(?P<ended>{ENDED}))/{KEY}")
_SIGNAL = re.compile(rf"{SIGNALS}/[0-9a-f]+\.md")
# The server keeps this comment out of a memory's text, and out of what it embeds.
_FIELDS = re.compile(r"<!--\s*MEMORY_FIELDS\s*(.*?)-->", re.DOTALL)
# It would take the first for that comment, and rewrite the words before the second as a link.
_SPECIAL = r"(?i)(MEMORY(?=\\*_FIELDS)|viking(?=\\*://))"
_HEADING = re.compile(r"# (.*)\n+")


class File(NamedTuple):
    path: str  # Under the user's folder.
    stamp: str = ""


class Note(NamedTuple):
    file: File
    version: Version
    ours: bool  # It has our fields, which a copy made by 0.1.0 lacks.
    intact: bool  # Its fields tell of its text, so nobody has edited it in place.


def values_of(memory: Entry, secrets: tuple[str, ...] | None) -> dict[str, str]:
    """A memory's fields as they travel. Masked, unless ``secrets`` is None."""
    derived = memory.title == title_of(memory.text)
    parts = [memory.text, "" if derived else memory.title, ",".join(memory.tags)]
    text, title, tags = parts if secrets is None else (mask(part, secrets) for part in parts)
    type = memory.type if memory.type in get_args(MemoryType) else DEFAULTS["type"]
    safe = checked(replace(memory, text=text, title=title, tags=(tags,), type=type))
    return {
        "text": safe.text,
        "title": "" if safe.title == title_of(safe.text) else safe.title,
        "type": type,
        "tags": ",".join(safe.tags),
        "peer": memory.peer or "",
        "turn": memory.turn if re.fullmatch(r"\w{1,64}", memory.turn) else "",
    }


def entry_of(key: str, version: Version) -> Entry:
    values, date = version.values, key.partition("_")[0]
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
    )


def render(version: Version) -> str:
    values = version.values
    fields: dict[str, object] = {"format": FORMAT}
    fields |= {"forgotten": True} if version.forgotten else {"pasts": version.pasts}
    body = ""
    if values:
        heading = values["title"] or title_of(values["text"])
        body = re.sub(_SPECIAL, r"\1\\", f"# {heading}\n\n{values['text']}\n\n")
        fields |= {name: values[name] for name in ("type", "tags", "turn")}
        fields |= {} if values["title"] else {"derived": versions.digest(heading)}
    # As one string of JSON, so that the server leaves its escapes alone.
    hidden = re.sub("[<>_/]", lambda char: f"\\u{ord(char[0]):04x}", json.dumps(fields))
    return f"{body}<!-- MEMORY_FIELDS\n{json.dumps({'ovmem': hidden})}\n-->"


def parse(file: File, content: str, secrets: tuple[str, ...]) -> Note | None:
    """None for a file that is damaged, or of a later format. All of it is data, and is checked."""
    place = _PATH.fullmatch(file.path)
    assert place
    try:
        comments = [json.loads(comment) for comment in _FIELDS.findall(content) if '"ovmem"' in comment]
        fields = json.loads(comments[0]["ovmem"]) if comments else {}
        pasts = {name: (*map(str, past),) for name in DEFAULTS if (past := fields.get("pasts", {}).get(name))}
        if fields.get("format", FORMAT) != FORMAT:
            return None
        if place["ended"]:
            ended = FORGOTTEN if fields.get("forgotten") is True else Version({}, {"text": pasts["text"]})
            return Note(file, ended, ours=True, intact=True)
        body = _FIELDS.sub("", content).strip()
        body = re.sub(_SPECIAL + r"\\", r"\1", body) if fields else body
        heading = _HEADING.match(body)
        title = heading[1] if heading and versions.digest(heading[1]) != fields.get("derived") else ""
        type, tags, turn = (str(fields.get(name, DEFAULTS[name])) for name in ("type", "tags", "turn"))
        text = body[heading.end() if heading else 0 :]
        memory = Entry("", title, text, "store", "", place["peer"], None, type, (tags,), turn)
        version = versions.changed(pasts, values_of(memory, None))
        if version.pasts == pasts:
            return Note(file, version, ours=True, intact=True)
        return Note(file, versions.changed(pasts, values_of(memory, secrets)), bool(fields), intact=False)
    except (AttributeError, InputError, KeyError, RecursionError, TypeError, ValueError):
        return None


class Notes:
    """One user's copies on one server. Each request has ``limit_s``."""

    def __init__(self, api: Api, root: str, limit_s: float) -> None:
        self._api = api
        self._root = root
        self._deadline = partial(api.connection.deadline, limit_s, "captureTimeoutMs")

    async def signals(self) -> list[str]:
        """Their names change whenever a computer has written anything."""
        return sorted(file.path for file in await self._files(SIGNALS) if _SIGNAL.fullmatch(file.path))

    async def signal(self, earlier: Sequence[str]) -> str:
        """Leave a new signal, then take away those that were there before our changes."""
        path = await self._create(f"{SIGNALS}/{os.urandom(8).hex()}.md", "")
        await self.delete(earlier)
        return path

    async def listing(self) -> dict[str, list[File]]:
        """By key. The ended come last, since a copy is deleted only after its end is written."""
        found = defaultdict(list)
        for folder in (FOLDER, "peers", ENDED):
            for file in await self._files(folder):
                place = _PATH.fullmatch(file.path)
                if place and not (place["peer"] and ids.objection(place["peer"])):
                    found[place["key"]].append(file)
        return dict(found)

    async def read(self, file: File) -> str | None:
        with self._deadline():
            return await self._api.read(f"{self._root}/{file.path}", raw=True)

    async def write(self, key: str, version: Version) -> File:
        folder = FOLDER if version.values else ENDED
        if peer := version.values.get("peer"):
            if objection := ids.objection(peer):
                raise InputError(f"{peer!r} cannot be a project on the server: {objection}.")
            folder = f"peers/{peer}/{folder}"
        return File(await self._create(f"{folder}/{key}.{os.urandom(4).hex()}.md", render(version)))

    async def delete(self, paths: Iterable[str]) -> None:
        for path in paths:
            with self._deadline():
                await self._api.delete(f"{self._root}/{path}")

    async def _create(self, path: str, content: str) -> str:
        with self._deadline():
            await self._api.write(f"{self._root}/{path}", content)
        return path

    async def _files(self, folder: str) -> list[File]:
        with self._deadline():
            listed = await self._api.ls(f"{self._root}/{folder}", recursive=folder == "peers")
        return [
            File(each.uri.removeprefix(f"{self._root}/"), f"{each.size} {each.changed}")
            for each in listed
            if not each.is_folder
        ]
