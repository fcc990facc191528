"""The page's guards, views and actions, without a browser."""

import hashlib
import html
import re
import socket
import subprocess
import sys

import pytest

from ovmem.model import Message, Speaker
from ovmem.page import monitor, rendering, undo
from ovmem.page.visit import PAGE
from ovmem.store.index import Index
from ovmem.text.titles import session_title
from tests.harness.gateway import wait_until
from tests.harness.page import INDEXING, ORIGIN, Page

ALL = {"in": "*all"}
FACT = "The staging database listens on port 6543."
MEMORIES = ".openviking/memory/projects/example.com-acme-shop/MEMORY.md"


@pytest.fixture
def page(home, project, monkeypatch):
    monkeypatch.setattr(undo, "UNDO_S", 3600)
    monkeypatch.setattr(undo, "SHOWN_S", 3600)
    with Page(home, project) as page:
        yield page


@pytest.fixture
def session(agent, project):
    return agent.session(project)


def overview(page) -> str:
    """Once the status and the doctor's findings are there."""
    return wait_until(lambda: "Checking" not in (said := page.text("overview")) and said, 60, every_s=0.2)


def waiting(page) -> list[str]:
    return re.findall(r'id="deletion-(\w+)-waiting"', page.html("memories"))


# Guards


def test_the_token_leads_to_a_url_without_it_and_a_cookie_that_other_ports_do_not_get(page):
    target, cookie = page.welcome.headers["location"], page.welcome.headers["set-cookie"]

    assert page.secrets.token not in target + cookie + page.html("memories")
    assert re.fullmatch(r"/[0-9a-f]{16}/memories", target)
    assert f"Path={target.removesuffix('/memories')};" in cookie and "HttpOnly" in cookie


@pytest.mark.parametrize(
    "path", ["/", "/?token=", "/?token=wrong", "/?token=é", "memories", "static/page.js"]
)
def test_nothing_is_served_without_the_token(page, path):
    page.client.cookies.clear()

    answer = page.request("GET", path)

    assert answer.status_code == 401 and "ovmem ui" in answer.text and "set-cookie" not in answer.headers


def test_a_form_past_the_limit_is_refused(page):
    assert "limit of 4 MB" in page.post("save", text="x" * 5_000_000)["error"]
    assert page.ids() == []


def test_the_url_on_the_browsers_command_line_works_once(page):
    url = f"/?token={page.secrets.ticket}"
    assert page.request("GET", url).status_code == 303
    page.client.cookies.clear()

    assert page.request("GET", url).status_code == 401


@pytest.mark.parametrize(
    "headers",
    [
        {"Host": "example.com:4000", "Origin": "http://example.com:4000"},
        {"Origin": "https://example.com"},
        {"Origin": "http://127.0.0.1:4001"},
        {"Origin": "null"},
        {},
    ],
    ids=["another host", "another site", "another port", "a hidden origin", "no origin"],
)
def test_only_the_page_itself_can_change_anything(home, page, headers):
    fields = {"text": FACT, "type": "fact", "scope": "project"}

    assert page.request("POST", "save", data=fields, headers=headers).status_code == 403
    assert page.request("GET", "save", params=fields, headers={"Origin": ORIGIN}).status_code == 405
    assert not home.files_holding(FACT)


def test_another_host_name_reads_nothing(page):
    assert page.request("GET", "memories", headers={"Host": "example.com:4000"}).status_code == 403


@pytest.mark.parametrize("path", ["memories", "session?name=none", "static/page.css", "/elsewhere"])
def test_every_answer_forbids_foreign_content_and_referrers(page, path):
    headers = page.request("GET", path).headers

    assert "default-src 'none'" in (policy := headers["content-security-policy"]) and "unsafe" not in policy
    assert headers["referrer-policy"] == "no-referrer" and headers["cache-control"] == "no-store"


