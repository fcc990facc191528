"""How much the model knows of a project's past when nobody asked ovmem to remember anything.

python -m benchmarks.lived [SET ...] [--no-model] [--misses [KIND ...]]

benchmarks/data/README.md describes the made-up sets, the method and each figure.
"""

import argparse
import json
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from difflib import SequenceMatcher
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory

from benchmarks import report
from benchmarks.sessions import Session, asking, complete_index, default_home
from tests.harness.agent import Agent

DATA = Path(__file__).parent / "data"
KINDS = ("decision", "fix", "fact", "rule", "task", "changed", "followup", "resume", "error", "file", "none")
NEUTRAL_PROMPT = "hello"
# ovmem gives nothing when a file is opened, and searches a vague prompt without the turns before it.
UNSUPPORTED = ("file", "followup")


@dataclass(frozen=True)
class Outcome:
    probe: dict
    given: str
    """By the hooks."""
    listed: str
    """By memory_recall."""
    briefing: str

    @property
    def known(self) -> bool:
        return position(self.probe["needles"], self.given) is not None

    @property
    def found(self) -> bool:
        return position(self.probe["needles"], self.listed) is not None

    @property
    def misled(self) -> bool:
        stale, current = (position(self.probe[key], self.given) for key in ("stale", "needles"))
        return stale is not None and (current is None or stale < current)

    @property
    def drawn(self) -> int:
        return max(0, len(self.given) - len(self.briefing))


@dataclass(frozen=True)
class Run:
    outcomes: list[Outcome]
    rules: list[tuple[str, str]]
    """Each stored preference, after its verdict: real, one-off or unlabelled."""


def squeezed(text: str) -> str:
    return "".join(text.casefold().split())


def position(strings: list[str], text: str) -> int | None:
    """Where the first of these strings stands in the text."""
    text = squeezed(text)
    return min((at for string in strings if (at := text.find(squeezed(string))) >= 0), default=None)


def turns_of(data: dict) -> dict[str, dict]:
    """The turns, under the names by which evidence cites them."""
    return {f"{s['id']}:{number}": turn for s in data["sessions"] for number, turn in enumerate(s["turns"])}


def run(data: dict, model: bool) -> Run:
    with TemporaryDirectory() as folder, default_home(Path(folder), model=model) as home:
        project = home.project(data["name"], data["origin"])
        with Agent(home) as ovmem:
            live(ovmem, project, data["sessions"])
        with asking(home, project) as ovmem:
            neutral = Session(ovmem, home.transcript(project))
            briefing, outcomes = neutral.submit(NEUTRAL_PROMPT), []
            for probe in data["probes"]:
                session = Session(ovmem, home.transcript(project))
                outcomes.append(Outcome(probe, ask(session, probe), search(session, probe), briefing))
            return Run(outcomes, [(verdict(rule, data), rule) for rule in neutral.rules()])


def live(ovmem: Agent, project: Path, sessions: list[dict]) -> None:
    now = datetime.now(UTC)
    for number, past in enumerate(sessions):
        # Sessions of one day keep their order.
        start = now - timedelta(days=past["days_ago"], minutes=5 * (len(sessions) - number))
        session = Session(ovmem, ovmem.home.transcript(project), start)
        for turn in past["turns"]:
            session.play(turn)
        session.end()
        complete_index(ovmem, project)


def ask(session: Session, probe: dict) -> str:
    for turn in probe["before"]:
        session.play(turn)
    session.submit(probe["prompt"])
    if "step" in probe:
        session.step(probe["step"])
    return "\n".join(session.given)


def query(probe: dict) -> str:
    if step := probe.get("step"):
        return step["output"] if step.get("error") else step["input"]["file_path"]
    return probe["prompt"]


def search(session: Session, probe: dict) -> str:
    return session.text("memory_recall", query=query(probe)) if probe["needles"] else ""


def verdict(rule: str, data: dict) -> str:
    """Judge a preference by the prompt with which it shares the longest run of characters."""
    prompts = {name: squeezed(turn["user"]) for name, turn in turns_of(data).items()}
    matcher = SequenceMatcher(b=squeezed(rule), autojunk=False)

    def shared(name: str) -> int:
        matcher.set_seq1(prompts[name])
        return matcher.find_longest_match().size

    source = max(prompts, key=shared)
    if any(source in probe["evidence"] for probe in data["probes"] if probe["kind"] == "rule"):
        return "real"
    return "one-off" if source in data["one_off_instructions"] else "unlabelled"


