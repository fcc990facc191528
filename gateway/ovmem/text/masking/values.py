"""Reads the value at a place where a secret may stand, and says what it looks like."""

import re
from typing import NamedTuple

from ovmem.text.masking import vocabulary
from ovmem.text.masking.search import Span, run_end

JUDGED_LENGTH = 200  # So much of a value, and of the line before it, decides whether all of it is masked.

# A quote inside a password is followed by more of it. The one that closes it is not.
_QUOTED = (
    r"""\\"(?![\s,)])([^"\\\n]*)|`([^`\n]*)|[“‘„«「『] ?([^”’“»」』\n]*)"""
    r"""|(?:[bfru@$]|"")?"((?:[^"\\\r\n]|\\.?|"(?=[!#-%(*0-9=?-\[^_a-z{~]))*+)"""
    r"""|[bfru]?'((?:[^'\\\r\n]|\\'(?=\S)|\\|'(?=[!#-%'(*0-9=?-\[^_a-z{~]))*+)"""
)
_NEXT_NAME = (
    r"(?:(?:[A-Za-z][a-z]{3,}|(?i:ssl|use|uid|pwd|api|max))(?:[ _]?[A-Za-z][a-z]+)*+|[A-Z]{3}[A-Z_]+)="
)
# What follows a value on its line, and is no more of it: a comment, a command or another setting.
_NOT_MORE = (
    rf"""(?:#+|&&|\|\|?|[;>]|--)\s|\\(?:\s|$)|{_NEXT_NAME}|"?\$[@{{A-Z]{{2}}|[a-z]{{2}} [a-z./-]{{2}}"""
    r"|(?:[#($]|--?|[.~]?/)?(?:[A-Za-z][a-z]{2}[a-z\d./_-]*[,)]? |[a-z]{4}[a-z\d./_-]*\)?(?:\s|$))"
)
_STAND_IN = (
    # Variables
    r"\\?\$(\{[\w{ ][\w .]*([}:(\[?-]|$)|\([a-z<][\w /.-]|env:"
    r"|([A-Z_][A-Z0-9_]*|[a-z_]+([A-Z][a-z]+)*)([/.-]\w+)*$)"
    r"|%(\w+%$|\(\w+\)|[sdrvq](\\n|\W*$))|\{[{%][ .-]*\w\w|<%[= ]"
    r"""|[#%]?\{[A-Za-z_][\w.\[\]!:'"()]*\}\W*$|[\w :/.-]*\$?\{[a-z_]{4}[a-z_.]*[}\[(!]|\{\d\}"""
    # Blanks and examples
    r"|<([^\W\d][\w /'-]*>(\W*|:.*)|[A-Za-z][a-z-]*|[A-Z_]+)$|\[([A-Z_]+|[a-z_ -]+)\]?\W*$|__\w+__$"
    r"|(?i:(\w+[-_])?your[-_ ]|(insert|enter|replace)[-_ ]|.*[-_ ]here$)"
    r"|(?i:([a-z]+[-_])*(x{3,}|:?\*{3,}|\.{3}|…)$)"
    r"|\W{0,3}$|(?P<same>\W)(?P=same)+$"
    # The next option, a colour or a constant
    r"|--[a-z]+(-[a-z]+)*$|(?i:#[\da-f]{6}$|0x[\da-f]{1,8}U?L*(,|$))"
    # Where the secret is kept
    r"|(~|\.\.?|/[a-z]{3,}|/Users)/[\w./-]*$|[A-Z]:\\+[A-Za-z]{3}|[a-z]{2}\w*://|arn:|[\w./-]+\.(json|ya?ml"
    r"|pem|key|p12|pfx|jks|crt|txt|env|ini|toml|conf|cfg|enc|gpg|pub|md|py|[jt]sx?|go|rs|sh|html?)(:\d+)*$"
)
# An identifier in any style. Its numbers are those of types and algorithms.
_WORDS = (
    r"_*[A-Za-z][a-z]*+(?:_*[A-Z][a-z]+|_v\d|_+[a-z]+|[A-Z]{2,}|_?(?:8|16|32|64|128|25519|256|512)"
    r"|\d(?=[A-Z][a-z]{3}))*+_*|[A-Z_]+"
)


