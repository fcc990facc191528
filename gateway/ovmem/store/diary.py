"""The diary: one entry a session in a file a day, and old days folded into a file a month."""

import datetime as dt
from codecs import BOM_UTF8
from collections.abc import Callable, Collection, Sequence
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

MOST_SOUGHT = 50  # For more strings, parsing every entry is quicker than searching each file for each.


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
        return Account.parse(found[1]) if found else None

    def set_summary(self, session: str, peer: str | None, day: str, model: str, sentences: list[str]) -> None:
        """An entry that has been removed stays so."""

        def summarised(account: Account | None) -> Account | None:
            if account:
                account.set_summary(model, sentences)
            return account

        self._change(session, peer, day, day, summarised)

    def edit_all(self, holding: Collection[str] | None, change: Callable[[Account, Entry], object]) -> None:
        """Let ``change`` edit each entry. A file with none of these strings, in any case, may be skipped."""

        def changed(source: MarkdownFile, data: bytes) -> bytes:
            for section, entry in reversed(list(source.scan(data))):
                change(account := Account.parse(section), entry)
                if account != Account.parse(section):
                    data = _put(data, section, account, section.fields or {"id": entry.id})
            return data

        sought = [""] if holding is None or len(holding) > MOST_SOUGHT else [each.lower() for each in holding]
        for source in self._own_files():
            if (text := (_read(source) or b"").decode().lower()) and any(each in text for each in sought):
                self._layout.rewrite(source, partial(changed, source))
        self._index.purge()

    def faults(self) -> list[str]:
        """Why each file that ``edit_all`` passes over cannot be read."""
        found = []
        for source in self._own_files():
            try:
                source.read()
            except StoreError as error:
                found.append(str(error))
        return found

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
            if _read(source) is None or _read(month) is None:
                continue
            with self._layout.changing(source) as data:
                data, folded = data.removeprefix(BOM_UTF8), month.read()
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
        fields = {"id": id, "date": day, "type": "diary", "peer": scope_of(peer)}
        section_in = cache(partial(_section, id=id))

        def changed(data: bytes) -> bytes:
            section = section_in(target, data)
            known = section or moving
            account = change(Account.parse(known) if known else None)
            if section and account:
                return _put(data, section, account, fields)
            if not account or account.is_empty():
                return data
            return data + markdown.addition(data, _rendered(account, fields), heading=f"{day} — Diary")

        def emptied(data: bytes) -> bytes:
            return markdown.without(data, section) if (section := section_in(source, data)) else data

        with self._layout.changing(own := self._layout.diary(day)) as data:
            source, found = own, section_in(own, data)
            if not found:
                source, found = self._find(id, day[:7], was_on, was_on[:7]) or (own, None)
            moving = found if found and found.fields.get("date") != day else None
            target = own if moving else source
            rewrite_locked(target, data if target == own else target.read(), changed)
            if moving and source != own:
                rewrite_locked(source, source.read(), emptied)

    def _find(self, id: str, *days_or_months: str) -> tuple[MarkdownFile, Section] | None:
        for source in map(self._layout.diary, days_or_months):
            if section := _section(source, source.read(), id):
                return source, section
        return None

    def _own_files(self) -> list[MarkdownFile]:
        return [each for each in self._layout.sources() if each.kind is Kind.DIARY and not each.four_mem]


def _read(source: MarkdownFile) -> bytes | None:
    """None for a file that cannot be read. ``Store.problems`` names it."""
    try:
        return source.read()
    except StoreError:
        return None


def _days_before(day: dt.date, days: int) -> str:
    return dt.date.fromordinal(max(day.toordinal() - max(days, 0), 1)).isoformat()


def _section(source: MarkdownFile, data: bytes, id: str) -> Section | None:
    return next((section for section, entry in source.scan(data, holding=id) if entry.id == id), None)


def _put(data: bytes, section: Section, account: Account, fields: dict[str, str]) -> bytes:
    if account.is_empty():
        return markdown.without(data, section)
    return markdown.replaced(data, section, _rendered(account, section.above | fields))


def _rendered(account: Account, fields: dict[str, str]) -> str:
    first = {name: fields[name] for name in ("id", "date", "type", "peer") if name in fields}
    last = {"lines": ",".join(account.keys), "tags": fields.get("tags", "")}
    return markdown.render(first | last, account.heading, markdown.clean("\n".join(account.lines)))
