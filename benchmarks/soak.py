"""Run eight sessions through random kills and outages, and check that nothing is lost, doubled or leaked.

History, sync and the model are on. In the first half the core is killed at random too. In the second it is
not, and two of the sessions never are, so that a leak has time to show.
"""

import argparse
import random
import sys
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress

import psutil

from benchmarks import processes, report
from benchmarks.corpus import Fact
from benchmarks.instant import FACTS, add_facts
from benchmarks.measures import AFTERMATH_S
from benchmarks.plugins import Ours, OursWithModel, Session
from benchmarks.scenarios import Count, count
from ovmem.model import Speaker
from ovmem.store.history import History
from tests.harness import faults
from tests.harness.gateway import wait_until
from tests.harness.standin import StandIn

SESSIONS, SURVIVORS = 8, 2
KILLS_PER_TURN = 0.005
STORES_PER_TURN = 0.02
CORE_KILLS_PER_HOOK = 0.01
FAULTS = [
    faults.status(429, headers={"Retry-After": "1"}),
    faults.status(500),
    faults.status(503),
    faults.html_page,
    faults.reset,
    faults.cut,
    faults.lose_reply,
    faults.delay(1),
]
# How much each may grow in the last quarter. State holds each message's id, so that a fork or a
# resume repeats none: it alone may grow with the turns.
GROWTH_MB, GROWTH_FILES, LOG_MB, STATE_BYTES_PER_TURN = 10, 8, 25, 750


class Conversation:
    def __init__(self, plugin: Ours, seed: int, mortal: bool):
        self.session = Session(plugin)
        self.random = random.Random(seed)
        self.mortal = mortal
        self.said: list[str] = []
        self.stored: list[str] = []
        self.kills = 0

    def talk(self, turns: int) -> None:
        for _ in range(turns):
            prompt, reply = self.random.choice(FACTS).question, Fact(len(self.said)).claim
            self.session.prompt(prompt)
            self.session.transcript.turn(prompt, reply)
            self.said += [prompt, reply]
            if self.random.random() < STORES_PER_TURN:
                # In words of its own: what only repeats a stored memory is not sent a second time.
                self.stored.append(f"Ticket {Fact(self.random.randrange(10**6, 10**7)).service} is closed")
                # As a model would, when it is told that the call may not have been carried out.
                wait_until(
                    lambda: "result" in self.session.gateway.call("memory_store", text=self.stored[-1])
                )
            if self.mortal and self.random.random() < KILLS_PER_TURN:
                self._die_during_stop(reply)
            self.session.stop(reply)

    def _die_during_stop(self, reply: str) -> None:
        killer = threading.Timer(self.random.uniform(0, 0.03), self.session.gateway.process.kill)
        killer.start()
        with suppress(AssertionError, BrokenPipeError):
            self.session.stop(reply)
        killer.join()
        self.session.gateway.close()
        self.session = Session(self.session.plugin, self.session.transcript, "resume")
        self.kills += 1


def make_trouble(server: StandIn, chance: random.Random, troubles: Counter) -> None:
    if chance.random() < 0.25:
        server.stop()
        time.sleep(chance.uniform(0.2, 3))
        server.start()
        troubles["outages"] += 1
    else:
        spoiled = server.inject(chance.choice(FAULTS), chance.choice(["/messages", "/sessions", ""]), times=3)
        time.sleep(1)
        server.heal()
        troubles["spoiled requests"] += len(spoiled)


def tally(conversations: list[Conversation], server: StandIn) -> Count:
    total = Count()
    for conversation in conversations:
        held = server.sessions.get(conversation.session.server_session)
        total += count(conversation.said, held.texts if held else [])
    return total


def tally_history(plugin: Ours, conversations: list[Conversation]) -> Count:
    history, total = History(plugin.home.openviking / "history", plugin.home.path / "tally"), Count()
    for conversation in conversations:
        exchanges = history.exchanges(conversation.session.server_session)
        held = [each.said(speaker) for each in exchanges for speaker in (Speaker.USER, Speaker.ASSISTANT)]
        total += count(conversation.said, held)
    return total


