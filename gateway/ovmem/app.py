"""What one process holds open: settings, servers, stores, the outbox and its background jobs."""

from __future__ import annotations

import os
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import anyio
from anyio.abc import TaskGroup

from ovmem.config import Config, Loader, Server
from ovmem.errors import OvmemError
from ovmem.model import View
from ovmem.openviking.backend import Backend
from ovmem.system import paths, state
from ovmem.text.masking import mask

if TYPE_CHECKING:  # A forwarded call needs neither, so they are imported on first use.
    from ovmem.outbox import Outbox
    from ovmem.store import Store


class App:
    def __init__(self, env: Mapping[str, str], tasks: TaskGroup, *, resident: bool) -> None:
        self.env = env
        self.resident = resident  # A gateway, and not one command.
        self.cwd = os.getcwd()
        self.data = Path(paths.data(env))
        self.notices: list[str] = []  # From background jobs, for the user's next prompt.
        self.queued = anyio.Event()  # Set when there is something new to deliver.
        self._tasks = tasks
        self._loader = Loader(env, env.get("OPENVIKING_HARNESS") or "claude-code")
        self._backends: dict[tuple[Server, str], Backend] = {}
        self._stores: dict[tuple[Path, Path, str | None], Store] = {}
        self._started: set[object] = set()
        self._secrets: tuple[str, ...] = ()

    def config(self, cwd: str | None = None) -> Config:
        config = self._loader.load(cwd or self.cwd)
        self._secrets = config.secrets
        return config

    def backend(self, config: Config) -> Backend | None:
        if not config.server:
            return None
        key = (config.server, config.settings.agent_id)
        if key not in self._backends:
            self._backends[key] = Backend(*key, self.env)
        return self._backends[key]

    def store(self, config: Config, *, searched: bool = True) -> Store:
        """Indexing and the model start with the first caller that may search, so never for a mere relay."""
        from ovmem.store import Store

        model = config.settings.semantic_model if config.settings.semantic == "auto" else None
        key = (config.storage_path, config.four_mem_path, model)
        if key not in self._stores:
            self._stores[key] = Store(config.storage_path, config.four_mem_path, self.data, model)
        if self.resident and searched and key not in self._started:
            self._started.add(key)
            self._stores[key].start_background()
        return self._stores[key]

    @cached_property
    def outbox(self) -> Outbox:
        from ovmem.outbox import Outbox

        return Outbox(self.data)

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


@asynccontextmanager
async def open_app(env: Mapping[str, str], *, resident: bool = False) -> AsyncIterator[App]:
    """Background jobs end with the block. An error inside it comes out as itself, not in a group."""
    failure: Exception | None = None
    async with anyio.create_task_group() as tasks:
        app = App(env, tasks, resident=resident)
        try:
            yield app
        except Exception as error:
            failure = error
        tasks.cancel_scope.cancel()
    await app.aclose()
    if failure:
        raise failure


def view(config: Config, scope: str | None = None) -> View:
    """What ``scope`` shows from this project: "project", "global" or "all". None follows the settings."""
    if scope == "global":
        return View()
    project = config.project
    everything = scope == "all" or (scope is None and config.settings.recall_peer_scope == "all")
    return View((project.peer, *project.previous_peers) if project.peer else (), project.folders, everything)
