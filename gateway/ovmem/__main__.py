"""The ``ovmem`` command.

What a host runs is dispatched here, ahead of click: those paths count milliseconds, and a usage
error exits 2, which would discard the user's prompt.
"""

import gc
import os
import sys

from ovmem.hosts import registry


def main(packages: str | None = None) -> None:
    """``packages`` is where the plugin's launcher keeps our dependencies; an installed wheel has its own."""
    arguments = sys.argv[1:]
    gc.set_threshold(20_000)  # At the default of 700, collections are a tenth of the time of our imports.
    host = registry.DEFAULT
    if arguments[1:2] == ["--host"] and arguments[2:] in ([name] for name in registry.NAMES):
        host, arguments = arguments[2], arguments[:1]
    if arguments == ["serve"]:
        from ovmem.serve import stdio

        return stdio.serve(host, packages)
    if arguments == ["statusline"]:
        from ovmem.hosts import statusline

        return statusline.main()

    import atexit

    from ovmem.errors import InstallError
    from ovmem.system import runtime

    atexit.register(gc.freeze)  # Or the exit walks every module, several times.
    is_hook = arguments[:1] == ["hook"] and "--help" not in arguments
    try:
        if packages:
            runtime.activate("core", packages)
    except InstallError as error:
        from ovmem.hosts.plugin import NO_PACKAGES_STATUS

        print(error, file=sys.stderr)
        sys.exit(0 if is_hook else NO_PACKAGES_STATUS)
    if is_hook:
        from ovmem.serve import hook_command

        return hook_command.main(os.environ, host)

    from ovmem.cli.main import cli

    cli(prog_name="ovmem")


if __name__ == "__main__":
    main()
