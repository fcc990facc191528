"""Secrets that are known by where they stand: in a URL, a header, an assignment, a command or a sentence."""

import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

from ovmem.text.masking import judges, values, vocabulary
from ovmem.text.masking.search import Span, matches, run_end
from ovmem.text.masking.values import JUDGED_LENGTH, Value


class Place(NamedTuple):
    # One of these, between bars, must be in the text. Most prompts have none, and skip the search.
    hints: str
    pattern: str
    # Judges the value after the pattern. Without one, the pattern's group is the secret.
    judge: Callable[[Value], bool] | None = None
    reach: int = 0  # If given, every word within so many characters on the line is judged instead.


_TELLING = "pass|pw|secret|token|key|cred|auth|sig|salt|psk|pepper|_pat|senha|kennwort|wachtwoord|contrasena"
_NAME = rf"[\w.-]*(?:{_TELLING})[\w.-]*"
_SPACE = r"[\t\p{Zs}\x{200b}]"
_OPERATOR = r"(?::[ \t]*&?(?:str|string)\??| string)[ \t]*=|[:?]=|=>|<-| -> |[:=：＝]"
_ASSIGN = rf"""\\?["'`*]{{0,2}}\]?{_SPACE}*(?:{_OPERATOR})(?:\*\* |{_SPACE}*)"""
_SCHEME = r"""(?:[f$]?\\?["'`])?(?:(?:bearer|basic|token|bot|api-?key|key|negotiate|ntlm) +)?"""
# Between a command's words: in a shell, or in a list of arguments in code, JSON or YAML.
_GAP = r"""(?:(?: *\\\r?\n)? +|\\?["'][,:]\s*|["']?\r?\n *- +|,\s*)"""
_ARGUMENTS = rf"""(?:{_GAP}[^\s|;&]+){{0,10}}?{_GAP}\[?\s*\\?["']?"""
_ARGUMENT = r"""(?:\\?"([^\s",\])][^"\n]*?)\\?"|'([^\s',\])][^'\n]*)|([^\s"'`]*[^\s"'`\\]))"""
# What reads a secret from its standard input.
_READS_SECRET = (
    r"[^\n|;&]{0,200}?"
    r"(?: --?[\w-]*(?:pass|token|secret|key)[\w-]*(?:-stdin|-fd|[ =](?:/dev/)?stdin|-file[ =]-)"
    r"| --with-(?:token|api-key)| secrets? (?:set|put|create|add|versions add)"
    r"| env add \w*(?i:pass|token|secret|key))| *sudo (?:-\w+ )*-\w*S"
    r"| *(?:sudo (?:-\w+ )*)?(?:(?:ch|smb|ht|vnc)?passwd|kinit|cryptsetup|su|ssh-add|keyring set"
    r"|secret-tool store|pass insert|[\w-]+(?: [\w-]+)? (?:login|signin))(?:\s|$)"
)
_COOKIES = r"""((?:[\w.-]+=[^\s"';\\]*; ?)*[\w.-]+=[^\s"';\\$<{][^\s"';\\]{7,}(?:; ?[\w.-]+=[^\s"';\\]*)*)"""
_CURL = r"\bcurl\b(?:[^\n]|[\\,^`]\r?\n)*?"  # Up to an option, also on a continued line.
_PASSWORD = "pass(?:word|wd|phrase|code)"
_FOREIGN = vocabulary.FOREIGN_PASSWORD
_TOKEN = rf"(?:(?:{vocabulary.KEY_KINDS})[ _-]?key|token|secret)"
_WHOSE = r"(?: (?:for|of|to|on|in|at)(?: [^\s,;]+){1,5}?)?"
_WAS = r"(?:\s+(?:is|was|will be|has been)|'s)(?: now| still| just)?(?: (?:set|changed|reset) to)?"
_IS = rf"(?:{_WAS}:?|{_SPACE}?:)(?:{_SPACE}|\n)+"
_IS_FOREIGN = rf"\pL{{0,3}}(?: [^\s,;:.]+){{0,5}}?(?: (?:{vocabulary.IS}):? |{_ASSIGN})"
_IS_ASIAN = r" *(?:就是|是|为|為|(?:改|修改|设|设置|重置|换)[成为]|[はを는은]|คือ)?了?、? *[:：=]?\p{Zs}*"
_NO_SECRET = r"(?i)[\d.]+:[\d:]+(/tcp)?|pass(word)?|pwd|secret|token"  # Ports, and a manual's blanks.

