"""The real OpenCode with the shim. What counts is what the model was sent."""

import hashlib
import json

import pytest

from ovmem.tools.handlers import TOOLS
from tests.harness import shim
from tests.harness.gateway import wait_until
from tests.harness.hosts import Claude

pytestmark = pytest.mark.real

FOUR_MEM_ENTRY = """\
<!-- id:a1b2c3d4 date:2026-04-12 type:decision tags:architecture,api -->
## Chose REST over GraphQL for internal APIs

REST is simpler for CRUD-heavy internal services.

---
"""


@pytest.fixture(autouse=True)
def installed(home):
    shim.install(home)


def calls(*steps):
    return [{"tool": tool, "input": arguments} for tool, arguments in steps] + [{"text": "Done."}]


def test_a_memory_stored_in_either_host_reaches_the_other_in_that_project_only(
    claude, opencode, home, project
):
    scripts = opencode.api.scripts
    scripts["a"] = calls(
        (Claude.TOOL_PREFIX + "memory_store", {"text": "The staging database is on port 6543."})
    )
    both = "Which port is the staging database on, and how are invoices rounded?"

    claude.ask("Note that. [[a]]", cwd=project)
    scripts["a"] = calls(("memory_store", {"text": "Invoices are rounded half to even."}))
    assert "port 6543" in opencode.ask("Which port is the staging database on? [[a]]", cwd=project)
    scripts.clear()  # The diary, which quotes the prompts, would set it off again.
    assert "half to even" in claude.ask("How are invoices rounded?", cwd=project)

    elsewhere = claude.ask(both, cwd=home.project("blog")) + opencode.ask(both, cwd=home.project("wiki"))
    assert "6543" not in elsewhere and "half to even" not in elsewhere
    assert "memory" not in [
        tool["name"].removeprefix(Claude.TOOL_PREFIX) for tool in claude.api.turns[0]["tools"]
    ]


def test_turns_reach_a_real_server_once_with_their_peer_and_without_recalled_text(
    opencode, openviking, home, new_project
):
    project, peer = new_project()
    openviking.add_memory("The staging database listens on port 6543.", peer)
    prompts = [
        "Which port does the staging database listen on?",
        'Now the "changelog".',
        "And the installer.",
    ]

    assert "port 6543" in opencode.ask(prompts[0], cwd=project)
    opencode.ask(prompts[1], "--continue", cwd=project)
    opencode.ask(prompts[2], "--continue", "--fork", cwd=project)

    wait_until(lambda: not shim.running_in(home))
    assert home.run("sync", cwd=project).returncode == 0
    listed = opencode.run("session", "list", "--format", "json", cwd=project).stdout
    names = [f"oc-{session['id']}" for session in json.loads(listed)]
    assert sorted(text for name in names for text in openviking.texts(name)) == sorted(prompts)
    archives = [openviking.api("GET", f"sessions/{name}/archives/archive_001") for name in names]
    assert {message["peer_id"] for archive in archives for message in archive["messages"]} == {peer}
    assert prompts[1] in home.run("diary", cwd=project).stdout


def test_a_four_mem_users_store_config_and_tool_work_with_no_migration(opencode, home, project):
    folder = hashlib.sha256(str(project).encode()).hexdigest()[:12]
    home.write(f"notes/projects/{folder}/MEMORY.md", FOUR_MEM_ENTRY)
    home.write(".config/opencode/four-mem.jsonc", '{\n  // Mine\n  "storagePath": "~/notes",\n}')
    opencode.api.scripts["use"] = calls(
        (
            "memory",
            {"mode": "add", "title": "Use DTOs", "content": "Never expose entities.", "tags": "api,dto"},
        ),
        ("memory", {"mode": "get", "memoryId": "ffffffff"}),
        ("memory", {"mode": "list"}),
    )

    sent = json.loads(
        opencode.ask("Why did we choose REST over GraphQL for internal APIs? [[use]]", cwd=project)
    )

    [tool] = [tool for tool in opencode.api.turns[-1]["tools"] if tool["name"] == "memory"]
    assert "memoryId" in tool["input_schema"]["properties"] and not tool["input_schema"].get("required")
    assert "REST is simpler" in json.dumps(sent[0])
    assert "There is no memory 'ffffffff'" in json.dumps(sent[-3])
    assert "Never expose entities." in json.dumps(sent[-1]) and "a1b2c3d4" in json.dumps(sent[-1])
    assert "Never expose entities." in home.run("list", cwd=project).stdout


