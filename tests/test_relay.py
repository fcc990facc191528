"""Forwarding, from stdio to the server's /mcp and back."""

import json
import signal
import threading

import pytest

from ovmem.config import ids
from tests.harness import faults
from tests.harness.gateway import wait_until

KEY = "made-up-key-0123456789"
LIST_CHANGED = "notifications/tools/list_changed"


def call(tool, **arguments):
    return "tools/call", {"name": tool, "arguments": arguments}


def answers(gateway, id):
    return [message for message in gateway.messages if message.get("id") == id]


@pytest.mark.parametrize("sse", [True, False])
def test_sixteen_megabytes_go_through_unchanged(home, start_standin, sse):
    home.connect(start_standin(sse=sse))
    text = "0123456789abcde\n" * (1 << 20)

    assert home.serve().text("echo", text=text) == text


@pytest.mark.parametrize("env", [{"PYTHONIOENCODING": "cp1252"}, {"LC_ALL": "C"}])
def test_any_text_round_trips_in_any_locale(home, server, env):
    text = "Đ 项目 🎉 \u2028 \u2029 \x85 \r\n \x00"

    assert home.serve(env=env).text("echo", text=text) == text


def test_the_servers_tools_are_announced_then_remembered_for_the_next_start(home, server):
    first = home.serve()
    assert "echo" not in first.tools()
    first.notification(LIST_CHANGED)
    assert {"echo", "memory_recall"} <= set(first.tools())
    assert "hook" not in first.tools()

    server.inject(faults.hang, times=None)
    assert home.serve().tools() == first.tools()


def test_another_servers_tools_are_not_listed(home, server, start_standin):
    first = home.serve()
    wait_until(lambda: "echo" in first.tools())
    other = start_standin()
    other.stop()
    home.connect(other)

    assert "echo" not in home.serve().tools()


def test_a_server_that_is_down_at_start_is_named_and_then_picked_up(home, server):
    server.stop()
    gateway = home.serve()
    gateway.tools()

    error = gateway.call("echo", text="hi")["error"]
    assert error["code"] == -32001
    assert server.url in error["message"] and "refused" in error["message"]

    server.start()
    gateway.notification(LIST_CHANGED)
    assert gateway.text("echo", text="hi") == "hi"


def test_a_forgotten_session_costs_one_handshake_for_five_calls(home, start_standin):
    server = start_standin(session_ids=True)
    home.connect(server)
    gateway = home.serve()
    wait_until(lambda: "echo" in gateway.tools())
    server.mcp.session_ids.clear()

    ids = [gateway.begin(*call("echo", text=str(n))) for n in range(5)]

    assert [gateway.reply(id)["result"]["content"][0]["text"] for id in ids] == list("01234")
    assert len(server.seen("initialize")) == 2
    assert len(server.mcp.calls) == 5


def test_later_requests_carry_the_version_that_the_server_picked(home, start_standin):
    server = start_standin(protocol="2025-06-18")
    home.connect(server)

    home.serve().text("echo", text="hi")

    assert server.seen("initialize")[0].json["params"]["protocolVersion"] == "2025-11-25"
    assert server.seen("tools/call")[0].headers["MCP-Protocol-Version"] == "2025-06-18"


HTML = {"Content-Type": "text/html"}
SSE = {"Content-Type": "text/event-stream"}


@pytest.mark.parametrize(
    ("fault", "code", "words"),
    [
        (faults.status(400), -32002, "invalid"),
        (faults.status(403), -32001, "role"),
        (faults.status(404), -32002, "ovcli.conf"),
        (faults.status(406), -32002, "Accept"),
        (faults.status(429, headers={"Retry-After": "7"}), -32002, "7 s"),
        (faults.status(500), -32002, "HTTP 500"),
        (faults.status(502, "<html>Bad gateway</html>", HTML), -32002, "proxy"),
        (faults.status(200, "<!doctype html><title>Sign in</title>", HTML), -32003, "HTML page"),
        (faults.status(200, ""), -32003, "empty"),
        (faults.status(200, {"hello": "world"}), -32003, "not JSON-RPC"),
        (faults.status(200, {"jsonrpc": "2.0", "id": "other", "result": {}}), -32003, "not the answer"),
        (faults.status(200, ": ping\n\n", SSE), -32001, "no result"),
        (faults.status(200, "data: nonsense\n\n", SSE), -32003, "not JSON-RPC"),
        (faults.reset, -32001, "broke"),
        (faults.lose_reply, -32001, "may have been carried out"),
    ],
)
def test_a_failure_is_one_error_that_names_its_cause_and_is_not_resent(gateway, server, fault, code, words):
    server.inject(fault, on="tools/call")

    error = gateway.reply(gateway.begin(*call("remember", messages=[]), id="mine"))["error"]

    assert (error["code"], words in error["message"]) == (code, True), error
    assert gateway.text("echo", text="still here") == "still here"
    assert len(answers(gateway, "mine")) == 1
    assert len(server.seen("tools/call")) == 2


@pytest.mark.parametrize("status", [200, 401, 500])
def test_no_message_holds_the_key_even_when_the_server_quotes_it(home, start_standin, status):
    server = start_standin(key=KEY)
    home.connect(server)
    body = {"jsonrpc": "2.0", "id": None, "error": {"code": -32001, "message": f"Bad key {KEY}"}}
    server.inject(faults.status(status, body), on="tools/call", times=None)

    reply = home.serve().call("echo")

    assert "Bad key" in reply["error"]["message"] and KEY not in json.dumps(reply)


