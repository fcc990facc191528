"""Reads the value at a place where a secret may stand, and says what it looks like."""

import re
from typing import NamedTuple

from ovmem.text.masking.search import Span

JUDGED_LENGTH = 200  # So much of a value decides whether all of it is masked.

# A quote that is followed by a space, a comma or a bracket closes a string, as in input("Password: ").
_QUOTED = (
    r"""\\"(?![\s,)])([^"\\\n]*)|"(?![\s,)])((?:[^"\\\n]|\\.)*+)|'(?![\s,)])([^'\n]*)"""
    r"|`([^`\n]*)|[“‘「]([^”’」\n]*)"
)
# Without quotes it ends at a space, at Chinese text or at the next name=.
_BARE = r"""(?!=)(?:(?!\\[nr]|[&;,][\w-]{1,40}=)[^\s"'`\u2000-\uffff])++"""
_VALUE = f"{_QUOTED}|{_BARE}"

_STAND_IN = (
    r"\$([{(]|[A-Z_][A-Z0-9_]*$|[a-z_][A-Za-z_]*$|env:)|%(\w+%|\(|[sdr]\b)"  # Variables
    r"""|\{\{|[#%]?\{[\w.\[\]!:'"]*\}|<([^>]*>|[\w-]*$)|\[REDACTED"""  # Blanks
    r"|(?i:your[-_ ]|(\w+[-_])?(x{3,}|\*{3,}|\.{3})$)|\W*$"  # Examples
    r"|(~|\.\.?|/[a-z]+)/|\w+://|arn:"  # Where the secret is kept
)
# What is said of a password, or stands for one in code and forms.
_COMMON = (
    r"(?i)(in|un)?(valid|correct|secure|safe|set|known)|wrong|right|weak|strong|short|long|bad|good|fine"
    r"|okay|empty|blank|same|here|there|below|above|gone|lost|stale|reset|hidden|shown|kept|given|read|sent"
    r"|random|unique|public|private|simple|complex|slow|broken|forgotten|stolen|written|ready|mine|yours"
    r"|this|that|what|\w+where|also|still|just|only|plain|plaintext|clear|text|default|enough|secret"
    r"|required|optional|string|bytes|bool|boolean|number|varchar|object|value|input|field|data|unknown"
    r"|none|null|undefined|true|false|todo|await|lambda|function|include|same-origin|(alpha)?numeric|hash|digest"
    r"|bcrypt|argon2\w*|scrypt|pbkdf2\S*|sha-?\d+|base64|utf-?8|o?auth\d?|[hre]s\d{3}|aes-?\d+\S*|ed25519"
    r"|rsa-?\d+|1password|\d+-[a-z]+|\w+-(hashed|encoded|encrypted)"
)
_DESCRIBING = r"[A-Za-z-]+(ed|ing|ly|ble|ive|less|ful|ory|ent|ary)"


class Value(NamedTuple):
    text: str
    quoted: bool
    lead: str  # What announced it, such as "DB_PASSWORD=".
    after: str  # The next few characters.

    @property
    def is_call(self) -> bool:
        """Code such as read_password(), env["KEY"] or Option<String>."""
        starts_so = re.match(r"[&*@!]?[A-Za-z_][\w.:>?!-]*[(\[<]|[(\[{]", self.text)
        return bool(starts_so) and not self.quoted and not re.search(r"[#^~]|\w[!@$)\]]\w", self.text)

    @property
    def is_attribute(self) -> bool:
        dotted = re.fullmatch(r"[A-Za-z_]\w*((\??\.|->|::)[A-Za-z_]\w*)+!?", self.text)
        return bool(dotted) and not self.quoted and randomness(self.text) < 0.3

    @property
    def is_label(self) -> bool:
        """The name of a secret, such as newPassword or API_KEY, and not the secret."""
        last_word = r"(^|_)(password|passwd|pwd?|pass|secret|token|key|credentials?)(_\d)?$"
        return bool(re.search(last_word, words(self.text))) and not re.search(r"\d.|[!@#%]", self.text)

    @property
    def is_common(self) -> bool:
        return bool(
            re.fullmatch(_COMMON, self.text) or (not self.quoted and re.fullmatch(_DESCRIBING, self.text))
        )

    @property
    def is_odd(self) -> bool:
        """Spelt as words are not: with a digit or a symbol."""
        return (bool(re.search(r"\d|[^\w\s./'*-]", self.text)) or self.is_random) and not self.is_common

    @property
    def is_random(self) -> bool:
        return len(self.text) >= 12 and " " not in self.text and randomness(self.text) >= 0.2


def randomness(text: str) -> float:
    """How often ``text`` changes between letter cases and digits, for each character."""
    return len(re.findall(r"(?=[a-z][A-Z0-9]|[A-Z][0-9]|[0-9][A-Za-z]|[A-Z]{2}[a-z])", text)) / len(text)


def is_digest(text: str) -> bool:
    """A hash, a commit id or a UUID."""
    return bool(re.fullmatch(r"[0-9a-fA-F-]+", text))


def read(text: str, lead: Span) -> Value | None:
    """The start of the value after ``lead``; None if there is none, or only a stand-in."""
    at = lead[1]
    start, end = span(text, at, at + JUDGED_LENGTH)
    if end - start < 4 or is_stand_in(text[start:end]):
        return None
    return Value(
        text[start:end], start > at, text[max(lead[0], at - JUDGED_LENGTH) : at], text[end : end + 12]
    )


def span(text: str, at: int, limit: int) -> Span:
    found = re.compile(_VALUE).match(text, at, limit)
    if not found:
        return at, at
    if found.lastindex:
        return found.span(found.lastindex)
    return at, at + len(found[0].rstrip(".,;:)]}>?\\"))


def is_stand_in(text: str) -> bool:
    return bool(re.match(_STAND_IN, text[:JUDGED_LENGTH]))


def words(name: str) -> str:
    """A name of any style, in snake case."""
    return "_".join(re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+", name)).lower()
