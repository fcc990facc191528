"""Finds a rule that has no telltale wording, from the shape of its whole exchange.

Such a rule points at something that the assistant did, says how things are in general, and gives a reason.
The assistant then gives way, and does the work again. No one of these is enough: news is general too, and a
slip is also put right. So a logistic model weighs them. The reply is only evidence, and is never quoted.
"""

from typing import NamedTuple

from ovmem.text import directives, fitted_corrections
from ovmem.text import rule_cues as cues
from ovmem.text.patterns import Lazy
from ovmem.text.prose import Sentence

MOST_CHARS = 600  # More than this is a brief for a task.
REPLY_CHARS = 500
OPENING_CHARS = 120

_YOU = r"(?:you|u)"
_PAST = (
    r"(?:\w{2,}[^e\W]ed|was|were|had|did|didn'?t|went|put|left|made|wrote|written|ran|took|sent|got|gave|said"
    r"|told|broke|built|forgot|came|met|saw|set|lost|chose|threw|kept)"
)
# In the prompt's first two clauses.
_OPENING = {
    "your work": Lazy(
        rf"(?<!can )(?<!could )(?<!would )(?<!thank )\b{_YOU}(?:'ve| have| just| are"
        rf"|'re)? (?:{_PAST}|\w+ing)\b"
        r"|\b(?:your|ur)\b|你|刚才"
    ),
    "points": Lazy(
        r"^(?:that'?s?|those|these|this|there'?s?|theres)\b|\b(?:in|on) (?:there"
        r"|that)\b|\bthe new\b|这个|那个"
        r"|\bi (?:see|saw|notice|noticed)\b"
    ),
    "objects": Lazy(r"\bagain\b|\?\?|^why\b|\b(?:has|have|with) no\b|\btoo \w|又|啊|太|没"),
    "news": Lazy(
        rf"^(?:(?:the|our|my) )?(?!{_YOU}\b|i\b|that|this|it\b)(?:\w+ ){{1,2}}(?:has |have )?{_PAST}\b"
        r"|^(?:\w+ ){1,3}(?:wants?|would like)\b"
    ),
}
# Anywhere in the prompt.
_PROMPT = {
    "craft": cues.CRAFT,
    "symptom": cues.SYMPTOM,
    "product": cues.PRODUCT,
    "we": Lazy(rf"\bwe (?!{_PAST}\b|have|are|need)|\bours\b|\b(?:with|by|for) us\b|我们|咱们"),
    "ours": Lazy(
        r"\b(?:in|into|for|across|of) (?:this|our|my|mine)\b(?! (?:one|pr|change|case|machine))"
        r"|\b(?:around|in) here\b|\bhere[,;.]"
    ),
    "liking": Lazy(
        r"\bi(?:'d| would| do|'?m| am)?(?: really| much)? (?:rather|sooner|prefer|expect|like(?! to| it)|hate"
        r"|don'?t (?:like|love|want)|can'?t (?:stand|read)|sick|tired|happier|find|get on"
        r"|want to (?:hear|know|be))\b|\bfor me\b|\b(?:helps?|annoys?) me\b"
    ),
    "order": Lazy(r"\b(?:before|first(?! \w)|(?:ask|tell|with) me|approval|unless|without)\b|先|之前"),
    "contrast": Lazy(r"\b(?:not|no|don'?t|dont|doesn'?t|out of|instead|only)\b|不|别|只"),
    "aside": Lazy(r"\b(?:fyi|btw|by the way|for (?:your information|what it)|heads up|just so you)\b|提醒"),
    "changed": Lazy(
        r"\b(?:now|moved|switched|any ?more|no longer|starting|yesterday|last (?:week|night)|used to)\b"
        r"|换了|变成|改成"
    ),
    "figures": Lazy(r"\d|\b(?:\w+day|hours?|minutes?|nights?|months?|weeks?|days)\b"),
    "malfunction": Lazy(
        r"\b(?:fail\w*|crash\w*|broke\w*|errors? (?:is|comes|on)|returns|throws|flaky|race|bug|duplicates?"
        r"|does(?:n'?t| not) work|works but)\b|报错|坏了|有问题|不来"
    ),
    "meant": Lazy(r"\b(?:meant?|wrong|the other|forgot|missed|typo|back|i asked|i wanted|but it)\b|不是|漏"),
}
# In the first words of the reply.
_REPLY_OPENS = {
    "gives way": Lazy(
        r"^\W*(?:understood|got it|noted|will do|makes sense|of course|certainly|agreed|(?:that'?s "
        r"|that is )?"
        r"fair|good (?:point|call))\b|^(?:明白|好的|了解|收到)"
    ),
    "apologises": Lazy(
        r"\b(?:sorry|apolog\w+|you(?:'re| are) (?:\w+ )?right|my (?:mistake|fault))|抱歉|对不起|说得对"
    ),
    "redoes": Lazy(
        r"\b(?:re(?:writ|wrot|word|plac|mov|nam|vert|stor|work|dr[ae]w|did|don|generat)\w*|moved"
        r"|changed|amended"
        r"|converted|switched|split|corrected|undid|gone|now|instead)\b|\b(?:taken|took) \w+ out"
        r"|改|换|挪|还原|重写|拆|去掉"
    ),
}
_REPLY = {
    "promises": Lazy(
        r"\b(?:from (?:now|here) on|going forward|in (?:the )?future|next time|won'?t .{1,40} again"
        r"|i(?:'ll| will) (?:always|never|ask|keep|stick|leave|tell|check|stop|use"
        r"|remember))\b|以后|今后|下次"
    ),
    "sweeps": Lazy(
        r"\b(?:(?:the|two|three|four|five|one|no) (?:\w+ )?others?|the rest of|(?:one|two|three|four) more"
        r"|elsewhere|throughout|older|searched|(?:went|gone|looked) through|all (?:three|four|five))\b"
        r"|其他|另外|也一起|还有.{1,3}处|搜了|之前的"
    ),
    "for now": Lazy(
        r"\b(?:for now|for the (?:moment|rest)|temporar\w+|this (?:time|once)|as you asked|until)\b|暂时|临时"
    ),
    "explains": Lazy(r"\b(?:cause[ds]?|because|explains|turns? out|the (?:problem|reason|bug))\b|原因|因为"),
}
_OPENS_IN_GENERAL = Lazy(
    r"(?:an?|all|any\w*|every\w*|each|no|nothing|never|always|only|(?:what|who)ever|ours?|one|we"
    r"|they (?:get|go|carry|come|belong|stay)|(?:when|before|after) (?:you|u|we)|you (?:ask|check"
    r"|tell|stick|stay)|(?:for|with|by|to|in) (?:us|our|\w+s))\b(?!')"
)
_WHATEVER = Lazy(r"\b(?:any|every|no)(?:thing|where)\b|\b(?:what|who|when|wher)ever\b|\b(?:stuff|things)\b")
_THIS_CASE = Lazy(
    r"^\S+ \w+ (?:it|this|that)\W*$|\b(?:already|still|sometimes|now)\b"
    r"|(?<!\bin )\bthis\b(?! (?:repo|project|code))"
)
_CHINESE = Lazy("[\u4e00-\u9fff]")
_CHINESE_CASE = Lazy("[了这那吧]|不来|[加写改换做]个|一下|试试")
_CHINESE_ORDER = Lazy("[加写改换做](?:一?个|一?下)|试试|吧")
_IN_THE_PAST = Lazy(rf"(?<!\bis )(?<!\bare )(?<!\bbe )(?<!\bget )(?<!\bgets )\b{_PAST}\b")
_DEFINITE = Lazy(r"\b(?:the|it|its|it's|that|this)\b")
_HOLDS = Lazy(
    r"\b(?:go(?:es)?|gets?|comes?|stays?|lives?|belongs?|needs?|carry|carries|takes?|means|must"
    r"|should|ha(?:s|ve)"
    r" to|(?:is|are) (?:\w+ed|for)|are)\b|走|用|得|默认|保持|就"
)
_POLITE_REQUEST = Lazy(r"(?:please|(?:can|could|would|will) (?:you|u|we|the)|might|i should like)\b|帮我")


