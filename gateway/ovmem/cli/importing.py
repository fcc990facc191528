"""``ovmem import``."""

import os
import sys
from collections.abc import Iterator, Sequence
from datetime import datetime
from pathlib import Path
from typing import TypeVar

import click

from ovmem.app import Context
from ovmem.cli.archive import import_zip
from ovmem.cli.running import json_option, report, run
from ovmem.delivery.courier import Courier
from ovmem.hosts import installation
from ovmem.memories import filing
from ovmem.memories.importing import Importer
from ovmem.text.plural import counted

T = TypeVar("T")


@click.command("import")
@click.argument(
    "source",
    metavar="[FILE.zip]",
    required=False,
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
)
@click.option("--all", "everywhere", is_flag=True, help="Every project, not only this folder's.")
@click.option("--since", type=click.DateTime(["%Y-%m-%d"]), metavar="YYYY-MM-DD", help="Nothing older.")
@click.option("--dry-run", is_flag=True, help="Save nothing; say what would be imported.")
@click.option("--yes", "-y", is_flag=True, help="Do not ask before sending to a server.")
@json_option
def import_(
    source: Path | None, everywhere: bool, since: datetime | None, dry_run: bool, yes: bool, as_json: bool
) -> None:
    """Import your agents' past sessions and memory files, or a zip that `ovmem export` made.

    With a server, also copy there the local memories that it lacks.
    """
    if source:
        return import_zip(source, dry_run=dry_run, as_json=as_json)
    os.environ.update(installation.variables(os.environ))

    async def job(ctx: Context) -> None:
        if not dry_run:
            filing.finish_abandoned(ctx.app)
        importer = Importer(ctx, everywhere=everywhere, since=since.date() if since else None)
        found = importer.past_sessions()
        for past in progress(found, "Reading"):
            await importer.plan_transcript(past)
        importer.plan_notes(past.cwd for past in found)
        importer.plan_stored()
        plan, lines = importer.plan, _summary(importer, everywhere)
        if not as_json:
            click.echo("\n".join(lines))
        if importer.backend and (plan.sessions or plan.notes or plan.stored) and not (yes or dry_run):
            _confirm(lines if as_json else [])
        outcome = "Dry run: nothing was saved or sent." if dry_run else await _carry_out(ctx, importer)
        counts = {"sessions": len(plan.sessions), "memories": len(plan.notes), "messages": plan.messages}
        server = importer.backend and importer.backend.server.url
        details = {"stored": len(plan.stored), "tokens": plan.tokens, "server": server}
        if outcome or as_json:
            report(outcome, counts | details | {"skipped": plan.skipped, "outcome": outcome}, as_json)

    run(job)


def progress(items: Sequence[T], label: str) -> Iterator[T]:
    if not items or not sys.stderr.isatty():
        yield from items
        return
    with click.progressbar(items, label=label, file=sys.stderr, show_pos=True) as bar:
        yield from bar


def _summary(importer: Importer, everywhere: bool) -> list[str]:
    plan = importer.plan
    if plan.sessions or plan.notes:
        where = "With no server, sessions go into the diary, and nothing leaves this computer."
        if importer.backend:
            amount = f"{counted(plan.messages, 'message')} (about {counted(plan.tokens, 'token')})"
            where = f"{amount} would go to {importer.backend.server.url} and through its extraction model."
        lines = [
            f"New: {counted(len(plan.sessions), 'session')} and {len(plan.notes)} of the agents' own notes.",
            where,
        ]
    elif plan.stored:
        lines = []
    elif everywhere:
        lines = ["Nothing new to import."]
    else:
        lines = ["Nothing new to import for this project; --all takes every project."]
    if importer.backend and plan.stored:
        lines.append(
            f"{counted(len(plan.stored), 'local memory')} would go to {importer.backend.server.url}."
        )
    if plan.sent_before:
        lines.append(f"Skipped {counted(len(plan.sent_before), 'message')}: Sent before.")
    return lines + [f"Skipped {counted(count, 'file')}: {reason}" for reason, count in plan.skipped.items()]


def _confirm(unsaid: list[str]) -> None:
    try:
        agreed = click.confirm("\n".join([*unsaid, "Send them?"]), err=True)
    except click.Abort:
        agreed = False
    if not agreed:
        raise click.ClickException("Nothing was imported. --yes sends without asking.")


async def _carry_out(ctx: Context, importer: Importer) -> str:
    importer.take_over()
    importer.take_stored()
    for past, messages in progress(importer.plan.sessions, "Sessions"):
        importer.take_session(past, messages)
    for folder, note in progress(importer.plan.notes, "Memories"):
        await importer.take_note(folder, note)
    # An interrupted import may have left nothing new, and still something to send.
    if not (importer.backend and ctx.outbox.queue.backlog()):
        return "Imported." if importer.plan.sessions or importer.plan.notes else ""
    click.echo("Sending. If this is interrupted, `ovmem sync` or the next session sends the rest.", err=True)
    if error := await Courier(ctx.app).finish(ctx):
        return f"Imported, and waiting in the outbox. {error}"
    return "Imported and sent. The server extracts memories in the background."
