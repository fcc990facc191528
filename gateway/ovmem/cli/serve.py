"""``ovmem ui``, and the commands that a host runs, which without options stay in ``ovmem.__main__``."""

import os

import click

from ovmem.hosts import registry

host_option = click.option(
    "--host", type=click.Choice(registry.NAMES), expose_value=False, help="The agent whose hooks these are."
)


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
@host_option
def serve(http: bool, port: int) -> None:
    """Run the MCP gateway, on stdio unless --http is given."""
    if not http:
        raise click.UsageError("--port needs --http, and --host is written as `--host NAME`.")
    from ovmem.serve import http as transport

    transport.serve(os.environ, port, click.echo)


@click.command()
@click.option("--no-open", is_flag=True, help="Print the URL, and open no browser.")
@click.option("--port", type=click.IntRange(0, 65535), default=0, help="On 127.0.0.1. By default a free one.")
def ui(no_open: bool, port: int) -> None:
    """See and correct your memories, sessions and recall in a browser."""
    from ovmem.page.server import serve  # With Starlette and Jinja, which `ovmem --help` does without.

    serve(os.environ, port, browse=not no_open)


@click.command()
@host_option
def hook() -> None:
    """Run one hook event: the host's JSON on stdin, the answer on stdout."""


@click.command()
def statusline() -> None:
    """Print the status line, from the host's JSON on stdin."""
