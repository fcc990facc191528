"""What the plugin alone gives inside the real Claude Code."""

import json
import re

import pytest

from tests.harness.hosts import Claude

pytestmark = pytest.mark.real

FACT = "The staging database listens on port 6543."


def tool_results(sent):
    turns = [turn["content"] for turn in json.loads(sent) if isinstance(turn["content"], list)]
    return str([block["content"] for turn in turns for block in turn if block["type"] == "tool_result"])


@pytest.mark.parametrize(
    ("skill", "output"), [("doctor", "No problem was found."), ("status", "Memory works.")]
)
def test_a_skills_command_runs_with_no_further_permission(home, claude, checkout, project, skill, output):
    claude.plugin = checkout
    home.env["PATH"] = "/usr/bin:/bin"  # No ovmem command.
    told = json.loads(claude.ask(f"/ovmem:{skill}", cwd=project))
    texts = [
        block.get("text", "")
        for turn in told
        if isinstance(turn["content"], list)
        for block in turn["content"]
    ]
    command = re.search(r"```sh\n(.+)\n```", "".join(texts))[1]
    claude.api.scripts["run"] = [{"tool": "Bash", "input": {"command": command}}]

    sent = claude.ask(f"/ovmem:{skill} [[run]]", "--permission-mode", "manual", cwd=project)

    assert output in tool_results(sent)


@pytest.mark.parametrize(
    ("tool", "arguments"),
    [
        ("Read", {"file_path": "viking://user/alice/memories/a.md"}),
        ("Write", {"file_path": "viking://user/alice/memories/a.md", "content": "x"}),
    ],
)
def test_a_viking_path_gets_a_pointer_to_the_right_tool(claude, project, tool, arguments):
    claude.api.scripts["open"] = [{"tool": tool, "input": arguments}]

    assert "memory_recall" in tool_results(claude.ask("Open it. [[open]]", cwd=project))


def test_a_file_that_only_mentions_a_viking_path_is_written(claude, project):
    note = {"file_path": str(project / "note.md"), "content": "See viking://user/alice."}
    claude.api.scripts["write"] = [{"tool": "Write", "input": note}]

    claude.ask("Write it. [[write]]", "--permission-mode", "acceptEdits", cwd=project)

    assert (project / "note.md").exists() and claude.hook_errors == []


def test_hooks_work_without_tools(home, claude, server, project):
    home.connect(server, mcpEnabled=False)
    server.add_memory(FACT)

    sent = claude.ask("Which port does the staging database listen on?", cwd=project)

    assert "port 6543" in sent and Claude.TOOL_PREFIX not in json.dumps(claude.api.turns[-1]["tools"])


@pytest.mark.parametrize("on", [False, True])
def test_what_is_known_about_a_skill_comes_with_it_only_when_asked_for(home, claude, project, on):
    home.write(
        ".claude/skills/changelog/SKILL.md", "---\ndescription: Writes release notes.\n---\nWrite them."
    )
    home.run("store", "The changelog skill needs the tags fetched first.", cwd=project)
    home.ovcli(plugin={"skillExperience": True} if on else {})
    claude.api.scripts["use"] = [{"tool": "Skill", "input": {"skill": "changelog"}}]

    sent = claude.ask("Go ahead. [[use]]", "--allowedTools", "Skill", cwd=project)

    assert ("tags fetched first" in sent) == on
