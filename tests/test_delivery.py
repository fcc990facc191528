"""The outbox: nothing lost, nothing doubled, nothing out of order."""

import base64
import json
import random

import psutil
import pytest

from tests.harness import faults
from tests.harness.gateway import wait_until

WRITES = "/messages"
# The real program, with shorter waits for a late write and between attempts.
HASTY = """
from ovmem.delivery import courier, sender
sender.LATE_WRITE_S, sender.LATE_AFTER_ERROR_S = 1.5, 0.05
courier.MAX_BACKOFF_S = courier.DOUBT_POLL_S = courier.TASK_POLL_S = 0.1
"""


@pytest.fixture
def start(home, project, server):
    return lambda: home.serve(cwd=project, patch=HASTY)


@pytest.fixture
def sync(home):
    def sync(*options):
        done = home.run("sync", "--json", *options, patch=HASTY)
        return json.loads(done.stdout) | {"exit": done.returncode}

    return sync


def say(host, transcript, *prompts):
    for prompt in prompts:
        transcript.turn(prompt)
    assert host.hook("Stop", **transcript.fields) == {}


def held(server, transcript):
    session = server.sessions.get(f"cc-{transcript.session_id}")
    return session.texts if session else []


def committed(server, transcript):
    return held(server, transcript) and not server.sessions[f"cc-{transcript.session_id}"].live


def key_of(user):
    return ".".join(
        base64.urlsafe_b64encode(part.encode()).decode().strip("=") for part in ("acme", user, "s" * 30)
    )


def test_an_outage_over_the_end_and_five_starts_loses_nothing(home, server, start, transcript):
    server.stop()
    gateway = start()
    for prompt in "abc":
        say(gateway, transcript, prompt)
    gateway.kill()
    home.hook("SessionEnd", **transcript.fields)
    for _ in range(5):
        start().close()

    server.start()
    start().tools()

    wait_until(lambda: committed(server, transcript))
    assert held(server, transcript) == list("abc")


def test_the_next_start_commits_a_killed_session_but_not_a_live_one(home, project, server, start, transcript):
    live, killed, other = start(), start(), home.transcript(project)
    say(live, other, "still going")
    killed.hook("UserPromptSubmit", prompt="last words", **transcript.fields)
    transcript.user("last words")
    killed.kill()

    start().tools()

    wait_until(lambda: committed(server, transcript) and held(server, other))
    assert held(server, transcript) == ["last words"]
    assert not committed(server, other)


@pytest.mark.parametrize(
    "fault",
    [
        faults.status(429, headers={"Retry-After": "1"}),
        faults.status(500),
        faults.status(503),
        faults.status(401),
        faults.status(403),
        faults.status(200, "<html>Sign in</html>"),
        faults.status(404, "404 page not found"),
        faults.reset,
        faults.lose_reply,
    ],
)
def test_the_backlog_drains_in_order_in_the_same_session(server, start, transcript, fault):
    gateway = start()
    say(gateway, transcript, "a")
    wait_until(lambda: held(server, transcript))
    hits = server.inject(fault, on="/api/v1", times=None if fault is not faults.lose_reply else 1)
    say(gateway, transcript, "b", "c")
    wait_until(lambda: hits)
    say(gateway, transcript, "d")

    server.heal()

    wait_until(lambda: "d" in held(server, transcript))
    assert held(server, transcript) == list("abcd")


def test_a_write_that_lands_after_we_hung_up_is_not_sent_again(home, server, transcript, sync):
    home.connect(server, captureTimeoutMs=2000)
    on_the_way, waiting_long = [], "from ovmem.delivery import sender; sender.LATE_WRITE_S = 300"
    server.inject(lambda request, carry_out: on_the_way.append(carry_out) or request.wait(), on=WRITES)
    say(home, transcript, "a", "b")
    while not on_the_way:  # The time may run out before the write is sent.
        assert home.run("sync", patch=waiting_long).returncode == 1
    home.connect(server)
    say(gateway := home.serve(patch=waiting_long), transcript, "c")
    wait_until(lambda: len(server.seen("/grep")) >= 2)  # It found nothing, and has asked again.
    gateway.kill()

    [land] = on_the_way
    land()

    assert sync()["exit"] == 0
    assert held(server, transcript) == list("abc")


def test_a_kill_in_the_third_batch_doubles_nothing(server, start, transcript, sync):
    prompts = [f"m{number}" for number in range(252)]
    server.inject(faults.withhold_reply, on=lambda request: b'"m250"' in request.body)
    gateway = start()
    say(gateway, transcript, *prompts)
    wait_until(lambda: len(held(server, transcript)) == 252)
    gateway.kill()

    assert sync()["exit"] == 0
    assert held(server, transcript) == prompts and committed(server, transcript)


@pytest.mark.parametrize("status", [400, 413, 500])
def test_a_message_that_is_always_refused_is_set_aside_and_holds_up_no_other(
    home, server, transcript, sync, status
):
    server.inject(faults.status(status), on=lambda request: b'"m3"' in request.body, times=None)
    say(home, transcript, *(f"m{number}" for number in range(10)))

    report = sync()

    assert held(server, transcript) == [f"m{number}" for number in range(10) if number != 3]
    assert (report["exit"], report["set_aside"]) == (1, 1) and f"HTTP {status}" in str(report["problems"])
    server.heal()
    assert sync("--retry")["exit"] == 0 and held(server, transcript)[-1] == "m3"


