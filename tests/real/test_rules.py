"""Rules and the briefing with the real Claude Code. What counts is what the model was sent."""

import json
import re

import pytest

pytestmark = pytest.mark.real

RULE = "we use pnpm here, never npm"


@pytest.fixture
def attended(claude):
    """As an app built on the SDK starts it. A plain `claude -p` is a script, whose prompts teach nothing."""
    claude.env["CLAUDE_CODE_ENTRYPOINT"] = "sdk-ts"


@pytest.mark.usefixtures("attended")
def test_a_correction_reaches_the_next_session_until_a_later_one_replaces_it(claude, home, project):
    claude.ask(f"no, {RULE}", cwd=project)

    sent = claude.ask("add date-fns", cwd=project)

    assert "standing rules" in sent and json.dumps(f'"no, {RULE}"')[1:-1] in sent
    assert "pnpm" not in claude.ask("add date-fns", cwd=home.project("blog"))

    claude.ask("from now on use bun", cwd=project)

    rules = claude.ask("add zod", cwd=project).partition("standing rules")[2].partition("Earlier sessions")[0]
    assert "use bun" in rules and "pnpm" not in rules
    assert claude.hook_errors == []


@pytest.mark.usefixtures("attended")
def test_the_model_is_asked_about_a_cue_and_the_rule_that_it_stores_stops_a_command_once(claude, project):
    rule = {"text": "Files are not made with touch.", "type": "preference", "forbids": ["touch"]}
    claude.api.scripts["keep"] = [{"tool": claude.TOOL_PREFIX + "memory_store", "input": rule}]
    sent = claude.ask("please don't make files with touch [[keep]]", cwd=project)
    assert f"save it with {claude.TOOL_PREFIX}memory_store" in sent

    steps = ["echo 'touch a' > quoted", "true && touch first", "touch second"]
    claude.api.scripts["work"] = [{"tool": "Bash", "input": {"command": step}} for step in steps]
    sent = claude.ask("Make the files. [[work]]", "--allowedTools", "Bash", cwd=project)

    assert [(project / name).exists() for name in ("quoted", "first", "second")] == [True, False, True]
    assert sent.count("forbids `touch`") == 1 and claude.hook_errors == []
    kept = "".join(path.read_text(encoding="utf-8") for path in claude.transcripts)
    assert "Learned a rule" in kept and "Stopped `touch` once" in kept


def test_the_rules_skill_confirms_a_suggestion_with_no_further_permission(claude, checkout, home, project):
    claude.plugin = checkout
    stored = home.run(
        "store", "no mocks", "--type", "preference", "--tags", "suggested", "--json", cwd=project
    )
    turns = [turn["content"] for turn in json.loads(claude.ask("/ovmem:rules", cwd=project))]
    told = "".join(block.get("text", "") for turn in turns if isinstance(turn, list) for block in turn)
    command = re.search(r"```sh\n(.+)\n", told)[1].replace(" ID ", f" {json.loads(stored.stdout)['id']} ")
    claude.api.scripts["run"] = [{"tool": "Bash", "input": {"command": command}}]

    claude.ask("/ovmem:rules [[run]]", "--permission-mode", "manual", cwd=project)

    [rule] = json.loads(home.run("list", "--json", cwd=project).stdout)["memories"]
    assert (rule["text"], rule["tags"]) == ("THE RULE", ["confirmed"])


def test_a_scripts_prompt_teaches_only_what_it_dictates(claude, home, project):
    sent = claude.ask(f"{RULE}. And don't mock the database.", cwd=project)
    claude.ask("Remember this: always sign commits", cwd=project)

    listed = json.loads(home.run("list", "--json", cwd=project).stdout)["memories"]
    assert "standing rule," not in sent and [each["text"] for each in listed] == ["always sign commits"]


@pytest.mark.usefixtures("attended")
def test_unfinished_work_outlasts_three_scripted_runs(claude, project):
    write = {"tool": "Write", "input": {"file_path": str(project / "importer.py"), "content": "pass\n"}}
    claude.api.scripts["work"] = [
        write,
        {"text": "It reads both formats. Still to do: empty cells crash it."},
    ]
    claude.ask("Write the importer. [[work]]", "--permission-mode", "acceptEdits", cwd=project)
    del claude.env["CLAUDE_CODE_ENTRYPOINT"]
    for number in range(3):
        claude.ask(f"Print the number {number}.", cwd=project)

    sent = claude.ask("where were we", cwd=project)

    assert "empty cells crash it" in sent and "Print the number" not in sent
