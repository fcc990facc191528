"""Keys, headers, redirects, proxies and TLS, alike for the relay and for recall."""

from contextlib import suppress

import pytest

from tests.harness import faults
from tests.harness.gateway import wait_until
from tests.harness.loopback import Reply, Socks
from tests.harness.standin_mcp import STATELESS

KEY = "made-up-key-0123456789"
FACT, QUESTION = "We deploy the shop with Nomad.", "How do we deploy the shop?"


def works(gateway):
    return gateway.text("echo", text="hi") == "hi" and FACT in gateway.text("memory_recall", query=QUESTION)


def error_of(gateway):
    """The relay's words, which recall must share."""
    message = gateway.call("echo")["error"]["message"]
    recall = gateway.call("memory_recall", query=QUESTION)["result"]
    assert recall["isError"] and message[-40:] in recall["content"][0]["text"]
    return message


@pytest.fixture
def serve(start_standin):
    def serve(**options):
        server = start_standin(**options)
        server.add_memory(FACT)
        return server

    return serve


def test_a_hosted_style_service_keeps_its_prefix_and_gets_only_bearer(home, serve):
    server = serve(key=KEY, auth="bearer", prefix="/openviking")
    home.ovcli(url=f"{server.url}/mcp/", api_key=KEY)

    assert works(home.serve())
    assert not any(request.headers["X-API-Key"] for request in server.requests)
    assert all(request.headers["User-Agent"].startswith("ovmem/") for request in server.requests)


def test_x_api_key_is_tried_once_after_a_401_and_then_remembered(home, serve, agent):
    server = serve(key=KEY, auth="x-api-key")
    home.connect(server)

    for _ in range(2):  # One request at a time: a gateway's first ones set out together.
        agent.portal.call(agent.app.context().backend.probe, 30)
    assert sum("Authorization" in r.headers and r.path != "/health" for r in server.requests) == 1
    assert works(home.serve())
    assert all(("Authorization" in r.headers) != ("X-API-Key" in r.headers) for r in server.requests)


def test_identity_headers_go_out_only_in_trusted_mode(home, serve):
    server = serve(key=KEY, mode="trusted")
    home.connect(server, agentId="robot")
    assert works(home.serve(env={"OPENVIKING_EXTRA_HEADERS": '{"X-Team": "blue"}'}))
    headers = server.requests[-1].headers
    assert (headers["X-OpenViking-User"], headers["X-OpenViking-Agent"], headers["X-Team"]) == (
        "alice",
        "robot",
        "blue",
    )

    home.connect(server, authMode="api_key")
    assert "account and user" in error_of(home.serve())


@pytest.mark.parametrize("version", ["0.5.2", "0.4.16"])
def test_a_wrong_key_is_named_by_its_source(home, serve, version):
    server = serve(key=KEY, version=version)

    message = error_of(home.serve(env={"OPENVIKING_URL": server.url, "OPENVIKING_API_KEY": "wrong-key-123"}))

    assert "OPENVIKING_API_KEY" in message and "wrong-key-123" not in message


def test_a_root_key_is_told_from_a_wrong_one(home, serve):
    server = serve(key=KEY)
    home.ovcli(url=server.url, api_key=server.root_key)

    assert "root key" in error_of(home.serve())


def test_a_files_key_is_withheld_from_another_origin_and_the_error_says_so(home, serve):
    other = serve(key=KEY)
    home.connect(serve(key=KEY))

    message = error_of(home.serve(env={"OPENVIKING_URL": other.url}))

    assert "ovcli.conf" in message
    assert not any(KEY in str(request.headers) for request in other.requests)


def test_a_redirect_is_followed_only_within_the_origin(home, serve):
    server, other = serve(key=KEY), serve()
    home.connect(server)
    gateway = home.serve()
    server.inject(faults.status(307, "", {"Location": "/mcp"}), on="tools/call")
    assert works(gateway)

    server.inject(faults.status(307, "", {"Location": f"{other.url}/mcp"}), times=None)
    assert other.url in error_of(gateway)
    assert not other.requests


