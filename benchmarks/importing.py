"""Times ``ovmem import`` over made-up transcripts: python -m benchmarks.importing [SESSIONS]"""

import random
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tests.harness.forks import OVMEM
from tests.harness.home import Home

PROJECTS, TURNS, TOOL_CALLS, OUTPUT_CHARS = 10, 8, 3, 4_000
WORDS = (Path(__file__).parents[1] / "README.md").read_text(encoding="utf-8").split()


def write(home: Home, sessions: int) -> None:
    dice, projects = random.Random(0), [home.project(f"p{number}") for number in range(PROJECTS)]

    def prose(words: int) -> str:
        return " ".join(dice.choices(WORDS, k=words))

    for number in range(sessions):
        transcript = home.transcript(dice.choice(projects))
        began_s = time.time() - (sessions - number) * 3600
        for turn in range(TURNS):
            at = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(began_s + 60 * turn))
            transcript.user(prose(20), timestamp=at)
            for call in range(TOOL_CALLS):
                read = {"type": "tool_use", "id": "t", "name": "Read", "input": {"file_path": f"{call}.py"}}
                transcript.assistant([read], timestamp=at)
                transcript.user([{"type": "tool_result", "tool_use_id": "t", "content": "x" * OUTPUT_CHARS}])
            transcript.assistant(prose(120), timestamp=at)


def main(sessions: int) -> None:
    with tempfile.TemporaryDirectory() as folder, Home(Path(folder)) as home:
        write(home, sessions)
        size = sum(path.stat().st_size for path in home.path.glob(".claude/projects/*/*.jsonl"))
        print(f"{sessions:,} sessions of {TURNS} turns, {size / 1e6:.0f} MB")
        for run in ("first", "again"):
            started, before = time.monotonic(), resource.getrusage(resource.RUSAGE_CHILDREN)
            subprocess.run(
                [*OVMEM, "import", "--all"], env=home.env, cwd=folder, check=True, capture_output=True
            )
            after = resource.getrusage(resource.RUSAGE_CHILDREN)
            cpu_s = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
            took_s = time.monotonic() - started
            print(f"{run}: {took_s:.1f} s, CPU {cpu_s:.1f} s, peak {after.ru_maxrss / 1024:.0f} MB")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 2_000)
