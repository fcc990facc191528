"""Picks the lines of a failed command's output that say what went wrong, and tells one error from another."""

import re
import zlib

from ovmem.text.patterns import Lazy

MAX_LINES = 8
LINE_CHARS = 240
FIRST_ERRORS = 2  # The rest are the last, since a command of several steps ends with what stopped it.
LAST_LINES = 3  # Kept when no line names a fault.
SAME_SHARE = 1 / 3  # Two failures are one error if each has so many of its lines in the other.

_ESCAPE = Lazy(r"\x1b\[[0-9;?]*[A-Za-z]")
# Passing tests, warnings, quoted source and the exit status say nothing, whatever words they hold.
_HARMLESS = Lazy(
    r"(?i)\W*(?:\[[\w .:-]+\] )?(?:pass(?:ed)?|ok|run|skip(?:ped)?|warn(?:ing)?|info|debug|hint)\b(?![./-])"
    r"|\s*[✓✔√]|[>\s]*\d+[\s\d]*[|│]|.*(?:\bpassed\s*(?:\[.*)?|\.\.\. ?ok)$"
    r"|(?:error: )?exit(?:ed with)? (?:code|status):? -?\d+\.?$"
)
_ERROR = Lazy(
    r"(?i:(?:error|exception|fatal|panic|\berr)\b[\w \[\]]{0,12}[:!](?!=)|错误|异常)|^\S+:\d+:\d+:? \w"
    r"|\bFAIL|\(fail\)|^not ok\b|^E\s|^[✗✘✕×●]|\bE[A-Z]{4,}\b|^CONFLICT"
    r"|^\d+\) \S|^Failed \S+ \["
)
_FAULT = Lazy(
    r"(?i)error|exception|fail|fatal|panic|abort|assert|denied|refused|reject|invalid|illegal|missing|unable"
    r"|cannot|can't|could not|couldn't|not found|no such|unknown|undefined|unresolved|unexpected|expected"
    r"|timed? ?out|exceed|conflict|mismatch|violat|killed|segmentation|out of memory|失败|无法|找不到"
)
# Says only that something failed.
_VERDICT = Lazy(
    r"(?i)\W*(?:(?:[\w:]+\]? ){0,3}fail(?:ed|ure|ing)?\b\W*(?:[^\s:]*\s[\d\W]*\w{0,2}\W*)?$|traceback\b"
    r"|.*\b(?:exit(?:ed)?(?: with)? (?:code|status)|error \d+$"
    r"|\d+ (?:\w+ )?(?:errors?|issues?|problems?|fail\w*)\b"
    r"|(?:errors|warnings) were|lifecycle|\[\w+ failed\]))"
)
_FAILED_TEST = Lazy(r"\W*(?:FAIL(?:ED|:)|\(fail\)|not ok \d*|[✗✘✕●]|\d+\)|Failed(?= \S+ \[))\s+(\S+::\S+|.+)")
_SUITE = Lazy(r"(?m)^ *\d+\) [^\n:]+(?:\n +\w[^\n:]*){1,4}:$")  # Mocha gives each name a line.
_PATH = Lazy(r"(?<![\w:/])(?!\w+://)[\w.~@\[\]-]*[/\\][^\s:'\"]*|\b[\w-]+\.[a-z]{1,4}(?=[:(]\d)")
# A conflict, a missing file or a linter's finding, which ends in its rule, is another error in another file.
_ABOUT_A_FILE = Lazy(r"(?i)conflict|no such file|cannot find module .\.|:\d+:\d+:.* \([a-z-]+\)$")
_NUMBER = Lazy(r"\b(?![0-9a-f]{7,40}\b(?<![0-9]{7})|[0-9a-f]{40})(?:0x[0-9a-f]+|\d[\d.]*[a-zµ]{0,2})\b")


def telling_lines(output: str) -> str:
    """The first and the last lines that name an error, each with the next line while there is room."""
    output = _SUITE.sub(lambda name: " ".join(name[0].split()), _ESCAPE.sub("", output))
    stripped = (line.strip()[:LINE_CHARS] for line in output.splitlines())
    lines = [line for line in dict.fromkeys(stripped) if re.search(r"\w", line) and not _HARMLESS.match(line)]
    if not (faults := _faults(lines)):
        return "\n".join(
            lines[-LAST_LINES - sum(bool(_VERDICT.match(line)) for line in lines[-LAST_LINES:]) :]
        )
    wanted = [*faults[:FIRST_ERRORS], *faults[FIRST_ERRORS - MAX_LINES :]]
    wanted += [at + 1 for at in wanted if at + 1 < len(lines)]
    return "\n".join(lines[at] for at in sorted(list(dict.fromkeys(wanted))[:MAX_LINES]))


def error_lines(told: str) -> list[str]:
    """Those of a failure's ``telling_lines`` that tell it from other failures."""
    lines = [line for line in told.splitlines() if not _HARMLESS.match(line)]
    return [lines[at] for at in _faults(lines)] or [line for line in lines if not _VERDICT.match(line)]


def signatures(told: str) -> set[str]:
    """A hash for each error line, whatever its numbers and paths. A commit's hash or a URL counts."""
    blurred = (_blurred(line) for line in error_lines(told))
    return {f"{zlib.crc32(line.encode(errors='replace')):x}" for line in blurred if line.count(" ")}


def is_same_error(one: str, other: str) -> bool:
    """Whether two failures' ``telling_lines`` show one error. Another test's failure is another error."""
    ours, theirs = signatures(one), signatures(other)
    tests = [
        {_blurred(found[1]) for found in map(_FAILED_TEST.match, each.splitlines()) if found}
        for each in (one, other)
    ]
    if all(tests) and tests[0].isdisjoint(tests[1]):
        return False
    return bool(ours & theirs) and len(ours & theirs) >= SAME_SHARE * max(len(ours), len(theirs))


def _faults(lines: list[str]) -> list[int]:
    """The places of the lines that have the form of an error, or else of those that have a fault's words."""
    told = [at for at, line in enumerate(lines) if _FAILED_TEST.match(line) or not _VERDICT.match(line)]
    return [at for at in told if _ERROR.search(lines[at])] or [at for at in told if _FAULT.search(lines[at])]


def _blurred(line: str) -> str:
    is_about_a_file = _ABOUT_A_FILE.search(line)
    line = _PATH.sub(
        lambda path: re.split(r"[/\\]", path[0].rstrip("/"))[-1] if is_about_a_file else " ", line
    )
    return " ".join(re.findall(r"\w+", _NUMBER.sub(" ", line))).lower()
