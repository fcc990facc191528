"""The history's search beside plain BM25, on LoCoMo's raw conversations.

python -m benchmarks.locomo LOCOMO.json [--no-model] [--out FILE]

benchmarks/data/README.md describes the data and the method.
"""

import argparse
import json
import re
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import closing
from datetime import UTC, datetime, timedelta
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory

from benchmarks import report
from benchmarks.sessions import Session, asking, default_home, import_all, plain, timestamp

LIMIT = 6
CATEGORIES = {1: "Multi-hop", 2: "Temporal", 3: "Open domain", 4: "Single-hop"}
TOKENIZERS = {"BM25": "unicode61", "BM25 with stems": "porter unicode61"}
OURS = "`memory_recall`"


def sessions_of(conversation: dict) -> Iterator[tuple[datetime, list[str]]]:
    """Each session's start and turns. Questions name the speakers, so a turn begins with that name."""
    for name in filter(re.compile(r"session_\d+").fullmatch, conversation):
        start = datetime.strptime(conversation[f"{name}_date_time"], "%I:%M %p on %d %B, %Y")
        yield start.replace(tzinfo=UTC), [f"{turn['speaker']}: {turn['text']}" for turn in conversation[name]]


def questions_of(sample: dict) -> Iterator[dict]:
    """Each with the texts of the turns that it cites."""
    sessions = (turns for turns in sample["conversation"].values() if isinstance(turns, list))
    texts = {turn["dia_id"]: turn["text"] for turns in sessions for turn in turns}
    for question in sample["qa"]:
        cited = dict.fromkeys(re.findall(r"D\d+:\d+", " ".join(question["evidence"])))
        if question["category"] in CATEGORIES and (evidence := [texts[id] for id in cited if id in texts]):
            yield question | {"evidence": evidence}


def recalled(conversation: dict, questions: list[str], model: bool) -> list[str]:
    with TemporaryDirectory() as folder, default_home(Path(folder), model=model) as home:
        project = home.project("talk")
        for start, turns in sessions_of(conversation):
            transcript = home.transcript(project)
            for number, text in enumerate(turns):
                say = transcript.assistant if number % 2 else transcript.user
                say(text, timestamp=timestamp(start + timedelta(seconds=30 * number)))
        import_all(home, project)
        with asking(home, project) as ovmem:
            session = Session(ovmem, home.transcript(project))
            return [session.text("memory_recall", query=question, limit=LIMIT) for question in questions]


def bm25(conversation: dict, questions: list[str], tokenizer: str) -> list[str]:
    exchanges = [
        ("\n".join(turns[at : at + 2]),)
        for _, turns in sessions_of(conversation)
        for at in range(0, len(turns), 2)
    ]
    queries = (" OR ".join(f'"{word}"' for word in re.findall(r"\w+", question)) for question in questions)
    best = "SELECT text FROM exchanges(?) ORDER BY rank LIMIT ?"
    with closing(sqlite3.connect(":memory:")) as db:
        db.execute(f"CREATE VIRTUAL TABLE exchanges USING fts5(text, tokenize='{tokenizer}')")
        db.executemany("INSERT INTO exchanges VALUES (?)", exchanges)
        return ["\n".join(text for (text,) in db.execute(best, (query, LIMIT))) for query in queries]


def run(sample: dict, model: bool) -> list[dict]:
    """The questions, each with every search's reply."""
    conversation, questions = sample["conversation"], list(questions_of(sample))
    texts = [question["question"] for question in questions]
    replies = {OURS: recalled(conversation, texts, model)}
    replies |= {name: bm25(conversation, texts, tokenizer) for name, tokenizer in TOKENIZERS.items()}
    return [each | {name: replies[name][at] for name in replies} for at, each in enumerate(questions)]


def found(question: dict, search: str) -> float:
    """The percentage of the cited turns whose whole text is in the reply."""
    reply = plain(question[search])
    return 100 * fmean(plain(text) in reply for text in question["evidence"])


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("data", type=Path, metavar="LOCOMO.json")
    parser.add_argument("--no-model", dest="model", action="store_false", help="search by words alone")
    parser.add_argument("--out", type=Path, metavar="FILE", help="keep the questions and replies, to read")
    options = parser.parse_args(arguments)
    samples = json.loads(options.data.read_text(encoding="utf-8"))
    questions = [question for sample in samples for question in run(sample, options.model)]
    if options.out:
        options.out.write_text(json.dumps(questions, ensure_ascii=False, indent=1), encoding="utf-8")

    def row(title: str, some: list[dict], measure: Callable[[dict, str], float] = found) -> None:
        if some:
            means = (fmean(measure(each, search) for each in some) for search in (OURS, *TOKENIZERS))
            report.row(title, len(some), *means)

    report.head("", "Questions", OURS, *TOKENIZERS)
    row("Evidence found, %", questions)
    for category, title in CATEGORIES.items():
        row(f"{title}, %", [each for each in questions if each["category"] == category])
    row("Characters a reply", questions, lambda question, search: len(question[search]))


if __name__ == "__main__":
    main()
