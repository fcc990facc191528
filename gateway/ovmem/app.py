"""What sessions share, what each connection keeps to itself, and the context in which a request runs."""

from __future__ import annotations

import asyncio
import os
import re
import threading
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import AsyncExitStack, asynccontextmanager, nullcontext
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import anyio
from anyio.abc import TaskGroup

from ovmem.config import Config, Loader, Settings
from ovmem.config.project import Project
from ovmem.config.session_project import SessionProject, for_session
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

# What a backend reads from the environment: proxies, certificates, and where its state is recorded.
_NETWORK_VARIABLE = re.compile(r"(?i)_proxy$|^SSL_CERT_|_CA_(BUNDLE|CERTS)$|^OPENVIKING_STATE_DIR$")


class Shared:
    """What all sessions of one data folder have in common. Nothing here depends on one session's folder."""

    def __init__(self, data: Path, tasks: TaskGroup) -> None:
        self.data = data
        self.tasks = tasks
        self.loop = asyncio.get_running_loop()
        self.backends: dict[tuple[object, ...], Backend] = {}
        self.stores: dict[tuple[Path, Path, str | None], Store] = {}
        self.teams: dict[tuple[str, Store], TeamStore] = {}
        self.indexing: set[Store] = set()  # Those whose background work has started.
        self.opening = threading.RLock()  # Worker threads open stores too, and each must be opened once.
        self.secrets: set[str] = set()  # The keys of every session, which no recorded error may hold.
        # It says where an error that is no one session's is recorded.
        self.latest_env: Mapping[str, str] = {}
        # By session, for a turn that has ended: what files it now, and gives an event for when that is done.
        self.unfiled_turns: dict[str, Callable[[], anyio.Event]] = {}
        # For delivery, which lies in a higher layer. Both are called on the loop.
        self.on_activity: Callable[[Context], None] = lambda ctx: None  # A prompt, or a call of our tools.
        self.on_queued: Callable[[bool], None] = lambda memories: None

    @cached_property
    def outbox(self) -> Outbox:
        from ovmem.outbox import Outbox

        return Outbox(self.data)

    @cached_property
    def given(self) -> GivenLog:
        from ovmem.store.given import GivenLog

        return GivenLog(self.data)

    def report(self, error: BaseException | None, env: Mapping[str, str] | None = None) -> str:
        """Keep an error that we did not foresee for the doctor. Gives its cause, masked."""
        import traceback

        from ovmem.text.masking import mask

        cause = mask(f"{type(error).__name__}: {error}", tuple(self.secrets))[:500]
        if error and (env := env or self.latest_env):
            state.write(
                env, "last-error", {"cause": cause, "trace": traceback.format_tb(error.__traceback__)}
            )
        return cause

    async def aclose(self) -> None:
        for backend in self.backends.values():
            await backend.connection.aclose()
        if "outbox" in vars(self):
            self.outbox.close()


