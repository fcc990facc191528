"""Replaces secrets in text, before it is stored, logged or sent.

A secret is known by its shape (a provider's token) or by its place (after ``password=``). Places are
judged by their value, so that code and ordinary sentences stay whole.

Time is linear in the text: RE2 does every search, and Python's ``re`` reads only short pieces of it, or
runs of one character class.
"""

import re
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from typing import Any

MARKER = "[REDACTED]"
MAX_PASSES = 8
JUDGED_LENGTH = 200  # So much of a value decides whether all of it is masked.

Span = tuple[int, int]

TOKEN_SHAPES = (
    # Models and hosting for them
    r"sk-(?:ant|proj|svcacct|admin|or|lf|live|test)-[\w-]{16,}",
    r"sk-[\w-]{0,24}[A-Za-z0-9]{20}[\w-]*",
    r"(?:hf|api_org|gsk|r8|fw|csk|pcsk|jina|lsv2_pt|lsv2_sk|wandb_v1)_[A-Za-z0-9]{5}\w{19,}",
    r"(?:xai|pplx|nvapi|tvly|csk)-[\w-]{30,}",
    # Code hosts and package registries
    r"(?:gh[pousr]|github_pat|npm|rubygems|CLOJARS|dckr_pat|dckr_oat|CCIPAT|CCIPRJ|bkua|sq[uap])_[\w-]{20,}",
    r"gl(?:pat|ptt|rt|dt|ft|cbt|imt|oas|soat|ffct|agent)-[\w-]{20,}(?:\.\w+\.\w+)?",
    r"(?:pypi-Ag|GR1348941|ATATT3|ATBB|ATCTT3|AKCp|cmVmdGtu)[\w=-]{20,}",
    # Clouds
    r"(?:AKIA|ASIA|ABIA|ACCA)[A-Z0-9]{16,}",
    r"(?:LTAI|AKID|AKLT|AKTP)[A-Za-z0-9]{16,}",
    r"(?:AIza|GOCSPX-|ya29\.|1//0|ABSK|bedrock-api-key-)[\w+/=-]{24,}(?:\.[\w-]{8,})*",
    r"[\w~.-]{3}\dQ~[\w~.-]{31,}",
    r"(?:do[opr]_v1|sbp|sb_secret|nfp|vc[pikar]|fo1|rnd|napi|pscale_tkn|pscale_pw|pscale_oauth)_[\w-]{24,}",
    r"(?:dapi|HRKU-|pul-|tskey-\w+-|fm[12][ar]?_|hv[sbr]\.|dp\.(?:pt|st|sa|ct)\.(?:\w+\.)?)[\w+/=-]{24,}",
    r"\w{14}\.atlasv1\.[\w=-]{40,}",
    r"AGE-SECRET-KEY-1\w{40,}|ops_eyJ[\w+/=-]{40,}",
    # Payments, mail, chat and monitoring
    r"(?:[sr]k_(?:live|test|prod)|whsec)_[A-Za-z0-9+/=]{10,}",
    r"(?:shp(?:at|ca|pa|ss)_|sq0(?:atp|csp)-|shippo_(?:live|test)_|xkeysib-|PMAK-|EAAA|EAA[A-Z])[\w-]{22,}",
    r"SG\.[\w-]{16,}\.[\w-]{16,}|SK[0-9a-f]{32,}|key-[0-9a-f]{32,}|[0-9a-f]{32}-us\d\w*",
    r"(?:xox[a-z](?:\.xox[a-z])?|xapp)-\d[\w-]{10,}",
    r"(?:bot)?\d{8,10}:AA[\w-]{32,}|[MNO][\w-]{23,25}\.[\w-]{6}\.[\w-]{27,}",
    r"(?:lin_api|ntn|secret|figd|glsa|glc|sntry[su]|phx|re|pat)_[A-Za-z0-9]{8}[\w+/=-]{22,}",
    r"NR(?:AK|II|AA)-[\w-]{24,}|dt0c01\.\w{24}\.\w{40,}|pat\w{14}\.[0-9a-f]{64,}",
    # A JWT, and OpenViking's account.user.secret
    r"eyJ[\w-]{8,}\.[\w-]{2,}\.[\w.-]*[\w-]",
    r"[\w-]{2,}={0,2}\.[\w-]{2,}={0,2}\.[\w-]{86,}={0,2}",
)

