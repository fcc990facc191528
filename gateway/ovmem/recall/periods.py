"""Reads a period as people name it: "last week", "December", "2026-12-01..2026-12-07". Days are local."""

import calendar
import datetime as dt
import re
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from ovmem.errors import InputError
from ovmem.text.patterns import Lazy
from ovmem.text.phrases import says

EARLIEST, LATEST = dt.date(1971, 1, 1), dt.date(2999, 12, 31)  # Every system can convert these to UTC.
RECENT_DAYS = 14

_MONTHS = "january february march april may june july august september october november december".split()  # noqa: SIM905
_WEEKDAYS = "monday tuesday wednesday thursday friday saturday sunday".split()  # noqa: SIM905
_NUMBERS = "one two three four five six seven eight nine ten".split()  # noqa: SIM905
_MONTH = "|".join(f"{name[:3]}(?:{name[3:]})?" for name in _MONTHS) + "|sept"
_COUNT = rf"(?P<count>\d{{1,5}}|an?|{'|'.join(_NUMBERS)})"
_UNIT = "(?P<unit>day|week|month|year)"
_SYNONYMS = {
    r"\b(?:today|this (?:morning|afternoon|evening))\b|今天": "this day",
    r"\b(?:the )?day before yesterday\b|前天": "2 days ago",
    r"\b(?:yesterday|last night)\b|昨天": "1 day ago",
    r"\b(?:recently|lately)\b|最近": f"last {RECENT_DAYS} days",
    "[这本]个?(?:周|星期)": "this week",
    "上个?(?:周|星期)": "last week",
    "[这本]个?月": "this month",
    "上个?月": "last month",
    "今年": "this year",
    "去年": "last year",
}
_SYNONYM = Lazy("|".join(f"({pattern})" for pattern in _SYNONYMS))
_RANGE = Lazy(r"\s*\.{2,3}\s*| (?:to|until|through|-) |\s*[–—]\s*")
_FILLER = Lazy(r"^(?:(?:from|in|on|during|for|over|the) )+")
_YEARLESS = Lazy(rf"(?!.*\d{{4}}).*\b(?:{_MONTH})\b")
_CLOCK = Lazy(r"\d{4}-\d\d-\d\d[t ]\d\d:\d\d.*")


class Period(NamedTuple):
    first: dt.date
    last: dt.date

    def __str__(self) -> str:
        return str(self.first) if self.first == self.last else f"{self.first}..{self.last}"

    @property
    def since(self) -> str:
        """Its first moment, as the history writes a time: in UTC."""
        return _midnight(self.first)

    @property
    def until(self) -> str:
        """The first moment after it."""
        return _midnight(self.last + dt.timedelta(1))

    def has(self, date: str) -> bool:
        """Whether a local date, written YYYY-MM-DD, is within it."""
        return str(self.first) <= date <= str(self.last)


def parse(text: str, today: dt.date) -> Period:
    """The period that all of ``text`` names. A week starts on Monday. Raises ``InputError``."""
    words = _FILLER.sub("", " ".join(text.lower().split()))
    words = f"{words.removeprefix('since ')}.." if words.startswith("since ") else words
    start, *end = _RANGE.split(words, 1)
    first = _whole(start, today) if start or not end else Period(EARLIEST, EARLIEST)
    last = first if not end else _whole(end[0] or "today", today)
    if not (first and last):
        fix = (
            "Write a date as YYYY-MM-DD, or a period such as last week, this month or 2026-12-01..2026-12-07."
        )
        raise InputError(f"{text!r} is not a date or a period.", fix=fix)
    # An end that does not say which week or year is meant takes that from the other.
    if start and end and end[0] in _WEEKDAYS and first.first > last.last:
        last = _whole(end[0], first.first + dt.timedelta(6)) or last
    elif start and end and _YEARLESS.match(end[0]) and not 0 <= (last.last - first.first).days < 366:
        last = _whole(end[0], first.first + dt.timedelta(364)) or last
    elif _YEARLESS.match(start) and first.first > last.last:
        first = _whole(start, last.last) or first
    if first.first > last.last:
        raise InputError(f"The period {text!r} ends before it starts.", fix="Give the earlier date first.")
    return Period(first.first, last.last)


def between(since: str | None, until: str | None, today: dt.date) -> Period | None:
    """From the first day of ``since`` to the last of ``until``. None when neither is given."""
    first = parse(since, today).first if since else EARLIEST
    last = parse(until, today).last if until else LATEST
    if first > last:
        raise InputError(f"since ({first}) is after until ({last}).", fix="Give the earlier date as since.")
    return Period(first, last) if since or until else None


def named_in(prompt: str, today: dt.date) -> Period | None:
    """The period that a prompt mentions, if any. "Recently" is none: bug reports say it too."""
    words = _plain(re.sub("recently|lately|最近", "", prompt.lower()))
    for pattern, read in _FORMS:
        for match in pattern.finditer(words):
            # Alone, "may" and "dec" are seldom months.
            if not (match[0].isalpha() and len(match[0]) <= 4 and match[0] not in ("june", "july")):
                with suppress(ValueError, OverflowError):
                    return _bounded(read(match, today))
    named = (name for name in ("today", "yesterday") if says(prompt, name))
    return next((_whole(name, today) for name in named), None)


