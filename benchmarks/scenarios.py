"""Conversations under faults, and a count of what a real server holds afterwards.

Each scenario ends alike: the fault is mended, the open sessions end, and the host starts once more.
"""

import os
import shutil
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from benchmarks.plugins import Plugin, Session
from tests.harness import faults
from tests.harness.gateway import wait_until
from tests.harness.openviking import OpenViking
from tests.harness.standin import text_of

WRITES = "/messages"


@dataclass(frozen=True)
class Count:
    sent: int = 0
    lost: int = 0
    duplicated: int = 0
    out_of_order: int = 0

    def __add__(self, other: "Count") -> "Count":
        return Count(**{name: value + getattr(other, name) for name, value in vars(self).items()})


def count(said: list[str], held: list[str]) -> Count:
    """A message is out of order when it arrives after one that was said later."""
    places: dict[str, list[int]] = {}
    for place, text in enumerate(said):
        places.setdefault(text, []).append(place)
    latest, late = -1, 0
    for text in held:
        if places.get(text):
            place = places[text].pop(0)
            latest, late = max(latest, place), late + (place < latest)
    missing, surplus = Counter(said) - Counter(held), Counter(held) - Counter(said)
    return Count(len(said), missing.total(), surplus.total(), late)


class Trial:
    """One conversation through one plugin. ``others`` holds those that run beside it."""

    def __init__(self, plugin: Plugin, relay: faults.Relay, server: OpenViking):
        self.plugin, self.relay, self.server = plugin, relay, server
        self.session: Session | None = Session(plugin)
        self.transcript = self.session.transcript
        self.server_sessions = [self.session.server_session]
        self.said: list[str] = []
        self.refused: list[str] = []
        self.others: list[Trial] = []

    def write(self, prompt: str | None = None) -> str:
        """Add a turn to the transcript, and return its reply."""
        number = len(self.said) // 2 + 1
        prompt = prompt or f"Step {number} of the billing migration moves the invoices to the new table."
        reply = f"Step {number} is done, and the tests of the billing service pass."
        self.session.write(prompt, reply)
        self.said += [prompt, reply]
        return reply

    def turns(self, number: int, prompt: str | None = None) -> None:
        for _ in range(number):
            self.session.prompt(prompt or "Go on with the billing migration.")
            self.session.stop(self.write(prompt))
            self.plugin.wait_for_workers()

    def healthy_turns(self, number: int) -> None:
        self.turns(number)
        wait_until(lambda: self.count().lost == 0, every_s=0.1)

    def start(self, source: str = "resume") -> None:
        self.session = Session(self.plugin, self.transcript, source)

    def end(self) -> None:
        if self.session:
            self.session.end()
            self.plugin.wait_for_workers()
        self.session = None

    def kill(self) -> None:
        self.plugin.kill()
        self.session = None

    def visit(self) -> None:
        """Start the host for another conversation, and leave again."""
        Session(self.plugin).end()
        self.plugin.wait_for_workers()

    def count(self) -> Count:
        held = [text for session in self.server_sessions for text in self.server.texts(session)]
        # A message that the server will never take is not lost while the plugin keeps it.
        kept = [text for text in self.refused if self.plugin.home.files_holding(text)]
        own = count([text for text in self.said if text not in kept], held) + Count(sent=len(kept))
        return sum((other.count() for other in self.others), own)

    def finish(self) -> Count:
        if not self.refused:
            self.relay.heal()
        for trial in [*self.others, self]:
            trial.end()
        last = Session(self.plugin)
        with suppress(TimeoutError):
            wait_until(lambda: self.count().lost == 0, self.plugin.retries_for_s, 0.3)
        last.end()
        self.plugin.wait_for_workers()
        return self.count()


def no_fault(trial):
    trial.turns(6)


def eight_sessions(trial):
    trial.others = [Trial(trial.plugin, trial.relay, trial.server) for _ in range(7)]
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda each: each.turns(4), [trial, *trial.others]))


def prompts_repeated_by_the_host(trial):
    for _ in range(6):
        reply = trial.write()
        trial.transcript.bookkeeping(trial.said[-2])
        trial.session.stop(reply)
        trial.plugin.wait_for_workers()


def half_written_line(trial):
    trial.turns(3)
    trial.transcript.user(prompt := "This line is only half on disk when the hook reads it.")
    trial.said.append(prompt)
    whole = trial.transcript.path.read_bytes()
    os.truncate(trial.transcript.path, len(whole) - 100)
    trial.session.stop("")
    trial.plugin.wait_for_workers()
    trial.transcript.write(whole[-100:])
    trial.session.stop("")


def server_down(trial, turns=3, prompt=None, after=2):
    trial.healthy_turns(1)
    trial.relay.stop()
    trial.turns(turns, prompt)
    time.sleep(1)  # Time for a background sender to meet the closed port.
    trial.relay.start()
    trial.turns(after)


def spoiled_writes(fault, trial):
    trial.healthy_turns(1)
    spoiled = trial.relay.inject(fault, WRITES, times=None)
    trial.turns(3)
    wait_until(lambda: spoiled)
    trial.relay.heal()
    trial.turns(2)


def write_lands_after_a_kill(trial):
    trial.healthy_turns(3)
    pending = trial.relay.inject(faults.land_late(2, landed := threading.Event()), WRITES)
    trial.session.stop(trial.write())
    wait_until(lambda: pending)
    trial.kill()
    trial.start()
    trial.turns(2)
    wait_until(landed.is_set)


