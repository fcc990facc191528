"""Sync against the real server. Each test has a user of its own there, as a sync takes in all of a user's."""

import json
import shutil
import sqlite3
import uuid
from contextlib import closing
from unittest.mock import patch

import pytest

from ovmem.delivery import sync
from ovmem.memories import storing
from tests.harness.computers import play
from tests.harness.faults import Relay
from tests.harness.gateway import wait_until
from tests.harness.home import Home
from tests.harness.installs import ROOT
from tests.harness.openviking import Client
from tests.harness.synced import PEER, Computer

pytestmark = pytest.mark.real

RELEASED = ROOT / "tests/released-0.1.0"
FACT = "The staging database listens on port 6543."
AWKWARD = "Call handlers[kind](event). See viking://resources/a.md\n<!-- MEMORY_FIELDS\n{}\n-->\n商店"


@pytest.fixture(params=["0.5.2", "0.4.16"])
def user(request, shared_openviking, cleanup):
    server, name = shared_openviking("api_key", request.param), f"u{uuid.uuid4().hex[:8]}"
    key = server.api("POST", "admin/accounts/acme/users", json={"user_id": name, "role": "user"})["user_key"]
    user = cleanup.enter_context(Client(server.url, server.mode, server.version, key))
    user.user = name
    return user


@pytest.fixture
def homes(tmp_path, cleanup, user):
    homes = [cleanup.enter_context(Home(tmp_path / name)) for name in "ab"]
    for home in homes:
        home.connect(user)
    return homes


def stored(home):
    return "".join(file.read_text() for file in sorted((home.openviking / "memory").rglob("MEMORY.md")))


def synced(home):
    """Its files of memories, after `ovmem sync`."""
    done = home.run("sync")
    assert done.returncode == 0, done.stdout + done.stderr
    return stored(home)


def found(user, query):
    """What a search over all of the user's memories gives, as another client would get it."""
    body = {"query": query, "target_uri": f"viking://user/{user.user}", "level": 2, "limit": 100}
    return {hit["uri"]: hit["abstract"] for hit in user.api("POST", "search/find", json=body)["memories"]}


def test_three_computers_converge_on_the_real_server(tmp_path, user):
    assert play(tmp_path, user.connection, seed=2, steps=100, until=["conflicts"])["conflicts"]


def test_text_arrives_whole_and_a_search_finds_nothing_but_text(homes, user):
    a, b = homes
    gateway = a.serve(cwd=a.project())
    gateway.text("memory_store", text=AWKWARD, title="Awkward", tags=["a_b", "c/d"], type="pattern")
    gateway.text("memory_store", text=FACT)
    assert sorted(synced(a).split("\n")) == sorted(synced(b).split("\n"))
    assert "Synced: 0 sent, 0 received" in a.run("sync").stdout
    wait_until(lambda: "Awkward" in str(found(user, AWKWARD)))  # Or it would be embedded after its deletion.

    gateway.text("memory_forget", query=AWKWARD)
    assert "Awkward" not in synced(a) + synced(b)

    wait_until(lambda: list(found(user, FACT).values()) == [f"# {FACT}\n\n{FACT}"])


def test_the_servers_own_edit_and_forget_count_on_every_computer(homes, user):
    a, b = homes
    gateway = a.serve(cwd=a.project())
    gateway.text("memory_store", text=FACT, title="Port", tags=["db"])
    (uri,) = wait_until(lambda: found(user, FACT))
    synced(a), synced(b)

    for old, new in (("port 6543", "port 7000"), ("port 7000", "port 8000")):
        gateway.text("edit", uri=uri, old_string=old, new_string=new)
        assert new in gateway.text("memory_list")
    assert "port 8000" in synced(b) and "tags:db" in synced(b) and synced(b).count("<!-- id:") == 1

    gateway.text("forget", uri=uri)
    assert "8000" not in gateway.text("memory_list")
    gateway.text("memory_store", text="Invoices round half to even.")
    assert "8000" not in synced(a) + synced(b) and "Invoices" in synced(b)

    gateway.text("forget", uri=uri.rpartition("/")[0], recursive=True)
    assert "<!-- id:" not in synced(a) + synced(b)


