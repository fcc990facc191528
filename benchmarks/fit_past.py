"""Fits the weights with which the history is searched, and checks them on each project left out in turn.

    python -m benchmarks.fit_past [SET ...] [--write]

The sets are those of benchmarks.lived. Each probe is put to its project's history, and either to that among
the other projects' exchanges or to a few of its sessions, with the model and without. The report is of
prompts alone, in this process: no briefing, no stored memory, no tool event.
"""

import argparse
import json
import random
import tempfile
from collections import defaultdict
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import cache, partial
from pathlib import Path
from statistics import fmean

import numpy as np

from benchmarks import report
from benchmarks.fit import logistic, named, newton
from benchmarks.lived import DATA, TUNING, position
from benchmarks.quality import MODEL
from benchmarks.quality_data import TOP
from ovmem.model import Message, Speaker, View
from ovmem.recall import fitted_past, past, sequels
from ovmem.recall.past_signals import Match, Present, Search
from ovmem.recall.rendering import render_list
from ovmem.store import Store
from ovmem.store.history import History
from ovmem.store.passages import passages
from ovmem.text.failures import telling_lines

RANKING = ["words", "subject", "meaning", "asked", "length"]
GATE = ["bias", "best", "crowd", "substance", "prompt", "size", "textbook", "ours", "back", "question"]
PASSAGE = ["words", "meaning", "user", "failure", "length", "specific"]
SEQUEL = ["bias", "words", "meaning", "files", "edits", "answers", "shared", "cure"]
SEARCHED = ("decision", "fix", "fact", "task", "changed", "followup")
WEIGHT = {"own": 1.0, "mixed": 1.5, "few": 0.75, "one": 0.75}  # A probe gets one of the last three.
KIND_WEIGHT = {"routine": 0.3, "rule": 0.3, "unanswered": 0.3}
TIME = 2.0  # No set asks by date, so this one is not fitted.
OPENING = -1.0  # Nor this. The sets were written to bury their answers, which real replies do less.


@dataclass(frozen=True)
class Trial:
    project: str
    shape: str
    probe: dict
    history: History
    view: View

    @property
    def question(self) -> past.Question:
        turns = [(turn["user"], turn["assistant"]) for turn in self.probe["before"]]
        hidden = Present(ids={id_of(self.project, turn) for turn in self.probe.get("hidden", ())})
        return past.Question(self.probe["prompt"], hidden, turns, for_prompt=True)

    def searched(self, job):
        asked = self.question
        return self.history.index.ask(
            self.view,
            lambda shelves: job(Search(self.history, shelves, asked.text, asked.context, asked.present)),
        )

    def recalled(self, question: past.Question) -> str:
        return render_list(past.with_history([], self.history, question, self.view, TOP))

    def answers(self, match: Match) -> list[bool]:
        """For each passage, whether it holds a needle."""
        return [position(self.probe["needles"], text) is not None for text in texts_of(self.history, match)]

    def is_helped_by(self, match: Match) -> bool:
        return match.row.id in {id_of(self.project, name) for name in self.probe.get("evidence", ())}


def texts_of(history: History, match: Match) -> list[str]:
    return [passage.text for passage in passages(history.index.read(match.row))]


def id_of(project: str, turn: str) -> str:
    return project + turn.replace(":", "t")


def messages_of(project: str, session: dict) -> list[Message]:
    messages, start = [], datetime.now(UTC) - timedelta(days=session["days_ago"])
    for number, turn in enumerate(session["turns"]):
        own = {
            "at": (start + timedelta(minutes=number)).isoformat(),
            "turn": id_of(project, f"{session['id']}:{number}"),
        }
        messages.append(Message("", Speaker.USER, turn["user"], **own))
        for step in turn["steps"]:
            if step.get("error"):
                command = step["input"].get("command", "")
                messages.append(
                    Message("", Speaker.FAILURE, telling_lines(step["output"]), command=command, **own)
                )
            elif path := step["input"].get("file_path"):
                how = "read" if step["tool"] == "Read" else "edited"
                messages.append(Message("", Speaker.ASSISTANT, "", **own, **{how: (path,)}))
        messages.append(Message("", Speaker.ASSISTANT, turn["assistant"], **own))
    return messages