class Setting(NamedTuple):
    """What surrounded a prompt."""

    reply: str = ""
    follows_work: bool = True  # It is not the first of its session.


def is_rule(said: list[Sentence], setting: Setting) -> bool:
    return may_be_rule(said) and _odds(said, setting) >= fitted_corrections.THRESHOLD


def may_be_rule(said: list[Sentence]) -> bool:
    """Whatever else speaks for it, it must say something that goes beyond the case at hand."""
    if (
        not is_weighable(said)
        or directives.protest([sentence.plain for sentence in said]) == directives.SETS_A_TASK
    ):
        return False
    return any(map(may_state, _stated(said)))


def may_state(plain: str) -> bool:
    """Whether it has a general clause, or says what its writer likes."""
    return any(map(is_general, directives.clauses(plain))) or bool(_PROMPT["liking"].search(plain))


def only_reacts(plain: str) -> bool:
    """Whether it points at what was done, and says nothing of what should be."""
    parts = directives.clauses(plain)
    reacts = directives.is_complaint(plain) or any(
        _OPENING[name].search(part) for name in ("your work", "points") for part in parts[:1]
    )
    return reacts and not (may_state(plain) or directives.is_directive(plain))


def is_weighable(said: list[Sentence]) -> bool:
    """It has several clauses, and no time limit."""
    plain = [sentence.plain for sentence in said]
    return (
        sum(map(len, plain)) <= MOST_CHARS
        and not any(map(directives.is_one_off, plain[-2:]))
        and sum(len(directives.clauses(sentence)) for sentence in plain) > 1
    )


