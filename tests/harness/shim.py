"""OpenCode's shim, installed in a scratch home, and a small host in Node that drives it.

::

    shim.install(home)  # The real OpenCode now loads it.

    host = shim.Host(home, project)
    context = host.prompt("How do we deploy?")
    host.reply("With Nomad.")
    host.dispose()
"""

import json
import re
from pathlib import Path

import psutil

from tests.harness.forks import OVMEM
from tests.harness.home import Home
from tests.harness.installs import ROOT


def install(home: Home, core=OVMEM, name=".config/opencode/plugins/ovmem.js", *, long_waits=True) -> Path:
    """Without ``long_waits`` the shim has its real limits, which a loaded machine may exceed."""
    source = (ROOT / "hooks/opencode.js").read_text(encoding="utf-8")
    if long_waits:
        source = re.sub("const WAIT_MS = .*", lambda line: line[0].replace("_000", "0_000"), source)
    return home.write(
        name, source.replace("const CORE = null", f"const CORE = {json.dumps(core, default=str)}")
    )


def running_in(home: Home) -> list[psutil.Process]:
    """The processes, whoever started them, that have this home."""
    found = psutil.process_iter(["environ"])
    return [process for process in found if (process.info["environ"] or {}).get("HOME") == str(home.path)]


class Host:
    """Each method is a call of shim_host.mjs, and ends when the shim's hooks have."""

    def __init__(self, home: Home, cwd: Path, core=OVMEM, *, long_waits=True):
        shim = install(home, core, "ovmem.mjs", long_waits=long_waits)
        command = ["node", Path(__file__).with_name("shim_host.mjs"), shim]
        self.node = home.serve(cwd, command=command, initialize=False)
        self.tools()  # Answered once the shim has loaded.

    def __getattr__(self, method: str):
        def call(*arguments):
            reply = self.node.request(method, {"arguments": arguments})
            assert "error" not in reply, reply
            return reply["result"]

        return call
