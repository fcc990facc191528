"""Runs a command line inside the core, with the caller's connection, and collects what it prints."""

import io
import os
import sys
from contextvars import ContextVar
from typing import NamedTuple

from ovmem.app import App
from ovmem.cli.main import cli


class Caller(NamedTuple):
    app: App
    columns: int  # Of its terminal; 0 if its output goes elsewhere.
    stdout: io.StringIO
    stderr: io.StringIO


caller: ContextVar[Caller | None] = ContextVar("caller", default=None)


def run(app: App, arguments: list[str], columns: int) -> tuple[int, str, str]:
    """Gives the exit status, stdout and stderr. Call it on a worker thread."""
    sys.stdout, sys.stderr = _STREAMS
    caller.set(current := Caller(app, columns, io.StringIO(), io.StringIO()))
    status = 0
    try:
        cli.main(arguments, "ovmem", windows_expand_args=False)
    except SystemExit as stop:
        status = int(stop.code or 0)
    except Exception as error:
        status = 1
        current.stderr.write(app.explain(error) + "\n")
    return status, current.stdout.getvalue(), current.stderr.getvalue()


class _CallersStream(io.TextIOBase):
    """Stands for stdout or stderr, while several commands may run at once."""

    encoding = "utf-8"

    def __init__(self, name: str) -> None:
        self._name = name

    def write(self, text: str) -> int:
        if current := caller.get():
            getattr(current, self._name).write(text)
        return len(text)

    def isatty(self) -> bool:
        """Whether click keeps colours. An old Windows console would show their codes."""
        return bool((current := caller.get()) and current.columns) and os.name != "nt"


_STREAMS = _CallersStream("stdout"), _CallersStream("stderr")
