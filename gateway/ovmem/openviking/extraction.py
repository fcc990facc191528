"""Which of the server's memories came from a conversation. Each commit lists what it made in its archive."""

import json
import re
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from ovmem.model import Entry
from ovmem.openviking import uris
from ovmem.openviking.rest import Api, each_at_once
from ovmem.text import overlap
from ovmem.text.sentences import sentences

SHORTEST_QUOTE_CHARS = 25  # A shorter sentence, such as "Run the tests.", may be from any turn.

_CHAT_LOG = re.compile(r"^# .*ChatLog:$", re.MULTILINE)
_SPEAKER = re.compile(r"^\*\*[^*\n]+\*\*: ", re.MULTILINE)


class Extracted(NamedTuple):
    own: list[Entry]  # They quote the conversation, or hold nothing else.
    mixed: list[Entry]  # The server has merged them with what it knew from elsewhere.


def parts_of(text: str) -> tuple[str, list[str]]:
    """A memory's own words, and for an event the messages that it quotes."""
    summary, *log = _CHAT_LOG.split(text, maxsplit=1)
    return summary, [message.strip() for message in _SPEAKER.split("".join(log)) if message.strip()]


def quotes(text: str, said: Sequence[str]) -> bool:
    """Whether ``text`` holds a sentence of these messages word for word."""
    text = " ".join(text.split())
    pieces = (" ".join(sentence.split()) for message in said for sentence in sentences(message))
    return any(len(piece) >= SHORTEST_QUOTE_CHARS and piece in text for piece in pieces)


async def made_from(api: Api, sessions: Sequence[str], said: Sequence[str] | None = None) -> Extracted:
    """The memories from these sessions and their subagents. With ``said``, only from those messages."""
    root = (await api.identity()).root
    named = re.compile(f"/(?:{'|'.join(map(re.escape, sessions))})(?:__.*)?(?:-again)*/?$")
    folders = [each.uri for each in await api.ls(f"{root}/sessions", distrust=True) if named.search(each.uri)]
    listings = await each_at_once(lambda folder: api.ls(folder, recursive=True), folders)
    diffs = sorted(
        each.uri for listed in listings for each in listed if each.uri.endswith("/memory_diff.json")
    )
    added, last_written = set[str](), dict[str, str]()
    for diff in await each_at_once(api.read, diffs):
        with suppress(KeyError, TypeError, ValueError):
            operations = json.loads(diff or "")["operations"]
            added |= {each["uri"] for each in operations["adds"]}
            last_written |= {
                each["uri"]: str(each["after"]) for each in operations["adds"] + operations["updates"]
            }
    touched = [uri for uri in last_written if uris.is_inside(uri, [root]) and not uris.is_document(uri)]
    found = Extracted([], [])
    for uri, text in zip(touched, await each_at_once(api.read, touched), strict=True):
        if not text:
            continue
        entry = uris.to_entry(uri, text)
        summary, quoted = parts_of(entry.text)
        if said is None:
            is_own, is_mixed = uri in added and text.strip() == last_written[uri].strip(), True
        else:
            whole = "\n".join(said)
            is_mixed = quotes(text, said) or any(
                overlap.resembles(each, whole) for each in sentences(summary)
            )
            is_own = overlap.repeats(summary, whole) or (bool(quoted) and quotes(text, said))
        if is_own or is_mixed:
            (found.own if is_own else found.mixed).append(entry)
    return found
