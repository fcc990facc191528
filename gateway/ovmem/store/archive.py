"""One zip of all the Markdown files, and the merging of such a zip into this computer's.

A zip is never unpacked. Its members are read as entries, and those are written as any others are, so
neither a member's name nor its content can reach outside the store.
"""

import io
import json
import re
import zipfile
import zlib
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

from ovmem.errors import InputError, StoreError
from ovmem.model import Entry, Kind, View
from ovmem.store import exchanges, id_lists, markdown
from ovmem.store.account import Account
from ovmem.store.id_lists import FORGOTTEN, MUTED, IdList
from ovmem.store.layout import (
    UNKNOWN_PROJECT,
    USER,
    Layout,
    MarkdownFile,
    append,
    content_id,
    rendered,
    scope_of,
)
from ovmem.store.markdown import Section
from ovmem.store.sessions import SessionFiles, peer_of
from ovmem.system import files
from ovmem.text.tombstones import Screen, Tombstones

FORMAT = 1
MANIFEST = "ovmem-export.json"
MAX_MEMBER_BYTES = 256 << 20
MAX_TOTAL_BYTES = 4 << 30

_STORE = re.compile(
    r"(?:memory|(?P<theirs>four-mem))/"
    r"(?:(?:projects/(?P<scope>[\w.@+%-]{1,255})/)?MEMORY|diary/(?P<day>\d{4}-\d\d(?:-\d\d)?))\.md"
)
_HISTORY = re.compile(r"history/(?P<scope>[\w.@+%()-]{1,255})/(?P<session>\w[\w.@+%-]{0,200})\.md")
_LISTS = {f"history/{name}": name for name in (FORGOTTEN, MUTED)}
_TOKEN = re.compile(r"[\w.,-]{1,1000}", re.ASCII)


@dataclass
class Merged:
    added: Counter[Kind] = field(default_factory=Counter)
    differing: list[str] = field(default_factory=list)  # The ids of entries that were kept as they are here.
    skipped: list[str] = field(default_factory=list)  # A sentence for each member that was not read.


def export(layout: Layout, history: SessionFiles, target: Path) -> Counter[Kind]:
    """Gives how many entries of each kind the zip holds."""
    counts: Counter[Kind] = Counter()
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as zip:
        zip.writestr(MANIFEST, json.dumps({"format": FORMAT}))
        for source in layout.sources():
            if data := source.read():
                root, name = (layout.four_mem, "four-mem") if source.four_mem else (layout.root, "memory")
                zip.writestr(f"{name}/{Path(source.path).relative_to(root).as_posix()}", data)
                counts[source.kind] += sum(1 for _ in source.scan(data))
        for scope, session in history.all(View(everything=True)):
            zip.writestr(f"history/{scope}/{session}.md", data := history.read(scope, session))
            counts[Kind.EXCHANGE] += sum(1 for _ in exchanges.spans(data))
        for member, name in _LISTS.items():
            zip.writestr(member, id_lists.render(IdList(history.root, name).read()))
    try:
        files.replace(target, buffer.getvalue())
    except OSError as error:
        raise StoreError(f"{target} cannot be written: {error.strerror}.") from error
    return counts


