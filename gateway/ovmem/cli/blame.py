"""``ovmem blame``: from the code back to the conversation."""

import os
import re
import textwrap
from dataclasses import asdict
from pathlib import Path

import click

from ovmem.app import Context
from ovmem.cli.running import json_option, report, run
from ovmem.cli.tables import local_time, printable
from ovmem.errors import InputError
from ovmem.recall import marks, references
from ovmem.recall.ranking import Ranked
from ovmem.store import git
from ovmem.text.plural import counted


@click.command()
@click.argument("target", metavar="PATH[:LINE]")
@click.option("--limit", type=click.IntRange(1), default=10, help="At most this many (10).")
@json_option
def blame(target: str, limit: int, as_json: bool) -> None:
    """Show the exchanges behind a file or a line, with the reason given at the time."""

    async def job(ctx: Context) -> None:
        if ctx.outbox.sessions.unfinished():
            from ovmem.memories import filing  # It brings capture and the rules with it.

            filing.catch_up_all(ctx.app)
        numbered = re.fullmatch(r"(.+?):(\d{1,9})(?::\d+)?", target)
        given, line = (numbered[1], int(numbered[2])) if numbered else (target, None)
        path = references.from_root(ctx, given)
        file = Path(ctx.project.root or ctx.project.cwd, path)
        if line is not None and os.path.lexists(file) and not 0 < line <= (count := len(git.lines_of(file))):
            raise InputError(f"{path} has no line {line}: it has {counted(count, 'line')}.")
        found = references.blame(ctx, path, line, limit + 1)
        if not (found or os.path.lexists(file)):
            raise InputError(f"There is no file {given!r} here, and the history knows of none.")
        shown = marks.annotated(ctx, found[:limit], ctx.view("project"))
        parts = [
            *map(_shown, shown),
            *(["There are more. A higher --limit shows them."] if found[limit:] else []),
        ]
        data = [
            asdict(each.entry) | {"session": each.exchange and each.exchange.session, "remarks": each.remarks}
            for each in shown
        ]
        empty = f"The history has no exchange behind {target}. `ovmem import` brings in earlier sessions."
        report("\n\n".join(parts) or empty, {"path": path, "line": line, "memories": data}, as_json)

    run(job)


def _shown(item: Ranked) -> str:
    entry, exchange = item.entry, item.exchange
    when, where = (local_time(exchange.at), exchange.session) if exchange else (entry.date, "a correction")
    remarks = f"({'; '.join(item.remarks)})\n" if item.remarks else ""
    heading = click.style(printable(f"{when or ''}  [{entry.id}]  {where}"), bold=True)
    return f"{heading}\n{textwrap.indent(printable(remarks + entry.text), '  ')}"