PLACES = (
    # URLs. A password may hold @ or /, but host:3000/@name is a port and a path.
    Place("@", r"""://[^\s:/@\[]*:(?:([^\s/"<>]+)|(\d*[^\s\d/?#"'<>@,)\]][^\s"'<>@]*))@[\w\[]"""),
    Place("@tcp(|@unix(", r"""(?:^|[\s"'`=(/])[\w.-]+:([^\s/]\S*?)@(?:tcp|unix)\("""),
    Place(  # The password after a user's name, in a call that logs in.
        "login|log_in|signin|sign_in|auth",
        r"""(?i)(?:log_?in|sign_?in|auth(?:enticate)?)=?\( ?(?:["'][^"'\n]{0,80}["']|[\w.]+), ?""",
        judges.mentioned,
    ),
    Place("sqlplus|oracle", r"(?:sqlplus (?:-\w+ )*|oracle:thin:)\w+/(\S+)@"),
    Place("@", r"://([\w-]{20,})(?::x-oauth-basic|:)?@"),
    Place(
        "hook",
        r"(?:hooks\.slack\.com/\w+|discord(?:app)?\.com/api/webhooks|/v2/hook|/webhookb2)/([\w/@-]{20,})",
    ),
    Place(  # A signed URL works for whoever has it.
        "sig|mac|hm=|s=|code=",
        r"(?i)(?:[?&~]|&amp;|\\u0026|%3F|%26)(?:(?:[\w-]*signature|(?:\w+[_-])*(?:sig|sign|hmac|mac|hm))"
        r"(?:\\?=|%3D)([\w%+/=~.-]{15,}[\w%=~-])|s=([\da-f]{32,})|code=([\w%/=-]{32,}))",
    ),
    # Headers
    Place("authorization", rf"""(?i)authorization(?:{_ASSIGN}|["'], *){_SCHEME}""", judges.in_header),
    Place("cookie", rf"""(?i)\bcookies?["']?(?::| ?=|,) *\\?["']?{_COOKIES}"""),
    Place("cookies", r"""(?i)\bcookies["']? ?[=:] ?\{[^{}]*?["']: ?["']([^\s"'${<]{16,})"""),
    # Commands
    Place(
        "curl",
        rf"""{_CURL}[\s"'](?:-[a-zA-Z]*b|--cookie)(?:=|{_GAP})?[\\^]?["']?{_COOKIES}""",
    ),
    # A cookie's value may hold JSON.
    Place("curl", rf"{_CURL}\s(?:-b|--cookie) +\$?'([\w.-]+=[^'\n;]*;[^'\n]{{8,}})'"),
    Place(
        "curl|http",
        rf"""(?:{_CURL}[\s"'](?:-[uU]|--(?:proxy-)?user)|\bhttps? (?:-a|--auth))"""
        rf"""(?:=|{_GAP})?\\?["']?[^\s:"']+:([^\s"'`]*[^\s"'`\\])""",
    ),
    Place("mysql|mariadb", rf"(?:^|[^\w=-])(?:mysql\w*|mariadb[\w-]*){_ARGUMENTS}-p{_ARGUMENT}"),
    Place("sshpass|7z|rar", rf"\b(?:sshpass|7z[az]?|(?:un)?rar){_ARGUMENTS}-p{_ARGUMENT}"),
    Place("-p", r"""(?:^|[\s"'\[])-p""", judges.attached),
    Place(
        "sshpass|login|mongo",
        rf"\b(?:sshpass|(?:docker|podman|az){_GAP}\W?login|mongosh){_ARGUMENTS}-p{_GAP}{_ARGUMENT}",
    ),
    Place("pass:", rf"-pass\w*{_GAP}\W?pass:{_ARGUMENT}"),
    Place("redis-cli", rf"\bredis-cli{_ARGUMENTS}-a{_GAP}{_ARGUMENT}"),
    Place(
        "echo|printf",
        rf"""\b(?:echo|printf)(?: -[a-z]+)*(?: ["']?%s(?:\\n)?["']?)? +{_ARGUMENT}'?"""
        rf"(?:\s|\\\r?\n)*(?:\| *(?:base64|tr)[^|\n]*)?\|(?: *\\?\r?\n)?(?:{_READS_SECRET})",
    ),
    Place(
        "<<", rf"(?m)(?:^|[;&(`])(?:{_READS_SECRET})[^\n|;&<]{{0,200}}(?:<<< *|<<-?\W?\w+\W?\n *){_ARGUMENT}"
    ),
    Place("<<", rf"<<-?\W?\w+\W? *\|(?:{_READS_SECRET})[^\n]{{0,200}}\n *{_ARGUMENT}"),
    Place("identified|password", r"(?:(?i:identified (?:with \w+ )?by|with password)|PASSWORD) '([^'\n]+)'"),
    # Assignments
    Place(
        _TELLING,
        rf"[A-Z\d_]*(?:{_TELLING.upper()})[A-Z\d_]*= ?|(?i:{_NAME}{_ASSIGN}|--{_NAME} +|-\w+pass +)",
        judges.assigned,
    ),
    Place("--", rf"""(?i)--{_NAME}(?:["'],\s*|\r?\n *- +)""", judges.in_list),
    Place(
        "value|</key>",
        rf"""(?i){_NAME}(?:["']?,?\s+["']?\w*value["']? ?[:=] ?|</key>\s*<string>)""",
        judges.assigned,
    ),
    Place(_TELLING, rf"""(?i)\( ?["']{_NAME}["'], ?|{_NAME}\(""", judges.argument),
    Place(_TELLING, rf"(?i)\|[ *`]*(?:[\w.-]+ )?{_NAME}[ *`:]*\| *", judges.in_cell),
    Place("</", r"(?i)<[\w.:-]*(?:password|passwd|[a-z]pass|secret|token|apikey)>([^<\s]{4,})</"),
    # A string that is a word, a number and a symbol, as password rules demand.
    Place("""!"|!'|#"|#'|$"|$'|@"|@'""", r"""[(,=] ?["']([A-Z][a-z@013]{3,}\d{2,4}[!#$@])["']"""),
    # Sentences
    Place("pass|pw", rf"(?i)\b(?:{_PASSWORD}|pw){_WHOSE}{_IS}", judges.stated),
    Place(
        "pass",
        rf"(?i)\b(?:(?:re)?set|changed?|updated?)(?: \S+){{0,3}} {_PASSWORD}{_WHOSE} to ",
        judges.stated,
    ),
    Place("pass|pw", rf"(?i)(?:{_PASSWORD}|requirepass|\b(?:bind|root)?pwd?) +", judges.mentioned),
    Place("pass", rf"(?i)([!-~]{{4,}}\d[!-~]*) (?:is|as) (?:my|the|our) (?:\w+ )?{_PASSWORD}(?:[.,;!\n]|$)"),
    Place("pass", rf"""(?i)\b(?:with|used?|using|try)(?: the)? {_PASSWORD} ["'`]([^\s"'`]{{4,}})["'`]"""),
    Place("pin", r"(?i)\bpin(?: code| number)?(?: is|:) (\d{4,8})\b"),
    Place("key|token|secret|bearer", rf"(?i)(?:{_TOKEN}|bearer)(?:{_WHOSE}{_IS}| +)", judges.announced_token),
    Place("key", rf"(?i)\bkey{_WHOSE}{_IS}", judges.announced_key),
    Place(f"la password|{_FOREIGN}", rf"(?i)(?:la password|{_FOREIGN}){_IS_FOREIGN}", judges.stated),
    Place(_FOREIGN, rf"(?i)(?:{_FOREIGN})(?:ь|m)? ", judges.mentioned),
    Place(vocabulary.ASIAN_PASSWORD, rf"(?:{vocabulary.ASIAN_PASSWORD}){_IS_ASIAN}", judges.stated),
    Place(
        f"是|为|{vocabulary.FOREIGN_KEY}",
        rf"(?i)(?:{vocabulary.FOREIGN_KEY}|(?:key|token|secret) *[是为]){_IS_ASIAN}",
        judges.announced_token,
    ),
    # Near a telling word, a value that looks much like a secret is one, whatever the syntax or the language.
    Place(
        "pass|pw|cred",
        rf"(?i){_PASSWORD}|_pass\b|\buser\S* \S+ pass\b|\b(?:pwd?|creds|credentials)\b",
        judges.near_password,
        reach=60,
    ),
    Place(f"clave|암호|{_FOREIGN}", rf"(?i)\bclave\b|암호|{_FOREIGN}", judges.near_password, reach=60),
    Place(
        "log|sign in|auth|getconn|mysqli|pdo(|credential(|wifi|user|identified|sudo -s|-p|ldap|securestring"
        "|base64|ssh-keygen",
        r"(?i)(?:log|sign)(?:ged)? ?in(?:[(:]| with| as)|wi-?fi|identified by|add_?user |useradd |net user "
        r"|(?:getconnection|mysqli\w*|pdo|credential|auth ?=? ?)\(|_auth[=:]|(?-i:AUTH )"
        r"""|sudo -S|(?:[ "']-u["',]* ?\S+|zip["',]*) ?["']?-p[ "']|ldap[a-z]+ |securestring"""
        r"|echo -n \S+ ?\| ?base64|ssh-keygen [^\n]{0,80}?-N ",
        judges.near_password,
        reach=60,
    ),
    Place(
        f"key|token|secret|auth|jwt|{vocabulary.FOREIGN_KEY}",
        rf"(?i){_TOKEN}|auth\b|jwt|{vocabulary.FOREIGN_KEY}",
        judges.near_token,
        reach=40,
    ),
)
_HINTS = [(frozenset(place.hints.split("|")), place) for place in PLACES]
_ALL_HINTS = frozenset[str]().union(*(hints for hints, _ in _HINTS))
_ASCII_HINTS = [hint for hint in _ALL_HINTS if hint.isascii()]


