"""The sentences of a prompt that its writer speaks in their own voice, without what they pasted or report."""

from typing import NamedTuple

from ovmem.text.patterns import Lazy
from ovmem.text.sentences import sentence_spans

MOST_CHARS = 1_500  # More prose than this, or more lines, cannot be told from a pasted document.
MOST_LINES = 14
QUOTED = "\ue000"  # Stands for each character of a quotation or of inline code.

_BLOCK = Lazy(
    r"(?ms)(?:^|(?=<pasted))<([\w-]{1,40})(?:\s[^<>]{0,200})?>.*?(?:</\1>|\Z)"
    r"|(?:[:：]\s{0,4})?(```|~~~|\"\"\").*?(?:\2|\Z)"
)
_OUTPUT = Lazy(r"\t| {2,}(?![-*•] )|\s*(?:[>$|+@{}\[<#]|//|\d[\d:/.-]{4}|(?i:\S*(?:error|warn)\w*[: ]))")
_DOCUMENT = Lazy(r"\s*(?:#{1,6} |-{3,}\s*$|/[\w:-]+(?:\s|$))")  # A heading, a rule or a slash command.
_BULLET = Lazy(r"\s*(?:[-*•]|\d{1,2}[.)])\s+")
_QUOTATION = Lazy(
    r"`[^`]{1,300}`|\"[^\"]{1,400}\"|“[^”]{1,400}”|「[^」]{1,400}」|«[^»]{1,400}»|(?<!\w)'[^']{1,400}'(?!\w)"
)
# From here on the words are someone else's, or text to be worked on.
_HANDS_OVER = Lazy(
    r"(?<!\bi )(?<!\byou )\b(?:says|said|wrote|told (?:me|us))\b|\baccording to\b|\bthe following\b"
    r"|^(?:translate|summari[sz]e|proofread|rephrase|you are an?)\b|(?<![我你再])说(?![明话过了])|翻译|如下"
    r"|^(?!.*(?:rules|conventions|from now on|remember|规[矩则范]|以后|记住)).*[:：]$"
)


class Sentence(NamedTuple):
    text: str  # As it was typed.
    plain: str  # In lower case, with quotations blanked.
    line: int  # Pasted lines are counted too.


def own_sentences(prompt: str) -> list[Sentence]:
    found: list[Sentence] = []
    for number, line in _typed_lines(prompt):
        blanked = _QUOTATION.sub(lambda quoted: QUOTED * len(quoted[0]), line).replace("’", "'")
        for start, end in sentence_spans(blanked):
            if _HANDS_OVER.search(plain := blanked[start:end].lower()):
                return found
            found.append(Sentence(line[start:end], plain, number))
    return found


def _typed_lines(prompt: str) -> list[tuple[int, str]]:
    lines: list[tuple[int, str]] = []
    text, chars = _BLOCK.sub("\n", prompt.lstrip("\ufeff ")), 0
    for number, line in enumerate(filter(str.strip, text.splitlines())):
        if _DOCUMENT.match(line):
            break
        if not _OUTPUT.match(line):
            lines.append((number, line[bullet.end() :] if (bullet := _BULLET.match(line)) else line))
            chars += len(line)
            if chars > MOST_CHARS or len(lines) > MOST_LINES:
                return []
    return lines
