"""The ``ovmem`` command.

What a host runs, and what the core can answer, is dispatched here, ahead of click: those paths count
milliseconds, and a usage error exits 2, which would discard the user's prompt.
"""

from __future__ import annotations

import gc
import os
import sys
import time

from ovmem.hosts import registry
from ovmem.system import paths

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping
    from typing import Any

    from ovmem.app import App

PASSED = "OVMEM_PASSED_"
# They ask no question, start no program and open no file of the caller's, so the core can run them.
QUICK_COMMANDS = ("recall", "store", "list", "diary", "pin", "unpin", "mute", "unmute", "sessions", "why")
GATEWAY_START_S = 3.0


def main(packages: str | None = None) -> None:
    """``packages`` is where the plugin's launcher keeps our dependencies; an installed wheel has its own."""
    arguments = sys.argv[1:]
    gc.set_threshold(100_000)  # At the default of 700, collections are a tenth of the time of our imports.
    # httpx loads click, pygments and rich for a command line of its own, in 40 ms, unless this fails.
    sys.modules.setdefault("httpx._main", None)  # type: ignore[arg-type]
    host = registry.DEFAULT
    if arguments[1:2] == ["--host"] and arguments[2:3] in ([name] for name in registry.NAMES):
        host, arguments = arguments[2], [arguments[0], *arguments[3:]]
    match arguments:
        case ["serve"] | ["serve", "--listen"]:
            from ovmem.serve import stdio

            _take_passed_variables()
            return stdio.serve(host, packages, _run_for_caller, listens=len(arguments) > 1)
        case ["core", address_file]:  # Only a gateway runs this.
            from ovmem.serve import starting

            return starting.run(address_file, _run_for_caller)
        case ["statusline"]:
            from ovmem.hosts import statusline

            return statusline.main()
        case ["hook", *options] if "--help" not in options:
            return _hook(host, options[1] if options[:-1] == ["--parent"] else "", packages)
    if _is_quick(arguments):
        _try_core(arguments)
    _activate(packages, is_hook=False)
    from ovmem.cli.main import cli

    cli(prog_name="ovmem")


def _hook(host: str, parent: str, packages: str | None) -> None:
    """``parent`` is the host's pid, or 0, if the host waits for the answer."""
    from ovmem.serve import link

    event = sys.stdin.buffer.read()
    try:
        starting = paths.gateway_starting(os.environ, host, parent)
        while (
            parent
            and os.path.exists(starting)
            and 0 <= time.time() - os.path.getmtime(starting) < GATEWAY_START_S
        ):
            time.sleep(0.01)
    except OSError:  # The gateway has arrived just now.
        pass
    answer = link.ask(os.environ, "hook", link.caller(os.environ, host) | {"parent": parent, "event": event})
    if answer is not None:
        _exit(0, answer and answer + "\n")
    _activate(packages, is_hook=True)
    from ovmem.serve import hook_command

    hook_command.run_alone(os.environ, host, event, awaited=bool(parent))


def _is_quick(arguments: list[str]) -> bool:
    return bool(arguments) and arguments[0] in QUICK_COMMANDS and "-" not in arguments  # That reads stdin.


def _try_core(arguments: list[str]) -> None:
    """Exits if the core has run the command."""
    from ovmem.serve import link

    try:
        columns = os.get_terminal_size(1).columns or 80
    except OSError:
        columns = 0
    request = link.caller(os.environ, registry.DEFAULT) | {"arguments": arguments, "columns": columns}
    try:
        if answer := link.ask(os.environ, "command", request):
            _exit(*answer)
    except KeyboardInterrupt:
        _exit(1, "", "\nAborted!\n")


def _run_for_caller(app: App, request: Mapping[str, Any]) -> tuple[int, str, str] | None:
    """The core's side of ``_try_core``."""
    if not _is_quick(request["arguments"]):
        return None
    from ovmem.cli import in_core

    return in_core.run(app, request["arguments"], request["columns"])


def _exit(status: int, out: str, err: str = "") -> None:
    try:
        for stream, text in ((sys.stderr, err), (sys.stdout, out)):
            stream.buffer.write(text.replace("\n", os.linesep).encode(errors="replace"))
            stream.flush()
    finally:
        os._exit(status)


def _activate(packages: str | None, *, is_hook: bool) -> None:
    import atexit

    from ovmem.errors import InstallError
    from ovmem.system import runtime

    atexit.register(gc.freeze)  # Or the exit walks every module, several times.
    try:
        if packages:
            runtime.activate("core", packages)
    except InstallError as error:
        from ovmem.hosts.plugin import NO_PACKAGES_STATUS

        print(error, file=sys.stderr)
        sys.exit(0 if is_hook else NO_PACKAGES_STATUS)


def _take_passed_variables() -> None:
    """A host that filters its server's variables passes them under other names, and empty when unset."""
    for name in [name for name in os.environ if name.startswith(PASSED)]:
        if value := os.environ.pop(name):
            os.environ.setdefault(name.removeprefix(PASSED), value)


if __name__ == "__main__":
    main()
