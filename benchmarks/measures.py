"""One generator for each row of the speed table.

Each sets up, then yields one sample whenever it is asked, so that the plugins can be measured in turn.
Each also checks that the work was done: a plugin that fails quickly must not look fast.
"""

import itertools
import subprocess
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from statistics import median

from benchmarks import processes
from benchmarks.corpus import filler
from benchmarks.instant import FACTS, Instant
from benchmarks.plugins import Ours, Plugin, Session
from tests.harness.gateway import wait_until

Samples = Iterator[float]
REPLY = filler(150, seed=0)
MOST_OF_ONE_SESSION = 10  # Or one long session would be all the samples.
FILING_S = 0.4  # By then a turn is filed and delivered.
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


def recalling_session(plugin: Plugin) -> Session:
    session = warm_session(plugin)
    assert FACTS[0].claim in session.prompt(FACTS[0].question), f"{plugin.name} does not recall"
    return session


def prompt_hook(plugin: Plugin, server) -> Samples:
    session = recalling_session(plugin)
    for prompts in itertools.cycle(plugin.past.prompts):
        session.transcript = plugin.transcript()  # As after /clear.
        session.hook("SessionStart", source="clear")
        for prompt in prompts[:MOST_OF_ONE_SESSION]:
            took_ms, _ = timed(session.prompt, prompt)
            session.write(prompt, REPLY)
            if isinstance(plugin, Ours):  # What a later prompt is given depends on the turns before it.
                session.stop(REPLY)
                time.sleep(FILING_S)
            yield took_ms


def eight_prompts(plugin: Plugin, server) -> Samples:
    sessions = [recalling_session(plugin), *(Session(plugin) for _ in range(7))]
    prompts = itertools.cycle(itertools.chain(*plugin.past.prompts))
    with ThreadPoolExecutor(8) as pool:
        while True:
            processes.wait_until_quiet(plugin.home.path)
            jobs = [pool.submit(timed, session.prompt, next(prompts)) for session in sessions]
            yield max(job.result()[0] for job in jobs)


def prompt_during_an_import(plugin: Plugin, server) -> Samples:
    """Upstream imports nothing, and its prompts are timed on a quiet machine."""
    samples = prompt_hook(plugin, server)
    next(samples)
    if not isinstance(plugin, Ours):
        yield from samples
    plugin.past.write(plugin.home, plugin.home.project("blog"))
    command, taken = [*plugin.launcher, "import", "--all", "--local"], []
    with subprocess.Popen(
        command, env=plugin.home.env, cwd=plugin.project, stdout=subprocess.DEVNULL
    ) as importer:
        while importer.poll() is None:
            taken.append(next(samples))
    assert importer.returncode == 0 and len(taken) >= 3
    plugin.kill()
    yield from itertools.repeat(median(taken))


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
        processes.wait_until_ended(plugin.home.path)
        assert server.session(session.server_session)["commit_count"], f"{plugin.name} did not commit"
        yield processes.cpu_ms(plugin.home.path) - before_ms


def start(plugin: Plugin, server: Instant, *, forward: bool = True, beside: bool = False) -> Samples:
    first_ever = warm_session(plugin).gateway if beside else plugin.serve()
    wait_until(lambda: "echo" in first_ever.tools())
    while True:
        if not beside:
            plugin.kill()
        started = time.perf_counter()
        gateway = plugin.serve()
        assert "echo" in gateway.tools()
        assert not forward or gateway.text("echo", text="hello") == "hello"
        took_ms = 1000 * (time.perf_counter() - started)
        gateway.close() if beside else plugin.kill()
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


def eight_sessions(plugin: Plugin, server: Instant) -> None:
    sessions = [Session(plugin) for _ in range(8)]
    for turns, fact in enumerate(FACTS[:2], 1):
        for session in sessions:
            session.turn(fact.question, REPLY)
            assert session.gateway.text("echo", text="hello") == "hello"
        for session in sessions:
            delivered(session, server, 2 * turns)
        plugin.wait_until_warm()
    time.sleep(AFTERMATH_S)


def memory_of_eight_sessions(plugin: Plugin, server: Instant) -> Samples:
    eight_sessions(plugin, server)
    yield from itertools.repeat(processes.shared_memory_mb(plugin.home.path))


def idle_requests(plugin: Plugin, server: Instant) -> Samples:
    """In the minute that begins five seconds after the last turn."""
    eight_sessions(plugin, server)
    time.sleep(5 - AFTERMATH_S)
    before = server.requests()
    time.sleep(60)
    yield from itertools.repeat(float(server.requests() - before))


def recall_command(plugin: Ours, server: Instant) -> Samples:
    warm_session(plugin)
    for fact in FACTS:
        took_ms, printed = timed(plugin.run, [*plugin.launcher, "recall", fact.question], {})
        assert fact.claim in printed, printed
        yield took_ms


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
