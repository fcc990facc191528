"""Forgetting a session or a project takes what the real server extracted from it."""

import uuid

import pytest

from tests.harness.gateway import wait_until
from tests.harness.openviking import Client
from tests.harness.synced import Computer

pytestmark = pytest.mark.real


@pytest.mark.parametrize("what", ["--session", "--project"])
def test_the_servers_memories_go_too_and_another_projects_stay(home, shared_openviking, cleanup, what):
    server, name = shared_openviking("api_key"), f"u{uuid.uuid4().hex[:8]}"
    key = server.api("POST", "admin/accounts/acme/users", json={"user_id": name, "role": "user"})["user_key"]
    user = cleanup.enter_context(Client(server.url, server.mode, server.version, key))
    computer = cleanup.enter_context(Computer(home, user))

    def extracted():
        wait_until(lambda: (computer.sync(), computer.app.outbox.queue.backlog())[1] == [], 120, 1)
        listed = user.api("GET", "fs/tree", params={"uri": f"viking://user/{name}/peers", "level_limit": 20})
        files = (each["uri"] for each in listed if not each["isDir"])
        return "\n".join(user.api("GET", "content/read", params={"uri": uri}) for uri in files)

    for chat, place in ((computer.chat, "walrus"), (computer.session(home.project("blog")), "penguin")):
        chat.turn(f"We migrated the orders table to Postgres 16 on the {place} cluster.")
        chat.hook("SessionEnd")
    assert "walrus" in extracted()

    named = [computer.chat.name] * (what == "--session")
    done = home.command("forget", what, *named, "--yes", cwd=computer.project)

    assert "(the server's memory)" in done.stdout
    assert "walrus" not in (left := extracted()) and "penguin" in left
    assert home.files_holding("walrus") == []