def test_a_session_that_always_gets_404_holds_up_no_other(home, project, server, transcript, sync):
    other = home.transcript(project)
    server.inject(faults.status(404), on=transcript.session_id + WRITES, times=None)
    say(home, transcript, "stuck")
    say(home, other, "fine")

    assert sync()["set_aside"] == 1
    assert held(server, other) == ["fine"]
    assert sync("--discard")["exit"] == 0


def test_retry_after_is_honoured_across_processes(home, server, transcript, sync):
    server.inject(faults.status(429, headers={"Retry-After": "600"}), on=WRITES)
    say(home, transcript, "a")

    assert [sync()["exit"], sync()["exit"]] == [1, 1]
    assert len(server.seen(WRITES)) == 1


def test_a_backlog_never_follows_a_changed_url(home, server, start_standin, transcript, sync):
    say(home, transcript, "for the first")
    second = start_standin()
    home.connect(second)

    report = sync()
    assert report["exit"] == 1 and server.url in str(report["problems"])
    assert not second.sessions

    home.connect(server)
    assert sync()["exit"] == 0 and held(server, transcript) == ["for the first"]


def test_a_backlog_is_its_users_but_outlives_a_mistyped_key(home, start_standin, transcript, sync):
    server = start_standin(key=key_of("bob"))
    server.user = "bob"
    home.ovcli(url=server.url, api_key=key_of("alice"))
    say(home, transcript, "alice's")
    home.ovcli(url=server.url, api_key=key_of("typo"))
    say(home, transcript, "bob's")
    assert "rejected the API key" in str(sync()["problems"])

    home.connect(server)

    assert "acme/alice" in str(sync()["problems"])
    assert held(server, transcript) == ["bob's"]


def test_a_commit_follows_the_threshold_and_precedes_compaction(home, server, start, transcript):
    home.connect(server, commitTokenThreshold=1000)
    gateway = start()
    say(gateway, transcript, "word " * 500)
    say(gateway, transcript, "more " * 500)
    say(gateway, transcript, "short")
    gateway.hook("PreCompact", **transcript.fields)

    wait_until(lambda: len(held(server, transcript)) == 3 and committed(server, transcript))
    assert [len(archive) for archive in server.sessions[f"cc-{transcript.session_id}"].archives] == [2, 1]


def test_a_failed_extraction_is_told_from_an_empty_one_and_can_be_sent_again(home, server, transcript, sync):
    say(home, transcript, "small talk")
    assert sync()["last_extraction"] == "completed, with nothing to keep"

    server.extraction = "failed"
    server.inject(faults.lose_reply, on="/commit")
    say(home, transcript, "We decided on tabs.")
    report = sync()
    assert (report["exit"], report["failed"]) == (1, 1) and "model service" in report["last_extraction"]

    server.extraction = "completed"
    assert sync("--retry")["exit"] == 0
    assert list(server.texts.values()) == ["We decided on tabs."]
    assert held(server, transcript) == ["small talk", "We decided on tabs."]


def test_200_stops_against_a_hanging_server_leave_one_sender_and_no_process(home, server, start, transcript):
    home.connect(server, captureTimeoutMs=300_000)
    hung = server.inject(faults.hang, on=WRITES, times=None)
    gateway = start()
    for number in range(200):
        say(gateway, transcript, f"m{number}")
    wait_until(lambda: hung)
    assert gateway.hook("PreCompact", **transcript.fields) == {}

    assert not psutil.Process(gateway.process.pid).children()
    assert gateway.close() == 0
    assert len(hung) == 1


@pytest.mark.parametrize("seed", range(3))
def test_random_faults_and_kills_lose_double_and_reorder_nothing(home, project, server, start, sync, seed):
    dice = random.Random(seed)
    troubles = [
        faults.reset,
        faults.lose_reply,
        faults.status(503),
        faults.status(401),
        faults.status(200, "<p>"),
    ]
    transcripts = [home.transcript(project) for _ in range(3)]
    gateways, said = [start() for _ in transcripts], [[] for _ in transcripts]
    for step in range(36):
        which = dice.randrange(3)
        said[which].append(f"m{step % 7}")
        seen = len(server.requests)  # Before the turn, whose delivery may be over by the time we look.
        say(gateways[which], transcripts[which], said[which][-1])
        if dice.random() < 0.4:
            server.inject(dice.choice(troubles), on=dice.choice([WRITES, WRITES, "/grep", "/commit"]))
        if dice.random() < 0.25:  # In the middle of someone's delivery, as likely as not.
            wait_until(lambda seen=seen: len(server.requests) > seen, every_s=0.001)
            gateways[which].kill()
            gateways[which] = start()
    for gateway in gateways:
        gateway.kill()
    server.heal()

    assert sync()["exit"] == 0
    assert [held(server, transcript) for transcript in transcripts] == said
    assert all(committed(server, transcript) for transcript in transcripts)
