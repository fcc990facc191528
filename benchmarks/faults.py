"""Count what each plugin loses, duplicates or reorders, on a real server behind a faulty relay."""

import sys

from benchmarks import processes, report
from benchmarks.plugins import Ours, Upstream
from benchmarks.scenarios import SCENARIOS, Count, play
from tests.harness.openviking import OpenViking


def main() -> int:
    names = report.chosen(SCENARIOS, report.parser(__doc__).parse_args().rows)
    processes.adopt_orphans()
    clean = True
    with report.scratch_home() as folder, OpenViking(folder.path, "api_key") as server:
        outcomes = ("lost", "duplicated", "out of order")
        report.head(
            "Fault", "Sent", *(f"{who}: {what}" for who in ("Upstream", "ovmem") for what in outcomes)
        )
        for name in names:
            cells = []
            for plugin in (Upstream, Ours):
                with report.scratch_home() as home:
                    count = play(name, plugin(home), server)
                cells += [count.lost, count.duplicated, count.out_of_order]
            report.row(name, count.sent, *cells)
            clean &= count == Count(count.sent)
    return 0 if clean else 1


if __name__ == "__main__":
    sys.exit(main())
