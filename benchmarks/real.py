"""What ovmem learns, gives and finds in three people's real Claude Code sessions.

python -m benchmarks.real MIRROR [SET ...] [--probes | --replay] [--out DIR] [--no-model]

benchmarks/data/README.md describes the labels, the method and each figure.
"""

import argparse
import json
from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks import mirror, report
from benchmarks.mirror import Entries
from benchmarks.replay import Event, key_of, replay, write_transcripts
from benchmarks.sessions import Session, asking, default_home, import_all, plain
from tests.harness.home import Home

DATA = Path(__file__).parent / "data"
ASK_CHARS = 400  # Asking the model whether a prompt holds a rule is no interruption, if it takes no more.
READ_CHARS = 6_000  # Of memory_recall's reply.
RUN = 12  # Letters.
GREETING = {"user": "hi", "assistant": "Hello. What shall we work on?"}  # It draws the briefing.

# Each figure is one count over another, times a scale.
FIGURES = {
    "Wrong rules for each 1,000 prompts": ("wrong rules", "prompts", 1000),
    "Real rules learned at once, %": ("rules learned", "real rules", 100),
    "Real rules caught, %": ("rules caught", "real rules", 100),
    "Needless asks, %": ("needless asks", "prompts", 100),
    "Needs met, %": ("needs met", "needs", 100),
    "Idle prompts interrupted, %": ("idle prompts interrupted", "idle prompts", 100),
    "Idle failures interrupted, %": ("idle failures interrupted", "idle failures", 100),
    "Characters a prompt": ("characters", "prompts", 1),
    "Known through the hooks, %": ("known", "probes", 100),
    "Found by `memory_recall`, %": ("found", "probes", 100),
    "Misled, %": ("misled", "changed", 100),
    "Characters for a probe that something helps": ("probe characters", "probes", 1),
    "For one that nothing helps": ("unhelped characters", "unhelped probes", 1),
}


def has(text: str, needles: list[str]) -> bool:
    text = plain(text)
    return any(plain(needle) in text for needle in needles)


def count_notes(labels: dict, events: list[Event]) -> Counter:
    """What the hooks gave, where it was needed and where it was not."""
    helps = {label["key"]: tuple(label["needles"]) for label in labels["helps"]}
    held, turns, prompted, met, count = defaultdict(str), {}, set(), set(), Counter()
    for session, kind, key, what, given in events:
        if kind == "compaction":
            held[session] = ""
            prompted.discard(session)
        held[session] += given
        count["characters"] += len(given)
        is_idle = key not in helps and key not in labels["related"]
        if kind == "prompt":
            count["prompts"] += 1
            if is_idle and session in prompted and not what.startswith("<teammate-message"):
                count["idle prompts"] += 1
                count["idle prompts interrupted"] += len(given) > (ASK_CHARS if _asks(given) else 0)
        elif kind == "failure" and is_idle:
            count["idle failures"] += 1
            count["idle failures interrupted"] += bool(given)
        if kind in ("prompt", "command"):
            turns[session] = key
            prompted.add(session)
        met |= {at for at in {key, turns.get(session)} - met if at in helps and has(held[session], helps[at])}
    alike = Counter(helps.values())
    count.update({"needs": len(alike), "needs met": sum(1 / alike[helps[key]] for key in met)})
    return count


def count_rules(labels: dict, sessions: list[Entries], events: list[Event], rules: list[str]) -> Counter:
    """``rules`` are those in force at the end."""
    texts = dict(_typed(sessions))
    real = {label["key"] for label in labels["rules"]}
    fair = real | set(labels["maybe_rules"])
    taught = {_source(rule, texts) for rule in rules}
    asked = {event.key for event in events if event.kind == "prompt" and _asks(event.given)}
    following = dict(pairwise(texts))  # The reason for a refusal can only be asked about at the next prompt.
    return Counter(
        {
            "real rules": len(real),
            "rules learned": len(real & taught),
            "rules caught": sum(key in taught or bool({key, following.get(key)} & asked) for key in real),
            "wrong rules": len(taught - fair),
            "needless asks": len(asked - fair - {following.get(key) for key in real}),
        }
    )


def _asks(given: str) -> bool:
    return "memory_store" in given


def _typed(sessions: list[Entries]) -> Iterator[tuple[str, str]]:
    """The key and the letters of each prompt, command, answer and reason for refusing a tool."""
    for entry in (entry for session in sessions for entry in session):
        results = [
            block.get("content") for block in mirror.blocks(entry) if block.get("type") == "tool_result"
        ]
        said = json.dumps(results, ensure_ascii=False)
        is_typed = "the user said:" in said or "has answered your question" in said
        if text := mirror.prompt_of(entry) or mirror.command_of(entry) or (said if is_typed else ""):
            yield key_of(entry), plain(text)