def trials_of(sets: list[dict], folder: Path, model: str) -> list[Trial]:
    store = Store(folder / "none", folder / "none", folder, model, folder / "history")
    with_model, without = store.history, History(folder / "history", folder)
    for data in sets:
        for session in data["sessions"]:
            name = f"{data['name']}-{session['id']}"
            for peer in (data["name"], name):
                without.add(peer, name, messages_of(data["name"], session))
    store.semantic.run(lambda model: setattr(model, "embed", cache(model.embed)))
    with_model.complete()
    lines = (DATA / "routine.txt").read_text(encoding="utf-8").splitlines()[1:]
    chance, trials = random.Random(0), []
    for data in sets:
        name, sessions = data["name"], [session["id"] for session in data["sessions"]]
        # Routine prompts come in the midst of work.
        befores = [probe["before"] for probe in data["probes"] if probe["before"]]
        routine = [
            {"kind": "routine", "prompt": line, "needles": [], "before": chance.choice(befores)}
            for line in lines
        ]
        # Without these, the gate would learn that a long prompt always has an answer.
        unanswered = [
            probe | {"kind": "unanswered", "needles": [], "evidence": [], "hidden": probe["evidence"]}
            for probe in data["probes"]
            if probe["kind"] in ("fact", "task")
        ]
        for probe in data["probes"] + routine + unanswered:
            if probe["kind"] in (*SEARCHED, "none", *KIND_WEIGHT):
                needed = [turn.partition(":")[0] for turn in probe.get("evidence", ())] or [
                    chance.choice(sessions)
                ]
                shapes = {
                    "own": [name],
                    "mixed": [other["name"] for other in sets],
                    "few": [f"{name}-{id}" for id in (*needed, *chance.sample(sessions, 4))],
                    "one": [f"{name}-{id}" for id in needed],
                }
                trials += [
                    Trial(name, shape, probe, history, View(tuple(shapes[shape])))
                    for shape in ("own", chance.choice(list(shapes)[1:]))
                    for history in (with_model, without)
                ]
    return trials


def choice(examples: list[tuple[np.ndarray, np.ndarray, float]], penalty: float) -> np.ndarray:
    """A softmax's weights, from each example's rows, which of them are right, and what it counts."""
    total = sum(count for _, _, count in examples)

    def slopes(weights):
        gradient = hessian = 0
        for rows, right, count in examples:
            scores = rows @ weights
            chances = np.exp(scores - scores.max())
            chances /= chances.sum()
            mean = chances @ rows
            gradient += count / total * (mean - rows[right].mean(axis=0))
            hessian += count / total * ((rows.T * chances) @ rows - np.outer(mean, mean))
        return gradient, hessian

    return newton(slopes, examples[0][0].shape[1], penalty)


def table(rows: list[dict], names: list[str]) -> np.ndarray:
    return np.array([[row[name] for name in names] for row in rows])


def fit(trials: list[Trial]) -> None:
    """Set the product's weights, in this process."""
    searches = defaultdict(list)
    for trial in trials:
        search = trial.searched(lambda search: search)
        if search.matches:
            right = np.array(list(map(trial.is_helped_by, search.matches)))
            count = WEIGHT[trial.shape] * KIND_WEIGHT.get(trial.probe["kind"], 1)
            searches[search.evidence].append((trial, search, right, count))
    for evidence, own in searches.items():
        helped = [
            (table([m.signals for m in s.matches], RANKING), right, n)
            for _, s, right, n in own
            if right.any()
        ]
        ranking = fitted_past.RANKING[evidence] = named(RANKING, choice(helped, 0.0003)) | {"time": TIME}
        gates, within = [], []
        for trial, search, right, count in own:
            relevances = [past.dot(ranking, match.signals) for match in search.matches]
            prospects = table([past.prospects(search, relevances)], GATE)[0]
            gates.append((prospects, right.any(), count))
            for match in (
                match for match in search.matches if trial.shape == "own" and trial.is_helped_by(match)
            ):
                if any(answers := trial.answers(match)):
                    within.append((table(match.passage_signals(), PASSAGE), np.array(answers), 1.0))
        fitted_past.GATE[evidence] = named(GATE, logistic(*map(np.array, zip(*gates, strict=True))))
        fitted_past.PASSAGE[evidence] = named(PASSAGE, choice(within, 0.003)) | {"opening": OPENING}
    fit_sequels([trial for trial in trials if trial.shape in ("own", "few") and trial.probe["needles"]])


