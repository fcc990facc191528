"""Time the hooks over a large history, against the upstream hook's median on an instant server.

python -m benchmarks.history_scale [ROW ...]

The model's row first makes 200,000 vectors, which takes about a quarter of an hour on two cores.
"""

import datetime as dt
import random
import sys
from collections.abc import Iterator
from pathlib import Path
from statistics import median, quantiles

from benchmarks import processes, report, speed
from benchmarks.corpus import Fact, filler
from benchmarks.measures import timed, warm_session
from benchmarks.plugins import Ours, OursWithModel, Upstream
from ovmem.model import Message, Speaker
from ovmem.store.exchanges import with_messages

SAMPLES = 60
PER_SESSION = 20
PEER = "bench"
HISTORIES = {
    "1,000 exchanges, with the model": (OursWithModel, 1_000),
    "50,000 exchanges": (Ours, 50_000),
    "50,000 exchanges, with the model": (OursWithModel, 50_000),
}

Events = Iterator[tuple[Fact, dict]]


def error_of(fact: Fact, line: int) -> str:
    return f"Error: the {fact.service} handshake was refused by its peer\n    at connect (src/net.ts:{line})"


def exchange_of(fact: Fact, at: str) -> list[Message]:
    """About 900 characters: a prompt, three paragraphs and a file. Every tenth fails, and warns."""
    number, path = fact.number, f"src/{fact.service}.ts"
    paragraphs = [f"{filler(40, 4 * number + part).capitalize()}." for part in range(3)]
    paragraphs[1] = f"{fact.claim}. {paragraphs[1]}"
    messages = [Message("", Speaker.USER, f"Look into {fact.service}: {filler(15, 4 * number + 3)}", at)]
    if number % 10 == 0:
        messages.append(Message("", Speaker.FAILURE, error_of(fact, 10), command="npm test"))
        paragraphs[1] += f" Never edit {path} by hand."
    return [*messages, Message("", Speaker.ASSISTANT, "\n\n".join(paragraphs), edited=(path,))]


def write_history(folder: Path, size: int) -> None:
    folder.mkdir(parents=True)
    start = dt.datetime.now(dt.UTC) - dt.timedelta(minutes=10 * size + 60)
    for first in range(0, size, PER_SESSION):
        data, name = b"", f"cc-{first:08}"
        for number in range(first, first + PER_SESSION):
            at = (start + dt.timedelta(minutes=10 * number)).isoformat()
            data = with_messages(data, name, f"{number:012x}", exchange_of(Fact(number), at))
        (folder / f"{name}.md").write_bytes(data)


def facts(size: int, seed: int) -> list[Fact]:
    return [Fact(10 * number) for number in random.Random(seed).sample(range(size // 10), SAMPLES)]


def prompts(size: int) -> Events:
    for fact in facts(size, 1):
        yield fact, {"hook_event_name": "UserPromptSubmit", "prompt": fact.question}


def wordy_prompts(size: int) -> Events:
    for fact in facts(size, 2):
        yield (
            fact,
            {"hook_event_name": "UserPromptSubmit", "prompt": f"{fact.question} {filler(40, -fact.number)}"},
        )


def failures(size: int) -> Events:
    for fact in facts(size, 3):
        call = {"tool_name": "Bash", "tool_input": {"command": "npm test"}, "error": error_of(fact, 77)}
        yield fact, {"hook_event_name": "PostToolUseFailure", **call}


def files(size: int) -> Events:
    for fact in facts(size, 4):
        call = {"tool_name": "Read", "tool_input": {"file_path": f"src/{fact.service}.ts"}}
        yield fact, {"hook_event_name": "PreToolUse", **call}


CASES = {  # The events, and the share of upstream's median that their p95 must stay under.
    "Prompt": (prompts, 0.2),
    "50-word prompt": (wordy_prompts, 0.2),
    "Failed command": (failures, 0.1),
    "Opened file": (files, 0.1),
}


def megabytes(folder: Path, pattern: str) -> str:
    return f"{sum(file.stat().st_size for file in folder.rglob(pattern)) / 1e6:.1f} MB"


def main() -> int:
    histories = report.chosen(HISTORIES, report.parser(__doc__).parse_args().rows)
    processes.adopt_orphans()
    [upstream_ms] = speed.medians(speed.ROWS["Recall hook"], [Upstream])
    print(f"The upstream hook's median is {upstream_ms:.0f} ms.\n")
    report.head("History", "Case", "Median, ms", "p95, ms", "Must be under, ms", f"Recalled, of {SAMPLES}")
    return 1 if [name for name in histories if not measure(name, upstream_ms)] else 0


def measure(name: str, upstream_ms: float) -> bool:
    """Print one history's rows, and say whether all kept their limits."""
    (kind, size), kept = HISTORIES[name], True
    with report.scratch_home() as home:
        home.env["OPENVIKING_PEER_ID"] = PEER
        plugin = kind(home)
        write_history(home.openviking / "history" / PEER, size)
        report.row(name, "The first `ovmem sync`", timed(plugin.sync)[0], "", "", "")
        sizes = (
            megabytes(home.openviking / "history", "*.md"),
            megabytes(home.openviking, "history-*.sqlite3"),
        )
        report.row(name, "On disk: {} of Markdown, {} of index".format(*sizes), "", "", "", "")
        session = warm_session(plugin)

        def fire(event: dict) -> str:
            return session.gateway.text("hook", **session.transcript.fields, **event)

        for case, (events, share) in CASES.items():
            runs = [(fact, *timed(fire, event)) for fact, event in events(size)]
            times = [took_ms for _, took_ms, _ in runs]
            p95_ms = quantiles(times, n=20, method="inclusive")[-1]
            missed = p95_ms >= share * upstream_ms
            must = report.figure(share * upstream_ms) + " (missed)" * missed
            report.row(name, case, median(times), p95_ms, must, sum(f.claim in given for f, _, given in runs))
            kept &= not missed
    return kept


if __name__ == "__main__":
    sys.exit(main())
