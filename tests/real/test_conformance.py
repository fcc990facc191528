"""The official MCP conformance suite, against the HTTP gateway with its fixtures behind the relay."""

import json

import pytest

from tests.harness.conformance_fixtures import Fixtures
from tests.harness.gateway import wait_until
from tests.harness.http_gateway import HttpGateway
from tests.harness.mcp_tools import adding_token, npm_tool

pytestmark = pytest.mark.real

# They need the server's own half of 2026-07-28, and the stand-in behind the relay speaks an older version.
NOT_APPLICABLE = ("input-required-result-", "tasks-")
UNMET = {
    "sep-2575-server-declares-prompts-in-discover",  # They are forwarded, but not declared.
    "sep-2575-server-rejects-undeclared-capability",  # These two need a tool that asks for sampling.
    "sep-2575-missing-capability-http-400",
    "sep-2575-server-sends-tools-list-changed-on-subscription",  # It needs a tool that changes the list.
}


@pytest.fixture
def run_suite(home, project, server, tmp_path):
    """Gives each scenario's checks, by its name."""
    server.mcp = Fixtures(server)
    gateway, results = HttpGateway(home), tmp_path / "results"
    wait_until(lambda: "test_simple_text" in gateway.session(project).tools(), every_s=0.2)

    def run(suite, *options):
        with adding_token(gateway, project) as port:
            target = ["--url", f"http://127.0.0.1:{port}/mcp", "--output-dir", results]
            home.run("server", *target, *options, command=npm_tool(suite))
        files = results.glob("*/checks.json")
        return {file.parent.name.removeprefix("server-"): json.loads(file.read_bytes()) for file in files}

    return run


def unmet(scenarios):
    checks = [check for checks in scenarios for check in checks]
    return {check["id"]: check for check in checks if check["status"] in ("FAILURE", "WARNING")}


def test_every_server_scenario_passes(run_suite):
    scenarios = run_suite("conformance", "--suite", "all")

    assert unmet(scenarios.values()) == {} and len(scenarios) == 32


def test_the_scenarios_of_2026_07_28_pass_as_far_as_they_apply(run_suite):
    scenarios = run_suite("conformance-next", "--requirements", "2026-07-28")

    applicable = [checks for name, checks in scenarios.items() if not name.startswith(NOT_APPLICABLE)]
    assert unmet(applicable).keys() == UNMET and len(applicable) == 26
