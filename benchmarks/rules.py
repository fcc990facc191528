"""How well rules and requests to remember are told from other prompts: python -m benchmarks.rules."""

import argparse
import time
from pathlib import Path

from ovmem.text.rules import lessons

DATA = Path(__file__).parent / "data"


def labelled(name: str) -> list[tuple[str, str]]:
    lines = (DATA / f"rules-{name}.txt").read_text(encoding="utf-8").splitlines()
    pairs = (line.split(" ", 1) for line in lines if not line.startswith("#"))
    return [(label, prompt.replace("\\n", "\n")) for label, prompt in pairs]


def verdict(prompt: str) -> str:
    for lesson in lessons(prompt):
        if not lesson.tentative:
            return "fact" if lesson.type == "fact" else "global" if lesson.everywhere else "rule"
    return "none"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", nargs="*", default=["tuning", "unseen"])
    parser.add_argument("--show", action="store_true", help="print the prompts that were misjudged")
    options = parser.parse_args()
    for name in options.sets:
        started = time.process_time()
        rows = [(label, verdict(prompt), prompt) for label, prompt in labelled(name)]
        each_us = (time.process_time() - started) / len(rows) * 1e6
        kept = sum(got != "none" for _, got, _ in rows)
        wanted = sum(label != "none" for label, _, _ in rows)
        right = sum("none" not in (label, got) for label, got, _ in rows)
        exact = sum(label == got != "none" for label, got, _ in rows)
        print(
            f"{name}: {len(rows)} prompts, precision {right}/{kept} = {right / kept:.0%},"
            f" recall {right}/{wanted} = {right / wanted:.0%},"
            f" right kind {exact}/{right}, {each_us:.0f} µs each"
        )
        for label, got, prompt in rows:
            if options.show and label != got:
                print(f"  {label} taken for {got}: {prompt!r}")


if __name__ == "__main__":
    main()
