"""Refuses the first command in a conversation that one of the user's rules forbids."""

from anyio.to_thread import run_sync

from ovmem.app import Context
from ovmem.capture.policy import is_bypassed
from ovmem.hooks.conversation import Hook
from ovmem.memories.storing import is_in_force
from ovmem.model import Entry
from ovmem.recall.rendering import defused
from ovmem.text.typed import one_line

REASON_CHARS = 400
NOTICE_CHARS = 120


async def handle(ctx: Context, hook: Hook) -> None:
    if not ctx.settings.enabled or is_bypassed(ctx, hook.event.cwd):
        return
    for rule, start in await run_sync(_broken, ctx, hook.event.text):
        # A subagent has not seen what its parent was told.
        if hook.conversation.tell(f"forbids {rule.id} {start} {hook.event.session.name}", "refused"):
            reason = f'The user\'s rule {rule.id} forbids `{start}`: "{one_line(rule.text, REASON_CHARS)}"'
            hook.outcome.denial += defused(reason) + "\n"
            quote = one_line(rule.text, NOTICE_CHARS)
            hook.outcome.notices.append(f'Stopped `{start}` once, for your rule {rule.id}: "{quote}"')
    if hook.outcome.denial:
        hook.outcome.denial += "Follow the rule. If the user asked for this very command, run it again."


def _broken(ctx: Context, command: str) -> list[tuple[Entry, str]]:
    """Each rule with a start that it forbids and that the command has. Blocks."""
    if not (rules := list(filter(is_in_force, ctx.store.forbidding(ctx.view("project"))))):
        return []
    from ovmem.text import shell  # Its parser is loaded only for those who have such a rule.

    return [(rule, start) for rule in rules for start in rule.forbids if shell.runs(command, start)]