def _source(rule: str, texts: dict[str, str]) -> str:
    """The key of the text that has most of the rule's runs of letters."""
    letters = plain(rule)
    runs = {letters[at : at + RUN] for at in range(max(len(letters) - RUN + 1, 1))}
    return max(texts, key=lambda key: sum(run in texts[key] for run in runs))


def score_replay(home: Home, project: Path, labels: dict, sessions: list[Entries]) -> tuple[Counter, list]:
    events, rules = replay(home, project, sessions)
    rows = [event._asdict() for event in events] + [{"kind": "rule", "what": rule} for rule in rules]
    return count_notes(labels, events) + count_rules(labels, sessions, events, rules), rows


def score_probes(home: Home, project: Path, labels: dict, sessions: list[Entries]) -> tuple[Counter, list]:
    write_transcripts(home, project, sessions)
    import_all(home, project)
    with asking(home, project) as ovmem:
        rows = [_ask(Session(ovmem, home.transcript(project)), probe) for probe in labels["probes"]]
    count = Counter()
    for row in rows:
        if row["kind"] == "none":
            count.update({"unhelped probes": 1, "unhelped characters": row["size"]})
        else:
            count.update(
                {"probes": 1, "probe characters": row["size"]}, known=row["known"], found=row["found"]
            )
        if row["kind"] == "changed":
            count.update(changed=1, misled=row["misled"])
    return count, rows


def _ask(session: Session, probe: dict) -> dict:
    session.play(GREETING)
    size, given = len(session.submit(probe["prompt"])), "".join(session.given)
    listed = session.text("memory_recall", query=probe["prompt"], limit=6)[:READ_CHARS]
    known, found = has(given, probe["needles"]), has(listed, probe["needles"])
    verdicts = {"known": known, "found": found, "misled": has(given, probe["stale"]) and not known}
    return probe | verdicts | {"size": size, "given": given, "listed": listed}


def score(path: Path, options: argparse.Namespace) -> Counter:
    labels, total = json.loads(path.read_text(encoding="utf-8")), Counter()
    people = mirror.people(options.mirror, labels["repository"], labels["commit"])
    sessions = people[int(labels["person"].removeprefix("p")) - 1][: labels.get("sessions")]
    del people
    with TemporaryDirectory() as folder:
        for part, scorer in (("replay", score_replay), ("probes", score_probes)):
            if options.only not in (None, part):
                continue
            # Both parts use one folder, so that passages which name it are embedded once.
            project = Home(Path(folder)).project("work")
            with default_home(Path(folder, part), model=options.model) as home:
                count, rows = scorer(home, project, labels, sessions)
            total += count
            if options.out:
                options.out.mkdir(parents=True, exist_ok=True)
                lines = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows)
                (options.out / f"{path.stem}.{part}.jsonl").write_text(lines, "utf-8", "backslashreplace")
    return total


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument(
        "mirror", type=Path, metavar="MIRROR", help="holds git directories, as OWNER+NAME/repo"
    )
    parser.add_argument("sets", nargs="*", metavar="SET", help="a set's name or file; by default, all")
    parts = parser.add_mutually_exclusive_group()
    for part in ("probes", "replay"):
        parts.add_argument(
            f"--{part}", dest="only", action="store_const", const=part, help=f"only the {part}"
        )
    parser.add_argument("--out", type=Path, metavar="DIR", help="keep all that the model was given, to read")
    parser.add_argument("--no-model", dest="model", action="store_false", help="search by words alone")
    options = parser.parse_intermixed_args(arguments)
    known = {path.stem.removeprefix("real-"): path for path in sorted(DATA.glob("real-*.json"))}
    paths = {Path(name).stem: known.get(name, Path(name)) for name in options.sets or known}
    if missing := [str(path) for path in paths.values() if not path.is_file()]:
        parser.error(f"no such set: {', '.join(missing)}. The sets are {', '.join(known)}.")

    counts = {name: score(path, options) for name, path in paths.items()}
    together = counts["Together"] = sum(counts.values(), Counter())
    report.head("", *counts)
    for title, (part, whole, scale) in FIGURES.items():
        if together[whole]:
            cells = (
                f"{scale * each[part] / each[whole]:,.1f}" if each[whole] else "" for each in counts.values()
            )
            report.row(title, *cells)


if __name__ == "__main__":
    main()
