"""The memory tools as commands."""

import sys
from typing import Any, get_args

import click
from anyio.to_thread import run_sync

from ovmem.app import Context
from ovmem.cli.running import deliver_briefly, json_option, report, run, scope_option
from ovmem.cli.tables import local_time, place, printable, table, wording
from ovmem.errors import InputError
from ovmem.model import MUTED, PINNED, SUGGESTED, Entry, MemoryType, Scope
from ovmem.store.given import Use
from ovmem.tools import handlers

types = click.Choice(get_args(MemoryType), case_sensitive=False)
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
@json_option
def recall(query: tuple[str, ...], explain: bool, as_json: bool, **options: Any) -> None:
    """Search memory, or read one memory by its id or URI."""
    result = call_tool("memory_recall", query=" ".join(query), **options)
    text = result.text
    for item in result.data["memories"] if explain else ():
        if "signals" in item:
            signals = " ".join(f"{name}={value:.2f}" for name, value in item["signals"].items())
            text += f"\n\n{item['id']}: score={item['score']:.2f} gate={item['level']}\n  {signals}"
    report(printable(text), result.data, as_json)
    sys.exit(result.failed)


@click.command()
@click.argument("text", nargs=-1, required=True)
@click.option("--title")
@click.option("--type", type=types)
@click.option("--tags", help="Separated by commas.")
@click.option(
    "--scope",
    type=click.Choice(get_args(Scope), case_sensitive=False),
    help="project by default; team writes a file in the repository.",
)
@click.option("--replaces", metavar="ID", help="Retire this older memory, or correct this exchange.")
@forbids_option
@json_option
def store(text: tuple[str, ...], as_json: bool, **options: Any) -> None:
    """Store a memory. With - as TEXT, it is read from standard input."""
    try:
        words = sys.stdin.buffer.read().decode("utf-8-sig") if text == ("-",) else " ".join(text)
    except UnicodeDecodeError as error:
        raise InputError(f"Standard input is not UTF-8, at byte {error.start}.") from None
    result = call_tool("memory_store", text=words, **options)
    report(result.text, result.data, as_json)


@click.command("list")
@click.option("--type", type=types)
@click.option("--tag", help="Only those with this tag, such as suggested, pinned or muted.")
@click.option("--limit", type=int, help="At most this many (20).")
@scope_option
@json_option
def list_(as_json: bool, **options: Any) -> None:
    """List the stored memories, newest first."""

    async def job(ctx: Context) -> None:
        result = await handlers.call(ctx, "memory_list", options)
        listed = result.data["memories"]
        uses = ctx.app.given.uses(each["id"] for each in listed)
        rows = [_row(Entry(**each), uses.get(each["id"])) for each in listed]
        for each in listed:
            last, times = uses.get(each["id"], (None, 0))
            each |= {"last_shown": last, "times_shown": times}
        warnings = [*ctx.app.notices, *result.data["warnings"]]
        lines = [*warnings, table(("ID", "DATE", "TYPE", "PROJECT", "SHOWN", "MEMORY"), rows)]
        report("\n".join(lines) if rows else result.text, result.data, as_json)

    run(job)


@click.command()
@click.argument("date", metavar="[PERIOD]", nargs=-1, callback=lambda context, name, words: " ".join(words))
@scope_option
@json_option
def diary(as_json: bool, **options: Any) -> None:
    """Show the diary for today, or for a PERIOD: yesterday, last week, 2026-12-01..2026-12-07."""
    result = call_tool("memory_diary", **options)
    report(printable(result.text), result.data, as_json)


def _row(memory: Entry, use: Use | None) -> list[str]:
    shown = f"{use.times}x, {local_time(use.last)[:10]}" if use else "never"
    type = ", ".join([memory.type, *(tag for tag in (PINNED, SUGGESTED, MUTED) if tag in memory.tags)])
    forbids = f" (forbids: {', '.join(memory.forbids)})" if memory.forbids else ""
    return [memory.id, memory.date or "", type, place(memory), shown, wording(memory) + forbids]


def call_tool(tool: str, **arguments: Any) -> handlers.Result:
    async def job(ctx: Context) -> handlers.Result:
        if tool == "memory_recall":
            for each in ctx.stores(ctx.view()):
                await run_sync(each.load_model)
        result = await handlers.call(ctx, tool, arguments)
        await deliver_briefly(ctx)
        return result

    return run(job)
