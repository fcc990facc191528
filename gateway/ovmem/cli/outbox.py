"""``ovmem capture`` and ``ovmem sync``: filling the outbox, and emptying it."""

import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, replace
from pathlib import Path

import click

from ovmem.app import Context
from ovmem.capture import off_record, recorder, tracking
from ovmem.capture.policy import judge, why_off
from ovmem.cli.running import reporting
from ovmem.delivery import mirror
from ovmem.delivery.courier import Courier, local_only, note_backlog
from ovmem.errors import ConfigError, InputError, InstallError
from ovmem.hosts.interface import Cursor
from ovmem.memories import filing, forgetting, storing
from ovmem.model import Message, View
from ovmem.recall import extracted
from ovmem.text import commands
from ovmem.text.plural import counted
from ovmem.tools import Result, health

SHOWN_FROM = 50  # Fewer memories are done before a bar could be read.


@click.command()
@click.argument("path", metavar="TRANSCRIPT", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option(
    "--dry-run", is_flag=True, help="Save nothing; show what would be kept, masked or skipped, and why."
)
@reporting()
async def capture(ctx: Context, path: Path, dry_run: bool) -> Result:
    """Capture one transcript into this folder's project."""
    ctx = replace(ctx, session=ctx.host.session(path.stem, transcript=str(path.resolve())))
    if dry_run:
        messages = list(commands.distilled(ctx.host.read(str(path), Cursor())[0]))
        kept = {message.id for message in off_record.on_record(messages)}
        rows = [_row(ctx, message, on_record=message.id in kept) for message in messages]
        return Result("\n".join(map(_line, rows)) or f"{path} holds no messages.", {"messages": rows})
    if not (route := tracking.route_for(ctx)):
        raise ConfigError(ctx.config.doubt, fix="Nothing was captured.")
    queued = recorder.record(ctx, route, close=True)
    filing.file(ctx)
    return Result(f"{counted(queued, 'message')} queued; `ovmem sync` delivers now.", {"queued": queued})


def _row(ctx: Context, message: Message, *, on_record: bool) -> dict[str, str]:
    verdict = judge(ctx, message)
    earlier = {"queued": "already captured", "off": "said while capture was off"}
    assert ctx.session
    ctx.app.session_secrets.setdefault(ctx.session.id, set()).update(verdict.secrets)
    skipped = (
        why_off(ctx)
        or ctx.config.doubt
        or ("" if on_record else "off the record")
        or tracking.why_not_sent(ctx, message, verdict)
        or earlier.get(ctx.outbox.sessions.fate(message.id) or "", "")
    )
    text, limit = verdict.message.text, ctx.settings.capture_max_length
    changes = ["a secret is masked"] * verdict.masked + ["cut at captureMaxLength"] * (len(text) > limit)
    return {
        "uuid": message.id,
        "role": message.speaker,
        "action": "skipped" if skipped else "masked" if verdict.masked else "kept",
        "why": skipped or "; ".join(changes),
        "text": "" if skipped else text[:limit],
    }


def _line(row: dict[str, str]) -> str:
    why = f"({row['why']})" if row["why"] else ""
    start = " ".join(row["text"].split())[:300]
    return " ".join(filter(None, [f"{row['action']:7} {row['role']:9}", start, why]))


@click.command()
@click.option(
    "--all", "everything", is_flag=True, help="Also send the memories that are only on this computer."
)
@click.option(
    "--from", "old_url", metavar="URL", help="Take over what waits for this server's earlier address."
)
@click.option("--retry", is_flag=True, help="Send again what was set aside, or whose extraction failed.")
@click.option(
    "--discard", is_flag=True, help="Drop those for good, and what waits for another server or user."
)
@reporting()
async def sync(ctx: Context, everything: bool, old_url: str | None, retry: bool, discard: bool) -> Result:
    """Deliver the outbox, sync memories and complete the index now. Exits 0 only when all of it is done."""
    if retry and discard:
        raise click.UsageError("Give either --retry or --discard.")
    app, server = ctx.app, ctx.config.server
    await storing.try_server(ctx)
    if (everything or old_url) and not ctx.backend_in_use:
        raise InputError("No server is in use.", fix="Connect one with `ovmem setup`.")
    if old_url and server and not app.outbox.logins.move(old_url.strip().rstrip("/"), server):
        fix = "`ovmem status` shows the address as it was written. Another user's items stay theirs."
        raise InputError(f"Nothing of this user's was kept for {old_url}.", fix=fix)
    if retry:
        app.outbox.queue.retry()
        ctx.copies.retry()
    if discard:
        logins = app.outbox.logins.alike(server) if server else []
        app.outbox.queue.discard(logins)
        ctx.copies.discard(logins)
        note_backlog(app)
    filing.tidy(app)
    if everything:
        mirror.add(ctx, mirror.unshared(ctx, ctx.store.entries(View(everything=True))))
    courier = Courier(app, forgetting.erase)
    with _bar("Syncing", SHOWN_FROM) as progress:
        error = await courier.finish(ctx, progress)
    await extracted.refresh(ctx)
    missing = []
    try:
        for store in ctx.stores(ctx.view()):
            with _bar("Indexing") as progress:
                store.complete(progress)
    except InstallError as failure:
        missing.append(health.Problem(failure.cause, failure.fix))
    found = health.status(ctx)
    if error or any(problem.topic == "server" for problem in found.problems):  # It may be over.
        found = await health.check(ctx)
    if error and not found.problems:
        missing.append(health.Problem(error.cause, error.fix, "delivery"))
    found.problems.extend(missing)
    tally, kept = courier.tally, local_only(ctx)
    moved = f"Synced: {tally.sent} sent, {tally.received} received, {tally.removed} removed"
    status = found.as_result()
    lines = [status.text, moved if ctx.backend_in_use and not error else "", kept]
    data = status.data | {"synced": asdict(tally), "local_only": kept}
    unfinished = bool(error or missing or found.waiting or found.set_aside or found.failed)
    return Result("\n".join(filter(None, lines)), data, unfinished)


@contextmanager
def _bar(label: str, shown_from: int = 0) -> Iterator[Callable[[int, int], None]]:
    """A bar on a terminal, and otherwise a line for each tenth."""
    with ExitStack() as stack:
        bar = None

        def progress(done: int, total: int) -> None:
            nonlocal bar
            if total < shown_from:
                return
            if bar is None:
                bar = stack.enter_context(
                    click.progressbar(length=total, label=label, file=sys.stderr, show_pos=True)
                )
            if not sys.stderr.isatty() and done * 10 // max(total, 1) > bar.pos * 10 // max(total, 1):
                click.echo(f"{done:,} of {total:,}", err=True)
            bar.pos = done
            bar.render_progress()

        yield progress
