"""Input far past each limit, given to a gateway whose memory and CPU time are capped."""

import itertools
import json
import os

import pytest

from tests.harness.forks import OVMEM
from tests.harness.loopback import Reply

CAP_MB, CAP_S = 400, 30
MEGABYTE = b"x" * (1 << 20)
HUGE_MB = 640


@pytest.fixture
def capped(home, project, server):
    caps = f'ulimit -d {CAP_MB << 10} && ulimit -t {CAP_S} && exec "$@"'
    gateway = home.serve(cwd=project, command=["sh", "-c", caps, "sh", *OVMEM, "serve"])
    yield gateway
    assert gateway.text("echo", text="still here") == "still here"


def test_a_huge_line_on_stdin_is_refused(capped):
    capped.process.stdin.writelines(itertools.repeat(MEGABYTE, HUGE_MB))
    capped.send_line("")

    assert "over the limit of 64 MB" in capped.reply(None)["error"]["message"]


@pytest.mark.parametrize("content_type", ["application/json", "text/event-stream"])
def test_an_endless_reply_is_refused(capped, server, content_type):
    endless = itertools.chain([b"data: "], itertools.repeat(MEGABYTE))
    server.inject(lambda *_: Reply(200, endless, {"Content-Type": content_type}), on="tools/call")

    assert "is over 64 MB" in capped.call("echo", text="hello")["error"]["message"]


def test_a_huge_transcript_line_is_named_and_its_neighbours_are_kept(home, capped, server, transcript):
    transcript.user("before")
    os.truncate(transcript.path, HUGE_MB << 20)
    transcript.write(b"\n")
    transcript.user("after")

    capped.hook("Stop", **transcript.fields)
    answer = capped.hook("UserPromptSubmit", prompt="What next?", **transcript.fields)

    assert "a line over the limit of 64 MB" in answer["systemMessage"]
    assert home.run("sync").returncode == 0
    assert server.sessions[f"cc-{transcript.session_id}"].texts == ["before", "after"]


def test_a_memory_at_the_limit_is_stored_and_a_longer_one_refused(capped):
    longest = "tabs " * 19_999 + "final"

    id = capped.text("memory_store", text=longest).split()[2]
    refusal = capped.call("memory_store", text=longest * 100)["result"]

    assert longest in capped.text("memory_recall", query=id)
    assert refusal["isError"] and "at most 100,000 characters" in refusal["content"][0]["text"]


def test_a_huge_prompt_still_gets_its_memory(capped):
    capped.text("memory_store", text="The staging database listens on port 6543.")
    paste = "Traceback: line 7 of worker.py failed\n" * 300_000

    assert "6543" in capped.recall(f"Which port does the staging database listen on?\n{paste}")


@pytest.mark.parametrize("tool", ["echo", "remember"])
@pytest.mark.parametrize("depth", [250, 260, 1_000_000])
def test_deep_nesting_is_forwarded_or_named(capped, tool, depth):
    call = {"jsonrpc": "2.0", "id": 7, "method": "tools/call", "params": {"name": tool, "arguments": "HOLE"}}
    arguments = f'{{"text": "deep", "messages": [], "more": {"[" * depth}{"]" * depth}}}'
    capped.send_line(json.dumps(call).replace('"HOLE"', arguments))

    if depth < 256:
        assert "result" in capped.reply(7)
    else:
        assert "nested more than 256 deep" in capped.reply(7 if depth < 1000 else None)["error"]["message"]
