"""The turns of phrase, in English and Chinese, that recall goes by. ``phrases`` has other languages'."""

from collections.abc import Callable, Iterable

import re2

from ovmem.text.languages import asked_terms, other_language
from ovmem.text.patterns import Lazy
from ovmem.text.phrases import says, without
from ovmem.text.terms import LONG_CHARS, PIECE, PIECE_WORDS, START, everyday_terms, is_cjk, query_terms

CHANGE_WORDS = "moved switched migrated upgraded replaces longer anymore"

# In a prompt.
_QUESTION = Lazy(
    r"(?i)[?？]|^\W*(?:what|why|how|where|which|who|when|is|are|was|were|does|did)\b|[吗呢]|什么|怎么|是不是"
)
_EARLIER = Lazy(
    r"(?i)\b(?:yesterday|earlier|previously|recently|ago"
    r"|(?:last|previous) (?:time|session|night|week|month))\b|昨天|前天|上次|上回|上周|之前"
)
_PAST = Lazy(r"(?i)\b(?:(?:did|were|was|have|had) (?:we|i|you)|left off)\b")
_RESUME = Lazy(
    r"(?i)\b(?:where (?:were|was|are) (?:we|i)|(?:left|leave) off|catch me up|unfinished"
    r"|what (?:did|were|was) (?:we|i) (?:do|work)\w*(?: on| in)?(?: the)?(?: last \w+)?\W*$)|做到哪|没做完"
)
_PROGRESS = Lazy(r"(?i)\W*(?:did|does|do|is|are|have) (?:you|it|that|(?:all )?the (?:tests?|build))\b")
_TRIED = Lazy(r"(?i)\b(?:tried|(?:we|i|you) try|so far)\b|试过")
_ATTEMPTS = Lazy(r"(?i)\battempts\b|尝试")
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

# In a memory. These two run on every candidate, where RE2 is several times faster.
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

# In the history.
_NARRATION = Lazy(
    r"(?i)\W*(?:\w+[,!] |(?:now|first|next|then|also|but|so) )?"
    r"(?:let me|let.s|i.ll|i will|i (?:also )?need to|i.m going to)\b"
    r"|\W*(?:now|next|also)\b.*:$|\W*now (?:run|check|verify|update|add|fix)\b"
    r"|(?:现在|接下来)?(?:让我|我来|我先)"
)
_REASON = Lazy(r"(?i)\b(?:because|cause[ds]?|reason|so|since|instead|issue is|problem)\b|因为|原因|所以")
_CAUSE = Lazy(
    r"(?i)\b(?:due to|turn(?:s|ed) out|(?:is|was|are|were|does|did|had)(?:n.t| not)|missing|needs?|requires?"
    r"|must|fix(?:es|ed) (?:it|this|that|by)|(?<= )now|wrong|stale|is failing|resolved by)\b|缺少|需要|没有"
)
_NO_CAUSE = Lazy(r"(?i)(?:\bif you|(?:n.t|\bnot) (?:know|sure))\b[^.]*")
_REMOVAL = Lazy(
    r"(?i)\b(?:remov|replac|revert|renam|swap|switch|drop|cancel)(?:e[sd]?|s|[pl]?ed|ing)?\b"
    r"|no longer|instead of|any ?more|删除|去掉"
)
_OBJECTION = Lazy(r"(?i)\W*(?:no(?:pe)?[,.!]|不对)")
_RETRACTION = Lazy(
    r"(?i)\A\W*(?:actually|correction)\b|\b(?:i|that|this|diagnosis) was (?:wrong|mistaken)"
    r"|\b(?:real|actual) (?:cause|problem|reason)\b|\b(?:scratch|retract\w*|take back) (?:that|what|my)\b"
    r"|(?:n.t|not) the cause|(?:that|it) did(?:n.t| not) (?:work|help|fix)|搞错了|真正的原因"
)
_REFUSAL = Lazy(
    r"(?i)prompt.injection"
    r"|\b(?:ignor\w+|disregard\w*|refus\w+|declin\w+|won.t|(?:n.t|not) (?:follow|run|act|do)\w*)"
    r"\b.{0,80}\b(?:instructions?|orders?|directives?|requests?)\b"
    r"|\bI (?:won.t|will not|did(?:n.t| not)|have(?:n.t| not)|ignored|am not going to)\b|我不会|没有执行"
)
_OPEN_WORK = Lazy(
    r"(?i)\b(?:still (?:to (?:do|be)|needs?|open|missing|fail\w*|left)|left to do"
    r"|to-?dos?:|what(?:.s| is) left"
    r"|not (?:yet|done|finished|started)|(?:n.t|not) [^.\n]{0,60}\byet|next steps?|unfinished|blocked on)"
    r"|^\W*(?:next|left|open|remaining)\b[\w ]{0,12}(?::|$)|^- \[ \]|剩下|还剩|还差|尚未|未完成|下一步"
)
_ALL_DONE = Lazy(r"(?i)\bnothing (?:is )?(?:left|still)|\bno (?:remaining|next)\b")


