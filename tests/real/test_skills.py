"""What the plugin alone gives inside the real Claude Code."""

import json
import re

import httpx
import pytest

from tests.harness.hosts import Claude
from tests.harness.page import start_page

pytestmark = pytest.mark.real

FACT = "The staging database listens on port 6543."


def command_of(claude, skill, project):
    """The one that the skill tells the model to run."""
    turns = [turn["content"] for turn in json.loads(claude.ask(f"/ovmem:{skill}", cwd=project))]
    told = "".join(block.get("text", "") for turn in turns if isinstance(turn, list) for block in turn)
    return re.search(r"```sh\n(.+)\n```", told)[1]


def tool_results(sent):
    turns = [turn["content"] for turn in json.loads(sent) if isinstance(turn["content"], list)]
    return str([block["content"] for turn in turns for block in turn if block["type"] == "tool_result"])


@pytest.mark.parametrize(
    ("skill", "output"), [("doctor", "No problem was found."), ("status", "Memory works.")]
)
def test_a_skills_command_runs_with_no_further_permission(home, claude, checkout, project, skill, output):
    claude.plugin = checkout
    home.env["PATH"] = "/usr/bin:/bin"  # No ovmem command.
    command = command_of(claude, skill, project)
    claude.api.scripts["run"] = [{"tool": "Bash", "input": {"command": command}}]

    sent = claude.ask(f"/ovmem:{skill} [[run]]", "--permission-mode", "manual", cwd=project)

    assert output in tool_results(sent)


def test_the_ui_skills_command_serves_the_page_from_the_plugin_alone(home, claude, checkout, project):
    claude.plugin = checkout
    home.run("store", FACT, cwd=project)
    home.env["PATH"] = "/usr/bin:/bin"
    shell = ["sh", "-c", f"exec env {command_of(claude, 'ui', project)} --no-open"]

    _, url = start_page(home, project, command=shell)

    with httpx.Client(follow_redirects=True, trust_env=False) as client:
        page = client.get(url)
        assert FACT in page.text and client.get(page.url.join("static/page.css")).is_success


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
