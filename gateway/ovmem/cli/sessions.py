"""``ovmem sessions``, ``why`` and ``blame``: what happened, and what the model was given.

Each imports what it alone needs when it runs.
"""

import datetime as dt
import os
import re
import textwrap
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

import click
from anyio.to_thread import run_sync

from ovmem.app import Context
from ovmem.cli.running import reporting, scope_option
from ovmem.cli.tables import local_time, printable, table
from ovmem.errors import InputError
from ovmem.model import View
from ovmem.recall import periods
from ovmem.store import browsing
from ovmem.store.given import Given
from ovmem.text.plural import counted
from ovmem.tools import Result

if TYPE_CHECKING:
    from ovmem.recall.ranking import Ranked

MORE = "There are more. A higher --limit shows them."


@click.command()
@click.argument("name", metavar="[ID]", required=False)
@click.option("--limit", type=click.IntRange(1), default=20, help="At most this many (20).")
@click.option("--branch", help="Only those with a turn on this git branch.")
@click.option("--period", help="Only those with a turn in it: `last week`, `2026-12-01..2026-12-07`.")
@scope_option
@reporting()
async def sessions(
    ctx: Context, name: str | None, limit: int, branch: str | None, period: str | None, scope: str | None
) -> Result:
    """List this project's past sessions, or print the one with this id."""
    part, view = browsing.Narrowing(branch), ctx.view(scope or "project")
    if period:
        dates = periods.parse(period, dt.date.today())
        part = part._replace(since=dates.since, until=dates.until)
    await run_sync(_file_waiting_turns, ctx)
    if name:
        return await run_sync(lambda: _one_session(ctx, session_named(ctx, name, view), view))
    return await run_sync(_listing, ctx, view, limit, part)


@click.command()
@click.option("--limit", type=click.IntRange(1), default=5, help="The latest so many hooks and calls (5).")
@click.option("--text", "with_text", is_flag=True, help="Also print the text as the model got it.")
@scope_option
@reporting()
async def why(ctx: Context, limit: int, with_text: bool, scope: str | None) -> Result:
    """Show what the model was given for the latest prompts in this project, and why."""
    from ovmem.recall import service

    latest = (await run_sync(ctx.app.given.latest, ctx.view(scope or "project"), limit))[::-1]
    ids = {shown.id for given in latest for shown in given.shown if not service.is_uri(shown.id)}
    titles = {id: entry.title for id in ids if (entry := await service.by_id(ctx, id, ctx.view("all")))}
    text = "\n\n".join(_what_was_given(given, titles, with_text) for given in latest)
    data = [asdict(given) | {"shown": [shown._asdict() for shown in given.shown]} for given in latest]
    return Result(text or "No prompt has been recorded in this project yet.", {"hooks": data})


@click.command()
@click.argument("target", metavar="PATH[:LINE]")
@click.option("--limit", type=click.IntRange(1), default=10, help="At most this many (10).")
@reporting()
async def blame(ctx: Context, target: str, limit: int) -> Result:
    """Show the exchanges behind a file or a line, with the reason given at the time."""
    from ovmem.recall import marks, references
    from ovmem.store import git

    _file_waiting_turns(ctx)
    numbered = re.fullmatch(r"(.+?)(?::|#L)(\d{1,9})(?:[:,-]L?\d+)?", target)
    given, line = (numbered[1], int(numbered[2])) if numbered else (target, None)
    path = references.from_root(ctx, given)
    file = Path(ctx.project.root or ctx.project.cwd, path)
    if line is not None and os.path.lexists(file) and not (count := len(git.lines_of(file))) >= line > 0:
        raise InputError(f"{path} has no line {line}: it has {counted(count, 'line')}.")
    found = references.blame(ctx, path, line, limit + 1)
    if not (found or os.path.lexists(file)):
        raise InputError(f"There is no file {given!r} here, and the history knows of none.")
    shown = marks.annotated(ctx, found[:limit], ctx.view("project"))
    parts = [_section(item, item.exchange.session if item.exchange else "") for item in shown]
    data = [
        asdict(item.entry) | {"session": item.exchange and item.exchange.session, "remarks": item.remarks}
        for item in shown
    ]
    if found[limit:]:
        parts.append(MORE)
    empty = f"The history has no exchange behind {target}. `ovmem import` brings in earlier sessions."
    return Result("\n\n".join(parts) or empty, {"path": path, "line": line, "memories": data})


