"""Fits the ranking's and the gate's weights, and checks them on projects that the fit did not see.

    python -m benchmarks.fit LOCOMO.json [--write]

The ranking is a softmax over each prompt's candidates. The gate is a logistic model over stores of
1 to 10,000 memories. Its thresholds are set so that prompts which nothing helps get few injections.
Whether one memory reverses another is a third model, over pairs of candidates.
"""

import argparse
import random
import tempfile
from collections import defaultdict
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from pprint import pformat

import numpy as np

from benchmarks import quality_data
from benchmarks.quality_data import TOP, Answer, Data, Note, Prompt
from ovmem.model import Entry, Hit, View
from ovmem.recall import fitted, gate, ranking, reversal
from ovmem.recall.candidates import Pool, local_pools, server_pools
from ovmem.recall.rendering import render_block
from ovmem.store import Store
from ovmem.store.embedder import Supply
from ovmem.store.memory_index import embedded_text
from ovmem.text.terms import telling

RANKING = {
    "model": [
        "meaning",
        "misread",
        "coverage",
        "instead",
        "title",
        "length",
        "preference",
        "time",
        "day",
        "kin",
    ],
    "words": ["coverage", "title", "length", "preference", "time", "day", "kin"],
}
GATE = [
    "bias",
    "relevance",
    "best",
    "crowd",
    "most_words",
    "wordy",
    "prompt",
    "known",
    "foreign",
    "textbook",
    "task",
    "ours",
    "edge",
    "paste",
    "store",
]
REVERSAL = [
    "bias",
    "shared",
    "subject",
    "asked",
    "change",
    "now",
    "same_type",
    "error",
    "behind",
    "candidates",
]
FOLDS = 3
SMALL = (1, 3, 12, 30)
# For each of gate.SIZES: the stores that set its thresholds, and an unhelped prompt's characters.
CALIBRATION = ((("3",), 60), (("12", "30"), 130), (("full", "untitled", "10,000"), 215))
WRONGLY = 4.2
WEIGHT = {"full": 2.0, "untitled": 1.0, "10,000": 1.0}  # Other stores count a half.
BESIDE_A_HELPFUL_ONE = 0.3  # What an unhelpful candidate counts when the prompt gets a block anyway.
COLUMNS = ("found", "shown", "whole", "wrongly", "chars", "old leads")


@dataclass(frozen=True)
class Trial:
    prompt: Prompt
    evidence: str
    store: str
    pools: list[Pool]


