"""``ovmem capture``."""

from pathlib import Path

import click

from ovmem.app import App
from ovmem.capture import recorder, upkeep
from ovmem.capture.policy import Verdict, judge, why_off
from ovmem.cli.running import json_option, report, run
from ovmem.config import Config
from ovmem.hosts.claude_code import transcript
from ovmem.text.plural import counted


@click.command()
@click.argument("path", metavar="TRANSCRIPT", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option(
    "--dry-run", is_flag=True, help="Save nothing; show what would be kept, masked or skipped, and why."
)
@json_option
def capture(path: Path, dry_run: bool, as_json: bool) -> None:
    """Capture one Claude Code transcript into this folder's project."""

    async def job(app: App, config: Config) -> None:
        if dry_run:
            messages, _ = transcript.read(str(path), transcript.Cursor())
            off = why_off(config, path.stem, app.cwd)
            rows = [_row(app, judge(said, config), off) for said in messages]
            return report(
                "\n".join(map(_line, rows)) or f"{path} holds no messages.", {"messages": rows}, as_json
            )
        source = recorder.Source(
            recorder.session_name("cc", path.stem), path.stem, app.cwd, str(path.resolve())
        )
        queued = recorder.record(
            app, config, source, recorder.route_for(app, config, path.stem, app.cwd), close=True
        )
        upkeep.write_diary(app, source.name)
        report(
            f"{counted(queued, 'message')} queued; `ovmem sync` delivers now.", {"queued": queued}, as_json
        )

    run(job)


def _row(app: App, verdict: Verdict, off: str) -> dict[str, str]:
    earlier = {"queued": "already captured", "off": "said while capture was off"}
    skipped = (
        off
        or recorder.why_not_sent(app, verdict)
        or earlier.get(app.outbox.sessions.fate(verdict.said.id) or "", "")
    )
    changes = ["a secret is masked"] * verdict.masked + ["cut at captureMaxLength"] * verdict.cut
    return {
        "uuid": verdict.said.id,
        "role": verdict.said.role,
        "action": "skipped" if skipped else "masked" if verdict.masked else "kept",
        "why": skipped or "; ".join(changes),
        "text": "" if skipped else verdict.text,
    }


def _line(row: dict[str, str]) -> str:
    why = f"({row['why']})" if row["why"] else ""
    return " ".join(
        filter(None, [f"{row['action']:7} {row['role']:9}", " ".join(row["text"].split())[:300], why])
    )