class Merger:
    """Adds what this computer lacks and has not forgotten. It changes and deletes nothing."""

    def __init__(
        self,
        layout: Layout,
        history: SessionFiles,
        mask: Callable[[str], str],
        *,
        dry_run: bool,
        with_history: bool,
    ) -> None:
        self._layout, self._history, self._mask = layout, history, mask
        self._dry_run, self._with_history = dry_run, with_history
        self._merged = Merged()
        self._forgotten = IdList(history.root, FORGOTTEN).read()
        self._tombstones = Tombstones(self._forgotten)
        self._here = {
            entry.id: entry for source in layout.sources() for _, entry in source.scan(source.read())
        }
        self._said = {(entry.kind, entry.peer, entry.title, entry.text) for entry in self._here.values()}

    def merge(self, path: Path) -> Merged:
        for name, data in self._members(path):
            if match := _STORE.fullmatch(name):
                self._entries(match, data)
            elif match := _HISTORY.fullmatch(name):
                self._exchanges(match["scope"], match["session"], data)
            elif not self._dry_run:  # A list of ids. The lists come last.
                here, listed = IdList(self._history.root, _LISTS[name]), id_lists.parse(data)
                known = here.read()  # An older export has no times.
                here.merge({id: at for id, at in listed.items() if at or id not in known})
        return self._merged

    def _members(self, path: Path) -> Iterator[tuple[str, bytes]]:
        try:
            with zipfile.ZipFile(path) as zip:
                _check(zip, path)
                for member in sorted(zip.infolist(), key=lambda each: each.filename in _LISTS):
                    name = member.filename
                    if name == MANIFEST or member.is_dir():
                        continue
                    if not (_STORE.fullmatch(name) or _HISTORY.fullmatch(name) or name in _LISTS):
                        self._merged.skipped.append(f"{name[:200]!r} is no part of an export.")
                        continue
                    try:
                        (data := exchanges.decoded(zip.read(member))).decode()
                    except UnicodeError:
                        self._merged.skipped.append(f"{name} is not UTF-8.")
                    else:
                        yield name, data
        except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, OSError) as error:
            raise InputError(f"{path} cannot be read as a zip: {error}.", fix="Export it again.") from error

    def _entries(self, member: re.Match[str], data: bytes) -> None:
        kind = Kind.DIARY if member["day"] else Kind.MEMORY
        scope = UNKNOWN_PROJECT if member["day"] else member["scope"] or USER
        source = MarkdownFile(member[0], scope, kind, bool(member["theirs"]))
        due: dict[MarkdownFile, list[str]] = {}
        for section, found in source.scan(data):
            kept = self._without_forgotten(found, section) if kind is Kind.DIARY else found
            if entry := kept and self._if_new(kept):
                day = entry.date or member["day"]
                target = self._layout.diary(day) if kind is Kind.DIARY else self._layout.memories(entry.peer)
                due.setdefault(target, []).append(_rendered(entry, section))
                self._merged.added[kind] += 1
        for target, texts in () if self._dry_run else due.items():
            heading = f"{Path(target.path).stem} — Diary" if kind is Kind.DIARY else "Memory"
            with self._layout.changing(target) as there:
                append(target, there, markdown.addition(there, "\n".join(texts), heading=heading))

    def _without_forgotten(self, entry: Entry, section: Section) -> Entry | None:
        """None for a diary entry of which nothing is left."""
        account = Account.parse(section)
        account.drop_turns(self._forgotten)
        screen = Screen(self._tombstones, [entry.peer])
        account.rewrite(lambda words: screen.text(words, entry.date))
        if account == Account.parse(section):
            return entry
        text = "\n".join(account.lines)
        return None if account.is_empty() else replace(entry, title=account.heading, text=text)

    def _if_new(self, entry: Entry) -> Entry | None:
        id = entry.id if _TOKEN.fullmatch(entry.id) else content_id(entry.id)
        if (known := self._here.get(id)) and known.text == entry.text:
            return None
        tags = tuple(re.sub("-+>", "->", self._mask(tag)) for tag in entry.tags)
        title, text, *forbids = map(self._mask, (entry.title, entry.text, *entry.forbids))
        safe = replace(entry, id=id, title=title, text=text, tags=tags, forbids=tuple(forbids))
        said = (safe.kind, safe.peer, safe.title, safe.text)
        if id in self._forgotten or said in self._said:
            return None
        if known:
            self._merged.differing.append(id)
            return None
        self._here[id] = safe
        self._said.add(said)
        return safe

    def _exchanges(self, scope: str, session: str, data: bytes) -> None:
        if not self._with_history:
            return
        known = {
            span.id
            for place in self._history.named(session)
            for span in exchanges.spans(self._history.read(*place))
        }
        screen = Screen(self._tombstones, [peer_of(scope)])
        said = (
            screen.kept(message, session)
            for span in reversed(list(exchanges.spans(data)))
            if span.id not in known and re.fullmatch(r"[0-9a-z]{4,40}", span.id)
            for message in exchanges.parse(data, span).messages
        )
        messages = [
            replace(
                each, text=self._mask(each.text), command=self._mask(each.command), ref=self._mask(each.ref)
            )
            for each in filter(None, said)
        ]
        self._merged.added[Kind.EXCHANGE] += len(
            {each.turn for each in messages if each.text or each.command}
        )
        if messages and not self._dry_run:
            self._history.add(peer_of(scope), session, messages)


def _check(zip: zipfile.ZipFile, path: Path) -> None:
    sizes = [member.file_size for member in zip.infolist()]  # zipfile reads no more than a member declares.
    if max(sizes, default=0) > MAX_MEMBER_BYTES or sum(sizes) > MAX_TOTAL_BYTES:
        limits = f"{MAX_MEMBER_BYTES >> 20} MB a file, and {MAX_TOTAL_BYTES >> 30} GB in all"
        raise InputError(f"{path} unpacks to more than the limit of {limits}.")
    try:
        newer = json.loads(zip.read(MANIFEST))["format"] > FORMAT
    except (KeyError, TypeError, ValueError):
        raise InputError(f"{path} is not an export of ovmem.", fix="Make one with `ovmem export`.") from None
    if newer:
        raise InputError(f"{path} was exported by a newer ovmem.", fix="Update this copy.")


def _rendered(entry: Entry, section: Section) -> str:
    """Without a field that could break out of the entry's comment."""
    date, type, turn, lines = (
        value if value and _TOKEN.fullmatch(value) else ""
        for value in (entry.date, entry.type, entry.turn, section.fields.get("lines"))
    )
    if entry.kind is Kind.MEMORY:
        return rendered(replace(entry, date=date, type=type or "fact", turn=turn))
    fields = {"id": entry.id, "date": date, "type": type, "peer": scope_of(entry.peer), "lines": lines}
    return markdown.render(fields | {"tags": ",".join(entry.tags)}, entry.title, entry.text)
