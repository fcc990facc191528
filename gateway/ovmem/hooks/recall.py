"""The events that give the model memories."""

import time
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from anyio.to_thread import run_sync

from ovmem.app import Context
from ovmem.capture import policy
from ovmem.capture.off_record import is_off_the_record
from ovmem.errors import Fault, ServerError
from ovmem.hooks.conversation import Conversation, Hook
from ovmem.hosts.interface import Event, Moment
from ovmem.model import Entry, Kind, Session, Shown, Silence
from ovmem.recall import extracted, remedies, service
from ovmem.recall.briefing import Briefing, brief
from ovmem.recall.marks import annotated, why_withheld
from ovmem.recall.past import STRONG, Held, ask_history
from ovmem.recall.ranking import Ranked
from ovmem.recall.rendering import as_shown, render_block
from ovmem.recall.service import Recalled
from ovmem.store.exchanges import moment
from ovmem.system import state
from ovmem.text import cues
from ovmem.text.failures import telling_lines
from ovmem.text.rules import to_remember

HELD_TURNS = 300
CARRY_OVER = "In the summary, keep each recalled memory that still bears on the work, with its id."

# The status line's file names its reasons as the upstream plugin does.
_STATUS = {
    None: "ok",
    Silence.OFF: "disabled",
    Silence.NO_AUTO_RECALL: "disabled",
    Silence.BYPASSED: "bypass",
    Silence.FILTERED: "short_query",
    Silence.TOO_SHORT: "short_query",
    Silence.HELD: "filtered_out",
}


class Preview(NamedTuple):
    """What a new session would be given for a prompt."""

    block: str
    shown: list[Shown]
    silence: Silence | None
    failure: ServerError | None
    candidates: list[tuple[Ranked, Silence]]  # The closest of those that are not given.
    why_not: Silence | None  # For the entry that was asked about; None if it is given.


async def on_prompt(ctx: Context, hook: Hook) -> None:
    started, conversation = time.monotonic(), hook.conversation
    silence = _why_silent(ctx, hook) or (None if hook.event.text else Silence.TOO_SHORT)
    failure = None
    if not silence:
        if hook.event.rewound:
            conversation.start_afresh()
        conversation.next_turn(ctx.settings.recall_dedup_turns)
        earlier = [*conversation.turns, *hook.copied_turns][-HELD_TURNS:]
        conversation.turns = [*earlier, *filter(None, [hook.turn])]
        recalled = await _answer(ctx, hook)
        silence, failure = recalled.silence, recalled.failure
        extracted.refresh_soon(ctx)
    hook.reason, status = silence or "", _STATUS.get(silence, "no_results")
    if failure:
        kind = "refused" if failure.fault is Fault.AUTH else "offline"
        hook.tell("server", f"{failure} Until then only local memories are recalled.", kind=kind)
        status = kind if silence else status
    elif status in ("ok", "no_results", "filtered_out"):
        hook.tell("server", "")
    fields = {
        "reason": status,
        "count": len(hook.shown),
        "latency_ms": round((time.monotonic() - started) * 1000),
        "server_url": backend.server.url if (backend := ctx.backend_in_use) else None,
        "cc_session_id": conversation.session_id,
    }
    state.write_for(ctx.app.env, conversation.session_id, "last-recall", fields)
    ctx.log("auto-recall", "injection_built", **fields)


async def on_event(ctx: Context, hook: Hook) -> None:
    """Any but a prompt."""
    if _why_silent(ctx, hook):
        return
    match hook.event.moment:
        case Moment.SUBAGENT_START | Moment.COMPACT:
            # Another model than the conversation's own is told, so nothing counts as given.
            other = replace(hook, conversation=Conversation("", ""))
            _inject(ctx, other, [], await run_sync(lambda: brief(ctx, sessions=False)))
            hook.shown = other.shown
            if hook.event.moment is Moment.COMPACT:  # Some hosts let us speak to the model that condenses.
                hook.outcome.context = f"{CARRY_OVER}\n{hook.outcome.context}".strip()
        case Moment.FAILURE if ctx.settings.auto_recall:
            await _on_failure(ctx, hook)
        case Moment.SKILL if ctx.settings.skill_experience:
            await _on_skill(ctx, hook)


async def preview(ctx: Context, prompt: str, *, before: str = "", about: Entry | None = None) -> Preview:
    """With ``before``, that exchange and all later ones are left out. Nothing is recorded."""
    hook = Hook(Event(Moment.PROMPT, Session("", ""), ctx.project.cwd, prompt), Conversation("", ""))
    view = ctx.view()
    rows = await run_sync(
        lambda: ask_history(ctx, view, lambda past: past.reader.with_ids([before]), hurried=True)
    )
    until = rows[0].at if rows else ""
    silence = _why_silent(ctx, hook)
    recalled = Recalled(silence=silence) if silence else await _answer(ctx, hook, until)
    given, query = {each.id for each in hook.shown}, service.query_of(ctx, prompt)
    near = (
        (await service.recall(ctx, query, view, 2 * ctx.settings.recall_limit, hurried=True)).ranked
        if query
        else []
    )

    def why_not(item: Ranked) -> Silence:
        if item.entry.peer not in (None, *view.peers) and not view.everything:
            return Silence.OTHER_PROJECT
        if item.exchange and item.exchange.rewound:
            return Silence.REWOUND
        is_close = item.level != "none" and item.signals.get("strength", 1.0) >= STRONG
        lost = (recalled.silence or Silence.NO_ROOM) if is_close else Silence.TOO_WEAK
        return silence or why_withheld(ctx, item.entry) or lost

    near = [
        item
        for item in near
        if item.entry.id not in given and not (until and item.exchange and item.exchange.at >= until)
    ]
    asked = about and next((item for item in near if item.entry.id == about.id), Ranked(about, 0.0, {}))
    candidates = await run_sync(lambda: [(item, why_not(item)) for item in near])
    reason = await run_sync(why_not, asked) if asked and asked.entry.id not in given else None
    return Preview(hook.outcome.context, hook.shown, recalled.silence, recalled.failure, candidates, reason)


