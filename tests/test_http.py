"""The gateway over streamable HTTP."""

import json
import signal
import stat
from concurrent.futures import ThreadPoolExecutor

import anyio
import httpx
import psutil
import pytest

from ovmem.app import open_app
from ovmem.serve import http_sessions
from ovmem.serve.http_guard import HttpError
from tests.harness.gateway import DEADLINE_S, wait_until
from tests.harness.home import Home
from tests.harness.http_gateway import INITIALIZE, HttpGateway, messages_of
from tests.harness.standin import StandIn

KEY = "made-up-key-of-the-server"


@pytest.fixture(scope="module")
def server():
    with StandIn(key=KEY) as server:
        yield server


@pytest.fixture(scope="module")
def shared_home(tmp_path_factory, server):
    with Home(tmp_path_factory.mktemp("http")) as home:
        home.connect(server)
        yield home


@pytest.fixture(scope="module")
def web(shared_home):
    return HttpGateway(shared_home)


@pytest.fixture(scope="module")
def shop(shared_home):
    return shared_home.project("Đ 项目 & shop", origin="git@example.com:acme/shop.git")


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Authorization": ""}, 401),
        ({"Authorization": "Bearer wrong"}, 401),
        ({"Authorization": f"Bearer {KEY}"}, 401),
        ({"Authorization": "Bearer é".encode()}, 401),
        ({"Origin": "https://example.com"}, 403),
        ({"Origin": "http://localhost.example.com"}, 403),
        ({"Origin": "null"}, 403),
        ({"Host": "example.com"}, 403),
        ({"Origin": "http://localhost:6274", "Host": "LOCALHOST:1934"}, 200),
    ],
)
def test_only_a_local_client_with_the_token_is_served(web, shop, headers, status):
    assert web.http.post(web.url(shop), json=INITIALIZE, headers=headers).status_code == status


@pytest.mark.parametrize("method", ["POST", "GET", "DELETE"])
def test_a_session_id_is_no_substitute_for_the_token(web, shop, method):
    session = web.session(shop)

    refusal = httpx.request(method, session.url, headers=session.headers, trust_env=False)

    assert (refusal.status_code, refusal.headers["WWW-Authenticate"]) == (401, "Bearer")
    assert "result" in session.request("ping")


@pytest.mark.parametrize("body", [b" " * (5 << 20), [b" " * (1 << 20)] * 5], ids=["declared", "chunked"])
def test_an_oversized_body_is_refused(web, shop, body):
    refusal = web.http.post(web.url(shop), content=body)

    assert refusal.status_code == 413 and "4 MB" in refusal.text


@pytest.mark.parametrize(("body", "code"), [(b"not JSON", -32700), (b"[]", -32600), (b"\xff", -32700)])
def test_a_malformed_message_is_named(web, shop, body, code):
    refusal = web.http.post(web.url(shop), content=body)

    assert (refusal.status_code, refusal.json()["error"]["code"]) == (400, code)


@pytest.mark.parametrize("query", ["", "?project=.", "?project=/no/such/folder", "?project=/a%00b"])
def test_a_client_must_name_its_project(web, query):
    refusal = web.http.post(f"http://127.0.0.1:{web.port}/mcp{query}", json=INITIALIZE)

    assert refusal.status_code == 400 and "?project=" in refusal.text


def test_each_client_has_the_memory_and_peer_of_its_own_project(web, shop, shared_home, server):
    here, there = web.session(shop), web.session(shared_home.project("blog"))

    here.text("memory_store", text="The staging database listens on port 6543.")
    there.text("echo", text="from the blog")

    assert "6543" in here.text("memory_recall", query="staging database port")
    assert "6543" not in there.text("memory_recall", query="staging database port")
    assert server.seen("tools/call")[-1].headers["X-OpenViking-Actor-Peer"] == "example.com-acme-blog"


def test_fifty_clients_at_once_each_get_their_own_answers(web, shop):
    def converse(number):
        session = web.session(shop)  # Every session uses the same request ids.
        return [session.text("echo", text=f"{number} {turn}") for turn in range(5)]

    with ThreadPoolExecutor(50) as clients:
        heard = list(clients.map(converse, range(50)))

    assert heard == [[f"{number} {turn}" for turn in range(5)] for number in range(50)]


def test_the_hook_tool_is_not_served(web, shop, shared_home, server):
    transcript = shared_home.transcript(shop)
    transcript.turn("A private remark.")

    reply = web.session(shop).call("hook", hook_event_name="Stop", **transcript.fields)

    assert reply["error"]["code"] == -32602
    assert shared_home.files_holding("A private remark.") == []
    assert "hook" not in [name for name, _ in server.mcp.calls]


