"""The commands that change what is stored: edit, pin, mute and forget."""

import re
import sys
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import asdict, replace
from functools import partial
from typing import Any

import click
from anyio.to_thread import run_sync

from ovmem.app import Context
from ovmem.cli.memories import forbids_option, scopes, types
from ovmem.cli.running import reporting, scope_option
from ovmem.cli.sessions import session_named
from ovmem.cli.tables import place, printable, table, wording
from ovmem.errors import InputError, OvmemError
from ovmem.memories import filing, forgetting, storing
from ovmem.memories.erasing import memories_from
from ovmem.model import SUGGESTED, Entry, Kind, View
from ovmem.store.browsing import own_title
from ovmem.system import files
from ovmem.text.masking import mask
from ovmem.text.plural import counted
from ovmem.tools import Result, handlers

LISTED = 20

_ID = re.compile(r"(?i)[0-9a-f]{8,12}|viking://\S+")
_FORM = re.compile(
    r"(?is)\s*title:(?P<title>.*?)\ntype:(?P<type>.*?)\ntags:(?P<tags>.*?)\n"
    r"(?P<forbids>(?:forbids:[^\n]*\n)*)(?P<text>.*)"
)


@click.command()
@click.argument("id")
@click.option("--text")
@click.option("--title", help="An empty one is taken from the text.")
@click.option("--type", type=types)
@click.option("--tags", help="All of them, separated by commas.")
@click.option("--scope", type=scopes, help="Move it there.")
@forbids_option
@click.option("--confirm", is_flag=True, help="Put a suggested rule in force.")
@click.option("--drop", is_flag=True, help="Remove a suggested rule. Your words stay in the history.")
@reporting(delivers=True)
async def edit(ctx: Context, id: str, scope: str | None, confirm: bool, drop: bool, **given: Any) -> Result:
    """Change a memory: by these options, or without any in $EDITOR. --forbids "" forbids nothing."""
    changes = {name: value for name, value in given.items() if value is not None}
    by_options = changes or scope or confirm
    if drop and by_options:
        raise click.UsageError("--drop goes with no other change.")
    old = await _own_memory(ctx, id)
    if drop:
        if SUGGESTED not in old.tags:
            raise InputError(f"{old.id} is not a suggestion.", fix=f"`ovmem forget {old.id}` deletes it.")
        await run_sync(storing.retire, ctx, old)
        return Result(f"Dropped {old.id}.", {"dropped": asdict(old)})
    typed = "" if by_options else await run_sync(_in_editor, old)
    new = _changed(old, _form_fields(typed) if typed else changes)
    new = storing.confirmed(new) if confirm else new
    try:
        stored = await run_sync(lambda: storing.update(ctx, old, new, scope=scope))
    except OvmemError as error:
        if not typed:
            raise
        files.replace(draft := ctx.app.data / storing.UNSAVED_EDIT, mask(typed, ctx.secrets).encode())
        raise InputError(str(error), fix=f"What you typed is in {draft}.") from error
    said = f"Changed {stored.memory.id} in {stored.memory.source}" if stored.replaced else "Nothing changed."
    if SUGGESTED in stored.memory.tags:
        said += "\nIt is still a suggestion. --confirm puts it in force."
    return Result(said + "\nA secret in it was masked." * stored.masked, asdict(stored))


async def _pin(ctx: Context, id: str, on: bool) -> Result:
    stored = await run_sync(storing.pin, ctx, await _own_memory(ctx, id), on)
    said = "is pinned: it is in every briefing" if on else "is not pinned"
    return Result(f"{stored.memory.id} {said}.", asdict(stored))


async def _mute(ctx: Context, id: str, on: bool) -> Result:
    return await handlers.call(ctx, "memory_forget", {"id": id, "scope": "all", "mute": on})


def _switch(name: str, job: Callable[..., Awaitable[Result]], on: bool, help: str) -> click.Command:
    body = reporting(delivers=True)(partial(job, on=on))
    return click.command(name, params=[click.Argument(["id"])], help=help)(body)


pin = _switch("pin", _pin, True, "Keep a memory in every briefing.")
unpin = _switch("unpin", _pin, False, "Let a pinned memory be recalled like any other.")
mute = _switch("mute", _mute, True, "Keep a memory or an exchange, but never give it to the model unasked.")
unmute = _switch("unmute", _mute, False, "Let a muted entry be given again.")


