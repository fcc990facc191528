"""Splits a shell script into the commands that it runs, as opposed to text that it only quotes."""

import re
from collections.abc import Iterator
from itertools import dropwhile, takewhile
from pathlib import PureWindowsPath
from typing import NamedTuple

import tree_sitter_bash
from tree_sitter import Language, Node, Parser, Query, QueryCursor

MOST_NESTED = 4  # Scripts within scripts, as with `bash -c`.
MOST_CHARS = 100_000
MOST_PIPES = 2_000  # The parser's time and memory grow with their square.

_BASH = Language(tree_sitter_bash.language())
_COMMANDS = Query(_BASH, "(command) @command (heredoc_body) @body")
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
_HEREDOC = re.compile(
    r"""(?s)"\$\(\s*cat\s*<<-?\s*\\?['"]?(\w+)['"]?[^\n]*\n(?P<body>.*\n)?\t*\1\s*\)\s*\""""
)
_DECORATION = re.compile(r"^[\s`]*(?:\$ )?|:?[\s`*]*$")  # Backticks, a prompt sign, a closing wildcard.
_SETTING = re.compile(r"-.*|\w+=.*|[\d.]+[smhd]?", re.DOTALL)  # An option, a variable or a duration.


class Command(NamedTuple):
    words: list[str]  # Without their quotes. `$(cat <<EOF …)` is replaced by its text.
    heredoc: str  # The latest here-document up to this command's own, which it may read as a file.


def split(script: str) -> list[Command]:
    """Its commands, in order; none if it is too large to parse."""
    if len(script) > MOST_CHARS or script.count("|") > MOST_PIPES:
        return []
    source = script.encode(errors="replace")
    found = QueryCursor(_COMMANDS).captures(Parser(_BASH).parse(source).root_node)
    nodes, bodies = (
        sorted(found.get(name, []), key=lambda node: node.start_byte) for name in ("command", "body")
    )
    commands = []
    for node in nodes:
        parts = [*node.children_by_field_name("name"), *node.children_by_field_name("argument")]
        # A command's own body starts on the next line.
        given = [body for body in bodies if source.count(b"\n", node.end_byte, body.start_byte) < 2]
        commands.append(Command(list(map(_value, parts)), _source(given[-1]).rstrip("\n") if given else ""))
    return commands


def runs(script: str, start: str) -> bool:
    """Whether ``script`` has a command that begins with ``start``, such as "git push --force".

    The options of ``start``, and the words after them, may be anywhere among the command's arguments.
    A list such as "npm, yarn" needs one of its commands, and a pipe such as "curl | sh" all of them.
    """
    commands = list(_unwrapped(script, MOST_NESTED))
    choices = (split(_DECORATION.sub("", each)) for each in start.split(", "))
    return any(parts and all(_has(commands, part.words) for part in parts) for parts in choices)


def _has(commands: list[list[str]], start: list[str]) -> bool:
    program, *arguments = start or [""]
    leading = list(takewhile(lambda word: not word.startswith("-"), arguments))
    return any(
        _program(name) == _program(program) and _leads(leading, given) and _apart(arguments) <= _apart(given)
        for name, *given in commands
    )


def _apart(words: list[str]) -> set[str]:
    """With joined short options, such as `-rf`, taken apart."""
    joined = {word for word in words if re.fullmatch(r"-[A-Za-z]{2,4}", word)}
    return (set(words) - joined) | {f"-{letter}" for word in joined for letter in word[1:]}


def _leads(subcommands: list[str], given: list[str]) -> bool:
    """Options and their values may come first, as in `git -C app push`."""
    left = subcommands[::-1]
    for before, word in zip(["", *given], given, strict=False):
        may_be_value = before.startswith("-") and not before.startswith("--no-") and "=" not in before
        if left and word == left[-1]:
            left.pop()
        elif left and not (word.startswith("-") or may_be_value):
            return False
    return not left


def _unwrapped(script: str, depth: int) -> Iterator[list[str]]:
    """Each command's words, and those of the commands that it runs in turn."""
    for words, heredoc in split(script):
        while words:
            yield words
            if depth and (inner := _script_in(words, heredoc)):
                yield from _unwrapped(inner, depth - 1)
            words = _wrapped(words)


def _script_in(words: list[str], heredoc: str) -> str:
    """The script that a shell or eval is given."""
    program, *arguments = words
    if _program(program) not in _SHELLS:
        return " ".join(arguments) if program == "eval" else ""
    from_option = list(dropwhile(lambda word: not re.fullmatch(r"-[a-z]*c[a-z]*", word), arguments))
    return heredoc if all(word.startswith("-") for word in arguments) else "".join(from_option[1:2])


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


def _value(node: Node) -> str:
    """What the shell makes of a word, with variables and other commands' output left as they are written."""
    text = _source(node)
    match node.type:
        case "command_name" | "concatenation":
            return "".join(map(_value, node.children))
        case "raw_string":
            return text[1:-1]
        case "word":
            return re.sub(r"(?s)\\(.)", r"\1", text)
        case "string":
            if heredoc := _HEREDOC.fullmatch(text):
                return (heredoc["body"] or "").rstrip("\n")
            return re.sub(r'\\([\\"`$])|\\\n', r"\1", text[1:-1])
    return text


def _source(node: Node) -> str:
    return (node.text or b"").decode(errors="replace")
