"""What one process holds open, and the context in which each request runs."""

from __future__ import annotations

import asyncio
import os
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import anyio
from anyio.abc import TaskGroup

from ovmem.config import Config, Loader, Server, Settings
from ovmem.config.project import Project
from ovmem.config.settled import Settled, settle
from ovmem.errors import OvmemError
from ovmem.hosts import registry
from ovmem.model import Session, View
from ovmem.system import debuglog, paths, state

if TYPE_CHECKING:  # A forwarded call needs none of these, so they are imported on first use.
    from ovmem.hosts.interface import Host
    from ovmem.openviking.backend import Backend
    from ovmem.outbox import Outbox
    from ovmem.outbox.copies import Copies
    from ovmem.store import Store
    from ovmem.store.given import GivenLog
    from ovmem.store.team import TeamStore

TEAM_FOLDER = os.path.join(".openviking", "memory")
MAX_KEPT_FOLDERS = 256


class App:
    def __init__(self, env: Mapping[str, str], tasks: TaskGroup, host: str, *, resident: bool) -> None:
        self.env = env
        self.host_name = host  # Of the host that started this process.
        self.resident = resident  # A gateway, and not one command.
        self.cwd = os.getcwd()
        self.data = Path(paths.data(env))
        self.notices: list[str] = []  # From background jobs, for the user's next prompt.
        self.queued = asyncio.Event()  # Set when there is something new to deliver,
        self.unsynced = asyncio.Event()  # and this too if it may be a change to the memories.
        # By the host's session id: the values that were masked in it, so that a repeat is masked too.
        self.session_secrets: dict[str, set[str]] = {}
        self.followed: set[str] = set()  # The sessions for which those are complete, by name.
        self.recent_turns: dict[str, list[tuple[str, str]]] = {}  # By session: its last prompts and replies.
        self._tasks = tasks
        self._loop = asyncio.get_running_loop()
        self._loaders: dict[str, Loader] = {}
        self._last_seen: dict[tuple[str, str], Settled] = {}
        self._backends: dict[tuple[Server, str], Backend] = {}
        self._stores: dict[tuple[Path, Path, str | None], Store] = {}
        self._teams: dict[tuple[str, Store], TeamStore] = {}
        self._started: set[object] = set()
        self._secrets: tuple[str, ...] = ()

    def context(
        self,
        cwd: str | None = None,
        *,
        host: str | None = None,
        session: Session | None = None,
        settled: Settled | None = None,
    ) -> Context:
        """Resolve the settings and the project for one request. ``settled`` is from an earlier one."""
        cwd, host = cwd or self.cwd, host or self.host_name
        if host not in self._loaders:
            self._loaders[host] = Loader(self.env, host)
        config = self._loaders[host].load(cwd)
        self._secrets = config.secrets
        if not settled and not os.path.isdir(cwd):  # A new session, in a folder that has gone meanwhile.
            settled = self._last_seen.get((host, cwd))
        config, settled = settle(config, settled)
        if len(self._last_seen) < MAX_KEPT_FOLDERS or (host, cwd) in self._last_seen:
            self._last_seen[host, cwd] = settled
        return Context(self, host, config, settled, session)

    def backend(self, config: Config) -> Backend | None:
        if not config.server:
            return None
        key = (config.server, config.settings.agent_id)
        if key not in self._backends:
            from ovmem.openviking.backend import Backend

            self._backends[key] = Backend(*key, self.env)
        return self._backends[key]

    def store(self, config: Config, *, searched: bool = True) -> Store:
        """Indexing and the model start with the first caller that may search, so never for a mere relay."""
        from ovmem.store import Store

        model = config.settings.semantic_model if config.settings.semantic == "auto" else None
        key = (config.storage_path, config.four_mem_path, model)
        if key not in self._stores:
            history = Path(paths.history(self.env))
            self._stores[key] = Store(config.storage_path, config.four_mem_path, self.data, model, history)
        if self.resident and searched and key not in self._started:
            self._started.add(key)
            self._stores[key].start_background()
        return self._stores[key]

    def team(self, config: Config, *, create: bool = False) -> TeamStore | None:
        """The checkout's team memories. None outside a checkout, and where there has been no such folder."""
        if not config.project.root:
            return None
        folder = os.path.join(config.project.root, TEAM_FOLDER)
        key = (folder, self.store(config))
        if key not in self._teams:
            if not (create or os.path.lexists(folder)) or Path(folder) == config.storage_path.resolve():
                return None
            from ovmem.store.team import TeamStore

            self._teams[key] = TeamStore(Path(folder), self.data, key[1])
            if self.resident:
                self._teams[key].start_background()
        return self._teams[key]

    @cached_property
    def outbox(self) -> Outbox:
        from ovmem.outbox import Outbox

        return Outbox(self.data)

    @cached_property
    def given(self) -> GivenLog:
        from ovmem.store.given import GivenLog

        return GivenLog(self.data)

    def wake_delivery(self) -> None:
        """Say that a memory was stored or removed. Safe on any thread."""
        for event in (self.queued, self.unsynced):
            self._loop.call_soon_threadsafe(event.set)

    def spawn(self, job: Callable[..., Awaitable[object]], *arguments: object) -> None:
        """Run a job in the background. Its failure is recorded, and harms nothing else."""

        async def guarded() -> None:
            try:
                await job(*arguments)
            except Exception as error:
                self.explain(error)

        self._tasks.start_soon(guarded)

    def explain(self, error: Exception) -> str:
        """Words for a failure. One that we did not foresee is kept for the doctor."""
        if isinstance(error, OvmemError):
            return str(error)
        import traceback

        from ovmem.text.masking import mask

        cause = mask(f"{type(error).__name__}: {error}", self._secrets)[:500]
        state.write(
            self.env, "last-error", {"cause": cause, "trace": traceback.format_tb(error.__traceback__)}
        )
        return f"ovmem met an unexpected error ({cause}). Run `ovmem doctor`."

    async def aclose(self) -> None:
        for backend in self._backends.values():
            await backend.connection.aclose()
        if "outbox" in vars(self):
            self.outbox.close()


