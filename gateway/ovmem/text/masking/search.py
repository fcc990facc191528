"""Linear-time search. A pattern is compiled when it is first needed."""

import re
from collections.abc import Iterator
from functools import cache
from typing import Any, cast

MARKER = "[REDACTED]"

Span = tuple[int, int]


def matches(pattern: str, text: str) -> Iterator[re.Match[str]]:
    return cast("Iterator[re.Match[str]]", _compiled(pattern).finditer(text))


@cache
def _compiled(pattern: str) -> Any:
    import re2  # Saves 6 ms at start.

    options = re2.Options()
    options.log_errors = False
    return re2.compile(pattern, options)


def well_formed(text: str) -> str:
    """``text`` with each lone surrogate replaced: the search engines take only what UTF-8 can hold."""
    return text if text.isascii() else re.sub("[\ud800-\udfff]+", _repaired, text)


def _repaired(surrogates: re.Match[str]) -> str:
    return surrogates[0].encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def run_end(text: str, at: int, pattern: str) -> int:
    """Where ``pattern`` ends, if it starts at ``at``. It must not be one that backtracks."""
    found = re.compile(pattern).match(text, at)
    return found.end() if found else at
