"""The sessions of a period: in order, by project, with their commits and pull requests, in a bounded size.

A session's diary entry stands on the day of its last turn. So a session that reaches beyond the period is
told from its exchanges within it, and so is one that has no entry.
"""

import datetime as dt
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cache, partial
from typing import NamedTuple

from ovmem.model import SUGGESTED, Entry, Message, View
from ovmem.recall.periods import Period
from ovmem.recall.ranking import Ranked
from ovmem.recall.rendering import defused, render_list
from ovmem.store import Store
from ovmem.store.account import ENDED, SUMMARY_LINE, TITLE_CHARS, Account
from ovmem.store.exchanges import label_of
from ovmem.store.history_index import PUBLISHED_KEY, HistoryReader, PastSession, Row
from ovmem.store.memory_index import CORRECTS_KEY
from ovmem.text.plural import counted
from ovmem.text.titles import session_title
from ovmem.text.typed import one_line

ROOM_CHARS = 12_000
ITEM_CHARS = 100  # What a listing adds to an entry's title and text, with a branch's name.
MOST_SESSIONS = 200
MOST_PUBLISHED = 300  # Exchanges with a commit or a pull request.
READ_EXCHANGES = 4  # At each end of a session that is told from the history.
BRIEF_CHARS, BRIEF_COMMITS = 200, 5


class Timeline(NamedTuple):
    text: str
    entries: list[Entry]  # By project, each project's earliest first.
    left_out: list[str]  # A sentence for each thing that did not fit.


@dataclass
class _Item:
    entry: Entry  # Without a text while the history has yet to give it one.
    session: PastSession | None = None
    published: list[str] = field(default_factory=list)  # A line for each commit and pull request.
    corrections: list[Entry] = field(default_factory=list)  # The memories that correct its exchanges.
    first_at: str = ""  # In UTC, if the history has it. It orders those that start within one minute.
    last_at: str = ""  # The local date and time by which the earliest are left out.


def timeline(store: Store, period: Period, view: View, is_gone: Callable[[str], bool]) -> Timeline:
    """``is_gone`` tells whether this project no longer has a branch. Blocks."""
    items, has_earlier = _items(store, period, view)
    left_out = []
    typed = [item for item in items if not (item.session and item.session.scripted)]
    if 0 < len(typed) < len(items) and sum(_size(item.entry) + BRIEF_CHARS for item in items) > ROOM_CHARS:
        left_out.append(f"Left out: {counted(len(items) - len(typed), 'session')} that a script ran.")
        items = typed
    kept: list[tuple[_Item, Entry]] = []  # Each with its diary entry.
    room = ROOM_CHARS
    for item in items:  # First in brief, as far as there is room,
        entry = item.entry
        told = entry if entry.text else _from_history(store, item, period, view, 1)
        item.entry = _brief(
            replace(told, title=_title(store, item, told.title, period, view)), item.published
        )
        if (room := room - sum(map(_size, (item.entry, *item.corrections)))) < 0 and kept:
            break
        kept.append((item, entry))
    shortened = len(kept)
    for item, entry in kept if room > 0 else ():  # and then whole.
        entry = entry if entry.text else _from_history(store, item, period, view, READ_EXCHANGES)
        whole = replace(entry, title=item.entry.title, text="\n".join([entry.text, *item.published]))
        if (room := room - _size(whole) + _size(item.entry)) < 0:
            break
        item.entry, shortened = whole, shortened - 1
    if shortened:
        left_out.append(f"Shortened: {counted(shortened, 'session')}. An id gives more of one.")
    if earlier := len(items) - len(kept) + has_earlier:
        count = f"{'at least ' * has_earlier}{counted(earlier, 'earlier session')}"
        left_out.append(f"Left out: {count}. A shorter period shows more.")
    projects = _by_project([item for item, _ in kept], view, cache(is_gone))
    parts = [defused(heading) + render_list(listed) for heading, listed in projects.items()]
    entries = [each.entry for listed in projects.values() for each in listed]
    return Timeline("\n\n".join([*parts, *left_out]), entries, left_out)


def with_corrections(store: Store, entry: Entry, view: View) -> list[Ranked]:
    """A diary entry, after the memories that correct its session. Blocks."""
    return _corrected(entry, _corrections(store, view).get(entry.id, []))


def _corrected(entry: Entry, corrections: list[Entry], *remarks: str) -> list[Ranked]:
    remarks = (*(f"in part no longer true: corrected by {memory.id}" for memory in corrections), *remarks)
    return [*(Ranked(memory, 1.0, {}) for memory in corrections), Ranked(entry, 1.0, {}, remarks=remarks)]


def _corrections(store: Store, view: View) -> dict[str, list[Entry]]:
    """By a session's diary id, the memories that correct its exchanges."""
    if not (store.index.exists() and store.history.refresh(view)):
        return {}
    memories = store.index.ask(view, lambda reader: reader.newest(keys=[CORRECTS_KEY]))
    ids = {id for memory in memories for id in memory.corrects}
    rows = store.history.index.ask(view, lambda reader: reader.with_ids(ids))
    sessions = {row.id: store.diary.id_of(row.session) for row in rows}
    found: dict[str, list[Entry]] = {}
    for memory in (each for each in memories if SUGGESTED not in each.tags):
        for id in {sessions[id] for id in memory.corrects if id in sessions}:
            found.setdefault(id, []).append(memory)
    return found


