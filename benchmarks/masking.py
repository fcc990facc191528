"""Count the secrets that masking leaks and the clean lines that it spoils, and weigh a huge paste."""

import argparse
import base64
import random
import re
import string
import time
import tracemalloc
import uuid
from collections.abc import Iterator
from pathlib import Path

from ovmem.text.masking import MARKER, mask

DATA = Path(__file__).parent / "data" / "masking"
DRAWS = 10  # Of each line that has a blank.
WORDS = "butterfly monkey sunshine dragon pineapple charlie trombone marigold liverpool snowflake walnut"
ALNUM = string.ascii_letters + string.digits
PRINTABLE = ALNUM + string.punctuation


def made_up(kind: str, rng: random.Random) -> str:
    """A value for the blank ``§kind``."""
    words = rng.sample(WORDS.split(), 4)
    word = rng.choice([words[0], words[0].title(), words[0].title().replace("o", "0").replace("a", "@")])
    return {
        "w": words[0],
        "p": f"{word}{rng.randrange(1, 2030)}{rng.choice(['', '', '!', '#', '$'])}",  # As a person makes one.
        "g": "".join(rng.choices(ALNUM + "!@#$%^&*-_+", k=rng.randint(12, 24))),  # As a manager does.
        "r": "".join(rng.choices(PRINTABLE, k=rng.randint(8, 32))),
        "s": " ".join(words),
        "d": "-".join(words[:3]),
        "k": "".join(rng.choices(ALNUM, k=rng.randint(24, 48))),
        "h": rng.randbytes(16).hex(),
        "b": base64.b64encode(rng.randbytes(32)).decode(),
        "u": str(uuid.UUID(bytes=rng.randbytes(16))),
        "n": str(rng.randrange(1000, 999999)),
    }[kind]


def samples(name: str) -> Iterator[tuple[str, list[str]]]:
    """Each line of a corpus with its blanks filled, and what filled them. ⏎ stands for a line end."""
    for line in (DATA / f"{name}.txt").read_text(encoding="utf-8").replace("\r", "").split("\n")[:-1]:
        rng, parts = random.Random(line), re.split("§(.)", line.replace("⏎", "\n"))
        for _ in range(DRAWS if name.startswith("secrets") else 1):
            filled = [made_up(part, rng) if index % 2 else part for index, part in enumerate(parts)]
            yield "".join(filled), filled[1::2]


def leaks(text: str, secrets: list[str]) -> bool:
    """Whether three characters in a row of a secret are left."""
    left, frame = mask(text).replace(MARKER, "\0"), text
    for secret in secrets:
        frame = frame.replace(secret, "\0")
    pieces = {secret[at : at + 3] for secret in secrets for at in range(len(secret) - 2)}
    return any(left.count(piece) > frame.count(piece) for piece in pieces)


def leaked_env_lines(count: int, alphabet: str) -> list[str]:
    """The lines with a random password, out of ``count``, in which any character of it is left."""
    rng = random.Random(count)
    passwords = ("".join(rng.choices(alphabet, k=rng.randint(8, 32))).strip() for _ in range(count))
    lines = (f"DB_PASSWORD={password}" for password in passwords)
    return [line for line in lines if mask(line) != f"DB_PASSWORD={MARKER}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--show", action="store_true", help="print the misses, but not the held-out ones")
    show = parser.parse_args().show

    def rate(label: str, wrong: list[str], total: int) -> None:
        print(f"{label}: {len(wrong)} of {total} ({len(wrong) / total:.2%})")
        for text in wrong if show and "held-out" not in label else ():
            print(f"    {text!r} -> {mask(text)!r}")

    for part in ("tuning", "held-out"):
        secret, clean = list(samples(f"secrets-{part}")), list(samples(f"clean-{part}"))
        rate(f"Leaked, {part}", [text for text, values in secret if leaks(text, values)], len(secret))
        rate(f"Spoiled, {part}", [text for text, _ in clean if mask(text) != text], len(clean))
    for label, alphabet in (("printable", PRINTABLE), ("printable or space", PRINTABLE + " ")):
        rate(f"Leaked, random {label}", leaked_env_lines(20_000, alphabet), 20_000)

    prose = "Why does the build fail after I rename the module? Look at the imports first. "
    pastes = {
        "an ordinary prompt": (prose * 2, 2000),
        "10 MB of prose on one line, with an emoji": ("🎉 DB_PASSWORD=walnut7 " + prose * 128_000, 1),
        "10 MB of JSON on one line, with an emoji": (
            "🎉" + '{"key":"a","text":"the token of a row"},' * 250_000,
            1,
        ),
    }
    for label, (text, repeats) in pastes.items():
        started = time.process_time()
        for _ in range(repeats):
            mask(text)
        spent_ms = (time.process_time() - started) * 1000 / repeats
        tracemalloc.start()
        mask(text)
        print(f"Masking {label}: {spent_ms:.2f} ms of CPU, {tracemalloc.get_traced_memory()[1] / 1e6:.0f} MB")
        tracemalloc.stop()


if __name__ == "__main__":
    main()
