"""Time the hooks and the tools over a large history, with a repository of a commit for every five exchanges.

python -m benchmarks.history_scale [ROW ...]

The hooks are held against the upstream hook's median on an instant server.
Most exchanges borrow their vectors: see made_history.py.
"""

import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from statistics import median, quantiles

from benchmarks import made_history, processes, report, scale
from benchmarks.corpus import Fact, filler
from benchmarks.made_history import ASKED, PER_COMMIT, PER_SESSION, asked_about, committed_file, error_of
from benchmarks.measures import timed, warm_session
from benchmarks.plugins import Ours, OursWithModel

HISTORIES = {
    "5,000 exchanges": (OursWithModel, 5_000),
    "50,000 exchanges": (OursWithModel, 50_000),
    "50,000 exchanges, words only": (Ours, 50_000),
}

Events = Iterator[tuple[Fact, dict]]


def prompts(size: int) -> Events:
    for fact in asked_about(size, 1):
        yield fact, {"hook_event_name": "UserPromptSubmit", "prompt": fact.question}


def wordy_prompts(size: int) -> Events:
    for fact in asked_about(size, 2):
        yield (
            fact,
            {
                "hook_event_name": "UserPromptSubmit",
                "prompt": f"{fact.question} {filler(40, 4 * size + fact.number)}",
            },
        )


def failures(size: int) -> Events:
    for fact in asked_about(size, 3):
        call = {"tool_name": "Bash", "tool_input": {"command": "npm test"}, "error": error_of(fact, 77)}
        yield fact, {"hook_event_name": "PostToolUseFailure", **call}


CASES = {  # The events, and the share of upstream's median that their p95 must stay under.
    "Prompt": (prompts, 0.2),
    "50-word prompt": (wordy_prompts, 0.2),
    "Failed command": (failures, 0.1),
}
TOOL_MS = 100


def calls(size: int, hashes: list[str]) -> dict[str, list[tuple[str, dict, str]]]:
    """For each kind of question: the tool, its arguments, and words of the right answer."""
    commits = [fact.number // PER_COMMIT for fact in asked_about(size, 5)]  # Even, so made by hand.

    def recalls(query: Callable[[int], str], shift: int = 0) -> list[tuple[str, dict, str]]:
        return [
            ("memory_recall", {"query": query(commit + shift)}, f"[{(commit + shift) * PER_COMMIT:012x}]")
            for commit in commits
        ]

    def periods(period: str) -> list[tuple[str, dict, str]]:
        return [("memory_diary", {"date": period}, "Commit ")] * ASKED

    facts = asked_about(size, 1)
    return {
        "Search": [("memory_recall", {"query": fact.question}, fact.claim) for fact in facts],
        "Search since a date": [
            ("memory_recall", {"query": fact.question, "since": "2 years ago"}, fact.claim) for fact in facts
        ],
        "Commit": recalls(lambda commit: hashes[commit][:7], 1),
        "Commit made by hand": recalls(hashes.__getitem__),
        "Pull request": [
            ("memory_recall", {"query": f"PR {commit // 10 * 10 + 1}"}, "opened") for commit in commits
        ],
        "Session": recalls(lambda commit: f"cc-{commit * PER_COMMIT // PER_SESSION * PER_SESSION:08}"),
        "Line, with git's blame": recalls(lambda commit: f"{committed_file(commit)}:{commit // 500 + 1}"),
        "Diary of last week": periods("last week"),
        "Diary of 300 days": periods("last 300 days"),
    }


def megabytes(folder: Path, pattern: str) -> str:
    return f"{sum(file.stat().st_size for file in folder.rglob(pattern)) / 1e6:.1f} MB"


def main() -> int:
    histories = report.chosen(HISTORIES, report.parser(__doc__).parse_args().rows)
    processes.adopt_orphans()
    upstream_ms = scale.upstream_median()
    print(f"The upstream hook's median is {upstream_ms:.0f} ms.\n")
    report.head("History", "Case", "Median, ms", "p95, ms", "Must be under, ms", f"Recalled, of {ASKED}")
    return 1 if [name for name in histories if not measure(name, upstream_ms)] else 0


def measure(name: str, upstream_ms: float) -> bool:
    """Print one history's rows, and say whether all kept their limits."""
    (kind, size), kept = HISTORIES[name], True
    with report.scratch_home() as home:
        hashes = made_history.install(home, size, home.project())
        plugin = kind(home)
        sizes = (
            megabytes(home.openviking / "history", "*.md"),
            megabytes(home.openviking / "ovmem/index", "*.sqlite3"),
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
        for case, asked in calls(size, hashes).items():
            answers = [
                timed(partial(session.gateway.text, tool, **arguments)) for tool, arguments, _ in asked
            ]
            times = [took_ms for took_ms, _ in answers]
            right = sum(words in text for (_, _, words), (_, text) in zip(asked, answers, strict=True))
            missed = median(times) >= TOOL_MS and "blame" not in case
            p95_ms = quantiles(times, n=20, method="inclusive")[-1]
            report.row(name, case, median(times), p95_ms, f"{TOOL_MS}{' (missed)' * missed}", right)
            kept &= not missed
    return kept


if __name__ == "__main__":
    sys.exit(main())
