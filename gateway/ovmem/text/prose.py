"""The sentences of a prompt that its writer speaks in their own voice, without what they pasted or report."""

import re
from typing import NamedTuple

from ovmem.text.patterns import Lazy

MOST_CHARS = 1_500  # More prose than this, or more lines, cannot be told from a pasted document.
MOST_LINES = 14
QUOTED = "\ue000"  # Stands for each character of a quotation or of inline code.

_PASTE_TAG = r"pasted[\w-]*|document|file|code|log|output|context|quote|diff|ide_\w+"
_BLOCK = Lazy(
    rf"<({_PASTE_TAG})(?:\s[^<>]{{0,200}})?>.*?(?:</\1\b[^<>]{{0,200}}>|\Z)|(```|~~~|\"\"\").*?(?:\2|\Z)",
    re.I | re.S,
)
_LINE = Lazy(r"[^\r\n]+")
_OUTPUT = Lazy(
    r"\t| {2,}(?![-*•] )|\s*(?:[>$|+@{}\[<]|//|/\*|--|#(?!#* )|\d[\d:/.-]{4}|npm (?:WARN|ERR|warn|error)"
    r"|(?:[A-Z]{4,}(?<!NEVER)(?<!ALWAYS)(?<!IMPORTANT)(?<!RULE)(?<!STOP)(?<!DONT)(?<!PLEASE)|E)(?::|\s{2})"
    r"|(?:WARN|INFO|DEBUG|ERROR|FATAL)|[\w./\\-]{1,80}:\d+"
    r"|(?i:[\w.]{0,60}(?:error|warning|exception|fatal|hint|help|note|detail|remote|panic)(?:\[\w+\])?:))"
)
_DOCUMENT = Lazy(r"\s*(?:#{1,6} |-{3,}\s*$|(?:From|Subject|To): |(?:Hi|Hello|Dear) (?:all|team)\b)")
_QUOTATION = Lazy(
    r"`[^`]{1,300}`|\"[^\"]{1,400}\"|“[^”]{1,400}”|「[^」]{1,400}」|«[^»]{1,400}»|(?<!\w)'[^']{1,400}'(?!\w)"
)
_SENTENCE = Lazy(r".+?(?:(?<!e\.g)(?<!i\.e)(?<!\bvs)(?<! \.)[.!?]+(?=\s|$)|[。！？]+|$)")
_BULLET = Lazy(r"\s*(?:[-*•]|\d{1,2}[.)])\s+")
_POLISHED = Lazy(r"[A-Z][a-z]+ .{20,}\.\s*")
_INTRODUCES_RULES = Lazy(
    r"rules|conventions|things|from now on|going forward|remember|规[矩则范]|以后|记住", re.I
)
# From here on the words are someone else's, or text to be worked on.
_HANDS_OVER = Lazy(
    r"^(?:(?!\b(?:i|you|u)\b).){0,60}\b(?:says|said|wrote|writes|told (?:me|us)|tells (?:me|us)|suggests"
    rf"|recommends|claims|insists)\b(?! (?:{QUOTED}+[.,]|on it\b))(?<!writes(?= (?:in)?to\b))"
    rf"|\b(?:says|said|wrote|reads):"
    r"|\b(?:according to|(?:that|which) says|(?<!before )(?<!stop )(?<!without )saying|as follows"
    r"|the following)\b|^you(?: are|'re) an? |^act as\b|^(?:please |can you )?(?:translate|summari[sz]e"
    r"|proofread|rephrase|reword|draft)\b|^(?:please |can you )?(?:write|add|put|append|review|read|check"
    r"|explain|from|here(?:'?s| is| are)|this is|got|found)\b[^:]{0,80}:(?:\s|$)"
    r"|^(?:review|read|explain|what do you (?:think|make) of) th(?:is|ese)\W*$"
    r"|\b(?:message|comment|e-?mail|review|ticket|feedback|slack|readme|docs?|wiki"
    r"|prompt)(?: from [\w ]{1,30})?:|(?<![我你来再])(?<!我都)说(?![明话一下过了])|写着|写道|提到|翻译|润色"
    r"|如下|^你是一"
)


class Sentence(NamedTuple):
    text: str  # As it was typed.
    plain: str  # In lower case, with quotations blanked.
    line: int


def sentences(prompt: str) -> list[Sentence]:
    found: list[Sentence] = []
    for number, line in enumerate(_typed_lines(prompt)):
        blanked = _QUOTATION.sub(lambda quoted: QUOTED * len(quoted[0]), line).replace("’", "'")
        for match in _SENTENCE.finditer(blanked):
            plain = match[0].strip().lower()
            if _HANDS_OVER.search(plain):
                return found
            if plain:
                found.append(Sentence(line[match.start() : match.end()].strip(), plain, number))
    return found


def _typed_lines(prompt: str) -> list[str]:
    lines: list[str] = []
    chars, output_at = 0, []
    for match in _LINE.finditer(_BLOCK.sub("\n>\n", prompt.lstrip("\ufeff "))):
        line = match[0]
        if _OUTPUT.match(line) and not _DOCUMENT.match(line):
            output_at.append(len(lines))
        elif _DOCUMENT.match(line) or (
            lines and _introduces_a_paste(lines[-1]) and not output_at and line.strip()
        ):
            break
        elif line.strip():
            lines.append(line[bullet.end() :] if (bullet := _BULLET.match(line)) else line)
            chars += len(line)
            if chars > MOST_CHARS or len(lines) > MOST_LINES:
                return []
    if output_at:  # Not every line of a log looks like one.
        lines = lines[: min(output_at[0], 1)] + lines[output_at[-1] :][-1:]
    if any(line[0].islower() or line[0] >= "\u4e00" for line in lines):  # They type without ceremony.
        return [line for line in lines if not _POLISHED.fullmatch(line)]
    return lines


def _introduces_a_paste(line: str) -> bool:
    return line.rstrip().endswith((":", "：")) and not _INTRODUCES_RULES.search(line)
