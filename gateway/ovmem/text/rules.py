"""What a prompt teaches: something that the person asks us to remember, or a standing rule in their words.

A wrong rule is followed in every session, and a missed one is still in the history. So doubt means no.
"""

import re
from itertools import pairwise
from typing import NamedTuple

from ovmem.model import MemoryType
from ovmem.text import corrections, directives
from ovmem.text import rule_cues as cues
from ovmem.text.corrections import Setting
from ovmem.text.patterns import Lazy
from ovmem.text.prose import Sentence, sentences

MOST_RULES = 5  # A prompt with more is a document.
RULE_CHARS = 400
COMPANION_CHARS = 140
RUN_ON_CHARS = 160

_SCOPE = r"(?: (?:globally|(?:for|in|across) (?:all|every|any)(?: of)?(?: my)? (?:project|repo)s?))?"
_POLITE = r"(?:(?:ok(?:ay)?|also|and|oh|btw|please|pls|bitte|(?:can|could|would|will) you)[,\s]+){0,3}"
_DICTATED = Lazy(
    rf"[\s\ufeff]*{_POLITE}(?:remember(?: th(?:is|at))?(?: please| for later)?{_SCOPE}|merke? dir|recuerda"
    r"|retiens|请?(?:帮我)?(?:记住|记一下|记下)|覚えておいて|запомни)\s*(?:[:：]"
    r"|(?<=\s)[-–—](?=\s))\s*(?=\S)",
    re.I,
)
_ASKS = Lazy(
    rf"{_POLITE}(?:(?:remember|keep in mind(?= for later)|make a note|note for later)(?: for later"
    rf"| for next time)?{_SCOPE}(?:(?P<that> that)\s|[,:]\s|\s(?=(?:i|we|my|our|the) ))"
    r"|please remember (?:to )?(?!what|when|how|why|where|whether|if|who|that\b)"
    r"|merke? dir,? (?:bitte,? )?(?:dass )?|recuerda que |(?:retiens|souviens-toi) que |запомни,? (?:что )?"
    r"|(?:对了|另外)?[，,]?(?:(?:请你?|帮我|麻烦你?)(?:记住|记一下|记下)[，,：:\s]*"
    r"|(?:记住|记一下)[，,：:\s]+))",
    re.I,
)
_ASKS_AFTER = Lazy(
    r"(?:^|[,，]\s*)(?:please |so )?(?:remember (?:that|this)(?: please| for (?:later|next time))?"
    r"|请?记住了?|记一下)[.!。！]*$",
    re.I,
)
_ASKS_TO_FORGET = Lazy(
    rf"{_POLITE}(?:forget that \w|(?:forget(?: about)?|delete|drop|remove) (?:the|that|this|my|your)"
    r" (?:\S+ )?(?:rule|memory|preference)\b|请?(?:帮我)?(?:忘掉|忘记))",
    re.I,
)
_OPENS_A_STATEMENT = Lazy(r"(?:the|a|an|i|we|you|my|our|all|every|no|it|there|this|in|on|for|when|if)\b")
_FINITE = Lazy(r"is|are|has|have|must|should|can|can't|cannot|will|won't|doesn't|don't|only|\w+[^s']s")
_LOOKS_BACK = Lazy(r"\b(?:we|i|you) (?:had|did|saw|hit|\w+ed)\b|\blast (?:week|time|month)\b|^the time\b")
_STATES_A_FACT = Lazy(r"\b(?:is|are|lives?|runs?|listens?) (?:on|at|called|named)\b")
_CHANGE = Lazy(
    r"\b(?:now|any ?more|no longer|after all|again|switch(?:ed|ing)|moved|migrated|changed my mind"
    r"|scratch that)\b|现在|改用|换成|改成|不再|可以.{1,20}了"
)
_REFERS_BACK = Lazy(
    r"^(?:\S+ ){0,4}(?:them|they|these|those)\b|^(?:\S+ ){0,5}(?:that|it|this|so)(?: again| here)?\W*$"
    r"|这[样种么]|那[样种么]"
)
_LEANS_BACK = Lazy(
    r"^[^,.;]*\b(?:them|they|these|those|that|it|ours|mine|such|ones?)\b|^\W*(?:\S+ ){0,3}\S*$|这|那"
)
_MOVES_ON = Lazy(
    r"(?:now|then|next|also|and|anyway|ok|okay|thanks|let'?s|please|can|could|btw|another|one more)\b"
    r"|现在|然后|接下来|另外|还有|顺便|帮我|把|继续|先|再|谢"
)


