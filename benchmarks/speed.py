"""Time ovmem beside the upstream plugin, in turn, against one stand-in server that answers at once."""

import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import median

from benchmarks import chart, measures, processes, report
from benchmarks.instant import FACTS, Instant
from benchmarks.plugins import Ours, OursWithModel, Plugin, Upstream
from tests.harness.openviking import OpenViking


@contextmanager
def real_server():
    with report.scratch_home() as folder, OpenViking(folder.path, "api_key") as server:
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(server.add_memory, (fact.text for fact in FACTS)))
        yield server


@dataclass(frozen=True)
class Row:
    measure: Callable[..., measures.Samples]
    samples: int
    unit: str = "ms"
    must: float | None = None
    """The least ratio, upstream's figure over ours, that passes."""
    server: Callable = Instant


ROWS = {
    "Recall hook": Row(measures.recall_hook, 40, must=10),
    "Stop, as the host waits": Row(measures.stop_hook, 20, must=5),
    "CPU of a turn on a 100 MB transcript": Row(measures.turn_on_a_large_transcript, 5, must=20),
    "CPU of a session of 50 turns": Row(measures.whole_session, 1, must=10),
    "Start to tools/list": Row(partial(measures.start, forward=False), 20, must=2),
    "Start to the first forwarded result": Row(partial(measures.start, forward=True), 20, must=0.5),
    "Time added to a forwarded call": Row(measures.added_to_a_call, 10, must=1),
    "Memory after 1,000 calls": Row(measures.memory_after_calls, 1, "MB", must=2),
    "Status line": Row(measures.status_line, 20, must=1),
    "Recall hook, real server": Row(measures.recall_hook, 30, server=real_server),
}


def medians(row: Row, kinds: list[type[Plugin]]) -> list[float]:
    with ExitStack() as stack:
        server = stack.enter_context(row.server())
        sources = []
        for kind in kinds:
            home = stack.enter_context(report.scratch_home())
            home.connect(server)
            sources.append(row.measure(kind(home), server))
        _warm_up, *rounds = [[next(source) for source in sources] for _ in range(1 + row.samples)]
        return [median(samples) for samples in zip(*rounds, strict=True)]


def main() -> int:
    parser = report.parser(__doc__)
    parser.add_argument("--no-model", action="store_true", help="leave out the columns with the local model")
    parser.add_argument("--chart", type=Path, metavar="SVG", help="also draw the figures into this file")
    options = parser.parse_args()
    processes.adopt_orphans()
    kinds = [Upstream, Ours] if options.no_model else [Upstream, Ours, OursWithModel]
    report.head("", "Upstream", *(title for kind in kinds[1:] for title in (kind.name, "Ratio")), "Must")
    pairs, short = [], False
    for name in report.chosen(ROWS, options.rows):
        row = ROWS[name]
        theirs, *ours = medians(row, kinds)
        cells = [cell for figure in ours for cell in (figure, f"{report.figure(theirs / figure)}x")]
        missed = row.must is not None and theirs / ours[0] < row.must
        must = f"{row.must}x{' (missed)' if missed else ''}" if row.must else ""
        report.row(f"{name}, {row.unit}", theirs, *cells, must)
        pairs.append(chart.Pair(name, row.unit, theirs, ours[0]))
        short |= missed
    if options.chart:
        options.chart.write_text(chart.draw(pairs), encoding="utf-8")
    return 1 if short else 0


if __name__ == "__main__":
    sys.exit(main())