@dataclass(frozen=True)
class Context:
    """One request's host, session, project and settings. They are resolved once, and passed down."""

    app: App
    host_name: str
    config: Config
    settled: Settled
    session: Session | None = None  # None for a command, and for a client that sends no hooks.

    @property
    def host(self) -> Host:
        return registry.named(self.host_name)

    @property
    def settings(self) -> Settings:
        return self.config.settings

    @property
    def project(self) -> Project:
        return self.config.project

    @property
    def store(self) -> Store:
        return self.app.store(self.config)

    @property
    def team(self) -> TeamStore | None:
        return self.app.team(self.config)

    def stores(self, view: View) -> list[Store]:
        """Those that a view shows, the user's own first."""
        team = self.team if view.team else None
        return [*([self.store] if view.own else []), *([team] if team else [])]

    def problems(self, *, fresh: bool = True) -> list[str]:
        """What is wrong with the files that are read here; unless ``fresh``, as last seen. Blocks."""
        asks = (store.problems if fresh else store.known_problems for store in self.stores(self.view()))
        return [problem for ask in asks for problem in ask(self.project.peer)]

    @property
    def outbox(self) -> Outbox:
        return self.app.outbox

    @property
    def copies(self) -> Copies:
        from ovmem.outbox.copies import Copies

        return Copies(self.outbox, str(self.config.storage_path.absolute()))

    @property
    def backend(self) -> Backend | None:
        """The configured server, which a left-over ov.conf may be the only sign of."""
        return self.app.backend(self.config)

    @property
    def backend_in_use(self) -> Backend | None:
        """The server for which things are queued."""
        backend = self.backend
        return backend if backend and backend.in_use else None

    @property
    def secrets(self) -> tuple[str, ...]:
        """The values to mask whatever their shape: configured keys, and those met in this session."""
        met = self.app.session_secrets.get(self.session.id, ()) if self.session else ()
        return (*self.config.secrets, *met)

    def view(self, scope: str | None = None) -> View:
        """What ``scope`` shows from here: "project", "global", "team" or "all". None follows the settings."""
        if scope == "global":
            return View()
        if scope == "team":
            return View(team=True, own=False)
        project = self.project
        everything = scope == "all" or (scope is None and self.settings.recall_peer_scope == "all")
        peers = (project.peer, *project.previous_peers) if project.peer else ()
        return View(peers, project.folders, everything, team=True)

    def log(self, hook: str, stage: str, *, error: object = None, **data: object) -> None:
        if self.settings.debug:
            from ovmem.text.masking import mask

            failure = {"error": mask(str(error), self.secrets)} if error else {}
            debuglog.append(
                self.config.debug_log_path, {"hook": hook, "stage": stage, "data": data} | failure
            )


@asynccontextmanager
async def open_app(
    env: Mapping[str, str], host: str = registry.DEFAULT, *, resident: bool = False
) -> AsyncIterator[App]:
    """Background jobs end with the block. An error inside it comes out as itself, not in a group."""
    failure: Exception | None = None
    async with anyio.create_task_group() as tasks:
        app = App(env, tasks, host, resident=resident)
        try:
            yield app
        except Exception as error:
            failure = error
        tasks.cancel_scope.cancel()
    await app.aclose()
    if failure:
        raise failure
