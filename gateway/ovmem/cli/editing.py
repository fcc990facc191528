"""``ovmem edit``, ``pin``, ``unpin`` and ``forget``."""

import re
import sys
from collections.abc import Sequence
from dataclasses import asdict, replace
from typing import Any, get_args

import click
from anyio.to_thread import run_sync

from ovmem.app import Context
from ovmem.cli.memories import call_tool, types
from ovmem.cli.running import deliver_briefly, json_option, report, run, scope_option
from ovmem.cli.sessions import session_named
from ovmem.cli.tables import place, printable, table, wording
from ovmem.errors import InputError, OvmemError
from ovmem.memories import filing, forgetting, storing
from ovmem.model import Entry, Kind, Scope, View, repeats_start
from ovmem.system import files
from ovmem.text.masking import mask
from ovmem.text.plural import counted
from ovmem.tools import handlers

LISTED = 20

_ID = re.compile(r"(?i)[0-9a-f]{8,12}|viking://\S+")
_FORM = re.compile(r"(?is)\s*title:(?P<title>.*?)\ntype:(?P<type>.*?)\ntags:(?P<tags>.*?)\n(?P<text>.*)")


@click.command()
@click.argument("id")
@click.option("--text")
@click.option("--title", help="An empty one is taken from the text.")
@click.option("--type", type=types)
@click.option("--tags", help="All of them, separated by commas.")
@click.option("--scope", type=click.Choice(get_args(Scope), case_sensitive=False), help="Move it there.")
@json_option
def edit(id: str, scope: str | None, as_json: bool, **given: Any) -> None:
    """Change a memory: by these options, or without any in $EDITOR."""

    async def job(ctx: Context) -> None:
        old = await _own_memory(ctx, id)
        changes = {name: value for name, value in given.items() if value is not None}
        typed = "" if changes or scope else await run_sync(_in_editor, old)
        try:
            stored = await run_sync(
                lambda: storing.update(ctx, old, _changed(old, changes, typed), scope=scope)
            )
        except OvmemError as error:
            if not typed:
                raise
            files.replace(draft := ctx.app.data / storing.UNSAVED_EDIT, mask(typed, ctx.secrets).encode())
            raise InputError(str(error), fix=f"What you typed is in {draft}.") from error
        said = (
            f"Changed {stored.memory.id} in {stored.memory.source}" if stored.replaced else "Nothing changed."
        )
        report(said + "\nA secret in it was masked." * stored.masked, asdict(stored), as_json)
        await deliver_briefly(ctx)

    run(job)


@click.command()
@click.argument("id")
@json_option
def pin(id: str, as_json: bool) -> None:
    """Keep a memory in every briefing."""
    _pin(id, True, as_json)


@click.command()
@click.argument("id")
@json_option
def unpin(id: str, as_json: bool) -> None:
    """Let a pinned memory be recalled like any other."""
    _pin(id, False, as_json)