def test_the_servers_key_is_never_revealed_and_our_token_never_sent(web, shop, server):
    session, uri = web.session(shop), server.add_memory(f"The key is {KEY}.")

    assert session.text("read", uris=[uri]) == "The key is [hidden]."
    assert KEY not in session.text("memory_health") + web.banner
    assert not any(web.authorization in str(request.headers) for request in server.requests)


def test_progress_is_streamed_before_the_answer(web, shop):
    params = {"name": "slow", "arguments": {"steps": 2}, "_meta": {"progressToken": "p"}}

    *progress, answer = messages_of(web.session(shop).post("tools/call", params, id=1))

    assert [message["params"]["progress"] for message in progress] == [1, 2]
    assert answer["id"] == 1 and "result" in answer


def test_a_client_that_takes_only_json_gets_only_the_answer(web, shop):
    session = web.session(shop)
    session.headers["Accept"] = "application/json"

    reply = session.post("tools/call", {"name": "slow", "_meta": {"progressToken": "p"}}, id=1)

    assert reply.json()["result"]["content"][0]["text"] == "done"


def test_a_cancelled_call_ends_its_stream_and_the_servers(web, shop, server):
    session = web.session(shop)
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(
            session.post, "tools/call", {"name": "slow", "arguments": {"seconds": 601}}, id=7
        )
        [request] = wait_until(lambda: server.seen(lambda request: b'"seconds":601' in request.body))

        assert session.post("ping", id=7).status_code == 400
        assert session.post("notifications/cancelled", {"requestId": 7}).status_code == 202
        assert messages_of(waiting.result()) == []
    assert wait_until(lambda: request.closed)


def test_an_ended_or_unknown_session_and_an_unknown_version_are_refused(web, shop):
    session, other = web.session(shop), web.session(shop)
    other.headers["MCP-Protocol-Version"] = "1999-01-01"

    assert web.http.delete(session.url, headers=session.headers).status_code == 200
    assert session.post("ping", id=1).status_code == 404
    assert other.post("ping", id=1).status_code == 400
    assert web.http.post(session.url, json={"jsonrpc": "2.0", "id": 1, "method": "ping"}).status_code == 400


def test_the_longest_idle_session_gives_way_but_not_one_that_listens(web, shop):
    listening, idle = web.session(shop), web.session(shop)
    with web.http.stream("GET", listening.url, headers=listening.headers):
        newest = [web.session(shop) for _ in range(http_sessions.MAX_SESSIONS)][-1]

        assert [each.post("ping", id=1).status_code for each in (listening, idle, newest)] == [200, 404, 200]


def test_a_session_that_stays_idle_is_ended(home, project, monkeypatch):
    monkeypatch.setattr(http_sessions, "MAX_IDLE_S", 0.01)

    async def idle():
        async with open_app(home.env) as app, anyio.create_task_group() as tasks:
            sessions = http_sessions.HttpSessions(app)
            session = sessions.open(str(project))
            tasks.start_soon(sessions.end_idle)
            with pytest.raises(HttpError, match="has ended"), anyio.fail_after(DEADLINE_S):
                while sessions.get(session.id):
                    await anyio.sleep(0.05)
            tasks.cancel_scope.cancel()

    anyio.run(idle)


def test_a_listening_client_hears_when_the_tools_change(home, project, server):
    session = HttpGateway(home).session(project)
    assert "echo" not in session.tools()

    with session.http.stream("GET", session.url, headers=session.headers) as stream:
        home.connect(server)
        notice = next(json.loads(line[5:]) for line in stream.iter_lines() if line.startswith("data:"))

    assert notice["method"] == "notifications/tools/list_changed"
    assert "echo" in session.tools()


def test_it_listens_on_loopback_and_a_taken_port_is_named(web, shared_home):
    sockets = psutil.Process(web.process.pid).net_connections()

    second = shared_home.run("serve", "--http", "--port", str(web.port))

    assert [each.laddr.ip for each in sockets if each.status == "LISTEN"] == ["127.0.0.1"]
    assert second.returncode == 1 and "--port" in second.stderr


def test_it_stops_quietly_with_a_client_attached_and_keeps_its_private_token(home, project):
    first = HttpGateway(home)
    session = first.session(project)

    with first.http.stream("GET", session.url, headers=session.headers):
        first.process.send_signal(signal.SIGINT)
        first.process.wait(30)
        assert first.process.stdout.read() == b""

    assert HttpGateway(home).authorization == first.authorization
    assert stat.S_IMODE(first.token_file.stat().st_mode) == 0o600


def test_an_emptied_token_file_opens_nothing(home):
    home.write(".openviking/ovmem/http-token", "\n")

    done = home.run("serve", "--http", "--port", "0")

    assert done.returncode == 1 and "http-token" in done.stderr