@pytest.mark.parametrize(
    "text",
    [
        "<script>alert(1)</script><img src=x onerror=alert(1)>",
        '![a"><img src=x>](https://example.com/a.png "t")',
        "[![a](https://example.com/a.png)](javascript:alert(1))",
        "[a](../forget) [b](//example.com) <file:///etc> [c](data:image/png;base64,AA)",
        '```"><img src=x>\ncode\n```\n\n| a |\n|--:|\n| b |',
        "<b>" * 20_000,
    ],
    ids=["tags", "image", "script link", "other links", "fence and table", "a long paste"],
)
@pytest.mark.parametrize("render", [rendering.markdown, rendering.as_typed])
def test_stored_text_brings_no_tag_image_style_or_local_link(text, render):
    tags = re.findall(r"<(\w+)([^>]*)>", render(text).replace('<a href="https://example.com/a.png"', "<span"))

    assert not {name for name, _ in tags} & {"script", "img", "a", "b"}
    assert not any(re.search(r"(src|href|style|onerror)=", re.sub('"[^"]*"', "", rest)) for _, rest in tags)


def test_a_taken_port_is_named(home):
    with socket.create_server(("127.0.0.1", 0)) as ours:
        done = home.run("ui", "--no-open", "--port", str(port := ours.getsockname()[1]))

    assert done.returncode == 1 and f"Cannot listen on 127.0.0.1:{port}" in done.stderr


def test_the_prompts_path_imports_none_of_the_page():
    modules = "ovmem.serve.gateway, ovmem.serve.core, ovmem.serve.hook_command, ovmem.hooks.dispatch"
    code = f"import sys, {modules}; print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", code], encoding="utf-8").split())

    assert not loaded & {"ovmem.page", "ovmem.store.browsing", "jinja2", "markdown_it", "starlette"}


# Memories


def test_each_place_lists_its_own_memories(home, agent, session, page):
    own, everywhere, team = (session.store(FACT, scope=scope) for scope in ("project", "global", "team"))
    other = agent.session(home.project("blog")).store(FACT)

    assert set(page.ids()) == {own, everywhere, team}
    assert set(page.ids(**{"in": "example.com-acme-blog"})) == {other, everywhere}
    assert set(page.ids(**{"in": "*all"})) == {own, everywhere, team, other}
    assert page.ids(**{"in": "*global"}) == [everywhere] and page.ids(**{"in": "*team"}) == [team]


def test_a_four_mem_memory_of_this_folder_is_this_projects_and_can_be_edited(home, project, session, page):
    folder = hashlib.sha256(str(project).encode()).hexdigest()[:12]
    entry = f"<!-- id:abcd1234 date:2026-01-01 type:note -->\n## Staging\n\n{FACT}\n"
    home.write(f".four-mem/projects/{folder}/MEMORY.md", entry)
    assert f"in={folder}" not in page.html("memories")

    page.post("save", **page.form(key=page.keys()[0]) | {"text": "It is port 1."})

    assert [memory["text"] for memory in session.memories()] == ["It is port 1."]


def test_a_search_keeps_its_memory_at_every_letter(session, page):
    wanted = session.store("Docker deployments need the migrations of cancelBooking. 数据库迁移 למחוק")
    session.store(FACT)

    for word in ("docker", "Deployments", "migrations", "cancelBooking", "数据库迁移", "למחוק"):
        assert [end for end in range(1, len(word) + 1) if wanted not in page.ids(q=word[:end])] == [], word
    assert page.ids(q="MIGRATION dock") == page.ids(q=wanted) == [wanted]
    assert page.ids(q="docker staging") == page.ids(q='" OR * (') == []


def test_a_search_heeds_small_words_and_signs(session, page):
    texts = ("The cache is down.", "The cache is up.", "Do not cache notes -> ever.", "Cache the notes.")
    down, up, negated, _ = map(session.store, texts)
    for text in texts:
        session.turn(text)

    assert page.ids(q="cache down") == page.ids(q="down") == [down] and page.ids(q="is up") == [up]
    assert page.ids(q="not cache") == page.ids(q="->") == [negated]
    assert len(page.exchanges(q="cache down")) == len(page.exchanges(q="not cache")) == 1


