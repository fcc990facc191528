"""Time ovmem beside the upstream plugin, in turn, against one stand-in server that answers at once.

ovmem runs at default settings, with the model, 100 memories and an imported history. All of a plugin's
processes count.
"""

import shutil
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import median

from benchmarks import chart, measures, past, processes, report
from benchmarks.instant import FACTS, Instant
from benchmarks.plugins import OursWithModel, Plugin, Released, Upstream, WordsOnly
from tests.harness.home import Home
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
    must: float | None = None
    """The least ratio that passes, the baseline's figure over ours. With no baseline, the largest figure."""
    unit: str = "ms"
    baseline: type[Plugin] | None = Upstream
    ours: type[Plugin] = OursWithModel
    server: Callable = Instant


ROWS = {
    "Prompt hook": Row(measures.prompt_hook, 60, 15),
    "The same, by words only": Row(measures.prompt_hook, 40, 20, ours=WordsOnly),
    "Eight prompts at once, the slowest": Row(measures.eight_prompts, 6, 2),
    "A prompt during an import": Row(measures.prompt_during_an_import, 10, 2),
    "Stop, as the host waits": Row(measures.stop_hook, 10, 15),
    "CPU of 50 turns": Row(measures.whole_session, 1, 10),
    "Start to a forwarded result, beside a session": Row(partial(measures.start, beside=True), 10, 2),
    "The same for the first session": Row(measures.start, 10, 0.5),
    "Start to tools/list": Row(partial(measures.start, forward=False), 10, 4),
    "Added to a forwarded call": Row(measures.added_to_a_call, 10, 0.7),
    "Memory of eight sessions (PSS)": Row(measures.memory_of_eight_sessions, 1, 0.9, "MB"),
    "ovmem recall beside a session, against 0.2.1": Row(measures.recall_command, 10, 2.5, baseline=Released),
    "Requests from eight idle sessions": Row(measures.idle_requests, 1, 6, "a minute", baseline=None),
}
MORE_ROWS = {
    "CPU of a turn on a 100 MB transcript": Row(measures.turn_on_a_large_transcript, 3, 30),
    "Status line": Row(measures.status_line, 12, 2),
    "With a real server, a prompt": Row(measures.prompt_hook, 30, server=real_server),
}


class Homes:
    """Gives each row a fresh copy of a home into which the past was imported once."""

    def __init__(self, folder: Path, history: past.Past):
        self._folder, self._past = folder, history
        self._paths: dict[object, Path] = {}

    @contextmanager
    def plugin(self, kind: Callable[[Home], Plugin], server) -> Iterator[Plugin]:
        # Always at the same path, since the index names its files.
        importer = OursWithModel if kind is WordsOnly else kind
        path = self._paths.setdefault(importer, self._folder / str(len(self._paths)))
        saved = path.with_suffix(".saved")
        if not saved.exists():
            with Home(path) as home:
                importer(home).take_in(self._past)
            path.rename(saved)
        shutil.rmtree(path, ignore_errors=True)
        shutil.copytree(saved, path, symlinks=True)
        with Home(path) as home:
            plugin = kind(home)
            plugin.past = self._past
            home.connect(server)
            yield plugin


def medians(row: Row, kinds: list[Callable[[Home], Plugin]], homes: Homes) -> list[float]:
    with ExitStack() as stack:
        server = stack.enter_context(row.server())
        sources = [row.measure(stack.enter_context(homes.plugin(kind, server)), server) for kind in kinds]
        _warm_up, *rounds = [[next(source) for source in sources] for _ in range(1 + row.samples)]
        return [median(samples) for samples in zip(*rounds, strict=True)]


def main() -> int:
    parser = report.parser(__doc__)
    parser.add_argument(
        "--mirror", type=Path, help=f"use real sessions: holds {past.REPOSITORY}, as OWNER+NAME/repo"
    )
    parser.add_argument("--all", action="store_true", help=f"add the rows {', '.join(map(repr, MORE_ROWS))}")
    parser.add_argument("--chart", type=Path, metavar="SVG", help="also draw the table into this file")
    options = parser.parse_args()
    rows = ROWS | MORE_ROWS if options.all or options.rows else ROWS
    names = report.chosen(rows, options.rows)
    history = past.real(options.mirror) if options.mirror else past.made_up()
    processes.adopt_orphans()
    print(f"With {history.title}:\n")
    report.head("", "Upstream", "ovmem", "Ratio", "Must")
    pairs, short = [], False
    with report.scratch_home() as scratch:
        homes = Homes(scratch.path, history)
        for name in names:
            row, started = rows[name], time.monotonic()
            *baseline, ours = medians(row, [kind for kind in (row.baseline, row.ours) if kind], homes)
            if baseline:
                ratio = baseline[0] / ours
                missed, must = ratio < (row.must or 0), f"{row.must}x" if row.must else ""
                cells = [baseline[0], ours, f"{report.figure(ratio)}x"]
            else:
                missed, must, cells = ours > row.must, f"at most {row.must}", ["", ours, ""]
            report.row(f"{name}, {row.unit}", *cells, must + " (missed)" * missed)
            print(f"That row took {time.monotonic() - started:.0f} s.", file=sys.stderr)
            pairs += [chart.Pair(name, row.unit, baseline[0], ours)] if row.baseline is Upstream else []
            short |= missed
    if options.chart:
        options.chart.write_text(chart.draw(pairs), encoding="utf-8")
    return 1 if short else 0


if __name__ == "__main__":
    sys.exit(main())
