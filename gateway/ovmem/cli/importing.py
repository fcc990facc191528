"""``ovmem import`` and ``ovmem export``."""

import os
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import datetime
from pathlib import Path
from typing import TypeVar

import click

from ovmem.app import Context
from ovmem.cli.running import json_option, report, reporting, run
from ovmem.delivery.courier import Courier
from ovmem.hosts import installation
from ovmem.memories import filing, forgetting, learning, storing
from ovmem.memories.importing import Importer
from ovmem.model import SUGGESTED, Entry, Kind
from ovmem.store import archive
from ovmem.text.masking import mask
from ovmem.text.plural import counted
from ovmem.tools import Result

T = TypeVar("T")

LIST_RULES = "ovmem list --type preference --scope all"

NOUNS = {Kind.MEMORY: "memory", Kind.DIARY: "diary entry", Kind.EXCHANGE: "exchange"}
MOST_NAMED = 10


@click.command("import")
@click.argument(
    "source",
    metavar="[FILE.zip]",
    required=False,
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
)
@click.option("--all", "everywhere", is_flag=True, help="Every project, not only this folder's.")
@click.option("--since", type=click.DateTime(["%Y-%m-%d"]), metavar="YYYY-MM-DD", help="Nothing older.")
@click.option("--local", is_flag=True, help="Fill the history and the store here, and send nothing.")
@click.option("--dry-run", is_flag=True, help="Save nothing; say what would be imported.")
@click.option("--yes", "-y", is_flag=True, help="Do not ask before sending to a server.")
@json_option
def import_(
    source: Path | None,
    everywhere: bool,
    since: datetime | None,
    local: bool,
    dry_run: bool,
    yes: bool,
    as_json: bool,
) -> None:
    """Import your agents' past sessions and their own notes, or a zip that `ovmem export` made.

    With a server, also offer to send it those sessions, and the local memories that it lacks.
    """
    if not source:
        os.environ.update(installation.variables(os.environ))

    async def job(ctx: Context) -> Result:
        if source:
            return _import_zip(ctx, source, dry_run=dry_run)
        if not dry_run:
            filing.finish_abandoned(ctx.app)
        if not (dry_run or local):  # Or the import would store again what other computers have, or forgot.
            await Courier(ctx.app, forgetting.erase).finish_sync(ctx)
        importer = Importer(ctx, send=not local, everywhere=everywhere, since=since.date() if since else None)
        await plan_import(importer)
        importer.plan_stored()
        lines = _summary(importer, everywhere)
        if not as_json:
            click.echo("\n".join(lines))
        plan = importer.plan
        would_send = importer.backend and (plan.messages or plan.notes or plan.stored)
        if would_send and not (yes or dry_run or _agrees(lines if as_json else [])):
            importer.keep_local()
            plan = importer.plan
        outcome = "Dry run: nothing was saved or sent." if dry_run else await carry_out(ctx, importer)
        counts = {"sessions": len(plan.sessions), "memories": len(plan.notes), "messages": plan.messages}
        server = importer.backend and importer.backend.server.url
        details: dict[str, object] = {"stored": len(plan.stored), "tokens": plan.tokens, "server": server}
        details["removed"] = [each.id for each in plan.orphans]
        return Result(outcome, counts | details | {"skipped": plan.skipped, "outcome": outcome})

    report(run(job), as_json)


async def plan_import(importer: Importer) -> None:
    for past in progress(importer.past_sessions, "Reading"):
        await importer.plan_session(past)
    importer.plan_notes()


def progress(items: Sequence[T], label: str) -> Iterator[T]:
    if not items or not sys.stderr.isatty():
        yield from items
        return
    with click.progressbar(items, label=label, file=sys.stderr, show_pos=True) as bar:
        yield from bar


def _summary(importer: Importer, everywhere: bool) -> list[str]:
    plan = importer.plan
    if plan.sessions or plan.notes:
        where = "They are kept on this computer, and the import sends nothing."
        if importer.backend and (plan.messages or plan.notes):
            amount = f"{counted(plan.messages, 'message')} (about {counted(plan.tokens, 'token')})"
            where = f"{amount} would go to {importer.backend.server.url} and through its extraction model."
        lines = [
            f"New: {counted(len(plan.sessions), 'session')} and {len(plan.notes)} of the agents' own notes.",
            where,
        ]
    elif plan.stored or plan.orphans:
        lines = []
    elif everywhere:
        lines = ["Nothing new to import."]
    else:
        lines = ["Nothing new to import for this project; --all takes every project."]
    lines += [f"Its note was deleted, so this copy goes: [{each.id}] {each.title}" for each in plan.orphans]
    if importer.backend and plan.stored:
        lines.append(
            f"{counted(len(plan.stored), 'local memory')} would go to {importer.backend.server.url}."
        )
    if plan.sent_before:
        lines.append(f"Skipped {counted(len(plan.sent_before), 'message')}: Sent before.")
    return lines + [f"Skipped {counted(count, 'file')}: {reason}" for reason, count in plan.skipped.items()]


