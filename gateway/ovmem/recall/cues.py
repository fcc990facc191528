"""Turns of phrase, in English and Chinese, that say what kind of prompt or memory this is.

Those of other languages are in ``phrases``.
"""

import datetime as dt
import re
from collections.abc import Callable, Iterable

import re2

from ovmem.recall.phrases import Phrase, says, without
from ovmem.text.languages import asked_terms, other_language
from ovmem.text.patterns import Lazy
from ovmem.text.terms import PIECE, PIECE_WORDS, START, everyday_terms, is_cjk, query_terms

SHORT_CHARS = 120  # A longer prompt is neither vague nor small talk.
VAGUE_WORDS = 4.5  # A prompt with more telling words can be searched by itself.

_MONTHS = "january february march april may june july august september october november december".split()  # noqa: SIM905
_MONTH = Lazy(
    rf"(?:\b(?P<before>\d\d?)(?:st|nd|rd|th)? (?:of )?)?\b(?P<name>{'|'.join(_MONTHS)})\b"
    r"(?: (?P<after>\d\d?)(?:st|nd|rd|th)?\b)?(?:,? (?P<year>\d{4})\b)?",
    re.IGNORECASE,
)
_NUMERIC = Lazy(r"(?<!\d)(?:(?P<year>\d{4})(?:-|\s?年\s?))?(?P<month>\d\d?)(?:\s?月|(?(year)-\d\d|(?!)))")
_DAYS_BACK: tuple[tuple[re.Pattern[str], Phrase, int], ...] = (
    (Lazy(r"(?i)\btoday\b|\bthis morning\b|今天"), "today", 1),
    (Lazy(r"(?i)\byesterday\b|\blast night\b|昨天"), "yesterday", 2),
    (Lazy(r"(?i)\b(?:last|this) week\b|\brecently\b|上周|这周|本周|最近"), "lately", 14),
)
_PAST = Lazy(
    r"(?i)\b(?:yesterday|earlier|previously|recently|ago|(?:last|previous) (?:time|session|night|week|month)"
    r"|(?:did|were|was|have|had) (?:we|i|you)|left off)\b|昨天|前天|上次|上回|上周|之前|最近"
)
_RECURRENCE = Lazy(
    r"(?i)\b(?:before|earlier|previously|familiar|remember|remind|recall|usual|already"
    r"|(?:last|that|other) time|back then|same (?:\w+ )?(?:as|thing|again)|(?:that|this|it) keeps? \w+ing"
    r"|a bell|d[eé]j[aà] vu|not again|again\?|(?:did|have|had|were|was)n.?t (?:we|i|there|this|that)"
    r"|(?:did|have|had) (?:we|i))(?!\w)"
    r"|以前|之前|上次|上回|那次|当时|当初|记得|眼熟|来着|老问题|[试到见碰修做]过|又"
)
_QUESTION = Lazy(
    r"(?i)[?？]|^\W*(?:(?:h+m+|so|and|but|ok|okay|wait|oh|well)\W+)?(?:what|why|how|where|which|who|when|is|are|was|were|does|did|will|would|should"
    r"|any)(?:.?s|n.?t)?\b|[吗呢啥咋哪]|什么|怎么|是不是|有没有|能不能|多少"
)
_POINTER = Lazy(r"(?i)\b(?:this|that|these|those|there|why|any)\b|[这那它]|为什么|为啥")
_REQUEST = Lazy(r"(?i)\W*(?:can|could|would|will) (?:you|u)\b")
_YOU = Lazy(
    r"(?i)\b(?:did|have|are|were|do)(?:n.?t)? (?:you|u)\b|\b(?:you|u) just\b"
    r"|^\W*(?:did|do|does|is|are|has|have) (?:it|that|they|everything|(?:all )?the \w+) (?:all |still )?"
    r"(?:pass\w*|fail\w*|work\w*|succeed\w*|finish\w*|done|green)(?: now| yet)?\W*$"
    r"|你刚|刚才|你.{0,12}了[吗没]"
)
_ELSEWHEN = Lazy(
    r"(?i)\b(?:why|how|when|where|know|ever|yesterday|ago|last (?:week|month|session))\b|为什么|怎么|昨天"
)
_RESUME = Lazy(
    r"(?i)\b(?:where (?:were|was|are) (?:we|i)|(?:left|leave) off|pick (?:it |this |things )?up|catch me up"
    r"|what(?:.?s| is| was) (?:still )?(?:left|remaining|next|open)|unfinished"
    r"|(?:were|was) (?:we|i) (?:doing|working)|carry on|continue (?:from|where|with))\b"
    r"|做到哪|到哪了|接着[做干昨上]|继续[昨上之]|还剩|没做完"
)
_TASK = Lazy(
    r"(?i)\W*(?:(?:please|can you|could you|let.?s|now) )*"
    r"(?:add|write|create|build|implement|make|set up|rename|refactor|change|update|remove)\b"
    r"|(?:请|帮我|给.{1,8}?)?(?:加|写|建|改|做|新增|新建|实现|创建|添加)"
)
_TEXTBOOK = Lazy(
    r"(?i)\b(?:differen(?:ce|t from)|vs|versus|compared?|pros and cons|in general|explain|syntax|example"
    r"|what(?: is|.?s) an?|does \w+ (?:support|have)|(?:better|faster) than)\b"
    r"|区别|对比|优缺点|原理|是什么|什么是|语法"
)
_OURS = Lazy(r"(?i)\b(?:we|our|us|my)\b|我们|咱们")
_TASTE = Lazy(r"(?i)\b(?:prefer\w*|favou?rite|do i (?:like|want))\b|偏好|喜欢|习惯")
# These two run on every candidate, where RE2 is several times faster.
_CHANGE = re2.compile(
    r"(?i)\b(?:(?:moved|switched|migrated|changed|upgraded|ported|renamed|went back|reverted"
    r"|raised|lowered|increased|reduced|bumped|cut|extended|shortened)\b[^.\n]{0,60}?\b(?:to|from|off)"
    r"|replace[sd]?|supersede[sd]|no longer|any ?more|instead of|in favou?r of|from now on|formerly|used to"
    r"|deprecated|obsolete|retired|abandoned|lifted|decommissioned|gave up|stopped using|got rid of"
    r"|(?:was|were|is|are|been|we) (?:removed|dropped|deleted|gone|left|closed|disabled|shut down))\b"
    r"|改用|改为|改成|改到|改走|换成|换到|换用|换掉|迁到|迁移到|切换到|切到|不再|取代|替代|替换|弃用|废弃"
    r"|停用|下线|作废|放弃|(?:调整|提高|提升|降低|缩短|延长|放宽|收紧|升级|调|降|提)[到为至]"
)
_NOW = re2.compile(
    r"(?i)\b(?:now|nowadays|these days|the old|previous\w*|unlike)\b|现在|目前|以前|原来|原先|之前|旧"
)
_CORRECTION = Lazy(
    r"(?i)\W*(?:no(?:pe)?[,.!]|actually\b|correction\b|update:|that.?s (?:wrong|outdated)|不对|不是)"
)
_MOVING_ON = Lazy(r"(?i)(?:^|[.,!?]|\b(?:and|ok|okay))\s*(?:now\b|现在)|\b(?:for|right) now\b")
CHANGE_WORDS = "moved switched migrated upgraded replaces longer anymore"


