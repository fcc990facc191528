"""What a prompt teaches: something that the person asks us to remember, or a standing rule in their words.

A wrong rule is followed in every session. So only unmistakable wording makes a rule here. Any other cue
is for the session's model to judge, which knows what the words were about.
"""

import re
from functools import lru_cache
from typing import NamedTuple

from ovmem.model import LEARNED, PINNED, SUGGESTED, Entry, MemoryType
from ovmem.text.patterns import Lazy
from ovmem.text.prose import Sentence, own_sentences

RULE_CHARS = 400
OBJECTION_CHARS = 160  # Most rules are given in a short reply to what the agent has just done.
LEAD_IN_WORDS = 3
SUGGESTION_CHARS = 16  # Fewer bytes, as in "I'd prefer that", say nothing by themselves.

# The table of cues. All of them match ``Sentence.plain``.
_FILLER = r"(?:(?:no|ok(?:ay)?|also|and|oh|btw|please|pls|bitte)[,\s]+){0,3}"
# How an agent works. With other verbs, "always" and "never" mostly say what a program is to do.
_WORK = (
    r"(?:use|run|ask|commit|push|force|merge|rebase|amend|squash|deploy|install|edit|touch|modify|write|test"
    r"|mock|import|indent|sign|reply|answer|prefer)\b(?! (?:out|into|up)\b)"
)
FROM_NOW_ON = (
    r"(?:from now on|going forward(?! with)|ab (?:jetzt|sofort)|von nun an|a partir de (?:ahora|agora)"
    r"|de ahora en adelante|désormais|dorénavant|à partir de maintenant|d'ora in poi|отныне|впредь)\b"
    r"|(?:以后|今后|从现在(?:起|开始))(?=.*(?:都|一律|统一|不要|别|必须))|今後は|これからは|앞으로는"
)
EVERYWHERE = (
    r"\b(?:in|for|across) (?:all|every|any)(?: of)?(?: my| our)? (?:project|repo)\w*\b(?! f(?:ile|older))"
    # Elsewhere the word is part of the rule, as in "never install packages globally".
    r"|(?:^|(?<=, )|(?<=th(?:is|at) )|(?<=remember )|(?<=applies ))globally\b"
    r"|(?:所有|任何|每个)的?(?:项目|仓库)"
)
# After "from now on", these start a description, as in "the button is blue". Or "going forward" is a motion.
_NO_ORDER = "the|an?|users?|and|or|to|der|die|das|es|el|la|le|les|il"
_UNMISTAKABLE = Lazy(
    rf"(?:^{_FILLER}|, (?=from))(?:{FROM_NOW_ON})(?!,? (?:{_NO_ORDER}) )"
    rf"|^{_FILLER}we use \S+(?: here, not|(?: here)?, never) (?!mind)"
    r"|^(?:永远|所有项目都)(?:不要|别)|^[^，]{0,12}一律"
)
_ORDER = Lazy(rf"^{_FILLER}(?:{EVERYWHERE})?[, ]*(?:always|never|don'?t ever) {_WORK}")
_HABIT = Lazy(rf"^{_FILLER}we (?:always|never) {_WORK}")  # As often it tells what the code does wrong.
_IN_PROJECT = Lazy(rf"\b(?:here|(?:this|our) (?:repo|project|codebase|team))\b|{EVERYWHERE}")
# An order's main clause has no such verb. With one, "never ask again" may be the name of a broken button.
_DESCRIBES = Lazy(
    r"^(?:(?!\b(?:when\w*|if|unless|that|what\w*|where|because|since|before|after|once|sure)\b).)*"
    r"\b(?:(?:is|are|was|were|does|has)(?:n'?t)?|gets?|means|fail(?:s|ed)|breaks|crash(?:es|ed)|ist|sind"
    r"|(?<!you )(?<!we )(?:should|must|will))\b|了\W*$"
)
_GENERAL = Lazy(  # A cue in a prompt of any length.
    rf"\b(?:{FROM_NOW_ON})|{EVERYWHERE}|\b(?:in future|future reference|next time|(?:every|each) time you"
    r"|when(?:ever)? you (?:write|add)|wherever|everywhere|prefer(?! th)|i'?d rather|(?<!\bi )remember"
    r"|keep in mind|note this|(?:the|this|a|our|house) rules?|i told you|how we do"
    r"|(?:i|we) (?:don'?t|do not) (?:want|like|use|do)|(?:can we|can you|let'?s) not"
    r"|nunca|siempre|sempre|jamais|toujours|niemals)\b"
    r"|(?:^|[,;-] |\b(?:and|please|i|we|you|should|must) )(?:always|never(?! mind))\b"
    r"|(?:^|[,;-] |\b(?:and|but|please|pls|no|can you) )(?:don'?t|do not|avoid|stop \w+ing)\b(?! know| worry)"
    r"|以后|下次|一律|不要|不许|禁止|必须|统一|规范|(?:^|，|你)别|всегда|никогда"
)
_OBJECTION = Lazy(  # A cue in a short one.
    r"\b(?:make sure|(?:we|you) (?:should|must)|must not|better to|if possible|our (?:convention|team)"
    r"|why (?:did|are) you|you (?:forgot|keep)|before (?:you )?(?:commit|push|merg)\w*"
    r"|in this (?:codebase|project|repo))\b|(?:^|[.,] )(?:keep(?! going)|(?:we|only|no,?) use)\b"
    r"|(?:^|, )we (?:don'?t (?!have|need)|\w+ (?:\S+ ){0,2}(?:with|here)\b)"
    r"|^(?:please )?use (?!the)|(?:^|, )use\b.*\b(?:instead|not)\b|我们.{0,4}用|应该|每次.*要"
)
_REFUSAL = Lazy(r"^(?:no,? )?(?:use|we)\b|\b(?:our|instead|should)\b|用")
_CHANGE = Lazy(  # It lifts a rule that it shares a word with.
    r"\b(?:any ?more|no longer|after all|changed my mind|scratch that|(?:we|i)(?:'ve)? switched"
    r"|(?:you (?:can|may)|feel free to|(?:is|are|it's) (?:fine|ok|okay|allowed))\b.*\b(?:now|again))\b"
    r"|\b(?:forget|drop|ignore|lift|remove)\b.*\b(?:rule|i said)\b|\b(?:back (?:on|to)|without asking)\b"
    rf"|\b(?:take back|nicht mehr)\b|{FROM_NOW_ON}|不再|改用|换成|(?:可以|不用).{{1,20}}了"
)
_PERMISSION = Lazy(  # It may lift any rule.
    r"\b(?:(?:no need|(?:don'?t|do not|no longer) (?:need|have)) to (?:ask|check with|wait for)|stop asking"
    r"|(?:you (?:can|may)|feel free to)\b.*\bwithout asking"
    r"|(?:no need to|you don'?t have to)\b.*\bany ?more)\b|不用再"
)
_ALLOWS = Lazy(r"\b(?:no need|(?:you|we) (?:can|may)|feel free)\b|^(?!.*(?:never|not|n'?t)\b).*\bwithout\b")
_TAKES_BACK = Lazy(r"\b(?:actually|kidding|scratch that|never ?mind|no wait)\b|算了")
_BAN = Lazy(r"\b(?:never|not|don'?t)\b|不要|别|禁止")
_BANNED_PROGRAM = Lazy(
    r"(?:\b(?:never|not|don'?t(?: ever)?)(?: use| run)? |(?:不要|别)用 ?)"
    r"`?(npm|pnpm|yarn|bun|pip|poetry|conda)`?(?: here| again)?(?:[.,;!，。]|$)"
)
_ONE_OFF = Lazy(
    r"\b(?:for now|right now|today|yet|here as well|this (?:time|once|one|pr|branch|task|session|file|case)"
    r"|(?:the )?(?:next|rest of) (?:hour|few|th))|这次|暂时|今天|先(?:不|别)"
)
# Words that may tie an order to the work at hand. After "we", "here" is the project.
_AT_HAND = Lazy(
    r"\b(?:there|above|below|th(?:is|ese)(?! (?:repo|project|codebase))|in \S+\.\w+|(?:i|you|we) just"
    r"|current(?:ly)?|(?<!from )now|moment|time being|mean(?:time|while)|temporar\w+|tonight|tomorrow"
    r"|until|till|while|during|(?:before|after) (?:the|\w+day)"
    r"|the (?:fix|change|patch|task|demo|refactor|rewrite|migration)"
    r"|(?:in|for|on) (?:the|my|your) "
    r"(?:new|next|first|(?:\S+ )?(?:test|pr|file|function|method|class|script|step)))\b"
    rf"|^(?!{_FILLER}we ).*\b(?:here|hier|aquí|aqui|ici|здесь)\b|这|此处|本次|当前|目前"
)
_REFERS_BACK = Lazy(r"\b(?:it|that|them|those|one)\b|那")
_SETS_A_TASK = Lazy(r"\w, (?:so|find|fix|change|update|delete|remove|add)\b")
# A further clause that is no part of the order: mostly a task, or a reason that holds only for one.
_GOES_ON = Lazy(
    rf"(?:[,;]| [-–—]) (?!(?:and |but )?(?:always|never|not|(?:we )?use|only|ever|please)\b|{EVERYWHERE})"
    r"| (?:so|which) "
)
_LIMITS = Lazy(
    r"\W*(?:just|only|at least|for|in|until|while|during|today|this (?:time|once)|that is|i mean)\b"
)
_EXPLAINS = Lazy(r"(?:it|they|because|otherwise|use|that goes)\b|.*\binstead\b|因为|不然|否则")
_QUESTION = Lazy(r"^(?!(?:can|could) (?:we|you) (?:not|stop|always)|why (?:did|are) you).*[?？吗]\W*$")

