"""Time the recall hook over large local stores, against the upstream hook's median on an instant server."""

import random
import sys
from collections.abc import Iterator
from statistics import median, quantiles

from benchmarks import past, processes, report, speed
from benchmarks.corpus import Fact, filler, memory_file
from benchmarks.measures import timed, warm_session
from benchmarks.plugins import MEMORY_FILE, Ours, OursWithModel, Session, Upstream

SAMPLES = 60
STORES = {  # The plugin, its memories, and the share of upstream's median that its p95 must stay under.
    "10,000 memories": (Ours, 10_000, 0.2),
    "10,000 memories, with the model": (OursWithModel, 10_000, 0.2),
    "100,000 memories": (Ours, 100_000, 1.0),
}

Prompts = Iterator[tuple[Fact, str]]


def short_prompts(session: Session, size: int) -> Prompts:
    for number in random.Random(1).sample(range(size), SAMPLES):
        yield Fact(number), Fact(number).question


def long_prompts(session: Session, size: int) -> Prompts:
    for number in random.Random(2).sample(range(size), SAMPLES):
        yield Fact(number), f"{Fact(number).question}\n\n{filler(2000, seed=-1 - number)}"


def after_a_store(session: Session, size: int) -> Prompts:
    other = session.plugin.serve()  # A conversation is not given what it has stored itself.
    for fact in map(Fact, range(size, size + SAMPLES)):
        other.text("memory_store", text=fact.text, title=fact.claim, scope="global")
        yield fact, fact.question


def after_a_hand_edit(session: Session, size: int) -> Prompts:
    path = session.plugin.home.path / MEMORY_FILE
    numbers = random.Random(3).sample(range(size), SAMPLES)
    for old, new in zip(map(Fact, numbers), map(Fact, range(2 * size, 3 * size)), strict=False):
        text = path.read_text(encoding="utf-8").replace(old.claim, new.claim)
        path.write_text(text, encoding="utf-8")
        yield new, new.question


CASES = {  # The prompts, and whether the limit applies.
    "Short prompt": (short_prompts, True),
    "2,000-word prompt": (long_prompts, True),
    "Right after a store": (after_a_store, False),
    "Right after a hand edit": (after_a_hand_edit, False),
}


def upstream_median() -> float:
    with report.scratch_home() as scratch:
        homes = speed.Homes(scratch.path, past.made_up())
        return speed.medians(speed.ROWS["Prompt hook"], [Upstream], homes)[0]


def main() -> int:
    stores = report.chosen(STORES, report.parser(__doc__).parse_args().rows)
    processes.adopt_orphans()
    upstream_ms = upstream_median()
    print(f"The upstream hook's median is {upstream_ms:.0f} ms.\n")
    report.head("Store", "Case", "Median, ms", "p95, ms", "Must be under, ms", f"Recalled, of {SAMPLES}")
    short = False
    for store in stores:
        kind, size, share = STORES[store]
        with report.scratch_home() as home:
            plugin = kind(home)
            home.write(MEMORY_FILE, memory_file(range(size)))
            indexing_ms, _ = timed(plugin.sync)
            report.row(store, "The first `ovmem sync`", indexing_ms, "", "", "")
            session = warm_session(plugin)
            for case, (prompts, limited) in CASES.items():
                runs = [(fact, *timed(session.prompt, prompt)) for fact, prompt in prompts(session, size)]
                times = [took_ms for _, took_ms, _ in runs]
                recalled = sum(fact.claim in context for fact, _, context in runs)
                assert recalled > SAMPLES / 2 or prompts is long_prompts, f"{case}: only {recalled} recalled"
                p95_ms = quantiles(times, n=20, method="inclusive")[-1]
                missed = limited and p95_ms >= share * upstream_ms
                must = report.figure(share * upstream_ms) + " (missed)" * missed if limited else ""
                report.row(store, case, median(times), p95_ms, must, recalled)
                short |= missed
    return 1 if short else 0


if __name__ == "__main__":
    sys.exit(main())