def test_the_tools_are_named_as_the_model_is_told_and_know_the_turn_and_the_users_permissions(
    opencode, home, project
):
    opencode.configure(permission={"memory_forget": "ask"})
    opencode.api.scripts["use"] = calls(
        ("read", {"filePath": "viking://user/memories/a.md"}),
        ("memory_store", {"text": "Invoices are rounded half to even."}),
        ("memory_health", {}),
        ("memory_forget", {"query": "Invoices are rounded half to even."}),
    )

    sent = opencode.ask("Note how we round. [[use]]", cwd=project)

    last = opencode.api.turns[-1]
    assert sorted(tool["name"] for tool in last["tools"] if "memory_" in tool["name"]) == sorted(TOOLS)
    assert "memory_recall searches both" in json.dumps(last["system"])
    assert "Use memory_recall to read one" in sent
    [memory] = json.loads(home.run("list", "--json", cwd=project).stdout)["memories"]
    [history] = home.openviking.glob("history/**/*.md")
    assert memory["turn"] and memory["turn"] in history.read_text(encoding="utf-8")


def test_a_subagent_is_briefed_and_its_task_is_not_taken_for_the_users(opencode, home, project, server):
    home.run("store", "--type", "preference", "Indent with tabs.", cwd=project)
    task = {"description": "Look", "prompt": "Survey the walrus module.", "subagent_type": "general"}
    opencode.api.scripts["delegate"] = calls(("task", task))

    opencode.ask("Have a look around. [[delegate]]", cwd=project)

    first_messages = [json.dumps(turn["messages"][0]) for turn in opencode.api.turns]
    assert ["Indent with tabs." in first for first in first_messages if "walrus" in first] == [True]
    assert home.run("sync", cwd=project).returncode == 0
    held = [text for session in server.sessions.values() for text in session.texts]
    assert held == ["Have a look around. [[delegate]]"]


def test_memories_are_carried_through_compaction(opencode, home, project):
    home.run("store", "--type", "preference", "Indent with tabs.", cwd=project)
    tiny = {"claude-sonnet-4-5": {"limit": {"context": 150, "input": 50, "output": 100}}}
    opencode.configure(
        provider={"anthropic": {"options": {"baseURL": f"{opencode.api.url}/v1"}, "models": tiny}}
    )
    settings = json.loads(opencode.env["OPENCODE_CONFIG_CONTENT"])
    stop = (
        "export const S = async () => ({'experimental.compaction.autocontinue': (_, o) => o.enabled = false})"
    )
    opencode.configure(**settings, plugin=[home.write("stop.js", stop).as_uri()])

    opencode.ask("Tidy the parser.", cwd=project)

    asked = [json.dumps(request.json["messages"][-1]) for request in opencode.api.seen("/v1/messages")]
    assert any("keep each recalled memory" in text and "Indent with tabs." in text for text in asked)


def test_sessions_from_before_ovmem_are_imported_and_later_ones_not_twice(opencode, home, project, server):
    shim.install(home).unlink()
    failing = {"command": "echo 'error: walrus exploded'; exit 1", "description": "Check"}
    opencode.api.scripts["check"] = calls(("bash", failing))
    prompts = ["Run the checks. [[check]]", "Rename the billing module."]
    opencode.ask(prompts[0], cwd=project)
    opencode.api.scripts.clear()
    shim.install(home)
    opencode.ask(prompts[1], cwd=project)

    assert home.run("import", "--yes", cwd=project).returncode == 0

    history = "".join(path.read_text(encoding="utf-8") for path in home.openviking.glob("history/*/*.md"))
    assert [history.count(text) for text in (*prompts, "> error: walrus exploded")] == [1, 1, 1]
    assert sorted(text for session in server.sessions.values() for text in session.texts) == sorted(prompts)


def test_a_missing_core_does_not_fail_a_prompt(opencode, home, project):
    shim.install(home, core=[home.path / "gone/ovmem"])

    assert "Rename the billing module." in opencode.ask("Rename the billing module.", cwd=project)
