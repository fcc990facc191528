"""Time each memory operation through each interface, over a small and a large local store."""

import itertools
from collections.abc import Callable
from statistics import median

from benchmarks import report
from benchmarks.corpus import Fact, memory_file
from benchmarks.measures import timed
from benchmarks.plugins import MEMORY_FILE
from tests.harness import shim
from tests.harness.home import Home
from tests.harness.http_gateway import HttpGateway

SAMPLES = 15
SIZES = (100, 10_000, 100_000)
OPERATIONS = ("recall", "store", "list", "diary", "forget")

Call = Callable[[str, str], str]  # From an operation and its one argument to the answer.


def as_tools(text: Callable[..., str]) -> Call:
    names = {"recall": "query", "store": "text", "forget": "id"}
    return lambda job, given: text(f"memory_{job}", **{names[job]: given} if given else {})


def tool(home: Home) -> Call:
    return as_tools(home.serve().text)


def http(home: Home) -> Call:
    return as_tools(HttpGateway(home).session(home.path).text)


def opencode(home: Home) -> Call:
    host = shim.Host(home, home.path)
    modes = {"recall": "search", "store": "add"}
    return lambda job, given: host.memory(
        {"mode": modes.get(job, job), "query": given, "content": given, "memoryId": given}
    )


def command(home: Home) -> Call:
    return lambda job, given: home.run(job, *filter(None, [given])).stdout


def medians(call: Call, size: int, new_numbers: itertools.count) -> list[float]:
    rounds = []
    for sample in range(1 + SAMPLES):
        known, new = Fact(sample * 7919 % size), Fact(next(new_numbers))
        recall_ms, found = timed(call, "recall", known.question)
        store_ms, stored = timed(call, "store", new.text)
        list_ms, listed = timed(call, "list", "")
        diary_ms, diary = timed(call, "diary", "")
        forget_ms, forgot = timed(call, "forget", stored.split()[2])
        assert known.claim in found and new.claim in listed and "diary" in diary and "Forgot" in forgot
        rounds.append((recall_ms, store_ms, list_ms, diary_ms, forget_ms))
    return [median(times) for times in zip(*rounds[1:], strict=True)]


def main() -> None:
    interfaces = {"Tool": tool, "HTTP": http, "OpenCode": opencode, "Command": command}
    chosen = report.chosen(interfaces, report.parser(__doc__).parse_args().rows)
    report.head("Memories", "Through", *(f"{operation.title()}, ms" for operation in OPERATIONS))
    for size in SIZES:
        with report.scratch_home() as home:
            home.write(MEMORY_FILE, memory_file(range(size)))
            assert home.run("sync").returncode == 0
            new_numbers = itertools.count(size)
            for name in chosen:
                report.row(f"{size:,}", name, *medians(interfaces[name](home), size, new_numbers))


if __name__ == "__main__":
    main()
