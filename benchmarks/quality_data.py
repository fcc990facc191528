"""The labelled recall data, and how a ranking of it is scored."""

import ast
import json
import sysconfig
import warnings
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from statistics import fmean

from ovmem.store import markdown

CODING = Path(__file__).with_name("data") / "coding.json"
FITTED_ON = [CODING, *sorted(CODING.parent.glob("coding-*.json"))]
TOP = 6


@dataclass(frozen=True)
class Note:
    id: str
    project: str | None
    date: str
    text: str
    title: str = ""
    type: str = "fact"
    tags: tuple[str, ...] = ()


@dataclass(frozen=True)
class Prompt:
    project: str
    text: str
    needs: tuple[frozenset[str], ...] = ()  # Any one id of a set meets that need.
    harmless: frozenset[str] = frozenset()
    stale: frozenset[str] = frozenset()
    kind: str = ""

    @property
    def relevant(self) -> frozenset[str]:
        return frozenset().union(*self.needs)


@dataclass(frozen=True)
class Answer:
    top: Sequence[str]  # The tool's ids, best first.
    whole: Sequence[str] = ()  # The hook's.
    lines: Sequence[str] = ()
    chars: int = 0


@dataclass
class Data:
    notes: list[Note] = field(default_factory=list)
    prompts: list[Prompt] = field(default_factory=list)

    @property
    def projects(self) -> list[str]:
        return sorted({prompt.project for prompt in self.prompts})

    def seen_from(self, project: str) -> list[Note]:
        return [note for note in self.notes if note.project in (project, None)]


def coding(path: Path = CODING) -> Data:
    raw = json.loads(path.read_text(encoding="utf-8"))
    return Data(
        [
            Note(m["id"], m["project"], m["date"], m["content"], m["title"], m["type"], tuple(m["tags"]))
            for m in raw["memories"]
        ],
        [
            Prompt(
                p["project"],
                p["text"],
                tuple(frozenset([id]) for id in p["relevant"]),
                frozenset(p["harmless"]),
                frozenset(p["stale"]),
                p["kind"],
            )
            for p in raw["prompts"]
        ],
    )


def locomo(path: Path) -> Data:
    """Each observation is a memory, and each cited turn that some observation covers is a need."""
    data = Data()
    for sample in json.loads(path.read_text(encoding="utf-8")):
        project, citing = sample["sample_id"], {}
        for session, speakers in sample["observation"].items():
            when = sample["conversation"][session.replace("observation", "date_time")]
            date = datetime.strptime(when.partition(" on ")[2], "%d %B, %Y").date().isoformat()
            for text, turns in (fact for facts in speakers.values() for fact in facts):
                data.notes.append(note := Note(f"{len(data.notes):08x}", project, date, text))
                for turn in _turns([turns] if isinstance(turns, str) else turns):
                    citing.setdefault(turn, set()).add(note.id)
        for question in sample["qa"]:
            needs = tuple(frozenset(citing[turn]) for turn in _turns(question["evidence"]) if turn in citing)
            if needs and question["category"] <= 4:
                data.prompts.append(Prompt(project, question["question"], needs))
    return data


def _turns(cited: list[str]) -> list[str]:
    return list(dict.fromkeys(" ".join(cited).replace(",", " ").replace(";", " ").split()))


def distractors(count: int, project: str | None) -> list[Note]:
    """Technical English that helps no prompt: first paragraphs of the standard library's docstrings."""
    texts: dict[str, None] = {}
    for path in sorted(Path(sysconfig.get_path("stdlib")).rglob("*.py")):
        if len(texts) >= count or "site-packages" in path.parts:
            continue
        try:
            with warnings.catch_warnings(action="ignore"):
                tree = ast.parse(path.read_bytes())
        except (SyntaxError, ValueError):
            continue
        for node in ast.walk(tree):
            if isinstance(node, ast.FunctionDef | ast.ClassDef):
                text = " ".join((ast.get_docstring(node) or "").split())[:240]
                if len(text) > 30 and text.isascii() and text.isprintable():
                    texts[text] = None
    return [Note(f"d{n:07x}", project, "2026-03-01", text) for n, text in enumerate(list(texts)[:count])]


def write(notes: Iterable[Note], root: Path) -> None:
    """Lay the notes out as a store, oldest first."""
    entries: dict[Path, list[str]] = {}
    for note in sorted(notes, key=lambda note: note.date):
        fields = {"id": note.id, "date": note.date, "type": note.type, "tags": ",".join(note.tags)}
        folder = root / "projects" / note.project if note.project else root
        title = note.title or markdown.title_of(note.text)
        entries.setdefault(folder, []).append(markdown.render(fields, title, note.text))
    for folder, texts in entries.items():
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "MEMORY.md").write_text("\n".join(texts), encoding="utf-8")


def scores(results: Sequence[tuple[Prompt, Answer]]) -> dict[str, float]:
    """Percentages, but for ``chars``. Each prompt counts the same."""
    helped = [(prompt, answer) for prompt, answer in results if prompt.needs]
    unhelped = [(prompt, answer) for prompt, answer in results if not prompt.needs]
    reversed_ = [(prompt, answer) for prompt, answer in helped if prompt.kind == "changed"]

    def met(prompt: Prompt, ids: Sequence[str]) -> float:
        return fmean(not need.isdisjoint(ids) for need in prompt.needs)

    def old_leads(prompt: Prompt, answer: Answer) -> bool:
        return next((id for id in answer.top if id in prompt.stale | prompt.relevant), None) in prompt.stale

    shares = {
        "found": [met(prompt, answer.top[:TOP]) for prompt, answer in helped],
        "shown": [met(prompt, [*answer.whole, *answer.lines]) for prompt, answer in helped],
        "whole": [met(prompt, answer.whole) for prompt, answer in helped],
        "wrongly": [not prompt.harmless.issuperset(answer.whole) for prompt, answer in unhelped],
        "interrupted": [bool(answer.whole or answer.lines) for _, answer in unhelped],
        "chars": [answer.chars / 100 for _, answer in unhelped],
        "old leads": [old_leads(*result) for result in reversed_],
    }
    return {name: 100 * fmean(values) for name, values in shares.items() if values}
