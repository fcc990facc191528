"""The user's own rules for queries and captured text: ``s/old/new/flags``, ``d/drop/`` and ``k/keep/``.

Rules are shared with the upstream plugin, so patterns and replacements are JavaScript's. regress runs them,
and counts its offsets in UTF-8 bytes.
"""

import re
from functools import lru_cache
from typing import TYPE_CHECKING, NamedTuple

from ovmem.text.masking.search import well_formed

if TYPE_CHECKING:
    from regress import Match, Regex


class Rule(NamedTuple):
    action: str
    pattern: "Regex"
    groups: list[str]  # How each group opens: "(", or "(?<" if it has a name.
    replacement: bytes
    everywhere: bool

    def replace(self, text: str) -> str:
        found = self.pattern.find_iter(text) if self.everywhere else [self.pattern.find(text)]
        source, result, done = text.encode(), bytearray(), 0
        for match in filter(None, found or ()):
            result += source[done : match.range().start] + self._expanded(match, source)
            done = match.range().stop
        return (result + source[done:]).decode()

    def _expanded(self, match: "Match", source: bytes) -> bytes:
        def reference(found: re.Match[bytes]) -> bytes:
            name, whole, nothing = found[1].decode(), match.range(), slice(0)
            parts = {"&": whole, "`": slice(whole.start), "'": slice(whole.stop, None)}
            if name in parts:
                return source[parts[name]]
            if name.startswith("<") and "(?<" in self.groups:
                return source[match.named_group(name[1:-1]) or nothing]
            for digits in (name, name[0]):  # With one group, $10 is $1 and a zero.
                if digits.isdigit() and 1 <= int(digits) <= len(self.groups):
                    return source[match.group(int(digits)) or nothing] + found[1][len(digits) :]
            return b"$" if name == "$" else found[0]

        return re.sub(rb"\$([$&`']|\d\d?|<[^>]*>)", reference, self.replacement)


def apply(rules: tuple[str, ...], text: str, role: str) -> str | None:
    """``text`` after the rules for ``role``, in order; None when one drops it, or cannot be used."""
    for its_role, rule in _compiled(rules):
        if its_role not in ("", role):
            continue
        if isinstance(rule, str):
            return None
        text = well_formed(text)
        if rule.action == "s":
            text = rule.replace(text)
        elif bool(rule.pattern.find(text)) == (rule.action == "d"):
            return None
    return text


def problems(rules: tuple[str, ...], role: str | None = None) -> list[str]:
    """A sentence for each unusable rule, or each for ``role``. It gives no text, which may hold a secret."""
    return [
        f"Rule {number} cannot be used: {rule}."
        for number, (its_role, rule) in enumerate(_compiled(tuple(rules)), 1)
        if isinstance(rule, str) and (role is None or its_role in ("", role))
    ]


@lru_cache(maxsize=32)
def _compiled(rules: tuple[str, ...]) -> list[tuple[str, Rule | str]]:
    """Each rule's role, and the rule or why it cannot be used."""
    parts = (re.split(r"^(user|assistant):", well_formed(text).strip()) for text in rules)
    return [(role[-1] if role else "", _parse(body)) for *role, body in parts]


def _parse(text: str) -> Rule | str:
    from regress import Regex, RegressError  # Most people have no rules, and save its import.

    head = re.match(r"([sdk])([!-/:-@\[\]-`{-~])", text)
    if not head:
        return "it does not start with s, d or k and a delimiter"
    action, delimiter = head.groups()
    escaped = re.escape(delimiter)
    field = rf"((?:\\.|[^\\{escaped}])*){escaped}"
    body = re.fullmatch(field + (field if action == "s" else "()") + "(.*)", text[head.end() :], re.DOTALL)
    if not body:
        return f"a closing {delimiter} is missing"
    source, replacement, flags = body.groups()
    if not source:
        return "its pattern is empty"
    if not set(flags) <= set("imsug"):
        return "its flags are not among i, m, s, u and g"
    tokens = re.findall(r"\\.|\[(?:\\.|[^\\\]])*\]|\(\?<(?![=!])|\((?!\?)", source, re.DOTALL)
    # Without u, \p{L} stands for the letters "p{L}": the rule would let through all that it was to stop.
    if r"\p{" in source.replace(r"\\", "").lower():
        flags += "u"
    try:
        pattern = Regex(source, flags)
    except RegressError as error:
        return f"its pattern is not valid JavaScript ({str(error).lower()})"
    groups = [token for token in tokens if token.startswith("(")]
    return Rule(
        action, pattern, groups, replacement.replace(f"\\{delimiter}", delimiter).encode(), "g" in flags
    )
