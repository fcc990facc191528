"""The whole path: a marker is stored through one gateway, and recalled by the hook of a second.

Each gateway is started as a host starts it, with the user's server and key but with a scratch folder
for everything that it writes. So nothing is left on this computer, and the second gateway can know
the marker only from the server.
"""

import json
import logging
import os
import tempfile
from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager
from pathlib import Path
from typing import Any

import anyio
from mcp import ClientSession, StdioServerParameters
from mcp.client.stdio import stdio_client
from mcp.types import TextContent

from ovmem.doctor.exam import Exam, Finding, Severity, end_core
from ovmem.errors import OvmemError, ServerError
from ovmem.hosts.sample import Sample
from ovmem.outbox.copies import FOLDER
from ovmem.serve.handshake import HOOK_TOOL
from ovmem.system import runtime

LOCAL_LIMIT_S = 60
INDEXING_S = 30  # A hook does not wait for the index, so on a busy computer it may miss the marker at first.
POLL_S = 0.2
# The user's switches and filters have checks of their own, and must not decide this one.
NEUTRAL = {
    "OPENVIKING_AUTO_RECALL": "1",
    "OPENVIKING_BYPASS_SESSION": "0",
    "OPENVIKING_BYPASS_SESSION_PATTERNS": "[]",
    "OPENVIKING_RECALL_QUERY_FILTERS": "[]",
    "OPENVIKING_RECALL_EXCLUDE_URIS": "[]",
    "OPENVIKING_MIN_QUERY_LENGTH": "1",
    "OPENVIKING_SCORE_THRESHOLD": "0",
    "OPENVIKING_AUTO_CAPTURE": "0",
    "OPENVIKING_SYNC_MEMORIES": "0",  # Or the marker would reach the user's other computers.
    "OPENVIKING_SEMANTIC": "off",
    "OPENVIKING_DEBUG": "0",
}


async def round_trip(exam: Exam) -> AsyncIterator[Finding]:
    logging.getLogger().addHandler(logging.NullHandler())  # The SDK would remark on the unlisted tool.
    with tempfile.TemporaryDirectory(prefix="ovmem-doctor-", ignore_cleanup_errors=True) as scratch:
        trip = _Trip(exam, Path(scratch))
        try:
            with anyio.fail_after(LOCAL_LIMIT_S + trip.server_limit_s):
                await trip.run()
        except* OvmemError as errors:
            trip.findings.append(Finding.of(_first(errors)))
        except* Exception as errors:
            said = f"{_first(errors)!r}\n{trip.stderr.read_text(encoding='utf-8', errors='replace')[-1000:]}"
            trip.findings.append(
                Finding("fail", "The gateway did not answer.", said.strip(), "Run: ovmem setup")
            )
        finally:
            with anyio.CancelScope(shield=True):
                await trip.clean_up()
    for finding in trip.findings:
        yield finding


class _Trip:
    def __init__(self, exam: Exam, scratch: Path) -> None:
        self.findings: list[Finding] = []
        self.stderr = scratch / "stderr"
        self.server_limit_s = 2 * exam.timeout_s  # For the server to take the marker in and index it.
        self._exam = exam
        self._scratch = scratch
        self._with_server = "search" in exam.passed
        self._name, self._answer = (f"marker{os.urandom(4).hex()}" for _ in range(2))
        self._text = f"The ovmem doctor probe {self._name} has the colour {self._answer}."
        self._uri = ""  # Of the marker on the server, once it may be there.
        self.stderr.touch()

    async def run(self) -> None:
        async with self._gateway("first") as first:
            await _call(first, "memory_store", text=self._text, scope="global")
            await self._recall(first, INDEXING_S, "The hook did not recall a marker that was just stored.")
            self.findings.append(Finding("ok", "The gateway stores a marker, and the hook recalls it."))
            if self._with_server:
                await self._recall_from_server()
                self.findings.append(
                    Finding("ok", "The marker reaches the server, and is recalled from there.")
                )

    async def clean_up(self) -> None:
        if uri := self._uri:
            backend = self._exam.backend
            try:
                with backend.connection.deadline(self.server_limit_s):
                    await backend.api.delete(uri)
            except ServerError as error:
                fix = f"If it is there, run: ovmem forget {uri}"
                level: Severity = "info" if self.findings and self.findings[-1].level == "fail" else "warn"
                self.findings.append(
                    Finding(level, "The marker may be left on the server.", error.cause, fix)
                )

    async def _recall_from_server(self) -> None:
        assert self._exam.identity
        backend, self._uri = self._exam.backend, f"{self._exam.identity.root}/{FOLDER}/{self._name}.md"
        try:
            with backend.connection.deadline(self.server_limit_s):
                await backend.api.write(self._uri, self._text)
        except ServerError as error:
            raise OvmemError("The server does not take a new memory.", fix=str(error)) from error
        cause = f"The server stored a marker, but did not find it within {self.server_limit_s:g} s."
        fix = "Check its embedding model (embedding in ov.conf); if it is only busy, raise --timeout."
        async with self._gateway("second") as second:
            await self._recall(second, self.server_limit_s, cause, fix)

    async def _recall(self, gateway: ClientSession, limit_s: float, cause: str, fix: str = "") -> None:
        """Prompt until the model would get the marker. If it never does, the hook's notice is the fix."""
        prompt, notice = f"Which colour has the ovmem doctor probe {self._name}?", ""
        with anyio.move_on_after(limit_s):
            while True:
                event = {"hook_event_name": "UserPromptSubmit", "session_id": f"doctor-{os.urandom(4).hex()}"}
                answer = await _call(gateway, HOOK_TOOL, **event, prompt=prompt)
                context, notice = Sample.read(json.loads(answer or "{}"))
                if self._answer in context:
                    return
                await anyio.sleep(POLL_S)
        raise OvmemError(cause, fix=notice.removeprefix("ovmem: ") or fix)

    @asynccontextmanager
    async def _gateway(self, name: str) -> AsyncIterator[ClientSession]:
        command, env = runtime.own_command(), self._env(name)
        for launcher in self._exam.launchers[:1]:
            command, env = launcher.command, env | launcher.variables
        start = StdioServerParameters(
            command=command[0], args=[*command[1:], "serve"], env=env, cwd=self._scratch
        )
        with self.stderr.open("a", encoding="utf-8") as errors, ExitStack() as ending:
            ending.callback(end_core, env)
            async with stdio_client(start, errors) as (read, write), ClientSession(read, write) as session:
                await session.initialize()
                await session.list_tools()
                yield session

    def _env(self, name: str) -> dict[str, str]:
        home = self._scratch / name
        places = {"HOME": home, "STATE_DIR": home / "state", "STORAGE_PATH": home / "memory"}
        env = {
            **self._exam.app.env,
            **NEUTRAL,
            **{f"OPENVIKING_{key}": str(path) for key, path in places.items()},
        }
        return env if self._with_server else env | {"OPENVIKING_SERVER": "off"}


async def _call(gateway: ClientSession, tool: str, **arguments: str) -> str:
    result = await gateway.call_tool(tool, arguments)
    text = "".join(part.text for part in result.content if isinstance(part, TextContent))
    if result.model_dump(by_alias=True)["isError"]:  # The field's own name differs between SDK versions.
        raise OvmemError(text)
    return text


def _first(errors: BaseException) -> Any:
    return _first(errors.exceptions[0]) if isinstance(errors, BaseExceptionGroup) else errors
