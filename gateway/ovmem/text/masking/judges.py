"""Whether a value is a secret, given its place.

After ``password=`` even a plain word is one; after "key", only a random string.
"""

import re

from ovmem.text.masking import vocabulary
from ovmem.text.masking.values import Value, is_digest, randomness, words

# The words that make a name a secret's, surest first.
_KINDS = {
    "password": rf"{vocabulary.PASSWORD}|(db|sql|ssh|smtp|mail|admin|user|root|store|become)_?(pass|pwd?)",
    "token": rf"(({vocabulary.KEY_KINDS})_?key|secret|token|credential)s?",
    "pass": r"(^|_|require|key)(pass|pwd?|psk)",
    "key": r"(^|_)(key|auth|sig|signature|creds?|pat|salt|pepper)",
}
# What stands before the verb in "all tests pass: `make test`".
_PASSING = (
    r"(?i)(?:\b(?:\w*(?:test|check|type|build|lint|suite|case|spec|job)s?"
    r"|all|both|they|to|should|must|now|still)|[✓✔✅☑]\W?) $"
)
# Paths, settings, files, identifiers, versions, amounts, tests and tickets.
_TECHNICAL = (
    r"^[\w.-]*/[\w/.-]*$|^\w+=[^=]|\.[a-z]+$|[a-z]{2}_[a-z]{2}|^[vV#(]?\d+[.:-][\d.:-]+|^\(?\d+[a-z]{1,5}$"
    r"|^Test[A-Z_]|^[A-Z]+-\d+$|^[-#(]+\w+$|[`<].*[`>]"
)


def assigned(value: Value) -> bool:
    """After ``name=``, ``"name":`` or ``--name``: the name decides what is asked."""
    name = words(re.split(r"[^\w .-]", value.lead.lstrip("|(\"' *`"))[0])
    kinds = ((kind, re.fullmatch(rf"(.*)(?:{word})(?P<tail>_.*|)", name)) for kind, word in _KINDS.items())
    kind, found = next(((kind, found) for kind, found in kinds if found), ("", None))
    if not found or _is_about(value, name, found[1], found["tail"]):
        return False
    if name in ("pass", "passes") and ":" in value.lead and re.search(_PASSING, value.before):
        return mentioned(value)
    is_env = value.in_shell and value.lead.isupper()
    # With more words after the telling one, only an env file's name is surely a secret's.
    is_sure = is_env or not found["tail"]
    if kind == "key":
        is_id = re.search("pub|cache|idem", name) or (is_digest(value.text) and not value.lead.isupper())
        is_key = value.is_key or (value.quoted and value.lead.isupper() and near_password(value))
        return len(value.text) >= 16 and is_key and not is_id and (is_sure or value.lead.isupper())
    if kind == "token":
        return _token(value, name, is_text=is_sure and (value.in_shell or value.quoted), is_env=is_env)
    if is_env or (is_sure and value.in_shell and kind == "password"):
        return not re.fullmatch(f"(?i){vocabulary.NO_VALUE}", value.text)
    if is_sure and (kind == "password" or (value.quoted and not found[1])):
        return _password(value)
    return mentioned(value)


def _is_about(value: Value, name: str, head: str, tail: str) -> bool:
    """Whether this says something about a secret, or where to get it, and does not give it."""
    text = value.text
    if re.search(rf"_({vocabulary.ABOUT_AFTER})s?(_|$)", tail):
        return not (value.is_key and text.endswith("=") and len(text) > 40)
    if not head and re.match("(secret|token)_(?!key)", name) and value.is_name:
        return True
    if re.search(rf"(^|_)({vocabulary.ABOUT_BEFORE})_?$", head) and not value.is_key:
        return True
    if re.match(r"[\^~>=<]*v?\d+\.\d+\.", text) or re.match(r":\d+:", value.lead[-1:] + text):
        return True  # A package's version, or a file's line.
    if value.is_code:
        return not value.in_shell or bool(re.search(r"(?i)env|conf|sett|args|pass|secret|token|key", text))
    if value.lead.startswith("-") and value.lead.endswith(" "):  # As in "the --password option".
        return value.is_common or value.is_label
    return value.is_label and (not (value.in_shell or value.quoted) or text.isupper() or words(text) in name)


def _password(value: Value) -> bool:
    text = value.text
    if value.is_common or (value.is_label and not text.islower()):
        return False
    if re.search(r"\w\w \w\w", text):  # A passphrase, unless it is a message.
        return not re.search(rf"^[A-Z]|(?i:{vocabulary.PASSWORD})|\b(is|be|not|the)\b", text)
    ends_entry = re.match(r"[ \t]*(\r?\n|\\n|$|#|--|\|)|[&;]\w", value.after)
    is_variable = "_" in text or (" = " in value.lead and re.search(r"    |, $|\w $", value.before))
    return value.quoted or (value.is_odd and not value.is_name) or bool(ends_entry and not is_variable)