def test_results_are_newest_first_whatever_the_order_of_an_import(home, project, ovmem, page):
    for day in (3, 9, 1, 5):
        transcript = home.transcript(project)
        transcript.user(f"Invoices, on day {day}.", timestamp=f"2026-03-0{day}T10:00:00Z")
        transcript.assistant("Fine.", timestamp=f"2026-03-0{day}T10:01:00Z")
        with (home.write(MEMORIES, "") if day == 3 else home.path / MEMORIES).open("a") as file:
            file.write(f"<!-- id:0000000{day} date:2026-03-0{day} -->\n## Invoices {day}\n\n---\n")
    ovmem("import", "--yes")

    wait_until(lambda: len(page.exchanges(q="invoices")) == 4)

    assert re.findall(r"on day (\d)", page.text("sessions", q="invoices")) == ["9", "5", "3", "1"]
    assert [id[-1] for id in page.ids(q="invoices")] == ["9", "5", "3", "1"]
    period = "2026-03-02..2026-03-06"
    for listed in (page.text("sessions", period=period), ovmem("sessions", "--period", period).stdout):
        assert re.findall(r"on day (\d)", listed) == ["5", "3"]
    assert "No session matches" in page.text("sessions", period="today")
    assert "soonish" in page.text("sessions", period="soonish")


def test_any_id_is_found_from_either_search(home, agent, session, page):
    session.turn("Which tool deploys?", "Nomad does.")
    [exchange] = page.exchanges(q="nomad")
    own, other = session.store(FACT), agent.session(home.project("blog")).store("Posts are in Markdown.")

    assert page.ids(q=f"[{own.upper()}]") == [own]
    assert "id of a memory in acme-blog: Posts" in page.text("memories", q=other)
    assert "Which tool deploys?" in page.text("memories", q=exchange) and FACT in page.text("sessions", q=own)
    for id in (exchange, session.name, session.transcript.session_id[:8]):
        assert page.exchanges(q=id) == [exchange]


def test_adding_a_text_that_exists_gives_it_the_pin_type_and_tags(session, page):
    session.store(FACT, tags=["db"])

    said = page.post(
        "save", **page.form() | {"text": FACT, "type": "decision", "tags": "ops", "pinned": "on"}
    )

    [memory] = session.memories()
    assert (memory["type"], set(memory["tags"])) == ("decision", {"db", "ops", "pinned"})
    assert "It now has what you set" in said["said"]


def test_suggested_rules_are_confirmed_or_dropped_in_one_pass(home, session, page):
    session.turn("Commit everything and open a pull request.")
    for text in ("Indent with tabs.", "Commit everything and open a pull request.", "Push it now."):
        session.store(text, type="preference", tags=["suggested"])
    assert "guessed 3 rules" in page.text("memories")

    page.post("review", key=page.keys(q="tabs"), listed=page.keys(tag="suggested"))

    assert page.keys(tag="suggested") == [] and "guessed" not in page.text("memories")
    page.close()
    assert [(each["text"], each["tags"]) for each in session.memories()] == [
        ("Indent with tabs.", ("confirmed",))
    ]
    assert home.files_holding("open a pull request")


def test_what_a_rule_forbids_is_shown_edited_and_undone(session, page):
    session.store("Use pnpm.", type="preference", forbids=["npm install", "npx"])
    assert "Forbids npm install" in page.text("memories")

    page.press("Allow npm install", "memories")
    form = page.form(key=page.keys()[0])
    page.post("save", **form | {"forbids": form["forbids"] + "\r\nyarn add"})

    assert session.memories()[0]["forbids"] == ("npx", "yarn add")


def test_muted_entries_of_every_kind_are_listed_and_unmuted(session, page):
    session.store(FACT), session.store("Use pnpm.", scope="team")
    session.turn("Which tool deploys?", "Nomad does.")
    page.post("mute", key=page.keys())
    page.press("Mute", "session", name=session.name)

    listed = page.text("memories", tag="muted")

    assert all(part in listed for part in ("Muted 3", FACT, "Use pnpm.", "Which tool deploys?"))
    for _ in range(3):
        page.press("Unmute", "memories", tag="muted")
    assert "Nothing is muted" in page.text("memories", tag="muted")


