"""The commands that a host runs. Without options they never get here: see ``ovmem.__main__``."""

import click


@click.command()
def serve() -> None:
    """Run the MCP gateway on stdio."""


@click.command()
def hook() -> None:
    """Run one hook event: the host's JSON on stdin, the answer on stdout."""


@click.command()
def statusline() -> None:
    """Print Claude Code's status line, from its JSON on stdin."""