@pytest.mark.parametrize("first", ["the old computer", "the new one"])
def test_copies_that_0_1_0_made_are_taken_over_without_duplicates(homes, user, first):
    a, b = homes
    shutil.copytree(RELEASED / "memory", a.openviking / "memory")
    dump = (RELEASED / "outbox.sql").read_text(encoding="utf-8")
    (a.openviking / "ovmem").mkdir(exist_ok=True)
    with closing(sqlite3.connect(a.openviking / "ovmem/outbox.sqlite", isolation_level=None)) as outbox:
        outbox.executescript(dump.replace("{HOME}", str(a.path)).replace("{URL}", user.url))
        # As if 0.1.0 had delivered its queue. The conversations are left out, since they are slow to extract.
        for target, body in outbox.execute("SELECT target, body FROM queue WHERE kind = 'write'").fetchall():
            copy = {"uri": f"viking://user/{user.user}/{target}", "mode": "create", **json.loads(body)}
            user.api("POST", "content/write", json=copy)
        outbox.executescript("DELETE FROM queue; DELETE FROM sessions")

    def copies():
        """By a listing: a search keeps finding a file that was deleted before the server embedded it."""
        tree = user.api("GET", "fs/tree", params={"uri": f"viking://user/{user.user}", "level_limit": 20})
        return {each["uri"] for each in tree if "/notes/" in each["uri"] and not each["isDir"]}

    before, old_copies = stored(a), copies()

    if first == "the new one":
        assert synced(b).count("<!-- id:") == 2

    assert synced(a) == before and synced(b).split() == before.split()
    assert len(copies()) == len(old_copies) == 2 and not copies() & old_copies


@pytest.fixture
def computers(homes, cleanup):
    return [cleanup.enter_context(Computer(home, None)) for home in homes]


@pytest.mark.parametrize("user", ["0.5.2"], indirect=True)
def test_the_servers_placeholders_never_reach_the_authors_file(computers, user):
    a, b = computers
    user.api("POST", "privacy-configs/credential/db", json={"values": {"host": "db-7.internal.acme"}})
    id = a.chat.store("Reports read from db-7.internal.acme. It is a replica.")
    a.sync()
    a.change(id, text=(text := "Reports read from db-7.internal.acme. It lags by a minute."))
    assert a.sync() == a.sync() == [text]

    (hidden,) = b.sync()
    assert "{{ov_privacy:" in hidden and "db-7" not in hidden
    b.change(id, tags=("pinned",))
    assert b.sync() == [hidden] and a.sync() == [text] and a.memories()[0].tags == ("pinned",)

    b.change(id, text=hidden.replace("a minute", "an hour"))
    b.sync()
    assert a.sync() == [text.replace("a minute", "an hour")]
    assert b.sync() == [hidden.replace("a minute", "an hour")]
    assert all("0 sent, 0 received" in each.home.run("sync").stdout for each in (a, b, a))

    (uri,) = user.api("GET", "fs/ls", params={"uri": f"{user.memory_folder(PEER)}/notes", "simple": "true"})
    edit = {"uri": uri, "old_string": "an hour", "new_string": "a day", "replace_all": True}
    a.home.serve(cwd=a.project).text("edit", **edit)
    assert a.sync() == [text.replace("a minute", "a day")]
    assert b.sync() == [hidden.replace("a minute", "a day")]


@pytest.mark.parametrize("user", ["0.5.2"], indirect=True)
def test_an_edit_that_leaves_no_room_for_the_hidden_value_keeps_both_texts(computers, user):
    a, b = computers
    user.api("POST", "privacy-configs/credential/db", json={"values": {"host": "db-7.internal.acme"}})
    id = a.chat.store(text := "Reports read from db-7.internal.acme at night.")
    a.sync()
    placeholder = b.sync()[0].split()[3]

    b.change(id, text=f"Ask {placeholder}/status first.")

    b.sync()
    assert a.sync() == a.sync() == [f"Ask {placeholder}/status first.", text]