class Lesson(NamedTuple):
    text: str  # The person's own words.
    type: MemoryType = "preference"
    asked: bool = False  # They asked us to remember it.
    everywhere: bool = False  # It is meant for every project.
    tentative: bool = False  # It tells of a change, and is a rule only if it overturns one.


def to_remember(prompt: str) -> str | None:
    """What a prompt dictates, if it is nothing but "remember this:" and a text."""
    trigger = _DICTATED.match(prompt)
    return prompt[trigger.end() :] if trigger else None


def lessons(prompt: str, setting: Setting | None = None) -> list[Lesson]:
    """With its ``setting``, a prompt can teach a rule that its wording alone does not show."""
    if dictated := to_remember(prompt):
        said = sentences(dictated)
        return [_requested(dictated, said, prompt[: -len(dictated)])]
    said = [sentence for sentence in sentences(prompt) if not _ASKS_TO_FORGET.match(sentence.text)]
    protest = directives.protest([sentence.plain for sentence in said])
    found: list[Lesson] = []
    place = taken = 0
    while place < len(said):
        lesson, end = _request_at(said, place, taken) or _rule_at(said, place, taken, protest)
        if lesson:
            found.append(lesson)
            taken = end
        place = end
    if setting and all(lesson.tentative for lesson in found) and corrections.is_rule(said, setting):
        return _corrected(said) or found
    return found if len(found) <= MOST_RULES else []


def _corrected(said: list[Sentence]) -> list[Lesson]:
    """The rule in a correction: its statements, without the complaint before and the next request after."""
    kept = [sentence for sentence in said if not directives.is_question(sentence.plain)]
    while len(kept) > 1 and _MOVES_ON.match(kept[-1].plain) and not corrections.may_state(kept[-1].plain):
        kept.pop()
    while len(kept) > 1 and corrections.only_reacts(kept[0].plain) and not _leans_back(_joined(kept[1:])):
        kept.pop(0)
    text = _quoted(kept)
    everywhere = any(cues.EVERYWHERE.search(sentence.plain) for sentence in said)
    return [Lesson(text, everywhere=everywhere)] if len(text) <= RULE_CHARS else []


def _quoted(said: list[Sentence]) -> str:
    """Dictation has no full stops, so a long sentence may still begin with its complaint."""
    text = directives.unfilled(_joined(said))
    while len(text) > RUN_ON_CHARS and (comma := text.find(", ", 0, RUN_ON_CHARS)) > 0:
        if not corrections.only_reacts(text[:comma].lower()) or _leans_back(text[comma + 2 :]):
            break
        text = directives.unfilled(text[comma + 2 :])
    return text


def _leans_back(text: str) -> bool:
    """Whether it cannot be understood without what came before."""
    return bool(_LEANS_BACK.search(text.lower()))


def _requested(text: str, said: list[Sentence], request: str) -> Lesson:
    plain = [sentence.plain for sentence in said]
    prefers = request.lower().endswith(" to ") or any(
        directives.is_directive(part) or directives.points(part) >= directives.RULE for part in plain[:2]
    )
    everywhere = any(cues.EVERYWHERE.search(part) for part in (request.lower(), *plain))
    return Lesson(text, "preference" if prefers else "fact", asked=True, everywhere=everywhere)


