"""What each tool does. The commands of the same names run these too."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import asdict, dataclass
from datetime import date
from typing import Any

from anyio.to_thread import run_sync
from pydantic import ValidationError

from ovmem.app import App, view
from ovmem.config import Config
from ovmem.errors import InputError
from ovmem.memories import storing as memories
from ovmem.model import Entry
from ovmem.recall import service
from ovmem.recall.rendering import render_list, render_memories
from ovmem.tools import arguments, four_mem, health


@dataclass(frozen=True)
class Result:
    text: str
    data: dict[str, Any]  # For --json.
    failed: bool = False


@dataclass(frozen=True)
class Tool:
    arguments: type[arguments.Arguments]
    run: Callable[[App, Config, Any], Awaitable[Result]]
    read_only: bool = True
    destructive: bool = False


async def call(app: App, config: Config, name: str, given: Mapping[str, Any]) -> Result:
    if not config.settings.enabled and name != "memory_health":
        raise InputError(f"Memory is switched off in {config.sources['enabled']}.")
    tool = TOOLS.get(name) or SHIM_TOOLS[name]
    try:
        parsed = tool.arguments.model_validate(
            {key: value for key, value in given.items() if value is not None}
        )
    except ValidationError as error:
        faults = (f"{'.'.join(map(str, fault['loc']))}: {fault['msg']}" for fault in error.errors())
        raise InputError(f"Bad arguments for {name}. {'; '.join(faults)}.") from None
    return await tool.run(app, config, parsed)


async def _recall(app: App, config: Config, given: arguments.Recall) -> Result:
    seen = view(config, given.scope)
    if memory := await service.by_id(app, config, given.query, seen):
        return _listing([memory], "")
    query = service.query_of(config, given.query)
    if not query:
        raise InputError("The query was dropped by recallQueryFilters.")
    recalled = await service.recall(app, config, query, seen, given.limit or config.settings.recall_limit)
    warnings = [f"Only local memories were searched. {recalled.failure}"] if recalled.failure else []
    warnings += await run_sync(app.store(config).problems)
    found = (
        render_list(recalled.ranked) if recalled.ranked else "" if recalled.failure else "No memories match."
    )
    ranked = [
        asdict(item.memory) | {"score": item.score, "level": item.level, "signals": item.signals}
        for item in recalled.ranked
    ]
    text = "\n\n".join(filter(None, [*warnings, found]))
    return Result(text, {"memories": ranked, "warnings": warnings}, failed=not found)


async def _store(app: App, config: Config, given: arguments.Store) -> Result:
    stored = await memories.store(app, config, **given.model_dump())
    memory = stored.memory
    lines = [f"{'Stored' if stored.new else 'Already stored'} as {memory.id} in {memory.source}"]
    lines += ["A secret in it was masked."] if stored.masked else []
    lines += [f"It replaces {stored.replaced.id}."] if stored.replaced else []
    lines += [f"A copy goes to {stored.queued_for}."] if stored.queued_for else []
    return Result("\n".join(lines), asdict(stored) | {"id": memory.id, "path": memory.source})


async def _forget(app: App, config: Config, given: arguments.Forget) -> Result:
    seen = view(config, given.scope)
    if named := given.id or given.uri:
        outcome = await memories.forget(app, config, named, seen)
    elif given.query:
        outcome = await memories.forget_matching(app, config, given.query, seen)
    else:
        raise InputError("Give the id, the uri or a query of the memory to forget.")
    if outcome.memory:
        lines = [f"Forgot {outcome.memory.id}."]
        lines += ["The server's copy is hidden, and its deletion is queued."] if outcome.queued else []
        lines += [f"It may remain in: {'; '.join(outcome.remains)}."]
    elif outcome.candidates:
        lines = [
            "Nothing was deleted: there is no one clear match. Give one of these ids.\n",
            render_memories(outcome.candidates),
        ]
    else:
        lines = ["Nothing was deleted: no memory matches."]
    return Result("\n".join(lines), asdict(outcome))


async def _list(app: App, config: Config, given: arguments.List) -> Result:
    store, seen = app.store(config), view(config, given.scope)
    found = await run_sync(lambda: store.entries(seen, type=given.type, limit=given.limit))
    return _listing(found, "No memories are stored here.", await run_sync(store.problems))


async def _diary(app: App, config: Config, given: arguments.Diary) -> Result:
    day = given.date or date.today().isoformat()
    found = await run_sync(app.store(config).diary.day, day, view(config, given.scope))
    return _listing(found, f"The diary has nothing for {day}.")


async def _health(app: App, config: Config, _: arguments.Health) -> Result:
    status = await health.check(app, config)
    return Result("\n".join(status.lines()), asdict(status))


async def _four_mem(app: App, config: Config, given: arguments.FourMem) -> Result:
    if given.mode == "help":
        return Result(four_mem.HELP, {})
    name, translated = four_mem.translate(given)
    if given.mode == "get":
        return _listing([await memories.named(app, config, translated["query"], view(config))], "")
    return await call(app, config, name, translated)


def _listing(found: list[Entry], if_none: str, warnings: list[str] | None = None) -> Result:
    text = "\n\n".join([*(warnings or []), render_memories(found) if found else if_none])
    return Result(text, {"memories": [asdict(memory) for memory in found], "warnings": warnings or []})


TOOLS = {
    "memory_recall": Tool(arguments.Recall, _recall),
    "memory_store": Tool(arguments.Store, _store, read_only=False),
    "memory_forget": Tool(arguments.Forget, _forget, read_only=False, destructive=True),
    "memory_list": Tool(arguments.List, _list),
    "memory_diary": Tool(arguments.Diary, _diary),
    "memory_health": Tool(arguments.Health, _health),
}
SHIM_TOOLS = {"memory": Tool(arguments.FourMem, _four_mem, read_only=False, destructive=True)}
