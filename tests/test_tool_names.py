"""What a hook tells a model names our tools as that model's host does."""

import pytest

from ovmem.hosts import registry
from ovmem.model import Entry
from ovmem.recall.ranking import Ranked
from ovmem.recall.rendering import BLOCK_UNITS, render_block
from tests.harness.gateway import context_of


def test_the_block_names_the_hosts_tool_and_quotes_a_memory_as_it_was_stored(agent, project):
    agent.session(project).store("The staging importer calls memory_list twice.")

    context = context_of(agent.session(project).prompt("What does the staging importer call twice?"))

    assert "mcp__plugin_ovmem_memory__memory_recall(id)" in context and "calls memory_list twice" in context


@pytest.mark.parametrize("host", registry.every(), ids=registry.NAMES)
def test_longer_names_never_push_a_block_over_the_cap(host):
    entries = (Entry(f"{number:08x}", "", "x", "store", "") for number in range(1000))
    ranked = [Ranked(entry, 1.0, {}, "whole") for entry in entries]

    block, _ = render_block(ranked, "memory_list has them.", named=host.with_tool_names)

    assert len(block) <= BLOCK_UNITS and f"\n{host.tool_prefix}memory_list has them." in block


@pytest.mark.parametrize("name", ["claude-code", "codex"])
def test_a_refusal_names_our_tools_as_the_host_does(name):
    host, given = registry.named(name), {"path": "viking://a", "command": "*** Add File: viking://a"}

    refusal = host.refusal({"hook_event_name": "PreToolUse", "tool_input": given})

    assert f" {host.tool_prefix}memory_store " in refusal["hookSpecificOutput"]["permissionDecisionReason"]
