"""What the checks share, and what they give."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from ovmem.app import App, Context
from ovmem.config import Config
from ovmem.errors import OvmemError
from ovmem.openviking.backend import Backend
from ovmem.openviking.rest import Identity

Severity = Literal["ok", "info", "warn", "fail"]
Stage = Literal["settings", "enabled", "launcher", "folders", "server", "search"]


@dataclass(frozen=True)
class Finding:
    level: Severity
    title: str
    detail: str = ""
    fix: str = ""

    @classmethod
    def of(cls, error: OvmemError, detail: str = "") -> "Finding":
        """In the words that the hook and the gateway use for it."""
        return cls("fail", error.cause, detail, error.fix)


@dataclass
class Exam:
    app: App
    offline: bool
    timeout_s: float
    server_log: Path | None = None
    passed: set[Stage] = field(default_factory=set)
    plugins: list[tuple[Path, Path]] = field(default_factory=list)  # Each host's plugin and data folder.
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
