"""Periods: how they are named, and what the diary gives for one."""

from dataclasses import replace
from datetime import date

import pytest

from ovmem.errors import InputError
from ovmem.model import Message, Speaker, View
from ovmem.recall import periods, timeline
from tests.harness.git import git
from tests.test_index import open_store

WEDNESDAY = date(2027, 1, 6)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("today", "2027-01-06"),
        ("January 1..January 31", "2027-01-01..2027-01-31"),
        ("Monday..Friday", "2027-01-04..2027-01-08"),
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
        ("2026-12-30..now", "2026-12-30..2027-01-06"),
        ("Dec 1 to Dec 7, 2025", "2025-12-01..2025-12-07"),
        ("November to February 2025", "2024-11-01..2025-02-28"),
        ("2025-12-01..7 Dec", "2025-12-01..2025-12-07"),
        ("2026-12-15..December", "2026-12-15..2026-12-31"),
        ("2 January..9 January", "2027-01-02..2027-01-09"),
        ("..December", "1971-01-01..2026-12-31"),
    ],
)
def test_a_period_is_read_as_people_name_it(text, expected):
    assert str(periods.parse(text, WEDNESDAY)) == expected


@pytest.mark.parametrize(
    "text", ["", "../../MEMORY", "2026-02-30", "2026-13", "99999 years ago", "today..2026-01-01"]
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


def talk(store, session, at, prompt, *, peer="shop", diary=True, typed=True, **published):
    turn = f"{abs(hash((session, at))):012x}"[:12]
    messages = [Message("", Speaker.USER, prompt, typed=typed)]
    messages += [
        Message("", Speaker[name.upper()], f"{prompt}\n\nWhy.", ref=ref) for name, ref in published.items()
    ]
    messages += [Message("", Speaker.ASSISTANT, f"Finished: {prompt}", edited=("cart.py",))]
    messages = [replace(message, at=at, turn=turn) for message in messages]
    store.history.add(peer, session, messages)
    if diary:
        store.diary.add(session, peer, messages)


def told(store, period, view=View(("shop",))):  # noqa: B008
    return timeline.timeline(store, periods.parse(period, WEDNESDAY), view, lambda branch: False)


def test_a_period_comes_in_order_by_project_with_commits_and_pull_requests(tmp_path, time_zone):
    time_zone("PST8")
    store = open_store(tmp_path)
    talk(store, "cc-3", "2027-01-04T07:00:00Z", "Sunday night", pull_request="https://example.com/pull/4")
    talk(store, "cc-1", "2026-12-28T17:00:00Z", "Monday", commit="c93e1f4")
    talk(store, "cc-2", "2026-12-29T17:00:00Z", "A post", peer="blog")
    talk(store, "cc-0", "2026-12-28T07:00:00Z", "The Sunday before")

    text, entries, left_out = told(store, "last week", View(everything=True))

    assert [(each.peer, each.date, each.title) for each in entries] == [
        ("shop", "2026-12-28", "09:00 — Monday"),
        ("shop", "2027-01-03", "23:00 — Sunday night"),
        ("blog", "2026-12-29", "09:00 — A post"),
    ]
    assert text.startswith("Project shop\n") and "\n\nProject blog\n" in text
    assert entries[0].text.endswith("\n- Commit c93e1f4: Monday")
    assert entries[1].text.endswith("\n- Pull request https://example.com/pull/4: Sunday night")
    assert left_out == []


def test_a_correction_comes_before_the_session_that_it_corrects(tmp_path):
    store = open_store(tmp_path)
    talk(store, "cc-1", "2026-12-30T12:00:00Z", "Blame DNS")
    store.add("It was the proxy", peer="shop", corrects=[store.history.exchanges("cc-1")[0].id])

    text = told(store, "last week").text

    assert text.index("It was the proxy") < text.index("no longer true") < text.index("Finished: Blame DNS")


def test_a_session_that_spans_two_periods_gives_each_its_own_turns(tmp_path):
    store = open_store(tmp_path)
    talk(store, "cc-1", "2026-12-30T12:00:00Z", "Plan the walrus", diary=False, commit="aaaaaaa")
    talk(store, "cc-1", "2027-01-05T12:00:00Z", "Build the otter", commit="bbbbbbb")

    [last], [this] = (told(store, period).entries for period in ("last week", "this week"))

    assert "walrus" in last.text and "aaaaaaa" in last.text and "otter" not in last.text
    assert "otter" in this.text and "bbbbbbb" in this.text and "walrus" not in this.title + this.text


def test_a_long_period_is_bounded_and_says_what_it_left_out(tmp_path, monkeypatch):
    monkeypatch.setattr(timeline, "ROOM_CHARS", 1_500)
    store = open_store(tmp_path)
    for day in range(1, 21):
        talk(store, f"cc-{day}", f"2026-12-{day:02}T12:00:00Z", f"Task {day}")
    talk(store, "cc-cron", "2026-12-25T12:00:00Z", "Nightly check", typed=False)

    text, entries, left_out = told(store, "December")

    assert text.index("Left out") < 1_500
    assert entries[-1].title.endswith("Task 20") and "Finished: Task 20" in entries[-1].text
    assert left_out[0] == "Left out: 1 session that a script ran."
    assert left_out[1].startswith("Shortened: ")
    assert left_out[2].startswith(f"Left out: {20 - len(entries)} earlier sessions.")


def test_the_diary_names_the_branch_of_work_that_was_done_elsewhere(home, agent):
    git(home.path, "init", "-q", "-b", "main", shop := home.path / "shop")
    git(shop, "commit", "-q", "--allow-empty", "-m", "Start")
    git(shop, "switch", "-q", "-c", "spike")
    agent.session(shop).turn("try moving search to Meilisearch", "Product search now runs on Meilisearch.")
    git(shop, "switch", "-q", "main")

    assert "on branch spike)" in agent.session(shop).text("memory_diary", date="this week")
    git(shop, "branch", "-D", "spike")
    assert "on branch spike, which is gone" in agent.session(shop).text("memory_diary")
    assert "on branch spike)" in agent.session(home.project("blog")).text("memory_diary", scope="all")


def test_sessions_that_start_within_one_minute_are_in_the_order_of_time(tmp_path):
    store = open_store(tmp_path)
    for second, prompt in enumerate(("Zebras", "Ants", "Moles")):
        talk(store, f"cc-{prompt}", f"2026-12-30T12:00:0{second}Z", prompt)

    assert [each.title.split()[-1] for each in told(store, "December").entries] == ["Zebras", "Ants", "Moles"]


def test_every_correction_comes_first_in_the_diary_in_its_entry_and_in_the_session(agent, project, ovmem):
    (session := agent.session(project)).turn("Why is the export slow?", "Because of DNS.")
    store = agent.app.context(str(project)).store
    for correction in ("It was the proxy.", "The disk was full too."):
        ovmem("store", correction, "--replaces", store.history.exchanges(session.name)[0].id)

    for command in (["diary"], ["recall", store.diary.id_of(session.name)], ["sessions", session.name]):
        before, remark, after = ovmem(*command).stdout.partition("no longer true")
        assert remark and "the proxy" in before and "was full" in before and "Because of DNS" in after


def test_a_session_that_carries_out_a_plan_has_the_plans_title(agent, project):
    plan = "# Plan: Shard the walrus queue\n\n1. Split it by tenant."
    session = agent.session(project)
    session.transcript.user(f"Implement the following plan:\n\n{plan}", planContent=plan)
    session.stop("It is split now.")

    assert " — Shard the walrus queue (diary" in session.text("memory_diary")


def test_the_history_expires_by_local_days(tmp_path, time_zone):
    time_zone("JST-9")
    store = open_store(tmp_path)
    talk(store, "cc-1", "2027-01-04T14:00:00Z", "Monday night")
    talk(store, "cc-1", "2027-01-04T23:00:00Z", "Tuesday morning")

    store.history.expire(1, WEDNESDAY)

    assert [each.title for each in store.history.exchanges("cc-1")] == ["Tuesday morning"]
