"""Count what each plugin loses, duplicates or reorders, on a real server behind a faulty relay.

In every case ovmem's core is also killed at random, soon after some of the hooks.
"""

import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from benchmarks import processes, report
from benchmarks.plugins import Ours, Upstream
from benchmarks.scenarios import SCENARIOS, Count, play
from tests.harness.openviking import OpenViking

CORE_KILLS_PER_HOOK = 0.15


def play_both(server: OpenViking, name: str) -> tuple[Count, Count, int]:
    with report.scratch_home() as theirs, report.scratch_home() as ours:
        plugin = Ours(ours)
        plugin.core_kills_per_hook = CORE_KILLS_PER_HOOK
        return play(name, Upstream(theirs), server), play(name, plugin, server), plugin.core_kills


def main() -> int:
    names = report.chosen(SCENARIOS, report.parser(__doc__).parse_args().rows)
    processes.adopt_orphans()
    clean = True
    # Three rows at a time, since most of a row is spent waiting for a retry.
    with (
        report.scratch_home() as folder,
        OpenViking(folder.path, "api_key") as server,
        ThreadPoolExecutor(3) as pool,
    ):
        rest = ["duplicated", "out of order"]
        report.head("Fault", "Sent", "Upstream: lost", *rest, "ovmem: lost", *rest, "Cores killed")
        for name, (theirs, ours, kills) in zip(
            names, pool.map(partial(play_both, server), names), strict=True
        ):
            damage = [(count.lost, count.duplicated, count.out_of_order) for count in (theirs, ours)]
            report.row(name, ours.sent, *damage[0], *damage[1], kills)
            clean &= ours == Count(ours.sent)
    return 0 if clean else 1


if __name__ == "__main__":
    sys.exit(main())
