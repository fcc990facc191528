"""What each tool does. The commands of the same names run these too.

A tool imports what it alone needs when it runs, since imports are most of a command's time.
"""

import datetime as dt
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import asdict, dataclass
from typing import Any

from anyio.to_thread import run_sync
from pydantic_core import SchemaValidator, ValidationError

from ovmem.app import Context
from ovmem.capture.off_record import is_off_the_record
from ovmem.config import checkout
from ovmem.errors import InputError, ServerError
from ovmem.memories import merge_hints
from ovmem.model import LEARNED, SUGGESTED, Entry, Kind, View
from ovmem.recall.rendering import render_list, render_memories
from ovmem.tools import Result as Result
from ovmem.tools import arguments

_SUGGESTIONS = (
    "Suggestions, which are only guesses. The user has not confirmed them, so do not follow them:\n"
)


@dataclass(frozen=True)
class Tool:
    arguments: arguments.Arguments
    run: Callable[..., Awaitable[Result]]  # Takes the context, and the arguments by name.
    read_only: bool = True
    destructive: bool = False


async def call(ctx: Context, name: str, given: Mapping[str, Any]) -> Result:
    if not ctx.settings.enabled and name != "memory_health":
        raise InputError(f"Memory is switched off in {ctx.config.sources['enabled']}.")
    tool = TOOLS.get(name) or SHIM_TOOLS[name]
    try:
        parsed = SchemaValidator(tool.arguments).validate_python(
            {key: value for key, value in given.items() if value is not None}
        )
    except ValidationError as error:
        faults = (f"{'.'.join(map(str, fault['loc']))}: {fault['msg']}" for fault in error.errors())
        raise InputError(f"Bad arguments for {name}. {'; '.join(faults)}.") from None
    return await tool.run(ctx, **parsed)


async def _recall(
    ctx: Context, query: str, limit: int | None, scope: str | None, since: str | None, until: str | None
) -> Result:
    from ovmem.recall import periods, service

    view, today = ctx.view(scope), dt.date.today()
    if entry := await service.by_id(ctx, query, view):
        if entry.kind is Kind.DIARY:
            from ovmem.recall import timeline

            found = await run_sync(timeline.with_corrections, ctx.store, entry, view)
        else:
            found = await run_sync(service.in_context, ctx, entry, view)
        return Result(
            render_list(found), {"memories": [asdict(item.entry) for item in found], "warnings": []}
        )
    if not (query := service.query_of(ctx, query)):
        raise InputError("The query was dropped by recallQueryFilters.")
    period = periods.between(since, until, today)
    recalled = await service.recall(ctx, query, view, limit or ctx.settings.recall_limit, period=period)
    warnings = [f"Only local memories were searched. {recalled.failure}"] if recalled.failure else []
    warnings += await _warnings(ctx, [item.entry for item in recalled.ranked])
    listed = render_list(recalled.ranked, name_projects=view.everything)
    if not listed:
        listed = "" if recalled.failure else "No memories match."
    elif recalled.silence:
        listed = f"Nothing matches well. The closest:\n{listed}"
    elif recalled.in_time_order:
        listed = f"In the order of time, so the last is the latest:\n{listed}"
    ranked = [
        asdict(item.entry) | {"score": item.score, "level": item.level, "signals": item.signals}
        for item in recalled.ranked
    ]
    text = "\n\n".join(filter(None, [*warnings, listed]))
    return Result(text, {"memories": ranked, "warnings": warnings}, failed=not listed)


async def _store(ctx: Context, **given: Any) -> Result:
    from ovmem.memories import storing

    if is_off_the_record(ctx):
        fix = 'The user ends a pause with "resume memory".'
        raise InputError("This turn is off the record, so nothing is stored.", fix=fix)
    stored = await storing.store(ctx, **given)
    memory, old = stored.memory, stored.replaced
    updated = old and old.id == memory.id
    verb = "Stored" if stored.new else "Updated" if updated else "Already stored"
    lines = [f"{verb} as {memory.id} in {memory.source}"]
    lines += ["A secret in it was masked."] if stored.masked else []
    if old and not updated:
        lines.append(f"It {'replaces' if old.kind is Kind.MEMORY else 'corrects the exchange'} {old.id}.")
    if old and (freed := [start for start in old.forbids if start not in memory.forbids]):
        lines.append(f"It no longer forbids: {', '.join(freed)}")
    lines += [f"It forbids: {', '.join(memory.forbids)}"] if memory.forbids else []
    lines += [f"A copy goes to {stored.queued_for}."] if stored.queued_for else []
    lines += ["Commit that file to share it with the team."] if memory.origin == "team" else []
    is_rule = memory.type == "preference" or memory.forbids or (old and old.type == "preference")
    if ctx.session and is_rule and (stored.new or old) and storing.is_in_force(memory):
        from ovmem.memories import learning

        await run_sync(learning.announce, ctx, stored)
    return Result("\n".join(lines), asdict(stored) | {"id": memory.id, "path": memory.source})