@pytest.mark.parametrize("variable", ["SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "NODE_EXTRA_CA_CERTS"])
def test_a_private_ca_is_honoured_and_its_absence_is_named(home, serve, private_ca, variable):
    context, authority = private_ca
    home.connect(serve(tls=context))

    assert "TLS" in error_of(home.serve())
    assert works(home.serve(env={variable: str(authority)}))


def test_a_proxy_carries_requests_to_a_remote_server_but_never_to_loopback(home, serve):
    proxy = serve()
    home.connect(serve())
    env = {"HTTP_PROXY": proxy.url}
    assert works(home.serve(env=env))
    assert not proxy.requests

    proxy.inject(faults.status(502), times=None)
    home.ovcli(url="http://memory.invalid:1933")
    assert "502" in error_of(home.serve(env=env))
    assert {request.target.split("/")[2] for request in proxy.requests} == {"memory.invalid:1933"}


@pytest.mark.parametrize("scheme", ["socks5", "socks5h", "socks"])
def test_a_socks_proxy_carries_requests_and_resolves_the_name(home, serve, cleanup, scheme):
    proxy = cleanup.enter_context(Socks(serve()))
    home.ovcli(url="http://memory.invalid:1933")

    assert works(home.serve(env={"ALL_PROXY": f"{scheme}://127.0.0.1:{proxy.port}"}))
    assert set(proxy.asked) == {"memory.invalid"}


def test_a_408_on_an_idle_connection_is_not_taken_for_the_next_reply(home, serve):
    server = serve()
    home.connect(server)
    gateway = home.serve()
    assert works(gateway)

    for connection in {request.socket for request in server.requests}:
        with suppress(OSError):  # It has been closed already.
            connection.sendall(b"".join(Reply(408, b"Idle for too long", {"Connection": "close"}).wire()))

    assert works(gateway)


def test_a_blocked_search_and_batch_give_way_to_the_older_routes(home, serve, transcript):
    server = serve(key=KEY)
    server.blocked = ["/search/(find|grep)", "/batch", "/tasks"]
    home.connect(server)
    server.inject(faults.lose_reply, on=lambda request: request.json.get("content") == "Second.")
    for prompt in ("First.", "Second."):
        transcript.turn(prompt)

    home.hook("SessionEnd", **transcript.fields)

    assert home.run("sync").returncode == 0
    assert [session.texts for session in server.sessions.values()] == [["First.", "Second."]]
    assert works(home.serve())


def test_a_server_that_speaks_only_the_stateless_version_is_relayed_to(home, serve):
    server = serve(protocol=STATELESS)
    schema = {"type": "object", "properties": {"text": {"type": "string", "x-mcp-header": "Text"}}}
    server.mcp.tools["echo"] = server.mcp.tools["echo"] | {"inputSchema": schema}
    home.connect(server)
    gateway = home.serve()

    assert gateway.text("echo", text=" 项目\r\nX-Team: red") == " 项目\r\nX-Team: red"
    assert wait_until(lambda: "echo" in gateway.tools())
    assert gateway.request("prompts/list")["error"]["code"] == -32601


def test_the_relay_follows_a_server_from_one_version_to_the_other(home, serve):
    server = serve()
    home.connect(server)
    gateway = home.serve()

    for protocol in (None, STATELESS, None):
        server.mcp.protocol = protocol
        assert gateway.text("echo", text="hi") == "hi"

    assert len(server.mcp.calls) == 3


def test_a_result_that_asks_to_be_continued_is_continued_for_an_older_client(home, serve):
    def later(request, carry_out):
        result = {"resultType": "input_required", "requestState": "step-1"}
        return Reply.of({"jsonrpc": "2.0", "id": request.json["id"], "result": result})

    server = serve(protocol=STATELESS)
    server.inject(later, on="tools/call")
    home.connect(server)

    assert home.serve().text("echo", text="hi") == "hi"
    assert server.seen("tools/call")[-1].json["params"]["requestState"] == "step-1"
