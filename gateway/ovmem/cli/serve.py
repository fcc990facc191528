"""The commands that a host runs. Without options they never get here: see ``ovmem.__main__``."""

import os

import click


@click.command()
@click.option(
    "--http", is_flag=True, help="Serve streamable HTTP on 127.0.0.1, for clients that start no process."
)
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    default=1934,
    show_default=True,
    help="With --http; 0 takes a free one.",
)
def serve(http: bool, port: int) -> None:
    """Run the MCP gateway, on stdio unless --http is given."""
    if not http:
        raise click.UsageError("--port needs --http.")
    from ovmem.serve import http as transport

    transport.serve(os.environ, port, click.echo)


@click.command()
def hook() -> None:
    """Run one hook event: the host's JSON on stdin, the answer on stdout."""


@click.command()
def statusline() -> None:
    """Print Claude Code's status line, from its JSON on stdin."""
