"""Remembers the Python that runs this for the launchers, and prints its path. Exits 1 if it will not do.

The first argument is the folder to remember it in. With --ideal, it must also be a version for which
the model's packages are built everywhere, and have pip. Old Pythons run this too: mind the syntax.
"""

import os
import sys
from contextlib import suppress
from importlib.util import find_spec


def remember(python: str, runtime: str) -> None:
    os.makedirs(runtime, mode=0o700, exist_ok=True)
    if sys.platform == "win32":
        # cmd reads in a legacy code page, which may lack the letters of the user's name.
        home = os.environ.get("USERPROFILE", "") + os.sep
        if len(home) > 1 and python.lower().startswith(home.lower()):
            python = "~" + python[len(home) - 1 :]
        with open(os.path.join(runtime, "python.txt"), "wb") as file:
            file.write(python.encode("oem", "replace") + b"\r\n")
        open(os.path.join(runtime, "python.checked"), "wb").close()
        return
    draft = os.path.join(runtime, "python." + str(os.getpid()))
    os.symlink(python, draft)
    try:
        os.replace(draft, os.path.join(runtime, "python"))
    except OSError:
        os.unlink(draft)
        raise
    # Their times let the shell see, with no process, that neither the Python nor the system has changed.
    for name, original in (("python.checked", python), ("system.checked", "/bin/sh")):
        open(os.path.join(runtime, name), "wb").close()
        os.utime(os.path.join(runtime, name), ns=(0, os.stat(original).st_mtime_ns))


def main() -> None:
    version = tuple(sys.version_info[:2])
    if version < (3, 11) or ("--ideal" in sys.argv and not (version < (3, 14) and find_spec("pip"))):
        sys.exit(1)
    # Never a virtual environment's, which may be a project's.
    python = os.path.realpath(getattr(sys, "_base_executable", sys.executable))
    os.umask(0o077)
    with suppress(OSError):  # It still works for this start.
        remember(python, sys.argv[1])
    sys.stdout.buffer.write(os.fsencode(python))


main()