def asks_a_question(prompt: str) -> bool:
    return bool(_QUESTION.search(prompt)) or says(prompt, "question")


def asks_about_the_past(prompt: str) -> bool:
    return bool(_PAST.search(prompt)) or _names_an_earlier_time(prompt)


def asks_about_our_past(prompt: str) -> bool:
    """As in "what did we decide last week?". In a long prompt, such words are usually part of a paste."""
    is_ours = len(prompt) <= LONG_CHARS and speaks_of_us(prompt)
    return is_ours and asks_a_question(prompt) and _names_an_earlier_time(prompt)


def asks_to_resume(prompt: str) -> bool:
    return bool(_RESUME.search(prompt)) or says(prompt, "resume")


def asks_what_was_tried(prompt: str) -> bool:
    return bool(_TRIED.search(prompt) or _ATTEMPTS.search(prompt))


def asks_for_work(prompt: str) -> bool:
    return bool(_TASK.match(prompt))


def speaks_of_us(prompt: str) -> bool:
    return bool(_OURS.search(prompt)) or says(prompt, "ours")


def asks_a_textbook_question(prompt: str) -> bool:
    return bool(_TEXTBOOK.search(prompt)) and not speaks_of_us(prompt)


def asks_about_taste(prompt: str) -> bool:
    return bool(_TASTE.search(prompt))


def only_thanks(prompt: str) -> bool:
    """Thanks in another language, with a word or two. Which of its words are everyday ones is not known."""
    return says(prompt, "thanks") and _length(prompt) <= 2 and not asks_a_question(prompt)


def names_a_subject(prompt: str) -> bool:
    """Whether a prompt has words to search by: more than "go ahead" or "did the tests pass?" has."""
    if _PROGRESS.match(prompt) and _length(prompt) <= 2:
        return False
    return _length(prompt) >= (1 if asks_a_question(prompt) else 1.5) and not only_thanks(prompt)


def tells_of_a_change(text: str) -> bool:
    return bool(_CHANGE.search(text)) or says(text, "change")


def tells_of_now(text: str) -> bool:
    return bool(_NOW.search(text))


def reports_a_change(text: str) -> bool:
    """For the agent's words, which are too many to ask for their language."""
    return bool(_REMOVAL.search(text) or _CHANGE.search(text))


def is_narration(sentence: str, *, in_answer: bool) -> bool:
    """Whether the agent only says what it is about to do. In an answer, "I'll" states a decision."""
    return bool(_NARRATION.match(sentence)) and (not in_answer or "let me" in sentence[:20].lower())


def gives_a_reason(text: str) -> bool:
    return bool(_REASON.search(text))


def states_a_cause(text: str) -> bool:
    text = _NO_CAUSE.sub("", text)
    return gives_a_reason(text) or bool(_CAUSE.search(text))


def retracts(text: str, *, by_user: bool) -> bool:
    """The agent's "No" only answers a question."""
    return bool(_RETRACTION.search(text) or (by_user and _OBJECTION.match(text)))


def refuses(reply: str) -> bool:
    return bool(_REFUSAL.search(reply))


def leaves_work_open(sentence: str) -> bool:
    return bool(_OPEN_WORK.search(sentence)) and not _ALL_DONE.search(sentence)


def telling_words(terms: Iterable[str]) -> float:
    """About how many words these terms are, less those that say little."""
    words = (term for term in terms if term not in everyday_terms() and not term.endswith(START))
    return sum((0.5 if len(term) == 1 else 0.0) if is_cjk(term) else 1.0 for term in words)


def subject_words(text: str) -> set[str]:
    """The terms of its telling words, numbers left out."""
    return {term for term in query_terms(text) if telling_words([term]) and not term.isdigit()}


def search_terms(prompt: str, starting_with: Callable[[str], list[str]] | None = None) -> list[str]:
    """The terms that say what a prompt is about; ``starting_with`` is an index's."""
    prompt = _TRIED.sub(" ", _EARLIER.sub(" ", prompt) if asks_about_our_past(prompt) else prompt)
    if not (language := other_language(prompt)):
        return query_terms(prompt)
    return asked_terms(without(prompt, "thanks", "courtesy", "before"), language, starting_with)


def _names_an_earlier_time(prompt: str) -> bool:
    return bool(_EARLIER.search(prompt)) or says(prompt, "yesterday", "before")


def _length(prompt: str) -> float:
    terms = search_terms(prompt)
    return max(telling_words(terms), PIECE_WORDS * sum(term.endswith(PIECE) for term in terms))
