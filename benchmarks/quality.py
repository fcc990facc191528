"""How much recall finds and how often it interrupts, through the gateway's own tool and hook.

python -m benchmarks.quality [--locomo LOCOMO.json] [--mirror FOLDER] [--model NAME_OR_FOLDER | --no-model]
"""

import argparse
import os
import re
import sqlite3
import tempfile
from collections.abc import Callable
from contextlib import closing
from functools import cache
from itertools import cycle
from pathlib import Path

from benchmarks import past, quality_data
from benchmarks.quality_data import TOP, Answer, Data, Note, Prompt
from ovmem.store.embedder import Supply
from tests.harness.gateway import wait_until
from tests.harness.home import Home

MODEL = "Xenova/all-MiniLM-L6-v2"
ROWS = {
    "found": f"Coding: relevant memories in the tool's top {TOP}, %",
    "shown": "Hook: relevant memories shown, whole or as a line, %",
    "whole": "Hook: relevant memories shown whole, %",
    "wrongly": "Hook: prompts that no memory helps, but which get a whole one, %",
    "chars": "Hook: mean characters injected on those prompts",
    "old leads": "Prompts about a reversed memory where the old one leads, %",
    "locomo": f"LoCoMo facts in the top {TOP}, %",
    "real": "Hook: real prompts that are given a memory of an unrelated project, %",
}
_ITEM = re.compile(r"^- \[(\w+)\].*\n?( ?)", re.MULTILINE)  # A whole item's next line is indented.
_NETWORK = re.compile(r"(?i)HF_.*|\w+_PROXY|SSL_CERT_\w+|REQUESTS_CA_BUNDLE|(UV|PIP)_.*")

Results = list[tuple[Prompt, Answer]]
Rule = Callable[[list[Note], str], list[Note]]


def network_settings() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if _NETWORK.fullmatch(name)}


def ovmem(data: Data, folder: Path, model: str | None) -> Results:
    results = []
    with Home(folder) as home:
        quality_data.write(data.notes, home.openviking / "memory")
        home.env |= {"OPENVIKING_NO_AUTO_INJECT": "1", **network_settings()}
        if model:
            home.env |= {"OPENVIKING_SEMANTIC": "auto", "OPENVIKING_SEMANTIC_MODEL": model}
        synced = home.run("sync")
        if synced.returncode:
            raise SystemExit(synced.stdout + synced.stderr)
        for project in data.projects:
            gateway = home.serve(env={"OPENVIKING_PEER_ID": project})
            if model:
                wait_until(lambda g=gateway: f"ready ({model})" in g.text("memory_health"), 120, 0.2)
            for number, prompt in enumerate(data.prompts):
                if prompt.project == project:
                    listing = gateway.call("memory_recall", query=prompt.text, limit=TOP)["result"]
                    block = gateway.recall(prompt.text, session_id=f"session-{number}")
                    top = [id for id, _ in _ITEM.findall(listing["content"][0]["text"])]
                    whole = [id for id, text in _ITEM.findall(block) if text]
                    lines = [id for id, text in _ITEM.findall(block) if not text]
                    results.append((prompt, Answer(top, whole, lines, len(block))))
            gateway.close()
    return results


def with_real_prompts(data: Data, mirror: Path) -> Data:
    """The set's project memories, and the prompts of someone whose project is none of those."""
    prompts = [text for session in past.real(mirror).prompts for text in session]
    notes = [note for note in data.notes if note.project]  # Those of the user, on commits say, may apply.
    return Data(notes, list(map(Prompt, cycle(data.projects), prompts)))


def ungated(data: Data, rule: Rule) -> Results:
    """A peer injects all that it finds, whole."""
    results = []
    for prompt in data.prompts:
        top = rule(data.seen_from(prompt.project), prompt.text)[:TOP]
        ids = [note.id for note in top]
        results.append((prompt, Answer(ids, ids, (), sum(len(_words(note)) for note in top))))
    return results


def bm25(notes: list[Note], query: str) -> list[Note]:
    """SQLite's own, with its Porter tokenizer."""
    words = " OR ".join(f'"{word}"' for word in re.findall(r"\w+", query)) or '""'
    with closing(sqlite3.connect(":memory:")) as db:
        db.execute("CREATE VIRTUAL TABLE notes USING fts5(text, tokenize='porter unicode61')")
        db.executemany("INSERT INTO notes (rowid, text) VALUES (?, ?)", enumerate(map(_words, notes)))
        return [notes[row] for (row,) in db.execute("SELECT rowid FROM notes(?) ORDER BY rank", (words,))]


def substrings(notes: list[Note], query: str) -> list[Note]:
    """four-opencode-memory's rule: the share of the query's words that occur, plus 0.1 for the project."""
    words = query.lower().split()

    def score(note: Note) -> float:
        return sum(word in _words(note).lower() for word in words) / len(words) + 0.1 * bool(note.project)

    return sorted(filter(score, notes), key=score, reverse=True)


def boosted_cosine(model: str, folder: Path) -> Rule:
    """After OpenViking's plugin: the server's score, with boosts for preferences and shared words.

    The sizes of the boosts are our estimates. Its threshold of 0.35 on this scale lets everything through.
    """
    embed = cache(Supply(model, folder).load().embed)

    def rule(notes: list[Note], query: str) -> list[Note]:
        words = set(re.findall(r"\w{2,}", query.lower()))

        def score(note: Note) -> float:
            text = _words(note).lower()
            taste = note.type == "preference" and "prefer" in query.lower()
            overlap = sum(word in text for word in words) / (len(words) or 1)
            return (1 + float(embed(query) @ embed(text))) / 2 + 0.1 * taste + 0.2 * overlap

        return sorted(notes, key=score, reverse=True)

    return rule


def _words(note: Note) -> str:
    return " ".join((note.title, note.text, *note.tags)).strip()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--coding", type=Path, default=quality_data.CODING, help="another set of that shape")
    parser.add_argument("--locomo", type=Path, help="LoCoMo's JSON file")
    parser.add_argument("--mirror", type=Path, help=f"holds {past.REPOSITORY}, as OWNER+NAME/repo")
    parser.add_argument("--model", default=MODEL)
    parser.add_argument("--no-model", dest="model", action="store_const", const=None)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:

        def home() -> Path:
            return Path(tempfile.mkdtemp(dir=scratch))

        systems: dict[str, Callable[[Data], Results]] = {
            "ovmem, no model": lambda data: ovmem(data, home(), None),
            "Plain BM25": lambda data: ungated(data, bm25),
            "four-mem's rule": lambda data: ungated(data, substrings),
        }
        if options.model:
            cosine = boosted_cosine(options.model, home())
            systems = {"ovmem": lambda data: ovmem(data, home(), options.model), **systems}
            systems["Cosine with boosts"] = lambda data: ungated(data, cosine)
        columns, coding = {}, quality_data.coding(options.coding)
        real = options.mirror and with_real_prompts(coding, options.mirror)
        for name, run in systems.items():
            columns[name] = quality_data.scores(run(coding))
            if real:
                columns[name]["real"] = quality_data.scores(run(real))["interrupted"]
            if options.locomo:
                columns[name]["locomo"] = quality_data.scores(run(quality_data.locomo(options.locomo)))[
                    "found"
                ]
    print(f"| | {' | '.join(columns)} |\n|---|{'---|' * len(columns)}")
    for key, label in ROWS.items():
        if all(key in column for column in columns.values()):
            print(f"| {label} | {' | '.join(f'{column[key]:.0f}' for column in columns.values())} |")


if __name__ == "__main__":
    main()
