"""The ``ovmem`` command.

What a host runs is dispatched here, ahead of click: those paths count milliseconds, and a usage
error exits 2, which would discard the user's prompt.
"""

import gc
import os
import sys

from ovmem.hosts import registry

PASSED = "OVMEM_PASSED_"


def main(packages: str | None = None) -> None:
    """``packages`` is where the plugin's launcher keeps our dependencies; an installed wheel has its own."""
    arguments = sys.argv[1:]
    gc.set_threshold(100_000)  # At the default of 700, collections are a tenth of the time of our imports.
    # Where pygments is installed, httpx loads it and rich for a command line of its own, in 30 ms.
    sys.modules.setdefault("pygments", None)  # type: ignore[arg-type]
    host = registry.DEFAULT
    if arguments[1:2] == ["--host"] and arguments[2:3] in ([name] for name in registry.NAMES):
        host, arguments = arguments[2], [arguments[0], *arguments[3:]]
    if arguments in (["serve"], ["serve", "--listen"]):
        _take_passed_variables()
        if arguments[1:]:
            from ovmem.serve import handover

            handover.listen(os.environ, host)
        from ovmem.serve import stdio

        return stdio.serve(host, packages)
    if arguments == ["statusline"]:
        from ovmem.hosts import statusline

        return statusline.main()

    is_hook = arguments[:1] == ["hook"] and "--help" not in arguments
    event = sys.stdin.buffer.read() if is_hook else b""
    awaited = is_hook and arguments[1:-1] == ["--parent"]
    if awaited:
        _hand_over(host, arguments[2], event)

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
    if is_hook:
        sys.modules.setdefault("click", None)  # type: ignore[arg-type]  # Or httpx loads it, in 11 ms.
        from ovmem.serve import hook_command

        return hook_command.main(os.environ, host, event, awaited=awaited)

    from ovmem.cli.main import cli

    cli(prog_name="ovmem")


def _take_passed_variables() -> None:
    """A host that filters its server's variables passes them under other names, and empty when unset."""
    for name in [name for name in os.environ if name.startswith(PASSED)]:
        if value := os.environ.pop(name):
            os.environ.setdefault(name.removeprefix(PASSED), value)


def _hand_over(host: str, parent: str, event: bytes) -> None:
    """Exits if a gateway has done the job."""
    from ovmem.serve import handover

    if done := handover.hand_over(os.environ, host, parent, event):
        answer, undelivered = done
        try:
            sys.stdout.buffer.write(answer)
            sys.stdout.flush()
            if undelivered:
                handover.deliver_later(event)
        finally:
            os._exit(0)


if __name__ == "__main__":
    main()
