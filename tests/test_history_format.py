"""What format 2 of the history adds to an exchange."""

from dataclasses import replace

import pytest

from ovmem.model import Message, Speaker
from ovmem.store import exchanges

AT = "2026-12-01T10:00:00Z"


def say(speaker, text="", **more):
    return Message("", speaker, text, AT, **more)


def written(*messages, data=b""):
    return exchanges.with_messages(data, "cc-1", "abcd12", messages)


def read(data):
    return exchanges.parse(data, next(exchanges.spans(data)))


WORK = [
    say(Speaker.USER, "Ship it", typed=False),
    say(Speaker.PLAN, "1. Test\n\n2. Ship"),
    say(Speaker.USER, "Squash", typed=False, aside=True),
    say(Speaker.FAILURE, "no such script", command="npm test"),
    say(Speaker.SUCCESS, command="pnpm test"),
    say(Speaker.COMMIT, "Fix the cart", ref="c93e1f4"),
    say(Speaker.COMMIT, "Fix the till"),
    say(Speaker.PULL_REQUEST, "Cart\n\nWhy.", ref="https://example.com/a/b/pull/412"),
    say(Speaker.ASSISTANT, "(Commit c93e1f4)"),
]


def test_every_kind_of_message_is_read_back_in_order_and_written_once():
    data = written(*WORK)

    assert [replace(message, id="", turn="") for message in read(data).messages] == WORK
    assert written(*WORK, data=data) == data


def test_what_nobody_typed_is_not_shown_as_the_users():
    exchange = read(written(*WORK))

    assert exchange.scripted
    assert "User" not in exchange.entry.text
    assert "Commit c93e1f4: Fix the cart" in exchange.entry.text
    assert not read(written(say(Speaker.USER, "Ship it"), WORK[2])).scripted


@pytest.mark.parametrize("worktree", ["/src/shop", r"C:\My code\100% [new]", "/src/店\n## x"])
def test_an_exchange_is_on_the_branch_where_its_turn_ended(worktree):
    data = written(say(Speaker.USER, "Start a branch", branch="main", worktree=worktree))
    data = written(
        say(Speaker.ASSISTANT, "Done", branch="fix/cart"), say(Speaker.SUBAGENT, "Seen"), data=data
    )

    assert (read(data).branch, read(data).worktree) == ("fix/cart", worktree)
    assert len(read(data).messages) == 3


def test_a_rewind_marks_an_exchange_and_makes_none():
    data = written(*WORK)

    assert not read(data).rewound
    assert read(written(say(Speaker.REWIND), data=data)).rewound
    assert written(say(Speaker.REWIND)) == b""


def test_a_copy_made_from_an_exchanges_messages_loses_nothing():
    data = written(*WORK, say(Speaker.REWIND, branch="main", worktree="/src/shop"))

    assert written(*read(data).messages) == data