def spans(text: str) -> Iterator[Span]:
    lowered = text.lower()
    present = {hint for hint in (_ASCII_HINTS if text.isascii() else _ALL_HINTS) if hint in lowered}
    for hints, place in _HINTS if present else ():
        if not present.isdisjoint(hints):
            yield from _near(place, text) if place.reach else _at(place, text)
    if "\n" in text and not present.isdisjoint(_TELLING.split("|")):
        yield from _blocks(text)
        yield from _columns(text)


def _at(place: Place, text: str) -> Iterator[Span]:
    masked_to = 0
    for found in matches(place.pattern, text):
        if place.judge is None:
            group = next(number for number, secret in enumerate(found.groups(), 1) if secret)
            if not values.is_stand_in(found[group]) and not re.fullmatch(_NO_SECRET, found[group][:40]):
                yield found.span(group)
        elif found.end() >= masked_to and (read := values.read(text, found.span())) and place.judge(read[0]):
            start, masked_to = read[1]
            if masked_to >= found.end() + JUDGED_LENGTH - 1:
                masked_to = run_end(text, masked_to, r"""[^"'\n]*""" if read[0].quoted else r"""[^\s"']*""")
            yield start, masked_to


def _near(place: Place, text: str) -> Iterator[Span]:
    # A whole word, and no part of a path, an address or a call.
    words = re.compile(r"(?<![\w!#-&*+./@\\^-])[\w!#-&*+@^-]{8,200}+(?![\w(/=\[]|\.\w)", re.ASCII)
    read_to = 0
    for found in matches(place.pattern, text):
        start = max(read_to, found.start() - place.reach)
        start = max(start, text.rfind("\n", start, found.start()))
        read_to = run_end(text, found.end(), f".{{0,{place.reach}}}")
        for word in words.finditer(text, start, run_end(text, read_to, r"\S{0,202}")):
            before = text[max(0, word.start() - 7) : word.start()]
            if (
                place.judge
                and not values.is_stand_in(word[0])
                and place.judge(Value(word[0], False, before, "", ""))
            ):
                yield word.span()


