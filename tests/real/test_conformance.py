"""The official MCP conformance suite, against the HTTP gateway with its fixtures behind the relay."""

import json

import pytest

from tests.harness.conformance_fixtures import Fixtures
from tests.harness.gateway import wait_until
from tests.harness.http_gateway import HttpGateway
from tests.harness.mcp_tools import adding_token, npm_tool

pytestmark = pytest.mark.real


def test_every_server_scenario_passes(home, project, server, tmp_path):
    server.mcp = Fixtures(server)
    gateway, results = HttpGateway(home), tmp_path / "results"
    wait_until(lambda: "test_simple_text" in gateway.session(project).tools(), every_s=0.2)

    with adding_token(gateway) as port:
        options = ["--url", gateway.url(project, port), "--suite", "all", "--output-dir", results]
        done = home.run("server", *options, command=npm_tool("conformance"))

    scenarios = [json.loads(file.read_bytes()) for file in results.glob("*/checks.json")]
    unmet = {
        check["id"] for checks in scenarios for check in checks if check["status"] in ("FAILURE", "WARNING")
    }
    assert not unmet, done.stdout
    assert done.returncode == 0 and len(scenarios) == 32, done.stdout + done.stderr