class App:
    """One gateway's or one command's connection: its variables, folder and host, and its sessions' state."""

    def __init__(
        self, shared: Shared, tasks: TaskGroup, env: Mapping[str, str], host: str, cwd: str, *, resident: bool
    ) -> None:
        self.shared = shared
        self.env = env
        self.host_name = host
        self.cwd = cwd
        self.resident = resident  # A gateway, and not one command.
        self.presence: str | None = None  # The name of the lock that the gateway holds while it lives.
        self.data = shared.data
        self.notices: list[str] = []  # From background jobs, for the user's next prompt.
        # Forwarded tool calls and their sizes, until a hook records them.
        self.server_calls: deque[tuple[str, int]] = deque(maxlen=200)
        self.has_queued = False  # Whether this connection has given delivery something to do.
        # By the host's session id: the values that were masked in it, so that a repeat is masked too.
        self.session_secrets: dict[str, set[str]] = {}
        self.followed: set[str] = set()  # The sessions for which those are complete, by name.
        self._tasks = tasks
        self._network = tuple(sorted(item for item in env.items() if _NETWORK_VARIABLE.search(item[0])))
        self._loaders: dict[str, Loader] = {}
        self._last_seen: dict[tuple[str, str], SessionProject] = {}
        shared.latest_env = env

    def context(
        self,
        cwd: str | None = None,
        *,
        host: str | None = None,
        session: Session | None = None,
        session_project: SessionProject | None = None,
    ) -> Context:
        """Resolve the settings and the project for one request."""
        cwd, host = os.path.join(self.cwd, cwd) if cwd else self.cwd, host or self.host_name
        if host not in self._loaders:
            self._loaders[host] = Loader(self.env, host)
        config = self._loaders[host].load(cwd)
        self.shared.secrets.update(config.secrets)
        # A new session, in a folder that has gone meanwhile.
        if not session_project and not os.path.isdir(cwd):
            session_project = self._last_seen.get((host, cwd))
        config, session_project = for_session(config, session_project)
        if len(self._last_seen) < MAX_KEPT_FOLDERS or (host, cwd) in self._last_seen:
            self._last_seen[host, cwd] = session_project
        return Context(self, host, config, session_project, session)

    def backend(self, config: Config) -> Backend | None:
        """Sessions share one only if they reach the same server in the same way, with the same login."""
        if not config.server:
            return None
        backends, key = self.shared.backends, (config.server, config.settings.agent_id, self._network)
        if key not in backends:
            from ovmem.openviking.backend import Backend

            backends.setdefault(key, Backend(config.server, config.settings.agent_id, self.env))
        return backends[key]

    def store(self, config: Config, *, searched: bool = True) -> Store:
        """Indexing and the model start with the first caller that may search, so never for a mere relay."""
        from ovmem.store import Store

        shared, settings = self.shared, config.settings
        model = settings.semantic_model if settings.semantic == "auto" else None
        key = (config.storage_path, config.four_mem_path, model)
        with shared.opening:
            if key not in shared.stores:
                history = Path(paths.history(self.env))
                shared.stores[key] = Store(key[0], key[1], self.data, model, history, self.env)
            return self._indexed(shared.stores[key]) if searched else shared.stores[key]

    def team(self, config: Config, *, create: bool = False) -> TeamStore | None:
        """The checkout's team memories. None outside a checkout, and where there has been no such folder."""
        if not config.project.root:
            return None
        teams, folder = self.shared.teams, os.path.join(config.project.root, TEAM_FOLDER)
        key = (folder, self.store(config))
        with self.shared.opening:
            if key not in teams:
                if not (create or os.path.lexists(folder)) or Path(folder) == config.storage_path.resolve():
                    return None
                from ovmem.store.team import TeamStore

                teams[key] = TeamStore(Path(folder), self.data, key[1])
            self._indexed(teams[key])
        return teams[key]

    @property
    def outbox(self) -> Outbox:
        return self.shared.outbox

    @property
    def given(self) -> GivenLog:
        return self.shared.given

    def wake_delivery(self, *, memories: bool = True) -> None:
        """Say that a memory was stored or removed, or else that a turn was queued. Safe on any thread."""
        self.has_queued = True
        self.shared.loop.call_soon_threadsafe(self.shared.on_queued, memories)

    def spawn(self, job: Callable[..., Awaitable[object]], *arguments: object, lasting: bool = False) -> None:
        """Run a job in the background. Its failure is recorded, and harms nothing else.

        It is cancelled when this connection ends; a ``lasting`` one only when the process ends.
        """

        async def guarded() -> None:
            try:
                await job(*arguments)
            except Exception as error:
                self.explain(error)

        (self.shared.tasks if lasting else self._tasks).start_soon(guarded)

    def explain(self, error: BaseException) -> str:
        """Words for a failure. One that we did not foresee is kept for the doctor."""
        if isinstance(error, OvmemError):
            return str(error)
        return f"ovmem met an unexpected error ({self.shared.report(error, self.env)}). Run `ovmem doctor`."

    def _indexed(self, store: Store) -> Store:
        if self.resident and store not in self.shared.indexing:
            self.shared.indexing.add(store)
            store.start_background()
        return store


@dataclass(frozen=True)
class Context:
    """One request's host, session, project and settings. They are resolved once, and passed down."""

    app: App
    host_name: str
    config: Config
    session_project: SessionProject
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

    @cached_property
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
        # A password that is the project's own name would take that name out of every later sentence.
        names = _parts(f"{self.project.cwd}/{self.project.peer}")
        return (*self.config.secrets, *(each for each in met if _parts(each) not in names))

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


def _parts(name: str) -> str:
    """In lower case, with a slash on both sides of each part."""
    return f"/{name}/".lower().replace("-", "/").replace("\\", "/")


@asynccontextmanager
async def open_shared(data: Path) -> AsyncIterator[Shared]:
    async with AsyncExitStack() as closing, _background() as tasks:
        shared = Shared(data, tasks)
        closing.push_async_callback(shared.aclose)  # Once its tasks have ended.
        yield shared


@asynccontextmanager
async def open_app(
    env: Mapping[str, str],
    host: str = registry.DEFAULT,
    *,
    resident: bool = False,
    cwd: str | None = None,
    shared: Shared | None = None,
) -> AsyncIterator[App]:
    """A connection to ``shared``, or else to what it opens for itself. Its jobs end with the block."""
    opening = nullcontext(shared) if shared else open_shared(Path(paths.data(env)))
    async with opening as opened, _background() as tasks:
        yield App(opened, tasks, env, host, cwd or os.getcwd(), resident=resident)


@asynccontextmanager
async def _background() -> AsyncIterator[TaskGroup]:
    """Tasks that end with the block. An error inside it comes out as itself, not in a group."""
    failure: BaseException | None = None
    async with anyio.create_task_group() as tasks:
        try:
            yield tasks
        except (Exception, SystemExit) as error:
            failure = error
        tasks.cancel_scope.cancel()
    if failure:
        raise failure
