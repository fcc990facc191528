"""Whether memory works. ``status`` reads only this computer; ``check`` also asks the server."""

import time
from dataclasses import asdict, dataclass, field, replace
from typing import TYPE_CHECKING, Literal

from anyio.to_thread import run_sync

from ovmem import __version__
from ovmem.app import App, Context
from ovmem.errors import OvmemError, ServerError
from ovmem.hosts import registry
from ovmem.outbox.queue import Backlog, State, by_state
from ovmem.system import state
from ovmem.text.plural import counted
from ovmem.tools import Result

if TYPE_CHECKING:
    from ovmem.openviking.rest import Identity

RETRY_FIX = "Send them again with `ovmem sync --retry`, or drop them with `ovmem sync --discard`."


@dataclass(frozen=True)
class Problem:
    cause: str
    fix: str = ""
    topic: Literal["files", "settings", "server", "delivery", "backlog", "extraction", "summary"] = "files"


@dataclass(frozen=True)
class Status:
    version: str
    enabled: bool
    peer: str | None
    store: str
    memories: int
    semantic: str
    rules: int = 0  # Among the memories.
    exchanges: int = 0
    server: str | None = None
    server_source: str | None = None
    key_source: str | None = None
    identity: "Identity | None" = None  # Only after `check` has read data as this user.
    waiting: int = 0
    waiting_what: str = ""  # Such as "3 conversation items and 2 memory changes".
    waiting_since: float = 0  # In epoch seconds.
    set_aside: int = 0
    extracting: int = 0
    failed: int = 0
    last_extraction: str = ""
    summary_models: list[str] = field(default_factory=list)  # Empty while summaries are off.
    summary_calls_today: int = 0
    summary_calls_per_day: int = 0
    problems: list[Problem] = field(default_factory=list)

    def as_result(self) -> Result:
        headline = "Memory needs attention." if self.problems else "Memory works."
        search = "search by meaning off" if self.semantic == "off" else self.semantic
        lines = [
            f"ovmem {self.version}: {headline if self.enabled else 'Memory is switched off.'}",
            f"Project: {self.peer or 'none, so memories are kept at the user level'}",
            f"Store: {self.store} ({counted(self.memories, 'memory')} here; {search})",
            f"Learned: {counted(self.rules, 'rule')}, and {counted(self.exchanges, 'exchange')} of history",
            f"Server: {self.server} (from {self.server_source})"
            if self.server
            else "Server: none, local only",
        ]
        if self.server:
            lines.append(f"Key: from {self.key_source}" if self.key_source else "Key: none")
        if who := self.identity:
            lines.append(f"OpenViking {who.version} ({who.auth_mode}): data can be read as {_describe(who)}")
        if self.server or self.waiting or self.set_aside or self.failed:
            counts = f"{self.waiting} waiting, {self.set_aside} set aside, {self.extracting} extracting"
            lines.append(f"Outbox: {counts}")
        if self.last_extraction:
            lines.append(f"Last extraction: {self.last_extraction}")
        if self.summary_models:
            calls = f"{self.summary_calls_today} of {self.summary_calls_per_day} calls today"
            lines.append(f"Summaries: {calls}, to {' and '.join(self.summary_models)}")
        lines += [f"Problem: {problem.cause} {problem.fix}".strip() for problem in self.problems]
        return Result("\n".join(lines), asdict(self))


