"""``ovmem status``."""

from dataclasses import asdict

import click

from ovmem.app import Context
from ovmem.cli.running import json_option, report, run
from ovmem.tools import health


@click.command()
@json_option
def status(as_json: bool) -> None:
    """Show the project, the store, the server and what is waiting. Makes no request."""

    async def job(ctx: Context) -> health.Status:
        return health.status(ctx)

    found = run(job)
    report("\n".join(found.lines()), asdict(found), as_json)
