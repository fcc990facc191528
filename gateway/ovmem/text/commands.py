"""What is kept of the shell commands that worked: commits, pull requests, and what worked after a failure."""

import re
import shlex
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import groupby

from ovmem.model import Message, Speaker
from ovmem.text.patterns import Lazy
from ovmem.text.typed import one_line, printable, shortened

COMMAND_CHARS = 300  # So much of a command is kept, and compared.
OPEN_FAILURES = 5  # The latest ones, for which a later command may be the fix.

_PUBLISHING = Lazy(r"\bgit\b.*\bcommit\b|\b(?:gh|glab)\b.* (?:pr|mr) (?:create|new|edit|update)\b")
_HEREDOC = Lazy(
    r"(?P<cat>\$\(\s*cat\s*)?(?<!<)<<-?\s*\\?(['\"]?)(?P<tag>\w+)\2(?P<rest>[^\n]*)\n"
    r"(?P<body>(?s:.*?))^\t*(?P=tag)(?(cat)\s*\)|$)",
    re.M,
)
_BODY = Lazy("\0(\\d+)\0")  # Stands for a here-document's body while the command is split.
_SEPARATORS = ";&|()\n"
_COMMITTED = Lazy(r"^\[[^\]\n]+ ([0-9a-f]{7,40})\] (.*)", re.M)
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
    opens_turn = message.speaker is Speaker.USER and not message.aside
    if not (failed or message.speaker is Speaker.FAILURE):
        return False
    if (
        opens_turn
        or message.edited
        or (message.speaker is Speaker.SUCCESS and _SHELL_EDIT.search(message.command))
    ):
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
    output = printable(result.text)
    printed, urls = _COMMITTED.findall(output), _PULL_REQUEST.findall(output)
    worked = result.speaker is Speaker.SUCCESS and not _NOT_COMMITTED.search(output)
    for number, (words, given) in enumerate(_commands(shortened(result.command))):
        base = replace(result, id=f"{result.id}-{number}", command="")
        if _runs(words, "git", "commit") and "--dry-run" not in words:
            text = "\n\n".join(_values(words, "m", "--message")) or (
                given if _values(words, "F", "--file") else ""
            )
            ref, subject = printed.pop(0) if printed else (_hash_before(text, output), "")
            # A variable or a file may have held the message. Git printed its subject.
            text = text if text.strip() and not text.startswith("$") else subject
            if text and (subject or worked):
                yield replace(base, speaker=Speaker.COMMIT, text=_TRAILERS.sub("", text.strip()), ref=ref)
        elif urls and any(_runs(words, *tool) for tool in (("gh", "pr"), ("glab", "mr"))):
            if {"create", "new", "edit", "update"}.isdisjoint(words) or "already exists" in output:
                continue
            body = _values(words, "b", "--body", "--description")
            body = body or ([given] if _values(words, "F", "--body-file") else [])
            text = "\n\n".join([*_values(words, "t", "--title"), *body]).strip()
            if text or {"create", "new"} & set(words):
                url = urls.pop(0)
                yield replace(
                    base, speaker=Speaker.PULL_REQUEST, text=_TRAILERS.sub("", text) or url, ref=url
                )


def _commands(script: str) -> Iterator[tuple[list[str], str]]:
    """Each command's words, and the latest here-document so far, which it may read as a file."""
    bodies: list[str] = []

    def set_aside(heredoc: re.Match[str]) -> str:
        bodies.append(heredoc["body"].rstrip("\n"))
        return f"\0{len(bodies) - 1}\0" if heredoc["cat"] else f" \0{len(bodies) - 1}\0 {heredoc['rest']}"

    script = _HEREDOC.sub(set_aside, script.replace("\0", "")).replace("\\\n", "")
    lexer = shlex.shlex(script, posix=True, punctuation_chars=_SEPARATORS)
    lexer.whitespace, lexer.whitespace_split, lexer.commenters = " \t\r", True, ""
    try:
        tokens = list(lexer)
    except ValueError:  # A quote is left open, or this is another shell's syntax.
        tokens = script.split()[:2]
    given = ""
    for is_separator, group in groupby(tokens, lambda token: bool(token) and not token.strip(_SEPARATORS)):
        words = []
        for word in group:
            word = re.sub(r"\\([`$])", r"\1", word)  # shlex keeps these escapes within double quotes.
            words.append(_BODY.sub(lambda body: bodies[int(body[1])], word))
            given = words[-1] if _BODY.fullmatch(word) else given
        if not is_separator:
            yield words, given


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
