"""A session of version 0.2.1 that is still open shares the files with this version's core."""

import subprocess
import sys
from functools import partial

import pytest

from tests.harness.gateway import wait_until
from tests.harness.installs import ROOT

RELEASE = "c5ace96"
IN_THIS_CLONE = not subprocess.run(
    ["git", "cat-file", "-e", RELEASE], cwd=ROOT, capture_output=True
).returncode

pytestmark = [pytest.mark.real, pytest.mark.skipif(not IN_THIS_CLONE, reason="It needs the git history.")]


def take_turn(gateway, transcript, prompt):
    given = gateway.recall(prompt, **transcript.fields)
    transcript.turn(prompt, f"I have noted that: {prompt}")
    assert gateway.hook("Stop", **transcript.fields) == {}
    return given


def finds(gateway, words):
    return words in gateway.text("memory_recall", query=words)


def test_both_versions_recall_capture_and_deliver_through_the_upgrade(home, project, server, tmp_path):
    archive = subprocess.run(
        ["git", "archive", RELEASE, "gateway"], cwd=ROOT, capture_output=True, check=True
    )
    subprocess.run(["tar", "-x", "-C", tmp_path], input=archive.stdout, check=True)
    released = {"PYTHONPATH": str(tmp_path / "gateway")}
    old, old_log = (
        home.serve(project, released, command=[sys.executable, "-m", "ovmem", "serve"]),
        home.transcript(project),
    )
    old.text("memory_store", text="The staging database listens on port 6543.")
    said_before = ["We decided that the ledger deploys with Nomad."]
    take_turn(old, old_log, said_before[0])
    assert not home.cores()

    new, new_log = home.serve(project), home.transcript(project)
    new.hook("SessionStart", source="startup", **new_log.fields)
    new.text("memory_store", text="The build server is called Anvil.")
    old_said, new_said = [*said_before], []
    for number in range(3):
        for gateway, log, said in ((old, old_log, old_said), (new, new_log, new_said)):
            said.append(f"Step {len(said)} of {log.session_id[:4]} moves invoice batch {number}.")
            take_turn(gateway, log, said[-1])

    for gateway in (old, new):
        for words in ("called Anvil", "listens on port 6543", said_before[0], old_said[-1], new_said[-1]):
            wait_until(partial(finds, gateway, words), every_s=0.2)
    wait_until(lambda: "Anvil" in old.recall("What is the build server called?", session_id="next"))
    assert old.close() == new.close() == 0 and home.run("sync", cwd=project).returncode == 0
    assert [server.sessions[f"cc-{log.session_id}"].texts for log in (old_log, new_log)] == [
        old_said,
        new_said,
    ]
    assert not (home.openviking / "state/last-error.json").exists()
