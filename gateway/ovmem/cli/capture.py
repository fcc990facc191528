"""``ovmem capture``."""

from dataclasses import replace
from pathlib import Path

import click

from ovmem.app import Context
from ovmem.capture import off_record, recorder
from ovmem.capture.policy import judge, why_off
from ovmem.cli.running import reporting
from ovmem.errors import ConfigError
from ovmem.hosts.interface import Cursor
from ovmem.memories import filing
from ovmem.model import Message
from ovmem.text import commands
from ovmem.text.plural import counted
from ovmem.tools import Result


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
    if not (route := recorder.route_for(ctx)):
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
        or recorder.why_not_sent(ctx, message, verdict)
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
