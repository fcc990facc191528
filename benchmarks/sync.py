"""Time the sync of a large store through a real server, or run the long property test of sync."""

import argparse
import json
import subprocess
import sys
import time
from collections import Counter

from benchmarks import report
from benchmarks.corpus import memory_file
from benchmarks.plugins import MEMORY_FILE
from tests.harness.computers import play
from tests.harness.forks import OVMEM, fresh
from tests.harness.home import Home
from tests.harness.openviking import OpenViking
from tests.harness.standin import StandIn

MAX_SHARE = 0.2  # Of the time that single writes take.
WITHOUT_BATCHES = "from ovmem.delivery import server_files; server_files.SMALLEST_BATCH = 10**9"


def timed_sync(home: Home, step: str, *options: str, patch: str = "") -> float:
    """Without the local model, whose indexing is no part of the transfer."""
    started, env = time.perf_counter(), home.env | {"OPENVIKING_SEMANTIC": "off"}
    command = [*fresh(patch), "sync", "--json", *options]
    done = subprocess.run(command, env=env, cwd=home.path, stdout=subprocess.PIPE, check=True)
    status, seconds = json.loads(done.stdout), time.perf_counter() - started
    report.row(step, seconds, status["synced"]["sent"], status["synced"]["received"], status["memories"])
    return seconds


def interrupt(home: Home) -> None:
    """End a pull at its second line of progress. Not by SIGINT, which a background job ignores."""
    with subprocess.Popen(
        [*OVMEM, "sync"], env=home.env, cwd=home.path, stderr=subprocess.PIPE, text=True
    ) as pull:
        lines = (line for line in pull.stderr if " of " in line)
        next(lines), next(lines)
        started = time.perf_counter()
        pull.terminate()
        pull.communicate()
    kept = (home.path / MEMORY_FILE).read_text(encoding="utf-8").count("<!-- id:")
    report.row("A pull ends after SIGTERM", time.perf_counter() - started, "", "", kept)


def transfer(memories: int) -> bool:
    with (
        report.scratch_home() as folder,
        OpenViking(folder.path, "api_key") as server,
        report.scratch_home() as first,
        report.scratch_home() as second,
        report.scratch_home() as third,
    ):
        for home in (first, second, third):
            home.connect(server)
        first.write(MEMORY_FILE, memory_file(range(memories)))
        report.head("`ovmem sync`", "Seconds", "Sent", "Received", "Memories")
        in_batches_s = timed_sync(first, "The first computer sends all", "--all")
        server.api("POST", "system/wait", json={}, timeout=None)  # It embeds them in the background.
        timed_sync(second, "A new computer pulls all")
        timed_sync(second, "Nothing has changed")
        interrupt(third)
        timed_sync(third, "The interrupted pull goes on")
        share = in_batches_s / send_singly(server, memories)
        report.row("Batches take this share of that time", share, "", "", "")
        return share <= MAX_SHARE


def send_singly(server: OpenViking, memories: int) -> float:
    """As another user of the same server."""
    key = server.api("POST", "admin/accounts/acme/users", json={"user_id": "bob", "role": "user"})["user_key"]
    with report.scratch_home() as home:
        home.ovcli(url=server.url, api_key=key)
        home.write(MEMORY_FILE, memory_file(range(memories)))
        return timed_sync(home, "The same memories are sent one by one", "--all", patch=WITHOUT_BATCHES)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["transfer", "property"])
    parser.add_argument("--size", type=int, default=10_000, help="memories, or steps")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--run", type=int, default=1000, help="steps before the next seed starts afresh")
    options = parser.parse_args()
    if options.what == "transfer":
        return 0 if transfer(options.size) else 1
    counts = Counter()
    for seed, done in enumerate(range(0, options.size, options.run), options.seed):
        with report.scratch_home() as folder, StandIn() as server:
            steps = min(options.run, options.size - done)
            counts += play(folder.path, server.connection, seed=seed, steps=steps)
    report.head("Event", "Count")
    for name, count in counts.most_common():
        report.row(name, count)
    return 0


if __name__ == "__main__":
    sys.exit(main())
