"""What every command does: open the app for the current folder, and print text or JSON."""

import json
import os
import signal
import sys
from collections.abc import Awaitable, Callable
from typing import TypeVar

import anyio
import click
from anyio import from_thread

from ovmem.app import App, Context, open_app
from ovmem.cli.in_core import caller

T = TypeVar("T")

DELIVERY_S = 5

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
scope_option = click.option(
    "--scope",
    type=click.Choice(["project", "global", "team", "all"], case_sensitive=False),
    help="project (the default) includes global and team memories; all adds other projects.",
)


def run(job: Callable[[Context], Awaitable[T]]) -> T:
    async def on(app: App) -> T:
        outcome = await job(app.context())
        for notice in dict.fromkeys(app.notices):
            click.echo(notice, err=True)
        return outcome

    async def alone() -> T:
        async with open_app(os.environ) as app:
            return await on(app)

    async def in_core(app: App) -> T | SystemExit:
        try:
            return await on(app)
        except SystemExit as stop:  # It would end the event loop that all sessions share.
            return stop

    if current := caller.get():
        if isinstance(outcome := from_thread.run(in_core, current.app), SystemExit):
            raise outcome
        return outcome
    # As for Ctrl-C, a change to a file that is under way is finished first.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    return anyio.run(alone)


async def deliver_briefly(ctx: Context) -> None:
    """Send what the command has queued. What does not get through now waits for the next session."""
    if ctx.backend and ctx.app.has_queued:
        from ovmem.delivery.courier import Courier

        with anyio.move_on_after(DELIVERY_S):
            await Courier(ctx.app).deliver(ctx)


def report(text: str, data: object, as_json: bool) -> None:
    click.echo(json.dumps(data, indent=2, ensure_ascii=False) if as_json else text)
