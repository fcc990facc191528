"""What the history keeps of shell commands: commits, pull requests, and what worked after a failure."""

import pytest

from ovmem.model import Message, Speaker
from ovmem.text.commands import distilled

MESSAGE = 'Fix the "cart"\n\nIt\'s `total()` that rounds; see $PRICE.'
TRAILERS = "\n\n🤖 Generated with [An Agent](https://example.com)\n\nCo-Authored-By: A <a@example.com>"
PRINTED = '[fix/cart c93e1f4] Fix the "cart"\n 1 file changed'
URL = "https://example.com/acme/shop/pull/412"
TOKEN = "ghp_" + "a1B2c3" * 6


def worked(command, output=""):
    return Message("id", Speaker.SUCCESS, output, command=command)


def failed(command, output="It broke"):
    return Message("id", Speaker.FAILURE, output, command=command)


def kept(*messages):
    found = (each for each in distilled(messages) if each.speaker not in (Speaker.FAILURE, Speaker.USER))
    return [(each.ref or each.command, each.text) for each in found if not each.edited]


@pytest.mark.parametrize(
    "command",
    [
        f"git add -A && git commit -m \"$(cat <<'EOF'\n{MESSAGE}{TRAILERS}\nEOF\n)\" && git status",
        f"git commit -F - <<'END'\n{MESSAGE}\n\nSigned-off-by: A <a@example.com>\nEND\ngit push",
        f"cat <<'EOF' | git -C shop commit --file=-\n{MESSAGE}\nEOF",
        f"cat > /tmp/message <<'EOF'\n{MESSAGE}\nEOF\ngit commit -F /tmp/message",
        "LANG=C git commit --amend \\\n  -am 'Fix the \"cart\"' "
        '--message="It\'s \\`total()\\` that rounds; see \\$PRICE."',
    ],
)
def test_a_commit_is_kept_with_its_whole_message_and_no_trailers(command):
    assert kept(worked(command, PRINTED)) == [("c93e1f4", MESSAGE)]


@pytest.mark.parametrize(
    ("result", "commits"),
    [
        (worked("git commit --amend --no-edit", "[main (root-commit) c93e1f4] A"), [("c93e1f4", "A")]),
        (worked('git commit -m "$WHY"', "[detached HEAD c93e1f4] A"), [("c93e1f4", "A")]),
        (worked("git commit -qm A"), [("", "A")]),
        (worked("git commit -qm A; git log --oneline -1", "c93e1f4 (HEAD -> main) A"), [("c93e1f4", "A")]),
        (failed("git commit -m A && git push", "[main c93e1f4] A\nerror: rejected"), [("c93e1f4", "A")]),
        (
            worked("git commit -m A a; git commit -m B b", "[main 1111111] A\n[main 2222222] B"),
            [("1111111", "A"), ("2222222", "B")],
        ),
        (worked("git commit -m A | tail", "nothing to commit, working tree clean"), []),
        (failed("git commit -m A", "The hook refused it"), []),
        (worked("git commit --dry-run -m A"), []),
        (worked("echo 'git commit -m A'; git log --grep commit -m"), []),
        (worked("cat > notes <<EOF\ngit commit -m A\nEOF"), []),
    ],
)
def test_only_commits_that_were_made_are_kept(result, commits):
    assert kept(result) == commits


MERGED = "Merge made by the 'ort' strategy.\n cart.js | 2 +-"


