"""The page in Chromium, served by an installed wheel."""

import re
import shutil
import signal
import subprocess
import sys

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.harness.gateway import wait_until
from tests.harness.installs import ROOT, UV
from tests.harness.page import start_page
from tests.harness.standin import StandIn

pytestmark = [pytest.mark.real, pytest.mark.xdist_group("page")]

FACT = "The staging database listens on port 6543."
QUIET = "gpu", "quic", "background-networking", "component-update", "sync"
# A toast goes after a few seconds, in which a busy computer may not get to look.
NOTE_TOASTS = """
window.toastsSeen = "";
const note = () => (window.toastsSeen += document.getElementById("toasts")?.textContent ?? "");
new MutationObserver(note).observe(document, { childList: true, subtree: true });
"""

expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def ovmem(tmp_path_factory):
    folder = tmp_path_factory.mktemp("page")
    venv = folder / "venv"

    def uv(*arguments):
        subprocess.run([UV, "--quiet", *arguments], check=True)

    uv("build", "--wheel", "--python", sys.executable, "--out-dir", folder, ROOT)
    uv("venv", "--no-project", "--python", sys.executable, venv)
    uv("pip", "install", "--python", venv, *folder.glob("*.whl"))
    yield [venv / "bin/ovmem"]
    shutil.rmtree(folder)


@pytest.fixture(scope="module")
def browser():
    program = shutil.which("chromium")
    assert program, "These tests need chromium on PATH."
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=[f"--disable-{x}" for x in QUIET])
        yield browser
        browser.close()


@pytest.fixture
def waits():
    """Times of ``ovmem.page.undo`` to change. A test gives them by ``with_waits``."""
    return {}


def with_waits(**seconds):
    return pytest.mark.parametrize("waits", [seconds], ids=[""])


@pytest.fixture
def served(home, project, ovmem, waits):
    code = f"import ovmem.page.undo as u, ovmem.__main__ as m; vars(u).update({waits}); m.main()"
    return start_page(home, project, command=[ovmem[0].with_name("python"), "-c", code] if waits else ovmem)


@pytest.fixture
def tab(browser, served):
    """Not yet opened. A script's error or a breach of the content security policy fails the test."""
    with browser.new_context() as context:
        context.set_default_timeout(60_000)
        context.add_init_script(NOTE_TOASTS)
        tab, faults = context.new_page(), []
        tab.on("pageerror", faults.append)
        tab.on("console", lambda line: "Content Security Policy" in line.text and faults.append(line.text))
        yield tab
    assert faults == []


@pytest.fixture
def session(agent, project):
    return agent.session(project)


def load(tab, url):
    tab.goto(url)
    expect(tab.locator("#indexing [data-busy]")).to_have_count(0)


def follow(tab, link):
    """Until the next view has loaded, its buttons can be seen, but its script does not serve them."""
    with tab.expect_navigation():
        tab.get_by_role("link", name=link).click()
    expect(tab.locator("#indexing [data-busy]")).to_have_count(0)


def wait_for_toast(tab, words):
    wait_until(lambda: words in tab.evaluate("toastsSeen"), 60, every_s=0.1)


def press(tab, *keys):
    for key in keys:
        tab.keyboard.press(key)


def texts(session) -> list[str]:
    return [memory["text"] for memory in session.memories()]


def test_a_memory_is_written_found_pinned_and_edited_by_keyboard_alone(served, tab, session):
    session.store("Invoices are rounded half to even.")
    load(tab, served[1])
    rows, text = tab.locator(".memory"), tab.get_by_label("Text")

    press(tab, "n")
    expect(text).to_be_focused()
    tab.keyboard.type(FACT)
    press(tab, "Control+Enter")
    expect(rows).to_have_count(2)

    press(tab, "/")
    tab.keyboard.type("datab")
    expect(rows).to_have_count(1)
    press(tab, "ArrowDown", "p")
    expect(rows).to_contain_text("Pinned")

    press(tab, "e")
    expect(text).to_be_focused()
    tab.keyboard.type(" Ask first.")
    press(tab, "Control+Enter")
    expect(rows).to_contain_text("Ask first.")
    expect(rows).to_be_focused()
    assert texts(session)[0] == f"{FACT} Ask first." and "pinned" in session.memories()[0]["tags"]

    tab.reload()
    expect(rows).to_have_count(1)