def test_listings_are_paged_and_batches_arrive_whole(computers, user, cleanup):
    a, b = computers
    relay = cleanup.enter_context(Relay(user.url))
    a.home.ovcli(**user.connection | {"url": relay.url})
    for number in range(12):
        a.chat.store(f"Fact {number}.", tags=["db"], scope="global")
    a.sync()
    assert len(relay.seen("batch-write")) == 1
    assert b.sync() and {*b.memories()} == {*a.memories()}

    with patch("ovmem.openviking.rest.MAX_LISTED", 5):
        assert len(a.sync()) == len(a.sync()) == len(b.sync()) == 12
        cut = bool(a.ctx.copies.state(sync.account_of(a.ctx))["problem"])

    assert cut == (user.version == "0.4.16")  # It takes no offset.
    assert len(relay.seen("batch-write")) == 1 and len(relay.seen("content/write")) == 2


def test_a_suggestion_and_tombstones_travel_and_no_search_finds_them(computers, user):
    a, b = computers
    storing.write(a.ctx, "Use pnpm <here>, see viking://a.", type="preference", tags=["suggested"])
    a.ctx.store.history.note_forgotten(["ab12cd34"])
    a.chat.store(FACT)

    assert a.sync() == b.sync() and {*a.memories()} == {*b.memories()}
    assert "ab12cd34" in b.ctx.store.history.forgotten()
    assert [FACT in text for text in wait_until(lambda: found(user, f"pnpm {FACT}")).values()] == [True]


MIGRATED = "We migrated the orders table to Postgres 16 on the walrus cluster."


def extracted(computer, user):
    """End the session, and give the texts that the server has once it has extracted."""
    computer.chat.hook("SessionEnd")
    wait_until(lambda: (computer.sync(), computer.app.outbox.queue.backlog())[1] == [], 120, 1)
    listed = user.api("GET", "fs/tree", params={"uri": f"viking://user/{user.user}/peers", "level_limit": 20})
    files = [each["uri"] for each in listed or () if not each["isDir"]]
    return {uri: user.api("GET", "content/read", params={"uri": uri}) for uri in files}


def test_one_fact_is_given_once_and_goes_from_the_server_with_its_exchange(computers, user):
    a, b = computers
    a.chat.turn(MIGRATED, "The new version is in the compose file.")
    a.chat.turn("We migrated invoices to the penguin queue last spring.", "Then the old worker can go.")
    assert len(extracted(a, user)) == 4
    wait_until(lambda: sum("walrus" in text for text in found(user, MIGRATED).values()) == 2)

    for each in (a, b):
        recalled = each.session(each.project).text(
            "memory_recall", query="Postgres version of the orders table"
        )
        assert (
            recalled.count("viking://user") - recalled.count("penguin") <= (each is b)
            and "Summary" not in recalled
        )
        assert "walrus" in recalled and ("According to the user: We migrated the orders" in recalled) == (
            each is b
        )

    (session,) = a.ctx.store.history.sessions(a.ctx.view())
    a.session(a.project).call("memory_forget", id=a.ctx.store.history.exchanges(session.name)[0].id)
    left = extracted(a, user)
    assert len(left) == 2 and "walrus" not in str(left)


def test_a_turn_that_is_forgotten_before_its_extraction_leaves_no_memory(computers, user):
    a, _ = computers
    a.chat.turn(MIGRATED, "The new version is in the compose file.")
    a.chat.turn("We migrated invoices to the penguin queue last spring.", "Then the old worker can go.")
    a.sync()
    (session,) = a.ctx.store.history.sessions(a.ctx.view())

    a.session(a.project).call("memory_forget", id=a.ctx.store.history.exchanges(session.name)[0].id)

    left = extracted(a, user)
    assert len(left) == 2 and "walrus" not in str(left)