async def _answer(ctx: Context, hook: Hook, until: str = "") -> Recalled:
    """Give a prompt the briefing if that is due, and what it recalls."""
    conversation, event, briefing = hook.conversation, hook.event, Briefing()
    if not conversation.briefed or ctx.settings.injection_inject_on == "always":
        briefing, conversation.briefed = await run_sync(brief, ctx), True

    def has(entry: Entry) -> bool:
        """A memory that was stored in this conversation is still in it."""
        return entry in briefing.whole or conversation.has(entry, "whole") or entry.turn in conversation.turns

    query = service.query_of(ctx, event.plan or event.text)
    recalled = Recalled(silence=_why_no_search(ctx, event.text, query))
    if not recalled.silence:
        recalled = await service.for_prompt(
            ctx, query, _held(hook), has, is_plan=bool(event.plan), until=until
        )
        conversation.searched = conversation.searched or cues.names_a_subject(query)
        if not is_off_the_record(ctx):
            _log(ctx, query, recalled)
    _inject(ctx, hook, recalled.ranked, briefing)
    if hook.outcome.recalled:
        recalled.silence = None
    elif any(item.level != "none" for item in recalled.ranked):
        recalled.silence = Silence.HELD
    elif recalled.failure:
        recalled.silence = Silence.SERVER
    return recalled


async def _on_failure(ctx: Context, hook: Hook) -> None:
    error, view = service.query_of(ctx, telling_lines(hook.event.text)), ctx.view()

    def remedy() -> list[Ranked]:
        found = ask_history(
            ctx, view, lambda past: remedies.for_failure(past, error, _held(hook)), hurried=True
        )
        return annotated(ctx, found or [], view, unasked=True)

    _inject(ctx, hook, await run_sync(remedy), about="This error has come up before.")


async def _on_skill(ctx: Context, hook: Hook) -> None:
    if name := service.query_of(ctx, hook.event.text.rpartition(":")[2]).casefold():
        recalled = await service.recall(ctx, f"{name} skill", ctx.view(), 20, history=False)
        known = [
            replace(item, level="whole")
            for item in recalled.ranked
            if name in f"{item.entry.title} {item.entry.text} {item.entry.tags}".casefold()
            and not (hook.conversation.has(item.entry, "whole") or why_withheld(ctx, item.entry))
        ]
        _inject(ctx, hook, known[: ctx.settings.skill_experience_limit])


def _inject(
    ctx: Context, hook: Hook, ranked: Sequence[Ranked], briefing: Briefing | None = None, *, about: str = ""
) -> None:
    """Give the model what it does not have yet. All that a hook gives it passes through here."""
    conversation, briefing = hook.conversation, briefing or Briefing()
    if hook.event.session.subagent:  # It has nothing of what its parent was given.
        conversation = Conversation(conversation.session_id, conversation.cwd)
    for entry in briefing.whole:
        conversation.show(entry, "briefing")
    fresh = [item for item in ranked if item.level != "none" and not conversation.has(item.entry, item.level)]
    hook.outcome.context, shown = render_block(
        fresh, briefing.text, about=about, hint=not conversation.hinted, named=ctx.host.with_tool_names
    )
    conversation.hinted = conversation.hinted or bool(shown)
    for item in shown:
        if item.entry.kind is not Kind.EXCHANGE:
            conversation.show(item.entry, item.level)
    conversation.passages += [*briefing.passages, *(key for item in shown for key in item.passages)]
    hook.outcome.recalled = len(shown)
    hook.shown = [*briefing.shown, *(as_shown(each, about) for each in shown)]


def _held(hook: Hook) -> Held:
    conversation, session = hook.conversation, hook.event.session
    if session.subagent:
        return Held(session.name)
    since = conversation.compacted_at and moment(conversation.compacted_at)
    return Held(
        session.name, since, conversation.turns, conversation.passages, conversation.searched, hook.unfiled
    )


def _why_silent(ctx: Context, hook: Hook) -> Silence | None:
    if not ctx.settings.enabled:
        return Silence.OFF
    return Silence.BYPASSED if policy.is_bypassed(ctx, hook.event.cwd) else None


def _why_no_search(ctx: Context, prompt: str, query: str) -> Silence | None:
    if not ctx.settings.auto_recall:
        return Silence.NO_AUTO_RECALL
    if to_remember(prompt):
        return Silence.REMEMBERING
    if not query:
        return Silence.FILTERED
    return Silence.TOO_SHORT if len(query) < ctx.settings.min_query_length else None


def _log(ctx: Context, query: str, recalled: Recalled) -> None:
    ctx.log(
        "auto-recall", "ranking_summary", query=query[:200], kept=len(recalled.ranked), error=recalled.failure
    )
    for item in recalled.ranked if ctx.settings.log_ranking_details else ():
        ctx.log("auto-recall", "ranking_detail", id=item.entry.id, level=item.level, **item.signals)
