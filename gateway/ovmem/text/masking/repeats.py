"""Secrets that are known already: configured ones, and those that an earlier text gave away."""

import re
from collections.abc import Iterator
from itertools import groupby, islice, pairwise

from ovmem.text.masking.search import MARKER, Span

MOST_READ, MOST_USES = 50_000, 20  # How far a weak password is sought as a name.

# Stand-in keys and default passwords. To mask them everywhere would take a word out of every memory.
_EVERYDAY = (
    r"(?i)test(ing)?|dummy|fake|mock|demo|example|sample|local(host)?|dev(elopment)?|staging|prod(uction)?"
    r"|none|empty|default|admin|root|user|guest|pass(word)?|secret|token|ollama|docker|postgres(ql)?|mysql"
    r"|mariadb|mongo(db)?|redis|rabbitmq|elastic|minio|grafana|airflow|keycloak|neo4j|oracle|wordpress"
    r"|unused|changeme|placeholder|anything|something|value"
)
_UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"
_LETTER = rf"[^\W_{_UNSPACED}\uac00-\ud7af]"

_PLAIN_WORDS = r"[A-Za-z][a-z]{3,15}(?:[_-][a-z]{2,12})?"
_NAMING = r"""(?i)(?:[/\\]|(?:user|name|db|database|host|project|image|\s-[ud])["']?\s*[:= ]\s*["']?)"""
_CREDENTIALS = r"(?i)pass|pwd|secret|token|cred|log ?in|sign ?in|auth|密码|://[^\s/]*:\S*@"


class Weak(str):
    """A password that is a plain word, so that later text may use the same word for something else."""


def spans(text: str, secrets: set[str]) -> Iterator[Span]:
    """Where the secrets stand. A short one counts only as a whole word; one in lower case, in any case."""
    lengths: dict[str, set[int]] = {}
    for secret in secrets:
        lengths.setdefault(_lower(secret[:2]), set()).add(len(secret))
    weak = {secret for secret in secrets if isinstance(secret, Weak)}
    lowered = _lower(text) if secrets else ""
    # A few secrets are quickest sought one by one. For many, one walk through the text keeps time linear.
    starts = _starts(lowered, secrets) if len(secrets) < 200 else range(len(text))
    for start in starts:
        for length in lengths.get(lowered[start : start + 2], ()):
            end = start + length
            if (secret := text[start:end]) in secrets or (secret := lowered[start:end]) in secrets:
                is_word = length < (16 if secret.isalpha() else 8)
                is_part = is_word and (_splits_word(text, start) or _splits_word(text, end))
                is_other = secret in weak and _is_ordinary_word(text, start, end)
                if end <= len(text) and not (is_part or is_other) and _is_telling(secret):
                    yield start, end


def _starts(lowered: str, secrets: set[str]) -> Iterator[int]:
    for secret in map(_lower, filter(None, secrets)):
        at = lowered.find(secret)
        while at >= 0:
            yield at
            at = lowered.find(secret, at + len(secret))


def _lower(text: str) -> str:
    return text.replace("İ", "i").lower()  # The one letter whose lower case is longer.


def of_value(value: str, masked: str) -> set[str]:
    """What to look for later, once ``value`` was hidden. ``masked`` is the text that held it."""
    parts = [part.strip() for line in value.splitlines() for part in line.split(MARKER)]
    parts += re.findall(r"(?:^|; ?)[\w.-]+=([^\s;]{12,})", value)  # Each of several cookies.
    found = set()
    for part in filter(_is_telling, {*parts, *(part.rstrip(".,;") for part in parts)}):
        if not re.fullmatch(_PLAIN_WORDS, part):
            found.add(part)
        elif not _is_a_name(part, masked[:MOST_READ]):
            found.add(Weak(part))
    return found


def _is_a_name(word: str, text: str) -> bool:
    """Whether the text also calls a folder, a user or a database so."""
    uses = islice(re.finditer(rf"{word}\b", text), MOST_USES)
    return any(re.search(f"{_NAMING}$", text[max(0, use.start() - 20) : use.start()]) for use in uses)


def _is_ordinary_word(text: str, start: int, end: int) -> bool:
    """Whether it is part of a path or an identifier, or is a noun in a line that is not about logging in."""
    before, after = (
        text[max(0, start - 80) : start].rpartition("\n")[2],
        text[end : end + 80].partition("\n")[0],
    )
    if re.search(r"[/\\]$|\w[._-]$", before) or re.match(r"[/\\]|[._-]\w", after):
        return not after.startswith("@")
    is_noun = re.search(r"(?i)\b(?:the|an?|our|my|your|this|each|every|all|in|of|for|from|on|cd) $", before)
    return bool(is_noun) and not re.search(_CREDENTIALS, before + after)


def of_passage(passage: str) -> set[str]:
    """What would give a private passage away: its names, its numbers and its pairs of telling words."""
    found = {passage.strip()}
    for run in re.findall(f"[{_UNSPACED}]+", passage):
        found.update(run[at : at + 3] for at in range(max(1, len(run) - 2)))
    spaced = re.sub(f"[{_UNSPACED}]+|{re.escape(MARKER)}", " . ", passage)
    words = [word.strip("\"'`“”‘’()[]<>*.,;:!?，。；：") for word in spaced.split()]
    words = [re.sub("['’]s$", "", word) for word in words]
    runs = [list(run) for telling, run in groupby(words, _says_something) if telling]
    is_short = sum(map(len, runs)) <= 3
    for run in runs:
        found.update(f"{first} {second}".lower() for first, second in pairwise(run))
        for word in filter(_is_particular, run):
            # A reply gives a name its capital, even if the user typed none.
            found.add(word if is_short or not word.isalpha() else word[0].upper() + word[1:])
    return {each for each in found if _is_telling(each) and MARKER not in each}


def _says_something(word: str) -> bool:
    from ovmem.text import terms  # With SQLite, which a forwarded call does not wait for.

    return word.isdigit() or bool(terms.query_terms(word))


def _is_particular(word: str) -> bool:
    from ovmem.text import terms

    return word.isdigit() or not terms.everyday_terms().issuperset(terms.query_terms(word))


def _is_telling(secret: str) -> bool:
    shortest = 2 if re.match(f"[{_UNSPACED}]", secret) else 3 if secret[:1].isupper() else 4
    return len(secret) >= shortest and secret not in MARKER and not re.fullmatch(_EVERYDAY, secret)


def _splits_word(text: str, at: int) -> bool:
    return at > 0 and bool(re.fullmatch(_LETTER + "{2}", text[at - 1 : at + 1]))
