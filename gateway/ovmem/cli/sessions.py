"""``ovmem sessions`` and ``ovmem why``: what happened, and what the model was given."""

import datetime as dt
import textwrap
from dataclasses import asdict

import click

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

    async def job(ctx: Context) -> None:
        if ctx.outbox.sessions.unfinished():
            from ovmem.memories import filing  # It brings capture and the rules with it.

            filing.catch_up_all(ctx.app)
        history, view = ctx.store.history, ctx.view(scope or "project")
        if name:
            exchanges = history.exchanges(session := session_named(ctx, name, view))
            parts = [
                click.style(f"{local_time(each.at)}  [{each.id}]\n", bold=True)
                + textwrap.indent(printable(each.entry.text), "  ")
                for each in exchanges
            ]
            data = {"session": session, "exchanges": list(map(asdict, exchanges))}
            return report("\n\n".join(parts) or f"The history has nothing of {session}.", data, as_json)
        dates = periods.parse(period, dt.date.today()) if period else None
        part = browsing.Narrowing(branch, *((dates.since, dates.until) if dates else ()))
        history.refresh(view)
        found = browsing.sessions(history, view, limit, part)
        rows = [
            (
                past.name,
                local_time(past.last_at),
                str(past.exchanges),
                past.peer or "none",
                past.branch,
                own.title,
            )
            for past, own in found
        ]
        empty = "No session is in the history here. `ovmem import` brings in earlier ones."
        empty = "No session matches." if branch or period else empty
        text = table(("SESSION", "LAST TURN", "TURNS", "PROJECT", "BRANCH", "TITLE"), rows) if rows else empty
        report(text, {"sessions": [past._asdict() | _as_json(own) for past, own in found]}, as_json)

    run(job)


@click.command()
@click.option("--limit", type=click.IntRange(1), default=5, help="The latest so many hooks and calls (5).")
@click.option("--text", "with_text", is_flag=True, help="Also print the text as the model got it.")
@scope_option
@json_option
def why(limit: int, with_text: bool, scope: str | None, as_json: bool) -> None:
    """Show what the model was given for the latest prompts in this project, and why."""
    from ovmem.recall import service  # `ovmem sessions` does not need it.

    async def job(ctx: Context) -> None:
        latest, everywhere = ctx.app.given.latest(ctx.view(scope or "project"), limit)[::-1], ctx.view("all")
        ids = {shown.id for given in latest for shown in given.shown if not service.is_uri(shown.id)}
        entries = {id: await service.by_id(ctx, id, everywhere) for id in ids}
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


def _as_json(outline: browsing.Outline) -> dict[str, object]:
    return {
        "title": outline.title,
        "branches": outline.branches,
        "commits": [commit.ref for commit in outline.commits],
        "pull_requests": [pull.ref for pull in outline.pull_requests],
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
        lines.append(f"  Nothing was recalled: {given.silence}")
    if given.chars:
        lines.append(f"  The model got {counted(given.chars, 'character')}.")
    if with_text and given.text:
        lines.append(textwrap.indent(printable(given.text), "  | ", lambda line: True))
    return "\n".join(lines)


def _title(entry: Entry | None) -> str:
    return entry.title if entry else ""