def _token(value: Value, name: str, *, is_text: bool, is_env: bool) -> bool:
    text = value.text
    if len(text) < 6 or re.fullmatch(
        rf"(?i){vocabulary.NO_VALUE}|[\d_,.]{{,11}}|[a-z]{{2,}}=[a-z]{{3}}.*", text
    ):
        return False
    if is_text and (is_env or name.endswith("secret_key")) and not value.is_label:
        return True
    if " " in text:
        return is_text and "secret" in name and _password(value)
    if re.search(r"[\\\[({<]", text) and not (is_text and "secret" in name):
        return False
    if value.is_random or re.fullmatch("[a-z]{16,}", text):
        return True
    if value.is_name or re.fullmatch(r"[a-z]+\d?([_.-][a-z]*\d{0,2})+|[A-Za-z]+\d", text):
        # A parser's tokens are words too, and a cluster's secrets have names.
        is_kept = "-" in text and name.endswith("secret") and not re.search(vocabulary.SECRET_KINDS, name)
        may_be_name = re.search("^token$|^secret$|tokens|secrets|cred", name) or value.is_label or is_kept
        return is_text and (is_env or not (may_be_name or value.is_common))
    return value.is_odd and (is_text or mentioned(value))


def argument(value: Value) -> bool:
    """In ``define("PASSWORD", …)`` or ``setPassword(…)``, where a plain word is mostly another name."""
    is_constant = value.lead.isupper() and not (value.text.isupper() or value.is_label)
    return value.quoted and (is_constant or mentioned(value)) and assigned(value)


def in_list(value: Value) -> bool:
    """After ``"--password",`` in a list of arguments, which may also be a list of an option's names."""
    option = re.match(r"[\w.-]*", value.lead)
    is_text = (
        (value.quoted or "\n" in value.lead) and not value.text.startswith("-") and " " not in value.text
    )
    return bool(option and is_text and assigned(value._replace(lead=f"{option[0]} ", before="")))


def attached(value: Value) -> bool:
    """Straight after the ``-p`` of any command, where most words are the rest of an option's name."""
    return len(value.text) >= 8 and not value.quoted and mentioned(value) and near_password(value)


def in_cell(value: Value) -> bool:
    """In a table, beside or below the cell with its name. A capitalised word is another heading."""
    is_alone = re.match(r"\S{0,3} *\|(?![^\n]*\n *\|[ :]*--)", value.after) and " " not in value.text
    return bool(is_alone) and (value.is_odd or not value.text.istitle()) and assigned(value)


def in_header(value: Value) -> bool:
    """After ``Authorization:`` and any scheme."""
    return len(value.text) >= 6 and value.is_odd and not (value.is_code or value.is_name or " " in value.text)


def stated(value: Value) -> bool:
    """After "the password is". A plain word counts only where the clause ends with it."""
    if value.is_common or value.is_label or value.is_code:
        return False
    if value.is_odd:
        return not re.match(r"(?i)\s*(char|car[aá]c|zeichen|digit|byte|bit|day|[位个天年文桁])", value.after)
    ends_clause = r"[.,;!)]*\s*($|\n)|[.,;!] |[，。；！]| (and|but|so|if) | ?(です|입니다|है)"
    is_phrase = value.text.count("-") >= 3
    # Chinese puts no space after a password, and no word of this length in a sentence about one.
    runs_on = len(value.text) >= 8 and value.text.islower() and not value.after[:1].isascii()
    stands_alone = re.match(ends_clause, value.after) or is_phrase or runs_on
    return value.quoted or bool(stands_alone and not re.search(r"[_/]", value.text))


def mentioned(value: Value) -> bool:
    """After a bare "password", which a sentence may follow with anything."""
    text = value.text
    if len(text) < 6 or " " in text or value.is_code or value.is_name or re.search(_TECHNICAL, text):
        return False
    return value.is_odd and bool(re.search(r"\d|\w[!@#$%^&*]+\w", text) or value.is_random)


def announced_token(value: Value) -> bool:
    """After "the token is", which mostly leads to words about the token."""
    return value.is_key or (len(value.text) >= 12 and value.is_random and mentioned(value))


def announced_key(value: Value) -> bool:
    """After "the key is", which may be a cache's or a table's."""
    return len(value.text) >= 20 and value.is_key and not is_digest(value.text)


def near_password(value: Value) -> bool:
    """A word with a number after it, as people make them, or noise, as programs do."""
    text = value.text
    is_name = r"_[a-z]{4}|[a-z]{4}[_-]|^\W\w+$|(?i:pass|user|test)|\D(8|16|32|64|128|256|384|512|25519)$"
    is_whose = re.search(r"\b(for|on|in|at|of|from|user|by) \W?$", value.before)
    if is_whose or is_digest(text) or re.search(is_name, text):
        return False
    is_made = re.fullmatch(r"[A-Za-z][a-z@$013]{3,}(\d{2,4}[!#$%*@]*|\d[!#$%*@]+|[!#$%*@]\d+)", text)
    noise = 0.2 if re.search(r"[!#$%&*@^]", text) else 0.4
    return bool(is_made) or (value.is_random and randomness(text) >= noise)


def near_token(value: Value) -> bool:
    return value.text.isalnum() and len(value.text) >= 24 and value.is_key and not is_digest(value.text)