def test_a_corrected_exchange_says_so_until_that_is_undone(session, page):
    session.turn("Why is the checkout slow?", "The index on orders is missing.")
    [id] = page.exchanges(q="checkout")

    page.post("save", **page.form(replaces=id) | {"text": "A lock made the checkout slow."})

    assert "No longer true. A lock made" in page.text("session", at=id)
    assert "Replaces Why is the checkout slow?" in page.text("memories", tag="*corrections")
    page.press("Undo", "session", at=id)
    assert "No longer true" not in page.text("session", at=id) and session.memories()[0]["corrects"] == ()


def test_filters_go_by_type_and_by_the_exact_tag(session, page):
    tagged = session.store("Use pnpm.", type="preference", tags=["pinned", "build tools"])
    session.store("Versions are pinned by the build tools.", type="decision")

    assert page.ids(tag="pinned") == page.ids(tag="build tools") == page.ids(type="preference") == [tagged]
    assert page.ids(tag="pinned", type="decision") == page.ids(tag="pinned", q="versions") == []


@pytest.mark.parametrize("words", ["", "note"])
def test_the_pages_show_every_memory_once(home, session, page, words):
    dates = [f"2026-01-{number % 28 + 1:02}" for number in range(2 * PAGE)]
    entries = (
        f"<!-- id:{n:08x} date:{date} -->\n## Note {n}\n\nText\n\n---\n\n" for n, date in enumerate(dates)
    )
    home.write(MEMORIES, "".join(entries))
    session.store("A note of the team's.", scope="team")
    wait_until(lambda: page.ids(q=words, page=3))

    ids = [id for number in (1, 2, 3, 4) for id in page.ids(q=words, page=number)]

    assert len(ids) == len(set(ids)) == 2 * PAGE + 1
    assert page.ids(page="-1") == page.ids(page="x") == page.ids()


def test_a_new_memory_is_masked_and_goes_to_the_project_that_is_shown(home, agent, page):
    secret = "ghp_" + "a1B2c3D4e5" * 4
    form = page.form(**{"in": "example.com-acme-blog"})

    assert "masked" in page.post("save", **form | {"text": f"Deploy with {secret}\r\nat noon."})["said"]

    [memory] = agent.session(home.project("blog")).memories()
    assert memory["text"].endswith("\nat noon.") and not home.files_holding(secret) and page.ids() == []


@pytest.mark.parametrize(
    ("fields", "error"),
    [
        ({"text": " "}, "text is empty"),
        ({"type": "rumour"}, "not a type"),
        ({"scope": "all"}, "not a scope"),
        ({"in": "../up"}, "no project's id"),
        ({"key": "00000000.0"}, "no longer there"),
    ],
)
def test_a_bad_field_is_named_and_nothing_is_stored(home, page, fields, error):
    assert error in page.post("save", **page.form() | {"text": FACT} | fields)["error"]
    assert not home.files_holding(FACT)


def test_an_edit_never_overwrites_a_change_made_meanwhile(home, session, page):
    session.store(FACT)
    mine = page.form(key=page.keys()[0]) | {"text": "It listens on port 1."}
    home.write(MEMORIES, (home.path / MEMORIES).read_text(encoding="utf-8").replace("6543", "7654"))

    refusal = page.post("save", **mine)

    assert "7654" in refusal["theirs"] and "7654" in session.memories()[0]["text"]
    assert page.post("save", **mine | {"version": refusal["version"]}) == {"said": "Saved."}
    assert [(m["title"], m["text"]) for m in session.memories()] == [(mine["text"], mine["text"])]


@pytest.mark.parametrize("scope", ["global", "team"])
def test_many_memories_move_to_another_scope_and_back(session, page, scope):
    session.store(FACT), session.store("Use pnpm.")

    page.post("move", key=page.keys(), scope=scope)
    assert len(page.keys(**{"in": f"*{scope}"})) == len(page.keys()) == 2

    page.post("move", key=page.keys(), scope="project")
    assert [memory["peer"] for memory in session.memories()] == ["example.com-acme-shop"] * 2