def period(prompt: str, today: dt.date) -> re.Pattern[str] | None:
    """A pattern for the dates that a prompt names."""
    for match in _MONTH.finditer(prompt):
        if match["name"].lower() != "may" or any(match.group("before", "after", "year")):
            return _month(match["year"], _MONTHS.index(match["name"].lower()) + 1)
    if numeric := _NUMERIC.search(prompt):
        return _month(numeric["year"], int(numeric["month"]))
    for cue, phrase, days in _DAYS_BACK:
        if cue.search(prompt) or says(prompt, phrase):
            return re.compile("|".join(str(today - dt.timedelta(n)) for n in range(days + 1)))
    return None


def asks_about_the_past(prompt: str) -> bool:
    past = _PAST.search(prompt) or says(prompt, "yesterday", "lately", "before")
    return bool(past) and not asks_about_this_session(prompt)


def leans_on_earlier_turns(prompt: str) -> bool:
    """Whether a prompt asks about something that it only points at, as "didn't we hit this before?" does."""
    if len(prompt) > SHORT_CHARS or _length(prompt) > VAGUE_WORDS or asks_about_this_session(prompt):
        return False
    points = _QUESTION.search(prompt) and _POINTER.search(prompt) and not _REQUEST.match(prompt)
    return bool(points) or asks_whether_it_recurs(prompt)


