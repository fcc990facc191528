"""The real Codex, set up as a user would. What counts is what the model and the server were sent."""

import json
import shlex
from contextlib import suppress

import psutil
import pytest

from benchmarks.scenarios import Count, count
from tests.harness import installs, shim
from tests.harness.codex import Codex, ResponsesApi, approve_as_the_user, listed_hooks
from tests.harness.gateway import wait_until
from tests.harness.hosts import share_runtime

pytestmark = pytest.mark.real

FIX = "Two transfers locked the accounts in opposite order, so they now lock by ascending id."
CALLS_FROM_JAVASCRIPT = "gpt-6.3-astra"  # As most of its models do.
PATCH = "*** Begin Patch\n*** Add File: a.txt\n+a\n*** Add File: {}\n+b\n*** End Patch\n"


@pytest.fixture
def bare_codex(home, project):
    """Not yet set up. Its packages are the copy that all hosts share."""
    share_runtime(home.openviking / "ovmem")
    with ResponsesApi() as api:
        yield Codex(home, api, project)
    wait_until(lambda: not shim.running_in(home))


@pytest.fixture
def codex(bare_codex):
    set_up(bare_codex)
    return bare_codex


def set_up(codex, *options):
    done = codex.home.run("setup", "--yes", "--codex", "--no-import", *options, env=installs.download_env())
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def shell(command):
    return {"tool": "exec_command", "input": {"cmd": command, "login": False}}


def ours(tool, **arguments):
    return {"tool": tool, "namespace": "mcp__ovmem", "input": arguments}


def wait_for_history(home, text):
    wait_until(lambda: any("history" in path.parts for path in home.files_holding(text)))


def test_a_fix_found_in_claude_code_is_known_in_codex_and_the_other_way_round(codex, claude, home, project):
    home.env["OPENVIKING_NO_AUTO_INJECT"] = "1"  # So that nothing can come from the briefing.
    home.write(
        project / "check.sh", "echo 'error: deadlock detected in process 411 at src/pay.ts:10'; exit 1"
    )
    claude.api.scripts["fix"] = [{"tool": "Bash", "input": {"command": "sh check.sh"}}, {"text": FIX}]
    claude.ask("go [[fix]]", "--allowedTools", "Bash", cwd=project)
    wait_for_history(home, FIX)
    home.write(project / "build.sh", "echo 'fatal: cannot find module walrus-codec'; exit 2")
    codex.api.scripts["work"] = [
        {"tool": "exec", "input": 'await tools.exec_command({cmd: "sh check.sh", login: false})'},
        {"tool": "exec", "input": 'await tools.exec_command({cmd: "sh build.sh", login: false})'},
        {"text": "The module walrus-codec was missing until I ran make vendor."},
    ]

    sent = codex.ask("go [[work]]", "--model", CALLS_FROM_JAVASCRIPT, cwd=project)

    assert FIX in sent.partition("This error has come up before")[2]

    wait_for_history(home, "make vendor")
    claude.api.scripts = {"build": [{"tool": "Bash", "input": {"command": "sh build.sh"}}]}
    sent = claude.ask("go [[build]]", "--allowedTools", "Bash", cwd=project)
    assert "make vendor" in sent.partition("This error has come up before")[2]
    patches = (PATCH.format(path) for path in ("viking://user/a.md", "src/schema.ts"))
    codex.api.scripts = {"edit": [{"tool": "apply_patch", "input": patch} for patch in patches]}
    sent = codex.ask("go [[edit]]", cwd=project)
    assert "Use mcp__ovmem__memory_recall to read one" in sent and not (project / "viking:").exists()


def test_it_speaks_the_newest_protocol_and_gets_a_long_block_whole_and_the_users_variables(
    codex, home, project
):
    home.env["OPENVIKING_STORAGE_PATH"] = str(home.path / "notes")
    for name in "甲乙丙":
        home.run("store", f"部署流程{name}：" + f"先构建{name}镜像再发布。" * 200, cwd=project)
    launcher, log = home.openviking / "ovmem/plugin/hooks/ovmem", home.path / "to-gateway"
    real = shlex.quote(str(launcher.rename(launcher.with_name("real"))))
    home.write(launcher, f'#!/bin/sh\ntee -a {shlex.quote(str(log))} | {real} "$@"\n').chmod(0o700)

    sent = codex.ask("部署流程是什么？先构建镜像再发布吗？", cwd=project)

    texts = [part["text"] for item in json.loads(sent) for part in item["content"]]
    [block] = [text for text in texts if "<relevant-memories>" in text]
    assert (
        len(block.encode()) > 10_000 and block.endswith("</relevant-memories>") and "truncated" not in block
    )
    assert "mcp__ovmem__memory_recall(id)" in block
    calls = [json.loads(line) for line in log.read_bytes().splitlines() if b'"tools/call"' in line]
    assert {call["params"]["_meta"]["io.modelcontextprotocol/protocolVersion"] for call in calls} == {
        "2026-07-28"
    }