def test_an_edit_that_meets_another_keeps_both_texts_in_view(served, tab, session):
    session.store(FACT)
    load(tab, served[1])
    tab.get_by_role("button", name="Edit").click()
    tab.get_by_label("Text").fill("It is port 1.")
    with open(session.memories()[0]["source"], "r+", encoding="utf-8") as file:
        changed = file.read().replace("6543", "7654")
        file.seek(0)
        file.write(changed)

    tab.get_by_role("button", name="Save").click()

    expect(tab.get_by_role("alert")).to_contain_text("port 7654")
    expect(tab.get_by_label("Text")).to_have_value("It is port 1.")
    for _ in range(2):  # Pressed again, and held.
        with tab.expect_response("**/save") as answer:
            tab.keyboard.down("Control"), tab.keyboard.down("Enter"), tab.keyboard.down("Enter")
        tab.keyboard.up("Enter"), tab.keyboard.up("Control")
        assert answer.value.status == 409
        expect(tab.get_by_role("button", name="Save", exact=True)).to_be_enabled()
    assert "7654" in texts(session)[0]
    tab.get_by_role("button", name="Replace with mine").click()
    expect(tab.locator(".memory")).to_contain_text("It is port 1.")


def test_a_draft_outlasts_a_reload_and_the_loss_of_its_memory(home, served, tab, session):
    file = home.write(".openviking/memory/MEMORY.md", "Imports go through __init__.py\n")
    load(tab, served[1])
    expect(tab.locator(".memory")).to_contain_text("through __init__.py")
    tab.get_by_role("button", name="Edit").click()
    tab.get_by_label("Text").fill("My draft.")

    asked = []
    tab.on("dialog", lambda question: (asked.append(question.type), question.dismiss()))
    with tab.expect_event("dialog"):
        tab.evaluate("setTimeout(() => location.reload())")
    tab.evaluate("0")  # It returns once the dialog has closed. Until then, keys are lost.
    press(tab, "Escape", "Escape")
    assert asked == ["beforeunload", "confirm", "confirm"]

    file.write_text("Changed by hand.\n", encoding="utf-8")
    press(tab, "Control+Enter")
    tab.get_by_role("button", name="Save as new").click()
    expect(tab.locator(".memory")).to_have_count(2)
    assert sorted(texts(session)) == ["Changed by hand.", "My draft."]


def test_backspace_on_a_row_edits_the_search_and_forgets_nothing(served, tab, session):
    session.store(FACT)
    load(tab, served[1])
    press(tab, "j", "Backspace", "/", "s", "t", "a", "ArrowDown")
    expect(tab.locator(".memory")).to_be_focused()

    press(tab, "Backspace")

    expect(tab.get_by_label("Search memories")).to_have_value("st")
    tab.reload()
    expect(tab.locator(".memory")).to_have_count(1)
    expect(tab.get_by_role("button", name="Undo")).to_have_count(0)


def test_a_memory_moves_to_the_project_that_is_chosen_by_name(home, agent, served, tab, session):
    blog = agent.session(home.project("blog"))
    blog.store("Posts are written in Markdown."), session.store(FACT)
    load(tab, served[1])
    expect(tab.locator(".memory")).to_have_count(1)
    press(tab, "j", "x")

    tab.get_by_label("Move to").select_option(label="acme-blog")
    tab.get_by_role("button", name="Move").click()

    wait_for_toast(tab, "Moved 1 memory to acme-blog.")
    assert texts(session) == [] and FACT in texts(blog)


