"""What is kept of the shell commands that worked: commits, pull requests, and what worked after a failure."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

from ovmem.model import Message, Speaker
from ovmem.text.patterns import Lazy
from ovmem.text.typed import one_line, printable

if TYPE_CHECKING:
    from ovmem.text.shell import Command

COMMAND_CHARS = 300  # So much of a command is kept, and compared.
OPEN_FAILURES = 5  # The latest ones, for which a later command may be the fix.

_PUBLISHING = Lazy(
    r"\bgit\b.*\b(?:commit|merge|cherry-pick|revert)\b"
    r"|\b(?:gh|glab)\b.* (?:pr|mr) (?:create|new|edit|update)\b"
)
_COMMITTED = Lazy(r"^\[[^\]\n]+ ([0-9a-f]{7,40})\] (.*)", re.M)
_MERGED = Lazy(r"^Merge made by ", re.M)
_NOT_COMMITTED = Lazy(r"^(?:nothing (?:added )?to commit|no changes added|fatal|error|failed)\b", re.I | re.M)
_TRAILERS = Lazy(
    r"(?:\n+(?:[\w-]+-(?:by|id|checkpoint|session): |(?:🤖 )?generated (?:with|by) \[|🤖).*)+\Z", re.I
)
_PULL_REQUEST = Lazy(r"https?://\S+/(?:pull|merge_requests)/\d+")

_SHELL_EDIT = Lazy(r"\b(?:sed|perl) +-\w*i|\bapply_patch\b|\bcat +>|\bgit (?:stash|restore|apply)\b")
_CHANGE_FOLDER = Lazy(r"^cd +\S+ *(?:&&|;) *")
# What only trims the output, but then also hides the exit status.
_OUTPUT_FILTER = Lazy(
    r" *\d?>(?:&\d| ?/dev/null)|\s*\| *(?:head|tail|grep|tee)\b[^&;]*$|\s*\|\| *(?:true|echo\b.*)$"
)
_FAULT = Lazy(r"(?<!\b0 )\b(?:error|fail|fatal|not found)", re.I)
_LOOKING = {"cat", "echo", "find", "grep", "head", "ls", "rg", "tail", "type", "wc", "which"}


def distilled(messages: Iterable[Message], earlier: Iterable[Message] = ()) -> Iterator[Message]:
    """``messages`` with each command that worked replaced by what is kept of it, which is mostly nothing.

    ``earlier`` are the messages just before them, whose failures may still be open.
    """
    failed: list[str] = []
    for message in earlier:
        _is_fix(message, failed)
    for message in messages:
        is_fix = _is_fix(message, failed)
        if message.speaker is not Speaker.SUCCESS or is_fix:
            yield replace(message, text="") if is_fix else message
        if _PUBLISHING.search(message.command):
            yield from _published(message)


def _is_fix(message: Message, failed: list[str]) -> bool:
    """Whether it is the first similar command to work after one of ``failed``, which this updates."""
    if not (failed or message.speaker is Speaker.FAILURE):
        return False
    edits_in_shell = message.speaker is Speaker.SUCCESS and _SHELL_EDIT.search(message.command)
    if message.opens_turn or message.edited or edits_in_shell:
        failed.clear()
    command = _OUTPUT_FILTER.sub("", whole := one_line(message.command, COMMAND_CHARS))
    if message.speaker is Speaker.FAILURE and command:
        failed[:] = [*failed, command][-OPEN_FAILURES:]
    if message.speaker is not Speaker.SUCCESS or (command != whole and _FAULT.search(message.text)):
        return False
    answered = [each for each in failed if is_similar(each, command)]
    failed[:] = [each for each in failed if each not in answered]
    return bool(answered) and command not in answered


def is_similar(failed: str, worked: str) -> bool:
    """Whether ``worked`` tries the same: with most of the other's words, or just its arguments."""
    cores = (_OUTPUT_FILTER.sub("", _CHANGE_FOLDER.sub("", each)) for each in (failed, worked))
    old, new = (re.sub("['\"]", "", core).split() for core in cores)
    if not (old and new) or (new[0] in _LOOKING and new[0] != old[0]):
        return False
    if any(a != b and b.startswith((a.rstrip("/") + "/", a + "::")) for a in old[1:] for b in new[1:]):
        return False  # It ran only a part.
    kept = [word for word in old if word in " ".join(new)]
    mostly = len(kept) >= 0.75 * len(old) and len("".join(kept)) >= 0.6 * len("".join(old))
    return mostly or (len(old) > 1 and old[1:] == new[1:])


