"""Time each view and search of `ovmem ui` with 100,000 memories and 50,000 exchanges, against 100 of each.

The homes are built once, in the tests' cache folder. Both pages are asked in turn, and search is by words.
"""

import datetime as dt
import subprocess
import sys
import time
from collections import defaultdict
from contextlib import ExitStack
from statistics import median

import httpx

from benchmarks import processes, report
from benchmarks.corpus import Fact, filler
from ovmem.model import Kind, Message, Shown, Speaker
from ovmem.store import exchanges
from ovmem.store.given import KEPT_HOOKS, Given, GivenLog
from ovmem.system import paths
from tests.harness.forks import OVMEM
from tests.harness.home import Home
from tests.harness.installs import CACHE
from tests.harness.page import start_page

SIZES = ((100, 100), (100_000, 50_000))  # Memories and exchanges.
LIMIT = 3
SAMPLES = 30
DAYS = 730  # Everything is spread evenly over so many.
SESSION_TURNS = 10
# Six tenths of everything are in the project that is opened.
PEERS = [f"example.com-acme-{name}" for name in ["shop"] * 6 + ["api", "web", "docs", "infra"]]
TYPES = ("fact", "decision", "pattern", "preference", "error")
TAGS = {0: "pinned", 1: "suggested", 2: "suggested"}  # By the number modulo 23.
KNOWN = Fact(2)  # It is in both homes.

ROWS = {
    "Memories": "memories",
    "Memories, all projects": "memories?in=*all",
    "Memories, page 2": "memories?page=2",
    "Memories of a type": "memories?type=decision",
    "Pinned memories": "memories?tag=pinned",
    "Suggested rules": "memories?tag=suggested",
    "Search: a first letter": "memories?q=s",
    "Search: a word in every memory": "memories?q=service",
    "Search: a rare word": f"memories?q={KNOWN.service}",
    "Search: two words, one half typed": "memories?q=kafka+que",
    "Search: all projects": "memories?in=*all&q=service+uses",
    "Search: no match": "memories?q=nomad+kafka",
    "Search: with a small word": "memories?q=the+service",
    "Search: an id": "memories?q=00000002",
    "Sessions": "sessions",
    "Sessions of a branch": "sessions?branch=main",
    "Sessions of a period": "sessions?period=this+month",
    "Sessions, all projects": "sessions?in=*all",
    "Search of sessions: a word in every exchange": "sessions?q=service",
    "Search of sessions: a rare word": f"sessions?q={KNOWN.service}",
    "Search of sessions: an id": "sessions?q=000000000002",
    "A conversation": "session?name=cc-0",
    "Recall": "recall",
    "Recall: trying a prompt": f"recall?q={KNOWN.question}",
    "Overview": "overview",
    "Overview, all projects": "overview?in=*all",
}


def main() -> int:
    rows = report.chosen(ROWS, report.parser(__doc__).parse_args().rows)
    with ExitStack() as stack:
        homes = [built(*size) for size in SIZES]
        clients = [stack.enter_context(opened(stack.enter_context(home))) for home in homes]
        report.head("View", "100, ms", "100,000, ms", "Ratio", "Ratio of CPU time")
        short = False
        for row in rows:
            samples = [list(map(cost, homes, clients, [ROWS[row]] * 2)) for _ in range(SAMPLES)]
            (small, small_cpu), (large, large_cpu) = (
                map(median, zip(*own, strict=True)) for own in zip(*samples, strict=True)
            )
            missed = large > LIMIT * small
            report.row(
                row, small, large, f"{large / small:.1f}" + " (missed)" * missed, large_cpu / small_cpu
            )
            short |= missed
    return 1 if short else 0


def cost(home: Home, client: httpx.Client, path: str) -> tuple[float, float]:
    """The time until the whole answer is here, and the server's CPU time, in ms."""
    cpu_ms, started = processes.cpu_ms(home.path), time.perf_counter()
    client.get(path).raise_for_status()
    return 1000 * (time.perf_counter() - started), processes.cpu_ms(home.path) - cpu_ms


def opened(home: Home) -> httpx.Client:
    """Once its indexes are complete and the doctor has had its turn."""
    project = home.path / "code/shop"
    subprocess.run([*OVMEM, "sync"], cwd=project, env=home.env, capture_output=True, check=True)
    with httpx.Client(trust_env=False, follow_redirects=True, timeout=120) as client:
        url = client.get(start_page(home, project)[1]).url
        while "data-busy" in client.get(url.join("overview")).text:
            time.sleep(0.5)
        return httpx.Client(base_url=url.join("."), cookies=client.cookies, trust_env=False, timeout=120)


def built(memories: int, turns: int) -> Home:
    home = Home(CACHE / f"page2-{memories}-{dt.date.today():%Y-%m}")
    if not (home.path / "built").exists():
        print(f"Building a home with {memories:,} memories in {home.path}.", file=sys.stderr)
        home.project("shop")
        _write_memories(home, memories, turns)
        _write_history(home, turns)
        home.write("built", "")
    return home


def _when(number: int, count: int) -> dt.datetime:
    return dt.datetime.now(dt.UTC) - dt.timedelta(DAYS * (count - 1 - number) / count)


def _write_memories(home: Home, count: int, turns: int) -> None:
    files = defaultdict(list)
    for number in range(count):
        fields = f"date:{_when(number, count):%F} type:{TYPES[number // 10 % 5]} turn:{number % turns:012x}"
        comment = f"<!-- id:{number:08x} {fields} tags:{TAGS.get(number % 23, '')} -->"
        files[PEERS[number % 10]].append(f"{comment}\n{Fact(number).entry.partition(chr(10))[2]}")
    for peer, entries in files.items():
        home.write(f".openviking/memory/projects/{peer}/MEMORY.md", "".join(entries))


def _write_history(home: Home, count: int) -> None:
    given = GivenLog(home.path / paths.data(home.env))
    for session in range(count // SESSION_TURNS):
        name, peer, data = f"cc-{session}", PEERS[session % 10], b""
        branch = f"topic-{session // 30}" if session % 3 else "main"
        for number in range(session * SESSION_TURNS, (session + 1) * SESSION_TURNS):
            fact, turn, at = Fact(number), f"{number:012x}", _when(number, count).isoformat()
            reply = f"{fact.claim}. {filler(40, -number).capitalize()}."
            said = [
                Message("", Speaker.USER, fact.question, at, branch=branch),
                Message("", Speaker.ASSISTANT, reply, at, edited=(f"src/{fact.service}.py",)),
            ]
            data = exchanges.with_messages(data, name, turn, said)
            if count - number <= KEPT_HOOKS:
                shown = [Shown(f"{number:08x}", Kind.MEMORY, "whole", len(fact.text), "90% likely to help")]
                block = f"- [{number:08x}] (project)\n  {fact.text}\n"
                given.add(
                    Given(time.time(), peer, name, turn, "prompt", fact.question, "", 300, shown, block)
                )
        home.write(f"{paths.history(home.env)}/{peer}/{name}.md", data.decode())


if __name__ == "__main__":
    sys.exit(main())
