"""Decides what of a message may be kept, with no I/O."""

import re
from dataclasses import dataclass

from ovmem.config import Config
from ovmem.text import filters
from ovmem.text.masking import mask
from ovmem.text.typed import Said, own_words

_KEYWORDS = re.compile(
    r"\b(?:remember|prefer\w*|decid\w+|decision|important|always|never|from now on|favou?rite|"
    r"i (?:like|love|hate|dislike|want|need|use|am)|we (?:use|chose|agreed)|my \w+ is)\b"
    r"|记住|记得|偏好|喜欢|讨厌|习惯|决定|重要|总是|永远|从不|以后|优先|我叫|我是|我的",
    re.I,
)


@dataclass(frozen=True, slots=True)
class Verdict:
    said: Said
    text: str = ""  # Safe to write down. The diary uses it even when the message is not sent.
    skipped: str = ""  # Why it is not sent.
    masked: bool = False
    cut: bool = False


def judge(said: Said, config: Config) -> Verdict:
    settings = config.settings
    if said.machine:
        return Verdict(said, skipped=said.machine)
    if not (words := own_words(said.text)):
        return Verdict(said, skipped="only injected context" if said.text.strip() else "no text")
    filtered = filters.apply(settings.capture_filters, words, said.role)
    if not filtered or filtered.isspace():
        return Verdict(said, skipped="dropped by captureFilters")
    text = mask(filtered, config.secrets)  # Before the cut, which could leave half a secret unrecognised.
    skipped = ""
    if said.role == "assistant" and not settings.capture_assistant_turns:
        skipped = "assistant text, and captureAssistantTurns is off"
    elif settings.capture_mode == "keyword" and not _KEYWORDS.search(text):
        skipped = "no trigger word, and captureMode is keyword"
    limit = settings.capture_max_length
    return Verdict(said, text[:limit], skipped, masked=text != filtered, cut=len(text) > limit)


def summary_model(config: Config, session_name: str) -> str:
    """The model that the user chose for sessions of this one's host; empty if they are not summarised."""
    settings = config.settings
    if not session_name.startswith("oc-"):
        return settings.summary_model
    parts = (settings.opencode_provider, settings.opencode_model)
    return "/".join(parts) if all(parts) else ""


def why_off(config: Config, session_id: str, cwd: str) -> str:
    """Empty while capture is on."""
    if not config.settings.enabled:
        return "memory is switched off"
    if config.bypassed(session_id, cwd):
        return "the session is bypassed"
    return "" if config.settings.auto_capture else "autoCapture is off"