def fit_sequels(trials: list[Trial]) -> None:
    """A stale answer's sequel is the current one. A current answer has none."""
    examples = defaultdict(list)

    def add(trial: Trial, search: Search) -> None:
        stale = trial.probe.get("stale_evidence")
        rows = search.shelves.with_id(id_of(trial.project, (stale or trial.probe["evidence"])[0]))
        search.widen([row.number for row in rows], None, 0)
        for match in [match for match in search.matches if rows and match.row.id == rows[0].id]:
            earlier = sequels.Earlier.of(match)
            later = sequels.candidates(earlier, search)
            right = [bool(stale) and trial.is_helped_by(other) for other, _ in later]
            signals = table([*(signals for _, signals in later), dict.fromkeys(SEQUEL, 0.0)], SEQUEL)
            if any(right) or not stale:
                example = signals, np.array([*right, not stale]), WEIGHT[trial.shape]
                examples["words" if earlier.vector is None else "model"].append(example)

    for trial in trials:
        trial.searched(partial(add, trial))
    for evidence, own in examples.items():
        fitted_past.SEQUEL[evidence] = named(SEQUEL, choice(own, 0.0004))


def outcome(trial: Trial) -> dict[str, float]:
    probe, given = trial.probe, trial.recalled(trial.question)
    if not probe["needles"]:
        return {f"characters, {probe['kind']}": len(given)}
    current, stale = position(probe["needles"], given), position(probe["stale"], given)
    listed = position(probe["needles"], trial.recalled(past.Question(probe["prompt"])))
    if probe["kind"] == "rule":
        return {"found": 100 * (listed is not None), "characters": len(given)}
    figures = {
        "known": 100 * (current is not None),
        "found": 100 * (listed is not None),
        "characters": len(given),
    }
    if probe["kind"] == "changed":
        figures["misled"] = 100 * (stale is not None and (current is None or stale < current))
    return figures


def print_report(title: str, outcomes: list[tuple[Trial, dict[str, float]]]) -> None:
    columns = (
        "known",
        "found",
        "misled",
        "characters",
        "characters, none",
        "characters, routine",
        "characters, unanswered",
    )
    rows = defaultdict(lambda: defaultdict(list))
    for trial, figures in outcomes:
        evidence = "model" if trial.history.semantic else "words"
        for name in (trial.shape, *([f"own: {trial.project}"] if trial.shape == "own" else [])):
            for column, value in figures.items():
                rows[evidence, name][column].append(value)
    print(f"\n{title}\n")
    report.head("Evidence", "History", *columns)
    for names, row in sorted(rows.items()):
        report.row(*names, *(f"{fmean(row[column]):.0f}" for column in columns))


def source() -> str:
    tables = {name: getattr(fitted_past, name) for name in ("RANKING", "GATE", "PASSAGE", "SEQUEL")}
    parts = (f"{name}: dict[str, dict[str, float]] = {table!r}\n" for name, table in tables.items())
    return '"""Written by `python -m benchmarks.fit_past`. Do not edit."""\n\n' + "\n".join(parts)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("sets", nargs="*", metavar="SET", help="by default, all but the unseen")
    parser.add_argument("--model", default=MODEL)
    parser.add_argument("--write", action="store_true", help="replace the product's weights")
    options = parser.parse_args()
    paths = [DATA / f"lived-{name}.json" for name in options.sets] or TUNING
    sets = [json.loads(path.read_text(encoding="utf-8")) for path in paths]
    with tempfile.TemporaryDirectory() as folder:
        trials, unseen = trials_of(sets, Path(folder), options.model), []
        for data in sets:
            fit([trial for trial in trials if trial.project != data["name"]])
            unseen += [(trial, outcome(trial)) for trial in trials if trial.project == data["name"]]
        print_report("Each project left out in turn", unseen)
        fit(trials)
    if options.write:
        Path(fitted_past.__file__).write_text(source(), encoding="utf-8")


if __name__ == "__main__":
    main()