class Value(NamedTuple):
    text: str  # Without punctuation that may belong to the code or the sentence around it.
    quoted: bool
    before: str  # The line up to the lead.
    lead: str  # What announced it, such as "DB_PASSWORD=".
    after: str  # The next few characters.

    @property
    def in_shell(self) -> bool:
        """In an env file, a command or a URL, where a bare word is text. In code it is a variable."""
        if not re.fullmatch(r"[\w.-]+=|-[\w-]+ +", self.lead):
            return False
        is_argument = re.search(r"(\(|, |^\s+)$", self.before) and re.match(r"[,)]", self.after)
        is_variable = (self.is_name or self.is_code) and (is_argument or self.before.startswith("    "))
        return not is_variable and (self.lead.isupper() or not re.search(r"(\(|, )$", self.before))

    @property
    def is_code(self) -> bool:
        """An expression such as read_password(), self.key, env["KEY"] or Option<String>."""
        if self.quoted:
            return False
        head = re.match(r"[&*@!$:(\[{]{0,2}([A-Za-z_]\w*)(\??\.[A-Za-z_]|->|::|!?[(\[<{]|$)", self.text)
        is_noise = re.search(r"[#^~`]|\w[!@$%)\]]\w", self.text) or randomness(self.text) >= 0.3
        if not head or is_noise or head[1] == self.text:
            return bool(re.fullmatch(r"""[(\[{]+["']?[\w.-]*["')\]}]*""", self.text))
        is_plain = re.fullmatch(r"""[\w.,()\[\]"'*&$:>+-]+""", self.text) and re.fullmatch(_WORDS, head[1])
        is_password = re.fullmatch(r"\w+\.[A-Za-z]+\d\d+!?", self.text)
        return bool(is_plain or re.search("[a-z]{3}|[A-Z][a-z]{2}<", head[0])) and not is_password

    @property
    def is_name(self) -> bool:
        """Spelt as a word or an identifier is, such as Uint8Array or postgres-auth."""
        parts = re.split(r"[-./: ]+", self.text)
        return all(re.fullmatch(_WORDS, part) for part in parts) and randomness(self.text) < 0.3

    @property
    def is_label(self) -> bool:
        """The name of a secret or of its type, such as newPassword or SecretStr, and not the secret."""
        is_name = self.is_name or re.fullmatch(r"\w*[a-z]{4}\d*(Key|Token)", self.text)
        return bool(is_name and re.search(rf"(^|_)({vocabulary.LABELS})s?$", words(self.text)))

    @property
    def is_common(self) -> bool:
        """A word that is said of a password."""
        if re.fullmatch(f"(?i){vocabulary.NO_VALUE}|{vocabulary.PASSWORD}", self.text):
            return True
        # Few type a password in anything but ASCII.
        is_foreign = self.text.isalpha() and not self.text.isascii() and not self.text.istitle()
        return not self.quoted and bool(is_foreign or re.fullmatch(vocabulary.DESCRIBING, self.text.lower()))

    @property
    def is_odd(self) -> bool:
        """Spelt as words are not: with a digit or a symbol."""
        has_marks = re.search(r"[!-&(-,0-9;-@\[-^`{-~]", self.text) or randomness(self.text) >= 0.3
        return bool(has_marks or self.is_random) and not self.is_common

    @property
    def is_random(self) -> bool:
        if re.fullmatch(r"[\da-f]{32,}", self.text):
            return True
        is_mixed = len(self.text) >= 12 and " " not in self.text and randomness(self.text) >= 0.2
        return is_mixed and not (self.is_name and re.search("[a-z]{4}.*[a-z]{4}", self.text))

    @property
    def is_key(self) -> bool:
        """Random, in the letters that keys are written in."""
        is_encoded = (
            re.fullmatch(r"(base64:)?[\w+/.~-]+=*", self.text) and self.is_random and not self.is_code
        )
        in_words = sum(map(len, re.findall(r"[A-Z]?(?=[a-z]{0,3}[aeiouy])[a-z]{3,}", self.text)))
        return bool(is_encoded) and (in_words < 0.65 * len(self.text) or randomness(self.text) >= 0.33)