_POLITE = rf"{_FILLER}(?:(?:can|could|would|will) you (?:please )?)?"
_DICTATED = Lazy(
    rf"[\s\ufeff]*{_POLITE}(?:remember(?: th(?:is|at))?(?: please| for later)?(?: (?:{EVERYWHERE}))?"
    r"|merke? dir|recuerda|retiens|请?(?:帮我)?(?:记住|记一下|记下)|覚えておいて|запомни)\s*"
    r"(?:[:：]|(?<=\s)[-–—](?=\s))\s*(?=\S)",
    re.I,
)
_REQUEST = Lazy(
    rf"{_POLITE}(?:remember that (?=(?:i|we|my|our|the) |\S+(?: \S+)? (?:is|are|has|must|\w+s) \w)"
    r"|please remember (?:to (?=always|never)|that )?(?!to |wh|how|if)"
    r"|merke? dir,? (?:dass )?|recuerda que |retiens que "
    r"|запомни,? (?:что )?|(?:请你?|帮我)(?:记住|记一下)[，\s]*|记住[，\s]+)(?=\S.{2})"
)
_REQUEST_AFTER = Lazy(r"(?:please )?remember (?:that|this)[.!]*$|请?记住了?[。！]?$")
_PREFERENCE = Lazy(
    rf"^{_FILLER}(?:{_WORK}|always|never|don'?t|do not|avoid|i (?:like|prefer))|不要|一律|必须"
)