def _agrees(unsaid: list[str]) -> bool:
    question = "Send them? If not, they are imported only on this computer."
    try:
        return click.confirm("\n".join([*unsaid, question]), err=True)
    except click.Abort:
        raise click.ClickException(
            "Nothing was imported. --yes sends without asking; --local sends nothing."
        ) from None


async def carry_out(ctx: Context, importer: Importer) -> str:
    """Gives what to tell the user."""
    plan, rules = importer.plan, _rules(ctx)
    importer.take_over()
    importer.take_stored()
    for due in progress(importer.sessions_in_order(), "Sessions"):
        importer.take_session(due)
    new = [rule for id, rule in _rules(ctx).items() if id not in rules]
    for copying in progress(plan.notes, "Notes"):
        importer.take_note(copying)
    importer.finish()
    lines = [await _deliver(ctx, importer)]
    if learned := sum(map(storing.is_in_force, new)):
        lines.append(f"Learned {counted(learned, 'rule')} from your own words. To see them: {LIST_RULES}")
    if suggested := sum(SUGGESTED in rule.tags for rule in new):
        lines.append(
            f"Suggested {counted(suggested, 'rule')}, which the model is not given. "
            "Confirm or drop them in `ovmem ui`, or with /ovmem:rules."
        )
    return "\n".join(lines)


def _rules(ctx: Context) -> dict[str, Entry]:
    return {rule.id: rule for rule in ctx.store.entries(ctx.view("all"), type="preference")}


async def _deliver(ctx: Context, importer: Importer) -> str:
    plan = importer.plan
    # An interrupted import may have left nothing new, and still something to send.
    if not (importer.backend and ctx.outbox.queue.backlog()):
        taken = f"Imported {counted(len(plan.sessions), 'session')} and {counted(len(plan.notes), 'note')}."
        return taken if plan.sessions or plan.notes else ""
    click.echo("Sending. If this is interrupted, `ovmem sync` or the next session sends the rest.", err=True)
    if error := await Courier(ctx.app).finish(ctx):
        return f"Imported, and waiting in the outbox. {error}"
    return "Imported and sent. The server extracts memories in the background."


@click.command()
@click.argument("target", metavar="FILE.zip", type=click.Path(dir_okay=False, path_type=Path))
@reporting()
async def export(ctx: Context, target: Path) -> Result:
    """Write every project's memories, diary and history to one zip, for `ovmem import`."""
    if target.suffix.lower() != ".zip":
        raise click.UsageError(f"{target} does not end in .zip.")
    filing.catch_up_all(ctx.app)
    counts = archive.export(ctx.store.layout, ctx.store.history.files, target)
    return Result(f"Exported {_in_words(counts)} to {target}.", {"path": str(target), **_as_json(counts)})


def _import_zip(ctx: Context, source: Path, *, dry_run: bool) -> Result:
    with_history, files = ctx.settings.history == "on", (ctx.store.layout, ctx.store.history.files)
    with filing.alone(ctx.app):
        merger = archive.Merger(
            *files, lambda text: mask(text, ctx.secrets), dry_run=dry_run, with_history=with_history
        )
        merged = merger.merge(source)
    if not dry_run:
        filing.expire(ctx)
    lines = [f"{'Would import' if dry_run else 'Imported'} {_in_words(merged.added)}."]
    lines += [] if with_history else ["Its history was left out, since history is off."]
    if days := ctx.settings.history_days:
        lines.append(f"Of these, the turns that are older than historyDays ({days}) are not kept.")
    if merged.differing:
        ids = ", ".join(merged.differing[:MOST_NAMED])
        lines.append(f"Kept this computer's text of {counted(len(merged.differing), 'entry')}: {ids}")
    lines += [f"Skipped: {reason}" for reason in merged.skipped[:MOST_NAMED]]
    lines += [] if dry_run else learning.review_guesses(ctx)
    details = {"differing": merged.differing, "skipped": merged.skipped}
    return Result("\n".join(lines), {**_as_json(merged.added), **details})


def _in_words(counts: Counter[Kind]) -> str:
    return "{}, {} and {}".format(*(counted(counts[kind], noun) for kind, noun in NOUNS.items()))


def _as_json(counts: Counter[Kind]) -> dict[str, int]:
    return {"memories": counts[Kind.MEMORY], "diary": counts[Kind.DIARY], "exchanges": counts[Kind.EXCHANGE]}
