"""What the history's files hold, and how they are read after an editor has saved them."""

from dataclasses import replace

import pytest

from ovmem.model import Message, Speaker
from ovmem.store import exchanges
from ovmem.store.sessions import SessionFiles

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


def turn(number, text):
    return Message("", Speaker.USER, text, f"2026-12-0{number}T10:00:00Z", turn=f"00000000000{number}")


@pytest.fixture
def files(tmp_path):
    files = SessionFiles(tmp_path)
    files.add("shop", "cc-1", [turn(1, "Café"), turn(3, "Cart")])
    return files


def titles(files):
    data = files.read("shop", "cc-1")
    return [exchanges.parse(data, span).title for span in exchanges.spans(data)][::-1]


def forget(files, number):
    def without(data):
        return exchanges.without(data, [s for s in exchanges.spans(data) if s.id == turn(number, "").turn])

    files.change("shop", "cc-1", without)


def test_turns_that_come_together_each_take_their_place_in_time(files):
    more = replace(turn(1, "Served"), speaker=Speaker.ASSISTANT)

    files.add(
        "shop", "cc-1", [turn(5, "E"), turn(2, "B"), more, replace(turn(3, "Cart"), branch="x"), turn(4, "D")]
    )

    assert titles(files) == ["Café", "B", "Cart", "D", "E"]
    assert b"> Served\n\n## 2026-12-02" in files.read("shop", "cc-1")


@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"])
def test_a_file_that_an_editor_saved_otherwise_reads_like_a_clean_one(files, tmp_path, encoding, line_end):
    file = tmp_path / "shop" / "cc-1.md"
    saved = file.read_text("utf-8").replace("\n", line_end).encode(encoding)
    file.write_bytes(saved + b"\n\n## 2026-12-04 10:00:00 UTC [000000000004]\n\n**User**\n> Till\n\n")
    assert titles(files) == ["Café", "Cart", "Till"] and not exchanges.fault(files.read("shop", "cc-1"))

    files.add("shop", "cc-1", [turn(5, "Refunds")])
    forget(files, 4)

    assert titles(files) == ["Café", "Cart", "Refunds"]


@pytest.mark.parametrize(
    "damage",
    [
        lambda text: text.encode("utf-32"),
        lambda text: text.replace("## ", "").encode(),
        lambda text: text.replace(" [000000000003]", "").encode(),
        lambda text: text.replace("## 2026-12-03", "## Thursday").encode(),
    ],
)
def test_what_is_not_understood_is_named_and_outlasts_the_forgetting_of_the_rest(files, tmp_path, damage):
    file = tmp_path / "shop" / "cc-1.md"
    file.write_bytes(damage(file.read_text("utf-8")))
    assert exchanges.fault(files.read("shop", "cc-1"))

    files.add("shop", "cc-1", [turn(5, "Refunds")])
    assert titles(files)[-1] == "Refunds"
    forget(files, 5)
    forget(files, 1)

    assert b"Cart" in file.read_bytes().replace(b"\0", b"")