def status(ctx: Context) -> Status:
    app, store, backend = ctx.app, ctx.store, ctx.backend
    server = backend.server if backend and backend.in_use else None
    doubt = ctx.config.doubt
    problems = [Problem(doubt, "Until then nothing is captured.", "settings")] if doubt else []
    memories, backlog, mine, here = 0, [], [], ctx.view("project")
    rules = exchanges = 0
    try:
        memories = sum(each.count(here) for each in ctx.stores(here))
        problems += map(Problem, ctx.problems())
        rules = len(store.entries(here, type="preference"))
        exchanges = store.history.count(here)
        backlog = app.outbox.queue.backlog()
        mine = app.outbox.logins.alike(server) if server else []
        if server and (limit := ctx.copies.state(ctx.outbox.logins.account(server)).get("problem")):
            problems.append(Problem(limit, topic="backlog"))
    except OvmemError as error:
        problems.append(Problem(error.cause, error.fix))
    counts = by_state(backlog)
    problems += filter(None, (_backlog_problem(part, mine) for part in backlog))
    last = state.read(app.env, "server")
    noted = state.read(app.env, "outbox")
    held_by = noted.get("held_by")
    if server and last.get("url") == server.url and "cause" in last:
        problems.append(Problem(last["cause"], last["fix"], "server"))
    elif held_by and counts[State.WAITING]:
        problems.append(Problem(f"Delivery is held up: {held_by}", topic="delivery"))
    models = [model for host in registry.every() if (model := host.summary_model(ctx.settings))]
    if models and (failure := state.read(app.env, "last-summary").get("failure")):
        problems.append(Problem(failure, "The session has its plain diary entry.", "summary"))
    return Status(
        version=__version__,
        enabled=ctx.settings.enabled,
        peer=ctx.project.peer,
        store=str(ctx.config.storage_path),
        memories=memories,
        rules=rules,
        exchanges=exchanges,
        semantic=(ctx.team if ctx.team and not store.refresh() else store).semantic_state(),
        server=server.url if server else None,
        server_source=server.url_source if server else None,
        key_source=server.key_source if server and server.key else None,
        waiting=counts[State.WAITING],
        waiting_what=_waiting_what(backlog),
        waiting_since=(noted.get("since") or time.time()) if counts[State.WAITING] else 0,
        set_aside=counts[State.ASIDE],
        extracting=counts[State.EXTRACTING],
        failed=counts[State.FAILED],
        last_extraction=_last_extraction(app),
        summary_models=models,
        summary_calls_today=_summary_calls(app) if models else 0,
        summary_calls_per_day=ctx.settings.summary_calls_per_day,
        problems=problems,
    )


async def check(ctx: Context) -> Status:
    """Searches for real: /health also passes with a root key, or with a dead embedder."""
    identity, failure = None, None
    if backend := ctx.backend:
        try:
            identity = await backend.probe(ctx.settings.timeout_ms / 1000, "timeoutMs")
        except ServerError as error:
            failure = Problem(error.cause, error.fix, "server") if backend.in_use else None
    found = replace(await run_sync(status, ctx), identity=identity)
    if failure and failure not in found.problems:
        found.problems.append(failure)
    return found


def _waiting_what(backlog: list[Backlog]) -> str:
    waiting = [part for part in backlog if part.state is State.WAITING]
    changes = sum(part.of_memories for part in waiting)
    counts = {"conversation item": sum(part.count for part in waiting) - changes, "memory change": changes}
    return " and ".join(counted(count, noun) for noun, count in counts.items() if count)


def _backlog_problem(part: Backlog, mine: list[str]) -> Problem | None:
    if part.state is State.ASIDE:
        return Problem(f"{part.count} set aside: {part.reason}", RETRY_FIX, "backlog")
    if part.state is State.FAILED:
        cause = f"The extraction of {counted(part.count, 'message')} failed: {part.reason}."
        return Problem(
            cause, f"Mend the server's extraction model (vlm in ov.conf). {RETRY_FIX}", "extraction"
        )
    if part.state is State.WAITING and part.login not in mine:
        cause = f"{part.count} waiting for {part.url} ({part.owner or 'user unknown'}), not in use now."
        moved = f"If the server has only moved, run `ovmem sync --from {part.url}`."
        fix = f"{moved} Otherwise connect to it again, or drop them with `ovmem sync --discard`."
        return Problem(cause, fix, "backlog")
    return None


def _summary_calls(app: App) -> int:
    from ovmem.memories import summaries  # They are off by default, and bring capture with them.

    return summaries.calls_today(app)


def _last_extraction(app: App) -> str:
    last = state.read(app.env, "last-extraction")
    if last.get("status") != "completed":
        return f"failed ({last['error']})" if last else ""
    kept = counted(last["memories"], "memory") if last["memories"] else "with nothing to keep"
    return f"completed, {kept}"


def _describe(who: "Identity") -> str:
    return "/".join(filter(None, (who.account, who.user))) + (f", role {who.role}" if who.role else "")
