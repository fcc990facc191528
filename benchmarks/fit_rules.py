"""Fits the model that finds a rule from its whole exchange: python -m benchmarks.fit_rules [--write].

Each project and each voice is judged by weights fitted to all the others. A rule counts as known when what is
learned from its turn holds one of the probe's needles.
"""

import argparse
import json
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from benchmarks.fit import logistic, named
from benchmarks.lived import DATA, TUNING, position, turns_of
from benchmarks.rules import labelled
from ovmem.text import corrections, fitted_corrections
from ovmem.text.corrections import Setting
from ovmem.text.prose import sentences
from ovmem.text.rules import lessons

THRESHOLD = 0.7  # Log odds. Above nought, since a wrong rule costs more than a missed one.
UNANSWERED = 0.3  # What a prompt with no reply counts for.


@dataclass(frozen=True)
class Example:
    group: str
    prompt: str
    setting: Setting
    is_rule: bool
    needles: tuple[str, ...] = ()

    def learned(self, *, in_context: bool = True) -> list[str]:
        found = lessons(self.prompt, self.setting if in_context else None)
        return [each.text for each in found if each.type == "preference" and not each.tentative]


def lived() -> list[Example]:
    found = []
    for path in TUNING:
        data = json.loads(path.read_text(encoding="utf-8"))
        rules = {at: p["needles"] for p in data["probes"] if p["kind"] == "rule" for at in p["evidence"]}
        for at, turn in turns_of(data).items():
            setting = Setting(turn["assistant"], follows_work=not at.endswith(":0"))
            group = path.stem.removeprefix("lived-")
            found.append(Example(group, turn["user"], setting, at in rules, tuple(rules.get(at, ()))))
    return found


def written(name: str) -> list[Example]:
    found, group = [], name
    for line in (DATA / f"rules-{name}.txt").read_text(encoding="utf-8").splitlines():
        if line.startswith("## "):
            group = line[3:]
        elif not line.startswith("#"):
            label, exchange = line.split(" ", 1)
            prompt, reply = exchange.split(" >> ")
            found.append(Example(group, prompt, Setting(reply), label != "none"))
    return found


def unanswered() -> list[Example]:
    """The prompts that the wordings were tuned on. They have no replies."""
    return [
        Example("prompts", prompt, Setting(), label != "none")
        for label, prompt in labelled("tuning")
        if label != "fact"
    ]


def fit(examples: list[Example]) -> None:
    """Set the product's weights, in this process."""
    rows, labels, counts = [], [], []
    for example in examples:
        said = sentences(example.prompt)
        # A turn that no probe asks about may be a rule all the same, if its wording says so.
        doubtful = not example.is_rule and example.learned(in_context=False)
        if corrections.is_weighable(said) and not doubtful:
            rows.append(corrections.signals(said, example.setting))
            labels.append(example.is_rule)
            counts.append(1 if example.setting.reply else UNANSWERED)
    table = np.array([list(row.values()) for row in rows])
    fitted_corrections.WEIGHTS = named(list(rows[0]), logistic(table, np.array(labels), np.array(counts)))
    fitted_corrections.THRESHOLD = THRESHOLD


def tally(examples: list[Example], *, in_context: bool = True, show: bool = False) -> Counter[str]:
    counts = Counter[str]()
    for example in examples:
        learned = example.learned(in_context=in_context)
        whole = not example.needles or position(list(example.needles), " ".join(learned)) is not None
        known = example.is_rule and bool(learned) and whole
        counts.update(rules=example.is_rule, known=known, kept=bool(learned))
        counts.update(real=example.is_rule and bool(learned))
        if show and (not known if example.is_rule else learned):
            print(f"  {'missed' if example.is_rule else 'wrong'}: {example.prompt!r} {learned}")
    return counts


def cell(counts: Counter[str]) -> str:
    return f"{counts['known']} of {counts['rules']}; {counts['real']} of {counts['kept']}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--write", action="store_true", help="save the weights")
    parser.add_argument("--show", action="store_true", help="print what was misjudged when left out")
    parser.add_argument("--unseen", action="store_true", help="also judge the exchanges that are kept unseen")
    options = parser.parse_args()
    parts = {"Projects": lived(), "Voices": written("exchanges"), "Prompts": unanswered()}
    examples = [example for part in parts.values() for example in part]
    groups = {example.group: [e for e in examples if e.group == example.group] for example in examples}
    left_out = {}
    for name, own in groups.items():
        fit([example for example in examples if example.group != name])
        left_out[name] = tally(own, show=options.show)
    fit(examples)
    for name, part in parts.items():
        left_out[name] = sum((left_out[group] for group in {example.group for example in part}), Counter())
    if options.unseen:
        parts["Unseen"] = written("exchanges-unseen")
        left_out["Unseen"] = tally(parts["Unseen"])
    print("| Rules known; learned that are real | By wording | Fitted | Left out |\n|---|---|---|---|")
    for name, own in (groups | parts).items():
        print(
            f"| {name} | {cell(tally(own, in_context=False))} | {cell(tally(own))} | {cell(left_out[name])} |"
        )
    if options.write:
        weights = "".join(f'    "{name}": {weight},\n' for name, weight in fitted_corrections.WEIGHTS.items())
        Path(fitted_corrections.__file__).write_text(
            '"""Written by `python -m benchmarks.fit_rules --write`. Do not edit."""\n\n'
            f"THRESHOLD = {THRESHOLD}\n\nWEIGHTS: dict[str, float] = {{\n{weights}}}\n",
            encoding="utf-8",
        )


if __name__ == "__main__":
    main()
