"""The record of what the model was given: each hook's block and each reply of our tools, with daily totals.

It is a log, so a damaged file is started anew. Format 2 only adds tables to format 1, in the same file, so
that a session of an older version can share it. When that version forgets, triggers delete the copies.
"""

import datetime as dt
import json
import re
import sqlite3
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

from ovmem.model import Kind, Shown, Silence, View
from ovmem.store.database import Database

FILE = "given-v1.sqlite3"
KEPT_HOOKS = 2_000
KEPT_S = 30 * 86400
KEPT_DAYS = 366

BRIEFING, OPENED = "briefing", "opened"  # Levels of a shown entry. The model opens one by asking for its id.
SERVER_CALL = "server "  # Before the name of a tool that the server provides.
OFF_THE_RECORD = "off the record"  # The reason of a record that keeps only its size.
FORGOTTEN = "[removed by forgetting]\n"  # Stands in a copy for what was taken out of it.

_FORMAT_1 = """
CREATE TABLE hooks (
    number INTEGER PRIMARY KEY AUTOINCREMENT, at REAL, peer TEXT, session TEXT, turn TEXT, moment TEXT,
    subject TEXT, reason TEXT, chars INTEGER, shown TEXT
);
CREATE INDEX hooks_by_time ON hooks (at);
CREATE TABLE uses (id TEXT PRIMARY KEY, last REAL, times INTEGER) WITHOUT ROWID;
CREATE TABLE days (
    day TEXT, peer TEXT, prompts INTEGER, entries INTEGER, chars INTEGER, PRIMARY KEY (day, peer)
) WITHOUT ROWID;
"""
_FORMAT_2 = """
CREATE TABLE IF NOT EXISTS copies (number INTEGER PRIMARY KEY, text TEXT);
CREATE TABLE IF NOT EXISTS opened (number INTEGER, id TEXT, PRIMARY KEY (number, id)) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS tool_days (
    day TEXT, peer TEXT, sessions INTEGER, calls INTEGER, call_chars INTEGER, opened INTEGER,
    PRIMARY KEY (day, peer)
) WITHOUT ROWID;
CREATE INDEX IF NOT EXISTS hooks_by_session ON hooks (session);
CREATE TRIGGER IF NOT EXISTS hook_deleted AFTER DELETE ON hooks BEGIN
    DELETE FROM copies WHERE number = old.number; DELETE FROM opened WHERE number = old.number;
END;
CREATE TRIGGER IF NOT EXISTS hook_changed AFTER UPDATE ON hooks BEGIN
    DELETE FROM copies WHERE number = old.number;
END;
"""
_AMONG = "IN (SELECT value FROM json_each(?))"
_IN_VIEW = f"(? OR peer {_AMONG})"
_WHOLE_ROWS = (
    "SELECT hooks.*, text, (SELECT json_group_array(id) FROM opened WHERE opened.number = hooks.number)"
    " FROM hooks LEFT JOIN copies USING (number)"
)
_PART_START = re.compile(r"(?m)^(?=\S)")  # An entry's further lines are indented.

_FORMAT_1_REASONS = {
    "ok": "",
    "no_results": Silence.NO_MATCH,
    "offline": Silence.SERVER,
    "refused": Silence.SERVER,
    "bypass": Silence.BYPASSED,
} | dict.fromkeys(("filtered_out", "short_query", "disabled"), "An earlier version did not record why.")


@dataclass(frozen=True)
class Given:
    """What one hook or one tool call gave the model."""

    at: float  # Seconds since the epoch.
    peer: str | None
    session: str
    turn: str  # The id of its exchange.
    moment: str  # The tool's name, or the hook's: prompt, failure, subagent_start and so on.
    subject: str  # The masked start of the prompt, command or query. Empty where no history is kept.
    reason: str  # Why nothing was recalled, if so.
    chars: int  # Of all that the model got. For a tool call, with the arguments.
    shown: list[Shown] = field(default_factory=list)
    text: str = ""  # The copy of what the model got. Empty if none is kept.
    opened: list[str] = field(default_factory=list)  # The shown entries that the model then asked for.
    number: int = 0  # Larger for a later one.

    @property
    def is_call(self) -> bool:
        return self.moment.startswith(("memory", SERVER_CALL))

    @property
    def silence(self) -> str:
        """Sentences that say why the record shows no recall; empty if it shows one."""
        if self.reason == OFF_THE_RECORD:
            return "This turn is off the record, so only its size is kept."
        why = _FORMAT_1_REASONS.get(self.reason, self.reason)
        return why and f"Nothing was recalled. {why}"


class Use(NamedTuple):
    last: float
    times: int


