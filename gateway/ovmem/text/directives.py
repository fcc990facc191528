"""How much a sentence sounds like a standing rule.

Some forms say so outright ("from now on", "never" before a verb). The others are general statements and
prohibitions, which read just like a feature's requirements or a bug report. Those count only with support:
they answer something that the assistant did, concern how software is made, or give a reason.
"""

import re

from ovmem.text import rule_cues as cues

RULE = 4  # The points that make a rule.
SETS_A_TASK = -3


def points(sentence: str, *, protest: int = 0) -> int:
    """``protest`` is what the function of that name gives for the prompt."""
    sentence = _blunt(sentence.rstrip("?") if cues.REQUEST.search(sentence) else sentence)
    parts = clauses(sentence)
    if not parts or is_one_off(sentence) or cues.HEDGE.search(sentence) or is_question(sentence):
        return 0
    if cues.FROM_NOW_ON.search(sentence) and not cues.FORECAST.search(sentence):
        return RULE
    if cues.BUILD_IT.search(sentence):
        return 0
    craft, reason = bool(cues.CRAFT.search(sentence)), bool(cues.REASON.search(sentence))
    if _is_outright(sentence) or any(map(_is_outright, parts)):
        return RULE if protest != SETS_A_TASK or craft or cues.ABOUT_US.search(sentence) else 0
    if cues.TOOL_CHOICE.match(" ".join(parts).removeprefix("no ")):
        return RULE
    custom = cues.CUSTOM.search(sentence)
    standing = bool(custom or cues.EVERYWHERE.search(sentence) or cues.PLACE.search(sentence))
    best = 0
    for clause in parts:
        clause = cues.PLACE.sub("", clause).strip()
        shape = form(clause) or (standing and first_word(clause) in cues.VERBS)
        # "The file is written first" may as well explain a bug, so it needs all the support there is.
        if not shape and cues.TIMELESS.match(clause) and (standing or (protest == 2 and reason and craft)):
            shape = 1
        if shape:
            against = bool(cues.POINTING.search(clause)) + bool(cues.PRODUCT.search(clause))
            against += 2 * bool(cues.SYMPTOM.search(clause))
            best = max(best, shape + bool(cues.UNIVERSAL.search(clause)) - 2 * against)
    if best <= 0:
        says_what = (
            custom and len(cues.CUSTOM.sub("", sentence).split()) > 3 and not cues.SYMPTOM.search(sentence)
        )
        return RULE if says_what else 0
    if first_word(parts[0]) in cues.VERBS and not form(parts[0]) and not standing:
        best -= 1  # It qualifies the request that the sentence starts with.
    return best + craft + reason + bool(cues.ZH_SITUATION.search(sentence)) + protest + 2 * standing


def is_one_off(sentence: str) -> bool:
    """A time limit in the reason that follows ("or it hangs until it is killed") does not limit the rule."""
    return bool(
        cues.ONE_OFF.search(sentence)
        or cues.TIME_LIMIT.search(cues.CLAUSE_BREAK.split(unfilled(sentence))[0])
    )


def protest(sentences: list[str]) -> int:
    """2 if a prompt faults the assistant's work or says how things are done, 1 if it only disagrees.

    Below 0 if it sets a task, since what follows is then mostly that task's requirements, and if it leads
    up to a question, whose background the rest then is.
    """
    asks = len(sentences) > 1 and is_question(sentences[-1])
    if any(map(is_complaint, sentences[: -1 if asks else None])) or any(map(cues.CUSTOM.search, sentences)):
        return 2
    if sentences and cues.TASK.match(_blunt(sentences[0])):
        return SETS_A_TASK
    if asks:
        return -2
    return int(any(cues.DISSENT.match(sentence) for sentence in sentences[:2]))


def is_directive(sentence: str) -> bool:
    """Whether a sentence says what to do or not to do, rather than what is so."""
    return any(
        _is_outright(clause)
        or cues.PROHIBITION.match(clause)
        or cues.ZH_NORM.search(clause)
        or re.match(
            r"(?:use|prefer|i (?:like|want|hate|dislike|don'?t (?:like|want)))\b|我(?:不?喜欢|习惯)|用",
            clause,
        )
        or (form(clause) and re.search(r"\b(?:must|should|ha(?:ve|s) to|always|never)\b", clause))
        for clause in clauses(sentence)
    )


def is_question(sentence: str) -> bool:
    return bool(cues.QUESTION.search(sentence))


