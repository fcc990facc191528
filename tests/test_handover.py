"""A hook's command hands its event to a running gateway, and does the job itself when none will."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from ovmem.hosts import registry
from ovmem.serve import handover
from ovmem.system import sockets
from tests.harness.command_logs import GeminiLog, context_of, tidy_sockets
from tests.harness.forks import OVMEM
from tests.harness.gateway import wait_until

FACT = "The staging database listens on port 6543."
QUESTION = "Which port does the staging database listen on?"
SERVE = [*OVMEM, "serve", "--host", "gemini", "--listen"]


@pytest.fixture
def log(home, project, agent):
    agent.session(project).store(FACT)
    tidy_sockets(home)
    return GeminiLog(home, project)


def run_hook(home, log, event, env=None, **fields):
    """Gives the answer, and whether the command loaded ovmem to get it."""
    command = [sys.executable, "-X", "importtime", *OVMEM[1:], "hook", "--host", "gemini"]
    stdin = json.dumps(log.payload(event, **fields))
    done = home.run("--parent", str(os.getpid()), command=command, stdin=stdin, cwd=log.cwd, env=env)
    assert done.returncode == 0
    return json.loads(done.stdout or "{}"), "ovmem.config" in done.stderr


def offer(home, log, env=None):
    event = json.dumps(log.payload("UserPromptSubmit", prompt=QUESTION)).encode()
    return handover.hand_over(home.env | (env or {}), "gemini", str(os.getpid()), event)


def test_a_gateway_does_the_job_only_with_the_hooks_own_version_and_variables(home, log, monkeypatch):
    passed = {"OVMEM_PASSED_OPENVIKING_API_KEY": "made-up", "OVMEM_PASSED_OPENVIKING_URL": ""}
    gateway = home.serve(cwd=log.cwd, command=SERVE, env=passed)
    gateway.tools()
    assert gateway.text("memory_health")  # It is loaded.
    (link := home.path / "link").symlink_to(log.cwd)

    answer, alone = run_hook(
        home, log, "UserPromptSubmit", {"OPENVIKING_API_KEY": "made-up"}, prompt=QUESTION
    )

    assert FACT in context_of(answer) and not alone
    assert offer(home, log, {"EDITOR": "vi"})
    for other in ("OPENVIKING_BYPASS_SESSION", "OPENVIKING_URL", "OPENVIKING_API_KEY", "HTTPS_PROXY"):
        assert not offer(home, log, {other: "1"})
    assert not offer(home, log, {"PWD": str(link)})
    monkeypatch.setattr(handover, "__version__", "0.0.1")
    assert not offer(home, log)

    log.turn(QUESTION, "On 6543, as noted.")
    assert run_hook(home, log, "SessionEnd") == ({}, False)
    assert home.files_holding("On 6543, as noted.") and list(home.openviking.glob("history/**/gm-*.md"))
    gateway.process.stdin.close()
    gateway.process.wait()
    assert not os.listdir(sockets.folder(home.env))


def test_a_gateway_that_hangs_is_given_up(home, log, monkeypatch):
    monkeypatch.setattr(handover, "TAKING_S", 0.05)
    hung = sockets.listen(os.path.join(sockets.folder(home.env), f"gemini-{os.getpid()}-1"))

    assert offer(home, log) is None
    hung.close()


def test_alone_the_command_recalls_and_leaves_the_last_delivery_to_another_process(home, log, server):
    sockets.listen(os.path.join(sockets.folder(home.env), f"gemini-{os.getpid()}-1")).close()  # Killed.

    answer, alone = run_hook(home, log, "UserPromptSubmit", prompt=QUESTION)
    log.turn(QUESTION)
    run_hook(home, log, "SessionEnd")

    assert FACT in context_of(answer) and alone
    wait_until(lambda: [session.texts for session in server.sessions.values()].count([QUESTION]))


@pytest.mark.parametrize("content", [None, "#!/bin/sh\necho broken >&2; exit 2"])
def test_the_command_is_silent_and_exits_0_when_ovmem_is_gone_or_broken(home, content):
    launcher = home.path / "it's $(gone)/ovmem"
    if content:
        home.write(launcher, content).chmod(0o700)

    command = registry.named("copilot").bash(Path(launcher))
    done = subprocess.run(["bash", "-c", command], input=b"{}", capture_output=True, env=home.env)

    assert (done.returncode, done.stdout, done.stderr) == (0, b"", b"")