_BREAK = r"(?:\s|\\+[rn])"  # A key inside a JSON string has its line ends escaped.
PRIVATE_KEY = (
    r"-----BEGIN [A-Z0-9 ]*PRIVATE KEY[A-Z ]*-----"
    rf"(?:(?:{_BREAK}|[>#\"',]|\d+[\t→])*(?:[A-Za-z0-9+/=]{{16,}}|(?:Proc-Type|DEK-Info|Version|Comment): [^\n\\]*))+"
    rf"(?:(?:{_BREAK}|[>#\"',→A-Za-z0-9+/=]){{0,80}}-----END [A-Z0-9 ]*-----)?"
)
SECRET_WORDS = r"pass|pw|secret|token|key|cred|auth|sig"
KEY_KINDS = (
    "api|access|secret|private|auth|encryption|signing|master|license|account|client|app|subscription|admin"
)
QUALIFIERS = r"\d+|prod|production|dev|staging|test|local|live|old|new|value|base|b64|base64|data|string"
# What follows "the password is" when no password does.
PLAIN_WORDS = re.compile(
    r"\w+(ed|ing|ly|ble|ive|less|ful|al|ory|ent|ary)"
    r"|(in|un)?(valid|correct|secure|safe|set|known)|wrong|right|weak|strong|short|long|bad|good|fine|okay"
    r"|empty|blank|same|here|there|below|above|gone|lost|stale|old|new|reset|hidden|shown|kept|given|read"
    r"|random|unique|public|private|simple|complex|slow|broken|forgotten|stolen|written|ready|mine|yours"
    r"|this|that|what|elsewhere|not|too|also|now|still|just|only|plain|plaintext|clear|text|default|enough"
    r"|str|string|bytes|int|bool|boolean|number|any|char|varchar|object|value|input|field|data|example"
    r"|none|null|nil|undefined|true|false|yes|todo|tbd|bcrypt|argon2\w*|scrypt|pbkdf2|sha-?\d+|md5|base64"
    r"|utf-?8|o?auth\d?|[hre]s\d{3}|aes-?\d+\S*|ed25519|rsa-?\d+|1password|\d+-\w+|\d+\+?[smhd]?",
    re.IGNORECASE,
)
STAND_IN = re.compile(
    r"\$(\{|\(|[A-Z_][A-Z0-9_]*$|[a-z_][A-Za-z_]*$|\d$|env:)|\{\{|[#%]?\{[\w.\[\]!:'\"]*\}|<[^>]*(>|$)"
    r"|%(\w+%|\(|[sdr]$)|\[REDACTED|(?i:your[-_ ]|(\w+[-_])?(x{3,}|\*{3,}|\.{3}|…)$)|\W*$"
    r"|(~|\.\.?|/[a-z]+)/|\w+://|arn:"
)
CODE = re.compile(r"[&*@!]?[A-Za-z_][\w.:>?-]*[(\[<]|[A-Za-z_]\w*((\??\.|->|::)[A-Za-z_]+)+\W*$|[(\[{]")
HASH_OR_UUID = re.compile(r"[0-9a-fA-F-]+")
_QUOTED = r"""\\"[^"\\\n]*|"(?:[^"\\\n]|\\.)*|'[^'\n]*|`[^`\n]*|“[^”\n]*|‘[^’\n]*|「[^」\n]*"""
VALUE = re.compile(rf"""(?P<quoted>{_QUOTED})|(?:(?!\\[nr]|[&;,][\w-]+=)[!#-&(-_a-~])+""")


def mask(text: str, secrets: Iterable[str] = ()) -> str:
    """``text`` with each secret replaced by the marker. ``secrets`` are known ones, of any shape."""
    if not text.isascii():
        text = text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    # A stand-in key such as "test" would take that word out of every memory.
    known = [each for each in secrets if len(each) >= 8 or (len(each) >= 4 and not each.isalpha())]
    # Masking can lay bare another secret, so repeat until nothing changes.
    for _ in range(MAX_PASSES):
        spans = [*_literals(text, known), *_private(text), *_shapes(text), *_places(text)]
        masked = _replaced(text, spans) if spans else text
        if masked == text:
            return text
        text = masked
    return MARKER


