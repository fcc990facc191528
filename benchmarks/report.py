"""What the benchmark commands share: choosing rows, scratch folders, and printing Markdown tables."""

import argparse
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from tests.harness.home import Home


def parser(description: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("rows", nargs="*", metavar="TEXT", help="run only the rows whose name holds this")
    return parser


def chosen(names: Iterable[str], texts: list[str]) -> list[str]:
    names = list(names)
    rows = [name for name in names if not texts or any(text.lower() in name.lower() for text in texts)]
    if not rows:
        raise SystemExit("No such row. The rows are:\n" + "\n".join(names))
    return rows


@contextmanager
def scratch_home() -> Iterator[Home]:
    with tempfile.TemporaryDirectory(prefix="ovmem-benchmark-") as folder, Home(Path(folder)) as home:
        yield home


def head(*titles: str) -> None:
    row(*titles)
    print("|---" * len(titles) + "|")


def row(*cells: object) -> None:
    print(
        "|",
        " | ".join(figure(cell) if isinstance(cell, float) else str(cell) for cell in cells),
        "|",
        flush=True,
    )


def figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.1f}" if value >= 1 else f"{value:.2f}"
