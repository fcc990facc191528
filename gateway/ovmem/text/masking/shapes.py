"""Secrets that are known by their shape, wherever they stand."""

import re
from collections.abc import Iterator

from ovmem.text.masking.search import Span, matches
from ovmem.text.masking.values import is_digest, randomness

# Each ends with an open count, so that it takes the whole of a token that has grown longer.
TOKEN_SHAPES = (
    # Models and hosting for them
    r"sk-(?:ant|proj|svcacct|admin|or|lf|live|test)-[\w-]{16,}",
    r"sk-[\w-]{0,24}[A-Za-z0-9]{20}[\w-]*",
    r"(?:hf|api_org|gsk|r8|fw|csk|pcsk|jina|lsv2_pt|lsv2_sk|wandb_v1)_[A-Za-z0-9]{5}\w{19,}",
    r"(?:xai-|pplx-|nvapi-|tvly-|csk-|llx-|tgp_v1_|AQ\.Ab)[\w-]{30,}",
    # Code hosts and package registries
    r"(?:gh[pousr]|github_pat|npm|rubygems|CLOJARS|dckr_pat|dckr_oat|CCIPAT|CCIPRJ|bkua|sq[uap])_[\w-]{20,}",
    r"gl(?:pat|ptt|rt|dt|ft|cbt|imt|oas|soat|ffct|agent)-[\w-]{20,}(?:\.\w+)*",
    r"(?:pypi-Ag|GR1348941|ATATT3|ATBB|ATCTT3|AKCp|cmVmdGtu|BBDC-)[\w+/=-]{20,}",
    r"(?:sgp_|SWMTKN-1-|SWMKEY-1-|sha256~|eyJrIjoi)[\w+/=-]{32,}",
    # Clouds
    r"(?:AKIA|ASIA|ABIA|ACCA|A3T[A-Z0-9])[A-Z0-9]{16,}",
    r"(?:LTAI|AKID|AKLT|AKTP)[A-Za-z0-9]{16,}",
    r"(?:AIza|GOCSPX-|ya29\.|1//0|ABSK|bedrock-api-key-)[\w+/=-]{24,}(?:\.[\w-]{8,})*",
    r"[\w~.-]{3}\dQ~[\w~.-]{30,}[\w~-]",
    r"(?:do[opr]_v1|sbp|sb_secret|nfp|vc[pikar]|fo1|rnd|napi|mdb_sa_sk|cfat|cfut)_[\w-]{24,}",
    r"pscale_(?:tkn|pw|oauth)_[\w=.-]{24,}[\w=]",
    r"(?:dapi[0-9a-f]{8}|HRKU-|pul-|tskey-\w+-|fm[12][ar]?_|hv[sbr]\.|dp\.(?:pt|st|sa|ct)\.(?:\w+\.)?)[\w+/=-]{24,}",
    r"\w{14}\.atlasv1\.[\w=-]{40,}",
    r"AGE-SECRET-KEY-1\w{40,}|ops_eyJ[\w+/=-]{40,}",
    # Payments, mail, chat and monitoring
    r"(?:[sr]k_(?:live|test|prod)|whsec)_[A-Za-z0-9+/=]{10,}",
    r"(?:shp(?:at|ca|pa|ss)_|sq0(?:atp|csp)-|shippo_(?:live|test)_|xkeysib-|PMAK-)[\w-]{22,}|EAA[A-Za-z0-9]{90,}",
    r"SG\.[\w-]{16,}\.[\w-]{16,}|SK[0-9a-f]{32,}|key-[0-9a-f]{32,}|[0-9a-f]{32}-us\d\w*",
    r"(?:xox[a-z](?:\.xox[a-z])?|xapp)-[\w%+/=-]{16,}",
    r"(?:bot)?\d{8,10}:AA[\w-]{32,}|[MNO][\w-]{23,25}\.[\w-]{6}\.[\w-]{27,}",
    r"(?:lin_api|ntn|figd|glsa|glc|sntry[su]|phx)_[\w+/=-]{30,}|re_[A-Za-z0-9]{8}_[A-Za-z0-9]{24,}",
    r"NR(?:AK|II|AA)-[\w-]{24,}|dt0c01\.\w{24}\.\w{40,}|pat\w{14}\.[0-9a-f]{64,}",
)
# A token starts a word, or follows an escape such as \n or %3D.
_START = r"(?:\b|\\[nrt]|%[0-9A-F]{2})"
TOKEN = f"{_START}({'|'.join(TOKEN_SHAPES)})"
# The next two can read far and then fail. Inside TOKEN they would do so again after each of its matches.
# A JWT, and OpenViking's account.user.secret:
DOTTED = _START + r"(eyJ[\w-]{8,}\.[\w-]{2,}\.[\w.-]*[\w-]|[\w-]+=?=?\.[\w-]+=?=?\.[\w-]{86,}=?=?)"
# Most other providers' form: a word, an underscore and a random rest, longer than an object's id.
PREFIXED = r"(?:^|\\[nrt]|[^\w/.\\-])([A-Za-z]{2,12}_[\w-]{32,})"

# Between a key's lines: line ends, perhaps escaped, and the quotes or line numbers of a listing.
_GAP = r"""(?:[\s>#"',]|\\+[rn]|\d+[\t→])"""
_LINE = r"(?:[A-Za-z0-9+/=]{16,}|(?:Proc-Type|DEK-Info|Version|Comment): [^\n\\]*)"
_END = rf"(?:{_GAP}|[A-Za-z0-9+/=])*-----END [A-Z0-9 ]*-----"
PRIVATE_KEY = rf"-----BEGIN [A-Z0-9 ]*PRIVATE KEY[A-Z ]*-----(?:(?:{_GAP}*{_LINE})+(?:{_END})?|{_END})"


def spans(text: str) -> Iterator[Span]:
    for pattern in (TOKEN, DOTTED):
        yield from (found.span(1) for found in matches(pattern, text) if not _is_name(found[1]))
    if "_" in text:
        yield from (found.span(1) for found in matches(PREFIXED, text) if _has_random_run(found[1]))
    if "PRIVATE KEY" in text:
        yield from (found.span() for found in matches(PRIVATE_KEY, text))


def _is_name(token: str) -> bool:
    """Whether this is words joined by - or _, such as npm_config_legacy_peer_deps."""
    words = re.split(r"[-_.]", token)
    return len(words) > 3 and all(
        len(word) < 16 and re.fullmatch(r"[A-Z]?[a-z]*\d{0,3}|[A-Z]+", word) for word in words
    )


def _has_random_run(token: str) -> bool:
    # Random letters and digits measure about 0.5, and a name in camel case under 0.3.
    return any(
        randomness(run) >= 0.33 and not is_digest(run) for run in re.findall("[A-Za-z0-9]{20,}", token)
    )
