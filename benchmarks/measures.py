"""One generator for each row of the speed table.

Each sets up, then yields one sample whenever it is asked, so that the plugins can be measured in turn.
Each also checks that the work was done: a plugin that fails quickly must not look fast.
"""

import itertools
import time
from collections.abc import Callable, Iterator
from statistics import median

from benchmarks import processes
from benchmarks.corpus import Fact, filler
from benchmarks.instant import FACTS, Instant
from benchmarks.plugins import Plugin, Session
from tests.harness.gateway import wait_until

Samples = Iterator[float]
REPLY = filler(150, seed=0)
AFTERMATH_S = 1.0  # What a plugin does this soon after a turn counts as part of the turn.


def timed(action: Callable, *arguments, **keywords) -> tuple[float, object]:
    start = time.perf_counter()
    result = action(*arguments, **keywords)
    return 1000 * (time.perf_counter() - start), result


def warm_session(plugin: Plugin) -> Session:
    session = Session(plugin)
    session.prompt("Where did we leave off with the billing migration?")
    plugin.wait_until_warm()
    return session


def recall_hook(plugin: Plugin, server) -> Samples:
    plugin.home.env["OPENVIKING_RECALL_DEDUP_TURNS"] = "0"  # So that each prompt must get its own fact.
    session = warm_session(plugin)
    missed = 0
    for number, fact in enumerate(FACTS):
        took_ms, context = timed(session.prompt, fact.question)
        missed += fact.claim not in context
        assert missed <= 1 + number // 5, f"{plugin.name} does not recall: {context!r}"
        yield took_ms


def bulk(size: int) -> dict:
    """What most of a real transcript is: the host's system prompt and tool schemas."""
    return {"type": "api-request-shape", "shape": filler(size // 4, seed=0)[:size]}


def delivered(session: Session, server: Instant, messages: int) -> None:
    wait_until(lambda: server.session(session.server_session)["total_message_count"] >= messages, 120)
    session.plugin.wait_for_workers()
    assert server.session(session.server_session)["total_message_count"] == messages


def stop_hook(plugin: Plugin, server: Instant) -> Samples:
    session = warm_session(plugin)
    session.transcript.append(bulk(100_000))
    for turns, fact in enumerate(FACTS, 1):
        session.prompt(fact.question)
        session.write(fact.question, REPLY)
        took_ms, _ = timed(session.stop, REPLY)
        delivered(session, server, 2 * turns)
        processes.wait_until_quiet(plugin.home.path)
        yield took_ms


def turn_on_a_large_transcript(plugin: Plugin, server: Instant) -> Samples:
    session = warm_session(plugin)
    history, line = 500, bulk(400_000)
    for _ in range(history // 2):
        session.write("Go on with the billing migration.", REPLY)
        session.transcript.append(line)
    session.stop(REPLY)
    delivered(session, server, history)
    plugin.wait_until_warm()
    for turns, fact in enumerate(FACTS, 1):
        before_ms = processes.cpu_ms(plugin.home.path)
        session.turn(fact.question, REPLY)
        delivered(session, server, history + 2 * turns)
        time.sleep(AFTERMATH_S)
        yield processes.cpu_ms(plugin.home.path) - before_ms


def whole_session(plugin: Plugin, server: Instant) -> Samples:
    for turns in itertools.chain([1], itertools.repeat(50)):  # The first sample is only a warm-up.
        before_ms = processes.cpu_ms(plugin.home.path)
        session = Session(plugin)
        for number, fact in enumerate(FACTS[:turns], 1):
            session.turn(fact.question, REPLY)
            delivered(session, server, 2 * number)
            if number == 1:
                plugin.wait_until_warm()
        processes.wait_until_quiet(plugin.home.path)
        session.end()
        plugin.wait_for_workers()
        assert server.session(session.server_session)["commit_count"], f"{plugin.name} did not commit"
        used_ms = processes.cpu_ms(plugin.home.path) - before_ms
        # The next session has to load the model too. And a helper that ended later would count for another.
        plugin.kill()
        processes.wait_until_quiet(plugin.home.path)
        yield used_ms


def start(plugin: Plugin, server: Instant, *, forward: bool) -> Samples:
    with plugin.serve() as first_ever:
        wait_until(lambda: "echo" in first_ever.tools())
    while True:
        started = time.perf_counter()
        with plugin.serve() as gateway:
            assert "echo" in gateway.tools()
            assert not forward or gateway.text("echo", text="hello") == "hello"
            took_ms = 1000 * (time.perf_counter() - started)
        yield took_ms


def first_call_after_a_second(plugin: Plugin, server: Instant) -> Samples:
    """A host starts its servers long before the model calls a tool."""
    with plugin.serve() as first_ever:
        wait_until(lambda: "echo" in first_ever.tools())
    while True:
        started = time.perf_counter()
        with plugin.serve() as gateway:
            assert "echo" in gateway.tools()
            time.sleep(max(started + 1 - time.perf_counter(), 0))
            took_ms, text = timed(gateway.text, "echo", text="hello")
            assert text == "hello"
        plugin.kill()
        yield took_ms


def added_to_a_call(plugin: Plugin, server: Instant) -> Samples:
    gateway = warm_session(plugin).gateway
    params = {"name": "echo", "arguments": {"text": "hello"}}
    call = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}
    while True:
        direct = [timed(server.request, "POST", "/mcp", call) for _ in range(100)]
        relayed = [timed(gateway.text, "echo", text="hello") for _ in range(100)]
        assert all(b"hello" in reply for _, reply in direct) and all(text == "hello" for _, text in relayed)
        yield median(took_ms for took_ms, _ in relayed) - median(took_ms for took_ms, _ in direct)


def memory_after_calls(plugin: Plugin, server: Instant, *, helper: bool) -> Samples:
    session = warm_session(plugin)
    session.prompt(FACTS[0].question)
    for number in range(1000):
        assert session.gateway.text("echo", text=Fact(number).text) == Fact(number).text
    yield from itertools.repeat(processes.memory_mb(plugin.home.path, helper=helper))


def memory_of_eight_sessions(plugin: Plugin, server: Instant) -> Samples:
    sessions = [Session(plugin) for _ in range(8)]
    for turns, fact in enumerate(FACTS[:2], 1):
        for session in sessions:
            session.turn(fact.question, REPLY)
            assert session.gateway.text("echo", text="hello") == "hello"
        for session in sessions:
            delivered(session, server, 2 * turns)
        plugin.wait_until_warm()
    time.sleep(AFTERMATH_S)
    yield from itertools.repeat(processes.shared_memory_mb(plugin.home.path))


def status_line(plugin: Plugin, server: Instant) -> Samples:
    session = warm_session(plugin)
    session.turn(FACTS[0].question, REPLY)
    delivered(session, server, 2)
    payload = session.transcript.fields | {"model": {"id": "model", "display_name": "Model"}}
    while True:
        # The first run renews upstream's cached probe, if that has expired.
        took_ms, line = [timed(plugin.run, plugin.statusline, payload) for _ in range(2)][1]
        assert "✓" in line, line
        yield took_ms
