"""Show that time and memory grow no faster than the job: each at a large size, and at ten times that."""

import re
import sys
from collections.abc import Callable
from pathlib import Path

from benchmarks import report
from benchmarks.corpus import Fact, filler
from benchmarks.instant import Instant
from benchmarks.measures import timed
from tests.harness.gateway import Gateway
from tests.harness.home import Home

REPEATS = 5
SLACK = 1.5  # Ten times the job may take this much more than ten times as long.

Job = Callable[[], object]


def text(size: int, seed: int) -> str:
    part = filler(20_000, seed)
    return (part * (size // len(part) + 1))[:size]


def forwarded(home: Home, gateway: Gateway, size: int, seed: int) -> Job:
    given = text(size, seed)
    return lambda: gateway.text("echo", text=given) == given


def prompt(home: Home, gateway: Gateway, size: int, seed: int) -> Job:
    """Before so long a paste, the answer may be only named."""
    given = f"{Fact(seed).question}\n{text(size, seed)}"
    return lambda: "viking://" in gateway.recall(given, session_id=f"{size}-{seed}")


def message(home: Home, gateway: Gateway, size: int, seed: int) -> Job:
    transcript = home.transcript()
    transcript.user(text(size, seed))
    return lambda: gateway.hook("Stop", **transcript.fields) == {}


def turns(home: Home, gateway: Gateway, size: int, seed: int) -> Job:
    transcript = home.transcript()
    for number in range(size):
        transcript.turn(Fact(number).question, Fact(number).claim)
    return lambda: gateway.hook("Stop", **transcript.fields) == {}


def memory(home: Home, gateway: Gateway, size: int, seed: int) -> Job:
    given = text(size, seed)
    return lambda: "Stored" in gateway.text("memory_store", text=given)


def in_flight(home: Home, gateway: Gateway, size: int, seed: int) -> Job:
    def job() -> bool:
        ids = [
            gateway.begin("tools/call", {"name": "echo", "arguments": {"text": "hi"}}) for _ in range(size)
        ]
        return all("result" in gateway.reply(id) for id in ids)

    return job


ROWS = {
    "Forwarded call and its reply, characters": (forwarded, 1_600_000),
    "Prompt, characters": (prompt, 100_000),
    "Captured message, characters": (message, 100_000),
    "Turns read by one Stop": (turns, 500),
    "Stored memory, characters": (memory, 10_000),
    "Calls in flight": (in_flight, 25),
}


def peak_mb(gateway: Gateway) -> float:
    status = Path(f"/proc/{gateway.process.pid}/status").read_text(encoding="utf-8")
    return int(re.search(r"VmHWM:\s*(\d+)", status)[1]) / 1000


def measure(prepare: Callable[..., Job], size: int, server: Instant) -> tuple[float, float]:
    """The best time of several, and the gateway's peak memory."""
    with report.scratch_home() as home:
        home.connect(server)
        gateway = home.serve()
        runs = [timed(prepare(home, gateway, size, seed)) for seed in range(1 + REPEATS)]
        assert all(done for _, done in runs), "The work was not done."
        return min(took_ms for took_ms, _ in runs[1:]), peak_mb(gateway)


def main() -> int:
    names = report.chosen(ROWS, report.parser(__doc__).parse_args().rows)
    report.head("Job", "Size", "ms", "Peak MB", "Size", "ms", "Peak MB")
    linear = True
    with Instant() as server:
        for name in names:
            prepare, size = ROWS[name]
            usual, tenfold = measure(prepare, size, server), measure(prepare, 10 * size, server)
            report.row(name, f"{size:,}", *usual, f"{10 * size:,}", *tenfold)
            linear &= all(large <= 10 * SLACK * small for small, large in zip(usual, tenfold, strict=True))
    return 0 if linear else 1


if __name__ == "__main__":
    sys.exit(main())
