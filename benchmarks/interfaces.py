"""Time each memory operation through each interface, over a small and a large store and history."""

import itertools
from collections.abc import Callable
from pathlib import Path
from statistics import median

from benchmarks import made_history, report
from benchmarks.corpus import Fact, memory_file
from benchmarks.measures import timed
from benchmarks.plugins import MEMORY_FILE
from tests.harness import shim
from tests.harness.home import Home
from tests.harness.http_gateway import HttpGateway

SAMPLES = 5
SIZES = (100, 100_000)
SESSIONS = (10, 5_000)
PER_SESSION = 2
OPERATIONS = ("recall", "store", "list", "diary", "forget")

Call = Callable[[str, str], str]  # From an operation and its one argument to the answer.


def scope_for(job: str) -> dict[str, str]:
    """A new memory goes into the large file, and not into a small one of the project's."""
    return {"scope": "global"} if job == "store" else {}


def as_tools(text: Callable[..., str]) -> Call:
    names = {"recall": "query", "store": "text", "forget": "id"}
    return lambda job, given: text(f"memory_{job}", **{names[job]: given} if given else {}, **scope_for(job))


def tool(home: Home) -> Call:
    return as_tools(home.serve().text)


def http(home: Home) -> Call:
    return as_tools(HttpGateway(home).session(home.path).text)


def opencode(home: Home) -> Call:
    host = shim.Host(home, home.path)
    modes = {"recall": "search", "store": "add"}
    return lambda job, given: host.memory(
        {"mode": modes.get(job, job), "query": given, "content": given, "memoryId": given} | scope_for(job)
    )


def command(home: Home) -> Call:
    def call(job: str, given: str) -> str:
        options = (f"--{name}={value}" for name, value in scope_for(job).items())
        return home.run(job, *options, *filter(None, [given])).stdout

    return call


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


def write_history(home: Home, sessions: int) -> None:
    folder = home.openviking / "history" / made_history.PEER
    made_history.write(folder, PER_SESSION * sessions, PER_SESSION)


def history_round(home: Home, call: Call, cwd: Path, sample: int) -> dict[str, float]:
    """What the history and the commands that look after it take, by name."""

    def run(*arguments: str) -> str:
        done = home.run(*arguments, cwd=cwd)
        assert done.returncode == 0, done.stderr
        return done.stdout

    past = PER_SESSION * sample
    tool_id, command_id = (call("store", Fact(10**6 + past + n).text).split()[2] for n in (0, 1))
    jobs = {  # Each with its arguments, and a part of the right answer.
        "`memory_recall` of an exchange": (call, ("recall", Fact(past).question), Fact(past).claim),
        "`memory_recall` by an exchange's id": (call, ("recall", f"{past:012x}"), Fact(past).claim),
        "`memory_forget` of a memory": (call, ("forget", tool_id), "Forgot"),
        "`ovmem recall`": (run, ("recall", Fact(past).question), Fact(past).claim),
        "`memory_forget` of an exchange": (call, ("forget", f"{past:012x}"), "Forgot"),
        "`ovmem status`": (run, ("status",), "exchanges of history"),
        "`ovmem sessions`": (run, ("sessions",), "Look into"),
        "`ovmem why`": (run, ("why",), "The model got"),
        "`ovmem pin`": (run, ("pin", command_id), "is pinned"),
        "`ovmem edit`": (run, ("edit", command_id, "--tags", "billing"), "Changed"),
        "`ovmem forget` of a memory": (run, ("forget", command_id), "Forgot"),
        "`ovmem forget --session`": (run, ("forget", "--yes", "--session", f"cc-{past:08}"), "Forgot"),
    }
    times = {}
    for name, (job, arguments, expected) in jobs.items():
        times[name], answer = timed(job, *arguments)
        assert expected in answer, (name, answer)
    return times


def history_medians(sessions: int) -> dict[str, float]:
    with report.scratch_home() as home:
        project = home.project()
        write_history(home, sessions)
        assert home.run("sync").returncode == 0
        call = as_tools(home.serve(project).text)
        _, *rounds = (history_round(home, call, project, sample) for sample in range(1 + SAMPLES))
    return {name: median(times[name] for times in rounds) for name in rounds[0]}


def history_table() -> None:
    report.head("With past sessions", *(f"{sessions:,}, ms" for sessions in SESSIONS))
    columns = list(map(history_medians, SESSIONS))
    for name in columns[0]:
        report.row(name, *(column[name] for column in columns))


def memories_table(interfaces: dict[str, Callable[[Home], Call]]) -> None:
    report.head("Memories", "Through", *(f"{operation.title()}, ms" for operation in OPERATIONS))
    for size in SIZES:
        with report.scratch_home() as home:
            home.write(MEMORY_FILE, memory_file(range(size)))
            assert home.run("sync").returncode == 0
            new_numbers = itertools.count(size)
            for name, interface in interfaces.items():
                report.row(f"{size:,}", name, *medians(interface(home), size, new_numbers))
    print()


def main() -> None:
    interfaces = {"Tool": tool, "HTTP": http, "OpenCode": opencode, "Command": command}
    chosen = report.chosen([*interfaces, "History"], report.parser(__doc__).parse_args().rows)
    if through := {name: interface for name, interface in interfaces.items() if name in chosen}:
        memories_table(through)
    if "History" in chosen:
        history_table()


if __name__ == "__main__":
    main()
