"""``ovmem workspace``: which project this folder is, and why."""

import os
from dataclasses import asdict

import click

from ovmem.app import Context
from ovmem.cli.running import json_option, report, reporting
from ovmem.config import Config, Loader, WarningKind
from ovmem.errors import InputError
from ovmem.text.plural import counted
from ovmem.tools import Result


@click.group(invoke_without_command=True)
@json_option
@click.pass_context
def workspace(context: click.Context, as_json: bool) -> None:
    """Show this folder's peer, and why."""
    if context.invoked_subcommand:
        return
    config = _load()
    project = config.project
    warnings = [
        warning
        for warning in config.warnings
        if warning.kind in (WarningKind.UNREADABLE_FILE, WarningKind.SKIPPED_FILE, WarningKind.UNTRUSTED)
        or any(path in warning.cause for path in config.workspace_files)
    ]
    doubts = config.moves.past(project.peer).doubts if project.peer else {}
    data = {
        "peer": project.peer,
        "why": project.why,
        "previous_peers": project.previous_peers,
        "possible_peers": doubts,
        "cwd": project.cwd,
        "root": project.root,
        "scope": config.settings.recall_peer_scope,
        "files": [{"path": path, "in_use": path in config.files} for path in config.workspace_files],
        "warnings": [warning._asdict() for warning in warnings],
    }
    rows = [("peer", project.peer or "none: memories are kept at the user's level"), ("why", project.why)]
    rows += [("previous", peer) for peer in project.previous_peers]
    for peer, why in doubts.items():
        rows.append(("possible", f"{peer}: {why}. To join it: ovmem workspace merge {peer}"))
    rows += [("root", project.root or "none"), ("scope", config.settings.recall_peer_scope)]
    rows += [("file", path + " (not in use)" * (path not in config.files)) for path in config.workspace_files]
    rows += [("warning", f"{warning.cause} {warning.fix}".strip()) for warning in warnings]
    report(Result("\n".join(f"{label:<9}{text}" for label, text in rows), data), as_json)


@workspace.command()
def trust() -> None:
    """Allow what this project's checked-in settings ask for."""
    config = _load()
    if config.project.root is None:
        cause = f"{config.project.cwd} is not in a git repository or a workspace."
        raise InputError(cause, fix="Run this inside the project.")
    if not config.changes:
        click.echo(f"Nothing in {config.project.root} needs your trust.")
        return
    config.trust()
    for change in config.changes:
        click.echo(f"{change.source} may now {change.what}.")


# An id that comes from a path starts with a dash.
@workspace.command(context_settings={"ignore_unknown_options": True, "help_option_names": ["--help"]})
@click.argument("peer")
@reporting()
async def merge(ctx: Context, peer: str) -> Result:
    """Move the memories, diary and history of PEER into this project, here and on the server."""
    from ovmem.memories import merging  # The other two need no store.

    merged = await merging.merge(ctx, peer)
    counts = {"memory": merged.memories, "diary entry": merged.diary_entries, "session": merged.sessions}
    counts["extracted memory"] = merged.extracted
    parts = [counted(number, noun) for noun, number in counts.items() if number]
    lines = [f"Moved from {peer} into this project: {', '.join(parts)}."] if parts else []
    lines += [f"{failure} Then run this again." for failure in merged.failures]
    lines = lines or [f"Nothing is left under {peer}."]
    if merged.still_at:
        lines.append(f"{merged.still_at} still has that id. What is stored there from now on stays apart.")
    return Result("\n".join(lines), asdict(merged), bool(merged.failures))


def _load() -> Config:
    return Loader(os.environ).load(os.curdir)
