"""Count what each plugin loses, duplicates or reorders, on a real server behind a faulty relay."""

import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from benchmarks import processes, report
from benchmarks.plugins import Ours, Upstream
from benchmarks.scenarios import SCENARIOS, Count, play
from tests.harness.openviking import OpenViking


def play_both(server: OpenViking, name: str) -> tuple[Count, Count]:
    with report.scratch_home() as theirs, report.scratch_home() as ours:
        return play(name, Upstream(theirs), server), play(name, Ours(ours), server)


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
        report.head("Fault", "Sent", "Upstream: lost", *rest, "ovmem: lost", *rest)
        for name, (theirs, ours) in zip(names, pool.map(partial(play_both, server), names), strict=True):
            damage = [(count.lost, count.duplicated, count.out_of_order) for count in (theirs, ours)]
            report.row(name, ours.sent, *damage[0], *damage[1])
            clean &= ours == Count(ours.sent)
    return 0 if clean else 1


if __name__ == "__main__":
    sys.exit(main())