def test_the_live_view_says_when_a_poll_fails_and_goes_on(served, tab, session):
    session.turn("The first question is about invoices.")
    load(tab, served[1])
    follow(tab, "Recall")
    expect(tab.get_by_text("Live", exact=True)).to_be_visible()

    tab.route("**/recall", lambda route: route.abort())
    expect(tab.get_by_text("Not connected")).to_be_visible()
    expect(tab.get_by_text("Live", exact=True)).to_be_hidden()
    session.turn("The second question is about refunds.")
    tab.unroute("**/recall")

    expect(tab.get_by_role("link", name="about refunds")).to_be_visible()
    expect(tab.get_by_text("Live", exact=True)).to_be_visible()


@with_waits(UNDO_S=3600)
def test_forgetting_can_be_undone_in_any_view(served, tab, session):
    session.store(FACT)
    load(tab, served[1])
    tab.get_by_role("button", name="Forget").click()
    expect(tab.locator(".memory")).to_have_count(0)

    follow(tab, "Sessions")
    tab.get_by_role("button", name="Undo").click()

    wait_for_toast(tab, "Undone.")
    served[0].send_signal(signal.SIGINT)  # This carries out all that still waits.
    assert served[0].wait(60) == 0 and texts(session) == [FACT]


def test_forgetting_outlasts_the_tab(served, tab, session):
    for text in ("Kept.", "Gone, too.", "Gone."):
        session.store(text)
    load(tab, served[1])

    press(tab, "j", "x", "j", "x", "Delete")
    expect(tab.locator(".memory")).to_have_count(1)
    tab.close()

    wait_until(lambda: texts(session) == ["Kept."], 60, every_s=0.2)


@with_waits(UNDO_S=3600)
@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGHUP], ids=["Ctrl-C", "a closed terminal"])
def test_forgetting_outlasts_the_command_and_the_page_says_that_it_has_ended(served, tab, session, ending):
    session.store(FACT)
    load(tab, served[1])
    press(tab, "j", "Delete")
    expect(tab.get_by_role("button", name="Undo")).to_be_visible()

    served[0].send_signal(ending)

    assert served[0].wait(60) == 0 and texts(session) == []
    expect(tab.get_by_text("start it again")).to_be_visible()


def test_a_session_appears_live_reads_as_markdown_and_becomes_a_memory(served, tab, session):
    session.store(FACT)
    load(tab, served[1])
    with tab.expect_navigation():
        press(tab, "3")
    expect(tab.get_by_text("Waiting for a prompt")).to_be_visible()

    question = "Which port does the staging database listen on?"
    session.turn(question, "Use **this**:\n\n```sh\npsql -p 6543\n```")

    expect(tab.locator(".hook .given")).to_contain_text(FACT)
    tab.get_by_label("Try a prompt").fill("staging database port")
    expect(tab.locator("#drawn")).to_contain_text("likely to help")
    tab.get_by_label("Ask about an entry").press_sequentially("6543")
    expect(tab.locator("#asked")).to_contain_text("A new session is given it.")
    assert "staging" not in tab.url + tab.locator("#places").inner_html()
    follow(tab, "All projects")
    expect(tab.locator("#drawn")).to_contain_text(FACT)

    follow(tab, "Sessions")
    follow(tab, question)
    expect(tab.locator(".assistant pre")).to_have_text("psql -p 6543")
    tab.get_by_role("button", name="Make a memory").click()
    tab.get_by_role("button", name="Save").click()
    wait_for_toast(tab, "Remembered.")
    assert "psql -p 6543" in texts(session)[0]

    tab.get_by_role("button", name="Forget session").click()
    expect(tab.get_by_text("No sessions yet")).to_be_visible()


@with_waits(UNDO_S=0, SHOWN_S=3600)
def test_a_search_follows_to_another_project_and_into_a_hit_that_is_then_forgotten(
    home, agent, served, tab, session
):
    blog = agent.session(home.project("blog"))
    blog.turn("Which theme do we use?", "The plain one.")
    blog.turn("Where do comments go?", "To the moderation queue.")
    load(tab, served[1])
    follow(tab, "Sessions")
    tab.get_by_label("Search all that was said").fill("moderation")
    expect(tab.get_by_text("Nothing like that was said")).to_be_visible()

    follow(tab, "acme-blog")
    follow(tab, "Where do comments go?")

    marked = "[...CSS.highlights.get('match') ?? []].map(String).join() === 'moderation'"
    wait_until(lambda: tab.url.partition("#")[2] and tab.evaluate(marked))
    tab.locator(".exchange:target").get_by_role("button", name="Forget").click()
    expect(tab.get_by_text("Forgot 1 exchange")).to_be_visible()
    tab.reload()
    expect(tab.locator(".exchange")).to_contain_text("The plain one.")