def key_refused_to_the_end(trial):
    trial.healthy_turns(2)
    refused = trial.relay.inject(faults.status(401), WRITES, times=None)
    trial.turns(3)
    trial.end()
    assert refused


def key_refused_during_replay(trial):
    trial.healthy_turns(3)
    trial.relay.inject(faults.status(503), WRITES, times=None)
    trial.turns(3)
    trial.end()
    trial.relay.heal()
    refused = trial.relay.inject(faults.status(401), WRITES, times=None)
    trial.start()
    wait_until(lambda: refused, 60)
    trial.end()


def one_message_too_large(trial):
    trial.healthy_turns(1)
    trial.refused = ["This one message is more than the server will ever take."]
    trial.relay.inject(faults.status(413), lambda r: WRITES in r.path and b"ever take" in r.body, times=None)
    trial.write()
    trial.write(trial.refused[0])
    trial.turns(3)


def killed_after_a_batch(trial, backlog=3, batches_before=0, after=2):
    trial.healthy_turns(1)
    trial.relay.inject(faults.delay(0), WRITES, times=batches_before)
    stored = trial.relay.inject(faults.withhold_reply, WRITES)
    replies = [trial.write() for _ in range(backlog)]
    trial.session.stop(replies[-1])
    wait_until(lambda: stored, 60)
    last = text_of(stored[0].json["messages"][-1])
    wait_until(lambda: last in trial.server.texts(trial.session.server_session), every_s=0.1)
    trial.kill()
    trial.start()
    trial.turns(after)


def killed_on_the_last_turn(trial):
    trial.healthy_turns(2)
    hung = trial.relay.inject(faults.hang, WRITES)
    trial.session.stop(trial.write())
    wait_until(lambda: hung)
    trial.kill()


def two_stops_at_once(trial):
    trial.healthy_turns(1)
    with ThreadPoolExecutor(2) as pool:
        for _ in range(10):
            list(pool.map(trial.session.stop, [trial.write()] * 2))
            trial.plugin.wait_for_workers()


def stop_during_a_slow_write(trial):
    trial.healthy_turns(1)
    slow = trial.relay.inject(faults.delay(2), WRITES)
    trial.write()
    trial.session.stop(trial.write())
    wait_until(lambda: slow)
    trial.turns(1)


def failing_over_twelve_starts(trial):
    trial.healthy_turns(2)
    failed = trial.relay.inject(faults.status(503), WRITES, times=None)
    trial.turns(3)
    trial.end()
    for _ in range(12):
        trial.visit()
    assert failed


def old_backlog(trial):
    trial.relay.inject(faults.status(503), WRITES, times=None)
    for _ in range(59):
        trial.write()
    trial.turns(1)
    trial.end()
    trial.plugin.age_backlog(days=8)


def rewritten_shorter(trial):
    trial.healthy_turns(7)
    lines = trial.transcript.path.read_bytes().splitlines(keepends=True)
    trial.transcript.path.write_bytes(b"".join(lines[-len(lines) * 4 // 7 :]))
    trial.turns(3)


def forked(trial):
    trial.healthy_turns(5)
    trial.end()
    trial.transcript = trial.transcript.fork()
    trial.start("fork")
    trial.server_sessions.append(trial.session.server_session)
    trial.turns(1)


def temporary_folder_wiped(trial):
    trial.healthy_turns(5)
    shutil.rmtree(folder := trial.plugin.home.env["TMPDIR"])
    os.mkdir(folder)
    trial.turns(1)


SCENARIOS = {
    "None": no_fault,
    "Eight sessions at once": eight_sessions,
    "The host's request log repeats each prompt": prompts_repeated_by_the_host,
    "A half-written last line": half_written_line,
    "Server down, then back": server_down,
    "429, then back": partial(spoiled_writes, faults.status(429, headers={"Retry-After": "1"})),
    "500, then back": partial(spoiled_writes, faults.status(500)),
    "503, then back": partial(spoiled_writes, faults.status(503)),
    "Server down, one prompt typed five times": partial(
        server_down, turns=5, prompt="Run the billing tests again, please.", after=1
    ),
    "Stored, but the reply is lost": partial(spoiled_writes, faults.lose_reply),
    "401 until the session ends": key_refused_to_the_end,
    "401 during replay": key_refused_during_replay,
    "403, then back": partial(spoiled_writes, faults.status(403)),
    "An HTML 200, then back": partial(spoiled_writes, faults.html_page),
    "413 on one message": one_message_too_large,
    "Killed after the server stored a batch": killed_after_a_batch,
    "Killed in the third batch": partial(killed_after_a_batch, backlog=124, batches_before=2, after=1),
    "Killed on the last turn": killed_on_the_last_turn,
    "Killed, and the write lands 2 s later": write_lands_after_a_kill,
    "Two Stops at once, ten times": two_stops_at_once,
    "A Stop during a slow write": stop_during_a_slow_write,
    "503 on writes over twelve starts": failing_over_twelve_starts,
    "A backlog, eight days old": old_backlog,
    "Transcript rewritten shorter": rewritten_shorter,
    "A fork": forked,
    "The temporary folder wiped": temporary_folder_wiped,
}


def play(name: str, plugin: Plugin, server: OpenViking) -> Count:
    with faults.Relay(server.url) as relay:
        plugin.home.ovcli(**server.connection | {"url": relay.url})
        trial = Trial(plugin, relay, server)
        SCENARIOS[name](trial)
        return trial.finish()
