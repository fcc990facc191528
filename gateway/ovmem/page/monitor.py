"""Whether memory works now. The status and the doctor may take seconds, so both run in the background."""

import time
from typing import NamedTuple

import anyio
from anyio.to_thread import run_sync

from ovmem.app import App, Context, open_app
from ovmem.doctor.exam import Exam, Finding
from ovmem.hosts import installation
from ovmem.tools import health

STATUS_EVERY_S = 10
STATUS_EXPIRES_S = 30
CHECKUP_EXPIRES_S = 300
DOCTOR_TIMEOUT_S = 5


class Checkup(NamedTuple):
    """One run of the doctor, so far. It is replaced whole, since a view reads it on another thread."""

    offline: bool
    findings: tuple[Finding, ...] = ()
    ended: float = 0  # Seconds since the epoch.


class Monitor:
    """It works only while the overview is being looked at, and never shows a result that has expired."""

    def __init__(self, app: App) -> None:
        self.status: health.Status | None = None  # None while it is being read.
        self.failure = ""  # Why there is none.
        self.checkup: Checkup | None = None
        self._app = app
        self._problems: list[health.Problem] = []  # Those of the status when the doctor last started.
        self._read_at = 0.0
        self._reading = False

    def update(self, ctx: Context) -> None:
        now = time.time()
        if now - self._read_at > STATUS_EXPIRES_S:
            self.status = None
        if now - self._read_at > STATUS_EVERY_S and not self._reading:
            self._reading = True
            self._app.spawn(self._read_status, ctx)
        changed = self.status and self.status.problems != self._problems
        if not self.checkup or changed or now - self.checkup.ended > CHECKUP_EXPIRES_S:
            self.examine(offline=True)

    def examine(self, *, offline: bool) -> None:
        """Run the doctor, unless it is running."""
        if not self.checkup or self.checkup.ended:
            self.checkup = Checkup(offline)
            self._problems = self.status.problems if self.status else self._problems
            self._app.spawn(run_sync, self._run_doctor, self.checkup)

    async def _read_status(self, ctx: Context) -> None:
        try:
            self.status, self.failure = await health.check(ctx), ""
        except Exception as error:
            self.status, self.failure = None, self._app.explain(error)
        self._read_at, self._reading = time.time(), False

    def _run_doctor(self, checkup: Checkup) -> None:
        """On a loop of its own, since most checks block."""
        findings: list[Finding] = []

        async def examine() -> None:
            from ovmem.doctor import checks  # With the MCP SDK, which no other view needs.

            env = {**self._app.env, **installation.variables(self._app.env)}
            async with open_app(env, cwd=self._app.cwd) as app:
                async for _, finding in checks.examine(Exam(app, checkup.offline, DOCTOR_TIMEOUT_S)):
                    findings.append(finding)
                    self.checkup = checkup._replace(findings=(*findings,))

        try:
            anyio.run(examine)
        except Exception as error:
            findings.append(Finding("fail", self._app.explain(error)))
        self.checkup = checkup._replace(findings=(*findings,), ended=time.time())