def test_suggestions_are_reviewed_by_keys_and_then_by_ticking(served, tab, session):
    for text in ("Push it now.", "Indent with tabs.", "Open a pull request.", "Sign every commit."):
        session.store(text, type="preference", tags=["suggested"])
    load(tab, served[1])
    follow(tab, "Review them")
    rows = tab.locator(".memory")

    for key, left in (("y", 3), ("d", 2)):
        rows.first.focus()
        press(tab, key)
        expect(rows).to_have_count(left)
    tab.get_by_label("Select Indent").check()
    tab.get_by_role("button", name="drop the rest").click()

    expect(tab.get_by_text("No suggestions to review")).to_be_visible()
    wait_until(lambda: sorted(texts(session)) == ["Indent with tabs.", "Sign every commit."], 60, every_s=0.2)
    assert {memory["tags"] for memory in session.memories()} == {("confirmed",)}


def test_any_text_stays_text_and_fits_a_narrow_window_in_every_view(served, tab, session, cleanup):
    elsewhere = cleanup.enter_context(StandIn()).url
    texts = [
        f'<img src="{elsewhere}/a.png"><script>document.title = "ran"</script> ![b]({elsewhere}/b.png)',
        "数据库迁移必须在部署之前执行。" * 20,
        "W" * 500 + "\n\n```\n" + "W" * 500 + "\n```",
        "يجب تشغيل الاختبارات قبل الدمج",
    ]
    for text in texts:
        session.store(text, title=text[:70] + "!", tags=[text[:40]])
        session.turn(text, text)
    asked = []
    tab.on("request", lambda request: asked.append(request.url))
    tab.set_viewport_size({"width": 340, "height": 700})
    load(tab, served[1])
    base = tab.url.removesuffix("memories")
    expect(tab.locator(".prose p", has_text="يجب")).to_have_css("direction", "rtl")

    for view in ("memories", "sessions", f"session?name={session.name}", "recall", "overview"):
        load(tab, base + view)
        assert tab.evaluate("document.documentElement.scrollWidth <= innerWidth"), view
        assert view == "overview" or ("<img src=" in tab.inner_text("main") and tab.title() != "ran")
        expect(tab.locator("main img, main script")).to_have_count(0)

    assert [url for url in asked if not url.startswith(base)] == [served[1]]


def test_a_link_gives_another_local_server_neither_token_nor_cookie(served, tab, session, cleanup):
    elsewhere = cleanup.enter_context(StandIn()).url
    session.store(f"See [the dashboard]({elsewhere}/health).")
    load(tab, served[1])

    with tab.context.expect_event("response", lambda response: elsewhere in response.url) as followed:
        tab.get_by_role("link", name="the dashboard").click()

    assert not {"cookie", "referer"} & followed.value.request.all_headers().keys()
    assert "token" not in tab.url and tab.evaluate("document.cookie") == ""


def test_the_command_opens_a_browser_without_showing_it_the_lasting_token(home, project, ovmem, browser):
    opener = home.write("opener", '#!/bin/sh\necho "$1" > "$HOME/draft" && mv "$HOME/draft" "$HOME/opened"\n')
    opener.chmod(0o700)

    _, printed = start_page(home, project, "--port", "0", command=ovmem, env={"BROWSER": str(opener)})

    wait_until((home.path / "opened").exists)
    opened = (home.path / "opened").read_text(encoding="utf-8").strip()
    assert re.fullmatch(r"http://127\.0\.0\.1:\d+/\?token=[\w-]{32}", printed) and opened != printed
    with browser.new_page() as tab:
        tab.goto(opened)
        expect(tab.get_by_text("No memories yet")).to_be_visible()