def _request_at(said: list[Sentence], place: int, taken: int) -> tuple[Lesson, int] | None:
    """A request to remember that this sentence makes, and the place after it."""
    text, plain, line = said[place]
    if after := _ASKS_AFTER.search(text):
        about = said[place] if after.start() else said[place - 1] if place > taken else None
        if about and not directives.is_question(about.plain):
            return _requested(text[: after.start()] or about.text, [about], ""), place + 1
    asks = _ASKS.match(text)
    if not asks:
        return None
    if "you" in asks[0].lower():
        text, plain = text.rstrip("?"), plain.rstrip("?")
    rest = Sentence(text[asks.end() :], plain[asks.end() :], line)
    if len(rest.plain) < 4 or directives.is_question(rest.plain) or directives.is_one_off(rest.plain):
        return None
    if asks[0].isascii() and "merk" not in asks[0].lower() and not _is_statement(rest.plain, asks):
        return None
    end = place + 1 + _goes_on(said, place)
    whole = [rest, *said[place + 1 : end]]
    return _requested(_joined(whole), whole, asks[0]), end


def _is_statement(plain: str, asks: re.Match[str]) -> bool:
    """Tells "(remember that) staging needs the VPN" from "(remember that) odd bug we had"."""
    clause = (directives.clauses(plain) or [""])[0]
    if _LOOKS_BACK.search(clause) and not re.match(r"(?:we|i) ", clause):
        return False
    if "please" in asks[0].lower():  # Nobody reminisces so politely.
        return True
    if directives.is_directive(clause) or (
        _OPENS_A_STATEMENT.match(clause) and (asks["that"] or clause[:4] != "the ")
    ):
        return True
    words = clause.split()
    return any(
        _FINITE.fullmatch(word) or (word in cues.VERBS and before.endswith("s"))
        for before, word in pairwise(words[:-1])
    )


def _rule_at(said: list[Sentence], place: int, taken: int, protest: int) -> tuple[Lesson | None, int]:
    """The rule that this sentence makes, with the neighbours that complete it, and the place after them."""
    plain = said[place].plain
    if directives.points(plain, protest=protest) < directives.RULE:
        tells = (
            _CHANGE.search(plain) and not directives.is_question(plain) and not directives.is_one_off(plain)
        )
        settles = re.search(
            r"\b(?:we|you can|you may|fine|ok|okay|allowed|any ?more)\b|我们|可以|不再", plain
        )
        if tells and settles and len(plain) <= RULE_CHARS:
            return Lesson(said[place].text, tentative=True), place + 1
        return None, place + 1
    start, end = place, place + 1
    if place > taken and said[place - 1].line == said[place].line:
        before = said[place - 1].plain
        forbids = directives.is_directive(before) and not directives.is_one_off(before)
        if len(before) <= COMPANION_CHARS and (forbids or _lacks_its_subject(plain)):
            start -= 1
    end += _goes_on(said, place)
    text = _quoted(said[start:end])
    if len(text) > RULE_CHARS or len(text.split()) < 2 * text.isascii():
        return None, end
    fact = (
        cues.FROM_NOW_ON.search(plain) and _STATES_A_FACT.search(plain) and not directives.is_directive(plain)
    )
    everywhere = any(cues.EVERYWHERE.search(sentence.plain) for sentence in said[start : end + 1])
    return Lesson(text, "fact" if fact else "preference", everywhere=everywhere), end


def _lacks_its_subject(plain: str) -> bool:
    return any(_REFERS_BACK.search(clause) for clause in directives.clauses(plain)[:1])


def _goes_on(said: list[Sentence], place: int) -> bool:
    """Whether the next sentence gives this one's reason, or what to do instead."""
    if place + 1 == len(said):
        return False
    _, plain, line = said[place + 1]
    if line != said[place].line or len(plain) > COMPANION_CHARS or _MOVES_ON.match(plain):
        return False
    if directives.is_question(plain) or directives.is_one_off(plain):
        return False
    if directives.is_complaint(plain) and not cues.EVERYWHERE.search(plain):
        return False
    if re.match(r"always|never|don'?t|do not", plain) and re.match(r"always|never", said[place].plain):
        return False  # A rule of its own, which can be retired by itself.
    verb = directives.first_word((directives.clauses(plain) or [""])[0])
    return verb not in cues.VERBS or verb in ("use", "prefer", "ask") or "instead" in plain


def _joined(said: list[Sentence]) -> str:
    return re.sub(r"(?<=[。！？]) ", "", " ".join(sentence.text for sentence in said))