def session_named(ctx: Context, given: str, view: View) -> str:
    """The one session with this name, with this id of the host's, or whose id starts so."""
    from ovmem.memories import filing

    names = {each.name for each in ctx.store.history.sessions(view)}
    for record in filter(None, (ctx.outbox.sessions.get(given), *ctx.outbox.sessions.with_id(given))):
        if view.everything or filing.context_of(ctx.app, record).project.peer in (view.peers or (None,)):
            names.add(record.name)
    started = sorted(name for name in names if len(given) > 3 and browsing.is_named(name, given))
    fitting = [given] if given in names else started
    if len(fitting) == 1:
        return fitting[0]
    if fitting:
        raise InputError(
            f"{given} is the start of {counted(len(fitting), 'session')}: {', '.join(fitting[:5])}."
        )
    fix = "`ovmem sessions` lists them; another project's needs --scope all."
    raise InputError(f"There is no session {given[:200]!r} here.", fix=fix)


def _file_waiting_turns(ctx: Context) -> None:
    if ctx.outbox.sessions.unfinished():
        from ovmem.memories import filing  # It brings capture and the rules with it.

        filing.catch_up_all(ctx.app)


def _section(item: "Ranked", where: str) -> str:
    """An exchange with its remarks, or a memory that corrects one."""
    entry = item.entry
    when, where = (local_time(item.exchange.at), where) if item.exchange else (entry.date, "a correction")
    heading = printable(f"{when or ''}  [{entry.id}]  {where}").rstrip()
    remarks = f"({'; '.join(item.remarks)})\n" if item.remarks else ""
    return f"{click.style(heading, bold=True)}\n{textwrap.indent(printable(remarks + entry.text), '  ')}"


def _one_session(ctx: Context, session: str, view: View) -> Result:
    from ovmem.recall import marks, ranking

    exchanges = ctx.store.history.exchanges(session)
    shown = marks.annotated(ctx, [ranking.Ranked(x.entry, 1.0, {}, exchange=x) for x in exchanges], view)
    parts = [_section(item, item.exchange.branch if item.exchange else "") for item in shown]
    data = {"session": session, "exchanges": list(map(asdict, exchanges))}
    return Result("\n\n".join(parts) or f"The history has nothing of {session}.", data)


def _listing(ctx: Context, view: View, limit: int, part: browsing.Narrowing) -> Result:
    ctx.store.history.refresh(view)
    rows, data = [], []
    found = browsing.sessions(ctx.store.history, view, limit + 1, part)
    for past, outline in found[:limit]:
        turns, project = str(past.exchanges), past.peer or "none"
        rows.append((past.name, local_time(past.last_at), turns, project, past.branch, outline.title))
        made = {
            "commits": [commit.ref for commit in outline.commits],
            "pull_requests": [pull.ref for pull in outline.pull_requests],
        }
        data.append(past._asdict() | {"title": outline.title, "branches": outline.branches} | made)
    text = table(("SESSION", "LAST TURN", "TURNS", "PROJECT", "BRANCH", "TITLE"), rows)
    if found[limit:]:
        text += f"\n{MORE}"
    elif not rows:
        empty = "No session is in the history here. `ovmem import` brings in earlier ones."
        text = "No session matches." if part != browsing.WHOLE else empty
    return Result(text, {"sessions": data})


def _what_was_given(given: Given, titles: dict[str, str], with_text: bool) -> str:
    moment = given.moment if given.is_call else given.moment.replace("_", " ")
    lines = [click.style(f"{local_time(given.at)}  {moment}  {printable(given.subject)}".rstrip(), bold=True)]
    if given.shown:
        rows = [
            (shown.id, shown.kind, shown.level, f"{shown.chars:,}", shown.why, titles.get(shown.id, ""))
            for shown in given.shown
        ]
        lines.append(textwrap.indent(table(("ID", "KIND", "SHOWN", "CHARS", "WHY", "TITLE"), rows), "  "))
    if given.silence:
        lines.append(f"  {given.silence}")
    if given.chars:
        lines.append(f"  The model got {counted(given.chars, 'character')}.")
    if with_text and given.text:
        lines.append(textwrap.indent(printable(given.text), "  | ", lambda line: True))
    return "\n".join(lines)