def _blocks(text: str) -> Iterator[Span]:
    """YAML's block scalars: the lines below ``password: |`` that are indented as far as the first."""
    masked_to = 0
    for found in matches(rf"(?im)^([ -]*)({_NAME}: +)[|>][+\d-]{{0,2}} *(?:#.*)?\r?\n( +)", text):
        start, indent = found.end(), len(found[3])
        first = text[start : start + JUDGED_LENGTH].partition("\n")[0].strip()
        if start < masked_to or indent <= len(found[1]) or values.is_stand_in(first):
            continue
        if judges.assigned(Value(first, True, "", found[2], "")):
            masked_to = run_end(text, start, rf"[^\r\n]*(?:[\r\n]+ {{{indent}}}[^\r\n]*)*+")
            yield start, masked_to


def _columns(text: str) -> Iterator[Span]:
    """The cells below a heading such as "Password", in a Markdown table."""
    for table in matches(r"(?m)^ *(\|.*)\n *\|[ :|-]+\r?\n((?: *\|.*\n?)+)", text):
        headings, at = table[1].split("|"), table.start(2)
        for row in table[2].splitlines(keepends=True):
            for heading, cell in zip(headings, re.finditer(r"(?:^|\|)[ `]*([^|]*)", row), strict=False):
                secret = cell[1].rstrip(" `\r\n")
                value = Value(secret[:JUDGED_LENGTH], False, "", heading[:80].strip(), "|")
                if len(secret) >= 4 and not values.is_stand_in(secret) and judges.in_cell(value):
                    yield at + cell.start(1), at + cell.start(1) + len(secret)
            at += len(row)
