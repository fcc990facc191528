"""The memory tools as commands."""

import sys
from typing import Any, get_args

import click
from anyio.to_thread import run_sync

from ovmem.app import Context
from ovmem.cli.running import reporting, scope_option
from ovmem.cli.tables import local_time, place, printable, table, wording
from ovmem.errors import InputError
from ovmem.model import MUTED, PINNED, SUGGESTED, Entry, MemoryType, Scope
from ovmem.store.given import Use
from ovmem.tools import Result, handlers

types = click.Choice(get_args(MemoryType), case_sensitive=False)
scopes = click.Choice(get_args(Scope), case_sensitive=False)
forbids_option = click.option(
    "--forbids",
    metavar="COMMAND",
    multiple=True,
    callback=lambda context, option, starts: list(starts) or None,
    help="The start of a shell command that the rule forbids. Repeat it for more.",
)


@click.command()
@click.argument("query", nargs=-1, required=True)
@click.option("--limit", type=int, help="At most this many.")
@click.option("--since", metavar="DATE", help="A date or a period, such as 2026-12-01 or 'last week'.")
@click.option("--until", metavar="DATE", help="The last day or period to search.")
@scope_option
@click.option(
    "--explain", is_flag=True, help="Show each candidate's signals, and what the hook would inject."
)
@reporting(delivers=True)
async def recall(ctx: Context, query: tuple[str, ...], explain: bool, **options: Any) -> Result:
    """Search memory, or read one memory by its id or URI."""
    for each in ctx.stores(ctx.view()):
        await run_sync(each.load_model)
    result = await handlers.call(ctx, "memory_recall", {"query": " ".join(query), **options})
    text = result.text
    for item in result.data["memories"] if explain else ():
        if "signals" in item:
            signals = " ".join(f"{name}={value:.2f}" for name, value in item["signals"].items())
            text += f"\n\n{item['id']}: score={item['score']:.2f} gate={item['level']}\n  {signals}"
    return result._replace(text=printable(text))


@click.command()
@click.argument("text", nargs=-1, required=True)
@click.option("--title")
@click.option("--type", type=types)
@click.option("--tags", help="Separated by commas.")
@click.option("--scope", type=scopes, help="project by default; team writes a file in the repository.")
@click.option("--replaces", metavar="ID", help="Retire this older memory, or correct this exchange.")
@forbids_option
@reporting(delivers=True)
async def store(ctx: Context, text: tuple[str, ...], **options: Any) -> Result:
    """Store a memory. With - as TEXT, it is read from standard input."""
    try:
        words = sys.stdin.buffer.read().decode("utf-8-sig") if text == ("-",) else " ".join(text)
    except UnicodeDecodeError as error:
        raise InputError(f"Standard input is not UTF-8, at byte {error.start}.") from None
    return await handlers.call(ctx, "memory_store", {"text": words, **options})


@click.command("list")
@click.option("--type", type=types)
@click.option("--tag", help="Only those with this tag, such as suggested, pinned or muted.")
@click.option("--limit", type=int, help="At most this many (20).")
@scope_option
@reporting()
async def list_(ctx: Context, **options: Any) -> Result:
    """List the stored memories, newest first."""
    result = await handlers.call(ctx, "memory_list", options)
    listed = result.data["memories"]
    uses = ctx.app.given.uses(each["id"] for each in listed)
    rows = [_row(Entry(**each), uses.get(each["id"])) for each in listed]
    for each in listed:
        each["last_shown"], each["times_shown"] = uses.get(each["id"], (None, 0))
    warnings = [*ctx.app.notices, *result.data["warnings"]]
    lines = [*warnings, table(("ID", "DATE", "TYPE", "PROJECT", "SHOWN", "MEMORY"), rows)]
    return Result("\n".join(lines), result.data) if rows else result


@click.command()
@click.argument("period", nargs=-1, metavar="[PERIOD]")
@scope_option
@reporting(delivers=True)
async def diary(ctx: Context, period: tuple[str, ...], scope: str | None) -> Result:
    """Show the diary for today, or for a PERIOD: yesterday, last week, 2026-12-01..2026-12-07."""
    result = await handlers.call(ctx, "memory_diary", {"date": " ".join(period), "scope": scope})
    return result._replace(text=printable(result.text))


@click.command()
@reporting()
async def status(ctx: Context) -> Result:
    """Show the project, the store, the server and what is waiting. Makes no request."""
    from ovmem.tools import health

    return health.status(ctx).as_result()


def _row(memory: Entry, use: Use | None) -> list[str]:
    shown = f"{use.times}x, {local_time(use.last)[:10]}" if use else "never"
    type = ", ".join([memory.type, *(tag for tag in (PINNED, SUGGESTED, MUTED) if tag in memory.tags)])
    forbids = f" (forbids: {', '.join(memory.forbids)})" if memory.forbids else ""
    return [memory.id, memory.date or "", type, place(memory), shown, wording(memory) + forbids]