@click.command()
@click.argument("which", nargs=-1)
@click.option("--session", metavar="ID", help="A whole session: its history, diary entry and queued turns.")
@click.option("--project", is_flag=True, help="All of this project: memories, diary and history.")
@click.option("--yes", "-y", is_flag=True, help="Do not ask.")
@scope_option
@reporting(delivers=True)
async def forget(
    ctx: Context, which: tuple[str, ...], session: str | None, project: bool, yes: bool, scope: str | None
) -> Result:
    """Delete for good: entries by their ids or URIs, or a memory by the words that it says."""
    if bool(which) + bool(session) + project != 1:
        raise click.UsageError("Give ids or words, or --session, or --project.")
    if which and (len(which) == 1 or not any(map(_ID.fullmatch, which[:2])) or " " in "".join(which)):
        words = " ".join(which)
        field = "uri" if words.startswith("viking://") else "query"
        result = await handlers.call(ctx, "memory_forget", {field: words, "scope": scope})
        return Result(printable(result.text), result.data, result.failed or not result.data["memory"])
    view = ctx.view(scope)
    await run_sync(filing.catch_up_all, ctx.app)
    if which:
        named = [await storing.named(ctx, id, view) for id in dict.fromkeys(which)]
        exchanges = (each for each in named if each.kind is Kind.EXCHANGE)
        entries = named + [memory for each in exchanges for memory in memories_from(ctx, each.id)]
        _confirm(_listing(entries), yes, unattended=True)  # Each was named.
        outcomes = [await forgetting.forget_entry(ctx, entry, view) for entry in named]
    elif session:
        name = session_named(ctx, session, view)
        entries = [exchange.entry for exchange in ctx.store.history.exchanges(name)]
        summary = f"{counted(len(entries), 'exchange')} of {name}, its diary entry and its queued turns"
        entries += memories_from(ctx, name)
        _confirm(f"{_listing(entries)}\nThat is {summary}, and the memories from it.".strip(), yes)
        outcomes = [await forgetting.forget_session(ctx, name)]
    else:
        entries = forgetting.project_memories(ctx)
        sessions = counted(len(ctx.store.history.sessions(View(ctx.view().peers))), "session")
        summary = f"{counted(len(entries), 'memory')}, {sessions} and the diary of {ctx.project.peer}"
        _confirm(f"{_listing(entries)}\nThat is {summary}. Global and team memories stay.".strip(), yes)
        outcomes = [await forgetting.forget_project(ctx)]
    removed = [asdict(each) for outcome in outcomes for each in outcome.removed]
    said = printable("\n\n".join(outcome.report() for outcome in outcomes))
    data = {"forgotten": list(map(asdict, entries)), "removed": removed}
    return Result(said, data, any(outcome.failures for outcome in outcomes))


async def _own_memory(ctx: Context, id: str) -> Entry:
    entry = await storing.named(ctx, id, ctx.view("all"))
    if entry.kind is not Kind.MEMORY or entry.origin == "server":
        fix = f"Store a memory in its place with `ovmem store`, or change {entry.source} itself."
        raise InputError(f"{entry.id} is not a stored memory.", fix=fix)
    return entry


def _in_editor(memory: Entry) -> str:
    form = f"Title: {own_title(memory)}\nType: {memory.type}\nTags: {', '.join(memory.tags)}\n"
    starts = memory.forbids or [""] * (memory.type == "preference")
    form += "".join(f"Forbids: {' '.join(start.splitlines())}\n" for start in starts) + f"\n{memory.text}\n"
    return click.edit(form, extension=".md", require_save=False) or form


def _form_fields(typed: str) -> dict[str, Any]:
    if not (form := _FORM.fullmatch(typed.replace("\r\n", "\n"))):
        return {"text": typed}
    fields = {name: value.strip() for name, value in form.groupdict().items()}
    return {**fields, "forbids": [line.partition(":")[2].strip() for line in fields["forbids"].splitlines()]}


def _changed(old: Entry, changes: dict[str, Any]) -> Entry:
    tags = tuple(tag.strip().lower() for tag in changes["tags"].split(",")) if "tags" in changes else old.tags
    return replace(
        old,
        text=changes.get("text", old.text),
        title=changes.get("title", own_title(old)),
        type=changes.get("type", old.type).lower(),
        tags=tags,
        forbids=tuple(filter(None, changes.get("forbids", old.forbids))),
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
