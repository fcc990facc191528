"""Text in which a secret has given way to a placeholder: the server's, from its Privacy store, or ours."""

import re
from difflib import SequenceMatcher

SERVERS = re.compile(r"\{\{ov_privacy:[^{}\s]+\}\}")
_ANY = re.compile(rf"{SERVERS.pattern}|\[REDACTED\]")
_WORD = re.compile(r"\S+\s*|\s+")


def restored(text: str, original: str) -> str | None:
    """``text``, a later version of ``original``, with the values that ``original`` has for its placeholders.

    None if the words around a placeholder have changed so much that its value cannot be told.
    """
    if not _ANY.search(text):
        return text
    old_words, new_words = _WORD.findall(original), _WORD.findall(text)
    pieces = []
    for _, old_start, old_end, start, end in SequenceMatcher(None, old_words, new_words).get_opcodes():
        old, new = old_words[old_start:old_end], new_words[start:end]
        if not old or not _ANY.search("".join(new)) or _ANY.search("".join(old)):
            pieces += new
        elif stands_for("".join(new), "".join(old)):
            pieces += old
        elif len(old) == len(new):
            for was, now in zip(old, new, strict=True):
                if _ANY.search(now) and not stands_for(now, was):
                    return None
                pieces.append(was if _ANY.search(now) else now)
        else:
            return None
    return "".join(pieces)


def stands_for(text: str, original: str) -> bool:
    """Whether they differ only in the placeholders."""
    first, *middle, last = _ANY.split(text)
    inner = "".join(f"(?>.+?{re.escape(part)})" for part in middle)
    return bool(re.fullmatch(f"{re.escape(first)}{inner}.+{re.escape(last)}", original, re.DOTALL))