def test_another_projects_memory_moves_only_to_a_project_that_is_named(home, agent, project, page):
    blog = agent.session(home.project("blog"))
    blog.store(FACT)
    chosen = {"key": page.keys(**ALL), **ALL}

    assert "belongs to acme-blog" in page.post("move", scope="team", **chosen)["error"]
    assert "Choose the project" in page.post("move", scope="project", **chosen)["error"]
    assert len(blog.memories()) == 1 and not (project / ".openviking").exists()

    assert page.post("move", scope="project:example.com-acme-shop", **chosen)["said"].endswith("to shop.")
    assert blog.memories() == [] and len(page.ids()) == 1


def test_a_hand_typed_memory_that_changed_meanwhile_can_be_saved_as_new(home, session, page):
    home.write(MEMORIES, f"## Staging\n\n{FACT}\n")
    mine = page.form(key=page.keys()[0]) | {"text": "It listens on port 1."}
    home.write(MEMORIES, "## Staging\n\nIt listens on port 7654.\n")

    refusal = page.post("save", **mine)

    assert "as a new memory" in refusal["error"] and refusal["version"] == ""
    page.post("save", **mine | {"key": ""})
    assert {memory["text"][-5:] for memory in session.memories()} == {"rt 1.", "7654."}


def test_saving_keeps_a_title_that_begins_the_text(session, page):
    session.store("Staging listens on port 6543.", title="Staging")

    page.post("save", **page.form(key=page.keys()[0]) | {"tags": "db"})

    assert [(each["title"], each["tags"]) for each in session.memories()] == [("Staging", ("db",))]


def test_what_a_person_typed_is_shown_with_every_character(session, page):
    typed = (
        r"# See __init__.py, src/**/*.py, ^a\.b*c*$, C:\Users\_me\.env &amp; [a](https://example.com/x_y_)"
    )
    session.store(typed)
    session.turn(f"{typed} again")

    for view in (page.html("memories"), page.html("session", name=session.name)):
        [shown] = re.findall(r'<p class="typed" dir="auto">(.*?)</p>', view)
        assert html.unescape(re.sub("<[^>]*>", "", shown)).startswith(typed)


def test_a_memory_that_cannot_be_changed_holds_up_no_other(session, page):
    session.store("Use pnpm.", scope="team")
    own = session.store(FACT)

    error = page.post("pin", key=page.keys()[::-1])["error"]

    assert "1 of 2" in error and "cannot be pinned" in error and page.ids(tag="pinned") == [own]


def test_a_learned_rule_stands_beside_its_turn_until_it_is_kept(session, page):
    session.turn("The install failed again. From now on, always use pnpm in this repo.", "Switched.")

    assert "The install failed again" in page.text("memories", tag="learned")
    page.post("keep", key=page.keys(tag="learned"))

    assert page.keys(tag="learned") == [] and "use pnpm" in session.memories(type="preference")[0]["text"]


