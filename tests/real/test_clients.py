"""Other MCP clients, over both transports."""

import json
import sys

import pytest

from tests.harness import forks
from tests.harness.forks import OVMEM
from tests.harness.hosts import Claude
from tests.harness.http_gateway import HttpGateway
from tests.harness.installs import ROOT
from tests.harness.mcp_tools import npm_tool, old_sdk_python
from tests.harness.standin_mcp import STATELESS

pytestmark = pytest.mark.real

FACT = "The staging database listens on port 6543."


@pytest.mark.parametrize("transport", ["stdio", "http"])
@pytest.mark.parametrize(
    ("major", "mode", "protocol"),
    [
        ("1", "legacy", None),
        ("2", "legacy", "2025-11-25"),
        ("2", "auto", STATELESS),
        ("2", STATELESS, STATELESS),
    ],
)
def test_the_python_sdk_stores_recalls_and_calls_the_servers_tools(
    home, project, server, major, mode, protocol, transport
):
    target = [*forks.command(home.env), "serve"]
    if transport == "http":
        gateway = HttpGateway(home)
        target = [gateway.url(project), gateway.authorization]
    python = old_sdk_python() if major == "1" else sys.executable

    done = home.run(
        mode, transport, *target, cwd=project, command=[python, ROOT / "tests/harness/sdk_client.py"]
    )

    assert done.returncode == 0, done.stderr
    got = json.loads(done.stdout)
    assert got["version"].startswith(f"{major}.") and got["protocol"] == protocol
    assert FACT in got["recalled"] and got["echoed"] == "Đ 项目 🎉" and got["progress"] == [1, 2]
    assert {"memory_recall", "echo"} <= set(got["tools"])


@pytest.mark.parametrize("transport", ["stdio", "http"])
def test_the_inspector_finds_the_schemas_portable_and_calls_a_tool(home, project, transport):
    entry = {"command": OVMEM[0], "args": [*OVMEM[1:], "serve"], "env": home.env}
    if transport == "http":
        gateway = HttpGateway(home)
        entry = {
            "type": "http",
            "url": gateway.url(project),
            "headers": {"Authorization": gateway.authorization},
        }
    config = home.write("mcp.json", {"mcpServers": {"memory": entry}})

    def inspect(*options):
        target = ["--cli", "--config", config, "--server", "memory", "--method"]
        done = home.run(*target, *options, cwd=project, command=npm_tool("mcp-inspector"))
        assert done.returncode == 0, done.stdout + done.stderr
        return json.loads(done.stdout)

    assert "memory_store" in [tool["name"] for tool in inspect("tools/list", "--strict")["tools"]]
    inspect("tools/call", "--tool-name", "memory_store", "--tool-arg", f"text={FACT}")
    assert FACT in home.run("list", cwd=project).stdout


def test_claude_code_and_opencode_work_as_plain_http_clients(home, project, messages_api, opencode):
    gateway, claude = HttpGateway(home), Claude(home, messages_api, plugin=None)
    entry = {"url": gateway.url(project), "headers": {"Authorization": gateway.authorization}}
    config = home.write("mcp.json", {"mcpServers": {"memory": entry | {"type": "http"}}})
    opencode.configure(mcp={"memory": entry | {"type": "remote"}})
    messages_api.scripts["store"] = [{"tool": "mcp__memory__memory_store", "input": {"text": FACT}}]
    messages_api.scripts["list"] = [{"tool": "memory_memory_list", "input": {}}]

    claude.ask("[[store]]", "mcp__memory", "--mcp-config", config)

    assert FACT in opencode.ask("[[list]]")