def tally_memories(conversations: list[Conversation], server: StandIn) -> Count:
    """Memories have no order."""
    stored = [text for conversation in conversations for text in conversation.stored]
    return count(stored, [text for text in stored for copy in server.memories.values() if text in copy])


def usage(plugin: Ours, conversations: list[Conversation]) -> dict[str, float]:
    survivors = [psutil.Process(each.session.gateway.process.pid) for each in conversations[:SURVIVORS]]
    plugin.wait_until_warm()
    time.sleep(AFTERMATH_S)
    [core] = plugin.home.cores()
    sizes = Counter()
    for path in plugin.home.openviking.rglob("*"):
        kind = "logs" if path.parent.name == "logs" else "journals" if path.name[-4:] == "-wal" else "state"
        if kind == "state" and ({"history", "index", "memory"} & set(path.parts) or "given" in path.name):
            kind = "kept"
        with suppress(FileNotFoundError):
            sizes[kind] += path.stat().st_size / 1e6
    return {
        "Memory of a gateway, MB": max(process.memory_info().rss for process in survivors) / 1e6,
        "Open files of the core": core.num_fds(),
        "Debug logs, MB": sizes["logs"],
        "SQLite write-ahead logs, MB": sizes["journals"],
        "Other state, MB": sizes["state"],
        "Memory of the core, MB": core.memory_info().rss / 1e6,
        "History, memories, indexes and what was given, MB": sizes["kept"],
    }


def soak(plugin: Ours, server: StandIn, turns: int, seed: int) -> bool:
    conversations = [Conversation(plugin, seed * SESSIONS + n, n >= SURVIVORS) for n in range(SESSIONS)]
    chance, troubles, usages = random.Random(seed), Counter(), []
    for quarter in range(4):
        plugin.core_kills_per_hook = CORE_KILLS_PER_HOOK * (quarter < 2)
        with ThreadPoolExecutor(SESSIONS) as pool:
            talks = [pool.submit(each.talk, turns // SESSIONS // 4) for each in conversations]
            while wait(talks, chance.uniform(1, 6)).not_done:
                make_trouble(server, chance, troubles)
            for talk in talks:
                talk.result()
        if quarter >= 2:
            with suppress(TimeoutError):
                wait_until(lambda: tally(conversations, server).lost == 0, 90, 0.5)
            usages.append(usage(plugin, conversations))
    for conversation in conversations:
        conversation.session.end()
    plugin.sync()

    troubles["sessions killed"] = sum(each.kills for each in conversations)
    troubles["cores killed"] = plugin.core_kills
    totals = {
        "Messages on the server": tally(conversations, server),
        "Messages in the history": tally_history(plugin, conversations),
        "Stored memories on the server": tally_memories(conversations, server),
    }
    print(f"{turns:,} turns;", ", ".join(f"{number} {kind}" for kind, number in troubles.items()), end="\n\n")
    report.head("", "Sent", "Lost", "Duplicated", "Out of order")
    for name, total in totals.items():
        report.row(name, f"{total.sent:,}", total.lost, total.duplicated, total.out_of_order)
    memory, files, _, _, state, core, kept = usages[0].values()
    state += turns / 4 * STATE_BYTES_PER_TURN / 1e6
    limits = [memory + GROWTH_MB, files + GROWTH_FILES, LOG_MB, LOG_MB, state, core + GROWTH_MB, 2 * kept]
    print()
    report.head("", "Three quarters", "End", "Limit")
    for name, limit in zip(usages[0], limits, strict=True):
        report.row(name, usages[0][name], usages[1][name], limit)
    bounded = all(used <= limit for used, limit in zip(usages[1].values(), limits, strict=True))
    return bounded and all(total == Count(total.sent) for total in totals.values())


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--turns", type=int, default=2_400)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    processes.adopt_orphans()
    with StandIn(key="made-up-key-for-the-soak") as server, report.scratch_home() as home:
        add_facts(server)
        # Messages are kept until they are extracted: frequent commits bring that store to its plateau early.
        home.connect(server, debug=True, commitTokenThreshold=1000)
        return 0 if soak(OursWithModel(home), server, options.turns, options.seed) else 1


if __name__ == "__main__":
    sys.exit(main())
