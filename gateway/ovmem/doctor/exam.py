"""What the checks share, and what they give."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from ovmem.app import App, Context
from ovmem.config import Config
from ovmem.errors import OvmemError
from ovmem.hosts.installation import Finding, Severity
from ovmem.hosts.plugin import Launcher
from ovmem.openviking.backend import Backend
from ovmem.openviking.rest import Identity
from ovmem.serve import link
from ovmem.system import locks

__all__ = ["Exam", "Finding", "Severity", "Stage", "end_core"]

Stage = Literal["settings", "enabled", "launcher", "folders", "server", "search"]


@dataclass
class Exam:
    app: App
    offline: bool
    timeout_s: float
    server_log: Path | None = None
    passed: set[Stage] = field(default_factory=set)
    launchers: list[Launcher] = field(default_factory=list)  # Those that the hosts start.
    log_findings: list[Finding] = field(default_factory=list)  # Those not yet reported.
    identity: Identity | None = None

    @property
    def context(self) -> Context:
        return self.app.context()

    @property
    def config(self) -> Config:
        return self.context.config

    @property
    def backend(self) -> Backend:
        backend = self.context.backend
        assert backend, "only a check that needs a server asks"
        return backend


def end_core(env: Mapping[str, str]) -> None:
    """End the core of a scratch home, which would otherwise write there while the home is being removed."""
    if core := link.connect(env):
        core.kill_core()
        core.socket.close()
    with suppress(OvmemError), locks.held(Path(link.lock_file(link.address_file(env))), link.MAX_SILENCE_S):
        pass
