"""What keeps an entry from being given unasked, and what the model must know of one that it is given."""

from dataclasses import replace

from ovmem.app import Context
from ovmem.config import checkout
from ovmem.model import MUTED, PINNED, SUGGESTED, Entry, Kind, Silence, View
from ovmem.outbox.facts import Fact
from ovmem.recall.ranking import Ranked
from ovmem.store.exchanges import Exchange
from ovmem.store.layout import content_id
from ovmem.text.rules import is_guess
from ovmem.text.typed import one_line

BRANCH_CHARS = 80


def why_withheld(ctx: Context, entry: Entry) -> Silence | None:
    """Why no hook gives this entry, whatever the prompt. Blocks."""
    if is_guess(entry):
        return Silence.SUGGESTED
    if MUTED in entry.tags or (entry.origin != "store" and entry.id in ctx.store.history.muted()):
        return Silence.MUTED
    if "imported" in entry.tags and PINNED not in entry.tags and ctx.outbox.exists():
        keeper = ctx.outbox.facts.get(Fact.IMPORTED, content_id(entry.turn, entry.text)) or ""
        return Silence.HOSTS_OWN if keeper.partition("\n")[0] == ctx.host_name else None
    return None


def annotated(ctx: Context, ranked: list[Ranked], view: View, *, unasked: bool = False) -> list[Ranked]:
    """``ranked`` with their remarks, and each exchange after the memories that correct it. Blocks."""
    ids = [item.entry.id for item in ranked if item.entry.kind is Kind.EXCHANGE]
    corrections = (
        [each for each in ctx.store.correcting(ids, view) if SUGGESTED not in each.tags] if ids else []
    )
    found: dict[tuple[str, str], Ranked] = {}
    for item in ranked:
        entry, own = item.entry, [each for each in corrections if item.entry.id in each.corrects]
        if unasked and any(why_withheld(ctx, each) for each in own):
            continue  # It must not stand without its correction.
        for memory in own:
            found[memory.id, memory.text] = Ranked(memory, item.score, {}, "whole")
        remarks = [f"no longer true: corrected by {own[0].id}"] if own else []
        remarks += remarks_on(ctx, item.exchange) if item.exchange else []
        remarks += ["muted"] if not unasked and why_withheld(ctx, entry) is Silence.MUTED else []
        found.setdefault((entry.id, entry.text), replace(item, remarks=(*item.remarks, *remarks)))
    return list(found.values())


def remarks_on(ctx: Context, exchange: Exchange) -> list[str]:
    """That it was taken back, or is from another branch. Git cannot show whether a lost one was merged."""
    remarks = ["rewound by the user, so not done"] if exchange.rewound else []
    here, branch = checkout.around(ctx.project.cwd), exchange.branch
    is_here = exchange.peer in (ctx.project.peer, *ctx.project.previous_peers)
    if branch and not (is_here and branch == here.branch()):
        gone = ", which is gone" if is_here and here.lacks_branch(branch) else ""
        remarks.append(f"on branch {one_line(branch, BRANCH_CHARS)}{gone}")
    return remarks
