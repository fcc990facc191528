"""``ovmem export``, and ``ovmem import`` of its zip."""

from collections import Counter
from pathlib import Path

import click

from ovmem.app import Context
from ovmem.cli.running import reporting
from ovmem.memories import filing, learning
from ovmem.model import Kind
from ovmem.store import archive
from ovmem.store.layout import Layout
from ovmem.store.sessions import SessionFiles
from ovmem.system import paths
from ovmem.text.masking import mask
from ovmem.text.plural import counted
from ovmem.tools import Result

NOUNS = {Kind.MEMORY: "memory", Kind.DIARY: "diary entry", Kind.EXCHANGE: "exchange"}
MOST_NAMED = 10


@click.command()
@click.argument("target", metavar="FILE.zip", type=click.Path(dir_okay=False, path_type=Path))
@reporting()
async def export(ctx: Context, target: Path) -> Result:
    """Write every project's memories, diary and history to one zip, for `ovmem import`."""
    if target.suffix.lower() != ".zip":
        raise click.UsageError(f"{target} does not end in .zip.")
    filing.catch_up_all(ctx.app)
    counts = archive.export(*_files(ctx), target)
    return Result(f"Exported {_in_words(counts)} to {target}.", {"path": str(target), **_as_json(counts)})


def import_zip(ctx: Context, source: Path, *, dry_run: bool) -> Result:
    with_history = ctx.settings.history == "on"
    with filing.alone(ctx.app):
        merger = archive.Merger(
            *_files(ctx), lambda text: mask(text, ctx.secrets), dry_run=dry_run, with_history=with_history
        )
        merged = merger.merge(source)
    if not dry_run:
        filing.expire(ctx)
    lines = [f"{'Would import' if dry_run else 'Imported'} {_in_words(merged.added)}."]
    lines += [] if with_history else ["Its history was left out, since history is off."]
    if merged.differing:
        ids = ", ".join(merged.differing[:MOST_NAMED])
        lines.append(f"Kept this computer's text of {counted(len(merged.differing), 'entry')}: {ids}")
    lines += [f"Skipped: {reason}" for reason in merged.skipped[:MOST_NAMED]]
    lines += [] if dry_run else learning.review_guesses(ctx)
    details = {"differing": merged.differing, "skipped": merged.skipped}
    return Result("\n".join(lines), {**_as_json(merged.added), **details})


def _files(ctx: Context) -> tuple[Layout, SessionFiles]:
    history = SessionFiles(Path(paths.history(ctx.app.env)))
    return Layout(ctx.config.storage_path, ctx.config.four_mem_path), history


def _in_words(counts: Counter[Kind]) -> str:
    return "{}, {} and {}".format(*(counted(counts[kind], noun) for kind, noun in NOUNS.items()))


def _as_json(counts: Counter[Kind]) -> dict[str, int]:
    return {"memories": counts[Kind.MEMORY], "diary": counts[Kind.DIARY], "exchanges": counts[Kind.EXCHANGE]}
