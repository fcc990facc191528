"""MCP 2026-07-28, which has no ``initialize``, over both transports."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.harness.conformance_fixtures import Fixtures
from tests.harness.gateway import wait_until
from tests.harness.home import Home
from tests.harness.http_gateway import HttpGateway, messages_of
from tests.harness.standin import StandIn
from tests.harness.standin_mcp import STATELESS

PREFIX = "io.modelcontextprotocol/"
STAMP = {f"{PREFIX}protocolVersion": STATELESS, f"{PREFIX}clientCapabilities": {"elicitation": {}}}
LIST_CHANGED = "notifications/tools/list_changed"
TOOLS = {"toolsListChanged": True}


def stamped(**params):
    return params | {"_meta": STAMP | params.get("_meta", {})}


def call(tool, **arguments):
    return "tools/call", stamped(name=tool, arguments=arguments)


def subscription_of(message):
    return (message.get("params") or message["result"])["_meta"][f"{PREFIX}subscriptionId"]


def test_a_client_discovers_lists_and_calls_with_no_initialize(home, project):
    gateway = home.serve(cwd=project, initialize=False)

    offer = gateway.request("server/discover", stamped())["result"]
    listed = gateway.request("tools/list", stamped())["result"]
    stored = gateway.request(*call("memory_store", text="Staging listens on port 6543."))["result"]
    hooked = gateway.request(*call("hook", hook_event_name="PreToolUse", session_id="s"))["result"]
    future = gateway.request("tools/list", stamped(_meta={f"{PREFIX}protocolVersion": "2099-01-01"}))["error"]

    assert offer["supportedVersions"] == [STATELESS] and "memory_recall" in offer["instructions"]
    assert {(result["ttlMs"], result["cacheScope"]) for result in (offer, listed)} == {(0, "private")}
    for result in (offer, listed, stored, hooked):
        assert result["resultType"] == "complete" and not result.get("isError")
        assert result["_meta"][f"{PREFIX}serverInfo"]["name"] == "ovmem"
    assert (future["code"], future["data"]) == (-32022, {"supported": [STATELESS], "requested": "2099-01-01"})
    assert gateway.initialize()["result"]["instructions"] == offer["instructions"]


def test_a_change_of_tools_is_told_to_those_who_listen_for_it_even_if_they_start_late(home, server):
    gateway = home.serve(initialize=False)
    gateway.request("tools/list", stamped())
    wait_until(lambda: server.seen("tools/list"))

    gateway.begin("subscriptions/listen", stamped(notifications={"promptsListChanged": True}), "prompts")
    gateway.begin("subscriptions/listen", stamped(notifications={}), "cancelled")
    gateway.notify("notifications/cancelled", {"requestId": "cancelled"})
    gateway.begin("subscriptions/listen", stamped(notifications=TOOLS), "tools")
    gateway.notification(LIST_CHANGED)
    gateway.close()

    assert [subscription_of(gateway.reply(id)) for id in ("prompts", "tools")] == ["prompts", "tools"]
    granted = gateway.notifications("notifications/subscriptions/acknowledged")
    assert [notice["params"]["notifications"] for notice in granted] == [{}, {}, TOOLS]
    assert [subscription_of(notice) for notice in gateway.notifications(LIST_CHANGED)] == ["tools"]
    assert "cancelled" not in [message.get("id") for message in gateway.messages]


@pytest.mark.parametrize("protocol", ["2025-06-18", STATELESS])
def test_calls_are_forwarded_and_cancelled_whichever_version_the_server_speaks(home, start_standin, protocol):
    home.connect(start_standin(protocol=protocol))
    gateway = home.serve(initialize=False)
    progress = {"progressToken": "p"}

    slow = gateway.begin("tools/call", stamped(name="slow", arguments={"seconds": 600}, _meta=progress))
    gateway.notification("notifications/progress")
    gateway.notify("notifications/cancelled", {"requestId": slow})
    result = gateway.request(*call("echo", text="hi"))["result"]
    gateway.close()

    assert (result["resultType"], result["content"][0]["text"]) == ("complete", "hi")
    assert slow not in [message.get("id") for message in gateway.messages]


def test_an_older_servers_logs_come_only_when_asked_for(home, server):
    server.mcp = Fixtures(server)
    gateway = home.serve(initialize=False)

    gateway.request(*call("test_tool_with_logging"))
    assert gateway.notifications("notifications/message") == []
    gateway.request("tools/call", stamped(name="test_tool_with_logging", _meta={f"{PREFIX}logLevel": "info"}))
    assert len(gateway.notifications("notifications/message")) == 3


class Web:
    def __init__(self, home, server):
        self.home, self.server, self.gateway = home, server, HttpGateway(home)

    def stream(self, method, params, project=None, **headers):
        usual = {"MCP-Protocol-Version": STATELESS, "Mcp-Method": method, "Mcp-Name": params.get("name")}
        headers = usual | {name.replace("_", "-"): value for name, value in headers.items()}
        return self.gateway.http.stream(
            "POST",
            self.gateway.url(project or self.home.path),
            json={"jsonrpc": "2.0", "id": 1, "method": method, "params": params},
            headers={name: value for name, value in headers.items() if value},
        )

    def post(self, *request, **headers):
        with self.stream(*request, **headers) as response:
            response.read()
            return response

    def text(self, *request):
        return messages_of(self.post(*request))[-1]["result"]["content"][0]["text"]


@pytest.fixture(scope="module")
def web(tmp_path_factory):
    with StandIn(session_ids=True) as server, Home(tmp_path_factory.mktemp("web")) as home:
        home.connect(server)
        yield Web(home, server)


@pytest.mark.parametrize(
    ("request_", "headers", "status", "code"),
    [
        (call("echo"), {"Mcp_Name": "=?base64?ZWNobw==?="}, 200, None),
        (call("echo"), {"Mcp_Name": "read"}, 400, -32020),
        (call("echo"), {"Mcp_Method": None}, 400, -32020),
        (call("echo"), {"MCP_Protocol_Version": "2025-11-25"}, 400, -32020),
        (("tools/list", {}), {}, 400, -32602),
        (("x", stamped(_meta={f"{PREFIX}protocolVersion": "3"})), {"MCP_Protocol_Version": "3"}, 400, -32022),
        (("ping", stamped()), {}, 404, -32601),
        (call("hook"), {}, 200, -32602),
    ],
)
def test_over_http_the_headers_must_agree_with_the_message(web, request_, headers, status, code):
    response = web.post(*request_, **headers)

    answer = messages_of(response)[-1]
    assert (response.status_code, answer.get("error", {}).get("code"), answer["id"]) == (status, code, 1)
    assert "Mcp-Session-Id" not in response.headers


def test_over_http_clients_that_use_one_id_get_their_own_answers_and_projects(web, tmp_path):
    texts = [str(number) for number in range(8)]
    web.text(*call("memory_store", text="Staging listens on port 6543."))

    with ThreadPoolExecutor(len(texts)) as pool:
        assert list(pool.map(lambda text: web.text(*call("echo", text=text)), texts)) == texts
    assert "6543" in web.text(*call("memory_list"))
    assert "6543" not in web.text(*call("memory_list"), tmp_path)
    assert len(web.server.mcp.session_ids) <= 3  # One for each project, and the tool list's.


def test_over_http_hanging_up_cancels_the_call(web):
    params = stamped(name="slow", arguments={"seconds": 600}, _meta={"progressToken": "p"})

    with web.stream("tools/call", params) as stream:
        assert "notifications/progress" in next(stream.iter_lines())

    wait_until(lambda: web.server.seen("tools/call")[-1].closed)


def test_over_http_a_listening_client_hears_when_the_tools_change(home, start_standin):
    web = Web(home, start_standin())

    with web.stream("subscriptions/listen", stamped(notifications=TOOLS)) as stream:
        notices = (json.loads(line[5:]) for line in stream.iter_lines() if line.startswith("data:"))
        assert next(notices)["params"]["notifications"] == TOOLS
        home.connect(web.server)
        notice = next(notices)

    assert (notice["method"], subscription_of(notice)) == (LIST_CHANGED, 1)
