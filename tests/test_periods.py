"""Periods: how they are named, and what the diary gives for one."""

import os
import time
from datetime import date

import pytest

from ovmem.errors import InputError
from ovmem.recall import periods

WEDNESDAY = date(2027, 1, 6)


@pytest.fixture
def time_zone(monkeypatch):
    if os.name == "nt":
        pytest.skip("Windows cannot change a running process's time zone.")

    def choose(name):
        monkeypatch.setenv("TZ", name)
        time.tzset()

    yield choose
    monkeypatch.undo()
    time.tzset()


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("today", "2027-01-06"),
        (" Yesterday ", "2027-01-05"),
        ("last week", "2026-12-28..2027-01-03"),
        ("上周", "2026-12-28..2027-01-03"),
        ("this week", "2027-01-04..2027-01-10"),
        ("the past week", "2026-12-31..2027-01-06"),
        ("last 3 days", "2027-01-04..2027-01-06"),
        ("two weeks ago", "2026-12-21..2026-12-27"),
        ("this month", "2027-01-01..2027-01-31"),
        ("last month", "2026-12-01..2026-12-31"),
        ("last year", "2026-01-01..2026-12-31"),
        ("Monday", "2027-01-04"),
        ("last Wednesday", "2026-12-30"),
        ("since Friday", "2027-01-01..2027-01-06"),
        ("May", "2026-05-01..2026-05-31"),
        ("Feb 2024", "2024-02-01..2024-02-29"),
        ("3rd of December", "2026-12-03"),
        ("December 3, 2025", "2025-12-03"),
        ("2026年12月3日", "2026-12-03"),
        ("2026", "2026-01-01..2026-12-31"),
        ("2026-12", "2026-12-01..2026-12-31"),
        ("2026-W53", "2026-12-28..2027-01-03"),
        ("2026-12-01 09:30", "2026-12-01"),
        ("2026-12-01..2026-12-07", "2026-12-01..2026-12-07"),
        ("from 2026-12-01 to yesterday", "2026-12-01..2027-01-05"),
        ("2026-12-30..", "2026-12-30..2027-01-06"),
    ],
)
def test_a_period_is_read_as_people_name_it(text, expected):
    assert str(periods.parse(text, WEDNESDAY)) == expected


@pytest.mark.parametrize(
    "text", ["", "soon", "2026-02-30", "2026-13", "99999 years ago", "today..2026-01-01"]
)
def test_what_is_no_period_is_refused_by_name(text):
    with pytest.raises(InputError, match=repr(text)):
        periods.parse(text, WEDNESDAY)


@pytest.mark.parametrize(
    ("prompt", "expected"),
    [
        ("what did we decide last week?", "2026-12-28..2027-01-03"),
        ("昨天改了什么", "2027-01-05"),
        ("the outage in March", "2026-03-01..2026-03-31"),
        ("may I dec the counter on ports 8080-81?", "None"),
    ],
)
def test_a_period_is_found_within_a_prompt(prompt, expected):
    assert str(periods.named_in(prompt, WEDNESDAY)) == expected


def test_a_day_begins_at_local_midnight(time_zone):
    time_zone("PST8")

    today = periods.parse("today", WEDNESDAY)

    assert (today.since, today.until) == ("2027-01-06T08:00:00Z", "2027-01-07T08:00:00Z")