@pytest.mark.parametrize(
    ("result", "commits"),
    [
        (worked("git merge --no-ff fix/cart 2>&1", MERGED), [("", "Merge branch 'fix/cart'")]),
        (
            worked("git merge fix -m Join; git log --oneline", f"{MERGED}\nc93e1f4 Join"),
            [("c93e1f4", "Join")],
        ),
        (worked("git merge --continue", "[main c93e1f4] Merge it"), [("c93e1f4", "Merge it")]),
        (worked("git revert -m 1 HEAD", '[main c93e1f4] Revert "A"'), [("c93e1f4", 'Revert "A"')]),
        (
            worked("git cherry-pick a b && git commit -m C", "[x 1111111] A\n[x 2222222] B\n[x 3333333] C"),
            [("1111111", "A"), ("2222222", "B"), ("3333333", "C")],
        ),
        (worked("git cherry-pick -n a && git commit -m C", "[x 3333333] C"), [("3333333", "C")]),
        (failed("git cherry-pick a b", "[x 1111111] A\nCONFLICT (content)"), [("1111111", "A")]),
        (worked("git merge fix/cart", "Updating 1111111..2222222\nFast-forward"), []),
        (failed("git merge fix/cart -m Join", "Automatic merge failed"), []),
        (worked("git merge-base main fix; cat merge.log", MERGED), []),
    ],
)
def test_merges_cherry_picks_and_reverts_are_kept_as_commits(result, commits):
    assert kept(result) == commits


def test_a_pull_request_is_kept_with_its_title_and_description():
    body = f"$(cat <<'EOF'\n## Why\nIt rounds.{TRAILERS}\nEOF\n)"
    create = f'git push && gh pr create --title Cart --body "{body}"'

    assert kept(worked(create, f"Creating it\n{URL}")) == [(URL, "Cart\n\n## Why\nIt rounds.")]
    assert kept(worked("gh pr create --fill", URL)) == [(URL, "(title not known)")]
    assert kept(failed(create, f"a pull request already exists:\n{URL}"), worked("gh pr view 412", URL)) == []


@pytest.mark.parametrize(
    ("first", "then", "is_fix"),
    [
        ("npm test", "pnpm test", True),
        ("npm install", "bun install", True),
        ("pytest -x", "uv run pytest -x", True),
        ("make", "cd web && make", True),
        ("git add src/[id].tsx", "git add 'src/[id].tsx'", True),
        ("npm test", "npm test", False),
        ("npm test 2>&1", "npm test 2>&1 | tail -20", False),
        ("npm run lint", "npm run build", False),
        ("git push", "git status", False),
        ("pytest", "which pytest", False),
    ],
)
def test_a_similar_command_that_works_after_a_failure_is_kept_without_its_output(first, then, is_fix):
    assert kept(failed(first), worked("ls", "a"), worked(then, "ok"), worked(then)) == [(then, "")] * is_fix


@pytest.mark.parametrize(
    "between",
    [
        Message("", Speaker.ASSISTANT, "", edited=("cart.js",)),
        worked("sed -i s/a/b/ cart.js"),
        worked("npm test"),
        Message("", Speaker.USER, "I have mended it"),
    ],
)
def test_a_command_is_no_fix_when_something_else_may_have_been(between):
    assert kept(failed("npm test"), between, worked("pnpm test")) == []


def test_they_reach_the_history_masked_and_reach_no_server(home, server, agent, project):
    home.connect(server)
    session = agent.session(project)
    session.prompt("Ship it")
    session.transcript.tool("Bash", {"command": "cat .env"}, "walrus")
    why = f"Always use tabs from now on\n\nRotates {TOKEN}"
    session.transcript.tool("Bash", {"command": f"git commit -m '{why}'"}, "[main c93e1f4] Always")
    session.stop("Shipped.")

    (exchange,) = agent.app.context(str(project)).store.history.exchanges(session.name)
    assert "Commit c93e1f4: Always use tabs from now on\n  Rotates [REDACTED]" in exchange.entry.text
    assert agent.sync(server) == ["Ship it"] and session.memories() == []
    assert home.files_holding("walrus") == home.files_holding(TOKEN) == []


def test_a_subagents_commit_joins_the_turn_that_sent_it(agent, project):
    session = agent.session(project)
    session.prompt("Have it shipped")
    (subagent := session.transcript.subagent()).user("Ship it")
    subagent.tool("Bash", {"command": "git commit -m 'Fix it'"}, "[main c93e1f4] Fix it")
    session.hook("SubagentStop", **subagent.fields)
    session.stop()

    (exchange,) = agent.app.context(str(project)).store.history.exchanges(session.name)
    assert "Commit c93e1f4: Fix it" in exchange.entry.text