def _published(result: Message) -> Iterator[Message]:
    """Its commits and pull requests. A command that failed may have made some before it did."""
    from ovmem.text import shell  # Its parser is loaded only for a turn that commits.

    script, output = shell.split(result.command), printable(result.text)
    base = replace(result, command="")
    for number, (ref, text) in enumerate(_commits(script, output, worked=result.speaker is Speaker.SUCCESS)):
        yield replace(
            base, id=f"{base.id}-{number}", speaker=Speaker.COMMIT, text=_TRAILERS.sub("", text), ref=ref
        )
    for number, (url, text) in enumerate(_pull_requests(script, output)):
        text = _TRAILERS.sub("", text) or "(title not known)"
        yield replace(base, id=f"{base.id}-pr-{number}", speaker=Speaker.PULL_REQUEST, text=text, ref=url)


def _commits(script: list["Command"], output: str, *, worked: bool) -> Iterator[tuple[str, str]]:
    """Each one's hash, if git printed that, and its message."""
    printed, merges = _COMMITTED.findall(output), len(_MERGED.findall(output))
    worked = worked and not _NOT_COMMITTED.search(output)
    commits = [
        each for each in script if _runs(each.words, "git", "commit") and "--dry-run" not in each.words
    ]
    picked = max(len(printed) - len(commits), 0)
    for command in script:
        words = command.words
        text = "\n\n".join(_values(words, "m", "--message")).strip()
        text = text or (command.heredoc.strip() if _values(words, "F", "--file") else "")
        text = "" if text.startswith("$") else text  # A variable or a file held the message.
        if command in commits:
            ref, subject = printed.pop(0) if printed else (_hash_before(text, output), "")
            if subject or (text and worked):
                yield ref, text or subject
        elif _runs(words, "git", "merge") and merges:  # Git prints neither the hash nor the message.
            merges -= 1
            *_, branch = (word for word in words if not word.startswith("-"))
            text = text or f"Merge branch '{branch}'"
            yield _hash_before(text, output), text
        elif any(_runs(words, "git", each) for each in ("cherry-pick", "revert", "merge")):
            yield from printed[:picked]
            printed, picked = printed[picked:], 0


def _pull_requests(script: list["Command"], output: str) -> Iterator[tuple[str, str]]:
    """The URL of each that was opened or described, and its title and description."""
    urls = [] if "already exists" in output else _PULL_REQUEST.findall(output)
    for words, heredoc in script:
        if urls and (_runs(words, "gh", "pr") or _runs(words, "glab", "mr")):
            body = _values(words, "b", "--body", "--description")
            body = body or ([heredoc] if _values(words, "F", "--body-file") else [])
            text = "\n\n".join([*_values(words, "t", "--title"), *body]).strip()
            if {"create", "new"} & set(words) or (text and {"edit", "update"} & set(words)):
                yield urls.pop(0), text


def _runs(words: list[str], program: str, subcommand: str) -> bool:
    """Also behind a wrapper or a variable, and with options such as ``-C folder`` before the subcommand."""
    if program not in words or words[0] in _LOOKING:
        return False
    rest = words[words.index(program) + 1 :]
    while rest and rest[0].startswith("-"):
        del rest[: 2 if rest[0] in ("-C", "-c", "-R", "--repo") else 1]
    return rest[:1] == [subcommand]


def _values(words: list[str], letter: str, *names: str) -> list[str]:
    """An option's values, as in ``-m X``, ``-am X``, ``-mX``, ``--message X`` and ``--message=X``."""
    option = re.compile(rf"(?s)-[aqsnv]*{letter}(.*)|(?:{'|'.join(names)})(?:=(.*))?")
    rest = iter(words)
    return [found[1] or found[2] or next(rest, "") for word in rest if (found := option.fullmatch(word))]


def _hash_before(message: str, output: str) -> str:
    """For a quiet commit that is followed by ``git log --oneline``."""
    subject = re.escape(message.strip().partition("\n")[0])
    found = subject and re.search(rf"(?m)^([0-9a-f]{{7,40}}) (?:\(.*\) )?{subject}", output)
    return found[1] if found else ""