def needs_no_past(prompt: str) -> bool:
    """Small talk, a bare order such as "commit this", or a question about the work at hand."""
    if len(prompt) > SHORT_CHARS:
        return False
    bare = _length(prompt) <= 1 and not (asks_a_question(prompt) or asks_whether_it_recurs(prompt))
    return bare or only_thanks(prompt) or asks_about_this_session(prompt)


def only_thanks(prompt: str) -> bool:
    """Thanks in another language, with a word or two. Which of its words are everyday ones is not known."""
    return says(prompt, "thanks") and _length(prompt) <= 2 and not asks_a_question(prompt)


def asks_about_this_session(prompt: str) -> bool:
    """As "did you run the tests?" does, and "why did you pick Redis?" does not."""
    return bool(_YOU.search(prompt)) and not (_RECURRENCE.search(prompt) or _ELSEWHEN.search(prompt))


def asks_whether_it_recurs(prompt: str) -> bool:
    return bool(_RECURRENCE.search(prompt)) or says(prompt, "before")


def asks_a_question(prompt: str) -> bool:
    return bool(_QUESTION.search(prompt)) or says(prompt, "question")


def asks_to_resume(prompt: str) -> bool:
    return bool(_RESUME.search(prompt)) or says(prompt, "resume")


def asks_for_work(prompt: str) -> bool:
    return bool(_TASK.match(prompt))


def speaks_of_us(prompt: str) -> bool:
    return bool(_OURS.search(prompt)) or says(prompt, "ours")


def asks_a_textbook_question(prompt: str) -> bool:
    return bool(_TEXTBOOK.search(prompt)) and not speaks_of_us(prompt)


def asks_about_taste(prompt: str) -> bool:
    return bool(_TASTE.search(prompt))


def tells_of_a_change(text: str) -> bool:
    return bool(_CHANGE.search(text)) or says(text, "change")


def tells_of_now(text: str) -> bool:
    return bool(_NOW.search(text))


def corrects(prompt: str) -> bool:
    """Whether someone says that a thing is no longer so. A prompt that opens with "now" only moves on."""
    return bool(
        _CORRECTION.match(prompt) or tells_of_a_change(prompt) or _NOW.search(_MOVING_ON.sub("", prompt))
    )


def telling_words(terms: Iterable[str]) -> float:
    """About how many words these terms are, less those that say little."""
    words = (term for term in terms if term not in everyday_terms() and not term.endswith(START))
    return sum((0.5 if len(term) == 1 else 0.0) if is_cjk(term) else 1.0 for term in words)


def search_terms(prompt: str, starting_with: Callable[[str], list[str]] | None = None) -> list[str]:
    """The terms that say what a prompt is about; ``starting_with`` is an index's."""
    if not (language := other_language(prompt)):
        return query_terms(prompt)
    return asked_terms(without(prompt, "thanks", "courtesy", "before"), language, starting_with)


def _length(prompt: str) -> float:
    terms = search_terms(prompt)
    return max(telling_words(terms), PIECE_WORDS * sum(term.endswith(PIECE) for term in terms))


def _month(year: str | None, month: int) -> re.Pattern[str]:
    return re.compile(f"{year or '....'}-{month:02}")
