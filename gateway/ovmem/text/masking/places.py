"""Secrets that are known by where they stand: in a URL, a header, an assignment, a command or a sentence."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from ovmem.text.masking import judges, values
from ovmem.text.masking.search import Span, matches


class Place(NamedTuple):
    hints: str  # One of these words must be in the text. Most prompts have none, and skip the search.
    pattern: str
    # Judges the value after the pattern. Without one, the pattern's group is the secret.
    judge: Callable[[values.Value], bool] | None = None


_TELLING = "pass pw secret token key cred auth sig"
_NAME = rf"[\w.-]*(?:{_TELLING.replace(' ', '|')})[\w.-]*"
_ASSIGN = r"""\\?["'`*]{0,2}\]?[ \t]*(?::[ \t]*(?:str|string)[ \t]*=|[:?]=|=>| -> |[:=：])(?:\*\*)?[ \t]*"""
_SCHEME = r"""(?:\\?["'`])?(?:(?:bearer|basic|token|bot|api-?key|key|negotiate|ntlm) +)?"""
_ARGUMENTS = r"(?: +[^\s|;&]+){0,10}? +"
_ARGUMENT = r"""(?:"([^"\n]+)|'([^'\n]+)|([^\s"'`]+))"""
_PASSWORD = r"pass(?:wor[dt]|wd|phrase|code)"
_TOKEN = rf"(?:(?:{judges.KEY_KINDS})[ _-]?key|token|secret)"
_WHOSE = r"(?: (?:for|of|to|on|in|at)(?: [^\s,;]+){1,5}?)?"
_IS = r"(?:(?:\s+(?:is|was|will be|has been)|'s)(?: now| still| just)?(?: (?:set|changed|reset) to)?:?|:)\s+"
_IS_CHINESE = r" *(?:就是|是|为|為|(?:改|修改|设|设置|重置|换)[成为])?了? *[:：=]? *"

PLACES = (
    # URLs. A password may hold @ or /, but host:3000/@name is a port and a path.
    Place("@", r"""://[^\s:/@\[]*:(?:([^\s/"<>]+)|(\d*[^\s\d/?#"'<>@,)\]][^\s"'<>@]*))@[\w\[]"""),
    Place("@", r"://([\w-]{20,})(?::x-oauth-basic|:)?@"),
    Place(
        "hook",
        r"(?:hooks\.slack\.com/\w+|discord(?:app)?\.com/api/webhooks|/v2/hook|/webhookb2)/([\w/@-]{20,})",
    ),
    # Headers
    Place("authorization", rf"""(?i)authorization(?:{_ASSIGN}|["'], *){_SCHEME}""", judges.in_header),
    Place("bearer", r"(?i)\bbearer +", judges.key_like),
    Place("cookie", r"""(?i)\bcookie["']?: *["']?((?:[\w.-]+=[^\s"';\\]*; ?)*[\w.-]+=[^\s"';\\]{12,})"""),
    # Commands
    Place("curl", r"""\bcurl\b(?:[^\n]|\\\n)*?\s(?:-u ?|--user[ =])["']?[^\s:"']+:([^\s"'`]+)"""),
    Place("mysql mariadb", rf"\b(?:mysql\w*|mariadb){_ARGUMENTS}-p{_ARGUMENT}"),
    Place(
        "sshpass login mongo", rf"\b(?:sshpass|(?:docker|podman|az) login|mongosh){_ARGUMENTS}-p +{_ARGUMENT}"
    ),
    Place("redis-cli", rf"\bredis-cli{_ARGUMENTS}-a +{_ARGUMENT}"),
    Place("identified password", r"(?:(?i:identified (?:with \w+ )?by|with password)|PASSWORD) '([^'\n]+)'"),
    # Assignments
    Place(_TELLING, rf"(?i){_NAME}{_ASSIGN}|--{_NAME} +", judges.assigned),
    Place("value", rf"""(?i)(?:{_PASSWORD}|{_TOKEN})["']?,?\s+["']?value["']? ?[:=] ?""", judges.in_header),
    Place("</", r"(?i)<\w*(?:password|secret|token|apikey)>([^<\s]{4,})</"),
    # Sentences
    Place("pass pw", rf"(?i)\b(?:{_PASSWORD}|pw){_WHOSE}{_IS}", judges.stated),
    Place(
        "pass",
        rf"(?i)([!-~]{{4,}}\d[!-~]*) (?:is|as) (?:my|the|our) (?:\w+ )?{_PASSWORD}(?:[.,;!\n]| for |$)",
    ),
    Place(
        "pass",
        rf"(?i)\b(?:(?:re)?set|changed?|updated?)(?: \S+){{0,3}} {_PASSWORD}{_WHOSE} to ",
        judges.stated,
    ),
    Place("pass pwd", rf"(?i)(?:{_PASSWORD}|requirepass|\bpwd) +", judges.mentioned),
    Place(
        "log sign cred",
        r"(?i)\b(?:(?:log|sign) ?in|cred(?:ential)?s):?(?: (?:with|as|is|are))? [\w.@-]+ / ",
        judges.mentioned,
    ),
    Place("pin", r"(?i)\bpin(?: code| number)?(?: is|:) (\d{4,8})\b"),
    Place("key token secret", rf"(?i){_TOKEN}(?:{_WHOSE}{_IS}| +)", judges.key_like),
    Place("key", rf"(?i)\bkey{_WHOSE}{_IS}", judges.random_key),
    Place("密码 密碼 口令", rf"(?:密码|密碼|口令){_IS_CHINESE}", judges.stated),
    Place(
        "钥 令牌 是 为",
        rf"(?i)(?:[密秘私]钥|令牌|(?:key|token|secret) *[是为]){_IS_CHINESE}",
        judges.key_like,
    ),
)
HINTS = {hint for place in PLACES for hint in place.hints.split()}


def spans(text: str) -> Iterator[Span]:
    lowered = text.lower()
    present = {hint for hint in HINTS if hint in lowered}
    for place in PLACES if present else ():
        if not present.isdisjoint(place.hints.split()):
            yield from _at(place, text)


def _at(place: Place, text: str) -> Iterator[Span]:
    masked_to = 0
    for found in matches(place.pattern, text):
        if place.judge is None:
            group = next(number for number, secret in enumerate(found.groups(), 1) if secret)
            if not values.is_stand_in(found[group]):
                yield found.span(group)
        elif found.end() >= masked_to and (value := values.read(text, found.span())) and place.judge(value):
            start, masked_to = values.span(text, found.end(), len(text))
            yield start, masked_to