def test_a_store_that_is_still_being_indexed_says_so_and_then_shows_all(home, page, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(Index, "_sync", lambda *_: False)
        home.write(MEMORIES, f"## Staging\n\n{FACT}\n")
        assert INDEXING in page.request("GET", "memories").text

    assert FACT in page.text("memories")


def test_a_file_that_cannot_be_read_is_named(home, page):
    home.write(MEMORIES, "").write_bytes("Café".encode("latin-1"))

    assert "MEMORY.md is not UTF-8" in page.text("memories")


# Forgetting


def test_what_is_undone_is_never_forgotten(session, page):
    id = session.store(FACT)
    keys = page.keys()
    page.post("forget", key=keys)
    page.post("forget", key=keys)
    assert page.ids() == []

    page.post("undo", deletion=waiting(page)[0])

    assert page.ids() == [id]
    page.close()
    assert [memory["id"] for memory in session.memories()] == [id]


def test_after_the_wait_it_is_forgotten_with_nobody_looking(home, session, page, monkeypatch):
    session.store(FACT)
    kept = session.store("Use pnpm.")
    monkeypatch.setattr(undo, "UNDO_S", 0)

    page.post("forget", key=page.keys(q="staging"))

    wait_until(lambda: [memory["id"] for memory in session.memories()] == [kept])
    deletion = wait_until(lambda: re.search(r"deletion-(\w+)-done", page.html("memories")))[1]
    assert "too late" in page.post("undo", deletion=deletion)["error"] and not home.files_holding("6543")


def test_what_changes_during_the_wait_is_not_forgotten(home, session, page):
    session.store(FACT)
    session.turn("Which tool deploys?", "Nomad does.")
    page.post("forget", key=page.keys())
    page.post("forget", session=session.name)

    home.write(MEMORIES, (home.path / MEMORIES).read_text(encoding="utf-8").replace("6543", "7654"))
    session.turn("And the queue?", "Kafka.")
    page.close()

    assert "7654" in session.memories()[0]["text"] and home.files_holding("Kafka")


def test_what_still_waits_is_forgotten_when_the_page_ends(home, agent, project, session, page):
    session.turn("Which port has staging?", FACT)
    other = agent.session(project)
    other.turn("Which tool deploys?", "Nomad does.")
    other.turn("And the queue?", "Kafka.")
    first = page.exchanges("session", name=other.name)[0]

    page.post("forget", session=session.name)
    page.post("forget", entry=first)

    assert "staging" not in page.text("sessions") + page.text("recall") + page.text("sessions", q="6543")
    assert "Nomad" not in page.text("session", name=other.name) and home.files_holding("Nomad")
    page.close()
    assert not home.files_holding("6543") and not home.files_holding("Nomad") and home.files_holding("Kafka")


def test_forgetting_an_exchange_names_and_shows_the_memories_that_go_with_it(session, page, monkeypatch):
    session.turn("Which port has staging?", FACT)
    [id] = page.exchanges(q="staging")
    page.post("save", **page.form(exchange=id) | {"text": "Staging has port 6543."})
    monkeypatch.setattr(undo, "UNDO_S", 0)

    page.post("forget", entry=id)

    done = wait_until(lambda: re.search(r"(?s)deletion-\w+-done.*", page.html("memories")))[0]
    assert "Forgot 1 exchange, and 1 memory that came from it." in done and "Staging has port 6543." in done
    assert session.memories() == []


def test_forgetting_a_memory_that_was_made_of_an_exchange_leaves_the_exchange(home, session, page):
    session.turn("Which port has staging?", FACT)
    page.post("save", **page.form(exchange=page.exchanges(q="staging")[0]))

    page.post("forget", key=page.keys())
    page.close()

    assert session.memories() == [] and f"{session.name}.md" in str(home.files_holding(FACT))


def test_a_server_gets_the_pages_changes(server, page, monkeypatch):
    monkeypatch.setattr("ovmem.serve.core.LAST_DELIVERY_S", 60)
    page.post("save", **page.form() | {"text": FACT})
    page.close()

    assert FACT in str(server.memories)


# Sessions, recall and the overview


def test_a_search_of_sessions_stays_in_its_project_and_leads_to_the_exchange(home, agent, session, page):
    for number in range(PAGE):
        session.turn(f"Step {number}, please.")
    session.turn("Which port has staging?", FACT)
    agent.session(home.project("blog")).turn("And here?", "The staging database is on 7654.")

    [id] = page.exchanges(q="staging datab")

    assert FACT in page.text("session", at=id) and FACT not in page.text("session", name=session.name)
    assert "7654" in page.text("sessions", q="staging", **{"in": "*all"})
    assert page.form(exchange=id)["text"] == FACT


def test_a_session_shows_its_subject_branch_plan_commits_and_pull_request(agent, project, ovmem, page):
    def add(name, branch, *said):
        messages = [Message("", *each[:2], turn=name[3:] * 4, branch=branch, ref=each[2]) for each in said]
        agent.app.context(str(project)).store.history.add("example.com-acme-shop", name, messages)

    add("cc-1", "main", (Speaker.USER, "continue", ""), (Speaker.ASSISTANT, "The logo is fixed.", ""))
    add(
        "cc-2",
        "refunds",
        (Speaker.PLAN, "# Plan: Retry refund webhooks\n\nUse a queue.", ""),
        (Speaker.COMMIT, "Queue the webhooks", "c93e1f4aa"),
        (Speaker.PULL_REQUEST, "Retry webhooks", "https://example.com/acme/shop/pull/412"),
    )

    listed = wait_until(lambda: "Retry" in (said := page.text("sessions")) and said)
    assert "The logo is fixed." in listed and "continue" not in listed
    assert re.search("Retry refund webhooks .* refunds 1 commit 1 pull request A plan", listed)
    assert (
        "logo"
        not in page.text("sessions", branch="refunds") + ovmem("sessions", "--branch", "refunds").stdout
    )
    opened = page.text("session", name="cc-2")
    assert "Commit c93e1f4 Queue the webhooks" in opened and "pull/412" in opened and "Use a queue." in opened
    assert page.exchanges(q="c93e1f4") == ["2222"]


@pytest.mark.parametrize(
    ("prompts", "title"),
    [
        (["Implement the following plan:\n\n# Plan: Add refunds\n\nSteps"], "Add refunds"),
        (["hi", "continue where you left off", "*.py files are not linted"], "*.py files are not linted"),
        (["ok, commit and push"], "The webhook now retries."),
        (["Fix CI"], "Fix CI"),
    ],
)
def test_a_title_says_what_the_session_was_about(prompts, title):
    said = [Message("", Speaker.USER, prompt) for prompt in prompts]

    assert session_title([*said, Message("", Speaker.ASSISTANT, "Sure. The webhook now retries.")]) == title


def test_the_overview_counts_this_project_and_tells_of_the_doctors_findings(home, agent, session, page):
    session.store(FACT)
    session.turn("Which port does the staging database listen on?")
    agent.session(home.project("blog")).turn("Which theme do we use?")
    home.ovcli(plugin={"recalLimit": 3})

    said = overview(page)

    assert "Memories stored 1 Exchanges kept 1 Entries recalled 1 in 1 prompt" in said
    assert "Nothing is waiting" in said and "recalLimit" in said
    assert "Exchanges kept 2" in page.text("overview", days="90", **{"in": "*all"})


def test_the_overview_says_that_setup_comes_first_until_an_agent_is_connected(session, page):
    assert "The first step: ovmem setup" in overview(page) and "Memory works" not in overview(page)
    assert all("ovmem setup" in page.text(view) for view in ("memories", "sessions", "recall"))

    session.turn("Which theme do we use?")

    assert "Memory works" in overview(page)


def test_a_dead_server_is_not_said_to_work_and_what_waits_is_explained(server, session, page, monkeypatch):
    session.turn("Which theme do we use?")
    assert "Memory works" in overview(page) and "No problem was found" in overview(page)

    server.stop()
    session.store(FACT)
    monkeypatch.setattr(monitor, "STATUS_EVERY_S", 0.5)

    said = wait_until(lambda: re.search(".*cannot be used now.*1 memory change.*", overview(page)), 60)[0]
    assert "Memory works" not in said and "No problem" not in said
    assert re.search(r"since (today|yesterday) at \d\d:\d\d: .*1 memory change.* safe on this computer", said)


def test_an_old_result_of_the_doctor_is_not_shown(home, page, monkeypatch):
    assert "recalLimit" not in overview(page)
    home.ovcli(plugin={"recalLimit": 3})

    with monkeypatch.context() as patch:
        patch.setattr(monitor, "CHECKUP_EXPIRES_S", 0)
        assert "No problem was found" not in page.text("overview")

    assert "recalLimit" in overview(page)


def test_settings_that_break_meanwhile_are_explained(home, page):
    home.write(".openviking/ovcli.conf", "{")

    assert "ovcli.conf" in page.request("GET", "memories").text
