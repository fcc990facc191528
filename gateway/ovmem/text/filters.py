"""The user's own rules for queries and captured text: ``s/old/new/flags``, ``d/drop/`` and ``k/keep/``.

Rules are shared with the upstream plugin, so patterns and replacements are JavaScript's.
"""

import re
import sys
import warnings
from functools import cache, lru_cache
from typing import NamedTuple

LINE_ENDS = r"\n\r\u2028\u2029"
# What JavaScript's class escapes stand for, as the inside of a character class.
SETS = {
    "d": "0-9",
    "D": r"\x00-/:-\U0010ffff",
    "w": "0-9A-Za-z_",
    "W": r"\x00-/:-@\[-\^`{-\U0010ffff",
    "s": r"\s",
    "S": r"\S",
}
ESCAPE = r"\\(?:[pPu]\{[^}]*\}|k<\w+>|c[A-Za-z]|u[0-9A-Fa-f]{4}|x[0-9A-Fa-f]{2}|.)"


class Rule(NamedTuple):
    role: str
    action: str
    pattern: re.Pattern[str]
    replacement: str
    everywhere: bool

    def expand(self, match: re.Match[str]) -> str:
        return re.sub(r"\$([$&`']|\d\d?|<\w+>)", lambda found: _reference(found[1], match), self.replacement)


def apply(rules: tuple[str, ...], text: str, role: str) -> str | None:
    """``text`` after the rules for ``role``, in order; None when one drops it. A bad rule is skipped."""
    for rule in _compiled(rules)[0]:
        if rule.role not in ("", role):
            continue
        if rule.action == "s":
            text = rule.pattern.sub(rule.expand, text, count=0 if rule.everywhere else 1)
        elif bool(rule.pattern.search(text)) == (rule.action == "d"):
            return None
    return text


def problems(rules: tuple[str, ...]) -> list[str]:
    """A sentence for each rule that is skipped. It gives the rule's number: its text may hold a secret."""
    return list(_compiled(tuple(rules))[1])


@lru_cache(maxsize=32)
def _compiled(rules: tuple[str, ...]) -> tuple[list[Rule], list[str]]:
    good, bad = [], []
    for number, text in enumerate(rules, 1):
        try:
            good.append(_parse(text.strip()))
        except (ValueError, OverflowError, RecursionError, re.error) as error:
            bad.append(f"Rule {number} is skipped: {error.msg if isinstance(error, re.error) else error}.")
    return good, bad


def _parse(text: str) -> Rule:
    head = re.match(r"(?:(user|assistant):)?([sdk])([!-/:-@\[\]-`{-~])", text)
    if not head:
        raise ValueError("it does not start with s, d or k and a delimiter")
    role, action, delimiter = head.groups("")
    mark = re.escape(delimiter)
    field = rf"((?:\\.|[^\\{mark}])*){mark}"
    body = re.fullmatch(field + (field if action == "s" else "()") + "(.*)", text[head.end() :], re.DOTALL)
    if not body:
        raise ValueError(f"a closing {delimiter} is missing")
    source, replacement, flags = body.groups()
    if not source:
        raise ValueError("its pattern is empty")
    if not set(flags) <= set("imsug"):
        raise ValueError("its flags are not among i, m, s, u and g")
    with warnings.catch_warnings(action="ignore"):  # About syntax that a later Python may read otherwise.
        pattern = re.compile(_translated(source, flags), re.IGNORECASE if "i" in flags else 0)
    return Rule(role, action, pattern, replacement.replace(f"\\{delimiter}", delimiter), "g" in flags)


def _translated(source: str, flags: str) -> str:
    """A JavaScript pattern in Python's syntax."""
    symbols = {
        ".": "(?s:.)" if "s" in flags else f"[^{LINE_ENDS}]",
        "^": f"(?<![^{LINE_ENDS}])" if "m" in flags else r"\A",
        "$": f"(?![^{LINE_ENDS}])" if "m" in flags else r"\Z",
        "(?<": "(?P<",
        "{,": r"\{,",
        "[]": "(?!)",
        "[^]": "(?s:.)",
        r"\b": r"(?a:\b)",
        r"\B": r"(?!(?a:\b))",
    }

    def token(match: re.Match[str]) -> str:
        text = match[0]
        if text in symbols:
            return symbols[text]
        if text.startswith("["):
            # A dash beside a set such as \w is a plain dash.
            members = re.sub(r"(\\[dws])-|-(\\[dws])", r"\1\\-\2", text, flags=re.IGNORECASE)
            return re.sub(ESCAPE, lambda escape: _escaped(escape[0]), members, flags=re.DOTALL)
        if text.startswith(r"\k<"):
            return f"(?P={text[3:-1]})"
        return text if text[1] in "123456789" else f"[{_escaped(text)}]"

    tokens = rf"{ESCAPE}|\[(?:\\.|[^\\\]])*\]|\(\?<(?![=!])|\{{,|[.^$]"
    return re.sub(tokens, token, source, flags=re.DOTALL)


def _escaped(escape: str) -> str:
    """One escape, as the inside of a character class."""
    letter, rest = escape[1], escape[2:]
    if letter in SETS:
        return SETS[letter]
    if rest.startswith("{"):
        return re.escape(chr(int(rest[1:-1], 16))) if letter == "u" else _property(letter, rest[1:-1])
    if letter == "c" and rest:
        return re.escape(chr(ord(rest) % 32))
    return escape if letter in "bfnrtv0" or (letter in "ux" and rest) else re.escape(escape[1:])


@cache
def _property(letter: str, name: str) -> str:
    """The ranges of ``\\p{name}``. Python's re has no Unicode properties, so they are read off RE2."""
    import re2  # Saves 6 ms for all other rules.

    options = re2.Options()
    options.log_errors = False
    try:
        pattern = re2.compile(rf"\{letter}{{{name.rpartition('=')[2]}}}+", options)
    except re2.error:
        raise ValueError("it names a Unicode property that is not supported") from None
    runs = (
        run
        for codes in (range(0xD800), range(0xE000, sys.maxunicode + 1))
        for run in pattern.findall("".join(map(chr, codes)))
    )
    return "".join(f"{re.escape(run[0])}-{re.escape(run[-1])}" for run in runs)


def _reference(name: str, match: re.Match[str]) -> str:
    """What ``$name`` stands for in a replacement."""
    match name:
        case "$":
            return "$"
        case "&":
            return match[0]
        case "`":
            return match.string[: match.start()]
        case "'":
            return match.string[match.end() :]
    if name.startswith("<"):
        return (match.groupdict().get(name[1:-1]) or "") if match.re.groupindex else f"${name}"
    for digits in (name, name[0]):  # With one group, $10 is $1 and a zero.
        if 1 <= int(digits) <= match.re.groups:
            return (match[int(digits)] or "") + name[len(digits) :]
    return f"${name}"
