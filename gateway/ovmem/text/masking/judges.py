"""Whether a value is a secret. The more surely its place announces one, the less is asked of the value."""

import re

from ovmem.text.masking.values import Value, is_digest, words

KEY_KINDS = "api|access|secret|private|auth|encryption|signing|master|license|account|client|app|subscription"
# Words that may follow the telling one in a name: DB_PASSWORD_PROD, SECRET_KEY_BASE.
QUALIFIERS = r"\d+|prod|production|dev|staging|test|local|live|old|new|value|base|b|data|string"


def assigned(value: Value) -> bool:
    """After ``name=``, ``"name":`` or ``--name``: the name's last word decides."""
    name = re.split(r"[^\w.-]", value.lead, maxsplit=1)[0]
    telling = re.sub(rf"(_({QUALIFIERS}))+$", "", words(name))
    # In an env file or a shell, a bare word is text. In code it is a variable.
    in_shell = name.isupper() and value.lead == f"{name}="
    if value.is_call or (value.is_label and (value.is_attribute or not in_shell)):
        return False
    if value.is_attribute and not in_shell:
        return False
    if re.fullmatch(r"((first|second|next|last|render|by)_)?pass|pwd?", telling):
        return mentioned(value)
    if re.search(r"pass_?(word|wd|phrase|code)$|(_|require|store|key)pass$|_pwd?$", telling):
        return _password(value, is_text=in_shell or value.quoted)
    if re.search(rf"(secret|token|credential|({KEY_KINDS})_?key)s?$", telling):
        # A parser's tokens are quoted words too.
        return _token(value, is_text=in_shell or (value.quoted and not re.fullmatch("tokens?", telling)))
    if re.search(r"(^|_)(key|auth|sig|signature|creds?)$", telling) and not re.search(
        "pub|cache|idem", telling
    ):
        is_id = (is_digest(value.text) and not name.isupper()) or ":" in value.text
        return len(value.text) >= 16 and value.is_random and not is_id
    return False


def _password(value: Value, *, is_text: bool) -> bool:
    if value.is_common or (" " in value.text and "password" in value.text.lower()):
        return False
    ends_entry = re.match(r"[ \t]*(\r?\n|\\n|$|#|--)|[&;]\w", value.after)
    return is_text or value.is_odd or bool(ends_entry and "_" not in value.text)


def _token(value: Value, *, is_text: bool) -> bool:
    text = value.text
    if len(text) < 6 or " " in text or value.is_common or (text.isdigit() and len(text) < 12):
        return False
    is_variable = not value.quoted and re.fullmatch(r"[a-z_]+\d?|\w*_[a-z]+", text)
    is_long_word = re.fullmatch("[a-z]{16,}", text)
    return is_text or bool(is_long_word) or value.is_random or (value.is_odd and not is_variable)


def stated(value: Value) -> bool:
    """After "the password is". A plain word counts only where the clause ends with it."""
    if value.is_common or value.is_label or value.is_call or value.is_attribute:
        return False
    if value.is_odd:
        return not re.match(r"\s*(char|digit|byte|bit|day|[位个天年])", value.after)
    ends_clause = re.match(r"[.,;!)]*\s*($|\n)|[.,;!] |[，。；！]| (and|but|so|if) ", value.after)
    is_phrase = value.text.count("-") >= 3
    # Chinese puts no space after a password, and no word of this length in a sentence about one.
    runs_on = len(value.text) >= 8 and value.text.islower() and not value.after[:1].isascii()
    return value.quoted or bool((ends_clause or is_phrase or runs_on) and not re.search(r"[_/]", value.text))


def mentioned(value: Value) -> bool:
    """After a bare "password", which a sentence may follow with anything."""
    text = value.text
    is_name = value.is_call or re.search(r"/|=.|\.[a-z]+$|[a-z]_[a-z]|^[vV]?[\d.-]+$", text)
    return len(text) >= 6 and bool(re.search(r"\d", text)) and value.is_odd and not is_name


def key_like(value: Value) -> bool:
    """After "the token is", which mostly leads to words about the token."""
    return len(value.text) >= 12 and (value.is_random or mentioned(value)) and not value.is_call


def random_key(value: Value) -> bool:
    """After "the key is", which may be a cache's or a table's."""
    return len(value.text) >= 20 and value.is_random and not is_digest(value.text) and ":" not in value.text


def in_header(value: Value) -> bool:
    """After ``Authorization:`` and any scheme."""
    if value.is_call or value.is_attribute or value.is_label or len(value.text) < 6:
        return False
    return value.is_odd or not re.fullmatch(r"[A-Z]?[a-z_-]+|[A-Z_]+", value.text)
