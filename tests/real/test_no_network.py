"""A default session, in a network namespace with no way out, with every system call for the network watched.

It needs strace and unshare, and no privileges where user namespaces are allowed.
"""

import json
import os
import re
import sys
import time

import pytest

from ovmem.config.settings import Settings
from ovmem.store.embedder import Supply
from tests.harness.forks import OVMEM
from tests.harness.gateway import wait_until

pytestmark = pytest.mark.real

# That nothing happens is no event to wait on. Left on, onnxruntime first calls out after 9 s.
WATCH_S = 15
CAR = "The automobile is parked in the basement garage"
# An address of any kind, or the files that every lookup of a name begins with.
REACHING_OUT = re.compile(r'sa_family=AF_INET|"/etc/(resolv\.conf|hosts)"')


@pytest.fixture
def watched(tmp_path):
    """Gives the start of a command line, and a function that lists what was attempted under it."""
    log = tmp_path / "calls.log"
    isolate = ["unshare", "--net", *(["--map-current-user"] if os.geteuid() else [])]
    trace = ["strace", "-f", "-D", "--seccomp-bpf", "-A", "-o", log, "-e", "trace=%network,openat"]

    def attempts():
        lines = log.read_text(encoding="utf-8", errors="replace").splitlines()
        return [line for line in lines if REACHING_OUT.search(line)]

    return [*isolate, *trace], attempts


def test_the_watch_sees_a_lookup_and_a_connection(home, watched):
    prefix, attempts = watched
    script = "import socket; socket.gethostbyname('localhost'); socket.socket().connect(('127.0.0.1', 9))"

    done = home.run(command=[*prefix, sys.executable, "-c", script])

    assert "Network is unreachable" in done.stderr
    assert "/etc/hosts" in "".join(attempts()) and "htons(9)" in "".join(attempts())


def test_a_default_session_makes_no_connection_and_looks_up_no_name(home, project, transcript, watched):
    prefix, attempts = watched
    Supply(Settings().semantic_model, home.openviking / "ovmem").load()
    del home.env["OPENVIKING_SEMANTIC"]
    home.env["ORT_DISABLE_TELEMETRY"] = "0"
    gateway = home.serve(cwd=project, command=[*prefix, *OVMEM, "serve"])

    gateway.hook("SessionStart", source="startup", **transcript.fields)
    gateway.text("memory_store", text=CAR)
    gateway.text("memory_store", text="Lunch is at noon")
    wait_until(lambda: CAR in gateway.text("memory_recall", query="where did I leave my car?"), 120, 0.2)
    end = time.monotonic() + WATCH_S
    while time.monotonic() < end and not attempts():
        gateway.recall("Where is the automobile parked?", **transcript.fields)
        transcript.turn("Where is the automobile parked?", "In the basement garage.")
        gateway.hook("Stop", **transcript.fields)
        time.sleep(1)
    ending = json.dumps({"hook_event_name": "SessionEnd", **transcript.fields}, default=str)
    assert home.run("hook", stdin=ending, cwd=project, command=[*prefix, *OVMEM]).returncode == 0
    assert gateway.close() == 0
    assert CAR in home.run("recall", "my car", cwd=project, command=[*prefix, *OVMEM]).stdout

    wait_until(lambda: not home.cores())
    assert attempts() == []
    assert not list(home.path.rglob("Microsoft"))
