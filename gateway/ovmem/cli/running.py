"""What every command does: open the app for the current folder, and print text or JSON."""

import json
import os
import signal
import sys
from collections.abc import Awaitable, Callable
from functools import wraps
from typing import Any, TypeVar

import anyio
import click
from anyio import from_thread

from ovmem.app import App, Context, open_app
from ovmem.cli.in_core import caller
from ovmem.serve import link
from ovmem.tools import Result

T = TypeVar("T")

DELIVERY_S = 5

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
scope_option = click.option(
    "--scope",
    type=click.Choice(["project", "global", "team", "all"], case_sensitive=False),
    help="project (the default) includes global and team memories; all adds other projects.",
)


def reporting(*, delivers: bool = False) -> Callable[[Callable[..., Awaitable[Result]]], Callable[..., None]]:
    """Make a command's body of a job that takes the context and the options, and add --json.

    The command prints the job's result, and exits 1 if it failed. One that ``delivers`` also sends what it
    has queued; what does not get through now waits for the next session.
    """

    def decorate(job: Callable[..., Awaitable[Result]]) -> Callable[..., None]:
        @json_option
        @wraps(job)
        def command(as_json: bool, **options: Any) -> None:
            async def reported(ctx: Context) -> bool:
                report(result := await job(ctx, **options), as_json)
                if delivers and ctx.backend and ctx.app.has_queued:
                    from ovmem.delivery.courier import Courier

                    with anyio.move_on_after(DELIVERY_S):
                        await Courier(ctx.app).deliver(ctx)
                return result.failed

            sys.exit(run(reported))

        return command

    return decorate


def run(job: Callable[[Context], Awaitable[T]]) -> T:
    """A job must not exit: in the core, that would end the event loop that all sessions share."""

    async def on(app: App) -> T:
        outcome = await job(app.context())
        for notice in dict.fromkeys(app.notices):
            click.echo(notice, err=True)
        return outcome

    async def alone() -> T:
        async with open_app(os.environ) as app:
            return await on(app)

    if current := caller.get():
        return from_thread.run(on, current.app)
    link.running(os.environ)  # This ends a core that hangs, whose locks the job would wait for.
    # As for Ctrl-C, a change to a file that is under way is finished first.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    return anyio.run(alone)


def done(text: str) -> None:
    click.echo(f"{click.style('✓', fg='green')} {text}")


def report(result: Result, as_json: bool) -> None:
    if as_json or result.text:
        click.echo(json.dumps(result.data, indent=2, ensure_ascii=False) if as_json else result.text)