def _odds(said: list[Sentence], setting: Setting) -> float:
    """The log odds of a rule."""
    return sum(fitted_corrections.WEIGHTS[name] * value for name, value in signals(said, setting).items())


def _stated(said: list[Sentence]) -> list[str]:
    """The clauses that are no part of a question."""
    statements = (sentence.plain for sentence in said if not directives.is_question(sentence.plain))
    return [clause for statement in statements for clause in directives.clauses(statement)]


def signals(said: list[Sentence], setting: Setting) -> dict[str, float]:
    plain = [sentence.plain for sentence in said]
    whole, reply = " ".join(plain), setting.reply[:REPLY_CHARS].lower().replace("’", "'")
    parts, stated = [clause for sentence in plain for clause in directives.clauses(sentence)], _stated(said)
    later = [part for part in stated if part != parts[0]]
    general = [part for part in later if is_general(part)]
    words = sum(len(part.split()) for part in later)
    found = {
        "bias": 1,
        "unanswered": not reply,
        "first": not setting.follows_work,
        "reproach": any(map(directives.is_complaint, plain)),
        "asks": directives.is_question(plain[-1]),
        "requests": any(_POLITE_REQUEST.match(sentence) for sentence in plain),
        "orders this": any(map(_is_particular_order, stated)),
        "clauses": min(len(parts) - 2, 3) / 3,
        "general": min(len(general), 2) / 2,
        "holds": any(_HOLDS.search(part) for part in general),
        "whatever": any(_WHATEVER.search(part) for part in general),
        "prescribes": max(map(directives.form, stated), default=0) / 2,
        "definite": min(4 * sum(len(_DEFINITE.findall(part)) for part in later) / (words + 2), 1),
        **{name: any(map(cue.search, parts[:2])) for name, cue in _OPENING.items()},
        **{name: bool(cue.search(whole)) for name, cue in _PROMPT.items()},
        **{name: bool(cue.search(reply[:OPENING_CHARS])) for name, cue in _REPLY_OPENS.items()},
        **{name: bool(cue.search(reply)) for name, cue in _REPLY.items()},
    }
    reacts = any(found[name] for name in ("reproach", "your work", "points", "objects"))
    found["generalises"] = reacts and any(_HOLDS.search(part) or directives.form(part) for part in general)
    found["unprovoked"] = not (reacts or found["liking"])
    return {name: float(value) for name, value in found.items()}


def is_general(clause: str) -> bool:
    """Whether it is about a kind of thing, in the present tense, and tells of no fault."""
    if _CHINESE.search(clause):
        return len(clause) > 4 and not _CHINESE_CASE.search(clause) and not cues.SYMPTOM.search(clause)
    if _WHATEVER.search(clause) and _HOLDS.search(clause):
        return True
    words = clause.split()
    start = " ".join(words[:5])
    if len(words) < 3 or _IN_THE_PAST.search(start) or _THIS_CASE.search(clause) or cues.HEDGE.search(clause):
        return False
    if _OPENS_IN_GENERAL.match(clause):
        return True
    return not (
        directives.first_word(clause) in cues.PARTICULAR
        or _is_particular_order(clause)
        or cues.SYMPTOM.search(start)
    )


def _is_particular_order(clause: str) -> bool:
    """Tells "move it" and "fix the docs" from "name things plainly"."""
    first, second, *_ = [*clause.rstrip(".!").split(), "", ""]
    if second in ("it", "that", "this", "the", "them", "those"):
        return first not in cues.PARTICULAR and not first.endswith(("s", "ed"))
    return (first in cues.VERBS and second in ("a", "an", "")) or bool(_CHINESE_ORDER.search(clause))
