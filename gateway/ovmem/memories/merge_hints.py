"""Tells of other project ids whose memory may be this project's, which only the user can merge."""

from pathlib import Path

from ovmem.app import Context
from ovmem.model import Kind, View
from ovmem.store.layout import scope_of
from ovmem.store.sessions import SessionFiles
from ovmem.system import paths

MOST_NAMED = 3


def hints(ctx: Context, *, once: bool = False) -> list[str]:
    """A sentence for each id that may have been this project's; with ``once``, only new ones. Blocks."""
    if not (peer := ctx.project.peer):
        return []
    past = ctx.config.moves.past(peer)
    due = [old for old in past.doubts if not (once and old in past.told)]
    if once and due:
        past.told += due
        ctx.config.moves.save(peer, past)
    due = [old for old in due if _may_hold_anything(ctx, old)]
    return [
        f"Memory kept under {old} is not recalled here: {past.doubts[old]}."
        f" If it is this project's, run `ovmem workspace merge {old}`."
        for old in due[:MOST_NAMED]
    ]


def _may_hold_anything(ctx: Context, peer: str) -> bool:
    history = SessionFiles(Path(paths.history(ctx.app.env)))
    return bool(
        ctx.backend_in_use
        or history.names(scope_of(peer))
        or (
            ctx.store.refresh() and ctx.store.index.ask(View((peer,)), lambda reader: reader.size, Kind.DIARY)
        )
        or ctx.store.count(View((peer,))) > ctx.store.count(View())
    )
