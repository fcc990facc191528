"""Sync against the real server. Each test has a user of its own there, as a sync takes in all of a user's."""

import json
import shutil
import sqlite3
import uuid
from contextlib import closing

import pytest

from tests.harness.computers import play
from tests.harness.gateway import wait_until
from tests.harness.home import Home
from tests.harness.installs import ROOT
from tests.harness.openviking import Client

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
    assert play(tmp_path, user.connection, seed=2, steps=100)["conflicts"]


def test_text_arrives_whole_and_a_search_finds_nothing_but_text(homes, user):
    a, b = homes
    gateway = a.serve(cwd=a.project())
    gateway.text("memory_store", text=AWKWARD, title="Awkward", tags=["a_b", "c/d"], type="pattern")
    gateway.text("memory_store", text=FACT)
    assert sorted(synced(a).split("\n")) == sorted(synced(b).split("\n"))
    assert "Synced: 0 sent, 0 received" in a.run("sync").stdout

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

    def two_copies():
        """Each is asked for, since 0.4.16 leaves out what is unrelated to a query."""
        uris = {*found(user, FACT), *found(user, "British English")}
        return uris if len(uris) == 2 else None

    before, old_copies = stored(a), wait_until(two_copies)

    if first == "the new one":
        assert synced(b).count("<!-- id:") == 2

    assert synced(a) == before and synced(b).split() == before.split()
    wait_until(lambda: (copies := two_copies()) and not copies & old_copies)