def _by_project(items: list[_Item], view: View, is_gone: Callable[[str], bool]) -> dict[str, list[Ranked]]:
    """By heading: the sessions in order, each after the memories that correct it."""
    projects: dict[str, list[Ranked]] = {}
    for item in sorted(items, key=lambda item: (item.entry.date or "", item.entry.title[:5], item.first_at)):
        peer, branch = item.entry.peer, item.session and item.session.branch
        heading = f"Project {one_line(peer or '(none)', BRIEF_CHARS)}\n" if view.everything else ""
        gone = ", which is gone" if branch and peer in view.peers and is_gone(branch) else ""
        remarks = [f"on branch {branch}{gone}"] if branch else []
        projects.setdefault(heading, []).extend(_corrected(item.entry, item.corrections, *remarks))
    return projects


def _items(store: Store, period: Period, view: View) -> tuple[list[_Item], bool]:
    """One for each of the latest sessions, the latest first, and whether there are still earlier ones."""
    diary = store.diary.between(period.first, period.last, view, MOST_SESSIONS + 1)
    items = {entry.id: _Item(entry, last_at=f"{entry.date} {entry.title[:5]}") for entry in diary}

    def ask(reader: HistoryReader) -> tuple[list[PastSession], list[Row]]:
        return (
            reader.sessions(MOST_SESSIONS + 1, since=period.since, until=period.until),
            reader.newest(MOST_PUBLISHED, since=period.since, until=period.until, keys=[PUBLISHED_KEY]),
        )

    history = store.history
    sessions, published = history.index.ask(view, ask) if history.refresh(view) else ([], [])
    for session in sessions:
        id, start = store.diary.id_of(session.name), max(session.first_at, period.since)
        if id not in items or session.first_at < period.since:
            day, time = _local(start).split()
            title = f"{time} — {one_line(session.title, TITLE_CHARS)}"
            items[id] = _Item(Entry(session.name, title, "", "diary", "", session.peer, day, "diary"))
        item = items[id]
        item.session, item.first_at, item.last_at = session, start, _local(min(session.last_at, period.until))
    for row in reversed(published):
        if maker := items.get(store.diary.id_of(row.session)):
            for speaker, ref, subject in row.published:
                maker.published.append(f"- {label_of(Message('', speaker, '', ref=ref))}: {subject}")
    corrections = _corrections(store, view)
    for id, item in items.items():
        item.corrections = corrections.get(id, [])
    latest = sorted(items.values(), key=lambda item: item.last_at, reverse=True)
    return latest[:MOST_SESSIONS], len(latest) > MOST_SESSIONS


def _from_history(store: Store, item: _Item, period: Period, view: View, at_each_end: int) -> Entry:
    """The entry that the first and the last of the session's exchanges within the period would give."""
    assert item.session
    rows = _rows(store, item.session, period, view)
    day, time = _local(rows[0].at if rows else period.since).split()
    account = Account(time)
    for row in [*rows[:at_each_end], *rows[at_each_end:][-at_each_end:]]:
        if exchange := store.history.index.read(row):
            account.add(exchange.messages)
    account.name_history(item.session.name)
    return replace(item.entry, title=account.heading, text="\n".join(account.lines), date=day)


def _title(store: Store, item: _Item, heading: str, period: Period, view: View) -> str:
    """A prompt that only introduces a plan names no subject, so the plan's own title takes its place."""
    rows = _rows(store, item.session, period, view) if item.session and heading.endswith(":") else []
    if not (rows and (first := store.history.index.read(rows[0]))):
        return heading
    return Account(heading[:5], one_line(session_title(first.messages), TITLE_CHARS)).heading


def _rows(store: Store, session: PastSession, period: Period, view: View) -> list[Row]:
    rows = store.history.index.ask(view, partial(HistoryReader.of_session, name=session.name))
    since, until = period.since, period.until
    return [row for row in rows if since <= row.at < until]


def _brief(entry: Entry, published: list[str]) -> Entry:
    """How it ended, and its last commits and pull requests."""
    lines = entry.text.splitlines()
    endings = [line for line in lines if line.startswith((ENDED, SUMMARY_LINE))] or [
        line for line in lines if line[:2] != "- "
    ]
    kept = [one_line(line, BRIEF_CHARS) for line in endings[-1:]]
    if more := len(published[:-BRIEF_COMMITS]):
        kept.append(f"- Before these: {more} more commits or pull requests")
    return replace(entry, text="\n".join(kept + published[-BRIEF_COMMITS:]))


def _size(entry: Entry) -> int:
    return ITEM_CHARS + len(entry.id) + len(entry.title) + len(entry.text) + 2 * entry.text.count("\n")


def _local(at: str) -> str:
    try:
        return f"{dt.datetime.fromisoformat(at).astimezone():%Y-%m-%d %H:%M}"
    except (ValueError, OverflowError):  # Typed by hand.
        return f"{at[:10]} {at[11:16]}"