class Day(NamedTuple):
    day: str
    prompts: int
    entries: int  # That hooks recalled. A briefing's are not counted.
    chars: int  # That hooks gave.
    sessions: int  # That began.
    calls: int
    call_chars: int
    opened: int


class _LogFile(Database):
    def _prepare(self, db: sqlite3.Connection, cache_kib: int) -> None:
        super()._prepare(db, cache_kib)
        db.executescript(_FORMAT_2)  # An older version may have made the file.


class GivenLog:
    def __init__(self, data: Path) -> None:
        self._file = _LogFile(data / FILE, _FORMAT_1 + _FORMAT_2)

    def add(self, given: Given) -> None:
        def write(db: sqlite3.Connection) -> None:
            _add_to_totals(db, given)
            place = (given.at, given.peer or "", given.session, given.turn, given.moment)
            row = (*place, given.subject, given.reason, given.chars, json.dumps(given.shown))
            number = db.execute(f"INSERT INTO hooks VALUES (NULL{', ?' * 9})", row).lastrowid or 0
            _keep_copy(db, number, given.text)
            db.execute("DELETE FROM hooks WHERE number <= ?", (number - KEPT_HOOKS,))
            db.execute("DELETE FROM hooks WHERE at < ?", (given.at - KEPT_S,))

        self._file.write(write)

    def latest(self, view: View, limit: int) -> list[Given]:
        """Newest first."""
        query = f"{_WHOLE_ROWS} WHERE {_IN_VIEW} ORDER BY number DESC LIMIT ?"
        return list(map(_given, self._rows(query, *_peers(view), limit)))

    def get(self, number: int) -> Given | None:
        return next(map(_given, self._rows(f"{_WHOLE_ROWS} WHERE number = ?", number)), None)

    def uses(self, ids: Iterable[str]) -> dict[str, Use]:
        """When each entry was last shown, and how often. One that never was is left out."""
        rows = self._rows(f"SELECT * FROM uses WHERE id {_AMONG}", json.dumps(list(ids)))
        return {id: Use(last, times) for id, last, times in rows}

    def most_opened(self, view: View, since: float, limit: int) -> dict[str, int]:
        """How often each entry that a hook gave was then opened."""
        query = (
            f"SELECT id, count(*) FROM opened CROSS JOIN hooks USING (number) WHERE at >= ? AND {_IN_VIEW}"
            " GROUP BY id ORDER BY count(*) DESC, max(number) DESC LIMIT ?"
        )
        return dict(self._rows(query, since, *_peers(view), limit))

    def days(self, view: View, since: str) -> list[Day]:
        """The totals of each day that has any, oldest first."""
        sums = ", ".join(f"coalesce(sum({column}), 0)" for column in Day._fields[1:])
        query = (
            f"SELECT day, {sums} FROM days LEFT JOIN tool_days USING (day, peer)"
            f" WHERE day >= ? AND {_IN_VIEW} GROUP BY day ORDER BY day"
        )
        return [Day(*row) for row in self._rows(query, since, *_peers(view))]

    def forget(
        self,
        ids: Collection[str],
        change: Callable[[str, str | None], str] = lambda text, peer: text,
        *,
        rewritten: Collection[str] = (),
    ) -> None:
        """Remove these entries, turns, sessions or peers, and pass all other text through ``change``.

        The ``rewritten`` entries have only lost some words: their copies go, and their records stay.
        """
        gone = set(ids)
        stale = gone.union(rewritten)

        def write(db: sqlite3.Connection) -> None:
            for given in map(_given, db.execute(_WHOLE_ROWS).fetchall()):
                if not gone.isdisjoint(filter(None, (given.turn, given.session, given.peer))):
                    db.execute("DELETE FROM hooks WHERE number = ?", (given.number,))
                    continue
                shown = [each for each in given.shown if each.id not in gone]
                subject = "" if given.turn in stale else change(given.subject, given.peer)
                text = given.text and change(_without(given, stale), given.peer)
                if replace(given, shown=shown, subject=subject, text=text) != given:
                    values = (subject, json.dumps(shown), given.number)
                    db.execute("UPDATE hooks SET subject = ?, shown = ? WHERE number = ?", values)
                    _keep_copy(db, given.number, text)
            for table, column in (("uses", "id"), ("opened", "id"), ("days", "peer"), ("tool_days", "peer")):
                db.execute(f"DELETE FROM {table} WHERE {column} {_AMONG}", (json.dumps(list(gone)),))

        if self._file.path.exists():
            self._file.write(write)
            self._file.drop_log()

    def _rows(self, query: str, *values: object) -> list[Any]:
        if not self._file.path.exists():
            return []
        return self._file.read(lambda db: db.execute(query, values).fetchall())