def is_complaint(sentence: str) -> bool:
    return bool(cues.REPROACH.search(sentence))


def clauses(sentence: str) -> list[str]:
    return [clause for part in cues.CLAUSE_BREAK.split(sentence) if (clause := _blunt(part.strip()))]


def _blunt(clause: str) -> str:
    clause = unfilled(clause)
    if polite := cues.COURTESY.match(clause):
        return re.sub("^not ", "don't ", unfilled(clause[polite.end() :]))
    return clause


def unfilled(text: str) -> str:
    """``text`` without the "ok, but please" at its start."""
    filler = cues.FILLER.match(text.lower())
    return text[filler.end() :] if filler else text


def first_word(text: str) -> str:
    return word[0].rstrip(".") if (word := cues.WORD.match(text)) else ""


def _is_outright(clause: str) -> bool:
    if not clause.isascii() and cues.ZH_OUTRIGHT.search(clause):
        return not (
            cues.PRODUCT.search(clause) or cues.SYMPTOM.search(clause) or cues.POINTING.search(clause)
        )
    if cues.OUTRIGHT.match(clause):
        return True
    if adverb := cues.ADVERB_FIRST.match(clause):
        word, rest = adverb[1], clause[adverb.end() :]
        if word in ("show", "hide", "display") and not rest.startswith(" me "):
            return False
        # "never works" has lost its subject, and "never tabs for indentation" its verb.
        elliptic = clause.startswith("never") and rest.startswith((" for ", " in ")) and word.endswith("s")
        inflected = word.endswith(("ing", "ed", "s", "n't")) or cues.NO_VERB.fullmatch(word)
        return (
            word in cues.VERBS or elliptic or bool(rest and not inflected and not clause.startswith("next"))
        )
    if when := cues.WHENEVER.match(clause):
        works = when[2] in cues.VERBS and when[2] not in (
            "get",
            "have",
            "finish",
            "open",
            "go",
            "hit",
            "type",
        )
        return bool(
            works
            and (when[1] or when[3])
            and not cues.SYMPTOM.search(clause)
            and not cues.PRODUCT.search(clause)
        )
    return False


def form(clause: str) -> int:
    """2 for a clause that prescribes something in general, 1 for one that may, else 0."""
    if not clause.isascii() and cues.ZH_NORM.search(clause):
        return 2
    if cues.PROHIBITION.match(clause):
        return 1 if cues.FORBIDS_ONE_THING.match(clause) else 3 if cues.FORBIDS_A_HABIT.match(clause) else 2
    words = list(cues.WORD.finditer(clause))
    if len(words) < 3:
        return 0
    first = words[0][0]
    if cues.PRACTICE.match(clause) and first not in cues.VERBS:
        return 2
    if cues.CHOICE.match(clause) and (
        first not in cues.VERBS or first in ("use", "prefer", "stick", "keep", "leave")
    ):
        return 1
    if first in ("a", "an"):  # "A new module needs…" is about every one; "a customer has reported…" is not.
        general = cues.TIMELESS.match(clause) or any(
            cues.NORM.match(clause, word.start()) for word in words[2:5]
        )
        return 2 if general and cues.CRAFT.search(clause) else int(bool(general))
    if first in cues.PARTICULAR or (
        first in cues.VERBS and not words[1][0].endswith("s") and words[1][0] != "code"
    ):
        return 0
    quantified, found = bool(cues.UNIVERSAL.match(first)) or first == "new", 0
    if quantified and (words[1][0] == "the" or (first == "any" and len(words) < 6)):
        return 0
    for place, word in enumerate(words[1:10], 1):
        plural = words[place - 1][0].endswith("s")
        if cues.NORM.match(clause, word.start()):
            agrees = (
                plural
                or quantified
                or word[0].endswith("s")
                or any(w[0].endswith("s") for w in words[:place])
            )
            return 2 if agrees and first not in cues.VERBS else max(found, int(plural))
        if word[0] in ("the", "to", "so", "i", "it") and not quantified:
            break
        if (plural and (word[0] in cues.VERBS or word[0] in ("are", "don't", "dont"))) or (
            word[0] in ("is", "doesn't", "doesnt") and cues.UNIVERSAL.search(clause)
        ):
            found = 1
        elif word[0].removesuffix("s") in cues.VERBS and word[0].endswith("s") and quantified:
            found = 2
    return found
