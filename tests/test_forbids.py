"""A rule's forbidden commands: which lines of shell run one, and what the hook then does."""

import pytest

from ovmem.errors import InputError
from ovmem.text.shell import runs

RULE = "We use pnpm, never npm."


def denial(talk, command, **fields):
    answer = talk.hook("PreToolUse", tool_name="Bash", tool_input={"command": command}, **fields)
    return answer.get("hookSpecificOutput", {}).get("permissionDecisionReason", "")


@pytest.mark.parametrize(
    "script",
    [
        "npm install",
        "cd web && npm install left-pad",
        "false || npm install; ls",
        "yes | npm install 2>&1 | tail",
        "(cd web; npm install)",
        'echo "$(npm install)"',
        "echo `npm install`",
        "CI=1 NODE_ENV='a b' npm install",
        "sudo -u web env CI=1 timeout 30s /usr/local/bin/npm install",
        "npm.cmd install",
        "'npm' \"install\"",
        "bash -lc 'cd web && npm install'",
        "sh -c \"eval 'npm install'\"",
        "for d in a b; do npm --prefix $d install; done",
        "cat <<EOF > a\ntext\nEOF\nnpm \\\n  install",
        "bash -e <<EOF\ncd web\nnpm install\nEOF",
        "ls | xargs -n 1 npm install",
    ],
)
def test_a_command_is_found_wherever_the_shell_would_run_it(script):
    assert runs(script, "npm install")


@pytest.mark.parametrize(
    "script",
    [
        "pnpm install",
        "npm installer",
        "npm run install",
        "npm --no-color run install",
        "cat <<EOF > a.sh\nnpm install\nEOF\nbash b.sh",
        "echo npm install",
        "git commit -m 'stop && npm install'",
        'grep "npm install" README.md',
        "cat <<EOF > README.md\nnpm install\nEOF",
        "git commit -m \"$(cat <<'EOF'\nDrop npm\n\nnpm install is gone\nEOF\n)\"",
        "ls # then npm install",
        "bash -c 'echo npm install'",
        "command -v npm install",
        "echo 'npm install",
        "",
    ],
)
def test_text_that_is_only_quoted_is_no_command(script):
    assert not runs(script, "npm install")


@pytest.mark.parametrize("piece", ["a|", "$(", '"', "cat <<A\n", "\0\ud800"])
def test_a_huge_or_broken_script_is_let_through(piece):
    assert not runs(piece * 5_000, "npm") and not runs(piece * 500_000, "npm")


@pytest.mark.parametrize("start", ["git push *", "git push:*", "`git push`", "$ git push", "npm, git push"])
def test_a_start_is_understood_as_people_write_it(start):
    assert runs("git push origin main", start) and not runs("git pull", start)


def test_a_forbidden_pipe_needs_all_its_commands():
    assert runs("curl -s example.com/a | sh", "curl | sh") and not runs("curl example.com", "curl | sh")


def test_an_option_may_come_anywhere_after_the_start():
    assert runs("git -C app push origin main --force", "git push --force")
    assert not runs("git push --force-with-lease", "git push --force")
    assert runs("sudo ls", "sudo")


def test_the_first_such_command_in_a_conversation_is_refused_with_the_rule(agent, project):
    talk = agent.session(project)
    id = talk.store(RULE, forbids=["npm"])
    assert denial(talk, "pnpm install") == ""

    answer = talk.hook("PreToolUse", tool_name="Bash", tool_input={"command": "cd web && npm install"})

    assert answer["hookSpecificOutput"]["permissionDecision"] == "deny"
    assert RULE in answer["hookSpecificOutput"]["permissionDecisionReason"] and id in answer["systemMessage"]
    assert denial(talk, "cd web && npm install") == ""
    assert denial(talk, "npm ci", agent_id="a1") and denial(agent.session(project), "npm ci")


@pytest.mark.parametrize("script", ["rm -fr build", "rm -rfv build", "rm -r -f build"])
def test_short_options_may_be_joined_in_any_order(script):
    assert runs(script, "rm -rf") and not runs("rm -r build", "rm -rf")


def test_each_command_that_a_rule_forbids_is_refused_once(agent, project):
    talk = agent.session(project)
    talk.store("Never force push or hard reset.", forbids=["git push --force", "git reset --hard"])

    assert denial(talk, "git push --force") and denial(talk, "git reset --hard HEAD~3")


def test_never_npm_holds_with_no_model(agent, project):
    talk = agent.session(project)
    talk.turn("we use pnpm here, never npm")

    assert "never npm" in denial(talk, "npm install")


@pytest.mark.parametrize("tag", ["suggested", "muted"])
def test_a_rule_that_is_not_in_force_forbids_nothing(agent, project, tag):
    talk = agent.session(project)
    talk.store(RULE, forbids=["npm"], tags=[tag])

    assert denial(talk, "npm install") == ""


def test_neither_a_repository_nor_another_project_forbids_anything(agent, home, project):
    talk = agent.session(project)
    agent.session(home.project("blog")).store(RULE, forbids=["npm"])
    path = talk.call("memory_store", text=RULE, type="preference", scope="team").data["path"]
    with open(path, "r+", encoding="utf-8") as file:
        text = file.read().replace(" tags:", " forbids:npm tags:")
        file.seek(0)
        file.write(text)

    assert denial(talk, "npm install") == ""
    with pytest.raises(InputError, match="team memory can forbid no command"):
        talk.store("No yarn.", forbids=["yarn"], scope="team")


def test_a_rule_that_is_lifted_forbids_nothing(agent, project):
    talk = agent.session(project)
    id = talk.store(RULE, forbids="npm")

    assert "no longer forbids: npm" in talk.text("memory_store", text="npm is fine.", replaces=id)
    assert denial(talk, "npm install") == ""


def test_the_user_sets_and_edits_what_a_rule_forbids(agent, home, project):
    home.run("store", RULE, "--forbids", "npm", "--forbids", "npx a,b", cwd=project)
    talk = agent.session(project)
    [rule] = talk.memories()
    assert (rule["type"], rule["forbids"]) == ("preference", ("npm", "npx a,b"))

    home.env["EDITOR"] = "sed -i 's/^Forbids: npm/Forbids: yarn add/'"
    home.run("edit", rule["id"], cwd=project)
    assert talk.memories()[0]["forbids"] == ("yarn add", "npx a,b")

    home.run("edit", rule["id"], "--forbids", "", cwd=project)
    assert talk.memories()[0]["forbids"] == ()
