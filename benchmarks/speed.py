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
from benchmarks.plugins import Defaults, Ours, Plugin, Upstream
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
    must: tuple[float, float] | None = None
    """The least ratio that passes, upstream's figure over ours: at default settings, and by words only."""
    server: Callable = Instant
    most: float | None = None
    """The largest figure that passes."""


ROWS = {
    "Recall hook": Row(measures.recall_hook, 40, must=(12, 20)),
    "Stop, as the host waits": Row(measures.stop_hook, 12, must=(12, 12)),
    "CPU of a turn on a 100 MB transcript": Row(measures.turn_on_a_large_transcript, 3, must=(30, 50)),
    "CPU of a session of 50 turns": Row(measures.whole_session, 1, must=(8, 15)),
    "Start to tools/list": Row(partial(measures.start, forward=False), 12, must=(4, 4)),
    "Start to the first forwarded result": Row(partial(measures.start, forward=True), 12, must=(0.5, 0.5)),
    "First call, a second after the start": Row(measures.first_call_after_a_second, 5, must=(1, 1)),
    "Time added to a forwarded call": Row(measures.added_to_a_call, 10, must=(0.7, 0.7)),
    "Memory of one gateway after 1,000 calls": Row(
        partial(measures.memory_after_calls, helper=False), 1, "MB", must=(2, 2.5)
    ),
    "The same, with the model's helper": Row(partial(measures.memory_after_calls, helper=True), 1, "MB"),
    "Memory of eight sessions (PSS)": Row(measures.memory_of_eight_sessions, 1, "MB", most=400),
    "Status line": Row(measures.status_line, 12, must=(2, 2)),
    "Recall hook, real server": Row(measures.recall_hook, 30, server=real_server),
}
SETUPS = {"Default settings, with the model and a history of 5,000 exchanges": Defaults, "Words only": Ours}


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


def verdict(row: Row, setup: int, theirs: float, ours: float) -> tuple[str, bool]:
    """What the row must reach, and whether it missed that."""
    if row.most:
        return f"at most {row.most}", ours > row.most
    return (f"{row.must[setup]}x", theirs / ours < row.must[setup]) if row.must else ("", False)


def main() -> int:
    parser = report.parser(__doc__)
    parser.add_argument("--chart", type=Path, metavar="SVG", help="also draw the first table into this file")
    options = parser.parse_args()
    processes.adopt_orphans()
    figures, short = {}, False
    for name in report.chosen(ROWS, options.rows):
        figures[name] = medians(ROWS[name], [Upstream, *SETUPS.values()])
        print(f"{name}:", *map(report.figure, figures[name]), file=sys.stderr)
    for setup, title in enumerate(SETUPS):
        print(f"\n{title}:\n")
        report.head("", "Upstream", "ovmem", "Ratio", "Must")
        for name, (theirs, *all_ours) in figures.items():
            row, ours = ROWS[name], all_ours[setup]
            must, missed = verdict(row, setup, theirs, ours)
            ratio = f"{report.figure(theirs / ours)}x"
            report.row(f"{name}, {row.unit}", theirs, ours, ratio, must + " (missed)" * missed)
            short |= missed
    if options.chart:
        pairs = [chart.Pair(name, ROWS[name].unit, *own[:2]) for name, own in figures.items()]
        options.chart.write_text(chart.draw(pairs), encoding="utf-8")
    return 1 if short else 0


if __name__ == "__main__":
    sys.exit(main())
