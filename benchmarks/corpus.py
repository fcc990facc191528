"""Made-up memories and prompts, the same on every run.

Their filler has the word frequencies of real technical English: Python's built-in help.
"""

import random
import re
from dataclasses import dataclass
from pydoc_data.topics import topics

WORDS = re.findall(r"[a-z]{2,}", " ".join(topics.values()).lower())
SYLLABLES = [consonant + vowel for consonant in "bdfgklmnprtvz" for vowel in "aiou"]
TOOLS = ["Nomad", "Postgres", "Kafka", "Redis", "Terraform", "Bazel", "Envoy", "Vault", "Airflow", "Grafana"]
JOBS = ["deploys", "billing", "queues", "caching", "builds", "routing", "reports", "alerts", "backups"]


@dataclass(frozen=True)
class Fact:
    number: int

    @property
    def service(self) -> str:
        """A name that no other fact has."""
        code = self.number * 1_000_003 + 7  # Coprime with the base, so the last four digits do not repeat.
        return "".join(SYLLABLES[code // len(SYLLABLES) ** place % len(SYLLABLES)] for place in range(4))

    @property
    def claim(self) -> str:
        return f"The {self.service} service uses {TOOLS[self.number % len(TOOLS)]} for {self._job}"

    @property
    def text(self) -> str:
        return f"{self.claim}. {filler(16, self.number).capitalize()}."

    @property
    def question(self) -> str:
        return f"What does the {self.service} service use for {self._job}?"

    @property
    def entry(self) -> str:
        """As MEMORY.md holds it."""
        comment = f"<!-- id:{self.number:08x} date:2026-06-01 type:fact tags: -->"
        return f"{comment}\n## {self.claim}\n\n{self.text}\n\n---\n\n"

    @property
    def _job(self) -> str:
        return JOBS[self.number % len(JOBS)]


def filler(words: int, seed: int) -> str:
    return " ".join(random.Random(seed).choices(WORDS, k=words))


def memory_file(numbers: range) -> str:
    return "".join(Fact(number).entry for number in numbers)
