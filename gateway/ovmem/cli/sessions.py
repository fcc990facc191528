"""``ovmem sessions`` and ``ovmem why``: what happened, and what the model was given."""

import datetime as dt
import textwrap
from dataclasses import asdict

import click
from anyio.to_thread import run_sync

from ovmem.app import Context
from ovmem.cli.running import json_option, report, run, scope_option
from ovmem.cli.tables import local_time, printable, table
from ovmem.errors import InputError
from ovmem.model import Entry, View
from ovmem.recall import periods
from ovmem.store import browsing
from ovmem.store.given import Given
from ovmem.text.plural import counted


@click.command()
@click.argument("name", metavar="[ID]", required=False)
@click.option("--limit", type=click.IntRange(1), default=20, help="At most this many (20).")
@click.option("--branch", help="Only those with a turn on this git branch.")
@click.option("--period", help="Only those with a turn in it: `last week`, `2026-12-01..2026-12-07`.")
@scope_option
@json_option
def sessions(
    name: str | None, limit: int, branch: str | None, period: str | None, scope: str | None, as_json: bool
) -> None:
    """List this project's past sessions, or print the one with this id."""

    dates = periods.parse(period, dt.date.today()) if period else None
    part = browsing.Narrowing(branch, dates.since, dates.until) if dates else browsing.Narrowing(branch)

    def read(ctx: Context) -> tuple[str, object]:
        if ctx.outbox.sessions.unfinished():
            from ovmem.memories import filing  # It brings capture and the rules with it.

            filing.catch_up_all(ctx.app)
        view = ctx.view(scope or "project")
        return _one_session(ctx, session_named(ctx, name, view)) if name else _listing(ctx, view, limit, part)

    report(*run(lambda ctx: run_sync(read, ctx)), as_json)


@click.command()
@click.option("--limit", type=click.IntRange(1), default=5, help="The latest so many hooks and calls (5).")
@click.option("--text", "with_text", is_flag=True, help="Also print the text as the model got it.")
@scope_option
@json_option
def why(limit: int, with_text: bool, scope: str | None, as_json: bool) -> None:
    """Show what the model was given for the latest prompts in this project, and why."""
    from ovmem.recall import service  # `ovmem sessions` does not need it.

    async def job(ctx: Context) -> None:
        latest = (await run_sync(ctx.app.given.latest, ctx.view(scope or "project"), limit))[::-1]
        ids = {shown.id for given in latest for shown in given.shown if not service.is_uri(shown.id)}
        entries = {id: await service.by_id(ctx, id, ctx.view("all")) for id in ids}
        text = "\n\n".join(_account(given, entries, with_text) for given in latest)
        data = [asdict(given) | {"shown": [shown._asdict() for shown in given.shown]} for given in latest]
        report(text or "No prompt has been recorded in this project yet.", {"hooks": data}, as_json)

    run(job)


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


def _one_session(ctx: Context, session: str) -> tuple[str, object]:
    exchanges = ctx.store.history.exchanges(session)
    parts = [
        click.style(
            f"{local_time(each.at)}  [{each.id}]  {printable(each.branch)}".rstrip() + "\n", bold=True
        )
        + textwrap.indent(printable(each.entry.text), "  ")
        for each in exchanges
    ]
    data = {"session": session, "exchanges": list(map(asdict, exchanges))}
    return "\n\n".join(parts) or f"The history has nothing of {session}.", data


def _listing(ctx: Context, view: View, limit: int, part: browsing.Narrowing) -> tuple[str, object]:
    ctx.store.history.refresh(view)
    rows, data = [], []
    for past, outline in browsing.sessions(ctx.store.history, view, limit, part):
        turns, project = str(past.exchanges), past.peer or "none"
        rows.append((past.name, local_time(past.last_at), turns, project, past.branch, outline.title))
        made = {
            "commits": [commit.ref for commit in outline.commits],
            "pull_requests": [pull.ref for pull in outline.pull_requests],
        }
        data.append(past._asdict() | {"title": outline.title, "branches": outline.branches} | made)
    empty = "No session is in the history here. `ovmem import` brings in earlier ones."
    headings = ("SESSION", "LAST TURN", "TURNS", "PROJECT", "BRANCH", "TITLE")
    return table(headings, rows) if rows else "No session matches." if any(part) else empty, {
        "sessions": data
    }


def _account(given: Given, entries: dict[str, Entry | None], with_text: bool) -> str:
    moment = given.moment if given.is_call else given.moment.replace("_", " ")
    lines = [click.style(f"{local_time(given.at)}  {moment}  {printable(given.subject)}".rstrip(), bold=True)]
    if given.shown:
        rows = [
            (shown.id, shown.kind, shown.level, f"{shown.chars:,}", shown.why, _title(entries.get(shown.id)))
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


def _title(entry: Entry | None) -> str:
    return entry.title if entry else ""