class Lesson(NamedTuple):
    text: str  # The person's own words.
    type: MemoryType = "preference"
    asked: bool = False  # They asked us to remember it.
    everywhere: bool = False  # It is meant for every project.


def to_remember(prompt: str) -> str | None:
    """What a prompt dictates, if it is nothing but "remember this:" and a text."""
    trigger = _DICTATED.match(prompt)
    return prompt[trigger.end() :] if trigger else None


def lessons(prompt: str) -> list[Lesson]:
    """The requests to remember in a prompt, and its unmistakable rules."""
    if dictated := to_remember(prompt):
        return [_requested(dictated, prompt[: -len(dictated)])]
    said, found = own_sentences(prompt), []
    opening = True  # No task has been set so far, of which "never ..." would be a requirement.
    for place, sentence in enumerate(said):
        if sentence.line > said[0].line and not opening:
            break  # What follows on other lines may have been pasted.
        if lesson := _request_at(said, place) or _rule_at(said, place, opening):
            found.append(lesson)
        elif not (found and sentence.text in found[-1].text):
            opening = opening and _leads_in(said, place)
    return found


@lru_cache(maxsize=1024)
def is_unmistakable(rule: str) -> bool:
    return any(lesson.type == "preference" for lesson in lessons(rule))


def is_guess(entry: Entry) -> bool:
    """Whether it is a suggestion, or a rule that version 0.2 guessed and the next briefing makes one."""
    is_unreviewed = LEARNED in entry.tags and PINNED not in entry.tags and entry.origin == "store"
    return SUGGESTED in entry.tags or (is_unreviewed and not is_unmistakable(entry.text))


def cued(prompt: str, *, refusal: bool = False) -> list[str]:
    """The other sentences that may give a rule. Less is needed in the reason for a ``refusal`` of a tool."""
    cues = [_GENERAL, _ORDER, _UNMISTAKABLE]
    if refusal or len(prompt) <= OBJECTION_CHARS:
        cues.append(_OBJECTION)
    if refusal:
        cues.append(_REFUSAL)
    return _matching(prompt, cues)


