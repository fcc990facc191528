"""Tells of other project ids whose memory may be this project's, which only the user can merge."""

from ovmem.app import Context
from ovmem.model import Kind, View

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
    store, view = ctx.store, View((peer,))
    return bool(
        ctx.backend_in_use
        or store.history.files.all(view)
        or (store.refresh() and store.index.ask(view, lambda reader: reader.size, Kind.DIARY))
        or store.count(view) > store.count(View())
    )