def randomness(text: str) -> float:
    """How often ``text`` changes between letter cases and digits, for each character."""
    return len(re.findall(r"(?=[a-z][A-Z0-9]|[A-Z][0-9]|[0-9][A-Za-z]|[A-Z]{2}[a-z])", text)) / len(text)


def is_digest(text: str) -> bool:
    """A hash, a commit id or a UUID."""
    return bool(re.fullmatch(r"[0-9a-fA-F-]+", text))


def read(text: str, lead: Span) -> tuple[Value, Span] | None:
    """The start of the value after ``lead``, and where it is; None if there is none, or only a stand-in."""
    at = lead[1]
    if re.match(r"""(["'])\w{0,3}\1[,}]|\w{0,3} """, text[at : at + 6]) and text[at - 1] != "=":
        return None  # Too short. Most leads in a long paste end here, which saves reading around them.
    line = text[max(0, at - JUDGED_LENGTH) : at].replace("\r", "\n")
    said = line[max(0, len(line) - (at - lead[0])) :]
    before = line.removesuffix(said).rpartition("\n")[2]
    start, end = _extent(text[at : at + JUDGED_LENGTH], before, said)
    raw = text[at + start : at + end]
    judged = raw if start else raw.rstrip(".,;:)]}>?\\`")
    judged = judged if len(judged) >= 4 or re.fullmatch(r"\w*", judged) else raw
    if len(judged) < 4 or is_stand_in(raw) or is_stand_in(judged):
        return None
    after = text[at + start + len(judged) : at + end + 24]
    return Value(judged, start > 0, before, said, after), (at + start, at + end)


def _extent(rest: str, before: str, lead: str) -> Span:
    """Where the value is in ``rest``. Any character may be in it, so only its surroundings end it."""
    is_entry = re.fullmatch(r"[\s\ufeff\d→#>+-]*+(export |set |ENV )?[\w.-]+\s*[:=]\s*", before + lead)
    is_env = lead.endswith("=") and (lead.isupper() or bool(is_entry and not before and " " not in lead))
    opened = re.search(r"""(?:^|[\s(\[{=,:])[fr]?\\?(["'`])(?![\s,])[^"'`]*$""", before + lead)
    if opened and re.match(rf"\\?{opened[1]}(?!\w)", rest):  # As in input("Password: ").
        return 0, 0
    # A command's output, a comparison, or an empty value before the next setting.
    is_empty = lead.endswith("= ") and re.match(_NEXT_NAME, rest)
    if is_empty or re.match("`[a-z]{2,} " if is_env else r"""=+(\s|["']?[\w.]*["']?([\s):]|$))""", rest):
        return 0, 0
    if (quoted := re.match(_QUOTED, rest)) and quoted.lastindex:
        start, end = quoted.span(quoted.lastindex)
        is_whole = re.match(r"""\\?["'`”’][,;.)/>]{0,2}(\s|$)""", rest[end:]) or end >= JUDGED_LENGTH - 1
        if is_whole or opened or not is_env:
            return start, end
    ends = [r"\s", f"[&;,]{_NEXT_NAME}", rf"\\[nr](?:{_NEXT_NAME}|\\n)", "</[a-z]+>"]
    if not (is_entry and is_env):
        ends.append(r"[^\x00-\u0dff]")  # Chinese and its like put no space after it.
    if before.endswith(("?", "&")):
        ends.append(r"&\w+=")
    if opened or before.endswith("\\n"):
        ends.append(rf"""\\[nr]|\\?{opened[1] if opened else '"'}(?!\w)""")
    if re.search(r"[(\[{][^)\]}]*$", before):
        ends.append(r"[)\]}](?![\w!@#$%^*])|[,;](?=\W|\w+:)")
    end = len(re.split("|".join(ends), rest, maxsplit=1)[0])
    if is_entry and is_env and end:  # An env file lets a value have spaces.
        return 0, run_end(rest, end, rf"(?: [a-z]{{3,}}){{3,}}(?=\r?\n|$)|(?: +(?!{_NOT_MORE})\S+)*")
    return 0, end - (not is_entry and rest[:end].endswith((*".,;:?",)))


def is_stand_in(text: str) -> bool:
    return bool(re.match(_STAND_IN, text[:JUDGED_LENGTH]))


def words(name: str) -> str:
    """A name of any style, in snake case."""
    return "_".join(re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+", name)).lower()
