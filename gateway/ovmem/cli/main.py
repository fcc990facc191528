"""The command group. A command's module is imported only when it runs."""

import importlib
import io
import sys
from typing import Any

import click

from ovmem import __version__
from ovmem.errors import OvmemError

# Each module's commands, in the order of the help.
COMMANDS = {
    "demo": ("demo",),
    "setup": ("setup",),
    "doctor": ("doctor",),
    "importing": ("import", "export"),
    "memories": ("recall", "store", "list", "diary", "status"),
    "editing": ("edit", "pin", "unpin", "mute", "unmute", "forget"),
    "sessions": ("blame", "sessions", "why"),
    "outbox": ("sync", "capture"),
    "workspace": ("workspace",),
    "serve": ("ui", "serve", "hook", "statusline"),
}
MODULES = {name: module for module, names in COMMANDS.items() for name in names}


class Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(MODULES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in MODULES:
            return None
        members = vars(importlib.import_module(f"ovmem.cli.{MODULES[cmd_name]}")).values()
        return next(
            member for member in members if isinstance(member, click.Command) and member.name == cmd_name
        )

    def invoke(self, ctx: click.Context) -> Any:
        for stream in (sys.stdout, sys.stderr):
            if isinstance(stream, io.TextIOWrapper):
                stream.reconfigure(encoding="utf-8", errors="replace")
        try:
            return super().invoke(ctx)
        except OvmemError as error:
            raise click.ClickException(str(error)) from error


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__)
def cli() -> None:
    """Long-term memory for coding agents."""
