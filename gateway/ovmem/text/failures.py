"""Picks the lines of a failed command's output that say what went wrong."""

import re

from ovmem.text.patterns import Lazy

MAX_LINES = 8
LINE_CHARS = 240
LAST_LINES = 3  # Kept when no line names a fault.

_ESCAPE = Lazy(r"\x1b\[[0-9;?]*[A-Za-z]")
_STATUS = Lazy(r"(?i)(?:error: )?exit(?:ed with)? (?:code|status):? -?\d+\.?")
_FAULT = Lazy(
    r"(?i)error|exception|fail|fatal|panic|abort|assert|denied|refused|reject|invalid|illegal|missing|unable"
    r"|cannot|can't|could not|couldn't|not found|no such|unknown|undefined|unresolved|unexpected|expected"
    r"|timed? ?out|exceed|conflict|mismatch|violat|killed|segmentation|out of memory|\berr\b|^E\s|[✗✘×]"
    r"|错误|失败|异常|无法|找不到"
)
_ERROR_CODE = Lazy(r"\bE[A-Z]{4,}\b")
# A line that says only that something failed, and one that may say why without naming a fault.
_VERDICT = Lazy(
    r"(?i)\W*(?:(?:\w+ ){0,3}fail(?:ed|ure|ing)?\b\W*\S*[\d\W]*\w{0,2}\W*|make\S* \*{3} .* error \d+)$"
)
_ALARM = Lazy(r"(?i:\bwarn)|\b[A-Z]{4,}:? [A-Z]{4,}\b")


def telling_lines(output: str) -> str:
    """The first and the last lines that name a fault, each with the next line while there is room."""
    stripped = (line.strip()[:LINE_CHARS] for line in _ESCAPE.sub("", output).splitlines())
    lines = [
        line for line in dict.fromkeys(stripped) if re.search(r"\w", line) and not _STATUS.fullmatch(line)
    ]
    faults = [at for at, line in enumerate(lines) if _FAULT.search(line) or _ERROR_CODE.search(line)]
    if not faults:
        return "\n".join(lines[-LAST_LINES:])
    wanted = [*faults[: MAX_LINES // 2 + 1], *faults[1 - MAX_LINES // 2 :]]
    if all(_VERDICT.match(lines[at]) for at in faults):  # Then the cause is in what led up to the first.
        alarms = [at for at in range(faults[0]) if _ALARM.search(lines[at])]
        wanted[1:1] = alarms[-2:] or range(faults[0])[-LAST_LINES:]
    wanted += [at + 1 for at in wanted if at + 1 < len(lines)]
    return "\n".join(lines[at] for at in sorted(list(dict.fromkeys(wanted))[:MAX_LINES]))