def _whole(words: str, today: dt.date) -> Period | None:
    if words == "now":
        return Period(today, today)
    with suppress(ValueError, OverflowError):
        if _CLOCK.fullmatch(words):
            return _bounded(_unit_of(dt.datetime.fromisoformat(words.upper()).astimezone().date(), "day"))
        if re.fullmatch(r"\d{4}", words):
            return _bounded(_unit_of(dt.date(int(words), 1, 1), "year"))
        if re.fullmatch(r"\d{8}|\d{4}-w\d\d", words):
            unit = "week" if "w" in words else "day"
            return _bounded(_unit_of(dt.date.fromisoformat(words.upper()), unit))
        words = _FILLER.sub("", _plain(words).strip())
        for pattern, read in _FORMS:
            if match := pattern.fullmatch(words):
                return _bounded(read(match, today))
    return None


def _plain(words: str) -> str:
    replacements = list(_SYNONYMS.values())
    return _SYNONYM.sub(lambda match: f" {replacements[(match.lastindex or 1) - 1]} ", words)


def _date(match: re.Match[str], today: dt.date) -> Period:
    """A day or a month. Without a year, it is the latest that has begun."""
    parts = match.groupdict()
    name, day = parts["month"], parts.get("day") or parts.get("day_before")
    month = int(name) if name.isdecimal() else [each[:3] for each in _MONTHS].index(name[:3]) + 1
    year = int(parts.get("year") or today.year - ((month, int(day or 1)) > (today.month, today.day)))
    return _unit_of(dt.date(year, month, int(day or 1)), "day" if day else "month")


def _calendar_unit(match: re.Match[str], today: dt.date) -> Period:
    return _unit_of(_before(today, int(match["which"] != "this"), match["unit"]), match["unit"])


def _ago(match: re.Match[str], today: dt.date) -> Period:
    return _unit_of(_before(today, _count(match), match["unit"]), match["unit"])


def _up_to_today(match: re.Match[str], today: dt.date) -> Period:
    return Period(min(_before(today, _count(match), match["unit"]) + dt.timedelta(1), today), today)


def _weekday(match: re.Match[str], today: dt.date) -> Period:
    back = (today.weekday() - _WEEKDAYS.index(match["weekday"])) % 7
    return _unit_of(today - dt.timedelta(back or (7 if match["last"] else 0)), "day")


_FORMS: list[tuple[re.Pattern[str], Callable[[re.Match[str], dt.date], Period]]] = [
    (Lazy(r"(?<![\d-])(?P<year>\d{4})[-/](?P<month>\d\d?)(?:[-/](?P<day>\d\d?))?(?![\d-])"), _date),
    (Lazy(r"(?<!\d)(?:(?P<year>\d{4}) ?年 ?)?(?P<month>\d\d?) ?月(?: ?(?P<day>\d\d?) ?[日号])?"), _date),
    (
        Lazy(
            rf"\b(?:(?P<day_before>\d\d?)(?:st|nd|rd|th)? (?:of )?)?(?P<month>{_MONTH})\b"
            r"(?: (?P<day>\d\d?)(?:st|nd|rd|th)?\b)?(?:,? (?P<year>\d{4})\b)?"
        ),
        _date,
    ),
    (Lazy(rf"\b(?P<which>this|last|previous) {_UNIT}\b"), _calendar_unit),
    (Lazy(rf"\b{_COUNT} {_UNIT}s? ago\b"), _ago),
    (Lazy(rf"\b(?:last|past) (?:{_COUNT} )?{_UNIT}s?\b"), _up_to_today),
    (Lazy(rf"\b(?:(?P<last>last )|this )?(?P<weekday>{'|'.join(_WEEKDAYS)})\b"), _weekday),
]


def _count(match: re.Match[str]) -> int:
    count = match["count"] or "1"
    return int(count) if count.isdecimal() else _NUMBERS.index(count) + 1 if count in _NUMBERS else 1


def _before(day: dt.date, count: int, unit: str) -> dt.date:
    if unit in ("day", "week"):
        return day - dt.timedelta(count * (7 if unit == "week" else 1))
    year, month = divmod(day.year * 12 + day.month - 1 - count * (12 if unit == "year" else 1), 12)
    return dt.date(year, month + 1, min(day.day, calendar.monthrange(year, month + 1)[1]))


def _unit_of(day: dt.date, unit: str) -> Period:
    """The day itself, or the week, month or year in which it lies."""
    if unit == "week":
        return Period(monday := day - dt.timedelta(day.weekday()), monday + dt.timedelta(6))
    if unit == "month":
        return Period(day.replace(day=1), day.replace(day=calendar.monthrange(day.year, day.month)[1]))
    return Period(dt.date(day.year, 1, 1), dt.date(day.year, 12, 31)) if unit == "year" else Period(day, day)


def _bounded(period: Period) -> Period:
    return Period(*(min(max(day, EARLIEST), LATEST) for day in period))


def _midnight(day: dt.date) -> str:
    return f"{dt.datetime.combine(day, dt.time()).astimezone(dt.UTC):%Y-%m-%dT%H:%M:%SZ}"
