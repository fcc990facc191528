"""The diary: one entry a session in a file a day, and old days folded into a file a month."""

import datetime as dt
from codecs import BOM_UTF8
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache, partial
from pathlib import Path

from ovmem.errors import StoreError
from ovmem.model import Entry, Kind, Message, View
from ovmem.store import markdown
from ovmem.store.account import Account
from ovmem.store.layout import Layout, MarkdownFile, content_id, rewrite_locked, scope_of
from ovmem.store.markdown import Section
from ovmem.store.memory_index import MemoryIndex
from ovmem.system import files


class Diary:
    def __init__(self, layout: Layout, index: MemoryIndex, refresh: Callable[[], bool]) -> None:
        self._layout = layout
        self._index = index
        self._refresh = refresh

    @staticmethod
    def id_of(session: str) -> str:
        return content_id("session", session)

    def add(
        self,
        session: str,
        peer: str | None,
        messages: Sequence[Message],
        *,
        was_on: str = "",
        history: bool = False,
    ) -> str:
        """Add to the session's entry, which ``was_on`` that day and moves to that of its last turn."""
        times = [dt.datetime.fromisoformat(message.at or "").astimezone() for message in messages]
        day = max(max(times).date().isoformat(), was_on)
        first_that_day = (
            f"{min((at for at in times if at.date().isoformat() == day), default=times[0]):%H:%M}"
        )

        def extended(account: Account | None) -> Account:
            account = account or Account(first_that_day)
            if was_on not in ("", day):
                account.time = first_that_day
            account.add(messages)
            if history:
                account.name_history(session)
            return account

        self._change(session, peer, was_on or day, day, extended)
        return day

    def account(self, session: str, day: str) -> Account | None:
        found = self._find(self.id_of(session), day, day[:7]) if day else None
        return _account(found[1]) if found else None

    def set_summary(self, session: str, peer: str | None, day: str, model: str, sentences: list[str]) -> None:
        """An entry that has been removed stays so."""

        def summarised(account: Account | None) -> Account | None:
            if account:
                account.set_summary(model, sentences)
            return account

        self._change(session, peer, day, day, summarised)

    def remove(self, *, session: str = "", peers: Sequence[str] = ()) -> list[str]:
        """Remove a session's entry, or those of these projects, and give their ids."""
        own, removed = self.id_of(session), []

        def change(account: Account, entry: Entry) -> None:
            if entry.id == own or entry.peer in peers:
                account.lines.clear()
                removed.append(entry.id)

        self.edit_all([own, *(f"peer:{scope_of(peer)}" for peer in peers)], change)
        return removed

    def edit_all(self, holding: Sequence[str], change: Callable[[Account, Entry], None]) -> None:
        """Let ``change`` edit each entry of the files that hold one of these strings, in any case."""
        wanted = [text.lower().encode() for text in holding]
        for source in self._own_files():

            def changed(data: bytes, source: MarkdownFile = source) -> bytes:
                for section, entry in reversed(list(source.scan(data))):
                    account, before = _account(section), _account(section)
                    change(account, entry)
                    if account != before:
                        data = _put(data, section, account, section.fields or {"id": entry.id})
                return data

            with suppress(_Unreadable):
                data = _readable(source).read().decode().lower().encode()
                if any(text in data for text in wanted):
                    self._layout.rewrite(source, changed)
        self._index.purge()

    def between(self, first: dt.date, last: dt.date, view: View, limit: int | None = None) -> list[Entry]:
        """The latest entries of these days and those between, earliest first."""
        if not self._refresh():
            return []
        since, until = str(first), str(last + dt.timedelta(1))
        found = self._index.ask(
            view, lambda reader: reader.newest(since=since, until=until, limit=limit), Kind.DIARY
        )
        return sorted(found, key=lambda entry: (entry.date, entry.title))

    def recent(self, view: View, days: int) -> list[Entry]:
        """The entries of today and the ``days`` before it, newest first."""
        if days <= 0 or not self._refresh():
            return []
        since = _days_before(dt.date.today(), days)
        found = self._index.ask(view, lambda reader: reader.newest(since=since), Kind.DIARY)
        return sorted(found, key=lambda memory: (memory.date, memory.title[:5]), reverse=True)

    def compact(self, max_age_days: int, today: dt.date) -> None:
        """Move each day that is older than ``max_age_days`` to the end of its month's file."""
        oldest_kept = _days_before(today, max_age_days)
        for source in self._own_files():
            day = Path(source.path).stem
            if len(day) < len(oldest_kept) or day >= oldest_kept:
                continue
            month = self._layout.diary(day[:7])
            with suppress(_Unreadable), self._layout.changing(_readable(source)) as data:
                data, folded = data.removeprefix(BOM_UTF8), _readable(month).read()
                if data and not data.startswith(f"# {day}".encode()):
                    data = f"# {day} — Diary\n\n".encode() + data
                files.remove_drafts(Path(month.path))
                if data not in folded:  # It is there already when a crash came between these two steps.
                    files.replace(Path(month.path), folded + b"\n\n" + data if folded else data)
                files.remove(Path(source.path))

    def _change(
        self,
        session: str,
        peer: str | None,
        was_on: str,
        day: str,
        change: Callable[[Account | None], Account | None],
    ) -> None:
        id = self.id_of(session)
        section_in = cache(partial(_section, id=id))
        with self._layout.changing(own := self._layout.diary(day)) as data:
            section = section_in(own, data)
            found = (own, section) if section else self._find(id, day[:7], was_on, was_on[:7])
            moves = found and found[1].fields.get("date") != day
            target = found[0] if found and not moves else own
            fields = {"id": id, "date": day, "type": "diary", "peer": scope_of(peer)}

            def changed(data: bytes) -> bytes:
                section = section_in(target, data)
                known = section or (found[1] if found and moves else None)
                account = change(_account(known) if known else None)
                if section and account:
                    return _put(data, section, account, fields)
                if not account or account.is_empty():
                    return data
                return data + markdown.addition(data, _rendered(account, fields), heading=f"{day} — Diary")

            rewrite_locked(target, data if target == own else target.read(), changed)
            if found and moves:
                old = found[0]
                rewrite_locked(
                    old,
                    old.read(),
                    lambda data: markdown.without(data, s) if (s := section_in(old, data)) else data,
                )

    def _find(self, id: str, *days_or_months: str) -> tuple[MarkdownFile, Section] | None:
        for source in map(self._layout.diary, days_or_months):
            if section := _section(source, source.read(), id):
                return source, section
        return None

    def _own_files(self) -> list[MarkdownFile]:
        return [each for each in self._layout.sources() if each.kind is Kind.DIARY and not each.four_mem]


class _Unreadable(Exception):
    """The file is skipped; ``Store.problems`` names it."""


def _readable(source: MarkdownFile) -> MarkdownFile:
    try:
        source.read()
    except StoreError as error:
        raise _Unreadable from error
    return source


def _days_before(day: dt.date, days: int) -> str:
    return dt.date.fromordinal(max(day.toordinal() - max(days, 0), 1)).isoformat()


def _section(source: MarkdownFile, data: bytes, id: str) -> Section | None:
    return next((section for section, entry in source.scan(data, holding=id) if entry.id == id), None)


def _account(section: Section) -> Account:
    text = "" if section.text == section.title else section.text
    return Account.parse(section.title, text, section.fields.get("lines", ""))


def _put(data: bytes, section: Section, account: Account, fields: dict[str, str]) -> bytes:
    if account.is_empty():
        return markdown.without(data, section)
    return markdown.replaced(data, section, _rendered(account, section.above | fields))


def _rendered(account: Account, fields: dict[str, str]) -> str:
    first = {name: fields[name] for name in ("id", "date", "type", "peer") if name in fields}
    last = {"lines": account.marks_field, "tags": fields.get("tags", "")}
    return markdown.render(first | last, account.heading, markdown.clean("\n".join(account.lines)))
