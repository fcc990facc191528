"""A hook's command hands its event to the core, and does the job itself when there is none."""

import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from pathlib import Path

import pytest

from ovmem.hosts import registry
from tests.harness.command_logs import GeminiLog, context_of
from tests.harness.forks import OVMEM
from tests.harness.gateway import wait_until

FACT = "The staging database listens on port 6543."
QUESTION = "Which port does the staging database listen on?"
SERVE = [*OVMEM, "serve", "--host", "gemini", "--listen"]


@pytest.fixture
def log(home, project, agent):
    agent.session(project).store(FACT)
    return GeminiLog(home, project)


def run_hook(home, log, event, env=None, **fields):
    """Gives the answer, and whether the command loaded ovmem to get it."""
    command = [sys.executable, "-X", "importtime", *OVMEM[1:], "hook", "--host", "gemini"]
    stdin = json.dumps(log.payload(event, **fields))
    done = home.run("--parent", str(os.getpid()), command=command, stdin=stdin, cwd=log.cwd, env=env)
    assert done.returncode == 0
    return json.loads(done.stdout or "{}"), "ovmem.config" in done.stderr


def test_the_core_does_a_hooks_job_and_its_gateways_tools_know_the_session(home, log):
    passed = {"OVMEM_PASSED_OPENVIKING_API_KEY": "made-up", "OVMEM_PASSED_OPENVIKING_URL": ""}
    gateway = home.serve(cwd=home.project("elsewhere"), command=SERVE, env=passed)
    gateway.text("memory_health")

    answer, alone = run_hook(
        home, log, "UserPromptSubmit", {"OPENVIKING_API_KEY": "made-up"}, prompt=QUESTION
    )

    assert FACT in context_of(answer) and not alone
    assert FACT in gateway.text("memory_list")
    log.turn(QUESTION, "On 6543, as noted.")
    assert run_hook(home, log, "SessionEnd") == ({}, False)
    assert home.files_holding("On 6543, as noted.") and list(home.openviking.glob("history/**/gm-*.md"))


def test_a_hook_that_comes_while_its_gateway_is_starting_waits_for_it(home, log):
    gateway = home.serve(cwd=log.cwd, command=SERVE)
    [marker] = home.openviking.glob("ovmem/locks/starting-*")

    with ThreadPoolExecutor() as pool:
        hook = pool.submit(run_hook, home, log, "UserPromptSubmit", prompt=QUESTION)
        gateway.tools()
        while not wait([hook], 0.1).done:  # However slow this machine is, the gateway has only just started.
            with suppress(FileNotFoundError):
                os.utime(marker)

    answer, alone = hook.result()
    assert FACT in context_of(answer) and not alone and not marker.exists()


def test_a_hook_keeps_its_own_variables_where_its_gateway_has_others(home, log):
    home.serve(cwd=log.cwd, command=SERVE).text("memory_health")

    answer, alone = run_hook(
        home, log, "UserPromptSubmit", {"OPENVIKING_BYPASS_SESSION": "1"}, prompt=QUESTION
    )

    assert not context_of(answer) and not alone


def test_a_hook_that_meets_a_hung_core_ends_it_and_does_the_job_itself(home, log):
    home.serve(cwd=log.cwd, command=SERVE).text("memory_health")
    [hung] = home.cores()
    hung.suspend()

    answer, alone = run_hook(home, log, "UserPromptSubmit", prompt=QUESTION)

    assert FACT in context_of(answer) and alone
    wait_until(lambda: hung not in home.cores())


@pytest.mark.parametrize("with_core", [False, True])
def test_an_ended_sessions_turns_are_delivered_after_its_hook_has_answered(home, log, server, with_core):
    if with_core:
        home.serve(env={"OPENVIKING_SERVER": "off"}).text("memory_health")

    answer, alone = run_hook(home, log, "UserPromptSubmit", prompt=QUESTION)
    log.turn(QUESTION)
    run_hook(home, log, "SessionEnd")

    assert FACT in context_of(answer) and alone != with_core
    wait_until(lambda: [session.texts for session in server.sessions.values()].count([QUESTION]))


@pytest.mark.parametrize("content", [None, "#!/bin/sh\necho broken >&2; exit 2"])
def test_the_command_is_silent_and_exits_0_when_ovmem_is_gone_or_broken(home, content):
    launcher = home.path / "it's $(gone)/ovmem"
    if content:
        home.write(launcher, content).chmod(0o700)

    command = registry.named("copilot").bash(Path(launcher))
    done = subprocess.run(["bash", "-c", command], input=b"{}", capture_output=True, env=home.env)

    assert (done.returncode, done.stdout, done.stderr) == (0, b"", b"")
