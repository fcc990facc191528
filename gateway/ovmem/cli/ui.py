"""``ovmem ui``."""

import os

import click


@click.command()
@click.option("--no-open", is_flag=True, help="Print the URL, and open no browser.")
@click.option("--port", type=click.IntRange(0, 65535), default=0, help="On 127.0.0.1. By default a free one.")
def ui(no_open: bool, port: int) -> None:
    """See and correct your memories, sessions and recall in a browser."""
    from ovmem.page.server import serve  # With Starlette and Jinja, which `ovmem --help` does without.

    serve(os.environ, port, browse=not no_open)
