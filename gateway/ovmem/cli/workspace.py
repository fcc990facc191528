"""``ovmem workspace``: which project this folder is, and why."""

import json
import os

import click

from ovmem.config import Config, Loader, WarningKind
from ovmem.errors import InputError


@click.group(invoke_without_command=True)
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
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
    if as_json:
        report = {
            "peer": project.peer,
            "why": project.why,
            "previous_peers": project.previous_peers,
            "cwd": project.cwd,
            "root": project.root,
            "scope": config.settings.recall_peer_scope,
            "files": [{"path": path, "in_use": path in config.files} for path in config.workspace_files],
            "warnings": [warning._asdict() for warning in warnings],
        }
        click.echo(json.dumps(report, indent=2))
        return
    rows = [
        ("peer", project.peer or "none: memories are kept at the user's level"),
        ("why", project.why),
        *(("previous", peer) for peer in project.previous_peers),
        ("root", project.root or "none"),
        ("scope", config.settings.recall_peer_scope),
        *(
            ("file", path if path in config.files else f"{path} (not in use)")
            for path in config.workspace_files
        ),
        *(("warning", f"{warning.cause} {warning.fix}".strip()) for warning in warnings),
    ]
    for label, text in rows:
        click.echo(f"{label:<9}{text}")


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


def _load() -> Config:
    return Loader(os.environ).load(os.curdir)