def test_a_subagent_is_briefed_and_its_task_is_not_the_users_and_tools_know_the_turn(
    codex, home, project, server
):
    codex.ask("Remember this: I prefer tabs for indentation.", "--ephemeral", cwd=project)
    task = {"message": "Always use walrus operators. [[child]]"}
    codex.api.scripts = {
        "delegate": [
            ours("memory_store", text="Invoices are rounded half to even."),
            {"tool": "spawn_agent", "namespace": "multi_agent_v1", "input": task},
            shell("until [ -e surveyed ]; do sleep 0.05; done"),
        ],
        "child": [shell("touch surveyed")],
    }

    codex.ask("Have a look around. [[delegate]]", cwd=project)

    child = next(
        text for text in map(json.dumps, codex.api.turns) if "[[delegate]]" not in text and "walrus" in text
    )
    assert "I prefer tabs" in child
    assert home.run("sync", cwd=project).returncode == 0
    assert [text for each in server.sessions.values() for text in each.texts] == [
        "Have a look around. [[delegate]]"
    ]
    memories = json.loads(home.run("list", "--json", cwd=project).stdout)["memories"]
    [stored] = [memory for memory in memories if "tabs" not in memory["text"]]
    [history] = home.openviking.glob("history/example.com-acme-shop/*.md")
    assert stored["turn"] and stored["turn"] in history.read_text(encoding="utf-8")


def test_interrupted_compacted_killed_resumed_and_forked_each_prompt_arrives_once(
    codex, home, project, server
):
    said = [
        f"Step {number} of the billing migration." + " [[hang]]" * (number in (1, 3)) for number in range(6)
    ]
    codex.api.scripts["hang"] = [{"hang": True}]
    host = codex.app_server(project)
    approve_as_the_user(host, project)
    thread = {"threadId": host.request("thread/start", {"cwd": str(project)})["result"]["thread"]["id"]}

    def start(prompt):
        turn = host.request("turn/start", thread | {"input": [{"type": "text", "text": prompt}]})
        wait_until(lambda: codex.api.turns and prompt in json.dumps(codex.api.turns[-1]))
        return {"turnId": turn["result"]["turn"]["id"]}

    def ended(number):
        wait_until(lambda: len(host.notifications("turn/completed")) == number)

    start(said[0])
    ended(1)
    host.request("turn/interrupt", thread | start(said[1]))
    ended(2)
    host.request("thread/compact/start", thread)
    ended(3)
    start(said[2])
    ended(4)
    start(said[3])
    runs = [notice["params"]["run"] for notice in host.notifications("hook/completed")]
    assert {run["status"] for run in runs} == {"completed"}
    assert {"interrupt", "preCompact"} <= {run["eventName"] for run in runs}
    for process in psutil.Process(host.process.pid).children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            process.kill()
    host.kill()
    codex.ask(said[4], "resume", thread["threadId"], cwd=project)
    codex.ask(said[5], "fork", thread["threadId"], cwd=project)

    def held():
        return [text for each in server.sessions.values() for text in each.texts]

    wait_until(lambda: said[5] in held() and not shim.running_in(home))
    assert count(said, held()) == Count(sent=6)
    assert home.run("import", "--all", "--yes", cwd=project).returncode == 0 and held() == said
    history = "".join(path.read_text(encoding="utf-8") for path in home.openviking.glob("history/*/*.md"))
    assert [history.count(prompt) for prompt in said] == [1] * 6


def test_a_fork_of_a_paused_thread_is_paused_from_its_first_prompt(codex, home, project, server):
    codex.ask("pause memory", cwd=project)
    [rollout] = home.path.glob(".codex/sessions/**/rollout-*.jsonl")

    codex.ask("What about the walrus in the ledger?", "fork", rollout.stem[-36:], cwd=project)

    assert home.run("sync", cwd=project).returncode == 0
    assert not home.files_holding("walrus") and "walrus" not in repr(server.requests)


def test_the_user_approves_once_an_upgrade_keeps_that_and_uninstalling_leaves_no_trace(
    bare_codex, home, project
):
    codex, question = bare_codex, "Which port does the staging database listen on?"
    before = codex.config.read_bytes()
    home.run("store", "The staging database listens on port 6543.", cwd=project)

    assert "hooks are not approved" in set_up(codex)
    assert "6543" not in codex.ask(question, cwd=project, trusting=False)

    host = codex.app_server(project)
    approve_as_the_user(host, project)
    home.write(".openviking/ovmem/plugin/hooks/ovmem", "An older version.")
    codex.config.write_text(codex.config.read_text(encoding="utf-8").replace('"OPENVIKING_URL",', ""))
    assert "Codex runs the hooks and the server." in set_up(codex)
    assert {hook["trustStatus"] for hook in listed_hooks(host, project)} == {"trusted"}
    host.close()
    assert "6543" in codex.ask(question, cwd=project, trusting=False)

    wait_until(lambda: not shim.running_in(home))
    set_up(codex, "--uninstall")
    assert codex.config.read_bytes() == before and not list(codex.config.parent.glob("hooks.json*"))