@pytest.mark.parametrize("fault", [faults.hang, faults.drip])
def test_a_timeout_has_its_own_code_and_names_its_setting(home, server, fault):
    home.connect(server, mcpToolCallTimeoutMs=1000)
    server.inject(fault, on="tools/call")

    error = home.serve().call("echo")["error"]

    assert error["code"] == -32004 and "mcpToolCallTimeoutMs" in error["message"]


def test_a_long_call_outlasts_timeout_ms_and_holds_up_no_quick_one(home, server):
    home.connect(server, timeoutMs=1000)
    gateway = home.serve()
    server.inject(faults.hold(go := threading.Event()), on=lambda r: b'"slow"' in r.body, times=None)
    slow = [gateway.begin(*call("slow", seconds=1.2)) for _ in range(40)]

    assert gateway.text("echo", text="quick") == "quick"
    assert not any(answers(gateway, id) for id in slow)
    go.set()
    assert all("result" in gateway.reply(id) for id in slow)


def test_progress_is_streamed_and_a_cancellation_closes_the_request(gateway, server):
    method, params = call("slow", seconds=600)
    id = gateway.begin(method, params | {"_meta": {"progressToken": "p"}})
    assert gateway.notification("notifications/progress")["params"]["progressToken"] == "p"

    gateway.notify("notifications/cancelled", {"requestId": id})

    wait_until(lambda: server.seen("tools/call")[0].closed)
    assert gateway.close() == 0
    assert not answers(gateway, id)


@pytest.mark.parametrize(
    ("line", "id", "code"),
    [
        (b"not JSON", None, -32700),
        (b'{"jsonrpc":"2.0","id":1,"method":"\xff"}', None, -32700),
        (b'{"jsonrpc":"2.0","id":NaN,"method":"ping"}', None, -32700),
        (b"[" * 100_000, None, -32700),
        (b'[{"jsonrpc":"2.0","id":1,"method":"ping"}]', None, -32600),
        (b'{"id":1,"method":"ping"}', None, -32600),
        (b'{"jsonrpc":"2.0","id":{},"method":"ping"}', None, -32600),
        (b'{"jsonrpc":"2.0","id":"x","method":"ping","params":3}', "x", -32600),
        (b'{"jsonrpc":"2.0","id":"x","method":"tools/call","params":{"name":[1]}}', "x", -32602),
        (b'{"jsonrpc":"2.0","id":"x","method":"server/discover"}', "x", -32602),
        (b" " + b"x" * (65 << 20), None, -32600),
    ],
    ids=lambda value: str(value)[:40],
)
def test_a_bad_line_gets_its_error_and_harms_nothing(gateway, line, id, code):
    gateway.send_line(line)

    assert gateway.reply(id)["error"]["code"] == code
    assert gateway.text("echo", text="fine") == "fine"


def test_calls_past_the_limit_are_refused_while_hooks_still_run(gateway, server):
    ids = [gateway.begin(*call("slow", seconds=600)) for _ in range(257)]

    assert "256 calls are in flight" in gateway.reply(ids[-1])["error"]["message"]
    assert gateway.hook("PreToolUse") == {}


def test_a_forwarded_remember_is_masked(gateway, server):
    token = "ghp_" + "a1B2" * 9

    gateway.text("remember", messages=[{"role": "user", "content": f"CI uses {token}"}])

    assert "CI uses" in str(server.mcp.calls) and token not in str(server.mcp.calls)


def test_the_first_hook_decides_the_project_of_forwarded_calls(home, server, project):
    gateway = home.serve()
    gateway.text("echo")
    gateway.recall("hello there", cwd=project)
    gateway.recall("hello again", cwd=home.project("blog"))
    gateway.text("echo")

    peers = [request.headers["X-OpenViking-Actor-Peer"] for request in server.seen("tools/call")]
    assert peers == [ids.from_path(str(home.path)), "example.com-acme-shop"]


def test_calls_in_flight_are_answered_when_the_input_ends(home, start_standin):
    server = start_standin(session_ids=True)
    home.connect(server)
    gateway = home.serve(patch="from ovmem.serve import core; core.LAST_CALLS_S = 6")
    gateway.text("echo")
    quick, endless = gateway.begin(*call("slow", seconds=0.2)), gateway.begin(*call("slow", seconds=600))

    assert gateway.close() == 0
    assert "result" in gateway.reply(quick) and "error" in gateway.reply(endless)
    wait_until(lambda: server.seen(lambda request: request.method == "DELETE"))


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_ends_the_gateway_while_stdin_is_open(gateway, number):
    gateway.text("echo")

    gateway.process.send_signal(number)

    assert gateway.process.wait(10) == 128 + number
    assert gateway.stderr == ""


def test_broken_settings_fail_calls_but_not_the_handshake_and_mend_without_a_restart(home, server):
    home.write(".openviking/ovcli.conf", '{\n"url": "x",,\n}')
    gateway = home.serve()

    assert "memory_recall" in gateway.tools()
    message = gateway.call("echo")["error"]["message"]
    assert "ovcli.conf" in message and "line 2" in message

    home.connect(server)
    assert gateway.text("echo", text="mended") == "mended"


def test_with_no_server_an_unknown_tool_is_an_error(home):
    gateway = home.serve()

    assert gateway.call("find", query="x")["error"]["code"] == -32602
    assert gateway.request("resources/list")["error"]["code"] == -32601