def trials_of(sets: list[Data], locomo: Data, folder: Path, model: str) -> list[Trial]:
    """Every prompt, put to stores of several shapes with each kind of evidence."""
    chance = random.Random(0)
    filler = quality_data.distractors(10_000, "filler")
    shelves: dict[str, list[Note]] = defaultdict(list)
    home_of = {}
    for project, notes in ((project, data.seen_from(project)) for data in sets for project in data.projects):
        shelves[project], shelves[f"{project}-untitled"] = notes, list(map(untitled, notes))
        for size in SMALL:
            for place, note in enumerate(chance.sample(notes, len(notes))):
                home_of[project, size, note.id] = peer = f"{project}-{size}-{place // size}"
                shelves[peer].append(untitled(note) if place // size % 2 else note)
    placed = [replace(note, project=peer) for peer, notes in shelves.items() for note in notes]
    quality_data.write([*placed, *locomo.notes, *filler], folder / "memory")
    with_model, without = (
        Store(folder / "memory", folder / "none", folder, name, folder / "history") for name in (model, None)
    )
    with_model.complete()
    embed = cache(Supply(model, folder).load().embed)
    trials = []

    def ask(prompt: Prompt, store: str, *peers: str) -> None:
        for evidence, local in (("model", with_model), ("words", without)):
            trials.append(Trial(prompt, evidence, store, local_pools(local, prompt.text, View(peers), TOP)))
        if len(peers) == 1 and store != "LoCoMo":
            query = embed(telling(prompt.text))
            hits = [
                Hit(
                    on_a_server(note),
                    float(query @ embed(embedded_text(Entry("", note.title, note.text, "server", "")))),
                )
                for note in shelves[peers[0]]
            ]
            hits = [hit for hit in hits if hit.cosine >= 0.01]
            trials.append(Trial(prompt, "server", store, server_pools(prompt.text, hits, TOP)))

    for prompt in locomo.prompts:
        ask(prompt, "LoCoMo", prompt.project)
    for prompt in (prompt for data in sets for prompt in data.prompts):
        project = prompt.project
        ask(prompt, "full", project)
        ask(prompt, "untitled", f"{project}-untitled")
        ask(prompt, "10,000", project, "filler")
        lines = [note.text for note in chance.sample(filler, chance.choice((8, 40)))]
        lines.insert(chance.choice((0, len(lines))), prompt.text)
        ask(replace(prompt, text="\n".join(lines)), "paste", project)
        for size in SMALL:
            peer = home_of[project, size, min(prompt.relevant or [chance.choice(shelves[project]).id])]
            needs = tuple(need for need in prompt.needs if any(note.id in need for note in shelves[peer]))
            ask(replace(prompt, needs=needs), str(size), peer)
    return trials


def untitled(note: Note) -> Note:
    return replace(note, title="", tags=(), type="fact")


def on_a_server(note: Note) -> Entry:
    kind = "preference" if note.type == "preference" else "fact"
    return Entry(note.id, note.title or note.text[:40], note.text, "server", "", type=kind)


def labelled(trial: Trial, names: list[str], *, best: int | None = None) -> tuple[np.ndarray, list[str]]:
    """The signals and ids of the candidates that count for or against."""
    items = []
    for pool in trial.pools:
        items += sorted((item for _, item in ranking.judged(pool)), key=lambda item: -item.score)[:best]
    items = [item for item in items if item.entry.id not in trial.prompt.harmless | trial.prompt.stale]
    rows = [[item.signals.get(name, 1.0) for name in names] for item in items]
    return np.array(rows).reshape(-1, len(names)), [item.entry.id for item in items]


def newton(slopes, width: int, penalty: float) -> np.ndarray:
    """Minimise a convex loss, given its gradient and Hessian, with a ridge penalty."""
    weights = np.zeros(width)
    for _ in range(14):
        gradient, hessian = slopes(weights)
        step = np.linalg.solve(hessian + penalty * np.eye(width), gradient + penalty * weights)
        weights -= step * min(1, 4 / (abs(step).max() or 1))
    return weights


def fit_ranking(trials: list[Trial], names: list[str]) -> np.ndarray:
    examples = []
    for store in ("full", "untitled", "LoCoMo"):  # Each counts the same.
        helped = [trial for trial in trials if trial.store == store and trial.prompt.needs]
        for trial in helped:
            rows, ids = labelled(trial, names)
            for need in trial.prompt.needs:
                kept = [id in need or id not in trial.prompt.relevant for id in ids]
                wanted = [id in need for id in ids]
                if any(wanted):
                    share = 1 / len(helped) / len(trial.prompt.needs)
                    examples.append((rows[kept], rows[wanted].mean(axis=0), share))

    def slopes(weights):
        gradient = hessian = 0
        for rows, wanted, share in examples:
            chances = np.exp(rows @ weights)
            chances /= chances.sum()
            mean = chances @ rows
            gradient += share * (mean - wanted)
            hessian += share * ((rows.T * chances) @ rows - np.outer(mean, mean))
        return gradient, hessian

    return newton(slopes, len(names), 0.002)


def fit_gate(trials: list[Trial]) -> np.ndarray:
    blocks, helps, counts = [], [], []
    for trial in trials:
        if trial.store != "LoCoMo":
            rows, ids = labelled(trial, GATE, best=TOP)
            blocks.append(rows)
            for id in ids:
                helps.append(id in trial.prompt.relevant)
                beside = trial.prompt.needs and not helps[-1]
                counts.append(WEIGHT.get(trial.store, 0.5) * (BESIDE_A_HELPFUL_ONE if beside else 1))
    return logistic(np.vstack(blocks), np.array(helps), np.array(counts))


def fit_reversal(trials: list[Trial]) -> np.ndarray:
    changed = (trial.prompt for trial in trials if trial.prompt.kind == "changed")
    true = {(old, new) for prompt in changed for old in prompt.stale for new in prompt.relevant}
    rows, labels = [], []
    for trial in trials:
        if trial.prompt.needs and len(trial.pools) == 1:
            [pool] = trial.pools
            best_first = [pair[0] for pair in sorted(ranking.judged(pool), key=lambda pair: -pair[1].score)]
            for old, new, signals in reversal.pairs(best_first, set(pool.weights)):
                rows.append([signals[name] for name in REVERSAL])
                labels.append((old.entry.id, new.entry.id) in true)
    return logistic(np.array(rows), np.array(labels), np.ones(len(rows)))


def logistic(rows: np.ndarray, labels: np.ndarray, counts: np.ndarray) -> np.ndarray:
    def slopes(weights):
        chances = 1 / (1 + np.exp(-rows @ weights))
        return rows.T @ (counts * (chances - labels)), (rows.T * counts * chances * (1 - chances)) @ rows

    return newton(slopes, rows.shape[1], 1.0)


def named(names: list[str], weights: np.ndarray) -> dict[str, float]:
    return dict(zip(names, weights.round(2).tolist(), strict=True))


def fit_thresholds(trials: list[Trial], evidence: str) -> None:
    whole, line = fitted.THRESHOLDS[evidence] = [0.0] * len(gate.SIZES), [0.0] * len(gate.SIZES)
    for place, (stores, chars) in reversed(list(enumerate(CALIBRATION))):
        unhelped = [trial for trial in trials if trial.store in stores and not trial.prompt.needs]
        for row, measure, limit in ((whole, "wrongly", WRONGLY), (line, "chars", chars)):
            low, high = -4.4, 2.0
            while high - low > 0.11:
                row[: place + 1] = [middle := (low + high) / 2] * (place + 1)
                within = quality_data.scores(list(map(result_of, unhelped)))[measure] <= limit
                low, high = (low, middle) if within else (middle, high)
            row[: place + 1] = [round(high, 2)] * (place + 1)
    fitted.THRESHOLDS[evidence] = tuple(whole), tuple(line)


def fit(trials: list[Trial]) -> None:
    """Set the product's weights, in this process."""
    kinds = {evidence: [trial for trial in trials if trial.evidence == evidence] for evidence in fitted.GATE}
    for evidence, own in kinds.items():
        fitted.GATE[evidence] = dict.fromkeys(GATE, 0.0) | {"relevance": 1.0}
        if names := RANKING.get(evidence):
            fitted.RANKING[evidence] = named(names, fit_ranking(own, names))
        fitted.GATE[evidence] = named(GATE, fit_gate(own))
    fitted.REVERSAL = named(REVERSAL, fit_reversal(trials))
    for evidence, own in kinds.items():
        fit_thresholds(own, evidence)


def result_of(trial: Trial) -> tuple[Prompt, Answer]:
    ranked = ranking.rank_pools(trial.pools)[:TOP]
    block, shown = render_block(ranked)
    whole, lines = ([item.entry.id for item in shown if item.level == level] for level in ("whole", "line"))
    return trial.prompt, Answer([item.entry.id for item in ranked], whole, lines, len(block))


def report(title: str, results: list[tuple[Trial, tuple[Prompt, Answer]]], first: Data) -> None:
    print(f"\n{title}\n\n| Evidence | Store | {' | '.join(COLUMNS)} |\n|---|---|{'---|' * len(COLUMNS)}")
    rows, projects = defaultdict(list), first.projects
    for trial, result in results:
        rows[trial.evidence, trial.store].append(result)
        if trial.store == "full" and trial.prompt.project in projects:
            rows[trial.evidence, f"full, {quality_data.CODING.name} alone"].append(result)
    for (evidence, store), row in sorted(rows.items(), key=lambda pair: pair[0][0]):
        scores = quality_data.scores(row)
        cells = " | ".join(f"{scores[name]:.1f}" if name in scores else "" for name in COLUMNS)
        print(f"| {evidence} | {store} | {cells} |")


def source() -> str:
    tables = {
        "RANKING: dict[str, dict[str, float]]": fitted.RANKING,
        "GATE: dict[str, dict[str, float]]": fitted.GATE,
        "REVERSAL: dict[str, float]": fitted.REVERSAL,
        "# For a whole text, then for a line: the log odds needed, at each of gate.SIZES.\n"
        "THRESHOLDS: dict[str, tuple[tuple[float, ...], ...]]": fitted.THRESHOLDS,
    }
    parts = (f"{name} = {pformat(table, width=110, sort_dicts=False)}\n" for name, table in tables.items())
    return '"""Written by `python -m benchmarks.fit`. Do not edit."""\n\n' + "\n".join(parts)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("locomo", type=Path, help="LoCoMo's JSON file")
    parser.add_argument("--model", default="Xenova/all-MiniLM-L6-v2")
    parser.add_argument("--write", action="store_true", help="replace the product's weights")
    options = parser.parse_args()
    sets, locomo = list(map(quality_data.coding, quality_data.FITTED_ON)), quality_data.locomo(options.locomo)
    with tempfile.TemporaryDirectory() as folder:
        trials = trials_of(sets, locomo, Path(folder), options.model)
    unseen = []
    projects = [project for data in (*sets, locomo) for project in data.projects]
    for fold in range(FOLDS):
        left_out = projects[fold::FOLDS]
        fit([trial for trial in trials if trial.prompt.project not in left_out])
        unseen += [(trial, result_of(trial)) for trial in trials if trial.prompt.project in left_out]
    report("Cross-validated by project", unseen, sets[0])
    fit(trials)
    report("Fitted on all", [(trial, result_of(trial)) for trial in trials], sets[0])
    if options.write:
        Path(fitted.__file__).write_text(source(), encoding="utf-8")


if __name__ == "__main__":
    main()
