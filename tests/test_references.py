"""From a commit, a pull request, a session's id or a line back to the conversation, with real git."""

import datetime as dt
import json
import os
import subprocess

import anyio
import pytest

from ovmem.app import open_app
from ovmem.model import Message, Speaker
from ovmem.recall import references
from ovmem.store.history import History
from ovmem.system import processes

PEER = "example.com-acme-shop"
SESSION = "cc-0b9f6c1e-7d52-4c0a-9a11-3f2e8d7c6b5a"
URL = "https://example.com/acme/shop/pull/"
START = dt.datetime(2026, 3, 2, 9, tzinfo=dt.UTC)


class Work:
    """A repository and its history, with a clock that moves ten minutes at each step."""

    def __init__(self, home):
        self.home, self.folder, self.now, self.turns = home, home.project(), START, 0
        self.history = History(home.openviking / "history", home.openviking / "ovmem")
        self.git("config", "user.name", "Ada")
        self.git("config", "user.email", "ada@example.com")
        self.write({"README.md": "Shop\n"})
        self.commit("Begin")

    def git(self, *arguments, **env):
        self.now += dt.timedelta(minutes=10)
        env = (
            self.home.env
            | dict.fromkeys(("GIT_AUTHOR_DATE", "GIT_COMMITTER_DATE"), self.now.isoformat())
            | env
        )
        done = subprocess.run(["git", *arguments], cwd=self.folder, env=env, capture_output=True, check=True)
        return done.stdout.decode().strip()

    def write(self, files):
        for name, text in files.items():
            (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
            (self.folder / name).write_text(text, "utf-8")

    def commit(self, message, *options, **env):
        self.git("add", "-A")
        self.git("commit", "-m", message, *options, **env)
        return self.git("rev-parse", "HEAD")

    def turn(self, prompt, reply="Done.", files=None, *, commit="", pull=0, session=SESSION, branch="main"):
        """Gives the hash of its commit, if it made one."""
        self.now += dt.timedelta(minutes=10)
        self.turns += 1
        known = {"at": self.now.isoformat(), "turn": f"{self.turns:012x}", "branch": branch}
        messages = [Message("", Speaker.USER, prompt, **known)]
        self.write(files or {})
        if hash := commit and self.commit(commit):
            messages.append(Message("", Speaker.COMMIT, commit, ref=hash[:7], **known))
        if pull:
            messages.append(Message("", Speaker.PULL_REQUEST, prompt, ref=f"{URL}{pull}", **known))
        messages.append(Message("", Speaker.ASSISTANT, reply, edited=tuple(files or ()), **known))
        self.history.add(PEER, session, messages)
        return hash

    def find(self, query):
        """Each exchange's prompt, and whether it is called a guess."""

        async def ask():
            async with open_app(self.home.env, cwd=str(self.folder)) as app:
                return references.find(ctx := app.context(), query, ctx.view())

        return [(each.exchange.title, each.remarks[0].startswith("a guess")) for each in anyio.run(ask)]

    def blame(self, *arguments, cwd=None):
        return self.home.command("blame", *arguments, cwd=cwd or self.folder)


@pytest.fixture
def work(home):
    return Work(home)


@pytest.mark.parametrize(
    "query",
    ["{short}", "{full}", "Which session made {short}?", "commit {shortest}", "x.com/a/commit/{full}"],
)
def test_a_commit_leads_to_the_turn_that_made_it_and_to_its_edits(work, query):
    work.turn("earlier", files={"cart.py": "a\n"}, commit="Add the cart")
    work.turn("round up", files={"cart.py": "b\n"})
    hash = work.turn("commit it", commit="Round up")
    work.turn("later", files={"cart.py": "c\n"}, commit="Round down")

    found = work.find(query.format(short=hash[:7], full=hash.upper(), shortest=hash[:5]))

    assert found == [("commit it", False), ("round up", True)]


def test_a_commit_that_git_no_longer_has_is_still_found_and_a_like_hash_is_not(work):
    work.history.add(PEER, SESSION, [Message("", Speaker.COMMIT, "Gone", turn="0001", ref="c93e1f4ab")])

    assert work.find("c93e1f4") == work.find("c93e1f4ab77") == [("Gone", False)]
    assert work.find("c93e1f4cd") == []


def test_a_commit_by_hand_is_guessed_from_the_edits_since_the_last_one(work):
    work.turn("earlier", files={"cart.py": "a\n"})
    work.commit("one")
    work.turn("round up", files={"cart.py": "b\n", "über uns.md": "b\n"})
    work.turn("reword", files={"über uns.md": "c\n"})
    work.turn("only talk")
    hash = work.commit("two")
    work.turn("later", files={"cart.py": "c\n"})

    assert work.find(hash) == [("reword", True), ("round up", True)]


def test_a_colleagues_commit_is_not_laid_to_our_edits(work):
    work.turn("round up", files={"cart.py": "b\n"})

    assert work.find(work.commit("theirs", GIT_AUTHOR_NAME="Bob", GIT_AUTHOR_EMAIL="bob@example.com")) == []


def test_an_amended_commit_is_guessed_with_the_edits_that_it_took_in(work):
    work.turn("round up", files={"cart.py": "b\n"}, commit="Round")
    work.turn("add a test", files={"test.py": "b\n"})

    assert work.find(work.commit("Round", "--amend")) == [("round up", True), ("add a test", True)]
    assert set(work.find(work.commit("Reworded", "--amend"))) == {("round up", True), ("add a test", True)}


def on_a_branch(work):
    work.git("switch", "-c", "rounding")
    work.turn(
        "round up", files={"cart.py": "b\n"}, commit="Round totals up to whole cents", branch="rounding"
    )
    work.turn("round tax", files={"cart.py": "b\nc\n"}, commit="fix", branch="rounding")
    work.git("switch", "main")
    work.turn("elsewhere", files={"README.md": "New\n"}, commit="fix")


def test_each_rebased_commit_leads_to_its_own_turn(work):
    on_a_branch(work)

    work.git("rebase", "main", "rounding")

    assert work.find(work.git("rev-parse", "HEAD~1")) == [("round up", True)]
    assert work.find(work.git("rev-parse", "HEAD")) == [("round tax", True)]


def test_a_squashed_commit_leads_to_all_its_turns(work):
    on_a_branch(work)
    work.git("merge", "--squash", "rounding")
    hash = work.commit("Rounding")
    work.git("branch", "-D", "rounding")

    assert work.find(hash) == [("round tax", True), ("round up", True)]


@pytest.mark.parametrize("query", ["PR 412", "#412", "what was pull request #412 for?", f"{URL}412/files"])
def test_a_pull_request_leads_to_its_turn_and_to_the_work_on_its_branch(work, query):
    on_a_branch(work)
    work.turn("open it", pull=412, branch="rounding")
    work.turn("another", pull=418)

    assert work.find(query) == [("open it", False), ("round tax", True), ("round up", True)]
    assert work.find("PR 41") == work.find("https://example.com/acme/blog/pull/412") == []


def test_a_pull_request_that_was_opened_by_hand_is_found_through_its_merge(work):
    on_a_branch(work)
    work.git("merge", "--squash", "rounding")
    work.commit("Rounding (#7)\n\n* Round totals up to whole cents\n\n* fix")

    assert {("round up", True), ("round tax", True)} <= set(work.find("PR 7"))


@pytest.mark.parametrize(
    "message",
    ["Merge pull request #7 from acme/rounding", "Merge branch 'rounding'\n\nSee merge request acme/shop!7"],
)
def test_a_merge_by_a_colleague_leads_to_the_turns_of_the_commits_that_it_brought_in(work, message):
    on_a_branch(work)
    work.git("merge", "--no-ff", "rounding", "-m", message, GIT_AUTHOR_NAME="Bob", GIT_AUTHOR_EMAIL="b@b.org")

    hash = work.git("rev-parse", "HEAD")
    assert work.find("PR 7") == work.find(hash) == [("round tax", False), ("round up", False)]
    assert work.find("PR 77") == []


@pytest.mark.parametrize(
    "query", [SESSION, SESSION[3:].upper(), SESSION[3:11], f"what did session {SESSION[3:9]} do?"]
)
def test_a_sessions_id_leads_to_its_turns_in_order(work, query):
    work.turn("first")
    work.turn("another's", session="cc-77777777")
    work.turn("second")

    assert work.find(query) == [("first", False), ("second", False)]


def test_a_line_leads_to_its_turn_through_later_edits_and_a_rename(work):
    work.turn("add retries", files={"net.py": "retries = 3\n"}, commit="Retry")
    work.turn("add a timeout", files={"net.py": "timeout = 9\nretries = 3\n"}, commit="Time out")
    (work.folder / "src").mkdir()
    work.git("mv", "net.py", "src/client.py")
    work.commit("Move")
    work.turn("add a port", files={"src/client.py": "port = 80\ntimeout = 9\nretries = 3\n"})

    assert work.find("why is src/client.py:3 so?") == [("add retries", False)]
    assert work.find("client.py:2") == [("add a timeout", False)]
    assert work.find(f"{work.folder}/src/client.py#L1") == [("add a port", True)]
    whole = work.blame("src/client.py").stdout
    assert "(edited src/client.py)\n  User: add a port" in whole
    assert "(edited net.py)\n  User: add retries" in whole


@pytest.mark.parametrize("name", ["app/(shop)/[id]/page.tsx", "old notes/net.py", "Ada's copy (2).md"])
@pytest.mark.parametrize("query", ["{}:1", "why is `{}:1` so?", "the limit (see {}#L1)"])
def test_a_path_may_have_spaces_quotes_and_brackets(work, name, query):
    work.turn("another", files={"net.py": "a\n"}, commit="Other")
    work.turn("add retries", files={name: "retries = 3\n"}, commit="Retry")

    assert work.find(query.format(name)) == [("add retries", False)]


@pytest.mark.parametrize(
    "query", ["why is the cart slow?", "meet at 10:30 on localhost:8080", "C# 12 or &#39;"]
)
def test_another_query_starts_no_process(work, monkeypatch, query):
    work.turn("round up", files={"cart.py": "b\n"})
    monkeypatch.setattr(processes, "run", None)

    assert work.find(query) == []


@pytest.mark.skipif(os.name == "nt", reason="The filter is a shell command.")
def test_git_runs_no_program_that_the_repository_names(work):
    work.turn(
        "add retries",
        files={"net.py": "retries = 3\n", ".gitattributes": "* filter=x diff=x\n"},
        commit="Retry",
    )
    for name in ("filter.x.clean", "diff.x.textconv", "core.fsmonitor"):
        work.git("config", name, "touch ran; cat")

    assert work.find("net.py:1") == [("add retries", False)]
    assert not (work.folder / "ran").exists()


def test_blame_gives_the_reason_of_the_time_for_a_line_or_a_file(work):
    reply = (
        "I looked around. " * 40 + "\n\nnet.py retries three times, because the bank drops every other call."
    )
    work.turn("add retries", reply, {"src/net.py": "retries = 3\n"}, commit="Retry")
    work.turn("add a timeout", files={"src/net.py": "timeout = 9\nretries = 3\n"})

    line = work.blame("net.py:2", cwd=work.folder / "src").stdout
    whole = json.loads(work.blame("src/net.py", "--json").stdout)["memories"]

    assert "User: add retries" in line and "because the bank drops" in line and "timeout" not in line
    assert "(made commit " in line and "a guess" in work.blame("src/net.py:1").stdout
    assert [each["title"] for each in whole] == ["add a timeout", "add retries"]
    assert "There are more." in work.blame("src", "--limit", "1").stdout


@pytest.mark.parametrize("line", [":1:7", ":1-2", ":1,2", "#L1", "#L1-L2"])
def test_blame_takes_a_line_as_editors_and_links_write_it(work, line):
    work.turn("add retries", files={"net.py": "retries = 3\n"}, commit="Retry")

    assert "(made commit " in work.blame(f"net.py{line}").stdout


def test_blame_of_a_line_in_a_file_that_is_gone_gives_the_files_edits(work):
    work.turn("add retries", files={"net.py": "retries = 3\n"}, commit="Retry")
    work.git("rm", "net.py")
    work.commit("Remove")

    assert "(edited net.py)\n  User: add retries" in work.blame("net.py:1").stdout


def test_blame_says_what_is_wrong_with_a_path_or_a_line(work):
    assert "no file 'nothing.py'" in work.blame("nothing.py").stderr
    assert "has no line 0: it has 1 line" in work.blame("README.md:0").stderr
    assert "has no line 5: it has 1 line" in work.blame("README.md:5").stderr
    assert "no exchange behind README.md:1" in work.blame("README.md:1").stdout


def test_blame_gives_a_correction_before_the_reason_that_it_corrects(work):
    work.turn("add retries", "Because of DNS.", {"net.py": "retries = 3\n"}, commit="Retry")
    work.home.command("store", "It was the proxy", "--replaces", f"{1:012x}", cwd=work.folder)

    shown = work.blame("net.py:1").stdout

    assert shown.index("It was the proxy") < shown.index("no longer true") < shown.index("Because of DNS")


def test_the_tools_answer_for_a_commit_a_session_and_a_period(work):
    hash = work.turn("round up", files={"cart.py": "b\n"}, commit="Round totals")
    work.turn(f"what about {hash[:7]}x and PR 418?", session="cc-77777777", pull=418)
    gateway = work.home.serve(work.folder)

    for query in (hash, f"Which session made {hash[:7]}?", SESSION[3:], "cart.py:1"):
        assert gateway.text("memory_recall", query=query).startswith(f"- [{1:012x}]")
    assert f"- Commit {hash[:7]}: Round totals" in gateway.text("memory_diary", date="2026-03-01..2026-03-07")
    assert "Round totals" in work.home.command("diary", "March", "2026", cwd=work.folder).stdout


def test_a_period_narrows_a_reference_too(work):
    hash = work.turn("round up", files={"cart.py": "b\n"}, commit="Round totals")
    gateway = work.home.serve(work.folder)

    assert f"[{1:012x}]" in gateway.text("memory_recall", query=hash, until="2026-03-31")
    assert f"[{1:012x}]" not in gateway.text("memory_recall", query=hash, since="2026-04-01")