def _replaced(text: str, spans: list[Span]) -> str:
    pieces, done = [], -1
    for start, end in sorted([*spans, *_literals(text, [MARKER])]):
        if start > done:
            pieces += [text[max(done, 0) : start], MARKER]
        done = max(done, end)
    return "".join(pieces) + text[done:]


@cache
def _compiled(pattern: str) -> Any:
    import re2  # Saves 6 ms at start.

    options = re2.Options()
    options.log_errors = False
    options.max_mem = 2 << 20
    return re2.compile(pattern, options)


def _literals(text: str, literals: list[str]) -> Iterator[Span]:
    for literal in literals:
        start = text.find(literal)
        while start >= 0:
            yield start, start + len(literal)
            start = text.find(literal, start + len(literal))


def _private(text: str) -> Iterator[Span]:
    """Each outermost <private> element. One that is not closed runs to the end."""
    if "<" not in text:
        return
    depth = start = 0
    for tag in _compiled(r"(?i)</?private\s*>").finditer(text):
        if not tag[0].startswith("</"):
            start, depth = start if depth else tag.start(), depth + 1
        elif depth and not (depth := depth - 1):
            yield start, tag.end()
    if depth:
        yield start, len(text)


def _shapes(text: str) -> Iterator[Span]:
    for found in _compiled(rf"(?:\b|\\[nrt]|%[0-9A-F]{{2}})({'|'.join(TOKEN_SHAPES)})").finditer(text):
        if not _is_name(found[1]):
            yield found.span(1)
    if "PRIVATE KEY" in text:
        yield from (found.span() for found in _compiled(PRIVATE_KEY).finditer(text))


def _is_name(token: str) -> bool:
    """Whether this is words joined by - or _, such as npm_config_legacy_peer_deps."""
    words = re.split(r"[-_.]", token)
    return len(words) > 3 and all(
        len(word) < 16 and re.fullmatch(r"[A-Z]?[a-z]*\d{0,3}|[A-Z]+", word) for word in words
    )


def _places(text: str) -> Iterator[Span]:
    lowered = text.lower()
    for hints, pattern, judge in PLACES:
        if not any(hint in lowered for hint in hints):
            continue  # Most prompts end here, and the pattern is never compiled.
        done = 0
        for lead in _compiled(pattern).finditer(text):
            if lead.lastindex and judge is None:
                if not STAND_IN.match(lead[lead.lastindex][:JUDGED_LENGTH]):
                    yield lead.span(lead.lastindex)
            elif judge and lead.end() >= done and (span := _judged(text, lead.end(), lead[0], judge)):
                yield span
                done = span[1]


def _judged(text: str, at: int, lead: str, judge: "Judge") -> Span | None:
    """The value at ``at``, if ``judge`` takes it for a secret."""

    def span(limit: int) -> Span:
        found = VALUE.match(text, at, limit)
        if not found:
            return at, at
        if found["quoted"]:
            return at + (2 if found[0].startswith("\\") else 1), found.end()
        return at, at + len(found[0].rstrip(".,;:)]}>?\\"))

    start, end = span(at + JUDGED_LENGTH)
    value, quoted = text[start:end], start > at
    if (
        len(value) < 4
        or STAND_IN.match(value)
        or (not quoted and CODE.match(text[start : end + 1]) and not _mixed(value))
    ):
        return None
    return span(len(text)) if judge(lead[-JUDGED_LENGTH:], value, quoted, text[end : end + 12]) else None


def _mixed(value: str) -> bool:
    """Whether an unquoted value that starts like code goes on like a password."""
    return bool(re.search(r"[#^~]|\w[!@$]\w", value))


def _odd(value: str) -> bool:
    """Whether no word or name in code is spelt like this."""
    if PLAIN_WORDS.fullmatch(value) and not (value.isdigit() or re.search(r"\d.*[a-z]{2}$", value)):
        return False
    return bool(re.search(r"\d|[^\w\s./'*-]", value)) or _random(value)