def lifting(prompt: str) -> list[str]:
    """The sentences that may take a rule back."""
    return _matching(prompt, [_CHANGE, _PERMISSION])


def permits(sentence: str) -> bool:
    """Whether it lets the agent off something, which may be a rule that it has no word in common with."""
    return bool(_PERMISSION.search(sentence.lower()))


def suggestion(prompt: str, *, refusal: bool = False) -> str:
    """The words to propose as a rule where no model can be asked, or ""."""
    text = " ".join(_matching(prompt, [_GENERAL, *[_OBJECTION] * refusal]))
    return text if SUGGESTION_CHARS <= len(text.encode(errors="replace")) <= RULE_CHARS else ""


def is_ban(rule: str) -> bool:
    return bool(_BAN.search(rule.lower()))


def forbidden(rule: str) -> list[str]:
    """The package managers that a rule bans outright, as "never npm" does. The model supplies all else."""
    return _BANNED_PROGRAM.findall(rule.lower())


def _matching(prompt: str, cues: list[re.Pattern[str]]) -> list[str]:
    said = [each for each in own_sentences(prompt) if any(cue.search(each.plain) for cue in cues)]
    taught = [lesson.text for lesson in lessons(prompt)] if said else []
    return [
        text
        for text, plain, _ in said
        if _is_lasting(plain) and not any(each in text or text in each for each in taught)
    ]


def _is_lasting(plain: str) -> bool:
    return not (_QUESTION.search(plain) or _ONE_OFF.search(plain))


def _leads_in(said: list[Sentence], place: int) -> bool:
    """Whether a sentence is like "Looks good." or "Ground rules:"."""
    _, plain, line = said[place]
    same_line = any(each.line == line for each in said[place + 1 : place + 2])
    return plain.endswith((":", "：")) or (
        same_line and len(plain.split()) < LEAD_IN_WORDS and len(plain) < 16
    )


def _rule_at(said: list[Sentence], place: int, opening: bool) -> Lesson | None:
    text, plain, line = said[place]
    order = opening and _ORDER.match(plain)
    if not order and (len(said) == 1 or _IN_PROJECT.search(plain)):
        order = _HABIT.match(plain)
    if not (_UNMISTAKABLE.search(plain) or (order and not _GOES_ON.search(plain, order.end()))):
        return None
    if _SETS_A_TASK.search(plain) or _REFERS_BACK.search(plain) or plain.endswith((":", "：")):
        return None
    # What lets the agent off something is for the model, which is told the rule that this may lift.
    if _DESCRIBES.search(plain) or _ALLOWS.search(plain) or permits(plain):
        return None
    if any(_TAKES_BACK.search(each.plain) for each in said[place + 1 :]):
        return None
    # Its limit may stand apart from it: in a heading such as "Rules for this PR:", or in "Just for now."
    remarks = [each.plain for each in said[:place] if each.plain.endswith((":", "："))]
    remarks += [each.plain for each in said[max(place - 1, 0) : place + 2] if _LIMITS.match(each.plain)]
    for after in said[place + 1 : place + 2]:
        if after.line == line and _EXPLAINS.match(after.plain) and not _QUESTION.search(after.plain):
            text, plain = f"{text} {after.text}", f"{plain} {after.plain}"
    if any(_AT_HAND.search(each) or _ONE_OFF.search(each) for each in (plain, *remarks)):
        return None
    if len(text) > RULE_CHARS or _QUESTION.search(said[place].plain):
        return None
    return Lesson(text, everywhere=bool(re.search(EVERYWHERE, plain)))


def _request_at(said: list[Sentence], place: int) -> Lesson | None:
    text, plain, _ = said[place]
    if place == 1 and _REQUEST_AFTER.match(plain) and _is_lasting(said[0].plain):
        return _requested(said[0].text, plain)
    if request := _REQUEST.match(plain):
        rest = text[request.end() :].rstrip("?") if " you " in request[0] else text[request.end() :]
        return _requested(rest, request[0]) if _is_lasting(rest.lower()) else None
    return None


def _requested(text: str, request: str) -> Lesson:
    start = text[:RULE_CHARS].lower()
    prefers = request.endswith(" to ") or any(
        cue.search(start) for cue in (_PREFERENCE, _UNMISTAKABLE, _HABIT)
    )
    everywhere = re.search(EVERYWHERE, f"{request.lower()} {start}")
    return Lesson(text, "preference" if prefers else "fact", asked=True, everywhere=bool(everywhere))
