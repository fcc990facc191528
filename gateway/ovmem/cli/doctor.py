"""``ovmem doctor``."""

import os
import sys
import textwrap
import traceback
from collections import Counter
from dataclasses import asdict
from pathlib import Path

import anyio
import click

from ovmem import __version__
from ovmem.app import open_app
from ovmem.cli.running import json_option, report
from ovmem.doctor.exam import Exam, Finding
from ovmem.hosts import installation
from ovmem.text.masking import mask
from ovmem.tools import Result

COLOURS = {"ok": "green", "info": "blue", "warn": "yellow", "fail": "red"}
INDENT = " " * 8


@click.command()
@click.option("--offline", "--no-network", is_flag=True, help="Make no request.")
@click.option(
    "--timeout",
    "timeout_ms",
    type=click.IntRange(1),
    default=5000,
    metavar="MS",
    help="For each request (5000).",
)
@click.option(
    "--server-log",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="Explain this OpenViking log.",
)
@click.option("--no-color", is_flag=True, help="Print no colours.")
@json_option
def doctor(offline: bool, timeout_ms: int, server_log: Path | None, no_color: bool, as_json: bool) -> None:
    """Test the whole path, and say how to mend what fails. Exits 1 if a check fails, 2 if it crashes."""
    from ovmem.doctor.checks import examine  # With the MCP SDK, 740 ms that `ovmem --help` does without.

    os.environ.update(installation.variables(os.environ))
    colour = False if no_color or os.environ.get("NO_COLOR") else None
    found: list[tuple[str, Finding]] = []

    async def job() -> None:
        async with open_app(os.environ) as app:
            async for section, finding in examine(Exam(app, offline, timeout_ms / 1000, server_log)):
                if not as_json:
                    if not found or found[-1][0] != section:
                        click.secho(section, bold=True, color=colour)
                    click.echo(_lines(finding), color=colour)
                found.append((section, finding))

    try:
        anyio.run(job)
    except Exception:
        click.echo(f"The doctor crashed.\n{mask(traceback.format_exc(), ())}", err=True)
        sys.exit(2)
    counts = Counter(finding.level for _, finding in found)
    verdict = "No problem was found."
    if counts["fail"] or counts["warn"]:
        verdict = f"Failures: {counts['fail']}. Warnings: {counts['warn']}."
    findings = [{"section": section, **asdict(finding)} for section, finding in found]
    data = {"version": __version__, "ok": not counts["fail"], "findings": findings}
    report(Result(f"\n{verdict}", data), as_json)
    sys.exit(bool(counts["fail"]))


def _lines(finding: Finding) -> str:
    lines = [f"  {click.style(f'{finding.level:4}', fg=COLOURS[finding.level])}  {finding.title}"]
    lines += [click.style(textwrap.indent(finding.detail, INDENT), dim=True)] if finding.detail else []
    lines += [f"{INDENT}→ {finding.fix}"] if finding.fix else []
    return "\n".join(lines)
