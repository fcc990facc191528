"""Decides whether a session is captured, and what of each message may be kept."""

import os
import re
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import PurePath
from typing import NamedTuple

from ovmem.app import Context
from ovmem.config import checkout
from ovmem.model import Message, Speaker
from ovmem.text import filters
from ovmem.text.commands import COMMAND_CHARS
from ovmem.text.failures import telling_lines
from ovmem.text.masking import mask, scan, secrets_in
from ovmem.text.typed import one_line, own_words, printable, shortened

PATH_CHARS = 200

_BARE_COMMAND = re.compile(r"/[\w:-]+")
_KEYWORDS = re.compile(
    r"\b(?:remember|prefer\w*|decid\w+|decision|important|always|never|from now on|favou?rite|"
    r"i (?:like|love|hate|dislike|want|need|use|am)|we (?:use|chose|agreed)|my \w+ is)\b"
    r"|记住|记得|偏好|喜欢|讨厌|习惯|决定|重要|总是|永远|从不|以后|优先|我叫|我是|我的",
    re.I,
)


@dataclass(frozen=True, slots=True)
class Verdict:
    message: Message  # Safe to write down. The history takes it whole, even when it is not sent.
    skipped: str = ""  # Why it is not sent to a server.
    secrets: set[str] = field(default_factory=set)  # The values that were masked in it.
    masked: bool = False


def judge(ctx: Context, message: Message) -> Verdict:
    settings, speaker = ctx.settings, message.speaker
    if speaker is Speaker.HOST:
        return Verdict(replace(message, text=""), skipped=message.text)
    words = shortened(own_words(printable(message.text)))
    filtered = _filtered(ctx, words, "user" if speaker is Speaker.USER else "assistant")
    # Before any cut, which could leave half a secret unknown. An error may repeat its command's secret.
    secrets = secrets_in(shortened(printable(message.command)))
    text, found = scan(filtered, {*ctx.secrets, *secrets})
    skipped = ""
    if not words:
        skipped = "only injected context" if message.text.strip() else "no text"
    elif not filtered:
        skipped = "dropped by captureFilters"
    elif speaker not in (Speaker.USER, Speaker.ASSISTANT):
        skipped = "kept only in the history"
    elif speaker is Speaker.ASSISTANT and not settings.capture_assistant_turns:
        skipped = "assistant text, and captureAssistantTurns is off"
    elif _BARE_COMMAND.fullmatch(text):
        skipped = "a command with no words"
    elif settings.capture_mode == "keyword" and not _KEYWORDS.search(text):
        skipped = "no trigger word, and captureMode is keyword"
    safe = replace(
        message,
        # Picking lines puts others next to each other, so they are masked again.
        text=mask(telling_lines(text)) if speaker is Speaker.FAILURE else text,
        command=_line(ctx, shortened(message.command), COMMAND_CHARS, found),
        read=_paths(ctx, message.read),
        edited=_paths(ctx, message.edited),
        ref=message.ref and mask(message.ref, ctx.secrets),
    )
    return Verdict(safe, skipped, secrets | found, masked=text != filtered)


class Place(NamedTuple):
    branch: str = ""
    worktree: str = ""


class Places:
    """Finds branches and worktrees, filtered and masked. It looks at each folder once."""

    def __init__(self, ctx: Context) -> None:
        self._ctx, self._project = ctx, ctx.project
        self.now, self.as_recorded = cache(self._now), cache(self._as_recorded)

    def _now(self, folder: str) -> Place:
        """For a session that is in ``folder`` at this moment."""
        found = self._own_checkout(folder)
        return self._safe(found.branch(), found.git_root)

    def _as_recorded(self, branch: str, folder: str) -> Place:
        """A host records its working directory, which may be below the worktree, or gone by now."""
        return self._safe(
            branch, self._own_checkout(folder).git_root if os.path.isdir(folder) else branch and folder
        )

    def _safe(self, branch: str, worktree: str) -> Place:
        return Place(_line(self._ctx, branch, PATH_CHARS), _line(self._ctx, worktree, PATH_CHARS))

    def _own_checkout(self, folder: str) -> checkout.Checkout:
        """The agent may have gone to another worktree of the project, but also to another repository."""
        if not (self._project.root and os.path.isdir(self._project.root)):
            return checkout.Checkout(folder)
        own = checkout.around(self._project.root)
        there = own if folder == self._project.root else checkout.around(folder)
        return there if there.common_dir == own.common_dir else own


def why_off(ctx: Context, *folders: str) -> str:
    """Empty while capture is on. ``folders`` are where else the session is, or has been."""
    if not ctx.settings.enabled:
        return "memory is switched off"
    if is_bypassed(ctx, *folders):
        return "the session is bypassed"
    return "" if ctx.settings.auto_capture else "autoCapture is off"


def is_bypassed(ctx: Context, *folders: str) -> bool:
    id = ctx.session.id if ctx.session else ""
    return any(ctx.config.bypassed(id, folder) for folder in {ctx.project.cwd, *filter(None, folders)})


def project_path(ctx: Context, path: str) -> str:
    """A file's name as we keep it: from the project's root, filtered and masked."""
    given, project = PurePath(path), ctx.project
    # The root may be spelt through a link, or be another checkout's.
    roots = (project.root or project.cwd, *sorted(project.folders, key=len))
    root = next((folder for folder in roots if given.is_relative_to(folder)), None)
    return _line(ctx, (given.relative_to(root) if root else given).as_posix(), PATH_CHARS)


def _paths(ctx: Context, paths: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(filter(None, (project_path(ctx, path) for path in paths)))


def _line(ctx: Context, text: str, limit: int, secrets: Iterable[str] = ()) -> str:
    known = {*ctx.secrets, *secrets}
    return text and one_line(mask(_filtered(ctx, printable(text), "assistant"), known), limit)


def _filtered(ctx: Context, text: str, role: str) -> str:
    return text and (filters.apply(ctx.settings.capture_filters, text, role) or "").strip()
