"""Finds the commands that a line of shell runs, as opposed to text that it only quotes."""

import re
import shlex
from collections.abc import Iterator
from itertools import dropwhile, takewhile
from pathlib import PureWindowsPath

import tree_sitter_bash
from tree_sitter import Language, Parser, Query, QueryCursor

MOST_NESTED = 4  # Scripts within scripts, as with `bash -c`.
MOST_CHARS = 100_000
MOST_PIPES = 2_000  # The parser's time and memory grow with their square.

_BASH = Language(tree_sitter_bash.language())
_COMMANDS = Query(_BASH, "(command) @command")
_SHELLS = {"sh", "bash", "zsh", "dash", "ksh"}
# Programs that run their arguments as a command, each with its options that take a value.
_WRAPPERS = {
    "sudo": ("-u", "-g", "-D", "--user", "--group"),
    "doas": ("-u",),
    "env": ("-u", "-C", "--unset", "--chdir"),
    "xargs": ("-I", "-n", "-P", "-L", "-d"),
    "timeout": ("-s", "-k"),
    "nice": ("-n",),
    "time": (),
    "nohup": (),
    "exec": (),
    "command": (),
}
_SETTING = re.compile(r"-.*|\w+=.*|[\d.]+[smhd]?", re.DOTALL)  # An option, a variable or a duration.


def runs(script: str, start: str) -> bool:
    """Whether ``script`` has a command that begins with ``start``, such as "git push --force".

    The options of ``start``, and the words after them, may be anywhere among the command's arguments.
    """
    if len(script) > MOST_CHARS or script.count("|") > MOST_PIPES:
        return False
    program, *arguments = _words(start) or [""]
    leading = list(takewhile(lambda word: not word.startswith("-"), arguments))
    return any(
        _program(name) == _program(program) and _leads(leading, given) and _apart(arguments) <= _apart(given)
        for name, *given in _commands(script, MOST_NESTED)
    )


def _apart(words: list[str]) -> set[str]:
    """With joined short options, such as `-rf`, taken apart."""
    joined = {word for word in words if re.fullmatch(r"-[A-Za-z]{2,4}", word)}
    return (set(words) - joined) | {f"-{letter}" for word in joined for letter in word[1:]}


def _leads(subcommands: list[str], given: list[str]) -> bool:
    """Options and their values may come first, as in `git -C app push`."""
    left = subcommands[::-1]
    for before, word in zip(["", *given], given, strict=False):
        if left and word == left[-1]:
            left.pop()
        elif left and not (word.startswith("-") or (before.startswith("-") and "=" not in before)):
            return False
    return not left


def _commands(script: str, depth: int) -> Iterator[list[str]]:
    tree = Parser(_BASH).parse(script.encode(errors="replace"))
    for node in QueryCursor(_COMMANDS).captures(tree.root_node).get("command", []):
        parts = [*node.children_by_field_name("name"), *node.children_by_field_name("argument")]
        words = [" ".join(_words((part.text or b"").decode(errors="replace"))) for part in parts]
        while words:
            yield words
            if depth and (inner := _script_in(words)):
                yield from _commands(inner, depth - 1)
            words = _wrapped(words)


def _script_in(words: list[str]) -> str:
    program, *arguments = words
    if _program(program) in _SHELLS:
        return "".join(
            list(dropwhile(lambda word: not re.fullmatch(r"-[a-z]*c[a-z]*", word), arguments))[1:2]
        )
    return " ".join(arguments) if program == "eval" else ""


def _wrapped(words: list[str]) -> list[str]:
    """The command that a wrapper such as sudo runs; none for any other program."""
    program, *rest = words
    if _program(program) not in _WRAPPERS or (program == "command" and rest[:1] in (["-v"], ["-V"])):
        return []
    while rest and _SETTING.fullmatch(rest[0]):
        del rest[: 2 if rest[0] in _WRAPPERS[_program(program)] else 1]
    return rest


def _program(word: str) -> str:
    """Its name, without a path or a Windows extension."""
    return re.sub(r"\.(?:exe|cmd|bat)$", "", PureWindowsPath(word).name)


def _words(text: str) -> list[str]:
    try:
        return shlex.split(text)
    except ValueError:  # A quote is left open.
        return text.split()
