"""``ovmem sync``."""

import sys
from contextlib import ExitStack
from dataclasses import asdict

import click

from ovmem.app import App
from ovmem.cli.running import json_option, report, run
from ovmem.config import Config
from ovmem.delivery import background
from ovmem.delivery.courier import Courier, note_backlog
from ovmem.errors import InstallError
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

    async def job(app: App, config: Config) -> tuple[health.Status, bool]:
        if retry:
            app.outbox.queue.retry()
        if discard:
            app.outbox.queue.discard(app.outbox.logins.alike(config.server) if config.server else [])
            note_backlog(app)
        background.tidy(app)
        await Courier(app).finish(config)
        try:
            _complete_index(app.store(config))
            missing = []
        except InstallError as error:
            missing = [health.Problem(error.cause, error.fix)]
        found = health.status(app, config)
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
