"""The one line that asks the session's model whether the user has given a rule, or taken one back.

It stays in the model's context for the whole session, so it is short: with a host's tool prefix, under 400.
"""

from collections.abc import Sequence

from ovmem.app import Context
from ovmem.memories import learning
from ovmem.model import Entry
from ovmem.outbox.facts import Fact
from ovmem.recall.rendering import defused
from ovmem.text import rules, stances
from ovmem.text.typed import one_line

QUOTED_CHARS = 90

_NEW = (
    "ovmem: If {words} a standing rule, one to follow in later sessions on other tasks, save it with"
    " memory_store as one self-contained sentence (type preference; forbids: any commands it bans)."
    " A request or design choice for this task is not a rule: then store nothing."
)
_CHANGED = (
    'ovmem: If the user has just lifted or changed a standing rule for good, such as {id} "{rule}", save what'
    " holds now with memory_store (replaces: its id; forbids: any commands still banned)."
    " For a one-off exception, store nothing."
)
_FORBIDS = (
    "ovmem: The user's rule is saved as {id}. Only if it bans shell commands, call memory_store with the"
    " same text, replaces: {id}, and forbids: the starts of those commands."
)


def line(ctx: Context, words: str, learned: Sequence[Entry]) -> str:
    """The line for a prompt, or "". ``learned`` is what the prompt has taught at once. Blocks."""
    for rule in learned:
        if rule.type == "preference" and not rule.forbids and rules.is_ban(rule.text):
            return _FORBIDS.format(id=rule.id)
    cued, lifting = " ".join(rules.cued(words)), " ".join(rules.lifting(words))
    standing = learning.in_force(ctx) if cued or lifting else []
    changed = [rule for rule in standing if stances.contradicts(cued, rule.text)]
    changed += sorted(
        (rule for rule in standing if stances.shared_terms(lifting, rule.text) or rules.permits(lifting)),
        key=lambda rule: -stances.shared_terms(lifting, rule.text),
    )
    if changed:
        return _CHANGED.format(id=changed[0].id, rule=defused(one_line(changed[0].text, QUOTED_CHARS)))
    if _takes_refusal(ctx):
        return _NEW.format(
            words=f"the user's {'prompt or ' * bool(cued)}last reason for refusing a tool gave"
        )
    return _NEW.format(words="the user has just given") if cued else ""


def _takes_refusal(ctx: Context) -> bool:
    """Whether a refusal's reason had a cue. No hook runs at a refusal, so capture leaves a note of it."""
    assert ctx.session
    if is_due := ctx.outbox.exists() and ctx.outbox.facts.has(Fact.ASK, ctx.session.name):
        ctx.outbox.facts.drop(Fact.ASK, ctx.session.name)
    return is_due
