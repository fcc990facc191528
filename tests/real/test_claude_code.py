"""The real Claude Code with the plugin. What counts is what the model was sent."""

import json

import pytest

from tests.harness.gateway import wait_until
from tests.harness.home import Home
from tests.harness.hosts import Claude
from tests.harness.installs import ROOT

pytestmark = pytest.mark.real


def call(tool, **arguments):
    return [{"tool": Claude.TOOL_PREFIX + tool, "input": arguments}, {"text": "Done."}]


def tool_results(sent):
    blocks = [
        block for turn in json.loads(sent) if isinstance(turn["content"], list) for block in turn["content"]
    ]
    return json.dumps([block["content"] for block in blocks if block["type"] == "tool_result"])


def test_a_user_level_memory_reaches_the_model(claude, openviking, new_project):
    openviking.add_memory("Commit messages are written in the imperative mood, with no emoji.")

    sent = claude.ask("How are commit messages written?", cwd=new_project()[0])

    assert "<relevant-memories" in sent
    assert "in the imperative mood, with no emoji" in sent
    assert claude.hook_errors == []
    assert claude.api.refused == []


def test_each_project_gets_only_its_own_memories(claude, openviking, new_project):
    (shop, shop_peer), (blog, blog_peer) = new_project(), new_project()
    openviking.add_memory("The staging database listens on port 6543.", shop_peer)
    openviking.add_memory("The staging database listens on port 7654.", blog_peer)

    in_shop = claude.ask("Which port does the staging database listen on?", cwd=shop)
    in_blog = claude.ask("Which port does the staging database listen on?", cwd=blog)

    assert "port 6543" in in_shop and "port 7654" not in in_shop
    assert "port 7654" in in_blog and "port 6543" not in in_blog


def test_the_model_can_call_the_servers_tools_in_the_very_first_session(claude, openviking, new_project):
    project, peer = new_project()
    uri = openviking.add_memory("The pager rota changes every second Tuesday.", peer)
    claude.api.scripts["read"] = call("read", uris=[uri])

    sent = claude.ask("Open that file. [[read]]", cwd=project)

    assert "The pager rota changes every second Tuesday." in tool_results(sent)


def test_a_fact_typed_in_one_session_reaches_the_next_in_that_project_only(
    claude, openviking, new_project, tmp_path
):
    project, peer = new_project()

    claude.ask("We decided that the ledger service deploys with Nomad on Fridays.", cwd=project)
    wait_until(lambda: openviking.find("Nomad on Fridays", peer), 90, 0.5)

    # On another computer, so that the fact cannot come from the local diary.
    with Home(tmp_path / "laptop") as laptop:
        laptop.connect(openviking)
        there = Claude(laptop, claude.api)
        there.install_runtime()
        question = "How does the ledger service deploy?"
        assert "Nomad on Fridays" in there.ask(question, cwd=laptop.project(project.name))
        assert "Nomad" not in there.ask(question, cwd=laptop.project("another"))
    assert openviking.find("Nomad on Fridays") == []


def test_a_resumed_and_a_forked_session_send_each_prompt_once_and_no_secret(claude, openviking, new_project):
    project, _ = new_project()
    token = "ghp_" + "a1B2c3D4e5F6" * 3

    claude.ask(f"The release job signs in with {token} since Monday.", cwd=project)
    claude.ask("The second prompt is about the changelog.", "--continue", cwd=project)
    claude.ask("The third prompt is about the installer.", "--continue", "--fork-session", cwd=project)

    def held():
        return sorted(text for path in claude.transcripts for text in openviking.texts(f"cc-{path.stem}"))

    wait_until(lambda: len(held()) >= 3, every_s=0.2)
    assert [text.split()[1] for text in held()] == ["release", "second", "third"]
    assert token not in "".join(held())
    assert claude.home.files_holding(token) == []


def test_with_no_configuration_what_the_model_stores_is_recalled_in_the_next_session(claude, home, project):
    claude.api.scripts["store"] = call("memory_store", text="The staging database listens on port 6543.")
    question = "Which port does the staging database listen on?"

    assert "MEMORY.md" in tool_results(claude.ask("Keep a note of that. [[store]]", cwd=project))

    assert "port 6543" in claude.ask(question, cwd=project)
    assert "port 6543" not in claude.ask(question, cwd=home.project("blog"))
    assert claude.hook_errors == []


def test_with_no_configuration_remember_this_is_recalled_in_the_next_session(claude, home, project):
    claude.ask("Remember this: invoices are rounded half to even.", cwd=project)

    assert "half to even" in claude.ask("How are invoices rounded?", cwd=project)
    assert "MEMORY.md" in [path.name for path in home.files_holding("half to even")]


def test_the_stateless_protocol_carries_the_instructions_and_a_change_of_tools(claude, server, project):
    claude.api.scripts["echo"] = call("echo", text="Heard you.")
    log = claude.home.path / "debug.log"

    sent = claude.ask("Say it. [[echo]]", "--debug-file", log, cwd=project)

    assert '"negotiatedProtocolVersion":"2026-07-28"' in log.read_text(encoding="utf-8")
    assert "memory_recall searches both" in json.dumps(claude.api.turns[-1])
    assert "Heard you." in tool_results(sent)  # The first list did not have this tool.


def test_a_server_that_is_down_does_not_stop_a_prompt(claude, server, project):
    server.stop()

    assert "Rename the billing module." in claude.ask("Rename the billing module.", cwd=project)
    assert claude.hook_errors == []


@pytest.mark.parametrize("target", [".", ".claude-plugin/plugin.json"], ids=["marketplace", "plugin"])
def test_the_repository_passes_strict_validation(home, messages_api, target):
    done = Claude(home, messages_api).run("plugin", "validate", "--strict", ROOT / target)

    assert done.returncode == 0, done.stdout + done.stderr


def test_the_plugin_installs_from_its_marketplace_under_a_path_with_spaces(
    home, messages_api, checkout, server
):
    claude = Claude(home, messages_api, plugin=None)
    server.add_memory("The staging database listens on port 6543.")

    for command in (["marketplace", "add", checkout], ["install", "ovmem@ovmem"]):
        done = claude.run("plugin", *command)
        assert done.returncode == 0, done.stdout + done.stderr
    claude.install_runtime()

    assert "port 6543" in claude.ask("Which port does the staging database listen on?")
    assert wait_until(lambda: server.tasks), "SessionEnd commits"