@click.command()
@click.argument("which", nargs=-1)
@click.option("--session", metavar="ID", help="A whole session: its history, diary entry and queued turns.")
@click.option("--project", is_flag=True, help="All of this project: memories, diary and history.")
@click.option("--yes", "-y", is_flag=True, help="Do not ask.")
@scope_option
@json_option
def forget(
    which: tuple[str, ...], session: str | None, project: bool, yes: bool, scope: str | None, as_json: bool
) -> None:
    """Delete for good: entries by their ids or URIs, or a memory by the words that it says."""
    if bool(which) + bool(session) + project != 1:
        raise click.UsageError("Give ids or words, or --session, or --project.")
    if which and (len(which) == 1 or not any(map(_ID.fullmatch, which[:2])) or " " in "".join(which)):
        words = " ".join(which)
        result = call_tool(
            "memory_forget", scope=scope, **{"uri" if words.startswith("viking://") else "query": words}
        )
        report(printable(result.text), result.data, as_json)
        sys.exit(result.failed or not result.data["memory"])

    async def job(ctx: Context) -> bool:
        view = ctx.view(scope)
        await run_sync(filing.catch_up_all, ctx.app)
        if which:
            entries = [await storing.named(ctx, id, view) for id in dict.fromkeys(which)]
            _confirm(_listing(entries), yes, unattended=True)  # Each was named.
            outcomes = [await forgetting.forget_entry(ctx, entry, view) for entry in entries]
            said = f"Forgot {', '.join(entry.id for entry in entries)}."
        elif session:
            name = session_named(ctx, session, view)
            entries = [exchange.entry for exchange in ctx.store.history.exchanges(name)]
            summary = f"{counted(len(entries), 'exchange')} of {name}, its diary entry and its queued turns"
            _confirm(f"{_listing(entries)}\nThat is {summary}.".strip(), yes)
            outcomes, said = [await forgetting.forget_session(ctx, name)], f"Forgot {summary}."
        else:
            entries = forgetting.project_memories(ctx)
            sessions = counted(len(ctx.store.history.sessions(View(ctx.view().peers))), "session")
            summary = f"{counted(len(entries), 'memory')}, {sessions} and the diary of {ctx.project.peer}"
            _confirm(f"{_listing(entries)}\nThat is {summary}. Global and team memories stay.".strip(), yes)
            outcomes, said = [await forgetting.forget_project(ctx)], f"Forgot {summary}."
        lines = dict.fromkeys(line for outcome in outcomes for line in handlers.aftermath(outcome))
        report(printable("\n".join([said, *lines])), {"forgotten": list(map(asdict, entries))}, as_json)
        await deliver_briefly(ctx)
        return any(outcome.failures for outcome in outcomes)

    sys.exit(run(job))


def _pin(id: str, pinned: bool, as_json: bool) -> None:
    async def job(ctx: Context) -> None:
        stored = await run_sync(storing.pin, ctx, await _own_memory(ctx, id), pinned)
        said = "is pinned: it is in every briefing" if pinned else "is not pinned"
        report(f"{stored.memory.id} {said}.", asdict(stored), as_json)
        await deliver_briefly(ctx)

    run(job)


async def _own_memory(ctx: Context, id: str) -> Entry:
    entry = await storing.named(ctx, id, ctx.view("all"))
    if entry.kind is not Kind.MEMORY or entry.origin == "server":
        fix = f"Store a memory in its place with `ovmem store`, or change {entry.source} itself."
        raise InputError(f"{entry.id} is not a stored memory.", fix=fix)
    return entry


def _in_editor(memory: Entry) -> str:
    title = "" if repeats_start(memory.title, memory.text) else memory.title
    form = f"Title: {title}\nType: {memory.type}\nTags: {', '.join(memory.tags)}\n\n{memory.text}\n"
    return click.edit(form, extension=".md", require_save=False) or form


def _changed(old: Entry, changes: dict[str, str], typed: str) -> Entry:
    if typed:
        form = _FORM.fullmatch(typed.replace("\r\n", "\n"))
        changes = (
            {name: value.strip() for name, value in form.groupdict().items()} if form else {"text": typed}
        )
    derived = repeats_start(old.title, old.text)
    return replace(
        old,
        text=changes.get("text", old.text),
        title=changes.get("title", "" if derived else old.title),
        type=changes.get("type", old.type).lower(),
        tags=tuple(changes["tags"].split(",")) if "tags" in changes else old.tags,
    )


def _listing(entries: Sequence[Entry]) -> str:
    rows = [(entry.id, entry.kind, place(entry), wording(entry)[:300]) for entry in entries[:LISTED]]
    more = f"\nand {len(entries) - LISTED:,} more" if len(entries) > LISTED else ""
    return table(("ID", "KIND", "PROJECT", "TEXT"), rows) + more if rows else ""


def _confirm(what: str, yes: bool, *, unattended: bool = False) -> None:
    """``unattended`` is the answer when there is nobody to ask."""
    click.echo(what, err=True)
    try:
        agreed = yes or click.confirm("Forget this for good?", err=True)
    except click.Abort as stop:
        agreed = unattended and isinstance(stop.__context__, EOFError) and not sys.stdin.isatty()
        click.echo(err=True)
    if not agreed:
        raise InputError("Nothing was forgotten.", fix="--yes forgets without asking.")