def parts_of(text: str, shown: Sequence[Shown]) -> dict[str, str]:
    """The lines of a block or a reply that gave each entry. One that cannot be located is left out."""
    parts, ids = _PART_START.split(text), [each.id for each in shown]
    found = {id: part for part in parts for id in ids if f"[{id}]" in part}
    found |= {id: part for part in parts for id in ids if part.startswith(f"- [{id}]")}
    # An entry of size 0 is quoted within another's lines, which have the same reason.
    quoting = {each.why: found[each.id] for each in shown if each.chars and each.id in found}
    found = {each.id: quoting[each.why] for each in shown if not each.chars and each.why in quoting} | found
    # A briefing that is short of room gives entries without their ids, in the order of ``shown``.
    unnamed = [each.id for each in shown if each.chars and each.id not in found]
    bare = [part for part in parts if re.match(r"- (?!\[\S+\])", part)]
    return found | (dict(zip(unnamed, bare, strict=True)) if len(bare) == len(unnamed) else {})


def _keep_copy(db: sqlite3.Connection, number: int, text: str) -> None:
    if text:
        db.execute("INSERT INTO copies VALUES (?, ?)", (number, text))


def _add_to_totals(db: sqlite3.Connection, given: Given) -> None:
    """Call it before the record's own row is added."""
    today = dt.date.fromtimestamp(given.at)
    key = (str(today), given.peer or "")
    if given.moment != "memory_list":  # A listing has every memory, needed or not.
        db.executemany(
            "INSERT INTO uses VALUES (?1, ?2, 1) ON CONFLICT DO UPDATE SET last = ?2, times = times + 1",
            ((shown.id, given.at) for shown in given.shown),
        )
    recalled = sum(shown.level != BRIEFING for shown in given.shown)
    db.execute(
        "INSERT INTO days VALUES (?1, ?2, ?3, ?4, ?5) ON CONFLICT DO UPDATE"
        " SET prompts = prompts + ?3, entries = entries + ?4, chars = chars + ?5",
        (*key, 0, 0, 0) if given.is_call else (*key, given.moment == "prompt", recalled, given.chars),
    )
    began = not db.execute("SELECT 1 FROM hooks WHERE session = ?", (given.session,)).fetchone()
    opened = sum(_note_opened(db, given.session, each.id) for each in given.shown if each.level == OPENED)
    if began or given.is_call:  # Most prompts would add only zeros.
        db.execute(
            "INSERT INTO tool_days VALUES (?1, ?2, ?3, ?4, ?5, ?6) ON CONFLICT DO UPDATE SET sessions ="
            " sessions + ?3, calls = calls + ?4, call_chars = call_chars + ?5, opened = opened + ?6",
            (*key, began, given.is_call, given.chars if given.is_call else 0, opened),
        )
    for table in ("days", "tool_days"):
        db.execute(f"DELETE FROM {table} WHERE day < ?", (str(today - dt.timedelta(KEPT_DAYS)),))


def _note_opened(db: sqlite3.Connection, session: str, id: str) -> int:
    """Credit the session's latest hook that gave this entry. Returns 1 if it had no credit yet, else 0."""
    query = (
        "INSERT OR IGNORE INTO opened SELECT number, ?2 FROM hooks"
        " WHERE session = ?1 AND moment NOT LIKE 'memory%' AND instr(shown, ?3) ORDER BY number DESC LIMIT 1"
    )
    return db.execute(query, (session, id, json.dumps(id))).rowcount


def _without(given: Given, ids: set[str]) -> str:
    """The copy less the parts that quote these entries. If one of them cannot be located, none of it."""
    unwanted = {shown.id for shown in given.shown if shown.id in ids or shown.kind is Kind.DIARY}
    named = unwanted | ids.intersection(re.findall(r"[\w-]+", given.text))
    located = parts_of(given.text, given.shown) if unwanted else {}
    if given.moment == "memory_diary" or unwanted - located.keys():  # The diary retells turns without ids.
        return FORGOTTEN
    own = {located[id] for id in unwanted}
    parts = _PART_START.split(given.text)
    return "".join(FORGOTTEN if part in own or any(id in part for id in named) else part for part in parts)


def _peers(view: View) -> tuple[bool, str]:
    return view.everything, json.dumps(view.peers or [""])


def _given(row: Any) -> Given:
    number, at, peer, session, turn, moment, subject, reason, chars, shown, text, opened = row
    items = [Shown(id, Kind(kind), *rest) for id, kind, *rest in json.loads(shown)]
    known = Given(at, peer or None, session, turn, moment, subject, reason, chars, items)
    return replace(known, text=text or "", opened=json.loads(opened), number=number)