def mean(values: Iterable[float], scale: int = 1) -> str:
    values = list(values)
    return f"{scale * fmean(values):,.0f}" if values else ""


def column(runs: list[Run]) -> dict[str, str]:
    outcomes = [outcome for run in runs for outcome in run.outcomes]
    helped = [outcome for outcome in outcomes if outcome.probe["needles"]]
    real = [verdict == "real" for run in runs for verdict, _ in run.rules]

    def of(*kinds: str) -> list[Outcome]:
        return [outcome for outcome in outcomes if outcome.probe["kind"] in kinds]

    def both(some: list[Outcome]) -> str:
        return f"{mean((o.known for o in some), 100)}; {mean((o.found for o in some), 100)}"

    return {
        "Known through the hooks, %": mean((o.known for o in helped), 100),
        "Found by `memory_recall`, %": mean((o.found for o in helped), 100),
        "Known; found, without files and follow-ups, %": both(
            [outcome for outcome in helped if outcome.probe["kind"] not in UNSUPPORTED]
        ),
        "Misled about something that changed, %": mean((o.misled for o in of("changed")), 100),
        "Characters drawn by a probe that something helps": mean(o.drawn for o in helped),
        "By one that nothing helps": mean(o.drawn for o in of("none")),
        "Briefing, characters": mean(len(run.outcomes[0].briefing) for run in runs),
        "Learned rules that are real": f"{sum(real)} of {len(real)}",
    } | {f"Known; found, %: {kind}": both(of(kind)) for kind in KINDS if kind != "none"}


def print_misses(name: str, run: Run, kinds: list[str]) -> None:
    briefing = run.outcomes[0].briefing
    print(f"\n=== {name}: the briefing, whose lines are left out below\n{briefing}")
    for outcome in run.outcomes:
        probe = outcome.probe
        helped = bool(probe["needles"])
        faults = {
            "not known": helped and not outcome.known,
            "not found": helped and not outcome.found,
            "misled": outcome.misled,
            "needless": not helped and outcome.drawn,
        }
        if probe["kind"] not in kinds or not any(faults.values()):
            continue
        print(f"\n=== {name} {probe['id']} ({probe['kind']}): {', '.join(filter(faults.get, faults))}")
        for key in ("before", "prompt", "step", "needles", "stale", "evidence"):
            if probe.get(key):
                print(f"{key}: {probe[key]}")
        lines = [line for line in outcome.given.splitlines() if line not in briefing.splitlines()]
        print("--- the hooks gave", *lines, sep="\n")
        if faults["not found"]:
            print("--- memory_recall gave", outcome.listed, sep="\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("sets", nargs="*", metavar="SET", help="a set's name or file; by default, all")
    parser.add_argument("--no-model", dest="model", action="store_false", help="search by words alone")
    parser.add_argument("--misses", nargs="*", choices=KINDS, help="print each miss, or those of these kinds")
    options = parser.parse_args()
    known = {path.stem.removeprefix("lived-"): path for path in sorted(DATA.glob("lived-*.json"))}
    paths = [known.get(name, Path(name)) for name in options.sets or known]
    if missing := [str(path) for path in paths if not path.is_file()]:
        parser.error(f"no such set: {', '.join(missing)}. The sets are {', '.join(known)}.")
    sets = [json.loads(path.read_text(encoding="utf-8")) for path in paths]
    runs = {data["name"]: run(data, options.model) for data in sets}

    for name, result in runs.items():
        if options.misses is not None:
            print_misses(name, result, options.misses or KINDS)
        for label, rule in result.rules:
            if label != "real":
                print(f"Learned in {name}, {label}: {' '.join(rule.split())}")
    columns = {name: column([result]) for name, result in runs.items()} | {"All": column([*runs.values()])}
    print()
    report.head("", *columns)
    for label in columns["All"]:
        report.row(label, *(figures[label] for figures in columns.values()))


if __name__ == "__main__":
    main()
