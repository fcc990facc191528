"""Hands its arguments and stdin to a launch.py that outlives the host, and exits at once.

For Windows, where an async hook ends with its host. The new process has no window and none of our streams.
"""

import os
import subprocess
import sys
from subprocess import DEVNULL, PIPE, Popen


def start(*flags: str) -> Popen[bytes]:
    command = [
        sys.executable,
        "-I",
        "-S",
        os.path.join(os.path.dirname(__file__), "launch.py"),
        *sys.argv[1:],
    ]
    creation = sum(
        getattr(subprocess, f"CREATE_{flag}", 0) for flag in ("NO_WINDOW", "NEW_PROCESS_GROUP", *flags)
    )
    return Popen(command, stdin=PIPE, stdout=DEVNULL, stderr=DEVNULL, creationflags=creation)


payload = sys.stdin.buffer.read()
try:
    child = start("BREAKAWAY_FROM_JOB")
except PermissionError:  # The host's job lets no process leave it.
    child = start()
assert child.stdin
with child.stdin:
    child.stdin.write(payload)