async def _forget(
    ctx: Context, id: str | None, uri: str | None, query: str | None, scope: str | None, mute: bool | None
) -> Result:
    from ovmem.memories import forgetting

    view = ctx.view(scope)
    if mute is not None:
        return await _mute(ctx, id or uri, view, mute)
    if named := id or uri:
        outcome = await forgetting.forget(ctx, named, view)
    elif query:
        outcome = await forgetting.forget_matching(ctx, query, view)
    else:
        raise InputError("Give the id, the uri or a query of the memory to forget.")
    return Result(outcome.report(), asdict(outcome), failed=bool(outcome.failures))


async def _mute(ctx: Context, id: str | None, view: View, muted: bool) -> Result:
    from ovmem.memories import storing

    if not id:
        fix = "Find it with memory_recall. To delete by a query, leave out mute."
        raise InputError("Muting takes an id or a uri.", fix=fix)
    entry = await storing.named(ctx, id, view)
    await run_sync(storing.mute, ctx, entry, muted)
    said = "is muted: it is kept and can be searched, but is never given unasked" if muted else "is not muted"
    return Result(f"{entry.id} {said}.", {"id": entry.id, "muted": muted})


async def _list(ctx: Context, scope: str | None, type: str | None, tag: str | None, limit: int) -> Result:
    view = ctx.view(scope)
    found, total = await run_sync(_stored, ctx, view, type, tag, limit)
    warnings = await _warnings(ctx, found)
    if scope != "team" and not tag and (backend := ctx.backend_in_use):
        from ovmem.recall import extracted

        try:
            found += (remote := await extracted.listing(ctx, backend, view, type=type, limit=limit + 1))
            total += len(remote)
        except ServerError as error:
            warnings = [f"Only local memories are listed. {error}", *warnings]
    # The team's come late, or a cloned text could take the place of the user's rules by its date.
    found.sort(key=lambda m: (SUGGESTED not in m.tags, m.origin != "team", m.date or ""), reverse=True)
    if view.own and any(memory.origin == "team" for memory in found[limit:]):
        warnings.append('Not all of the team\'s fit; the scope "team" lists them.')
    if total > limit:
        warnings.append(f"These are {limit:,} of {total:,} memories. A higher limit lists the rest.")
    found, parts = found[:limit], warnings.copy()
    for heading, is_suggested in (("", False), (_SUGGESTIONS, True)):
        if group := [memory for memory in found if (SUGGESTED in memory.tags) == is_suggested]:
            parts.append(heading + render_memories(group, name_projects=view.everything))
    empty = "No memory here has that type or tag." if type or tag else "No memories are stored here."
    text = "\n\n".join(parts if found else [*parts, empty])
    return Result(text, {"memories": list(map(asdict, found)), "total": total, "warnings": warnings})


def _stored(
    ctx: Context, view: View, type: str | None, tag: str | None, limit: int
) -> tuple[list[Entry], int]:
    """Enough of the newest for a list, and how many there are in all. Blocks."""
    found, total = [], 0
    if ctx.store.tagged(LEARNED, view):
        from ovmem.memories import learning

        ctx.app.notices += learning.review_guesses(ctx)
    for store in ctx.stores(view):
        if tag:
            found += [memory for memory in store.tagged(tag, view) if type in (None, memory.type)]
            total = len(found)
        else:
            found += store.entries(view, type=type, limit=limit + len(store.tagged(SUGGESTED, view)))
            total += store.count(view, type=type)
    return found, total


async def _diary(ctx: Context, date: str | None, scope: str | None) -> Result:
    from ovmem.recall import periods, timeline

    period = periods.parse((date or "").strip() or "today", dt.date.today())
    is_gone = checkout.around(ctx.project.cwd).lacks_branch
    text, entries, left_out = await run_sync(timeline.timeline, ctx.store, period, ctx.view(scope), is_gone)
    data = {"memories": list(map(asdict, entries)), "period": str(period), "warnings": left_out}
    return Result(text or f"The diary has nothing for {period}.", data)


async def _health(ctx: Context) -> Result:
    from ovmem.tools import health

    return (await health.check(ctx)).as_result()


async def _four_mem(ctx: Context, **given: Any) -> Result:
    from ovmem.memories import storing

    if given["mode"] == "help":
        return Result(arguments.FOUR_MEM_HELP, {})
    name, translated = arguments.from_four_mem(given)
    if given["mode"] == "get":
        entry = await storing.named(ctx, translated["query"], ctx.view())
        return Result(render_memories([entry]), {"memories": [asdict(entry)], "warnings": []})
    return await call(ctx, name, translated)


async def _warnings(ctx: Context, found: list[Entry]) -> list[str]:
    """What may be why something was not found."""
    has_own = any(entry.scope == "project" for entry in found)
    return await run_sync(lambda: ctx.problems() + ([] if has_own else merge_hints.hints(ctx)))


TOOLS = {
    "memory_recall": Tool(arguments.RECALL, _recall),
    "memory_store": Tool(arguments.STORE, _store, read_only=False),
    "memory_forget": Tool(arguments.FORGET, _forget, read_only=False, destructive=True),
    "memory_list": Tool(arguments.LIST, _list),
    "memory_diary": Tool(arguments.DIARY, _diary),
    "memory_health": Tool(arguments.HEALTH, _health),
}
SHIM_TOOLS = {"memory": Tool(arguments.FOUR_MEM, _four_mem, read_only=False, destructive=True)}
