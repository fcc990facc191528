"""What the page changes reaches a real server. Each test has a user of its own there."""

import uuid

import pytest

from ovmem.page import undo
from tests.harness.gateway import context_of, wait_until
from tests.harness.openviking import Client
from tests.harness.page import Page

pytestmark = pytest.mark.real

SHOP, BLOG = "example.com-acme-shop", "example.com-acme-blog"
FACT = "The staging database listens on port 6543."
QUESTION = "Which port does the staging database listen on?"


@pytest.fixture
def user(home, shared_openviking, cleanup):
    server, name = shared_openviking("api_key"), f"u{uuid.uuid4().hex[:8]}"
    key = server.api("POST", "admin/accounts/acme/users", json={"user_id": name, "role": "user"})["user_key"]
    user = cleanup.enter_context(Client(server.url, server.mode, server.version, key))
    user.user = name
    home.connect(user)
    return user


@pytest.fixture
def page(home, project, user, monkeypatch):
    monkeypatch.setattr(undo, "UNDO_S", 0)
    monkeypatch.setattr("ovmem.recall.remote.LOOPBACK_DEADLINE_S", 20)  # The shared server may be busy.
    with Page(home, project) as page:
        yield page


@pytest.fixture
def on_a_card(agent, project, user, page):
    """The URI of a memory that only the server holds, once a prompt has been given it."""
    uri = user.add_memory(FACT, SHOP)
    wait_until(lambda: uri in context_of(agent.session(project).prompt(QUESTION)), 60, every_s=1)
    assert f"{FACT} The server's memory" in page.text("recall") and FACT in held(user, SHOP)
    return uri


def held(user, peer) -> str:
    """What the server's memories of a project say about ports."""
    query = {"uri": user.memory_folder(peer), "pattern": "port"}
    found = user.api("POST", "search/grep", json=query) or {"matches": []}
    return "\n".join(
        match["content"] for match in found["matches"] if "MEMORY_FIELDS" not in match["content"]
    )


def test_a_memory_is_added_edited_moved_and_forgotten_there_too(user, page):
    page.post("save", **page.form() | {"text": FACT})
    wait_until(lambda: FACT in held(user, SHOP), 60, every_s=0.5)

    page.post("save", **page.form(key=page.keys()[0]) | {"text": "Staging is on port 7000."})
    wait_until(lambda: "7000" in (texts := held(user, SHOP)) and FACT not in texts, 60, every_s=0.5)

    page.post("move", key=page.keys(), scope=f"project:{BLOG}")
    wait_until(lambda: "7000" in held(user, BLOG) and "7000" not in held(user, SHOP), 60, every_s=0.5)

    page.post("forget", key=page.keys(**{"in": BLOG}))
    wait_until(lambda: "7000" not in held(user, BLOG), 60, every_s=0.5)


def test_the_servers_own_memory_is_muted_from_its_card(agent, project, user, page, on_a_card):
    page.press("Mute", "recall")

    assert FACT not in context_of(agent.session(project).prompt(QUESTION)) and FACT in held(user, SHOP)
    page.press("Unmute", "memories", tag="muted")
    assert FACT in context_of(agent.session(project).prompt(QUESTION))


def test_the_servers_own_memory_is_corrected_from_its_card(user, page, on_a_card):
    form = page.form(replaces=on_a_card)
    assert form["text"] == FACT

    assert page.post("save", **form | {"text": "Staging is on port 7000."}) == {"said": "Corrected."}

    wait_until(lambda: "7000" in (texts := held(user, SHOP)) and FACT not in texts, 60, every_s=0.5)
    assert "7000" in page.text("memories")


def test_the_servers_own_memory_is_forgotten_from_its_card(home, user, page, on_a_card):
    page.press("Forget", "recall")

    wait_until(lambda: FACT not in held(user, SHOP) + page.text("recall"), 60, every_s=0.5)
    assert home.files_holding(FACT) == []