def _random(value: str) -> bool:
    changes = len(re.findall(r"[a-z][A-Z0-9]|[A-Z][0-9]|[0-9][A-Za-z]|[A-Z]{2}[a-z]", value))
    return len(value) >= 12 and " " not in value and changes >= len(value) / 4.5


def _names_a_secret(value: str) -> bool:
    """Whether this is a label or a variable, such as new_password or API_KEY."""
    return bool(
        re.fullmatch(r"[A-Za-z_ .:-]+\d?", value)
        and re.search(r"(?i)password|passwd|^pwd?|secret|token|key", value)
    ) and not _random(value)


def _assigned(lead: str, value: str, quoted: bool, after: str) -> bool:
    name = re.split(r"[^\w.-]", lead, maxsplit=1)[0]
    words = "_".join(re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+", name)).lower()
    words = re.sub(rf"(_({QUALIFIERS}))+$", "", words)
    in_shell = (name.isupper() and lead == f"{name}=") or name.startswith("--")
    if re.search(r"pass_?(word|wd|phrase|code)$|(^|_)(pass|pwd?)$|(require|store|key)pass$", words):
        if words in ("pass", "pwd", "pw") or words.startswith(("first_", "second_", "next_", "last_")):
            return _odd(value) and not value.isdigit() and "/" not in value
        if in_shell and not name.startswith("--"):
            return not re.fullmatch(r"(?i)true|false|none|null", value)
        if _names_a_secret(value):
            return False
        if quoted:
            return not (PLAIN_WORDS.fullmatch(value) and not _odd(value)) and not re.search(
                r"(?i)\bpassword\b", value
            )
        ends_line = re.match(r"[ \t]*(\r?\n|\\n|$)|[&;]\w", after)
        return _odd(value) or bool(ends_line and "_" not in value and not PLAIN_WORDS.fullmatch(value))
    if re.search(rf"(secret|token|credentials?|({KEY_KINDS})_?key)s?$", words):
        if _names_a_secret(value) and not in_shell:
            return False
        if len(value) < 8 or " " in value or (value.isdigit() and len(value) < 16):
            return False
        is_text = in_shell or (quoted and not words.endswith(("token", "tokens", "credentials")))
        return (is_text and not PLAIN_WORDS.fullmatch(value) and not name.startswith("--")) or (
            _odd(value) and (quoted or "_" not in value or _random(value))
        )
    if re.search(r"(^|_)(key|auth|sig|signature|creds?)$", words) and not re.search(
        r"pub|ssh_key|host_key", words
    ):
        is_digest = HASH_OR_UUID.fullmatch(value) and not (name.isupper() and "cache" not in words)
        return len(value) >= 16 and _random(value) and not is_digest and not re.search(r"[:.]", value)
    return False


def _stated(lead: str, value: str, quoted: bool, after: str) -> bool:
    """After "the password is": a plain word counts only where the clause ends with it."""
    if _names_a_secret(value):
        return False
    if _odd(value):
        return not re.match(r"\s*(char|digit|byte|bit|day|位|个|天)", after)
    if PLAIN_WORDS.fullmatch(value) or re.search(r"[_/]", value):
        return False
    ends_clause = re.match(r"[.,;!)]*\s*($|\n)|[.,;!] |[，。；！]| (and|but|so|for|if|on) ", after)
    return quoted or bool(ends_clause and not re.search(r" to\s*$", lead))


def _mentioned(lead: str, value: str, quoted: bool, after: str) -> bool:
    """After a bare "password"."""
    has_both = re.search(r"\d", value) and re.search(r"[A-Za-z]", value)
    return len(value) >= 6 and bool(has_both) and _odd(value) and not re.search(r"[/=]|\.\w+$", value)


def _key_like(lead: str, value: str, quoted: bool, after: str) -> bool:
    return _random(value) or (len(value) >= 12 and _mentioned(lead, value, quoted, after))


def _in_header(lead: str, value: str, quoted: bool, after: str) -> bool:
    return (
        len(value) >= 6
        and not _names_a_secret(value)
        and (_odd(value) or not re.fullmatch(r"[A-Z]?[a-z_-]+|[A-Z_]+", value))
    )


Judge = Callable[[str, str, bool, str], bool]

_ASSIGN = r"""\\?["'`*]{0,2}\]?[ \t]*(?::[ \t]*(?:str|string|String)[ \t]*=|:=|=>|[:=：])\*{0,2}[ \t]*"""
_WHOSE = r"(?: (?:for|of|to|on|in|at)(?: [^\s,;]+){1,5}?)?"
_IS = r"(?:(?:\s+(?:is|was|will be|should be)|'s)(?: now| still| just| set to| changed to)?:?|:| (?:changed |set )?to)\s+"
_IS_CHINESE = r"\s*(?:就是|是|为|為|(?:改|修改|设|设置|重置|换)[成为])?\s*[:：=]?\s*"
# Words that must be in the text, a pattern, and the judge of the value that follows it.
# With no judge, the pattern's group is the secret.
PLACES: tuple[tuple[tuple[str, ...], str, Judge | None], ...] = (
    (
        ("@",),
        r"""://[^\s:/@]*:(?:([^\s/"<>]+)|(\d*[^\s\d/?#"'<>@,)\]][^\s"'<>@]*))@[\w\[]|://([\w-]{20,})@""",
        None,
    ),
    (
        ("hook",),
        r"(?:hooks\.slack\.com/\w+/|discord(?:app)?\.com/api/webhooks/|/bot/v2/hook/)([\w/-]{20,})",
        None,
    ),
    (
        ("authorization",),
        rf"""(?i)authorization(?:{_ASSIGN}|["'],\s*)\\?["'`]?(?:(?:bearer|basic|token|bot|api-?key|key|negotiate|ntlm) +)?""",
        _in_header,
    ),
    (("bearer",), r"(?i)\bbearer +", _key_like),
    (("cookie",), r"""(?i)\bcookie["']?: *["']?([\w.-]+=[^\s"';]{8,}(?:; ?[\w.-]+=[^\s"';]*)*)""", None),
    (("curl",), r"""\s(?:-u ?|--user[ =])["']?[^\s:"']+:([^\s"']+)""", None),
    (("mysql", "mariadb"), r"""\b(?:mysql\w*|mariadb)(?: +[^\s]+){0,10}? +-p["']?([^\s"']+)""", None),
    (
        ("sshpass", "login", "redis-cli", "mongo"),
        r"""\b(?:(?:sshpass|(?:docker|podman|az) login|mongo\w*)(?: +\S+){0,8}? +-p|redis-cli(?: +\S+){0,8}? +-a) +["']?([^\s"']+)""",
        None,
    ),
    (
        ("identified", "password '"),
        r"(?:(?i:identified (?:with \w+ )?by|with password)|PASSWORD) '([^'\n]+)'",
        None,
    ),
    (("</",), r"(?i)<\w*(?:password|secret|token|apikey)>([^<\s]{4,})</", None),
    (
        tuple(SECRET_WORDS.split("|")),
        rf"(?i)[\w.-]*(?:{SECRET_WORDS})[\w.-]*{_ASSIGN}|--[\w-]*(?:{SECRET_WORDS})[\w-]* +",
        _assigned,
    ),
    (("pass", "pin"), rf"(?i)\b(?:pass(?:word|wd|phrase|code)|pin(?: code)?){_WHOSE}{_IS}", _stated),
    (("pass",), r"(?i)(?:\b|require)pass(?:word|wd|phrase)? +", _mentioned),
    (
        ("key", "token", "secret"),
        rf"(?i)\b(?:(?:{KEY_KINDS})[ _-]?key|token|secret)(?:{_WHOSE}{_IS}| +)",
        _key_like,
    ),
    (("密码", "密碼", "口令"), rf"(?:密码|密碼|口令){_IS_CHINESE}", _stated),
    (
        ("钥", "令牌", "是", "为"),
        rf"(?i)(?:密钥|秘钥|私钥|令牌|(?:key|token|secret)\s*[是为]){_IS_CHINESE}",
        _key_like,
    ),
)
