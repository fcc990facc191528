"""The commands that change what is stored: edit, pin, mute and forget."""

import re
import sys
from collections.abc import Sequence
from dataclasses import asdict, replace
from typing import Any, get_args

import click
from anyio.to_thread import run_sync

from ovmem.app import Context
from ovmem.cli.memories import call_tool, forbids_option, types
from ovmem.cli.running import deliver_briefly, json_option, report, run, scope_option
from ovmem.cli.sessions import session_named
from ovmem.cli.tables import place, printable, table, wording
from ovmem.errors import InputError, OvmemError
from ovmem.memories import filing, forgetting, storing
from ovmem.model import SUGGESTED, Entry, Kind, Scope, View
from ovmem.store.markdown import title_of
from ovmem.system import files
from ovmem.text.masking import mask
from ovmem.text.plural import counted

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
@click.option("--scope", type=click.Choice(get_args(Scope), case_sensitive=False), help="Move it there.")
@forbids_option
@click.option("--confirm", is_flag=True, help="Put a suggested rule in force.")
@click.option("--drop", is_flag=True, help="Remove a suggested rule. Your words stay in the history.")
@json_option
def edit(id: str, scope: str | None, confirm: bool, drop: bool, as_json: bool, **given: Any) -> None:
    """Change a memory: by these options, or without any in $EDITOR. --forbids "" forbids nothing."""
    changes = {name: value for name, value in given.items() if value is not None}
    if drop:
        if changes or scope or confirm:
            raise click.UsageError("--drop goes with no other change.")
        return _drop(id, as_json)

    async def job(ctx: Context) -> None:
        old = await _own_memory(ctx, id)
        typed = "" if changes or scope or confirm else await run_sync(_in_editor, old)
        new = _changed(old, _form_fields(typed) if typed else changes)
        new = storing.confirmed(new) if confirm else new
        try:
            stored = await run_sync(lambda: storing.update(ctx, old, new, scope=scope))
        except OvmemError as error:
            if not typed:
                raise
            files.replace(draft := ctx.app.data / storing.UNSAVED_EDIT, mask(typed, ctx.secrets).encode())
            raise InputError(str(error), fix=f"What you typed is in {draft}.") from error
        said = (
            f"Changed {stored.memory.id} in {stored.memory.source}" if stored.replaced else "Nothing changed."
        )
        if SUGGESTED in stored.memory.tags:
            said += "\nIt is still a suggestion. --confirm puts it in force."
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
@click.argument("id")
@json_option
def mute(id: str, as_json: bool) -> None:
    """Keep a memory or an exchange, but never give it to the model unasked."""
    result = call_tool("memory_forget", id=id, scope="all", mute=True)
    report(result.text, result.data, as_json)


@click.command()
@click.argument("id")
@json_option
def unmute(id: str, as_json: bool) -> None:
    """Let a muted entry be given again."""
    result = call_tool("memory_forget", id=id, scope="all", mute=False)
    report(result.text, result.data, as_json)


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
            named = [await storing.named(ctx, id, view) for id in dict.fromkeys(which)]
            exchanges = (each for each in named if each.kind is Kind.EXCHANGE)
            entries = named + [
                memory for each in exchanges for memory in forgetting.memories_from(ctx, each.id)
            ]
            _confirm(_listing(entries), yes, unattended=True)  # Each was named.
            outcomes = [await forgetting.forget_entry(ctx, entry, view) for entry in named]
        elif session:
            name = session_named(ctx, session, view)
            entries = [exchange.entry for exchange in ctx.store.history.exchanges(name)]
            summary = f"{counted(len(entries), 'exchange')} of {name}, its diary entry and its queued turns"
            entries += forgetting.memories_from(ctx, name)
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
        report(said, {"forgotten": list(map(asdict, entries)), "removed": removed}, as_json)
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


def _drop(id: str, as_json: bool) -> None:
    async def job(ctx: Context) -> None:
        if SUGGESTED not in (rule := await _own_memory(ctx, id)).tags:
            raise InputError(f"{rule.id} is not a suggestion.", fix=f"`ovmem forget {rule.id}` deletes it.")
        await run_sync(storing.retire, ctx, rule)
        report(f"Dropped {rule.id}.", {"dropped": asdict(rule)}, as_json)
        await deliver_briefly(ctx)

    run(job)


async def _own_memory(ctx: Context, id: str) -> Entry:
    entry = await storing.named(ctx, id, ctx.view("all"))
    if entry.kind is not Kind.MEMORY or entry.origin == "server":
        fix = f"Store a memory in its place with `ovmem store`, or change {entry.source} itself."
        raise InputError(f"{entry.id} is not a stored memory.", fix=fix)
    return entry


def _in_editor(memory: Entry) -> str:
    form = f"Title: {_own_title(memory)}\nType: {memory.type}\nTags: {', '.join(memory.tags)}\n"
    starts = memory.forbids or [""] * (memory.type == "preference")
    form += "".join(f"Forbids: {' '.join(start.splitlines())}\n" for start in starts) + f"\n{memory.text}\n"
    return click.edit(form, extension=".md", require_save=False) or form


def _form_fields(typed: str) -> dict[str, Any]:
    if not (form := _FORM.fullmatch(typed.replace("\r\n", "\n"))):
        return {"text": typed}
    fields = {name: value.strip() for name, value in form.groupdict().items()}
    return {**fields, "forbids": [line.partition(":")[2].strip() for line in fields["forbids"].splitlines()]}


def _changed(old: Entry, changes: dict[str, Any]) -> Entry:
    return replace(
        old,
        text=changes.get("text", old.text),
        title=changes.get("title", _own_title(old)),
        type=changes.get("type", old.type).lower(),
        tags=tuple(tag.strip().lower() for tag in changes["tags"].split(","))
        if "tags" in changes
        else old.tags,
        forbids=tuple(filter(None, changes.get("forbids", old.forbids))),
    )


def _own_title(memory: Entry) -> str:
    """Empty for a title that was derived from the text, and so follows it."""
    return "" if memory.title == title_of(memory.text) else memory.title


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
