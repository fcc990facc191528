"""The team's memories in a recall. They are ranked apart, so they change nothing about the user's own."""

from ovmem.app import Context
from ovmem.model import Kind, View
from ovmem.recall.ranking import Ranked, rank


def with_team(ctx: Context, own: list[Ranked], query: str, view: View, limit: int) -> list[Ranked]:
    """``own`` with the team's matches. None displaces a memory that the hook would show. Blocks."""
    if not (view.team and (team := ctx.team)):
        return own
    said = {item.entry.text for item in own}
    theirs = [item for item in rank(team, query, view, limit=limit) if item.entry.text not in said]
    shown = [item for item in own if item.level != "none"]
    shown += [item for item in theirs if item.level != "none"]
    yielding = [item for item in shown if item.entry.origin == "team" or item.entry.kind is not Kind.MEMORY]
    for item in sorted(yielding, key=lambda item: item.score)[: max(len(shown) - limit, 0)]:
        shown.remove(item)
    rest = [item for item in own if item.level == "none"]
    for item in theirs:
        if item.level == "none":
            rest.insert(
                next((at for at, each in enumerate(rest) if each.score < item.score), len(rest)), item
            )
    return (shown + rest)[:limit]
