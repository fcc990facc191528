"""``ovmem sync``."""

import sys
from contextlib import ExitStack
from dataclasses import asdict

import click

from ovmem.app import Context
from ovmem.cli.running import json_option, report, run
from ovmem.delivery.courier import Courier, note_backlog
from ovmem.errors import InstallError
from ovmem.memories import filing
from ovmem.recall import extracted
from ovmem.store import Store
from ovmem.tools import health


@click.command()
@click.option("--retry", is_flag=True, help="Send again what was set aside, or whose extraction failed.")
@click.option(
    "--discard", is_flag=True, help="Drop those for good, and what waits for another server or user."
)
@json_option
def sync(retry: bool, discard: bool, as_json: bool) -> None:
    """Deliver the outbox and complete the index now. Exits 0 only when nothing is left."""
    if retry and discard:
        raise click.UsageError("Give either --retry or --discard.")

    async def job(ctx: Context) -> tuple[health.Status, bool]:
        app = ctx.app
        if retry:
            app.outbox.queue.retry()
        if discard:
            app.outbox.queue.discard(app.outbox.logins.alike(ctx.config.server) if ctx.config.server else [])
            note_backlog(app)
        filing.tidy(app)
        await Courier(app).finish(ctx)
        await extracted.refresh(ctx)
        try:
            _complete_index(ctx.store)
            missing = []
        except InstallError as error:
            missing = [health.Problem(error.cause, error.fix)]
        found = health.status(ctx)
        if any(problem.topic == "server" for problem in found.problems):  # It may be over.
            found = await health.check(ctx)
        found.problems.extend(missing)
        return found, bool(missing or found.waiting or found.set_aside or found.failed)

    found, left = run(job)
    report("\n".join(found.lines()), asdict(found), as_json)
    sys.exit(left)


def _complete_index(store: Store) -> None:
    with ExitStack() as stack:
        bar = None

        def progress(done: int, total: int) -> None:
            nonlocal bar
            if bar is None:
                bar = stack.enter_context(click.progressbar(length=total, label="Indexing", file=sys.stderr))
            bar.update(done - bar.pos)

        store.complete(progress)
